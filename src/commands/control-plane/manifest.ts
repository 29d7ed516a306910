// Builds the Service that `control-plane service` prints.

import { keyOf } from '../../core/annotations/table.ts';
import { type Finding, isError } from '../../core/api/findings.ts';
import { LOAD_BALANCER_CLASS } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { Service, ServicePort, StringMap } from '../../core/api/service.ts';
import { validateOffline } from '../../core/review/review.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { type AddressOptions, FQDN_KEYS, PORT_NAMES, SIDES } from './endpoints.ts';

/** A further port to forward to the control-plane hosts. */
export interface ExtraPort {
  readonly port: number;
  readonly targetPort: number;
}

export const DEFAULT_NAME = 'kube-api';

/** With Hetzner's default health check, clients would be sent to a dead API server for 45 s. */
const FAST_HEALTH_CHECK = {
  [keyOf('health-check-interval')]: '5s',
  [keyOf('health-check-timeout')]: '3s',
  [keyOf('health-check-retries')]: '2',
};

export function serviceFor(
  name: string,
  location: string,
  addresses: AddressOptions,
  extraPorts: readonly ExtraPort[],
): Service {
  const annotations = {
    [keyOf('targets')]: 'control-plane',
    [keyOf('name')]: name,
    [keyOf('location')]: location,
    ...networkAnnotations(addresses),
    ...FAST_HEALTH_CHECK,
    ...Object.fromEntries(
      SIDES.flatMap((side) => (addresses[side]?.fqdn ? [[FQDN_KEYS[side], addresses[side].fqdn]] : [])),
    ),
  };
  return {
    metadata: { name: serviceNameFor(name), namespace: 'kube-system', annotations },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: LOAD_BALANCER_CLASS,
      allocateLoadBalancerNodePorts: false,
      ports: portsFor(addresses, extraPorts),
    },
  };
}

/** Runs the admission rules on the Service. Throws on the first error, and otherwise returns the warnings. */
export function validateService(service: Service, policy: Policy): readonly Finding[] {
  // Only admission in the cluster knows whether a network is configured, so this check assumes that one is.
  const findings = validateOffline(service, { ...policy, network: policy.network ?? 'unknown' });
  const error = findings.find(isError);
  if (error) throw new UsageError(`${error.key}: ${error.message} ${error.remedy}`);
  return findings;
}

/** These annotations are set explicitly, so that no cluster-wide default can remove an address that was asked for. */
function networkAnnotations({ external, internal }: AddressOptions): StringMap {
  return {
    [keyOf('disable-public-network')]: String(internal !== undefined && external === undefined),
    ...(internal && { [keyOf('use-private-ip')]: 'true', [keyOf('disable-private-ingress')]: 'false' }),
  };
}

function portsFor(addresses: AddressOptions, extraPorts: readonly ExtraPort[]): ServicePort[] {
  const { listenPort } = addresses;
  const sides = SIDES.filter((side) => addresses[side] || (side === 'external' && !addresses.internal));
  const wanted = [
    ...sides.map((side) => ({
      name: PORT_NAMES[side],
      port: addresses[side]?.port ?? listenPort,
      targetPort: listenPort,
    })),
    ...extraPorts.map((extra) => ({ name: `tcp-${extra.port}`, ...extra })),
  ];
  const ports = new Map<number, ServicePort>();
  for (const each of wanted) {
    const first = ports.get(each.port) ?? each;
    if (first.targetPort !== each.targetPort) {
      throw new UsageError(`--extra-port: port ${each.port} already leads to port ${first.targetPort} on the hosts`);
    }
    ports.set(each.port, first);
  }
  return [...ports.values()];
}

/** Turns a balancer's name, such as "api.example.com", into the DNS label that a Service's name has to be. */
function serviceNameFor(balancerName: string): string {
  const label = balancerName
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^[^a-z]+/, '')
    .slice(0, 63)
    .replace(/-$/, '');
  return label || DEFAULT_NAME;
}
