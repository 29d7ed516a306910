import type { Api } from './api-client.ts';

/** Reports that every replica of a Deployment is new and ready, which is what `helm --wait` waits for. */
export async function reportRolledOut(api: Api, { metadata, spec: { replicas }, status }): Promise<void> {
  if (status.observedGeneration === metadata.generation) return;
  const counts = { replicas, updatedReplicas: replicas, readyReplicas: replicas, availableReplicas: replicas };
  const conditions = [
    { type: 'Available', status: 'True' },
    { type: 'Progressing', status: 'True', reason: 'NewReplicaSetAvailable' },
  ];
  const path = `/apis/apps/v1/namespaces/${metadata.namespace}/deployments/${metadata.name}/status`;
  await api('PATCH', path, { status: { ...counts, conditions, observedGeneration: metadata.generation } });
}
