import { desiredListener, REDIRECT_PORT } from '../annotations/listener.ts';
import type { Listener } from '../api/hetzner.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { PlanBuilder } from './builder.ts';
import { planCertificates, tidyCertificates } from './certificates.ts';

export interface ListenerRights {
  ownsListener(port: number): boolean;
  /** Listeners that are put back, rather than deleted, when we leave their port. */
  readonly replaced: readonly Listener[];
}

export function planListeners(builder: PlanBuilder, input: ParsedService, rights: ListenerRights): void {
  const { service, parsed } = input;
  const ports = tcpPorts(service);
  const certificates = planCertificates(builder, input);
  const wanted = ports.flatMap((port) => {
    const ids = certificates.byPort.get(port.port);
    return ids ? desiredListener(service, parsed, port, ids) : [];
  });
  // Whatever needs a free port 80 or a free slot waits for the listeners that go. The rest comes first.
  const postponed = wanted.filter((listener) => !(fitsNow(builder, listener) && putListener(builder, listener)));
  const stays = new Set(ports.map(({ port }) => port));
  withdrawListeners(builder, { ...rights, ownsListener: (port) => !stays.has(port) && rights.ownsListener(port) });
  for (const listener of postponed) putListener(builder, listener);
  tidyCertificates(builder, input, certificates.wanted);
}

export function withdrawListeners(builder: PlanBuilder, { ownsListener, replaced }: ListenerRights): void {
  for (const listener of builder.balancer.services) {
    if (!ownsListener(listener.listen_port)) continue;
    const original = replaced.find(({ listen_port }) => listen_port === listener.listen_port);
    if (original) putListener(builder, original);
    else builder.add({ kind: 'delete-listener', listener });
  }
}

function fitsNow({ balancer }: PlanBuilder, listener: Listener): boolean {
  const others = balancer.services.filter(({ listen_port }) => listen_port !== listener.listen_port);
  const takesPort80 = ({ listen_port, http }: Listener): boolean =>
    listen_port === REDIRECT_PORT || http?.redirect_http === true;
  return (
    others.length < balancer.load_balancer_type.max_services && !(takesPort80(listener) && others.some(takesPort80))
  );
}

function putListener(builder: PlanBuilder, listener: Listener): boolean {
  const before = builder.balancer.services.find(({ listen_port }) => listen_port === listener.listen_port);
  if (!before) return builder.add({ kind: 'add-listener', listener }, true);
  return isSameListener(before, listener) || builder.add({ kind: 'update-listener', before, after: listener }, true);
}

export function isSameListener(a: Listener, b: Listener): boolean {
  return JSON.stringify(essentials(a)) === JSON.stringify(essentials(b));
}

/** Hetzner keeps blocks that the protocol no longer uses, so only those in effect are compared. */
function essentials({ protocol, destination_port, proxyprotocol, health_check: check, http }: Listener): unknown[] {
  return [
    [protocol, destination_port, proxyprotocol],
    [check.protocol, check.port, check.interval, check.timeout, check.retries],
    check.protocol !== 'tcp' && [
      check.http?.domain || null,
      check.http?.path,
      check.http?.status_codes,
      check.http?.tls,
    ],
    protocol !== 'tcp' && [http?.sticky_sessions, http?.cookie_name, http?.cookie_lifetime, http?.timeout_idle],
    protocol === 'https' && [http?.certificates?.toSorted(), http?.redirect_http ?? false],
  ];
}
