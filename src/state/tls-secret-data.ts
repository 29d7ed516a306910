import { createHash, createPrivateKey, type KeyObject, sign, verify, X509Certificate } from 'node:crypto';
import type { PemKeyPair } from '../core/api/hetzner-writes.ts';
import { TLS_SECRET } from '../core/api/names.ts';
import type { StringMap } from '../core/api/service.ts';
import type { TlsSecret } from '../core/api/tls-secret.ts';
import { quote } from '../core/text.ts';
import { orUndefined } from '../runtime/parse.ts';
import type { Resource } from './resources.ts';

export interface RawTlsSecret {
  readonly type?: string;
  readonly data?: StringMap;
}

/** A Secret that has been checked. The key pair is in a private field, which no serialiser or logger can see. */
export class CheckedSecret {
  readonly facts: TlsSecret;
  readonly #keyPair: PemKeyPair | undefined;

  constructor(facts: TlsSecret, keyPair?: PemKeyPair) {
    this.facts = facts;
    this.#keyPair = keyPair;
  }

  /** Undefined unless the Secret holds the chain with this digest. */
  keyPairFor(chainDigest: string): PemKeyPair | undefined {
    return this.facts.kind === 'valid' && this.facts.chainDigest === chainDigest ? this.#keyPair : undefined;
  }
}

const TLS_TYPE = 'kubernetes.io/tls';
/** These bound the time that a check takes. They leave room for text around the PEM blocks, which is not uploaded. */
const MAX_KIB = { 'tls.crt': 64, 'tls.key': 8 } as const;
/** What Hetzner takes in one upload. */
const UPLOAD_LIMITS = { keyBytes: 5000, chainBytes: 30_000, certificates: 5 } as const;
const CERTIFICATE_START = '-----BEGIN CERTIFICATE-----';
const KEY_BLOCK = /-----BEGIN ((?:RSA |EC )?PRIVATE KEY)-----[^-]+-----END \1-----/;
const CHALLENGE = Buffer.from('proof that the Secret has the private key');

/** The one Secret of this name. `wardenNamespace` is where hcloud-warden runs. */
export function tlsSecretNamed(
  namespace: string,
  name: string,
  wardenNamespace: string,
): Resource<RawTlsSecret, CheckedSecret> {
  // The chart always lets hcloud-warden read this one, which is not consent to publish it.
  const isWebhookKey = namespace === wardenNamespace && name === TLS_SECRET;
  return {
    path: `/api/v1/namespaces/${namespace}/secrets`,
    resource: 'secrets',
    fieldSelector: `metadata.name=${name}`,
    transform: isWebhookKey ? () => invalid("holds the key of hcloud-warden's webhooks") : checkSecret,
  };
}

/** It never throws, and passes on no message of a parser, since such a message may quote the key. */
export function checkSecret({ type, data = {} }: RawTlsSecret): CheckedSecret {
  if (type !== TLS_TYPE) return invalid(`has the type ${quote(type ?? '')} instead of ${TLS_TYPE}`);
  const textOf = (field: string): string => Buffer.from(data[field] ?? '', 'base64').toString('latin1');
  for (const [field, kib] of Object.entries(MAX_KIB)) {
    if (textOf(field).length > kib * 1024) return invalid(`has more than ${kib} KiB in ${field}`);
  }
  const chain = orUndefined(() => parseChain(textOf('tls.crt')));
  const leaf = chain?.[0];
  if (!chain || !leaf) return invalid('has no well-formed PEM certificate chain in tls.crt');
  const keyBlock = KEY_BLOCK.exec(textOf('tls.key'))?.[0];
  const key = keyBlock && orUndefined(() => createPrivateKey(keyBlock));
  if (!key) return invalid('has no unencrypted PEM private key in tls.key');
  // The chain is written out afresh, so that nothing else in tls.crt, such as a copy of the key, becomes public.
  const keyPair = { certificate: chain.join(''), private_key: `${keyBlock}\n` };
  for (const [size, limit, what] of [
    [chain.length, UPLOAD_LIMITS.certificates, 'certificates in tls.crt'],
    [keyPair.certificate.length, UPLOAD_LIMITS.chainBytes, 'bytes of certificates in tls.crt'],
    [keyPair.private_key.length, UPLOAD_LIMITS.keyBytes, 'bytes of private key in tls.key'],
  ] as const) {
    if (size > limit) return invalid(`has ${size} ${what}, and Hetzner takes at most ${limit}`);
  }
  if (!orUndefined(() => signsFor(key, leaf))) {
    return invalid('has a key in tls.key that does not belong to the first certificate in tls.crt');
  }
  const validity = orUndefined(() => ({ notBefore: isoDate(leaf.validFrom), notAfter: isoDate(leaf.validTo) }));
  if (!validity) return invalid('has a certificate with malformed dates');

  const chainDigest = createHash('sha256').update(keyPair.certificate).digest('hex').slice(0, 32);
  return new CheckedSecret({ kind: 'valid', fingerprint: leaf.fingerprint256, chainDigest, ...validity }, keyPair);
}

function parseChain(text: string): X509Certificate[] {
  const [, ...blocks] = text.split(CERTIFICATE_START);
  return blocks.map((block) => new X509Certificate(CERTIFICATE_START + block));
}

/**
 * `X509Certificate.checkPrivateKey` compares only the public numbers, which anyone can copy from a certificate into a
 * made-up key. Services share an upload by its fingerprint, so only a signature may count as proof.
 */
function signsFor(key: KeyObject, leaf: X509Certificate): boolean {
  const hash = key.asymmetricKeyType?.startsWith('ed') ? null : 'sha256';
  return leaf.checkPrivateKey(key) && verify(hash, CHALLENGE, leaf.publicKey, sign(hash, CHALLENGE, key));
}

function isoDate(text: string): string {
  return new Date(text).toISOString().replace('.000Z', 'Z');
}

function invalid(problem: string): CheckedSecret {
  return new CheckedSecret({ kind: 'invalid', problem });
}
