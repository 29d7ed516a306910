import type { Balancer, NodeTarget } from '../../api/hetzner.ts';
import { bareTarget, directTargets, selectedTargets, targetKey } from '../../api/targets.ts';
import {
  type LeftOut,
  type LeftOutReason,
  leaveOut,
  leaveOutAll,
  type MutableLeftOut,
  mergeLeftOut,
  wordingOf,
} from '../../nodes/left-out.ts';
import {
  isReachable,
  type NodeFilter,
  type NodeIndex,
  type NodeSelection,
  type TargetCandidate,
} from '../../nodes/node-index.ts';
import type { Connectivity } from '../../nodes/target.ts';
import type { PlanBuilder } from '../steps/builder.ts';
import type { Traffic } from '../traffic.ts';
import { chooseTargets } from './choose.ts';
import { convertTargets } from './convert.ts';
import type { Placement } from './placement.ts';
import { addTargets, removeTargets } from './replace.ts';

export interface DesiredTargets {
  readonly nodeFilter: NodeFilter;
  readonly connectivity: Connectivity;
  /** How many targets the balancer may end with. Before a change to a smaller type, this is that type's limit. */
  readonly limit: number;
  /** Whether a target may be switched between public and private. This is false while the Service is invalid. */
  readonly converts: boolean;
  /** Whether hcloud-warden may change this target. On an adopted balancer it may change only those that it added. */
  readonly ownsTarget: (key: string) => boolean;
  /** If this is false, `ownsTarget` is true for every key. */
  readonly isAdopted: boolean;
  readonly placement: Placement;
  readonly traffic: Traffic;
}

export interface TargetReport {
  /** The Nodes that are targets once the plan is carried out. */
  readonly nodes: readonly string[];
  readonly leftOut: LeftOut;
  /** How many Nodes the Service asks for now, whether or not they can be targets. */
  readonly asked: number;
  /** How many of the Nodes asked for have a server that could not be looked up. */
  readonly uncertain: number;
  /** How many eligible Nodes the balancer's type has no room for. */
  readonly surplus: number;
}

/** The numbers of a `TargetReport`, without the names. */
export interface TargetForecast extends Pick<TargetReport, 'uncertain' | 'surplus'> {
  readonly nodes: number;
}

/** An eligible Node that is a target already, with the keys of its targets. */
interface ExistingTarget {
  readonly candidate: TargetCandidate;
  readonly keys: readonly string[];
}

interface Partition {
  readonly existing: readonly ExistingTarget[];
  readonly missing: readonly TargetCandidate[];
  /** How many Nodes are left out only until they are ready or have a ready pod. */
  readonly waiting: number;
}

/** The targets that the balancer has before the plan. */
interface LiveTargets {
  /** The server and IP targets, by key. */
  readonly present: ReadonlyMap<string, NodeTarget>;
  /** The keys of the servers that label selector targets bring in. */
  readonly selected: ReadonlySet<string>;
  /** How many of the type's slots they take. */
  readonly count: number;
}

