import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { setsPrice } from '../core/forecast/cost.ts';
import type { Plan } from '../core/plan/builder/types.ts';
import { definitionOf, isKubernetesStep } from '../core/plan/steps/table.ts';
import { pagesOf } from '../hetzner/paging.ts';
import { PRIORITY, type Priority } from '../hetzner/rate-limit.ts';
import { pause, withDeadline } from '../runtime/abort.ts';
import { type RecheckTimings, TIMINGS } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { type CloudCache, ROBOT_MAX_AGE_MS } from '../state/cloud-cache.ts';

/** Before a target is written, the server list may be this old for each page that it has. */
const TARGET_WRITE_MAX_AGE_MS = 10_000;
/** The first plans wait this long for Robot. Without its list, they leave the targets of dedicated servers alone. */
const ROBOT_WAIT_MS = 2000;
/** When the request budget is low, only every fifth resync reads the balancers. A list that is older still proves nothing. */
const TRUSTED_RESYNCS = 6;
const LEAST_TRUSTED_MS = 5 * 60_000;
const PRICES_MAX_AGE_MS = 60 * 60_000;
/** A purchase or a resize waits this long for the price in its Event, and then goes ahead without it. */
const PRICES_WAIT_MS = 2000;
/** This time is before any read, so `readAfter` accepts a cached value of any age. */
const ANY_TIME = Number.NEGATIVE_INFINITY;

/** A read of the balancers that takes several requests first waits this long for each, so that more reconciles share it. */
const GATHER_MS_PER_PAGE = 200;
const LONGEST_GATHER_MS = 1000;

/** What one reconcile asks of the lists. Its locks and writes make the balancers stale for it alone. */
export interface Reader {
  readonly priority: Priority;
  /** The balancers are stale if their last read began before this time. */
  balancersAfter: number;
}

export function newReader(priority: Priority): Reader {
  return { priority, balancersAfter: ANY_TIME };
}

/** Decides when the cached Hetzner lists are too old to act on. Reconciles that wait for a list share one read of it. */
export class CacheRefresher {
  /** The token under which `readStaleLists` last read. A plan's writes must go to the project that it was made for. */
  token: string | undefined;
  readonly #cloudCache: CloudCache;
  readonly #resyncMs: number;
  readonly #signal: AbortSignal;
  // Each list is stale if its last read began before the time in its field. The fields start at the current time,
  // because the previous leader may just have written to Hetzner.
  #balancersAfter = performance.now();
  #certificatesAfter = this.#balancersAfter;
  #serversAfter = this.#balancersAfter;
  #networkAfter = ANY_TIME;
  #gathering: Promise<void> | undefined;
  #lastReturn: Promise<void> = Promise.resolve();
  readonly #currentToken: () => string | undefined;
  #tokenChanges = 0;
  #firstRobotRead: Promise<unknown> | undefined;
  /** The requests for the reads between resyncs, and the list after which the last of them was counted. */
  readonly #rechecks: TokenBucket;
  #recheckedList = ANY_TIME;

  constructor(
    cloudCache: CloudCache,
    resyncMs: number,
    signal: AbortSignal,
    token: () => string | undefined,
    { allServices }: RecheckTimings = TIMINGS.controller.health,
  ) {
    this.#rechecks = new TokenBucket(allServices);
    this.#currentToken = token;
    this.token = token();
    this.#cloudCache = cloudCache;
    this.#resyncMs = resyncMs;
    this.#signal = signal;
  }

  /** A server list with more pages is read less often, so that it costs the same number of requests at any size. */
  get #serverPages(): number {
    return pagesOf(this.#cloudCache.servers.current?.value);
  }

