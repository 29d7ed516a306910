import { randomBytes } from 'node:crypto';
import { ApiError } from './errors.ts';
import type { LoggedRequest, Reply } from './model.ts';

export interface RateLimit {
  limit?: number;
  remaining?: number;
  refillPerSecond?: number;
}

export const newToken = () => randomBytes(32).toString('hex');

/** The project's tokens and its one rate-limit bucket. */
export class CloudAccess {
  readonly tokens = new Map<string, { readOnly: boolean }>();
  #limit = 0;
  #level = 0;
  #refillPerSecond = 0;
  #filledAt = Date.now();

  setRateLimit({ limit, remaining, refillPerSecond }: RateLimit) {
    this.#refill();
    this.#limit = limit ?? this.#limit;
    this.#level = remaining ?? limit ?? this.#level;
    this.#refillPerSecond = refillPerSecond ?? this.#refillPerSecond;
  }

  /** Counts the request against the rate limit. Returns the error reply if the token or the limit does not allow it. */
  rejectionOf({ token, method }: LoggedRequest): Reply | undefined {
    const grant = this.tokens.get(token);
    if (!grant) return new ApiError(401, 'unauthorized', 'unable to authenticate').reply();
    this.#refill();
    if (this.#level < 1) return new ApiError(429, 'rate_limit_exceeded', 'rate limit exceeded').reply();
    this.#level--;
    if (grant.readOnly && method !== 'GET') return new ApiError(403, 'forbidden', 'the token is read-only').reply();
    return undefined;
  }

  headers() {
    const secondsUntilFull = (this.#limit - this.#level) / (this.#refillPerSecond || 1);
    return {
      'RateLimit-Limit': this.#limit,
      'RateLimit-Remaining': Math.floor(this.#level),
      'RateLimit-Reset': Math.ceil(Date.now() / 1000 + secondsUntilFull),
      'X-Correlation-Id': randomBytes(8).toString('hex'),
    };
  }

  #refill() {
    const now = Date.now();
    this.#level = Math.min(this.#limit, this.#level + ((now - this.#filledAt) / 1000) * this.#refillPerSecond);
    this.#filledAt = now;
  }
}
