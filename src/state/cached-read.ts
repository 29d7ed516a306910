import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { errorMessage } from '../core/text.ts';
import { HetznerError } from '../hetzner/errors.ts';
import { PRIORITY, type Priority, RequestGroup } from '../hetzner/rate-limit.ts';
import { raceAbort, sleepUntil } from '../runtime/abort.ts';
import { type Backoff, nextDelay } from '../runtime/backoff.ts';
import { LogOnce } from '../runtime/log.ts';
import { TIMINGS } from '../runtime/timings.ts';

export interface CachedReadOptions<T> {
  /** Names the value in log lines. */
  readonly subject: string;
  /** Gets the last value too, so that it can keep the parts that have not changed. */
  readonly read: (signal: AbortSignal | undefined, group: RequestGroup, last: T | undefined) => Promise<T>;
  /** The least time between the starts of two reads. */
  readonly spacingMs: number;
  /** How long after a failed read callers get the same error, without a new read. */
  readonly failurePause?: Backoff;
  readonly log: Logger;
  /** Cancels the reads in flight. Without it, a read always runs to its end. */
  readonly signal?: AbortSignal;
}

interface Read<T> {
  readonly result: Promise<T>;
  readonly group: RequestGroup;
}

/**
 * Caches one value from Hetzner, which is read on demand and one read at a time. Times come from `performance.now()`.
 * The age of a value counts from the start of its read, since a later change may be missing from it.
 */
export class CachedRead<T> {
  /** The last good value, however old. `value` stays the same object until its content changes. */
  current: { readonly value: T; readonly startedAt: number } | undefined;
  readonly #options: CachedReadOptions<T>;
  readonly #logOnce = new LogOnce();
  #failure: { readonly error: Error; readonly pauseMs: number; readonly until: number } | undefined;
  #running: Read<T> | undefined;
  #next: Read<T> | undefined;
  #lastStartedAt = Number.NEGATIVE_INFINITY;

  constructor(options: CachedReadOptions<T>) {
    this.#options = options;
  }

  /** The error of the last read, or undefined if that read succeeded. */
  get lastError(): Error | undefined {
    return this.#failure?.error;
  }

  /**
   * Returns a value whose read began at or after `time`, which must not be in the future. The signal ends only this
   * caller's wait, and not the read. A read that still waits for the request budget has not begun.
   */
  async readAfter(time: number, signal?: AbortSignal, priority: Priority = PRIORITY.change): Promise<T> {
    if (this.current && this.current.startedAt >= time) return this.current.value;
    signal?.throwIfAborted();
    // Reads run one at a time, so the running read gets this priority even if its result is too old to use.
    this.#running?.group.raise(priority);
    if (this.#running && (this.#running.group.beganAt ?? this.#lastStartedAt) >= time)
      return raceAbort(this.#running.result, signal);
    if (!this.#next) {
      const group = new RequestGroup(priority);
      this.#next = { group, result: this.#readWhenDue(group) };
    }
    this.#next.group.raise(priority);
    return raceAbort(this.#next.result, signal);
  }

  readWithin(maxAgeMs: number, signal?: AbortSignal, priority?: Priority): Promise<T> {
    return this.readAfter(performance.now() - maxAgeMs, signal, priority);
  }

  async #readWhenDue(group: RequestGroup): Promise<T> {
    try {
      await this.#running?.result.catch(() => undefined);
      if (this.#failure && performance.now() < this.#failure.until) throw this.#failure.error;
      await sleepUntil(this.#lastStartedAt + this.#options.spacingMs, this.#options.signal);
    } finally {
      this.#next = undefined;
    }
    this.#lastStartedAt = performance.now();
    const result = this.#read(group).finally(() => {
      this.#running = undefined;
    });
    this.#running = { group, result };
    return result;
  }

  async #read(group: RequestGroup): Promise<T> {
    const { subject, read, log, signal } = this.#options;
    try {
      const last = this.current;
      const fresh = await read(signal, group, last?.value);
      const value = last && isDeepStrictEqual(last.value, fresh) ? last.value : fresh;
      if (this.#logOnce.reset()) log.info(`${subject} can be read again`);
      this.current = { value, startedAt: group.beganAt ?? this.#lastStartedAt };
      this.#failure = undefined;
      return value;
    } catch (error) {
      if (!signal?.aborted) this.#recordFailure(error as Error);
      throw error;
    }
  }

  #recordFailure(error: Error): void {
    if (this.#logOnce.shouldLog(error.message)) {
      const fields = error instanceof HetznerError ? { code: error.code, correlationId: error.correlationId } : {};
      this.#options.log.warn(fields, `${this.#options.subject} could not be read. ${errorMessage(error)}`);
    }
    const pauseMs = nextDelay(this.#failure?.pauseMs, this.#options.failurePause ?? TIMINGS.cloudCache.failurePause);
    this.#failure = { error, pauseMs, until: performance.now() + pauseMs };
  }
}
