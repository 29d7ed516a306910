import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { CachedRead } from '../../../src/state/cached-read.ts';
import { recordingLog } from '../kube/recording-log.ts';

// Vitest's fake clock does not reach timers/promises, so its timer is put on the global one.
vi.mock('node:timers/promises', () => ({ setTimeout: (ms) => new Promise((resolve) => setTimeout(resolve, ms)) }));

const READ_MS = 100;
beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** Caches a source that answers each read with the value it had when that read started. */
function setUp() {
  const { log, lines } = recordingLog('trace');
  const source = { value: 'old', failing: false, starts: [] };
  const read = async () => {
    const { value, failing } = source;
    source.starts.push(performance.now());
    await new Promise((resolve) => setTimeout(resolve, READ_MS));
    if (failing) throw new Error('down');
    return value;
  };
  const cache = new CachedRead({ subject: 'The list', read, spacingMs: 1000, log });
  const ask = (signal) => cache.readAfter(performance.now(), signal).catch((error) => error.message);
  return { source, cache, ask, lines };
}

describe('CachedRead', () => {
  it('never answers from a read that began before the caller’s time, and spaces the one that does', async () => {
    const { source, cache, ask } = setUp();
    const first = ask();
    await vi.advanceTimersByTimeAsync(10);
    source.value = 'new';
    const answers = Promise.all([first, cache.readWithin(50), ask(), ask(), ask()]);
    await vi.runAllTimersAsync();
    expect(await answers).toEqual(['old', 'old', 'new', 'new', 'new']);
    expect(await cache.readWithin(READ_MS)).toBe('new');
    expect(source.starts.map((at) => at - source.starts[0])).toEqual([0, 1000]);
  });

  it('lets a caller give up without harming the others', async () => {
    const { ask } = setUp();
    const impatient = new AbortController();
    const answers = Promise.all([ask(impatient.signal), ask()]);
    await vi.advanceTimersByTimeAsync(10);
    impatient.abort(new Error('gave up'));
    await vi.runAllTimersAsync();
    expect(await answers).toEqual(['gave up', 'old']);
  });

  it('keeps the last value through an outage, asks ever less often, logs it once, and recovers', async () => {
    const { source, cache, ask, lines } = setUp();
    ask();
    await vi.advanceTimersByTimeAsync(2000);
    source.failing = true;
    const answers = [];
    for (let tick = 0; tick < 600; tick++) {
      answers.push(ask());
      await vi.advanceTimersByTimeAsync(100);
    }
    await vi.runAllTimersAsync();
    expect(new Set(await Promise.all(answers))).toEqual(new Set(['down']));
    expect(source.starts.length).toBeLessThan(15);
    expect([cache.current.value, cache.lastError.message, lines.length]).toEqual(['old', 'down', 1]);

    Object.assign(source, { failing: false, value: 'new' });
    await vi.advanceTimersByTimeAsync(10_000);
    const recovered = ask();
    await vi.runAllTimersAsync();
    expect([await recovered, cache.lastError]).toEqual(['new', undefined]);
  });
});
