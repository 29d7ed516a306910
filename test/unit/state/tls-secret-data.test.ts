import { createPrivateKey, generateKeyPairSync, X509Certificate } from 'node:crypto';
import { inspect } from 'node:util';
import forge from 'node-forge';
import { describe, expect, test } from 'vitest';
import { paddedTo, pemOf, piecesOfKeyIn, rsaKey, tlsPair, tlsSecret } from '../../../dev/sandbox/tls-secrets.ts';
import { withoutPrivateKey } from '../../../src/hetzner/errors.ts';
import { checkSecret, tlsSecretNamed } from '../../../src/state/tls-secrets.ts';

const pair = tlsPair('shop.example.com');
const issuer = tlsPair('issuer.example.com').cert;
const large = tlsPair('a'.repeat(6000)).cert;
const check = (changes = {}) => checkSecret(tlsSecret('shop-tls', { ...pair, ...changes }));
const sentFor = (secret) => secret.keyPairFor(secret.facts.chainDigest);

describe('a valid Secret', () => {
  test.each([
    ['RSA in PKCS #8', rsaKey(), 'pkcs8'],
    ['RSA in PKCS #1', rsaKey(), 'pkcs1'],
    ['ECDSA in SEC 1', generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey, 'sec1'],
    ['Ed25519', generateKeyPairSync('ed25519').privateKey, 'pkcs8'],
  ])('may have a key of the kind %s', (_, key, type) => {
    const { cert, fingerprint } = tlsPair('shop.example.com', { key });
    const pem = key.export({ type, format: 'pem' });
    const secret = check({ cert, key: pem });
    expect(secret.facts).toMatchObject({ kind: 'valid', fingerprint });
    expect(sentFor(secret).private_key).toBe(pem);
  });

  test('is identified by its whole chain, however the PEM is laid out', () => {
    const digestOf = (cert) => check({ cert }).facts.chainDigest;
    expect(digestOf(`# shop\n${pair.cert.replaceAll('\r\n', '\n')}\n\n`)).toBe(digestOf(pair.cert));
    expect(digestOf(pair.cert + issuer)).not.toBe(digestOf(pair.cert));
    expect(check({ cert: pair.cert + issuer }).facts.fingerprint).toBe(pair.fingerprint);
  });

  test("may be at Hetzner's limits, which count only what is sent", () => {
    const comment = `# ${'x'.repeat(2000)}\n`;
    const cert = comment.repeat(20) + pair.cert + issuer.repeat(4);
    const { certificate, private_key } = sentFor(check({ cert, key: comment + paddedTo(5000, pair.key) }));
    expect([certificate.match(/BEGIN/g).length, private_key.length]).toEqual([5, 5000]);
  });

  test('does not publish a key that was pasted into tls.crt', () => {
    const { certificate } = sentFor(check({ cert: pair.cert + pair.key + issuer }));
    expect(certificate.match(/BEGIN [A-Z ]+/g)).toEqual(['BEGIN CERTIFICATE', 'BEGIN CERTIFICATE']);
  });

  test('shows its key to no serialiser, and gives it out only for its own chain', () => {
    const secret = check();
    expect(piecesOfKeyIn(JSON.stringify(sentFor(secret)), pair.key)).not.toEqual([]);
    expect(piecesOfKeyIn(JSON.stringify(secret) + inspect(secret, { showHidden: true, depth: 9 }), pair.key)).toEqual(
      [],
    );
    expect(secret.keyPairFor('another')).toBeUndefined();
  });
});

describe('a Secret is invalid', () => {
  const encrypted = rsaKey().export({ type: 'pkcs8', format: 'pem', cipher: 'aes-128-cbc', passphrase: 'sesame' });

  test.each([
    ['with empty fields', { cert: '', key: '' }, /certificate chain in tls\.crt/],
    ['with its fields swapped', { cert: pair.key, key: pair.cert }, /certificate chain in tls\.crt/],
    ['with a chain that is cut short', { cert: pair.cert + issuer.slice(0, 300) }, /certificate chain in tls\.crt/],
    ['with a key that is cut short', { key: pair.key.slice(0, 1400) }, /no unencrypted PEM private key/],
    ['with a key that lacks a line', { key: pair.key.replace(/\n.{64}\n/, '\n') }, /no unencrypted PEM private key/],
    ['with an encrypted key', { key: encrypted }, /no unencrypted PEM private key/],
    ["with another certificate's key", { key: pemOf(rsaKey(1)) }, /does not belong to the first certificate/],
    [
      'with six certificates',
      { cert: pair.cert + issuer.repeat(5) },
      /^has 6 certificates in tls\.crt, and Hetzner takes at most 5$/,
    ],
    ['with a long chain', { cert: pair.cert + large.repeat(2) }, /^has 3\d{4} bytes of certificates .* at most 30000$/],
    ['with a long key', { key: paddedTo(5001, pair.key) }, /^has 5001 bytes of private key .* at most 5000$/],
    ['with a huge chain', { cert: pair.cert.repeat(100) }, /more than 64 KiB in tls\.crt/],
    ['with a huge key', { key: pair.key.repeat(10) }, /more than 8 KiB in tls\.key/],
  ])('%s', (_, changes, problem) => {
    expect(check(changes).facts).toEqual({ kind: 'invalid', problem: expect.stringMatching(problem) });
    expect(piecesOfKeyIn(check(changes).facts.problem, pair.key)).toEqual([]);
  });

  test('with a key that has only the public numbers of the certificate', () => {
    const leaf = new X509Certificate(pair.cert);
    const { n, e } = forge.pki.publicKeyFromPem(leaf.publicKey.export({ type: 'spki', format: 'pem' }));
    const numbers = { ...forge.pki.privateKeyFromPem(pemOf(rsaKey(1))), n, e };
    const madeUp = createPrivateKey(forge.pki.privateKeyToPem(numbers));
    expect(leaf.checkPrivateKey(madeUp), 'a comparison of the keys is not enough').toBe(true);
    expect(check({ key: pemOf(madeUp) }).facts).toMatchObject({ kind: 'invalid' });
  });

  test('of another type', () => {
    expect(checkSecret({ ...tlsSecret('shop-tls', pair), type: 'Opaque' }).facts.problem).toMatch(/type "Opaque"/);
  });

  test("if it is the webhooks' own", () => {
    const read = (namespace) =>
      tlsSecretNamed(namespace, 'hcloud-warden-tls', 'kube-system').transform(tlsSecret('hcloud-warden-tls', pair));
    expect([read('kube-system').facts.kind, read('shop').facts.kind]).toEqual(['invalid', 'valid']);
  });
});

test.each([
  ['whole', pair.key],
  ['as JSON', JSON.stringify({ private_key: pair.key })],
  ['on one line', pair.key.replaceAll('\n', '')],
  ['in part', pair.key.slice(1000, 1090)],
])("Hetzner's error keeps its words and loses a key that it quotes %s", (_, quoted) => {
  const reply = {
    error: { message: `unsupported algorithm: ${quoted}`, details: { fields: [{ messages: [quoted] }] } },
  };
  expect(piecesOfKeyIn(JSON.stringify(reply), pair.key)).not.toEqual([]);
  const text = JSON.stringify(withoutPrivateKey(reply, { private_key: pair.key }));
  expect(piecesOfKeyIn(text, pair.key)).toEqual([]);
  expect(text).toMatch(/unsupported algorithm: .*\[redacted\]/);
});
