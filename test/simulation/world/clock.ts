// Virtual time for this whole process: timers, both clocks and every source of randomness.
import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';

const EPOCH = Date.parse('2027-01-01T00:00:00Z');
const realImmediate = setImmediate;
const RealDate = Date;

interface Due {
  at: number;
  order: number;
  run?: () => void;
}

const isBefore = (a: Due, b: Due) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Runs `work` on a clock that jumps to the next timer whenever nothing else can run. `work` must do no real I/O. */
export async function onVirtualTime<T>(seed: number, work: () => Promise<T>): Promise<T> {
  /** Sorted, with the next timer last. */
  const queue: Due[] = [];
  let now = 0;
  let order = 0;

  function schedule(delayMs: number, run: () => void): Due {
    const due = { at: now + delayMs, order: order++, run };
    let [low, high] = [0, queue.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (isBefore(due, queue[middle])) low = middle + 1;
      else high = middle;
    }
    queue.splice(low, 0, due);
    return due;
  }

  class Timer {
    due: Due;
    constructor(
      readonly delayMs: number,
      readonly run: () => void,
    ) {
      this.due = schedule(delayMs, run);
    }
    ref = () => this;
    unref = () => this;
    refresh() {
      clear(this);
      this.due = schedule(this.delayMs, this.run);
    }
  }
  const clear = (timer?: Timer) => timer?.due && Object.assign(timer.due, { run: undefined });
  const start = (run, delayMs = 0, ...values) => new Timer(Math.max(1, delayMs), () => run(...values));
  const sleep = (delayMs, value, { signal }: { signal?: AbortSignal } = {}) =>
    new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const onAbort = () => clear(timer) && reject(signal.reason);
      const timer = start(() => resolve(value) ?? signal?.removeEventListener('abort', onAbort), delayMs);
      signal?.addEventListener('abort', onAbort, { once: true });
    });

  const random = randomFrom(seed);
  const restores = [
    replace(globalThis, {
      setTimeout: start,
      setImmediate: (run) => new Timer(0, run),
      clearTimeout: clear,
      clearImmediate: clear,
      Date: class extends RealDate {
        constructor(time = EPOCH + now) {
          super(time);
        }
        static now = () => Math.floor(EPOCH + now);
      },
    }),
    replace(timers, { setTimeout: sleep, setImmediate: () => new Promise((resolve) => schedule(0, resolve)) }),
    replace(performance, { now: () => now }),
    replace(Math, { random }),
    replace(crypto, { randomBytes: (length) => Buffer.from(Array.from({ length }, () => random() * 256)) }),
    replace(AbortSignal, {
      timeout(delayMs) {
        const controller = new AbortController();
        start(() => controller.abort(new DOMException('The time is up', 'TimeoutError')), delayMs);
        return controller.signal;
      },
    }),
  ];
  syncBuiltinESMExports();
  try {
    return await new Promise<T>((resolve, reject) => {
      let isDone = false;
      // Each timer gets a turn of the real event loop, so every promise that it settles runs before the next.
      function next() {
        if (isDone) return;
        while (queue.length > 0 && !queue.at(-1).run) queue.pop();
        const due = queue.pop();
        if (!due) return reject(new Error('The simulation waits, and no timer is left'));
        now = due.at;
        try {
          due.run();
        } catch (error) {
          return reject(error);
        }
        realImmediate(next);
      }
      work()
        .then(resolve, reject)
        .finally(() => (isDone = true));
      realImmediate(next);
    });
  } finally {
    for (const restore of restores) restore();
    syncBuiltinESMExports();
  }
}

/** Sets properties of an object. Gives a function that puts the old ones back. */
export function replace(object: object, values: object): () => void {
  const old = Object.fromEntries(Object.keys(values).map((key) => [key, object[key]]));
  Object.assign(object, values);
  return () => void Object.assign(object, old);
}

function randomFrom(seed: number): () => number {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    const mixed = Math.imul(state ^ (state >>> 15), state | 1);
    return ((mixed ^ (mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61))) >>> 0) / 2 ** 32;
  };
}

export const sleep = (seconds: number) => new Promise<void>((resolve) => setTimeout(resolve, seconds * 1000));
/** The seconds since the simulation began. */
export const now = () => performance.now() / 1000;

/** Calls `tick` at this interval, until it returns false. */
export function every(seconds: number, tick: () => unknown) {
  setTimeout(() => tick() === false || every(seconds, tick), seconds * 1000);
}
