import { keyOf } from '../annotations/table.ts';
import type { Balancer } from '../api/hetzner.ts';
import { changeLabels, digest, guestPortsOf, labelsOf, serviceUidsOn } from '../api/labels.ts';
import { CLOUD_PROVIDER_FINALIZER } from '../api/names.ts';
import type { LimitsLookup } from '../api/policy.ts';
import { type AdoptionRecord, type Adoptions, type BalancerRecord, NO_RECORDS, type Records } from '../api/records.ts';
import { hasFinalizer, isInScope, type Service, serviceKey } from '../api/service.ts';
import { groupBy } from '../group-by.ts';

/** A balancer that has a record and that Hetzner does not list. */
interface MissingBalancer {
  readonly id: number;
  readonly record: BalancerRecord;
  /** The Services that miss it: its holder, and its guests once the holder is leaving or gone. */
  readonly serviceUids: readonly string[];
}

/** The balancers that a Service is tied to. It can have several, as when it holds one while it leaves another. */
interface Binding {
  /** The Service is its holder. */
  readonly held?: Balancer;
  /** The Service has ports on it as a guest. */
  readonly shared?: Balancer;
  /** `held`, or else `shared`. */
  readonly balancer?: Balancer;
  /** Hetzner's controller (HCCM) labelled it for the Service, and it has no holder. */
  readonly hccm?: Balancer;
  /** The Service held or shared it until its holder was released, and HCCM has not taken it. It has its labels of then. */
  readonly released?: Balancer;
  /** It is labelled for the Service under the name of another cluster. */
  readonly foreign?: Balancer;
  readonly missing?: MissingBalancer;
}

const UNBOUND: Binding = {};

/**
 * Records which Services name, hold and share each balancer. The index is built once for all Services, so the cost of a
 * lookup does not grow with the cluster. A balancer whose labels were wiped is in it with the labels of its record.
 */
export class OwnerIndex {
  private readonly servicesByUid = new Map<string, Service>();
  private readonly servicesByBalancerName: ReadonlyMap<string | undefined, readonly Service[]>;
  private readonly activeByNamespace: ReadonlyMap<string, readonly Service[]>;
  private readonly successorsByKey: ReadonlyMap<string | undefined, readonly Service[]>;
  private servicesByKey: ReadonlyMap<string, readonly Service[]> | undefined;
  private servicesByDigest: ReadonlyMap<string, readonly Service[]> | undefined;
  private readonly balancersByPredecessor: ReadonlyMap<string | undefined, readonly Balancer[]>;
  private readonly limitedHolderUids: ReadonlySet<string | undefined>;
  private readonly ignoredByAddress = new Map<string, Service>();
  private readonly balancersByName = new Map<string, Balancer>();
  private readonly bindings = new Map<string, Binding>();
  private readonly ignoredNamespaces: ReadonlySet<string>;
  private readonly listedById = new Map<number, Balancer>();
  private readonly balancersById = new Map<number, Balancer>();
  private readonly clusterName: string | undefined;
  readonly adoptions: Adoptions;
  readonly records: Records;
  readonly balancers: readonly Balancer[];
  readonly missingBalancers: MissingBalancer[] = [];
  /** Whether Hetzner lists a balancer whose ID is in the records. */
  readonly hasRecordedBalancer: boolean;

