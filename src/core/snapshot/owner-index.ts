import { keyOf } from '../annotations/table.ts';
import type { AdoptionRecord, Adoptions } from '../api/adoption-record.ts';
import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, LABEL } from '../api/labels.ts';
import { isInScope, type Service } from '../api/service.ts';

export function wantedName(service: Service): string | undefined {
  return service.metadata.annotations?.[keyOf('name')] || undefined;
}

/** Who names and who holds which balancer, indexed so that one Service's question costs the same in any cluster. */
export class OwnerIndex {
  private readonly servicesByUid = new Map<string, Service>();
  private readonly servicesByName = new Map<string, Service[]>();
  private readonly ignoredByAddress = new Map<string, Service>();
  private readonly balancersByName = new Map<string, Balancer>();
  private readonly held = new Map<string, Balancer>();
  private readonly madeByHccm = new Map<string, Balancer>();
  private readonly shared = new Map<string, Balancer>();
  private readonly ignoredNamespaces: ReadonlySet<string>;
  readonly adoptions: Adoptions;

  constructor(
    services: readonly Service[],
    balancers: readonly Balancer[],
    adoptions: Adoptions,
    ignoredNamespaces: ReadonlySet<string>,
  ) {
    this.adoptions = adoptions;
    this.ignoredNamespaces = ignoredNamespaces;
    for (const service of services) this.addService(service);
    for (const balancer of balancers) this.addBalancer(balancer);
  }

  /** In scope, its namespace's label included. */
  isInScope(service: Service): boolean {
    return isInScope(service) && !this.ignoresNamespace(service);
  }

  ignoresNamespace(service: Service): boolean {
    return this.ignoredNamespaces.has(service.metadata.namespace);
  }

  /** In scope and not being deleted. */
  isActive(service: Service): boolean {
    return this.isInScope(service) && service.metadata.deletionTimestamp === undefined;
  }

  serviceWithUid(uid: string | undefined): Service | undefined {
    return this.servicesByUid.get(uid ?? '');
  }

  activeServicesNaming(name: string | undefined): readonly Service[] {
    return this.servicesByName.get(name ?? '') ?? [];
  }

  balancerNamed(name: string | undefined): Balancer | undefined {
    return this.balancersByName.get(name ?? '');
  }

  balancerHeldBy(service: Service): Balancer | undefined {
    return this.held.get(service.metadata.uid ?? '');
  }

  /** One that carries HCCM's label for this Service and none of ours. */
  hccmBalancerOf(service: Service): Balancer | undefined {
    return this.madeByHccm.get(service.metadata.uid ?? '');
  }

  /** The one on which this Service has ports as a guest. */
  sharedBalancerOf(service: Service): Balancer | undefined {
    return this.shared.get(service.metadata.uid ?? '');
  }

  /** A Service out of our scope that names this balancer and publishes its address, as one that we released does. */
  ignoredUserOf({ name, public_net, private_net }: Balancer): Service | undefined {
    const users = [public_net.ipv4, ...private_net].map(({ ip }) => this.ignoredByAddress.get(ip ?? ''));
    return users.find((user) => user !== undefined && wantedName(user) === name);
  }

  holderUidOf(balancer: Balancer): string | undefined {
    const { labels } = balancer;
    const isUnlabelled = labels[LABEL.cluster] === undefined && labels[LABEL.hccm] === undefined;
    const recorded = isUnlabelled ? this.serviceWithUid(this.recordOf(balancer)?.serviceUid) : undefined;
    return labels[LABEL.serviceUid] ?? recorded?.metadata.uid;
  }

  recordOf(balancer: Balancer): AdoptionRecord | undefined {
    const record = this.adoptions.get(balancer.id);
    return record === 'unreadable' ? undefined : record;
  }

  /** The Services that have ports on this balancer and still want them. */
  activeGuestsOf(balancer: Balancer): Service[] {
    const uids = new Set(guestPortsOf(balancer).map(({ serviceUid }) => serviceUid));
    uids.delete(this.holderUidOf(balancer) ?? '');
    return [...uids].flatMap((uid) => this.serviceWithUid(uid) ?? []).filter((guest) => this.isActive(guest));
  }

  /** The other Services whose outcome may change when this one, or its balancer, does. */
  neighboursOf(service: Service): Service[] {
    const balancer = this.balancerHeldBy(service) ?? this.sharedBalancerOf(service);
    const neighbours = new Set([
      ...this.activeServicesNaming(wantedName(service)),
      ...(balancer ? [...this.activeServicesNaming(balancer.name), ...this.activeGuestsOf(balancer)] : []),
    ]);
    return [...neighbours].filter(({ metadata }) => metadata.uid !== service.metadata.uid);
  }

  private addService(service: Service): void {
    if (service.metadata.uid) this.servicesByUid.set(service.metadata.uid, service);
    if (service.spec.type === 'LoadBalancer' && !this.isInScope(service)) {
      for (const { ip } of service.status?.loadBalancer?.ingress ?? []) if (ip) this.ignoredByAddress.set(ip, service);
    }
    const name = wantedName(service);
    if (name === undefined || !this.isActive(service)) return;
    const namesakes = this.servicesByName.get(name);
    if (namesakes) namesakes.push(service);
    else this.servicesByName.set(name, [service]);
  }

  private addBalancer(listed: Balancer): void {
    const holderUid = this.holderUidOf(listed);
    const wasReset = holderUid !== undefined && listed.labels[LABEL.serviceUid] === undefined;
    const balancer = wasReset ? { ...listed, labels: { ...this.recordOf(listed)?.labels, ...listed.labels } } : listed;
    this.balancersByName.set(balancer.name, balancer);
    const hccmUid = balancer.labels[LABEL.hccm];
    // The list is in order of age, so a later copy of the labels cannot displace the balancer that has the traffic.
    if (holderUid && !this.held.has(holderUid)) this.held.set(holderUid, balancer);
    if (!holderUid && hccmUid && !this.madeByHccm.has(hccmUid)) this.madeByHccm.set(hccmUid, balancer);
    for (const { serviceUid } of guestPortsOf(balancer)) {
      if (serviceUid && serviceUid !== holderUid) this.shared.set(serviceUid, balancer);
    }
  }
}
