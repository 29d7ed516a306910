import { parseAnnotations } from '../core/annotations/parse.ts';
import { labelsOf } from '../core/api/labels.ts';
import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import { targetKey } from '../core/api/targets.ts';
import { dependsOnEndpoints, removesTerminating } from '../core/desired/pods.ts';
import { isAlreadyManaged, scopeOf } from '../core/ownership/scope.ts';
import { type Finalization, isSettled, needsReconcile, type Plan, planService } from '../core/plan/plan.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { definitionOf, describeStep, isKubernetesStep } from '../core/plan/steps/table.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import { hasCode } from '../hetzner/errors.ts';
import { PRIORITY, type Priority } from '../hetzner/priority.ts';
import { type ApplyContext, applySteps } from './apply.ts';
import type { BalancerLocks } from './balancer-locks.ts';
import { followTlsSecrets, usesCertificates } from './certificates.ts';
import type { EndpointWatcher } from './endpoints.ts';
import type { HealthWatch } from './health-watch.ts';
import { ServiceChanged } from './kube-writer.ts';
import { type CacheRefresher, newReader, type Reader } from './refresh.ts';
import type { RetryState } from './retries.ts';
import type { StatusWriter } from './status.ts';
import { noteAnswers } from './unanswered.ts';

export interface ReconcileContext extends ApplyContext {
  readonly refresher: CacheRefresher;
  readonly endpoints: EndpointWatcher;
  readonly health: HealthWatch;
  readonly statusWriter: StatusWriter;
  readonly locks: BalancerLocks;
  /** Resolves once the records say whether this cluster may write to Hetzner. */
  writerDecided(): Promise<void>;
  serviceAt(key: string): Service | undefined;
  retriesOf(key: string): RetryState;
  /** The cluster and the Hetzner project as the caches have them now. */
  snapshot(): Snapshot;
}

interface ReconcileResult {
  /** The label of `reconciles_total`. It is absent when the Service needed no reconcile, or could not have one yet. */
  readonly outcome?: 'converged' | 'changed' | 'failed';
  readonly requeueAfterMs?: number | undefined;
  /** The keys of the other Services whose plans may have changed through the writes of this reconcile. */
  readonly alsoEnqueue?: readonly string[];
}

/** What one reconcile has done so far. It is kept apart from the result, so that a failure can be reported with it. */
interface Progress {
  readonly startedAt: number;
  readonly reader: Reader;
  readonly applied: Step[];
  /** The latest plan. */
  plan?: Plan;
  /**
   * The outcome of the first plan that cleaned up. It is kept for the Event, because later plans no longer find the
   * balancer and cannot say whether it was deleted or kept.
   */
  finalization?: Finalization;
}

/**
 * A reconcile needs a few rounds to lock, apply and check the result, and one more after each rejected step or change
 * to the Service. One that reaches this limit is taken to be in a loop, and fails.
 */
const MOST_ROUNDS = 16;
const LOCKED_RETRY_MS = 200;

/** Brings one Service's balancer and status in line with the Service. It never rejects: a failure is in the result. */
export async function reconcile(key: string, priority: Priority, context: ReconcileContext): Promise<ReconcileResult> {
  const service = context.serviceAt(key);
  if (!service) return {};
  const before = context.snapshot();
  if (!needsReconcile(service, before)) {
    context.endpoints.unfollow(key);
    context.health.forget(key);
    context.tlsSecrets.unfollow(key);
    return {};
  }

  const retries = context.retriesOf(key);
  const progress: Progress = { startedAt: performance.now(), reader: newReader(priority), applied: [] };
  followEndpoints(retries.edits.versionOf(service, progress.startedAt), before, context.endpoints);
  const result = await converge(service, retries, progress, context)
    .finally(() => wrapUp(key, retries, progress, context))
    .then(
      (outcome) => (outcome === 'locked' ? { requeueAfterMs: LOCKED_RETRY_MS } : succeed(outcome, retries, progress)),
      (error: unknown) => fail(key, error, retries, progress, context),
    );
  if (progress.applied.length === 0) return result;

  // A Service that has just left a shared balancer is linked to the other Services there only in the old snapshot.
  const related = [before, context.snapshot()].flatMap(({ owners }) => owners.relatedServicesOf(service));
  // The namespace may have room again for a Service that `maxBalancers` keeps waiting.
  const neighbours = progress.finalization ? before.owners.activeServicesIn(service.metadata.namespace) : [];
  const refused = neighbours.filter((other) => readyCondition(other)?.reason === 'RefusedByPolicy');
  return { ...result, alsoEnqueue: [...related, ...refused].map(serviceKey) };
}

