import { driverFor } from '../driver.ts';
import type { Sandbox } from '../sandbox.ts';
import type { Machine } from './network.ts';
import type { NodePrograms } from './programs.ts';

const NAMESPACE = 'kube-system';
const ACCOUNT = 'kube-proxy';
const HEALTH_PORT = 10_256;
export const KUBE_PROXY_FLAGS = [
  '--proxy-mode=nftables',
  // Left to its defaults, kube-proxy changes these settings for the whole machine.
  '--conntrack-max-per-core=0',
  '--conntrack-tcp-timeout-established=0',
  '--conntrack-tcp-timeout-close-wait=0',
  '--oom-score-adj=0',
];

async function isProxying(address: string): Promise<boolean> {
  const reply = await fetch(`http://${address}:${HEALTH_PORT}/livez`, { signal: AbortSignal.timeout(5000) });
  // Until its first rules are written, the time of the last update is the year 1.
  return reply.ok && Date.parse((await reply.json()).lastUpdated) > 0;
}

/** Gives kube-proxy its account, and the path of a kubeconfig that reaches the API server at `server`. */
export async function kubeconfigOfKubeProxy(sandbox: Sandbox, server: string): Promise<string> {
  const { accepted } = driverFor(sandbox);
  const metadata = { name: ACCOUNT };
  await accepted('POST', `/api/v1/namespaces/${NAMESPACE}/serviceaccounts`, { metadata });
  await accepted('POST', '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings', {
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'system:node-proxier' },
    subjects: [{ kind: 'ServiceAccount', name: ACCOUNT, namespace: NAMESPACE }],
  });
  return sandbox.cluster.kubeconfigFor(NAMESPACE, ACCOUNT, { server });
}

/** Starts kube-proxy on the machine at `address`, and waits until it has written its rules. */
export function startKubeProxy(programs: NodePrograms, machine: Machine, address: string, flags: string[]) {
  const daemon = machine.start(programs.kubeProxy, [...KUBE_PROXY_FLAGS, ...flags]);
  return daemon.until(`kube-proxy at ${address}`, () => isProxying(address));
}
