import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { outputOf, run as runProgram } from '../sandbox/processes.ts';
import { PRODUCT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { interleave, type Result, type Run } from './results.ts';
import { ingressService } from './samples.ts';

const STARTS_A_ROUND = 5;

export async function lint(run: Run): Promise<Result[]> {
  const file = join(temporaryFolder('lint'), 'service.yaml');
  writeFileSync(file, stringify(ingressService('web'), { aliasDuplicateObjects: false }));
  const contenders = { ours: [PRODUCT, 'lint', file], empty: ['-e', '0'] };
  const { ours, empty } = await interleave(run.rounds * STARTS_A_ROUND, contenders, async (args) => {
    const start = performance.now();
    outputOf(await runProgram(run.node, args, { env: {} }));
    return performance.now() - start;
  });
  const beside = { name: '`node -e 0`', figures: empty };
  return [{ measure: '`lint` of one file, whole process', unit: 'ms', ours, beside, goal: { atMost: 4 } }];
}
