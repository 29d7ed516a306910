import { errorMessage } from '../core/text.ts';
import { connect, type KubeConnection } from '../kube/connect.ts';
import { NoClusterError } from '../runtime/usage-error.ts';
import { type ClusterSettings, DEFAULT_NAMESPACE } from './config/policy.ts';

/**
 * Creates a client from the kubeconfig or the pod's ServiceAccount, and sends no request. `namespace` is where
 * hcloud-warden runs: the one that the settings give, else the pod's, else the default.
 */
export async function connectCluster(
  { kubeconfig, context, namespace }: ClusterSettings,
  timeoutMs?: number,
): Promise<KubeConnection & { readonly namespace: string }> {
  try {
    const connection = await connect({ kubeconfig, context, env: process.env, timeoutMs });
    return { ...connection, namespace: namespace ?? connection.podNamespace ?? DEFAULT_NAMESPACE };
  } catch (error) {
    throw new NoClusterError(errorMessage(error));
  }
}
