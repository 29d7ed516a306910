/** What a guest does while its balancer has no holder. */

import { withKey } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { labelsOf, portsOfGuest } from '../api/labels.ts';
import { type Service, serviceKey } from '../api/service.ts';
import { waitsForHolder } from '../ownership/conflicts.ts';
import { type GuestOwnership, heldOrigin, successorOf } from '../ownership/resolve.ts';
import { type HolderRights, holderRightsOf } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { planTargetsOnly } from './balancer.ts';
import type { PlanBuilder } from './builder/builder.ts';
import type { DesiredStatus } from './builder/types.ts';
import { notReady } from './status/ready.ts';

/** A Service joins a balancer only once Hetzner shows the holder's label on it. */
export function mustWait(
  { service, snapshot: { owners } }: ParsedService,
  balancer: Balancer,
  holder: Service | undefined,
): boolean {
  if (owners.bindingOf(service).shared === balancer) return false;
  return !holder || labelsOf(owners.asListed(balancer)).serviceUid !== holder.metadata.uid;
}

export function waitingStatus({ service, uid }: ParsedService, { balancer, holder }: GuestOwnership): DesiredStatus {
  const cause =
    balancer && !holder
      ? withKey(waitsForHolder(balancer, service))
      : `The Service ${holder && serviceKey(holder)} does not have the shared balancer yet.`;
  // A guest that was released together with its holder still has its listeners, so it keeps its addresses.
  const hasListeners = balancer !== undefined && portsOfGuest(balancer, uid).length > 0;
  return notReady('WaitingForHolder', [cause], hasListeners ? undefined : []);
}

/**
 * The oldest guest makes the targets follow the Nodes, with the rights that this returns. The guests would otherwise
 * lose their traffic as the Nodes are replaced.
 */
export function planUnheldTargets(builder: PlanBuilder, input: ParsedService): HolderRights | undefined {
  const { snapshot } = input;
  const balancer = snapshot.owners.bindingOf(input.service).shared;
  if (!balancer || successorOf(balancer, snapshot)?.metadata.uid !== input.uid) return undefined;
  // The guest's listeners come first and alone, because the adoption record lists only what the holder added.
  if (builder.steps.length > 0) return undefined;
  const origin = heldOrigin(balancer, snapshot);
  const holders = holderRightsOf(input, { role: 'holder', balancer, origin, acquisition: 'held' });
  const rights = { ...holders, record: snapshot.owners.recordOf(balancer) ?? holders.record };
  planTargetsOnly(builder, rights);
  return rights;
}
