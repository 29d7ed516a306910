import { describeProblems, type Problem } from '../../api/findings.ts';
import type { Balancer, NodeTarget } from '../../api/hetzner.ts';
import { READY_CONDITION } from '../../api/names.ts';
import {
  CONDITION_REASONS,
  type ConditionReason,
  type DesiredCondition,
  PROGRESS_REASONS,
  type ProgressReason,
} from '../../api/reasons.ts';
import { type Ingress, tcpPorts } from '../../api/service.ts';
import { distinctTargets, targetKey } from '../../api/targets.ts';
import { leftOutProblems } from '../../nodes/left-out.ts';
import { nodesByKey } from '../../nodes/node-index.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural, quote, shorten } from '../../text.ts';
import { asProblem, blockingReason, PLANNED_BALANCER_ID } from '../builder/builder.ts';
import type { DesiredStatus, Plan, PlanOutcome, PlanProblem, TargetReport } from '../builder/types.ts';
import { ingressOf } from './ingress.ts';

/** Kubernetes allows 32 kB in a condition's message. */
const MESSAGE_LIMIT = 16_000;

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
  // The other targets of an adopted balancer have no NodePorts.
  const isNode = (target: NodeTarget): boolean => nodesByKey(snapshot.nodeIndex).has(targetKey(target));
  const targetCount = noneEligible && targets.uncertain === 0 ? present.filter(isNode).length : present.length;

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
  const ready = readyWith(reason, describeProblems(problems));
  return { kind: 'status', conditions: [ready], problems, ingress, degraded: true };
}

/** Adds to the status what the Service asks for and does not get, without making it any less ready. */
export function withShortfall(status: DesiredStatus, problems: DesiredStatus['problems']): DesiredStatus {
  const [ready] = status.conditions;
  const message = shorten(`${ready.message} ${describeProblems(problems)}`, MESSAGE_LIMIT);
  const all = [...status.problems, ...problems];
  return { ...status, conditions: [{ ...ready, message }], problems: all, degraded: true };
}

/** A plan that only reports. */
export function withoutSteps(outcome: PlanOutcome): Plan {
  return { balancer: undefined, steps: [], outcome };
}

function readyWith(reason: ConditionReason, message: string): DesiredCondition {
  const { status } = CONDITION_REASONS[reason];
  return { type: READY_CONDITION, status, reason, message: shorten(message, MESSAGE_LIMIT) };
}

type Reasons = readonly (PlanProblem['reason'] | undefined)[];

/** What may come by itself. Any other cause of a Service that is not ready needs a person. */
const AWAITED: Reasons = [
  'CertificatePending',
  'CertificatesUnread',
  'TlsSecretMissing',
  'TlsSecretUnread',
  'StillPublic',
];
// biome-ignore format: a list of words
const RETRIED: Reasons = [
  ...AWAITED, 'BalancerHeld', 'WaitingForHolder', 'MovingLoadBalancer', 'NoTargets', 'NoListeners', 'NotCreated',
  'AwaitingAnswer', 'CheckingForSecondWriter', 'HetznerRefused', 'HetznerUnavailable',
];

/** The problems of a ready Service that leave something undone which it asks for. */
// biome-ignore format: a list of words
const REFUSED: Reasons = [
  'HetznerRefused', 'RefusedByPolicy', 'Withheld', 'NameTaken', 'PrivateAddressRefused', 'ConversionStopped',
  'NetworkUnavailable', 'CertificateFailed', 'CertificateConflict', 'TlsSecretInvalid',
];

/** Tells Helm, Flux and other users of kstatus whether what the Service asks for is in effect. Health is no part of that. */
export function withProgress(plan: Plan): Plan {
  const { outcome } = plan;
  const progress = outcome.kind === 'status' && progressOf(plan, outcome);
  return progress ? { ...plan, outcome: { ...outcome, conditions: [outcome.conditions[0], progress] } } : plan;
}

export function progressWith(reason: ProgressReason, message: string): DesiredCondition {
  return { type: PROGRESS_REASONS[reason].type, status: 'True', reason, message: shorten(message, MESSAGE_LIMIT) };
}

/** The progress of a Service whose `LoadBalancerReady` is false. */
export function progressUntilReady({ reason, message }: DesiredCondition): DesiredCondition {
  const isRetried = RETRIED.includes(reason as ConditionReason);
  return progressWith(isRetried ? 'EnsuringLoadBalancer' : 'LoadBalancerNotReady', message);
}

function progressOf(plan: Plan, { conditions: [ready], problems }: DesiredStatus): DesiredCondition | undefined {
  if (ready.status === 'False') {
    // A guest plans no targets, and has no say in them.
    const leftOut = plan.targets && [...plan.targets.leftOut.values()];
    const lacksPods =
      ready.reason === 'NoTargets' && (leftOut?.some(({ reason }) => reason.code === 'no-endpoint') ?? true);
    return lacksPods || ready.reason === 'WaitingToReplace' ? undefined : progressUntilReady(ready);
  }
  const about = (reasons: Reasons, progress: ProgressReason): DesiredCondition | undefined => {
    const found = problems.filter(({ reason }) => reasons.includes(reason));
    return found.length > 0 ? progressWith(progress, describeProblems(found)) : undefined;
  };
  if (plan.isTrialUnderWay)
    return progressWith('VerifyingChange', "Hetzner's health checks have yet to show whether the change works.");
  return (
    about(['RolledBack'], 'ChangeRolledBack') ??
    about(REFUSED, plan.postponed?.length ? 'EnsuringLoadBalancer' : 'ChangeRefused') ??
    about(AWAITED, 'EnsuringLoadBalancer')
  );
}
