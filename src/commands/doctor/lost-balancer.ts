import { CLOUD_PROVIDER_FINALIZER, FINALIZER } from '../../core/api/names.ts';
import { addressesOf, hasFinalizer, hasIngress, hasWardenClass, hasWardenConditions } from '../../core/api/service.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import type { ServiceContext } from './controller.ts';
import { type DoctorFinding, type Fix, kubectl, problem } from './findings.ts';

/** Finds a Service that has had a balancer which the project no longer has. `obstacles` are its errors' codes. */
export function checkLostBalancer(
  context: ServiceContext,
  clusterRead: ClusterRead,
  obstacles: readonly string[] = [],
): DoctorFinding[] {
  const { service, snapshot } = context.input;
  const { owners, cloud } = snapshot;
  if (!cloud.balancers || context.owner === 'unknown') return [];
  const record = context.balancer ? undefined : owners.bindingOf(service).missing?.record;
  const wasAdopted = !context.balancer && owners.missesAdoptedBalancer(service);
  if (!record && !wasAdopted && !publishesLostAddress(context)) return [];
  const [address = 'its address'] = record?.addresses ?? addressesOf(service);
  const fix = fixFor(context, wasAdopted, clusterRead);
  const first = `First fix this Service's other errors (${[...new Set(obstacles)].join(', ')}).`;
  const message = `The balancer has been deleted at Hetzner, so nothing answers at ${address}.`;
  const remedy = obstacles.length > 0 ? `${first} ${fix.remedy}` : fix.remedy;
  const causes = [{ codes: ['wrong-project'] }];
  return [problem('balancer-deleted', service, { ...fix, message, remedy, causes })];
}

/** This needs no record of the balancer, and so also works for HCCM's Services and before the install. */
function publishesLostAddress({ input: { service, snapshot }, balancer, owner }: ServiceContext): boolean {
  if (!hasIngress(service)) return false;
  const isWardens = hasFinalizer(service, FINALIZER) || hasWardenClass(service) || hasWardenConditions(service);
  if (!isWardens && owner !== 'hccm' && !hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) return false;
  const addresses = addressesOf(service);
  // The status may hold a host name in place of the addresses. An address beside HCCM's balancer is MetalLB's.
  if (addresses.length === 0 || (!isWardens && snapshot.owners.bindingOf(service).hccm)) return !balancer;
  const known = new Set([
    ...(snapshot.cloud.balancers ?? []).flatMap(({ public_net, private_net }) =>
      [public_net.ipv4, public_net.ipv6, ...private_net].map(({ ip }) => ip),
    ),
    // ServiceLB has HCCM's finalizer, and publishes the addresses of the Nodes.
    ...snapshot.nodeIndex.nodes.flatMap((node) => node.addresses),
  ]);
  return !addresses.some((address) => known.has(address));
}

function fixFor({ owner, isManaged }: ServiceContext, wasAdopted: boolean, { hccm }: ClusterRead): Fix {
  const dns = 'Then point DNS at the new address.';
  if (wasAdopted) {
    return { remedy: `It was made outside the cluster. Create it there again, under the same name. ${dns}` };
  }
  if (owner === 'hccm' && hccm) {
    return {
      remedy: `HCCM creates another only when the Service changes or HCCM restarts, so restart it. ${dns}`,
      commands: [kubectl('rollout restart', hccm.resource, hccm.raw)],
    };
  }
  if (owner === 'hcloud-warden') return { remedy: `hcloud-warden creates another at its next resync. ${dns}` };
  return {
    remedy: `A running hcloud-warden creates another${isManaged ? '' : ' under --manage all'}. ${dns} To preview that:`,
    commands: [`hcloud-warden plan${isManaged ? '' : ' --manage all'}`],
  };
}
