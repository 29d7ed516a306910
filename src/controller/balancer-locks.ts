/** Lets one reconcile at a time write to a balancer. The locks are by name, so they cover one that is not created yet. */
export class BalancerLocks {
  /** The key of the Service whose reconcile has the lock, by the balancer's name. */
  readonly #owners = new Map<string, string>();

  /** Takes all the names or none. `held` means that the Service had them all already, and `busy` that another has one. */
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
