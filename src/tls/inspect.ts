import { createPrivateKey, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { orUndefined } from '../core/json.ts';

/** A certificate and its private key, in PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export function parseCertificate(pem: string | undefined): X509Certificate | undefined {
  return pem ? orUndefined(() => new X509Certificate(pem)) : undefined;
}

/** Returns the readable certificates of a bundle, each in Node's own PEM form, so that they can be compared as text. */
export function splitBundle(bundle: string): string[] {
  const blocks = bundle.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return blocks.flatMap((block) => parseCertificate(block)?.toString() ?? []);
}

/** Returns the pair if both parts parse and the key belongs to the certificate. */
export function matchingPair(cert: string | undefined, key: string | undefined): KeyPair | undefined {
  if (!cert || !key) return undefined;
  return orUndefined(() => parseCertificate(cert)?.checkPrivateKey(createPrivateKey(key))) ? { cert, key } : undefined;
}

export function expiryOf(cert: string): number {
  return Date.parse(new X509Certificate(cert).validTo);
}

export function hasBegun(cert: string, now: number): boolean {
  return Date.parse(new X509Certificate(cert).validFrom) <= now;
}

/** A certificate is due for renewal when a third of its lifetime is left, which leaves time for an outage to end. */
export function isDue(cert: string, now: number, lifetimeMs: number): boolean {
  return now >= expiryOf(cert) - lifetimeMs / 3;
}

/**
 * Returns whether a client written in Go accepts the certificate for all hosts. Go ignores the common name and partial
 * wildcards.
 */
export function covers(cert: string, hosts: readonly string[]): boolean {
  const parsed = new X509Certificate(cert);
  return hosts.every((host) =>
    isIP(host) ? parsed.checkIP(host) : parsed.checkHost(host, { subject: 'never', partialWildcards: false }),
  );
}

export function isIssuedBy(cert: string, authority: string): boolean {
  const [leaf, issuer] = [new X509Certificate(cert), new X509Certificate(authority)];
  return leaf.checkIssued(issuer) && leaf.verify(issuer.publicKey);
}
