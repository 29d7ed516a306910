import { afterAll, test } from 'vitest';
import { expectInvariantsHold, type Script, type Suite } from './script.ts';

/** SEEDS=7,100-300 runs those seeds, and prints what took effect in them. */
const SEEDS = (process.env.SEEDS ?? '1-100').split(',').flatMap((range) => {
  const [first, last = first] = range.split('-').map(Number);
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
});

/** Defines a test for each seed that belongs to the suite, and one for each regression. */
export function testSuite(suite: Suite, isOwn: (seed: number) => boolean, regressions: Record<string, Script>) {
  const counts: Record<string, number> = {};
  let seconds = 0;

  test.each(SEEDS.filter(isOwn))('no invariant is broken by seed %i', async (seed) => {
    const result = await expectInvariantsHold(suite, suite.scriptFor(seed));
    seconds += result.seconds;
    for (const kind of result.changes) counts[kind] = (counts[kind] ?? 0) + 1;
  });

  test.each(Object.entries(regressions))('no invariant is broken by %s', (_, script) =>
    expectInvariantsHold(suite, script),
  );

  afterAll(() => {
    const hours = (seconds / 3600).toFixed(1);
    if (process.env.SEEDS) process.stdout.write(`\nIn ${hours} hours of cluster time: ${JSON.stringify(counts)}\n`);
  });
}
