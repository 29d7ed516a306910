/** The steps that keep the records of the balancers up to date, and those that repair a balancer from its record. */

import { isDeepStrictEqual } from 'node:util';
import { annotationText } from '../../annotations/parse.ts';
import type { Balancer } from '../../api/hetzner.ts';
import { guestPortsOf, labelsOf } from '../../api/labels.ts';
import { type BalancerRecord, recordFrom } from '../../api/records.ts';
import type { Service } from '../../api/service.ts';
import { mayBeWrongProject, nodesProveProject } from '../../ownership/project.ts';
import { successorOf } from '../../ownership/resolve.ts';
import { writerStateOf } from '../../ownership/second-writer.ts';
import { contradicts } from '../../snapshot/recorded-labels.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import { quote } from '../../text.ts';
import type { Plan, PlanWarning } from '../plan.ts';
import { PlanBuilder, type RetryHistory } from '../steps/builder.ts';
import type { Step, StepOf } from '../steps/step.ts';
import { definitionOf } from '../steps/table.ts';
import { explainLostAdoption, isAdoptionLost } from './lost-adoption.ts';

/** A longer `share-with` is not recorded, so that no tenant can fill the ConfigMap. */
const SHARE_WITH_LIMIT = 256;

/** Adds to a Service's plan whatever its balancer's record needs or can repair. */
export function withRecords(service: Service, snapshot: Snapshot, plan: Plan, history: RetryHistory): Plan {
  return plan.outcome.kind === 'finalize'
    ? withFinalRecords(service, snapshot, plan, plan.outcome.released)
    : withCurrentRecords(service, snapshot, plan, history);
}

function withFinalRecords(service: Service, snapshot: Snapshot, plan: Plan, released: boolean): Plan {
  const ended = plan.balancer ? withLastRecord(service, snapshot, plan, plan.balancer, released) : plan;
  const isMissedByOthers = snapshot.owners.bindingOf(service).missing?.serviceUids.length !== 1;
  const forget = isMissedByOthers ? [] : forgetMissing(service, snapshot, ended);
  return { ...ended, steps: [...announceDeletion(plan, snapshot), ...ended.steps, ...forget] };
}

/**
 * If no Node shows whose project the token is, a balancer that is gone looks like a wrong token. The record therefore
 * says beforehand that this one is being deleted, in case Hetzner's reply is lost or the leader stops.
 */
function announceDeletion({ balancer, steps }: Plan, snapshot: Snapshot): Step[] {
  const stored = balancer && snapshot.owners.records.balancers.get(balancer.id);
  if (!stored || stored.deleting || !steps.some(({ kind }) => kind === 'delete-balancer')) return [];
  return nodesProveProject(snapshot) ? [] : [recordStep(balancer.id, { ...stored, deleting: true })];
}

function withCurrentRecords(service: Service, snapshot: Snapshot, plan: Plan, history: RetryHistory): Plan {
  const { balancer } = plan;
  if (!balancer || snapshot.owners.adoptions.get(balancer.id) === 'unreadable') return plan;
  const isHolder = labelsOf(balancerAfter(balancer, plan.steps)).serviceUid === service.metadata.uid;
  const isUnheld = !snapshot.owners.serviceWithUid(labelsOf(balancer).serviceUid);
  const mayRepair = isHolder || (isUnheld && successorOf(balancer, snapshot)?.metadata.uid === service.metadata.uid);
  const repairs = mayRepair && snapshot.owners.isOwn(balancer) ? repairSteps(balancer, snapshot, history) : [];
  // This is noted before the plan starts a new adoption record, after which the loss would no longer show.
  const isNewLoss =
    isAdoptionLost(balancer, snapshot) && !snapshot.owners.records.balancers.get(balancer.id)?.adoptionLost;
  if (isNewLoss) {
    const warning = warn('AdoptionRecordLost', explainLostAdoption(balancer, snapshot, 'stays'), [service]);
    return { ...plan, steps: afterTaking(plan.steps, [...recordSteps(balancer, snapshot), ...repairs]), warning };
  }
  if (repairs.length + plan.steps.length > 0) return { ...plan, steps: afterTaking(plan.steps, repairs) };
  // The balancer is recorded once nothing is left to change, so the record holds what Hetzner has shown.
  return withReplacement(service, snapshot, { ...plan, steps: recordSteps(balancer, snapshot) }, balancer);
}

