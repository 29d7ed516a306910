export interface TokenBucketOptions {
  readonly burst: number;
  /** The time in which one use is regained. */
  readonly refillMs: number;
}

/** A token bucket. It bounds the Hetzner requests that callers of the webhook port can make us spend. */
export class TokenBucket {
  readonly #options: TokenBucketOptions;
  #left: number;
  #countedAt = performance.now();

  constructor(options: TokenBucketOptions) {
    this.#options = options;
    this.#left = options.burst;
  }

  take(): boolean {
    const now = performance.now();
    this.#left = Math.min(this.#options.burst, this.#left + (now - this.#countedAt) / this.#options.refillMs);
    this.#countedAt = now;
    if (this.#left < 1) return false;
    this.#left -= 1;
    return true;
  }
}
