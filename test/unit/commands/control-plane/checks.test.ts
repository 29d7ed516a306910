import { X509Certificate } from 'node:crypto';
import { createServer } from 'node:tls';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Authority, createAuthority } from '../../../../dev/sandbox/authority.ts';
import { closerOf, listen } from '../../../../dev/simulator/loopback.ts';
import { checkEndpoint, probeTls } from '../../../../src/commands/control-plane/checks.ts';

const NAME = 'kubeapi.example.com';

let clusterCa: Authority;
let otherCa: Authority;

beforeAll(async () => {
  [clusterCa, otherCa] = await Promise.all([createAuthority(), createAuthority()]);
});

async function serve(authority, names) {
  const received = [];
  const server = createServer({ key: authority.key, cert: authority.issue(names) }, (socket) =>
    socket.on('data', (data) => received.push(data)).on('error', () => socket.destroy()),
  );
  onTestFinished(closerOf(server));
  return { port: await listen(server, '127.0.0.1', 0), received };
}

/** Looks up no name, and opens a connection only if the test passes the real `probeTls`. */
function check({ host = NAME, port = 6443, side = 'external', resolved = ['127.0.0.1'], ...options }) {
  return checkEndpoint(
    { host, port, side },
    {
      published: [],
      pinned: new Map(),
      ca: clusterCa.certificate,
      resolve: async () => resolved,
      probeTls: () => expect.unreachable('no connection should be opened'),
      ...options,
    },
  );
}
const failures = async (options) => (await check(options)).filter(({ status }) => status === 'FAIL');
const answer = (names) => ({ kind: 'certificate', certificate: new X509Certificate(clusterCa.issue(names)) });

test.each([NAME, '*.example.com'])('a certificate for %s passes, and the server is sent nothing', async (name) => {
  const { port, received } = await serve(clusterCa, [name]);
  expect(await check({ port, probeTls })).toMatchObject([{ status: 'ok' }, { status: 'ok' }, { status: 'ok' }]);
  expect(received).toEqual([]);
});

test('a certificate from another CA is not called a missing name', async () => {
  const { port } = await serve(otherCa, ['other.example.com']);
  expect(await failures({ port, probeTls })).toEqual([
    { status: 'FAIL', text: expect.stringContaining('another CA'), fix: expect.any(String) },
  ]);
});

test('without a CA the name is still checked, and the skipped check is stated', async () => {
  const { port } = await serve(otherCa, ['other.example.com']);
  expect((await check({ port, probeTls, ca: undefined })).slice(2)).toMatchObject([
    { status: 'FAIL', lacksName: true },
    { status: 'skip', text: expect.stringContaining('CA was not checked') },
  ]);
});

test('a name that does not resolve is told the address of its own side', async () => {
  const resolve = () => Promise.reject(Object.assign(new Error('no such name'), { code: 'ENOTFOUND' }));
  expect(await check({ resolve, side: 'internal', published: ['203.0.113.7', '10.0.0.9'] })).toMatchObject([
    { text: `${NAME} does not resolve (ENOTFOUND)`, fix: expect.stringContaining('Point it at 10.0.0.9.') },
  ]);
});

test('one stale record beside a right one fails', async () => {
  const published = ['203.0.113.7', '2001:db8::1'];
  expect(await failures({ published, resolved: ['203.0.113.7', '2001:db8::2'] })).toMatchObject([
    { text: expect.stringContaining('2001:db8::2, which is not the balancer') },
  ]);
});

test('a private address that is out of reach is explained as private', async () => {
  const silence = async () => ({ kind: 'no-connection', cause: 'timed out' });
  expect(await failures({ resolved: ['10.0.0.9'], probeTls: silence })).toMatchObject([
    { text: expect.stringContaining('private address'), fix: expect.stringContaining('on a Node') },
  ]);
});

test('a host without IPv6 passes on IPv4 alone, and never on nothing', async () => {
  const good = answer([NAME]);
  const onlyIPv4 = async ({ address }) =>
    address.includes(':') ? { kind: 'no-connection', cause: 'ENETUNREACH' } : good;
  expect(await failures({ resolved: ['203.0.113.7', '2001:db8::1'], probeTls: onlyIPv4 })).toEqual([]);
  expect(await failures({ resolved: ['2001:db8::1'], probeTls: onlyIPv4 })).toHaveLength(1);
});

test('dropped connections and an expired certificate are each reported', async () => {
  const turns = [
    { kind: 'no-tls', cause: 'ECONNRESET' },
    { ...answer([NAME]), verifyError: 'CERT_HAS_EXPIRED' },
  ];
  let turn = 0;
  expect(await failures({ probeTls: async () => turns[turn++ % 2] })).toMatchObject([
    { text: expect.stringContaining('failed 6 of 12 connections') },
    { text: expect.stringContaining('out of date') },
  ]);
});
