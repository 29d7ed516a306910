import type { Workload } from '../sandbox/nodes/workload.ts';
import type { Hetzner } from '../simulator/simulator.ts';
import type { Operator } from './operator.ts';
import type { ServiceSetUp } from './scenarios.ts';

/** Hetzner's default check can take 75 s for a verdict. */
export const STEADY = { timeoutMs: 180_000 };

/**
 * Throws unless every Node that can serve is a healthy target, and every other target is known to be unhealthy. A Node
 * that carries no traffic yet loses none, so an event that began earlier would prove nothing.
 */
export function expectSteady(
  { targets }: ReturnType<Hetzner['balancer']>,
  { workload, policy }: { workload: Workload; policy: ServiceSetUp['policy'] },
  { nodes, leaving }: Operator,
): void {
  for (const node of nodes) {
    const target = targets.find(({ server }) => server.id === node.serverId);
    const status = target?.health_status.find(({ listen_port }) => listen_port === workload.port).status ?? 'no target';
    const canServe = node.machine && (policy === 'Cluster' || workload.podOn(node));
    const allowed = canServe ? ['healthy'] : ['unhealthy', 'no target'];
    if (canServe && workload.hasHints && !workload.podOn(node)) {
      const podNodes = nodes.filter((each) => each.machine && workload.podOn(each));
      if (podNodes.length > 1) allowed.pop();
      allowed.push('no target');
    }
    if (leaving.has(node)) allowed.push('no target');
    if (!allowed.includes(status)) {
      throw new Error(`${node.name} is ${status} for ${workload.name}, and not ${allowed[0]}`);
    }
  }
}
