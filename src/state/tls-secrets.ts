import { createHash, createPrivateKey, type KeyObject, sign, verify, X509Certificate } from 'node:crypto';
import { parseAnnotations, tlsSecretNames } from '../core/annotations/parse.ts';
import type { PemKeyPair } from '../core/api/hetzner-writes.ts';
import { TLS_SECRET } from '../core/api/names.ts';
import { readyCondition, type Service, type StringMap } from '../core/api/service.ts';
import type { TlsSecret, TlsSecretLookup } from '../core/api/tls-secret.ts';
import { orUndefined } from '../core/json.ts';
import { quote } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Informer, Resource } from '../kube/informer.ts';
import { pause } from '../runtime/abort.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import type { ReadErrors } from './read-errors.ts';

type SecretResource = ReturnType<typeof tlsSecretNamed>;
type SecretInformer = Informer<RawTlsSecret, CheckedSecret>;

interface TlsSecretCacheOptions {
  /** The namespace that hcloud-warden runs in. */
  readonly namespace: string;
  informer(resource: SecretResource, onChange: () => void, onAccess: (isAllowed: boolean) => void): SecretInformer;
  /** Called with the key of each Service that names a Secret which has changed. */
  onChange(serviceKey: string): void;
}

interface SecretWatch {
  readonly informer: SecretInformer;
  readonly stop: AbortController;
  /** The keys of the Services that name the Secret. */
  readonly users: Set<string>;
  /** Resolves at the API server's first answer, or when that is overdue. */
  readonly answered: Promise<unknown>;
  /** Undefined until the API server has answered. */
  isAllowed?: boolean;
}

const FIRST_ANSWER_MS = 5000;
const ABSENT: TlsSecret = { kind: 'absent' };
const FORBIDDEN: TlsSecret = { kind: 'forbidden' };

interface AccessReview {
  readonly status?: { readonly allowed?: boolean };
}

const ACCESS_REVIEWS = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
const DEADLINE_MS = 1500;
/** Anyone who can reach the webhook can cause a question, so their number is limited. */
const QUESTION_LIMIT = { burst: 300, refillMs: 200 };

/**
 * Watches each Secret that a Service names, by its name, so that no other Secret reaches the process. Only the leader
 * follows Services, and the cache of any other replica stays empty.
 */
export class TlsSecretCache {
  readonly #options: TlsSecretCacheOptions;
  /** By `namespace/name`. */
  readonly #watches = new Map<string, SecretWatch>();

  constructor(options: TlsSecretCacheOptions) {
    this.#options = options;
  }

  readonly lookUp: TlsSecretLookup = (namespace, name) => {
    const watch = this.#watches.get(`${namespace}/${name}`);
    if (watch?.isAllowed === undefined) return undefined;
    return watch.isAllowed ? (watch.informer.values()[0]?.facts ?? ABSENT) : FORBIDDEN;
  };

  /** Undefined if the Secret no longer holds the chain with this digest. */
  keyPairOf(namespace: string, name: string, chainDigest: string): PemKeyPair | undefined {
    return this.#watches.get(`${namespace}/${name}`)?.informer.values()[0]?.keyPairFor(chainDigest);
  }

