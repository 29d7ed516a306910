import { keyOf } from '../core/annotations/table.ts';
import { type Finding, isError } from '../core/api/findings.ts';
import type { Balancer } from '../core/api/hetzner.ts';
import { FINALIZER } from '../core/api/names.ts';
import { hasFinalizer, readyCondition, type Service, serviceKey, withAnnotations } from '../core/api/service.ts';
import { takeoverDefaults } from '../core/desired/takeover-defaults.ts';
import { isAlreadyManaged, TAKE_OVER_REMEDY } from '../core/ownership/scope.ts';
import { type Plan, planService } from '../core/plan/plan.ts';
import { planWarnings } from '../core/review/plan-warnings.ts';
import { validateOffline } from '../core/review/review.ts';
import { quote } from '../core/text.ts';
import { removeIdRemedy, replaceIdRemedy } from '../core/validation/name.ts';
import { isUnconfirmed, withoutLists } from '../core/validation/unknown-lists.ts';
import { type ValidationResult, validateInCluster } from '../core/validation/validate.ts';
import type { ClusterRead } from '../state/read-once.ts';
import { objectOf, type Problem, problem } from './codes.ts';
import { checkHealth, type UnhealthyTarget } from './health.ts';
import { kubectl } from './kubectl.ts';
import { checkEmpty, checkSelector, type NodeTargetState, nodeTargetStates, type ServiceContext } from './targets.ts';

/** Which controller runs a Service's balancer. */
export type ServiceController = 'hcloud-warden' | 'hccm' | 'other' | 'nobody' | 'out-of-scope' | 'unknown';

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

/** Reports on every LoadBalancer Service: who runs it, its balancer and targets, and its problems. */
export function examineServices(clusterRead: ClusterRead): { services: ServiceReport[]; problems: Problem[] } {
  const examined = clusterRead.services
    .filter((service) => service.spec.type === 'LoadBalancer')
    .map((service) => examine(service, clusterRead));
  return {
    services: examined.map(({ report }) => report),
    problems: [...examined.flatMap(({ problems }) => problems), ...checkFinalizers(clusterRead)],
  };
}

function examine(live: Service, clusterRead: ClusterRead): { report: ServiceReport; problems: Problem[] } {
  const { snapshot, readErrors } = clusterRead;
  // The reconciler's defaults are added, so that a key which the reconciler would fill is not reported as missing.
  const service = isAlreadyManaged(live, snapshot) ? live : withAnnotations(live, takeoverDefaults(live, snapshot));
  const validation = validateInCluster(service, snapshot);
  const { input, ownership, scope, context } = validation;
  const owner = ownerOf(validation, clusterRead);
  const balancer = owner === 'out-of-scope' ? snapshot.owners.hccmBalancerOf(service) : context.balancer;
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
  const plan = canPlan && isManaged ? planService(live, snapshot) : undefined;
  const holder = ownership.role === 'guest' ? serviceKey(ownership.holder) : undefined;
  const serviceContext: ServiceContext = { input, balancer, isManaged, holder, planned: plan?.targets };
  const nodes = canPlan && (owner !== 'other' || balancer) ? nodeTargetStates(serviceContext) : undefined;
  const health = checkHealth(serviceContext);
  const selectorProblems = checkSelector(input);
  const causes = [
    ...selectorProblems,
    ...admissionProblems(live, validation, clusterRead, selectorProblems.length > 0),
  ];
  const symptoms = [
    ...(selectorProblems.length > 0 ? [] : checkEmpty(serviceContext, nodes ?? [])),
    ...health.problems,
  ];
  const isExplained = [...causes, ...symptoms].some(isError);
  return {
    report: {
      ...report,
      nodes: nodes?.map(({ node, isTarget, reason }) => ({ node, isTarget, reason })),
      unhealthy: health.unhealthy,
    },
    problems: [
      ...causes,
      ...symptoms,
      ...checkOwner(validation, report, clusterRead),
      ...(isExplained ? [] : checkCondition(live, plan, owner)),
    ],
  };
}

function summaryOf({ id, name, load_balancer_type, location }: Balancer): ServiceReport['balancer'] {
  return { id, name, type: load_balancer_type.name, location: location.name };
}

function ownerOf({ scope }: ValidationResult, { readErrors, install, snapshot }: ClusterRead): ServiceController {
  if (scope.kind === 'out-of-scope') return scope.kind;
  if (!readErrors.hasRead('scope', 'settings')) return 'unknown';
  if (scope.kind === 'skipped') return 'other';
  if (scope.kind === 'left-to-hccm') return snapshot.hccm === 'on' ? 'hccm' : 'nobody';
  return install === 'absent' ? 'nobody' : 'hcloud-warden';
}

