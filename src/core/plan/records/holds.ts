/** The cases in which a Service's plan is held back, because its writes could go to the wrong place. */

import { FINALIZER } from '../../api/names.ts';
import { removeRecordCommand } from '../../api/records.ts';
import { hasFinalizer, readyCondition, type Service } from '../../api/service.ts';
import { mayBeWrongProject } from '../../ownership/project.ts';
import { ASKING, askAgainCommand, explainStopped, writerStateOf } from '../../ownership/second-writer.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import { quote } from '../../text.ts';
import type { Plan, PlanOutcome } from '../plan.ts';
import { notReady } from '../status/ready.ts';
import type { RetryHistory } from '../steps/builder.ts';

/** Returns the outcome that replaces the plan, or undefined if the plan may go ahead. */
export function holdOn(
  service: Service,
  snapshot: Snapshot,
  plan: Plan,
  history: RetryHistory,
): PlanOutcome | undefined {
  const { owners, policy } = snapshot;
  const { steps, outcome } = plan;
  if (outcome.kind === 'untouched') return undefined;
  const wayOut =
    outcome.kind === 'finalize' ? ` To leave the balancer as it is, remove the finalizer ${FINALIZER}.` : '';
  const state = writerStateOf(snapshot);
  // A Service that is leaving and has nothing to write may always go.
  const isHarmless = outcome.kind === 'finalize' && steps.length === 0;
  if (state === 'stopped' && !isHarmless) {
    const { message, remedy } = explainStopped(policy);
    return notReady('SecondWriter', `${message}${wayOut} ${remedy} ${askAgainCommand(policy)}`);
  }

  const { missing } = owners.bindingOf(service);
  const subject = missing
    ? `The balancer ${quote(missing.record.name, 128)} (ID ${missing.id})`
    : "This Service's balancer";
  const mayHaveBalancer = outcome.kind === 'status' || hasFinalizer(service, FINALIZER);
  // A deletion that was begun explains why this balancer is not listed, but not why others are missing too.
  const hasDeletedIt = history.hasDeletedBalancer || (missing?.record.deleting && !owners.missesBalancers);
  if (mayHaveBalancer && !hasDeletedIt && mayBeWrongProject(snapshot, service)) {
    const forget =
      missing && !wayOut
        ? ` If it is, and the balancer was deleted, run: ${removeRecordCommand(policy, missing.id)}`
        : '';
    return notReady(
      'WrongProject',
      `${subject} is not in this Hetzner project, and neither is any Node's server, so nothing is written. Check that the token is the right project's.${forget}${wayOut}`,
    );
  }

  if (steps.some(({ kind }) => kind === 'create-balancer') && owners.missesAdoptedBalancer(service)) {
    const address = missing ? ` It had the address ${missing.record.addresses.join(' and ')}.` : '';
    const message = `${subject} was adopted, and has been deleted.${address} This Service waits for its owner to create it again. To have hcloud-warden create one instead, delete and recreate the Service.`;
    return notReady('BalancerMissing', message, []);
  }

  if (state !== 'asking' || steps.length === 0) return undefined;
  const keepsWorking = outcome.kind === 'status' && readyCondition(service)?.status === 'True';
  return keepsWorking ? { kind: 'untouched', notice: ASKING } : notReady('CheckingForSecondWriter', ASKING);
}
