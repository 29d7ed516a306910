/** A delay that grows with each failure in a row. */
export interface Backoff {
  readonly firstMs: number;
  readonly longestMs: number;
  /** What each delay is multiplied by. The default is 2. */
  readonly factor?: number;
}

/** Returns the delay that follows `previousMs`, or the first delay when there is no previous one. */
export function nextDelay(previousMs: number | undefined, { firstMs, longestMs, factor = 2 }: Backoff): number {
  return previousMs === undefined ? firstMs : Math.min(previousMs * factor, longestMs);
}

/** Returns a random time between half and all of the given one, so that replicas do not act at the same moment. */
export function jitter(milliseconds: number): number {
  return milliseconds * (0.5 + Math.random() / 2);
}

/** The delays between the attempts at some work that fails. */
export class Retries {
  readonly #backoff: Backoff;
  #delayMs: number | undefined;

  constructor(backoff: Backoff) {
    this.#backoff = backoff;
  }

  get isFailing(): boolean {
    return this.#delayMs !== undefined;
  }

  /** Returns the delay before the next attempt. It varies by a quarter either way. */
  fail(): number {
    this.#delayMs = nextDelay(this.#delayMs, this.#backoff);
    return this.#delayMs * (0.75 + Math.random() / 2);
  }

  succeed(): void {
    this.#delayMs = undefined;
  }
}
