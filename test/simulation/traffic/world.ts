import { writeTlsSecret } from '../../../dev/sandbox/tls-secrets.ts';
import { DEFAULT_BEHAVIOUR, OPPOSITE_BEHAVIOUR } from '../../../dev/simulator/unconfirmed.ts';
import { now, sleep } from '../world/clock.ts';
import { createWorld } from '../world/world.ts';
import { PAIRS } from './edits.ts';
import type { PortMonitor } from './invariants.ts';
import { App, addMachine, probe } from './workloads.ts';

const BEHAVIOURS = {
  default: DEFAULT_BEHAVIOUR,
  opposite: OPPOSITE_BEHAVIOUR,
  optimistic: { ...OPPOSITE_BEHAVIOUR, beforeFirstVerdict: 'healthy' },
};

async function addServices(world, { isGraceful, policy, isPrivate, asksPods, shop }) {
  const common = {
    location: 'fsn1',
    'use-private-ip': `${isPrivate}`,
    'hcloud-warden/graceful': `${isGraceful}`,
    ...(asksPods && App.checkOn('/a', isGraceful)),
  };
  const web = new App(world, 'web', 80);
  world.apps = [web, new App(world, 'shop', 443, shop === 'guest' ? web : undefined)];
  const ofShop = {
    public: { name: 'shop' },
    private: { name: 'shop', 'use-private-ip': 'true', 'disable-public-network': 'true' },
    guest: { name: 'web', 'use-private-ip': undefined },
  };
  const annotations = [
    { ...common, name: 'web', 'hcloud-warden/share-with': 'default' },
    { ...common, protocol: 'https', 'hcloud-warden/tls-secret': 'front', ...ofShop[shop] },
  ];
  await writeTlsSecret(world.cluster, 'default/front', PAIRS[0]);
  for (const [at, app] of world.apps.entries()) {
    await world.k.accepted('POST', '/api/v1/namespaces/default/services', app.manifest(annotations[at], policy));
    app.reconcile();
  }
}

export async function startWorld(setUp, base) {
  const machines = Object.assign(new Map(), { names: new Map() });
  const world = await createWorld(base, {
    ...BEHAVIOURS[setUp.behaviour],
    actionMs: setUp.actionMs,
    typeLimits: { lb11: { max_targets: setUp.maxTargets } },
    probe: (...check) => probe(world, ...check),
    runsKubelet: (name) => machines.get(name)?.isAlive,
  });
  const { cluster, hetzner } = world;
  Object.assign(world, { machines, apps: [], hasSelectors: setUp.hasSelectors, busyUntil: 0, copies: 0, rebuilds: 0 });
  cluster.server.journal = base.journal;
  cluster.registerWebhooks();
  cluster.hasRobot = setUp.hasDeadRobot;
  hetzner.fault({ api: 'robot', hang: true, times: Number.POSITIVE_INFINITY });
  for (let count = 0; count < setUp.nodes; count++) await addMachine(world);
  for (const _ of [1, 2]) cluster.startReplica();
  await cluster.hasLeader();
  await addServices(world, setUp);

  world.later = (seconds: number, change: () => unknown) => {
    world.busyUntil = Math.max(world.busyUntil, now() + seconds);
    void sleep(seconds).then(change).catch(world.fail);
    return true;
  };
  /** Turns a fault on for a while. Only the health checks show its start and its end. */
  world.during = (seconds: number, monitors: PortMonitor[], turn: (isOn: boolean) => unknown) => {
    const set = (isOn: boolean) => {
      turn(isOn);
      for (const monitor of monitors) monitor.allow('fault');
    };
    set(true);
    return world.later(seconds, () => set(false));
  };
  return world;
}
