import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Controller } from '../../controller/controller.ts';
import { MissingTokenReporter } from '../../controller/missing-token.ts';
import { FINALIZER, PRODUCT } from '../../core/api/names.ts';
import { servicePath } from '../../core/api/paths.ts';
import type { Policy } from '../../core/api/policy.ts';
import { hasFinalizer, serviceKey } from '../../core/api/service.ts';
import { errorMessage } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import { electionIdentity, type Leadership, runElection } from '../../kube/leader-election.ts';
import { isLeaseHeld } from '../../kube/lease-lock.ts';
import type { ObjectMeta } from '../../kube/store.ts';
import { pause } from '../../runtime/abort.ts';
import { LogOnce } from '../../runtime/log.ts';
import type { Timings } from '../../runtime/timings.ts';
import { ClusterCache } from '../../state/cluster-cache.ts';
import { policyInCluster } from '../../state/cluster-name.ts';
import type { ServeSettings } from '../config/serve.ts';
import { connectCluster } from '../connect.ts';
import type { HetznerClients } from '../connect-hetzner.ts';
import type { Metrics } from './metrics.ts';

/** What each part of a replica is started with. */
export interface ServeContext {
  readonly settings: ServeSettings;
  readonly timings: Timings;
  readonly metrics: Metrics;
  readonly log: Logger;
}

export interface ClusterRuntime {
  readonly policy: Policy;
  readonly client: KubeClient;
  readonly clusterCache: ClusterCache;
  /** Runs the watches, and the controller while this replica leads. Resolves once the Lease has been released. */
  run(signal: AbortSignal): Promise<void>;
}

export async function joinCluster(context: ServeContext, hetzner: HetznerClients | undefined): Promise<ClusterRuntime> {
  const { settings, timings, metrics, log } = context;
  const { client, namespace } = await connectCluster(settings.cluster, timings.kube.requestMs);
  const { startRetryMs } = timings.lifecycle;
  const unnamed = { ...settings.policy, namespace };
  const policy = await retryUntilReachable(() => policyInCluster(client, unnamed), startRetryMs, log);
  const clusterCache = new ClusterCache({
    client,
    policy,
    log,
    timings: timings.informer,
    onRestart: (resource, count) => metrics.watchRestarts.inc({ resource }, count),
  });

  const lead = async ({ cloud, cloudCache }: HetznerClients, leadership: Leadership): Promise<void> => {
    const onReconcile = (result: string): void => metrics.reconciles.inc({ result });
    const controller = new Controller({
      client,
      clusterCache,
      cloud,
      cloudCache,
      policy,
      resyncMs: settings.resyncMs,
      leadership,
      log,
      onReconcile,
      timings: timings.controller,
    });
    metrics.trackController(controller);
    void deleteServicesWithNamespace({ namespace, client, log }, clusterCache, leadership.signal);
    await controller.run().finally(() => metrics.trackController(undefined));
  };
  const campaign = async (signal: AbortSignal): Promise<void> => {
    // A replica without synced caches or a Hetzner token stays out of the leader election, so that it cannot hold the
    // Lease while another replica could do the work.
    await clusterCache.whenSynced(signal).catch(() => undefined);
    const lease = { client, namespace, name: PRODUCT };
    const hasLeader = (): Promise<boolean> => isLeaseHeld(lease);
    const missingToken = new MissingTokenReporter({ client, clusterCache, policy, hasLeader, log });
    while (!signal.aborted && !hetzner?.token.current()) {
      await missingToken.report();
      await pause(startRetryMs, signal);
    }
    if (signal.aborted || !hetzner) return;
    const onChange = (leading: boolean): void => metrics.leader.set(Number(leading));
    await runElection({
      ...lease,
      identity: electionIdentity(),
      log,
      signal,
      onChange,
      timings: timings.election,
      lead: (leadership) => lead(hetzner, leadership),
    });
  };
  return {
    policy,
    client,
    clusterCache,
    run: async (signal) => {
      await Promise.all([clusterCache.run(signal), campaign(signal)]);
    },
  };
}

/** Retries until the API server answers. If it is down at start-up, the probes report that better than a crash loop. */
async function retryUntilReachable<T>(request: () => Promise<T>, retryMs: number, log: Logger): Promise<T> {
  for (const logOnce = new LogOnce(); ; await sleep(retryMs)) {
    try {
      return await request();
    } catch (cause) {
      const error = errorMessage(cause);
      if (logOnce.shouldLog(error)) log.warn({ error }, 'Cannot reach the Kubernetes API; retrying');
    }
  }
}

/**
 * Kubernetes waits 5 s before it empties a deleted namespace, and then stops the pods before it deletes the Services. In
 * hcloud-warden's own namespace nobody would be left to clean up, so the leader deletes its Services there at once.
 */
async function deleteServicesWithNamespace(
  { namespace, client, log }: { namespace: string; client: KubeClient; log: Logger },
  clusterCache: ClusterCache,
  signal: AbortSignal,
): Promise<void> {
  if (namespace === 'kube-system') return;
  const deleteServices = (): void => {
    for (const service of clusterCache.services.values()) {
      if (service.metadata.namespace !== namespace || !hasFinalizer(service, FINALIZER)) continue;
      const serviceLog = log.child({ service: serviceKey(service) });
      client.delete(servicePath(service), signal).then(
        () => serviceLog.info('Deleted the Service, because its namespace is being deleted'),
        (error) => serviceLog.warn({ error: errorMessage(error) }, 'Cannot delete the Service ahead of its namespace'),
      );
    }
  };
  const own = { path: '/api/v1/namespaces', resource: 'namespaces', fieldSelector: `metadata.name=${namespace}` };
  const transform = ({ metadata }: { metadata: ObjectMeta }): string | undefined => metadata.deletionTimestamp;
  await clusterCache.informer({ ...own, transform }, (_, deletedAt) => deletedAt && deleteServices()).run(signal);
}
