import type { V1NodeAddress, V1ServicePort, V1ServiceSpec, V1Taint } from '@kubernetes/client-node';
import { HETZNER_PREFIX } from '../../src/core/api/names.ts';

/** What a Node takes from a simulator's server. */
export interface NodeHost {
  name: string;
  public_net?: { ipv4?: { ip: string } | null };
  private_net?: { ip: string }[];
}

export interface NodeOptions {
  /** By default the server's. */
  name?: string;
  /** By default none, as from a kubelet with no cloud provider. */
  providerID?: string;
  /** By default the server's. A bare address is an InternalIP. */
  addresses?: (string | V1NodeAddress)[];
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  taints?: V1Taint[];
}

export interface ServiceOptions {
  namespace?: string;
  /** By default 80. A bare number is a TCP port. */
  ports?: (number | V1ServicePort)[];
  labels?: Record<string, string>;
  /** Further fields, such as `loadBalancerClass`. */
  spec?: V1ServiceSpec;
}

export function nodeFor(server: NodeHost, options: NodeOptions = {}) {
  const { name = server.name, providerID, addresses = addressesOf(server), labels, annotations, taints } = options;
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels, annotations },
    spec: { providerID, taints },
    status: {
      addresses: addresses.map((address) => (typeof address === 'string' ? { type: 'InternalIP', address } : address)),
    },
  };
}

function addressesOf({ public_net, private_net = [] }: NodeHost): V1NodeAddress[] {
  const internal = private_net.map(({ ip }) => ({ type: 'InternalIP', address: ip }));
  return public_net?.ipv4 ? [...internal, { type: 'ExternalIP', address: public_net.ipv4.ip }] : internal;
}

/** Puts `load-balancer.hetzner.cloud/` before each key that has no prefix. */
export function hetznerAnnotations<Value>(annotations: Record<string, Value>): Record<string, Value> {
  return Object.fromEntries(
    Object.entries(annotations).map(([key, value]) => [key.includes('/') ? key : HETZNER_PREFIX + key, value]),
  );
}

export function loadBalancerService(
  name: string,
  annotations: Record<string, string> = {},
  options: ServiceOptions = {},
) {
  const { namespace = 'default', ports = [80], labels, spec } = options;
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace, labels, annotations: hetznerAnnotations(annotations) },
    spec: {
      type: 'LoadBalancer',
      ports: ports.map((port) => (typeof port === 'number' ? { name: `tcp-${port}`, port } : port)),
      ...spec,
    },
  };
}
