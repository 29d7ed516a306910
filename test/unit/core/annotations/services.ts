import { keyOf } from '../../../../src/core/annotations/table.ts';
import { HETZNER_PREFIX, LOAD_BALANCER_CLASS, WARDEN_PREFIX } from '../../../../src/core/api/names.ts';

/** The full key for a short name or `port.443.protocol`. A key with a prefix stays as it is. */
export function full(key) {
  if (key.includes('/')) return key;
  return keyOf(key) ?? (key.startsWith('port.') ? WARDEN_PREFIX : HETZNER_PREFIX) + key;
}

export function serviceWith(annotations = {}, { ports = [80], spec = {}, metadata = {}, status } = {}) {
  const entries = Object.entries(annotations).filter(([, value]) => value !== undefined);
  return {
    metadata: {
      name: 'web',
      namespace: 'shop',
      annotations: Object.fromEntries(entries.map(([key, value]) => [full(key), value])),
      ...metadata,
    },
    spec: {
      type: 'LoadBalancer',
      selector: { app: 'web' },
      ports: ports.map((port, at) => (typeof port === 'number' ? { port, nodePort: 30000 + at } : port)),
      ...spec,
    },
    status,
  };
}

export function controlPlaneWith(annotations = {}, { ports = [{ port: 6443 }], spec, metadata } = {}) {
  return serviceWith(
    { name: 'api', location: 'nbg1', targets: 'control-plane', ...annotations },
    {
      ports,
      spec: {
        selector: undefined,
        loadBalancerClass: LOAD_BALANCER_CLASS,
        allocateLoadBalancerNodePorts: false,
        ...spec,
      },
      metadata: { namespace: 'kube-system', ...metadata },
    },
  );
}
