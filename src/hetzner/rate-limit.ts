import type { IncomingHttpHeaders } from 'node:http';

const HOUR_MS = 3_600_000;
const DEFAULT_LIMIT = 3600;

/** Drift repair runs five times less often below the `slow` share of the hourly budget, and stops below `stop`. */
export const BUDGET_SHARES = { slow: 0.25, stop: 0.1 };

/** The project's hourly request budget, which HCCM, the CSI driver and the autoscaler spend too. */
export class Budget {
  #limit = DEFAULT_LIMIT;
  #seen: { readonly remaining: number; readonly at: number } | undefined;

  get limit(): number {
    return this.#limit;
  }

  /**
   * The number of requests left: Hetzner's last figure plus the refill since then. Undefined before the first reply.
   */
  get remaining(): number | undefined {
    if (!this.#seen) return undefined;
    const refill = ((performance.now() - this.#seen.at) * this.#limit) / HOUR_MS;
    return Math.min(this.#limit, Math.floor(this.#seen.remaining + refill));
  }

  observe(headers: IncomingHttpHeaders): void {
    this.#limit = count(headers['ratelimit-limit']) || this.#limit;
    const remaining = count(headers['ratelimit-remaining']);
    if (remaining !== undefined) this.#seen = { remaining, at: performance.now() };
  }
}

function count(header: string | string[] | undefined): number | undefined {
  return typeof header === 'string' && /^\d{1,9}$/.test(header) ? Number(header) : undefined;
}
