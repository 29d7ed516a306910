import type { Logger } from 'pino';
import { describeProblems } from '../core/api/findings.ts';
import { READY_CONDITION } from '../core/api/names.ts';
import type { DesiredCondition, EventReason } from '../core/api/reasons.ts';
import {
  hasIngress,
  healthyCondition,
  readyCondition,
  type Service,
  serviceKey,
  wardenConditions,
} from '../core/api/service.ts';
import { priceClause } from '../core/forecast/cost.ts';
import { warningsAbout } from '../core/health/causes.ts';
import type { Observed } from '../core/plan/builder/observe.ts';
import type { DesiredStatus, Finalization, Plan, PlanWarning } from '../core/plan/builder/types.ts';
import { diffStatus, finalizerPatchOf, isFinalized } from '../core/plan/status/diff.ts';
import { notReady, progressUntilReady, progressWith } from '../core/plan/status/ready.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { definitionOf, describeStep, describeWithChanges, isKubernetesStep } from '../core/plan/steps/table.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import { HetznerError } from '../hetzner/errors.ts';
import { aboutService, type EventRecorder } from '../kube/events.ts';
import type { KubeWriter } from './kube-writer.ts';

/** As long as one of these steps has not been applied, a port of the Service has no listener or a wrong one. */
const LISTENER_WRITES: readonly Step['kind'][] = ['create-balancer', 'add-listener', 'update-listener'];

type Subject = Pick<Observed, 'service' | 'snapshot'>;

