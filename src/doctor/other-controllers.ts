import { LOAD_BALANCER_CLASS } from '../core/api/names.ts';
import { type Container, containersOf, type Workload, workloadName } from '../core/api/workload.ts';
import type { ClusterRead } from '../state/read-once.ts';
import { type Problem, problem } from './codes.ts';

export interface OtherController {
  readonly name: keyof typeof REMEDIES;
  readonly evidence: string;
}

const REMEDIES = {
  MetalLB: 'start its controller and speakers with --lb-class=metallb.io/metallb',
  ServiceLB: 'start the k3s servers with --disable=servicelb, or the RKE2 servers without --enable-servicelb',
  'kube-vip': 'set lb_class_only=true or svc_enable=false on it',
  'Cilium LB IPAM': "set defaultLBServiceIPAM=none in Cilium's values",
} as const;

interface PoolList {
  readonly items?: readonly { readonly metadata: { name: string }; readonly spec?: { disabled?: boolean } }[];
}

/** Finds other controllers that give addresses to Services with no class. It misses any that runs as a static pod. */
export async function findOtherControllers({ client, readErrors }: ClusterRead): Promise<OtherController[]> {
  const what = 'other balancer controllers';
  const controllers =
    (await readErrors.tryRead('extras', what, client.list('/apis/apps/v1/daemonsets', otherControllerIn))) ?? [];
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

export function otherControllerIn(daemonSet: Workload): OtherController | undefined {
  const name = containersOf(daemonSet).map(controllerIn).find(Boolean);
  return name && { name, evidence: `the DaemonSet ${workloadName(daemonSet)}` };
}

export function otherControllerProblem({ name, evidence }: OtherController): Problem {
  return problem('other-controller', undefined, {
    message: `${name} also gives addresses to LoadBalancer Services with no class (seen by ${evidence}).`,
    remedy: `Create Hetzner's Services with loadBalancerClass: ${LOAD_BALANCER_CLASS}, or ${REMEDIES[name]}.`,
  });
}

function controllerIn({ image = '', args = [], env = [] }: Container): OtherController['name'] | undefined {
  const isOn = (variable: string): boolean => env.some(({ name, value }) => name === variable && value === 'true');
  if (/metallb[/-]speaker/.test(image)) return args.some((arg) => arg.startsWith('--lb-class')) ? undefined : 'MetalLB';
  if (/\/klipper-lb[:@]/.test(image)) return 'ServiceLB';
  return /\/kube-vip(-iptables)?[:@]/.test(image) && isOn('svc_enable') && !isOn('lb_class_only')
    ? 'kube-vip'
    : undefined;
}
