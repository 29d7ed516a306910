import {
  describeOther,
  type OtherController,
  remedyBeside,
  serviceLbOn,
} from '../../core/snapshot/other-controllers.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, problem } from './codes.ts';

interface PoolList {
  readonly items?: readonly { readonly metadata: { name: string }; readonly spec?: { disabled?: boolean } }[];
}

/** Finds other controllers that give addresses to Services with no class. It misses any that runs as a static pod. */
export async function findOtherControllers(clusterRead: ClusterRead): Promise<OtherController[]> {
  const { client, readErrors, snapshot } = clusterRead;
  const what = 'other balancer controllers';
  const controllers = [...clusterRead.controllers, serviceLbOn(snapshot.nodeIndex.nodes) ?? []]
    .flat()
    .flatMap(({ name, evidence }): OtherController[] => (name === 'HCCM' ? [] : [{ name, evidence }]));
  for (const version of ['v2', 'v2alpha1']) {
    const path = `/apis/cilium.io/${version}/ciliumloadbalancerippools`;
    const pools = await readErrors.tryRead('extras', what, client.get<PoolList>(path));
    const pool = pools?.items?.find(({ spec }) => !spec?.disabled);
    if (!pool) continue;
    const config = client.get<{ data?: Record<string, string> }>(
      '/api/v1/namespaces/kube-system/configmaps/cilium-config',
    );
    const mode = (await readErrors.tryRead('extras', what, config))?.data?.['default-lb-service-ipam'] ?? 'lbipam';
    if (mode === 'lbipam') controllers.push({ name: 'Cilium LB IPAM', evidence: `the IP pool ${pool.metadata.name}` });
  }
  return controllers.filter(({ name }, at) => controllers.findIndex((controller) => controller.name === name) === at);
}

export function otherControllerProblem(other: OtherController): DoctorFinding {
  return problem('other-controller', undefined, { message: `${describeOther(other)}.`, remedy: remedyBeside(other) });
}
