// Builds the Service that `control-plane service` prints, and finds it in a cluster.

import { isControlPlane, parseAnnotations } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { type Finding, isError } from '../../core/api/findings.ts';
import { LOAD_BALANCER_CLASS } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { hasWardenClass, type Service, type ServicePort, type StringMap, serviceKey } from '../../core/api/service.ts';
import { validateOffline } from '../../core/review/review.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { errorMessage, listSome, printable, quote } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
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

interface ServiceQuery {
  /** The namespaces in which a control-plane Service is allowed. */
  readonly namespaces: readonly string[];
  /** The name of the Service or of its balancer, from --name. */
  readonly name: string | undefined;
  readonly addresses: AddressOptions;
}

const LOOKUP_MS = 10_000;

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

/**
 * Returns the Service, or why it was not found. Not finding it is an error only if the flags give no DNS name, because
 * the cluster may be unreachable through the very fault that the user is looking into.
 */
export async function findService(
  connect: () => Promise<{ client: KubeClient }>,
  query: ServiceQuery,
): Promise<{ service?: Service; whyNot?: string }> {
  try {
    const { client } = await connect();
    return { service: chooseService(await listServices(client, query.namespaces), query) };
  } catch (error) {
    const whyNot = printable(errorMessage(error));
    if (SIDES.some((side) => query.addresses[side]?.fqdn)) return { whyNot };
    throw new UsageError(`${whyNot}. To go on without the Service, pass --external-fqdn or --internal-fqdn`);
  }
}

/** Lists the control-plane Services, and then closes the client. */
async function listServices(client: KubeClient, namespaces: readonly string[]): Promise<Service[]> {
  const keep = (service: Service): Service | undefined =>
    hasWardenClass(service) && isControlPlane(parseAnnotations(service)) ? service : undefined;
  const signal = AbortSignal.timeout(LOOKUP_MS);
  try {
    const lists = namespaces.map((name) => client.list(`/api/v1/namespaces/${name}/services`, keep, { signal }));
    return (await Promise.all(lists)).flat();
  } catch (error) {
    throw new Error(`Cannot read the cluster's Services: ${errorMessage(error)}`);
  } finally {
    client.close();
  }
}

/** Of the Services that match --name, prefers the one that has a DNS name from the flags. */
function chooseService(services: readonly Service[], { namespaces, name, addresses }: ServiceQuery): Service {
  const named = services.filter(
    (service) => name === undefined || [service.metadata.name, serviceKey(service), wantedName(service)].includes(name),
  );
  const withFqdn = named.filter(({ metadata }) =>
    SIDES.some((side) => addresses[side]?.fqdn && addresses[side].fqdn === metadata.annotations?.[FQDN_KEYS[side]]),
  );
  const [only, ...others] = withFqdn.length > 0 ? withFqdn : named;
  if (!only) {
    const which = name === undefined ? '' : ` named ${quote(name)}`;
    throw new Error(`No control-plane Service${which} is in ${namespaces.join(' or ')}`);
  }
  if (others.length === 0) return only;
  throw new Error(`Choose one control-plane Service with --name: ${listSome(named.map(serviceKey), 5)}`);
}
