import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { keyOf } from '../core/annotations/table.ts';
import { FINALIZER } from '../core/api/names.ts';
import type { ClusterNode } from '../core/api/node.ts';
import type { Policy } from '../core/api/policy.ts';
import { hasFinalizer, readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import type { CloudClient } from '../hetzner/client.ts';
import { BUDGET_SHARES } from '../hetzner/rate-limit.ts';
import type { KubeClient } from '../kube/client.ts';
import { EventRecorder } from '../kube/events.ts';
import type { Leadership } from '../kube/leader-election.ts';
import { pause } from '../kube/pause.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { EndpointWatcher } from './endpoints.ts';
import { KubeWriter } from './kube-writer.ts';
import { ProviderIdReconciler } from './provider-ids.ts';
import type { ReconcileContext } from './reconcile.ts';
import { needsReconcile, Reconciler, type ReconcilerOptions } from './reconciler.ts';
import { CacheRefresher } from './refresh.ts';
import { RetryState } from './retries.ts';
import { StatusWriter } from './status.ts';

export interface ControllerOptions extends ReconcilerOptions {
  readonly client: KubeClient;
  readonly clusterCache: ClusterCache;
  readonly cloud: CloudClient;
  readonly cloudCache: CloudCache;
  readonly policy: Policy;
  readonly resyncMs: number;
  readonly leadership: Leadership;
  readonly log: Logger;
}

/** Nodes tend to change in groups. */
const NODE_BATCH_MS = 50;
const NODES = 'nodes';

/** The leader's work for one term: turns watches and the resync into passes. */
export class Controller {
  readonly #options: ControllerOptions;
  readonly #context: ReconcileContext;
  readonly #reconciler: Reconciler;
  readonly #nodes: WorkQueue;
  readonly #events: EventRecorder;
  readonly #providerIds: ProviderIdReconciler;
  readonly #endpoints: EndpointWatcher;
  readonly #providerIdRetries: RetryState;

  constructor(options: ControllerOptions) {
    this.#options = options;
    this.#providerIdRetries = new RetryState(options.timings);
    const { clusterCache, cloudCache, policy, leadership, log } = options;
    const { signal } = leadership;
    const assertMayWrite = (): void => leadership.assertLeading();
    const client = options.client.guarded(assertMayWrite);
    const kube = new KubeWriter(client, clusterCache, policy.namespace);
    this.#events = new EventRecorder(client, log);
    this.#providerIds = new ProviderIdReconciler({
      client,
      clusterCache,
      cloudCache,
      events: this.#events,
      log,
      signal,
    });
    this.#endpoints = new EndpointWatcher({
      clusterCache,
      signal,
      timings: options.timings.endpoints,
      onChange: (key) => this.#reconciler.queue.add(key),
    });
    this.#nodes = new WorkQueue({ concurrency: 1, signal, work: () => this.#reconcileNodes() });
    this.#context = {
      refresher: new CacheRefresher(cloudCache, options.resyncMs, signal),
      writers: { cloud: options.cloud.writer({ signal, assertMayWrite }), kube, cloudCache, signal },
      statusWriter: new StatusWriter(kube, this.#events, log),
      busy: new Set(),
      log,
      serviceAt: (key) => clusterCache.services.get(key),
      snapshotOf: (cloud) => clusterCache.snapshot(cloud, (service) => this.#endpoints.nodesOf(service)),
    };
    this.#reconciler = new Reconciler(this.#context, this.#endpoints, options);
  }

  get nodesUnidentified(): number {
    return this.#providerIds.unidentified;
  }

  get servicesNotReady(): number {
    return this.#options.clusterCache.services.values().filter((service) => readyCondition(service)?.status === 'False')
      .length;
  }

  /** Resolves when the term has ended and no write is in flight. */
  async run(): Promise<void> {
    const { clusterCache, leadership, resyncMs } = this.#options;
    // The last leader's records may be newer than our watch.
    await this.#context.writers.kube.reloadAdoptions().catch(() => undefined);
    const onService = (before: Service | undefined, after: Service | undefined): void => this.#onService(before, after);
    const onNode = (before: ClusterNode | undefined, after: ClusterNode | undefined): void =>
      this.#onNode(before, after);
    const onScope = (): void => this.#onScope();
    clusterCache.on('service', onService).on('node', onNode).on('scope', onScope);
    this.#onScope();
    this.#nodes.add(NODES);
    for (let tick = 1; !leadership.signal.aborted; tick++) {
      await pause(resyncMs, leadership.signal);
      if (!leadership.signal.aborted && this.#affordsDriftRepair(tick)) await this.resync();
    }
    clusterCache.off('service', onService).off('node', onNode).off('scope', onScope);
    await this.drained();
    this.#endpoints.dropAll();
  }

  async resync(): Promise<void> {
    const { refresher } = this.#context;
    // A balancer can carry our labels for a Service that shows no sign of us, so the list is read at least once.
    const balancers = refresher.cached.balancers === undefined || this.#concerned().length > 0;
    await refresher.renew({
      balancers,
      urgentServers: this.#reconciler.hasDegradedServices || this.#providerIds.unidentified > 0,
    });
    this.#nodes.add(NODES);
  }

  async drained(): Promise<void> {
    await this.#nodes.drained();
    await this.#reconciler.queue.drained();
  }

  #affordsDriftRepair(tick: number): boolean {
    const { remaining, limit } = this.#options.cloud.budget;
    const share = (remaining ?? limit) / limit;
    return share >= BUDGET_SHARES.slow || (share >= BUDGET_SHARES.stop && tick % 5 === 0);
  }

  #concerned(): Service[] {
    const { snapshot } = this.#reconciler;
    return this.#options.clusterCache.services.values().filter((service) => needsReconcile(service, snapshot));
  }

  #onScope(): void {
    const { clusterCache, policy, log } = this.#options;
    const hccm = clusterCache.hccmInstalls.find(({ runsBalancers }) => runsBalancers);
    if (policy.manage === 'all' && hccm) {
      const remedy = 'Set HCLOUD_LOAD_BALANCERS_ENABLED=false on it now';
      log.error(
        { hccm: hccm.workload },
        `--manage all is on while HCCM still runs its balancer controller: both will write to the same balancers. ${remedy}`,
      );
    }
    for (const service of this.#concerned()) this.#reconciler.queue.add(serviceKey(service));
  }

  #onService(before: Service | undefined, after: Service | undefined): void {
    const reconciler = this.#reconciler;
    if (before && before.metadata.uid !== after?.metadata.uid) {
      reconciler.forget(serviceKey(before));
      this.#events.forget(before.metadata.uid ?? '');
    }
    if (before && after && isDeepStrictEqual(specOf(before), specOf(after))) {
      reconciler.addAfterStatusConflict(serviceKey(after));
      return;
    }
    if (after) {
      const usesPrivate = (service?: Service): string | undefined =>
        service?.metadata.annotations?.[keyOf('use-private-ip')];
      if (usesPrivate(before) !== usesPrivate(after)) reconciler.resumeConversions(serviceKey(after));
      reconciler.queue.add(serviceKey(after));
    }
    for (const service of [before, after]) if (service?.spec.type === 'LoadBalancer') reconciler.addNeighbours(service);
  }

  #onNode(before: ClusterNode | undefined, after: ClusterNode | undefined): void {
    if (before && before.uid !== after?.uid) this.#events.forget(before.uid);
    if (after && this.#providerIds.noteChange(before, after)) this.#context.refresher.invalidateServers();
    this.#nodes.addAfter(NODES, NODE_BATCH_MS);
  }

  async #reconcileNodes(): Promise<void> {
    if (await this.#providerIds.run()) this.#providerIdRetries.succeed(0, false);
    else this.#nodes.addAfter(NODES, this.#providerIdRetries.fail());
    for (const service of this.#concerned()) this.#reconciler.addUnlessFailing(serviceKey(service));
  }
}

/** What cannot wait: all that its owner asks of a Service, and the finalizer without which its balancer is orphaned. */
function specOf(service: Service): unknown[] {
  const { uid, deletionTimestamp, labels, annotations } = service.metadata;
  return [uid, deletionTimestamp, labels, annotations, service.spec, hasFinalizer(service, FINALIZER)];
}
