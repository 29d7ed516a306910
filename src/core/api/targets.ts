import ipaddr from 'ipaddr.js';
import type { Balancer, NodeTarget, ServerTarget } from './hetzner.ts';

/** A target's identity on a balancer. Adoption records store these. */
export function targetKey(target: NodeTarget): string {
  return target.type === 'server' ? `server:${target.server.id}` : `ip:${target.ip.ip}`;
}

export function directTargets(balancer: Balancer): NodeTarget[] {
  return balancer.targets.filter((target) => target.type === 'server' || target.type === 'ip');
}

/** The servers that label selectors bring in. We never add such a selector, so none is ours. */
export function selectedTargets(balancer: Balancer): ServerTarget[] {
  return balancer.targets.filter((target) => target.type === 'label_selector').flatMap(({ targets }) => targets);
}

export function allTargets(balancer: Balancer): NodeTarget[] {
  return [...directTargets(balancer), ...selectedTargets(balancer)];
}

export function isPrivateTarget(target: Balancer['targets'][number]): boolean {
  if (target.type !== 'ip') return target.use_private_ip;
  return ipaddr.isValid(target.ip.ip) && ipaddr.parse(target.ip.ip).range() === 'private';
}

/** The target as it would be added: without its health. */
export function bareTarget(target: NodeTarget): NodeTarget {
  const { health_status: _, ...bare } = target;
  return bare;
}

export function describeTarget(target: NodeTarget): string {
  if (target.type === 'ip') return `address ${target.ip.ip}`;
  return `server ${target.server.id} (${target.use_private_ip ? 'private' : 'public'})`;
}
