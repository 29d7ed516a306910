import { keepsRunning } from '../core/api/codes.ts';
import type { Balancer } from '../core/api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER } from '../core/api/names.ts';
import type { Service } from '../core/api/service.ts';
import { hasFinalizer, hasIngress, type ServicePort, tcpPorts } from '../core/api/service.ts';
import { hccmBalancerServing } from '../core/ownership/lookup.ts';
import { scopeOf, skipped } from '../core/ownership/scope.ts';
import { diagnoseHealth, type PortHealth } from '../core/plan/health.ts';
import { healthOf } from '../core/plan/health-condition.ts';
import { explainFindings } from '../core/plan/status.ts';
import { describeOther } from '../core/snapshot/other-controllers.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { listSome } from '../core/text.ts';
import { validateInCluster } from '../core/validation/validate.ts';
import { aboutService, type EventRecorder } from '../kube/events.ts';
import { countsOf, type TargetCount } from './health-watch.ts';

const HEALTH_TOPIC = 'health';

/** Reports on the Services that HCCM runs, in Events and the gauge of targets. Their status stays HCCM's alone. */
export class HccmWatch {
  targetCounts: readonly TargetCount[] = [];
  /** Whether a Service has an error, which may rest on the list of certificates. */
  hasErrors = false;
  readonly #events: EventRecorder;

  constructor(events: EventRecorder) {
    this.#events = events;
  }

  /** `isVerified` says that the snapshot's balancers are recent. No Event rests on older ones. */
  report(services: readonly Service[], snapshot: Snapshot, isVerified: boolean): void {
    this.hasErrors = false;
    this.targetCounts = servicesOfHccm(services, snapshot).flatMap((service) => {
      const balancer = hccmBalancerServing(service, snapshot);
      const ports = balancer ? diagnoseHealth(parseService(service, snapshot), balancer) : [];
      const missing = isVerified ? missingPorts(service, balancer, snapshot) : [];
      const isBeingBuilt = !hasIngress(service) && !balancer?.targets.length;
      if (isVerified && !isBeingBuilt) this.#announceHealth(service, ports, missing);
      if (isVerified) this.#announceErrors(service, balancer, snapshot);
      const down = missing.map((port) => ({ port, state: 'down' as const, verdicts: [] }));
      return [...ports, ...down].flatMap((port) => countsOf(service, port, isVerified));
    });
  }

  #announceHealth(service: Service, ports: readonly PortHealth[], missing: readonly ServicePort[]): void {
    const about = aboutService(service);
    const { status, message } = healthOf(service, ports);
    const numbers = listSome(
      missing.map(({ port }) => `${port}`),
      10,
    );
    const lost = `No balancer listens on port ${numbers}. HCCM repairs that only when the Service or a Node changes, or when it is restarted.`;
    if (missing.length > 0 || status === 'False')
      this.#events.recordState(about, 'LoadBalancerUnhealthy', missing.length > 0 ? lost : message, HEALTH_TOPIC);
    else if (status === 'True' && this.#events.hasWarned(about, HEALTH_TOPIC))
      this.#events.record(about, 'LoadBalancerRecovered', message, HEALTH_TOPIC);
  }

  #announceErrors(service: Service, balancer: Balancer | undefined, snapshot: Snapshot): void {
    const about = aboutService(service);
    const other = snapshot.otherController;
    // An HCCM outside kube-system may not be this cluster's. One that is puts its finalizer on the Service at once.
    if (!balancer && other && !hasFinalizer(service, CLOUD_PROVIDER_FINALIZER))
      this.#events.recordState(about, 'LoadBalancerSkipped', skipped(describeOther(other)).message);
    // Admission lets a Service keep an error that it already had, and nothing else would show it.
    const errors = balancer ? validateInCluster(service, snapshot).findings.filter(keepsRunning) : [];
    if (errors.length > 0) this.#events.recordState(about, 'LoadBalancerDegraded', explainFindings(errors));
    this.hasErrors ||= errors.length > 0;
  }
}

/** The ports that have no listener although HCCM has given the Service an address, as after a deletion in the console. */
function missingPorts(service: Service, balancer: Balancer | undefined, { hccm }: Snapshot): ServicePort[] {
  const isServedByHccm = balancer !== undefined || (hccm === 'on' && hasFinalizer(service, CLOUD_PROVIDER_FINALIZER));
  if (!isServedByHccm || !hasIngress(service)) return [];
  return tcpPorts(service).filter(({ port }) => !balancer?.services.some(({ listen_port }) => listen_port === port));
}

export function servicesOfHccm(services: readonly Service[], snapshot: Snapshot): Service[] {
  return services.filter(
    (service) => snapshot.owners.isActive(service) && scopeOf(service, snapshot).kind === 'left-to-hccm',
  );
}
