import { occupiedPorts, REDIRECT_PORT } from '../annotations/listener.ts';
import { annotationText, parseAnnotations } from '../annotations/parse.ts';
import { ANNOTATIONS, keyOf, type Values } from '../annotations/table.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, LABEL, labelsOf, type Origin, originOf } from '../api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../api/service.ts';
import { allTargets, targetKey } from '../api/targets.ts';
import { nodesByKey } from '../nodes/node-index.ts';
import { replacedKeyOf, wantedName } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import * as conflicts from './conflicts.ts';
import { isReleased } from './creator.ts';
import { balancerAskedFor, hccmBalancerServing, needsConsent, releasedBalancerFor } from './lookup.ts';
import { isAlreadyManaged, scopeOf } from './scope.ts';
import { hasRoomToInherit } from './use.ts';

/** How a Service becomes the holder of its balancer. */
type Acquisition =
  /** The Service is the holder already. */
  | 'held'
  /** The balancer does not exist yet. */
  | 'create'
  /** Hetzner's controller (HCCM) made the balancer for this Service. */
  | 'hand-over'
  /** The balancer has no owner, because it was made outside the cluster, for example by Terraform. */
  | 'adopt'
  /** The balancer belongs to this cluster, has no holder, and is kept for the Service's namespace. */
  | 'reclaim'
  /** The holder is gone, this Service is the oldest of the remaining guests, and the balancer is not a kept one. */
  | 'inherit'
  /** The Service is the holder's successor, and waits until the holder leaves the balancer to it. */
  | 'replace';

/** The Service decides the balancer's settings and targets. */
export interface HolderOwnership {
  readonly role: 'holder';
  /** Undefined if the balancer has yet to be created. */
  readonly balancer: Balancer | undefined;
  readonly origin: Origin;
  readonly acquisition: Acquisition;
  /** The holder that a successor waits for. */
  readonly replaced?: Service;
}

/** The Service may put its own listeners on another Service's balancer. */
export interface GuestOwnership {
  readonly role: 'guest';
  /** Undefined if the holder has yet to create the balancer. */
  readonly balancer: Balancer | undefined;
  /** Undefined while the balancer is kept for a holder that has yet to come back. */
  readonly holder: Service | undefined;
}

/** The Service may not use the balancer, and `finding` says why. */
interface OwnershipConflict {
  readonly role: 'conflict';
  readonly balancer: Balancer | undefined;
  readonly finding: Finding;
}

export type Ownership = HolderOwnership | GuestOwnership | OwnershipConflict;

/**
 * Decides which balancer a Service gets and in which role, following the table in docs/reference/ownership.md. The balancer is
 * looked up by label first and by name second, so a holder that changes its `name` annotation keeps its balancer.
 */
export function resolveOwnership(service: Service, snapshot: Snapshot): Ownership {
  const { owners } = snapshot;
  const released = releasedBalancerFor(service, snapshot);
  const binding = owners.bindingOf(service);
  const held = binding.held ?? (labelsOf(released).serviceUid === service.metadata.uid ? released : undefined);
  const balancer = held ?? binding.hccm ?? binding.foreign ?? released ?? balancerAskedFor(service, snapshot);
  if (!balancer)
    return pickOldest(service, snapshot, { role: 'holder', balancer, origin: 'created', acquisition: 'create' });
  if (owners.adoptions.get(balancer.id) === 'unreadable') {
    return { role: 'conflict', balancer, finding: conflicts.unreadableRecord(balancer, snapshot.policy) };
  }
  if (held) return { role: 'holder', balancer, origin: heldOrigin(balancer, snapshot), acquisition: 'held' };
  if (balancer === binding.hccm) return { role: 'holder', balancer, origin: 'created', acquisition: 'hand-over' };
  return ownershipOfExisting(service, balancer, snapshot);
}

