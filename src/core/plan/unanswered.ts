/**
 * Hetzner may carry out a write long after its reply was given up on. A cleanup that came first would miss it, and a
 * Service that had moved to another name would have two balancers.
 */

import { isDeepStrictEqual } from 'node:util';
import type { Service } from '../api/service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import type { Plan } from './plan.ts';
import { notReady } from './status/ready.ts';
import type { RetryHistory } from './steps/builder.ts';
import type { Step } from './steps/step.ts';

const WAITING = notReady(
  'AwaitingAnswer',
  'Hetzner has not answered an earlier write for this Service, and may still carry it out. The cleanup waits for that, for up to a minute.',
);

/**
 * Records each request to create a balancer before it is sent, so that the next leader knows of it too, and holds a
 * cleanup or a change of name back while a write may still take effect.
 */
export function withUnansweredWrites(service: Service, { owners }: Snapshot, plan: Plan, history: RetryHistory): Plan {
  const serviceUid = service.metadata.uid ?? '';
  const { unanswered: recorded = 0, name: requested } = owners.records.creates.get(serviceUid) ?? {};
  const { steps, outcome } = plan;
  // A balancer that has appeared settles the only request. Of several, another may yet arrive.
  const isSettled =
    history.createsHaveLapsed === true || (recorded === 1 && owners.bindingOf(service).held !== undefined);
  const pending = isSettled ? 0 : recorded;

  const create = steps.find((step) => step.kind === 'create-balancer');

  // Names are unique, so Hetzner refuses a late create for as long as the Service's balancer has the requested name.
  if (pending > 0 && requested !== undefined && outcome.kind === 'status' && steps.length > 0) {
    if (plan.balancer?.name === requested) return withoutRename(plan, requested);
    if ((create?.balancer.name ?? plan.balancer?.name ?? requested) !== requested) return awaitingCreateOf(requested);
  }
  if (create) {
    const record: Step = { kind: 'record-create', serviceUid, unanswered: pending + 1, name: create.balancer.name };
    return { ...plan, steps: steps.toSpliced(steps.indexOf(create), 0, record) };
  }

  // A late write to a balancer that has been deleted does no harm.
  const deletes = steps.some(({ kind }) => kind === 'delete-balancer');
  const isHarmful = ({ kind }: Step): boolean =>
    kind === 'create-certificate' || (plan.balancer !== undefined && !deletes);
  if (outcome.kind === 'finalize' && (pending > 0 || history.unanswered?.some(isHarmful))) {
    return { balancer: undefined, steps: [], outcome: WAITING, awaitsAnswer: true };
  }
  const forget: Step = { kind: 'record-create', serviceUid, unanswered: 0 };
  return recorded > pending ? { ...plan, steps: [...steps, forget] } : plan;
}

function awaitingCreateOf(name: string): Plan {
  const message = `Hetzner has not answered the request to create the balancer ${quote(name, 128)}, and may still carry it out. So that this Service does not get two balancers, the new name waits for that, for up to a minute.`;
  return { balancer: undefined, steps: [], outcome: notReady('AwaitingAnswer', message), awaitsAnswer: true };
}

/** Postpones a change of name, and keeps the rest of the plan. */
function withoutRename(plan: Plan, name: string): Plan {
  if (!plan.steps.some((step) => step.kind === 'update-balancer' && step.after.name !== name)) return plan;
  const steps = plan.steps.flatMap((step): Step[] => {
    if (step.kind !== 'update-balancer') return [step];
    const kept = { ...step, before: { ...step.before, name }, after: { ...step.after, name } };
    return isDeepStrictEqual(kept.before, kept.after) ? [] : [kept];
  });
  return { ...plan, steps, awaitsAnswer: true };
}
