import { occupiedPorts, REDIRECT_PORT } from '../annotations/listener.ts';
import { parseAnnotations } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { digest, guestPortsOf, LABEL, type Origin, originOf } from '../api/labels.ts';
import { type Service, serviceKey } from '../api/service.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import * as conflicts from './conflicts.ts';
import { isTaken, scopeOf } from './scope.ts';

/** How a holder comes by its balancer in this pass. `held` means that it already has it. */
export type Acquisition = 'held' | 'create' | 'hand-over' | 'adopt' | 'reclaim' | 'inherit';

export interface HolderOwnership {
  readonly role: 'holder';
  readonly balancer: Balancer | undefined;
  readonly origin: Origin;
  readonly acquisition: Acquisition;
}

export interface GuestOwnership {
  readonly role: 'guest';
  readonly balancer: Balancer | undefined;
  readonly holder: Service;
}

export interface OwnershipConflict {
  readonly role: 'conflict';
  readonly balancer: Balancer | undefined;
  readonly finding: Finding;
}

/** A Service's right to a balancer: the ownership table as a value. */
export type Ownership = HolderOwnership | GuestOwnership | OwnershipConflict;

export function resolveOwnership(service: Service, snapshot: Snapshot): Ownership {
  const { owners } = snapshot;
  const held = owners.balancerHeldBy(service);
  const balancer = held ?? owners.hccmBalancerOf(service) ?? balancerAskedFor(service, snapshot);
  if (!balancer)
    return pickOldest(service, snapshot, { role: 'holder', balancer, origin: 'created', acquisition: 'create' });
  if (owners.adoptions.get(balancer.id) === 'unreadable') {
    return { role: 'conflict', balancer, finding: conflicts.unreadableRecord(balancer, snapshot.policy) };
  }
  if (held) return { role: 'holder', balancer, origin: heldOrigin(balancer, snapshot), acquisition: 'held' };
  if (balancer === owners.hccmBalancerOf(service)) {
    return { role: 'holder', balancer, origin: 'created', acquisition: 'hand-over' };
  }
  return ownershipOfExisting(service, balancer, snapshot);
}

export function heldOrigin(balancer: Balancer, { owners }: Snapshot): Origin {
  if (owners.recordOf(balancer)) return 'adopted';
  const { [LABEL.serviceUid]: holderUid, [LABEL.hccm]: hccmUid } = balancer.labels;
  // Of a holder that went without our finalizer, the lack of HCCM's label is all that tells of its wish to retain.
  const wasRetained = holderUid !== undefined && hccmUid === undefined && !owners.serviceWithUid(holderUid);
  const origin = originOf(balancer);
  return origin === 'created' && wasRetained ? 'retained' : origin;
}

/** Oldest first. Creation times are whole seconds, so in a tie the Service that offers to share leads. */
export function byAge(a: Service, b: Service): number {
  const rank = (service: Service): string =>
    `${service.metadata.creationTimestamp}${service.metadata.annotations?.[keyOf('share-with')] ? 0 : 1}${serviceKey(service)}`;
  return rank(a) < rank(b) ? -1 : 1;
}

export function successorOf(balancer: Balancer, snapshot: Snapshot): Service | undefined {
  const staying = snapshot.owners
    .activeGuestsOf(balancer)
    .filter((guest) => scopeOf(guest, snapshot).kind === 'managed' && balancerAskedFor(guest, snapshot) === balancer);
  return staying.sort(byAge)[0];
}

/** A guest keeps a balancer that its holder renames, and leaves when it changes its own `name`. */
function balancerAskedFor(service: Service, { owners }: Snapshot): Balancer | undefined {
  const name = wantedName(service);
  const shared = owners.sharedBalancerOf(service);
  const askedForIt = (balancer: Balancer): boolean =>
    guestPortsOf(balancer).some(
      (port) => port.serviceUid === service.metadata.uid && port.nameDigest === digest(name ?? ''),
    );
  return shared && askedForIt(shared) ? shared : owners.balancerNamed(name);
}

