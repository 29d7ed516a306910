import { keyOf } from '../annotations/table.ts';
import type { AdoptionRecord, Adoptions } from '../api/adoption-record.ts';
import type { Balancer } from '../api/hetzner.ts';
import { guestPortsOf, LABEL } from '../api/labels.ts';
import { isInScope, type Service } from '../api/service.ts';

/**
 * Records which Services name, hold and share each balancer. The index is built once for all Services, so the cost of a
 * lookup does not grow with the cluster.
 */
export class OwnerIndex {
  private readonly servicesByUid = new Map<string, Service>();
  private readonly servicesByBalancerName = new Map<string, Service[]>();
  private readonly ignoredByAddress = new Map<string, Service>();
  private readonly balancersByName = new Map<string, Balancer>();
  private readonly balancersByHolderUid = new Map<string, Balancer>();
  private readonly balancersByHccmUid = new Map<string, Balancer>();
  private readonly balancersByGuestUid = new Map<string, Balancer>();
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

  /**
   * Whether the Service is a LoadBalancer of no other controller's class, with no ignore label on it or its namespace.
   */
  isInScope(service: Service): boolean {
    return isInScope(service) && !this.ignoresNamespace(service);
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

  activeServicesNaming(name: string | undefined): readonly Service[] {
    return this.servicesByBalancerName.get(name ?? '') ?? [];
  }

  balancerNamed(name: string | undefined): Balancer | undefined {
    return this.balancersByName.get(name ?? '');
  }

  balancerHeldBy(service: Service): Balancer | undefined {
    return this.balancersByHolderUid.get(service.metadata.uid ?? '');
  }

  /** The balancer that Hetzner's controller (HCCM) labelled for this Service, unless that balancer has a holder. */
  hccmBalancerOf(service: Service): Balancer | undefined {
    return this.balancersByHccmUid.get(service.metadata.uid ?? '');
  }

  /** The balancer on which this Service has ports as a guest. */
  sharedBalancerOf(service: Service): Balancer | undefined {
    return this.balancersByGuestUid.get(service.metadata.uid ?? '');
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
    const { labels } = balancer;
    const isUnlabelled = labels[LABEL.cluster] === undefined && labels[LABEL.hccm] === undefined;
    const recorded = isUnlabelled ? this.serviceWithUid(this.recordOf(balancer)?.serviceUid) : undefined;
    return labels[LABEL.serviceUid] ?? recorded?.metadata.uid;
  }

  /** The balancer's adoption record. Undefined if there is none, or if the record cannot be read. */
  recordOf(balancer: Balancer): AdoptionRecord | undefined {
    const record = this.adoptions.get(balancer.id);
    return record === 'unreadable' ? undefined : record;
  }

  /** The guests that have ports on this balancer, are in scope and are not being deleted. */
  activeGuestsOf(balancer: Balancer): Service[] {
    const uids = new Set(guestPortsOf(balancer).map(({ serviceUid }) => serviceUid));
    uids.delete(this.holderUidOf(balancer) ?? '');
    return [...uids].flatMap((uid) => this.serviceWithUid(uid) ?? []).filter((guest) => this.isActive(guest));
  }

  /** The other Services that name or share this Service's balancer. A change to either may change their plans. */
  relatedServicesOf(service: Service): Service[] {
    const balancer = this.balancerHeldBy(service) ?? this.sharedBalancerOf(service);
    const related = new Set([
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
    const name = wantedName(service);
    if (name === undefined || !this.isActive(service)) return;
    const sameName = this.servicesByBalancerName.get(name);
    if (sameName) sameName.push(service);
    else this.servicesByBalancerName.set(name, [service]);
  }

  private addBalancer(listed: Balancer): void {
    const holderUid = this.holderUidOf(listed);
    // If the labels were removed at Hetzner, the adoption record's copy supplies the guests' ports and other state.
    const lostLabels = holderUid !== undefined && listed.labels[LABEL.serviceUid] === undefined;
    const balancer = lostLabels
      ? { ...listed, labels: { ...this.recordOf(listed)?.labels, ...listed.labels } }
      : listed;
    this.balancersByName.set(balancer.name, balancer);
    const hccmUid = balancer.labels[LABEL.hccm];
    // Balancers are listed oldest first, and the first one labelled for a Service wins. A newer balancer with a copy of
    // the labels therefore cannot displace the balancer that has the traffic.
    if (holderUid && !this.balancersByHolderUid.has(holderUid)) this.balancersByHolderUid.set(holderUid, balancer);
    if (!holderUid && hccmUid && !this.balancersByHccmUid.has(hccmUid)) this.balancersByHccmUid.set(hccmUid, balancer);
    for (const { serviceUid } of guestPortsOf(balancer)) {
      if (serviceUid && serviceUid !== holderUid) this.balancersByGuestUid.set(serviceUid, balancer);
    }
  }
}

/** The balancer name in the Service's `name` annotation. An empty annotation counts as none. */
export function wantedName(service: Service): string | undefined {
  return service.metadata.annotations?.[keyOf('name')] || undefined;
}
