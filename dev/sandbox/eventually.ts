import { setTimeout as sleep } from 'node:timers/promises';

export interface EventuallyOptions {
  timeoutMs?: number;
  /** By default the pause between attempts grows with the time waited, so that a long wait costs little CPU. */
  intervalMs?: number;
  /** Ends the wait early, with the signal's reason. */
  signal?: AbortSignal;
}

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

const SHORTEST_PAUSE_MS = 30;
const LONGEST_PAUSE_MS = 250;

/**
 * Repeats `check` until it returns a truthy value without throwing, and gives that value. A matcher's result is truthy,
 * so `() => expect(a).toBe(b)` is a valid check. At the deadline the last failure is thrown, with its diff.
 */
export async function eventually<T>(
  check: () => T | Promise<T>,
  { timeoutMs = 60_000, intervalMs, signal }: EventuallyOptions = {},
): Promise<Truthy<T>> {
  const startedAt = Date.now();
  const waitedMs = (): number => Date.now() - startedAt;
  for (;;) {
    signal?.throwIfAborted();
    try {
      const result = await check();
      if (result) return result as Truthy<T>;
      throw new Error(`Still ${result === '' ? 'empty' : result} after ${timeoutMs} ms: ${check}`);
    } catch (failure) {
      if (waitedMs() >= timeoutMs) throw failure;
    }
    await sleep(intervalMs ?? Math.min(SHORTEST_PAUSE_MS + waitedMs() / 5, LONGEST_PAUSE_MS));
  }
}

/** Repeats a block of assertions, which returns nothing, until none of them throws. */
export async function eventuallyPasses(assertions: () => unknown, options?: EventuallyOptions): Promise<void> {
  await eventually(async () => {
    await assertions();
    return true;
  }, options);
}
