import type { Logger } from 'pino';
import type { EventReason } from '../core/api/reasons.ts';
import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import type { Finalization, Plan, PlanOutcome } from '../core/plan/plan.ts';
import { type DesiredStatus, notReady } from '../core/plan/status.ts';
import { diffStatus, finalizerPatchOf, isFinalized } from '../core/plan/status-diff.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { describeStep, isKubernetesStep } from '../core/plan/steps/table.ts';
import { errorMessage, listSome } from '../core/text.ts';
import { HetznerError } from '../hetzner/errors.ts';
import { aboutService, type EventRecorder } from '../kube/events.ts';
import type { KubeWriter } from './kube-writer.ts';

/** As long as one of these steps has not been applied, a port of the Service has no listener or a wrong one. */
const LISTENER_WRITES: readonly Step['kind'][] = ['create-balancer', 'add-listener', 'update-listener'];

/** Reports a reconcile on its Service: in the status, in Events and in the log. It also removes the finalizers. */
export class StatusWriter {
  readonly #kube: KubeWriter;
  readonly #events: EventRecorder;
  readonly #log: Logger;

  constructor(kube: KubeWriter, events: EventRecorder, log: Logger) {
    this.#kube = kube;
    this.#events = events;
    this.#log = log;
  }

  /** Called before the first step of a reconcile. */
  starting(service: Service, { outcome, steps }: Plan): void {
    const create = steps.find(({ kind }) => kind === 'create-balancer');
    if (outcome.kind === 'finalize' && !outcome.released) {
      this.#record(service, 'DeletingLoadBalancer', 'Cleaning up at Hetzner');
    } else if (create || steps[0]?.kind === 'take-service') {
      const message = create ? `About to ${describeStep(create)}` : 'hcloud-warden manages this Service';
      this.#recordOnce(service, 'EnsuringLoadBalancer', message);
    }
  }

  /** Called when no step is left. `applied` are all the steps that the reconcile carried out. */
  async finished(service: Service, outcome: PlanOutcome, applied: readonly Step[]): Promise<void> {
    if (outcome.kind === 'status') await this.#writeStatus(service, outcome, applied);
    else if (outcome.kind === 'finalize') await this.#finalize(service, outcome, applied);
    else if (outcome.notice) this.#warn(service, 'LoadBalancerSkipped', outcome.notice);
  }

  /** `plan` is the last plan of the reconcile, if it got as far as making one. */
  async failed(service: Service, error: unknown, plan: Plan | undefined, applied: readonly Step[]): Promise<void> {
    const message = `${errorMessage(error).replace(/\.$/, '')}. hcloud-warden keeps trying.`;
    const hetznerError = error instanceof HetznerError ? error : undefined;
    this.#warn(service, 'SyncLoadBalancerFailed', message, hetznerError?.correlationId);
    // A balancer that was working goes on working while Hetzner's API is down, so its Service stays ready.
    if (!hetznerError || (isReady(service) && !(plan && showsOutage(plan, applied)))) return;
    const reason = hetznerError.kind === 'credentials' ? 'TokenRejected' : 'HetznerUnavailable';
    const diff = diffStatus(service, notReady(reason, message));
    if (diff) await this.#kube.writeStatus(service, diff);
  }

  async #writeStatus(service: Service, desired: DesiredStatus, applied: readonly Step[]): Promise<void> {
    const diff = diffStatus(service, desired);
    if (diff) await this.#kube.writeStatus(service, diff);

    const {
      conditions: [{ status, message }],
      degraded,
    } = desired;
    const wasReady = isReady(service);
    const writes = applied.filter((step) => !isKubernetesStep(step));
    if (wasReady && writes.length > 0) {
      this.#record(service, 'UpdatedLoadBalancer', `Done: ${listSome(writes.map(describeStep), 10)}`);
    }
    if (status === 'False') {
      if (degraded) this.#warn(service, 'SyncLoadBalancerFailed', message);
      else if (diff) this.#record(service, 'EnsuringLoadBalancer', message);
    } else if (diff) {
      if (!(wasReady && degraded)) this.#record(service, 'EnsuredLoadBalancer', message);
      if (degraded) this.#warn(service, 'LoadBalancerDegraded', message);
    }
  }

  async #finalize(service: Service, finalization: Finalization, applied: readonly Step[]): Promise<void> {
    if (isFinalized(service, finalization) && applied.length === 0) return;
    const { status, finalizers } = finalizerPatchOf(service, finalization);
    const current = status ? await this.#kube.writeStatus(service, status) : service;
    if (finalizers) await this.#kube.writeFinalizers(current, finalizers);
    const { released, summary } = finalization;
    this.#record(service, released ? 'ReleasedLoadBalancer' : 'DeletedLoadBalancer', summary);
    this.#log.info({ service: serviceKey(service) }, summary);
  }

  #record(service: Service, reason: EventReason, message: string): void {
    this.#events.record(aboutService(service), reason, message);
  }

  /** Records the Event unless it repeats the Service's latest one. Returns whether it was recorded. */
  #recordOnce(service: Service, reason: EventReason, message: string): boolean {
    return this.#events.recordState(aboutService(service), reason, message);
  }

  #warn(service: Service, reason: EventReason, message: string, correlationId?: string): void {
    if (!this.#recordOnce(service, reason, message)) return;
    this.#log.warn({ service: serviceKey(service), correlationId }, message);
  }
}

function isReady(service: Service): boolean {
  return readyCondition(service)?.status === 'True';
}

/** Whether a plan that failed part of the way has left the balancer unable to serve the Service. */
function showsOutage({ balancer, steps }: Plan, applied: readonly Step[]): boolean {
  return (
    balancer?.targets.length === 0 ||
    steps.some((step) => LISTENER_WRITES.includes(step.kind) && !applied.includes(step)) ||
    applied.some((step) => step.kind === 'detach-network' && step.dropsTargets)
  );
}
