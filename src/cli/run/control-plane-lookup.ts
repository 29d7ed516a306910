import { type AddressOptions, type ControlPlaneFlags, SIDES } from '../../control-plane/address-options.ts';
import { FQDN_KEYS } from '../../control-plane/endpoints.ts';
import { controlPlaneNamespaces, isControlPlane } from '../../core/annotations/control-plane.ts';
import { parseAnnotations } from '../../core/annotations/parse.ts';
import { hasOurClass, type Service, serviceKey } from '../../core/api/service.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { errorMessage, listSome, printable, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { readClusterSettings } from '../config/cluster.ts';
import { readPolicy } from '../config/policy.ts';
import { connectCluster } from '../connect.ts';

const LOOKUP_MS = 10_000;

/** A name among the flags is enough to go on with, since the cluster may be out of reach for the very fault at hand. */
export async function findService(flags: ControlPlaneFlags, request: AddressOptions): Promise<Service | undefined> {
  const namespaces = controlPlaneNamespaces(readPolicy(flags, process.env));
  try {
    return choose(await listServices(flags, namespaces), namespaces, flags.name, request);
  } catch (error) {
    const reason = printable(errorMessage(error));
    if (!SIDES.some((side) => request[side]?.fqdn)) {
      throw new UsageError(`${reason}. To go on without the Service, pass --external-fqdn or --internal-fqdn`);
    }
    console.error(`Note: going by the flags alone. ${reason}.`);
    return undefined;
  }
}

async function listServices(flags: ControlPlaneFlags, namespaces: readonly string[]): Promise<Service[]> {
  const { client } = await connectCluster(readClusterSettings(flags, process.env));
  const keep = (service: Service): Service | undefined =>
    hasOurClass(service) && isControlPlane(parseAnnotations(service)) ? service : undefined;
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

function choose(
  services: readonly Service[],
  namespaces: readonly string[],
  name: string | undefined,
  request: AddressOptions,
): Service {
  const named = services.filter(
    (service) => name === undefined || [service.metadata.name, serviceKey(service), wantedName(service)].includes(name),
  );
  const stated = named.filter(({ metadata }) =>
    SIDES.some((side) => request[side]?.fqdn && request[side].fqdn === metadata.annotations?.[FQDN_KEYS[side]]),
  );
  const [only, ...others] = stated.length > 0 ? stated : named;
  if (!only) {
    const which = name === undefined ? '' : ` named ${quote(name)}`;
    throw new Error(`No control-plane Service${which} is in ${namespaces.join(' or ')}`);
  }
  if (others.length === 0) return only;
  throw new Error(`Choose one control-plane Service with --name: ${listSome(named.map(serviceKey), 5)}`);
}