  constructor(
    services: readonly Service[],
    balancers: readonly Balancer[],
    adoptions: Adoptions,
    ignoredNamespaces: ReadonlySet<string>,
    records: Records = NO_RECORDS,
    clusterName: string | undefined = undefined,
    limitsOf: LimitsLookup = () => undefined,
  ) {
    this.records = records;
    this.clusterName = clusterName;
    this.adoptions = adoptions;
    this.ignoredNamespaces = ignoredNamespaces;
    const unreleased = [...records.balancers.values()].filter(({ released }) => !released);
    this.limitedHolderUids = new Set(
      [...balancers, ...unreleased]
        .filter((balancer) => this.isOwn(balancer) && limitsOf(labelsOf(balancer).namespace ?? ''))
        .flatMap((each) => labelsOf(each).serviceUid ?? []),
    );
    const active = services.filter((service) => this.isActive(service));
    this.activeByNamespace = groupBy(active, ({ metadata }) => metadata.namespace);
    this.servicesByBalancerName = groupBy(active.filter(wantedName), wantedName);
    this.successorsByKey = groupBy(services.filter(replacedKeyOf), replacedKeyOf);
    for (const service of services) this.addService(service);
    for (const balancer of balancers) this.addBalancer(balancer);
    for (const [id, record] of records.balancers) this.addRecord(id, record);
    this.balancers = [...this.balancersById.values()];
    const left = this.balancers.filter((each) => predecessorDigest(each) && !this.isOtherClusters(each));
    this.balancersByPredecessor = groupBy(left, predecessorDigest);
    this.hasRecordedBalancer = this.balancers.some(({ id }) => records.balancers.has(id));
  }

  /** Whether a Service of this cluster had a balancer that Hetzner does not list, and that no cleanup has deleted. */
  get missesBalancers(): boolean {
    return this.missingBalancers.some(({ record }) => !record.deleting);
  }

  isOwn(balancer: Pick<Balancer, 'labels'>): boolean {
    return labelsOf(balancer).cluster !== undefined && !this.isOtherClusters(balancer);
  }

  /** A Service's UID proves nothing against the cluster label, since a copy of etcd has the same UIDs. */
  isOtherClusters({ labels }: Pick<Balancer, 'labels'>): boolean {
    const { cluster } = labelsOf({ labels });
    return cluster !== undefined && this.clusterName !== undefined && cluster !== this.clusterName;
  }

  balancerWithId(id: number): Balancer | undefined {
    return this.balancersById.get(id);
  }

  /** The balancer with only the labels that Hetzner shows. */
  asListed(balancer: Balancer): Balancer {
    return this.listedById.get(balancer.id) ?? balancer;
  }

  bindingOf(service: Service): Binding {
    const binding = this.bindings.get(service.metadata.uid ?? '') ?? UNBOUND;
    const isHccms = binding.released && binding.hccm && hasFinalizer(service, CLOUD_PROVIDER_FINALIZER);
    return isHccms ? { ...binding, released: undefined } : binding;
  }

  /** The Service that was released from this balancer, and gets it back when it is managed again. */
  releasedHolderOf({ id }: Balancer): Service | undefined {
    const uid = labelsOf(this.records.balancers.get(id)).serviceUid ?? '';
    return this.bindings.get(uid)?.released?.id === id ? this.serviceWithUid(uid) : undefined;
  }

  /** Whether the Service's missing balancer is an adopted one. Either of its two records shows that. */
  missesAdoptedBalancer(service: Service): boolean {
    const { missing } = this.bindingOf(service);
    if (missing) return labelsOf(missing.record).origin === 'adopted';
    return this.unlistedAdoptionsOf(service.metadata.uid).length > 0;
  }

  /** The IDs of the balancers that this Service has adopted, and that Hetzner does not list. */
  unlistedAdoptionsOf(uid: string | undefined): number[] {
    return [...this.adoptions]
      .filter(([id, record]) => record !== 'unreadable' && record.serviceUid === uid && !this.balancerWithId(id))
      .map(([id]) => id);
  }

  /**
   * Whether the Service is a LoadBalancer of no other controller's class, with no ignore label on it or its namespace.
   */
  isInScope(service: Service): boolean {
    const cannotLeave = service.spec.type === 'LoadBalancer' && this.isLimitedHolder(service);
    return (isInScope(service) || cannotLeave) && !this.ignoresNamespace(service);
  }

