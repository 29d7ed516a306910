import { parseAnnotations } from '../core/annotations/parse.ts';
import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import { isTaken, scopeOf } from '../core/ownership/scope.ts';
import { concernsHetzner } from '../core/plan/plan.ts';
import { CONVERSIONS } from '../core/plan/steps.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { EndpointWatcher } from './endpoints.ts';
import { Reconcile, type ReconcileContext } from './reconcile.ts';
import { RetryState } from './retries.ts';

export interface ReconcilerOptions {
  readonly onReconcile: (result: 'converged' | 'changed' | 'failed') => void;
  readonly timings: ControllerTimings;
}

/** Workers mostly wait for Hetzner's actions, and those that wait together share their polls. */
const CONCURRENCY = 16;
const BUSY_RETRY_MS = 200;

export function needsReconcile(service: Service, snapshot: Snapshot): boolean {
  return readyCondition(service) !== undefined || concernsHetzner(service, snapshot);
}

/** Runs the passes of queued Services, and decides when each is due again. */
export class Reconciler {
  readonly queue: WorkQueue;
  readonly #context: ReconcileContext;
  readonly #endpoints: EndpointWatcher;
  readonly #options: ReconcilerOptions;
  readonly #retries = new Map<string, RetryState>();
  readonly #degraded = new Set<string>();

  constructor(context: ReconcileContext, endpoints: EndpointWatcher, options: ReconcilerOptions) {
    this.#context = context;
    this.#endpoints = endpoints;
    this.#options = options;
    const { signal } = context.writers;
    this.queue = new WorkQueue({ concurrency: CONCURRENCY, signal, work: (key) => this.#reconcile(key) });
  }

  get hasDegradedServices(): boolean {
    return this.#degraded.size > 0;
  }

  /** From the caches as they are. */
  get snapshot(): Snapshot {
    return this.#context.snapshotOf(this.#context.refresher.cached);
  }

  /** A Service that is backing off keeps its own pace. */
  addUnlessFailing(key: string): void {
    if (!this.#retries.get(key)?.isFailing) this.queue.add(key);
  }

  /** For a change that may be another controller undoing ours. */
  addAfterStatusConflict(key: string): void {
    this.queue.addAfter(key, this.#retries.get(key)?.statusConflictDelayMs ?? 0);
  }

  addNeighbours(service: Service, snapshot: Snapshot = this.snapshot): void {
    for (const neighbour of snapshot.owners.neighboursOf(service)) this.queue.add(serviceKey(neighbour));
  }

  resumeConversions(key: string): void {
    this.#retries.get(key)?.reset(CONVERSIONS);
  }

  forget(key: string): void {
    this.#retries.delete(key);
    this.#degraded.delete(key);
    this.#endpoints.drop(key);
  }

  async #reconcile(key: string): Promise<void> {
    const service = this.#context.serviceAt(key);
    if (!service) return;
    const { snapshot } = this;
    const follows =
      parseAnnotations(service).values.targets === 'endpoints' && scopeOf(service, snapshot).kind === 'managed';
    if (follows) await this.#endpoints.follow(service);
    else this.#endpoints.drop(key);
    if (!needsReconcile(service, snapshot)) return;

    const retries = this.#retries.get(key) ?? new RetryState(this.#options.timings);
    this.#retries.set(key, retries);
    const pass = new Reconcile(this.#context, service, retries);
    try {
      const result = await pass.run();
      if (result === 'busy') this.queue.addAfter(key, BUSY_RETRY_MS);
      else this.#succeed(key, pass, retries, result);
    } catch (error) {
      await this.#fail(key, pass, retries, error);
    }
    // In both worlds, since a Service that has just left a balancer has no neighbours in the new one.
    if (pass.applied.length > 0) for (const one of [snapshot, this.snapshot]) this.addNeighbours(service, one);
  }

  #succeed(
    key: string,
    { startedAt, plan, applied }: Reconcile,
    retries: RetryState,
    result: 'converged' | 'changed',
  ): void {
    this.#options.onReconcile(result);
    const delayMs = retries.succeed(startedAt, plan?.awaitsCertificate === true);
    if (delayMs !== undefined) this.queue.addAfter(key, delayMs);
    if (result === 'changed' && applied.length === 0) retries.noteStatusOnlyWrite();
    if (plan?.outcome.kind === 'report' && plan.outcome.degraded) this.#degraded.add(key);
    else this.#degraded.delete(key);
  }

  async #fail(key: string, pass: Reconcile, retries: RetryState, error: unknown): Promise<void> {
    const { serviceAt, writers, statusWriter, log } = this.#context;
    const service = serviceAt(key);
    if (writers.signal.aborted || !service) return;
    this.#options.onReconcile('failed');
    this.queue.addAfter(key, retries.fail());
    const { snapshot } = this;
    if (scopeOf(service, snapshot).kind !== 'managed' && !isTaken(service, snapshot)) return;
    await statusWriter
      .failed(service, error, pass.plan, pass.applied)
      .catch((cause: unknown) => log.debug({ service: key, error: errorMessage(cause) }, 'Cannot report a failure'));
  }
}