  /** Makes these the Secrets that are watched for a Service. Waits briefly for those that have not been read yet. */
  async follow(serviceKey: string, namespace: string, names: readonly string[]): Promise<void> {
    const watches = names.map((name) => this.#watches.get(`${namespace}/${name}`) ?? this.#start(namespace, name));
    for (const { users } of watches) users.add(serviceKey);
    this.unfollow(serviceKey, watches);
    await Promise.all(watches.map(({ answered }) => answered));
  }

  /** A Secret that no other Service names is forgotten, with its key. */
  unfollow(serviceKey: string, except: readonly SecretWatch[] = []): void {
    for (const [key, watch] of this.#watches) {
      if (except.includes(watch) || !watch.users.delete(serviceKey) || watch.users.size > 0) continue;
      watch.stop.abort();
      this.#watches.delete(key);
    }
  }

  clear(): void {
    for (const { stop } of this.#watches.values()) stop.abort();
    this.#watches.clear();
  }

  #start(namespace: string, name: string): SecretWatch {
    const notify = (): void => {
      for (const user of watch.users) this.#options.onChange(user);
    };
    const firstAnswer = new AbortController();
    const onAccess = (isAllowed: boolean): void => {
      if (watch.isAllowed === isAllowed) return;
      watch.isAllowed = isAllowed;
      firstAnswer.abort();
      notify();
    };
    const resource = tlsSecretNamed(namespace, name, this.#options.namespace);
    const watch: SecretWatch = {
      informer: this.#options.informer(resource, notify, onAccess),
      stop: new AbortController(),
      users: new Set(),
      answered: pause(FIRST_ANSWER_MS, firstAnswer.signal),
    };
    this.#watches.set(`${namespace}/${name}`, watch);
    void watch.informer.run(watch.stop.signal);
    return watch;
  }
}

/**
 * Reads the Secrets that the Services name, for `doctor` and `plan`, and keeps none of their keys. These commands run
 * with the user's rights, so only a Service's condition can show that the controller may not read its Secrets.
 */
export async function readTlsSecrets(
  services: readonly Service[],
  wardenNamespace: string,
  { client, readErrors }: { readonly client: KubeClient; readonly readErrors: ReadErrors },
): Promise<TlsSecretLookup> {
  const secrets = new Map<string, TlsSecret | undefined>();
  for (const service of services) {
    const { namespace } = service.metadata;
    const isForbidden = ['TlsSecretForbidden', 'TlsSecretNotFollowed'].includes(readyCondition(service)?.reason ?? '');
    for (const name of tlsSecretNames(service, parseAnnotations(service))) {
      const key = `${namespace}/${name}`;
      if (isForbidden) secrets.set(key, FORBIDDEN);
      if (secrets.has(key)) continue;
      const { path, transform, fieldSelector } = tlsSecretNamed(namespace, name, wardenNamespace);
      const read = client.list(path, transform, { fieldSelector });
      const found = await readErrors.tryRead('extras', `the TLS Secret ${key}`, read);
      secrets.set(key, found && (found[0]?.facts ?? ABSENT));
    }
  }
  return (namespace, name) => secrets.get(`${namespace}/${name}`);
}

/**
 * Asks the API server whether hcloud-warden may watch the Secrets that a Service names. It reads no Secret, so that a
 * review cannot be used to learn which ones exist. No answer is kept, so a Role counts as soon as it has been added.
 */
export function secretAccess(client: KubeClient) {
  const tokenBucket = new TokenBucket(QUESTION_LIMIT);
  /** The result is a promise only when there is a question to ask. Without an answer, the Service is not forbidden. */
  const isForbidden = (service: Service): Promise<boolean> | false => {
    if (!Object.keys(service.metadata.annotations ?? {}).some((key) => key.endsWith('tls-secret'))) return false;
    const [name] = tlsSecretNames(service, parseAnnotations(service));
    if (name === undefined || !tokenBucket.take(performance.now())) return false;
    const resourceAttributes = { verb: 'watch', resource: 'secrets', namespace: service.metadata.namespace, name };
    const review = {
      apiVersion: 'authorization.k8s.io/v1',
      kind: 'SelfSubjectAccessReview',
      spec: { resourceAttributes },
    };
    const answer = client.create<AccessReview>(ACCESS_REVIEWS, review, AbortSignal.timeout(DEADLINE_MS));
    return answer.then(({ status }) => status?.allowed === false).catch(() => false);
  };
  return { isForbidden };
}

interface RawTlsSecret {
  readonly type?: string;
  readonly data?: StringMap;
}

/** A Secret that has been checked. The key pair is in a private field, which no serialiser or logger can see. */
class CheckedSecret {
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
