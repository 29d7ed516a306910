import { keyOf } from '../../core/annotations/table.ts';
import { type Finding, isError, type Problem, sentence } from '../../core/api/findings.ts';
import type { Balancer } from '../../core/api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER, FINALIZER } from '../../core/api/names.ts';
import type { ConditionReason } from '../../core/api/reasons.ts';
import {
  addressesOf,
  hasFinalizer,
  hasIngress,
  hasWardenClass,
  hasWardenConditions,
  readyCondition,
  type Service,
  serviceKey,
  withAnnotations,
} from '../../core/api/service.ts';
import { takeoverDefaults } from '../../core/desired/takeover-defaults.ts';
import { keepLast } from '../../core/keep-last.ts';
import { isIntended, type LeftOutReason } from '../../core/nodes/left-out.ts';
import { needsConsent } from '../../core/ownership/lookup.ts';
import { isAlreadyManaged, otherControllerOf, type Scope } from '../../core/ownership/scope.ts';
import { asProblem } from '../../core/plan/builder/builder.ts';
import { observe } from '../../core/plan/builder/observe.ts';
import type { DesiredStatus, Plan } from '../../core/plan/builder/types.ts';
import { planService } from '../../core/plan/plan.ts';
import { planWarnings } from '../../core/review/plan-warnings.ts';
import { validateOffline } from '../../core/review/review.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { quote } from '../../core/text.ts';
import { removeIdRemedy, replaceIdRemedy } from '../../core/validation/balancer.ts';
import { withDenials } from '../../core/validation/policy.ts';
import { isUnconfirmed, withoutLists } from '../../core/validation/unknown-lists.ts';
import { type ValidationResult, validateInCluster } from '../../core/validation/validate.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type ControllerRead, checkController, type ServiceContext, type ServiceController } from './controller.ts';
import { type DoctorFinding, type Fix, kubectl, nodeCause, objectOf, problem } from './findings.ts';
import { checkFirewalls, type PublicNodes } from './firewalls.ts';
import { checkHealth, type UnhealthyTarget } from './health.ts';
import { checkSelector, checkTargets, type NodeTargetState, nodeTargetStates } from './targets.ts';

export interface ServiceReport {
  readonly service: string;
  readonly owner: ServiceController;
  readonly isManaged: boolean;
  /** Null when the Service has no balancer, and undefined when that is unknown. */
  readonly balancer: { id: number; name: string; type: string; location: string } | null | undefined;
  readonly addresses: readonly string[];
  /** Undefined when the targets could not be worked out. */
  readonly nodes: readonly NodeTargetState[] | undefined;
  readonly unhealthy: readonly UnhealthyTarget[];
}

type ExaminedService = { readonly report: ServiceReport; readonly problems: readonly DoctorFinding[] };

/** Admission's warnings about the targets that a Service will get. Other checks see the targets that it has. */
const NO_TARGET_WARNINGS = ['no-targets', 'no-reachable-targets'];
const TARGET_WARNINGS = [...NO_TARGET_WARNINGS, 'too-many-targets', 'hccm-skips-nodes'];

