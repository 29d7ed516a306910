import { keyOf } from '../../core/annotations/table.ts';
import { type Finding, isError } from '../../core/api/findings.ts';
import type { Balancer } from '../../core/api/hetzner.ts';
import { readyCondition, type Service, serviceKey, withAnnotations } from '../../core/api/service.ts';
import { takeoverDefaults } from '../../core/desired/takeover-defaults.ts';
import { isIntended } from '../../core/nodes/left-out.ts';
import { needsConsent } from '../../core/ownership/lookup.ts';
import { isAlreadyManaged, otherControllerOf, type Scope } from '../../core/ownership/scope.ts';
import { observe } from '../../core/plan/builder/observe.ts';
import { planService } from '../../core/plan/plan.ts';
import { planWarnings } from '../../core/review/plan-warnings.ts';
import { validateOffline } from '../../core/review/review.ts';
import { quote } from '../../core/text.ts';
import { removeIdRemedy, replaceIdRemedy } from '../../core/validation/balancer.ts';
import { withDenials } from '../../core/validation/policy.ts';
import { isUnconfirmed, withoutLists } from '../../core/validation/unknown-lists.ts';
import { type ValidationResult, validateInCluster } from '../../core/validation/validate.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { checkCondition } from './condition.ts';
import { type ControllerRead, checkController, type ServiceContext, type ServiceController } from './controller.ts';
import { causedBy, type DoctorFinding, nodeCause, objectOf } from './findings.ts';
import { checkFirewalls, type PublicNode } from './firewalls.ts';
import { checkHealth, type UnhealthyTarget } from './health.ts';
import { checkLostBalancer } from './lost-balancer.ts';
import { checkSelector, checkTargets, type NodeTargetState, nodeTargetStates } from './targets.ts';

export interface ServiceReport {
  readonly service: string;
  readonly owner: ServiceController;
  /** Null when the Service has no balancer, and undefined when that is unknown. */
  readonly balancer: { id: number; name: string; type: string; location: string } | null | undefined;
  readonly addresses: readonly string[];
  /** Undefined when the targets could not be worked out. */
  readonly nodes: readonly Omit<NodeTargetState, 'blocker'>[] | undefined;
  readonly unhealthy: readonly UnhealthyTarget[];
}

/** Admission's warnings about the targets that a Service will get. Other checks see the targets that it has. */
const NO_TARGET_WARNINGS = ['no-targets', 'no-reachable-targets'];
const TARGET_WARNINGS = [...NO_TARGET_WARNINGS, 'too-many-targets', 'hccm-skips-nodes'];

/** Reports on every LoadBalancer Service: who runs it, its balancer and targets, and its problems. */
export function examineServices(
  clusterRead: ControllerRead,
  publicNodes: readonly PublicNode[],
): { services: ServiceReport[]; problems: DoctorFinding[] } {
  const examined = clusterRead.services
    .filter((service) => service.spec.type === 'LoadBalancer')
    .map((service) => examine(service, clusterRead, publicNodes));
  return { services: examined.map(({ report }) => report), problems: examined.flatMap(({ problems }) => problems) };
}

function examine(
  live: Service,
  clusterRead: ControllerRead,
  publicNodes: readonly PublicNode[],
): { report: ServiceReport; problems: DoctorFinding[] } {
  const { snapshot, readErrors } = clusterRead;
  // The reconciler's defaults are added, so that a key which the reconciler would fill is not reported as missing.
  const getsDefaults = !isAlreadyManaged(live, snapshot) && !otherControllerOf(live, snapshot);
  const service = getsDefaults ? withAnnotations(live, takeoverDefaults(live, snapshot)) : live;
  const validation = validateInCluster(service, snapshot);
  const { input, ownership, scope, context } = validation;
  const owner = controllerOf(scope, clusterRead);
  const balancer = owner === 'out-of-scope' ? snapshot.owners.bindingOf(service).hccm : context.balancer;
  const report: ServiceReport = {
    service: serviceKey(service),
    owner,
    balancer: balancer ? summaryOf(balancer) : snapshot.cloud.balancers && null,
    addresses: service.status?.loadBalancer?.ingress?.flatMap(({ ip, hostname }) => ip ?? hostname ?? []) ?? [],
    nodes: undefined,
    unhealthy: [],
  };
  if (!snapshot.owners.isActive(service)) return { report, problems: [] };

  const canPlan = readErrors.blocker === undefined;
  const isManaged = scope.kind === 'managed';
  const plan = canPlan && isManaged ? planService(observe(live, snapshot)) : undefined;
  const holder = ownership.role === 'guest' && ownership.holder ? serviceKey(ownership.holder) : undefined;
  const serviceContext: ServiceContext = { input, balancer, owner, isManaged, holder, planned: plan?.targets };
  const nodes = canPlan && (owner !== 'other' || balancer) ? nodeTargetStates(serviceContext) : undefined;
  const health = checkHealth(serviceContext);
  const mistakes = [...checkSelector(input), ...admissionProblems(live, validation, clusterRead)];
  const ofTargets = [...checkTargets(serviceContext, nodes ?? [], clusterRead.hccm), ...health.problems];
  const ofController = checkController(serviceContext, scope, clusterRead);
  const errorCodes = mistakes.filter(isError).map(({ code }) => code);
  return {
    report: {
      ...report,
      nodes: nodes?.map(({ node, isTarget, reason }) => ({ node, isTarget, reason })),
      unhealthy: health.unhealthy,
    },
    problems: [
      ...withTargetCauses(mistakes, ofTargets, nodes ?? []),
      ...checkLostBalancer(serviceContext, clusterRead, isManaged ? errorCodes : []),
      ...checkFirewalls(serviceContext, publicNodes),
      ...ofTargets,
      ...(owner === 'nobody' || owner === 'other' ? ofController : causedBy(ofController, { codes: errorCodes })),
      ...(errorCodes.length > 0 || repeatsCondition(live, [...mistakes, ...ofTargets])
        ? []
        : checkCondition(serviceContext, plan)),
    ],
  };
}

