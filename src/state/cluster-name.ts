import type { Policy } from '../core/api/policy.ts';
import type { KubeClient } from '../kube/client.ts';

/** Returns the policy with a cluster name. Without --cluster-name, that is the UID of the namespace kube-system. */
export async function policyInCluster(client: KubeClient, policy: Policy): Promise<Policy> {
  if (policy.clusterName !== undefined) return policy;
  const system = await client.get<{ metadata: { uid: string } }>('/api/v1/namespaces/kube-system');
  if (!system) throw new Error('The namespace kube-system, whose UID names the cluster, does not exist');
  return { ...policy, clusterName: system.metadata.uid };
}