/** Reports on a LoadBalancer Service: who runs it, its balancer and targets, and its problems. */
export function examineService(live: Service, clusterRead: ControllerRead, publicNodes?: PublicNodes): ExaminedService {
  const { snapshot, readErrors } = clusterRead;
  // The reconciler's defaults are added, so that a key which the reconciler would fill is not reported as missing.
  const getsDefaults = !isAlreadyManaged(live, snapshot) && !otherControllerOf(live, snapshot);
  const service = getsDefaults ? withAnnotations(live, takeoverDefaults(live, snapshot)) : live;
  const validation = validateInCluster(service, snapshot);
  const { input, ownership, scope, context } = validation;
  const owner = controllerOf(scope, clusterRead);
  const balancer = owner === 'out-of-scope' ? snapshot.owners.bindingOf(service).hccm : context.balancer;
  const isManaged = scope.kind === 'managed';
  const report: ServiceReport = {
    service: serviceKey(service),
    owner,
    isManaged,
    balancer: balancer ? summaryOf(balancer) : snapshot.cloud.balancers && null,
    addresses: service.status?.loadBalancer?.ingress?.flatMap(({ ip, hostname }) => ip ?? hostname ?? []) ?? [],
    nodes: undefined,
    unhealthy: [],
  };
  if (!snapshot.owners.isActive(service)) return { report, problems: [] };

  const canPlan = readErrors.blocker === undefined;
  const plan = canPlan && isManaged ? planService(observe(live, snapshot)) : undefined;
  const holder = ownership.role === 'guest' && ownership.holder ? serviceKey(ownership.holder) : undefined;
  const serviceContext: ServiceContext = { input, balancer, scope, owner, isManaged, holder, planned: plan?.targets };
  const nodes = canPlan && (owner !== 'other' || balancer) ? nodeTargetStates(serviceContext) : undefined;
  const health = checkHealth(serviceContext);
  const mistakes = [...checkSelector(input), ...admissionProblems(live, validation, clusterRead)];
  const ofTargets = [...checkTargets(serviceContext, nodes ?? [], clusterRead.hccm), ...health.problems];
  const errorCodes = mistakes.filter(isError).map(({ code }) => code);
  const codes = [...mistakes, ...ofTargets].map(({ code }) => code);
  const problems = [
    ...mistakes.flatMap((one) => besideOthers(one, codes, nodes ?? [])),
    ...checkLostBalancer(serviceContext, clusterRead, isManaged ? errorCodes : []),
    ...checkFirewalls(serviceContext, publicNodes),
    ...ofTargets,
    ...checkController(serviceContext, clusterRead, errorCodes),
    ...(errorCodes.length > 0 || repeatsCondition(live, codes) ? [] : checkCondition(serviceContext, plan)),
  ];
  return { report: { ...report, nodes, unhealthy: health.unhealthy }, problems };
}

/** Gives a finding of admission its cause, or drops it if a problem with one of `codes` says the same or supersedes it. */
function besideOthers(one: DoctorFinding, codes: string[], states: NodeTargetState[]): DoctorFinding[] {
  const causedBy = (matches: (blocker: LeftOutReason) => boolean): DoctorFinding[] => {
    const nodes = states.filter(({ blocker }) => blocker && matches(blocker)).map(({ node }) => node);
    return [{ ...one, causes: [nodeCause(nodes)] }];
  };
  if (one.code === 'hccm-skips-nodes') return causedBy(({ code }) => code === 'skipped-by-hccm');
  // The fix of a check at the wrong port brings the graceful check back.
  const isOfPort = one.code === 'graceful-undone' && one.key.endsWith('health-check-port');
  if (isOfPort && codes.some((code) => code === 'port-down' || code.startsWith('check-'))) return [];
  if (!NO_TARGET_WARNINGS.includes(one.code)) return [one];
  const isSaid = codes.some((code) => ['selector-on-server', 'balancer-empty', 'port-down'].includes(code));
  return isSaid ? [] : causedBy((blocker) => !isIntended(blocker));
}

/** Whether the Service's condition, or the one that it is about to get, only says what these problems say. */
function repeatsCondition(service: Service, codes: readonly string[]): boolean {
  const condition = readyCondition(service);
  if (condition?.status === 'False' && condition.reason !== 'NoTargets') return false;
  return codes.some((code) => code === 'balancer-empty' || TARGET_WARNINGS.includes(code));
}

function summaryOf({ id, name, load_balancer_type, location }: Balancer): ServiceReport['balancer'] {
  return { id, name, type: load_balancer_type.name, location: location.name };
}

