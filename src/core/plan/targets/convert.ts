/**
 * Switches server targets between their public and private addresses. Hetzner has to remove a target and add it again
 * for that, and the new route may be dead. So one serving target goes first, and the others follow in verified batches.
 */

import type { NodeTarget } from '../../api/hetzner.ts';
import { bareTarget, directTargets, distinctTargets, isPrivateTarget, targetKey } from '../../api/targets.ts';
import type { TargetCandidate } from '../../nodes/node-index.ts';
import { listSome } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { StepOf } from '../steps/step.ts';
import { CONVERSIONS } from '../steps/table.ts';
import { hasOpenTrial, trialOf } from '../trials/trials.ts';
import type { Traffic } from './traffic.ts';

type ConvertStep = StepOf<'convert-target'>;

/** Once the new route is proven, one in this many serving targets is converted at a time. */
const BATCH_DIVISOR = 4;
const NAMED_NODES = 5;

/** `candidates` are the Nodes that stay targets. `present` has the targets that hcloud-warden may change, by key. */
export function dueConversions(
  builder: PlanBuilder,
  candidates: readonly TargetCandidate[],
  present: ReadonlyMap<string, NodeTarget>,
): ConvertStep[] {
  const isOnlyTarget = distinctTargets(builder.balancer).length === 1;
  return candidates.flatMap(({ node, targetOrReason }): ConvertStep | [] => {
    if ('code' in targetOrReason) return [];
    const [before, after] = [present.get(targetOrReason.key), targetOrReason.target];
    const differs =
      before?.type === 'server' && after.type === 'server' && before.use_private_ip !== after.use_private_ip;
    return differs ? { kind: 'convert-target', node: node.name, before, after, isOnlyTarget } : [];
  });
}

/** Puts the targets of a trial on the route that is due, and after a rollback also those that fail on the new one. */
export function continueConversion(builder: PlanBuilder, due: readonly ConvertStep[], traffic: Traffic): void {
  const trial = trialOf(builder, 'conversion');
  if (!trial || builder.history.rejections.has(CONVERSIONS)) return;
  const isDue = (key: string): boolean => trial.targets.includes(key) || (trial.rolledBack && !traffic.serves(key));
  for (const step of due) if (isDue(keyOf(step))) builder.add(step);
}

export function startConversion(
  builder: PlanBuilder,
  due: readonly ConvertStep[],
  traffic: Traffic,
  controlPlane: boolean,
): void {
  const [first] = due;
  if (!first) return;
  const isOnlyTarget = distinctTargets(builder.balancer).length === 1;
  const rejection = builder.history.rejections.get(CONVERSIONS);
  if (rejection !== undefined) {
    const message = `The switch between public and private targets has stopped, and the targets stay as they are: ${rejection}`;
    builder.report('ConversionStopped', message);
  } else if (isOnlyTarget && controlPlane) {
    const message = `${first.node} is not switched to its other address, since the control plane would have no target meanwhile`;
    builder.report('ConversionStopped', message);
  } else if (!trialOf(builder, 'conversion') && !mustWait(builder, due, traffic)) {
    for (const step of isOnlyTarget ? due : nextBatch(builder, due, traffic)) builder.add({ ...step, isOnlyTarget });
  }
}

/** Another trial holds a conversion up only if there is traffic to lose, and the share not one that closes the balancer. */
function mustWait(builder: PlanBuilder, due: readonly ConvertStep[], traffic: Traffic): boolean {
  if (hasOpenTrial(builder) && due.some((step) => traffic.mayServe(keyOf(step)))) return true;
  return builder.isServed && !builder.withheld.has('add-listener') && due.some((step) => builder.postpones(step));
}

function nextBatch(builder: PlanBuilder, due: readonly ConvertStep[], traffic: Traffic): readonly ConvertStep[] {
  const serving = due.filter((step) => traffic.serves(keyOf(step)));
  const [first] = serving;
  if (!first) {
    // With nothing to lose, all go at once. Results that an update of the listener has reset do not show that.
    if (!due.some((step) => traffic.mayServe(keyOf(step)))) return due;
    builder.recheck.add('balancers');
    return [];
  }
  const targets = distinctTargets(builder.balancer);
  const allServing = targets.filter((target) => traffic.serves(targetKey(target)));
  const isProven = allServing.some(
    (target) => isPrivateTarget(target) === isPrivateTarget(first.after) && traffic.hasPassed(targetKey(target)),
  );
  const size = isProven ? Math.max(1, Math.floor(allServing.length / BATCH_DIVISOR)) : 1;

  const batch: ConvertStep[] = [];
  let others = targets.map(targetKey);
  for (const step of serving) {
    const rest = others.filter((key) => key !== keyOf(step));
    if (batch.length === size || !traffic.isReplaced(keyOf(step), rest)) continue;
    batch.push(step);
    others = rest;
  }
  if (batch.length === 0) waitForSecondTarget(builder, serving, others, traffic);
  // A target that serves nothing loses nothing now. It still waits for the proof, since a pod may move to its Node.
  return isProven ? [...batch, ...due.filter((step) => !serving.includes(step))] : batch;
}

function waitForSecondTarget(
  builder: PlanBuilder,
  serving: readonly ConvertStep[],
  keys: readonly string[],
  traffic: Traffic,
): void {
  if (serving.some((step) => traffic.hasPendingReplacement(keyOf(step), keys))) {
    builder.recheck.add('balancers');
    return;
  }
  const nodes = serving.map(({ node }) => node);
  builder.report('ConversionStopped', {
    message: `Switching ${listSome(nodes, NAMED_NODES)} between public and private addresses would leave a port with no healthy target, so the switch waits for a second healthy target.`,
    remedy: 'Under externalTrafficPolicy Local, run a pod on another Node too.',
  });
}

function keyOf({ before }: ConvertStep): string {
  return targetKey(before);
}

/**
 * Carries a trial on with the targets that the balancer has, for a Service whose Node filter does not parse. It adds again
 * those that a move has dropped.
 */
export function planTrialTargets(builder: PlanBuilder): void {
  const trial = trialOf(builder, 'conversion');
  const kept = new Set(directTargets(builder.balancer).map(targetKey));
  const nameOf = (key: string): string => builder.ports[0]?.targets.find((each) => each.key === key)?.name ?? key;
  const live = new Map(directTargets(builder.live).map((each) => [targetKey(each), bareTarget(each)]));
  for (const [key, before] of live) {
    if (!kept.has(key)) builder.add({ kind: 'add-target', node: nameOf(key), target: before });
    if (!trial?.targets.includes(key) || before.type !== 'server') continue;
    const use_private_ip = trial.toPrivate !== trial.rolledBack;
    const after = { ...before, server: { id: before.server.id }, use_private_ip };
    if (before.use_private_ip !== use_private_ip)
      builder.add({ kind: 'convert-target', node: nameOf(key), before, after, isOnlyTarget: kept.size === 1 });
  }
}
