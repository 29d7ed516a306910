/** What counts towards `maxBalancers` in the policy. None of it is read from anything that a tenant can write. */

import type { Balancer } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import type { Service } from '../api/service.ts';
import { groupBy } from '../group-by.ts';
import type { OwnerIndex } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { useOf } from './use.ts';

/** A balancer's standing depends only on the index of owners, so the balancers are grouped once for each index. */
const groupings = new WeakMap<OwnerIndex, ReadonlyMap<string | undefined, readonly Balancer[]>>();

/** The balancers that the namespace's Services hold, and the retained ones and orphans that they have left. */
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
