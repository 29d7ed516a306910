import { afterAll, beforeAll, onTestFinished, test } from 'vitest';
import { type Cluster, startCluster } from '../../dev/sandbox/cluster.ts';
import { type ApiProxy, startApiProxy } from './model/api-proxy.ts';
import { REGRESSIONS } from './model/regressions.ts';
import { play, scriptFor, Tally } from './model/script.ts';
import { SUBJECTS } from './model/subjects.ts';
import { createWorld } from './model/world.ts';

// `npm run test:release` runs further seeds. MODEL_SEEDS=7,100-300 runs any, and prints what took effect in them.
const SEEDS = (process.env.MODEL_SEEDS ?? '1-4').split(',').flatMap((range) => {
  const [first, last = first] = range.split('-').map(Number);
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
});

const tally = new Tally();
let cluster: Cluster;
let apiProxy: ApiProxy;

beforeAll(async () => {
  cluster = await startCluster({ args: ['--audit-policy-file='] });
  apiProxy = await startApiProxy(cluster);
  await cluster.api('POST', '/api/v1/namespaces', { metadata: { name: 'tenant' } });
});
afterAll(async () => {
  if (process.env.MODEL_SEEDS) process.stdout.write(`\nIn the seeds that passed:\n${tally}\n`);
  await apiProxy?.stop();
  await cluster?.stop();
});

async function expectInvariantsHold(script, tally?: Tally) {
  const world = await createWorld(cluster, apiProxy, SUBJECTS);
  onTestFinished(world.stop);
  await world.start();
  await play(script, world, tally);
}

test.each(SEEDS)('no invariant is broken by random changes, accidents and faults (seed %i)', (seed) =>
  expectInvariantsHold(scriptFor(seed), tally),
);

test.each(Object.entries(REGRESSIONS))('no invariant is broken by %s', (_, script) => expectInvariantsHold(script));