/** The origin of a balancer that this cluster already manages. The origin decides what cleanup does to the balancer. */
export function heldOrigin(balancer: Balancer, { owners }: Snapshot): Origin {
  if (owners.recordOf(balancer)) return 'adopted';
  const { serviceUid, isRetained } = labelsOf(balancer);
  const holder = owners.serviceWithUid(serviceUid);
  const origin = originOf(balancer);
  // If the holder was deleted without a cleanup, its `retain` annotation can no longer be read.
  return originFor(holder, origin === 'created' && isRetained && !holder ? 'retained' : origin);
}

/** A retained balancer stays so under its next holder, until that holder says otherwise. */
function originFor(holder: Service | undefined, origin: Origin): Origin {
  return origin === 'retained' && holder && parseAnnotations(holder).values.retain === false ? 'created' : origin;
}

/**
 * Sorts Services oldest first. Creation times are whole seconds, so Services that are applied together often tie. A
 * Service with `share-with` then comes first, as the intended holder, and after that the namespace and name decide.
 */
export function byAge(a: Service, b: Service): number {
  const rank = (service: Service): string =>
    `${service.metadata.creationTimestamp}${service.metadata.annotations?.[keyOf('share-with')] ? 0 : 1}${serviceKey(service)}`;
  return rank(a) < rank(b) ? -1 : 1;
}

/**
 * The oldest managed guest that still asks for the balancer. When the holder goes, this guest inherits the balancer or,
 * if the balancer is kept for the holder's namespace, only keeps its targets up to date.
 */
export function successorOf(balancer: Balancer, snapshot: Snapshot): Service | undefined {
  const staying = snapshot.owners
    .activeGuestsOf(balancer)
    .filter((guest) => scopeOf(guest, snapshot).kind === 'managed' && balancerAskedFor(guest, snapshot) === balancer);
  return staying.sort(byAge)[0];
}

/** The ports on which the balancer accepts connections. An HTTP redirect uses port 80 without being a listener. */
export function portsInUse(balancer: Balancer): Set<number> {
  return new Set(
    balancer.services.flatMap(({ listen_port, http }) =>
      http?.redirect_http ? [listen_port, REDIRECT_PORT] : listen_port,
    ),
  );
}

/** The Service's role on an existing balancer that it does not hold and that HCCM did not make for it. */
function ownershipOfExisting(service: Service, balancer: Balancer, snapshot: Snapshot): Ownership {
  const { owners } = snapshot;
  const conflict = (finding: Finding): Ownership => ({ role: 'conflict', balancer, finding });
  if (owners.isOtherClusters(balancer)) return conflict(conflicts.heldByOtherCluster(balancer, service, snapshot));
  const holder = owners.serviceWithUid(owners.holderUidOf(balancer) ?? labelsOf(balancer).hccm);
  if (holder) return guestOrConflict(service, holder, balancer, snapshot);
  if (owners.isOwn(balancer)) return ownershipOfUnheld(service, balancer, snapshot);

  // HCCM finds the balancer of a restored Service by its name, and labels it again.
  const { namespace } = service.metadata;
  const isOurs = scopeOf(service, snapshot).kind !== 'left-to-hccm';
  if (isOurs && labelsOf(balancer).hccm !== undefined && !isReleased(balancer))
    return conflict(conflicts.heldByHccmElsewhere(balancer, namespace, snapshot.policy));
  const released = owners.releasedHolderOf(balancer) ?? owners.ignoredServiceUsing(balancer);
  if (released && released.metadata.uid !== service.metadata.uid) {
    if (!owners.isInScope(released)) return conflict(conflicts.heldByIgnored(balancer.name, released));
    return conflict(conflicts.heldByService(balancer.name, released, undefined));
  }
  // Its labels no longer say which namespace it is for. An adoption would keep it for ever, whatever the Service says.
  if (isOurs && isReleased(balancer) && (labelsOf(balancer).hccm || labelsOf(balancer).adopt !== namespace))
    return conflict(conflicts.releasedEarlier(balancer, namespace, snapshot.policy));
  const blocker = (candidate: Service): Finding | undefined => adoptionBlocker(candidate, balancer, snapshot);
  return pickOldest(service, snapshot, { role: 'holder', balancer, origin: 'adopted', acquisition: 'adopt' }, blocker);
}

