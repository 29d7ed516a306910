import type { Finding } from '../../api/findings.ts';
import type { Balancer, NodeTarget } from '../../api/hetzner.ts';
import { READY_CONDITION } from '../../api/names.ts';
import { CONDITION_REASONS, type ConditionReason, type HealthReason } from '../../api/reasons.ts';
import { type Ingress, tcpPorts } from '../../api/service.ts';
import { distinctTargets, targetKey } from '../../api/targets.ts';
import { explainLeftOut } from '../../nodes/left-out.ts';
import type { NodeIndex } from '../../nodes/node-index.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural, quote, shorten } from '../../text.ts';
import { blockingReason, PLANNED_BALANCER_ID, type PlanProblem } from '../steps/builder.ts';
import type { TargetReport } from '../targets/select.ts';
import { ingressOf } from './ingress.ts';

export interface DesiredCondition {
  readonly type: string;
  readonly status: 'True' | 'False' | 'Unknown';
  readonly reason: ConditionReason | HealthReason;
  readonly message: string;
}

/** The status that the Service gets once the steps of its plan are done. */
export interface DesiredStatus {
  readonly kind: 'status';
  /** `LoadBalancerReady`. The controller adds `LoadBalancerHealthy`, which no plan decides. */
  readonly conditions: readonly [ready: DesiredCondition];
  /** Undefined leaves the addresses in the status as they are. */
  readonly ingress: readonly Ingress[] | undefined;
  /** Whether someone should look at the Service. A ready Service can be degraded too. */
  readonly degraded: boolean;
}

/** Kubernetes allows 32 kB in a condition's message. */
const MESSAGE_LIMIT = 16_000;

/** Returns the status of a Service whose balancer will be `balancer`. `targets` is undefined for a guest. */
export function desiredStatusOf(
  input: ParsedService,
  balancer: Balancer,
  problems: readonly PlanProblem[],
  targets: TargetReport | undefined,
): DesiredStatus {
  const ready = readinessOf(input, balancer, problems, targets);
  const reasons = [ready.reason, ...problems.map(({ reason }) => reason)];
  // A certificate that is still being issued needs nobody's attention.
  const hasProblem = reasons.some((reason) => reason !== 'Ready' && reason !== 'CertificatePending');
  const lacksNodes = targets !== undefined && (targets.nodes.length === 0 || targets.asked > targets.nodes.length);
  return {
    kind: 'status',
    conditions: [ready],
    ingress: ingressOf(input, balancer),
    degraded: hasProblem || lacksNodes,
  };
}

export function notReady(reason: ConditionReason, message: string, ingress?: readonly Ingress[]): DesiredStatus {
  return { kind: 'status', conditions: [readyWith(reason, message)], ingress, degraded: true };
}

/** Adds to the status something that the Service asks for and does not get, without making it any less ready. */
export function withShortfall(status: DesiredStatus, text: string): DesiredStatus {
  const [ready] = status.conditions;
  const message = shorten(`${ready.message} ${text}`, MESSAGE_LIMIT);
  return { ...status, conditions: [{ ...ready, message }], degraded: true };
}

export function explainFindings(findings: readonly Finding[]): string {
  return findings.map(({ key, message, remedy }) => `${key && `${key}: `}${message} ${remedy}`).join(' ');
}

/**
 * Joins the problems' messages into sentences. A message may end in Hetzner's own words, so it may already have a full
 * stop.
 */
export function explainProblems(problems: readonly PlanProblem[]): string {
  return problems.map(({ message }) => (/[.!?]$/.test(message) ? message : `${message}.`)).join(' ');
}

/** Takes the first sentence of `readinessOf` off a message. What is left is the same for Services with one problem. */
export function withoutCounts(message: string): string {
  return message.replace(/^The balancer ".*?"(?: \(ID \d+\))? forwards .*? targets?\. /, '');
}

function readyWith(reason: ConditionReason, message: string): DesiredCondition {
  const { status } = CONDITION_REASONS[reason];
  return { type: READY_CONDITION, status, reason, message: shorten(message, MESSAGE_LIMIT) };
}

function readinessOf(
  { service, snapshot }: ParsedService,
  balancer: Balancer,
  problems: readonly PlanProblem[],
  targets: TargetReport | undefined,
): DesiredCondition {
  const ports = tcpPorts(service).map(({ port }) => port);
  const listenerCount = balancer.services.filter(({ listen_port }) => ports.includes(listen_port)).length;
  const noneEligible = targets?.nodes.length === 0;
  const present = distinctTargets(balancer);
  const targetCount =
    noneEligible && targets.uncertain === 0 ? countNodes(present, snapshot.nodeIndex) : present.length;

  let reason: ConditionReason = noneEligible ? 'NoEligibleNodes' : 'Ready';
  if (targetCount === 0) reason = 'NoTargets';
  else if (listenerCount < ports.length) reason = 'NoListeners';

  const id = balancer.id === PLANNED_BALANCER_ID ? '' : ` (ID ${balancer.id})`;
  const sentences = [
    `The balancer ${quote(balancer.name, 128)}${id} forwards ${plural(listenerCount, 'port')} of this Service to ${plural(targetCount, 'target')}.`,
    noneEligible &&
      (targetCount > 0 ? 'No Node is eligible, so the targets that it had are kept.' : 'No Node is eligible.'),
    explainProblems(problems),
    targets && explainLeftOut(targets, snapshot.nodeIndex),
  ];
  return readyWith(blockingReason(problems) ?? reason, sentences.filter(Boolean).join(' '));
}

/** Counts the targets that are Nodes of this cluster. The other targets of an adopted balancer have no NodePorts. */
function countNodes(targets: readonly NodeTarget[], nodeIndex: NodeIndex): number {
  const keys = new Set(nodeIndex.resolved.flatMap((resolvedNode) => resolvedNode.keys));
  return targets.filter((target) => keys.has(targetKey(target))).length;
}
