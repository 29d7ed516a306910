import { ANNOTATIONS, DEFAULT_VARIABLES, keyOf } from '../annotations/table.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import type { Policy } from '../api/policy.ts';
import type { RobotIdForm } from '../api/provider-id.ts';
import type { StringMap } from '../api/service.ts';
import { type Container, containersOf, type Workload, workloadName } from '../api/workload.ts';
import type { OtherController } from './other-controllers.ts';

/** Detects Hetzner's cloud controller manager (HCCM) in the cluster, whether it runs load balancers, and its defaults. */

export interface HccmInstall extends OtherController {
  /** Whether it is in kube-system or hcloud-warden's namespace. A tenant may have made a workload anywhere else. */
  readonly isTrusted: boolean;
  /** `namespace/name` of the workload. */
  readonly workload: string;
  readonly runsBalancers: boolean;
  /**
   * The balancer controller is switched off or scaled to zero, but an old pod may still be writing. The workload does
   * not show how its old pods were configured, so this is true during every rollout of an HCCM that is switched off.
   */
  readonly mayStillRun: boolean;
  readonly robotIdForm: RobotIdForm;
  readonly defaults: HccmDefaults;
}

/** The state of HCCM's balancer controller. `stopping` means that it is off, but that an old pod may still write. */
export type HccmState = 'on' | 'stopping' | 'off';

const BALANCERS_ENABLED_ENV = 'HCLOUD_LOAD_BALANCERS_ENABLED';
const SYSELF_HROBOT_ENV = 'HCLOUD_USE_HROBOT_PROVIDER_ID_FOR_BAREMETAL';
/** Hetzner's image begins with `hcloud`, and that of Syself's fork with `hetzner`. */
const HCCM_IMAGE = /(^|\/)(hcloud|hetzner)-cloud-controller-manager([:@]|$)/;

/** Returns undefined if none of the workload's containers has an HCCM image. */
export function findHccm(workload: Workload, kind: string, wardenNamespace: string): HccmInstall | undefined {
  const container = hccmContainerOf(workload);
  if (!container) return undefined;
  const isTrusted = ['kube-system', wardenNamespace].includes(workload.metadata.namespace);
  // This is the HCCM of a hosted control plane, which serves another cluster.
  if (!isTrusted && [container.command, container.args].flat().some((arg) => arg?.startsWith('--kubeconfig')))
    return undefined;
  const enabled = container.env?.findLast(({ name, value }) => name === BALANCERS_ENABLED_ENV && value !== undefined);
  const { status } = workload;
  const pods = status?.replicas ?? status?.currentNumberScheduled ?? 0;
  const updatedPods = status?.updatedReplicas ?? status?.updatedNumberScheduled ?? 0;
  const switchedOff = BOOLEAN.parse(enabled?.value ?? '') === false;
  const isFork = HCCM_IMAGE.exec(container.image ?? '')?.[2] === 'hetzner';
  const scaledToZero = workload.spec?.replicas === 0;
  return {
    name: 'HCCM',
    evidence: `the ${kind} ${workloadName(workload)}`,
    isTrusted,
    workload: workloadName(workload),
    runsBalancers: !scaledToZero && !switchedOff,
    mayStillRun: switchedOff ? updatedPods < pods : scaledToZero && pods > 0,
    defaults: { ...hccmDefaultsIn(container), readsPrimaryIps: !isFork && readsPrimaryIps(container) },
    robotIdForm: isFork ? syselfIdForm(container) : 'hetzner',
  };
}

/** HCCM does so from 1.39 on. Undefined if the image's tag is no version. */
function readsPrimaryIps({ image = '' }: Container): boolean | undefined {
  const [, major, minor] = /:v?(\d+)\.(\d+)\.\d+(@|$)/.exec(image) ?? [];
  return major === undefined ? undefined : Number(major) > 1 || Number(minor) >= 39;
}

/** Syself's fork writes its own form of ID, unless a variable tells it to write Hetzner's. */
function syselfIdForm({ env, envFrom = [] }: Container): RobotIdForm {
  const variable = env?.findLast(({ name }) => name === SYSELF_HROBOT_ENV);
  if (variable ? variable.valueFrom : envFrom.length > 0) return 'unknown';
  return BOOLEAN.parse(variable?.value ?? '') ? 'hetzner' : 'syself';
}

