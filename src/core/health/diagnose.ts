/** Says whether a Service's listeners can serve, and why not. The condition, its Event, the gauge and `doctor` use it. */

import type { Balancer, Listener } from '../api/hetzner.ts';
import { isLocal } from '../desired/pods.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { type PortVerdicts, type Verdict, verdictsOf } from './assess.ts';
import { faultsOf, type HealthFault, NO_READY_PODS, NO_TARGETS, podsElsewhere } from './causes.ts';

/**
 * The verdicts, by ID, that may date from before a change. A target that has lost its last pod cannot serve, whatever
 * its verdict. For a new target, a new check or a first pod, the verdict is `awaited`.
 */
export type OutdatedVerdicts = ReadonlyMap<string, 'pod-gone' | 'awaited'>;

export interface PortHealth extends PortVerdicts {
  /** A port is `awaited` while a change has yet to show in its verdicts, and `unknown` if it has none for another cause. */
  readonly state: 'healthy' | 'down' | 'awaited' | 'unknown';
  /** The unhealthy targets that should serve. */
  readonly failing: readonly Verdict[];
  /** The unhealthy targets that are meant to be, since they have no pod under `externalTrafficPolicy: Local`. */
  readonly withoutPod: readonly Verdict[];
  /** Why the port is down or its targets fail, with the main cause first. A port that is down has at least one. */
  readonly faults: readonly HealthFault[];
  /** Whether the verdicts are what the endpoints lead one to expect, so that none is about to change. */
  readonly isSettled: boolean;
}

const NONE_OUTDATED: OutdatedVerdicts = new Map();

/** Diagnoses each TCP port of the Service that has a listener on the balancer. */
export function diagnoseHealth(
  input: ParsedService,
  balancer: Balancer,
  outdated: OutdatedVerdicts = NONE_OUTDATED,
): PortHealth[] {
  return verdictsOf(input, balancer).map((port) => {
    const { verdicts } = port;
    const unhealthy = verdicts.filter(({ status }) => status === 'unhealthy');
    const withoutPod = isLocal(input) ? unhealthy.filter(lacksReadyPod) : [];
    const failing = unhealthy.filter((verdict) => !withoutPod.includes(verdict) && !outdated.has(verdict.id));
    const state = stateOf(verdicts, seesPods(input, port.listener), failing, outdated);
    const faults = faultsOf(input, balancer, port, failing);
    const isSettled = verdicts.every((verdict) => !outdated.has(verdict.id) && isAsExpected(verdict));
    const isUnexplained = state === 'down' && !failing.some(({ isNode }) => isNode);
    const cause = isUnexplained ? faultWithoutFailingNode(input, verdicts) : undefined;
    return { ...port, state, failing, withoutPod, faults: cause ? [cause, ...faults] : faults, isSettled };
  });
}

/** Counts the targets by Hetzner's own verdict. */
export function countVerdicts(verdicts: readonly Verdict[]): Record<'healthy' | 'unhealthy' | 'unknown', number> {
  const healthy = verdicts.filter(({ status }) => status === 'healthy').length;
  const unhealthy = verdicts.filter(({ status }) => status === 'unhealthy').length;
  return { healthy, unhealthy, unknown: verdicts.length - healthy - unhealthy };
}

/** Whether the check fails on a Node that reaches no pod. A check of some other port may pass there for ever. */
function seesPods({ service }: ParsedService, { health_check: check, destination_port }: Listener): boolean {
  return (
    check.port === destination_port || (check.protocol === 'http' && check.port === service.spec.healthCheckNodePort)
  );
}

function stateOf(
  verdicts: readonly Verdict[],
  checkSeesPods: boolean,
  failing: readonly Verdict[],
  outdated: OutdatedVerdicts,
): PortHealth['state'] {
  const mayServe = verdicts.filter(({ id, status, pod }) => {
    if (outdated.get(id) === 'pod-gone' || (!checkSeesPods && pod === 'none')) return false;
    return status !== 'unhealthy' || outdated.has(id);
  });
  if (mayServe.some(({ id, status }) => status === 'healthy' && !outdated.has(id))) return 'healthy';
  if (mayServe.some(({ id }) => outdated.has(id))) return 'awaited';
  // A target can stay without a verdict for good, and must not hide that the others fail.
  return mayServe.length === 0 || failing.length > 0 ? 'down' : 'unknown';
}

function lacksReadyPod({ pod }: Verdict): boolean {
  return pod === 'none' || pod === 'serving';
}

function isAsExpected(verdict: Verdict): boolean {
  if (!verdict.isNode) return verdict.status !== 'unknown';
  return verdict.status === (lacksReadyPod(verdict) ? 'unhealthy' : 'healthy');
}

function faultWithoutFailingNode(input: ParsedService, verdicts: readonly Verdict[]): HealthFault | undefined {
  if (verdicts.length === 0) return NO_TARGETS;
  if (!verdicts.some(lacksReadyPod)) return undefined;
  const ready = input.snapshot.endpointsOf(input.service)?.ready;
  if (!ready?.size) return NO_READY_PODS;
  return verdicts.every(({ pod }) => pod !== 'ready') ? podsElsewhere(ready) : undefined;
}
