import { digest, type GuestPort, guestPortsOf, portsOfGuest, withGuestPorts } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { PlanBuilder } from './builder.ts';
import { tidyCertificates } from './certificates.ts';
import { planListeners, withdrawListeners } from './listeners.ts';

/** A guest has listeners and nothing else. Its ports are labelled before it takes them and after it leaves them. */
export function planGuest(builder: PlanBuilder, input: ParsedService): void {
  const wanted = tcpPorts(input.service).map(({ port }) => port);
  const held = portsOfGuest(builder.balancer, input.uid);
  if (!labelPorts(builder, input, [...held, ...wanted])) return;
  planListeners(builder, input, { ownsListener: (port) => held.includes(port), replaced: [] });
  labelPorts(builder, input, [...stillListening(builder, held), ...wanted]);
}

export function planGuestCleanup(builder: PlanBuilder, input: ParsedService): void {
  const held = portsOfGuest(builder.balancer, input.uid);
  withdrawListeners(builder, { ownsListener: (port) => held.includes(port), replaced: [] });
  tidyCertificates(builder, input, new Map());
  labelPorts(builder, input, stillListening(builder, held));
}

export function labelPorts(builder: PlanBuilder, { uid, parsed }: ParsedService, ports: readonly number[]): boolean {
  const others = guestPortsOf(builder.balancer).filter(({ serviceUid }) => serviceUid !== uid);
  const own = ports.map((port): GuestPort => ({ port, serviceUid: uid, nameDigest: digest(parsed.values.name ?? '') }));
  return builder.relabel(withGuestPorts(builder.balancer.labels, [...others, ...own]));
}

function stillListening({ balancer }: PlanBuilder, ports: readonly number[]): number[] {
  return ports.filter((port) => balancer.services.some(({ listen_port }) => listen_port === port));
}
