import { createPublicKey, type KeyObject, sign } from 'node:crypto';
import forge from 'node-forge';

/**
 * Gives the certificate the public half of `subjectKey`, signs it, and returns it as PEM. Node makes the signature,
 * because node-forge's own RSA is in JavaScript and slow.
 */
export function signCertificate(
  certificate: forge.pki.Certificate,
  subjectKey: KeyObject,
  issuerKey: KeyObject,
): string {
  const publicKey = createPublicKey(subjectKey).export({ type: 'spki', format: 'pem' });
  certificate.publicKey = forge.pki.publicKeyFromPem(publicKey.toString());
  const signer = {
    sign() {
      const signed = Buffer.from(forge.asn1.toDer(certificate.tbsCertificate).getBytes(), 'binary');
      return sign('sha256', signed, issuerKey).toString('binary');
    },
  };
  certificate.sign(signer as forge.pki.rsa.PrivateKey, forge.md.sha256.create());
  return forge.pki.certificateToPem(certificate);
}
