import type { Balancer } from '../api/hetzner.ts';
import { changeLabels, type GuestPort, guestPortsOf, labelsOf, withGuestPorts } from '../api/labels.ts';
import { FINALIZER } from '../api/names.ts';
import type { AdoptionRecord } from '../api/records.ts';
import { hasFinalizer, hasWardenClass } from '../api/service.ts';
import { bareTarget, directTargets, isPrivateTarget, targetKey } from '../api/targets.ts';
import { withoutUserLabels } from '../api/user-labels.ts';
import { wantsRetained } from '../desired/balancer.ts';
import { managedCertificatesOf } from '../ownership/certificates.ts';
import { labelsAfterRelease } from '../ownership/creator.ts';
import { heldOrigin, successorOf } from '../ownership/resolve.ts';
import { type HolderRights, holderRightsOf } from '../ownership/rights.ts';
import { scopeOf } from '../ownership/scope.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { findType } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import { changeAlgorithm, changeReverseDns, changeType } from './balancer.ts';
import { PlanBuilder } from './builder/builder.ts';
import type { ServiceHistory } from './builder/observe.ts';
import type { Draft, PlanProblem } from './builder/types.ts';
import { cleanUpCertificates, leftoverCertificateDeletions } from './certificates/choose.ts';
import { updateStep } from './certificates/uploaded.ts';
import { labelGuestPorts, planGuestCleanup } from './guest.ts';
import { removeListeners } from './listeners.ts';
import { disablePublicInterface, enablePublicInterface } from './network.ts';
import type { Step } from './steps/step.ts';
import { rejectionKey } from './steps/table.ts';
import { isMoveCancelled } from './successor.ts';

/** The steps to take before a Service's finalizer is removed. */
export interface CleanupPlan extends Pick<Draft, 'balancer' | 'steps' | 'endedAdoptions'> {
  /** Any problem keeps the finalizer in place. */
  readonly problems: readonly PlanProblem[];
  /** What becomes of the balancer. This is the text of the Event. */
  readonly summary: string;
}

/** Plans the cleanup for a Service that is being deleted, or that is no longer a LoadBalancer. */
export function planTeardown(input: ParsedService, history: ServiceHistory): CleanupPlan {
  const { service, snapshot } = input;
  const { owners } = snapshot;
  const foreign = leaveOtherClusters(input);
  if (foreign) return foreign;
  const { hccm, held = hccm, shared } = owners.bindingOf(service);
  const balancer = held ?? shared;
  if (!balancer) return planLeftovers(input, history);
  const builder = new PlanBuilder(balancer, history);
  const hasHolder = owners.serviceWithUid(owners.holderUidOf(balancer)) !== undefined;
  const isReleased = labelsOf(balancer).cluster === undefined && !owners.recordOf(balancer);
  let summary = `Removed this Service's listeners from the shared balancer ${quote(balancer.name)}`;
  if (owners.adoptions.get(balancer.id) === 'unreadable') {
    builder.report('CleanupFailed', `The adoption record of balancer ${balancer.id} cannot be read`, true);
  } else if (!held && (hasHolder || isReleased || successorOf(balancer, snapshot))) {
    planGuestCleanup(builder, input);
  } else {
    // The last guest of a balancer whose holder is gone also comes here, and cleans up in the holder's place.
    const origin = balancer === hccm ? 'created' : heldOrigin(balancer, snapshot);
    const rights = holderRightsOf(input, { role: 'holder', balancer, origin, acquisition: 'held' });
    summary = planHolderCleanup(builder, rights);
  }
  return planOf(builder, summary);
}

/**
 * Plans the release of a Service that hcloud-warden no longer manages. The balancer keeps serving: only the labels of
 * its ownership and the adoption record are removed.
 */
