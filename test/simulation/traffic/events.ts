// What happens to Nodes, pods, replicas and the cluster.
import fc from 'fast-check';
import { ownershipAccidentsFor } from '../../../dev/sandbox/ownership-accidents.ts';
import { one, pick, picked } from '../script.ts';
import { sleep } from '../world/clock.ts';
import { createCluster } from '../world/cluster.ts';
import { renewSecret } from './edits.ts';
import { addMachine, deleteMachine } from './workloads.ts';

const SCALING_DOWN = [{ key: 'ToBeDeletedByClusterAutoscaler', effect: 'NoSchedule' }];
const seconds = one(20, 90, 400);
/** The first Node is the first to be converted, and so is picked more often. */
const node = fc.oneof(one(0), pick);

const machineAt = ({ machines }, number: number) => picked([...machines.values()], number);
const patchNode = ({ cluster }, name: string, spec: object) => cluster.api('PATCH', `/api/v1/nodes/${name}`, { spec });
const targetsOf = (world, { holder, port }) =>
  world.hetzner.peek(holder.name, port).targets.map(({ serverId }) => world.machines.names.get(serverId));

async function addMachines(world, count: number) {
  for (let added = 0; added < count; added++) await addMachine(world);
  for (const monitor of world.monitors) if (!monitor.isServing) monitor.allow('newCheck');
  return true;
}

function kill(world, names: string[], seconds: number) {
  for (const machine of names.flatMap((name) => world.machines.get(name) ?? []))
    world.during(seconds, world.monitors, (isOn) => (machine.isAlive = !isOn));
  return names.length > 0;
}

/** Every replica stops, and new ones start on other machines. */
async function restart(world, downSeconds: number, meanwhile = (): unknown => undefined) {
  await world.cluster.stopAll({ crashes: true });
  await meanwhile();
  await sleep(downSeconds);
  for (const _ of [1, 2]) world.cluster.startReplica();
  return true;
}

/** A copy of etcd runs on servers of its own, and its owner deletes a Service and the original's Nodes. */
async function runCopy(world, minutes: number) {
  const { hetzner, machines, monitors, rebuilds } = world;
  const copy = createCluster(world, 'copy', (name) => name.startsWith('copy'));
  copy.store.restoreFrom(world.cluster.store);
  await sleep(20);
  const isServed = () => monitors.some(({ isServing }) => isServing);
  const server = hetzner.addServer({ name: `copy-${++world.copies}`, network: 'k8s' });
  await copy.api('POST', '/api/v1/nodes', {
    metadata: { name: server.name },
    spec: { providerID: `hcloud://${server.id}` },
    status: {},
  });
  copy.heartbeat(server.name);
  copy.startReplica();
  await copy.api('DELETE', '/api/v1/namespaces/default/services/shop');
  // Nothing tells a copy from a restore if the original serves nothing at its start or for long, or has lost its servers.
  for (let second = 0, downFor = 0; second < minutes * 60 && world.rebuilds === rebuilds; second++) {
    downFor = isServed() ? 0 : downFor + 1;
    if (downFor > (second < 15 ? 0 : 25) && second - downFor < 150) break;
    if (second === 90) for (const name of machines.keys()) await copy.api('DELETE', `/api/v1/nodes/${name}`);
    if (copy.writes.length > 0) world.fail(`a live copy writes nothing: it sent ${copy.writes}`);
    await sleep(1);
  }
  await copy.stopAll({ crashes: true });
  hetzner.deleteServer(server.id);
}

/** Other clients have spent over half of the budget, and something changes every three seconds. */
async function flap(world, change: (count: number) => unknown) {
  const { hetzner } = world;
  hetzner.setRateLimit({ remaining: 1400 });
  const before = hetzner.requests.length;
  for (let count = 0; count < 100; count++) {
    await change(count);
    await sleep(3);
  }
  // Five minutes refill 300 requests, and each Service may first spend a share of 80.
  const spent = hetzner.requests.length - before;
  if (spent > 300 + 80 * world.apps.length) world.fail(`the budget lasts: ${spent} requests in five minutes`);
  hetzner.setRateLimit({ remaining: 3600 });
  return true;
}

