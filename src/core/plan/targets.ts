import type { NodeTarget } from '../api/hetzner.ts';
import { allTargets, bareTarget, directTargets, selectedTargets, targetKey } from '../api/targets.ts';
import {
  type LeftOut,
  type LeftOutReason,
  leaveOut,
  leaveOutAll,
  type MutableLeftOut,
  wordingOf,
} from '../nodes/left-out.ts';
import type { NodeFilter, NodeIndex, TargetCandidate } from '../nodes/node-index.ts';
import type { Connectivity } from '../nodes/target.ts';
import type { PlanBuilder } from './builder.ts';
import { CONVERSIONS } from './steps/table.ts';

export interface DesiredTargets {
  readonly nodeFilter: NodeFilter;
  readonly connectivity: Connectivity;
  /** How many targets the balancer may end with. Before a change to a smaller type, this is that type's limit. */
  readonly limit: number;
  /** Whether a target may be switched between public and private. This is false while the Service is invalid. */
  readonly converts: boolean;
  /** Whether hcloud-warden may change this target. On an adopted balancer it may change only those that it added. */
  readonly ownsTarget: (key: string) => boolean;
}

export interface TargetReport {
  /** The Nodes that are targets once the plan is carried out. */
  readonly nodes: readonly string[];
  readonly leftOut: LeftOut;
  /** How many Nodes the Service asks for, whether or not they can be targets. */
  readonly asked: number;
  /** How many of the Nodes asked for have a server that could not be looked up. */
  readonly uncertain: number;
  /** How many eligible Nodes the balancer's type has no room for. */
  readonly surplus: number;
}

/** An eligible Node that is a target already, with the keys of its targets. */
interface ExistingTarget {
  readonly candidate: TargetCandidate;
  readonly keys: readonly string[];
}

/** The targets that the balancer has before the plan. */
interface LiveTargets {
  /** The server and IP targets, by key. */
  readonly present: ReadonlyMap<string, NodeTarget>;
  /** The keys of the servers that label selector targets bring in. */
  readonly selected: ReadonlySet<string>;
}

/** Plans the steps that make the eligible Nodes, and only those, the balancer's targets. */
export function planTargets(builder: PlanBuilder, nodeIndex: NodeIndex, desired: DesiredTargets): TargetReport {
  const selection = nodeIndex.select(desired.nodeFilter, desired.connectivity);
  const present = new Map(directTargets(builder.balancer).map((target) => [targetKey(target), bareTarget(target)]));
  const selected = new Set(selectedTargets(builder.balancer).map(targetKey));
  const leftOut: MutableLeftOut = new Map();
  const { existing, missing } = partitionCandidates(
    builder,
    selection.candidates,
    { present, selected },
    leftOut,
    desired,
  );

  const kept = new Set(existing.flatMap(({ keys }) => keys));
  for (const { node, identity, keys } of selection.uncertain) {
    for (const key of keys) kept.add(key);
    if (identity.outcome !== 'found') leaveOut(leftOut, { code: 'unidentified', problem: identity.problem }, node);
  }
  // A dedicated server's address comes from Robot's list. While a lookup fails, any IP target may belong to a Node that
  // could not be identified, so every IP target stays.
  const keepsAddresses = selection.uncertain.some(({ identity }) => identity.outcome === 'unknown');
  // With no eligible Node, the balancer keeps the targets that are still Nodes. For the control plane it keeps all.
  if (existing.length === 0 && missing.length === 0) {
    const fallback = desired.nodeFilter.controlPlane ? present.keys() : nodeIndex.resolved.flatMap(({ keys }) => keys);
    for (const key of fallback) kept.add(key);
  }
  const isStale = (key: string, target: NodeTarget): boolean =>
    !kept.has(key) && desired.ownsTarget(key) && !(keepsAddresses && target.type === 'ip');
  const stale = [...present].filter(([key, target]) => isStale(key, target)).map(([, target]) => target);

  const room = desired.limit - (present.size + selected.size - stale.length);
  const added = spreadOverLocations(
    missing,
    room,
    existing.map(({ candidate }) => candidate),
  );
  const dropped = excessTargets(existing, -room, (key) => present.has(key) && desired.ownsTarget(key));
  stale.push(...[...dropped].flatMap(({ keys }) => keys.flatMap((key) => present.get(key) ?? [])));
  const staying = existing.filter((one) => !dropped.has(one));
  const withoutRoom = [...dropped].map(({ candidate }) => candidate.node.name);
  for (const candidate of missing) if (!added.has(candidate)) withoutRoom.push(candidate.node.name);
  leaveOutAll(leftOut, { code: 'type-full', limit: desired.limit }, withoutRoom);

  addTargets(builder, added, stale, present.size + selected.size);
  if (desired.converts) convertTargets(builder, staying, present, desired);
  for (const target of stale) builder.add({ kind: 'remove-target', target });
  return {
    nodes: [...staying.map(({ candidate }) => candidate), ...added].map(({ node }) => node.name).sort(),
    leftOut: new Map([...leftOut, ...selection.leftOut]),
    asked: selection.asked,
    uncertain: selection.uncertain.filter(({ identity }) => identity.outcome === 'unknown').length,
    surplus: missing.length - added.size + dropped.size,
  };
}

