import type { Balancer, NodeTarget, TargetHealth } from '../api/hetzner.ts';
import { allTargets, targetKey } from '../api/targets.ts';

/** The state of the other targets on the ports where a target that is about to be removed is the only healthy one. */
interface Replacements {
  /** The targets that fail their health check on such a port. */
  readonly unhealthy: NodeTarget[];
  /** Whether a target may still turn healthy on such a port, because its first health check has not ended. */
  readonly isPending: boolean;
}

/** Returns Hetzner's health check result for the target on one of the balancer's ports. */
export function healthOn(target: NodeTarget | undefined, port: number): TargetHealth {
  const health = target?.health_status?.find(({ listen_port }) => listen_port === port);
  return health ?? { listen_port: port, status: 'unknown' };
}

/**
 * Returns the state of the targets that would take over from `leaving`. `written` holds the keys of the targets that
 * were added or removed after `balancer` was read.
 */
export function replacementsFor(leaving: NodeTarget, balancer: Balancer, written: ReadonlySet<string>): Replacements {
  const targets = allTargets(balancer);
  const live = targets.find((target) => targetKey(target) === targetKey(leaving));
  const others = targets.filter((target) => target !== live && !written.has(targetKey(target)));
  const isHealthy = (target: NodeTarget | undefined, port: number): boolean =>
    healthOn(target, port).status === 'healthy';
  const portsAtRisk = balancer.services
    .map(({ listen_port }) => listen_port)
    .filter((port) => isHealthy(live, port) && !others.some((other) => isHealthy(other, port)));
  const othersThatAre = (status: string): NodeTarget[] =>
    others.filter((other) => portsAtRisk.some((port) => healthOn(other, port).status === status));
  return {
    unhealthy: othersThatAre('unhealthy'),
    isPending: portsAtRisk.length > 0 && (written.size > 0 || othersThatAre('unknown').length > 0),
  };
}
