import { errorMessage } from '../core/text.ts';
import { type Connection, connect } from '../kube/connect.ts';
import { UsageError } from '../runtime/usage-error.ts';
import type { ClusterSettings } from './config/cluster.ts';

/** Sends no request. */
export async function connectCluster({ kubeconfig, context }: ClusterSettings): Promise<Connection> {
  try {
    return await connect({ kubeconfig, context, env: process.env });
  } catch (error) {
    throw new UsageError(errorMessage(error));
  }
}
