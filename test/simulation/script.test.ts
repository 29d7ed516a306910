import { expect, test } from 'vitest';
import { OWNERSHIP } from './ownership/suite.ts';
import { run, type Suite, shrink } from './script.ts';
import { TRAFFIC } from './traffic/suite.ts';

test.each([
  ['traffic', TRAFFIC],
  ['ownership', OWNERSHIP],
])('a %s script replays exactly', async (_, suite) => {
  const script = suite.scriptFor(12);
  const [first, second] = [await run(suite, script), await run(suite, script)];
  expect(first.timeline.split('\n').length).toBeGreaterThan(30);
  expect(second).toEqual(first);
});

test('a failing script shrinks to the steps that break the same invariant', async () => {
  const suite = {
    async play({ steps }) {
      const kinds = steps.map(({ kind }) => kind).join('');
      if (/c.*h/.test(kinds)) throw new Error(`wanted: ${kinds}`);
      if (kinds.endsWith('a')) throw new Error('another invariant');
    },
  } as Suite;
  const script = { seed: 1, setUp: {}, steps: [...'abcdefghij'].map((kind) => ({ kind })) };
  const { steps } = await shrink(suite, script, (await run(suite, script)).error);
  expect(steps).toEqual([{ kind: 'c' }, { kind: 'h' }]);
});
