/**
 * Lets one reconcile at a time write to a balancer. The locks are keyed by the balancer's name, so they also cover a
 * balancer that has not been created yet.
 */
export class BalancerLocks {
  /** The key of the Service whose reconcile has the lock, by the balancer's name. */
  readonly #owners = new Map<string, string>();

  /**
   * Locks either all of the balancer names for the Service `key`, or none. Returns `held` if that Service already had
   * every lock, and `busy` if another Service has one of them.
   */
  acquire(key: string, names: readonly string[]): 'acquired' | 'held' | 'busy' {
    const missing = names.filter((name) => this.#owners.get(name) !== key);
    if (missing.some((name) => this.#owners.has(name))) return 'busy';
    for (const name of missing) this.#owners.set(name, key);
    return missing.length > 0 ? 'acquired' : 'held';
  }

  releaseAll(key: string): void {
    for (const [name, owner] of this.#owners) if (owner === key) this.#owners.delete(name);
  }
}