/** The Service's role on a balancer of this cluster whose holder is gone. */
function ownershipOfUnheld(service: Service, balancer: Balancer, snapshot: Snapshot): Ownership {
  const origin = heldOrigin(balancer, snapshot);
  // A balancer that outlives its Service stays with the holder's namespace, so no guest gains the holder's rights.
  const oldest = origin === 'created' && !balancer.protection.delete ? successorOf(balancer, snapshot) : undefined;
  const successor = oldest && hasRoomToInherit(oldest, balancer, snapshot) ? oldest : undefined;
  if (successor && successor.metadata.uid === service.metadata.uid)
    return { role: 'holder', balancer, origin, acquisition: 'inherit' };
  if (successor) return guestOrConflict(service, successor, balancer, snapshot);

  const isGuest = (candidate: Service): boolean =>
    snapshot.owners.bindingOf(candidate).shared === balancer || isReturningGuest(candidate, balancer, snapshot);
  if (isGuest(service)) return { role: 'guest', balancer, holder: undefined };
  const blocker = (candidate: Service): Finding | undefined =>
    candidate.metadata.namespace === labelsOf(balancer).namespace && !isGuest(candidate)
      ? undefined
      : conflicts.keptForNamespace(balancer, candidate.metadata.namespace);
  const reclaimedOrigin = originFor(service, origin === 'created' && balancer.protection.delete ? 'retained' : origin);
  const asHolder = { role: 'holder', balancer, origin: reclaimedOrigin, acquisition: 'reclaim' } as const;
  return pickOldest(service, snapshot, asHolder, blocker);
}

/** A balancer that has listeners of its own needs its owner's consent, given by a label at Hetzner. */
function adoptionBlocker(service: Service, balancer: Balancer, snapshot: Snapshot): Finding | undefined {
  const { namespace } = service.metadata;
  if (!needsConsent(balancer, namespace)) return undefined;
  const { kind } = scopeOf(service, snapshot);
  if (kind === 'left-to-hccm') {
    const isOwn = hccmBalancerServing(service, snapshot) === balancer || isLeftByHccm(service, balancer, snapshot);
    return isOwn ? undefined : conflicts.adoptionNeedsConsent(balancer, namespace, { isForHccm: true });
  }
  if (kind !== 'managed') return undefined;
  const inUse = portsInUse(balancer);
  const clashes = occupiedPorts(service, parseAnnotations(service)).filter((port) => inUse.has(port));
  return clashes.length > 0
    ? conflicts.listenerInUse(balancer, clashes, namespace)
    : conflicts.adoptionNeedsConsent(balancer, namespace);
}

/**
 * Whether HCCM made the balancer for an earlier copy of the Service, as before a restore: it has the Service's ports, and
 * only this cluster's Nodes as targets. Any other may still be in use.
 */
function isLeftByHccm(service: Service, balancer: Balancer, { nodeIndex }: Snapshot): boolean {
  const ports = tcpPorts(service).map(({ port }) => port);
  const hasSamePorts = balancer.services.every(({ listen_port }) => ports.includes(listen_port));
  if (labelsOf(balancer).hccm === undefined || !hasSamePorts || allTargets(balancer).length === 0) return false;
  const keys = nodesByKey(nodeIndex);
  const ids = new Set(nodeIndex.nodes.map(({ providerId }) => providerId));
  return allTargets(balancer).every(
    (target) => keys.has(targetKey(target)) || (target.type === 'server' && ids.has(`hcloud://${target.server.id}`)),
  );
}

/**
 * Chooses the holder of a balancer that has none: the oldest of the Services that name it, leaving out those that have
 * another balancer or for which `blocker` returns a finding. Returns `asHolder` if `service` is the one chosen.
 */
