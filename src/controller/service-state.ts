import type { Service } from '../core/api/service.ts';
import { dependsOnEndpoints, isLocal, removesTerminating } from '../core/desired/pods.ts';
import { hasReadyPod, resultOf } from '../core/health/assess.ts';
import type { HealthHistory } from '../core/health/tracker.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { type Observed, observe, type ServiceHistory } from '../core/plan/builder/observe.ts';
import type { Plan, RecheckedList, TrialRecord } from '../core/plan/builder/types.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { CONVERSIONS, definitionOf, isKubernetesStep, rejectionKey } from '../core/plan/steps/table.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { isUnanswered } from '../hetzner/errors.ts';
import { nextDelay, Retries } from '../runtime/backoff.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { EndpointDebouncer } from './endpoint-debouncer.ts';
import type { TargetCount } from './health.ts';

/** A step that failed and that plans leave out for a while. */
export interface Rejection {
  readonly step: Step;
  /** Hetzner's answer, for the Service's status. */
  readonly message: string;
  /** Whether the failure cost traffic. Such a step is tried again far less often. */
  readonly interruptedTraffic: boolean;
}

export interface ApplyResult {
  /** The steps that succeeded. */
  readonly applied: readonly Step[];
  /** The steps that failed and that the next plans must leave out for a while. */
  readonly rejected: readonly Rejection[];
  /** Set when a step failed for another cause than Hetzner's rejection. Its write may still have been applied. */
  readonly failure?: { readonly step: Step; readonly error: unknown };
}

const NEVER = Number.NEGATIVE_INFINITY;
/** A Service owes at most this many requests, so that no change waits for more than two minutes. */
const MOST_OWED = 18;
/** A write, and two polls of its action. */
const REQUESTS_PER_WRITE = 3;

/**
 * All that the leader remembers of one Service. A new leader starts without it, and then retries sooner and gives each
 * health check its time again. What must outlast a leader is in the records.
 */
export class ServiceState {
  readonly failures: Retries;
  /** Whether the Service needed attention after its last successful reconcile. */
  isDegraded = false;
  /** Whether the Service has been edited since its status was last written. */
  isEdited = false;
  targetCounts: readonly TargetCount[] = [];
  /** The Nodes to target for the Service's pods, if its targets depend on them. */
  endpoints: EndpointDebouncer | undefined;
  trials: TrialRecord | undefined;
  /** How often the Service has been queued for a change in the cluster or for a resync. */
  triggers = 0;
  /** When a target or a check last changed, or a plan began to wait. */
  changedAt = NEVER;
  /** When a pod or a Node last changed, which may change any health status. */
  disturbedAt = NEVER;
  podsChangedAt = NEVER;
  /** What the last plan waits for. */
  awaited: readonly RecheckedList[] = [];
  /** When to read the balancers again, unless they have been read since the list that the last plan saw. */
  recheck: { readonly at: number; readonly listedAt: number } | undefined;
  /** The inputs of the last plan, if it found nothing to do and nothing to wait for. */
  idle: { readonly inputs: readonly unknown[]; readonly since: number } | undefined;

  readonly #timings: ControllerTimings;
  /** The Service's share of the requests, and the same for its listeners alone. */
  readonly #shares: Record<'all' | 'listeners', TokenBucket>;
  readonly #distributions: TokenBucket;
  readonly #rejections = new Map<string, { message: string; delayMs: number; until: number }>();
  #health: HealthHistory | undefined;
  #mustFollowPods = false;
  #hintsDueAt = NEVER;
  #downSince: number | undefined;
  #endpointsDueAt: number | undefined;
  #unanswered: { readonly step: Step; readonly at: number }[] = [];
  // These start at the current time, because the previous leader may just have sent such a request.
  #createSentAt = performance.now();
  #certificateTriedAt = performance.now();
  #statusConflict: { delayMs: number; at: number } | undefined;

