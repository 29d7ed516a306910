import { labelsOf } from '../core/api/labels.ts';
import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import type { TargetStatus } from '../core/health/assess.ts';
import { warningsAbout } from '../core/health/causes.ts';
import { isAlreadyManaged, scopeOf } from '../core/ownership/scope.ts';
import { type Observed, observe } from '../core/plan/builder/observe.ts';
import type { Finalization, Plan } from '../core/plan/builder/types.ts';
import { isSettled, planService } from '../core/plan/plan.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { definitionOf, describeStep, isKubernetesStep } from '../core/plan/steps/table.ts';
import { distributionSteps } from '../core/plan/targets/same-node.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import { hasCode } from '../hetzner/errors.ts';
import { BUDGET_SHARES, PRIORITY, type Priority } from '../hetzner/rate-limit.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import { type ApplyContext, applySteps, repeatedStep, withdrawRefusedCreate } from './apply.ts';
import { type BalancerLocks, LOCKED_RETRY_MS } from './balancer-locks.ts';
import { followTlsSecrets, usesCertificates } from './certificates.ts';
import { firstResultMs, type HealthReport, recheckPauseMs, reportHealth } from './health.ts';
import { ServiceChanged } from './kube-writer.ts';
import { type CacheRefresher, newReader, type Reader } from './refresh.ts';
import type { SecondWriterCheck } from './second-writer.ts';
import type { ServiceState } from './service-state.ts';
import type { StatusWriter } from './status.ts';

export interface ReconcileContext extends ApplyContext {
  readonly timings: ControllerTimings;
  readonly refresher: CacheRefresher;
  readonly statusWriter: StatusWriter;
  readonly locks: BalancerLocks;
  readonly secondWriter: SecondWriterCheck;
  serviceAt(key: string): Service | undefined;
  /** The share of the project's hourly request budget that is left. */
  budgetShare(): number;
  /** The cluster and the Hetzner project as the caches have them now. */
  snapshot(): Snapshot;
}

interface ReconcileResult {
  /** The label of `reconciles_total`. It is absent when the Service could not have a reconcile yet. */
  readonly outcome?: 'converged' | 'changed' | 'failed';
  readonly requeueAfterMs?: number | undefined;
  /** The keys of the other Services whose plans may have changed through the writes of this reconcile. */
  readonly alsoEnqueue?: readonly string[];
}

/** A reconcile needs a few rounds to lock, apply and check, and one more after each rejected step or change. */
const MOST_ROUNDS = 16;

/** One reconcile of one Service. */
export class Reconcile {
  readonly #first: Service;
  readonly #key: string;
  readonly #state: ServiceState;
  readonly #context: ReconcileContext;
  readonly #reader: Reader;
  readonly #startedAt = performance.now();
  readonly #applied: Step[] = [];
  #plan: Plan | undefined;
  /** The outcome of the first plan that cleaned up. Later ones no longer find the balancer, to say what became of it. */
  #finalization: Finalization | undefined;

  constructor(service: Service, state: ServiceState, priority: Priority, context: ReconcileContext) {
    this.#first = service;
    this.#key = serviceKey(service);
    this.#state = state;
    this.#context = context;
    this.#reader = newReader(priority);
  }

