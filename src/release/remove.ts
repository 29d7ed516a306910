import { withoutOurLabels } from '../core/api/labels.ts';
import { ADOPTIONS_CONFIG_MAP, FINALIZER, READY_CONDITION } from '../core/api/names.ts';
import { adoptionsPath, servicePath } from '../core/api/paths.ts';
import { hasFinalizer, type Service, serviceKey } from '../core/api/service.ts';
import { errorMessage } from '../core/text.ts';
import type { CloudWriter } from '../hetzner/writer.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus } from '../kube/error.ts';
import { hasOurCondition, type Labelled, type ManagedResources } from './managed-resources.ts';
import { describeLabelled } from './warnings.ts';

export interface ReleaseClients {
  readonly client: KubeClient;
  readonly namespace: string;
  readonly cloud: CloudWriter | undefined;
}

/** Goes on past a failure, and gives one line for each. */
export async function remove(
  resources: ManagedResources,
  { client, namespace, cloud }: ReleaseClients,
): Promise<string[]> {
  const failures: string[] = [];
  const attempt = (subject: string, work: Promise<unknown> | undefined): Promise<boolean> =>
    Promise.resolve(work).then(
      () => true,
      (error: unknown) => {
        failures.push(`${subject}: ${errorMessage(error)}`);
        return false;
      },
    );

  // Labels go first: while they are there, the Service and the record are what leads a second run to them.
  const stuck: Labelled[] = [];
  for (const each of resources.labelled) {
    const change = { labels: withoutOurLabels(each.labels) };
    const write =
      each.kind === 'balancer' ? cloud?.updateBalancer(each.id, change) : cloud?.updateCertificate(each.id, change);
    if (!(await attempt(describeLabelled(each), write))) stuck.push(each);
  }
  if (resources.adoptions) {
    const ids = [...resources.adoptions.keys()];
    const freed = ids.filter((id) => !stuck.some((each) => each.kind === 'balancer' && each.id === id));
    const path = adoptionsPath(namespace);
    const data = Object.fromEntries(freed.map((id) => [id, null]));
    const write = freed.length === ids.length ? client.delete(path) : client.mergePatch(path, { data });
    await attempt(`ConfigMap ${ADOPTIONS_CONFIG_MAP}`, write);
  }
  for (const service of resources.services) {
    const subject = `Service ${serviceKey(service)}`;
    const blocker = stuck.find(({ serviceUids }) => serviceUids.includes(service.metadata.uid ?? ''));
    if (blocker) failures.push(`${subject}: held back until the labels are off its ${blocker.kind}`);
    else await attempt(subject, finalize(client, service));
  }
  return failures;
}

/** Each patch names our entry alone, so it cannot clash with another controller's write. */
async function finalize(client: KubeClient, service: Service): Promise<void> {
  const path = servicePath(service);
  try {
    if (hasOurCondition(service)) {
      const conditions = [{ type: READY_CONDITION, $patch: 'delete' }];
      await client.strategicPatch(`${path}/status`, { status: { conditions } });
    }
    if (hasFinalizer(service, FINALIZER)) {
      await client.strategicPatch(path, { metadata: { '$deleteFromPrimitiveList/finalizers': [FINALIZER] } });
    }
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
  }
}
