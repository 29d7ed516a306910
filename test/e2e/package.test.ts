import { cpSync, existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { outputOf, run } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../dev/sandbox/reaper.ts';
import { startStandalone } from '../unit/cli/standalone.ts';
import { KEY, review, service } from '../unit/webhook/client.ts';

const TIMEOUT_MS = 600_000;
// Under `npm test` or a git hook, these point the child at the checkout.
const INHERITED = /^(GIT_|npm_config_(local_)?prefix$)/;
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !INHERITED.test(name)));
const source = temporaryFolder('source');

async function inFolder(cwd, command, ...args) {
  return outputOf(await run(command, args, { cwd, env, timeoutMs: TIMEOUT_MS }));
}

async function installAndServe(specifier) {
  const home = temporaryFolder('install');
  writeFileSync(join(home, 'package.json'), '{}');
  await inFolder(home, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', specifier);
  const warden = await startStandalone({ command: [join(home, 'node_modules/.bin/hcloud-warden')] });
  onTestFinished(() => warden.kill());
  const { response } = await warden.post('/validate/services', review(service({ [`${KEY}id`]: '4711' })));
  expect(response).toMatchObject({ allowed: false, status: { message: expect.stringContaining(`${KEY}id`) } });
  return join(home, 'node_modules/hcloud-warden');
}

beforeAll(async () => {
  const files = await inFolder(PROJECT_ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const file of files.split('\0')) {
    if (file && existsSync(join(PROJECT_ROOT, file))) cpSync(join(PROJECT_ROOT, file), join(source, file));
  }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  await inFolder(source, 'git', 'init');
  await inFolder(source, 'git', 'add', '.');
  await inFolder(source, 'git', ...author, 'commit', '-m', 'Snapshot');
});

test('installs from npm pack, with no stale chunk', { timeout: TIMEOUT_MS }, async () => {
  symlinkSync(join(PROJECT_ROOT, 'node_modules'), join(source, 'node_modules'));
  mkdirSync(join(source, 'dist/chunks'), { recursive: true });
  writeFileSync(join(source, 'dist/chunks/stale.js'), '');
  const tarball = (await inFolder(source, 'npm', 'pack', '--silent')).trim();
  const installed = await installAndServe(join(source, tarball));
  expect(readdirSync(join(installed, 'dist/chunks'))).not.toContain('stale.js');
});

test('installs from a git URL', { timeout: TIMEOUT_MS }, async () => {
  const installed = await installAndServe(`git+${pathToFileURL(source)}`);
  expect(readdirSync(installed)).not.toContain('src');
});
