/** Says whether a Service's listeners can serve, and why not. The condition, its Event, the gauge and `doctor` use it. */

import type { Balancer, Listener } from '../api/hetzner.ts';
import { isLocal } from '../desired/pods.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { PortStatus, TargetStatus } from './assess.ts';
import { faultsOf, type HealthFault, lacksReadyPod, NO_READY_PODS, NO_TARGETS, podsElsewhere } from './causes.ts';

export interface PortHealth extends PortStatus {
  /** A port is `awaited` while a change has yet to show in its results, and `unknown` if it has none for another cause. */
  readonly state: 'healthy' | 'down' | 'awaited' | 'unknown';
  /** The unhealthy targets that should serve. */
  readonly failing: readonly TargetStatus[];
  /** The unhealthy targets that are meant to be, since they have no pod under `externalTrafficPolicy: Local`. */
  readonly withoutPod: readonly TargetStatus[];
  /** Why the port is down or its targets fail, with the main cause first. A port that is down has at least one. */
  readonly faults: readonly HealthFault[];
  /** Whether the results are what the endpoints lead one to expect, so that none is about to change. */
  readonly isSettled: boolean;
}

/** Diagnoses the assessed ports of one Service. */
export function diagnoseHealth(balancer: Balancer, ports: readonly PortStatus[]): PortHealth[] {
  return ports.map((port) => {
    const { input, targets } = port;
    const unhealthy = targets.filter(({ status }) => status === 'unhealthy');
    const withoutPod = isLocal(input) ? unhealthy.filter(lacksReadyPod) : [];
    const failing = unhealthy.filter((target) => !withoutPod.includes(target) && !target.outdated);
    const state = stateOf(targets, seesPods(input, port.listener), failing);
    const faults = faultsOf(balancer, port, failing);
    const isSettled = targets.every((target) => !target.outdated && isAsExpected(target));
    const isUnexplained = state === 'down' && !failing.some(({ isNode }) => isNode);
    const cause = isUnexplained ? faultWithoutFailingNode(input, targets) : undefined;
    return { ...port, state, failing, withoutPod, faults: cause ? [cause, ...faults] : faults, isSettled };
  });
}

/** Counts the targets by Hetzner's own result. */
export function countTargets(targets: readonly TargetStatus[]): Record<'healthy' | 'unhealthy' | 'unknown', number> {
  const healthy = targets.filter(({ status }) => status === 'healthy').length;
  const unhealthy = targets.filter(({ status }) => status === 'unhealthy').length;
  return { healthy, unhealthy, unknown: targets.length - healthy - unhealthy };
}

/** Whether the check fails on a Node that reaches no pod. A check of some other port may pass there for ever. */
function seesPods({ service }: ParsedService, { health_check: check, destination_port }: Listener): boolean {
  return (
    check.port === destination_port || (check.protocol === 'http' && check.port === service.spec.healthCheckNodePort)
  );
}

function stateOf(
  targets: readonly TargetStatus[],
  checkSeesPods: boolean,
  failing: readonly TargetStatus[],
): PortHealth['state'] {
  const mayServe = targets.filter(({ outdated, status, pod }) => {
    if (outdated === 'pod-gone' || (!checkSeesPods && pod === 'none')) return false;
    return status !== 'unhealthy' || outdated !== undefined;
  });
  if (mayServe.some(({ outdated, status }) => status === 'healthy' && !outdated)) return 'healthy';
  if (mayServe.some(({ outdated }) => outdated)) return 'awaited';
  // A target can stay without a result for good, and must not hide that the others fail.
  return mayServe.length === 0 || failing.length > 0 ? 'down' : 'unknown';
}

function isAsExpected(target: TargetStatus): boolean {
  if (!target.isNode) return target.status !== 'unknown';
  return target.status === (lacksReadyPod(target) ? 'unhealthy' : 'healthy');
}

function faultWithoutFailingNode(input: ParsedService, targets: readonly TargetStatus[]): HealthFault | undefined {
  if (targets.length === 0) return NO_TARGETS;
  if (!targets.some(lacksReadyPod)) return undefined;
  const ready = input.snapshot.endpointsOf(input.service)?.ready;
  if (!ready?.size) return NO_READY_PODS;
  return targets.every(({ pod }) => pod !== 'ready') ? podsElsewhere(ready) : undefined;
}
