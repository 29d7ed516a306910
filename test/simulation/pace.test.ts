// How soon things happen and how many requests they take, at production timings.
import { describe, expect, test } from 'vitest';
import { run } from './script.ts';
import { SET_UP } from './traffic/regressions.ts';
import { addMachine, deleteMachine, runWorkloads } from './traffic/workloads.ts';
import { startWorld } from './traffic/world.ts';
import { now, sleep } from './world/clock.ts';
import { createCluster } from './world/cluster.ts';

const HOUR = 3600;

/** Runs the test in a cluster whose two Services have served for five minutes. */
const inWorld =
  (body: (world, ...rest) => Promise<void>, setUp = {}) =>
  async (...rest) => {
    async function play(_, base) {
      const world = await startWorld({ ...SET_UP, ...setUp }, base);
      runWorkloads(world, () => {});
      await sleep(300);
      world.hetzner.clearRequests();
      await body(world, ...rest);
    }
    const { error } = await run({ play }, { seed: 1 });
    if (error) throw error;
  };

async function secondsUntil(holds: () => unknown) {
  const start = now();
  while (!holds() && now() - start < HOUR) await sleep(0.1);
  return now() - start;
}

const lists = ({ hetzner }) => hetzner.requests.filter(({ path }) => path === '/load_balancers').length;
const targetsOf = ({ hetzner, machines }) =>
  hetzner.peek('web', 80).targets.map(({ serverId }) => machines.names.get(serverId));
const reasonIn = ({ store }) =>
  store.get('services', 'default', 'web').status.conditions.find(({ type }) => type === 'LoadBalancerReady').reason;

describe('the list of balancers', () => {
  test.each([
    ['healthy', () => {}],
    ['without pods', ({ apps }) => Object.assign(apps[0], { isScaledToZero: true })],
    [
      'behind a firewall',
      ({ machines }) => [...machines.values()].map((each) => Object.assign(each, { closed: 'public' })),
    ],
  ])(
    'is read only at the resyncs while a Service stays %s',
    inWorld(async (world, _, change) => {
      change(world);
      await sleep(300);
      world.hetzner.clearRequests();
      await sleep(HOUR);
      expect(lists(world)).toBeLessThanOrEqual(61);
    }),
  );

  test(
    'takes under a fifth of the budget while the pods flap for an hour',
    inWorld(async (world) => {
      for (let second = 0; second < HOUR; second += 6) {
        for (const app of world.apps) app.isScaledToZero = !app.isScaledToZero;
        await sleep(6);
      }
      expect(lists(world)).toBeLessThan(HOUR / 5);
    }),
  );
});

describe('a new leader writes at once', () => {
  async function expectNoPause(world, meanwhile: () => Promise<unknown>, expected: string[]) {
    await world.cluster.stopAll();
    await sleep(600);
    await meanwhile();
    world.cluster.startReplica();
    await world.cluster.hasLeader();
    expect(await secondsUntil(() => `${targetsOf(world)}` === `${expected}`)).toBeLessThan(4);
  }

  test(
    'on another Node of the same cluster',
    inWorld((world) => expectNoPause(world, () => addMachine(world), ['n1', 'n2', 'n3', 'n4'])),
  );

  test(
    'while Robot does not answer',
    inWorld((world) => expectNoPause(world, () => addMachine(world), ['n1', 'n2', 'n3', 'n4']), { hasDeadRobot: true }),
  );

  test(
    'after a rebuild whose old servers are gone',
    inWorld((world) => {
      async function rebuild() {
        for (const name of [...world.machines.keys()]) await deleteMachine(world, name);
        await addMachine(world);
      }
      return expectNoPause(world, rebuild, ['n4']);
    }),
  );
});

describe('a copy of the cluster', () => {
  /** Starts a copy on a server of its own, which it would make the target. */
  async function startCopy(world, name: string) {
    const copy = createCluster(world, name, (node) => node === name);
    copy.store.restoreFrom(world.cluster.store);
    const { id } = world.hetzner.addServer({ name, network: 'k8s' });
    await copy.api('POST', '/api/v1/nodes', { metadata: { name }, spec: { providerID: `hcloud://${id}` }, status: {} });
    await sleep(15);
    copy.startReplica();
    await copy.hasLeader();
    return copy;
  }

  test(
    'stops and raises its alert within two minutes, even beside another copy or with no way to write its records',
    inWorld(async (world) => {
      const copies = await Promise.all(['one', 'two'].map((name) => startCopy(world, name)));
      copies[1].server.forbidden = /configmaps/;
      const haveStopped = () => copies.every((copy) => copy.leader.controller.seesSecondWriter);
      expect(await secondsUntil(haveStopped)).toBeLessThan(150);
      await sleep(HOUR);
      expect(copies.map((copy) => [reasonIn(copy), copy.writes])).toEqual(Array(2).fill(['SecondWriter', []]));
      expect([reasonIn(world.cluster), world.cluster.leader.controller.seesSecondWriter]).toEqual(['Ready', false]);
    }),
  );

  test(
    "stays stopped through a change of its leader and an outage of the original, and takes over once that one's servers are gone",
    inWorld(async (world) => {
      const copy = await startCopy(world, 'copy');
      await sleep(300);
      for (const app of world.apps) app.isScaledToZero = true;
      await sleep(120);
      await copy.stopAll();
      copy.startReplica();
      await sleep(600);
      expect([reasonIn(copy), copy.writes]).toEqual(['SecondWriter', []]);

      await world.cluster.stopAll();
      for (const name of [...world.machines.keys()]) await deleteMachine(world, name);
      expect(await secondsUntil(() => copy.writes.length > 0)).toBeLessThan(125);
    }),
  );
});
