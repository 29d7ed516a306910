import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from './cluster.ts';
import { type Front, isReady } from './front.ts';
import { loadBalancerService } from './objects.ts';
import { freePort } from './ports.ts';
import { type Daemon, type Environment, startDaemon } from './processes.ts';
import { PRODUCT } from './product.ts';
import { type ReplicaTimings, timingsEnvironment } from './timings.ts';

export const WARDEN_NAMESPACE = 'kube-system';
export const WARDEN_NAME = 'hcloud-warden';
export const WARDEN_LEASE = `/apis/coordination.k8s.io/v1/namespaces/${WARDEN_NAMESPACE}/leases/${WARDEN_NAME}`;
/** The chart's ServiceAccount, as `cluster.writesBy` and `as` name it. */
export const WARDEN_USER = `system:serviceaccount:${WARDEN_NAMESPACE}:${WARDEN_NAME}`;

export interface WardenOptions {
  /** Further arguments of `serve`, which win over the sandbox's own. */
  args?: string[];
  /** Added to the simulator's variables; `undefined` removes one. */
  env?: Environment;
  nodeArgs?: string[];
  /** The namespace of a release that the caller has installed. By default the sandbox's own release is used. */
  namespace?: string;
  /** Has an effect only in a run with short timings. */
  timings?: ReplicaTimings;
  /** By default, waits until the replica is ready and the API server reaches the webhooks. `'ready'` skips the second. */
  wait?: boolean | 'ready';
}

/** A running replica. */
export interface Warden extends Daemon {
  port: number;
  metricsPort: number;
  /** The text of `/metrics`. */
  metrics(): Promise<string>;
}

const PRE_STOP_MS = 250;

export async function startReplica(cluster: Cluster, front: Front, options: WardenOptions): Promise<Warden> {
  const { args = [], env, nodeArgs = [], namespace = WARDEN_NAMESPACE, timings, wait = true } = options;
  const replica = { port: await freePort(), metricsPort: await freePort() };
  const flags = {
    '--host': '127.0.0.1',
    '--port': String(replica.port),
    '--metrics-port': String(replica.metricsPort),
    '--kubeconfig': await cluster.kubeconfigFor(namespace, WARDEN_NAME),
    '--namespace': namespace,
  };
  const command = [...nodeArgs, PRODUCT, 'serve', ...Object.entries(flags).flat(), ...args];
  const daemon = startDaemon(process.execPath, command, {
    env: { ...timingsEnvironment(timings), ...env },
    cwd: cluster.folder,
  });
  front.replicas.add(replica);
  void daemon.exited.then(() => front.replicas.delete(replica));

  if (wait) await daemon.until('hcloud-warden to be ready', () => isReady(replica));
  if (wait === true) await daemon.until('the API server to reach the webhooks', () => webhooksAnswer(cluster));

  return {
    ...daemon,
    ...replica,
    metrics: async () => (await fetch(`http://127.0.0.1:${replica.metricsPort}/metrics`)).text(),
    async stop() {
      // As with a pod, the endpoint is removed first, and the chart's preStop hook delays SIGTERM.
      if (front.replicas.delete(replica) && front.replicas.size > 0) await sleep(PRE_STOP_MS);
      return daemon.stop();
    },
  };
}

/** Sends a dry run that draws a denial or a warning under every setting. It counts in the admission metrics. */
export async function webhooksAnswer(cluster: Cluster): Promise<true> {
  const probe = loadBalancerService('sandbox-probe', { 'sandbox-probe': 'true' });
  const { status, body, warnings } = await cluster.api('POST', '/api/v1/namespaces/default/services?dryRun=All', probe);
  if (warnings.length > 0 || body.message?.includes('denied the request')) return true;
  throw new Error(`a probe Service got ${status}: ${body.message ?? 'no webhook was called'}`);
}
