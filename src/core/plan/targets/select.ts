import type { Balancer, NodeTarget } from '../../api/hetzner.ts';
import {
  bareTarget,
  describeTarget,
  directTargets,
  distinctTargets,
  selectedTargets,
  targetKey,
} from '../../api/targets.ts';
import { nodeFilterWithEndpoints, type TargetSettings } from '../../desired/balancer.ts';
import {
  type LeftOutReason,
  leaveOut,
  leaveOutAll,
  type MutableLeftOut,
  mergeLeftOut,
  wordingOf,
} from '../../nodes/left-out.ts';
import { type NodeIndex, type NodeSelection, nodesByKey, type TargetCandidate } from '../../nodes/node-index.ts';
import { connectivityOf } from '../../nodes/target.ts';
import type { HolderRights } from '../../ownership/rights.ts';
import { listSome } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { TargetReport } from '../builder/types.ts';
import { trialOf } from '../trials/trials.ts';
import { chooseTargets } from './choose.ts';
import { continueConversion, dueConversions, startConversion } from './convert.ts';
import { type Placement, placementOf } from './placement.ts';
import { podNodesOf, spareNodes } from './same-node.ts';
import { Traffic } from './traffic.ts';

interface TargetLimits {
  /** How many targets the balancer may end with. Before a change to a smaller type, this is that type's limit. */
  readonly limit: number;
  /** Whether a switch between public and private targets may begin. This is false while the Service is invalid. */
  readonly converts: boolean;
}

type LiveTargets = ReturnType<typeof liveTargetsOf>;

/** Plans the steps that make the eligible Nodes, and only those, the balancer's targets. */
export function planTargets(
  builder: PlanBuilder,
  rights: HolderRights,
  settings: TargetSettings,
  { limit, converts }: TargetLimits,
): TargetReport | undefined {
  const { snapshot } = rights;
  const { nodeIndex } = snapshot;
  const nodeFilter = nodeFilterWithEndpoints(settings, rights);
  if (!nodeFilter) {
    const message = "The Service's EndpointSlices have not been read yet, so the targets stay as they are";
    builder.report('EndpointsUnread', message);
    return undefined;
  }
  const traffic = new Traffic(builder);
  const podNodes = podNodesOf(rights, builder);
  const placement = placementOf(rights, builder, podNodes);
  const trial = trialOf(builder, 'conversion');
  const usePrivate = trial ? trial.toPrivate !== trial.rolledBack : settings.privateTargets;
  const { private_net, public_net, location } = builder.balancer;
  // A cordoned Node still forwards traffic, so it is better than none.
  const usesCordoned = nodeFilter.excludesCordoned && nodeIndex.departing.length > 0 && traffic.needsCordonedNodes;
  const selection = nodeIndex.select(
    usesCordoned ? { ...nodeFilter, excludesCordoned: false } : nodeFilter,
    connectivityOf(usePrivate || !public_net.enabled, private_net[0]?.network, location, snapshot.cloud.network),
  );
  const live = liveTargetsOf(builder.balancer, rights);
  const { present, owned } = live;
  const leftOut: MutableLeftOut = new Map();
  const spare = new Set(podNodes && spareNodes(rights, selection.candidates, podNodes, traffic));
  for (const { node } of spare) leaveOut(leftOut, { code: 'no-pod' }, node);
  const wanted = spare.size > 0 ? selection.candidates.filter((one) => !spare.has(one)) : selection.candidates;
  const { existing, missing, waiting } = partitionCandidates(builder, wanted, live, leftOut, rights, placement);
  for (const { node, identity } of selection.uncertain) {
    if (identity.outcome !== 'found') leaveOut(leftOut, { code: 'unidentified', problem: identity.problem }, node);
  }

  const kept = existing.flatMap(({ keys }) => keys);
  // With no eligible Node, the balancer keeps the targets that are still Nodes. For the control plane it keeps all.
  if (existing.length === 0 && missing.length === 0) {
    const fallback = nodeFilter.controlPlane ? present.keys() : nodeIndex.resolved.flatMap(({ keys }) => keys);
    for (const key of fallback) kept.push(key);
  }
  const stale = staleTargets(live, kept, selection);

  const room = limit - (live.count - stale.length);
  const candidates = {
    existing: existing.map(({ candidate }) => candidate),
    removable: existing.filter(({ keys }) => keys.every((key) => owned.has(key))).map(({ candidate }) => candidate),
    missing,
  };
  const { added, dropped } = chooseTargets(candidates, room, { placement, traffic, now: snapshot.now });
  for (const { candidate, keys } of existing) {
    if (dropped.has(candidate)) stale.push(...keys.flatMap((key) => present.get(key) ?? []));
  }
  const staying = candidates.existing.filter((candidate) => !dropped.has(candidate));
  const isAdded = new Set(added);
  const notAdded = added.length === 0 ? missing : missing.filter((candidate) => !isAdded.has(candidate));
  const withoutRoom = [...dropped].concat(notAdded).map(({ node }) => node.name);
  leaveOutAll(leftOut, { code: 'type-full', limit }, withoutRoom);

  // The order leaves every port with a target that serves it. What costs requests while it waits comes first, since
  // each step may take seconds.
  const conversions = dueConversions(builder, staying, owned);
  continueConversion(builder, conversions, traffic);
  const leaving = addTargets(builder, added, removeReplaced(builder, stale, traffic), traffic);
  // A conversion takes a target out for a while, so it waits until no other target is about to go.
  if (converts && !leaving.some((target) => traffic.serves(targetKey(target))))
    startConversion(builder, conversions, traffic, nodeFilter.controlPlane);
  removeTargets(builder, leaving, traffic);
  return {
    nodes: [...staying, ...added].map(({ node }) => node.name).sort(),
    leftOut: mergeLeftOut(leftOut, selection.leftOut),
    asked: selection.asked - waiting - spare.size,
    foreign: foreignNodes(live, nodeIndex),
    uncertain: unknownCount(selection),
  };
}

