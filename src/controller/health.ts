/**
 * Turns the observed health of a Service into its condition and its gauge, and says when to look again. The statuses come
 * with the balancer list, so an idle Service costs no request.
 */

import type { DesiredCondition } from '../core/api/reasons.ts';
import { readyCondition, type Service } from '../core/api/service.ts';
import { trustedAfterSeconds } from '../core/health/assess.ts';
import { AWAITING_VERDICT, healthOf, unverified } from '../core/health/condition.ts';
import { countTargets, diagnoseHealth, type PortHealth } from '../core/health/diagnose.ts';
import type { Observed } from '../core/plan/builder/observe.ts';
import type { Plan, RecheckedList } from '../core/plan/builder/types.ts';
import { definitionOf } from '../core/plan/steps/table.ts';
import type { RecheckTimings } from '../runtime/timings.ts';

/** One sample of the gauge of targets. */
export interface TargetCount {
  readonly labels: { namespace: string; service: string; port: number; state: string };
  readonly value: number;
}

export interface HealthReport {
  readonly condition: DesiredCondition;
  readonly ports: readonly PortHealth[];
  readonly counts: readonly TargetCount[];
}

/** `obstacle` says why the list of balancers cannot be trusted, if it cannot. */
export function reportHealth(observed: Observed, plan: Plan | undefined, obstacle: string | undefined): HealthReport {
  const { service, snapshot, balancer } = observed;
  // A Service may name a balancer that it does not get.
  const isOnIt = balancer && (snapshot.owners.bindingOf(service).balancer ?? plan?.balancer)?.id === balancer.id;
  const own = observed.ports.filter(({ input }) => input.service === service);
  const ports = isOnIt ? diagnoseHealth(balancer, own) : [];
  const counts = ports.flatMap((port) => countsOf(service, port, obstacle === undefined));
  const condition = obstacle === undefined ? healthOf(service, ports) : unverified(obstacle);
  // No deploy gate may pass on a status that a step is about to outdate. A listener that Hetzner refuses is retried for
  // as long as it takes, and makes the Service not ready meanwhile.
  const steps = [...(plan?.steps ?? []), ...(plan?.postponed ?? [])];
  const isChanging =
    readyCondition(service)?.status === 'True' && steps.some((step) => definitionOf(step).resetsHealth(step));
  return { condition: condition.status === 'True' && isChanging ? AWAITING_VERDICT : condition, ports, counts };
}

type Waiting = Record<'changedAt' | 'disturbedAt', number> & { awaited: readonly RecheckedList[] };

/**
 * The pause before the next read, or undefined if the next resync is soon enough. It grows with the time since the last
 * change. `listedAt` is the time of the list that the report is from.
 */
export function recheckPauseMs(
  { ports, condition }: HealthReport,
  { changedAt, disturbedAt, awaited }: Waiting,
  listedAt: number,
  { secondMs, lagMs, shortestPollMs, longestPollMs }: RecheckTimings,
): number | undefined {
  const checkMs = secondMs * Math.max(0, ...ports.map(({ listener }) => trustedAfterSeconds(listener.health_check)));
  const isSettled = awaited.length === 0 && ports.every((port) => port.isSettled);
  const since = isSettled ? disturbedAt : Math.max(disturbedAt, changedAt);
  const mayChange = ports.length > 0 && listedAt < since + checkMs + lagMs;
  if (awaited.length === 0 && !mayChange) return undefined;
  // Only the counts can change, or the Service is down and a plan waits for that to end.
  if (awaited.length === 0 && condition.status === 'True') return Math.max(longestPollMs, checkMs / 3);
  const isDown = awaited.includes('balancers') && condition.status === 'False';
  const longestMs = mayChange ? longestPollMs : isDown ? 3 * longestPollMs : Number.POSITIVE_INFINITY;
  return Math.max(shortestPollMs, Math.min((performance.now() - since) / 4, longestMs));
}

/**
 * How long after the list no read could confirm a new target. A first `healthy` may be Hetzner's guess, and counts only
 * once the check has had its time. A target with no result needs an interval to get one.
 */
export function firstResultMs({ ports, condition }: HealthReport, { secondMs, longestPollMs }: RecheckTimings): number {
  const waits = ports.flatMap(({ listener: { health_check: check }, targets }) =>
    targets.flatMap(({ outdated, result, status, age }) => {
      if (!outdated || result === 'idle') return [];
      if (status === 'healthy') return (trustedAfterSeconds(check) - age) * secondMs + 1;
      return status === 'unknown' ? Math.min(check.interval * secondMs, longestPollMs) : 0;
    }),
  );
  return condition.reason === 'AwaitingVerdict' && waits.length > 0 ? Math.min(...waits) : 0;
}

/** No target counts as healthy while its port is down, or while Hetzner cannot be read. */
export function countsOf(
  { metadata }: Service,
  { port, state, targets }: Pick<PortHealth, 'port' | 'state' | 'targets'>,
  isVerified: boolean,
): TargetCount[] {
  const counts = countTargets(isVerified ? targets : targets.map((target) => ({ ...target, status: 'unknown' })));
  const shown = state === 'down' ? { ...counts, healthy: 0, unhealthy: counts.unhealthy + counts.healthy } : counts;
  const labels = { namespace: metadata.namespace, service: metadata.name, port: port.port };
  return Object.entries(shown).map(([name, value]) => ({ labels: { ...labels, state: name }, value }));
}
