import { expect } from 'vitest';
import type { Cluster } from '../../../dev/sandbox/cluster.ts';
import { driverFor } from '../../../dev/sandbox/driver.ts';
import { startOtherProject } from '../../../dev/sandbox/ownership-accidents.ts';
import { startHetzner } from '../../../dev/simulator/simulator.ts';
import type { ApiProxy } from './api-proxy.ts';
import { balancerLog } from './balancer-log.ts';
import { leaderOf } from './leader.ts';
import { readyCondition, serviceLog } from './service-log.ts';
import type { Subject } from './subject.ts';
import { timelineOf } from './timeline.ts';

export type World = Awaited<ReturnType<typeof createWorld>>;

/** The controller's nth write to Hetzner from now on, or its nth read of the balancers. */
type Moment = { write: number } | { read: number };

/** `LoadBalancerHealthy` changes by itself, when the time for a verdict has run out. */
function withoutHealth(service) {
  const { resourceVersion, managedFields, ...metadata } = service.metadata;
  return { metadata, addresses: service.status?.loadBalancer, ready: readyCondition(service) };
}

/** Everything that one seed acts on. The cluster is shared between seeds, and the Hetzner project is new. */
export async function createWorld(cluster: Cluster, apiProxy: ApiProxy, subjects: Subject[]) {
  const hetzner = await startHetzner({
    actionMs: 0,
    dataPlane: false,
    issuance: { delayMs: 0 },
    rateLimit: { limit: 1_000_000 },
    typeLimits: { lb11: { max_targets: 3, max_services: 4 }, lb21: { max_targets: 5, max_services: 6 } },
  });
  hetzner.addNetwork({ name: 'k8s' });
  const projects = await startOtherProject({ cluster, hetzner });
  projects.other.addNetwork({ name: 'k8s' });
  const readyNodes = new Map<string, Set<string>>();
  const services = serviceLog({ cluster, hetzner });
  const balancers = balancerLog(hetzner);
  const timeline = timelineOf(hetzner);
  const { endpoint } = projects;
  const leader = leaderOf({ cluster, hetzner, apiProxy, endpoint, services, readyNodes, timeline });

  /** Waits until the controller has nothing left to do, and checks every invariant. */
  async function settle() {
    // A bad token is corrected once the controller has done what it can with it.
    await (leader.isLockedOut ? leader.drained() : leader.converge());
    if (leader.useToken(hetzner.token)) await leader.converge();
    const written = () => [hetzner.writes().length, leader.clusterCache.services.values().map(withoutHealth)];
    const before = written();
    await leader.resync();
    expect(written(), 'a second reconcile writes nothing').toEqual(before);
    const current = await services.list();
    for (const [key, service] of current) {
      const { reason = 'no condition', message = '' } = readyCondition(service) ?? {};
      timeline.note(`  Settled: ${key} ${service.metadata.uid.slice(0, 8)} ${reason} ${message}`);
    }
    for (const subject of subjects) await subject.expectSettled?.(world, current);
    services.beginRound();
    const followUps = await Promise.all(subjects.map((subject) => subject.followUp?.(world, current)));
    if (followUps.some(Boolean)) await settle();
  }

  /**
   * Makes a change while Hetzner's reply to the request at `moment` is held back, and returns true. If the controller
   * runs out of work before that request, the change is made then. `cause` may give the controller its work first.
   */
  async function during(moment: Moment, change: () => unknown, cause = (): unknown => undefined) {
    let arrive: (isHeld: boolean) => void;
    let letGo: () => void;
    const arrived = new Promise<boolean>((resolve) => (arrive = resolve));
    const held = new Promise<void>((resolve) => (letGo = resolve));
    const request =
      'write' in moment
        ? { skip: moment.write - 1 }
        : { skip: moment.read - 1, method: 'GET', path: /^\/load_balancers$/ };
    const hold = () => {
      arrive(true);
      return held;
    };
    const disarm = hetzner.fault({ ...request, after: hold });
    try {
      await cause();
      const isHeld = await Promise.race([
        arrived,
        leader.resync().then(
          () => false,
          () => false,
        ),
      ]);
      disarm();
      await change();
      return isHeld;
    } finally {
      letGo();
    }
  }

  async function start() {
    for (const subject of subjects) await subject.setUp?.(world);
    await leader.start();
  }

  async function stop() {
    await leader.stop();
    apiProxy.clearFaults();
    for (const subject of subjects) await subject.tearDown?.(world);
    await Promise.all([projects.stop(), hetzner.stop()]);
  }

  const k = driverFor({ cluster, hetzner });
  const otherProject = projects.other;
  const world = {
    cluster,
    apiProxy,
    hetzner,
    otherProject,
    k,
    services,
    balancers,
    readyNodes,
    leader,
    timeline,
    settle,
    during,
    start,
    stop,
  };
  return world;
}
