import { isControlPlane } from '../core/annotations/control-plane.ts';
import type { TargetHealth } from '../core/api/hetzner.ts';
import { tcpPorts } from '../core/api/service.ts';
import { allTargets, describeTarget, targetKey } from '../core/api/targets.ts';
import { healthOn } from '../core/plan/target-health.ts';
import { listSome } from '../core/text.ts';
import { objectOf, type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';
import type { ServiceContext } from './targets.ts';

export interface UnhealthyTarget {
  readonly target: string;
  readonly port: number;
  readonly detail: string;
}

/** Reports each port of the Service on which a target fails Hetzner's health check. */
export function checkHealth({ input, balancer }: ServiceContext): {
  unhealthy: UnhealthyTarget[];
  problems: Problem[];
} {
  const { service, parsed, snapshot } = input;
  const reachesPods = !isControlPlane(parsed);
  const backend = reachesPods ? 'the Service has ready endpoints' : 'each of them serves that port';
  const nodeNames = new Map(
    snapshot.nodeIndex.resolved.flatMap(({ node, keys }) => keys.map((key) => [key, node.name])),
  );
  const targets = balancer ? allTargets(balancer) : [];
  const unhealthy: UnhealthyTarget[] = [];
  const problems: Problem[] = [];
  for (const { port } of tcpPorts(service)) {
    const failing = targets.flatMap((target) => {
      const health = healthOn(target, port);
      const name = nodeNames.get(targetKey(target)) ?? describeTarget(target);
      return health.status === 'unhealthy' ? { target: name, port, detail: detailOf(health) } : [];
    });
    const check = balancer?.services.find(({ listen_port }) => listen_port === port)?.health_check;
    if (failing.length === 0 || !check) continue;
    unhealthy.push(...failing);
    const isDown = failing.length === targets.length;
    const names = failing.map(({ target, detail }) => `${target} (${detail})`);
    const local =
      isDown || !reachesPods ? '' : ' With externalTrafficPolicy: Local, a Node with no pod is meant to fail.';
    problems.push(
      problem(isDown ? 'port-down' : 'targets-unhealthy', objectOf(service), {
        message: `On port ${port}, the ${check.protocol} health check fails for ${failing.length} of ${targets.length} targets: ${listSome(names, 3)}.${local}`,
        remedy: `Let the balancer reach port ${check.port} of the Nodes through any firewall, and see that ${backend}:`,
        commands: [kubectl('describe', 'service', service)],
      }),
    );
  }
  return { unhealthy, problems };
}

function detailOf({ detail, http_status_code }: TargetHealth): string {
  return [detail, http_status_code && `HTTP ${http_status_code}`].filter(Boolean).join(', ') || 'no detail given';
}
