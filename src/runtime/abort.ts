import { addAbortListener, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

interface Deadline {
  readonly timeoutMs: number;
  readonly timeoutError: () => Error;
  /** Ends the work before the deadline. */
  readonly signal: AbortSignal | undefined;
}

/**
 * Calls `listener` when the signal aborts, or at once if it has already aborted. Returns a function that unsubscribes.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  allowManyListeners(signal);
  const subscription = addAbortListener(signal, listener);
  return () => subscription[Symbol.dispose]();
}

/** Waits for the given time or until the signal aborts. It never rejects, so a loop's condition is its only exit. */
export async function pause(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  if (signal) allowManyListeners(signal);
  await sleep(milliseconds, undefined, { signal }).catch(() => undefined);
}

/** Pauses and then does the work, again and again until the signal aborts. */
export async function every(intervalMs: number, signal: AbortSignal, work: () => Promise<void>): Promise<void> {
  for (await pause(intervalMs, signal); !signal.aborted; await pause(intervalMs, signal)) await work();
}

/** Waits until `performance.now()` reaches `time`. Rejects with the signal's reason if it aborts before that. */
export async function sleepUntil(time: number, signal: AbortSignal | undefined): Promise<void> {
  // A single timer may fire slightly early.
  while (performance.now() < time) {
    signal?.throwIfAborted();
    await pause(Math.ceil(time - performance.now()), signal);
  }
}

/** Waits for `work`, but rejects with the signal's reason on abort. The work itself continues for its other callers. */
export function raceAbort<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    work.then(resolve, reject).finally(onAbort(signal, () => reject(signal?.reason)));
  });
}

/**
 * Runs `work` with a signal that aborts at the deadline, or when the caller's signal does. The result then rejects at
 * once, even if `work` ignores its signal. `work` can call `restart` to count the deadline from that moment.
 */
export async function withDeadline<T>(
  { timeoutMs, timeoutError, signal }: Deadline,
  work: (signal: AbortSignal, restart: () => void) => Promise<T>,
): Promise<T> {
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(timeoutError()), timeoutMs);
  const unsubscribe = onAbort(signal, () => limit.abort(signal?.reason));
  try {
    return await raceAbort(
      work(limit.signal, () => timer.refresh()),
      limit.signal,
    );
  } finally {
    clearTimeout(timer);
    unsubscribe();
  }
}

/** Every loop and request shares one shutdown signal, and Node would report its eleventh listener as a leak. */
function allowManyListeners(signal: AbortSignal): void {
  setMaxListeners(0, signal);
}