/** The steps for the records that no Service's plan looks after, because their Services are gone. */
export function planUnattendedRecords(snapshot: Snapshot): StepOf<'record-balancer' | 'record-create'>[] {
  const { owners, cloud } = snapshot;
  if (!cloud.balancers || !cloud.serverIndex?.servers || mayBeWrongProject(snapshot)) return [];
  if (writerStateOf(snapshot) !== 'writing') return [];
  const missedIds = new Set(owners.missingBalancers.map(({ id }) => id));
  const hasHolder = ({ labels }: Pick<Balancer, 'labels'>): boolean =>
    owners.serviceWithUid(labelsOf({ labels }).serviceUid) !== undefined;
  const obsolete = [...owners.records.balancers].filter(([id, record]) => {
    const balancer = owners.balancerWithId(id);
    return !hasHolder(record) && !missedIds.has(id) && (!balancer || !owners.isOwn(balancer));
  });
  const unheld = owners.balancers.filter((balancer) => owners.isOwn(balancer) && !hasHolder(balancer));
  const creates = [...owners.records.creates.keys()].filter((uid) => !owners.serviceWithUid(uid));
  return [
    ...obsolete.map(([id]) => recordStep(id, undefined)),
    ...unheld.flatMap((balancer) => recordSteps(balancer, snapshot)),
    ...creates.map((serviceUid) => ({ kind: 'record-create', serviceUid, unanswered: 0 }) as const),
  ];
}

/** The record with which a balancer's holder, once it is managed again, gets the balancer back as it was. */
export function releasedRecord(
  balancer: Balancer,
  stored: BalancerRecord | undefined,
  adoption: NonNullable<BalancerRecord['released']>['adoption'],
): BalancerRecord {
  const current = recordFrom(balancer);
  // A guest that was released just before its holder has already removed its labels, which the stored record has.
  const labels = stored && !contradicts(balancer, stored) ? { ...stored.labels, ...current.labels } : current.labels;
  return { ...stored, ...current, labels, released: adoption ? { adoption } : {} };
}

/** Puts the steps that follow a cleanup or a release before the removal of the adoption record, which they outlive. */
function withLastRecord(service: Service, snapshot: Snapshot, plan: Plan, balancer: Balancer, released: boolean): Plan {
  const { owners } = snapshot;
  const after = balancerAfter(balancer, plan.steps);
  const stored = owners.records.balancers.get(balancer.id);
  let steps: Step[] = [];
  if (released) {
    const held = owners.withHolderLabels(balancer);
    if (owners.isOwn(held) && owners.bindingOf(service).held === balancer)
      steps = [recordStep(balancer.id, releasedRecord(held, stored, owners.recordOf(balancer)))];
  } else if (owners.isOwn(after) && !plan.steps.some(({ kind }) => kind === 'delete-balancer')) {
    steps = recordSteps(after, snapshot, isAdoptionLost(balancer, snapshot));
  } else if (stored && !stored.released) {
    steps = [recordStep(balancer.id, undefined)];
  }
  const at = plan.steps.findLastIndex(({ kind }) => kind !== 'record-adoption') + 1;
  const recorded = { ...plan, steps: plan.steps.toSpliced(at, 0, ...steps) };
  if (released || owners.isOwn(after) || plan.outcome.kind !== 'finalize' || !isAdoptionLost(balancer, snapshot))
    return recorded;
  const summary = `Left the adopted balancer ${quote(balancer.name)}, on which some changes could not be undone`;
  const warning = warn('AdoptionRecordLost', explainLostAdoption(after, snapshot, 'left'), [service]);
  return { ...recorded, outcome: { ...plan.outcome, summary }, warning };
}

