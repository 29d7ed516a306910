import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, labelsOf } from '../api/labels.ts';
import type { Service } from '../api/service.ts';
import { groupBy } from '../group-by.ts';
import type { OwnerIndex } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { isReleased } from './creator.ts';

/** Whose a balancer is, as this cluster sees it. */
export interface BalancerUse {
  /**
   * - `in-use`: a Service here holds or shares it, whether hcloud-warden or HCCM runs it or it has been released.
   * - `retained`: this cluster's, and kept on purpose when its Service went.
   * - `orphan`: this cluster's, and its Service went without a cleanup.
   * - `released`: some cluster created and released it, and its Service is not in this one.
   * - `other-cluster`: it is labelled for a cluster of another name.
   * - `hccm`: HCCM made it for a Service that is not in this cluster.
   * - `unowned`: it was made outside any cluster, or has been given up.
   */
  readonly kind: 'in-use' | 'retained' | 'orphan' | 'released' | 'other-cluster' | 'hccm' | 'unowned';
  /** The Service that it belongs to. */
  readonly holder?: Service;
  /** The namespace of this cluster that holds the balancer, or for which it is kept. */
  readonly namespace?: string | undefined;
}

/** The snapshot must have every Service and the cluster's name. A balancer whose labels were wiped is known by its ID. */
export function useOf(listed: Balancer, { owners }: Snapshot): BalancerUse {
  const balancer = owners.balancerWithId(listed.id) ?? listed;
  if (owners.isOtherClusters(balancer)) return { kind: 'other-cluster' };
  const { cluster, hccm, namespace, origin, serviceUid, createdFor } = labelsOf(balancer);
  const holder =
    owners.serviceWithUid(owners.holderUidOf(balancer) ?? (isReleased(balancer) ? createdFor : hccm)) ??
    owners.releasedHolderOf(balancer) ??
    // A Service's status is no proof, so it counts only where no label says otherwise.
    (owners.isOwn(balancer) ? undefined : owners.ignoredServiceUsing(balancer));
  if (holder) return { kind: 'in-use', holder, namespace: holder.metadata.namespace };
  if (isReleased(balancer)) return { kind: 'released' };
  if (cluster === undefined) return { kind: hccm === undefined ? 'unowned' : 'hccm' };
  if (owners.guestsOf(balancer).length > 0) return { kind: 'in-use', namespace };
  // A holder may have left the balancer to guests that went without a cleanup before one of them could inherit it.
  const wasLeftToGuests = origin === 'created' && guestPortsOf(balancer).length > 0;
  return { kind: serviceUid !== undefined || wasLeftToGuests ? 'orphan' : 'retained', namespace };
}

export function orphansIn(snapshot: Snapshot): Balancer[] {
  return snapshot.owners.balancers.filter((balancer) => useOf(balancer, snapshot).kind === 'orphan');
}

/** A balancer's standing depends only on the index of owners, so the balancers are grouped once for each index. */
const groupings = new WeakMap<OwnerIndex, ReadonlyMap<string | undefined, readonly Balancer[]>>();

/**
 * What counts towards `maxBalancers`: the balancers that the namespace's Services hold, and the retained ones and orphans
 * that they have left. None of it is read from anything that a tenant can write.
 */
export function balancersIn(namespace: string, snapshot: Snapshot): readonly Balancer[] {
  const { owners } = snapshot;
  const groups = groupings.get(owners) ?? groupBy(owners.balancers, (balancer) => useOf(balancer, snapshot).namespace);
  groupings.set(owners, groups);
  return groups.get(namespace) ?? [];
}

/** The other Services of this one's namespace for which Hetzner may still create a balancer that it does not list yet. */
export function unansweredCreatesBeside({ metadata }: Service, { owners }: Snapshot): Service[] {
  return [...owners.records.creates.keys()]
    .flatMap((uid) => (uid !== metadata.uid && owners.serviceWithUid(uid)) || [])
    .filter((other) => other.metadata.namespace === metadata.namespace && !owners.bindingOf(other).held);
}

/**
 * Whether a guest's namespace has room for the balancer. If not, the guest stays a guest and the balancer goes on
 * counting where it was bought. Two namespaces could otherwise collect any number by handing them to each other.
 */
export function hasRoomToInherit(guest: Service, balancer: Balancer, snapshot: Snapshot): boolean {
  const { namespace } = guest.metadata;
  const most = snapshot.limitsOf(namespace)?.maxBalancers;
  if (most === undefined || labelsOf(balancer).namespace === namespace) return true;
  return balancersIn(namespace, snapshot).length + unansweredCreatesBeside(guest, snapshot).length < most;
}
