import { keyOf } from '../annotations/table.ts';
import type { Problem } from '../api/findings.ts';
import { AUTOSCALER_TAINT, EXCLUSION_LABEL, IGNORE_LABEL } from '../api/names.ts';
import type { ClusterNode } from '../api/node.ts';
import { listSome } from '../text.ts';
import { IDENTITY_PROBLEMS, type IdentityProblem } from './identify.ts';

/** Why a Node is not a target of a balancer. Code decides on `code`, and only this file turns a reason into words. */
export type LeftOutReason =
  | { readonly code: keyof typeof FIXED_WORDING }
  | { readonly code: 'unidentified'; readonly problem: IdentityProblem }
  | { readonly code: 'other-zone'; readonly serverZone: string; readonly balancerZone: string }
  | { readonly code: 'type-full'; readonly limit: number }
  | { readonly code: 'rejected'; readonly rejection: string };

export interface LeftOutGroup {
  readonly reason: LeftOutReason;
  readonly nodes: readonly string[];
}

/** The names of the Nodes that are left out, in one group for each reason. The keys only keep the groups apart. */
export type LeftOut = ReadonlyMap<string, LeftOutGroup>;
export type MutableLeftOut = Map<string, { readonly reason: LeftOutReason; readonly nodes: string[] }>;

interface ReasonWording {
  /** A clause that follows the names of the Nodes. */
  readonly text: string;
  /** Whole sentences that say what to do. */
  readonly remedy?: string;
}

const FIXED_WORDING = {
  deleting: { text: 'being deleted' },
  'scaling-down': { text: `tainted ${AUTOSCALER_TAINT}` },
  cordoned: { text: 'cordoned' },
  'not-ready': { text: 'not ready yet' },
  'not-control-plane': { text: 'not in the control plane' },
  'exclusion-label': {
    text: `labelled ${EXCLUSION_LABEL}`,
    remedy: `To use them, write ${keyOf('include-excluded-nodes')}: "true".`,
  },
  'selector-mismatch': {
    text: "node-selector does not match the Node's labels",
    remedy: 'Label the Nodes, or change the selector. The labels of Hetzner servers do not count.',
  },
  'no-endpoint': {
    text: 'no ready endpoint',
    remedy: 'Under targets: endpoints, a Node becomes a target once it runs a ready pod of the Service.',
  },
  'no-pod': { text: 'no pod of the Service, so it could forward to a dead one' },
  'opted-out': { text: `labelled ${IGNORE_LABEL}, with no Hetzner provider ID` },
  'same-server': {
    text: "another Node's provider ID names the same server",
    remedy: 'Delete the Node that no longer runs on it.',
  },
  'skipped-by-hccm': {
    text: 'skipped by HCCM for its provider ID',
    remedy: 'Let hcloud-warden run this balancer, or give the Nodes hcloud:// IDs if nothing needs their own.',
  },
  'balancer-off-network': {
    text: 'private targets need a network, and the balancer is on none',
    remedy: 'Set HCLOUD_NETWORK, or write use-private-ip: "false".',
  },
  'server-off-network': {
    text: "the server is not on the balancer's network",
    remedy: 'Attach the server to it, or write use-private-ip: "false".',
  },
  'no-public-address': { text: 'the server has no public address', remedy: 'Write use-private-ip: "true".' },
  'robot-off': {
    text: 'the public address of the dedicated server is unknown',
    remedy: 'Set ROBOT_ENABLED=true, ROBOT_USER and ROBOT_PASSWORD.',
  },
  'robot-no-ipv4': {
    text: 'the dedicated server has no public IPv4',
    remedy: 'Connect it through a vSwitch, and write use-private-ip: "true".',
  },
  'robot-off-vswitch': {
    text: "the dedicated server has no InternalIP in a vSwitch subnet of the balancer's network",
    remedy: `Set the kubelet's --node-ip to its address on the vSwitch, or write use-private-ip: "false".`,
  },
} as const satisfies Record<string, ReasonWording>;

/**
 * The reasons for which a Node is left out on purpose. When no Node is a target, the first of these that applies has the
 * remedy. Using the excluded Nodes comes last, because they are usually the control plane.
 */
const INTENDED: readonly LeftOutReason['code'][] = [
  'no-endpoint',
  'no-pod',
  'selector-mismatch',
  'not-ready',
  'cordoned',
  'scaling-down',
  'deleting',
  'not-control-plane',
  'opted-out',
  'exclusion-label',
];