export function planRelease(input: ParsedService, history: ServiceHistory): CleanupPlan {
  const { owners } = input.snapshot;
  const foreign = leaveOtherClusters(input);
  if (foreign) return foreign;
  const { held, balancer } = owners.bindingOf(input.service);
  const updates = managedCertificatesOf(input)
    .filter((certificate) => labelsOf(certificate).serviceUid !== undefined)
    .map((certificate) => updateStep(certificate, labelsAfterRelease(certificate)));
  const steps = withoutRejected(updates, history);
  const hccmCouldImport = held !== undefined && labelsOf(held).hccm === undefined && !hasWardenClass(input.service);
  const caution =
    '. If HCCM takes this Service, it will remove the other listeners and targets of that balancer, and delete it with the Service';
  const summary = `hcloud-warden no longer manages this Service, and leaves its balancer running${hccmCouldImport ? caution : ''}`;
  if (!balancer) return { balancer, steps, problems: [], summary };
  const builder = new PlanBuilder(balancer, history);
  const holder = owners.serviceWithUid(owners.holderUidOf(balancer));
  // A guest's port labels stay until both the guest and the holder are released. A holder that is still managed needs
  // the labels to leave the guest's listeners alone. A guest that is still managed needs them to remove its listeners.
  const hasManagedGuest = ({ serviceUid }: GuestPort): boolean => {
    const guest = owners.serviceWithUid(serviceUid);
    return guest !== undefined && hasFinalizer(guest, FINALIZER);
  };
  if (held) removeOwnership(builder, input, held.labels, guestPortsOf(held).filter(hasManagedGuest));
  else if (!holder || scopeOf(holder, input.snapshot).kind !== 'managed') labelGuestPorts(builder, input, []);
  return { ...planOf(builder, summary), steps: [...steps, ...builder.steps] };
}

function planOf({ live, steps, endedAdoptions, problems }: PlanBuilder, summary: string): CleanupPlan {
  return { balancer: live, steps, endedAdoptions, problems, summary };
}

/** In a copy of a cluster, a Service's balancer and certificates belong to the original, and nothing is written. */
function leaveOtherClusters({ service, snapshot: { owners } }: ParsedService): CleanupPlan | undefined {
  const { foreign: balancer, held, shared } = owners.bindingOf(service);
  if (!balancer || held || shared) return undefined;
  const cluster = quote(labelsOf(balancer).cluster ?? '');
  const summary = `Left the balancer ${quote(balancer.name)} as it is, since it belongs to the cluster ${cluster}`;
  return { balancer: undefined, steps: [], problems: [], summary };
}

/** The Service has no balancer, but its managed certificates and an adoption record may remain. */
function planLeftovers(input: ParsedService, history: ServiceHistory): CleanupPlan {
  const deletions = leftoverCertificateDeletions(input, history);
  const endedAdoptions = input.snapshot.owners.unlistedAdoptionsOf(input.uid);
  const problems = deletions.flatMap((step): PlanProblem[] => {
    const rejection = history.rejections.get(rejectionKey(step));
    if (!rejection) return [];
    const message = `Hetzner refused to delete a certificate: ${rejection}`;
    return [{ reason: 'HetznerRefused', message, remedy: '', blocking: true }];
  });
  const steps = withoutRejected(deletions, history);
  return { balancer: undefined, steps, endedAdoptions, problems, summary: 'No balancer is left' };
}

function withoutRejected(steps: readonly Step[], { rejections }: ServiceHistory): Step[] {
  return steps.filter((step) => !rejections.has(rejectionKey(step)));
}

/** Deletes the balancer, undoes its adoption, or leaves it with no holder. Returns the summary for the Event. */
function planHolderCleanup(builder: PlanBuilder, rights: HolderRights): string {
  const { balancer } = builder;
  const { record, snapshot } = rights;
  const name = quote(balancer.name);
  const hasSuccessor = successorOf(balancer, snapshot) !== undefined;
  const isCancelled = isMoveCancelled(balancer, rights);
  if (!hasSuccessor && !record && !isCancelled && isDeletable(balancer, rights)) {
    if (builder.add({ kind: 'delete-balancer' }, true)) cleanUpCertificates(builder, rights);
    return `Deleted the balancer ${name}`;
  }
  // Kubernetes reuses NodePorts, so a listener that stayed could expose another Service. The listeners of a
  // control-plane balancer forward to host ports instead, so they can stay.
  const keepsListeners = labelsOf(balancer).apiPort !== undefined;
  if (keepsListeners && (!record || wantsRetained(rights))) {
    orphan(builder, rights, false);
    return `Kept the control-plane balancer ${name} with its listeners`;
  }
  const guestPorts = new Set(hasSuccessor ? [] : guestPortsOf(balancer).map(({ port }) => port));
  const ownsListener = (port: number): boolean => guestPorts.has(port) || rights.ownsListener(port);
  removeListeners(builder, { ownsListener, replaced: record?.replaced ?? [] });
  cleanUpCertificates(builder, rights);
  if (record && !hasSuccessor) {
    restoreAdopted(builder, rights, record);
    return `Removed what was added to the adopted balancer ${name}`;
  }
  if (record && builder.problems.length === 0) {
    const stored = snapshot.owners.recordOf(balancer);
    const emptied = { ...record, listeners: [], replaced: [] };
    if (stored?.listeners.length) builder.add({ kind: 'record-adoption', balancerId: balancer.id, record: emptied });
  }
  orphan(builder, rights, hasSuccessor);
  if (!hasSuccessor)
    return `Kept the balancer ${name}, ${isCancelled ? 'whose successor has gone' : 'which is retained or protected'}`;
  return !record && isDeletable(balancer, rights)
    ? `Left the balancer ${name} to the Services that share it`
    : `Kept the balancer ${name} for this namespace. The Services that share it keep their listeners`;
}