function ownershipOfExisting(service: Service, balancer: Balancer, snapshot: Snapshot): Ownership {
  const { owners, policy } = snapshot;
  const { labels } = balancer;
  const refuse = (finding: Finding): Ownership => ({ role: 'conflict', balancer, finding });
  const holder = owners.serviceWithUid(owners.holderUidOf(balancer) ?? labels[LABEL.hccm]);
  if (holder) return guestOrConflict(service, holder, balancer, snapshot);

  const cluster = labels[LABEL.cluster];
  if (cluster === undefined) {
    if (labels[LABEL.hccm] !== undefined) return refuse(conflicts.heldByHccmElsewhere(balancer));
    const user = owners.ignoredUserOf(balancer);
    if (user && user.metadata.uid !== service.metadata.uid) return refuse(conflicts.heldByIgnored(balancer.name, user));
    const blocker = (asker: Service): Finding | undefined => adoptionBlocker(asker, balancer, snapshot);
    return pickOldest(
      service,
      snapshot,
      { role: 'holder', balancer, origin: 'adopted', acquisition: 'adopt' },
      blocker,
    );
  }
  if (cluster !== policy.clusterName) return refuse(conflicts.heldByOtherCluster(balancer, cluster));

  const origin = heldOrigin(balancer, snapshot);
  const successor = successorOf(balancer, snapshot);
  if (successor && successor.metadata.uid === service.metadata.uid)
    return { role: 'holder', balancer, origin, acquisition: 'inherit' };
  if (successor) return guestOrConflict(service, successor, balancer, snapshot);
  const blocker = ({ metadata }: Service): Finding | undefined =>
    metadata.namespace === labels[LABEL.namespace]
      ? undefined
      : conflicts.keptForNamespace(balancer, metadata.namespace);
  const reclaimed = origin === 'adopted' ? origin : 'retained';
  return pickOldest(
    service,
    snapshot,
    { role: 'holder', balancer, origin: reclaimed, acquisition: 'reclaim' },
    blocker,
  );
}

function adoptionBlocker(service: Service, balancer: Balancer, snapshot: Snapshot): Finding | undefined {
  // HCCM asks for no consent, and a warning says what it will do.
  if (scopeOf(service, snapshot).kind !== 'managed') return undefined;
  if (balancer.labels[LABEL.adopt] === service.metadata.namespace) return undefined;
  const inUse = portsInUse(balancer);
  const clashes = occupiedPorts(service, parseAnnotations(service)).filter((port) => inUse.has(port));
  return clashes.length > 0 ? conflicts.listenerInUse(balancer, clashes, service.metadata.namespace) : undefined;
}

export function portsInUse(balancer: Balancer): Set<number> {
  return new Set(
    balancer.services.flatMap(({ listen_port, http }) =>
      http?.redirect_http ? [listen_port, REDIRECT_PORT] : listen_port,
    ),
  );
}

/** With no labelled holder, the oldest Service that could have the balancer gets it. */
function pickOldest(
  service: Service,
  snapshot: Snapshot,
  asHolder: HolderOwnership,
  blocker: (asker: Service) => Finding | undefined = () => undefined,
): Ownership {
  const { owners } = snapshot;
  const namesakes = owners.activeServicesNaming(wantedName(service));
  const rivals = namesakes.filter(
    (rival) =>
      serviceKey(rival) !== serviceKey(service) &&
      !(owners.balancerHeldBy(rival) ?? owners.hccmBalancerOf(rival)) &&
      !blocker(rival),
  );
  const oldest = rivals.sort(byAge)[0];
  // A request under review that is new to this name comes last, however old its Service is.
  const isNewcomer = !namesakes.some(({ metadata }) => metadata.uid === service.metadata.uid);
  const finding = blocker(service);
  if (oldest && (finding || isNewcomer || byAge(oldest, service) < 0)) {
    return guestOrConflict(service, oldest, asHolder.balancer, snapshot);
  }
  return finding ? { role: 'conflict', balancer: asHolder.balancer, finding } : asHolder;
}

function guestOrConflict(
  service: Service,
  holder: Service,
  balancer: Balancer | undefined,
  snapshot: Snapshot,
): Ownership {
  const refuse = (finding: Finding): Ownership => ({ role: 'conflict', balancer, finding });
  const name = balancer?.name ?? wantedName(service) ?? '';
  const isGuestAlready = balancer !== undefined && snapshot.owners.sharedBalancerOf(service) === balancer;
  const isLeaving = holder.metadata.deletionTimestamp !== undefined || holder.spec.type !== 'LoadBalancer';
  if (isLeaving)
    return isGuestAlready ? { role: 'guest', balancer, holder } : refuse(conflicts.heldByLeaver(name, holder));

  if (!snapshot.owners.isInScope(holder)) return refuse(conflicts.heldByIgnored(name, holder));

  const { values, invalid } = parseAnnotations(holder);
  const canShare =
    values.targets !== 'control-plane' && [holder, service].every((one) => scopeOf(one, snapshot).kind === 'managed');
  if (!canShare) return refuse(conflicts.heldByService(name, holder, undefined));
  const { namespace } = service.metadata;
  const consent = values['share-with'];
  if (consent === '*' || consent?.includes(namespace)) return { role: 'guest', balancer, holder };
  if (consent) return refuse(conflicts.notSharedWith(name, holder, namespace));
  // Neither a typing error nor an heir that never wrote share-with withdraws consent.
  const inherited =
    balancer?.labels[LABEL.inherited] !== undefined || balancer?.labels[LABEL.serviceUid] !== holder.metadata.uid;
  if (isGuestAlready && (inherited || invalid.has(keyOf('share-with')))) return { role: 'guest', balancer, holder };
  return refuse(
    isTaken(service, snapshot)
      ? conflicts.notSharedWith(name, holder, namespace)
      : conflicts.heldByService(name, holder, namespace),
  );
}