/** Each takes the world, one of its Services and the step. It returns something truthy if it took effect. */
export const EVENTS = {
  join: {
    fields: { count: one(1, 1, 15) },
    apply: (world, _, { count }) => world.machines.size < 12 && addMachines(world, count),
  },
  cordon: {
    fields: { node, count: one(1, 1, 2), seconds: one(40, 600) },
    async apply(world, _, { node, count, seconds }) {
      for (const { name } of [node, node + 1].slice(0, count).flatMap((at) => machineAt(world, at) ?? [])) {
        await patchNode(world, name, { unschedulable: true });
        world.later(seconds, () => patchNode(world, name, { unschedulable: null }));
      }
      return true;
    },
  },
  scaleDown: {
    fields: { node },
    async apply(world, _, { node }) {
      if (world.machines.size < 2) return false;
      const { name } = machineAt(world, node);
      await patchNode(world, name, { taints: SCALING_DOWN });
      for (const app of world.apps) app.evict(name);
      return world.later(30, async () => {
        const wasNeeded = world.apps.some((app) => targetsOf(world, app).includes(name));
        await deleteMachine(world, name);
        if (wasNeeded) for (const monitor of world.monitors) monitor.allow('pods');
      });
    },
  },
  die: {
    fields: { node: pick, seconds },
    apply: (world, _, { node, seconds }) => kill(world, [machineAt(world, node)?.name], seconds),
  },
  targetsDie: {
    fields: { app: one(0, 1), seconds: one(90, 900) },
    apply: (world, app, { seconds }) => kill(world, targetsOf(world, app), seconds),
  },
  firewall: {
    fields: { route: one('private', 'public'), isEverywhere: fc.boolean(), node: pick, seconds: one(90, 900) },
    apply(world, _, { route, isEverywhere, node, seconds }) {
      for (const machine of isEverywhere ? world.machines.values() : [machineAt(world, node) ?? []].flat())
        world.during(seconds, world.monitors, (isOn) => (machine.closed = isOn ? route : undefined));
      return true;
    },
  },
  rollout: {
    fields: { app: one(0, 1) },
    apply: (world, app) => app.pods.map(({ node }, at) => world.later(20 * at, () => app.evict(node))).length,
  },
  scaleToZero: {
    fields: { app: one(0, 0, 1), seconds },
    apply(world, app, { seconds }) {
      app.isScaledToZero = true;
      return world.later(seconds, () => (app.isScaledToZero = false));
    },
  },
  breakApp: {
    fields: { app: one(0, 1), seconds },
    apply: (world, app, { seconds }) => world.during(seconds, world.monitors, (isOn) => (app.isBroken = isOn)),
  },
  changeLeader: {
    fields: { crashes: fc.boolean() },
    async apply({ cluster }, _, { crashes }) {
      if (!cluster.leader) return false;
      await cluster.leader.stop({ crashes });
      return cluster.startReplica();
    },
  },
  restart: { fields: { seconds: one(1, 60) }, apply: (world, _, { seconds }) => restart(world, seconds) },
  /** Every server is replaced while no replica runs. */
  rebuild: {
    apply: (world) =>
      restart(world, 30, async () => {
        world.rebuilds++;
        const old = [...world.machines.keys()];
        for (const name of old) await deleteMachine(world, name);
        await addMachines(world, Math.min(old.length, 4));
        for (const monitor of world.monitors) monitor.allow('newCheck');
        for (const app of world.apps) app.reconcile();
      }),
  },
  apiOutage: {
    fields: { seconds: one(3, 60) },
    async apply({ cluster, monitors }, _, { seconds }) {
      await cluster.server.interrupt(seconds, { restarts: true });
      // The watches and the failed reconciles come back with backoff.
      for (const monitor of monitors) monitor.allow('fault');
      return true;
    },
  },
  liveCopy: {
    fields: { minutes: one(1, 6) },
    apply: (world, _, { minutes }) => world.later(0, () => runCopy(world, minutes)),
  },
  /** A tool resets the labels of every balancer, again and again. */
  resetLabels: {
    apply(world) {
      const wipe = ({ id }) => ownershipAccidentsFor(world).wipeLabels(id);
      for (let count = 0; count < 20; count++) world.later(30 * count, () => world.hetzner.balancers().forEach(wipe));
      return true;
    },
  },
  forbidRecords: {
    fields: { seconds: one(90, 900) },
    apply({ cluster: { server }, later }, _, { seconds }) {
      server.forbidden = /configmaps/;
      return later(seconds, () => (server.forbidden = undefined));
    },
  },
  flapCordon: {
    fields: { node },
    apply(world, _, { node }) {
      const name = machineAt(world, node)?.name;
      return flap(world, (count) => patchNode(world, name, { unschedulable: count % 2 === 0 || null }));
    },
  },
  flapSecret: { apply: (world) => flap(world, (count) => renewSecret(world, count)) },
};
