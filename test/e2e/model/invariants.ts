import { expect } from 'vitest';
import { API_SERVICE, CONTROL_PLANE, EXCLUSION } from './changes.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const serverIds = (balancer) => balancer.targets.map((target) => target.server.id);

/** Records each write by the controller that leaves a serving balancer without a target, or the API without its listener. */
export function watchWrites(hetzner, clusterCache) {
  const emptied = [];
  const lockouts = [];
  hetzner.onChange(({ command, id, request }) => {
    const balancer = request && hetzner.balancer(id);
    if (!balancer) return;
    if (command === 'remove_target' && balancer.targets.length === 0 && balancer.services.length > 0) {
      const server = hetzner.server(request.body.server.id);
      emptied.push({
        id,
        serverId: server.id,
        hadNode: clusterCache.nodes.get(server.name) !== undefined,
        at: hetzner.requests.length,
      });
    }
    const wouldCutOff = ['remove_target', 'detach_from_network'].includes(command)
      ? balancer.targets
      : command === 'delete_service' && balancer.services;
    const isAdopted = balancer.name === 'terraform';
    if (balancer.labels['hcloud-warden/api-port'] && wouldCutOff?.length === 0 && !isAdopted) lockouts.push(command);
  });

  return function expectNoOutage() {
    expect(lockouts).toEqual([]);
    for (const { id, serverId, hadNode, at } of emptied.splice(0)) {
      const next = hetzner.requests.slice(at).find(({ path }) => path === `/load_balancers/${id}/actions/add_target`);
      const wasConversion = next?.body.server.id === serverId;
      const nothingCouldStay = !hadNode && next === undefined;
      expect(wasConversion || nothingCouldStay, `balancer ${id} was left without a target`).toBe(true);
    }
  };
}

export function expectOthersUntouched(hetzner, { unmanaged, terraform }) {
  for (const balancer of unmanaged) expect(hetzner.balancer(balancer.id)).toEqual(balancer);
  const adopted = hetzner.balancer(terraform.id);
  if (!adopted.labels['hcloud-warden/cluster']) return expect(adopted).toEqual(terraform);
  expect(adopted).toMatchObject({ name: terraform.name, labels: terraform.labels });
  expect(adopted.labels).not.toHaveProperty('hcloud-ccm/service-uid');
  expect(adopted.services).toEqual(expect.arrayContaining(terraform.services));
  expect(adopted.targets).toEqual(
    expect.arrayContaining(terraform.targets.map(({ health_status, ...rest }) => expect.objectContaining(rest))),
  );
}

/** Checks each ready Service by the manual's rules, without the planner. */
export function expectReadyServicesServed(hetzner, clusterCache, { readyNodes }) {
  for (const service of clusterCache.services.values()) {
    const condition = service.status?.conditions?.find(({ type }) => type === 'LoadBalancerReady');
    expect(condition !== undefined, `${service.metadata.name} has a condition`).toBe(
      service.spec.type === 'LoadBalancer',
    );
    if (condition?.status !== 'True') continue;
    const key = `${service.metadata.namespace}/${service.metadata.name}`;
    const balancer = hetzner.balancer(Number(/\(ID (\d+)\)/.exec(condition.message)[1]));
    for (const { port, nodePort, targetPort } of service.spec.ports) {
      const listener = balancer.services.find(({ listen_port }) => listen_port === port);
      expect(listener?.destination_port, `${key} port ${port}`).toBe(key === API_SERVICE ? targetPort : nodePort);
    }
    expect(balancer.targets).not.toEqual([]);
    if (balancer.labels['hcloud-warden/service-uid'] !== service.metadata.uid || balancer.name === 'terraform')
      continue;

    const asked = askedServers(hetzner, clusterCache, service, readyNodes.get(key));
    const isPrivate = service.metadata.annotations[`${KEY}use-private-ip`];
    const reachable = asked.filter(({ private_net, public_net }) =>
      isPrivate === 'true' ? private_net.length > 0 : public_net.ipv4 || public_net.ipv6,
    );
    if (reachable.length === 0 || isPrivate === undefined || !balancer.public_net.enabled) continue;
    expect(
      asked.map(({ id }) => id),
      `${key} targets only Nodes that it asks for: ${condition.message}`,
    ).toEqual(expect.arrayContaining(serverIds(balancer)));
    if (balancer.targets.length < balancer.load_balancer_type.max_targets) {
      expect(serverIds(balancer), `${key} targets every Node that it can: ${condition.message}`).toEqual(
        expect.arrayContaining(reachable.map(({ id }) => id)),
      );
    }
  }
}

function askedServers(hetzner, clusterCache, { metadata: { annotations } }, ready = new Set()) {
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
  return clusterCache.nodes
    .values()
    .filter(isAsked)
    .map(serverOf)
    .filter((server) => server?.location.network_zone === 'eu-central');
}