  constructor(timings: ControllerTimings) {
    this.#timings = timings;
    this.failures = new Retries(timings.failure);
    this.#distributions = new TokenBucket(timings.endpoints);
    this.#shares = { all: new TokenBucket(timings.share), listeners: new TokenBucket(timings.share) };
  }

  /** How long to wait before repairing a status that another controller changed. It grows while that keeps happening. */
  get statusConflictDelayMs(): number {
    const { firstMs, longestMs } = this.#timings.statusConflict;
    const last = this.#statusConflict;
    return last && performance.now() - last.at < 2 * longestMs ? last.delayMs : firstMs;
  }

  /** Whether a resync may skip the plan, since it would be the same as the last. */
  isIdleOn(inputs: readonly unknown[]): boolean {
    const { idle } = this;
    if (!idle || this.failures.isFailing || performance.now() - idle.since >= this.#timings.replanMs) return false;
    return idle.inputs.length === inputs.length && inputs.every((input, at) => input === idle.inputs[at]);
  }

  hasSpent(share: 'all' | 'listeners'): boolean {
    return this.#shares[share].levelAt(performance.now()) < 1;
  }

  /**
   * Observes the Service on a list of balancers whose read began at `listedAt`. A step that is rejected after `startedAt`,
   * the start of the reconcile, stays left out until the reconcile ends.
   */
  observe(
    service: Service,
    snapshot: Snapshot,
    times: Record<'startedAt' | 'listedAt', number>,
    facts: Partial<ServiceHistory>,
  ): Observed {
    const { rejection, certificateRetryMs, unansweredMs, health } = this.#timings;
    const { startedAt, listedAt } = times;
    const now = performance.now();
    this.#followEndpoints(service, snapshot);
    const rejections = new Map<string, string>();
    for (const [key, { message, delayMs, until }] of this.#rejections) {
      if (until > startedAt) rejections.set(key, message);
      // An expired entry is kept for a while, so that the delay goes on growing if the step is rejected again.
      else if (until + Math.max(delayMs, rejection.longestMs) < startedAt) this.#rejections.delete(key);
    }
    this.#unanswered = this.#unanswered.filter(({ at }) => startedAt - at < unansweredMs);
    const observed = observe(service, snapshot, {
      ...facts,
      rejections,
      retriesCertificates: startedAt - this.#certificateTriedAt >= certificateRetryMs,
      unanswered: this.#unanswered.map(({ step }) => step),
      createsHaveLapsed: startedAt - this.#createSentAt >= unansweredMs,
      awaitsHints: startedAt < this.#hintsDueAt,
      podsQuietSeconds: (now - this.podsChangedAt) / health.secondMs,
      trials: this.trials,
      downSeconds: (now - (this.#downSince ?? now)) / health.secondMs,
      clock: { history: this.#health, now: now / health.secondMs, readAt: listedAt / health.secondMs },
    });
    // A new leader gives the checks their time, and reads the list until they have had it if a status is in doubt.
    if (observed.tracker?.hasChanged || !this.#health) this.changedAt = now;
    const isDown = observed.ports.some((port) => hasReadyPod(port) && resultOf(port.targets) !== 'passed');
    this.#downSince = isDown ? (this.#downSince ?? now) : undefined;
    this.#health = observed.tracker?.history;
    return observed;
  }

  /** Notes what the planner must know of the steps that were sent. Each that failed may have been applied. */
  noteWrites({ outcome }: Plan, { applied, rejected, failure }: ApplyResult): void {
    const now = performance.now();
    for (const rejection of rejected) this.reject(rejection);
    const sent = [...applied, ...rejected.map(({ step }) => step), ...(failure ? [failure.step] : [])];
    if (sent.some(({ kind }) => kind === 'create-certificate' || kind === 'retry-certificate'))
      this.#certificateTriedAt = now;
    if (applied.some((step) => step.kind === 'record-create' && step.unanswered > 0)) this.#createSentAt = now;
    const [step] = applied;
    if (step?.kind === 'set-traffic-distribution' && step.value) {
      this.#hintsDueAt = now + this.#timings.endpoints.lingerMs;
      // An operator that owns the Service may remove the field each time.
      if (!this.#distributions.take(now))
        this.reject({ step, message: 'it keeps changing', interruptedTraffic: false });
    }
    // A cleanup's own write needs no wait: whenever it takes effect, it does what the cleanup wants.
    const isOpen = failure && !isKubernetesStep(failure.step) && isUnanswered(failure.error);
    if (isOpen && failure.step.kind !== 'create-balancer' && outcome.kind === 'status')
      this.#unanswered.push({ step: failure.step, at: now });
  }

  /** Counts the steps, and reads of this many pages, against the shares. Pods cost nothing if the targets must follow them, since `endpoints` limits that. */
  spend(steps: readonly Step[], pages: number): void {
    const now = performance.now();
    const charge = (share: TokenBucket, writes: readonly Step[]): void =>
      share.spend(now, Math.min(writes.length * REQUESTS_PER_WRITE + pages, share.levelAt(now) + MOST_OWED));
    const writes = steps.filter((step) => !isKubernetesStep(step));
    const ofListeners = writes.filter((step) => definitionOf(step).resource === 'listener');
    if (ofListeners.length > 0) charge(this.#shares.listeners, ofListeners);
    if (!this.#mustFollowPods || now - this.podsChangedAt >= this.#timings.endpoints.lingerMs)
      charge(this.#shares.all, writes);
  }

  reject({ step, message, interruptedTraffic }: Rejection): void {
    const key = rejectionKey(step);
    const backoff = interruptedTraffic ? this.#timings.disruptiveRejection : this.#timings.rejection;
    const delayMs = nextDelay(this.#rejections.get(key)?.delayMs, backoff);
    this.#rejections.set(key, { message, delayMs, until: performance.now() + delayMs });
  }

  /** Lets targets be converted again at once, for a Service that now asks for the opposite conversion. */
  resetConversions(): void {
    this.#rejections.delete(CONVERSIONS);
  }

  /** Notes a reconcile that wrote only the status, which suggests that another controller overwrites it. */
  noteStatusOnlyWrite(): void {
    const delayMs = nextDelay(this.statusConflictDelayMs, this.#timings.statusConflict);
    this.#statusConflict = { delayMs, at: performance.now() };
  }

  /** The time until the first thing is due that a reconcile which began at `startedAt` has left waiting. */
  nextDelayMs(startedAt: number, plan: Plan): number | undefined {
    const now = performance.now();
    const refills = Object.values(this.#shares)
      .map((share) => share.nextTokenAt(now))
      .filter((time) => time > now);
    const times = [
      ...[...this.#rejections.values()].flatMap(({ until }) => (until > startedAt ? until : [])),
      ...(plan.postponed?.length ? (refills.length > 0 ? refills : [now]) : []),
      this.recheck?.at,
      this.#endpointsDueAt,
      this.#hintsDueAt > startedAt ? this.#hintsDueAt : undefined,
    ].filter((time) => time !== undefined);
    return times.length > 0 ? Math.max(0, Math.min(...times) - now) + 1 : undefined;
  }

  #followEndpoints(service: Service, snapshot: Snapshot): void {
    const input = parseService(service, snapshot);
    const isFollowed = dependsOnEndpoints(input) && scopeOf(service, snapshot).kind === 'managed';
    const ready = isFollowed ? snapshot.endpointsOf(service)?.ready : undefined;
    this.#mustFollowPods = ready !== undefined && (input.parsed.values.targets === 'endpoints' || isLocal(input));
    const removesAtOnce = removesTerminating(input);
    if (!ready || this.endpoints?.removesAtOnce !== removesAtOnce)
      this.endpoints = ready && new EndpointDebouncer(ready, this.#timings.endpoints, removesAtOnce);
    this.#endpointsDueAt = ready && this.endpoints?.update(ready, performance.now());
  }
}
