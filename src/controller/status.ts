import type { Logger } from 'pino';
import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import type { Plan } from '../core/plan/plan.ts';
import { type DesiredStatus, isFinalized, isReported, notReady, type PlanOutcome } from '../core/plan/status.ts';
import { describeStep, isKubernetesStep, type Step } from '../core/plan/steps.ts';
import { errorMessage, listSome } from '../core/text.ts';
import { HetznerError } from '../hetzner/errors.ts';
import { aboutService, type EventContent, type EventRecorder } from '../kube/events.ts';
import type { KubeWriter } from './kube-writer.ts';

const LISTENER_STEPS: readonly Step['kind'][] = ['create-balancer', 'add-listener', 'update-listener'];

/** Tells a Service what became of it: in its status, in Events under the reasons that people know, and in the log. */
export class StatusWriter {
  readonly #kube: KubeWriter;
  readonly #events: EventRecorder;
  readonly #log: Logger;

  constructor(kube: KubeWriter, events: EventRecorder, log: Logger) {
    this.#kube = kube;
    this.#events = events;
    this.#log = log;
  }

  starting(service: Service, { outcome, steps }: Plan): void {
    const create = steps.find(({ kind }) => kind === 'create-balancer');
    if (outcome.kind === 'finalize' && !outcome.released) {
      this.#record(service, { type: 'Normal', reason: 'DeletingLoadBalancer', message: 'Cleaning up at Hetzner' });
    } else if (create || steps[0]?.kind === 'take-service') {
      const message = create ? `About to ${describeStep(create)}` : 'hcloud-warden manages this Service';
      this.#events.recordState(aboutService(service), { type: 'Normal', reason: 'EnsuringLoadBalancer', message });
    }
  }

  async finished(service: Service, outcome: PlanOutcome, applied: readonly Step[]): Promise<void> {
    if (outcome.kind === 'untouched') {
      if (outcome.notice) this.#warn(service, 'LoadBalancerSkipped', outcome.notice);
    } else if (outcome.kind === 'report') {
      await this.#report(service, outcome, applied);
    } else if (!isFinalized(service, outcome) || applied.length > 0) {
      await this.#kube.finalize(service, outcome);
      const reason = outcome.released ? 'ReleasedLoadBalancer' : 'DeletedLoadBalancer';
      this.#record(service, { type: 'Normal', reason, message: outcome.summary });
      this.#log.info({ service: serviceKey(service) }, outcome.summary);
    }
  }

  /** `plan` is the latest, when the pass got as far as one. */
  async failed(service: Service, error: unknown, plan: Plan | undefined, applied: readonly Step[]): Promise<void> {
    const message = `${errorMessage(error).replace(/\.$/, '')}. hcloud-warden keeps trying.`;
    this.#warn(
      service,
      'SyncLoadBalancerFailed',
      message,
      error instanceof HetznerError ? error.correlationId : undefined,
    );
    // An API that cannot be reached says nothing about a balancer that was working.
    const stillServes = readyCondition(service)?.status === 'True' && !(plan && showsOutage(plan, applied));
    if (stillServes || !(error instanceof HetznerError)) return;
    await this.#kube.report(
      service,
      notReady(error.kind === 'credentials' ? 'TokenRejected' : 'HetznerUnavailable', message),
    );
  }

  async #report(service: Service, report: DesiredStatus, applied: readonly Step[]): Promise<void> {
    const isNews = !isReported(service, report);
    const wasReady = readyCondition(service)?.status === 'True';
    await this.#kube.report(service, report);
    const writes = applied.filter((step) => !isKubernetesStep(step));
    if (wasReady && writes.length > 0) {
      this.#record(service, {
        type: 'Normal',
        reason: 'UpdatedLoadBalancer',
        message: `Done: ${listSome(writes.map(describeStep), 10)}`,
      });
    }
    if (report.ready && isNews && !(wasReady && report.degraded)) {
      this.#record(service, { type: 'Normal', reason: 'EnsuredLoadBalancer', message: report.message });
    }
    if (report.degraded && (isNews || !report.ready)) {
      this.#warn(service, report.ready ? 'LoadBalancerDegraded' : 'SyncLoadBalancerFailed', report.message);
    } else if (!report.ready && isNews) {
      this.#record(service, { type: 'Normal', reason: 'EnsuringLoadBalancer', message: report.message });
    }
  }

  #record(service: Service, notice: EventContent): void {
    this.#events.record(aboutService(service), notice);
  }

  #warn(service: Service, reason: string, message: string, correlationId?: string): void {
    if (this.#events.recordState(aboutService(service), { type: 'Warning', reason, message })) {
      this.#log.warn({ service: serviceKey(service), correlationId }, message);
    }
  }
}

function showsOutage({ balancer, steps }: Plan, applied: readonly Step[]): boolean {
  return (
    balancer?.targets.length === 0 ||
    steps.some((step) => LISTENER_STEPS.includes(step.kind) && !applied.includes(step)) ||
    applied.some((step) => step.kind === 'detach-network' && step.dropsTargets)
  );
}
