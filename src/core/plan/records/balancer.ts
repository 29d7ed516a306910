/** The steps that keep a balancer's record and its adoption record up to date, and those that repair it from them. */

import { isDeepStrictEqual } from 'node:util';
import { isSameListener } from '../../annotations/listener.ts';
import { annotationText } from '../../annotations/parse.ts';
import { type Balancer, listenerOn } from '../../api/hetzner.ts';
import { backedUpLabels, guestPortsOf, labelsOf } from '../../api/labels.ts';
import { ADOPTIONS_CONFIG_MAP } from '../../api/names.ts';
import { type AdoptionRecord, type BalancerRecord, recordFrom } from '../../api/records.ts';
import { tcpPorts } from '../../api/service.ts';
import { directTargets, targetKey } from '../../api/targets.ts';
import { mayBeWrongProject, nodesProveProject } from '../../ownership/project.ts';
import { successorOf } from '../../ownership/resolve.ts';
import { contradicts } from '../../snapshot/owner-index.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import { listSome, quote } from '../../text.ts';
import { PlanBuilder } from '../builder/builder.ts';
import type { Observed } from '../builder/observe.ts';
import type { Draft, Finalization, Plan, PlanWarning } from '../builder/types.ts';
import type { RecordKind } from '../steps/kubernetes.ts';
import type { Step, StepOf } from '../steps/step.ts';
import { balancerAfter, definitionOf } from '../steps/table.ts';

/** A longer `share-with` is not recorded, so that no tenant can fill the ConfigMap. */
const SHARE_WITH_LIMIT = 256;

/** What the record of a plan's balancer adds to the plan. */
interface BalancerRecording extends Partial<Pick<Plan, 'warning' | 'outcome'>> {
  readonly before: readonly Step[];
  readonly after: readonly Step[];
}

/** For a Service that stays. `hasOtherWrites` says that the plan has steps, at Hetzner or in the cluster. */
export function currentRecording(
  observed: Observed,
  { balancer, steps }: Draft,
  hasOtherWrites: boolean,
): BalancerRecording {
  const { service, snapshot } = observed;
  const { owners } = snapshot;
  if (!balancer || owners.adoptions.get(balancer.id) === 'unreadable') return { before: [], after: [] };
  const { uid } = service.metadata;
  const isHolder = labelsOf(balancerAfter(balancer, steps)).serviceUid === uid;
  const isUnheld = !owners.serviceWithUid(labelsOf(balancer).serviceUid);
  const mayRepair = isHolder || (isUnheld && successorOf(balancer, snapshot)?.metadata.uid === uid);
  const repairs = mayRepair && owners.isOwn(balancer) ? repairSteps(balancer, observed) : [];
  // This is noted before the plan starts a new adoption record, after which the loss would no longer show.
  if (isAdoptionLost(balancer, snapshot) && !owners.records.balancers.get(balancer.id)?.adoptionLost) {
    const message = explainLostAdoption(balancer, snapshot, 'stays');
    const warning = { reason: 'AdoptionRecordLost', message, services: [service] } as const;
    return { before: [...recordSteps(balancer, snapshot), ...repairs], after: [], warning };
  }
  if (repairs.length > 0 || hasOtherWrites) return { before: repairs, after: [] };
  // The balancer is recorded once nothing is left to change, so the record holds what Hetzner has shown.
  const warning = replacementWarning(observed, balancer);
  const forgotten = warning ? forgetMissing(observed, []) : [];
  return { before: [], after: [...recordSteps(balancer, snapshot), ...forgotten], warning };
}

/** For a Service that is cleaned up or released. An adoption record goes last, since it links the Service to the balancer. */
export function finalRecording(observed: Observed, draft: Draft, outcome: Finalization): BalancerRecording {
  const { service, snapshot } = observed;
  const { owners } = snapshot;
  const { balancer, steps, endedAdoptions = [] } = draft;
  const { held, missing } = owners.bindingOf(service);
  const forgotten = missing?.serviceUids.length === 1 ? forgetMissing(observed, endedAdoptions) : [];
  const last = [...endedAdoptions.map(endAdoption), ...forgotten];
  if (!balancer) return { before: [], after: last };
  const stored = owners.records.balancers.get(balancer.id);
  if (outcome.released) {
    const labelled = owners.withHolderLabels(balancer);
    const isHeld = owners.isOwn(labelled) && held === balancer;
    const record = recordStep(balancer.id, releasedRecord(labelled, stored, owners.recordOf(balancer)));
    return { before: [], after: isHeld ? [record, ...last] : last };
  }

  const left = balancerAfter(balancer, steps);
  const deletes = steps.some(({ kind }) => kind === 'delete-balancer');
  const isLost = isAdoptionLost(balancer, snapshot);
  if (owners.isOwn(left) && !deletes) return { before: [], after: [...recordSteps(left, snapshot, isLost), ...last] };
  // If no Node shows whose project the token is, a balancer that is gone looks like a wrong token. The record therefore
  // says beforehand that this one is being deleted, in case Hetzner's reply is lost or the leader stops.
  const announces = stored && deletes && !stored.deleting && !nodesProveProject(snapshot);
  const before = announces ? [recordStep(balancer.id, { ...stored, deleting: true })] : [];
  const after = stored && !stored.released ? [recordStep(balancer.id, undefined), ...last] : last;
  if (owners.isOwn(left) || !isLost) return { before, after };
  const summary = `Left the adopted balancer ${quote(balancer.name)}, on which some changes could not be undone`;
  const message = explainLostAdoption(left, snapshot, 'left');
  return {
    before,
    after,
    outcome: { ...outcome, summary },
    warning: { reason: 'AdoptionRecordLost', message, services: [service] },
  };
}

