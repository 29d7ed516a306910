// Objects with the size and shape of real ones.
import { createHash } from 'node:crypto';
import { hetznerAnnotations, loadBalancerService, nodeFor } from '../sandbox/objects.ts';

const TIME = '2026-01-01T00:00:00Z';
const KUBECTL = 'kubectl-client-side-apply';
const IMAGES_PER_NODE = 39;
const CONDITIONS = [
  ['MemoryPressure', 'False', 'KubeletHasSufficientMemory', 'kubelet has sufficient memory available'],
  ['DiskPressure', 'False', 'KubeletHasNoDiskPressure', 'kubelet has no disk pressure'],
  ['PIDPressure', 'False', 'KubeletHasSufficientPID', 'kubelet has sufficient PID available'],
  ['Ready', 'True', 'KubeletReady', 'kubelet is posting ready status'],
];

const digest = (text: string) => createHash('sha256').update(text).digest('hex');

export function nodeConditions(lastHeartbeatTime = TIME) {
  return CONDITIONS.map(([type, status, reason, message]) => ({
    type,
    status,
    reason,
    message,
    lastHeartbeatTime,
    lastTransitionTime: TIME,
  }));
}

/** This Node is about 11 kB once the API server has added its managed fields. */
export function workerNode(server, labels: Record<string, string> = {}) {
  const node = nodeFor(server, {
    providerID: `hcloud://${server.id}`,
    labels: {
      'beta.kubernetes.io/arch': 'amd64',
      'beta.kubernetes.io/instance-type': 'cx23',
      'beta.kubernetes.io/os': 'linux',
      'csi.hetzner.cloud/location': 'fsn1',
      'instance.hetzner.cloud/provided-by': 'cloud',
      'kubernetes.io/arch': 'amd64',
      'kubernetes.io/hostname': server.name,
      'kubernetes.io/os': 'linux',
      'node.kubernetes.io/instance-type': 'cx23',
      'topology.kubernetes.io/region': 'fsn1',
      'topology.kubernetes.io/zone': 'fsn1-dc14',
      ...labels,
    },
    annotations: {
      'csi.volume.kubernetes.io/nodeid': JSON.stringify({ 'csi.hetzner.cloud': String(server.id) }),
      'node.alpha.kubernetes.io/ttl': '0',
      'volumes.kubernetes.io/controller-managed-attach-detach': 'true',
    },
  });
  const capacity = { cpu: '2', 'ephemeral-storage': '39052844Ki', memory: '3911572Ki', pods: '110' };
  const images = Array.from({ length: IMAGES_PER_NODE }, (_, at) => {
    const repository = `registry.example.com/platform/component-${at}`;
    return { names: [`${repository}@sha256:${digest(repository)}`, `${repository}:v1.${at}.0`], sizeBytes: 2e7 + at };
  });
  const nodeInfo = {
    architecture: 'amd64',
    bootID: digest(`boot ${server.id}`).slice(0, 36),
    containerRuntimeVersion: 'containerd://2.1.4',
    kernelVersion: '6.8.0-85-generic',
    kubeletVersion: 'v1.34.3',
    machineID: digest(`machine ${server.id}`).slice(0, 32),
    operatingSystem: 'linux',
    osImage: 'Ubuntu 24.04.3 LTS',
    systemUUID: digest(`system ${server.id}`).slice(0, 36),
  };
  const status = { ...node.status, capacity, allocatable: capacity, conditions: nodeConditions(), images, nodeInfo };
  return { ...node, status };
}

/** An ingress controller's Service, as its owner writes it. */
export function ingressService(name: string, namespace = 'default', annotations: Record<string, string> = {}) {
  const selector = { 'app.kubernetes.io/name': 'ingress', 'app.kubernetes.io/instance': name };
  const ports = [
    { name: 'http', port: 80, protocol: 'TCP', targetPort: 'http' },
    { name: 'https', port: 443, protocol: 'TCP', targetPort: 'https' },
  ];
  return loadBalancerService(
    name,
    { name, location: 'fsn1', 'uses-proxyprotocol': 'true', hostname: `${name}.example.com`, ...annotations },
    { namespace, ports, labels: selector, spec: { selector } },
  );
}

