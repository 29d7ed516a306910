import { expect, test } from 'vitest';
import { TokenBucket } from '../../../src/runtime/token-bucket.ts';

test('a bucket starts full, refills one token at a time, and never holds more than its burst', () => {
  const bucket = new TokenBucket({ burst: 2, refillMs: 1024 });
  const takeAt = (...times) => times.map((now) => bucket.take(now));
  expect(takeAt(0, 0, 0)).toEqual([true, true, false]);
  expect(takeAt(1023, 1024, 1024)).toEqual([false, true, false]);
  expect(takeAt(99_000, 99_000, 99_000)).toEqual([true, true, false]);
});

test('a forced take empties the bucket and leaves no debt', () => {
  const bucket = new TokenBucket({ burst: 1, refillMs: 1000 });
  expect(bucket.nextTokenAt(0)).toBe(0);
  bucket.forceTake(0);
  expect(bucket.nextTokenAt(500)).toBe(1000);
  bucket.forceTake(500);
  bucket.forceTake(500);
  expect(bucket.nextTokenAt(500)).toBe(1500);
});