/** A warning that there will be no target is dropped if another problem says that there is none, or why. */
function withTargetCauses(
  mistakes: readonly DoctorFinding[],
  ofTargets: readonly DoctorFinding[],
  states: readonly NodeTargetState[],
): DoctorFinding[] {
  const isSaid = [...mistakes, ...ofTargets].some(({ code }) =>
    ['selector-on-server', 'balancer-empty', 'port-down'].includes(code),
  );
  const blocked = states.flatMap(({ node, blocker }) => (blocker && !isIntended(blocker) ? node : []));
  const skipped = states.flatMap(({ node, blocker }) => (blocker?.code === 'skipped-by-hccm' ? node : []));
  return mistakes.flatMap((one) => {
    if (one.code === 'hccm-skips-nodes') return causedBy([one], nodeCause(skipped));
    if (!NO_TARGET_WARNINGS.includes(one.code)) return one;
    return isSaid ? [] : causedBy([one], nodeCause(blocked));
  });
}

/** Whether the Service's condition, or the one that it is about to get, only says what these problems say. */
function repeatsCondition(service: Service, problems: readonly DoctorFinding[]): boolean {
  const condition = readyCondition(service);
  if (condition?.status === 'False' && condition.reason !== 'NoTargets') return false;
  return problems.some(({ code }) => code === 'balancer-empty' || TARGET_WARNINGS.includes(code));
}

function summaryOf({ id, name, load_balancer_type, location }: Balancer): ServiceReport['balancer'] {
  return { id, name, type: load_balancer_type.name, location: location.name };
}

/** Admission's findings about a Service that already exists. */
function admissionProblems(
  live: Service,
  validation: ValidationResult,
  { snapshot, readErrors }: ClusterRead,
): DoctorFinding[] {
  const { input, scope, context } = validation;
  // MetalLB and its like need none of Hetzner's annotations.
  const isForeign = scope.kind === 'skipped' && !context.balancer;
  const seesCluster = readErrors.hasRead('settings', 'scope', 'nodes', 'records');
  const findings = seesCluster
    ? [...validation.findings, ...planWarnings(validation)]
    : validateOffline(input.service, snapshot.policy, snapshot.cloud);
  // Settings that could not be read may supply a location, network or type, as an unread balancer may.
  const known = readErrors.hasRead('settings') ? snapshot.cloud : withoutLists(snapshot.cloud, ['balancers']);
  return withDenials(findings, snapshot.policy)
    .filter((finding) => !isUnconfirmed(finding, live, known))
    .map((finding) => (finding.code === 'read-only-annotation' ? forExistingService(finding, validation) : finding))
    .map((finding): Finding => (isForeign ? { ...finding, severity: 'warning' } : finding))
    .map((finding) => ({ ...finding, objects: [objectOf(input.service)], commands: [] }));
}

/**
 * Admission words its finding about a read-only key for a Service that does not exist yet. On an existing Service the
 * key may be harmless, or the second balancer that the finding warns of may have been created.
 */
function forExistingService(finding: Finding, { input, ownership, context: { balancer } }: ValidationResult): Finding {
  if (finding.key !== keyOf('id') || input.parsed.values.id === balancer?.id)
    return { ...finding, severity: 'warning' };
  const hasOwn =
    ownership.role === 'holder' && (ownership.acquisition === 'held' || ownership.acquisition === 'hand-over');
  const wanted = input.snapshot.cloud.balancers?.find(({ id }) => id === input.parsed.values.id);
  if (!balancer || !hasOwn || !wanted || needsConsent(wanted, input.service.metadata.namespace)) return finding;
  const isNamed = wanted.name === input.parsed.values.name;
  const remedy = isNamed ? removeIdRemedy(wanted) : replaceIdRemedy(wanted, input.parsed, `balancer ${wanted.id}`);
  return {
    ...finding,
    message: `This key is read-only and was ignored. The Service got a second paid balancer, ${quote(balancer.name)} (${balancer.id}).`,
    remedy: `${remedy} and recreate the Service, since an edit keeps the balancer that it has.`,
  };
}

function controllerOf(scope: Scope, { readErrors, hasLeader, snapshot }: ControllerRead): ServiceController {
  if (scope.kind === 'out-of-scope') return scope.kind;
  if (!readErrors.hasRead('scope', 'settings')) return 'unknown';
  if (scope.kind === 'skipped') return 'other';
  if (scope.kind === 'left-to-hccm') return snapshot.hccm === 'on' ? 'hccm' : 'nobody';
  return hasLeader ? 'hcloud-warden' : 'nobody';
}
