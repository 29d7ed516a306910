import type { Problem } from './findings.ts';
import type { Certificate } from './hetzner.ts';
import { labelsOf } from './labels.ts';

/** The public facts about the certificate in a Secret, whose private key has been seen to work. */
export interface SecretCertificate {
  readonly kind: 'valid';
  /** The SHA-256 fingerprint of the first certificate, written as Hetzner writes it. */
  readonly fingerprint: string;
  /** Identifies the whole chain, which can change while the fingerprint stays the same. */
  readonly chainDigest: string;
  /** The dates are in ISO 8601 form. */
  readonly notBefore: string;
  readonly notAfter: string;
}

/** What the snapshot holds of a Secret that `tls-secret` names. It never holds the private key. */
export type TlsSecret =
  | SecretCertificate
  | { readonly kind: 'absent' | 'forbidden' }
  /** `problem` completes a sentence that begins with the Secret's name. It quotes nothing of the Secret's data. */
  | { readonly kind: 'invalid'; readonly problem: string };

/** Returns undefined while the Secret is unknown. */
export type TlsSecretLookup = (namespace: string, name: string) => TlsSecret | undefined;

const FORMAT = '1.';

/** The value of the label that marks a certificate as uploaded from a Secret with this chain. */
export function uploadLabelOf({ chainDigest }: SecretCertificate): string {
  return FORMAT + chainDigest;
}

/** Whether some cluster uploaded the certificate from a Secret. Only a Secret with its private key may use it. */
export function isFromSecret({ labels }: Certificate): boolean {
  return labelsOf({ labels }).tlsSecret !== undefined;
}

/** An upload whose label is in the format of a later release is served, but is never changed or deleted. */
export function hasKnownUploadFormat({ labels }: Certificate): boolean {
  return labelsOf({ labels }).tlsSecret?.startsWith(FORMAT) ?? false;
}

/** What a Service is told in a namespace whose Secrets hcloud-warden may not read. */
export function explainForbidden(namespace: string): Problem {
  return {
    message: `hcloud-warden may not read Secrets in the namespace ${namespace}.`,
    remedy: `Add ${namespace} to the chart's value tlsSecrets.namespaces.`,
  };
}
