import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Controller } from '../../controller/controller.ts';
import { missingTokenReporter } from '../../controller/missing-token.ts';
import { FINALIZER, PRODUCT } from '../../core/api/names.ts';
import { hasFinalizer, serviceKey, servicePath } from '../../core/api/service.ts';
import { errorMessage } from '../../core/text.ts';
import { electionIdentity, type Leadership, runElection } from '../../kube/leader-election.ts';
import { isLeaseHeld } from '../../kube/lease-lock.ts';
import type { ObjectMeta } from '../../kube/store.ts';
import { pause } from '../../runtime/abort.ts';
import { LogOnce } from '../../runtime/log.ts';
import type { Timings } from '../../runtime/timings.ts';
import { ClusterCache, type ClusterParts } from '../../state/cluster-cache.ts';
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

export type ClusterRuntime = Awaited<ReturnType<typeof joinCluster>>;

export async function joinCluster(context: ServeContext, hetzner: HetznerClients | undefined) {
  const { settings, timings, metrics, log } = context;
  const { client, namespace } = await connectCluster(settings.cluster, timings.kube.requestMs);
  const { startRetryMs } = timings.lifecycle;
  const unnamed = { ...settings.policy, namespace };
  const policy = await retryUntilReachable(() => policyInCluster(client, unnamed), startRetryMs, log);
  const onRestart = metrics.countWatchRestarts;
  const clusterCache = new ClusterCache({ client, policy, log, timings: timings.informer, onRestart });
  const parts = { client, clusterCache, policy, log };

  const lead = async ({ cloud, cloudCache }: HetznerClients, leadership: Leadership): Promise<void> => {
    const controller = new Controller({
      ...parts,
      cloud,
      cloudCache,
      resyncMs: settings.resyncMs,
      leadership,
      onReconcile: (result) => metrics.reconciles.inc({ result }),
      timings: timings.controller,
    });
    metrics.controller = controller;
    void deleteServicesWithNamespace(parts, leadership.signal);
    await controller.run().finally(() => {
      metrics.controller = undefined;
    });
  };
  const campaign = async (signal: AbortSignal): Promise<void> => {
    // A replica without synced caches or a Hetzner token stays out of the leader election, so that it cannot hold the
    // Lease while another replica could do the work.
    await clusterCache.whenSynced(signal).catch(() => undefined);
    const lease = { client, namespace, name: PRODUCT };
    const reportMissingToken = missingTokenReporter(parts, () => isLeaseHeld(lease));
    while (!signal.aborted && !hetzner?.token.current()) {
      await reportMissingToken();
      await pause(startRetryMs, signal);
    }
    if (signal.aborted || !hetzner) return;
    await runElection({
      ...lease,
      identity: electionIdentity(),
      log,
      signal,
      onChange: (leading) => metrics.leader.set(Number(leading)),
      timings: timings.election,
      lead: (leadership) => lead(hetzner, leadership),
    });
  };
  /** Runs the watches, and the controller while this replica leads. Resolves once the Lease has been released. */
  const run = (signal: AbortSignal): Promise<unknown> => Promise.all([clusterCache.run(signal), campaign(signal)]);
  return { policy, client, clusterCache, run };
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
async function deleteServicesWithNamespace(parts: ClusterParts, signal: AbortSignal): Promise<void> {
  const { client, clusterCache, log } = parts;
  const { namespace } = parts.policy;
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
