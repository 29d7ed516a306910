/**
 * Says how far a health status can be trusted, by comparing it with the last one. Hetzner may keep a target's status when
 * its check changes, may show a new target as healthy at first, and needs several checks to notice a pod come or go.
 * All times are in seconds.
 */

import type { TargetHealth } from '../api/hetzner.ts';

/** The best pod that a target reaches. A `serving` pod is terminating and still answers. A control plane has none. */
export type PodState = 'ready' | 'serving' | 'none' | 'unknown';

export interface Trust {
  /** The time from the last change to the target, its route or its check until the balancer was read. */
  readonly age: number;
  /** Whether the check has had its time since then. */
  readonly isSettled: boolean;
  /** Whether this leader has seen no such change. The age then counts from its start, as the last one may have made one. */
  readonly isInherited: boolean;
  /** Set while the status may predate a change. A target that has lost its last pod cannot serve, whatever its status. */
  readonly outdated: 'awaited' | 'pod-gone' | undefined;
}

export const TRUSTED: Trust = { age: Infinity, isSettled: true, isInherited: false, outdated: undefined };

type Reading = [check: string, status: TargetHealth['status'], pod: PodState, isNodeNotReady: boolean, timeout: number];

interface Change {
  readonly at: number;
  /** Whether the status has changed since, and so shows the result. */
  readonly isShown: boolean;
  /** Whether an earlier change had yet to show, so that a new status may be the result of either. */
  readonly overlaps?: boolean;
}

/** What one assessment leaves for the next. */
export interface HealthHistory {
  readonly startedAt: number;
  /** The readings as JSON, which takes a third of the memory. A large cluster has tens of thousands. */
  readonly readings: string;
  /** The recent changes to targets and checks, and to pods and Nodes, by the ID of the reading. */
  readonly changes: ReadonlyMap<string, { readonly check?: Change | undefined; readonly pod?: Change | undefined }>;
}

export interface HealthClock {
  /** Undefined at a leader's first assessment of a Service. */
  readonly history: HealthHistory | undefined;
  readonly now: number;
  /** When the read of the balancer began. */
  readonly readAt: number;
}

/** No check that Hetzner allows takes this long to reach a result, so an older change is forgotten. */
const LONGEST_CHECK_SECONDS = 660;

/** Serves one assessment. */
export class HealthTracker {
  /** Whether a target, a check, a pod or a Node has changed since the last assessment. */
  hasChanged = false;
  readonly #clock: HealthClock;
  readonly #distrustsFirst: boolean;
  readonly #before: Readonly<Record<string, Reading>>;
  readonly #readings: Record<string, Reading> = {};
  readonly #changes = new Map<string, { check: Change | undefined; pod: Change | undefined }>();

  /** `distrustsFirst` says that the last leader has left a change whose result it had not seen. */
  constructor(clock: HealthClock, distrustsFirst: boolean) {
    this.#clock = clock;
    this.#distrustsFirst = distrustsFirst;
    this.#before = JSON.parse(clock.history?.readings ?? '{}');
  }

  get history(): HealthHistory {
    const { history, now } = this.#clock;
    const readings = JSON.stringify(this.#readings);
    // An equal text is not stored, since replacing every Service's at each resync would fill the heap with garbage.
    const kept = readings === history?.readings ? history.readings : readings;
    return { startedAt: history?.startedAt ?? now, readings: kept, changes: this.#changes };
  }

  /** `id` names the listener, the target and the route to it. */
  trust(id: string, reading: Reading, trustedAfter: number): Trust {
    const { history, now, readAt } = this.#clock;
    const [, status, pod, isNotReady, timeout] = reading;
    this.#readings[id] = reading;
    const before = history || this.#distrustsFirst ? this.#before[id] : reading;
    const [oldCheck, oldStatus, oldPod = 'unknown', wasNotReady, oldTimeout = 0] = before ?? [];
    const isRecent = (change: Change | undefined, seconds: number = trustedAfter): change is Change =>
      change !== undefined && readAt - change.at < seconds;
    let { check, pod: podChange } = history?.changes.get(id) ?? {};

    // A status that turns unknown has been reset by Hetzner.
    const isNewCheck = oldCheck !== reading[0] || (status === 'unknown' && oldStatus !== 'unknown');
    const isNewPod = (oldPod !== 'unknown' && oldPod !== pod) || (wasNotReady === true && !isNotReady);
    if (isNewCheck) check = { at: now, isShown: false, overlaps: !history || (isRecent(check) && !check.isShown) };
    // A shorter timeout may fail a slow target, so the check needs its time again. Until then the status counts.
    else if (timeout < oldTimeout) check = { at: now, isShown: !isRecent(check) || check.isShown };
    if (isNewPod) podChange = { at: now, isShown: false };
    this.hasChanged ||= isNewCheck || isNewPod;

    const isNewStatus = before ? status !== 'unknown' && status !== oldStatus : status === 'unhealthy';
    if (check && isNewStatus && !(check.overlaps && status === 'unhealthy')) check = { ...check, isShown: true };
    // Either status is right for a pod that is terminating and still serves.
    const fitsPod = pod === 'none' ? status === 'unhealthy' : pod !== 'ready' || status === 'healthy';
    if (fitsPod || !isRecent(podChange)) podChange = undefined;
    if (!isRecent(check, LONGEST_CHECK_SECONDS)) check = undefined;
    if (check || podChange) this.#changes.set(id, { check, pod: podChange });

    const age = readAt - (check?.at ?? history?.startedAt ?? now);
    const isAwaited = podChange !== undefined || (isRecent(check) && !check.isShown);
    const outdated = podChange && pod === 'none' ? 'pod-gone' : isAwaited ? 'awaited' : undefined;
    return { age, isSettled: age >= trustedAfter, isInherited: check === undefined, outdated };
  }
}
