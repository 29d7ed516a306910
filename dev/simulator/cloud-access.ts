import { randomBytes } from 'node:crypto';
import { ApiError } from './errors.ts';
import type { LoggedRequest, Reply } from './model.ts';
import type { Unconfirmed } from './unconfirmed.ts';

export interface RateLimit {
  limit?: number;
  remaining?: number;
  refillPerSecond?: number;
}

export const newToken = () => randomBytes(32).toString('hex');

class Bucket {
  #limit = 0;
  #level = 0;
  #refillPerSecond = 0;
  #filledAt = Date.now();

  set({ limit, remaining, refillPerSecond }: RateLimit) {
    this.#refill();
    this.#limit = limit ?? this.#limit;
    this.#level = remaining ?? limit ?? this.#level;
    this.#refillPerSecond = refillPerSecond ?? this.#refillPerSecond;
  }

  get remaining(): number {
    this.#refill();
    return Math.floor(this.#level);
  }

  take(): boolean {
    if (this.remaining < 1) return false;
    this.#level--;
    return true;
  }

  headers() {
    const secondsUntilFull = (this.#limit - this.#level) / (this.#refillPerSecond || 1);
    return {
      'RateLimit-Limit': this.#limit,
      'RateLimit-Remaining': Math.floor(this.#level),
      'RateLimit-Reset': Math.ceil(Date.now() / 1000 + secondsUntilFull),
    };
  }

  #refill() {
    const now = Date.now();
    this.#level = Math.min(this.#limit, this.#level + ((now - this.#filledAt) / 1000) * this.#refillPerSecond);
    this.#filledAt = now;
  }
}

/** The project's tokens and its rate limit. */
export class CloudAccess {
  readonly tokens = new Map<string, { readOnly: boolean }>();
  readonly #settings: Pick<Unconfirmed, 'actionsHaveOwnBudget'>;
  readonly #general = new Bucket();
  readonly #actions = new Bucket();

  constructor(settings: Pick<Unconfirmed, 'actionsHaveOwnBudget'>) {
    this.#settings = settings;
  }

  /** What is left of the budget that the lists draw on. */
  get remaining(): number {
    return this.#general.remaining;
  }

  /** The bucket for actions gets twice each figure, unless `actions` has its own. */
  setRateLimit(general: RateLimit, actions?: RateLimit) {
    const doubled = Object.entries(general).map(([name, figure]) => [name, 2 * figure]);
    this.#general.set(general);
    this.#actions.set(actions ?? Object.fromEntries(doubled));
  }

  /** Counts the request against the rate limit. Returns the error reply if the token or the limit does not allow it. */
  rejectionOf(request: LoggedRequest): Reply | undefined {
    const grant = this.tokens.get(request.token);
    if (!grant) return new ApiError(401, 'unauthorized', 'unable to authenticate').reply();
    if (!this.#bucketOf(request).take()) return new ApiError(429, 'rate_limit_exceeded', 'rate limit exceeded').reply();
    const isForbidden = grant.readOnly && request.method !== 'GET';
    return isForbidden ? new ApiError(403, 'forbidden', 'the token is read-only').reply() : undefined;
  }

  headers(request: LoggedRequest) {
    return { ...this.#bucketOf(request).headers(), 'X-Correlation-Id': randomBytes(8).toString('hex') };
  }

  #bucketOf({ path }: LoggedRequest): Bucket {
    return this.#settings.actionsHaveOwnBudget && path.split('/').includes('actions') ? this.#actions : this.#general;
  }
}
