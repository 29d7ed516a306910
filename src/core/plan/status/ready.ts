import { describeProblems, type Problem } from '../../api/findings.ts';
import type { Balancer, NodeTarget } from '../../api/hetzner.ts';
import { READY_CONDITION } from '../../api/names.ts';
import { CONDITION_REASONS, type ConditionReason, type DesiredCondition } from '../../api/reasons.ts';
import { type Ingress, tcpPorts } from '../../api/service.ts';
import { distinctTargets, targetKey } from '../../api/targets.ts';
import { leftOutProblems } from '../../nodes/left-out.ts';
import type { NodeIndex } from '../../nodes/node-index.ts';
import { nodesByKey } from '../../nodes/node-index.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural, quote, shorten } from '../../text.ts';
import { asProblem, blockingReason, PLANNED_BALANCER_ID } from '../builder/builder.ts';
import type { DesiredStatus, Plan, PlanOutcome, PlanProblem, TargetReport } from '../builder/types.ts';
import { ingressOf } from './ingress.ts';

/** Kubernetes allows 32 kB in a condition's message. */
export const MESSAGE_LIMIT = 16_000;

/** Returns the status of a Service whose balancer will be `balancer`. `targets` is undefined for a guest. */
export function desiredStatusOf(
  input: ParsedService,
  balancer: Balancer,
  problems: readonly PlanProblem[],
  targets: TargetReport | undefined,
): DesiredStatus {
  const { service, snapshot } = input;
  const ports = tcpPorts(service).map(({ port }) => port);
  const listenerCount = balancer.services.filter(({ listen_port }) => ports.includes(listen_port)).length;
  const noneEligible = targets?.nodes.length === 0;
  const present = distinctTargets(balancer);
  const targetCount =
    noneEligible && targets.uncertain === 0 ? countNodes(present, snapshot.nodeIndex) : present.length;

  let reason: ConditionReason = noneEligible ? 'NoEligibleNodes' : 'Ready';
  if (problems.some((problem) => problem.reason === 'TlsSecretForbidden')) reason = 'TlsSecretNotFollowed';
  if (targetCount === 0) reason = 'NoTargets';
  else if (listenerCount < ports.length) reason = 'NoListeners';
  reason = blockingReason(problems) ?? reason;

  const id = balancer.id === PLANNED_BALANCER_ID ? '' : ` (ID ${balancer.id})`;
  const counts = `The balancer ${quote(balancer.name, 128)}${id} forwards ${plural(listenerCount, 'port')} of this Service to ${plural(targetCount, 'target')}.`;
  const kept = targetCount > 0 ? ', so the targets that it had are kept' : '';
  const all = [
    ...(noneEligible ? [asProblem(`No Node is eligible${kept}.`)] : []),
    ...problems,
    ...(targets ? leftOutProblems(targets, snapshot.nodeIndex) : []),
  ];
  // A certificate that is still being issued needs nobody's attention.
  const hasProblem = [{ reason }, ...problems].some((each) => !['Ready', 'CertificatePending'].includes(each.reason));
  const lacksNodes = targets !== undefined && (noneEligible || targets.asked > targets.nodes.length);
  return {
    kind: 'status',
    conditions: [readyWith(reason, describeProblems([asProblem(counts), ...all]))],
    problems: all,
    ingress: ingressOf(input, balancer),
    degraded: hasProblem || lacksNodes,
  };
}

export function notReady(
  reason: ConditionReason,
  causes: readonly (Problem | string)[],
  ingress?: readonly Ingress[],
): DesiredStatus {
  const problems = causes.map(asProblem);
  return {
    kind: 'status',
    conditions: [readyWith(reason, describeProblems(problems))],
    problems,
    ingress,
    degraded: true,
  };
}

/** Adds to the status what the Service asks for and does not get, without making it any less ready. */
export function withShortfall(status: DesiredStatus, problems: DesiredStatus['problems']): DesiredStatus {
  const [ready] = status.conditions;
  const message = shorten(`${ready.message} ${describeProblems(problems)}`, MESSAGE_LIMIT);
  return {
    ...status,
    conditions: [{ ...ready, message }],
    problems: [...status.problems, ...problems],
    degraded: true,
  };
}

/** A plan that only reports. */
export function withoutSteps(outcome: PlanOutcome): Plan {
  return { balancer: undefined, steps: [], outcome };
}

function readyWith(reason: ConditionReason, message: string): DesiredCondition {
  const { status } = CONDITION_REASONS[reason];
  return { type: READY_CONDITION, status, reason, message: shorten(message, MESSAGE_LIMIT) };
}

/** Counts the targets that are Nodes of this cluster. The other targets of an adopted balancer have no NodePorts. */
function countNodes(targets: readonly NodeTarget[], nodeIndex: NodeIndex): number {
  const keys = nodesByKey(nodeIndex);
  return targets.filter((target) => keys.has(targetKey(target))).length;
}
