import { BOOLEAN } from '../annotations/value-types.ts';

interface Container {
  readonly image?: string;
  readonly env?: readonly { readonly name: string; readonly value?: string }[];
}

/** A Deployment or a DaemonSet. */
export interface RawWorkload {
  readonly metadata: { readonly name: string; readonly namespace: string };
  readonly spec?: {
    readonly replicas?: number;
    readonly template?: { readonly spec?: { readonly containers?: readonly Container[] } };
  };
  readonly status?: {
    readonly replicas?: number;
    readonly updatedReplicas?: number;
    readonly currentNumberScheduled?: number;
    readonly updatedNumberScheduled?: number;
  };
}

export interface HccmInstall {
  /** `namespace/name` of the workload. */
  readonly workload: string;
  readonly runsBalancers: boolean;
  /** It is switched off, but a pod from before may still be writing. Any rollout of it looks like this. */
  readonly mayStillRun: boolean;
}

const BALANCER_SWITCH = 'HCLOUD_LOAD_BALANCERS_ENABLED';
const HCCM_IMAGE = /(^|\/)(hcloud|hetzner)-cloud-controller-manager([:@]|$)/;

export function findHccm(workload: RawWorkload): HccmInstall | undefined {
  const container = workload.spec?.template?.spec?.containers?.find(({ image }) => HCCM_IMAGE.test(image ?? ''));
  if (!container) return undefined;
  const enabled = container.env?.findLast(({ name, value }) => name === BALANCER_SWITCH && value !== undefined);
  const { status } = workload;
  const pods = status?.replicas ?? status?.currentNumberScheduled ?? 0;
  const updatedPods = status?.updatedReplicas ?? status?.updatedNumberScheduled ?? 0;
  const switchedOff = BOOLEAN.parse(enabled?.value ?? '') === false;
  const scaledAway = workload.spec?.replicas === 0;
  return {
    workload: `${workload.metadata.namespace}/${workload.metadata.name}`,
    runsBalancers: !scaledAway && !switchedOff,
    mayStillRun: switchedOff ? updatedPods < pods : scaledAway && pods > 0,
  };
}

export function hccmNamespaces(ourNamespace: string): string[] {
  return [...new Set(['kube-system', ourNamespace])];
}

export type HccmState = 'on' | 'stopping' | 'off';

export function hccmStateOf(installs: readonly HccmInstall[]): HccmState {
  if (installs.some(({ runsBalancers }) => runsBalancers)) return 'on';
  return installs.some(({ mayStillRun }) => mayStillRun) ? 'stopping' : 'off';
}