const WRITES_PER_EVENT = 10;
export const HEALTH_TOPIC = 'health';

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

  /**
   * Called with the first plan for a new or edited Service. Helm waits only for a Service that has `Reconciling` when it
   * looks, so this comes before any request to Hetzner. Returns whether the Service was written.
   */
  async reconciling(service: Service, { outcome, steps }: Plan): Promise<boolean> {
    if (outcome.kind !== 'status' || hasCondition(service, 'Reconciling')) return false;
    const isCured = hasCondition(service, 'Stalled') && outcome.conditions[1]?.type !== 'Stalled';
    if (readyCondition(service) && !isCured && !steps.some(isChange)) return false;
    const conditions = [
      progressWith('EnsuringLoadBalancer', 'hcloud-warden is bringing the balancer in line with the Service.'),
    ];
    const diff = diffStatus(service, { conditions });
    if (diff) await this.#kube.writeStatus(service, diff);
    return true;
  }

  /**
   * Called with each plan that has steps, so that `LoadBalancerHealthy` turns true or ceases to be so while they wait or
   * run. Returns whether the Service was written.
   */
  async changing(service: Service, healthy: DesiredCondition): Promise<boolean> {
    const before = healthyCondition(service);
    const diff = diffStatus(service, { conditions: [healthy] });
    if (!diff || !before || (before.status === 'True') === (healthy.status === 'True')) return false;
    await this.#kube.writeStatus(service, diff);
    this.#announceHealth(service, healthy);
    return true;
  }

  /** Called before the first step of a reconcile. */
  starting(service: Service, { outcome, steps }: Plan, { cloud }: Snapshot): void {
    const create = steps.find(({ kind }) => kind === 'create-balancer');
    if (outcome.kind === 'finalize' && !outcome.released) {
      this.#record(service, 'DeletingLoadBalancer', 'Cleaning up at Hetzner');
    } else if (create || steps[0]?.kind === 'take-service') {
      const message = create
        ? `About to ${describeStep(create)}${priceClause(create, undefined, cloud)}`
        : 'hcloud-warden manages this Service';
      this.#events.recordState(aboutService(service), 'EnsuringLoadBalancer', message);
    }
  }

  /** Called when no step is left. `applied` are all the steps that the reconcile carried out. */
  async finished(
    { service, snapshot }: Observed,
    plan: Plan,
    healthy: DesiredCondition,
    applied: readonly Step[],
  ): Promise<void> {
    const { outcome } = plan;
    if (outcome.kind === 'status') {
      for (const warning of plan.balancer ? warningsAbout(plan.balancer) : []) {
        this.#events.recordState(aboutService(service), warning.reason, describeProblems([warning]), warning.reason);
      }
      const diff = diffStatus(service, { ...outcome, conditions: [...outcome.conditions, healthy] });
      if (diff) await this.#kube.writeStatus(service, diff);
      this.announceWrites({ service, snapshot }, plan, applied);
      this.#announceReadiness(service, outcome);
      this.#announceHealth(service, healthy);
    } else if (outcome.kind === 'finalize') await this.#finalize(service, outcome, applied);
    else if (outcome.notice) this.#warn(service, 'LoadBalancerSkipped', outcome.notice);
  }

  /**
   * Records the writes of a reconcile, however it ends. Of those that first set a balancer up, only a resize gets an
   * Event, for its price. Each later one does, however many there are.
   */
  announceWrites({ service, snapshot }: Subject, plan: Plan | undefined, applied: readonly Step[]): void {
    const isSetUp = isReady(service) || hasIngress(service);
    const writes = applied
      .filter((step) => (isSetUp ? !isKubernetesStep(step) : step.kind === 'change-type'))
      .map((step) => `${describeWithChanges(step, service)}${priceClause(step, plan?.balancer, snapshot.cloud)}`);
    for (let at = 0; at < writes.length; at += WRITES_PER_EVENT) {
      this.#record(service, 'UpdatedLoadBalancer', `Done: ${writes.slice(at, at + WRITES_PER_EVENT).join(', ')}`);
    }
  }

  warnOnce({ reason, message, services }: PlanWarning): void {
    for (const service of services) this.#warn(service, reason, message);
  }

  /** `plan` is the last plan of the reconcile, if it got as far as making one. */
  async failed(
    { service, snapshot }: Subject,
    error: unknown,
    plan: Plan | undefined,
    healthy: DesiredCondition,
    applied: readonly Step[],
  ): Promise<void> {
    const message = `${errorMessage(error).replace(/\.$/, '')}. hcloud-warden keeps trying.`;
    const hetznerError = error instanceof HetznerError ? error : undefined;
    this.announceWrites({ service, snapshot }, plan, applied);
    this.#warn(service, 'SyncLoadBalancerFailed', message, hetznerError?.correlationId);
    // A balancer that was working goes on working while Hetzner's API is down, so its Service stays ready.
    const isDown = hetznerError && (!isReady(service) || (plan && showsOutage(plan, applied)));
    const reason = hetznerError?.kind === 'credentials' ? 'TokenRejected' : 'HetznerUnavailable';
    const ready = isDown ? notReady(reason, [message]).conditions : [];
    const isUnfinished = hasCondition(service, 'Reconciling') || plan?.steps.some(isChange);
    const unfinished = isUnfinished ? [progressWith('EnsuringLoadBalancer', message)] : [];
    const progress = isDown ? ready.map(progressUntilReady) : unfinished;
    if (!isDown && !readyCondition(service)) return;
    const diff = diffStatus(service, { conditions: [...ready, ...progress, healthy] });
    if (diff) await this.#kube.writeStatus(service, diff);
    this.#announceHealth(service, healthy);
  }

  /** `service` is the Service before its status was written. */
  #announceReadiness(service: Service, desired: DesiredStatus): void {
    const diff = diffStatus(service, desired);
    const isNews = diff?.ingress || diff?.set.some(({ type }) => type === READY_CONDITION);
    const { conditions, degraded } = desired;
    const [{ status, message }] = conditions;
    if (status === 'False') {
      if (degraded) this.#warn(service, 'SyncLoadBalancerFailed', message);
      else if (isNews) this.#record(service, 'EnsuringLoadBalancer', message);
    } else if (isNews) {
      if (!(isReady(service) && degraded)) this.#record(service, 'EnsuredLoadBalancer', message);
      if (degraded) this.#warn(service, 'LoadBalancerDegraded', message);
    }
  }

  /** A change of the counts alone records no Event. The live condition is the memory, so a new leader repeats none. */
  #announceHealth(service: Service, { status, reason, message }: DesiredCondition): void {
    const before = healthyCondition(service);
    if (before?.reason === reason) return;
    const about = aboutService(service);
    if (status === 'False' || reason === 'Unverified') {
      const warning = status === 'False' ? 'LoadBalancerUnhealthy' : 'LoadBalancerUnverified';
      this.#events.record(about, warning, message, HEALTH_TOPIC);
      this.#log.warn({ service: serviceKey(service) }, message);
    } else if (status === 'True' && (before?.status === 'False' || this.#events.hasWarned(about, HEALTH_TOPIC))) {
      this.#events.record(about, 'LoadBalancerRecovered', message, HEALTH_TOPIC);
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

  #warn(service: Service, reason: EventReason, message: string, correlationId?: string): void {
    if (!this.#events.recordState(aboutService(service), reason, message)) return;
    this.#log.warn({ service: serviceKey(service), correlationId }, message);
  }
}

/** Whether the step changes what the Service asks for. Targets only follow the Nodes and the pods. */
function isChange(step: Step): boolean {
  return step.kind === 'convert-target' || !(isKubernetesStep(step) || definitionOf(step).resource === 'target');
}

function hasCondition(service: Service, wanted: 'Reconciling' | 'Stalled'): boolean {
  return wardenConditions(service).some(({ type }) => type === wanted);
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
