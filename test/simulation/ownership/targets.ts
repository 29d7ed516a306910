import { expect } from 'vitest';
import { API_PORT, HOLDER, ORIGIN } from './balancer-log.ts';
import { CONTROL_PLANE, EXCLUSION } from './nodes.ts';
import { readyOn } from './service-log.ts';
import { API_SERVICE, type Subject } from './subject.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const serverIds = (balancer) => balancer.targets.map((target) => target.server.id);

/** Records each write by the controller that leaves a serving balancer without a target, or the API without its listener. */
function watchWrites({ hetzner, balancers, cluster }) {
  const emptied = [];
  const lockouts = [];
  // Someone else may take a target away between the controller's read and its write.
  let hasOutsideRemoval = false;
  hetzner.onChange(({ command, id, request }) => {
    if (!request && ['delete_server', 'edit_balancer'].includes(command)) hasOutsideRemoval = true;
    const balancer = request && hetzner.balancer(id);
    if (!balancer) return;
    if (
      command === 'remove_target' &&
      balancer.targets.length === 0 &&
      balancer.services.length > 0 &&
      !hasOutsideRemoval
    ) {
      const server = hetzner.server(request.body.server.id);
      const hadNode = cluster.store.get('nodes', undefined, server.name) !== undefined;
      emptied.push({ id, serverId: server.id, hadNode, at: hetzner.requests.length });
    }
    const wouldCutOff = ['remove_target', 'detach_from_network'].includes(command)
      ? !hasOutsideRemoval && balancer.targets
      : command === 'delete_service' && balancer.services;
    const labels = balancers.labelsOf(id);
    if (labels[API_PORT] && wouldCutOff?.length === 0 && labels[ORIGIN] !== 'adopted') lockouts.push(command);
  });

  return function expectNoOutage() {
    expect(lockouts).toEqual([]);
    for (const { id, serverId, hadNode, at } of emptied.splice(0)) {
      const next = hetzner.requests.slice(at).find(({ path }) => path === `/load_balancers/${id}/actions/add_target`);
      const wasConversion = next?.body.server.id === serverId;
      const nothingCouldStay = !hadNode && next === undefined;
      const isGone = !hetzner.balancer(id);
      expect(wasConversion || nothingCouldStay || isGone, `balancer ${id} was left without a target`).toBe(true);
    }
    hasOutsideRemoval = false;
  };
}

/** Checks a ready Service by the manual's rules, without the planner. */
function expectServed(world, key, service) {
  const balancer = world.hetzner.balancer(readyOn(service));
  for (const { port, nodePort, targetPort } of service.spec.ports) {
    const listener = balancer.services.find(({ listen_port }) => listen_port === port);
    expect(listener?.destination_port, `${key} port ${port}`).toBe(key === API_SERVICE ? targetPort : nodePort);
  }
  expect(balancer.targets).not.toEqual([]);
  if (balancer.labels[HOLDER] !== service.metadata.uid || balancer.labels[ORIGIN] === 'adopted') return;

  const asked = askedServers(world, service, world.readyNodes.get(key));
  const isPrivate = service.metadata.annotations[`${KEY}use-private-ip`];
  const reachable = asked.filter(({ private_net, public_net }) =>
    isPrivate === 'true' ? private_net.length > 0 : public_net.ipv4 || public_net.ipv6,
  );
  if (reachable.length === 0 || isPrivate === undefined || !balancer.public_net.enabled) return;
  // A server that two Nodes claim keeps the target that it has.
  const claims = [...world.nodes.values()].map(({ serverId }) => serverId);
  const contested = claims.filter((id, at) => claims.indexOf(id) !== at);
  expect([...asked.map(({ id }) => id), ...contested], `${key} targets only Nodes that it asks for`).toEqual(
    expect.arrayContaining(serverIds(balancer)),
  );
  if (balancer.targets.length < balancer.load_balancer_type.max_targets) {
    expect(serverIds(balancer), `${key} targets every Node that it can`).toEqual(
      expect.arrayContaining(reachable.map(({ id }) => id)),
    );
  }
}

function askedServers({ hetzner, leader }, { metadata: { annotations } }, ready = new Set()) {
  const pool = annotations[`${KEY}node-selector`]?.split('=')[1];
  const mode = annotations['hcloud-warden/targets'];
  const isAsked = ({ name, labels, taints }) =>
    taints.length === 0 &&
    (pool === undefined || labels.pool === pool) &&
    (mode !== 'endpoints' || ready.has(name)) &&
    (mode === 'control-plane'
      ? CONTROL_PLANE in labels
      : !(EXCLUSION in labels) || annotations['hcloud-warden/include-excluded-nodes']);
  const serverOf = ({ name, providerId }) =>
    hetzner.server(providerId.startsWith('hcloud://') ? Number(providerId.slice(9)) : name);
  return leader.clusterCache.nodes
    .values()
    .filter(isAsked)
    .map(serverOf)
    .filter((server) => server?.location.network_zone === 'eu-central');
}

/** No write cuts traffic off, and a Service that says it is ready has its listeners and its targets. */
export const targets: Subject = {
  setUp(world) {
    world.expectNoOutage = watchWrites(world);
  },
  expectSettled(world, services) {
    world.expectNoOutage();
    for (const [key, service] of services) if (readyOn(service)) expectServed(world, key, service);
  },
};
