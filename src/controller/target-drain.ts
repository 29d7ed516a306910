import { setTimeout as sleep } from 'node:timers/promises';
import type { Balancer, NodeTarget } from '../core/api/hetzner.ts';
import { allTargets, targetKey } from '../core/api/targets.ts';

/** Hetzner checks a new target within one health-check interval, which is 15 s unless the Service says otherwise. */
const POLL_DELAYS_MS = [0, 500, 1500, 3000, 5000, 5000, 5000];

/** A new target gets no traffic until its first health check, so the last healthy one must not leave before that. */
export class TargetDrain {
  #balancer: Balancer;
  /** Targets written since the balancer was read, whose health it no longer shows. */
  readonly #touched = new Set<string>();
  readonly #reread: () => Promise<Balancer | undefined>;
  readonly #signal: AbortSignal;

  constructor(balancer: Balancer, reread: () => Promise<Balancer | undefined>, signal: AbortSignal) {
    this.#balancer = balancer;
    this.#reread = reread;
    this.#signal = signal;
  }

  touch(target: NodeTarget): void {
    this.#touched.add(targetKey(target));
  }

  /** Waits for a verdict on the others. Returns those that failed on a port which only `leaving` serves. */
  async awaitFor(leaving: NodeTarget): Promise<NodeTarget[]> {
    for (const delayMs of POLL_DELAYS_MS) {
      const { unhealthy, undecided } = this.#assess(leaving);
      if (!undecided) return unhealthy;
      await sleep(delayMs, undefined, { signal: this.#signal });
      this.#balancer = (await this.#reread()) ?? this.#balancer;
      this.#touched.clear();
    }
    return this.#assess(leaving).unhealthy;
  }

  #assess(leaving: NodeTarget): { unhealthy: NodeTarget[]; undecided: boolean } {
    const all = allTargets(this.#balancer);
    const own = all.find((target) => targetKey(target) === targetKey(leaving));
    const others = all.filter((target) => target !== own && !this.#touched.has(targetKey(target)));
    const uncovered = this.#balancer.services
      .map(({ listen_port }) => listen_port)
      .filter(
        (port) => healthOf(own, port) === 'healthy' && !others.some((other) => healthOf(other, port) === 'healthy'),
      );
    const has = (target: NodeTarget, health: string): boolean =>
      uncovered.some((port) => healthOf(target, port) === health);
    return {
      unhealthy: others.filter((other) => has(other, 'unhealthy')),
      undecided: uncovered.length > 0 && (this.#touched.size > 0 || others.some((other) => has(other, 'unknown'))),
    };
  }
}

function healthOf(target: NodeTarget | undefined, port: number): string {
  return target?.health_status?.find(({ listen_port }) => listen_port === port)?.status ?? 'unknown';
}
