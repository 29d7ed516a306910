import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { ServiceState } from '../../../src/controller/service-state.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { service, snapshot } from '../core/plan/snapshot.ts';

const STEP = { kind: 'change-algorithm', before: 'round_robin', after: 'least_connections' };
const CONVERSION = { kind: 'convert-target', node: 'worker-1' };

let state: ServiceState;
beforeEach(() => {
  vi.useFakeTimers({ toFake: ['performance'] });
  state = new ServiceState(TIMINGS.controller);
});
afterEach(() => vi.useRealTimers());

const observedAt = (startedAt) => state.observe(service('web'), snapshot([], []), { startedAt, listedAt: 0 }, {});
const rejectedNow = () => [...observedAt(performance.now()).rejections.values()];

/** Rejects the step each time that it comes due, and returns the seconds for which it was left out each time. */
function secondsHeldBack(step, interruptedTraffic, times) {
  return Array.from({ length: times }, () => {
    const startedAt = performance.now();
    state.reject({ step, message: 'no', interruptedTraffic });
    expect(rejectedNow()).toEqual(['no']);
    const delayMs = state.nextDelayMs(startedAt, {});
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
  state.reject({ step: CONVERSION, message: 'conversion', interruptedTraffic: true });
  state.reject({ step: STEP, message: 'algorithm', interruptedTraffic: false });
  state.resetConversions();
  expect(rejectedNow()).toEqual(['algorithm']);
});

test('a failed certificate is due again 30 minutes after the last attempt', () => {
  const isDueIn = (minutes) => observedAt(performance.now() + minutes * 60_000).retriesCertificates;
  vi.advanceTimersByTime(3_600_000);
  state.noteWrites({}, { applied: [{ kind: 'retry-certificate' }], rejected: [] });
  expect([isDueIn(29), isDueIn(30)]).toEqual([false, true]);
});

test('a status that keeps being overwritten is repaired ever later, until it has been left alone for two minutes', () => {
  const delays = Array.from({ length: 7 }, () => {
    state.noteStatusOnlyWrite();
    return state.statusConflictDelayMs / 1000;
  });
  expect(delays).toEqual([2, 4, 8, 16, 32, 60, 60]);
  vi.advanceTimersByTime(120_000);
  expect(state.statusConflictDelayMs).toBe(1000);
});

test('a Service that has spent its share, however far, has a request again within two minutes', () => {
  state.spend([], 79);
  expect(state.hasSpent('all')).toBe(false);
  state.spend([], 1000);
  expect(state.hasSpent('all')).toBe(true);
  const delayMs = state.nextDelayMs(performance.now(), { postponed: [STEP] });
  expect(delayMs).toBeLessThan(120_000);
  vi.advanceTimersByTime(delayMs);
  expect(state.hasSpent('all')).toBe(false);
});
