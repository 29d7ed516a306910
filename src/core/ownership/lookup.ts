/** The ways to a Service's balancer that depend on the name that the Service asks for. */

import type { Balancer } from '../api/hetzner.ts';
import { digest, guestPortsOf, labelsOf, portsOfGuest } from '../api/labels.ts';
import { hasIngress, type Service, type ServicePort, tcpPorts } from '../api/service.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { scopeOf } from './scope.ts';

/** The balancer that a Service gets back when it is managed again. A guest must still name it. */
export function releasedBalancerFor(service: Service, snapshot: Snapshot): Balancer | undefined {
  const { released: balancer, shared } = snapshot.owners.bindingOf(service);
  if (!balancer || shared || scopeOf(service, snapshot).kind !== 'managed') return undefined;
  const isHolder = labelsOf(balancer).serviceUid === service.metadata.uid;
  return isHolder || balancer.name === wantedName(service) || joinedUnderName(service, balancer) ? balancer : undefined;
}

/**
 * The balancer that the Service's `name` annotation refers to. A guest's port labels record the name under which the
 * guest joined, so the guest stays when the holder renames the balancer, and leaves when its own annotation changes.
 */
export function balancerAskedFor(service: Service, { owners }: Snapshot): Balancer | undefined {
  const { shared } = owners.bindingOf(service);
  if (shared && joinedUnderName(service, shared)) return shared;
  // A rollback may bring a Service back to a balancer that its successor has renamed.
  return owners.balancerNamed(wantedName(service)) ?? owners.balancerLeftBy(service);
}

function joinedUnderName(service: Service, balancer: Balancer): boolean {
  const nameDigest = digest(wantedName(service) ?? '');
  return guestPortsOf(balancer).some(
    (port) => port.serviceUid === service.metadata.uid && port.nameDigest === nameDigest,
  );
}

/** Whether the balancer has listeners, is not labelled for any cluster, and lacks its owner's consent for the namespace. */
export function needsConsent({ services, labels }: Balancer, namespace: string): boolean {
  return services.length > 0 && labelsOf({ labels }).cluster === undefined && labelsOf({ labels }).adopt !== namespace;
}

/** The balancer on which HCCM serves the Service. Terraform may have removed HCCM's label, and HCCM then goes by the name. */
export function hccmBalancerServing(service: Service, { owners }: Snapshot): Balancer | undefined {
  const named = hasIngress(service) ? owners.balancerNamed(wantedName(service)) : undefined;
  return owners.bindingOf(service).hccm ?? (named && forwardedPorts(named, service).length > 0 ? named : undefined);
}

/** The Service's ports on which the balancer listens and forwards to their NodePort. */
export function forwardedPorts({ services }: Balancer, service: Service): number[] {
  const isForwarded = ({ port, nodePort }: ServicePort): boolean =>
    services.some(({ listen_port, destination_port }) => listen_port === port && destination_port === nodePort);
  return tcpPorts(service).flatMap((each) => (isForwarded(each) ? each.port : []));
}

/** The ports that still forward to a Service which has left the balancer to its successor. A guest's are its own. */
export function portsLeftBy(balancer: Balancer, service: Service): number[] {
  const asGuest = portsOfGuest(balancer, service.metadata.uid ?? '');
  return forwardedPorts(balancer, service).filter((port) => !asGuest.includes(port));
}

/** The ports of the Service's balancer that still forward to the Service that it has replaced. */
export function portsOfPredecessor(balancer: Balancer, service: Service, { owners }: Snapshot): number[] {
  return owners.partnersOf(service).flatMap((partner) => portsLeftBy(balancer, partner));
}
