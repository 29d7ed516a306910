import type { BalancerType } from '../api/hetzner.ts';
import { changeLabels } from '../api/labels.ts';
import type { PlanBuilder } from './builder/builder.ts';

/** Each function here adds the step for one balancer-wide setting, unless the balancer has that value already. */

export function changeType(builder: PlanBuilder, after: BalancerType): void {
  const before = builder.balancer.load_balancer_type;
  if (before.name !== after.name) builder.add({ kind: 'change-type', before, after });
}

export function changeAlgorithm(builder: PlanBuilder, after: string): void {
  const before = builder.balancer.algorithm.type;
  if (before !== after) builder.add({ kind: 'change-algorithm', before, after });
}

/**
 * The `protected` label is removed only after the protection is off. Otherwise a failure in between would make the
 * protection that hcloud-warden turned on look like someone else's.
 */
export function changeProtection(builder: PlanBuilder, enabled: boolean): void {
  if (builder.balancer.protection.delete !== enabled && !builder.add({ kind: 'change-protection', enabled })) return;
  if (!enabled) builder.relabel(changeLabels(builder.balancer.labels, { protected: undefined }));
}

export function changeReverseDns(
  builder: PlanBuilder,
  wanted: Readonly<Record<'ipv4' | 'ipv6', string | null | undefined>>,
): void {
  if (!builder.balancer.public_net.enabled) return;
  for (const family of ['ipv4', 'ipv6'] as const) {
    const after = wanted[family];
    const before = builder.balancer.public_net[family].dns_ptr;
    if (after !== undefined && after?.toLowerCase() !== before?.toLowerCase()) {
      builder.add({ kind: 'change-rdns', family, before, after });
    }
  }
}
