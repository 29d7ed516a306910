// Scripts of what people and tools do to Services, balancers, records and tokens. The invariants are checked at rest.
import fc from 'fast-check';
import { draw, one, record, type Suite } from '../script.ts';
import { sleep } from '../world/clock.ts';
import { RESYNC_SECONDS } from '../world/cluster.ts';
import { createWorld } from '../world/world.ts';
import { accidents } from './accidents.ts';
import { balancerLog } from './balancer-log.ts';
import { copies } from './copies.ts';
import { cost } from './cost.ts';
import { faults } from './faults.ts';
import { leaderOf } from './leader.ts';
import { nodes } from './nodes.ts';
import { otherOwners } from './other-owners.ts';
import { ownership } from './ownership.ts';
import { policy } from './policy.ts';
import { scope } from './scope.ts';
import { readyCondition, serviceLog } from './service-log.ts';
import { serviceChanges } from './services.ts';
import { status } from './status.ts';
import type { Change, Subject } from './subject.ts';
import { targets } from './targets.ts';
import { tlsSecrets } from './tls-secrets.ts';

// biome-ignore format: a list of names
const SUBJECTS: Subject[] = [
  serviceChanges, nodes, faults, accidents, scope, copies, ownership, otherOwners, targets, status, tlsSecrets, policy, cost,
];
const CHANGES: Record<string, Change> = Object.assign({}, ...SUBJECTS.map(({ changes }) => changes));
const LENGTH = 24;

/** These changes give the controller work, in the middle of which another can strike. */
// biome-ignore format: a list of names
const CAUSES = [
  'addService', 'annotate', 'setPorts', 'deleteService', 'orderCertificate', 'flipType', 'ignore', 'stopIgnoring', 'editInConsole',
];

const stepOf = (kind: string, timing = {}) => record({ kind: fc.constant(kind), ...CHANGES[kind].fields, ...timing });
const weighted = (kind: string, arbitrary) => ({ weight: CHANGES[kind].weight, arbitrary });

/**
 * A change is made after the invariants were checked, straight after the last change, while no leader runs, or at one of
 * the requests to Hetzner that follow from its `cause`.
 */
function timedStepOf(kind: string) {
  if (CHANGES[kind].atRest) return stepOf(kind, { when: one('at rest') });
  const moment = one({ write: 1 }, { write: 1 }, { write: 1 }, { write: 2 }, { read: 1 }, { read: 2 }, { read: 3 });
  return fc.oneof(
    stepOf(kind, { when: one('at rest', 'at rest', 'at rest', 'at once', 'while no leader runs') }),
    stepOf(kind, { when: moment, cause: fc.oneof(...CAUSES.map((cause) => weighted(cause, stepOf(cause)))) }),
  );
}

function scriptFor(seed: number) {
  const steps = draw(fc.oneof(...Object.keys(CHANGES).map((kind) => weighted(kind, timedStepOf(kind)))), seed, LENGTH);
  // Without the webhooks, only the reconciler stands between a Service and Hetzner.
  const [setUp] = draw(record({ hasWebhooks: one(false, false, true) }), seed, 1);
  return {
    seed,
    setUp,
    steps: [...draw(stepOf('addNode'), seed, 4), ...draw(stepOf('addService'), seed, 3), ...steps],
  };
}

