import type { Balancer } from '../../core/api/hetzner.ts';
import { labelsOf } from '../../core/api/labels.ts';
import type { Service } from '../../core/api/service.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';

/** The Service that a balancer belongs to, whether hcloud-warden or HCCM runs it or it has been released. */
export function holderOf(balancer: Balancer, { owners }: Snapshot): Service | undefined {
  return (
    owners.serviceWithUid(owners.holderUidOf(balancer) ?? labelsOf(balancer).hccm) ??
    owners.releasedHolderOf(balancer) ??
    owners.ignoredServiceUsing(balancer)
  );
}
