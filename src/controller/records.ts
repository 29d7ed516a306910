import { labelsOf } from '../core/api/labels.ts';
import { FINALIZER } from '../core/api/names.ts';
import { CLUSTER_KEY, trialsKey, WRITER_KEY } from '../core/api/records.ts';
import { hasFinalizer } from '../core/api/service.ts';
import { orphansIn } from '../core/ownership/use.ts';
import { recordedTrialsOf } from '../core/plan/builder/observe.ts';
import { planUnattendedRecords } from '../core/plan/records/balancer.ts';
import { recordChange } from '../core/plan/steps/kubernetes.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { errorMessage, quote } from '../core/text.ts';
import { Retries } from '../runtime/backoff.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { ReconcileContext } from './reconcile.ts';

const ONLY_KEY = 'records';

/** Looks after what no Service's reconcile does: deleted ConfigMaps, records with no Service, and orphans. */
export class RecordKeeper {
  readonly #context: ReconcileContext;
  readonly #clusterCache: ClusterCache;
  readonly #queue: WorkQueue;
  readonly #retries: Retries;
  #orphanIds: ReadonlySet<number> = new Set();
  /** By the UID of a Service that went while its request to create a balancer was open, when that was first seen. */
  #abandonedAt: ReadonlyMap<string, number> = new Map();

  constructor(context: ReconcileContext, clusterCache: ClusterCache) {
    this.#context = context;
    this.#clusterCache = clusterCache;
    this.#queue = new WorkQueue({ concurrency: 1, signal: context.signal, work: () => this.#run() });
    this.#retries = new Retries(context.timings.failure);
  }

  get orphans(): number {
    return this.#orphanIds.size;
  }

  schedule(): void {
    this.#queue.add(ONLY_KEY);
  }

  /** Most changes to the records are a reconcile's own, and need nothing more. */
  readonly onRecords = (): void => {
    if (this.#clusterCache.adoptions.isLost || this.#clusterCache.records.isLost) this.schedule();
  };

  drained(): Promise<void> {
    return this.#queue.drained();
  }

  /** Whether the balancers must be read even if no Service needs them. */
  needsBalancers({ owners: { records } }: Snapshot): boolean {
    return records.balancers.size + records.creates.size + this.orphans > 0;
  }

  async #run(): Promise<void> {
    const { signal, log } = this.#context;
    try {
      // The second part runs even if the first has failed, so that an unwritable ConfigMap hides no orphan.
      await this.#restore().finally(() => this.#keepUnattended());
      this.#retries.succeed();
    } catch (error) {
      if (signal.aborted) return;
      const level = this.#retries.isFailing ? 'debug' : 'warn';
      log[level]({ error: errorMessage(error) }, 'Cannot bring the records of the balancers up to date; retrying');
      this.#queue.addAfter(ONLY_KEY, this.#retries.fail());
    }
  }

  /** Restores a deleted ConfigMap, and records the cluster's name. One write also moves the trials that were annotations. */
  async #restore(): Promise<void> {
    const { kube, log } = this.#context;
    for (const configMap of await kube.restoreConfigMaps())
      log.warn({ configMap }, 'The ConfigMap was deleted, and has been restored from memory');
    const snapshot = this.#context.snapshot();
    const { clusterName, hasAnnotatedTrials } = snapshot.owners.records;
    const cluster = snapshot.policy.clusterName;
    if (clusterName === cluster && !hasAnnotatedTrials) return;
    const trials = this.#clusterCache.services.values().flatMap((service) => {
      const text = hasFinalizer(service, FINALIZER) && recordedTrialsOf(service, snapshot);
      return text ? [[trialsKey(service.metadata.uid ?? ''), text]] : [];
    });
    const name = { [CLUSTER_KEY]: JSON.stringify({ version: 1, cluster }), [WRITER_KEY]: null };
    await kube.writeRecords({ ...Object.fromEntries(trials), ...name });
  }

  async #keepUnattended(): Promise<void> {
    const { refresher, secondWriter, kube, timings } = this.#context;
    await refresher.readStaleLists(false);
    await secondWriter.update(this.#context.snapshot());
    const [snapshot, { listedAt }] = [this.#context.snapshot(), refresher];
    // In a copy, every balancer that the original has made since would count as an orphan.
    if (secondWriter.result) return;
    this.#reportOrphans(snapshot);
    const planned = planUnattendedRecords(snapshot);
    const uids = planned.flatMap((step) => (step.kind === 'record-create' ? step.serviceUid : []));
    this.#abandonedAt = new Map(uids.map((uid) => [uid, this.#abandonedAt.get(uid) ?? performance.now()]));
    // The record of such a request stays until its balancer would have been listed, and so reported as an orphan.
    const mayStillArrive = (uid: string): boolean =>
      listedAt < (this.#abandonedAt.get(uid) ?? 0) + timings.unansweredMs;
    const steps = planned.filter((step) => step.kind !== 'record-create' || !mayStillArrive(step.serviceUid));
    if (steps.length > 0) await kube.writeRecords(Object.fromEntries(steps.map(recordChange)));
  }

  #reportOrphans(snapshot: Snapshot): void {
    const orphans = orphansIn(snapshot);
    for (const { id, name, labels } of orphans.filter(({ id }) => !this.#orphanIds.has(id))) {
      const { namespace } = labelsOf({ labels });
      this.#context.log.warn(
        { balancer: id, namespace },
        `The balancer ${quote(name, 128)} is an orphan: its Service was deleted without a cleanup, so it still forwards to the old NodePorts and costs money. A Service that names it in the namespace ${quote(namespace ?? '')} reclaims it. Otherwise look at it with: hcloud load-balancer describe ${id}`,
      );
    }
    this.#orphanIds = new Set(orphans.map(({ id }) => id));
  }
}