function pickOldest(
  service: Service,
  snapshot: Snapshot,
  asHolder: HolderOwnership,
  blocker: (candidate: Service) => Finding | undefined = () => undefined,
): Ownership {
  const { owners } = snapshot;
  const sameName = owners.activeServicesNaming(wantedName(service));
  const others = sameName.filter(
    (other) =>
      serviceKey(other) !== serviceKey(service) &&
      !(owners.bindingOf(other).held ?? owners.bindingOf(other).hccm) &&
      !blocker(other),
  );
  // After a deletion at Hetzner, the guests come last however old they are: first comes the holder, and then a Service
  // of its namespace, which may be the holder with a new UID.
  const lost = sameName.flatMap((each) => owners.bindingOf(each).missing ?? [])[0]?.record.labels;
  const claimOf = (each: Service): number => {
    if (owners.bindingOf(each).missing) return lost?.[LABEL.serviceUid] === each.metadata.uid ? 2 : 0;
    return lost?.[LABEL.namespace] === each.metadata.namespace ? 1 : 0;
  };
  const waitsFor = (a: Service, b: Service): number => Number(replacedKeyOf(a) === serviceKey(b));
  const byClaim = (a: Service, b: Service): number =>
    claimOf(b) - claimOf(a) || waitsFor(a, b) - waitsFor(b, a) || byAge(a, b);
  const oldest = others.sort(byClaim)[0];
  // During admission, the snapshot does not yet list the Service under a name that the request introduces. Such a
  // Service comes last however old it is, so that an update cannot displace a Service that named the balancer first.
  const isNewToName = !sameName.some(({ metadata }) => metadata.uid === service.metadata.uid);
  const finding = blocker(service);
  if (oldest && (finding || (isNewToName && claimOf(service) <= claimOf(oldest)) || byClaim(oldest, service) < 0)) {
    return guestOrConflict(service, oldest, asHolder.balancer, snapshot);
  }
  return finding ? { role: 'conflict', balancer: asHolder.balancer, finding } : asHolder;
}

/** Decides whether `service` may share the balancer that `holder` has or is about to get. */
function guestOrConflict(
  service: Service,
  holder: Service,
  balancer: Balancer | undefined,
  snapshot: Snapshot,
): Ownership {
  const conflict = (finding: Finding): Ownership => ({ role: 'conflict', balancer, finding });
  const name = balancer?.name ?? wantedName(service) ?? '';
  const isGuestAlready = balancer !== undefined && snapshot.owners.bindingOf(service).shared === balancer;
  const isHolderLeaving = holder.metadata.deletionTimestamp !== undefined || holder.spec.type !== 'LoadBalancer';
  if ((isHolderLeaving || !isGuestAlready) && asksToReplace(service, holder, snapshot)) {
    const finding = obstacleToReplacing(service, holder, name, snapshot);
    const held = snapshot.owners.bindingOf(holder).held && balancer ? heldOrigin(balancer, snapshot) : 'created';
    const origin = originFor(service, held === 'created' && parseAnnotations(holder).values.retain ? 'retained' : held);
    if (!finding) return { role: 'holder', balancer, origin, acquisition: 'replace', replaced: holder };
    if (!isHolderLeaving) return conflict(finding);
  }
  if (isHolderLeaving)
    return isGuestAlready ? { role: 'guest', balancer, holder } : conflict(conflicts.heldUntilCleanup(name, holder));

  if (!snapshot.owners.isInScope(holder)) return conflict(conflicts.heldByIgnored(name, holder));

  const { values, invalid } = parseAnnotations(holder);
  const canShare =
    values.targets !== 'control-plane' && [holder, service].every((each) => scopeOf(each, snapshot).kind === 'managed');
  if (!canShare) return conflict(conflicts.heldByService(name, holder, undefined));
  const { namespace } = service.metadata;
  if (sharesWith(values, namespace)) return { role: 'guest', balancer, holder };
  if (values['share-with']) return conflict(conflicts.notSharedWith(name, holder, namespace));
  // An existing guest stays if the holder's `share-with` does not parse, since a typing error must not cut traffic. The
  // guest also stays if the holder inherited the balancer, or is about to, and so had no reason to write `share-with`.
  const inherited = labelsOf(balancer).inherited !== undefined || labelsOf(balancer).serviceUid !== holder.metadata.uid;
  if (isGuestAlready && (inherited || invalid.has(keyOf('share-with')))) return { role: 'guest', balancer, holder };
  return conflict(
    isAlreadyManaged(service, snapshot)
      ? conflicts.notSharedWith(name, holder, namespace)
      : conflicts.heldByService(name, holder, service),
  );
}

