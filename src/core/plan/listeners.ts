import { desiredListener, isSameListener, REDIRECT_PORT } from '../annotations/listener.ts';
import { type Listener, listenerOn } from '../api/hetzner.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { PlanBuilder } from './builder/builder.ts';
import { cleanUpCertificates, planCertificates } from './certificates/choose.ts';
import { withUnforwardedCheck } from './targets/same-node.ts';
import { trialOf } from './trials/trials.ts';

interface ListenerRights {
  /** Whether the Service may remove the listener on this port. */
  ownsListener(port: number): boolean;
  /**
   * The original listeners of an adopted balancer that the Service overwrote. Each is restored when its port is freed.
   */
  readonly replaced: readonly Listener[];
  /** The Service is private and its balancer is not yet, so no listener may be pointed at it. */
  readonly isStillPublic?: boolean;
}

/** Plans one listener for each TCP port of the Service, and removes the Service's listeners on other ports. */
export function planListeners(builder: PlanBuilder, input: ParsedService, rights: ListenerRights): void {
  const { service, parsed } = input;
  const ports = tcpPorts(service);
  const certificates = planCertificates(builder, input);
  const wanted = ports.flatMap((port) => {
    const ids = certificates.byPort.get(port.port);
    if (!ids) return [];
    const listener = withUnforwardedCheck(builder, input, desiredListener(service, parsed, port, ids));
    // Taking over another's listener publishes the port, so it is withheld and reported as adding one is.
    const live = listenerOn(builder.live, port.port);
    const wouldExpose = rights.isStillPublic && live?.destination_port !== listener.destination_port;
    const isWithheld = builder.withheld.has('add-listener') && (wouldExpose || !rights.ownsListener(port.port));
    if (isWithheld && !builder.add({ kind: 'add-listener', listener })) return [];
    const trial = trialOf(builder, 'check', port.port);
    const due = trial?.rolledBack ? { ...listener, health_check: trial.before } : listener;
    const mustWait = builder.isTrialUnderWay && live && isSameListener({ ...live, http: due.http }, due);
    return mustWait ? [] : due;
  });
  // Listeners are added and updated before the old ones are removed. The exception is a listener that needs port 80 or
  // a free slot on a full balancer, which has to wait for the removals.
  const postponed = wanted.filter((listener) => !(fitsNow(builder, listener) && putListener(builder, listener)));
  const servicePorts = new Set(ports.map(({ port }) => port).filter((port) => !certificates.vacated.has(port)));
  removeListeners(builder, { ...rights, ownsListener: (port) => !servicePorts.has(port) && rights.ownsListener(port) });
  for (const listener of postponed) putListener(builder, listener);
  cleanUpCertificates(builder, input, certificates.managed);
}

/** Gives each listener that is on trial the check that is due, and changes nothing else. */
export function planTrialChecks(builder: PlanBuilder): void {
  for (const trial of builder.trials.filter((each) => each.kind === 'check')) {
    const live = listenerOn(builder.live, trial.port);
    if (live) putListener(builder, { ...live, health_check: trial.rolledBack ? trial.before : trial.after });
  }
}

/** Deletes each listener that the Service owns, or restores the original if the Service had overwritten one. */
export function removeListeners(builder: PlanBuilder, { ownsListener, replaced }: ListenerRights): void {
  for (const listener of builder.balancer.services) {
    if (!ownsListener(listener.listen_port)) continue;
    const original = replaced.find(({ listen_port }) => listen_port === listener.listen_port);
    if (original) putListener(builder, original);
    else builder.add({ kind: 'delete-listener', listener });
  }
}

/**
 * Whether the balancer has a slot for the listener, and port 80 free if the listener or its redirect needs that port.
 */
function fitsNow({ balancer }: PlanBuilder, listener: Listener): boolean {
  const others = balancer.services.filter(({ listen_port }) => listen_port !== listener.listen_port);
  const takesPort80 = ({ listen_port, http }: Listener): boolean =>
    listen_port === REDIRECT_PORT || http?.redirect_http === true;
  return (
    others.length < balancer.load_balancer_type.max_services && !(takesPort80(listener) && others.some(takesPort80))
  );
}

/** Adds or updates the listener, unless it is already as wanted. Returns false if Hetzner has rejected the step. */
function putListener(builder: PlanBuilder, listener: Listener): boolean {
  const before = listenerOn(builder.balancer, listener.listen_port);
  if (!before) return builder.add({ kind: 'add-listener', listener }, true);
  return isSameListener(before, listener) || builder.add({ kind: 'update-listener', before, after: listener }, true);
}
