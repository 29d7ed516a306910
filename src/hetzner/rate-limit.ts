import type { IncomingHttpHeaders } from 'node:http';
import { onAbort } from '../runtime/abort.ts';
import { nextDelay } from '../runtime/backoff.ts';
import type { HetznerTimings } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import type { HetznerReply } from './transport.ts';

/** Who is served first when the request budget is spent. A lower number goes first. */
export const PRIORITY = { joiningNode: 0, noHealthyTarget: 1, newService: 2, change: 3, drift: 4 } as const;

/** A value of `PRIORITY`. It is also a rank in the work queue. */
export type Priority = number;

/**
 * Requests that wait for the budget together: the pages of one list, or the writes of one plan. A group that has begun
 * goes before a later one of the same priority.
 */
export class RequestGroup {
  readonly since = performance.now();
  priority: Priority;
  hasWaited = false;
  #requests = 0;
  #firstSentAt: number | undefined;

  constructor(priority: Priority = PRIORITY.change) {
    this.priority = priority;
  }

  /** No request of this group was served before this time. It is infinite while the first still waits for the budget. */
  get beganAt(): number | undefined {
    return this.#firstSentAt ?? (this.hasWaited ? Number.POSITIVE_INFINITY : undefined);
  }

  /** A read that several callers share is as urgent as the most urgent of them. */
  raise(priority: Priority): void {
    if (priority < this.priority) this.priority = priority;
  }