function isDeletable(balancer: Balancer, rights: HolderRights): boolean {
  return !balancer.protection.delete && rights.parsed.values.protect !== true && !isRetained(balancer, rights);
}

function isRetained(balancer: Balancer, rights: HolderRights): boolean {
  // The update that changes a Service's type may remove its `retain` annotation too.
  const wasRetained = labelsOf(balancer).serviceUid === rights.uid && labelsOf(balancer).isRetained === true;
  const hasChangedType = rights.service.spec.type !== 'LoadBalancer';
  return rights.origin === 'retained' || wantsRetained(rights) || (hasChangedType && wasRetained);
}

/**
 * Removes the holder's labels but keeps the cluster's, so that a guest can inherit the balancer or a later Service of
 * the namespace can reclaim it. If an earlier step failed, the labels stay so that the next attempt finds the balancer.
 */
function orphan(builder: PlanBuilder, rights: HolderRights, hasSuccessor: boolean): void {
  if (builder.problems.length > 0) return;
  const { balancer } = builder;
  const { origin, service, uid, snapshot } = rights;
  const isGuest = snapshot.owners.bindingOf(service).shared?.id === balancer.id;
  const guestPorts = hasSuccessor ? guestPortsOf(balancer).filter(({ serviceUid }) => serviceUid !== uid) : [];
  builder.relabel(
    changeLabels(withGuestPorts(balancer.labels, guestPorts), {
      cluster: snapshot.policy.clusterName,
      // A guest that cleans up in the holder's place leaves the balancer to the holder's namespace.
      namespace: isGuest ? labelsOf(balancer).namespace : service.metadata.namespace,
      origin: origin === 'adopted' || isDeletable(balancer, rights) ? origin : 'retained',
      serviceUid: undefined,
      inherited: undefined,
      hccm: undefined,
    }),
  );
}

/** Undoes what the adoption record lists, apart from the listeners, which the caller has already removed. */
function restoreAdopted(builder: PlanBuilder, rights: HolderRights, { network, original }: AdoptionRecord): void {
  // A listener that could not be removed would be public.
  if (original.publicInterface === true && builder.problems.length === 0) enablePublicInterface(builder);
  for (const target of directTargets(builder.balancer)) {
    if (rights.ownsTarget(targetKey(target))) builder.add({ kind: 'remove-target', target: bareTarget(target) }, true);
  }
  if (original.algorithm !== undefined) changeAlgorithm(builder, original.algorithm);
  if (labelsOf(builder.balancer).protected !== undefined && builder.balancer.protection.delete) {
    builder.add({ kind: 'change-protection', enabled: false });
  }
  if (builder.problems.length > 0) return;

  // The balancer's owner may have come to depend on the remaining settings, for example by adding private targets. They
  // are restored where possible, and a failure does not block the Service's deletion.
  changeReverseDns(builder, { ipv4: original.ipv4Rdns, ipv6: original.ipv6Rdns });
  if (original.publicInterface === false) disablePublicInterface(builder);
  const { private_net, public_net, targets } = builder.balancer;
  const attached = private_net.find((net) => net.network === network);
  if (attached && public_net.enabled && !targets.some(isPrivateTarget)) {
    builder.add({ kind: 'detach-network', ...attached, dropsTargets: false });
  }
  const type = findType(rights.snapshot.cloud.catalogue, original.type);
  if (type) changeType(builder, type);
  builder.clearProblems();
  removeOwnership(builder, rights, withoutUserLabels(builder.balancer.labels));
}

/** Gives the balancer `labels` without those of its ownership, except those of `guestPorts`, and so ends its adoption. */
function removeOwnership(
  builder: PlanBuilder,
  { snapshot }: ParsedService,
  labels: Balancer['labels'],
  guestPorts: readonly GuestPort[] = [],
): void {
  const { id } = builder.balancer;
  const released = labelsAfterRelease({ ...builder.balancer, labels });
  if (builder.relabel(withGuestPorts(released, guestPorts)) && snapshot.owners.adoptions.has(id))
    builder.endedAdoptions.push(id);
}