function wrapUp(key: string, { edits }: RetryState, { reader, applied }: Progress, context: ReconcileContext): void {
  const { refresher, locks } = context;
  // A reconcile that has failed may not have read what it wrote. Whoever comes next must.
  refresher.invalidateBalancersBefore(reader.balancersAfter);
  locks.releaseAll(key);
  edits.charge(applied, reader.reads, refresher.balancerPages, performance.now());
}

/** Plans and applies in rounds, until a plan that was made on a fresh read has no steps. Then it writes the status. */
async function converge(
  first: Service,
  retries: RetryState,
  progress: Progress,
  context: ReconcileContext,
): Promise<'converged' | 'changed' | 'locked'> {
  const { refresher, locks, statusWriter } = context;
  const { reader, applied } = progress;
  const key = serviceKey(first);
  const versionOf = (latest: Service): Service =>
    retries.edits.versionOf(latest, performance.now(), applied.length > 0);
  // The certificate that is awaited may have been issued, and one that is in the way may have been deleted.
  if (retries.awaitsCertificate || readyCondition(first)?.reason === 'CertificateConflict')
    refresher.invalidateCertificates();
  if (retries.awaitsAnswer) reader.balancersAfter = progress.startedAt;
  await context.writerDecided();
  let hasRefreshed = false;

  for (let round = 0; round < MOST_ROUNDS; round++) {
    // 1. Plan from the cache. Only the lists that an earlier step marked as stale are read again.
    const known = context.serviceAt(key);
    const expected = known && versionOf(known);
    if (expected) await followTlsSecrets(expected, context.snapshot(), context.tlsSecrets);
    const withCertificates = usesCertificates(expected ?? first, context.snapshot());
    await refresher.readStaleLists(withCertificates, reader);
    const latest = context.serviceAt(key);
    if (!latest || latest.metadata.uid !== first.metadata.uid) return applied.length > 0 ? 'changed' : 'converged';
    const service = versionOf(latest);
    const snapshot = context.snapshot();
    const { token } = refresher;
    const endpoints = snapshot.endpointsOf(service);
    if (endpoints) retries.writes.notePods(endpoints.ready.size > 0);
    const ages = retries.writes.agesAt(context.cloudCache.balancers.current?.startedAt ?? progress.startedAt);
    const hasDeletedBalancer = progress.applied.some(({ kind }) => kind === 'delete-balancer');
    const history = { ...retries.historyAt(progress.startedAt), ...ages, hasDeletedBalancer };
    const plan = planService(service, snapshot, history);
    progress.plan = plan;
    if (service !== latest && plan.steps.some(isHardToUndo)) {
      retries.edits.acceptLatest();
      continue;
    }
    if (plan.steps.length > 0 && (await statusWriter.changing(service, plan, snapshot).catch(ifServiceChanged)))
      continue;
    const hasWork = !isSettled(service, plan);

    // 2. Before any write, lock the balancer, read Hetzner again and plan again. The lock comes before the read, so
    // that no other reconcile can write to the balancer between that read and these writes.
    if (hasWork) {
      const lock = locks.acquire(key, [...namesToLock(plan), ...namespaceLock(service, plan, snapshot)]);
      if (lock === 'busy') return 'locked';
      if (lock === 'acquired' || !hasRefreshed) {
        await refresher.invalidateBefore(plan, withCertificates, reader);
        hasRefreshed = true;
        continue;
      }
    }

    try {
      // 3. Apply the steps. The next round reads the balancer again and sees what they did.
      if (plan.steps.length > 0) {
        const priority = plan.steps.some(opensGap) ? PRIORITY.noHealthyTarget : reader.priority;
        const cloud = context.cloud.withToken(token).withPriority(priority);
        await applyPlan(service, plan, withCertificates, retries, progress, { ...context, cloud });
        continue;
      }
      // 4. No step is left, so write the status or remove the finalizers.
      const outcome = plan.outcome.kind === 'status' ? plan.outcome : (progress.finalization ?? plan.outcome);
      // The steps of the edits that wait may outdate the verdicts, and no deploy gate may pass on those.
      const steps = service === latest ? [] : planService(latest, snapshot, history).steps;
      if (steps.length > 0 && retries.edits.waitAt(performance.now())) statusWriter.postponing(service);
      await statusWriter.finished(service, { ...plan, outcome, steps }, snapshot, applied);
      return hasWork || progress.applied.length > 0 ? 'changed' : 'converged';
    } catch (error) {
      ifServiceChanged(error);
    }
  }
  throw new Error(`The balancer still differs from the Service after ${MOST_ROUNDS} attempts to change it`);
}

