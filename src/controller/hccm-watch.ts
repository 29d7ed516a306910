import { keepsRunning } from '../core/api/codes.ts';
import { describeProblems, withKey } from '../core/api/findings.ts';
import type { Balancer } from '../core/api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER } from '../core/api/names.ts';
import type { DesiredCondition } from '../core/api/reasons.ts';
import { hasFinalizer, hasIngress, type Service, type ServicePort, tcpPorts } from '../core/api/service.ts';
import { assessHealth } from '../core/health/assess.ts';
import { healthOf } from '../core/health/condition.ts';
import { diagnoseHealth } from '../core/health/diagnose.ts';
import { hccmBalancerServing } from '../core/ownership/lookup.ts';
import { scopeOf, skipped } from '../core/ownership/scope.ts';
import { describeOther } from '../core/snapshot/other-controllers.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { listSome } from '../core/text.ts';
import { validateInCluster } from '../core/validation/validate.ts';
import { aboutService, type EventRecorder } from '../kube/events.ts';
import { countsOf, type TargetCount } from './health.ts';
import { HEALTH_TOPIC } from './status.ts';

type Health = Pick<DesiredCondition, 'status' | 'message'>;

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
      const ports = balancer ? diagnoseHealth(balancer, assessHealth(parseService(service, snapshot), balancer)) : [];
      if (!isVerified) return ports.flatMap((port) => countsOf(service, port, false));
      const missing = missingPorts(service, balancer, snapshot);
      const isBeingBuilt = !hasIngress(service) && !balancer?.targets.length;
      if (!isBeingBuilt)
        this.#announceHealth(service, missing.length > 0 ? unserved(missing) : healthOf(service, ports));
      this.#announceErrors(service, balancer, snapshot);
      const down = missing.map((port) => ({ port, state: 'down' as const, targets: [] }));
      return [...ports, ...down].flatMap((port) => countsOf(service, port, true));
    });
  }

  #announceHealth(service: Service, { status, message }: Health): void {
    const about = aboutService(service);
    if (status === 'False') this.#events.recordState(about, 'LoadBalancerUnhealthy', message, HEALTH_TOPIC);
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
    if (errors.length > 0)
      this.#events.recordState(about, 'LoadBalancerDegraded', describeProblems(errors.map(withKey)));
    this.hasErrors ||= errors.length > 0;
  }
}

/** The ports that have no listener although HCCM has given the Service an address, as after a deletion in the console. */
function missingPorts(service: Service, balancer: Balancer | undefined, { hccm }: Snapshot): ServicePort[] {
  const isServedByHccm = balancer !== undefined || (hccm === 'on' && hasFinalizer(service, CLOUD_PROVIDER_FINALIZER));
  if (!isServedByHccm || !hasIngress(service)) return [];
  return tcpPorts(service).filter(({ port }) => !balancer?.services.some(({ listen_port }) => listen_port === port));
}

function unserved(missing: readonly ServicePort[]): Health {
  const numbers = missing.map(({ port }) => `${port}`);
  const message = `No balancer listens on port ${listSome(numbers, 10)}. HCCM repairs that only when the Service or a Node changes, or when it is restarted.`;
  return { status: 'False', message };
}

export function servicesOfHccm(services: readonly Service[], snapshot: Snapshot): Service[] {
  return services.filter(
    (service) => snapshot.owners.isActive(service) && scopeOf(service, snapshot).kind === 'left-to-hccm',
  );
}
