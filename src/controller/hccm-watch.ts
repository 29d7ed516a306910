import { keepsRunning } from '../core/api/codes.ts';
import type { Service } from '../core/api/service.ts';
import { hccmBalancerServing } from '../core/ownership/lookup.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { diagnoseHealth } from '../core/plan/health.ts';
import { healthOf } from '../core/plan/health-condition.ts';
import { type DesiredCondition, explainFindings } from '../core/plan/status.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { validateInCluster } from '../core/validation/validate.ts';
import { aboutService, type EventRecorder } from '../kube/events.ts';
import { countsOf, type TargetCount } from './health-watch.ts';

const HEALTH_TOPIC = 'health';

/** Reports on the Services that HCCM runs, in Events and the gauge of targets. Their status stays HCCM's alone. */
export class HccmWatch {
  targetCounts: readonly TargetCount[] = [];
  readonly #events: EventRecorder;

  constructor(events: EventRecorder) {
    this.#events = events;
  }

  /** `isVerified` says that the snapshot's balancers are recent. No Event rests on older ones. */
  report(services: readonly Service[], snapshot: Snapshot, isVerified: boolean): void {
    this.targetCounts = servicesOfHccm(services, snapshot).flatMap((service) => {
      const balancer = hccmBalancerServing(service, snapshot);
      if (!balancer) return [];
      const ports = diagnoseHealth(parseService(service, snapshot), balancer);
      if (isVerified) this.#announce(service, snapshot, healthOf(service, ports));
      return ports.flatMap((port) => countsOf(service, port, isVerified));
    });
  }

  #announce(service: Service, snapshot: Snapshot, { status, message }: DesiredCondition): void {
    const about = aboutService(service);
    if (status === 'False') this.#events.recordState(about, 'LoadBalancerUnhealthy', message, HEALTH_TOPIC);
    else if (status === 'True' && this.#events.hasWarned(about, HEALTH_TOPIC))
      this.#events.record(about, 'LoadBalancerRecovered', message, HEALTH_TOPIC);
    // Admission lets a Service keep an error that it already had, and nothing else would show it.
    const errors = validateInCluster(service, snapshot).findings.filter(keepsRunning);
    if (errors.length > 0) this.#events.recordState(about, 'LoadBalancerDegraded', explainFindings(errors));
  }
}

export function servicesOfHccm(services: readonly Service[], snapshot: Snapshot): Service[] {
  return services.filter(
    (service) => snapshot.owners.isActive(service) && scopeOf(service, snapshot).kind === 'left-to-hccm',
  );
}
