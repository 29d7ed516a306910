import { labelsOf } from '../api/labels.ts';
import { parseProviderId } from '../api/provider-id.ts';
import { hasIngress, type Service } from '../api/service.ts';
import { provesProject } from '../nodes/identify.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';

/**
 * Whether the token may be another project's, in which case a balancer that is not listed may still exist. Hetzner does
 * not say which project a token belongs to, but its IDs are unique across projects, so one known ID proves the project.
 */
export function mayBeWrongProject(snapshot: Snapshot, service?: Service): boolean {
  const { owners, nodeIndex } = snapshot;
  if (owners.hasRecordedBalancer || nodesProveProject(snapshot)) return false;
  // A restore into a test project reuses the Services' UIDs, so labels do not prove the project. Recorded IDs do.
  if (owners.missesBalancers) return true;
  if (owners.balancers.some((each) => owners.serviceWithUid(labelsOf(each).madeFor))) return false;
  const hasProviderId = nodeIndex.nodes.some(({ providerId }) => parseProviderId(providerId).kind === 'cloud');
  // With no record to go by, it takes a provider ID or a published address to show that something is missing.
  return nodeIndex.isOtherProject && (hasProviderId || (service !== undefined && hasIngress(service)));
}

export function nodesProveProject({ nodeIndex }: Snapshot): boolean {
  return nodeIndex.resolved.some(({ identity }) => provesProject(identity));
}
