import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { writeAtomically } from '../../../src/runtime/atomic-write.ts';

test('a file is replaced together with its mode, and a failure leaves no temporary file', async () => {
  const directory = mkdtempSync(join(tmpdir(), 'warden-atomic-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  const file = join(directory, 'key');
  writeFileSync(file, 'old', { mode: 0o644 });
  await writeAtomically(file, 'new', 0o600);
  expect([readFileSync(file, 'utf8'), statSync(file).mode & 0o777]).toEqual(['new', 0o600]);

  mkdirSync(join(directory, 'taken'));
  await expect(writeAtomically(join(directory, 'taken'), 'new', 0o600)).rejects.toMatchObject({ code: 'EISDIR' });
  expect(readdirSync(directory).sort()).toEqual(['key', 'taken']);
});
