import pino from 'pino';
import { Controller } from '../../src/controller/controller.ts';
import { CloudClient } from '../../src/hetzner/client.ts';
import { connect } from '../../src/kube/connect.ts';
import { TIMINGS } from '../../src/runtime/timings.ts';
import { CloudCache } from '../../src/state/cloud-cache.ts';
import { ClusterCache } from '../../src/state/cluster-cache.ts';

const POLICY = {
  enforcement: 'deny',
  writeProviderIds: true,
  manage: 'auto',
  clusterName: 'model',
  namespace: 'kube-system',
  network: 'k8s',
  defaults: {},
};
const SOON = { firstMs: 10, longestMs: 200 };
const CONTROLLER_TIMINGS = {
  ...TIMINGS.controller,
  failure: SOON,
  rejection: { ...SOON, firstMs: 50 },
  disruptiveRejection: { ...SOON, firstMs: 50 },
  unansweredMs: 400,
  // The simulator runs no checks here, so the wait for a result after a change can only run out.
  health: { ...TIMINGS.controller.health, secondMs: 1, shortestPollMs: 200, allServices: { burst: 200, refillMs: 1 } },
  endpoints: { lingerMs: 0, burst: 1000, removalBurst: 1000, refillMs: 1 },
};

/**
 * Runs the real controller in this process. There is no webhook, no leader election and no resync, and most waits are left
 * out, so that a start costs little. `stop` ends the leadership at once, and abandons the requests in flight.
 */
export async function startController({ hetzner }, options: { kubeconfig: string; policy: object }) {
  const log = pino({ level: 'silent' });
  const policy = { ...POLICY, ...options.policy };
  const stopping = new AbortController();
  const { signal } = stopping;
  const { client } = await connect({ kubeconfig: options.kubeconfig, env: {} });
  const cloud = new CloudClient({
    endpoint: hetzner.endpoint,
    token: () => hetzner.token,
    version: 'test',
    log,
    timings: { retry: SOON, rateLimitPause: SOON },
  });
  const timings = { spacingMs: 0, serverSpacingMs: 0, failurePause: SOON };
  const cloudCache = new CloudCache({ cloud, network: 'k8s', log, timings, signal });
  const clusterCache = new ClusterCache({ client, policy, log, timings: { retry: { ...SOON, firstMs: 30 } } });
  const watching = clusterCache.run(signal);
  await clusterCache.whenSynced(signal);
  const running = new Controller({
    ...{ client, clusterCache, cloud, cloudCache, log, policy },
    resyncMs: 3_600_000,
    leadership: { signal, assertLeading: () => signal.throwIfAborted() },
    timings: CONTROLLER_TIMINGS,
    onReconcile() {},
  }).run();

  async function stop() {
    stopping.abort();
    await Promise.all([running, watching]);
    client.close();
  }
  return { stop };
}
