import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, labelsOf } from '../api/labels.ts';
import type { Service } from '../api/service.ts';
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
