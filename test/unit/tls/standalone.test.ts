import { X509Certificate } from 'node:crypto';
import { copyFileSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { createAuthority } from '../../../dev/sandbox/authority.ts';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { fileCertificate, generatedCertificate } from '../../../src/tls/files.ts';
import { covers, isIssuedBy } from '../../../src/tls/inspect.ts';
import { LIFETIMES } from '../../../src/tls/issue.ts';
import { recordingLog } from '../kube/recording-log.ts';

const root = mkdtempSync(join(tmpdir(), 'warden-tls-'));
afterAll(() => rmSync(root, { recursive: true }));

const quiet = { pollMs: 60_000, onChange: () => {}, log: recordingLog().log };
const generate = (name, options) =>
  generatedCertificate({ directory: join(root, name), hosts: [], ...quiet, ...options });
const file = (...parts) => join(root, ...parts);
const read = (...parts) => readFileSync(file(...parts), 'utf8');

function run(source) {
  const abort = new AbortController();
  const done = source.run(abort.signal);
  onTestFinished(() => {
    abort.abort();
    return done;
  });
}

test('generates a private pair for loopback and the given hosts, and reuses it until a host is added', async () => {
  const hosts = ['Warden.test', '2001:db8::5', '0.0.0.0'];
  const { cert } = (await generate('first', { hosts })).current();
  const ca = read('first', 'ca.crt');
  expect(covers(cert, ['localhost', '127.0.0.1', '::1', 'warden.test', '2001:db8::5'])).toBe(true);
  expect(covers(cert, ['0.0.0.0'])).toBe(false);
  expect(Date.parse(new X509Certificate(cert).validFrom)).toBeLessThan(Date.now() - 30 * 60_000);
  for (const key of ['ca.key', 'tls.key']) expect(statSync(file('first', key)).mode & 0o777).toBe(0o600);
  expect((await generate('first', { hosts })).current().cert).toBe(cert);

  const wider = (await generate('first', { hosts: ['other.test'] })).current().cert;
  expect([covers(wider, ['other.test']), isIssuedBy(wider, ca)]).toEqual([true, true]);
  expect(new X509Certificate(wider).serialNumber).not.toBe(new X509Certificate(cert).serialNumber);
});

test('a wildcard covers a host only if it is a whole label, as in Go', async () => {
  const authority = await createAuthority();
  expect(covers(authority.issue(['*.example.com']), ['api.example.com'])).toBe(true);
  expect(covers(authority.issue(['a*.example.com']), ['api.example.com'])).toBe(false);
});

test('renews a generated certificate before it expires, under the same CA', async () => {
  const renewed = [];
  const lifetimes = { ...LIFETIMES, leafMs: 3000 };
  const source = await generate('renewed', { lifetimes, pollMs: 50, onChange: (pair) => renewed.push(pair) });
  const [first, ca] = [source.current(), read('renewed', 'ca.crt')];
  run(source);
  await eventually(() => renewed.length > 0);
  expect(renewed[0].cert).not.toBe(first.cert);
  expect(isIssuedBy(renewed[0].cert, ca)).toBe(true);
});

test("refuses to overwrite someone else's certificate, and names a directory that it cannot use", async () => {
  const { certificate: ca } = await createAuthority();
  writeFileSync(file('tls.crt'), ca);
  await expect(generate('.')).rejects.toThrow(/tls\.crt was not generated here/);
  expect(read('tls.crt')).toBe(ca);
  await expect(generate('tls.crt')).rejects.toThrow(/^Cannot read .*tls\.crt\/ca\.crt: ENOTDIR/);
});

test('follows two files, and keeps the last good pair while they disagree', async () => {
  const [before, after] = [(await generate('before')).current(), (await generate('after')).current()];
  const { log, messages } = recordingLog();
  const changes = [];
  const files = { certFile: file('before', 'tls.crt'), keyFile: file('before', 'tls.key') };
  const source = await fileCertificate({ ...files, log, onChange: (pair) => changes.push(pair), pollMs: 10 });
  copyFileSync(file('after', 'tls.crt'), files.certFile);
  run(source);
  await eventually(() => expect(messages()).toEqual(['Keeping the last good certificate']));
  expect([source.current(), source.ready()]).toEqual([before, true]);
  copyFileSync(file('after', 'tls.key'), files.keyFile);
  await eventually(() => expect(changes).toEqual([after]));
});

test('names the file that stops the start', async () => {
  await generate('bad', { lifetimes: { ...LIFETIMES, leafMs: -1000 } });
  const load = (cert, key) => fileCertificate({ certFile: file('bad', cert), keyFile: file('bad', key), ...quiet });
  await expect(load('none.crt', 'tls.key')).rejects.toThrow(/^Cannot read the TLS certificate .*none\.crt: ENOENT/);
  await expect(load('tls.key', 'tls.key')).rejects.toThrow(/tls\.key holds no PEM certificate$/);
  await expect(load('tls.crt', 'ca.key')).rejects.toThrow(/ca\.key is not the unencrypted PEM key of .*tls\.crt$/);
  await expect(load('tls.crt', 'tls.key')).rejects.toThrow(/tls\.crt expired at /);
});
