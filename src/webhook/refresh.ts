/** Decides when the Service webhooks read Hetzner again instead of trusting the cache, and limits those reads. */

import { annotationText } from '../core/annotations/parse.ts';
import { type CloudList, type Finding, isError } from '../core/api/findings.ts';
import { type Service, serviceKey, tcpPorts } from '../core/api/service.ts';
import { wantedName } from '../core/snapshot/owner-index.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { listsNeededBy, withoutLists } from '../core/validation/unknown-lists.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { type CloudCache, cachedCloud } from '../state/cloud-cache.ts';

/** The mutating and the validating webhook may each wait this long, which together is well within their timeout. */
const DEADLINE_MS = 1500;
/**
 * Anyone who may create a Service, even as a dry run, can cause a read. This limits the requests that they can spend.
 */
const READ_LIMIT = { burst: 300, refillMs: 15_000 };
/** The reads for the valid updates of one Service. Beyond these the cache answers, and the controller checks again. */
const UPDATE_LIMIT = { burst: 15, refillMs: 120_000 };
const MOST_UPDATED_SERVICES = 1000;
/** A cached balancer list is trusted up to this age. */
const BALANCERS_MAX_AGE_MS = 90_000;
/** A balancer name that was just looked up is not looked up again within this time. */
const LOOKUP_INTERVAL_MS = 1000;
/** The validating webhook is called right after the mutating one, and reuses a read that is this recent. */
const JUST_READ_MS = 1000;
const ALL_LISTS: readonly CloudList[] = ['balancers', 'catalogue', 'network', 'servers', 'certificates'];

/** The lists to read again, and the `performance.now()` time at or after which each read must have begun. */
interface Refresh {
  readonly lists: readonly CloudList[];
  readonly since: number;
}

export class AdmissionRefresher {
  readonly #cloudCache: CloudCache;
  readonly #tokenBucket = new TokenBucket(READ_LIMIT);
  readonly #updateBuckets = new Map<string, TokenBucket>();
  #lastLookup = { name: '', at: Number.NEGATIVE_INFINITY };

  constructor(cloudCache: CloudCache) {
    this.#cloudCache = cloudCache;
  }

  get cached(): CloudState {
    return cachedCloud(this.#cloudCache);
  }

  /**
   * Reads the balancers again, unless a recent list has a balancer of this name or the name was just looked up. The
   * result is a promise only when there is a read to wait for.
   */
  lookUpBalancer(name: string): Promise<CloudState> | undefined {
    const now = performance.now();
    if (this.#hasRecentBalancers() && this.cached.balancers?.some((balancer) => balancer.name === name))
      return undefined;
    if (name === this.#lastLookup.name && now - this.#lastLookup.at < LOOKUP_INTERVAL_MS) return undefined;
    this.#lastLookup = { name, at: now };
    const refreshed = this.refresh({ lists: ['balancers'], since: now });
    return refreshed instanceof Promise ? refreshed : undefined;
  }

  /** The lists that must be read before the webhook answers with `findings`, which were made from the cache. */
  listsToRefresh(findings: readonly Finding[], before: Service | undefined, service: Service): Refresh {
    const needed = listsNeededBy(findings);
    // A new name or port may clash with a balancer or a listener that is not in the cache yet.
    const mayClash = !findings.some(isError) && (!before || claimsOf(before) !== claimsOf(service));
    // A managed certificate may clash with one that an earlier Service has just left behind.
    if (mayClash && annotationText(service, 'certificate-type') === 'managed') needed.push('certificates');
    const since = performance.now() - (needed.length > 0 ? 0 : JUST_READ_MS);
    const stale = this.#notReadSince(mayClash ? [...needed, 'balancers'] : needed, since);
    const neverRead = this.#notReadSince(ALL_LISTS, 0);
    const isLimited = stale.length > 0 && before && !findings.some(isError) && !this.#takeUpdateToken(before);
    return { lists: [...new Set([...neverRead, ...(isLimited ? [] : stale)])], since };
  }

  /**
   * Reads the lists again. A list that could not be read is unknown in the result, so that it causes no denial. The
   * result is not a promise when the token bucket permits no read, or the project's request budget is spent. Without
   * a read, it returns the `cached` that was passed in, or a copy if one of its lists no longer counts as known.
   */
  refresh({ lists, since }: Refresh, cached: CloudState = this.cached): CloudState | Promise<CloudState> {
    const permitted = lists.filter(() => !this.#cloudCache.budget.isSpent && this.#tokenBucket.take(performance.now()));
    const known = (cloud: CloudState): CloudState => {
      // A read that was not permitted did not fail, so recently cached balancers still count as known.
      const trustsBalancers = !permitted.includes('balancers') && this.#hasRecentBalancers();
      const unknown = this.#notReadSince(lists, since).filter((list) => !(list === 'balancers' && trustsBalancers));
      return withoutLists(cloud, unknown);
    };
    if (permitted.length === 0) return known(cached);
    const deadline = AbortSignal.timeout(DEADLINE_MS);
    const reads = permitted.map((list) => this.#cloudCache[list]?.readAfter(since, deadline));
    return Promise.allSettled(reads).then(() => known(this.cached));
  }

  #takeUpdateToken(service: Service): boolean {
    const key = service.metadata.uid ?? serviceKey(service);
    if (this.#updateBuckets.size > MOST_UPDATED_SERVICES) this.#updateBuckets.clear();
    const bucket = this.#updateBuckets.get(key) ?? new TokenBucket(UPDATE_LIMIT);
    this.#updateBuckets.set(key, bucket);
    return bucket.take(performance.now());
  }

  #hasRecentBalancers(): boolean {
    return this.#notReadSince(['balancers'], performance.now() - BALANCERS_MAX_AGE_MS).length === 0;
  }

  /** The lists with no successful read that began at or after `time`. A network that is not configured needs none. */
  #notReadSince(lists: readonly CloudList[], time: number): CloudList[] {
    return lists.filter((list) => {
      const read = this.#cloudCache[list];
      return read !== undefined && !(read.current && read.current.startedAt >= time);
    });
  }
}

function claimsOf(service: Service): string {
  return `${wantedName(service)} ${annotationText(service, 'certificate-type')} ${tcpPorts(service).map(({ port }) => port)}`;
}
