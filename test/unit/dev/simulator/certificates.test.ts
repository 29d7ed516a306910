import { generateKeyPairSync } from 'node:crypto';
import { expect, test } from 'vitest';
import { pemOf, rsaKey, tlsPair } from '../../../../dev/sandbox/tls-secrets.ts';
import { hetzner, useSimulator } from '../../hetzner/clients.ts';

useSimulator();

const outcomeOf = (body) => hetzner.api('POST', '/certificates', body).body.error?.code ?? 'created';
const order = (domain_names) => outcomeOf({ name: 'second', type: 'managed', domain_names });
const upload = (name, { cert, key }) => outcomeOf({ name, certificate: cert, private_key: key });

test('a second managed certificate is refused for the same set of domains, and for no other', () => {
  hetzner.addCertificate({ name: 'first', type: 'managed', domain_names: ['a.example', 'b.example'] });
  expect([order(['B.example', 'a.example']), order(['a.example'])]).toEqual(['uniqueness_error', 'created']);
});

test.each([
  ['a staging', { type: 'managed', labels: { 'HC-Use-Staging-CA': 'true' } }],
  ['a failed', { issuance: 'failed' }],
  ['an uploaded', {}],
])('whether %s certificate counts is a switch', (_, seed) => {
  hetzner.addCertificate({ name: 'first', domain_names: ['a.example'], ...seed });
  const outcomes = [true, false].map((everyCertificateIsUnique) => {
    Object.assign(hetzner, { everyCertificateIsUnique });
    return order(['a.example']);
  });
  expect(outcomes).toEqual(['uniqueness_error', 'created']);
});

test('an upload needs its own key and a free name, and a switch refuses a repeated or an ECDSA one', () => {
  const pair = tlsPair('a.example');
  expect(upload('first', { ...pair, key: pemOf(rsaKey(1)) })).toBe('invalid_input');
  expect([upload('first', pair), upload('second', pair)]).toEqual(['created', 'uniqueness_error']);
  hetzner.refusesRepeatedUpload = false;
  expect([upload('first', pair), upload('second', pair)]).toEqual(['uniqueness_error', 'created']);

  const ecdsa = tlsPair('a.example', { key: generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey });
  expect(upload('third', ecdsa)).toBe('created');
  hetzner.uploadsNeedRsa = true;
  expect(upload('fourth', ecdsa)).toBe('invalid_input');
});

test('an upload may have a key of 5,000 bytes, and a chain of 5 certificates and 30,000 bytes', () => {
  hetzner.refusesRepeatedUpload = false;
  const { cert, key } = tlsPair('a.example');
  const outcomes = (over) => [
    upload(`key-${over}`, { cert, key: key.padEnd(5000 + over, '\n') }),
    upload(`bytes-${over}`, { cert: cert.padEnd(30_000 + over, '\n'), key }),
    upload(`count-${over}`, { cert: cert.repeat(5 + over), key }),
  ];
  expect(outcomes(0)).toEqual(['created', 'created', 'created']);
  expect(outcomes(1)).toEqual(['invalid_input', 'invalid_input', 'invalid_input']);
});
