import type { NodeTarget } from '../api/hetzner.ts';
import { allTargets, bareTarget, directTargets, selectedTargets, targetKey } from '../api/targets.ts';
import { type Candidate, type LeftOut, leaveOut, type NodeFilter, type NodeIndex } from '../nodes/node-index.ts';
import type { Connectivity } from '../nodes/target.ts';
import type { PlanBuilder } from './builder.ts';
import { CONVERSIONS } from './steps.ts';

export interface DesiredTargets {
  readonly nodeFilter: NodeFilter;
  readonly connectivity: Connectivity;
  /** How many targets the balancer may end with. Below its type's limit before a change to a smaller type. */
  readonly limit: number;
  /** False while the Service is invalid: targets follow the Nodes, but none changes its kind. */
  readonly converts: boolean;
  /** False for a target that was there before we adopted the balancer. */
  readonly ownsTarget: (key: string) => boolean;
}

export interface TargetReport {
  /** The Nodes that are targets once the plan is carried out. */
  readonly nodes: readonly string[];
  readonly leftOut: ReadonlyMap<string, readonly string[]>;
  /** How many Nodes the Service asks for, whether or not they can be targets. */
  readonly asked: number;
  /** How many of those have a machine that could not be looked up. */
  readonly uncertain: number;
  /** Eligible Nodes for which the type has no room. */
  readonly surplus: number;
}

/** An eligible Node with the targets that stand for it today. */
interface ExistingTarget {
  readonly candidate: Candidate;
  readonly keys: readonly string[];
}

export function planTargets(builder: PlanBuilder, nodeIndex: NodeIndex, desired: DesiredTargets): TargetReport {
  const selection = nodeIndex.select(desired.nodeFilter, desired.connectivity);
  const present = new Map(directTargets(builder.balancer).map((target) => [targetKey(target), bareTarget(target)]));
  const selected = new Set(selectedTargets(builder.balancer).map(targetKey));
  const leftOut: LeftOut = new Map();
  const { existing, missing } = sortCandidates(builder, selection.candidates, { present, selected, leftOut }, desired);

  const kept = new Set(existing.flatMap(({ keys }) => keys));
  for (const { node, identity, keys } of selection.uncertain) {
    for (const key of keys) kept.add(key);
    if (identity.outcome !== 'found') leaveOut(leftOut, identity.reason, node);
  }
  // A dedicated server's address is known only from Robot's list, so without it any address may be such a Node's.
  const keepsAddresses = selection.uncertain.some(({ identity }) => identity.outcome === 'unknown');
  if (existing.length === 0 && missing.length === 0) {
    const lastResort = desired.nodeFilter.controlPlane
      ? present.keys()
      : nodeIndex.resolved.flatMap(({ keys }) => keys);
    for (const key of lastResort) kept.add(key);
  }
  const isStale = (key: string): boolean =>
    !kept.has(key) && desired.ownsTarget(key) && !(keepsAddresses && key.startsWith('ip:'));
  const stale = [...present].filter(([key]) => isStale(key)).map(([, target]) => target);

  const room = desired.limit - (present.size + selected.size - stale.length);
  const added = spread(
    missing,
    room,
    existing.map(({ candidate }) => candidate),
  );
  const shed = shedCandidates(existing, -room, (key) => present.has(key) && desired.ownsTarget(key));
  stale.push(...[...shed].flatMap(({ keys }) => keys.flatMap((key) => present.get(key) ?? [])));
  const staying = existing.filter((one) => !shed.has(one));
  const full = `the type holds ${desired.limit} targets; choose a larger type, or fewer Nodes with node-selector`;
  for (const { candidate } of shed) leaveOut(leftOut, full, candidate.node);
  for (const candidate of missing) if (!added.has(candidate)) leaveOut(leftOut, full, candidate.node);

  addTargets(builder, added, stale, present.size + selected.size);
  if (desired.converts) convertTargets(builder, staying, present, desired);
  for (const target of stale) builder.add({ kind: 'remove-target', target });
  return {
    nodes: [...staying.map(({ candidate }) => candidate), ...added].map(({ node }) => node.name).sort(),
    leftOut: new Map([...leftOut, ...selection.leftOut]),
    asked: selection.asked,
    uncertain: selection.uncertain.filter(({ identity }) => identity.outcome === 'unknown').length,
    surplus: missing.length - added.size + shed.size,
  };
}

