// Finds the control-plane Service in the cluster.
import { isControlPlane } from '../../core/annotations/control-plane.ts';
import { parseAnnotations } from '../../core/annotations/parse.ts';
import { hasWardenClass, type Service, serviceKey } from '../../core/api/service.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { errorMessage, listSome, printable, quote } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { type AddressOptions, FQDN_KEYS, SIDES } from './endpoints.ts';

interface ServiceQuery {
  /** The namespaces in which a control-plane Service is allowed. */
  readonly namespaces: readonly string[];
  /** The name of the Service or of its balancer, from --name. */
  readonly name: string | undefined;
  readonly addresses: AddressOptions;
}

const LOOKUP_MS = 10_000;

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
