import type { Adoptions } from '../api/adoption-record.ts';
import type { Balancer, BalancerType, Catalogue, Certificate, Network } from '../api/hetzner.ts';
import type { ClusterNode } from '../api/node.ts';
import type { Policy } from '../api/policy.ts';
import type { Service } from '../api/service.ts';
import { keepLast } from '../keep-last.ts';
import { NodeIndex } from '../nodes/node-index.ts';
import type { ServerIndex } from '../nodes/servers.ts';
import type { HccmState } from './hccm.ts';
import { OwnerIndex } from './owner-index.ts';

export interface ClusterState {
  /** Of every type: a Service that stopped being a LoadBalancer may still hold a balancer. */
  readonly services: readonly Service[];
  readonly nodes: readonly ClusterNode[];
  readonly ignoredNamespaces: ReadonlySet<string>;
  /** Of its balancer controller. */
  readonly hccm: HccmState;
  readonly adoptions: Adoptions;
  /** The Nodes to target under `targets: endpoints`, or undefined while that is unknown. */
  readonly endpointNodes: (service: Service) => ReadonlySet<string> | undefined;
}

/** Whatever is undefined is unknown, which is never the same as absent. */
export interface CloudState {
  readonly balancers?: readonly Balancer[];
  readonly catalogue?: Catalogue;
  readonly certificates?: readonly Certificate[];
  /** Null when Hetzner has no network of the configured name. */
  readonly network?: Network | null;
  readonly serverIndex?: ServerIndex;
}

/** One observation of the cluster and the Hetzner project, from which verdicts and plans are pure functions. */
export interface Snapshot extends Pick<ClusterState, 'hccm' | 'endpointNodes'> {
  readonly policy: Policy;
  readonly cloud: CloudState;
  readonly owners: OwnerIndex;
  readonly nodeIndex: NodeIndex;
}

export type SnapshotBuilder = (cluster: ClusterState, cloud: CloudState) => Snapshot;

const NO_BALANCERS: readonly Balancer[] = [];

/** The builder keeps each index until one of its inputs is replaced, so a resync indexes once for all Services. */
export function snapshotBuilder(policy: Policy): SnapshotBuilder {
  const ownersOf = keepLast((...inputs: ConstructorParameters<typeof OwnerIndex>) => new OwnerIndex(...inputs));
  const nodeIndexOf = keepLast((...inputs: ConstructorParameters<typeof NodeIndex>) => new NodeIndex(...inputs));
  return (cluster, cloud) => ({
    policy,
    cloud,
    hccm: cluster.hccm,
    endpointNodes: cluster.endpointNodes,
    owners: ownersOf(cluster.services, cloud.balancers ?? NO_BALANCERS, cluster.adoptions, cluster.ignoredNamespaces),
    nodeIndex: nodeIndexOf(cluster.nodes, cloud.serverIndex),
  });
}

export function findType({ cloud }: Snapshot, nameOrId: string | undefined): BalancerType | undefined {
  return cloud.catalogue?.types.find(({ name, id }) => name === nameOrId || `${id}` === nameOrId);
}
