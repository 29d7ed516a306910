import type { Balancer, BalancerTraffic } from '../../core/api/hetzner.ts';
import { guestPortsOf, labelsOf, type Origin } from '../../core/api/labels.ts';
import { monthlyPrice, type Price, type Pricing, sumOf } from '../../core/api/prices.ts';
import { serviceKey } from '../../core/api/service.ts';
import { distinctTargets, healthyPorts } from '../../core/api/targets.ts';
import { isReleased, lastClusterOf, originBeforeRelease } from '../../core/ownership/creator.ts';
import { heldOrigin } from '../../core/ownership/resolve.ts';
import { type BalancerUse, useOf } from '../../core/ownership/use.ts';
import { errorMessage } from '../../core/text.ts';
import { type ProjectReader, readPrices } from '../../state/read-project.ts';
import type { ProjectView } from './view.ts';

/** One balancer as `list` shows it. The fields are public, since `list --format json` prints them. */
export interface ListedBalancer {
  readonly id: number;
  readonly name: string;
  /** `unknown` means that it is labelled for a Service, and that no cluster was read to look for that Service. */
  readonly standing: BalancerUse['kind'] | 'unknown';
  /** The holder, as `namespace/name`. */
  readonly service: string | null;
  readonly guests: readonly string[];
  readonly cluster: string | null;
  readonly namespace: string | null;
  readonly origin: Origin | 'hccm' | null;
  readonly protected: boolean;
  readonly type: string;
  readonly location: string;
  readonly addresses: readonly string[];
  /** A target counts as healthy if it passes the check of at least one listener. */
  readonly targets: { readonly healthy: number; readonly total: number };
  readonly traffic: { readonly outgoingBytes: number | null; readonly includedBytes: number | null };
  readonly monthly: Price | null;
}

export interface BalancerList {
  /** The name of the cluster that was read. */
  readonly cluster: string | null;
  readonly currency: string | null;
  readonly balancers: readonly ListedBalancer[];
  /** Null unless every balancer's price is known. */
  readonly monthly: Price | null;
  readonly warnings: readonly string[];
}

export async function listBalancers(view: ProjectView, cloud: ProjectReader['cloud']): Promise<BalancerList> {
  const warnings: string[] = [];
  const [{ pricing, failure }, traffic] = await Promise.all([
    readPrices(cloud),
    cloud.listTraffic().catch((error: unknown) => {
      warnings.push(`The traffic cannot be read: ${errorMessage(error)}`);
      return [];
    }),
  ]);
  if (failure) warnings.push(failure);
  if (view.noCluster) warnings.push(`No cluster was read, so Services and orphans are unknown. ${view.noCluster}`);
  const balancers = view.snapshot.owners.balancers
    .map((balancer) => describeBalancer(balancer, view, pricing, traffic))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  return {
    cluster: view.snapshot.policy.clusterName ?? null,
    currency: pricing?.currency ?? null,
    balancers,
    monthly: totalOf(balancers),
    warnings,
  };
}

export function totalOf(balancers: readonly Pick<ListedBalancer, 'monthly'>[]): Price | null {
  const prices = balancers.flatMap(({ monthly }) => monthly ?? []);
  return prices.length === balancers.length ? sumOf(prices) : null;
}

/** A release leaves HCCM's label only on a balancer that was not to outlive its Service. */
export function originIn(balancer: Balancer, snapshot: ProjectView['snapshot']): ListedBalancer['origin'] {
  const { cluster, hccm } = labelsOf(balancer);
  if (cluster !== undefined) return heldOrigin(balancer, snapshot);
  if (isReleased(balancer)) return originBeforeRelease(balancer);
  return hccm === undefined ? null : 'hccm';
}

export function describeBalancer(
  balancer: Balancer,
  { snapshot, noCluster }: Pick<ProjectView, 'snapshot' | 'noCluster'>,
  pricing: Pricing | undefined,
  traffic: readonly BalancerTraffic[] = [],
): ListedBalancer {
  const { id, name, load_balancer_type: type, location, public_net, private_net } = balancer;
  const { kind, holder } = useOf(balancer, snapshot);
  const namesService = kind === 'orphan' || (kind === 'retained' && guestPortsOf(balancer).length > 0);
  const targets = distinctTargets(balancer);
  const counters = traffic.find((each) => each.id === id);
  return {
    id,
    name,
    standing: noCluster && namesService ? 'unknown' : kind,
    service: holder ? serviceKey(holder) : null,
    guests: kind === 'in-use' ? snapshot.owners.guestsOf(balancer).map(serviceKey).sort() : [],
    cluster: lastClusterOf(balancer) ?? null,
    namespace: holder?.metadata.namespace ?? labelsOf(balancer).namespace ?? null,
    origin: originIn(balancer, snapshot),
    protected: balancer.protection.delete,
    type: type.name,
    location: location.name,
    addresses: [...(public_net.enabled ? [public_net.ipv4, public_net.ipv6] : []), ...private_net].flatMap(
      ({ ip }) => ip || [],
    ),
    targets: { healthy: targets.filter((target) => healthyPorts(target).length > 0).length, total: targets.length },
    traffic: { outgoingBytes: counters?.outgoing_traffic ?? null, includedBytes: counters?.included_traffic ?? null },
    monthly: monthlyPrice(pricing, type.name, location.name) ?? null,
  };
}