/** Plans the steps that make the eligible Nodes, and only those, the balancer's targets. */
export function planTargets(builder: PlanBuilder, nodeIndex: NodeIndex, desired: DesiredTargets): TargetReport {
  const { placement, traffic } = desired;
  const selection = nodeIndex.select(desired.nodeFilter, desired.connectivity);
  const live = liveTargetsOf(builder.balancer);
  const leftOut: MutableLeftOut = new Map();
  const partition = partitionCandidates(builder, selection.candidates, live, leftOut, desired);
  const { existing, missing } = partition;
  for (const { node, identity } of selection.uncertain) {
    if (identity.outcome !== 'found') leaveOut(leftOut, { code: 'unidentified', problem: identity.problem }, node);
  }

  const present = new Map([...live.present].map(([key, target]) => [key, bareTarget(target)]));
  const kept = existing.flatMap(({ keys }) => keys);
  // With no eligible Node, the balancer keeps the targets that are still Nodes. For the control plane it keeps all.
  if (existing.length === 0 && missing.length === 0) {
    const fallback = desired.nodeFilter.controlPlane ? present.keys() : nodeIndex.resolved.flatMap(({ keys }) => keys);
    for (const key of fallback) kept.push(key);
  }
  const stale = staleKeys(live, kept, selection, desired).flatMap((key) => present.get(key) ?? []);

  const owned = new Map([...present].filter(([key]) => desired.ownsTarget(key)));
  const room = desired.limit - (live.count - stale.length);
  const candidates = {
    existing: existing.map(({ candidate }) => candidate),
    removable: existing.filter((target) => isRemovable(target, live, desired)).map(({ candidate }) => candidate),
    missing,
  };
  const { added, dropped } = chooseTargets(candidates, room, placement);
  for (const { candidate, keys } of existing) {
    if (dropped.has(candidate)) stale.push(...keys.flatMap((key) => present.get(key) ?? []));
  }
  const staying = candidates.existing.filter((candidate) => !dropped.has(candidate));
  const isAdded = new Set(added);
  const notAdded = added.length === 0 ? missing : missing.filter((candidate) => !isAdded.has(candidate));
  const withoutRoom = [...dropped].concat(notAdded);
  leaveOutAll(
    leftOut,
    { code: 'type-full', limit: desired.limit },
    withoutRoom.map(({ node }) => node.name),
  );

  const leaving = addTargets(builder, added, stale, traffic);
  // A conversion takes a target out for a while, so it waits until no other target is about to go.
  if (desired.converts && !leaving.some((target) => traffic.serves(targetKey(target)))) {
    convertTargets(builder, staying, owned, { traffic, controlPlane: desired.nodeFilter.controlPlane });
  }
  removeTargets(builder, leaving, traffic);
  return {
    nodes: [...staying, ...added].map(({ node }) => node.name).sort(),
    leftOut: mergeLeftOut(leftOut, selection.leftOut),
    asked: selection.asked - partition.waiting,
    uncertain: unknownCount(selection),
    surplus: withoutRoom.length,
  };
}

/**
 * Returns the numbers that `planTargets` would report, in a time that does not grow with the cluster. A ready Node that
 * is not on the balancer is eligible if it can be reached, so the index's count stands for all such Nodes.
 */
export function countTargets(builder: PlanBuilder, nodeIndex: NodeIndex, desired: DesiredTargets): TargetForecast {
  const selection = nodeIndex.select(desired.nodeFilter, desired.connectivity);
  const mustSeeAll = desired.placement.knowsPods || builder.rejections.size > 0;
  if (!mustSeeAll && isAllEligible(selection) && ownsAllTargets(builder.balancer, desired)) {
    const nodes = Math.min(selection.reachable, desired.limit);
    return { nodes, uncertain: 0, surplus: selection.reachable - nodes };
  }
  const live = liveTargetsOf(builder.balancer);
  const seen = mustSeeAll ? selection.candidates : notReadyOrOnBalancer(selection, live);
  const { existing, missing } = partitionCandidates(builder, seen, live, new Map(), desired);
  const eligible = existing.length + missing.length + selection.reachable - seen.filter(isReachable).length;

  const kept = existing.flatMap(({ keys }) => keys);
  const room = desired.limit - (live.count - staleKeys(live, kept, selection, desired).length);
  const removable = existing.filter((target) => isRemovable(target, live, desired)).length;
  const nodes = Math.min(eligible, existing.length + Math.max(room, -removable));
  return { nodes, uncertain: unknownCount(selection), surplus: eligible - nodes };
}

/** Whether every Node that is asked for is eligible, whether or not it is a target already. */
function isAllEligible({ candidates, reachable, notReady, uncertain }: NodeSelection): boolean {
  return reachable === candidates.length && notReady.length === 0 && uncertain.length === 0;
}

/** Whether any target may give its slot to a Node. */
function ownsAllTargets({ targets }: Balancer, { isAdopted, ownsTarget }: DesiredTargets): boolean {
  return targets.every((target) => target.type !== 'label_selector' && (!isAdopted || ownsTarget(targetKey(target))));
}