  /**
   * Whether the Service holds a balancer in a namespace that the policy limits. Its own ignore label then does not
   * release the balancer, which would outlive the Service and no longer count.
   */
  isLimitedHolder(service: Service): boolean {
    return this.limitedHolderUids.has(service.metadata.uid);
  }

  ignoresNamespace(service: Service): boolean {
    return this.ignoredNamespaces.has(service.metadata.namespace);
  }

  /** Whether the Service is in scope and is not being deleted. */
  isActive(service: Service): boolean {
    return this.isInScope(service) && service.metadata.deletionTimestamp === undefined;
  }

  serviceWithUid(uid: string | undefined): Service | undefined {
    return this.servicesByUid.get(uid ?? '');
  }

  activeServicesIn(namespace: string): readonly Service[] {
    return this.activeByNamespace.get(namespace) ?? [];
  }

  activeServicesNaming(name: string | undefined): readonly Service[] {
    return this.servicesByBalancerName.get(name ?? '') ?? [];
  }

  balancerNamed(name: string | undefined): Balancer | undefined {
    return this.balancersByName.get(name ?? '');
  }

  /**
   * A Service that is out of scope, but names this balancer and publishes one of its addresses. Releasing a Service
   * removes the balancer's owner labels, so this may be the only sign that the balancer is still in use.
   */
  ignoredServiceUsing({ name, public_net, private_net }: Balancer): Service | undefined {
    const services = [public_net.ipv4, ...private_net].map(({ ip }) => this.ignoredByAddress.get(ip ?? ''));
    return services.find((service) => service !== undefined && wantedName(service) === name);
  }

  /**
   * The holder's UID, from the balancer's label. Terraform may have removed the labels of an adopted balancer, so a
   * balancer with no owner label belongs to the Service in its adoption record, if that Service exists.
   */
  holderUidOf(balancer: Balancer): string | undefined {
    if (this.isOtherClusters(balancer)) return undefined;
    const isUnlabelled = labelsOf(balancer).cluster === undefined && labelsOf(balancer).hccm === undefined;
    const recorded = isUnlabelled ? this.serviceWithUid(this.recordOf(balancer)?.serviceUid) : undefined;
    return labelsOf(balancer).serviceUid ?? recorded?.metadata.uid;
  }

  /** The balancer with the labels that name its holder, also where only its adoption record still says who that is. */
  withHolderLabels(balancer: Balancer): Balancer {
    const holder = this.serviceWithUid(this.holderUidOf(balancer));
    // A release removes the labels before the adoption record, and by then the balancer's own record has them.
    const isReleased = this.records.balancers.get(balancer.id)?.released !== undefined;
    if (!holder || isReleased || this.isOwn(balancer) || !this.recordOf(balancer)) return balancer;
    const labels = changeLabels(balancer.labels, {
      cluster: this.clusterName,
      namespace: holder.metadata.namespace,
      serviceUid: holder.metadata.uid,
      origin: 'adopted',
    });
    return { ...balancer, labels };
  }

  /** The balancer's adoption record. Undefined if there is none, or if the record cannot be read. */
  recordOf(balancer: Balancer): AdoptionRecord | undefined {
    const record = this.adoptions.get(balancer.id);
    if (record === 'unreadable') return undefined;
    return record ?? (this.isOwn(balancer) ? this.records.balancers.get(balancer.id)?.released?.adoption : undefined);
  }

  /** The guests that have ports on this balancer, are in scope and are not being deleted. */
  activeGuestsOf(balancer: Balancer): Service[] {
    return this.guestsOf(balancer).filter((guest) => this.isActive(guest));
  }

  guestsOf(balancer: Balancer): Service[] {
    const uids = new Set(guestPortsOf(balancer).map(({ serviceUid }) => serviceUid));
    uids.delete(this.holderUidOf(balancer) ?? '');
    return [...uids].flatMap((uid) => this.serviceWithUid(uid) ?? []);
  }

