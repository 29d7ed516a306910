import { annotationText } from '../annotations/parse.ts';
import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, labelsOf } from '../api/labels.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';

/**
 * Whether the Service looks like a guest that is restored before the holder of `balancer`. Such a Service is admitted
 * and waits. It gains nothing by looking so, because the holder's consent is checked once the holder is back.
 */
export function isReturningGuest(service: Service, balancer: Balancer, { owners }: Snapshot): boolean {
  const { namespace } = service.metadata;
  const ports = tcpPorts(service).map(({ port }) => port);
  const vacated = guestPortsOf(balancer).flatMap(({ port, serviceUid }) =>
    owners.serviceWithUid(serviceUid) ? [] : port,
  );
  const hadItsPorts = ports.length > 0 && ports.every((port) => vacated.includes(port));
  if (namespace === labelsOf(balancer).namespace)
    return hadItsPorts && annotationText(service, 'share-with') === undefined;
  const sharedWith = owners.records.balancers.get(balancer.id)?.shareWith?.split(',') ?? [];
  return hadItsPorts || sharedWith.some((each) => each.trim() === '*' || each.trim() === namespace);
}
