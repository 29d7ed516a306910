import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { run } from '../../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import { findTool } from '../../../dev/sandbox/tools.ts';

const WORKFLOWS = '.github/workflows';
const RELEASE = join(PROJECT_ROOT, 'scripts/release.sh');
const CLEAN = { code: 0, stdout: '', stderr: '' };
const read = (path) => readFileSync(join(PROJECT_ROOT, path), 'utf8');

let actionlint: string;
beforeAll(async () => {
  actionlint = await findTool('actionlint');
});

test.each(readdirSync(join(PROJECT_ROOT, WORKFLOWS)))('the workflow %s passes actionlint', async (name) => {
  expect(await run(actionlint, [join(WORKFLOWS, name)], { cwd: PROJECT_ROOT })).toEqual(CLEAN);
});

/** actionlint reads an action's metadata only where a workflow uses it, and its steps only as those of a workflow. */
function lintAction(text) {
  const { inputs, runs } = parse(text);
  const folder = temporaryFolder('action');
  for (const path of ['.git', WORKFLOWS]) mkdirSync(join(folder, path), { recursive: true });
  writeFileSync(join(folder, 'action.yml'), text);
  const declared = Object.fromEntries(Object.keys(inputs).map((name) => [name, { type: 'string' }]));
  const steps = [{ uses: './' }, ...runs.steps];
  const workflow = { on: { workflow_call: { inputs: declared } }, jobs: { job: { 'runs-on': 'ubuntu-24.04', steps } } };
  writeFileSync(join(folder, WORKFLOWS, 'action.yaml'), stringify(workflow));
  return run(actionlint, [], { cwd: folder });
}

test('action.yml passes actionlint, which would notice a wrong runner or input', async () => {
  const action = read('action.yml');
  expect(await lintAction(action)).toEqual(CLEAN);
  expect((await lintAction(action.replace('using: composite', 'using: shell'))).stdout).toContain('"shell"');
  expect((await lintAction(action.replace('inputs.strict', 'inputs.strickt'))).stdout).toContain('"strickt"');
});

test('the release workflow runs every step of the script, and first the one that publishes nothing', async () => {
  const { code, stderr } = await run(RELEASE, []);
  const stepsIn = (text, pattern) => [...text.matchAll(pattern)].map(([, step]) => step);
  const steps = stepsIn(stderr, /^ {2}(\w+) /gm);
  expect([code, steps[0]]).toEqual([2, 'package']);
  expect(stepsIn(read(`${WORKFLOWS}/release.yaml`), /scripts\/release\.sh (\w+)/g)).toEqual(steps);
});

test("a tag that is not the package's version stops a release", async () => {
  const env = { PATH: process.env.PATH, TAG: 'v999.0.0', IMAGE: '127.0.0.1:2/warden', OUT: temporaryFolder('release') };
  const { code, stderr } = await run(RELEASE, ['package'], { env });
  expect([code, readdirSync(env.OUT)]).toEqual([1, []]);
  expect(stderr).toContain('The tag is v999.0.0, but package.json says');
});
