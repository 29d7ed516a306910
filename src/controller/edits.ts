import { isDeepStrictEqual } from 'node:util';
import { keyOf } from '../core/annotations/table.ts';
import { DEFAULTED_ANNOTATION, IGNORE_LABEL } from '../core/api/names.ts';
import type { Service, StringMap } from '../core/api/service.ts';
import { outdatesVerdicts } from '../core/health/condition.ts';
import type { Step } from '../core/plan/steps/step.ts';
import { isKubernetesStep } from '../core/plan/steps/table.ts';
import type { EditTimings } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';

/** These annotations say which balancer is the Service's and who may share it, so a change to one never waits. */
const OWNERSHIP_KEYS = [keyOf('name'), keyOf('share-with'), DEFAULTED_ANNOTATION];
/** The controller writes this annotation itself, so a change to it is no edit. */
const ROLLBACK_KEY = keyOf('rollback');
/** A write, and two polls of its action. */
const REQUESTS_PER_WRITE = 3;
/** About this many reads of the balancers follow a write whose effect the health checks must confirm. */
const READS_PER_VERDICT = 10;
/** An edit goes ahead on credit once no other has followed it for this share of the time until the next token. */
const QUIET_SHARE = 0.1;

/**
 * Decides which version of one Service the controller works to. That is the latest, until the Service's edits have
 * used up their allowance of Hetzner requests. Further edits then wait and are applied together. Meanwhile the version
 * before them stays in effect, so its targets, health and rollbacks are followed without delay.
 */
export class EditCoalescer {
  readonly #allowance: TokenBucket;
  readonly #longestWaitMs: number;
  #inEffect: Service | undefined;
  #latest: Service | undefined;
  /** When the latest edit may take effect. */
  #dueAt = Number.NEGATIVE_INFINITY;
  #hasUnpaidEdit = false;

  constructor(timings: EditTimings) {
    this.#allowance = new TokenBucket(timings);
    this.#longestWaitMs = timings.longestWaitMs;
  }

  /** The time until the edits that wait take effect, or undefined if none waits. */
  waitAt(now: number): number | undefined {
    return this.#inEffect === this.#latest ? undefined : Math.max(0, this.#dueAt - now);
  }

  /**
   * Returns the version to plan for, which has the status and the resourceVersion of `latest`. A reconcile that has
   * begun to write finishes its version first, and says so with `isWriting`.
   */
  versionOf(latest: Service, now: number, isWriting: boolean = false): Service {
    if (this.#latest && isEdited(this.#latest, latest)) {
      const owedMs = this.#allowance.nextTokenAt(now) - now;
      this.#dueAt = now + Math.min(owedMs * QUIET_SHARE, this.#longestWaitMs);
    }
    this.#latest = latest;
    const earlier = this.#inEffect;
    const mayWait = earlier && isEdited(earlier, latest) && isDeepStrictEqual(standingOf(earlier), standingOf(latest));
    if (mayWait && (isWriting || now < this.#dueAt)) return withEditsOf(earlier, latest);
    this.acceptLatest();
    return latest;
  }

  acceptLatest(): void {
    if (this.#inEffect && this.#latest && isEdited(this.#inEffect, this.#latest)) this.#hasUnpaidEdit = true;
    this.#inEffect = this.#latest;
  }

  /** Charges for a reconcile, if it took up an edit. It read the balancers `reads` times, in `pages` requests each. */
  charge(applied: readonly Step[], reads: number, pages: number, now: number): void {
    if (!this.#hasUnpaidEdit) return;
    this.#hasUnpaidEdit = false;
    const writes = applied.filter((step) => !isKubernetesStep(step)).length;
    const laterReads = outdatesVerdicts(applied) ? READS_PER_VERDICT : 0;
    this.#allowance.spend(now, writes * REQUESTS_PER_WRITE + (reads + laterReads) * pages);
  }
}

function isEdited(before: Service, after: Service): boolean {
  return before !== after && !isDeepStrictEqual([before.spec, settingsOf(before)], [after.spec, settingsOf(after)]);
}

function settingsOf({ metadata }: Service): StringMap {
  const { [ROLLBACK_KEY]: _record, ...settings } = metadata.annotations ?? {};
  return settings;
}

/** The fields that decide whether the Service is managed, and which balancer is its own. */
function standingOf({ metadata, spec }: Service): unknown[] {
  const { uid, deletionTimestamp, labels, finalizers, annotations } = metadata;
  const ownership = OWNERSHIP_KEYS.map((key) => annotations?.[key]);
  return [uid, deletionTimestamp, labels?.[IGNORE_LABEL], finalizers, spec.type, spec.loadBalancerClass, ownership];
}

function withEditsOf(earlier: Service, latest: Service): Service {
  const record = latest.metadata.annotations?.[ROLLBACK_KEY];
  const annotations = { ...settingsOf(earlier), ...(record !== undefined && { [ROLLBACK_KEY]: record }) };
  return { ...latest, metadata: { ...latest.metadata, annotations }, spec: earlier.spec };
}
