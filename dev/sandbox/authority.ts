import { generateKeyPair, type KeyObject, randomBytes } from 'node:crypto';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import forge from 'node-forge';
import { signCertificate } from './signing.ts';

export interface Authority {
  /** The CA certificate, as PEM. */
  certificate: string;
  /** The private key of every certificate that `issue` gives, as PEM. */
  key: string;
  /** A serving certificate for these DNS names and IP addresses, as PEM. */
  issue(names: string[]): string;
}

const DAY_MS = 86_400_000;
const SAN_DNS = 2;
const SAN_IP = 7;

async function newKey(): Promise<KeyObject> {
  return (await promisify(generateKeyPair)('rsa', { modulusLength: 2048 })).privateKey;
}

/** A throwaway CA. It shares no code with the product's CA, so that a fault in one cannot hide a fault in the other. */
export async function createAuthority(): Promise<Authority> {
  const [caKey, leafKey] = await Promise.all([newKey(), newKey()]);
  const caName = 'sandbox-ca';

  function sign(commonName: string, key: KeyObject, extensions: object[]): string {
    const certificate = forge.pki.createCertificate();
    certificate.serialNumber = `01${randomBytes(15).toString('hex')}`;
    certificate.validity.notBefore = new Date(Date.now() - DAY_MS);
    certificate.validity.notAfter = new Date(Date.now() + 30 * DAY_MS);
    certificate.setSubject([{ name: 'commonName', value: commonName }]);
    certificate.setIssuer([{ name: 'commonName', value: caName }]);
    certificate.setExtensions(extensions);
    return signCertificate(certificate, key, caKey);
  }

  return {
    certificate: sign(caName, caKey, [
      { name: 'basicConstraints', cA: true, critical: true },
      { name: 'keyUsage', keyCertSign: true, critical: true },
    ]),
    key: leafKey.export({ type: 'pkcs1', format: 'pem' }).toString(),
    issue: (names) =>
      sign('sandbox-server', leafKey, [
        { name: 'extKeyUsage', serverAuth: true },
        {
          name: 'subjectAltName',
          altNames: names.map((name) => (isIP(name) ? { type: SAN_IP, ip: name } : { type: SAN_DNS, value: name })),
        },
      ]),
  };
}