/** Such a step is never taken for a version of the Service that has since been edited. */
function isHardToUndo(step: Step): boolean {
  const { costsMoney, interruptsTraffic } = definitionOf(step);
  return costsMoney(step) || interruptsTraffic(step);
}

/** Such a step takes something away that a later write puts back, so that write must not wait behind others. */
function opensGap({ kind }: Step): boolean {
  return kind === 'convert-target' || kind === 'detach-network';
}

/** Returns true if the error only says that the Service must be planned again. Any other error is thrown on. */
function ifServiceChanged(error: unknown): true {
  if (error instanceof ServiceChanged) return true;
  throw error;
}

async function applyPlan(
  service: Service,
  plan: Plan,
  withCertificates: boolean,
  retries: RetryState,
  progress: Progress,
  context: ReconcileContext,
): Promise<void> {
  const { kube, refresher, statusWriter, log } = context;
  // A write that Hetzner accepts but never shows would be sent for ever, and use up the project's request budget.
  const repeated = repeatedStep(plan, progress.applied);
  if (repeated) {
    const message = 'it accepted the request, but the balancer did not change';
    if (definitionOf(repeated).resource === 'balancer')
      throw new Error(`Hetzner was asked to ${describeStep(repeated)}: ${message}`);
    retries.reject({ step: repeated, message, interruptedTraffic: repeated.kind === 'convert-target' });
    return;
  }

  // No balancer may be changed for a cached Service that is out of date. The take-service patch carries the
  // resourceVersion and fails on such a Service, so a plan that starts with it needs no extra GET.
  if (plan.steps[0]?.kind !== 'take-service') await kube.assertCurrent(service);
  if (progress.applied.length === 0) statusWriter.starting(service, plan, context.snapshot());
  if (plan.outcome.kind === 'finalize') progress.finalization ??= plan.outcome;

  const applyContext = { ...context, log: log.child({ service: serviceKey(service) }) };
  const result = await applySteps(service, plan, retries.isFailing, applyContext);
  const { applied, rejected, failure } = result;
  progress.applied.push(...applied);
  for (const rejection of rejected) retries.reject(rejection);
  const attempted = [...applied, ...rejected.map(({ step }) => step), ...(failure ? [failure.step] : [])];
  retries.writes.note(attempted);
  if (attempted.some(({ kind }) => kind === 'create-certificate' || kind === 'retry-certificate')) {
    retries.noteCertificateAttempt();
  }
  // A write that gave up waiting for the request budget has changed nothing, unless it was a step's second.
  const isUnsent =
    failure && attempted.length === 1 && hasCode(failure.error, 'budget_reserved') && !opensGap(failure.step);
  if (!isUnsent) refresher.invalidateAfter(plan, withCertificates, progress.reader);
  await noteAnswers(plan, result, retries, kube);
  if (plan.warning && applied.length === plan.steps.length) statusWriter.warnOnce(plan.warning);
  if (failure) throw failure.error;
  // Hetzner often rejects a step because a server has been deleted or has left the network.
  if (rejected.length > 0) refresher.invalidateServers();
}

