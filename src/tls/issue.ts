import { generateKeyPair, randomBytes } from 'node:crypto';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import { PRODUCT } from '../core/api/names.ts';
import { quote } from '../core/text.ts';
import { covers, expiryOf, type KeyPair } from './inspect.ts';

export interface Lifetimes {
  authorityMs: number;
  leafMs: number;
}

const YEAR_MS = 365 * 86_400_000;
export const LIFETIMES: Lifetimes = { authorityMs: 10 * YEAR_MS, leafMs: YEAR_MS };
export const AUTHORITY_NAME = `${PRODUCT} CA`;

interface Template {
  commonName: string;
  notAfter: number;
  extensions: object[];
}

export function issueAuthority(now: number, lifetimes: Lifetimes): Promise<KeyPair> {
  return issue({
    // Two CAs share a bundle during a rollover, and some clients pick the issuer by name alone.
    commonName: `${AUTHORITY_NAME} ${randomBytes(4).toString('hex')}`,
    notAfter: now + lifetimes.authorityMs,
    extensions: [
      { name: 'basicConstraints', critical: true, cA: true, pathLenConstraint: 0 },
      { name: 'keyUsage', critical: true, keyCertSign: true, cRLSign: true },
    ],
  });
}

export async function issueLeaf(
  authority: KeyPair,
  hosts: readonly string[],
  now: number,
  lifetimes: Lifetimes,
): Promise<KeyPair> {
  const altNames = hosts.map((host) => (isIP(host) ? { type: 7, ip: host } : { type: 2, value: host }));
  const template = {
    commonName: PRODUCT,
    notAfter: Math.min(now + lifetimes.leafMs, expiryOf(authority.cert)),
    extensions: [
      { name: 'basicConstraints', critical: true, cA: false },
      { name: 'keyUsage', critical: true, digitalSignature: true, keyEncipherment: true },
      { name: 'extKeyUsage', serverAuth: true },
      { name: 'subjectAltName', altNames },
    ],
  };
  const leaf = await issue(template, authority);
  // Without this check, every reconcile would find the host missing and issue another certificate.
  const uncovered = hosts.find((host) => !covers(leaf.cert, [host]));
  if (uncovered !== undefined) throw new Error(`Cannot issue a certificate for the host ${quote(uncovered)}`);
  return leaf;
}

async function issue(template: Template, authority?: KeyPair): Promise<KeyPair> {
  // A replica issues a certificate about once a year, so the library takes no memory until then.
  const { pki, md } = (await import('node-forge')).default;
  const { publicKey, privateKey } = await promisify(generateKeyPair)('rsa', {
    modulusLength: 2048,
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  });
  const cert = pki.createCertificate();
  cert.publicKey = pki.publicKeyFromPem(publicKey);
  // The fixed first byte keeps the DER integer positive and minimal, which Go insists on.
  cert.serialNumber = `01${randomBytes(16).toString('hex')}`;
  // A start date that came from a clock that runs ahead would make every client refuse the certificate until then.
  cert.validity.notBefore = new Date(0);
  cert.validity.notAfter = new Date(template.notAfter);
  cert.setSubject([{ name: 'commonName', value: template.commonName }]);
  const issuer = authority ? pki.certificateFromPem(authority.cert) : cert;
  cert.setIssuer(issuer.subject.attributes);
  cert.setExtensions([
    ...template.extensions,
    { name: 'subjectKeyIdentifier' },
    { name: 'authorityKeyIdentifier', keyIdentifier: issuer.generateSubjectKeyIdentifier().getBytes() },
  ]);
  cert.sign(pki.privateKeyFromPem(authority?.key ?? privateKey), md.sha256.create());
  return { cert: pki.certificateToPem(cert).replaceAll('\r\n', '\n'), key: privateKey };
}
