import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { run } from '../../../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../../../dev/sandbox/product.ts';

/** Type-checks a copy of the source in which each of these files has had one text replaced. */
async function typecheckWith(edits) {
  const folder = mkdtempSync(join(tmpdir(), 'hcloud-warden-steps-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const name of ['src', 'manifests', 'package.json', 'tsconfig.json']) {
    cpSync(join(PROJECT_ROOT, name), join(folder, name), { recursive: true });
  }
  symlinkSync(join(PROJECT_ROOT, 'node_modules'), join(folder, 'node_modules'));
  for (const [file, before, after] of edits) {
    const path = join(folder, 'src/core/plan', file);
    expect(readFileSync(path, 'utf8')).toContain(before);
    writeFileSync(path, readFileSync(path, 'utf8').replace(before, after));
  }
  return run(join(PROJECT_ROOT, 'node_modules/.bin/tsc'), ['--pretty', 'false'], { cwd: folder });
}

const NEW_KIND = ['steps/step.ts', 'export type Step =', "export type Step = { readonly kind: 'new-kind' }"];

test('a new kind of step does not compile until it has a row in the table', async () => {
  const { code, stdout } = await typecheckWith([NEW_KIND]);
  expect(code).not.toBe(0);
  expect(stdout).toMatch(/Property '"?new-kind"?' is missing/);
});

test('a row of the table does not compile until it has a request', async () => {
  const row = "'new-kind': { ...KUBERNETES_STEPS['take-service'], requests: () => [] },";
  const { code, stdout } = await typecheckWith([NEW_KIND, ['steps/table.ts', '...HETZNER_STEPS', `$&, ${row}`]]);
  expect(code).not.toBe(0);
  expect(stdout).toContain('Source has 0 element(s) but target requires 1');
});
