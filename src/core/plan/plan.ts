import { annotationText } from '../annotations/parse.ts';
import { keyOf, namesInGroup } from '../annotations/table.ts';
import { keepsRunning } from '../api/codes.ts';
import { type Finding, isError } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER, DEFAULTED_ANNOTATION, FINALIZER, IGNORE_LABEL } from '../api/names.ts';
import {
  hasFinalizer,
  hasWardenClass,
  hasWardenConditions,
  type Service,
  type StringMap,
  withAnnotations,
} from '../api/service.ts';
import { defaultsOfLeavingGuest, takeoverDefaults } from '../desired/takeover-defaults.ts';
import { explainLeftOut } from '../nodes/left-out.ts';
import type { GuestOwnership, HolderOwnership, Ownership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { isAlreadyManaged, scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { type ValidationResult, validateInCluster } from '../validation/validate.ts';
import { planBalancer, planOwnerLabels, planTargetsOnly } from './balancer.ts';
import { type CleanupPlan, planRelease, planTeardown } from './cleanup.ts';
import { creationSteps, plannedBalancer } from './create.ts';
import { planGuest, planGuestCleanup } from './guest.ts';
import { isOnBalancer, planWithinPolicy, withoutRefusedRetention } from './policy.ts';
import { recordedSteps } from './records/adoption.ts';
import { holdOn } from './records/holds.ts';
import { withRecords } from './records/write-ahead.ts';
import { withoutRefusedRecords } from './refused-records.ts';
import { diffStatus, isFinalized } from './status/diff.ts';
import { ipModeSteps } from './status/ingress.ts';
import {
  type DesiredStatus,
  desiredStatusOf,
  explainFindings,
  explainProblems,
  notReady,
  withShortfall,
} from './status/ready.ts';
import { blockingReason, NO_HISTORY, PlanBuilder, type RetryHistory } from './steps/builder.ts';
import type { Step } from './steps/step.ts';
import type { TargetReport } from './targets/select.ts';
import { withUnansweredWrites } from './unanswered.ts';
import { mustWait, planUnheldTargets, waitingStatus } from './without-holder.ts';

/** Everything that one reconcile does for one Service, as plain data. */
export interface Plan {
  /** The balancer that the steps act on, as it was read. Undefined when there is none yet, or none to touch. */
  readonly balancer: Balancer | undefined;
  readonly steps: readonly Step[];
  /** What is written on the Service once the steps are done. */
  readonly outcome: PlanOutcome;
  /** Which Nodes become targets, and why the others do not. Only a holder's plan has it. */
  readonly targets?: TargetReport | undefined;
  /** Whether Hetzner is still issuing a certificate that the next plan depends on. */
  readonly awaitsCertificate?: boolean;
  /** Whether the plan waits for a write that Hetzner has not answered. */
  readonly awaitsAnswer?: boolean;
  readonly warning?: PlanWarning;
  /** Whether the next plan depends on a health check. The controller then reads the balancers again soon. */
  readonly awaitsVerdict?: boolean;
}

/** A Warning Event that each of `services` gets once, when the steps are done. */
export interface PlanWarning {
  readonly reason: 'LoadBalancerReplaced' | 'AdoptionRecordLost';
  readonly message: string;
  readonly services: readonly Service[];
}

export type PlanOutcome = DesiredStatus | Finalization | Untouched;

type StatusPlan = Plan & { readonly outcome: DesiredStatus };

/** hcloud-warden stops managing the Service, and removes its conditions and the finalizers named here. */
export interface Finalization {
  readonly kind: 'finalize';
  /** A released Service keeps its balancer and its addresses. Otherwise the Service is giving its balancer up. */
  readonly released: boolean;
  readonly finalizers: readonly string[];
  /** What has become of the balancer, for the Event. */
  readonly summary: string;
}

/** hcloud-warden does not manage the Service and has left nothing on it. */
interface Untouched {
  readonly kind: 'untouched';
  /** The message of a Warning Event that says why. */
  readonly notice?: string;
}

const READ_ONLY_KEYS = new Set(namesInGroup('read-only').map(keyOf));
const NODE_FILTER_KEYS = new Set([keyOf('node-selector'), keyOf('include-excluded-nodes'), keyOf('targets')]);

/**
 * Returns the plan for one Service. The snapshot must have Hetzner's balancers, servers and catalogue, because the
 * planner takes anything that is missing from them as absent.
 */
export function planService(service: Service, snapshot: Snapshot, history: RetryHistory = NO_HISTORY): Plan {
  const recorded = withRecords(service, snapshot, planByScope(service, snapshot, history), history);
  const hold = holdOn(service, snapshot, recorded, history);
  if (hold) return withoutSteps(hold);
  return withoutRefusedRecords(withUnansweredWrites(service, snapshot, recorded, history), history);
}

function planByScope(service: Service, snapshot: Snapshot, history: RetryHistory): Plan {
  const scope = scopeOf(service, snapshot);
  if (scope.kind === 'managed' && service.metadata.deletionTimestamp === undefined) {
    return planManaged(service, snapshot, history);
  }
  if (needsTeardown(service, snapshot)) {
    const cleanup = planTeardown(parseService(withoutRefusedRetention(service, snapshot), snapshot), history);
    return withFinalization(cleanup, { released: false, finalizers: [FINALIZER, CLOUD_PROVIDER_FINALIZER] });
  }
  if (isAlreadyManaged(service, snapshot) || hasWardenConditions(service)) {
    const cleanup = planRelease(parseService(service, snapshot), history);
    return withFinalization(cleanup, { released: true, finalizers: [FINALIZER] });
  }
  return withoutSteps({ kind: 'untouched', ...(scope.kind === 'skipped' && { notice: scope.message }) });
}

/** Whether the Service's plan could have anything to do. Most Services of a cluster have none, and cost no request. */
export function needsReconcile(service: Service, snapshot: Snapshot): boolean {
  const { kind } = scopeOf(service, snapshot);
  if (kind === 'managed' || kind === 'skipped') return true;
  // If the reply to its write was lost, the record of a create may show only after the Service has been released.
  if (snapshot.owners.records.creates.has(service.metadata.uid ?? '')) return true;
  return hasWardenConditions(service) || isAlreadyManaged(service, snapshot) || needsTeardown(service, snapshot);
}

/** Whether carrying out the plan would write nothing, at Hetzner or on the Service. */
export function isSettled(service: Service, { steps, outcome }: Plan): boolean {
  if (steps.length > 0) return false;
  if (outcome.kind === 'untouched') return true;
  return outcome.kind === 'status' ? diffStatus(service, outcome) === undefined : isFinalized(service, outcome);
}

/** Plans a managed Service that is not being deleted, according to its right to the balancer that it names. */
export function planByOwnership(validation: ValidationResult, history: RetryHistory): Plan {
  const { input, ownership, findings } = validation;
  const { service, snapshot } = input;
  const { owners } = snapshot;
  const { shared } = owners.bindingOf(service);

  if (shared && (ownership.role === 'conflict' || shared !== ownership.balancer)) {
    return planLeavingGuest(input, ownership, shared, history);
  }
  if (ownership.role === 'conflict') {
    // A balancer that is labelled for this Service under another cluster's name still serves it, as after a rename.
    const stillServes = owners.bindingOf(service).held ?? owners.bindingOf(service).foreign;
    const hasLostBalancer = isAlreadyManaged(service, snapshot) && !stillServes;
    return withoutSteps(
      notReady('BalancerHeld', explainFindings([ownership.finding]), hasLostBalancer ? [] : undefined),
    );
  }
  const errors = findings.filter(isError);
  if (errors.length > 0 && !(errors.every(keepsRunning) && isOnBalancer(validation)))
    return planInvalid(input, ownership, errors, history);
  const { balancer } = ownership;
  if (!balancer || (ownership.role === 'guest' && mustWait(input, balancer, ownership.holder)))
    return ownership.role === 'guest'
      ? withoutSteps(waitingStatus(input, ownership))
      : planNew(input, ownership, history);
  const builder = new PlanBuilder(balancer, history);
  for (const found of findings) for (const kind of stepsThatWorsen(found, balancer)) builder.withheld.add(kind);
  const plan =
    ownership.role === 'guest' ? planAsGuest(builder, input, ownership) : planExisting(builder, input, ownership);
  return errors.length === 0 ? plan : { ...plan, outcome: withShortfall(plan.outcome, explainFindings(errors)) };
}

/** A Service that goes on running with an error keeps what it has, and gains nothing that admission would deny it. */
function stepsThatWorsen({ code }: Finding, { public_net }: Balancer): Step['kind'][] {
  if (code === 'open-to-all') return [public_net.enabled ? 'add-listener' : 'change-public-interface'];
  return code === 'adoption-needs-consent' ? ['change-type', 'change-algorithm', 'change-rdns'] : [];
}

function planManaged(service: Service, snapshot: Snapshot, history: RetryHistory): Plan {
  const wasManaged = isAlreadyManaged(service, snapshot) || snapshot.owners.bindingOf(service).released !== undefined;
  const defaults = wasManaged ? defaultsOfLeavingGuest(service, snapshot) : takeoverDefaults(service, snapshot);
  const validate = (allowed: Service): ValidationResult => validateForPlan(allowed, snapshot);
  return planWithinPolicy(withAnnotations(service, defaults), validate, (validation) => {
    const plan = planByOwnership(validation, history);
    // A Service for which nothing is written at Hetzner needs no finalizer.
    if (plan.steps.length === 0 && !wasManaged) return plan;
    const ipMode = ipModeSteps(validation.input, plan.balancer, plan.steps);
    return { ...plan, steps: [...takeService(service, defaults, snapshot), ...ipMode, ...plan.steps] };
  });
}

/** Validates as admission does, except for two errors that must not stop a Service which already exists. */
function validateForPlan(service: Service, snapshot: Snapshot): ValidationResult {
  // A read-only annotation is denied because it misleads. It does no harm, unless `id` is ignored and a balancer bought.
  const annotations = Object.entries(service.metadata.annotations ?? {}).filter(([key]) => !READ_ONLY_KEYS.has(key));
  const metadata = { ...service.metadata, annotations: Object.fromEntries(annotations) };
  const validation = validateInCluster({ ...service, metadata }, snapshot);
  const buys = validation.ownership.role === 'holder' && validation.ownership.acquisition === 'create';
  if (buys && annotationText(service, 'id') !== undefined && !snapshot.owners.bindingOf(service).missing)
    return validateInCluster(service, snapshot);
  if (!snapshot.owners.bindingOf(service).shared) return validation;
  // A holder that changes a setting must not break the guests that had repeated its old value.
  return { ...validation, findings: validation.findings.filter(({ code }) => code !== 'guest-setting-differs') };
}

/** Returns the step that puts the finalizer and the default annotations on the Service, if it lacks them. */
function takeService(service: Service, annotations: StringMap, snapshot: Snapshot): Step[] {
  // A write only to remove the finalizer of Hetzner's controller (HCCM) is made only when HCCM is off, because a
  // running HCCM would add the finalizer again at once.
  const hasStaleFinalizer = hasFinalizer(service, CLOUD_PROVIDER_FINALIZER) && snapshot.hccm === 'off';
  const hasDefaults = annotations[DEFAULTED_ANNOTATION] !== undefined;
  if (hasFinalizer(service, FINALIZER) && !hasStaleFinalizer && !hasDefaults) return [];
  const others = service.metadata.finalizers?.filter((name) => name !== FINALIZER && name !== CLOUD_PROVIDER_FINALIZER);
  return [{ kind: 'take-service', annotations, finalizers: [...(others ?? []), FINALIZER] }];
}

function planExisting(builder: PlanBuilder, input: ParsedService, ownership: HolderOwnership): StatusPlan {
  const rights = holderRightsOf(input, ownership);
  const targets = planBalancer(builder, rights);
  return { balancer: builder.live, steps: recordedSteps(builder, rights), ...outcomeOf(input, builder, targets) };
}

function planNew(input: ParsedService, ownership: HolderOwnership, history: RetryHistory): Plan {
  const rights = holderRightsOf(input, ownership);
  const planned = plannedBalancer(rights);
  if (!planned) {
    const message = 'Hetzner does not offer the location, the network zone or the type. Correct that annotation.';
    return withoutSteps(notReady('NotInCatalogue', message, []));
  }
  const builder = new PlanBuilder(planned, history);
  const targets = planBalancer(builder, rights);
  const steps = creationSteps(planned, builder, rights);
  if (steps.length > 0) return { balancer: undefined, steps, ...outcomeOf(input, builder, targets) };
  const blockers = builder.problems.filter(({ blocking }) => blocking);
  return withoutSteps(notReady(blockingReason(blockers) ?? 'NotCreated', explainProblems(blockers), []));
}

function planAsGuest(builder: PlanBuilder, input: ParsedService, { holder }: GuestOwnership): StatusPlan {
  planGuest(builder, input);
  const steps = holder ? builder.steps : planUnheldTargets(builder, input);
  return { balancer: builder.live, steps, ...outcomeOf(input, builder) };
}

/** Removes the listeners of a guest that has lost the holder's consent, or that now names another balancer. */
function planLeavingGuest(input: ParsedService, ownership: Ownership, shared: Balancer, history: RetryHistory): Plan {
  const builder = new PlanBuilder(shared, history);
  planGuestCleanup(builder, input);
  const cause =
    ownership.role === 'conflict' ? explainFindings([ownership.finding]) : 'It is leaving the shared balancer.';
  const outcome = notReady('BalancerHeld', `${cause} ${explainProblems(builder.problems)}`.trim(), []);
  return { balancer: shared, steps: builder.steps, outcome };
}

/**
 * The balancer of an invalid Service stays as it is, apart from its owner labels and its targets. The targets still
 * follow the Nodes, because they would otherwise go out of date as Nodes join and leave.
 */
function planInvalid(
  input: ParsedService,
  ownership: HolderOwnership | GuestOwnership,
  errors: readonly Finding[],
  history: RetryHistory,
): Plan {
  const { balancer } = ownership;
  const explanation = explainFindings(errors);
  if (!balancer || ownership.role === 'guest' || ['adopt', 'reclaim'].includes(ownership.acquisition)) {
    // The addresses of a deleted balancer may go to someone else.
    const isGone = input.snapshot.owners.bindingOf(input.service).missing !== undefined;
    return withoutSteps(notReady('InvalidService', explanation, isGone ? [] : undefined));
  }
  const rights = holderRightsOf(input, ownership);
  const builder = new PlanBuilder(balancer, history);
  const followsNodes = planOwnerLabels(builder, rights) && !errors.some(({ key }) => NODE_FILTER_KEYS.has(key));
  const targets = followsNodes ? planTargetsOnly(builder, rights) : undefined;
  const sentences = [
    explanation,
    `Until that is fixed, the balancer stays as it is${targets ? ', and its targets follow the Nodes' : ''}.`,
    explainProblems(builder.problems),
    targets && explainLeftOut(targets, input.snapshot.nodeIndex),
  ];
  const outcome = notReady('InvalidService', sentences.filter(Boolean).join(' '));
  return { balancer, steps: recordedSteps(builder, rights), targets, outcome, awaitsVerdict: builder.awaitsVerdict };
}

/** Whether the Service is being deleted or is no longer a LoadBalancer, and hcloud-warden is the one to clean up. */
function needsTeardown(service: Service, snapshot: Snapshot): boolean {
  const { metadata, spec } = service;
  if (spec.type === 'LoadBalancer' && metadata.deletionTimestamp === undefined) return false;
  const isIgnored = metadata.labels?.[IGNORE_LABEL] === 'true' && !snapshot.owners.isLimitedHolder(service);
  if (isIgnored || snapshot.owners.ignoresNamespace(service)) return false;
  const hasHccmFinalizer = hasFinalizer(service, CLOUD_PROVIDER_FINALIZER);
  const { manage } = snapshot.policy;
  if (hasWardenClass(service) || (manage === 'all' && !spec.loadBalancerClass)) {
    return hasHccmFinalizer || isAlreadyManaged(service, snapshot);
  }
  return isAlreadyManaged(service, snapshot) && !(hasHccmFinalizer && (manage === 'class' || snapshot.hccm === 'on'));
}

/** Turns a cleanup into a plan. The plan removes the finalizers only if the cleanup has no problem. */
function withFinalization(
  { balancer, steps, problems, summary }: CleanupPlan,
  finalization: Pick<Finalization, 'released' | 'finalizers'>,
): Plan {
  if (problems.length === 0) return { balancer, steps, outcome: { kind: 'finalize', ...finalization, summary } };
  const remedy = `The finalizer ${FINALIZER} stays until this succeeds. Remove it to leave the balancer as it is.`;
  return { balancer, steps, outcome: notReady('CleanupFailed', `${explainProblems(problems)} ${remedy}`) };
}

function withoutSteps(outcome: PlanOutcome): Plan {
  return { balancer: undefined, steps: [], outcome };
}

function outcomeOf(
  input: ParsedService,
  { balancer, problems, awaitsVerdict }: PlanBuilder,
  targets?: TargetReport,
): Omit<StatusPlan, 'balancer' | 'steps'> {
  return {
    targets,
    outcome: desiredStatusOf(input, balancer, problems, targets),
    awaitsVerdict,
    awaitsCertificate: problems.some(({ reason }) => reason === 'CertificatePending'),
  };
}
