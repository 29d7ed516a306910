import { type Service, serviceKey } from '../core/api/service.ts';
import type { Informer } from '../kube/informer.ts';
import { raceAbort } from '../runtime/abort.ts';
import type { DebounceTimings } from '../runtime/timings.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { endpointSlicesOf } from '../state/resources.ts';
import { EndpointDebouncer } from './endpoint-debouncer.ts';

interface EndpointWatcherOptions {
  readonly clusterCache: ClusterCache;
  /** Called with a Service's key when the Nodes that it should target have changed. */
  readonly onChange: (key: string) => void;
  readonly signal: AbortSignal;
  readonly timings: DebounceTimings;
}

interface ServiceWatch {
  readonly informer: Informer<never, string[]>;
  readonly stop: AbortController;
  debouncer?: EndpointDebouncer;
  timer?: NodeJS.Timeout;
}

const FIRST_LIST_MS = 5000;

/** Watches the EndpointSlices of the Services with `targets: endpoints`, and of no others. */
export class EndpointWatcher {
  readonly #options: EndpointWatcherOptions;
  readonly #watches = new Map<string, ServiceWatch>();

  constructor(options: EndpointWatcherOptions) {
    this.#options = options;
  }

  /** Returns the names of the Nodes to target, or undefined until the Service's EndpointSlices have been listed. */
  nodesOf(service: Service): ReadonlySet<string> | undefined {
    return this.#watches.get(serviceKey(service))?.debouncer?.nodes;
  }

  /** Starts the Service's watch. It waits briefly for the first list, so that a new balancer is created with its targets. */
  async watch(service: Service): Promise<void> {
    const key = serviceKey(service);
    if (this.#watches.has(key)) return;
    const informer = this.#options.clusterCache.informer(endpointSlicesOf(service), () => this.#update(key));
    const stop = new AbortController();
    this.#watches.set(key, { informer, stop });
    void informer.run(stop.signal);
    // A first list with no EndpointSlices raises no change event, so the Nodes are also worked out here.
    const listed = informer.whenSynced(stop.signal).then(
      () => this.#update(key),
      () => undefined,
    );
    await raceAbort(listed, AbortSignal.timeout(FIRST_LIST_MS)).catch(() => undefined);
  }

  unwatch(key: string): void {
    const watch = this.#watches.get(key);
    watch?.stop.abort();
    clearTimeout(watch?.timer);
    this.#watches.delete(key);
  }

  unwatchAll(): void {
    for (const key of [...this.#watches.keys()]) this.unwatch(key);
  }

  #update(key: string): void {
    const watch = this.#watches.get(key);
    if (!watch?.informer.synced || this.#options.signal.aborted) return;
    const ready = new Set(watch.informer.values().flat());
    const now = performance.now();
    const before = watch.debouncer?.nodes;
    watch.debouncer ??= new EndpointDebouncer(ready, this.#options.timings);
    const due = watch.debouncer.update(ready, now);
    clearTimeout(watch.timer);
    if (due !== undefined) watch.timer = setTimeout(() => this.#update(key), due - now + 1).unref();
    if (watch.debouncer.nodes !== before) this.#options.onChange(key);
  }
}
