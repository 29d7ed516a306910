export const LOCKED_RETRY_MS = 200;
const WAITER_MS = 3 * LOCKED_RETRY_MS;

/**
 * Lets one reconcile at a time write to a balancer. The locks are keyed by the balancer's name, so they also cover a
 * balancer that has not been created yet.
 */
export class BalancerLocks {
  /** The key of the Service whose reconcile has the lock, by the balancer's name. */
  readonly #owners = new Map<string, string>();
  /** The Service that is next for a lock, for as long as it keeps asking. */
  readonly #waiters = new Map<string, { readonly key: string; readonly until: number }>();

  /**
   * Locks either all of the balancer names for the Service `key`, or none. Returns `held` if that Service already had
   * every lock, and `busy` if another Service has one of them.
   */
  acquire(key: string, names: readonly string[]): 'acquired' | 'held' | 'busy' {
    const missing = names.filter((name) => this.#owners.get(name) !== key);
    const isOthersTurn = (name: string): boolean => (this.#waiterFor(name) ?? key) !== key;
    const busy = missing.filter((name) => this.#owners.has(name) || isOthersTurn(name));
    for (const name of missing) if (!isOthersTurn(name)) this.#waiters.delete(name);
    for (const name of busy)
      if (!isOthersTurn(name)) this.#waiters.set(name, { key, until: performance.now() + WAITER_MS });
    if (busy.length > 0) return 'busy';
    for (const name of missing) this.#owners.set(name, key);
    return missing.length > 0 ? 'acquired' : 'held';
  }

  /** Whether another Service waits for one of this Service's locks. */
  isAwaited(key: string): boolean {
    return [...this.#waiters.keys()].some((name) => this.#owners.get(name) === key && this.#waiterFor(name));
  }

  #waiterFor(name: string): string | undefined {
    if ((this.#waiters.get(name)?.until ?? 0) < performance.now()) this.#waiters.delete(name);
    return this.#waiters.get(name)?.key;
  }

  releaseAll(key: string): void {
    for (const [name, owner] of this.#owners) if (owner === key) this.#owners.delete(name);
  }
}