export const FOREIGN_TARGET_REMEDY =
  'Remove that target from the balancer and from what made it, such as Terraform, and hcloud-warden adds the Nodes itself.';

const NAMES_PER_REASON = 50;

export function leaveOut(leftOut: MutableLeftOut, reason: LeftOutReason, node: ClusterNode): void {
  leaveOutAll(leftOut, reason, [node.name]);
}

/** Adds many Nodes for one reason at once. In a large cluster a full balancer leaves out thousands, in every plan. */
export function leaveOutAll(leftOut: MutableLeftOut, reason: LeftOutReason, names: readonly string[]): void {
  if (names.length === 0) return;
  const key = reason.code in FIXED_WORDING ? reason.code : Object.values(reason).join(' ');
  const group = leftOut.get(key);
  if (group) for (const name of names) group.nodes.push(name);
  else leftOut.set(key, { reason, nodes: [...names] });
}

export function mergeLeftOut(a: LeftOut, b: LeftOut): LeftOut {
  const merged = new Map(a);
  for (const [key, group] of b) {
    const earlier = a.get(key)?.nodes;
    merged.set(key, earlier ? { ...group, nodes: [...earlier, ...group.nodes].sort() } : group);
  }
  return merged;
}

/** Whether the reason comes from `node-selector` or `include-excluded-nodes`, and so may be what the author meant. */
export function isByAnnotation({ code }: LeftOutReason): boolean {
  return code === 'exclusion-label' || code === 'selector-mismatch';
}

export function isIntended({ code }: LeftOutReason): boolean {
  return INTENDED.includes(code);
}

/** Of the reasons that leave a balancer with no target, returns the one to act on. */
function mainReasonOf(reasons: readonly LeftOutReason[]): LeftOutReason | undefined {
  return reasons.toSorted((a, b) => INTENDED.indexOf(a.code) - INTENDED.indexOf(b.code))[0];
}

/** What to do when these reasons leave a balancer with no target. */
export function remedyForNoTargets(reasons: readonly LeftOutReason[]): string {
  const main = mainReasonOf(reasons);
  return (main && wordingOf(main).remedy) ?? 'Add a Node that can be a target.';
}

export function wordingOf(reason: LeftOutReason): ReasonWording {
  switch (reason.code) {
    case 'unidentified': {
      const { reason: text, remedy } = IDENTITY_PROBLEMS[reason.problem];
      return { text, remedy };
    }
    case 'other-zone':
      return {
        text: `the server is in the network zone ${reason.serverZone} and the balancer in ${reason.balancerZone}`,
        remedy: 'A balancer reaches only its own zone, so leave those Nodes out with node-selector.',
      };
    case 'type-full':
      return {
        text: `the type holds ${reason.limit} targets`,
        remedy: 'Choose a larger type, or fewer Nodes with node-selector.',
      };
    case 'rejected':
      return { text: `Hetzner refused the target: ${reason.rejection}` };
    default:
      return FIXED_WORDING[reason.code];
  }
}

/** Lists the Nodes that are left out, by reason. An intended reason gets a remedy only if no Node passes the filter. */
export function leftOutProblems(
  { leftOut, asked, foreign }: { leftOut: LeftOut; asked: number; foreign?: ReadonlySet<string> },
  cluster: { readonly nodes: readonly ClusterNode[] },
): Problem[] {
  if (cluster.nodes.length === 0) return [{ message: 'The cluster has no Nodes.', remedy: '' }];
  const main = asked === 0 ? mainReasonOf([...leftOut.values()].map(({ reason }) => reason)) : undefined;
  return [...leftOut.values()].flatMap(({ reason, nodes }) => {
    const { text, remedy = '' } = wordingOf(reason);
    const say = (what: string, names: readonly string[], fix: string): Problem[] =>
      names.length > 0 ? [{ message: `${what}: ${listSome(names, NAMES_PER_REASON)} (${text}).`, remedy: fix }] : [];
    const kept = foreign?.size ? nodes.filter((name) => foreign.has(name)) : [];
    const out = kept.length > 0 ? nodes.filter((name) => !foreign?.has(name)) : nodes;
    return [
      ...say('Left out', out, reason === main || !isIntended(reason) ? remedy : ''),
      ...say('Kept as a target by a label selector or another owner', kept, FOREIGN_TARGET_REMEDY),
    ];
  });
}
