import type { Balancer } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import type { BalancerRecord } from '../api/records.ts';

/** Whether the balancer's labels name a cluster or a Service other than those in the record. */
export function contradicts(balancer: Balancer, record: BalancerRecord): boolean {
  const [live, { cluster, serviceUid }] = [labelsOf(balancer), labelsOf(record)];
  const differs = (value: string | undefined, recorded: string | undefined): boolean =>
    (value ?? recorded) !== recorded;
  return differs(live.cluster, cluster) || differs(live.serviceUid, serviceUid) || differs(live.hccm, serviceUid);
}

/** What the cluster still has of a balancer's record. */
interface RecordInUse {
  readonly hasHolder: boolean;
  readonly isHolderActive: boolean;
  readonly hasAdoption: boolean;
}

/** Whether someone else has removed the balancer's labels. A release and a cleanup remove them too, on purpose. */
export function hasLostLabels(listed: Balancer, record: BalancerRecord, inUse: RecordInUse): boolean {
  if (record.released || contradicts(listed, record)) return false;
  // A cleanup takes only the holder's label from a balancer that is kept, and every label from an adopted one.
  if (labelsOf(listed).cluster !== undefined) return labelsOf(listed).serviceUid === undefined && inUse.isHolderActive;
  return labelsOf(record).origin !== 'adopted' || inUse.hasHolder || inUse.hasAdoption;
}

/** The balancer with the recorded labels that it lacks. */
export function withRecordedLabels(balancer: Balancer, record: BalancerRecord): Balancer {
  return { ...balancer, labels: { ...record.labels, ...balancer.labels } };
}