interface Ledger {
  readonly present: ReadonlyMap<string, NodeTarget>;
  readonly selected: ReadonlySet<string>;
  readonly leftOut: LeftOut;
}

function sortCandidates(
  builder: PlanBuilder,
  candidates: readonly Candidate[],
  { present, selected, leftOut }: Ledger,
  desired: DesiredTargets,
): { existing: ExistingTarget[]; missing: Candidate[] } {
  const existing: ExistingTarget[] = [];
  const missing: Candidate[] = [];
  const isThere = (key: string): boolean => present.has(key) || selected.has(key);
  for (const candidate of candidates) {
    const { node, targetOrReason } = candidate;
    const keys = candidate.keys.some(isThere) ? candidate.keys.filter(isThere) : undefined;
    if (keys && typeof targetOrReason !== 'string' && keys.includes(targetOrReason.key)) {
      existing.push({ candidate, keys: [targetOrReason.key] });
      continue;
    }
    const rejection =
      typeof targetOrReason === 'string'
        ? undefined
        : builder.rejectionOf({ kind: 'add-target', node: node.name, target: targetOrReason.target });
    const blocker =
      typeof targetOrReason === 'string' ? targetOrReason : rejection && `Hetzner refused the target: ${rejection}`;
    if (keys && (blocker || !keys.every(desired.ownsTarget))) {
      existing.push({ candidate, keys });
      if (blocker && keys.every(desired.ownsTarget))
        builder.report('TargetUnchanged', `${node.name} stays the target that it is: ${blocker}`);
    } else if (blocker) {
      leaveOut(leftOut, blocker, node);
    } else {
      missing.push(candidate);
    }
  }
  return { existing, missing };
}

/** Fills the room from the locations with the fewest targets. */
function spread(missing: readonly Candidate[], room: number, existing: readonly Candidate[]): Set<Candidate> {
  const chosen = new Set<Candidate>();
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

function shedCandidates(
  existing: readonly ExistingTarget[],
  excess: number,
  isRemovable: (key: string) => boolean,
): Set<ExistingTarget> {
  if (excess <= 0) return new Set();
  const removable = existing.filter(({ keys }) => keys.every(isRemovable));
  const staying = spread(
    removable.map(({ candidate }) => candidate),
    removable.length - excess,
    [],
  );
  return new Set(removable.filter(({ candidate }) => !staying.has(candidate)));
}

function groupByLocation(candidates: readonly Candidate[]): Map<string, Candidate[]> {
  const groups = new Map<string, Candidate[]>();
  for (const candidate of candidates) {
    const group = groups.get(candidate.location);
    if (group) group.push(candidate);
    else groups.set(candidate.location, [candidate]);
  }
  return groups;
}

/** Adds before it removes, except where the type is full. Takes what it removes out of `stale`. */
function addTargets(builder: PlanBuilder, added: ReadonlySet<Candidate>, stale: NodeTarget[], count: number): void {
  const keys = new Set<string>();
  let free = builder.balancer.load_balancer_type.max_targets - count;
  for (const { node, targetOrReason } of added) {
    if (typeof targetOrReason === 'string' || keys.has(targetOrReason.key)) continue;
    keys.add(targetOrReason.key);
    const leaving = free > 0 ? undefined : stale.shift();
    if (leaving && builder.add({ kind: 'remove-target', target: leaving })) free++;
    if (free > 0 && builder.add({ kind: 'add-target', node: node.name, target: targetOrReason.target })) free--;
  }
}

function convertTargets(
  builder: PlanBuilder,
  staying: readonly ExistingTarget[],
  present: ReadonlyMap<string, NodeTarget>,
  desired: DesiredTargets,
): void {
  const converted = new Set<string>();
  for (const { node, targetOrReason } of staying.map(({ candidate }) => candidate)) {
    if (
      typeof targetOrReason === 'string' ||
      converted.has(targetOrReason.key) ||
      !desired.ownsTarget(targetOrReason.key)
    )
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
