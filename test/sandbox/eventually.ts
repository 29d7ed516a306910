import { setTimeout as sleep } from 'node:timers/promises';

export interface EventuallyOptions {
  timeoutMs?: number;
  intervalMs?: number;
  /** Ends the wait early, with the signal's reason. */
  signal?: AbortSignal;
}

/**
 * Repeats `check` until it neither throws nor returns `false`, and gives its result.
 * At the deadline it throws the last failure, so an `expect` inside keeps its diff.
 */
export async function eventually<T>(
  check: () => T | Promise<T>,
  { timeoutMs = 60_000, intervalMs = 50, signal }: EventuallyOptions = {},
): Promise<Exclude<T, false>> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    signal?.throwIfAborted();
    try {
      const result = await check();
      if (result !== false) return result as Exclude<T, false>;
      throw new Error(`Still false after ${timeoutMs} ms: ${check}`);
    } catch (failure) {
      if (Date.now() >= deadline) throw failure;
    }
    await sleep(intervalMs);
  }
}

/** Repeats a block of assertions, which returns nothing, until none of them throws. */
export async function eventuallyPasses(assertions: () => unknown, options?: EventuallyOptions): Promise<void> {
  await eventually(async () => {
    await assertions();
    return true;
  }, options);
}
