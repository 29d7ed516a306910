/** The `LoadBalancerHealthy` condition. It reports what Hetzner observes, so it is no part of a plan. */

import { describeProblems, sentence } from '../api/findings.ts';
import { HEALTHY_CONDITION } from '../api/names.ts';
import { type DesiredCondition, HEALTH_REASONS, type HealthReason } from '../api/reasons.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import { hasGracefulTargets } from '../desired/pods.ts';
import { groupBy } from '../group-by.ts';
import { plural } from '../text.ts';
import { drainRisk } from './causes.ts';
import { countTargets, type PortHealth } from './diagnose.ts';

export const AWAITING_VERDICT = healthyWith(
  'AwaitingVerdict',
  "A listener, a target or a pod has changed, and Hetzner's health checks have yet to show the result.",
);

/** `ports` is the diagnosis of the Service's listeners. A port that is down outweighs one with no result. */
export function healthOf(service: Service, ports: readonly PortHealth[]): DesiredCondition {
  const down = ports.filter(({ state }) => state === 'down');
  const missing = tcpPorts(service).filter(({ port }) => !ports.some((each) => each.port.port === port));
  const faults = [...down, ...ports].flatMap((port) => port.faults);
  const explanations = [...new Set(faults.map((fault) => describeProblems([fault])))].slice(0, 4);
  const message = (...sentences: string[]): string => [...describeCounts(ports), ...sentences].join(' ');

  const [fault] = faults;
  if (down.length > 0) return healthyWith(fault?.reason ?? 'TargetsFailing', message(...explanations));
  if (missing.length > 0 || ports.length === 0) {
    const where = missing.length > 0 ? ` on ${namePorts(missing.map(({ port }) => port))}` : '';
    return healthyWith('NotChecked', message(`There is no listener${where}. LoadBalancerReady says why.`));
  }
  if (ports.some(({ state }) => state === 'awaited')) return AWAITING_VERDICT;
  if (ports.some(({ state }) => state === 'unknown')) {
    return healthyWith('NoVerdict', message('If this lasts, check that the servers are running.', ...explanations));
  }
  const risk = ports[0] && hasGracefulTargets(ports[0].input) && drainRisk(ports[0].input);
  return healthyWith('Healthy', message(...explanations, ...(risk ? [describeProblems([risk])] : [])));
}

/** `cause` says why Hetzner cannot be read, and how to mend that. */
export function unverified(cause: string): DesiredCondition {
  const message = `The balancer cannot be verified, and may have no healthy target. ${sentence(cause)}`;
  return healthyWith('Unverified', message);
}

function healthyWith(reason: HealthReason, message: string): DesiredCondition {
  return { type: HEALTHY_CONDITION, status: HEALTH_REASONS[reason].status, reason, message };
}

/** Returns one sentence for each set of ports that have the same counts. */
function describeCounts(ports: readonly PortHealth[]): string[] {
  const byCounts = groupBy(ports, ({ state, targets, withoutPod, faults }) => {
    const { healthy, unknown } = countTargets(targets);
    const counts = [
      state === 'down' && healthy > 0
        ? `0 of ${plural(targets.length, 'target')} can serve, although the health check still passes on ${healthy}`
        : `${healthy} of ${plural(targets.length, 'target')} ${healthy === 1 || targets.length === 1 ? 'is' : 'are'} healthy`,
      unknown > 0 && `Hetzner has no verdict on ${unknown}`,
      withoutPod.length > 0 &&
        faults[0]?.reason !== 'NoReadyPods' &&
        `${plural(withoutPod.length, 'Node')} with no pod ${withoutPod.length === 1 ? 'is' : 'are'} meant to fail under externalTrafficPolicy: Local`,
    ];
    return counts.filter(Boolean).join(', and ');
  });
  return [...byCounts].map(([counts, alike]) => `On ${namePorts(alike.map(({ port }) => port.port))}, ${counts}.`);
}

export function namePorts(ports: readonly number[]): string {
  return ports.length === 1 ? `port ${ports[0]}` : `ports ${ports.slice(0, -1).join(', ')} and ${ports.at(-1)}`;
}
