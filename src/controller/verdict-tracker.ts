import { type PortVerdicts, timeOutSeconds, type Verdict, whatIsChecked } from '../core/health/assess.ts';
import type { OutdatedVerdicts } from '../core/health/diagnose.ts';

/** A verdict as it was last read. */
interface Sighting extends Pick<Verdict, 'status' | 'pod'> {
  readonly check: string;
}

/** Each time says by when a verdict must show a change that it does not show yet. */
interface Deadlines extends Pick<Verdict, 'pod'> {
  readonly checkShowsBy: number | undefined;
  readonly podShowsBy: number | undefined;
}

/** Each listener's check, with its verdicts. */
type PackedSightings = [check: string, verdicts: [id: string, status: string, pod: Verdict['pod']][]][];

/**
 * Finds the verdicts of one Service that may date from before a change. Hetzner may keep a target's verdict when its
 * check changes, may show a new target as healthy at first, and needs several checks to notice a pod come or go.
 * It reads no clock: each call passes the time in milliseconds.
 */
export class VerdictTracker {
  readonly #secondMs: number;
  /**
   * The last verdicts, or undefined while the next are to be trusted. A large cluster has tens of thousands, and as JSON
   * they take a third of the memory.
   */
  #sightings: string | undefined;
  /** Holds only the verdicts that are outdated, by ID. */
  #deadlines = new Map<string, Deadlines>();

  /** `trustsFirst` says that the first verdicts follow no change. `secondMs` is the length of a check's second. */
  constructor(trustsFirst: boolean, secondMs: number) {
    this.#sightings = trustsFirst ? undefined : pack([]);
    this.#secondMs = secondMs;
  }

  get outdated(): OutdatedVerdicts {
    const outdated = new Map<string, 'pod-gone' | 'awaited'>();
    for (const [id, { pod, podShowsBy }] of this.#deadlines) {
      outdated.set(id, podShowsBy !== undefined && pod === 'none' ? 'pod-gone' : 'awaited');
    }
    return outdated;
  }

  /** Takes the verdicts that were read at `readAt`. Returns whether a target, a check or a pod has changed. */
  update(ports: readonly PortVerdicts[], readAt: number, now: number): boolean {
    const packed = pack(ports);
    const sightings = unpack(this.#sightings ?? packed);
    const deadlines = new Map<string, Deadlines>();
    const unlessPast = (time: number | undefined): number | undefined =>
      time !== undefined && readAt < time ? time : undefined;
    let hasChanged = false;
    for (const { listener, verdicts } of ports) {
      const check = whatIsChecked(listener);
      const showsBy = now + timeOutSeconds(listener.health_check) * this.#secondMs;
      for (const verdict of verdicts) {
        const { id, pod } = verdict;
        const before = sightings.get(id);
        const due = this.#deadlines.get(id);
        const isNewCheck = before?.check !== check;
        const isNewPod = before !== undefined && ![pod, 'unknown'].includes(before.pod);
        hasChanged ||= isNewCheck || isNewPod;
        const checkShowsBy = showsCheck(verdict, before)
          ? undefined
          : unlessPast(isNewCheck ? showsBy : due?.checkShowsBy);
        const podShowsBy = showsPod(verdict) ? undefined : unlessPast(isNewPod ? showsBy : due?.podShowsBy);
        if ((checkShowsBy ?? podShowsBy) !== undefined) deadlines.set(id, { pod, checkShowsBy, podShowsBy });
      }
    }
    // An equal text is not stored, since replacing every Service's at each resync would fill the heap with garbage.
    if (packed !== this.#sightings) this.#sightings = packed;
    this.#deadlines = deadlines;
    return hasChanged;
  }
}

function pack(ports: readonly PortVerdicts[]): string {
  const packed: PackedSightings = ports.map(({ listener, verdicts }) => [
    whatIsChecked(listener),
    verdicts.map(({ id, status, pod }) => [id, status, pod]),
  ]);
  return JSON.stringify(packed);
}

/** Returns the sightings by the IDs of their verdicts. */
function unpack(text: string): Map<string, Sighting> {
  const packed: PackedSightings = JSON.parse(text);
  return new Map(
    packed.flatMap(([check, verdicts]) => verdicts.map(([id, status, pod]) => [id, { check, status, pod }])),
  );
}

/** A verdict that differs from the last one comes from the current check. A new target's first failure does too. */
function showsCheck({ status }: Verdict, before: Sighting | undefined): boolean {
  return before ? status !== 'unknown' && status !== before.status : status === 'unhealthy';
}

/** Either verdict is right for a pod that is terminating and still serves. */
function showsPod({ status, pod }: Verdict): boolean {
  if (pod === 'none') return status === 'unhealthy';
  return pod !== 'ready' || status === 'healthy';
}
