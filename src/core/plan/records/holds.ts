/** The cases in which a Service's plan is held back, because its writes could go to the wrong place. */

import { isDeepStrictEqual } from 'node:util';
import { isControlPlane } from '../../annotations/parse.ts';
import type { Problem } from '../../api/findings.ts';
import { FINALIZER } from '../../api/names.ts';
import { removeRecordCommand } from '../../api/records.ts';
import { hasFinalizer, readyCondition } from '../../api/service.ts';
import type { PortStatus } from '../../health/assess.ts';
import { mayBeWrongProject } from '../../ownership/project.ts';
import { explainSecondWriter, servesOtherCluster } from '../../ownership/second-writer.ts';
import { quote } from '../../text.ts';
import type { Observed } from '../builder/observe.ts';
import type { Plan } from '../builder/types.ts';
import { notReady, withoutSteps } from '../status/ready.ts';
import type { Step } from '../steps/step.ts';
import { isKubernetesStep } from '../steps/table.ts';
import { openCreatesOf } from './write-ahead.ts';

export function withHolds(observed: Observed, plan: Plan): Plan {
  if (plan.outcome.kind === 'untouched') return plan;
  return forSecondWriter(observed, plan) ?? forMissingBalancer(observed, plan) ?? forLateWrite(observed, plan) ?? plan;
}

function wayOut({ outcome }: Plan): Problem[] {
  const message = `The finalizer ${FINALIZER} stays meanwhile.`;
  return outcome.kind === 'finalize' ? [{ message, remedy: 'Remove it to leave the balancer as it is.' }] : [];
}

function forSecondWriter({ service, snapshot, secondWriter, ports }: Observed, plan: Plan): Plan | undefined {
  const { steps, outcome } = plan;
  const writes = !steps.every(isKubernetesStep);
  // Two clusters that got one name while they were empty each have live targets of their own.
  if (writes && !secondWriter && plan.balancer && servesOtherCluster(plan.balancer, snapshot))
    return withoutSteps(notReady('BalancerHeld', [explainSecondWriter(snapshot.policy)]));
  // A Service that is leaving and has nothing to write may always go.
  if (!secondWriter || (outcome.kind === 'finalize' && !writes)) return undefined;
  // No kubelet can report while the control plane's balancer is down, and that balancer serves no other cluster.
  const isLockedOut = ({ input, targets }: PortStatus): boolean =>
    isControlPlane(input.parsed) && targets.every(({ status }) => status !== 'healthy');
  if (outcome.kind === 'status' && ports.length > 0 && ports.every(isLockedOut)) return undefined;
  if (secondWriter === 'found')
    return withoutSteps(notReady('SecondWriter', [explainSecondWriter(snapshot.policy), ...wayOut(plan)]));
  if (!writes) return { ...plan, recheck: [...(plan.recheck ?? []), 'balancers'] };
  const waits =
    "The balancers' targets are no running Nodes of this cluster, so it may be a copy. Writes to Hetzner wait until a target's kubelet reports here, or no target is healthy.";
  const status = notReady('CheckingForSecondWriter', [waits]);
  // A balancer that works goes on working meanwhile.
  const worksOn = outcome.kind === 'status' && readyCondition(service)?.status === 'True';
  const conditions = [{ ...status.conditions[0], status: 'True', reason: 'Ready' }] as const;
  return { ...withoutSteps(worksOn ? { ...status, conditions } : status), recheck: ['balancers'] };
}

function forMissingBalancer({ service, snapshot, hasDeletedBalancer }: Observed, plan: Plan): Plan | undefined {
  const { owners, policy } = snapshot;
  const { steps, outcome } = plan;
  const { missing } = owners.bindingOf(service);
  const subject = missing
    ? `The balancer ${quote(missing.record.name, 128)} (ID ${missing.id})`
    : "This Service's balancer";
  const mayHaveBalancer = outcome.kind === 'status' || hasFinalizer(service, FINALIZER);
  // A deletion that was begun explains why this balancer is not listed, but not why others are missing too.
  const hasDeletedIt = hasDeletedBalancer || (missing?.record.deleting && !owners.missesBalancers);
  if (mayHaveBalancer && !hasDeletedIt && mayBeWrongProject(snapshot, service)) {
    const message = `${subject} is not in this Hetzner project, and neither is any Node's server, so nothing is written.`;
    const forget =
      missing && outcome.kind === 'status'
        ? ` If it is, and the balancer was deleted, run: ${removeRecordCommand(policy, missing.id)}`
        : '';
    const remedy = `Check that the token is the right project's.${forget}`;
    return withoutSteps(notReady('WrongProject', [{ message, remedy }, ...wayOut(plan)]));
  }
  if (!steps.some(({ kind }) => kind === 'create-balancer') || !owners.missesAdoptedBalancer(service)) return undefined;
  const address = missing ? ` It had the address ${missing.record.addresses.join(' and ')}.` : '';
  const message = `${subject} was adopted, and has been deleted.${address} This Service waits for its owner to create it again.`;
  const remedy = 'To have hcloud-warden create one instead, delete and recreate the Service.';
  return withoutSteps(notReady('BalancerMissing', [{ message, remedy }], []));
}

/**
 * Hetzner may carry out a write long after its reply was given up on. A cleanup that came first would miss it, and a
 * Service that had moved to another name would have two balancers.
 */
function forLateWrite(observed: Observed, plan: Plan): Plan | undefined {
  const { balancer, steps, outcome } = plan;
  const { open, name } = openCreatesOf(observed);
  const waiting = (message: string): Plan => ({
    ...withoutSteps(notReady('AwaitingAnswer', [message])),
    recheck: ['balancers'],
  });
  if (outcome.kind === 'finalize') {
    // A late write to a balancer that has been deleted does no harm.
    const staysThere = balancer !== undefined && !steps.some(({ kind }) => kind === 'delete-balancer');
    if (open === 0 && !observed.unanswered?.some(({ kind }) => kind === 'create-certificate' || staysThere))
      return undefined;
    return waiting(
      'Hetzner has not answered an earlier write for this Service, and may still carry it out. The cleanup waits for that, for up to a minute.',
    );
  }
  if (open === 0 || name === undefined || steps.length === 0) return undefined;
  // Names are unique, so Hetzner refuses a late create for as long as the Service's balancer has the requested name.
  if (balancer?.name === name) return withoutRename(plan, name);
  const created = steps.find((step) => step.kind === 'create-balancer')?.balancer;
  if (((created ?? balancer)?.name ?? name) === name) return undefined;
  return waiting(
    `Hetzner has not answered the request to create the balancer ${quote(name, 128)}, and may still carry it out. So that this Service does not get two balancers, the new name waits for that, for up to a minute.`,
  );
}

/** Postpones a change of name, and keeps the rest of the plan. */
function withoutRename(plan: Plan, name: string): Plan {
  if (!plan.steps.some((step) => step.kind === 'update-balancer' && step.after.name !== name)) return plan;
  const steps = plan.steps.flatMap((step): Step[] => {
    if (step.kind !== 'update-balancer') return [step];
    const kept = { ...step, before: { ...step.before, name }, after: { ...step.after, name } };
    return isDeepStrictEqual(kept.before, kept.after) ? [] : [kept];
  });
  return { ...plan, steps, recheck: [...(plan.recheck ?? []), 'balancers'] };
}
