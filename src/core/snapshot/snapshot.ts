import type { Endpoints } from '../api/endpoints.ts';
import type { Balancer, BalancerType, Catalogue, Certificate, Network } from '../api/hetzner.ts';
import type { ClusterNode } from '../api/node.ts';
import { type LimitsLookup, limitsFor, type NamespaceLabels, type Policy } from '../api/policy.ts';
import type { Pricing } from '../api/prices.ts';
import type { RobotIdForm } from '../api/provider-id.ts';
import { type Adoptions, NO_RECORDS, type Records } from '../api/records.ts';
import type { Service } from '../api/service.ts';
import type { TlsSecretLookup } from '../api/tls-secret.ts';
import { keepLast } from '../keep-last.ts';
import { NodeIndex } from '../nodes/node-index.ts';
import type { ServerIndex } from '../nodes/servers.ts';
import type { HccmDefaults, HccmState } from './hccm.ts';
import type { OtherController } from './other-controllers.ts';
import { OwnerIndex } from './owner-index.ts';

/** Where the Services' pods are. Each function returns undefined while that is unknown, as it always is in admission. */
export interface EndpointState {
  readonly endpointsOf: (service: Service) => Endpoints | undefined;
  /** The Nodes with a ready endpoint, for the choice of targets. The controller delays changes to this set. */
  readonly endpointNodes: (service: Service) => ReadonlySet<string> | undefined;
}

export interface ClusterState extends EndpointState {
  /** Services of every type, because a Service that stopped being a LoadBalancer may still hold a balancer. */
  readonly services: readonly Service[];
  readonly nodes: readonly ClusterNode[];
  readonly ignoredNamespaces: ReadonlySet<string>;
  /** Read only for a policy. If this is absent, the labels of each namespace are unknown. */
  readonly namespaceLabels?: NamespaceLabels;
  /** Whether Hetzner's cloud controller manager (HCCM) runs load balancers in this cluster. */
  readonly hccm: HccmState;
  /** The defaults of the HCCM that runs load balancers, if one does. */
  readonly hccmDefaults?: HccmDefaults;
  /**
   * The controller that takes the Services with no class, unless a trusted HCCM does. hcloud-warden takes no such Service
   * beside it, but keeps those that it runs, so that a tenant cannot have them released by making a workload.
   */
  readonly otherController?: OtherController | undefined;
  /** The form of provider ID that HCCM gives a dedicated server, if there is an HCCM. */
  readonly robotIdForm?: RobotIdForm;
  readonly adoptions: Adoptions;
  readonly records: Records;
  /** The Secrets that `tls-secret` names, without their keys. If this is absent, each of them is unknown. */
  readonly tlsSecretOf?: TlsSecretLookup;
  /** The time of the snapshot in milliseconds since 1970, for the dates of certificates. */
  readonly now?: number;
}

/** What has been read from the Hetzner project. An undefined field is unknown, and must never be treated as empty. */
export interface CloudState {
  readonly balancers?: readonly Balancer[];
  readonly catalogue?: Catalogue;
  readonly certificates?: readonly Certificate[];
  /** Null if Hetzner does not have the configured network. Undefined also if no network is configured. */
  readonly network?: Network | null;
  readonly serverIndex?: ServerIndex;
  /** Only reports and Events show prices. No rule and no step depends on them. */
  readonly pricing?: Pricing;
}

/** The cluster and the Hetzner project at one moment. Validation and planning are pure functions of a snapshot. */
export interface Snapshot
  extends EndpointState,
    Pick<ClusterState, 'hccm' | 'hccmDefaults' | 'otherController' | 'now'> {
  readonly policy: Policy;
  readonly cloud: CloudState;
  readonly limitsOf: LimitsLookup;
  readonly owners: OwnerIndex;
  readonly nodeIndex: NodeIndex;
  readonly tlsSecretOf: TlsSecretLookup;
}

export type SnapshotBuilder = (cluster: ClusterState, cloud: CloudState) => Snapshot;

const NO_BALANCERS: readonly Balancer[] = [];

/**
 * Returns a function that builds snapshots. The function reuses each index until one of that index's inputs is replaced
 * by another object, so a resync builds the indexes once for all Services.
 */
export function snapshotBuilder(policy: Policy): SnapshotBuilder {
  const ownersOf = keepLast((...inputs: ConstructorParameters<typeof OwnerIndex>) => new OwnerIndex(...inputs));
  const nodeIndexOf = keepLast((...inputs: ConstructorParameters<typeof NodeIndex>) => new NodeIndex(...inputs));
  const limitsWith = keepLast((labels: NamespaceLabels | undefined): LimitsLookup => {
    const limitsOf: LimitsLookup = (namespace) => limitsFor(policy.tenantPolicy, namespace, labels?.get(namespace));
    const known = new Map([...(labels?.keys() ?? [])].map((namespace) => [namespace, limitsOf(namespace)]));
    return (namespace) => (known.has(namespace) ? known.get(namespace) : limitsOf(namespace));
  });
  return (cluster, cloud) => ({
    policy,
    cloud,
    limitsOf: limitsWith(cluster.namespaceLabels),
    hccm: cluster.hccm,
    hccmDefaults: cluster.hccmDefaults,
    otherController: cluster.otherController,
    now: cluster.now,
    tlsSecretOf: cluster.tlsSecretOf ?? (() => undefined),
    endpointsOf: cluster.endpointsOf,
    endpointNodes: cluster.endpointNodes,
    owners: ownersOf(
      cluster.services,
      cloud.balancers ?? NO_BALANCERS,
      cluster.adoptions,
      cluster.ignoredNamespaces,
      cluster.records,
      policy.clusterName,
      limitsWith(cluster.namespaceLabels),
    ),
    nodeIndex: nodeIndexOf(cluster.nodes, cloud.serverIndex, cluster.robotIdForm),
  });
}

export function findType(catalogue: Catalogue | undefined, nameOrId: string | undefined): BalancerType | undefined {
  return catalogue?.types.find(({ name, id }) => name === nameOrId || `${id}` === nameOrId);
}

export const UNKNOWN_ENDPOINTS: EndpointState = { endpointsOf: () => undefined, endpointNodes: () => undefined };

/** The base of a snapshot that is made without reading a cluster. */
export const EMPTY_CLUSTER: ClusterState = {
  services: [],
  nodes: [],
  ignoredNamespaces: new Set(),
  hccm: 'off',
  adoptions: new Map(),
  records: NO_RECORDS,
  ...UNKNOWN_ENDPOINTS,
};