  get balancerPages(): number {
    return pagesOf(this.#cloudCache.balancers.current?.value);
  }

  /** When the last good read of the balancers began. */
  get listedAt(): number {
    return this.#cloudCache.balancers.current?.startedAt ?? ANY_TIME;
  }

  get isListTooOld(): boolean {
    return performance.now() - this.listedAt > Math.max(TRUSTED_RESYNCS * this.#resyncMs, LEAST_TRUSTED_MS);
  }

  /** Says why the cached balancers cannot be trusted for their health, if they cannot. */
  get obstacle(): string | undefined {
    const { balancers } = this.#cloudCache;
    if (balancers.lastError) return balancers.lastError.message;
    if (!balancers.current) return "Hetzner's balancers have not been read yet.";
    if (!this.isListTooOld) return undefined;
    return "The project's hourly request budget is nearly spent, so Hetzner is read only for changes. Find the client that spends it.";
  }

  /** When to read the balancers again after a pause. A longer list is read less often, and all Services share a limit. */
  recheckAt(from: number, pauseMs: number): number {
    return Math.max(from + pauseMs * this.balancerPages, this.#rechecks.nextTokenAt(performance.now()));
  }

  /** Waits for a list of balancers that is newer than `listedAt`. A read that fails shows in `obstacle`. */
  async recheck(listedAt: number): Promise<void> {
    if (this.listedAt > listedAt) return;
    if (this.#recheckedList !== listedAt) this.#rechecks.spend(performance.now(), this.balancerPages);
    this.#recheckedList = listedAt;
    const after = Math.min(listedAt + 1, performance.now());
    await this.#cloudCache.balancers.readAfter(after, this.#signal).catch(() => undefined);
  }

  /**
   * Reads each list that is stale or was never read. It rejects if a list that the plan needs cannot be read, because
   * the planner would take the items of a missing list as absent.
   */
  async readStaleLists(needsCertificates: boolean, reader: Reader = newReader(PRIORITY.change)): Promise<void> {
    // Another caller may be the first to notice a new token, so each compares with the count that it started with.
    let changes: number;
    do {
      changes = this.#countTokenChanges();
      await this.#readStaleLists(needsCertificates, reader);
      await this.#returnAlone();
    } while (this.#countTokenChanges() !== changes);
  }

  /**
   * Lets one caller go on in each turn of the event loop. All the reconciles that share a read would otherwise plan back
   * to back, and in a large cluster admission would wait for seconds.
   */
  #returnAlone(): Promise<void> {
    this.#lastReturn = this.#lastReturn.then(() => yieldToEventLoop());
    return this.#lastReturn;
  }

  /** Returns how often the token has changed. Each change makes every list stale, so that no plan mixes two projects. */
  #countTokenChanges(): number {
    const token = this.#currentToken();
    if (token === this.token) return this.#tokenChanges;
    this.token = token;
    this.invalidateBalancersBefore(performance.now());
    this.invalidateCertificates();
    this.invalidateServers();
    this.#networkAfter = performance.now();
    return ++this.#tokenChanges;
  }

  async #readStaleLists(needsCertificates: boolean, { priority, balancersAfter }: Reader): Promise<void> {
    const { balancers, servers, catalogue, network, certificates, robotServers } = this.#cloudCache;
    const signal = this.#signal;
    const staleBefore = Math.max(this.#balancersAfter, balancersAfter);
    if (balancers.current && balancers.current.startedAt < staleBefore && this.balancerPages > 1) await this.#gather();
    const certificatesRead = certificates.readAfter(this.#certificatesAfter, signal, priority);
    const robotRead = (): Promise<unknown> | undefined =>
      robotServers?.readAfter(ANY_TIME, signal).catch(() => undefined);
    this.#firstRobotRead ??= Promise.race([robotRead(), robotServers && pause(ROBOT_WAIT_MS, signal)]);
    await Promise.all([
      balancers.readAfter(staleBefore, signal, priority),
      servers.readAfter(this.#serversAfter, signal, priority),
      catalogue.readAfter(ANY_TIME, signal, priority),
      network?.readAfter(this.#networkAfter, signal, priority),
      needsCertificates ? certificatesRead : certificatesRead.catch(() => undefined),
      this.#firstRobotRead,
    ]);
  }

  #gather(): Promise<void> {
    const waitMs = Math.min(GATHER_MS_PER_PAGE * this.balancerPages, LONGEST_GATHER_MS);
    this.#gathering ??= pause(waitMs, this.#signal).then(() => {
      this.#gathering = undefined;
    });
    return this.#gathering;
  }

  /** Marks as stale the lists that the plan's writes depend on, so that the next plan is made on a fresh read. */
  async invalidateBefore({ steps, outcome }: Plan, withCertificates: boolean, reader: Reader): Promise<void> {
    if (steps.some(setsPrice)) await this.#readPrices(reader.priority);
    this.#invalidateFor(reader, withCertificates);
    const maxAgeMs = Math.min(TARGET_WRITE_MAX_AGE_MS, this.#resyncMs);
    if (steps.some((step) => step.kind === 'create-balancer' || definitionOf(step).resource === 'target')) {
      this.invalidateServers(maxAgeMs * this.#serverPages);
    }
    if (outcome.kind !== 'status' || outcome.conditions[0].status === 'True') return;
    // The Service may seem not ready only because it names a subnet or a type that is newer than the cache.
    const { catalogue, network } = this.#cloudCache;
    await Promise.allSettled([
      network?.readWithin(maxAgeMs, this.#signal, reader.priority),
      catalogue.readWithin(this.#resyncMs, this.#signal, reader.priority),
    ]);
  }

  /** Marks as stale the lists that the plan's steps have changed, or may have changed if they failed. */
  invalidateAfter({ steps }: Plan, withCertificates: boolean, reader: Reader): void {
    if (steps.every(isKubernetesStep)) return;
    const changesCertificates = steps.some((step) => definitionOf(step).resource === 'certificate');
    this.#invalidateFor(reader, withCertificates || changesCertificates);
  }

  /** Marks the balancers as stale for every reader. */
  invalidateBalancersBefore(time: number): void {
    this.#balancersAfter = Math.max(this.#balancersAfter, time);
  }

  invalidateCertificates(): void {
    this.#certificatesAfter = performance.now();
  }

  invalidateServers(olderThanMs: number = 0): void {
    this.#serversAfter = Math.max(this.#serversAfter, performance.now() - olderThanMs);
  }

  /**
   * Reads the lists that are due at a resync. A read that fails is logged, and leaves the last good value in the cache.
   * `urgentServers` says that a Node or a Service waits for a server, so the server list is read twice as often. `health`
   * asks for the balancers alone, for their health checks, and `certificates` for those alone.
   */
  async resync(
    needs: Readonly<Record<'balancers' | 'health' | 'certificates' | 'urgentServers', boolean>>,
  ): Promise<void> {
    const { balancers, servers, catalogue, network, certificates, robotServers } = this.#cloudCache;
    // The maximum age is half a period short of `count` periods, so that a list which was read at one resync is due
    // exactly `count` resyncs later.
    const periods = (count: number): number => (count - 0.5) * this.#resyncMs;
    const pages = this.#serverPages;
    const signal = this.#signal;
    const needsServers = needs.balancers || needs.urgentServers;
    await Promise.allSettled([
      needsServers && servers.readWithin(periods(needs.urgentServers ? pages : 2 * pages), signal, PRIORITY.drift),
      needsServers && network?.readWithin(periods(10), signal, PRIORITY.drift),
      needsServers &&
        robotServers &&
        Promise.race([robotServers.readWithin(ROBOT_MAX_AGE_MS, signal), pause(ROBOT_WAIT_MS, signal)]),
      // An older list would leave a change of health unseen for well over one period.
      (needs.balancers || needs.health) && balancers.readWithin(this.#resyncMs / 6, signal, PRIORITY.drift),
      (needs.balancers || needs.certificates) && certificates.readWithin(periods(10), signal, PRIORITY.drift),
      needs.balancers && catalogue.readWithin(periods(60), signal, PRIORITY.drift),
    ]);
  }

  async #readPrices(priority: Priority): Promise<void> {
    const read = (signal: AbortSignal): Promise<unknown> =>
      this.#cloudCache.pricing.readWithin(PRICES_MAX_AGE_MS, signal, priority);
    const timeoutError = (): Error => new Error('The prices did not arrive in time');
    await withDeadline({ timeoutMs: PRICES_WAIT_MS, timeoutError, signal: this.#signal }, read).catch(() => undefined);
  }

  #invalidateFor(reader: Reader, withCertificates: boolean): void {
    reader.balancersAfter = performance.now();
    if (withCertificates) this.invalidateCertificates();
  }
}