/** Admission's findings about a Service that already exists. */
function admissionProblems(live: Service, validation: ValidationResult, { readErrors }: ClusterRead): DoctorFinding[] {
  const { input, scope, context } = validation;
  const { snapshot } = input;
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

const EXPIRY_CODES = ['certificate-expired', 'certificate-expiring', 'certificate-renewal-failed'];
const RETRIED = 'hcloud-warden retries by itself.';

/** The fixes that the plan's problems lack, doctor's problems with the same cause, and the message for many Services. */
// biome-ignore format: one reason to a row
const REASONS: Readonly<Partial<Record<ConditionReason, { readonly remedy?: string; readonly causes?: readonly string[]; readonly shared?: string }>>> = {
  WaitingForHolder: { remedy: "Fix that Service's problem. This one then gets its listeners." },
  MovingLoadBalancer: { remedy: 'Give the successor a ready pod, and mend its errors.' },
  NoTargets: { remedy: 'Add a Node that the balancer can reach, or make one of those eligible.' },
  CertificatePending: { remedy: "Wait a few minutes. Hetzner issues it only if the domains use Hetzner's name servers." },
  CertificatesUnread: { remedy: `Check that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  CertificateExpired: { causes: ['certificate-expired'] },
  TlsSecretForbidden: { causes: ['tls-secret-forbidden'] },
  NetworkNotFound: { causes: ['network-not-found'] },
  NotInCatalogue: { remedy: 'Choose from "hcloud location list" and "hcloud load-balancer-type list".' },
  CheckingForSecondWriter: { remedy: 'Wait two minutes. If this is a copy of another cluster, give it another --cluster-name.' },
  WrongProject: { causes: ['wrong-project'] },
  HetznerRefused: { shared: 'Hetzner refuses a change.', remedy: `If that is a limit, ask for a higher one in the Hetzner Console or delete what is unused. Otherwise change the annotation that asks for it. ${RETRIED}` },
  HetznerUnavailable: { shared: 'Requests to Hetzner fail.', remedy: `Check Hetzner's status page, and that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  TokenRejected: { shared: "Hetzner refuses hcloud-warden's token.", remedy: "Put a valid Read & Write token in hcloud-warden's Secret. It needs no restart.", causes: ['token-rejected', 'token-missing'] },
};

const ASK_FOR_LESS = `Remove that obstacle, or change the Service so that it asks for less. ${RETRIED}`;

/**
 * The problems that only the Service's LoadBalancerReady condition, or its plan, shows. The condition is preferred,
 * because only the controller knows which writes Hetzner rejected.
 */
export function checkCondition(context: ServiceContext, plan: Plan | undefined): DoctorFinding[] {
  const { service } = context.input;
  const condition = readyCondition(service);
  const planned = plan?.outcome.kind === 'status' ? plan.outcome : undefined;
  const isDegraded = context.owner === 'hcloud-warden' && planned?.degraded && plan?.balancer;
  if (condition?.status !== 'False') return isDegraded ? [degraded(service, planned, plan)] : [];
  if (condition.reason === 'WaitingToReplace') return [];
  const { remedy, causes = [], shared } = REASONS[condition.reason as ConditionReason] ?? {};
  const isAsPlanned = planned?.conditions[0].reason === condition.reason && planned.problems.length > 0;
  const found = merged(isAsPlanned ? planned.problems : [asProblem(condition.message)]);
  const fix =
    [found.remedy, remedy].filter(Boolean).join(' ') || (isAsPlanned ? ASK_FOR_LESS : 'Do as the message says.');
  const commands = [kubectl('describe', 'service', service)];
  const details = { commands, causes: [{ codes: [...causes, 'balancer-deleted'] }], shared };
  return [problem('not-ready', service, { message: found.message, remedy: fix, ...details })];
}

function degraded(service: Service, { problems }: DesiredStatus, { targets }: Plan): DoctorFinding {
  const missed = [...(targets?.leftOut.values() ?? [])].filter(({ reason }) => !isIntended(reason));
  // An unusable Secret comes first. It is the cause of an expiry, and not its effect.
  const codes = problems[0]?.reason === 'CertificateAtRisk' ? EXPIRY_CODES : ['tls-secret-forbidden'];
  const { message, remedy } = merged(problems);
  // Nodes that are missing are a problem of their own, whatever is wrong with a certificate.
  const cause = missed.length > 0 ? nodeCause(missed.flatMap(({ nodes }) => nodes)) : { codes };
  return problem('degraded', service, { message, remedy: remedy || ASK_FOR_LESS, causes: [cause] });
}

function merged(problems: readonly Problem[]): Problem {
  const remedies = new Set(problems.flatMap(({ remedy }) => remedy || []));
  return { message: problems.map(({ message }) => sentence(message)).join(' '), remedy: [...remedies].join(' ') };
}

/** Finds a Service that has had a balancer which the project no longer has. `obstacles` are its errors' codes. */
export function checkLostBalancer(context: ServiceContext, read: ClusterRead, obstacles: string[]): DoctorFinding[] {
  const { service, snapshot } = context.input;
  const { owners, cloud } = snapshot;
  if (!cloud.balancers || context.owner === 'unknown') return [];
  const record = context.balancer ? undefined : owners.bindingOf(service).missing?.record;
  const wasAdopted = !context.balancer && owners.missesAdoptedBalancer(service);
  if (!record && !wasAdopted && !publishesLostAddress(context)) return [];
  const [address = 'its address'] = record?.addresses ?? addressesOf(service);
  const fix = fixFor(context, wasAdopted, read);
  const first = `First fix this Service's other errors (${[...new Set(obstacles)].join(', ')}).`;
  const message = `The balancer has been deleted at Hetzner, so nothing answers at ${address}.`;
  const remedy = obstacles.length > 0 ? `${first} ${fix.remedy}` : fix.remedy;
  const shared = 'The balancers have been deleted at Hetzner.';
  const causes = [{ codes: ['wrong-project'] }];
  return [problem('balancer-deleted', service, { ...fix, message, remedy, causes, shared })];
}

/** This needs no record of the balancer, and so also works for HCCM's Services and before the install. */
function publishesLostAddress({ input: { service, snapshot }, balancer, owner }: ServiceContext): boolean {
  if (!hasIngress(service)) return false;
  const isWardens = hasFinalizer(service, FINALIZER) || hasWardenClass(service) || hasWardenConditions(service);
  if (!isWardens && owner !== 'hccm' && !hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) return false;
  const addresses = addressesOf(service);
  // The status may hold a host name in place of the addresses. An address beside HCCM's balancer is MetalLB's.
  if (addresses.length === 0 || (!isWardens && snapshot.owners.bindingOf(service).hccm)) return !balancer;
  return !addresses.some((address) => knownAddresses(snapshot).has(address));
}

const knownAddresses = keepLast(({ cloud: { balancers = [] }, nodeIndex }: Snapshot) => {
  const interfaces = balancers.flatMap(({ public_net: { ipv4, ipv6 }, private_net }) => [ipv4, ipv6, ...private_net]);
  // ServiceLB has HCCM's finalizer, and publishes the addresses of the Nodes.
  return new Set([...interfaces.map(({ ip }) => ip), ...nodeIndex.nodes.flatMap((node) => node.addresses)]);
});

function fixFor({ owner, isManaged }: ServiceContext, wasAdopted: boolean, { hccm }: ClusterRead): Fix {
  const dns = 'Then point DNS at the new address.';
  if (wasAdopted)
    return { remedy: `It was made outside the cluster. Create it there again, under the same name. ${dns}` };
  if (owner === 'hccm' && hccm) {
    const remedy = `HCCM creates another only when the Service changes or HCCM restarts, so restart it. ${dns}`;
    return { remedy, commands: [kubectl('rollout restart', hccm.resource, hccm.raw)] };
  }
  if (owner === 'hcloud-warden') return { remedy: `hcloud-warden creates another at its next resync. ${dns}` };
  const remedy = `A running hcloud-warden creates another${isManaged ? '' : ' under --manage all'}. ${dns} To preview that:`;
  return { remedy, commands: [`hcloud-warden plan${isManaged ? '' : ' --manage all'}`] };
}
