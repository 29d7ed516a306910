import { annotationText } from '../annotations/parse.ts';
import { keyOf, namesInGroup } from '../annotations/table.ts';
import { keepsRunning } from '../api/codes.ts';
import { type Finding, isError, withKey } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER, FINALIZER, IGNORE_LABEL } from '../api/names.ts';
import { hasFinalizer, hasWardenClass, hasWardenConditions, type Service, withAnnotations } from '../api/service.ts';
import { formatRollbackRecord } from '../api/trials.ts';
import { defaultsOfLeavingGuest, takeoverDefaults } from '../desired/takeover-defaults.ts';
import { leftOutProblems } from '../nodes/left-out.ts';
import type { GuestOwnership, HolderOwnership, Ownership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { isAlreadyManaged, scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { type ValidationResult, validateInCluster } from '../validation/validate.ts';
import { planBalancer, planTargetsOnly, planTrialsOnly } from './balancer.ts';
import { blockingReason, PlanBuilder } from './builder/builder.ts';
import { type Observed, observe } from './builder/observe.ts';
import type { DesiredStatus, Draft, Finalization, Plan, TargetReport } from './builder/types.ts';
import { type CleanupPlan, planRelease, planTeardown } from './cleanup.ts';
import { creationSteps, plannedBalancer } from './create.ts';
import { mustWait, planGuest, planGuestCleanup, planUnheldTargets, waitingStatus } from './guest.ts';
import { ownerLabels } from './labels.ts';
import { isOnBalancer, planWithinPolicy, withoutRefusedRetention } from './policy.ts';
import { withHolds } from './records/holds.ts';
import { withoutRefusedRecords, withRecords } from './records/write-ahead.ts';
import { diffStatus, isFinalized } from './status/diff.ts';
import { desiredStatusOf, notReady, withoutSteps, withProgress, withShortfall } from './status/ready.ts';
import type { Step } from './steps/step.ts';
import { planMove, planWaiting } from './successor.ts';
import { planTrialTargets } from './targets/convert.ts';

type Role = HolderOwnership | GuestOwnership;
type StatusDraft = Draft & { readonly outcome: DesiredStatus };

const READ_ONLY_KEYS = new Set(namesInGroup('read-only').map(keyOf));
const NODE_FILTER_KEYS = new Set([keyOf('node-selector'), keyOf('include-excluded-nodes'), keyOf('targets')]);

/**
 * Returns the plan for one Service. The snapshot must have Hetzner's balancers, servers and catalogue, because the
 * planner takes anything that is missing from them as absent.
 */
export function planService(observed: Observed): Plan {
  const plan = withRecords(observed, planByScope(observed));
  return withProgress(withoutRefusedRecords(withHolds(observed, plan), observed));
}

function planByScope(observed: Observed): Draft {
  const { service, snapshot } = observed;
  const scope = scopeOf(service, snapshot);
  if (scope.kind === 'managed' && service.metadata.deletionTimestamp === undefined) {
    return planManaged(observed);
  }
  if (needsTeardown(service, snapshot)) {
    const move = planMove(observed, (successor) => planManaged(observe(successor, snapshot)));
    if (move) return move;
    const cleanup = planTeardown(parseService(withoutRefusedRetention(service, snapshot), snapshot), observed);
    return withFinalization(cleanup, { released: false, finalizers: [FINALIZER, CLOUD_PROVIDER_FINALIZER] });
  }
  if (isAlreadyManaged(service, snapshot) || hasWardenConditions(service)) {
    const cleanup = planRelease(parseService(service, snapshot), observed);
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
export function planByOwnership(validation: ValidationResult, observed: Observed): Draft {
  const { input, ownership, findings } = validation;
  const { service, snapshot } = input;
  const { shared, held, foreign } = snapshot.owners.bindingOf(service);

  if (shared && (ownership.role === 'conflict' || shared !== ownership.balancer)) {
    return planLeavingGuest(input, ownership, shared, observed);
  }
  if (ownership.role === 'conflict') {
    // A balancer that is labelled for this Service under another cluster's name still serves it, as after a rename.
    const hasLostBalancer = isAlreadyManaged(service, snapshot) && !held && !foreign;
    return withoutSteps(notReady('BalancerHeld', [withKey(ownership.finding)], hasLostBalancer ? [] : undefined));
  }
  const errors = findings.filter(isError);
  if (errors.length > 0 && !(errors.every(keepsRunning) && isOnBalancer(validation)))
    return planInvalid(input, ownership, errors, observed);
  if (ownership.role === 'holder' && ownership.replaced) return planWaiting(input, ownership, ownership.replaced);
  const { balancer } = ownership;
  if (!balancer || (ownership.role === 'guest' && mustWait(input, balancer, ownership.holder)))
    return ownership.role === 'guest'
      ? withoutSteps(waitingStatus(input, ownership))
      : planNew(input, ownership, observed);
  const builder = new PlanBuilder(balancer, observed);
  for (const found of findings) for (const kind of stepsThatWorsen(found, balancer)) builder.withheld.add(kind);
  const plan = planExisting(builder, input, ownership);
  return errors.length === 0 ? plan : { ...plan, outcome: withShortfall(plan.outcome, errors.map(withKey)) };
}

/** A Service that goes on running with an error keeps what it has, and gains nothing that admission would deny it. */
function stepsThatWorsen({ code }: Finding, { public_net }: Balancer): Step['kind'][] {
  if (code === 'open-to-all') return [public_net.enabled ? 'add-listener' : 'change-public-interface'];
  return code === 'adoption-needs-consent' ? ['change-type', 'change-algorithm', 'change-rdns'] : [];
}

function planManaged(observed: Observed): Draft {
  const { service, snapshot } = observed;
  const wasManaged = isAlreadyManaged(service, snapshot) || snapshot.owners.bindingOf(service).released !== undefined;
  const defaults = wasManaged ? defaultsOfLeavingGuest(service, snapshot) : takeoverDefaults(service, snapshot);
  const validate = (allowed: Service): ValidationResult => validateForPlan(allowed, snapshot);
  return planWithinPolicy(withAnnotations(service, defaults), validate, (validation) => {
    const plan = planByOwnership(validation, observed);
    // A Service needs no finalizer while it has no rights to a balancer, and nothing is written at Hetzner for it.
    if (plan.steps.length === 0 && !wasManaged && (plan.balancer || !plan.rights)) return plan;
    return { ...plan, taken: { input: validation.input, defaults } };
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

function planExisting(builder: PlanBuilder, input: ParsedService, ownership: Role): StatusDraft {
  if (ownership.role === 'holder') {
    const rights = holderRightsOf(input, ownership);
    return { ...draftOf(input, builder, planBalancer(builder, rights)), rights };
  }
  planGuest(builder, input);
  const rights = ownership.holder ? undefined : planUnheldTargets(builder, input);
  return { ...draftOf(input, builder), rights };
}

function planNew(input: ParsedService, ownership: HolderOwnership, observed: Observed): Draft {
  const rights = holderRightsOf(input, ownership);
  const planned = plannedBalancer(rights);
  if (!planned) {
    const message = 'Hetzner does not offer the location, the network zone or the type.';
    return withoutSteps(notReady('NotInCatalogue', [{ message, remedy: 'Correct that annotation.' }], []));
  }
  const builder = new PlanBuilder(planned, observed);
  const targets = planBalancer(builder, rights);
  const steps = creationSteps(planned, builder, rights);
  if (steps.length > 0) return { ...draftOf(input, builder, targets), balancer: undefined, steps };
  const blockers = builder.problems.filter(({ blocking }) => blocking);
  return withoutSteps(notReady(blockingReason(blockers) ?? 'NotCreated', blockers, []));
}

/** Removes the listeners of a guest that has lost the holder's consent, or that now names another balancer. */
function planLeavingGuest(input: ParsedService, ownership: Ownership, shared: Balancer, observed: Observed): Draft {
  const builder = new PlanBuilder(shared, observed);
  planGuestCleanup(builder, input);
  const cause = ownership.role === 'conflict' ? withKey(ownership.finding) : 'It is leaving the shared balancer.';
  const outcome = notReady('BalancerHeld', [cause, ...builder.problems], []);
  return { balancer: shared, steps: builder.steps, outcome };
}

/**
 * The balancer of an invalid Service stays as it is, apart from its owner labels, its trials and its targets. The
 * targets still follow the Nodes, because they would otherwise go out of date as Nodes join and leave.
 */
function planInvalid(input: ParsedService, ownership: Role, errors: readonly Finding[], observed: Observed): Draft {
  const { balancer } = ownership;
  const { snapshot } = input;
  const causes = errors.map(withKey);
  const { shared, missing } = snapshot.owners.bindingOf(input.service);
  const isOutside =
    ownership.role === 'guest' ? !shared : ['adopt', 'reclaim', 'replace'].includes(ownership.acquisition);
  if (!balancer || isOutside) {
    // The addresses of a deleted balancer may go to someone else.
    return withoutSteps(notReady('InvalidService', causes, missing ? [] : undefined));
  }
  const builder = new PlanBuilder(balancer, observed);
  const rights = ownership.role === 'holder' ? holderRightsOf(input, ownership) : undefined;
  const isLabelled = rights && builder.relabel(ownerLabels(builder.balancer, rights));
  planTrialsOnly(builder, input, rights);
  // With a Node filter that does not parse, only a trial may change the targets, and those are the ones that are there.
  const hasFilter = !errors.some(({ key }) => NODE_FILTER_KEYS.has(key));
  const targets = isLabelled && hasFilter ? planTargetsOnly(builder, rights) : undefined;
  if (!hasFilter) planTrialTargets(builder);
  const stays = `Until that is fixed, the balancer stays as it is${targets ? ', and its targets follow the Nodes' : ''}.`;
  const leftOut = targets ? leftOutProblems(targets, snapshot.nodeIndex) : [];
  const outcome = notReady('InvalidService', [...causes, ...(rights ? [stays] : []), ...builder.problems, ...leftOut]);
  return { ...draftOf(input, builder, targets), outcome, rights };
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
  { problems, summary, ...cleanup }: CleanupPlan,
  finalization: Pick<Finalization, 'released' | 'finalizers'>,
): Draft {
  if (problems.length === 0) return { ...cleanup, outcome: { kind: 'finalize', ...finalization, summary } };
  const message = `The finalizer ${FINALIZER} stays until this succeeds.`;
  const stays = { message, remedy: 'Remove it to leave the balancer as it is.' };
  return { ...cleanup, outcome: notReady('CleanupFailed', [...problems, stays]) };
}

function draftOf(input: ParsedService, builder: PlanBuilder, targets?: TargetReport): StatusDraft {
  const { live, balancer, steps, postponed, problems, recheck, isTrialUnderWay } = builder;
  const outcome = desiredStatusOf(input, balancer, problems, targets);
  const trials = { text: formatRollbackRecord(live.id, builder.trials) };
  return { balancer: live, steps, outcome, targets, postponed, recheck: [...recheck], trials, isTrialUnderWay };
}
