import { isDeepStrictEqual } from 'node:util';
import { keyOf } from '../core/annotations/table.ts';
import { FINALIZER } from '../core/api/names.ts';
import type { ClusterNode } from '../core/api/node.ts';
import {
  hasFinalizer,
  hasLocalPolicy,
  healthyCondition,
  readyCondition,
  type Service,
  serviceKey,
} from '../core/api/service.ts';
import { needsReconcile } from '../core/plan/plan.ts';
import { competesWithHccm, hccmStateOf } from '../core/snapshot/hccm.ts';
import { replacedKeyOf } from '../core/snapshot/owner-index.ts';
import type { EndpointState } from '../core/snapshot/snapshot.ts';
import type { CloudClient } from '../hetzner/client.ts';
import { BUDGET_SHARES, PRIORITY, type Priority } from '../hetzner/rate-limit.ts';
import { EventRecorder } from '../kube/events.ts';
import type { Leadership } from '../kube/leader-election.ts';
import { pause } from '../runtime/abort.ts';
import { Retries } from '../runtime/backoff.ts';
import type { ControllerTimings } from '../runtime/timings.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import { type CloudCache, cachedCloud } from '../state/cloud-cache.ts';
import type { ClusterParts } from '../state/cluster-cache.ts';
import { BalancerLocks } from './balancer-locks.ts';
import { type ServedCertificate, servedCertificates } from './certificates.ts';
import { EndpointWatcher } from './endpoints.ts';
import { HccmWatch, servicesOfHccm } from './hccm-watch.ts';
import type { TargetCount } from './health.ts';
import { KubeWriter } from './kube-writer.ts';
import { ProviderIdReconciler } from './provider-ids.ts';
import { Reconcile, type ReconcileContext } from './reconcile.ts';
import { RecordKeeper } from './records.ts';
import { CacheRefresher } from './refresh.ts';
import { SecondWriterCheck } from './second-writer.ts';
import { ServiceState } from './service-state.ts';
import { StatusWriter } from './status.ts';

interface ControllerOptions extends ClusterParts {
  readonly cloud: CloudClient;
  readonly cloudCache: CloudCache;
  readonly resyncMs: number;
  readonly timings: ControllerTimings;
  readonly leadership: Leadership;
  readonly onReconcile: (outcome: 'converged' | 'changed' | 'failed') => void;
}

/** Reconciles mostly wait for Hetzner's actions, and those that wait together share their polls and their lists. */
const CONCURRENCY = 125;
/** Nodes tend to change in groups, so the changes within this time are handled together. */
const NODE_BATCH_MS = 50;
/** The Services follow the lookups of the Nodes' servers, but wait for those only this long, since Robot may hang. */
const LOOKUP_WAIT_MS = 1000;
/** The keys of the Node queue. All Nodes are reconciled in one run, and then every Service is queued. */
const ALL_NODES = 'nodes';
const ALL_SERVICES = 'services';

/** The leader's work for as long as it holds the Lease. Turns watch events into queue keys, and results into requeues. */
export class Controller {
  readonly #options: ControllerOptions;
  readonly #context: ReconcileContext;
  readonly #events: EventRecorder;
  readonly #serviceQueue: WorkQueue;
  readonly #states = new Map<string, ServiceState>();
  readonly #nodeQueue: WorkQueue;
  readonly #nodeRetries: Retries;
  readonly #providerIds: ProviderIdReconciler;
  readonly #records: RecordKeeper;
  readonly #endpoints: EndpointWatcher;
  readonly #hccmWatch: HccmWatch;

