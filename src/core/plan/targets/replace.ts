/** Adds new targets and removes stale ones in an order that leaves every port with a target that serves it. */

import type { NodeTarget } from '../../api/hetzner.ts';
import { describeTarget, distinctTargets, targetKey } from '../../api/targets.ts';
import type { TargetCandidate } from '../../nodes/node-index.ts';
import { listSome } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { Traffic } from './traffic.ts';

const NAMED_TARGETS = 5;

/** Removes each stale target that gets traffic and is already replaced. Returns the other stale targets. */
export function removeReplaced(builder: PlanBuilder, stale: readonly NodeTarget[], traffic: Traffic): NodeTarget[] {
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
export function addTargets(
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
export function removeTargets(builder: PlanBuilder, stale: readonly NodeTarget[], traffic: Traffic): void {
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
