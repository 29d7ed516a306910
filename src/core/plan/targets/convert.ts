/**
 * Switches server targets between their public and private addresses. Hetzner has to remove a target and add it again
 * for that, and the new route may be dead. So one serving target goes first, and the others follow in verified batches.
 */

import type { NodeTarget } from '../../api/hetzner.ts';
import { distinctTargets, isPrivateTarget, targetKey } from '../../api/targets.ts';
import type { TargetCandidate } from '../../nodes/node-index.ts';
import { listSome } from '../../text.ts';
import type { PlanBuilder } from '../steps/builder.ts';
import type { StepOf } from '../steps/step.ts';
import { CONVERSIONS } from '../steps/table.ts';
import type { Traffic } from '../traffic.ts';
import { hasUnverifiedChange, rolledBackConversion } from '../trials/judge.ts';

type ConvertStep = StepOf<'convert-target'>;

/** Once the new route is proven, one in this many serving targets is converted at a time. */
const BATCH_DIVISOR = 4;
const NAMED_NODES = 5;

/** `candidates` are the Nodes that stay targets. `present` has the targets that hcloud-warden may change, by key. */
export function convertTargets(
  builder: PlanBuilder,
  candidates: readonly TargetCandidate[],
  present: ReadonlyMap<string, NodeTarget>,
  { traffic, controlPlane }: { readonly traffic: Traffic; readonly controlPlane: boolean },
): void {
  const isOnlyTarget = distinctTargets(builder.balancer).length === 1;
  const due = candidates.flatMap(({ node, targetOrReason }): ConvertStep | [] => {
    if ('code' in targetOrReason) return [];
    const [before, after] = [present.get(targetOrReason.key), targetOrReason.target];
    const differs =
      before?.type === 'server' && after.type === 'server' && before.use_private_ip !== after.use_private_ip;
    return differs ? { kind: 'convert-target', node: node.name, before, after, isOnlyTarget } : [];
  });
  const [first] = due;
  if (!first) return;
  const rejection = builder.rejections.get(CONVERSIONS);
  const failed = rolledBackConversion(builder);
  if (rejection !== undefined) {
    builder.report(
      'ConversionStopped',
      `The switch between public and private targets has stopped, and the targets stay as they are: ${rejection}`,
    );
  } else if (failed) {
    const isBroken = (key: string): boolean => failed.targets.includes(key) || !traffic.serves(key);
    for (const step of due) if (isBroken(keyOf(step))) builder.add(step);
  } else if (isOnlyTarget && controlPlane) {
    const message = `${first.node} is not switched to its other address, since the control plane would have no target meanwhile`;
    builder.report('ConversionStopped', message);
  } else if (!hasUnverifiedChange(builder)) {
    for (const step of isOnlyTarget ? due : nextBatch(builder, due, traffic)) builder.add(step);
  }
}

function nextBatch(builder: PlanBuilder, due: readonly ConvertStep[], traffic: Traffic): readonly ConvertStep[] {
  const serving = due.filter((step) => traffic.serves(keyOf(step)));
  const [first] = serving;
  if (!first) {
    // With nothing to lose, all go at once. Verdicts that an update of the listener has reset do not show that.
    if (!due.some((step) => traffic.mayServe(keyOf(step)))) return due;
    builder.awaitsVerdict = true;
    return [];
  }
  const targets = distinctTargets(builder.balancer);
  const allServing = targets.filter((target) => traffic.serves(targetKey(target)));
  const isProven = allServing.some((target) => isPrivateTarget(target) === isPrivateTarget(first.after));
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
    builder.awaitsVerdict = true;
    return;
  }
  const nodes = listSome(
    serving.map(({ node }) => node),
    NAMED_NODES,
  );
  builder.report(
    'ConversionStopped',
    `Switching ${nodes} between public and private addresses would leave a port with no healthy target, so the switch waits for a second healthy target. Under externalTrafficPolicy Local, run a pod on another Node too`,
  );
}

function keyOf({ before }: ConvertStep): string {
  return targetKey(before);
}