  constructor(options: ControllerOptions) {
    const { clusterCache, cloudCache, policy, timings, leadership, log } = options;
    const { signal } = leadership;
    const assertMayWrite = (): void => leadership.assertLeading();
    const client = options.client.guarded(assertMayWrite);
    const events = new EventRecorder(client, log);
    const kube = new KubeWriter(client, clusterCache, policy.namespace);
    this.#endpoints = new EndpointWatcher({ clusterCache, signal, onChange: (key) => this.#onEndpoints(key) });
    const endpoints: EndpointState = {
      endpointsOf: this.#endpoints.endpointsOf,
      endpointNodes: (service) => this.#states.get(serviceKey(service))?.endpoints?.nodes,
    };

    this.#options = options;
    this.#events = events;
    this.#hccmWatch = new HccmWatch(events);
    this.#serviceQueue = new WorkQueue({ concurrency: CONCURRENCY, signal, work: this.#reconcileService.bind(this) });
    this.#nodeQueue = new WorkQueue({ concurrency: 2, signal, work: this.#followNodes.bind(this) });
    this.#nodeRetries = new Retries(timings.failure);
    this.#providerIds = new ProviderIdReconciler({ client, clusterCache, cloudCache, policy, events, log, signal });
    this.#context = {
      cloud: options.cloud.writer({ signal, assertMayWrite }),
      kube,
      cloudCache,
      tlsSecrets: clusterCache.tlsSecrets,
      namespace: policy.namespace,
      signal,
      log,
      timings,
      refresher: new CacheRefresher(cloudCache, options.resyncMs, signal, options.cloud.token, timings.health),
      statusWriter: new StatusWriter(kube, events, log),
      locks: new BalancerLocks(),
      secondWriter: new SecondWriterCheck({ client, clusterCache, timings, log, onChange: () => this.#enqueueAll() }),
      serviceAt: (key) => clusterCache.services.get(key),
      budgetShare: () => (options.cloud.budget.remaining ?? options.cloud.budget.limit) / options.cloud.budget.limit,
      snapshot: () => clusterCache.snapshot(cachedCloud(cloudCache), endpoints),
    };
    this.#records = new RecordKeeper(this.#context, clusterCache);
  }

  get orphans(): number {
    return this.#records.orphans;
  }

  get seesSecondWriter(): boolean {
    return this.#context.secondWriter.result === 'found';
  }

  get nodesUnidentified(): number {
    return this.#providerIds.unidentified;
  }

  get servicesNotReady(): number {
    const conditions = this.#options.clusterCache.services.values().map(readyCondition);
    return conditions.filter((ready) => ready?.status === 'False' && ready.reason !== 'WaitingToReplace').length;
  }

  /** How many Services have listeners whose health is unknown. */
  get servicesUnverified(): number {
    const conditions = this.#options.clusterCache.services.values().map(healthyCondition);
    return conditions.filter((condition) => condition?.status === 'Unknown' && condition.reason !== 'NotChecked')
      .length;
  }

  get targetCounts(): readonly TargetCount[] {
    return [...this.#states.values(), this.#hccmWatch].flatMap(({ targetCounts }) => targetCounts);
  }

  get servedCertificates(): readonly ServedCertificate[] {
    return servedCertificates(this.#options.clusterCache.services.values(), this.#context.snapshot());
  }

  /** Resolves when the leadership has ended and no write is in flight. */
  async run(): Promise<void> {
    const { clusterCache, leadership, resyncMs } = this.#options;
    // The last leader may have written records that this replica's watch has not delivered yet.
    await this.#context.kube.reloadRecords().catch(() => undefined);
    await this.#endpoints.start();
    const onService = this.#onService.bind(this);
    const onNode = this.#onNode.bind(this);
    const onScope = this.#onScope.bind(this);
    const onTlsSecret = (key: string): void => this.#enqueue(key);
    clusterCache.on('service', onService).on('node', onNode).on('scope', onScope).on('tlsSecret', onTlsSecret);
    clusterCache.on('records', this.#records.onRecords);
    this.#records.schedule();
    this.#onScope();
    this.#nodeQueue.add(ALL_NODES, PRIORITY.change);
    for (let tick = 1; !leadership.signal.aborted; tick++) {
      await pause(resyncMs, leadership.signal);
      if (leadership.signal.aborted) break;
      if (this.#canAffordResync(tick)) await this.resync();
      else if (this.#context.refresher.isListTooOld) {
        this.#reportOnHccm();
        // These reconciles plan from the cache, and tell each Service that it cannot be verified.
        for (const key of this.#keysToReconcile()) this.#enqueueUnlessFailing(key, 'drift');
      }
    }
    clusterCache.off('service', onService).off('node', onNode).off('scope', onScope).off('tlsSecret', onTlsSecret);
    clusterCache.off('records', this.#records.onRecords);
    await this.drained();
    clusterCache.tlsSecrets.clear();
  }

  /** Repairs drift: reads the Hetzner lists that are due, then reconciles the Nodes and after them every Service. */
  async resync(): Promise<void> {
    // The balancers are read at least once, since only their labels may show that a Service was managed before.
    const hasRecords = this.#records.needsBalancers(this.#context.snapshot());
    const balancers =
      this.#options.cloudCache.balancers.current === undefined || hasRecords || this.#keysToReconcile().length > 0;
    const hasDegradedService = [...this.#states.values()].some(({ isDegraded }) => isDegraded);
    await this.#context.refresher.resync({
      balancers,
      health: servicesOfHccm(this.#options.clusterCache.services.values(), this.#context.snapshot()).length > 0,
      certificates: this.#hccmWatch.hasErrors,
      urgentServers: hasDegradedService || this.nodesUnidentified > 0,
    });
    this.#reportOnHccm();
    this.#records.schedule();
    this.#nodeQueue.add(ALL_NODES, PRIORITY.drift);
    this.#nodeQueue.addAfter(ALL_SERVICES, LOOKUP_WAIT_MS, PRIORITY.drift);
  }

  /** Resolves when no reconcile runs or waits. */
  async drained(): Promise<void> {
    await this.#records.drained();
    await this.#nodeQueue.drained();
    await this.#serviceQueue.drained();
  }

  #reportOnHccm(): void {
    const { refresher, snapshot } = this.#context;
    this.#hccmWatch.report(this.#options.clusterCache.services.values(), snapshot(), refresher.obstacle === undefined);
  }

  async #reconcileService(key: string, priority: Priority): Promise<void> {
    const service = this.#context.serviceAt(key);
    if (!service || !needsReconcile(service, this.#context.snapshot())) return this.#forget(key);
    const state = this.#states.get(key) ?? new ServiceState(this.#options.timings);
    this.#states.set(key, state);
    const reconcile = new Reconcile(service, state, priority, this.#context);
    const { outcome, requeueAfterMs, alsoEnqueue = [] } = await reconcile.run();
    if (outcome) this.#options.onReconcile(outcome);
    if (requeueAfterMs !== undefined)
      this.#enqueue(key, state.recheck ? 'change' : triggerOf(priority), requeueAfterMs);
    for (const other of alsoEnqueue) this.#enqueue(other, triggerOf(priority));
  }

  async #followNodes(key: string, priority: Priority): Promise<void> {
    if (key === ALL_SERVICES) {
      for (const each of this.#keysToReconcile()) this.#enqueueUnlessFailing(each, triggerOf(priority));
      return;
    }
    if (await this.#providerIds.run()) this.#nodeRetries.succeed();
    else this.#nodeQueue.addAfter(ALL_NODES, this.#nodeRetries.fail(), priority);
    this.#nodeQueue.add(ALL_SERVICES, priority);
  }

  #enqueue(key: string, trigger: Trigger = 'change', delayMs?: number): void {
    const state = this.#states.get(key);
    if (state && delayMs === undefined) state.triggers++;
    const priority = priorityOf(this.#options.clusterCache.services.get(key), trigger);
    if (delayMs === undefined) this.#serviceQueue.add(key, priority);
    else this.#serviceQueue.addAfter(key, delayMs, priority);
  }

  /** A Service whose last reconcile failed is left to its own backoff. */
  #enqueueUnlessFailing(key: string, trigger: Trigger): void {
    if (!this.#states.get(key)?.failures.isFailing) this.#enqueue(key, trigger);
  }

  #onService(before: Service | undefined, after: Service | undefined): void {
    if (before && before.metadata.uid !== after?.metadata.uid) {
      // A Service that went without its cleanup may have left an orphan.
      if (this.#states.has(serviceKey(before))) this.#records.schedule();
      this.#forget(serviceKey(before));
      this.#events.forget(before.metadata.uid ?? '');
    }
    if (after) {
      const key = serviceKey(after);
      const state = this.#states.get(key);
      if (!isUrgentChange(before, after)) {
        // Another controller may be overwriting the status, and answering at once would start a fight with it.
        this.#enqueue(key, 'drift', state?.statusConflictDelayMs ?? 0);
        return;
      }
      if (state) state.isEdited = true;
      // The edit may have mended the Service.
      if (state && healthyCondition(after)?.status === 'False') state.disturbedAt = performance.now();
      if (usePrivateIpOf(before) !== usePrivateIpOf(after)) state?.resetConversions();
      this.#enqueue(key);
      // kube-proxy needs the same time for a new successor as for its new pods.
      if (!before && replacedKeyOf(after)) this.#onEndpoints(key);
    }
    for (const service of [before, after]) {
      if (service?.spec.type === 'LoadBalancer') this.#enqueueRelated(service);
    }
  }

  #onEndpoints(key: string): void {
    const service = this.#context.serviceAt(key);
    const partners = service ? this.#context.snapshot().owners.partnersOf(service) : [];
    // A holder that leaves waits for its successor's pods.
    for (const each of [key, ...partners.map(serviceKey)]) {
      const state = this.#states.get(each);
      if (state) state.disturbedAt = state.podsChangedAt = performance.now();
      this.#enqueue(each);
    }
    // The holder of a shared balancer chooses the targets for its guests' pods too.
    if (service && hasLocalPolicy(service)) this.#enqueueRelated(service);
  }

  #enqueueRelated(service: Service): void {
    for (const other of this.#context.snapshot().owners.relatedServicesOf(service)) this.#enqueue(serviceKey(other));
  }

  #onNode(before: ClusterNode | undefined, after: ClusterNode | undefined): void {
    if (before && before.uid !== after?.uid) this.#events.forget(before.uid);
    if (before && before.notReady !== after?.notReady)
      for (const state of this.#states.values()) state.disturbedAt = performance.now();
    if (after && this.#providerIds.noteChange(before, after)) this.#context.refresher.invalidateServers();
    this.#nodeQueue.addAfter(ALL_NODES, NODE_BATCH_MS, PRIORITY.change);
    this.#nodeQueue.addAfter(ALL_SERVICES, LOOKUP_WAIT_MS, PRIORITY.change);
  }

  /** Called when HCCM or a namespace's ignore label changes, which may change who manages any Service. */
  #onScope(): void {
    const { clusterCache, policy, log } = this.#options;
    const installs = clusterCache.hccmInstalls;
    if (competesWithHccm(policy, hccmStateOf(installs))) {
      log.error(
        { hccm: installs.find(({ runsBalancers }) => runsBalancers)?.workload },
        '--manage all is on while HCCM still runs its balancer controller: both will write to the same balancers. Set HCLOUD_LOAD_BALANCERS_ENABLED=false on it now',
      );
    }
    this.#enqueueAll();
  }

  #enqueueAll(): void {
    for (const key of this.#keysToReconcile()) this.#enqueue(key);
  }

  #keysToReconcile(): string[] {
    const snapshot = this.#context.snapshot();
    const services = this.#options.clusterCache.services.values();
    return services.filter((service) => needsReconcile(service, snapshot)).map(serviceKey);
  }

  #forget(key: string): void {
    this.#states.delete(key);
    this.#context.tlsSecrets.unfollow(key);
  }

  /** When the project's request budget runs low, only every fifth resync runs. When it is nearly spent, none does. */
  #canAffordResync(tick: number): boolean {
    const share = this.#context.budgetShare();
    return share >= BUDGET_SHARES.slow || (share >= BUDGET_SHARES.stop && tick % 5 === 0);
  }
}

function usePrivateIpOf(service: Service | undefined): string | undefined {
  return service?.metadata.annotations?.[keyOf('use-private-ip')];
}

/** Why a Service is reconciled: something has changed in the cluster, or it is only checked for drift. */
type Trigger = 'change' | 'drift';

/** Says how urgent a Service's reconcile is, in the queue and in the line for the request budget. */
export function priorityOf(service: Service | undefined, trigger: Trigger): Priority {
  if (!service || service.metadata.deletionTimestamp !== undefined) return PRIORITY.change;
  if (healthyCondition(service)?.status === 'False') return PRIORITY.noHealthyTarget;
  // A Service that is not ready is as much without a balancer as a new one.
  return readyCondition(service)?.status === 'True' ? PRIORITY[trigger] : PRIORITY.newService;
}

/** The trigger of the work that follows from work of this priority. */
function triggerOf(priority: Priority): Trigger {
  return priority === PRIORITY.drift ? 'drift' : 'change';
}

/**
 * Whether a field has changed that is reconciled at once: one that says what the user asks for, or the finalizer,
 * without which a deletion would skip the cleanup.
 */
function isUrgentChange(before: Service | undefined, after: Service): boolean {
  return !before || !isDeepStrictEqual(urgentFieldsOf(before), urgentFieldsOf(after));
}

function urgentFieldsOf(service: Service): unknown[] {
  const { uid, deletionTimestamp, labels, annotations } = service.metadata;
  return [uid, deletionTimestamp, labels, annotations, service.spec, hasFinalizer(service, FINALIZER)];
}
