import { isDeepStrictEqual } from 'node:util';
import { HEALTHY_CONDITION } from '../../api/names.ts';
import type { DesiredCondition } from '../../api/reasons.ts';
import { hasWardenConditions, type Ingress, isProgress, type Service, wardenConditions } from '../../api/service.ts';
import type { Finalization } from '../builder/types.ts';

/** What must be written to turn a Service's live status into the desired one. */
export interface StatusDiff {
  /** The conditions that are new or differ. One whose status stays the same keeps its `lastTransitionTime`. */
  readonly set: readonly (DesiredCondition & { readonly lastTransitionTime: string | undefined })[];
  /** The types of the conditions that hcloud-warden wrote earlier and that must go. */
  readonly remove: readonly string[];
  /** Undefined when the addresses stay as they are. */
  readonly ingress: readonly Ingress[] | undefined;
}

/** The last writes to a Service that hcloud-warden stops managing. Each is undefined when it is not needed. */
interface FinalizerPatch {
  readonly status: StatusDiff | undefined;
  /** The finalizers that stay on the Service. */
  readonly finalizers: readonly string[] | undefined;
}

/**
 * Returns undefined when the live status is already right. A condition that is not named stays as it is, except that
 * `Reconciling` and `Stalled` go with any news of the balancer's readiness. An empty list removes all that hcloud-warden
 * wrote. Other controllers' conditions are never part of the diff.
 */
export function diffStatus(
  service: Service,
  desired: { readonly conditions: readonly DesiredCondition[]; readonly ingress?: readonly Ingress[] | undefined },
): StatusDiff | undefined {
  const live = wardenConditions(service);
  const set = desired.conditions.flatMap((condition) => {
    const old = live.find(({ type, status }) => type === condition.type && status === condition.status);
    if (old?.reason === condition.reason && old.message === condition.message) return [];
    return { ...condition, lastTransitionTime: old?.lastTransitionTime };
  });
  const types = desired.conditions.map(({ type }) => type);
  const setsProgress = types.some((type) => type !== HEALTHY_CONDITION);
  const stale = types.length === 0 ? live : live.filter((old) => setsProgress && isProgress(old));
  const remove = stale.map(({ type }) => type).filter((type) => !types.includes(type));
  const liveIngress = service.status?.loadBalancer?.ingress ?? [];
  const ingress = desired.ingress && !isSameIngress(desired.ingress, liveIngress) ? desired.ingress : undefined;
  return set.length > 0 || remove.length > 0 || ingress ? { set, remove, ingress } : undefined;
}

/** Returns the diff as a strategic merge patch of the status subresource. `now` is the time of any transition. */
export function statusPatch({ set, remove, ingress }: StatusDiff, now: Date): object {
  // Kubernetes stores a condition's time in whole seconds.
  const time = now.toISOString().replace(/\.\d+/, '');
  const conditions = [
    ...set.map((condition) => ({ ...condition, lastTransitionTime: condition.lastTransitionTime ?? time })),
    ...remove.map((type) => ({ type, $patch: 'delete' })),
  ];
  return { status: { ...(conditions.length > 0 && { conditions }), ...(ingress && { loadBalancer: { ingress } }) } };
}

export function finalizerPatchOf(service: Service, { released, finalizers }: Finalization): FinalizerPatch {
  const live = service.metadata.finalizers ?? [];
  const kept = live.filter((finalizer) => !finalizers.includes(finalizer));
  // The API server deletes such a Service as soon as the finalizers go, so its status needs no write.
  const isDeletedAtOnce = service.metadata.deletionTimestamp !== undefined && kept.length === 0;
  const needsStatus = !isDeletedAtOnce && hasWardenConditions(service);
  return {
    status: needsStatus ? diffStatus(service, { conditions: [], ingress: released ? undefined : [] }) : undefined,
    finalizers: kept.length < live.length ? kept : undefined,
  };
}

/** Whether the Service already lacks hcloud-warden's conditions and the finalizers that must go. */
export function isFinalized(service: Service, { finalizers }: Finalization): boolean {
  return !hasWardenConditions(service) && !service.metadata.finalizers?.some((name) => finalizers.includes(name));
}

function isSameIngress(a: readonly Ingress[], b: readonly Ingress[]): boolean {
  const fieldsOf = ({ ip, hostname, ipMode, ports = [] }: Ingress): unknown[] => [
    [ip, hostname, ipMode],
    ports.map(({ port, protocol, error }) => [port, protocol, error]),
  ];
  return isDeepStrictEqual(a.map(fieldsOf), b.map(fieldsOf));
}
