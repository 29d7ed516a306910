import { invalid } from '../cli/config/setting.ts';
import { keyOf } from '../core/annotations/table.ts';
import { LOAD_BALANCER_CLASS } from '../core/api/names.ts';
import type { Service, ServicePort, StringMap } from '../core/api/service.ts';
import { UsageError } from '../runtime/usage-error.ts';
import { type AddressOptions, readPort, SIDES } from './address-options.ts';
import { FQDN_KEYS, PORT_NAMES } from './endpoints.ts';

export const DEFAULT_NAME = 'kube-api';

/** Hetzner's defaults would send clients to a dead API server for 45 s. */
const QUICK_CHECK = {
  [keyOf('health-check-interval')]: '5s',
  [keyOf('health-check-timeout')]: '3s',
  [keyOf('health-check-retries')]: '2',
};

export function serviceFor(
  name: string,
  location: string,
  request: AddressOptions,
  extraPorts: readonly string[],
): Service {
  const annotations = {
    [keyOf('targets')]: 'control-plane',
    [keyOf('name')]: name,
    [keyOf('location')]: location,
    ...networkAnnotations(request),
    ...QUICK_CHECK,
    ...Object.fromEntries(
      SIDES.flatMap((side) => (request[side]?.fqdn ? [[FQDN_KEYS[side], request[side].fqdn]] : [])),
    ),
  };
  return {
    metadata: { name: serviceNameFor(name), namespace: 'kube-system', annotations },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: LOAD_BALANCER_CLASS,
      allocateLoadBalancerNodePorts: false,
      ports: portsFor(request, extraPorts),
    },
  };
}

/** Stated outright, so that no default of the cluster can take away an address that was asked for. */
function networkAnnotations({ external, internal }: AddressOptions): StringMap {
  return {
    [keyOf('disable-public-network')]: String(internal !== undefined && external === undefined),
    ...(internal && { [keyOf('use-private-ip')]: 'true', [keyOf('disable-private-ingress')]: 'false' }),
  };
}

function portsFor(request: AddressOptions, extraPorts: readonly string[]): ServicePort[] {
  const { listenPort } = request;
  const sides = SIDES.filter((side) => request[side] || (side === 'external' && !request.internal));
  const wanted = [
    ...sides.map((side) => ({
      name: PORT_NAMES[side],
      port: request[side]?.port ?? listenPort,
      targetPort: listenPort,
    })),
    ...extraPorts.map(readExtraPort),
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

function readExtraPort(text: string): ServicePort {
  const source = '--extra-port';
  const [listen = '', target = listen, ...rest] = text.split(':');
  if (rest.length > 0) throw invalid({ source, text }, 'a port, or port:host-port');
  const port = readPort(source, listen);
  return { name: `tcp-${port}`, port, targetPort: readPort(source, target) };
}

/** A balancer may be named "api.example.com", and a Service may not. */
function serviceNameFor(balancerName: string): string {
  const label = balancerName
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^[^a-z]+/, '')
    .slice(0, 63)
    .replace(/-$/, '');
  return label || DEFAULT_NAME;
}
