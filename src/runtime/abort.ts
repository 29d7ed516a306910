import { addAbortListener, setMaxListeners } from 'node:events';
import { setTimeout } from 'node:timers/promises';

/** Calls `listener` when the signal aborts, or at once if it has already aborted. Returns a function that unsubscribes. */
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
  await setTimeout(milliseconds, undefined, { signal }).catch(() => undefined);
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

/** Every loop and request shares one shutdown signal, and Node would report its eleventh listener as a leak. */
function allowManyListeners(signal: AbortSignal): void {
  setMaxListeners(0, signal);
}
