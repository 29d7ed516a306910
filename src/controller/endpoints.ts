import { type Service, serviceKey } from '../core/api/service.ts';
import type { Informer } from '../kube/informer.ts';
import type { DebounceTimings } from '../runtime/timings.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { endpointSlicesOf } from '../state/resources.ts';
import { EndpointDebouncer } from './endpoint-debouncer.ts';

export interface EndpointWatcherOptions {
  readonly clusterCache: ClusterCache;
  readonly onChange: (key: string) => void;
  readonly signal: AbortSignal;
  readonly timings: DebounceTimings;
}

interface Follower {
  readonly informer: Informer<never, string[]>;
  readonly stop: AbortController;
  debouncer?: EndpointDebouncer;
  timer?: NodeJS.Timeout;
}

const FIRST_LIST_MS = 5000;

/** Watches the EndpointSlices of the Services with `targets: endpoints`, and of no others. */
export class EndpointWatcher {
  readonly #options: EndpointWatcherOptions;
  readonly #followers = new Map<string, Follower>();

  constructor(options: EndpointWatcherOptions) {
    this.#options = options;
  }

  /** Undefined until the slices have been listed. */
  nodesOf(service: Service): ReadonlySet<string> | undefined {
    return this.#followers.get(serviceKey(service))?.debouncer?.nodes;
  }

  /** Waits briefly for the first list, so that a new balancer is created with its targets. */
  async follow(service: Service): Promise<void> {
    const key = serviceKey(service);
    if (this.#followers.has(key)) return;
    const informer = this.#options.clusterCache.informer(endpointSlicesOf(service), () => this.#update(key));
    const stop = new AbortController();
    this.#followers.set(key, { informer, stop });
    void informer.run(stop.signal);
    // A list with no slices changes nothing, and must end the wait all the same.
    const listed = informer.whenSynced(stop.signal).then(
      () => this.#update(key),
      () => undefined,
    );
    await Promise.race([listed, new Promise((resolve) => setTimeout(resolve, FIRST_LIST_MS).unref())]);
  }

  drop(key: string): void {
    const follower = this.#followers.get(key);
    follower?.stop.abort();
    clearTimeout(follower?.timer);
    this.#followers.delete(key);
  }

  dropAll(): void {
    for (const key of [...this.#followers.keys()]) this.drop(key);
  }

  #update(key: string): void {
    const follower = this.#followers.get(key);
    if (!follower?.informer.synced || this.#options.signal.aborted) return;
    const ready = new Set(follower.informer.values().flat());
    const now = performance.now();
    const before = follower.debouncer?.nodes;
    follower.debouncer ??= new EndpointDebouncer(ready, now, this.#options.timings);
    const due = follower.debouncer.update(ready, now);
    clearTimeout(follower.timer);
    if (due !== undefined) follower.timer = setTimeout(() => this.#update(key), due - now + 1).unref();
    if (follower.debouncer.nodes !== before) this.#options.onChange(key);
  }
}
