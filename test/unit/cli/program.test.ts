import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { outputOf, run } from '../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import manifest from '../../../package.json' with { type: 'json' };
import { readServeSettings } from '../../../src/cli/config/serve.ts';
import { UsageError } from '../../../src/runtime/usage-error.ts';
import { LOOPBACK } from './standalone.ts';

const cwd = temporaryFolder('program');

function warden(args, env = {}, nodeArgs = []) {
  return run(process.execPath, [...nodeArgs, PRODUCT, ...args], { cwd, env: { ...process.env, ...LOOPBACK, ...env } });
}

function expectOneLine(result, naming) {
  expect(result.stderr).toMatch(/^hcloud-warden.*\n$/);
  expect(result.stderr).toContain(naming);
  expect(result.stdout + result.stderr).not.toContain('s3cret');
  expect(result.code).toBe(2);
}

test('prints its version', async () => {
  expect(outputOf(await warden(['--version']))).toBe(`${manifest.version}\n`);
});

const COMMANDS = ['serve', 'lint', 'doctor', 'plan', 'release'];
const CONTROL_PLANE = ['service', 'check', 'kubeconfig'].map((name) => `control-plane ${name}`);
const HELPS = ['--help', ...[...COMMANDS, ...CONTROL_PLANE].map((command) => `${command} --help`)];

test.each(HELPS)('fits %s in 80 columns', async (args) => {
  const help = outputOf(await warden(args.split(' ')));
  expect(help).toContain('Usage: hcloud-warden');
  expect(help.split('\n').filter((line) => line.length > 80)).toEqual([]);
});

test.each([
  ['--enforcment', ['--enforcment', 'warn']],
  ['--port', ['--port']],
  ['--manage', ['--manage', 'some\nthing']],
  ['--tls-cert-file', ['--tls-cert-file', 'missing.crt', '--tls-key-file', 'missing.key']],
  ['--cert-dir', ['--cert-dir', '/dev/null/certs']],
])('names %s in one line when given %j', async (naming, args) => {
  expectOneLine(await warden(['serve', '--standalone', ...args]), naming);
});

test.each([
  { WARDEN_STANDALONE: 'yes' },
  { HCLOUD_TOKEN: 's3cret token' },
  { HCLOUD_ENDPOINT: 'http://user:s3cret@127.0.0.1:2' },
  { ROBOT_PASSWORD: 's3cret', ROBOT_ENABLED: 'true' },
  { ROBOT_USER_FILE: 'missing', ROBOT_PASSWORD: 's3cret', ROBOT_ENABLED: 'true', HCLOUD_TOKEN: 's3cret' },
])('names the variable in one line when given %j', async (env) => {
  expectOneLine(await warden(['serve'], { WARDEN_STANDALONE: 'true', ...env }), Object.keys(env)[0]);
});

// The tests above show how the process prints a UsageError, so these mistakes need no process.
test.each([
  ['--port', { port: '70000' }, {}],
  ['--cluster-name', { clusterName: 'my cluster' }, {}],
  ['--name-template', { nameTemplate: '{service}' }, {}],
  ['--namespace', { namespace: 'a/b' }, {}],
  ['--tls-key-file', { tlsCertFile: 'tls.crt' }, {}],
  ['WARDEN_LOG_LEVEL', {}, { WARDEN_LOG_LEVEL: 'loud' }],
  ['HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP', {}, { HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'yes' }],
  [
    'HCLOUD_LOAD_BALANCERS_LOCATION',
    {},
    { HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1', HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: 'eu-central' },
  ],
])('names %s in a usage error when given %j and %j', (naming, flags, env) => {
  expect(() => readServeSettings(flags, env)).toThrow(UsageError);
  expect(() => readServeSettings(flags, env)).toThrow(naming);
});

test.each(['--port', '--metrics-port'])('says that %s is in use', async (flag) => {
  const other = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void other.close());
  await once(other, 'listening');
  const { port } = other.address();
  const result = await warden(['serve', '--standalone', flag, String(port)]);
  expectOneLine(result, `${flag}: port ${port} is already in use`);
});

test('says that Node is too old', async () => {
  const pretend = "data:text/javascript,Object.defineProperty(process.versions,'node',{value:'20.9.0'})";
  expectOneLine(await warden(['--version'], {}, ['--import', pretend]), 'needs Node 20.19 or later');
});
