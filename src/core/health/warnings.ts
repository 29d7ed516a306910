import { keyOf } from '../annotations/table.ts';
import type { Problem } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { quote } from '../text.ts';

/** Something that Hetzner has done to a balancer, and that no plan can undo. */
interface BalancerWarning extends Problem {
  readonly reason: 'AddressBlocked' | 'LoadBalancerTypeDeprecated';
}

export function warningsAbout({ name, public_net, load_balancer_type: type }: Balancer): BalancerWarning[] {
  const warnings: BalancerWarning[] = [];
  const blocked = [public_net.ipv4, public_net.ipv6].flatMap(({ ip, blocked }) => (blocked && ip) || []);
  if (public_net.enabled && blocked.length > 0) {
    warnings.push({
      reason: 'AddressBlocked',
      message: `Hetzner has blocked ${blocked.join(' and ')} of the balancer ${quote(name)}, so no client gets through there, however healthy the targets are.`,
      remedy: "Look for Hetzner's notice to the project's owner, and ask its support to lift the block.",
    });
  }
  if (type.deprecation) {
    warnings.push({
      reason: 'LoadBalancerTypeDeprecated',
      message: `Hetzner has deprecated the balancer type ${type.name}. After ${type.deprecation.unavailable_after.slice(0, 10)} no balancer of that type can be created, so this one could not be replaced.`,
      remedy: `Set ${keyOf('type')} to a current type on the Service that owns the balancer. The addresses stay.`,
    });
  }
  return warnings;
}
