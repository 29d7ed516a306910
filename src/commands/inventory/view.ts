import type { Policy } from '../../core/api/policy.ts';
import type { Service } from '../../core/api/service.ts';
import { type CloudState, EMPTY_CLUSTER, type Snapshot, snapshotBuilder } from '../../core/snapshot/snapshot.ts';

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

/** The project as a cluster of this name would see it if it had no Services and no records. */
export function snapshotOfLabels(policy: Policy, clusterName: string | undefined, cloud: CloudState): Snapshot {
  return snapshotBuilder({ ...policy, clusterName })({ ...EMPTY_CLUSTER, now: Date.now() }, cloud);
}
