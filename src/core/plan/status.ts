import { isControlPlane } from '../annotations/control-plane.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer, NodeTarget } from '../api/hetzner.ts';
import { hasFinalizer, type Ingress, readyCondition, type Service, tcpPorts } from '../api/service.ts';
import { allTargets, targetKey } from '../api/targets.ts';
import { explainLeftOut } from '../nodes/left-out.ts';
import type { NodeIndex } from '../nodes/node-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { plural, quote, shorten } from '../text.ts';
import type { PlanProblem } from './builder.ts';
import { CERTIFICATE_PENDING } from './certificates.ts';
import type { Plan } from './plan.ts';
import type { TargetReport } from './targets.ts';

/** What the Service is told once its plan has been carried out. */
export interface DesiredStatus {
  readonly kind: 'report';
  readonly ready: boolean;
  /** Whether someone should look at it, even if it is ready. */
  readonly degraded: boolean;
  readonly reason: string;
  readonly message: string;
  /** Undefined leaves the status's addresses as they are. */
  readonly ingress: readonly Ingress[] | undefined;
}

export type PlanOutcome =
  | DesiredStatus
  /** Not ours, and we have left nothing on it. A `notice` becomes an Event. */
  | { readonly kind: 'untouched'; readonly notice?: string }
  /** Our condition and the named finalizers go. A released Service keeps its addresses. */
  | {
      readonly kind: 'finalize';
      readonly released: boolean;
      readonly finalizers: readonly string[];
      readonly summary: string;
    };

/** A condition's message may have 32 kB. */
const MESSAGE_LIMIT = 16_000;

export function notReady(reason: string, message: string, ingress?: readonly Ingress[]): DesiredStatus {
  return { kind: 'report', ready: false, degraded: true, reason, message: shorten(message, MESSAGE_LIMIT), ingress };
}

export function explainFindings(findings: readonly Finding[]): string {
  return findings.map(({ key, message, remedy }) => `${key}: ${message} ${remedy}`).join(' ');
}

export function explainProblems(problems: readonly PlanProblem[]): string {
  return problems.map(({ message }) => sentence(message)).join(' ');
}

/** As HCCM writes it. */
export function ingressOf(input: ParsedService, { public_net, private_net }: Balancer): Ingress[] {
  const { service, parsed } = input;
  const { values } = parsed;
  if (values.hostname) return [{ hostname: values.hostname }];
  // Without Proxy, kube-proxy answers for the address itself: with no PROXY header, and for the control plane not at all.
  const isProxied =
    isControlPlane(parsed) || tcpPorts(service).some(({ port }) => parsed.forPort(port)['uses-proxyprotocol']);
  const addresses = [
    public_net.enabled && public_net.ipv4.ip,
    public_net.enabled && !values['ipv6-disabled'] && public_net.ipv6.ip,
    ...private_net.map(({ ip }) => !values['disable-private-ingress'] && ip),
  ];
  return addresses.flatMap((ip) => (ip ? { ip, ipMode: isProxied ? 'Proxy' : 'VIP' } : []));
}

export function desiredStatusOf(
  input: ParsedService,
  balancer: Balancer,
  problems: readonly PlanProblem[],
  targets: TargetReport | undefined,
): DesiredStatus {
  const ports = tcpPorts(input.service).map(({ port }) => port);
  const listeners = balancer.services.filter(({ listen_port }) => ports.includes(listen_port)).length;
  const noneEligible = targets?.nodes.length === 0;
  const present = allTargets(balancer);
  const targetCount =
    noneEligible && targets.uncertain === 0 ? countNodes(present, input.snapshot.nodeIndex) : present.length;
  const shortfall = (targetCount === 0 && 'NoTargets') || (listeners < ports.length && 'NoListeners') || undefined;
  const failure = problems.find(({ blocking }) => blocking)?.reason ?? shortfall;
  const message = [
    `The balancer ${quote(balancer.name, 128)} (ID ${balancer.id}) has ${plural(listeners, 'listener')} of this Service and ${plural(targetCount, 'target')}.`,
    noneEligible &&
      (targetCount > 0 ? 'No Node is eligible, so the targets that it had are kept.' : 'No Node is eligible.'),
    explainProblems(problems),
    targets && explainLeftOut(targets, input.snapshot.nodeIndex),
  ];
  return {
    kind: 'report',
    ready: failure === undefined,
    degraded:
      (failure !== undefined && failure !== CERTIFICATE_PENDING) ||
      noneEligible ||
      problems.some(({ reason }) => reason !== CERTIFICATE_PENDING) ||
      hasLostNodes(targets),
    reason: failure ?? (noneEligible ? 'NoEligibleNodes' : 'Ready'),
    message: shorten(message.filter(Boolean).join(' '), MESSAGE_LIMIT),
    ingress: ingressOf(input, balancer),
  };
}

/** An adopted balancer's other targets do not answer on our NodePorts. */
function countNodes(targets: readonly NodeTarget[], nodeIndex: NodeIndex): number {
  const keys = new Set(nodeIndex.resolved.flatMap((resolvedNode) => resolvedNode.keys));
  return targets.filter((target) => keys.has(targetKey(target))).length;
}

/** Nodes that the Service asks for and cannot have, as opposed to those that it chose to leave out. */
function hasLostNodes(targets: TargetReport | undefined): boolean {
  return targets !== undefined && targets.asked > targets.nodes.length;
}

function sentence(text: string): string {
  return /[.!?]$/.test(text) ? text : `${text}.`;
}

export interface FinalizerPatch {
  /** Our condition goes, and the addresses become `ingress` unless that is undefined. */
  readonly status: { readonly ingress: readonly Ingress[] | undefined } | undefined;
  /** Those that stay. */
  readonly finalizers: readonly string[] | undefined;
}

/** Whether carrying out the plan would write nothing, anywhere. */
export function isSettled(service: Service, { steps, outcome }: Plan): boolean {
  if (steps.length > 0) return false;
  if (outcome.kind === 'untouched') return true;
  return outcome.kind === 'report' ? isReported(service, outcome) : isFinalized(service, outcome);
}

export function isReported(service: Service, { ready, reason, message, ingress }: DesiredStatus): boolean {
  const condition = readyCondition(service);
  return (
    condition?.status === (ready ? 'True' : 'False') &&
    condition.reason === reason &&
    condition.message === message &&
    (ingress === undefined || formatIngress(ingress) === formatIngress(service.status?.loadBalancer?.ingress ?? []))
  );
}

export function isFinalized(service: Service, { finalizers }: Extract<PlanOutcome, { kind: 'finalize' }>): boolean {
  return readyCondition(service) === undefined && !finalizers.some((finalizer) => hasFinalizer(service, finalizer));
}

/** The two writes that let a Service go. Each is undefined when it is not needed. */
export function finalizerPatchOf(
  service: Service,
  outcome: Extract<PlanOutcome, { kind: 'finalize' }>,
): FinalizerPatch {
  const held = service.metadata.finalizers ?? [];
  const kept = held.filter((finalizer) => !outcome.finalizers.includes(finalizer));
  const vanishes = service.metadata.deletionTimestamp !== undefined && kept.length === 0;
  return {
    status: !vanishes && readyCondition(service) ? { ingress: outcome.released ? undefined : [] } : undefined,
    finalizers: kept.length < held.length ? kept : undefined,
  };
}

function formatIngress(ingress: readonly Ingress[]): string {
  return ingress.map(({ ip, hostname, ipMode }) => `${ip} ${hostname} ${ipMode}`).join();
}