function admissionProblems(
  live: Service,
  validation: ValidationResult,
  { snapshot, readErrors }: ClusterRead,
  hasSelectorProblem: boolean,
): Problem[] {
  const { input, scope, context } = validation;
  // MetalLB and its like need none of Hetzner's annotations.
  const isForeign = scope.kind === 'skipped' && !context.balancer;
  const seesCluster = readErrors.hasRead('settings', 'scope', 'nodes', 'records');
  const findings = seesCluster
    ? [...validation.findings, ...planWarnings(validation)]
    : validateOffline(input.service, snapshot.policy, snapshot.cloud);
  // Settings that could not be read may supply a location, network or type, as an unread balancer may.
  const known = readErrors.hasRead('settings') ? snapshot.cloud : withoutLists(snapshot.cloud, ['balancers']);
  return findings
    .filter((finding) => !isUnconfirmed(finding, live, known) && !(hasSelectorProblem && finding.code === 'no-targets'))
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
  if (!balancer || !hasOwn || !wanted) return finding;
  const isNamed = wanted.name === input.parsed.values.name;
  const remedy = isNamed ? removeIdRemedy(wanted) : replaceIdRemedy(wanted, input.parsed, `balancer ${wanted.id}`);
  return {
    ...finding,
    message: `This key is read-only and was ignored. The Service got a second paid balancer, ${quote(balancer.name)} (${balancer.id}).`,
    remedy: `${remedy} and recreate the Service, since an edit keeps the balancer that it has.`,
  };
}

function checkOwner(
  { input, scope }: ValidationResult,
  report: ServiceReport,
  { hccm, install }: ClusterRead,
): Problem[] {
  const object = objectOf(input.service);
  if (report.owner === 'other' && scope.kind === 'skipped') {
    return [problem('service-skipped', object, { message: scope.cause, remedy: TAKE_OVER_REMEDY })];
  }
  if (report.addresses.length > 0) return [];
  const waitsFor = (controller: string, logs: string): Problem[] => [
    problem('no-address-yet', object, {
      message: `${controller} has not given it an address.`,
      remedy: 'Mend the other problems first. If it stays so, the reason is in:',
      commands: [kubectl('describe', 'service', input.service), logs],
    }),
  ];
  if (report.owner === 'hccm' && hccm) return waitsFor('HCCM', kubectl('logs', hccm.resource, hccm.raw));
  if (report.owner === 'hcloud-warden' && typeof install !== 'string' && !readyCondition(input.service)) {
    return waitsFor(report.owner, kubectl('logs', 'deployment', install));
  }
  if (report.owner !== 'nobody') return [];
  const diagnosis =
    scope.kind === 'managed'
      ? { remedy: 'Install hcloud-warden. To see what it would do:', commands: ['hcloud-warden plan'] }
      : { remedy: `--manage class leaves it to HCCM, which runs no balancers here. ${TAKE_OVER_REMEDY}` };
  return [
    problem('no-controller', object, {
      message: 'No controller runs its balancer, so it stays pending.',
      ...diagnosis,
    }),
  ];
}

/**
 * The Service's condition is preferred to the plan, because only the controller knows which writes Hetzner rejected.
 */
function checkCondition(service: Service, plan: Plan | undefined, owner: ServiceController): Problem[] {
  const condition = readyCondition(service);
  const object = objectOf(service);
  const remedy = 'Follow that message. The Events have the history:';
  const commands = [kubectl('describe', 'service', service)];
  if (condition?.status === 'False')
    return [problem('not-ready', object, { message: condition.message, remedy, commands })];
  const outcome = plan?.outcome;
  if (owner !== 'hcloud-warden' || outcome?.kind !== 'status' || !outcome.degraded || !plan?.balancer) return [];
  return [problem('degraded', object, { message: outcome.conditions[0].message, remedy, commands })];
}

function checkFinalizers({ install, services }: ClusterRead): Problem[] {
  if (install !== 'absent') return [];
  const message = `It has the finalizer ${FINALIZER}, and hcloud-warden is not installed, so deleting it hangs.`;
  const remedy = 'Install hcloud-warden again, or take its marks off and leave the balancers running:';
  return services
    .filter((service) => hasFinalizer(service, FINALIZER))
    .map((service) =>
      problem('finalizer-left', objectOf(service), { message, remedy, commands: ['hcloud-warden release'] }),
    );
}
