import { transformNode } from '../../../src/core/api/node.ts';
import { indexServers } from '../../../src/core/nodes/servers.ts';
import { NO_HISTORY, PlanBuilder } from '../../../src/core/plan/builder.ts';
import { snapshotBuilder } from '../../../src/core/snapshot/snapshot.ts';
import { hetznerAnnotations } from '../../sandbox/objects.ts';

/** Small worlds for the planner, as plain data. A Service's UID is its name. */

export const FSN1 = { id: 1, name: 'fsn1', network_zone: 'eu-central' };
export const NBG1 = { id: 2, name: 'nbg1', network_zone: 'eu-central' };
export const LB11 = { id: 1, name: 'lb11', max_services: 5, max_targets: 25, max_assigned_certificates: 10 };
export const LB21 = { id: 2, name: 'lb21', max_services: 15, max_targets: 75, max_assigned_certificates: 25 };
export const ON_NETWORK = [{ network: 7, ip: '10.0.0.2' }];
const subnets = ['10.0.0.0/24', '10.0.1.0/24'].map((ip_range) => ({
  type: 'cloud',
  ip_range,
  network_zone: 'eu-central',
}));
const NETWORK = { id: 7, name: 'k8s', ip_range: '10.0.0.0/16', subnets };

export const upTo = (count: number) => Array.from({ length: count }, (_, at) => at + 1);
export const target = (id: number, use_private_ip = false) => ({ type: 'server', server: { id }, use_private_ip });

export function listener(port: number) {
  const health_check = { protocol: 'tcp', port: 30_000 + port, interval: 15, timeout: 10, retries: 3 };
  return { protocol: 'tcp', listen_port: port, destination_port: 30_000 + port, proxyprotocol: false, health_check };
}

export function service(name: string, annotations = {}, { ports = [80], status = undefined, ...metadata } = {}) {
  return {
    metadata: {
      name,
      namespace: 'shop',
      uid: name,
      creationTimestamp: '2026-01-01T00:00:00Z',
      finalizers: ['hcloud-warden/cleanup'],
      annotations: hetznerAnnotations({ name: 'web', location: 'fsn1', ...annotations }),
      ...metadata,
    },
    spec: { type: 'LoadBalancer', ports: ports.map((port) => ({ port, nodePort: 30_000 + port })) },
    status,
  };
}

export function heldBy(uid: string, origin = 'created') {
  return {
    'hcloud-warden/cluster': 'prod',
    'hcloud-warden/namespace': 'shop',
    'hcloud-warden/service-uid': uid,
    'hcloud-warden/origin': origin,
    ...(origin === 'created' && { 'hcloud-ccm/service-uid': uid }),
  };
}

export function balancer(fields = {}) {
  return {
    id: 1,
    name: 'web',
    labels: {},
    location: FSN1,
    load_balancer_type: LB11,
    algorithm: { type: 'round_robin' },
    protection: { delete: false },
    public_net: { enabled: true, ipv4: { ip: '192.0.2.1', dns_ptr: null }, ipv6: { ip: null, dns_ptr: null } },
    private_net: [],
    services: [listener(80)],
    targets: [target(1), target(2)],
    ...fields,
  };
}

export function snapshot(services, balancers, options = {}) {
  const { nodes = 2, servers = nodes, network = false, hccm = 'off', manage = 'auto', defaults = {}, record } = options;
  const policy = {
    enforcement: 'deny',
    manage,
    clusterName: 'prod',
    namespace: 'kube-system',
    network: network ? 'k8s' : undefined,
    defaults: hetznerAnnotations(defaults),
  };
  const cluster = {
    services,
    hccm,
    nodes: upTo(nodes).map((id) =>
      transformNode({ metadata: { name: `n${id}` }, spec: { providerID: `hcloud://${id}` } }),
    ),
    ignoredNamespaces: new Set(),
    adoptions: new Map(record ? [[1, record]] : []),
    endpointNodes: () => undefined,
  };
  const serverList = upTo(servers).map((id) => ({
    id,
    name: `n${id}`,
    labels: {},
    location: FSN1,
    public_net: { ipv4: { ip: `198.51.100.${id}` }, ipv6: null },
    private_net: [{ network: 7, ip: `10.0.0.${id + 10}`, alias_ips: [] }],
  }));
  return snapshotBuilder(policy)(cluster, {
    balancers,
    certificates: [],
    catalogue: { locations: [FSN1, NBG1], types: [LB11, LB21] },
    network: network ? NETWORK : undefined,
    serverIndex: indexServers({ servers: serverList, robot: 'off', networkId: network ? 7 : undefined }),
  });
}

/** The balancer once these steps are done. */
export function after(before, steps) {
  const builder = new PlanBuilder(before, NO_HISTORY);
  for (const step of steps) builder.add(step);
  return builder.balancer;
}
