import { getEventListeners } from 'node:events';
import { expect, onTestFinished, test, vi } from 'vitest';
import { onAbort, pause, raceAbort, sleepUntil, withDeadline } from '../../../src/runtime/abort.ts';

const NEVER = new Promise(() => {});
const HOUR_MS = 3_600_000;
const timeoutError = () => new Error('too late');

test('onAbort calls its listener on abort, at once after an abort, and not after unsubscribing', () => {
  const stop = new AbortController();
  const calls = [];
  onAbort(stop.signal, () => calls.push('before'));
  onAbort(stop.signal, () => calls.push('unsubscribed'))();
  stop.abort();
  onAbort(stop.signal, () => calls.push('after'));
  expect(calls).toEqual(['before', 'after']);
});

test("on abort, pause resolves and the other waits reject with the signal's reason", async () => {
  const stop = new AbortController();
  const { signal } = stop;
  const waits = Promise.allSettled([
    pause(HOUR_MS, signal),
    sleepUntil(performance.now() + HOUR_MS, signal),
    raceAbort(NEVER, signal),
    withDeadline({ timeoutMs: HOUR_MS, timeoutError, signal }, () => NEVER),
  ]);
  stop.abort('stopped');
  expect((await waits).map(({ reason }) => reason)).toEqual([undefined, 'stopped', 'stopped', 'stopped']);
});

test('a wait that has ended leaves no listener on the signal', async () => {
  const { signal } = new AbortController();
  await raceAbort(Promise.resolve(), signal);
  await withDeadline({ timeoutMs: HOUR_MS, timeoutError, signal }, async () => {});
  await pause(1, signal);
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

test('a deadline counts from its last restart, and also ends work that ignores its signal', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const work = {};
  const result = withDeadline({ timeoutMs: 100, timeoutError }, (signal, restart) => {
    Object.assign(work, { signal, restart });
    return NEVER;
  });
  vi.advanceTimersByTime(99);
  work.restart();
  vi.advanceTimersByTime(99);
  expect(work.signal.aborted).toBe(false);
  vi.advanceTimersByTime(1);
  await expect(result).rejects.toThrow('too late');
});