function foreignNodes({ present, selected, owned }: LiveTargets, nodeIndex: NodeIndex): Set<string> {
  const keys = [...selected, ...[...present.keys()].filter((key) => !owned.has(key))];
  return new Set(keys.flatMap((key) => nodesByKey(nodeIndex).get(key)?.name ?? []));
}

/** The targets that the balancer has before the plan. */
function liveTargetsOf(balancer: Balancer, { ownsTarget }: HolderRights) {
  const present = new Map(directTargets(balancer).map((target) => [targetKey(target), bareTarget(target)]));
  const selected = new Set(selectedTargets(balancer).map(targetKey));
  return {
    /** The server and IP targets, by key. */
    present,
    /** Those of them that hcloud-warden may change. */
    owned: new Map([...present].filter(([key]) => ownsTarget(key))),
    /** The keys of the servers that label selector targets bring in. */
    selected,
    /** How many of the type's slots they take. */
    count: present.size + [...selected].filter((key) => !present.has(key)).length,
  };
}

/** The targets to remove: those that are not `kept`, and cannot belong to a Node whose server is uncertain. */
function staleTargets({ owned }: LiveTargets, kept: readonly string[], selection: NodeSelection): NodeTarget[] {
  const staying = new Set([...kept, ...selection.uncertain.flatMap(({ keys }) => keys)]);
  // A dedicated server's address comes from Robot's list. While a lookup fails, any IP target may belong to a Node that
  // could not be identified, so every IP target stays.
  const keepsAddresses = unknownCount(selection) > 0;
  return [...owned].flatMap(([key, target]) =>
    staying.has(key) || (keepsAddresses && target.type === 'ip') ? [] : target,
  );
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
  { ownsTarget }: HolderRights,
  placement: Placement,
) {
  /** The eligible Nodes that are targets already, with the keys of their targets. */
  const existing: { readonly candidate: TargetCandidate; readonly keys: readonly string[] }[] = [];
  const missing: TargetCandidate[] = [];
  /** How many Nodes are left out only until they are ready or have a ready pod. */
  let waiting = 0;
  const isThere = (key: string): boolean => present.has(key) || selected.has(key);
  for (const candidate of candidates) {
    const { node, targetOrReason } = candidate;
    const keys = candidate.keys.some(isThere) ? candidate.keys.filter(isThere) : undefined;
    const reasonToWait = keys ? undefined : placement.reasonToWait(node);
    if (reasonToWait || (keys?.every(ownsTarget) && placement.mustLeave(node, keys))) {
      leaveOut(leftOut, reasonToWait ?? { code: 'no-endpoint' }, node);
      waiting++;
      continue;
    }
    if (keys && 'target' in targetOrReason && keys.includes(targetOrReason.key)) {
      existing.push({ candidate, keys: [targetOrReason.key] });
      continue;
    }
    const blocker = blockerOf(builder, candidate);
    if (keys && (blocker || !keys.every(ownsTarget))) {
      existing.push({ candidate, keys });
      if (blocker && keys.every(ownsTarget)) {
        const { text, remedy = '' } = wordingOf(blocker);
        builder.report('TargetUnchanged', { message: `The target ${node.name} is left unchanged: ${text}.`, remedy });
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

const NAMED_TARGETS = 5;

/** Removes each stale target that gets traffic and is already replaced. Returns the other stale targets. */
function removeReplaced(builder: PlanBuilder, stale: readonly NodeTarget[], traffic: Traffic): NodeTarget[] {
  if (stale.length === 0) return [];
  const staying = keysWithout(builder, stale);
  const rest = stale.filter((target) => {
    if (!traffic.serves(targetKey(target)) || !traffic.isReplaced(targetKey(target), staying)) return true;
    return !builder.add({ kind: 'remove-target', target });
  });
  if (rest.some((target) => traffic.mayServe(targetKey(target)))) builder.isServed = false;
  return rest;
}

/**
 * Adds the Nodes. When the type is full, a stale target is removed first to make room. Returns the stale targets that
 * are still there.
 */
function addTargets(
  builder: PlanBuilder,
  added: readonly TargetCandidate[],
  stale: readonly NodeTarget[],
  traffic: Traffic,
): NodeTarget[] {
  const { max_targets: slots } = builder.balancer.load_balancer_type;
  let remaining = [...stale];
  let count = distinctTargets(builder.balancer).length;
  for (const { node, targetOrReason } of added) {
    if ('code' in targetOrReason) continue;
    const leaving = count < slots ? undefined : targetToGiveUp(builder, remaining, traffic);
    if (leaving) {
      remaining = remaining.filter((target) => target !== leaving);
      if (builder.add({ kind: 'remove-target', target: leaving })) count--;
    }
    if (count < slots && builder.add({ kind: 'add-target', node: node.name, target: targetOrReason.target })) count++;
  }
  return remaining;
}

/** Removes each stale target, unless it serves a port on which none of the targets that stay can be relied on yet. */
function removeTargets(builder: PlanBuilder, stale: readonly NodeTarget[], traffic: Traffic): void {
  if (stale.length === 0) return;
  const staying = keysWithout(builder, stale);
  const stuck: NodeTarget[] = [];
  for (const target of stale) {
    const key = targetKey(target);
    // With no target to wait for, a server that is no longer a Node would be kept for ever.
    if (staying.length === 0 || traffic.isReplaced(key, staying)) {
      builder.add({ kind: 'remove-target', target });
      continue;
    }
    builder.recheck.add('balancers');
    if (!traffic.hasPendingReplacement(key, staying)) stuck.push(target);
  }
  if (stuck.length === 0) return;
  const names = listSome(stuck.map(describeTarget), NAMED_TARGETS);
  builder.report('TargetKept', `No eligible Node is healthy, so these targets stay until one is: ${names}`);
}

/**
 * Returns a stale target whose slot a new one may take. While the new targets are unproven, they get at most half of the
 * slots, and never that of a port's last reliable target.
 */
function targetToGiveUp(builder: PlanBuilder, stale: readonly NodeTarget[], traffic: Traffic): NodeTarget | undefined {
  const staying = keysWithout(builder, stale);
  const replaced = stale.find((target) => traffic.isReplaced(targetKey(target), staying));
  if (replaced || 2 * staying.length >= builder.balancer.load_balancer_type.max_targets) return replaced;
  return stale.find((target) => traffic.isReplaced(targetKey(target), keysWithout(builder, [target])));
}

function keysWithout({ balancer }: PlanBuilder, targets: readonly NodeTarget[]): string[] {
  const without = new Set(targets.map(targetKey));
  return distinctTargets(balancer)
    .map(targetKey)
    .filter((key) => !without.has(key));
}
