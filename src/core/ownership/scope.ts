import { CLOUD_PROVIDER_FINALIZER, FINALIZER, LOAD_BALANCER_CLASS } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { hasFinalizer, hasIngress, hasWardenClass, type Service } from '../api/service.ts';
import { describeOther, type OtherController } from '../snapshot/other-controllers.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';

/**
 * Whether hcloud-warden manages a Service's balancer. A Service is `out-of-scope` if it is no LoadBalancer, has another
 * controller's class, is opted out, or is left to a controller other than HCCM by `--manage class`. It is
 * `left-to-hccm` if it has no class, and HCCM or `--manage class` keeps it.
 */
export type Scope =
  | { readonly kind: 'managed' | 'out-of-scope' | 'left-to-hccm' }
  /** Another controller may still write to the balancer. `message` is `cause` followed by the remedy, if any. */
  | { readonly kind: 'skipped'; readonly cause: string; readonly message: string };

export const TAKE_OVER_REMEDY =
  `Recreate the Service with "loadBalancerClass: ${LOAD_BALANCER_CLASS}", ` +
  'or switch the other controller off and run hcloud-warden with --manage all.';

const AWAITS_ROLLOUT =
  'hcloud-warden waits for the rollout of HCCM to end, since an old pod of it may still change balancers. Check it with "kubectl rollout status".';

export function scopeOf(service: Service, snapshot: Snapshot): Scope {
  const { policy, owners } = snapshot;
  if (!owners.isInScope(service)) return { kind: 'out-of-scope' };
  if (hasWardenClass(service) || policy.manage === 'all') return { kind: 'managed' };
  const other = snapshot.otherController;
  const mayKeep = policy.manage === 'auto' && (other !== undefined || snapshot.hccm !== 'on');
  if (mayKeep && isAlreadyManaged(service, snapshot)) return { kind: 'managed' };
  if (snapshot.hccm === 'on' || (policy.manage === 'class' && !other)) return { kind: 'left-to-hccm' };
  if (other) return policy.manage === 'class' ? { kind: 'out-of-scope' } : skipped(describeOther(other));
  if (snapshot.hccm === 'stopping') return { kind: 'skipped', cause: AWAITS_ROLLOUT, message: AWAITS_ROLLOUT };
  if (owners.bindingOf(service).released && !hasFinalizer(service, CLOUD_PROVIDER_FINALIZER))
    return { kind: 'managed' };
  const sign = signOfOtherController(service, snapshot);
  return sign === undefined ? { kind: 'managed' } : skipped(sign);
}

/** The controller that takes the Service, if it is neither hcloud-warden nor HCCM. It reads none of their annotations. */
export function otherControllerOf(service: Service, snapshot: Snapshot): OtherController | undefined {
  const other = snapshot.hccm === 'on' ? undefined : snapshot.otherController;
  return other && snapshot.owners.isInScope(service) && scopeOf(service, snapshot).kind !== 'managed'
    ? other
    : undefined;
}

export function skipped(sign: string): Scope & { kind: 'skipped' } {
  const cause = `hcloud-warden leaves this Service alone: ${sign}.`;
  return { kind: 'skipped', cause, message: `${cause} ${TAKE_OVER_REMEDY}` };
}

/** Whether a Service is managed, as far as that is known without a cluster. Under `--manage auto` it depends on HCCM. */
export function isManagedOffline(service: Service, { manage }: Policy): boolean | undefined {
  if (hasWardenClass(service) || manage === 'all') return true;
  return manage === 'class' ? false : undefined;
}

/**
 * Whether hcloud-warden has begun to manage the Service. The balancer's labels count as well as the finalizer, because
 * `kubectl replace` drops the finalizer.
 */
export function isAlreadyManaged(service: Service, { owners }: Snapshot): boolean {
  return hasFinalizer(service, FINALIZER) || owners.bindingOf(service).balancer !== undefined;
}

function signOfOtherController(service: Service, { owners }: Snapshot): string | undefined {
  if (owners.bindingOf(service).hccm) return "its balancer carries the label of Hetzner's controller (HCCM)";
  if (hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) return 'it has the finalizer of HCCM or of ServiceLB';
  if (hasFinalizer(service, 'robotlb/finalizer')) return 'it has the finalizer of robotlb';
  if (hasIngress(service)) return 'another controller has given it an address';
  return undefined;
}
