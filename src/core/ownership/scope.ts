import { CLOUD_PROVIDER_FINALIZER, FINALIZER, LOAD_BALANCER_CLASS } from '../api/names.ts';
import { hasFinalizer, hasOurClass, type Service } from '../api/service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';

/** Whether a Service's balancer is ours to run. */
export type Scope =
  | { readonly kind: 'managed' | 'out-of-scope' | 'left-to-hccm' }
  | { readonly kind: 'skipped'; readonly message: string };

export const TAKE_OVER_REMEDY =
  `Recreate the Service with "loadBalancerClass: ${LOAD_BALANCER_CLASS}", ` +
  'or switch the other controller off and run hcloud-warden with --manage all.';

const AWAITS_ROLLOUT =
  'hcloud-warden waits for the rollout of HCCM to end, since an old pod of it may still write. Check it with "kubectl rollout status".';

export function scopeOf(service: Service, snapshot: Snapshot): Scope {
  const { policy, owners } = snapshot;
  if (!owners.isInScope(service)) return { kind: 'out-of-scope' };
  if (hasOurClass(service) || policy.manage === 'all') return { kind: 'managed' };
  if (policy.manage === 'class' || snapshot.hccm === 'on') return { kind: 'left-to-hccm' };
  if (isTaken(service, snapshot)) return { kind: 'managed' };
  if (snapshot.hccm === 'stopping') return { kind: 'skipped', message: AWAITS_ROLLOUT };
  const trace = otherControllersTrace(service, snapshot);
  if (trace === undefined) return { kind: 'managed' };
  return { kind: 'skipped', message: `hcloud-warden leaves this Service alone: ${trace}. ${TAKE_OVER_REMEDY}` };
}

/** Whether we have begun to manage it. The labels count too, since `kubectl replace` drops the finalizer. */
export function isTaken(service: Service, { owners }: Snapshot): boolean {
  return (
    hasFinalizer(service, FINALIZER) ||
    owners.balancerHeldBy(service) !== undefined ||
    owners.sharedBalancerOf(service) !== undefined
  );
}

function otherControllersTrace(service: Service, { owners }: Snapshot): string | undefined {
  if (owners.hccmBalancerOf(service)) return "its balancer carries the label of Hetzner's controller (HCCM)";
  if (hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) return 'it has the finalizer of HCCM or of ServiceLB';
  if (service.status?.loadBalancer?.ingress?.length) return 'another controller has given it an address';
  return undefined;
}
