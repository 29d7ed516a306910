import { keyOf, namesInGroup } from '../annotations/table.ts';
import { type Finding, isError } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { LABEL } from '../api/labels.ts';
import { CLOUD_PROVIDER_FINALIZER, DEFAULTED_ANNOTATION, FINALIZER, IGNORE_LABEL } from '../api/names.ts';
import {
  hasFinalizer,
  hasOurClass,
  readyCondition,
  type Service,
  type StringMap,
  serviceKey,
  withAnnotations,
} from '../api/service.ts';
import { firstDefaults } from '../desired/takeover-defaults.ts';
import { explainLeftOut } from '../nodes/left-out.ts';
import type { GuestOwnership, HolderOwnership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { isTaken, scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { type ValidationResult, validateInCluster } from '../validation/validate.ts';
import { recordedSteps } from './adoption.ts';
import { planBalancer, planOwnerLabels, planTargetsOnly } from './balancer.ts';
import { NO_HISTORY, PlanBuilder, type RetryHistory } from './builder.ts';
import { CERTIFICATE_PENDING } from './certificates.ts';
import { type CleanupPlan, planRelease, planTeardown } from './cleanup.ts';
import { creationSteps, plannedBalancer } from './create.ts';
import { planGuest, planGuestCleanup } from './guest.ts';
import {
  type DesiredStatus,
  desiredStatusOf,
  explainFindings,
  explainProblems,
  notReady,
  type PlanOutcome,
} from './status.ts';
import type { Step } from './steps.ts';
import type { TargetReport } from './targets.ts';

/** Everything that one pass does for one Service, as plain data. */
export interface Plan {
  /** The balancer that the steps act on, as observed. Undefined when there is none yet, or none to touch. */
  readonly balancer: Balancer | undefined;
  readonly steps: readonly Step[];
  readonly outcome: PlanOutcome;
  /** Where the Nodes stand, for a holder. */
  readonly targets?: TargetReport | undefined;
  /** Hetzner is still working on something that the next plan depends on. */
  readonly awaitsCertificate?: boolean;
}

const UNTOUCHED: Plan = { balancer: undefined, steps: [], outcome: { kind: 'untouched' } };
const READ_ONLY_KEYS = new Set(namesInGroup('read-only').map(keyOf));

/** The world must hold the balancers, the servers and the catalogue: a plan takes what it does not find as absent. */
export function planService(service: Service, snapshot: Snapshot, history: RetryHistory = NO_HISTORY): Plan {
  const scope = scopeOf(service, snapshot);
  if (scope.kind === 'managed' && service.metadata.deletionTimestamp === undefined)
    return planOurs(service, snapshot, history);
  const input = parseService(service, snapshot);
  if (isTornDown(service, snapshot)) {
    const finalizers = [FINALIZER, CLOUD_PROVIDER_FINALIZER];
    return withCleanupOutcome(planTeardown(input, history), { released: false, finalizers });
  }
  const hasOurTraces = isTaken(service, snapshot) || readyCondition(service) !== undefined;
  if (hasOurTraces) return withCleanupOutcome(planRelease(input, history), { released: true, finalizers: [FINALIZER] });
  return scope.kind === 'skipped' ? { ...UNTOUCHED, outcome: { kind: 'untouched', notice: scope.message } } : UNTOUCHED;
}

/** Whether its plan could depend on Hetzner. Most Services of a cluster are of no concern, and cost no request. */
export function concernsHetzner(service: Service, snapshot: Snapshot): boolean {
  const { kind } = scopeOf(service, snapshot);
  return kind === 'managed' || kind === 'skipped' || isTaken(service, snapshot) || isTornDown(service, snapshot);
}

function isTornDown(service: Service, snapshot: Snapshot): boolean {
  const { metadata, spec } = service;
  if (spec.type === 'LoadBalancer' && metadata.deletionTimestamp === undefined) return false;
  if (metadata.labels?.[IGNORE_LABEL] === 'true' || snapshot.owners.ignoresNamespace(service)) return false;
  const heldByHccm = hasFinalizer(service, CLOUD_PROVIDER_FINALIZER);
  const { manage } = snapshot.policy;
  if (hasOurClass(service) || (manage === 'all' && !spec.loadBalancerClass))
    return heldByHccm || isTaken(service, snapshot);
  return isTaken(service, snapshot) && !(heldByHccm && (manage === 'class' || snapshot.hccm === 'on'));
}

function withCleanupOutcome(
  { balancer, steps, problems, summary }: CleanupPlan,
  end: { released: boolean; finalizers: readonly string[] },
): Plan {
  if (problems.length === 0) return { balancer, steps, outcome: { kind: 'finalize', ...end, summary } };
  const remedy = `The finalizer ${FINALIZER} stays until this succeeds. Remove it to leave the balancer as it is.`;
  return { balancer, steps, outcome: notReady('CleanupFailed', `${explainProblems(problems)} ${remedy}`) };
}

function planOurs(service: Service, snapshot: Snapshot, history: RetryHistory): Plan {
  const defaults = isTaken(service, snapshot) ? {} : firstDefaults(service, snapshot);
  const plan = planByOwnership(validateForPlan(withAnnotations(service, defaults), snapshot), history);
  const isInvolved = plan.steps.length > 0 || isTaken(service, snapshot);
  return isInvolved ? { ...plan, steps: [...takeService(service, defaults, snapshot), ...plan.steps] } : plan;
}

/** As the reconciler sees it: without the read-only keys, which do no harm once they are there. */
function validateForPlan(service: Service, snapshot: Snapshot): ValidationResult {
  const annotations = Object.entries(service.metadata.annotations ?? {}).filter(([key]) => !READ_ONLY_KEYS.has(key));
  const validation = validateInCluster(
    { ...service, metadata: { ...service.metadata, annotations: Object.fromEntries(annotations) } },
    snapshot,
  );
  if (!snapshot.owners.sharedBalancerOf(service)) return validation;
  // A holder that changes a setting must not break the guests that had repeated it.
  const findings = validation.findings.filter(
    (finding) => !(isError(finding) && finding.code === 'guest-setting-differs'),
  );
  return { ...validation, findings };
}

function takeService(service: Service, annotations: StringMap, snapshot: Snapshot): Step[] {
  const finalizers = service.metadata.finalizers ?? [];
  // An HCCM that still runs would put its finalizer straight back.
  const evictsHccm = hasFinalizer(service, CLOUD_PROVIDER_FINALIZER) && snapshot.hccm === 'off';
  if (hasFinalizer(service, FINALIZER) && !evictsHccm && annotations[DEFAULTED_ANNOTATION] === undefined) return [];
  const others = finalizers.filter((finalizer) => finalizer !== FINALIZER && finalizer !== CLOUD_PROVIDER_FINALIZER);
  return [{ kind: 'take-service', annotations, finalizers: [...others, FINALIZER] }];
}

const TARGET_KEYS = new Set([keyOf('node-selector'), keyOf('include-excluded-nodes'), keyOf('targets')]);
const WRONG_PROJECT = notReady(
  'WrongProject',
  "Neither this Service's balancer nor any Node's server is in this Hetzner project, so nothing is created or adopted. Check that the token is the right project's.",
);

/** The plan for a living Service of ours, by its right to the balancer. */
export function planByOwnership({ input, ownership, findings }: ValidationResult, history: RetryHistory): Plan {
  const { service, snapshot } = input;
  const shared = snapshot.owners.sharedBalancerOf(service);
  const own = shared ?? snapshot.owners.balancerHeldBy(service) ?? snapshot.owners.hccmBalancerOf(service);
  if (!own && service.status?.loadBalancer?.ingress?.length && snapshot.nodeIndex.isOtherProject)
    return idle(WRONG_PROJECT);
  const errors = findings.filter(isError);
  if (shared && (ownership.role === 'conflict' || shared !== ownership.balancer)) {
    const builder = new PlanBuilder(shared, history);
    planGuestCleanup(builder, input);
    const why =
      ownership.role === 'conflict' ? explainFindings([ownership.finding]) : 'It is leaving the shared balancer.';
    return {
      balancer: shared,
      steps: builder.steps,
      outcome: notReady('BalancerHeld', `${why} ${explainProblems(builder.problems)}`.trim(), []),
    };
  }
  if (ownership.role === 'conflict') {
    const isHolder = snapshot.owners.balancerHeldBy(service) !== undefined;
    const lostIt = isTaken(service, snapshot) && !isHolder;
    return idle(notReady('BalancerHeld', explainFindings([ownership.finding]), lostIt ? [] : undefined));
  }
  if (errors.length > 0) return planInvalid(input, ownership, errors, history);
  if (ownership.role === 'guest') return planAsGuest(input, ownership, history);
  return ownership.balancer
    ? planExisting(input, ownership, ownership.balancer, history)
    : planNew(input, ownership, history);
}

function idle(outcome: DesiredStatus): Plan {
  return { balancer: undefined, steps: [], outcome };
}

function conclude(
  input: ParsedService,
  builder: PlanBuilder,
  targets?: TargetReport,
): Omit<Plan, 'balancer' | 'steps'> {
  return {
    targets,
    outcome: desiredStatusOf(input, builder.balancer, builder.problems, targets),
    awaitsCertificate: builder.problems.some(({ reason }) => reason === CERTIFICATE_PENDING),
  };
}

function planExisting(
  input: ParsedService,
  ownership: HolderOwnership,
  balancer: Balancer,
  history: RetryHistory,
): Plan {
  const rights = holderRightsOf(input, ownership);
  const builder = new PlanBuilder(balancer, history);
  const targets = planBalancer(builder, rights);
  return { balancer, steps: recordedSteps(builder, rights), ...conclude(input, builder, targets) };
}

function planNew(input: ParsedService, ownership: HolderOwnership, history: RetryHistory): Plan {
  const rights = holderRightsOf(input, ownership);
  const planned = plannedBalancer(rights);
  if (!planned)
    return idle(notReady('NotInCatalogue', 'Hetzner does not list the location, the network zone or the type.', []));
  const builder = new PlanBuilder(planned, history);
  const targets = planBalancer(builder, rights);
  const steps = creationSteps(planned, builder, rights);
  if (steps.length > 0) return { balancer: undefined, steps, ...conclude(input, builder, targets) };
  const blockers = builder.problems.filter(({ blocking }) => blocking);
  return idle(notReady(blockers[0]?.reason ?? 'NotCreated', explainProblems(blockers), []));
}

function planAsGuest(input: ParsedService, { balancer, holder }: GuestOwnership, history: RetryHistory): Plan {
  const isGuestAlready = balancer !== undefined && input.snapshot.owners.sharedBalancerOf(input.service) === balancer;
  if (!balancer || (!isGuestAlready && balancer.labels[LABEL.serviceUid] !== holder.metadata.uid)) {
    return idle(
      notReady('WaitingForHolder', `The Service ${serviceKey(holder)} does not have the shared balancer yet.`, []),
    );
  }
  const builder = new PlanBuilder(balancer, history);
  planGuest(builder, input);
  return { balancer, steps: builder.steps, ...conclude(input, builder) };
}

/** The balancer stays as it is, but for its targets, which would otherwise rot as Nodes come and go. */
function planInvalid(
  input: ParsedService,
  ownership: HolderOwnership | GuestOwnership,
  errors: readonly Finding[],
  history: RetryHistory,
): Plan {
  const { balancer } = ownership;
  const explanation = explainFindings(errors);
  if (
    !balancer ||
    ownership.role === 'guest' ||
    ownership.acquisition === 'adopt' ||
    ownership.acquisition === 'reclaim'
  ) {
    return idle(notReady('InvalidService', explanation));
  }
  const rights = holderRightsOf(input, ownership);
  const builder = new PlanBuilder(balancer, history);
  const followsNodes = planOwnerLabels(builder, rights) && !errors.some(({ key }) => TARGET_KEYS.has(key));
  const targets = followsNodes ? planTargetsOnly(builder, rights) : undefined;
  const message = [
    explanation,
    `Until then the balancer stays as it is${targets ? ', and its targets follow the Nodes' : ''}.`,
    explainProblems(builder.problems),
    targets && explainLeftOut(targets, input.snapshot.nodeIndex),
  ];
  const outcome = notReady('InvalidService', message.filter(Boolean).join(' '));
  return { balancer, steps: recordedSteps(builder, rights), targets, outcome };
}