/** The EndpointSlice of that Service, with a ready pod on each of these Nodes. */
export function endpointSlice(name: string, namespace: string, nodeNames: string[]) {
  const endpoints = nodeNames.map((nodeName, at) => ({
    addresses: [`10.244.${at}.10`],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName,
    targetRef: { kind: 'Pod', namespace, name: `${name}-${digest(nodeName).slice(0, 16)}` },
    zone: 'fsn1-dc14',
  }));
  const ports = [
    { name: 'http', port: 8080 },
    { name: 'https', port: 8443 },
  ];
  const metadata = { name, namespace, labels: { 'kubernetes.io/service-name': name } };
  return { metadata, addressType: 'IPv4', endpoints, ports };
}

export const PRIVATE_DEFAULTS = { 'use-private-ip': 'true', 'disable-private-ingress': 'true' };
export const DEFAULTS = hetznerAnnotations({
  ...PRIVATE_DEFAULTS,
  'hcloud-warden/graceful': 'true',
  'hcloud-warden/prefer-same-node': 'true',
});
/** What admission adds to such a Service. */
export const DEFAULTED = { ...DEFAULTS, 'hcloud-warden/defaulted': Object.keys(DEFAULTS).sort().join(',') };
/** This type has room for 50 Nodes, so that the Service draws no warning. */
export const LARGE_TYPE = { type: 'lb21' };

/** What the API server sends to a validating webhook when kubectl creates that Service. `id` makes it unique. */
export function creationReview(id: string, annotations: Record<string, string> = {}, namespace = 'default') {
  const written = ingressService(`ingress-${id}`, namespace, { ...LARGE_TYPE, ...annotations });
  const { name, labels } = written.metadata;
  const allAnnotations = {
    ...written.metadata.annotations,
    ...DEFAULTED,
    'kubectl.kubernetes.io/last-applied-configuration': JSON.stringify(written),
  };
  const spec = {
    ...written.spec,
    ports: written.spec.ports.map((port, at) => ({ ...port, nodePort: 31_000 + at })),
    clusterIP: '10.96.0.10',
    clusterIPs: ['10.96.0.10'],
    sessionAffinity: 'None',
    externalTrafficPolicy: 'Cluster',
    ipFamilies: ['IPv4'],
    ipFamilyPolicy: 'SingleStack',
    allocateLoadBalancerNodePorts: true,
    internalTrafficPolicy: 'Cluster',
  };
  const owned = (object: object) => Object.fromEntries(Object.keys(object).map((key) => [`f:${key}`, {}]));
  const fieldsV1 = {
    'f:metadata': { 'f:annotations': owned(written.metadata.annotations), 'f:labels': owned(labels) },
    'f:spec': owned(spec),
  };
  const manager = { manager: KUBECTL, operation: 'Update', apiVersion: 'v1', time: TIME };
  const metadata = {
    name,
    namespace,
    uid: `5f0c1f6e-7a53-4c1d-9b0e-${id}`,
    creationTimestamp: TIME,
    labels,
    annotations: allAnnotations,
    managedFields: [{ ...manager, fieldsType: 'FieldsV1', fieldsV1 }],
  };
  return reviewOf(id, { kind: 'Service', apiVersion: 'v1', metadata, spec, status: { loadBalancer: {} } });
}

/** The review of a new label on a Service, which is given as the API server stores it. */
export function updateReview(id: string, stored) {
  const labels = { ...stored.metadata.labels, 'app.kubernetes.io/version': id };
  return reviewOf(id, { ...stored, metadata: { ...stored.metadata, labels } }, stored);
}

export function reviewOf(id: string, object, oldObject = null) {
  const { name, namespace } = object.metadata;
  const kind = { group: '', version: 'v1', kind: object.kind };
  const resource = { group: '', version: 'v1', resource: `${object.kind.toLowerCase()}s` };
  return {
    kind: 'AdmissionReview',
    apiVersion: 'admission.k8s.io/v1',
    request: {
      uid: `c2a7d9b4-3e18-4f6a-8d25-${id}`,
      kind,
      resource,
      requestKind: kind,
      requestResource: resource,
      name,
      namespace,
      operation: oldObject ? 'UPDATE' : 'CREATE',
      userInfo: { username: 'admin', groups: ['system:masters', 'system:authenticated'] },
      object,
      oldObject,
      dryRun: false,
      options: {
        kind: oldObject ? 'UpdateOptions' : 'CreateOptions',
        apiVersion: 'meta.k8s.io/v1',
        fieldManager: KUBECTL,
      },
    },
  };
}
