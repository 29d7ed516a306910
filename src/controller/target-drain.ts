import { setTimeout as sleep } from 'node:timers/promises';
import type { Balancer, NodeTarget } from '../core/api/hetzner.ts';
import { targetKey } from '../core/api/targets.ts';
import { replacementsFor } from '../core/plan/target-health.ts';

interface TargetDrainOptions {
  /** Reads the balancer from Hetzner again. */
  readonly reread: () => Promise<Balancer | undefined>;
  /** The delay before each read of the balancer. After the last read, the target is removed without further waiting. */
  readonly pollsMs: readonly number[];
  readonly signal: AbortSignal;
}

/**
 * Holds back the removal of a port's last healthy target. A new target gets no traffic until it has passed its first
 * health check, so removing the old one at once would drop requests.
 */
export class TargetDrain {
  #balancer: Balancer;
  /** The keys of the targets that were added or removed after `#balancer` was read. */
  readonly #written = new Set<string>();
  readonly #options: TargetDrainOptions;

  constructor(balancer: Balancer, options: TargetDrainOptions) {
    this.#balancer = balancer;
    this.#options = options;
  }

  noteWrite(target: NodeTarget): void {
    this.#written.add(targetKey(target));
  }

  /**
   * Waits for the other targets' health checks. Returns the targets that are unhealthy on a port where `leaving` is the
   * only healthy target.
   */
  async waitBeforeRemoving(leaving: NodeTarget): Promise<NodeTarget[]> {
    const { reread, pollsMs, signal } = this.#options;
    for (const delayMs of pollsMs) {
      if (!replacementsFor(leaving, this.#balancer, this.#written).isPending) break;
      await sleep(delayMs, undefined, { signal });
      this.#balancer = (await reread()) ?? this.#balancer;
      this.#written.clear();
    }
    return replacementsFor(leaving, this.#balancer, this.#written).unhealthy;
  }
}
