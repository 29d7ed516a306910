import pino from 'pino';
import { Controller } from '../../../src/controller/controller.ts';
import { planService } from '../../../src/core/plan/plan.ts';
import { isSettled } from '../../../src/core/plan/status.ts';
import { CloudClient } from '../../../src/hetzner/client.ts';
import { connect } from '../../../src/kube/connect.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { CachedRead } from '../../../src/state/cached-read.ts';
import { CloudCache, cachedCloud } from '../../../src/state/cloud-cache.ts';
import { ClusterCache } from '../../../src/state/cluster-cache.ts';
import { eventually, eventuallyPasses } from '../../sandbox/eventually.ts';

const POLICY = {
  enforcement: 'deny',
  manage: 'auto',
  clusterName: 'model',
  namespace: 'kube-system',
  nameTemplate: undefined,
  network: 'k8s',
  defaults: {},
};

/** The real controller in this process, with no webhook before it and none of its waits, so that a change costs little. */
export async function startController({ cluster, hetzner }, readyNodesOf) {
  const stop = new AbortController();
  const log = pino({ level: process.env.MODEL_LOG ?? 'silent' });
  const { client } = await connect({ kubeconfig: cluster.kubeconfig, env: {} });
  const cloud = new CloudClient({ endpoint: hetzner.endpoint, token: () => hetzner.token, version: 'test', log });
  const cloudCache = new CloudCache({ cloud, network: 'k8s', log });
  const lists = { balancers: 'listBalancers', servers: 'listServers', certificates: 'listCertificates' };
  for (const [part, list] of Object.entries(lists)) {
    cloudCache[part] = new CachedRead({ subject: part, read: () => cloud[list](), spacingMs: 0, log });
  }
  const clusterCache = new ClusterCache({ client, policy: POLICY, log });
  const watching = clusterCache.run(stop.signal);
  await clusterCache.whenSynced(stop.signal);
  const controller = new Controller({
    client,
    clusterCache,
    cloud,
    cloudCache,
    log,
    policy: POLICY,
    resyncMs: 3_600_000,
    leadership: { signal: stop.signal, assertLeading() {} },
    timings: {
      ...TIMINGS.controller,
      endpoints: { lingerMs: 0, burst: 1000, refillMs: 1 },
      disruptiveRejection: { ...TIMINGS.controller.disruptiveRejection, firstMs: 50 },
    },
    onReconcile() {},
  });
  const running = controller.run();

  async function resync() {
    await Promise.all(Object.keys(lists).map((part) => cloudCache[part].readAfter(performance.now())));
    await controller.resync();
    await controller.drained();
  }

  /** The plans that are not empty, by Service. */
  function pendingPlans() {
    const snapshot = clusterCache.snapshot(cachedCloud(cloudCache), readyNodesOf);
    const plans = clusterCache.services.values().map((service) => [service, planService(service, snapshot)]);
    return plans
      .filter(([service, plan]) => !isSettled(service, plan))
      .map(([{ metadata }, { steps, outcome }]) => ({ service: metadata.name, steps, outcome }));
  }

  /** Nodes and Services have separate watches, so each is told of a change before the next is made. */
  const seen = (informer, key, holds) => eventually(() => holds(informer.get(key)), { intervalMs: 2 });

  return {
    clusterCache,
    seen,
    resync,
    converge: () =>
      eventuallyPasses(
        async () => {
          await resync();
          const pending = pendingPlans();
          if (pending.length > 0) throw new Error(`No convergence: ${JSON.stringify(pending)}`);
        },
        { timeoutMs: 30_000, intervalMs: 20 },
      ),
    async stop() {
      stop.abort();
      await Promise.all([running, watching]);
      client.close();
    },
  };
}
