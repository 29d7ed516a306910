import { type EndpointSlice, type Endpoints, endpointsIn, type RawEndpointSlice } from '../core/api/endpoints.ts';
import { type Service, serviceKey } from '../core/api/service.ts';
import type { Informer } from '../kube/informer.ts';
import { raceAbort } from '../runtime/abort.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { ENDPOINT_SLICES } from '../state/resources.ts';

interface EndpointWatcherOptions {
  readonly clusterCache: ClusterCache;
  /** Called with a LoadBalancer Service's key when its endpoints have changed. */
  readonly onChange: (key: string) => void;
  readonly signal: AbortSignal;
}

const FIRST_LIST_MS = 5000;

/** The leader's watch of the EndpointSlices. It tells on which Nodes each Service has pods. */
export class EndpointWatcher {
  readonly #options: EndpointWatcherOptions;
  readonly #informer: Informer<RawEndpointSlice, EndpointSlice>;
  readonly #slicesByService = new Map<string, readonly EndpointSlice[]>();

  constructor(options: EndpointWatcherOptions) {
    this.#options = options;
    this.#informer = options.clusterCache.informer(ENDPOINT_SLICES, (before, after) => {
      if (before?.serviceKey === after?.serviceKey) return this.#replaceSlice(before, after);
      this.#replaceSlice(before, undefined);
      this.#replaceSlice(undefined, after);
    });
  }

  /** Starts the watch. It waits briefly for the first list, so that the first plans know the endpoints. */
  async start(): Promise<void> {
    const { clusterCache, signal } = this.#options;
    void this.#informer.run(signal);
    const listed = this.#informer.whenSynced(signal).catch(() => undefined);
    await raceAbort(listed, AbortSignal.timeout(FIRST_LIST_MS)).catch(() => {
      void listed.then(() => {
        for (const service of clusterCache.services.values()) this.#notify(serviceKey(service));
      });
    });
  }

  readonly endpointsOf = (service: Service): Endpoints | undefined =>
    this.#informer.synced ? endpointsIn(this.#slicesByService.get(serviceKey(service)) ?? []) : undefined;

  #replaceSlice(before: EndpointSlice | undefined, after: EndpointSlice | undefined): void {
    const key = (before ?? after)?.serviceKey;
    if (key === undefined) return;
    const slices = [...(this.#slicesByService.get(key) ?? []), after ?? []].flat().filter((slice) => slice !== before);
    if (slices.length > 0) this.#slicesByService.set(key, slices);
    else this.#slicesByService.delete(key);
    if (this.#informer.synced) this.#notify(key);
  }

  #notify(key: string): void {
    const { clusterCache, signal, onChange } = this.#options;
    if (!signal.aborted && clusterCache.services.get(key)?.spec.type === 'LoadBalancer') onChange(key);
  }
}