function succeed(
  outcome: 'converged' | 'changed',
  retries: RetryState,
  { startedAt, plan, applied }: Progress,
): ReconcileResult {
  if (outcome === 'changed' && applied.length === 0) retries.noteStatusOnlyWrite();
  retries.awaitsAnswer = plan?.awaitsAnswer === true;
  retries.isDegraded = plan?.outcome.kind === 'status' && plan.outcome.degraded;
  return { outcome, requeueAfterMs: retries.succeed(startedAt, plan?.awaitsCertificate === true) };
}

async function fail(
  key: string,
  error: unknown,
  retries: RetryState,
  { plan, applied }: Progress,
  context: ReconcileContext,
): Promise<ReconcileResult> {
  const { statusWriter, signal, log } = context;
  const service = context.serviceAt(key);
  if (signal.aborted || !service) return {};
  const requeueAfterMs = retries.fail();
  const snapshot = context.snapshot();
  // Nothing is written on a Service that another controller runs, not even a failure.
  if (scopeOf(service, snapshot).kind === 'managed' || isAlreadyManaged(service, snapshot)) {
    await statusWriter
      .failed(service, error, plan, snapshot, applied)
      .catch((cause: unknown) => log.debug({ service: key, error: errorMessage(cause) }, 'Cannot report a failure'));
  }
  return { outcome: 'failed', requeueAfterMs };
}

function followEndpoints(service: Service, snapshot: Snapshot, endpoints: EndpointWatcher): void {
  const input = { service, parsed: parseAnnotations(service) };
  if (dependsOnEndpoints(input) && scopeOf(service, snapshot).kind === 'managed') {
    endpoints.follow(serviceKey(service), removesTerminating(input));
  } else endpoints.unfollow(serviceKey(service));
}

/** Returns the names that the plan's balancer has or gets, and those of its uploads, which Services may share. */
function namesToLock({ balancer, steps }: Plan): string[] {
  const planned = steps.flatMap((step) => {
    if (step.kind === 'create-balancer') return step.balancer.name;
    if (step.kind === 'upload-certificate') return step.certificate.name;
    return step.kind === 'update-balancer' ? step.after.name : [];
  });
  return balancer ? [balancer.name, ...planned] : planned;
}

/**
 * Under `maxBalancers`, one Service of a namespace at a time may gain a balancer, so that the next one counts it. The
 * lock's name starts with a space, which no balancer's name does.
 */
function namespaceLock({ metadata }: Service, { balancer, steps }: Plan, snapshot: Snapshot): string[] {
  const { namespace } = metadata;
  const mayGain = steps.length > 0 && labelsOf(balancer).namespace !== namespace;
  return mayGain && snapshot.limitsOf(namespace)?.maxBalancers !== undefined ? [` ${namespace}`] : [];
}

/**
 * Returns the first write to Hetzner that the plan asks for although this reconcile has already made it. A write may
 * rightly be due again once a later one has undone it, as when a pod, a Node or the balancer's name changes twice.
 */
function repeatedStep({ steps }: Plan, applied: readonly Step[]): Step | undefined {
  const lastWrites = new Map(applied.filter((step) => !isKubernetesStep(step)).map((step) => [subjectOf(step), step]));
  return steps.find((step) => JSON.stringify(lastWrites.get(subjectOf(step))) === JSON.stringify(step));
}

function subjectOf(step: Step): string {
  if (step.kind === 'update-balancer') return step.kind;
  return step.kind === 'add-target' || step.kind === 'remove-target' ? targetKey(step.target) : JSON.stringify(step);
}
