import { targetKey } from '../core/api/targets.ts';
import type { RetryHistory } from '../core/plan/steps/builder.ts';
import type { Step } from '../core/plan/steps/step.ts';

/** No health check that Hetzner allows takes this long to reach a verdict. */
const LONGEST_CHECK_SECONDS = 660;

/** After one of these steps, the verdicts of targets that worked may be wrong or missing for a while. */
const CHANGES: readonly Step['kind'][] = ['update-listener', 'convert-target', 'attach-network'];

/**
 * When one Service's targets and health checks were last written, and when its pods came back. That tells the planner
 * what a verdict is worth.
 */
export class RecentWrites {
  readonly #secondMs: number;
  readonly #addedAt = new Map<string, number>();
  readonly #startedAt = performance.now();
  /** The last leader may just have made a change, so a new leader gives that change its full time again. */
  #changedAt = this.#startedAt;
  #hasPods: boolean | undefined;
  /** When the Service got a ready pod after it had lost its last. It is infinite until then. */
  #podsBackAt: number | undefined;

  constructor(secondMs: number) {
    this.#secondMs = secondMs;
  }

  /** Notes steps that have been sent. A step that failed may have been applied, so it counts too. */
  note(steps: readonly Step[]): void {
    const now = performance.now();
    for (const step of steps) {
      if (step.kind === 'add-target') this.#addedAt.set(targetKey(step.target), now);
      if (step.kind === 'convert-target') this.#addedAt.set(targetKey(step.after), now);
      if (CHANGES.includes(step.kind)) this.#changedAt = now;
    }
  }

  /** Notes whether the Service has a ready pod. */
  notePods(hasPods: boolean): void {
    if (this.#hasPods === !hasPods) this.#podsBackAt = hasPods ? performance.now() : Number.POSITIVE_INFINITY;
    this.#hasPods = hasPods;
  }

  /** Returns the ages of the writes at `readAt`, the time at which the balancers were read. */
  agesAt(
    readAt: number,
  ): Pick<RetryHistory, 'secondsSinceAdded' | 'secondsSinceStart' | 'secondsSinceChange' | 'secondsWithPods'> {
    const secondsSince = (time: number): number => (readAt - time) / this.#secondMs;
    for (const [key, time] of this.#addedAt) if (secondsSince(time) > LONGEST_CHECK_SECONDS) this.#addedAt.delete(key);
    return {
      secondsSinceAdded: new Map([...this.#addedAt].map(([key, time]) => [key, secondsSince(time)])),
      secondsSinceStart: secondsSince(this.#startedAt),
      secondsSinceChange: secondsSince(this.#changedAt),
      secondsWithPods: this.#podsBackAt === undefined ? undefined : Math.max(0, secondsSince(this.#podsBackAt)),
    };
  }
}
