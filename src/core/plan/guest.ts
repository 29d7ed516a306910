import { withKey } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { digest, type GuestPort, guestPortsOf, labelsOf, portsOfGuest, withGuestPorts } from '../api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../api/service.ts';
import { waitsForHolder } from '../ownership/conflicts.ts';
import { type GuestOwnership, heldOrigin, successorOf } from '../ownership/resolve.ts';
import { type HolderRights, holderRightsOf } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { planTargetsOnly } from './balancer.ts';
import type { PlanBuilder } from './builder/builder.ts';
import type { DesiredStatus } from './builder/types.ts';
import { cleanUpCertificates } from './certificates/choose.ts';
import { planListeners, removeListeners } from './listeners.ts';
import { notReady } from './status/ready.ts';
import { judgeTrials, startTrials } from './trials/trials.ts';

/**
 * Plans a guest's listeners, which are all that a guest may change on a shared balancer. Each port is labelled as the
 * guest's before its listener is added, and keeps the label until its listener is deleted. After a crash at any step,
 * the labels therefore still cover all of the guest's listeners.
 */
export function planGuest(builder: PlanBuilder, input: ParsedService): void {
  const wanted = tcpPorts(input.service).map(({ port }) => port);
  const labelled = portsOfGuest(builder.balancer, input.uid);
  judgeTrials(builder, { input });
  if (!labelGuestPorts(builder, input, [...labelled, ...wanted])) return;
  planListeners(builder, input, { ownsListener: (port) => labelled.includes(port), replaced: [] });
  startTrials(builder, input);
  labelGuestPorts(builder, input, [...portsWithListener(builder, labelled), ...wanted]);
}

/**
 * Removes a guest's listeners, managed certificates and port labels. A listener that cannot be deleted keeps its label.
 */
export function planGuestCleanup(builder: PlanBuilder, input: ParsedService): void {
  const labelled = portsOfGuest(builder.balancer, input.uid);
  removeListeners(builder, { ownsListener: (port) => labelled.includes(port), replaced: [] });
  cleanUpCertificates(builder, input);
  labelGuestPorts(builder, input, portsWithListener(builder, labelled));
}

/** Makes `ports` the only ports labelled as this guest's. Returns false if Hetzner has rejected that change. */
export function labelGuestPorts(
  builder: PlanBuilder,
  { uid, parsed }: ParsedService,
  ports: readonly number[],
): boolean {
  const others = guestPortsOf(builder.balancer).filter(({ serviceUid }) => serviceUid !== uid);
  const own = ports.map((port): GuestPort => ({ port, serviceUid: uid, nameDigest: digest(parsed.values.name ?? '') }));
  return builder.relabel(withGuestPorts(builder.balancer.labels, [...others, ...own]));
}

function portsWithListener({ balancer }: PlanBuilder, ports: readonly number[]): number[] {
  return ports.filter((port) => balancer.services.some(({ listen_port }) => listen_port === port));
}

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
 * While a balancer has no holder, its oldest guest makes the targets follow the Nodes, with the rights that this returns.
 * The guests would otherwise lose their traffic as the Nodes are replaced.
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
