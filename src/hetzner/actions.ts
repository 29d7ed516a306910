import { keepLast } from '../core/keep-last.ts';
import { errorMessage, shorten } from '../core/text.ts';
import { onAbort } from '../runtime/abort.ts';
import { HetznerError, hasCode, invalidResponse } from './errors.ts';
import { PRIORITY, type Priority, RequestGroup } from './rate-limit.ts';
import type { CloudApi } from './requests.ts';

interface Action {
  readonly id: number;
  readonly status: string;
  readonly error?: { readonly code?: string; readonly message?: string } | null;
}

/** `vanished`: Hetzner no longer knows the action, as may happen once its resource is deleted. */
type ActionResult = 'succeeded' | 'vanished';

interface Waiter {
  readonly id: number;
  readonly what: string;
  readonly priority: Priority;
  readonly startedAt: number;
  dueAt: number;
  lastFailure?: unknown;
  readonly resolve: (result: ActionResult) => void;
  readonly reject: (error: unknown) => void;
}

interface Poll {
  readonly stop: AbortController;
  readonly group: RequestGroup;
}

const IDS_PER_POLL = 25;
// Every poll asks about all running actions, so an action may be polled before it is due. An early poll counts as the
// action's next scheduled poll if this share of the time from the action's start to that poll has passed.
const NEARLY_DUE = 0.6;

/**
 * Polls all running actions together, since polling each separately would use up the rate limit faster than it refills.
 */
export class ActionPoller {
  readonly #api: CloudApi;
  readonly #waiters = new Set<Waiter>();
  #timer: NodeJS.Timeout | undefined;
  #polling: Poll | undefined;
  #lastPollAt = Number.NEGATIVE_INFINITY;

  constructor(api: CloudApi) {
    this.#api = api;
  }

  /** Waits for the `action` in a write's reply. Rejects if the action fails, or if its result is not known in time. */
  async wait(
    what: string,
    action: unknown,
    signal: AbortSignal,
    priority: Priority = PRIORITY.change,
  ): Promise<ActionResult> {
    if (!isAction(action)) throw invalidResponse(what, 'the reply has no action');
    if (action.status === 'success') return 'succeeded';
    if (action.status === 'error') throw actionError(what, action);
    signal.throwIfAborted();

    const { actionMs } = this.#api.timings;
    return new Promise((resolve, reject) => {
      const withCleanup =
        <T>(settle: (value: T) => void) =>
        (value: T): void => {
          clearTimeout(deadline);
          unsubscribe();
          this.#waiters.delete(waiter);
          this.#schedule();
          settle(value);
        };
      const startedAt = performance.now();
      const waiter: Waiter = {
        id: action.id,
        what,
        priority,
        startedAt,
        dueAt: this.#nextDue(startedAt, startedAt),
        resolve: withCleanup(resolve),
        reject: withCleanup(reject),
      };
      const unsubscribe = onAbort(signal, () => waiter.reject(signal.reason));
      const deadline = setTimeout(() => waiter.reject(timeoutError(waiter, actionMs)), actionMs);
      this.#waiters.add(waiter);
      this.#polling?.group.raise(priority);
      this.#schedule();
    });
  }

  #nextDue(startedAt: number, now: number): number {
    const { pollAtMs, pollEveryMs } = this.#api.timings;
    const offset = pollAtMs.find((at) => now - startedAt < at * NEARLY_DUE);
    return offset === undefined ? now + pollEveryMs : startedAt + offset;
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    if (this.#waiters.size === 0) this.#polling?.stop.abort();
    if (this.#waiters.size === 0 || this.#polling) return;
    const due = Math.min(...Array.from(this.#waiters, (waiter) => waiter.dueAt));
    const requests = Math.ceil(this.#waiters.size / IDS_PER_POLL);
    const earliest = this.#lastPollAt + requests * (this.#api.timings.pollAtMs[0] ?? 0);
    this.#timer = setTimeout(() => void this.#pollAll(), Math.max(0, Math.max(due, earliest) - performance.now()));
  }

  async #pollAll(): Promise<void> {
    const poll = { stop: new AbortController(), group: new RequestGroup(PRIORITY.drift) };
    this.#polling = poll;
    for (const { priority } of this.#waiters) poll.group.raise(priority);
    // The actions are chosen as the first request is sent, since more may start while it waits for the request budget.
    let unasked: Waiter[] | undefined;
    const nextBatch = (): Waiter[] => {
      unasked ??= this.#startPoll();
      return unasked.splice(0, IDS_PER_POLL);
    };
    do await this.#poll(nextBatch, poll);
    while (unasked?.length);
    this.#polling = undefined;
    this.#schedule();
  }

  /** Returns the actions to ask about, the most urgent first. */
  #startPoll(): Waiter[] {
    this.#lastPollAt = performance.now();
    for (const waiter of this.#waiters) waiter.dueAt = this.#nextDue(waiter.startedAt, this.#lastPollAt);
    return [...this.#waiters].sort((a, b) => a.priority - b.priority);
  }

  async #poll(choose: () => readonly Waiter[], poll: Poll): Promise<void> {
    const path = '/actions';
    const batchOf = keepLast(choose);
    const query = (): string => Array.from(batchOf(), ({ id }) => `id=${id}`).join('&');
    try {
      const { actions } = await this.#api.readOnce(path, poll.stop.signal, poll.group, query);
      if (!Array.isArray(actions) || !actions.every(isAction)) {
        throw invalidResponse(this.#api.describe('GET', path), 'the reply has no "actions" list');
      }
      for (const waiter of batchOf()) {
        const action = actions.find(({ id }) => id === waiter.id);
        waiter.lastFailure = undefined;
        if (!action) waiter.resolve('vanished');
        else if (action.status === 'success') waiter.resolve('succeeded');
        else if (action.status === 'error') waiter.reject(actionError(waiter.what, action));
      }
    } catch (error) {
      const batch = batchOf();
      for (const waiter of batch) {
        waiter.lastFailure = error;
        if (hasCode(error, 'not_found')) {
          // One unknown ID may have failed the whole request, so each action is polled separately.
          if (batch.length > 1) await this.#poll(() => [waiter], poll);
          else waiter.resolve('vanished');
        } else if (error instanceof HetznerError && error.kind !== 'transient') {
          const message = `${waiter.what}: the end of action ${waiter.id} is unknown. ${error.message}`;
          waiter.reject(new HetznerError(message, { ...error, kind: 'transient' }));
        }
      }
    }
  }
}

function isAction(value: unknown): value is Action {
  const action = value as Partial<Action> | null | undefined;
  return Number.isSafeInteger(action?.id) && typeof action?.status === 'string';
}

function actionError(what: string, action: Action): HetznerError {
  const code = String(action.error?.code || 'action_failed');
  const reason = shorten(String(action.error?.message || 'no reason given'), 300);
  return new HetznerError(`${what}: action ${action.id} failed: ${reason} (${code})`, { code, kind: 'refused' });
}

function timeoutError({ what, id, lastFailure }: Waiter, actionMs: number): HetznerError {
  const cause = lastFailure ? `. ${errorMessage(lastFailure)}` : '';
  const message = `${what}: action ${id} did not end within ${actionMs / 1000} s${cause}`;
  return new HetznerError(message, { code: 'timeout', kind: 'transient' });
}