export function endAdoption(balancerId: number): Step {
  return { kind: 'record-adoption', balancerId, record: undefined };
}

/** The steps for the records that no Service's plan looks after, because their Services are gone. */
export function planUnattendedRecords(snapshot: Snapshot): StepOf<RecordKind>[] {
  const { owners, cloud } = snapshot;
  if (!cloud.balancers || !cloud.serverIndex?.servers || mayBeWrongProject(snapshot)) return [];
  const missedIds = new Set(owners.missingBalancers.map(({ id }) => id));
  const hasHolder = ({ labels }: Pick<Balancer, 'labels'>): boolean =>
    owners.serviceWithUid(labelsOf({ labels }).serviceUid) !== undefined;
  const obsolete = [...owners.records.balancers].filter(([id, record]) => {
    const balancer = owners.balancerWithId(id);
    return !hasHolder(record) && !missedIds.has(id) && (!balancer || !owners.isOwn(balancer));
  });
  const unheld = owners.balancers.filter((balancer) => owners.isOwn(balancer) && !hasHolder(balancer));
  const isGone = (uid: string): boolean => !owners.serviceWithUid(uid);
  const creates = [...owners.records.creates.keys()].filter(isGone);
  const trials = [...owners.records.trials.keys()].filter(isGone);
  return [
    ...obsolete.map(([id]) => recordStep(id, undefined)),
    ...unheld.flatMap((balancer) => recordSteps(balancer, snapshot)),
    ...creates.map((serviceUid) => ({ kind: 'record-create', serviceUid, unanswered: 0 }) as const),
    ...trials.map((serviceUid) => ({ kind: 'record-rollback', serviceUid, record: undefined }) as const),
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

/** Puts back the adoption record that a release removed, and the labels that a release or someone else removed. */
function repairSteps(balancer: Balancer, observed: Observed): Step[] {
  const { owners } = observed.snapshot;
  const record = owners.adoptions.has(balancer.id) ? undefined : owners.recordOf(balancer);
  const builder = new PlanBuilder(owners.asListed(balancer), observed);
  if (record) builder.add({ kind: 'record-adoption', balancerId: balancer.id, record });
  builder.relabel(balancer.labels);
  return builder.steps;
}

/** Warns the Service and the guests of a balancer that was deleted at Hetzner that their addresses have changed. */
function replacementWarning({ service, snapshot: { owners } }: Observed, balancer: Balancer): PlanWarning | undefined {
  const { missing } = owners.bindingOf(service);
  const { addresses } = recordFrom(balancer);
  if (!missing || addresses.length === 0) return undefined;
  const { id, record } = missing;
  const message =
    `The balancer ${quote(record.name, 128)} (ID ${id}) was deleted outside the cluster, and ID ${balancer.id} replaces it. ` +
    `The address was ${record.addresses.join(' and ') || 'not known'}, and is now ${addresses.join(' and ')}. ` +
    'Update DNS records and allow-lists that have the old one.';
  const guests = guestPortsOf(record).flatMap(({ serviceUid }) => owners.serviceWithUid(serviceUid) ?? []);
  return { reason: 'LoadBalancerReplaced', message, services: [...new Set([service, ...guests])] };
}

function forgetMissing({ service, snapshot: { owners } }: Observed, endedAdoptions: readonly number[]): Step[] {
  const id = owners.bindingOf(service).missing?.id;
  if (id === undefined) return [];
  const hasAdoption = owners.adoptions.has(id) && !endedAdoptions.includes(id);
  return [...(hasAdoption ? [endAdoption(id)] : []), recordStep(id, undefined)];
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
  const shareWith = holder?.spec.type === 'LoadBalancer' ? annotationText(holder, 'share-with') : stored?.shareWith;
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

/**
 * The writes of the adoption record around a plan's steps. The record gains each addition before it is made, and loses
 * each removal after it is made. A crash at any point therefore leaves no change to the balancer unrecorded.
 */
export function adoptionSteps({ balancer, steps, rights }: Draft): Record<'before' | 'after', Step[]> {
  if (!balancer || !rights?.record) return { before: [], after: [] };
  const ports = new Set(tcpPorts(rights.service).map(({ port }) => port));
  const before = steps.reduce((sofar, step) => definitionOf(step).record(step, sofar, ports), rights.record);
  const after = dropUndone(before, balancerAfter(balancer, steps), ports);
  const write = (stored: AdoptionRecord | undefined, record: AdoptionRecord): Step[] =>
    isDeepStrictEqual(stored, record) ? [] : [{ kind: 'record-adoption', balancerId: balancer.id, record }];
  return { before: write(rights.snapshot.owners.recordOf(balancer), before), after: write(before, after) };
}

/** Drops each entry whose change `balancer` no longer has, and renews the record's copy of the balancer's labels. */
function dropUndone(record: AdoptionRecord, balancer: Balancer, ports: ReadonlySet<number>): AdoptionRecord {
  const { network, labels: _, ...rest } = record;
  const labels = backedUpLabels(balancer.labels);
  const isListenerChanged = (port: number): boolean => {
    const live = listenerOn(balancer, port);
    const original = record.replaced.find(({ listen_port }) => listen_port === port);
    if (!original) return live !== undefined;
    return ports.has(port) || (live !== undefined && !isSameListener(live, original));
  };
  const targetKeys = new Set(directTargets(balancer).map(targetKey));
  const settings: Readonly<Record<string, unknown>> = {
    algorithm: balancer.algorithm.type,
    type: balancer.load_balancer_type.name,
    publicInterface: balancer.public_net.enabled,
    ipv4Rdns: balancer.public_net.ipv4.dns_ptr,
    ipv6Rdns: balancer.public_net.ipv6.dns_ptr,
  };
  return {
    ...rest,
    listeners: record.listeners.filter(isListenerChanged),
    replaced: record.replaced.filter(({ listen_port }) => isListenerChanged(listen_port)),
    targets: record.targets.filter((key) => targetKeys.has(key)),
    original: Object.fromEntries(Object.entries(record.original).filter(([name, value]) => value !== settings[name])),
    ...(Object.keys(labels).length > 0 && { labels }),
    ...(balancer.private_net.some((net) => net.network === network) && { network }),
  };
}

/** Whether hcloud-warden adopted the balancer and no longer knows everything that it changed there. */
function isAdoptionLost(balancer: Balancer, { owners }: Snapshot): boolean {
  if (labelsOf(balancer).origin !== 'adopted') return false;
  const hasRecord = owners.adoptions.has(balancer.id) || owners.recordOf(balancer) !== undefined;
  return !hasRecord || owners.records.balancers.get(balancer.id)?.adoptionLost === true;
}

/** Says what may be left of an adoption whose record was lost, while the Service `stays` or after it has `left`. */
function explainLostAdoption(balancer: Balancer, { nodeIndex, policy }: Snapshot, service: 'stays' | 'left'): string {
  const { id, name, services, private_net } = balancer;
  const targets = new Set(directTargets(balancer).map(targetKey));
  const nodes = nodeIndex.resolved.filter(({ keys }) => keys.some((key) => targets.has(key)));
  const ports = service === 'left' ? services.map(({ listen_port }) => `${listen_port}`) : [];
  const suspects = [
    ports.length > 0 &&
      `the listeners on port ${listSome(ports, 30)} (hcloud load-balancer delete-service ${id} --listen-port PORT)`,
    nodes.length > 0 &&
      `the targets ${listSome(nodes.map(({ node }) => node.name).sort(), 20)} (hcloud load-balancer remove-target ${id} --server NAME)`,
    ...private_net.map(
      ({ network }) => `the network (hcloud load-balancer detach-from-network ${id} --network ${network})`,
    ),
    "any setting that the Service's annotations changed",
  ];
  return (
    `The record of what hcloud-warden changed on the adopted balancer ${quote(name, 128)} was lost from the ConfigMap ` +
    `${policy.namespace}/${ADOPTIONS_CONFIG_MAP}. ` +
    (service === 'left'
      ? "This Service's listeners are removed, and a listener that they had replaced is not restored. Undo by hand whichever of these the balancer did not have before: "
      : 'Deleting the Service will remove its listeners. Restore the ConfigMap, or afterwards undo by hand whichever of these the balancer did not have before: ') +
    `${suspects.filter(Boolean).join('; ')}.`
  );
}
