import { isDeepStrictEqual } from 'node:util';
import { FINALIZER } from '../core/api/names.ts';
import { hasFinalizer, healthyCondition, readyCondition, type Service } from '../core/api/service.ts';
import { PRIORITY, type Priority } from '../hetzner/rate-limit.ts';

/** Why a Service is reconciled: something has changed in the cluster, or it is only checked for drift. */
export type Trigger = 'change' | 'drift';

/** Says how urgent a Service's reconcile is, in the queue and in the line for the request budget. */
export function priorityOf(service: Service | undefined, trigger: Trigger): Priority {
  if (!service || service.metadata.deletionTimestamp !== undefined) return PRIORITY.change;
  if (healthyCondition(service)?.status === 'False') return PRIORITY.noHealthyTarget;
  // A Service that is not ready is as much without a balancer as a new one.
  return readyCondition(service)?.status === 'True' ? PRIORITY[trigger] : PRIORITY.newService;
}

/** The trigger of the work that follows from work of this priority. */
export function triggerOf(priority: Priority): Trigger {
  return priority === PRIORITY.drift ? 'drift' : 'change';
}

/**
 * Whether a field has changed that is reconciled at once: one that says what the user asks for, or the finalizer,
 * without which a deletion would skip the cleanup.
 */
export function isUrgentChange(before: Service | undefined, after: Service): boolean {
  return !before || !isDeepStrictEqual(urgentFieldsOf(before), urgentFieldsOf(after));
}

function urgentFieldsOf(service: Service): unknown[] {
  const { uid, deletionTimestamp, labels, annotations } = service.metadata;
  return [uid, deletionTimestamp, labels, annotations, service.spec, hasFinalizer(service, FINALIZER)];
}
