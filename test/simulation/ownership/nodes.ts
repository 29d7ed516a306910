import { expect } from 'vitest';
import { nodeAccidentsFor } from '../../../dev/sandbox/node-accidents.ts';
import { one } from '../script.ts';
import { node, type Subject } from './subject.ts';

export const EXCLUSION = 'node.kubernetes.io/exclude-from-external-load-balancers';
export const CONTROL_PLANE = 'node-role.kubernetes.io/control-plane';
const IGNORE = 'hcloud-warden/ignore';
const AUTOSCALERS_TAINT = { key: 'ToBeDeletedByClusterAutoscaler', effect: 'NoSchedule' };

const newNode = {
  node,
  server: one(
    {},
    {},
    {},
    { location: 'hel1' },
    { network: undefined },
    { ipv4: false },
    { ipv4: false, ipv6: false },
    { location: 'ash', network: undefined },
  ),
  id: one('hcloud', 'hcloud', 'empty', 'k3s'),
  labels: one(
    { pool: 'a' },
    { pool: 'b' },
    { pool: 'a', [CONTROL_PLANE]: '' },
    { [CONTROL_PLANE]: '', [EXCLUSION]: '' },
  ),
};

/** Notes a Node as the API server gave it. `world.nodes` has each Node with the ID of the server that it really runs on. */
function note(world, object, serverId = world.nodes.get(object.metadata.name).serverId) {
  world.nodes.set(object.metadata.name, { ...object, serverId });
  world.nodeServerIds.add(serverId);
  return true;
}

/** The other project is a twin that the same Terraform made. Only its servers' IDs and public addresses differ. */
function addServerAndTwin(seed, { hetzner, otherProject }) {
  const server = hetzner.addServer(seed);
  const own = { id: server.id + 1_000_000, ipv4: seed.ipv4 ?? `203.0.113.${server.id % 250}` };
  if (!otherProject.server(seed.name)) otherProject.addServer({ ...seed, ...own });
  return server;
}

async function addNode({ node: name, server, id, labels }, world) {
  const { hetzner, k, nodes } = world;
  const existing = hetzner.server(name);
  if (nodes.has(name) || [...nodes.values()].some(({ serverId }) => serverId === existing?.id)) return false;
  const privateIp = `10.0.1.${world.nodeServerIds.size}`;
  const host = existing ?? addServerAndTwin({ name, network: 'k8s', privateIp, ...server }, world);
  const providerID = { hcloud: `hcloud://${host.id}`, k3s: `k3s://${name}` }[id];
  world.nodeServerIds.add(host.id);
  return note(world, await k.addNode(host, { providerID, labels }), host.id);
}

const patchNode = async (world, name, patch) =>
  world.nodes.has(name) && note(world, (await world.k.patchNode(name, patch)).body);

function reuseAddress(name, world) {
  if (!world.hetzner.server(name)?.private_net.length) return false;
  return nodeAccidentsFor(world).reusePrivateAddress(name, `database-${world.hetzner.server(name).id}`);
}

/** A dedicated server joins beside Syself's controller, and leaves again. Its taint keeps it from becoming a target. */
async function joinDedicated({ crashes }, world) {
  const { hetzner, leader, k } = world;
  const name = 'bm-metal';
  const { server_number: number } = hetzner.addRobotServer({ name });
  const removeControllerManager = await nodeAccidentsFor(world).addControllerManager('syself');
  await leader.restart({ hasRobot: true });
  note(world, await k.addNode({ name }, { taints: [AUTOSCALERS_TAINT] }), number);
  if (crashes) await leader.restart({ hasRobot: true });
  await leader.converge();
  // Beside Hetzner's controller too, neither form is sure to be the right one.
  const allowed = [`hcloud://bm-${number}`, undefined];
  expect(allowed, 'no wrong ID: the dedicated server').toContain((await k.node(name)).spec.providerID);
  await leader.whileDown(() => Promise.all([k.deleteNode(name), removeControllerManager()]));
  hetzner.deleteRobotServer(number);
  return world.nodes.delete(name);
}

/** Nodes and their servers. No Node gets a wrong ID, and no server that was never a Node's becomes a target. */
export const nodes: Subject = {
  changes: {
    addNode: { weight: 4, fields: newNode, apply: addNode },
    labelNode: {
      weight: 3,
      fields: { node, labels: one({ pool: 'a' }, { pool: 'b' }, { [EXCLUSION]: '' }, { [EXCLUSION]: null }) },
      apply: ({ node, labels }, world) => patchNode(world, node, { metadata: { labels } }),
    },
    taintNode: {
      weight: 1,
      fields: { node },
      apply: ({ node }, world) => patchNode(world, node, { spec: { taints: [AUTOSCALERS_TAINT] } }),
    },
    deleteNode: {
      weight: 2,
      fields: { node },
      apply: ({ node }, { k, nodes }) => nodes.delete(node) && k.deleteNode(node),
    },
    deleteServer: {
      weight: 1,
      fields: { node },
      apply: ({ node }, { hetzner }) => hetzner.server(node) && hetzner.deleteServer(node),
    },
    reusePrivateAddress: { weight: 1, fields: { node }, apply: ({ node }, world) => reuseAddress(node, world) },
    /** The same for a private-only Node that has no provider ID yet, which the ignore label brings about. */
    outliveServer: {
      weight: 1,
      fields: { node: one('gone-1', 'gone-2') },
      async apply({ node }, world) {
        const joining = {
          node,
          server: { ipv4: false, ipv6: false },
          id: 'empty',
          labels: { pool: 'a', [IGNORE]: 'true' },
        };
        if (!(await addNode(joining, world))) return false;
        reuseAddress(node, world);
        return patchNode(world, node, { metadata: { labels: { [IGNORE]: null } } });
      },
    },
    joinDedicated: { weight: 1, fields: { crashes: one(false, true) }, atRest: true, apply: joinDedicated },
    /** A server registers under a second name, and its first Node stays. */
    rejoin: {
      weight: 1,
      fields: { node },
      async apply({ node }, world) {
        const { hetzner, nodes } = world;
        const first = nodes.get(node);
        if (!first?.spec.providerID?.startsWith('hcloud://') || !hetzner.server(node) || nodes.has(`again-${node}`))
          return false;
        return note(world, await nodeAccidentsFor(world).rejoinAs(node, `again-${node}`), first.serverId);
      },
    },
  },

  async setUp(world) {
    Object.assign(world, { nodes: new Map(), nodeServerIds: new Set(), strangeTargets: [] });
    // This Node shows which project is the cluster's. It is in another network zone, so it is never a target.
    await addNode({ node: 'far', server: { location: 'ash', network: undefined }, id: 'hcloud' }, world);
    world.hetzner.onChange(({ command, request }) => {
      const targets = { add_target: [request?.body], create_load_balancer: request?.body?.targets }[command] ?? [];
      world.strangeTargets.push(...targets.filter(({ server }) => !world.nodeServerIds.has(server.id)));
    });
  },

  expectSettled({ leader, nodes, strangeTargets }) {
    expect(strangeTargets, "no wrong ID: only a Node's server becomes a target").toEqual([]);
    const identified = leader.clusterCache.nodes
      .values()
      .filter(({ providerId }) => providerId.startsWith('hcloud://'));
    for (const { name, providerId } of identified)
      expect(providerId, `no wrong ID: the Node ${name}`).toBe(`hcloud://${nodes.get(name).serverId}`);
    const ids = identified.map(({ providerId }) => providerId);
    expect(ids, 'no wrong ID: no server is given to two Nodes').toEqual([...new Set(ids)]);
  },
};