/**
 * The Service that a holder has replaced is in turn its successor, so that a rollback needs no annotation. One that
 * comes back on other ports of a shared balancer is a guest.
 */
function asksToReplace(service: Service, holder: Service, { owners }: Snapshot): boolean {
  if (replacedKeyOf(service) === serviceKey(holder)) return true;
  if (!owners.partnersOf(service).includes(holder)) return false;
  const ports = tcpPorts(holder).map(({ port }) => port);
  const fitsBeside = ports.length > 0 && !tcpPorts(service).some(({ port }) => ports.includes(port));
  return !(fitsBeside && sharesWith(parseAnnotations(holder).values, service.metadata.namespace));
}

function obstacleToReplacing(service: Service, holder: Service, name: string, snapshot: Snapshot): Finding | undefined {
  const { owners } = snapshot;
  const isManaged = (each: Service): boolean => scopeOf(each, snapshot).kind === 'managed';
  const isHolderManaged = holder.spec.type === 'LoadBalancer' ? isManaged(holder) : isAlreadyManaged(holder, snapshot);
  if (!isHolderManaged || !isManaged(service)) return conflicts.cannotReplace(name, isHolderManaged ? service : holder);
  const hasConsent = (each: Service): boolean => mayReplace(each, holder, snapshot);
  if (!hasConsent(service)) return conflicts.notSharedWith(name, holder, service.metadata.namespace);
  const [first] = owners
    .partnersOf(holder)
    .filter((each) => owners.activeServicesNaming(name).includes(each) && asksToReplace(each, holder, snapshot))
    .filter((each) => isManaged(each) && hasConsent(each) && !owners.bindingOf(each).balancer)
    .sort(byAge);
  return first && serviceKey(first) !== serviceKey(service) ? conflicts.hasSuccessor(name, holder, first) : undefined;
}

/** The update that changes a holder's type may remove its `share-with` too, which its balancer's record still has. */
export function mayReplace({ metadata: { namespace } }: Service, holder: Service, { owners }: Snapshot): boolean {
  if (namespace === holder.metadata.namespace || sharesWith(parseAnnotations(holder).values, namespace)) return true;
  const { shareWith } = owners.records.balancers.get(owners.bindingOf(holder).held?.id ?? 0) ?? {};
  const recorded = ANNOTATIONS['share-with'].type.parse(shareWith ?? '');
  return holder.spec.type !== 'LoadBalancer' && sharesWith({ 'share-with': recorded }, namespace);
}

/** Whether a holder with these annotations accepts guests from the namespace. */
export function sharesWith({ 'share-with': namespaces }: Values, namespace: string): boolean {
  return namespaces === '*' || namespaces?.includes(namespace) === true;
}

/**
 * Whether the Service looks like a guest that is restored before the holder of `balancer`. Such a Service is admitted
 * and waits. It gains nothing by looking so, because the holder's consent is checked once the holder is back.
 */
function isReturningGuest(service: Service, balancer: Balancer, { owners }: Snapshot): boolean {
  const { namespace } = service.metadata;
  const ports = tcpPorts(service).map(({ port }) => port);
  const vacated = guestPortsOf(balancer).flatMap(({ port, serviceUid }) =>
    owners.serviceWithUid(serviceUid) ? [] : port,
  );
  const hadItsPorts = ports.length > 0 && ports.every((port) => vacated.includes(port));
  if (namespace === labelsOf(balancer).namespace)
    return hadItsPorts && annotationText(service, 'share-with') === undefined;
  const sharedWith = owners.records.balancers.get(balancer.id)?.shareWith?.split(',') ?? [];
  return hadItsPorts || sharedWith.some((each) => each.trim() === '*' || each.trim() === namespace);
}
