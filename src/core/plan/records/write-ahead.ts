/** Adds the writes to the cluster to a plan's writes to Hetzner. Their order makes a crash at any point harmless. */

import {
  BALANCERS_CONFIG_MAP,
  CLOUD_PROVIDER_FINALIZER,
  DEFAULTED_ANNOTATION,
  FINALIZER,
  PRODUCT,
} from '../../api/names.ts';
import { hasFinalizer, type StringMap } from '../../api/service.ts';
import { parseService } from '../../snapshot/parsed-service.ts';
import { asProblem } from '../builder/builder.ts';
import { type Observed, recordedTrialsOf, type ServiceHistory } from '../builder/observe.ts';
import type { Draft, Plan } from '../builder/types.ts';
import { ipModeSteps } from '../status/ingress.ts';
import { notReady, withoutSteps, withShortfall } from '../status/ready.ts';
import type { Step, StepOf } from '../steps/step.ts';
import { rejectionKey } from '../steps/table.ts';
import { distributionSteps } from '../targets/same-node.ts';
import { adoptionSteps, currentRecording, endAdoption, finalRecording } from './balancer.ts';

export function withRecords(observed: Observed, draft: Draft): Plan {
  const { taken, rights: _, endedAdoptions = [], ...plan } = draft;
  const { outcome } = draft;
  const serviceUid = observed.service.metadata.uid ?? '';
  const finalizer = taken ? takeService(observed, taken.defaults) : [];
  const ipMode = taken ? ipModeSteps(taken.input, draft.balancer, draft.steps) : [];
  const adoption = adoptionSteps(draft);
  const trials = outcome.kind === 'finalize' ? { text: undefined } : draft.trials;
  const trial: Step[] =
    trials && trials.text !== recordedTrialsOf(observed.service, observed.snapshot)
      ? [{ kind: 'record-rollback', serviceUid, record: trials.text }]
      : [];
  const hasOtherWrites = [finalizer, adoption.before, adoption.after, draft.steps].some(({ length }) => length > 0);
  const { before, after, ...reported } =
    outcome.kind === 'finalize'
      ? finalRecording(observed, draft, outcome)
      : currentRecording(observed, draft, hasOtherWrites);
  const creates = openCreatesOf(observed);
  const recordCreates = (unanswered: number, name?: string): Step => ({
    kind: 'record-create',
    serviceUid,
    unanswered,
    ...(name && { name }),
  });
  const hasAnswer = creates.recorded > creates.open && !draft.steps.some(({ kind }) => kind === 'create-balancer');

  const steps = [
    // Without the finalizer, a deletion would skip the cleanup of what follows.
    ...finalizer,
    ...before,
    // Afterwards, a listener that has just become https could not be told from one that always was.
    ...ipMode,
    ...adoption.before,
    ...trial,
    // The next leader must know of a create that Hetzner may still carry out.
    ...draft.steps.flatMap((step) =>
      step.kind === 'create-balancer' ? [recordCreates(creates.open + 1, step.balancer.name), step] : step,
    ),
    ...adoption.after,
    ...after,
    ...(outcome.kind === 'finalize' ? [] : endedAdoptions.map(endAdoption)),
    ...(hasAnswer ? [recordCreates(0)] : []),
  ];
  // This has a round of its own. A removal may be all that helps an overloaded pod, so it waits for no write to Hetzner.
  const [distribution] = distributionOf(observed, draft);
  const isNext = distribution && (steps.length === 0 || distribution.value === null);
  return { ...plan, ...reported, trials, steps: isNext ? [distribution] : steps };
}

function distributionOf(
  { service, snapshot, rejections }: Observed,
  { taken, balancer, outcome }: Draft,
): StepOf<'set-traffic-distribution'>[] {
  const isLeft = outcome.kind === 'finalize' && service.metadata.deletionTimestamp === undefined;
  const steps =
    isLeft || taken ? distributionSteps(taken?.input ?? parseService(service, snapshot), taken && balancer) : [];
  return steps.filter((step) => !rejections.has(rejectionKey(step)));
}

/** How many requests to create the Service's balancer are recorded, and how many of those Hetzner may still carry out. */
export function openCreatesOf({ service, snapshot: { owners }, createsHaveLapsed }: Observed): {
  recorded: number;
  open: number;
  name: string | undefined;
} {
  const { unanswered: recorded = 0, name } = owners.records.creates.get(service.metadata.uid ?? '') ?? {};
  // A balancer that has appeared settles the only request. Of several, another may yet arrive.
  const isSettled = createsHaveLapsed || (recorded === 1 && owners.bindingOf(service).held !== undefined);
  return { recorded, open: isSettled ? 0 : recorded, name };
}

/** Returns the step that puts the finalizer and the default annotations on the Service, if it lacks them. */
function takeService({ service, snapshot }: Observed, annotations: StringMap): Step[] {
  // A write only to remove the finalizer of Hetzner's controller (HCCM) is made only when HCCM is off, because a
  // running HCCM would add the finalizer again at once.
  const hasStaleFinalizer = hasFinalizer(service, CLOUD_PROVIDER_FINALIZER) && snapshot.hccm === 'off';
  const hasDefaults = annotations[DEFAULTED_ANNOTATION] !== undefined;
  // After this step hcloud-warden gives up managing the fields that it wrote, which an interruption may have prevented.
  const isManager = service.metadata.managedFields?.some(({ manager }) => manager === PRODUCT);
  if (hasFinalizer(service, FINALIZER) && !hasStaleFinalizer && !hasDefaults && !isManager) return [];
  const others = service.metadata.finalizers?.filter((name) => name !== FINALIZER && name !== CLOUD_PROVIDER_FINALIZER);
  return [{ kind: 'take-service', annotations, finalizers: [...(others ?? []), FINALIZER] }];
}

/** Whether a Service can be planned without this record. A release cannot: nothing else brings its balancer back. */
export function isRefusableRecord(step: Step): boolean {
  if (step.kind === 'record-balancer') return !step.record?.released;
  return step.kind === 'record-create' || step.kind === 'record-rollback';
}

/**
 * Leaves out and reports the records that the API server has refused, as when the ConfigMap is full. The labels are enough
 * to run a balancer that exists, and this leader remembers its trials.
 */
export function withoutRefusedRecords(plan: Plan, { rejections }: ServiceHistory): Plan {
  const refused = plan.steps.filter((step) => isRefusableRecord(step) && rejections.has(rejectionKey(step)));
  const [first] = refused;
  if (!first) return plan;
  const cause = `the ConfigMap ${BALANCERS_CONFIG_MAP} cannot be written: ${rejections.get(rejectionKey(first))}`;
  if (refused.some((step) => step.kind === 'record-create' && step.unanswered > 0))
    return withoutSteps(notReady('NotCreated', [`A balancer is recorded before it is created, and ${cause}`]));
  const { steps, outcome } = plan;
  const risk =
    first.kind === 'record-rollback'
      ? 'Another leader would not know which change to roll back'
      : 'The balancer might not be known if its labels were wiped';
  return {
    ...plan,
    steps: steps.filter((step) => !refused.includes(step)),
    outcome: outcome.kind === 'status' ? withShortfall(outcome, [asProblem(`${risk}, because ${cause}`)]) : outcome,
  };
}
