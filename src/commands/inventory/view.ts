import type { Policy } from '../../core/api/policy.ts';
import type { Service } from '../../core/api/service.ts';
import type { CloudResource } from '../../core/ownership/creator.ts';
import { OwnerIndex } from '../../core/snapshot/owner-index.ts';
import { type CloudState, EMPTY_CLUSTER, type Snapshot, snapshotBuilder } from '../../core/snapshot/snapshot.ts';
import type { CloudClient } from '../../hetzner/client.ts';

/** The Hetzner project, as seen from a cluster or with a token alone. */
export interface ProjectView {
  /** Without a cluster it has no Service, no record and no cluster name, and so says only what the labels say. */
  readonly snapshot: Snapshot;
  readonly services: readonly Service[];
  /** Why the cluster could not be read. Undefined if it was. */
  readonly noCluster: string | undefined;
  /** Whether the cluster answered, and yet could not be read in full. */
  readonly isPartlyRead: boolean;
}

export interface ConnectedView extends ProjectView {
  readonly cloud: CloudClient;
  /** A cluster that did not answer is not tried again, since every try would wait for its timeout. */
  readonly readAgain: () => Promise<ConnectedView>;
  /** Takes one request, or none without a cluster. */
  readonly readServices: () => Promise<readonly Service[]>;
}

/** The project as a cluster of this name would see it if it had no Services and no records. */
export function snapshotOfLabels(policy: Policy, clusterName: string | undefined, cloud: CloudState): Snapshot {
  return snapshotBuilder({ ...policy, clusterName })({ ...EMPTY_CLUSTER, now: Date.now() }, cloud);
}

export function resourcesIn({ balancers = [], certificates = [] }: CloudState): CloudResource[] {
  return [...balancers, ...certificates];
}

/** The view with newer Services and newer lists from Hetzner. An ignored Service then counts like any other. */
export function updatedView(view: ProjectView, services: readonly Service[], lists: CloudState): ProjectView {
  const { adoptions, records } = view.snapshot.owners;
  const { clusterName } = view.snapshot.policy;
  const cloud = { ...view.snapshot.cloud, ...lists };
  const owners = new OwnerIndex(services, cloud.balancers ?? [], adoptions, new Set(), records, clusterName);
  return { ...view, services, snapshot: { ...view.snapshot, cloud, owners, now: Date.now() } };
}
