import { expect, test } from 'vitest';
import { trendOf } from '../../../../dev/soak/memory.ts';

const samples = (valueAt) => Array.from({ length: 120 }, (_, at) => valueAt(at));

test.each([
  ['a steady leak', (at) => 30 + at / 10, true],
  ['a leak under noise', (at) => 30 + at / 10 + (at % 3) * 4, true],
  ['a warm-up that levels off', (at) => 20 + Math.min(at, 40) / 2, false],
  ['one step up', (at) => (at < 100 ? 30 : 40), false],
  ['short peaks', (at) => (at % 7 === 0 ? 30 + at : 30), false],
])('the soak judges %s', (_, valueAt, keepsGrowing) => {
  expect(trendOf(samples(valueAt)).keepsGrowing).toBe(keepsGrowing);
});

test('the soak does not judge memory by a few samples', () => {
  expect(trendOf([10, 20, 30, 40, 50, 60, 70, 80])).toBeUndefined();
});
