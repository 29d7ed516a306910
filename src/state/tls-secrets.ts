import { parseAnnotations } from '../core/annotations/parse.ts';
import { tlsSecretNames } from '../core/annotations/tls-secrets.ts';
import type { PemKeyPair } from '../core/api/hetzner-writes.ts';
import { readyCondition, type Service } from '../core/api/service.ts';
import type { TlsSecret, TlsSecretLookup } from '../core/api/tls-secret.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Informer } from '../kube/informer.ts';
import { pause } from '../runtime/abort.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import type { ReadErrors } from './read-errors.ts';
import { type CheckedSecret, type RawTlsSecret, tlsSecretNamed } from './tls-secret-data.ts';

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
