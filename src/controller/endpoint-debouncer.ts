import type { DebounceTimings } from '../runtime/timings.ts';

/** Smooths the Nodes that have a ready endpoint, so that pods which come and go cannot drain the API budget. */
export class EndpointDebouncer {
  /** The Nodes to target. */
  nodes: ReadonlySet<string>;
  readonly #timings: DebounceTimings;
  readonly #idleSince = new Map<string, number>();
  #joins: number;
  #countedAt: number;

  constructor(ready: ReadonlySet<string>, now: number, timings: DebounceTimings) {
    this.nodes = ready;
    this.#timings = timings;
    this.#joins = timings.burst;
    this.#countedAt = now;
  }

  /** Returns the time at which something held back is due, if anything is. */
  update(ready: ReadonlySet<string>, now: number): number | undefined {
    const { lingerMs, burst, refillMs } = this.#timings;
    this.#joins = Math.min(burst, this.#joins + (now - this.#countedAt) / refillMs);
    this.#countedAt = now;
    const nodes = new Set<string>();
    const due: number[] = [];
    for (const node of this.nodes) {
      const until = (this.#idleSince.get(node) ?? now) + lingerMs;
      const lingers = !ready.has(node) && until > now;
      if (ready.has(node) || lingers) nodes.add(node);
      if (lingers) due.push(until);
      if (lingers) this.#idleSince.set(node, until - lingerMs);
      else this.#idleSince.delete(node);
    }
    // A Service whose targets have all gone dark cannot wait for the allowance.
    let isServed = [...nodes].some((node) => ready.has(node));
    for (const node of [...ready].filter((one) => !nodes.has(one)).sort()) {
      if (isServed && this.#joins < 1) {
        due.push(now + (1 - this.#joins) * refillMs);
        break;
      }
      nodes.add(node);
      this.#joins = Math.max(0, this.#joins - 1);
      isServed = true;
    }
    if (nodes.size !== this.nodes.size || [...nodes].some((node) => !this.nodes.has(node))) this.nodes = nodes;
    return due.length > 0 ? Math.min(...due) : undefined;
  }
}
