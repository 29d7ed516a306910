import { describeProblems } from '../core/api/findings.ts';
import type { ClusterNode } from '../core/api/node.ts';
import {
  explainSecondWriter,
  ownTargetsOf,
  reportsSecondWriter,
  type SecondWriter,
} from '../core/ownership/second-writer.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { hasStatus } from '../kube/error.ts';
import { type Lease, leasePath } from '../kube/lease-lock.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import type { ClusterParts } from '../state/cluster-cache.ts';

interface SecondWriterOptions extends Omit<ClusterParts, 'policy'> {
  readonly timings: ControllerTimings;
  /** Called when the answer changes. */
  readonly onChange: () => void;
}

/** One live Node settles it, and those of the healthy targets come first. */
const NODES_TO_ASK = 10;
const LEASES_MAX_AGE_MS = 1000;
/** A kubelet renews its Lease four times in the Lease's duration, and may be this much late. */
const RENEWAL_SLACK_MS = 2500;

/**
 * Finds out whether this cluster is the one whose Nodes the balancers serve through. It writes nothing. Once one target's
 * kubelet is known to report here, that holds for the rest of the leader's term.
 */
export class SecondWriterCheck {
  result: SecondWriter;
  readonly #options: SecondWriterOptions;
  #isConfirmed = false;
  #doubtedAt: number | undefined;
  #clearSince: number | undefined;
  #asked: { readonly at: number; readonly names: string; readonly isAnyLive: Promise<boolean> } | undefined;
  /** The last renewal seen of each Node's Lease. A change shows a live kubelet whatever the two clocks say. */
  readonly #renewals = new Map<string, string>();

  constructor(options: SecondWriterOptions) {
    this.#options = options;
  }

  /** The snapshot must have the balancers and the servers. */
  async update(snapshot: Snapshot): Promise<void> {
    if (this.#isConfirmed) return;
    const { clusterCache, timings, log, onChange } = this.#options;
    const { nodes, best } = ownTargetsOf(snapshot);
    if (nodes.length > 0 && (await this.#isAnyLive(nodes.slice(0, NODES_TO_ASK)))) this.#isConfirmed = true;
    // Once found, the other cluster counts for as long as its servers run, so that its outage does not hand it to a copy.
    const wasFound = this.result === 'found' || reportsSecondWriter(clusterCache.services.values());
    const mayServe = best === 'healthy' || best === 'unknown';
    this.#doubtedAt = mayServe ? (this.#doubtedAt ?? performance.now()) : undefined;
    const hasLasted = performance.now() - (this.#doubtedAt ?? Number.POSITIVE_INFINITY) >= timings.secondWriterMs;
    let result: SecondWriter = mayServe && !hasLasted ? 'checking' : undefined;
    if (best !== undefined && (wasFound || (hasLasted && best === 'healthy'))) result = 'found';
    // The original has no healthy target for a moment during a trial, and no target at all while it changes its address.
    this.#clearSince = result ? undefined : (this.#clearSince ?? performance.now());
    if (performance.now() - (this.#clearSince ?? Number.NEGATIVE_INFINITY) < timings.secondWriterMs / 4)
      result = this.result;
    if (this.#isConfirmed) result = undefined;
    if (result === this.result) return;
    this.result = result;
    if (result === 'found') log.error(describeProblems([explainSecondWriter(snapshot.policy)]));
    else if (result)
      log.warn('No target is a running Node of this cluster, so it may be a copy. Writes to Hetzner wait');
    else log.info('No other cluster has the balancers, so writes to Hetzner go ahead');
    onChange();
  }

  #isAnyLive(nodes: readonly ClusterNode[]): Promise<boolean> {
    const names = nodes.map(({ name }) => name).join();
    if (this.#asked?.names !== names || performance.now() - this.#asked.at > LEASES_MAX_AGE_MS) {
      const answers = nodes.map((node) => this.#isLive(node));
      // One live Node is enough, even if another's Lease cannot be read.
      const firstLive = Promise.any(answers.map(async (answer) => (await answer) || Promise.reject()));
      const isAnyLive = firstLive.catch(() => Promise.all(answers).then(() => false));
      this.#asked = { at: performance.now(), names, isAnyLive };
    }
    return this.#asked.isAnyLive;
  }

  /** A copy of etcd shows a Node as ready for up to a minute, but its Lease is stale from the start. */
  async #isLive({ name, notReady }: ClusterNode): Promise<boolean> {
    const { client } = this.#options;
    const lease = await client
      .get<Lease>(leasePath({ client, namespace: 'kube-node-lease', name }))
      .catch((error: unknown) => {
        if (!hasStatus(error, 403)) throw error;
      });
    const { renewTime, leaseDurationSeconds = 40 } = lease?.spec ?? {};
    if (renewTime === undefined) return !notReady;
    const hasChanged = (this.#renewals.get(name) ?? renewTime) !== renewTime;
    this.#renewals.set(name, renewTime);
    return hasChanged || Math.abs(Date.now() - Date.parse(renewTime)) < 250 * leaseDurationSeconds + RENEWAL_SLACK_MS;
  }
}