  /** The balancer that a Service of this name left to a successor, unless this one asks for a name that it never had. */
  balancerLeftBy(service: Service): Balancer | undefined {
    if (this.balancersByPredecessor.size === 0) return undefined;
    const isMeant = (left: Balancer): boolean =>
      [undefined, left.name].includes(wantedName(service)) || labelsOf(left).predecessor === predecessorLabel(service);
    return this.balancersByPredecessor.get(keyDigest(service))?.find(isMeant);
  }

  /** The Services that this one replaces or is replaced by, as an annotation or a balancer's label says. */
  partnersOf(service: Service): readonly Service[] {
    const [key, left, { held }] = [replacedKeyOf(service), this.balancerLeftBy(service), this.bindingOf(service)];
    const predecessor = predecessorDigest(held);
    if (key) this.servicesByKey ??= groupBy([...this.servicesByUid.values()], serviceKey);
    if (predecessor) this.servicesByDigest ??= groupBy([...this.servicesByUid.values()], keyDigest);
    return [
      ...(this.servicesByKey?.get(key ?? '') ?? []),
      ...(this.successorsByKey.get(serviceKey(service)) ?? []),
      ...(this.servicesByDigest?.get(predecessor ?? '') ?? []).filter((each) => this.balancerLeftBy(each) === held),
      this.serviceWithUid(left && this.holderUidOf(left)) ?? service,
    ].filter(({ metadata }) => metadata.uid !== service.metadata.uid);
  }

  /** The other Services that name or share this Service's balancer. A change to either may change their plans. */
  relatedServicesOf(service: Service): Service[] {
    const balancer = this.bindingOf(service).balancer;
    const related = new Set([
      ...this.partnersOf(service),
      ...this.activeServicesNaming(wantedName(service)),
      ...(balancer ? [...this.activeServicesNaming(balancer.name), ...this.activeGuestsOf(balancer)] : []),
    ]);
    return [...related].filter(({ metadata }) => metadata.uid !== service.metadata.uid);
  }

  private addService(service: Service): void {
    if (service.metadata.uid) this.servicesByUid.set(service.metadata.uid, service);
    if (service.spec.type === 'LoadBalancer' && !this.isInScope(service)) {
      for (const { ip } of service.status?.loadBalancer?.ingress ?? []) if (ip) this.ignoredByAddress.set(ip, service);
    }
  }

  /** Supplies the labels that were removed at Hetzner: from the balancer's record, or else from its adoption record. */
  private withLostLabels(listed: Balancer): Balancer {
    const record = this.records.balancers.get(listed.id);
    if (record && this.hasLostLabels(listed, record)) return withRecordedLabels(listed, record);
    const lostLabels = labelsOf(listed).serviceUid === undefined && this.holderUidOf(listed) !== undefined;
    return lostLabels ? { ...listed, labels: { ...this.recordOf(listed)?.labels, ...listed.labels } } : listed;
  }

  /** Whether someone else has removed the balancer's labels. A release and a cleanup remove them too, on purpose. */
  private hasLostLabels(listed: Balancer, record: BalancerRecord): boolean {
    if (record.released || contradicts(listed, record)) return false;
    const holder = this.serviceWithUid(labelsOf(record).serviceUid);
    const { cluster, serviceUid } = labelsOf(listed);
    // A cleanup takes only the holder's label from a balancer that is kept, and every label from an adopted one.
    if (cluster !== undefined) return serviceUid === undefined && holder !== undefined && this.isActive(holder);
    return labelsOf(record).origin !== 'adopted' || holder !== undefined || this.adoptions.has(listed.id);
  }

