import { isPrivateAddress } from '../address.ts';
import type { Balancer, NodeTarget, ServerTarget, TargetHealth } from './hetzner.ts';

/** Identifies a target on a balancer. Adoption records store these keys, so their format must not change. */
export function targetKey(target: NodeTarget): string {
  return target.type === 'server' ? `server:${target.server.id}` : `ip:${target.ip.ip}`;
}

export function directTargets(balancer: Balancer): NodeTarget[] {
  return balancer.targets.filter((target) => target.type === 'server' || target.type === 'ip');
}

/** The servers that label-selector targets match. hcloud-warden never adds a selector, so it manages none of them. */
export function selectedTargets(balancer: Balancer): ServerTarget[] {
  return balancer.targets.filter((target) => target.type === 'label_selector').flatMap(({ targets }) => targets);
}

export function allTargets(balancer: Balancer): NodeTarget[] {
  return [...directTargets(balancer), ...selectedTargets(balancer)];
}

/**
 * Returns one target for each server, although Hetzner may list it directly and through a selector, or by IPv4 and by
 * IPv6. On each port a server has the best of its results, since traffic reaches it if any of its entries is healthy.
 */
export function distinctTargets(balancer: Balancer): NodeTarget[] {
  const distinct = new Map<string, NodeTarget>();
  for (const target of allTargets(balancer)) {
    const first = distinct.get(targetKey(target));
    const merged = first && { ...first, health_status: bestResults([first, target]) };
    distinct.set(targetKey(target), merged ?? target);
  }
  return [...distinct.values()];
}

function bestResults(entries: readonly NodeTarget[]): TargetHealth[] {
  const rank = ({ status }: TargetHealth): number => ['unhealthy', 'healthy'].indexOf(status);
  const worstFirst = entries.flatMap(({ health_status = [] }) => health_status).sort((a, b) => rank(a) - rank(b));
  return [...new Map(worstFirst.map((health) => [health.listen_port, health])).values()];
}

export function isPrivateTarget(target: Balancer['targets'][number]): boolean {
  if (target.type !== 'ip') return target.use_private_ip;
  return isPrivateAddress(target.ip.ip);
}

/** The target without its health status, as a request to add it would give it. */
export function bareTarget(target: NodeTarget): NodeTarget {
  const { health_status: _, ...bare } = target;
  return bare;
}

export function describeTarget(target: NodeTarget): string {
  if (target.type === 'ip') return `address ${target.ip.ip}`;
  return `server ${target.server.id} (${target.use_private_ip ? 'private' : 'public'})`;
}

/** Returns Hetzner's health check result for the target on one of the balancer's ports. */
export function healthOn(target: NodeTarget | undefined, port: number): TargetHealth {
  const health = target?.health_status?.find(({ listen_port }) => listen_port === port);
  return health ?? { listen_port: port, status: 'unknown' };
}

export function healthyPorts({ health_status = [] }: NodeTarget): number[] {
  return health_status.filter(({ status }) => status === 'healthy').map(({ listen_port }) => listen_port);
}
