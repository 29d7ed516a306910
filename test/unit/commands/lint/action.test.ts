import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { run } from '../../../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY } from '../../webhook/client.ts';
import { lint, manifest } from './command.ts';

const read = (file) => parse(readFileSync(join(PROJECT_ROOT, file), 'utf8'));
const ODD_NAMES = ['--strict', 'a $(touch made) `touch made` *.yaml'];

const cwd = temporaryFolder('lint-action');
for (const name of ODD_NAMES) writeFileSync(join(cwd, name), manifest(`${KEY}nope: x`));
writeFileSync(join(cwd, 'empty.json'), '{}');
writeFileSync(join(cwd, 'my values.yaml'), 'policy: { deny: [unknown-annotation] }');

/** Runs the action's step as a runner does, with the inputs filled into its variables. */
function runAction(given) {
  const { inputs, runs } = read('action.yml');
  const [step] = runs.steps;
  expect(step.run).not.toContain('${{');
  const filled = Object.entries(step.env).map(([variable, expression]) => {
    const [, name] = /inputs\.([\w-]+)/.exec(expression);
    return [variable, given[name] ?? inputs[name].default];
  });
  const env = { ...process.env, ...Object.fromEntries(filled), GITHUB_ACTION_PATH: PROJECT_ROOT };
  return run('bash', ['-eo', 'pipefail', '-c', step.run], { cwd, env });
}

test("the action takes each line of paths as a file's name", async () => {
  const { code, stdout } = await runAction({ paths: `${ODD_NAMES.join('\n')}\n\n` });
  expect(code).toBe(0);
  expect(stdout.match(/^::warning file=/gm)).toHaveLength(2);
  expect(readdirSync(cwd)).not.toContain('made');
});

test.each([
  [1, { strict: 'true' }],
  [1, { paths: 'empty.json' }],
  [0, { paths: 'empty.json', 'fail-on-empty': 'false' }],
  [1, { values: 'empty.json\nmy values.yaml\n' }],
  [2, { values: 'missing.yaml' }],
  [2, { strict: 'yes' }],
  [2, { paths: ' ' }],
])('the action exits %i with %j', async (code, inputs) => {
  expect((await runAction(inputs)).code).toBe(code);
});

test("the pre-commit hook's command passes a template and fails a mistake", async () => {
  const [{ entry }] = read('.pre-commit-hooks.yaml');
  const flags = entry.split(' ').slice(2);
  expect((await lint([...flags, 'repository/chart/templates/service.yaml'])).code).toBe(0);
  expect((await lint([...flags, 'repository/chart/values.yaml'])).code).toBe(1);
});
