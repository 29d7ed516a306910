import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { LABEL, labelsOf } from '../../core/api/labels.ts';
import { creatorOf, lastClusterOf } from '../../core/ownership/creator.ts';
import { type GoneCluster, goneClustersIn } from '../../core/ownership/gone-clusters.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { plural, quote, shellWord } from '../../core/text.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, problem } from './codes.ts';

export function checkGoneClusters({ snapshot, readErrors, install }: ClusterRead): DoctorFinding[] {
  if (!readErrors.hasRead('services', 'settings', 'records', 'nodes')) return [];
  return goneClustersIn(snapshot).map((gone) => {
    const name = shellWord(gone.name);
    const message = `The cluster ${quote(gone.name)} has no server behind any of its balancers, and you still pay for ${plural(gone.balancers.size, 'balancer')}.`;
    const [how, takeBack] =
      install === 'absent'
        ? ['install under its name, as the first command prints', [`hcloud-warden doctor --cluster-name ${name}`]]
        : ['run all but the last command. They delete any twin that was bought here', moveAll(gone, snapshot)];
    const remedy = `If it still runs, do nothing. If this cluster replaces it, take them back with their addresses: ${how}. To delete them instead, run only the last:`;
    const commands = [...takeBack, `hcloud-warden prune --gone-cluster ${name} --retained`];
    const objects = [...gone.balancers.values()].map(({ id }) => `Balancer/${id}`);
    return { ...problem('gone-cluster', undefined, { message, remedy, commands }), objects };
  });
}

/** Hetzner allows one managed certificate for a set of domains, so a Service cannot order another in its place. */
function moveAll({ name, balancers }: GoneCluster, snapshot: Snapshot): string[] {
  const label = shellWord(`${LABEL.cluster}=${snapshot.policy.clusterName}`);
  // An upload that was released gets its labels back from the Service that serves it.
  const isLeft = (each: Certificate): boolean =>
    (each.type === 'managed' ? lastClusterOf(each) : labelsOf(each).cluster) === name;
  const certificates = snapshot.cloud.certificates?.filter(isLeft) ?? [];
  return [
    ...certificates.map(({ id }) => `hcloud certificate add-label --overwrite ${id} ${label}`),
    ...[...balancers].map(([nameHere, balancer]) => move(balancer, nameHere, label, snapshot).join(' && ')),
  ];
}

/**
 * A Service that is yet to come reclaims the balancer by `name`. One that has bought a twin moves over when the balancer
 * is labelled for it, since the older of the two wins, and renames the balancer once the twin is gone.
 */
function move(balancer: Balancer, name: string, label: string, { owners, policy }: Snapshot): string[] {
  const relabel = `hcloud load-balancer add-label --overwrite ${balancer.id} ${label}`;
  const twin = owners.balancerNamed(name);
  if (!twin) return [`hcloud load-balancer update ${balancer.id} --name ${shellWord(name)}`, relabel];
  const holder = creatorOf(twin) === policy.clusterName ? owners.serviceWithUid(owners.holderUidOf(twin)) : undefined;
  const { namespace = holder?.metadata.namespace } = labelsOf(balancer);
  if (!holder || holder.metadata.namespace !== namespace) return [relabel];
  return [
    `${relabel} ${LABEL.serviceUid}=${holder.metadata.uid}`,
    ...(twin.protection.delete ? [`hcloud load-balancer disable-protection ${twin.id} delete`] : []),
    `hcloud load-balancer delete ${twin.id}`,
  ];
}
