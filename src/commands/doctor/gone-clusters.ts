import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { LABEL, labelsOf } from '../../core/api/labels.ts';
import { recordFrom } from '../../core/api/records.ts';
import { serviceKey } from '../../core/api/service.ts';
import { creatorOf, lastClusterOf, takeBackCommand } from '../../core/ownership/creator.ts';
import { type GoneCluster, goneClustersIn } from '../../core/ownership/gone-clusters.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { plural, quote, shellWord } from '../../core/text.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, problem } from './findings.ts';

export function checkGoneClusters({ snapshot, readErrors, install }: ClusterRead): DoctorFinding[] {
  if (!readErrors.hasRead('services', 'settings', 'records', 'nodes')) return [];
  return goneClustersIn(snapshot).map((gone) => {
    const name = shellWord(gone.name);
    const message = `The cluster ${quote(gone.name)} has no server behind any of its balancers, and you still pay for ${plural(gone.balancers.size, 'balancer')}.`;
    const moves = [...gone.balancers].map(([nameHere, balancer]) => move(balancer, nameHere, snapshot));
    const [how, takeBack] =
      install === 'absent'
        ? ['install under its name, as the first command prints', [`hcloud-warden doctor --cluster-name ${name}`]]
        : [
            'run all but the last command',
            [...moves.flatMap(({ command }) => command ?? []), ...moveCertificates(gone, snapshot)],
          ];
    const notes = moves.flatMap(({ note }) => note ?? []).join(' ');
    const remedy = `If it still runs, do nothing. If this cluster replaces it, take them back with their addresses: ${how}. ${notes && `${notes} `}The last command deletes them instead.`;
    const commands = [...takeBack, `hcloud-warden prune --gone-cluster ${name} --retained`];
    const objects = [...gone.balancers.values()].map(({ id }) => `Balancer/${id}`);
    return { ...problem('gone-cluster', undefined, { message, remedy, commands }), objects };
  });
}

/**
 * Hetzner allows one managed certificate for a set of domains, so a Service cannot order another in its place. These
 * commands follow those for the balancers, since a Service that waits for its certificate would otherwise buy a twin.
 */
function moveCertificates({ name }: GoneCluster, { cloud, policy }: Snapshot): string[] {
  // An upload that was released gets its labels back from the Service that serves it.
  const isLeft = (each: Certificate): boolean =>
    (each.type === 'managed' ? lastClusterOf(each) : labelsOf(each).cluster) === name;
  return (cloud.certificates ?? [])
    .filter(isLeft)
    .map(({ id }) => `hcloud certificate add-label --overwrite ${id} ${LABEL.cluster}=${policy.clusterName}`);
}

/**
 * A Service that is yet to come reclaims the balancer by `name`. One that has bought a twin moves over when the balancer
 * is labelled for it, since the older of the two wins, and renames the balancer once the twin is gone.
 */
function move(balancer: Balancer, name: string, { owners, policy }: Snapshot): { command?: string; note?: string } {
  const relabel = takeBackCommand(balancer, policy.clusterName);
  const twin = owners.balancerNamed(name);
  if (!twin) return { command: `hcloud load-balancer update ${balancer.id} --name ${shellWord(name)} && ${relabel}` };
  const holder = creatorOf(twin) === policy.clusterName ? owners.serviceWithUid(owners.holderUidOf(twin)) : undefined;
  const { namespace = holder?.metadata.namespace } = labelsOf(balancer);
  if (!holder || holder.metadata.namespace !== namespace) return { command: relabel };
  const placeOf = ({ location, public_net, private_net }: Balancer): string =>
    [location.name, public_net.enabled, private_net[0]?.network].join();
  const stays = `No command takes balancer ${balancer.id} back, since ${serviceKey(holder)} has one`;
  if (owners.balancers.indexOf(twin) < owners.balancers.indexOf(balancer)) return { note: `${stays} that is older.` };
  if (placeOf(twin) !== placeOf(balancer))
    return { note: `${stays} with another location, network or public interface.` };
  const commands = [
    `${relabel} ${LABEL.serviceUid}=${holder.metadata.uid}`,
    ...(twin.protection.delete ? [`hcloud load-balancer disable-protection ${twin.id} delete`] : []),
    `hcloud load-balancer delete ${twin.id}`,
  ];
  const note = `${serviceKey(holder)} then loses its twin, and ${recordFrom(twin).addresses.join(' and ')} for good.`;
  return { command: commands.join(' && '), note };
}