function notReadyOrOnBalancer({ notReady, byKey }: NodeSelection, live: LiveTargets): TargetCandidate[] {
  const found = new Set(notReady);
  for (const key of [...live.present.keys(), ...live.selected]) {
    for (const candidate of byKey.get(key) ?? []) found.add(candidate);
  }
  return [...found];
}

function liveTargetsOf(balancer: Balancer): LiveTargets {
  const present = new Map<string, NodeTarget>();
  for (const target of directTargets(balancer)) present.set(targetKey(target), target);
  const selected = new Set(selectedTargets(balancer).map(targetKey));
  return { present, selected, count: present.size + [...selected].filter((key) => !present.has(key)).length };
}

/** The keys of the targets to remove: those that are not `kept`, and cannot belong to a Node whose server is uncertain. */
function staleKeys(
  { present }: LiveTargets,
  kept: readonly string[],
  selection: NodeSelection,
  { ownsTarget }: DesiredTargets,
): string[] {
  const staying = new Set([...kept, ...selection.uncertain.flatMap(({ keys }) => keys)]);
  // A dedicated server's address comes from Robot's list. While a lookup fails, any IP target may belong to a Node that
  // could not be identified, so every IP target stays.
  const keepsAddresses = unknownCount(selection) > 0;
  return [...present.keys()].filter(
    (key) => !staying.has(key) && ownsTarget(key) && !(keepsAddresses && present.get(key)?.type === 'ip'),
  );
}

function isRemovable({ keys }: ExistingTarget, { present }: LiveTargets, { ownsTarget }: DesiredTargets): boolean {
  return keys.every((key) => present.has(key) && ownsTarget(key));
}

function unknownCount({ uncertain }: NodeSelection): number {
  return uncertain.filter(({ identity }) => identity.outcome === 'unknown').length;
}

/** Splits the candidates into those that are targets and those to add. The rest are recorded in `leftOut`. */
function partitionCandidates(
  builder: PlanBuilder,
  candidates: readonly TargetCandidate[],
  { present, selected }: LiveTargets,
  leftOut: MutableLeftOut,
  desired: DesiredTargets,
): Partition {
  const { placement } = desired;
  const existing: ExistingTarget[] = [];
  const missing: TargetCandidate[] = [];
  let waiting = 0;
  const isThere = (key: string): boolean => present.has(key) || selected.has(key);
  for (const candidate of candidates) {
    const { node, targetOrReason } = candidate;
    const keys = candidate.keys.some(isThere) ? candidate.keys.filter(isThere) : undefined;
    const reasonToWait = keys ? undefined : placement.reasonToWait(node);
    if (reasonToWait || (keys?.every(desired.ownsTarget) && placement.mustLeave(node, keys))) {
      leaveOut(leftOut, reasonToWait ?? { code: 'no-endpoint' }, node);
      waiting++;
      continue;
    }
    if (keys && 'target' in targetOrReason && keys.includes(targetOrReason.key)) {
      existing.push({ candidate, keys: [targetOrReason.key] });
      continue;
    }
    const blocker = blockerOf(builder, candidate);
    if (keys && (blocker || !keys.every(desired.ownsTarget))) {
      existing.push({ candidate, keys });
      if (blocker && keys.every(desired.ownsTarget)) {
        const { text, remedy = '' } = wordingOf(blocker);
        builder.report('TargetUnchanged', `The target ${node.name} is left unchanged: ${text}. ${remedy}`.trim());
      }
    } else if (blocker) {
      leaveOut(leftOut, blocker, node);
    } else {
      missing.push(candidate);
    }
  }
  return { existing, missing, waiting };
}

/** Returns the reason why the Node cannot be added as a target, if there is one. */
function blockerOf(builder: PlanBuilder, { node, targetOrReason }: TargetCandidate): LeftOutReason | undefined {
  if ('code' in targetOrReason) return targetOrReason;
  const rejection = builder.rejectionOf({ kind: 'add-target', node: node.name, target: targetOrReason.target });
  return rejection ? { code: 'rejected', rejection } : undefined;
}