/** Puts back the adoption record that a release removed, and the labels that a release or someone else removed. */
function repairSteps(balancer: Balancer, { owners }: Snapshot, history: RetryHistory): Step[] {
  const record = owners.adoptions.has(balancer.id) ? undefined : owners.recordOf(balancer);
  const builder = new PlanBuilder(owners.asListed(balancer), history);
  if (record) builder.add({ kind: 'record-adoption', balancerId: balancer.id, record });
  builder.relabel(balancer.labels);
  return builder.steps;
}

/** Forgets the Service's earlier balancer, and warns the Service and the guests that their addresses have changed. */
function withReplacement(service: Service, snapshot: Snapshot, plan: Plan, balancer: Balancer): Plan {
  const { owners } = snapshot;
  const { missing } = owners.bindingOf(service);
  const { addresses } = recordFrom(balancer);
  if (!missing || addresses.length === 0) return plan;
  const { id, record } = missing;
  const message =
    `The balancer ${quote(record.name, 128)} (ID ${id}) was deleted outside the cluster, and ID ${balancer.id} replaces it. ` +
    `The address was ${record.addresses.join(' and ') || 'not known'}, and is now ${addresses.join(' and ')}. ` +
    'Update DNS records and allow-lists that have the old one.';
  const guests = guestPortsOf(record).flatMap(({ serviceUid }) => owners.serviceWithUid(serviceUid) ?? []);
  const steps = [...plan.steps, ...forgetMissing(service, snapshot, plan)];
  return { ...plan, steps, warning: warn('LoadBalancerReplaced', message, [...new Set([service, ...guests])]) };
}

function forgetMissing(service: Service, { owners }: Snapshot, { steps }: Plan): Step[] {
  const { missing } = owners.bindingOf(service);
  if (!missing) return [];
  const forget = recordStep(missing.id, undefined);
  const hasAdoption =
    owners.adoptions.has(missing.id) &&
    !steps.some((step) => step.kind === 'record-adoption' && step.balancerId === missing.id);
  return hasAdoption ? [{ kind: 'record-adoption', balancerId: missing.id, record: undefined }, forget] : [forget];
}

/** Returns the step that writes the balancer's record, unless the record is up to date. */
function recordSteps(
  balancer: Balancer,
  snapshot: Snapshot,
  adoptionLost: boolean = isAdoptionLost(balancer, snapshot),
): StepOf<'record-balancer'>[] {
  const { owners } = snapshot;
  if (!owners.isOwn(balancer) || owners.records.newer.has(`${balancer.id}`)) return [];
  const stored = owners.records.balancers.get(balancer.id);
  const holder = owners.serviceWithUid(labelsOf(balancer).serviceUid);
  const shareWith = holder ? annotationText(holder, 'share-with') : stored?.shareWith;
  const record: BalancerRecord = {
    ...recordFrom(balancer),
    ...(shareWith && shareWith.length <= SHARE_WITH_LIMIT && { shareWith }),
    ...(adoptionLost && { adoptionLost }),
  };
  return isDeepStrictEqual(stored, record) ? [] : [recordStep(balancer.id, record)];
}

function recordStep(balancerId: number, record: BalancerRecord | undefined): StepOf<'record-balancer'> {
  return { kind: 'record-balancer', balancerId, record };
}

/** The finalizer comes before any other write. */
function afterTaking(steps: readonly Step[], added: readonly Step[]): Step[] {
  return steps.toSpliced(steps[0]?.kind === 'take-service' ? 1 : 0, 0, ...added);
}

function balancerAfter(balancer: Balancer, steps: readonly Step[]): Balancer {
  return steps.reduce((sofar, step) => definitionOf(step).after(step, sofar), balancer);
}

function warn(reason: PlanWarning['reason'], message: string, services: readonly Service[]): PlanWarning {
  return { reason, message, services };
}