  /** Brings the balancer and the status in line with the Service. It never rejects: a failure is in the result. */
  async run(): Promise<ReconcileResult> {
    const { refresher, locks, snapshot } = this.#context;
    const before = snapshot();
    const result = await this.#converge()
      .finally(() => {
        // A reconcile that has failed may not have read what it wrote. Whoever comes next must.
        refresher.invalidateBalancersBefore(this.#reader.balancersAfter);
        locks.releaseAll(this.#key);
      })
      .catch((error: unknown) => this.#fail(error));
    if (this.#applied.length === 0) return result;

    // A Service that has just left a shared balancer is linked to the other Services there only in the old snapshot.
    const related = [before, snapshot()].flatMap(({ owners }) => owners.relatedServicesOf(this.#first));
    // The namespace may have room again for a Service that `maxBalancers` keeps waiting.
    const neighbours = this.#finalization ? before.owners.activeServicesIn(this.#first.metadata.namespace) : [];
    const refused = neighbours.filter((other) => readyCondition(other)?.reason === 'RefusedByPolicy');
    return { ...result, alsoEnqueue: [...related, ...refused].map(serviceKey) };
  }

  /** Observes, plans and applies in rounds, until a plan has no steps. Then it writes the status. */
  async #converge(): Promise<ReconcileResult> {
    const { refresher, locks, statusWriter, secondWriter, tlsSecrets, serviceAt, snapshot } = this.#context;
    const [key, state, reader, applied] = [this.#key, this.#state, this.#reader, this.#applied];
    const { triggers } = state;
    if (state.failures.isFailing) await this.#relievePods();
    await this.#readAwaited();
    let hasRefreshed = false;

    for (let round = 1; ; round++) {
      // 1. Observe, from the cache. Only the lists that an earlier round marked as stale are read again.
      const expected = serviceAt(key) ?? this.#first;
      await followTlsSecrets(expected, snapshot(), tlsSecrets);
      const withCertificates = usesCertificates(expected, snapshot());
      await refresher.readStaleLists(withCertificates, reader);
      const { token } = refresher;
      await secondWriter.update(snapshot());
      const service = serviceAt(key);
      if (!service || service.metadata.uid !== this.#first.metadata.uid)
        return { outcome: applied.length > 0 ? 'changed' : 'converged' };
      const inputs = this.#inputsOf(service);
      if (reader.priority === PRIORITY.drift && state.isIdleOn(inputs)) return { outcome: 'converged' };
      state.idle = undefined;
      const observed = this.#observe(service);

      // 2. Plan. The health is reported at once, whatever the steps may have to wait for.
      const plan = planService(observed);
      this.#plan = plan;
      const health = this.#report(observed);
      const hasSteps = plan.steps.length > 0;
      const isLast =
        round >= MOST_ROUNDS || (applied.length > 0 && hasSteps && outcomeAllowsPause(plan) && locks.isAwaited(key));
      if (round >= MOST_ROUNDS && state.triggers === triggers && !plan.recheck?.length)
        throw new Error(`The balancer still differs from the Service after ${MOST_ROUNDS} attempts to change it`);
      if (isLast) {
        statusWriter.announceWrites(observed, plan, applied);
        return { outcome: 'changed', requeueAfterMs: LOCKED_RETRY_MS };
      }
      const isNews = state.isEdited || !readyCondition(service);
      if (isNews && (await statusWriter.reconciling(service, plan).catch(ifServiceChanged))) continue;
      if (hasSteps && (await statusWriter.changing(service, health.condition).catch(ifServiceChanged))) continue;

      // 3. Before any write, lock the balancer, read Hetzner again and plan again. The lock comes before the read, so
      // that no other reconcile can write to the balancer between that read and these writes.
      const hasWork = !isSettled(service, plan);
      const onlyReports = plan.outcome.kind === 'status' && plan.steps.every(({ kind }) => kind === 'record-rollback');
      const onlyFollowsPods = plan.steps[0]?.kind === 'set-traffic-distribution';
      if (hasWork && !onlyFollowsPods && !(observed.isOverShare && onlyReports)) {
        const lock = locks.acquire(key, namesToLock(observed, plan));
        if (lock === 'busy') return { requeueAfterMs: LOCKED_RETRY_MS };
        if (lock === 'acquired' || !hasRefreshed) {
          await refresher.invalidateBefore(plan, withCertificates, reader);
          if (!hasSteps) state.spend([], refresher.balancerPages);
          hasRefreshed = true;
          continue;
        }
      }

      state.trials = plan.trials ?? state.trials;
      try {
        // 4. Apply the steps. The next round reads the balancer again and sees what they did.
        if (hasSteps) {
          await this.#apply(observed, plan, withCertificates, token);
          continue;
        }
        // 5. No step is left, so write the status or remove the finalizers.
        const outcome = plan.outcome.kind === 'status' ? plan.outcome : (this.#finalization ?? plan.outcome);
        await statusWriter.finished(observed, { ...plan, outcome }, health.condition, applied);
        const result = this.#succeed(plan, health, hasWork);
        if (result.outcome === 'converged' && result.requeueAfterMs === undefined && isFinal(observed, plan, health))
          state.idle = { inputs, since: this.#startedAt };
        return result;
      } catch (error) {
        ifServiceChanged(error);
      }
    }
  }

  /** While Hetzner cannot be read, no plan is made. New pods get their share all the same, through the other Nodes. */
  async #relievePods(): Promise<void> {
    const snapshot = this.#context.snapshot();
    const { balancer } = snapshot.owners.bindingOf(this.#first);
    const steps = distributionSteps(parseService(this.#first, snapshot), balancer).filter(({ value }) => !value);
    const plan = { balancer, steps, outcome: { kind: 'untouched' } } as const;
    if (balancer) await applySteps(this.#first, plan, { isRetry: true }, this.#context);
  }

  async #readAwaited(): Promise<void> {
    const { refresher } = this.#context;
    const { awaited, recheck } = this.#state;
    // The certificate that is awaited may have been issued, and one that is in the way may have been deleted.
    if (awaited.includes('certificates') || readyCondition(this.#first)?.reason === 'CertificateConflict')
      refresher.invalidateCertificates();
    const needsBalancers = awaited.includes('balancers') || !awaited.includes('certificates');
    if (recheck && needsBalancers && recheck.at <= this.#startedAt) await refresher.recheck(recheck.listedAt);
  }

  /** What a plan rests on and may change with no watch event for the Service. Each object stays until its content changes. */
  #inputsOf(service: Service): unknown[] {
    const { refresher, secondWriter, snapshot } = this.#context;
    const { owners, nodeIndex, cloud } = snapshot();
    const lists = [nodeIndex, cloud.catalogue, cloud.certificates, cloud.network, owners.records, owners.adoptions];
    const bound = [...Object.values(owners.bindingOf(service)), ...owners.relatedServicesOf(service)];
    return [service, refresher.obstacle, secondWriter.result, ...lists, ...bound];
  }

  #observe(service: Service): Observed {
    const { refresher, secondWriter, snapshot, budgetShare } = this.#context;
    const times = { startedAt: this.#startedAt, listedAt: refresher.listedAt };
    const isBudgetLow = budgetShare() < BUDGET_SHARES.shared;
    return this.#state.observe(service, snapshot(), times, {
      secondWriter: secondWriter.result,
      hasDeletedBalancer: this.#applied.some(({ kind }) => kind === 'delete-balancer'),
      isOverShare: isBudgetLow && this.#state.hasSpent('all'),
      isOverListenerShare: isBudgetLow && this.#state.hasSpent('listeners'),
    });
  }

  #report(observed: Observed): HealthReport {
    const health = reportHealth(observed, this.#plan, this.#context.refresher.obstacle);
    this.#state.targetCounts = (this.#plan?.outcome.kind ?? 'status') === 'status' ? health.counts : [];
    return health;
  }

  async #apply(
    { service, snapshot }: Observed,
    plan: Plan,
    withCertificates: boolean,
    token: string | undefined,
  ): Promise<void> {
    const { kube, refresher, statusWriter, timings, log } = this.#context;
    const state = this.#state;
    // A write that Hetzner accepts but never shows would be sent for ever, and use up the project's request budget.
    const repeated = repeatedStep(plan, this.#applied);
    if (repeated) {
      const message = 'it accepted the request, but the balancer did not change';
      if (definitionOf(repeated).resource === 'balancer')
        throw new Error(`Hetzner was asked to ${describeStep(repeated)}: ${message}`);
      state.reject({ step: repeated, message, interruptedTraffic: repeated.kind === 'convert-target' });
      return;
    }

    const [plannedAt, { triggers }] = [performance.now(), state];
    // No balancer may be changed for a cached Service that is out of date. The take-service patch carries the
    // resourceVersion and fails on such a Service, so a plan that starts with it needs no extra GET.
    if (plan.steps[0]?.kind !== 'take-service') await kube.assertCurrent(service);
    if (this.#applied.length === 0) statusWriter.starting(service, plan, snapshot);
    if (plan.outcome.kind === 'finalize') this.#finalization ??= plan.outcome;

    const opensGap = (step: Step): boolean => definitionOf(step).opensGap(step);
    const priority = plan.steps.some(opensGap) ? PRIORITY.noHealthyTarget : this.#reader.priority;
    const cloud = this.#context.cloud.withToken(token).withPriority(priority);
    const isOutdated = (): boolean =>
      outcomeAllowsPause(plan) &&
      performance.now() - plannedAt > timings.planMs &&
      (state.triggers !== triggers || plan.recheck?.includes('balancers') || this.#context.locks.isAwaited(this.#key));
    const context = { ...this.#context, cloud, log: log.child({ service: this.#key }) };
    const result = await applySteps(service, plan, { isRetry: state.failures.isFailing, isOutdated }, context);

    const { applied, rejected, failure } = result;
    this.#applied.push(...applied);
    state.noteWrites(plan, result);
    state.spend(applied, refresher.balancerPages);
    // A write that gave up waiting for the request budget has changed nothing, unless it was a step's second.
    const isOnly = failure && applied.length + rejected.length === 0;
    if (!(isOnly && hasCode(failure.error, 'budget_reserved') && !opensGap(failure.step)))
      refresher.invalidateAfter(plan, withCertificates, this.#reader);
    await withdrawRefusedCreate(plan, result, kube);
    if (plan.warning && applied.length === plan.steps.length) statusWriter.warnOnce(plan.warning);
    if (failure) throw failure.error;
    // Hetzner often rejects a step because a server has been deleted or has left the network.
    if (rejected.some(({ step }) => !isKubernetesStep(step))) refresher.invalidateServers();
  }

  #succeed(plan: Plan, health: HealthReport, hasWork: boolean): ReconcileResult {
    const { refresher, timings, budgetShare } = this.#context;
    const state = this.#state;
    const now = performance.now();
    if (hasWork && this.#applied.length === 0) state.noteStatusOnlyWrite();
    state.failures.succeed();
    state.isEdited = false;
    state.isDegraded = plan.outcome.kind === 'status' && plan.outcome.degraded;
    const awaited = plan.recheck ?? [];
    if (awaited.some((list) => !state.awaited.includes(list))) state.changedAt = now;
    state.awaited = awaited;

    // While reads fail or only certificates are read, the time of the cached balancers stands still.
    const { listedAt } = refresher;
    const from = refresher.obstacle !== undefined || awaited.includes('certificates') ? now : listedAt;
    // A read that only reports is left out when the request budget is low.
    const mayRead = plan.outcome.kind === 'status' && (awaited.length > 0 || budgetShare() >= BUDGET_SHARES.slow);
    const pauseMs = mayRead ? recheckPauseMs(health, state, from, timings.health) : undefined;
    const earliest = from + (awaited.length > 0 ? 0 : firstResultMs(health, timings.health));
    state.recheck =
      pauseMs === undefined ? undefined : { at: Math.max(earliest, refresher.recheckAt(from, pauseMs)), listedAt };
    const outcome = hasWork || this.#applied.length > 0 ? 'changed' : 'converged';
    return { outcome, requeueAfterMs: state.nextDelayMs(this.#startedAt, plan) };
  }

  async #fail(error: unknown): Promise<ReconcileResult> {
    const { statusWriter, refresher, serviceAt, signal, log } = this.#context;
    const service = serviceAt(this.#key);
    if (signal.aborted || !service || service.metadata.uid !== this.#first.metadata.uid) return {};
    const snapshot = this.#context.snapshot();
    // Nothing is written on a Service that another controller runs, not even a failure.
    if (scopeOf(service, snapshot).kind === 'managed' || isAlreadyManaged(service, snapshot)) {
      const observed = Number.isFinite(refresher.listedAt) ? this.#observe(service) : observe(service, snapshot);
      // An edit is not in effect, even if the read failed before a plan was made for it.
      if (this.#state.isEdited && snapshot.cloud.balancers) this.#plan ??= planService(observed);
      await statusWriter
        .failed(observed, error, this.#plan, this.#report(observed).condition, this.#applied)
        .catch((cause: unknown) =>
          log.debug({ service: this.#key, error: errorMessage(cause) }, 'Cannot report a failure'),
        );
    }
    return { outcome: 'failed', requeueAfterMs: this.#state.failures.fail() };
  }
}

/** Whether the Service works, with no check that needs more time and no Warning Event to repeat. */
function isFinal({ ports }: Observed, { outcome, balancer }: Plan, { condition }: HealthReport): boolean {
  if (outcome.kind !== 'status' || !balancer || warningsAbout(balancer).length > 0) return false;
  const hasNoProblem = outcome.conditions.length === 1 && outcome.problems.every(({ reason }) => !reason);
  // A target that fails may have to make room for another Node, even on a guest's port, and each turn draws others.
  const isTrusted = ({ isSettled, outdated, status, result }: TargetStatus): boolean =>
    isSettled && !outdated && status !== 'unknown' && result !== 'failed';
  return hasNoProblem && condition.status === 'True' && ports.every(({ targets }) => targets.every(isTrusted));
}

/** A cleanup runs to its end, since nothing can become more urgent for a Service that is leaving. */
function outcomeAllowsPause({ outcome }: Plan): boolean {
  return outcome.kind === 'status';
}

/** Returns true if the error only says that the Service must be planned again. Any other error is thrown on. */
function ifServiceChanged(error: unknown): true {
  if (error instanceof ServiceChanged) return true;
  throw error;
}

/**
 * Under `maxBalancers`, one Service of a namespace at a time may gain a balancer, so that the next one counts it. That
 * lock's name starts with a space, which no balancer's name does.
 */
function namesToLock({ service, snapshot }: Observed, { balancer, steps }: Plan): string[] {
  const { namespace } = service.metadata;
  const mayGain = steps.length > 0 && labelsOf(balancer).namespace !== namespace;
  const isLimited = mayGain && snapshot.limitsOf(namespace)?.maxBalancers !== undefined;
  const planned = steps.flatMap((step) => definitionOf(step).locks(step));
  return [balancer?.name ?? [], planned, isLimited ? ` ${namespace}` : []].flat();
}
