import jsonPatch from 'fast-json-patch';
import { isReviewed, type Service, selects, serviceKey } from '../core/api/service.ts';
import type { Pod } from '../core/api/workload.ts';
import { sleepAmong, withSleep } from '../core/desired/pre-stop.ts';
import { keepLast } from '../core/keep-last.ts';
import { type CloudCache, cachedCloud } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { SERVICES } from '../state/resources.ts';
import type { Handler } from './handler.ts';
import { ALLOWED } from './response.ts';

/** A Service that this replica reviews counts for this long, which is until the watch is sure to have it. */
const EXPECTED_MS = 10_000;
const MOST_EXPECTED = 256;

/** The pod webhook, which gives the pods of a graceful Service their `preStop` sleep. It never waits and never denies. */
export function podWebhook(clusterCache: ClusterCache | undefined, cloudCache: CloudCache | undefined) {
  /** Oldest first. */
  const expected = new Map<string, { readonly service: Service; readonly until: number }>();
  const indexOfStored = keepLast(indexBySelector);
  let indexOfExpected: SelectorIndex | undefined;

  /** Notes a Service that is being admitted. Its pods may come before it is stored, or before its watch event. */
  function expect(service: Service): void {
    const key = serviceKey(service);
    expected.delete(key);
    expected.set(key, { service: SERVICES.transform(service) ?? service, until: performance.now() + EXPECTED_MS });
    indexOfExpected = undefined;
    expire();
  }

  const handle: Handler<Pod> = ({ operation, subResource, namespace, object: pod }) => {
    if (!clusterCache?.synced || operation !== 'CREATE' || subResource) return ALLOWED;
    expire();
    indexOfExpected ??= indexBySelector([...expected.values()].map(({ service }) => service));
    const indexes = [indexOfStored(clusterCache.services.values()), indexOfExpected];
    const { labels = {} } = pod.metadata ?? {};
    const selecting = Object.entries(labels)
      .flatMap((label) => indexes.flatMap((index) => index.get(keyOfLabel(namespace, label)) ?? []))
      .filter((service) => selects(service, labels));
    if (selecting.length === 0) return ALLOWED;
    const snapshot = clusterCache.snapshot(cloudCache ? cachedCloud(cloudCache) : {});
    const patch = jsonPatch.compare(pod, withSleep(pod, sleepAmong(selecting, snapshot)));
    return patch.length > 0 ? { allowed: true, patch } : ALLOWED;
  };

  function expire(): void {
    for (const [key, { until }] of expected) {
      if (until > performance.now() && expected.size <= MOST_EXPECTED) return;
      expected.delete(key);
      indexOfExpected = undefined;
    }
  }

  return { expect, handle };
}

/** Each Service is under the one label of its selector that the fewest Services before it share. */
type SelectorIndex = ReadonlyMap<string, readonly Service[]>;

function indexBySelector(services: readonly Service[]): SelectorIndex {
  const index = new Map<string, Service[]>();
  for (const service of services.filter(isReviewed)) {
    const keys = Object.entries(service.spec.selector ?? {}).map((label) =>
      keyOfLabel(service.metadata.namespace, label),
    );
    const [key] = keys.sort((a, b) => (index.get(a)?.length ?? 0) - (index.get(b)?.length ?? 0));
    if (key !== undefined) index.set(key, [...(index.get(key) ?? []), service]);
  }
  return index;
}

function keyOfLabel(namespace: string, [key, value]: readonly [string, string]): string {
  return `${namespace} ${key}=${value}`;
}
