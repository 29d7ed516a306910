import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { RetryState } from '../../../src/controller/retries.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';

const STEP = { kind: 'change-algorithm', before: 'round_robin', after: 'least_connections' };
const CONVERSION = { kind: 'convert-target', node: 'worker-1' };

let retries: RetryState;
beforeEach(() => {
  vi.useFakeTimers({ toFake: ['performance'] });
  retries = new RetryState(TIMINGS.controller);
});
afterEach(() => vi.useRealTimers());

const rejectedNow = () => [...retries.historyAt(performance.now()).rejections.values()];

/** Rejects the step each time that it comes due, and returns the seconds for which it was left out each time. */
function secondsHeldBack(step, interruptedTraffic, times) {
  return Array.from({ length: times }, () => {
    const startedAt = performance.now();
    retries.reject({ step, message: 'no', interruptedTraffic });
    expect(rejectedNow()).toEqual(['no']);
    const delayMs = retries.succeed(startedAt, false);
    vi.advanceTimersByTime(delayMs);
    expect(rejectedNow()).toEqual([]);
    return Math.floor(delayMs / 1000);
  });
}

test('a rejected step waits twice as long each time, up to five minutes', () => {
  expect(secondsHeldBack(STEP, false, 11)).toEqual([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
});

test('a step that interrupted traffic waits four times as long each time, from 15 s to six hours', () => {
  expect(secondsHeldBack(CONVERSION, true, 8)).toEqual([15, 60, 240, 960, 3840, 15_360, 21_600, 21_600]);
});

test('resetting the conversions leaves other rejections in force', () => {
  retries.reject({ step: CONVERSION, message: 'conversion', interruptedTraffic: true });
  retries.reject({ step: STEP, message: 'algorithm', interruptedTraffic: false });
  retries.resetConversions();
  expect(rejectedNow()).toEqual(['algorithm']);
});

test('a failed certificate is due again 30 minutes after the last attempt', () => {
  const isDueIn = (minutes) => retries.historyAt(performance.now() + minutes * 60_000).retriesCertificates;
  vi.advanceTimersByTime(3_600_000);
  retries.noteCertificateAttempt();
  expect([isDueIn(29), isDueIn(30)]).toEqual([false, true]);
});

test('a status that keeps being overwritten is repaired ever later, until it has been left alone for two minutes', () => {
  const delays = Array.from({ length: 7 }, () => {
    retries.noteStatusOnlyWrite();
    return retries.statusConflictDelayMs / 1000;
  });
  expect(delays).toEqual([2, 4, 8, 16, 32, 60, 60]);
  vi.advanceTimersByTime(120_000);
  expect(retries.statusConflictDelayMs).toBe(1000);
});
