/** Detects the controllers, apart from the administrator's HCCM, that take every LoadBalancer Service with no class. */

import { LOAD_BALANCER_CLASS } from '../api/names.ts';
import type { ClusterNode } from '../api/node.ts';
import { type Container, containersOf, type Workload, workloadName } from '../api/workload.ts';

export interface OtherController {
  readonly name: keyof typeof HOW_TO_STOP;
  /** Completes "seen by". */
  readonly evidence: string;
}

/** How to keep each controller away from the Services with no class. */
const HOW_TO_STOP = {
  HCCM: 'set HCLOUD_LOAD_BALANCERS_ENABLED=false on HCCM',
  robotlb: 'uninstall robotlb',
  MetalLB: 'start its controller and speakers with --lb-class=metallb.io/metallb',
  ServiceLB: 'start the k3s servers with --disable=servicelb, or the RKE2 servers without --enable-servicelb',
  'kube-vip': 'set lb_class_only=true or svc_enable=false on it',
  'Cilium LB IPAM': "set defaultLBServiceIPAM=none in Cilium's values",
} as const;

export function otherControllerIn(workload: Workload, kind: string): OtherController | undefined {
  const name = workload.spec?.replicas === 0 ? undefined : containersOf(workload).map(controllerIn).find(Boolean);
  return name && { name, evidence: `the ${kind} ${workloadName(workload)}` };
}

/** ServiceLB runs inside k3s and RKE2, and has no DaemonSet until it has taken a Service. */
export function serviceLbOn(nodes: readonly ClusterNode[]): OtherController | undefined {
  const node = nodes.find(({ runsServiceLb }) => runsServiceLb);
  return node && { name: 'ServiceLB', evidence: `the arguments of the Node ${node.name}` };
}

export function describeOther({ name, evidence }: OtherController): string {
  return `${name} takes every LoadBalancer Service with no class (seen by ${evidence})`;
}

export function remedyBeside({ name }: OtherController): string {
  return `Create Hetzner's Services with loadBalancerClass: ${LOAD_BALANCER_CLASS}, or ${HOW_TO_STOP[name]}.`;
}

function controllerIn({ image = '', args = [], env = [] }: Container): OtherController['name'] | undefined {
  const isOn = (variable: string): boolean => env.some(({ name, value }) => name === variable && value === 'true');
  if (/(^|\/)robotlb([:@]|$)/.test(image)) return 'robotlb';
  if (/metallb[/-]speaker/.test(image)) return args.some((arg) => arg.startsWith('--lb-class')) ? undefined : 'MetalLB';
  if (/\/klipper-lb[:@]/.test(image)) return 'ServiceLB';
  return /\/kube-vip(-iptables)?[:@]/.test(image) && isOn('svc_enable') && !isOn('lb_class_only')
    ? 'kube-vip'
    : undefined;
}
