import type { Balancer } from '../../core/api/hetzner.ts';
import { LABEL, labelsOf } from '../../core/api/labels.ts';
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

/** Whether another cluster has asked under this cluster's name, and has had no answer. */
export function hasOpenQuestion({ owners }: Snapshot): boolean {
  return owners.balancers.some((balancer) => {
    const value = owners.isOwn(balancer) ? balancer.labels[LABEL.writer] : undefined;
    return value !== undefined && value !== owners.records.writer?.question && !value.endsWith('.answered');
  });
}