  private addRecord(id: number, record: BalancerRecord): void {
    if (!this.isOwn(record)) return;
    const holder = this.serviceWithUid(labelsOf(record).serviceUid);
    const listed = this.listedById.get(id);
    if (!listed) {
      const guests = holder && this.isActive(holder) ? [] : this.guestsStillNaming(record);
      const serviceUids = [...new Set([holder, ...guests].flatMap((service) => service?.metadata.uid ?? []))];
      const missing = { id, record, serviceUids };
      if (serviceUids.length > 0) this.missingBalancers.push(missing);
      for (const uid of serviceUids) this.bind(uid, { missing });
    } else if (holder && record.released && !this.isOwn(listed) && !contradicts(listed, record)) {
      const balancer = withRecordedLabels(listed, record);
      for (const uid of serviceUidsOn(balancer)) this.bind(uid, { released: balancer });
    }
  }

  private guestsStillNaming(record: BalancerRecord): Service[] {
    return guestPortsOf(record).flatMap(({ serviceUid, nameDigest }) => {
      const guest = this.serviceWithUid(serviceUid);
      return guest && digest(wantedName(guest) ?? '') === nameDigest ? guest : [];
    });
  }

  private addBalancer(listed: Balancer): void {
    const balancer = this.withLostLabels(listed);
    this.listedById.set(listed.id, listed);
    this.balancersById.set(balancer.id, balancer);
    this.balancersByName.set(balancer.name, balancer);
    if (this.isOtherClusters(balancer)) {
      for (const uid of serviceUidsOn(balancer)) this.bind(uid, { foreign: balancer });
      return;
    }
    const holderUid = this.holderUidOf(balancer);
    const hccmUid = labelsOf(balancer).hccm;
    // Balancers are listed oldest first, and the first one labelled for a Service wins. A newer balancer with a copy of
    // the labels therefore cannot displace the balancer that has the traffic.
    if (holderUid && !this.bindings.get(holderUid)?.held) this.bind(holderUid, { held: balancer });
    if (!holderUid && hccmUid && !this.bindings.get(hccmUid)?.hccm) this.bind(hccmUid, { hccm: balancer });
    for (const { serviceUid } of guestPortsOf(balancer)) {
      if (serviceUid && serviceUid !== holderUid) this.bind(serviceUid, { shared: balancer });
    }
  }

  private bind(uid: string, binding: Binding): void {
    const bound = { ...this.bindings.get(uid), ...binding };
    this.bindings.set(uid, { ...bound, balancer: bound.held ?? bound.shared });
  }
}

/** The balancer name in the Service's `name` annotation. An empty annotation counts as none. */
export function wantedName(service: Service): string | undefined {
  return service.metadata.annotations?.[keyOf('name')] || undefined;
}

/** The `namespace/name` in the Service's `replaces` annotation. A Service does not replace itself. */
export function replacedKeyOf(service: Service): string | undefined {
  const text = service.metadata.annotations?.[keyOf('replaces')];
  const key = text && (text.includes('/') ? text : `${service.metadata.namespace}/${text}`);
  return key && key !== serviceKey(service) ? key : undefined;
}

/** The digests of the Service's `namespace/name` and of its balancer's name. */
export function predecessorLabel(service: Service, balancerName: string = wantedName(service) ?? ''): string {
  return `${keyDigest(service)}.${digest(balancerName)}`;
}

const keyDigest = (service: Service): string => digest(serviceKey(service));
const predecessorDigest = (balancer?: Balancer): string | undefined => labelsOf(balancer).predecessor?.split('.')[0];

/** Whether the balancer's labels name a cluster or a Service other than those in the record. */
export function contradicts(balancer: Balancer, record: BalancerRecord): boolean {
  const [live, { cluster, serviceUid }] = [labelsOf(balancer), labelsOf(record)];
  const differs = (value: string | undefined, recorded: string | undefined): boolean =>
    (value ?? recorded) !== recorded;
  return differs(live.cluster, cluster) || differs(live.serviceUid, serviceUid) || differs(live.hccm, serviceUid);
}

/** The balancer with the recorded labels that it lacks. */
function withRecordedLabels(balancer: Balancer, record: BalancerRecord): Balancer {
  return { ...balancer, labels: { ...record.labels, ...balancer.labels } };
}
