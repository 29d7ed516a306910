import type { RetryHistory } from '../core/plan/builder.ts';
import { rejectionKey, type Step } from '../core/plan/steps.ts';
import type { ControllerTimings } from '../runtime/timings.ts';

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 5 * 60_000;
/** A conversion or a move interrupts traffic each time that it fails, so it is tried far less often. */
const LONGEST_RISKY_RETRY_MS = 6 * 3_600_000;
/** Let's Encrypt allows five failed validations an hour. */
const CERTIFICATE_RETRY_MS = 30 * 60_000;
const FIRST_CERTIFICATE_POLL_MS = 1000;
const LONGEST_CERTIFICATE_POLL_MS = 30_000;
const FIRST_STATUS_CONFLICT_MS = 1000;
const LONGEST_STATUS_CONFLICT_MS = 60_000;

interface Rejection {
  readonly message: string;
  readonly delayMs: number;
  readonly until: number;
}

function doubled(previousMs: number | undefined, firstMs: number, longestMs: number): number {
  return previousMs === undefined ? firstMs : Math.min(previousMs * 2, longestMs);
}

/** What went wrong lately for one Service, and when each thing is due again. It is lost at a restart, at no harm. */
export class RetryState {
  readonly #rejections = new Map<string, Rejection>();
  #failureDelayMs: number | undefined;
  #certificatePollMs: number | undefined;
  #statusConflictMs: number | undefined;
  #statusWrittenAt = 0;
  #certificatesTriedAt = performance.now();
  readonly #firstRiskyRetryMs: number;

  constructor(timings: ControllerTimings) {
    this.#firstRiskyRetryMs = timings.disruptiveRejection.firstMs;
  }

  get isFailing(): boolean {
    return this.#failureDelayMs !== undefined;
  }

  get awaitsCertificate(): boolean {
    return this.#certificatePollMs !== undefined;
  }

  /** What held at `time`. A pass asks with its start, so that nothing it was refused comes due in mid-pass. */
  historyAt(time: number): RetryHistory {
    const rejections = new Map<string, string>();
    for (const [key, { message, delayMs, until }] of this.#rejections) {
      if (until > time) rejections.set(key, message);
      else if (until + Math.max(delayMs, LONGEST_RETRY_MS) < time) this.#rejections.delete(key);
    }
    return { rejections, retriesCertificates: time - this.#certificatesTriedAt >= CERTIFICATE_RETRY_MS };
  }

  reject(step: Step, message: string, interruptedTraffic: boolean = false): void {
    const key = rejectionKey(step);
    const previousMs = this.#rejections.get(key)?.delayMs;
    const delayMs = interruptedTraffic
      ? doubled(previousMs && 2 * previousMs, this.#firstRiskyRetryMs, LONGEST_RISKY_RETRY_MS)
      : doubled(previousMs, FIRST_RETRY_MS, LONGEST_RETRY_MS);
    this.#rejections.set(key, { message, delayMs, until: performance.now() + delayMs });
  }

  /** A changed Service may ask for the opposite conversion, which deserves a try of its own. */
  reset(key: string): void {
    this.#rejections.delete(key);
  }

  /** How long to leave a status that someone else has changed. It grows while they keep undoing ours. */
  get statusConflictDelayMs(): number {
    const isRecent = performance.now() - this.#statusWrittenAt < 2 * LONGEST_STATUS_CONFLICT_MS;
    return (isRecent && this.#statusConflictMs) || FIRST_STATUS_CONFLICT_MS;
  }

  noteStatusOnlyWrite(): void {
    this.#statusConflictMs = Math.min(2 * this.statusConflictDelayMs, LONGEST_STATUS_CONFLICT_MS);
    this.#statusWrittenAt = performance.now();
  }

  noteCertificateAttempt(): void {
    this.#certificatesTriedAt = performance.now();
  }

  /** Returns the delay before the next try. */
  fail(): number {
    this.#failureDelayMs = doubled(this.#failureDelayMs, FIRST_RETRY_MS / 2, LONGEST_RETRY_MS / 5);
    return this.#failureDelayMs * (0.75 + Math.random() / 2);
  }

  /** Returns the delay until something that the pass begun at `time` went round is due, if anything is. */
  succeed(time: number, awaitsCertificate: boolean): number | undefined {
    this.#failureDelayMs = undefined;
    this.#certificatePollMs = awaitsCertificate
      ? doubled(this.#certificatePollMs, FIRST_CERTIFICATE_POLL_MS, LONGEST_CERTIFICATE_POLL_MS)
      : undefined;
    const now = performance.now();
    const delays = [...this.#rejections.values()].flatMap(({ until }) =>
      until > time ? Math.max(0, until - now) + 1 : [],
    );
    if (this.#certificatePollMs !== undefined) delays.push(this.#certificatePollMs);
    return delays.length > 0 ? Math.min(...delays) : undefined;
  }
}