  noteSent(): void {
    if (this.#requests++ === 0) this.#firstSentAt = performance.now();
  }

  /** A request that Hetzner answered with 429 has read nothing. */
  noteRateLimited(): void {
    if (--this.#requests === 0) this.#firstSentAt = undefined;
    this.hasWaited = true;
  }
}

const DEFAULT_LIMIT = 3600;
/** The reserve is this many requests, or two reads of the server list if those take more. */
const LEAST_RESERVE = 10;
/** The line is looked at this often, since tokens come back and a group may have become more urgent. */
const RECHECK_MS = 50;

/**
 * Below the `shared` part of the hourly budget, each Service is held to its share of the requests. Drift repair runs five
 * times less often below `slow`, and stops below `stop`.
 */
export const BUDGET_SHARES = { shared: 0.5, slow: 0.25, stop: 0.1 };

/** Leave to send one request. Call it once, with the reply or with undefined if none came. */
type Permit = (reply: HetznerReply | undefined) => void;

interface WaitingRequest {
  readonly path: string;
  readonly group: RequestGroup;
  readonly giveUpAt: number;
  readonly settle: (permit: Permit | undefined) => void;
}

/**
 * The project's hourly request budget, which HCCM, the CSI driver and the autoscaler spend too. Its last requests are a
 * reserve for the lookups of joining Nodes. Once only those are left, the other requests wait in order of priority.
 */
export class Budget {
  /** How many pages the server list has. A read of it may take one request more. */
  serverPages = 1;
  readonly #timings: HetznerTimings;
  readonly #general: Bucket;
  /** Hetzner documents one bucket, but a second has been measured for paths under `actions`. It is detected by a different RateLimit-Limit header. */
  #actions: Bucket | undefined;
  readonly #waiting = new Set<WaitingRequest>();
  #timer: NodeJS.Timeout | undefined;
  #sent = 0;
  #ended = 0;

  constructor(timings: HetznerTimings) {
    this.#timings = timings;
    this.#general = new Bucket(timings);
  }

  get limit(): number {
    return this.#general.limit;
  }

  /** The number of requests left for lists and lookups, reserve included. Undefined before the first reply. */
  get remaining(): number | undefined {
    return this.#general.remaining;
  }

  /** Whether only the reserve is left, or others already wait for what comes back. */
  get isSpent(): boolean {
    const isAwaited = [...this.#waiting].some(({ path }) => this.#bucketOf(path) === this.#general);
    return isAwaited || !this.#general.hasMoreThan(this.#reserve);
  }

  /** Waits until the request may be sent. Resolves with undefined if that is not so by `giveUpAt`. */
  permit(
    path: string,
    group: RequestGroup,
    giveUpAt: number,
    signal: AbortSignal | undefined,
  ): Promise<Permit | undefined> {
    return new Promise((resolve, reject) => {
      const request: WaitingRequest = {
        path,
        group,
        giveUpAt,
        settle: (permit) => {
          this.#waiting.delete(request);
          unsubscribe();
          resolve(permit);
        },
      };
      this.#waiting.add(request);
      const unsubscribe = onAbort(signal, () => {
        this.#waiting.delete(request);
        reject(signal?.reason);
      });
      this.#serve();
    });
  }

  get #reserve(): number {
    return Math.min(Math.max(LEAST_RESERVE, 2 * (this.serverPages + 1)), this.limit * BUDGET_SHARES.stop);
  }

  #bucketOf(path: string): Bucket {
    return (isUnderActions(path) && this.#actions) || this.#general;
  }

  #serve(): void {
    clearTimeout(this.#timer);
    const now = performance.now();
    const line = [...this.#waiting].sort(({ group: a }, { group: b }) => a.priority - b.priority || a.since - b.since);
    for (const { path, group, giveUpAt, settle } of line) {
      const bucket = this.#bucketOf(path);
      const kept = bucket === this.#general && group.priority !== PRIORITY.joiningNode ? this.#reserve : 0;
      if (bucket.take(kept, now)) settle(this.#permitFor(path, group));
      else if (now > giveUpAt) settle(undefined);
      else group.hasWaited = true;
    }
    if (this.#waiting.size > 0) this.#timer = setTimeout(() => this.#serve(), RECHECK_MS);
  }

  #permitFor(path: string, group: RequestGroup): Permit {
    const endedBefore = this.#ended;
    this.#sent++;
    group.noteSent();
    return (reply) => {
      this.#ended++;
      if (!reply) return;
      if (reply.status === 429) group.noteRateLimited();
      const { limit } = figuresIn(reply.headers);
      if (limit && isUnderActions(path))
        this.#actions = limit === this.limit ? undefined : (this.#actions ?? new Bucket(this.#timings));
      this.#bucketOf(path).observe(reply, this.#sent - endedBefore - 1);
    };
  }
}

/** Our copy of one of Hetzner's buckets. Each request takes a token as it is sent, and each reply corrects the count. */
class Bucket {
  limit = DEFAULT_LIMIT;
  readonly #timings: HetznerTimings;
  #tokens: TokenBucket | undefined;
  #pausedUntil = 0;
  #pauseMs: number | undefined;

  constructor(timings: HetznerTimings) {
    this.#timings = timings;
  }

  get remaining(): number | undefined {
    return this.#tokens && Math.floor(this.#tokens.levelAt(performance.now()));
  }

  hasMoreThan(kept: number, now: number = performance.now()): boolean {
    return now >= this.#pausedUntil && (this.#tokens?.levelAt(now) ?? Number.POSITIVE_INFINITY) >= kept + 1;
  }

  /** Takes a token if that leaves at least `kept`. */
  take(kept: number, now: number): boolean {
    return this.hasMoreThan(kept, now) && (this.#tokens?.take(now) ?? true);
  }

  /** `overlapping` requests of ours were under way together with this one, and its figure may not include them. */
  observe({ status, headers }: HetznerReply, overlapping: number): void {
    const now = performance.now();
    if (status === 429) this.#pause(now);
    else if (status < 300) this.#pauseMs = undefined;
    const { limit, remaining } = figuresIn(headers);
    if (remaining === undefined) return;
    const expected = this.#tokens?.levelAt(now) ?? remaining;
    const level = Math.min(remaining, Math.max(expected, remaining - overlapping));
    this.limit = limit || this.limit;
    this.#tokens = new TokenBucket({ burst: this.limit, refillMs: this.#timings.budgetPeriodMs / this.limit });
    this.#tokens.spend(now, this.limit - level);
  }

  /**
   * Holds back the bucket's requests after a 429. The RateLimit-Reset header is not used: it tells when the whole budget
   * is back, up to an hour later, while one request comes back every second.
   */
  #pause(now: number): void {
    if (now < this.#pausedUntil) return;
    this.#pauseMs = nextDelay(this.#pauseMs, this.#timings.rateLimitPause);
    this.#pausedUntil = now + this.#pauseMs;
  }
}

function isUnderActions(path: string): boolean {
  return /\/actions(?:[/?]|$)/.test(path);
}

function figuresIn(headers: IncomingHttpHeaders): Record<'limit' | 'remaining', number | undefined> {
  return { limit: count(headers['ratelimit-limit']), remaining: count(headers['ratelimit-remaining']) };
}

function count(header: string | string[] | undefined): number | undefined {
  return typeof header === 'string' && /^\d{1,9}$/.test(header) ? Number(header) : undefined;
}
