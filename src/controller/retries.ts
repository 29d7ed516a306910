import type { RetryHistory } from '../core/plan/steps/builder.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { CONVERSIONS, rejectionKey } from '../core/plan/steps/table.ts';
import { nextDelay } from '../runtime/backoff.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import { EditCoalescer } from './edits.ts';
import { RecentWrites } from './recent-writes.ts';

/** A step that failed and that plans leave out for a while. */
export interface Rejection {
  readonly step: Step;
  /** Hetzner's answer, for the Service's status. */
  readonly message: string;
  /** Whether the failure cost traffic. Such a step is tried again far less often. */
  readonly interruptedTraffic: boolean;
}

/**
 * Records what recently failed for one Service, or for the reconcile of the Nodes, and when to try again. It is kept in
 * memory only. Losing it in a restart only makes a retry come sooner.
 */
export class RetryState {
  /** Whether the Service needed attention after its last successful reconcile. */
  isDegraded = false;
  /** Whether its cleanup waits for a write that Hetzner has not answered. */
  awaitsAnswer = false;
  readonly writes: RecentWrites;
  readonly edits: EditCoalescer;
  readonly #timings: ControllerTimings;
  readonly #rejections = new Map<string, { message: string; delayMs: number; until: number }>();
  #unanswered: { readonly step: Step; readonly at: number }[] = [];
  /** It starts at the current time, because the previous leader may just have sent a create. */
  #createSentAt = performance.now();
  #failureDelayMs: number | undefined;
  #certificatePollMs: number | undefined;
  #certificateTriedAt = performance.now();
  #statusConflict: { delayMs: number; at: number } | undefined;

  constructor(timings: ControllerTimings) {
    this.#timings = timings;
    this.edits = new EditCoalescer(timings.edits);
    this.writes = new RecentWrites(timings.health.secondMs);
  }

  /** Whether the last reconcile failed. */
  get isFailing(): boolean {
    return this.#failureDelayMs !== undefined;
  }

  get awaitsCertificate(): boolean {
    return this.#certificatePollMs !== undefined;
  }

  /** How long to wait before repairing a status that another controller changed. It grows while that keeps happening. */
  get statusConflictDelayMs(): number {
    const { firstMs, longestMs } = this.#timings.statusConflict;
    const last = this.#statusConflict;
    return last && performance.now() - last.at < 2 * longestMs ? last.delayMs : firstMs;
  }

  /**
   * Returns what the planner needs to know about earlier failures, as of `time`. A reconcile passes its own start time,
   * so that a step which is rejected during that reconcile stays left out until the reconcile ends.
   */
  historyAt(time: number): RetryHistory {
    const { rejection, certificateRetryMs, unansweredMs } = this.#timings;
    const rejections = new Map<string, string>();
    for (const [key, { message, delayMs, until }] of this.#rejections) {
      if (until > time) rejections.set(key, message);
      // An expired entry is kept for a while, so that the delay goes on growing if the step is rejected again.
      else if (until + Math.max(delayMs, rejection.longestMs) < time) this.#rejections.delete(key);
    }
    this.#unanswered = this.#unanswered.filter(({ at }) => time - at < unansweredMs);
    return {
      rejections,
      retriesCertificates: time - this.#certificateTriedAt >= certificateRetryMs,
      unanswered: this.#unanswered.map(({ step }) => step),
      createsHaveLapsed: time - this.#createSentAt >= unansweredMs,
    };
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

  noteCreate(): void {
    this.#createSentAt = performance.now();
  }

  noteUnanswered(step: Step): void {
    this.#unanswered.push({ step, at: performance.now() });
  }

  noteCertificateAttempt(): void {
    this.#certificateTriedAt = performance.now();
  }

  /** Notes a failed reconcile, and returns the delay before the next one. The delay varies by a quarter either way. */
  fail(): number {
    this.#failureDelayMs = nextDelay(this.#failureDelayMs, this.#timings.failure);
    return this.#failureDelayMs * (0.75 + Math.random() / 2);
  }

  /**
   * Notes a successful reconcile that began at `startedAt`. Returns the time left until a step that it skipped may be
   * tried, the certificate must be polled or an edit is due, whichever is soonest, or undefined if it left nothing waiting.
   */
  succeed(startedAt: number, awaitsCertificate: boolean): number | undefined {
    this.#failureDelayMs = undefined;
    this.#certificatePollMs = awaitsCertificate
      ? nextDelay(this.#certificatePollMs, this.#timings.certificatePoll)
      : undefined;
    const now = performance.now();
    const skipped = [...this.#rejections.values()].filter(({ until }) => until > startedAt);
    const delays = skipped.map(({ until }) => Math.max(0, until - now) + 1);
    if (this.#certificatePollMs !== undefined) delays.push(this.#certificatePollMs);
    if (this.awaitsAnswer) delays.push(this.#timings.unansweredPollMs);
    const editWaitMs = this.edits.waitAt(now);
    if (editWaitMs !== undefined) delays.push(editWaitMs + 1);
    return delays.length > 0 ? Math.min(...delays) : undefined;
  }
}
