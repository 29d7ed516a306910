import { digest, type GuestPort, guestPortsOf, portsOfGuest, withGuestPorts } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { PlanBuilder } from './builder/builder.ts';
import { cleanUpCertificates } from './certificates/choose.ts';
import { planListeners, removeListeners } from './listeners.ts';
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
