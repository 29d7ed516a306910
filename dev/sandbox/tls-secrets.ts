import { createPublicKey, generateKeyPairSync, type KeyObject, randomBytes, sign, X509Certificate } from 'node:crypto';
import forge from 'node-forge';
import type { Cluster } from './cluster.ts';
import { signCertificate } from './signing.ts';

const DAY_MS = 86_400_000;
const rsaKeys: KeyObject[] = [];

/** Generating an RSA key is slow, so tests share a few, by number. */
export function rsaKey(index = 0): KeyObject {
  rsaKeys[index] ??= generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
  return rsaKeys[index];
}

export const pemOf = (key: KeyObject) => key.export({ type: 'pkcs8', format: 'pem' }).toString();

export interface TlsPair {
  cert: string;
  key: string;
}

/** A certificate that lasts 90 days, with its key, which may be of any kind. Each call gives another fingerprint. */
export function tlsPair(domain: string, { key = rsaKey(), daysLeft = 89 } = {}) {
  const certificate = forge.pki.createCertificate();
  certificate.serialNumber = `01${randomBytes(15).toString('hex')}`;
  certificate.validity.notBefore = new Date(Date.now() + (daysLeft - 90) * DAY_MS);
  certificate.validity.notAfter = new Date(Date.now() + daysLeft * DAY_MS);
  certificate.setSubject([{ name: 'commonName', value: domain }]);
  certificate.setIssuer([{ name: 'commonName', value: 'sandbox issuer' }]);
  certificate.setExtensions([{ name: 'subjectAltName', altNames: [{ type: 2, value: domain }] }]);
  signCertificate(certificate, rsaKey(), rsaKey());
  // node-forge knows only RSA, so the public key is put in afterwards, and the result is signed again.
  const spki = createPublicKey(key).export({ type: 'spki', format: 'der' });
  (certificate.tbsCertificate.value as forge.asn1.Asn1[])[6] = forge.asn1.fromDer(spki.toString('binary'));
  const signed = Buffer.from(forge.asn1.toDer(certificate.tbsCertificate).getBytes(), 'binary');
  certificate.signature = sign('sha256', signed, rsaKey()).toString('binary');
  const cert = forge.pki.certificateToPem(certificate);
  return { cert, key: pemOf(key), fingerprint: new X509Certificate(cert).fingerprint256 };
}

export function tlsSecret(name: string, { cert, key }: TlsPair) {
  const base64 = (text: string) => Buffer.from(text).toString('base64');
  const data = { 'tls.crt': base64(cert), 'tls.key': base64(key) };
  return { apiVersion: 'v1', kind: 'Secret', metadata: { name }, type: 'kubernetes.io/tls', data };
}

/** Creates or replaces the Secret `name` or `namespace/name`. Without a pair, deletes it. */
export async function writeTlsSecret(cluster: Cluster, key: string, pair: TlsPair | undefined) {
  const [namespace, name] = key.includes('/') ? key.split('/') : ['default', key];
  const path = `/api/v1/namespaces/${namespace}/secrets/${name}`;
  if (!pair) return void (await cluster.api('DELETE', path));
  const options = { contentType: 'application/apply-patch+yaml' };
  const { status, body } = await cluster.api('PATCH', `${path}?fieldManager=sandbox`, tlsSecret(name, pair), options);
  if (status >= 300) throw new Error(`PATCH ${path}: ${status} ${body?.message}`);
}

/** The pieces of a private key that `text` holds, as PEM or as the base64 of a Secret's data. */
export function piecesOfKeyIn(text: string, key: string): string[] {
  const forms = [key.replace(/-----[^-]+-----|\s/g, ''), Buffer.from(key).toString('base64')];
  // The start of a key holds its public numbers, which its certificate has too.
  const secretHalves = forms.map((form) => form.slice(form.length / 2, -48));
  return secretHalves.flatMap((half) => half.match(/.{16}/g) ?? []).filter((piece) => text.includes(piece));
}

/** The same PEM block at this length in bytes. A parser skips the blanks that it gains at the ends of its lines. */
export function paddedTo(bytes: number, pem: string): string {
  let missing = bytes - pem.length;
  return pem.replace(/^[\w+/=]+$/gm, (line) => {
    const blanks = Math.min(missing, 150);
    missing -= blanks;
    return line + ' '.repeat(blanks);
  });
}
