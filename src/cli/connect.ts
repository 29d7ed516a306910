import { errorMessage } from '../core/text.ts';
import { connect, type KubeConnection } from '../kube/connect.ts';
import { UsageError } from '../runtime/usage-error.ts';
import type { ClusterSettings } from './config/cluster.ts';

/** Creates a client from the kubeconfig or the pod's ServiceAccount. It sends no request. */
export async function connectCluster(
  { kubeconfig, context }: ClusterSettings,
  timeoutMs?: number,
): Promise<KubeConnection> {
  try {
    return await connect({ kubeconfig, context, env: process.env, timeoutMs });
  } catch (error) {
    throw new UsageError(errorMessage(error));
  }
}