async function startWorld({ hasWebhooks }, base) {
  const hasNode = (serverId: number) => [...world.nodes.values()].some((node) => node.serverId === serverId);
  const world = await createWorld(base, {
    actionMs: 200,
    issuance: { delayMs: 0 },
    typeLimits: { lb11: { max_targets: 3, max_services: 4 }, lb21: { max_targets: 5, max_services: 6 } },
    // A Node's server answers on every port until the Node is deleted, and any other on all but the NodePorts.
    probe: (_balancer, { health_check }, { serverId }) =>
      hasNode(serverId) || (!world.nodeServerIds.has(serverId) && health_check.port < 30_000)
        ? { status: 'healthy' }
        : { status: 'unhealthy', detail: 'layer4_no_connection' },
    runsKubelet: (name) => world.hetzner.server(world.nodes.get(name)?.serverId ?? -1) !== undefined,
  });
  const { cluster, hetzner } = world;
  cluster.server.journal = base.journal;
  if (hasWebhooks) {
    cluster.registerWebhooks();
    cluster.server.failurePolicy = 'Ignore';
    cluster.policy.enforcement = 'warn';
  }
  const logs = { services: serviceLog(world), balancers: balancerLog(hetzner), readyNodes: new Map() };
  Object.assign(world, logs, { leader: leaderOf(world), during: (...call) => during(world, ...call) });
  for (const subject of SUBJECTS) await subject.setUp?.(world);
  await world.leader.start();
  return world;
}

/** Waits until the controller has nothing left to do, and checks every invariant. */
async function settle(world) {
  const { leader, services, hetzner, timeline } = world;
  // A bad token is corrected once the controller has done what it can with it.
  if (world.cluster.token !== hetzner.token) await leader.resync();
  leader.useToken(hetzner.token);
  await leader.converge();
  const current = await services.list();
  for (const [key, service] of current) {
    const { reason = 'no condition', message = '' } = readyCondition(service) ?? {};
    timeline.note(`  Settled: ${key} ${service.metadata.uid.slice(0, 8)} ${reason} ${message}`);
  }
  for (const subject of SUBJECTS) await subject.expectSettled?.(world, current);
  services.beginRound();
  const followUps = await Promise.all(SUBJECTS.map((subject) => subject.followUp?.(world, current)));
  if (followUps.some(Boolean)) await settle(world);
}

/**
 * Makes a change while Hetzner's reply to the controller's nth write, or nth read of the balancers, is held back, and
 * returns true. If no such request comes, the change is made after a resync. `cause` may give the controller work first.
 */
async function during({ hetzner }, moment, change: () => unknown, cause = (): unknown => undefined) {
  let arrive: (isHeld: boolean) => void;
  let letGo: () => void;
  const arrived = new Promise<boolean>((resolve) => (arrive = resolve));
  const held = new Promise<void>((resolve) => (letGo = resolve));
  const request =
    'write' in moment
      ? { skip: moment.write - 1 }
      : { skip: moment.read - 1, method: 'GET', path: /^\/load_balancers$/ };
  const disarm = hetzner.fault({ ...request, after: () => arrive(true) ?? held });
  try {
    await cause();
    const isHeld = await Promise.race([arrived, sleep(RESYNC_SECONDS + 5).then(() => false)]);
    disarm();
    await change();
    // The watches deliver the change before the reply arrives.
    await sleep(0.01);
    return isHeld;
  } finally {
    letGo();
  }
}

/** Makes the script's changes, and then deletes every Service. */
async function play({ setUp, steps }, base) {
  const world = await startWorld(setUp, base);
  const played = [];
  const tookEffect = ({ effect }) => Boolean(typeof effect === 'function' ? effect() : effect);
  async function make({ cause, ...step }) {
    const entry = { step, effect: undefined };
    const apply = async () => {
      played.push(entry);
      world.timeline.note(() => `${tookEffect(entry) ? '*' : '-'} ${JSON.stringify(step)}`);
      entry.effect = await CHANGES[step.kind].apply(step, world);
    };
    if (step.when === 'at rest') await settle(world);
    if (cause) await during(world, step.when, apply, () => make(cause));
    else if (step.when === 'while no leader runs') await world.leader.whileDown(apply);
    else await apply();
  }

  for (const step of steps) await make(step);
  await settle(world);
  world.timeline.note('* Every Service is deleted');
  for (const key of (await world.services.list()).keys()) await world.services.remove(key);
  await settle(world);
  for (const subject of SUBJECTS) await subject.expectEnd?.(world);
  await world.hetzner.stop();
  for (const entry of played.filter(tookEffect)) base.count(entry.step.kind);
}

export const OWNERSHIP: Suite = { scriptFor, play };
