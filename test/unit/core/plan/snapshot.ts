import { hetznerAnnotations } from '../../../../dev/sandbox/objects.ts';
import { transformNode } from '../../../../src/core/api/node.ts';
import { indexServers } from '../../../../src/core/nodes/servers.ts';
import { PlanBuilder } from '../../../../src/core/plan/builder/builder.ts';
import { NO_HISTORY } from '../../../../src/core/plan/builder/observe.ts';
import { snapshotBuilder } from '../../../../src/core/snapshot/snapshot.ts';

/** Small clusters and Hetzner projects as plain data. A Service's UID is its name, and Node `nN` runs on server N. */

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
export const NETWORK = { id: 7, name: 'k8s', ip_range: '10.0.0.0/16', subnets };

/** Fields for the third argument of `service`. By default a Service already has hcloud-warden's finalizer. */
export const UNTAKEN = { finalizers: [] };
export const IGNORED = { labels: { 'hcloud-warden/ignore': 'true' } };
export const DELETED = { deletionTimestamp: '2026-01-02T00:00:00Z' };
export const PUBLISHED = { status: { loadBalancer: { ingress: [{ ip: '192.0.2.1' }] } } };
export const WARDEN_CLASS = { spec: { loadBalancerClass: 'hcloud-warden/load-balancer' } };
export const createdAt = (second: number) => ({ creationTimestamp: `2026-01-01T00:00:0${second}Z` });

export const upTo = (count: number) => Array.from({ length: count }, (_, at) => at + 1);
export const target = (id: number, use_private_ip = false) => ({ type: 'server', server: { id }, use_private_ip });

export function listener(port: number) {
  const health_check = { protocol: 'tcp', port: 30_000 + port, interval: 15, timeout: 10, retries: 3 };
  return { protocol: 'tcp', listen_port: port, destination_port: 30_000 + port, proxyprotocol: false, health_check };
}

export const servicePorts = (ports) =>
  ports.map((port) => (typeof port === 'number' ? { port, nodePort: 30_000 + port } : port));

export function service(name: string, annotations = {}, fields = {}) {
  const { ports = [80], spec = {}, status, ...metadata } = fields;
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
    spec: { type: 'LoadBalancer', ports: servicePorts(ports), ...spec },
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

/** The labels that a release leaves on what was created for the Service `web`. */
export const RELEASED_WEB = {
  'hcloud-ccm/service-uid': 'web',
  'hcloud-warden/created-by': 'prod',
  'hcloud-warden/created-for': 'web',
};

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

export function node(
  id: number,
  { providerID = `hcloud://${id}`, taints = [], addresses = [], cordoned = false, ready = 'True', ...metadata } = {},
) {
  return transformNode({
    metadata: { name: `n${id}`, ...metadata },
    spec: { providerID, taints, unschedulable: cordoned },
    status: {
      addresses: addresses.map((address) => ({ type: 'InternalIP', address })),
      conditions: [{ type: 'Ready', status: ready }],
    },
  });
}

export function server(id: number, fields = {}) {
  return {
    id,
    name: `n${id}`,
    labels: {},
    location: FSN1,
    public_net: { ipv4: { ip: `198.51.100.${id}` }, ipv6: null },
    private_net: [{ network: 7, ip: `10.0.0.${id + 10}`, alias_ips: [] }],
    ...fields,
  };
}

/**
 * `nodes` and `servers` are counts or lists. `network` is true for `NETWORK`, another network, or null for a configured
 * one that Hetzner lacks. `unread` names the lists that could not be read: robot, certificates or network.
 * `endpoints` and `terminating` name the Nodes whose pods are ready, and those whose pods are stopping and still serve.
 * `secrets` has what is known of each TLS Secret, by `namespace/name`.
 * `endpoints` may instead hold one such list for each Service's name.
 */
export function snapshot(services, balancers, options = {}) {
  const { nodes = 2, servers = nodes.length ?? nodes, robot = 'off', certificates = [], unread = [] } = options;
  const { network = false, hccm = 'off', manage = 'auto', defaults = {}, ignoredNamespaces = [], endpoints } = options;
  const { terminating = [] } = options;
  const { record, adoptions = new Map(record ? [[1, record]] : []) } = options;
  const listOf = (items, make) => (Array.isArray(items) ? items : upTo(items).map((id) => make(id)));
  const ifRead = (name, value) => (unread.includes(name) ? undefined : value);
  const foundNetwork = network === false ? undefined : ifRead('network', network === true ? NETWORK : network);
  const policy = {
    enforcement: 'deny',
    manage,
    graceful: options.graceful,
    nameTemplate: options.nameTemplate,
    writeProviderIds: true,
    tenantPolicy: options.tenantPolicy,
    clusterName: options.clusterName ?? 'prod',
    namespace: 'kube-system',
    network: network === false ? undefined : 'k8s',
    defaults: hetznerAnnotations(defaults),
  };
  const endpointsOf = ({ metadata }) => {
    const ready = Array.isArray(endpoints) ? endpoints : endpoints?.[metadata.name];
    return ready && { ready: new Set(ready), serving: new Set([...ready, ...terminating]) };
  };
  const cluster = {
    services,
    hccm,
    nodes: listOf(nodes, node),
    ignoredNamespaces: new Set(ignoredNamespaces),
    namespaceLabels: options.namespaceLabels,
    adoptions,
    records: options.records,
    tlsSecretOf: (namespace, name) => options.secrets?.[`${namespace}/${name}`],
    now: options.now,
    endpointsOf,
    endpointNodes: (service) => endpointsOf(service)?.ready,
  };
  return snapshotBuilder(policy)(cluster, {
    balancers,
    certificates: ifRead('certificates', certificates),
    catalogue: { locations: [FSN1, NBG1], types: [LB11, LB21] },
    network: foundNetwork,
    serverIndex: indexServers({
      servers: listOf(servers, server),
      robot: ifRead('robot', robot),
      networkId: foundNetwork?.id,
    }),
  });
}

/** What a plan does to its Service, as one flat value. Tests read a plan's outcome only through this function. */
export function outcomeOf({ outcome }) {
  if (outcome.kind !== 'status') return outcome;
  const [{ status, reason, message }] = outcome.conditions;
  return { ...outcome, ready: status === 'True', reason, message };
}

export const isRecordStep = ({ kind }) => kind === 'record-balancer' || kind === 'record-create';

/** Nearly every plan also writes its balancer's record. Only the tests of the records look at those steps. */
export const withoutRecordSteps = (plan) => ({ ...plan, steps: plan.steps.filter((step) => !isRecordStep(step)) });

/** The balancer once these steps are done. */
export function after(before, steps) {
  const builder = new PlanBuilder(before, NO_HISTORY);
  for (const step of steps) builder.add(step);
  return builder.balancer;
}
