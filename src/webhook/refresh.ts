import { type CloudList, type Finding, isError } from '../core/api/findings.ts';
import { type Service, tcpPorts } from '../core/api/service.ts';
import { wantedName } from '../core/snapshot/owner-index.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { listsNeededBy, withoutLists } from '../core/validation/unknown-lists.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { type CloudCache, cachedCloud } from '../state/cloud-cache.ts';

/** Both phases of an apply together must stay well inside the webhooks' timeout. */
const DEADLINE_MS = 1500;
/** Whoever may create a Service, even as a dry run, can cause a miss. This is all that they can spend. */
const READ_LIMIT = { burst: 300, refillMs: 15_000 };
/** A balancer that was listed this recently is taken to be there. */
const BALANCER_MAX_AGE_MS = 90_000;
/** A name that was not there is not looked for again within this time. */
const MISS_MAX_AGE_MS = 1000;

/** Admission's picture of Hetzner: the inventory's cache, renewed on a miss under a deadline and an allowance. */
export class AdmissionRefresher {
  readonly #cloudCache: CloudCache;
  readonly #tokenBucket = new TokenBucket(READ_LIMIT);
  #lastMiss = { name: '', at: Number.NEGATIVE_INFINITY };

  constructor(cloudCache: CloudCache) {
    this.#cloudCache = cloudCache;
  }

  get cached(): CloudState {
    return cachedCloud(this.#cloudCache);
  }

  /** Those of `parts` whose last read began before `time`. */
  olderThan(parts: readonly CloudList[], time: number): CloudList[] {
    return parts.filter((part) => {
      const read = this.#cloudCache[part];
      return read !== undefined && !(read.current && read.current.startedAt >= time);
    });
  }

  /** Whether to ask Hetzner for a balancer of this name, which may be a second old. */
  misses(name: string): boolean {
    const now = performance.now();
    if (this.#knowsBalancers(now) && this.cached.balancers?.some((balancer) => balancer.name === name)) return false;
    if (name === this.#lastMiss.name && now - this.#lastMiss.at < MISS_MAX_AGE_MS) return false;
    this.#lastMiss = { name, at: now };
    return true;
  }

  /** The picture once the parts are read again. Those that could not be are unknown, so nothing is denied for them. */
  renewed(parts: readonly CloudList[], time: number): CloudState | Promise<CloudState> {
    const paid = parts.filter(() => this.#tokenBucket.take());
    // A recent list of balancers that we could not afford to repeat is no failed lookup.
    const isTrusted = (part: CloudList): boolean =>
      part === 'balancers' && !paid.includes(part) && this.#knowsBalancers(performance.now());
    const picture = (): CloudState =>
      withoutLists(
        this.cached,
        this.olderThan(parts, time).filter((part) => !isTrusted(part)),
      );
    if (paid.length === 0) return picture();
    const deadline = AbortSignal.timeout(DEADLINE_MS);
    return Promise.allSettled(paid.map((part) => this.#cloudCache[part]?.readAfter(time, deadline))).then(picture);
  }

  #knowsBalancers(now: number): boolean {
    return this.olderThan(['balancers'], now - BALANCER_MAX_AGE_MS).length === 0;
  }
}

/** The validating phase follows the mutating one at once, and need not repeat its read. */
const JUST_READ_MS = 1000;
const ALWAYS_NEEDED: readonly CloudList[] = ['balancers', 'catalogue', 'network', 'servers', 'certificates'];

/** What must be read, and no earlier than when, before findings made from the cache can stand. */
export function listsToRefresh(
  findings: readonly Finding[],
  before: Service | undefined,
  service: Service,
  refresher: AdmissionRefresher,
): { parts: CloudList[]; time: number } {
  const time = performance.now() - (listsNeededBy(findings).length > 0 ? 0 : JUST_READ_MS);
  const neverRead = refresher.olderThan(ALWAYS_NEEDED, 0);
  return {
    parts: [...new Set([...neverRead, ...refresher.olderThan(doubtedParts(findings, before, service), time)])],
    time,
  };
}

function doubtedParts(findings: readonly Finding[], before: Service | undefined, service: Service): CloudList[] {
  const parts = listsNeededBy(findings);
  const claims = (one: Service): string => `${wantedName(one)} ${tcpPorts(one).map(({ port }) => port)}`;
  // A new name or port may clash with something that we have not seen yet.
  const claimsMore = !findings.some(isError) && (!before || claims(before) !== claims(service));
  return claimsMore ? [...parts, 'balancers'] : parts;
}