/** The form of provider ID that the cluster's HCCM gives a dedicated server. Undefined if there is no trusted one. */
export function robotIdFormOf(all: readonly HccmInstall[]): RobotIdForm | undefined {
  const installs = all.filter(({ isTrusted }) => isTrusted);
  const form = installs[0]?.robotIdForm;
  return installs.every(({ robotIdForm }) => robotIdForm === form) ? form : 'unknown';
}

export function hccmContainerOf(workload: Workload): Container | undefined {
  return containersOf(workload).find(({ image }) => HCCM_IMAGE.test(image ?? ''));
}

/** The installs of HCCM among the controllers. Those that run balancers come first, and among them the trusted ones. */
export function hccmInstallsIn<Found extends OtherController>(found: readonly Found[]): (Found & HccmInstall)[] {
  const rank = ({ runsBalancers, mayStillRun, isTrusted }: HccmInstall): number =>
    Number(runsBalancers) * 4 + Number(mayStillRun) * 2 + Number(isTrusted);
  return found.filter((each): each is Found & HccmInstall => each.name === 'HCCM').sort((a, b) => rank(b) - rank(a));
}

export function hccmStateOf(installs: readonly HccmInstall[]): HccmState {
  if (installs.some(({ runsBalancers }) => runsBalancers)) return 'on';
  return installs.some(({ mayStillRun }) => mayStillRun) ? 'stopping' : 'off';
}

/** Whether hcloud-warden takes every Service over while HCCM still runs them, so that both write to one balancer. */
export function competesWithHccm({ manage }: Policy, hccm: HccmState): boolean {
  return manage === 'all' && hccm === 'on';
}

/**
 * HCCM's own `HCLOUD_LOAD_BALANCERS_*` variables, by full annotation key. Only its pod spec is read, because the chart
 * grants no access to other workloads' Secrets and ConfigMaps.
 */
export interface HccmDefaults {
  readonly values: StringMap;
  /** The keys whose variable is set, to a value that the pod spec does not show or that is not valid. */
  readonly hidden: readonly string[];
  /** The keys whose variable may be set through `envFrom`. */
  readonly possible: readonly string[];
  /** Whether `HCLOUD_NETWORK` is set. Undefined if the pod spec does not show it. */
  readonly hasNetwork?: boolean | undefined;
  /** Whether this version knows `public-net-ipv4` and `public-net-ipv6`. Undefined if the version is unknown. */
  readonly readsPrimaryIps?: boolean | undefined;
}

/** Stands for an HCCM that is not seen, as in `lint`. */
export const UNSEEN_HCCM: HccmDefaults = { values: {}, hidden: [], possible: [] };

export function hccmDefaultsIn({ env = [], envFrom = [] }: Container): HccmDefaults {
  const values: Record<string, string> = {};
  const hidden: string[] = [];
  const possible: string[] = [];
  for (const { variable, name } of DEFAULT_VARIABLES) {
    const entry = env.findLast((each) => each.name === variable);
    const text = entry?.value ?? '';
    if (!entry) {
      if (envFrom.some(({ prefix = '' }) => variable.startsWith(prefix))) possible.push(keyOf(name));
    } else if (entry.valueFrom || text.includes('$(') || (text && ANNOTATIONS[name].type.parse(text) === undefined)) {
      hidden.push(keyOf(name));
    } else if (text) values[keyOf(name)] = text;
  }
  return { values, hidden, possible, hasNetwork: hasNetwork({ env, envFrom }) };
}

function hasNetwork({ env = [], envFrom = [] }: Container): boolean | undefined {
  const entry = env.findLast(({ name }) => name === 'HCLOUD_NETWORK');
  if (!entry) return envFrom.length > 0 ? undefined : false;
  if (!entry.valueFrom) return Boolean(entry.value);
  // The pod does not start without a key that is not optional.
  return (entry.valueFrom.secretKeyRef ?? entry.valueFrom.configMapKeyRef)?.optional ? undefined : true;
}
