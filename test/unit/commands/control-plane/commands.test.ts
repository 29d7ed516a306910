import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { freePort } from '../../../../dev/sandbox/ports.ts';
import { outputOf, run } from '../../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';

const folder = temporaryFolder('control-plane');
const kubeconfig = join(folder, 'config');
let closedPort: number;

beforeAll(async () => {
  closedPort = await freePort();
  const cluster = { server: `https://127.0.0.1:${closedPort}`, 'certificate-authority': 'pki/ca.crt' };
  const config = {
    'current-context': 'prod',
    contexts: ['prod', 'staging'].map((name) => ({ name, context: { cluster: name, user: name, namespace: 'shop' } })),
    clusters: ['prod', 'staging'].map((name) => ({ name, cluster: { ...cluster, 'tls-server-name': 'cp-1' } })),
    users: ['prod', 'staging'].map((name) => ({ name, user: { token: `${name}-token`, 'client-key': 'pki/me.key' } })),
  };
  await writeFile(kubeconfig, stringify(config));
});

const cli = (line, ...rest) =>
  run(process.execPath, [PRODUCT, 'control-plane', ...line.split(' '), ...rest], { env: { HOME: folder } });
const service = async (flags) => parse(outputOf(await cli(`service --location fsn1 ${flags}`)));

test('the same port twice collapses to one, and further ports follow', async () => {
  const flags = '--external-port 443 --internal-port 443 --extra-port 9345 --extra-port 9345 --extra-port 2222:22';
  expect((await service(flags)).spec.ports).toEqual([
    { name: 'api', port: 443, targetPort: 6443 },
    { name: 'tcp-9345', port: 9345, targetPort: 9345 },
    { name: 'tcp-2222', port: 2222, targetPort: 22 },
  ]);
});

test('an internal name alone turns the public network off and publishes the private address', async () => {
  const { metadata, spec } = await service('--name api.example.com --internal-fqdn API.internal.');
  expect(metadata).toMatchObject({
    name: 'api-example-com',
    annotations: {
      'load-balancer.hetzner.cloud/name': 'api.example.com',
      'load-balancer.hetzner.cloud/disable-public-network': 'true',
      'load-balancer.hetzner.cloud/disable-private-ingress': 'false',
      'control-plane.hcloud-warden/internal-fqdn': 'api.internal',
    },
  });
  expect(spec.ports).toEqual([{ name: 'api-internal', port: 6443, targetPort: 6443 }]);
});

test.each([
  ['service', '--location'],
  ['service --location Nuremberg', 'Write "nbg1"'],
  ['service --location fsn1 --listen-port 70000', '--listen-port'],
  ['service --location fsn1 --external-fqdn https://localhost', '--external-fqdn'],
  ['service --location fsn1 --external-port 443 --extra-port 443', 'already leads to port 6443'],
  ['check', 'pass --external-fqdn'],
  ['check --external-fqdn localhost --resolve localhost', '--resolve'],
  ['kubeconfig --external-fqdn localhost', 'No kubeconfig found'],
  ['kubeconfig --force', '--output'],
])('%s is refused in one line', async (line, cause) => {
  const { code, stdout, stderr } = await cli(line);
  expect({ code, stdout, lines: stderr.trim().split('\n') }).toEqual({
    code: 2,
    stdout: '',
    lines: [expect.stringContaining(cause)],
  });
});

test("check works with a name alone, and takes curl's form of --resolve", async () => {
  const result = await cli(
    `check --external-fqdn localhost --external-port ${closedPort} --resolve localhost:${closedPort}:127.0.0.1`,
  );
  expect(result.code).toBe(1);
  expect(result.stdout).toContain(`port ${closedPort} of 127.0.0.1 does not answer (ECONNREFUSED)`);
});

test('kubeconfig keeps the current context alone, with its credentials and absolute paths', async () => {
  expect(parse(outputOf(await cli('kubeconfig --external-fqdn localhost --kubeconfig', kubeconfig)))).toEqual({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'prod',
    contexts: [{ name: 'prod', context: { cluster: 'prod', user: 'prod', namespace: 'shop' } }],
    clusters: [
      {
        name: 'prod',
        cluster: { server: 'https://localhost:6443', 'certificate-authority': join(folder, 'pki/ca.crt') },
      },
    ],
    users: [{ name: 'prod', user: { token: 'prod-token', 'client-key': join(folder, 'pki/me.key') } }],
  });
});

test('kubeconfig replaces a file only when forced, and then makes it private', async () => {
  const output = join(folder, 'out');
  await writeFile(output, 'precious', { mode: 0o644 });
  const write = (...rest) =>
    cli('kubeconfig --external-fqdn localhost --kubeconfig', kubeconfig, '-o', output, ...rest);
  expect(await write()).toMatchObject({ code: 2, stderr: expect.stringContaining('pass --force') });
  expect(await readFile(output, 'utf8')).toBe('precious');
  expect(await write('--force')).toMatchObject({ code: 0, stdout: '' });
  expect(await readFile(output, 'utf8')).toContain('prod-token');
  expect((await stat(output)).mode & 0o777).toBe(0o600);
});
