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
