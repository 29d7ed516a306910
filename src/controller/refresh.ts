import type { Plan } from '../core/plan/plan.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { PAGE_SIZE } from '../hetzner/paging.ts';
import { type CloudCache, cachedCloud, ROBOT_MAX_AGE_MS } from '../state/cloud-cache.ts';

/** A target is written on a server list no older than this for each of its pages. */
const TARGET_WRITE_MAX_AGE_MS = 10_000;
const EVER = Number.NEGATIVE_INFINITY;

/** Decides when the reconciler's picture of Hetzner is too old. Every read is shared by all Services that wait for it. */
export class CacheRefresher {
  readonly #cloudCache: CloudCache;
  readonly #resyncMs: number;
  readonly #signal: AbortSignal;
  // Another leader may have written until a moment ago.
  #balancersAfter = performance.now();
  #certificatesAfter = this.#balancersAfter;
  #serversAfter = this.#balancersAfter;

  constructor(cloudCache: CloudCache, resyncMs: number, signal: AbortSignal) {
    this.#cloudCache = cloudCache;
    this.#resyncMs = resyncMs;
    this.#signal = signal;
  }

  get cached(): CloudState {
    return cachedCloud(this.#cloudCache);
  }

  /** A longer list is read less often, so that it costs the same at any size. */
  get #serverPages(): number {
    return Math.max(1, Math.ceil((this.#cloudCache.servers.current?.value.length ?? 0) / PAGE_SIZE));
  }

  /** Rejects unless all that a plan needs is known, since a plan takes what it does not find as absent. */
  async observe(needsCertificates: boolean): Promise<CloudState> {
    const { balancers, servers, catalogue, network, certificates, robotServers } = this.#cloudCache;
    const signal = this.#signal;
    const certificatesRead = certificates.readAfter(this.#certificatesAfter, signal);
    await Promise.all([
      balancers.readAfter(this.#balancersAfter, signal),
      servers.readAfter(this.#serversAfter, signal),
      catalogue.readAfter(EVER, signal),
      network?.readAfter(EVER, signal),
      needsCertificates ? certificatesRead : certificatesRead.catch(() => undefined),
      // Without Robot's list its Nodes are unknown, and the planner leaves their targets alone.
      robotServers?.readAfter(EVER, signal).catch(() => undefined),
    ]);
    return this.cached;
  }

  /** The next `observe` reads the balancers again: before a write, to decide on facts, and after it, to see them. */
  invalidateBalancers(withCertificates: boolean): void {
    this.#balancersAfter = performance.now();
    if (withCertificates) this.invalidateCertificates();
  }

  invalidateCertificates(): void {
    this.#certificatesAfter = performance.now();
  }

  invalidateServers(olderThanMs: number = 0): void {
    this.#serversAfter = Math.max(this.#serversAfter, performance.now() - olderThanMs);
  }

  /** Before a plan is acted on, renews the slowly changing things that it rests on. */
  async confirm({ steps, outcome }: Plan): Promise<void> {
    const { catalogue, network } = this.#cloudCache;
    const maxAge = Math.min(TARGET_WRITE_MAX_AGE_MS, this.#resyncMs);
    if (steps.some(({ kind }) => kind === 'create-balancer' || kind.endsWith('-target')))
      this.invalidateServers(maxAge * this.#serverPages);
    if (outcome.kind !== 'report' || outcome.ready) return;
    // The cause may be a subnet or a type that is newer than our copy.
    await Promise.allSettled([
      network?.readWithin(maxAge, this.#signal),
      catalogue.readWithin(this.#resyncMs, this.#signal),
    ]);
  }

  /** Reads what is due for drift repair, in resync periods. A failure leaves the last good value, and is logged. */
  async renew(needs: { readonly balancers: boolean; readonly urgentServers: boolean }): Promise<void> {
    const { balancers, servers, catalogue, network, certificates, robotServers } = this.#cloudCache;
    const periods = (count: number): number => (count - 0.5) * this.#resyncMs;
    const pages = this.#serverPages;
    const signal = this.#signal;
    const forNodes = [
      () => servers.readWithin(periods(needs.urgentServers ? pages : 2 * pages), signal),
      () => network?.readWithin(periods(10), signal),
      () => robotServers?.readWithin(ROBOT_MAX_AGE_MS, signal),
    ];
    const forBalancers = [
      () => balancers.readWithin(periods(1), signal),
      () => certificates.readWithin(periods(10), signal),
      () => catalogue.readWithin(periods(60), signal),
    ];
    const reads = needs.balancers ? [...forNodes, ...forBalancers] : needs.urgentServers ? forNodes : [];
    await Promise.allSettled(reads.map((read) => read()));
  }
}
