import type { Logger } from 'pino';
import { FINALIZER } from '../../core/api/names.ts';
import { servicePath } from '../../core/api/paths.ts';
import { hasFinalizer, serviceKey } from '../../core/api/service.ts';
import { errorMessage } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import type { ObjectMeta } from '../../kube/store.ts';
import type { ClusterCache } from '../../state/cluster-cache.ts';

/**
 * Kubernetes waits 5 s before it empties a deleted namespace, and then stops the pods before it deletes the Services. In
 * hcloud-warden's own namespace nobody would be left to clean up, so the leader deletes its Services there at once.
 */
export async function deleteServicesWithNamespace(
  { namespace, client, log }: { namespace: string; client: KubeClient; log: Logger },
  clusterCache: ClusterCache,
  signal: AbortSignal,
): Promise<void> {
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
