import { annotationText } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { updateBalancer, updateCertificate } from '../../core/api/hetzner-writes.ts';
import { serviceUidsOn } from '../../core/api/labels.ts';
import { ADOPTIONS_CONFIG_MAP, BALANCERS_CONFIG_MAP, FINALIZER } from '../../core/api/names.ts';
import { adoptionsPath, recordsPath } from '../../core/api/records.ts';
import { hasFinalizer, type Service, serviceKey, servicePath } from '../../core/api/service.ts';
import { hasOwnDistribution } from '../../core/desired/pods.ts';
import {
  type CloudResource,
  describeResource,
  isCertificate,
  labelsAfterRelease,
} from '../../core/ownership/creator.ts';
import { diffStatus, statusPatch } from '../../core/plan/status/diff.ts';
import { distributionPatch } from '../../core/plan/steps/kubernetes.ts';
import { errorMessage } from '../../core/text.ts';
import type { CloudWriter } from '../../hetzner/writer.ts';
import type { KubeClient } from '../../kube/client.ts';
import { hasStatus } from '../../kube/error.ts';
import { hasManagedCondition, type ManagedResources } from './managed-resources.ts';

/** Removes as much as it can. It continues after a failed write, and returns one line for each failure. */
export async function remove(
  resources: ManagedResources,
  client: KubeClient,
  namespace: string,
  cloud: CloudWriter | undefined,
): Promise<string[]> {
  const failures: string[] = [];
  const tryWrite = (subject: string, work: Promise<unknown> | undefined): Promise<boolean> =>
    Promise.resolve(work).then(
      () => true,
      (error: unknown) => {
        failures.push(`${subject}: ${errorMessage(error)}`);
        return false;
      },
    );

  // Nothing is removed until the records can bring it back.
  if (!(await tryWrite(`ConfigMap ${BALANCERS_CONFIG_MAP}`, writeRecords(client, namespace, resources.records))))
    return failures;

  // The labels go first. If that fails, the Service and the record are kept, so that a second run finds the labels.
  const stillLabelled: CloudResource[] = [];
  for (const each of resources.labelled) {
    const update = isCertificate(each) ? updateCertificate : updateBalancer;
    const write = cloud?.send(update(each.id, { labels: labelsAfterRelease(each) }));
    if (!(await tryWrite(describeResource(each), write))) stillLabelled.push(each);
  }
  if (resources.adoptions) {
    const ids = [...resources.adoptions.keys()];
    const releasedIds = ids.filter((id) => !stillLabelled.some((each) => !isCertificate(each) && each.id === id));
    const path = adoptionsPath(namespace);
    const data = Object.fromEntries(releasedIds.map((id) => [id, null]));
    const isEmptied = releasedIds.length === ids.length && !resources.keepsAdoptions;
    const write = isEmptied ? client.delete(path) : client.mergePatch(path, { data });
    await tryWrite(`ConfigMap ${ADOPTIONS_CONFIG_MAP}`, write);
  }
  for (const service of resources.services) {
    const subject = `Service ${serviceKey(service)}`;
    const blocker = stillLabelled.find((each) => serviceUidsOn(each).includes(service.metadata.uid ?? ''));
    if (blocker)
      failures.push(
        `${subject}: not released, because the labels could not be removed from its ${describeResource(blocker)}`,
      );
    else await tryWrite(subject, finalize(client, service));
  }
  return failures;
}

async function writeRecords(client: KubeClient, namespace: string, data: ManagedResources['records']): Promise<void> {
  if (Object.keys(data).length === 0) return;
  const path = recordsPath(namespace);
  if (!(await client.get(path)))
    await client.apply(path, { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: BALANCERS_CONFIG_MAP } });
  await client.mergePatch(path, { data });
}

/** Each patch names only hcloud-warden's own entry, so it cannot conflict with another controller's write. */
async function finalize(client: KubeClient, service: Service): Promise<void> {
  const path = servicePath(service);
  try {
    const diff = hasManagedCondition(service) && diffStatus(service, { conditions: [] });
    if (diff) await client.strategicPatch(`${path}/status`, statusPatch(diff, new Date()));
    if (annotationText(service, 'rollback') !== undefined) {
      await client.mergePatch(path, { metadata: { annotations: { [keyOf('rollback')]: null } } });
    }
    if (hasFinalizer(service, FINALIZER)) {
      await client.strategicPatch(path, { metadata: { '$deleteFromPrimitiveList/finalizers': [FINALIZER] } });
    }
    // Nothing would be left to remove it if the pods came to be spread unevenly. This comes last, because a webhook that
    // is still registered refuses it while no replica runs.
    if (hasOwnDistribution(service)) await client.mergePatch(path, distributionPatch(null));
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
  }
}