/** Splits the candidates into those that are targets and those to add. The rest are recorded in `leftOut`. */
function partitionCandidates(
  builder: PlanBuilder,
  candidates: readonly TargetCandidate[],
  { present, selected }: LiveTargets,
  leftOut: MutableLeftOut,
  desired: DesiredTargets,
): { existing: ExistingTarget[]; missing: TargetCandidate[] } {
  const existing: ExistingTarget[] = [];
  const missing: TargetCandidate[] = [];
  const isThere = (key: string): boolean => present.has(key) || selected.has(key);
  for (const candidate of candidates) {
    const { node, targetOrReason } = candidate;
    const keys = candidate.keys.some(isThere) ? candidate.keys.filter(isThere) : undefined;
    if (keys && 'target' in targetOrReason && keys.includes(targetOrReason.key)) {
      existing.push({ candidate, keys: [targetOrReason.key] });
      continue;
    }
    const blocker = blockerOf(builder, candidate);
    if (keys && (blocker || !keys.every(desired.ownsTarget))) {
      existing.push({ candidate, keys });
      if (blocker && keys.every(desired.ownsTarget))
        builder.report('TargetUnchanged', `${node.name} stays the target that it is: ${wordingOf(blocker).text}`);
    } else if (blocker) {
      leaveOut(leftOut, blocker, node);
    } else {
      missing.push(candidate);
    }
  }
  return { existing, missing };
}

/** Returns the reason why the Node cannot be added as a target, if there is one. */
function blockerOf(builder: PlanBuilder, { node, targetOrReason }: TargetCandidate): LeftOutReason | undefined {
  if ('code' in targetOrReason) return targetOrReason;
  const rejection = builder.rejectionOf({ kind: 'add-target', node: node.name, target: targetOrReason.target });
  return rejection ? { code: 'rejected', rejection } : undefined;
}

/** Chooses up to `room` of the missing Nodes, each from the location that has the fewest targets so far. */
function spreadOverLocations(
  missing: readonly TargetCandidate[],
  room: number,
  existing: readonly TargetCandidate[],
): Set<TargetCandidate> {
  const chosen = new Set<TargetCandidate>();
  if (room <= 0) return chosen;
  const present = groupByLocation(existing);
  const queues = [...groupByLocation(missing)].map(([location, waiting]) => ({
    waiting: waiting.values(),
    count: present.get(location)?.length ?? 0,
  }));
  while (chosen.size < Math.min(room, missing.length)) {
    const emptiest = queues.reduce((best, queue) => (queue.count < best.count ? queue : best));
    const next = emptiest.waiting.next().value;
    if (next) chosen.add(next);
    emptiest.count += next ? 1 : Number.POSITIVE_INFINITY;
  }
  return chosen;
}

/** Chooses `excess` targets to remove, so that those which remain are spread over the locations. */
function excessTargets(
  existing: readonly ExistingTarget[],
  excess: number,
  isRemovable: (key: string) => boolean,
): Set<ExistingTarget> {
  if (excess <= 0) return new Set();
  const removable = existing.filter(({ keys }) => keys.every(isRemovable));
  const staying = spreadOverLocations(
    removable.map(({ candidate }) => candidate),
    removable.length - excess,
    [],
  );
  return new Set(removable.filter(({ candidate }) => !staying.has(candidate)));
}

function groupByLocation(candidates: readonly TargetCandidate[]): Map<string, TargetCandidate[]> {
  const groups = new Map<string, TargetCandidate[]>();
  for (const candidate of candidates) {
    const group = groups.get(candidate.location);
    if (group) group.push(candidate);
    else groups.set(candidate.location, [candidate]);
  }
  return groups;
}

/**
 * Adds the new targets before the stale ones are removed. When the type is full, a stale target is removed first to
 * make room, and is taken out of `stale`.
 */
function addTargets(
  builder: PlanBuilder,
  added: ReadonlySet<TargetCandidate>,
  stale: NodeTarget[],
  count: number,
): void {
  const keys = new Set<string>();
  let free = builder.balancer.load_balancer_type.max_targets - count;
  for (const { node, targetOrReason } of added) {
    if ('code' in targetOrReason || keys.has(targetOrReason.key)) continue;
    keys.add(targetOrReason.key);
    const leaving = free > 0 ? undefined : stale.shift();
    if (leaving && builder.add({ kind: 'remove-target', target: leaving })) free++;
    if (free > 0 && builder.add({ kind: 'add-target', node: node.name, target: targetOrReason.target })) free--;
  }
}

/** Switches server targets between public and private. Hetzner has to remove a target and add it again for that. */
function convertTargets(
  builder: PlanBuilder,
  staying: readonly ExistingTarget[],
  present: ReadonlyMap<string, NodeTarget>,
  desired: DesiredTargets,
): void {
  const converted = new Set<string>();
  for (const { node, targetOrReason } of staying.map(({ candidate }) => candidate)) {
    if ('code' in targetOrReason || converted.has(targetOrReason.key) || !desired.ownsTarget(targetOrReason.key))
      continue;
    const before = present.get(targetOrReason.key);
    const after = targetOrReason.target;
    if (before?.type !== 'server' || after.type !== 'server' || before.use_private_ip === after.use_private_ip)
      continue;
    converted.add(targetOrReason.key);
    const isOnlyTarget = allTargets(builder.balancer).length === 1;
    const rejection = builder.rejections.get(CONVERSIONS);
    if (rejection !== undefined) {
      builder.report(
        'ConversionStopped',
        `Converting the targets has stopped, and they stay as they are: ${rejection}`,
      );
    } else if (isOnlyTarget && desired.nodeFilter.controlPlane) {
      builder.report(
        'ConversionStopped',
        `${node.name} is not converted, since the control plane would have no target meanwhile`,
      );
    } else {
      builder.add({ kind: 'convert-target', node: node.name, before, after, isOnlyTarget });
    }
  }
}
