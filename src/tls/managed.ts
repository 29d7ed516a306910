import { PRODUCT, TLS_SECRET, WARDEN_PREFIX } from '../core/api/names.ts';
import { errorMessage } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus } from '../kube/error.ts';
import { Informer } from '../kube/informer.ts';
import { onAbort, pause } from '../runtime/abort.ts';
import { jitter, nextDelay } from '../runtime/backoff.ts';
import { LogOnce } from '../runtime/log.ts';
import type { Timings } from '../runtime/timings.ts';
import {
  bundlesOf,
  CONFIGURATION_RESOURCES,
  configurationsPath,
  hostsOf,
  publishBundle,
  readConfigurations,
  type WebhookConfiguration,
} from './configurations.ts';
import { covers, hasBegun, isIssuedBy, type KeyPair, matchingPair, parseCertificate, splitBundle } from './inspect.ts';
import { LIFETIMES, type Lifetimes } from './issue.ts';
import { isUsable, type Keyring, type KeyringContext, nextChange, type StoredKeyring, trustBundle } from './keyring.ts';
import { type CertificateSource, type ServingPair, type SourceOptions, servingPair } from './source.ts';

interface ManagedCertificateOptions extends SourceOptions {
  client: KubeClient;
  namespace: string;
  onWatchRestart?: ((resource: string, count: number) => void) | undefined;
  timings: Pick<Timings, 'tls' | 'informer'>;
  lifetimes?: Lifetimes;
}

/**
 * The result of one reconcile. `retry`: it wrote something or failed, so the next one follows soon. `waiting`: the next
 * step is due once some time has passed. `converged`: nothing is left to do.
 */
type ReconcileResult = 'retry' | 'waiting' | 'converged';

/** The key in `#since` for a Secret that has no usable CA. */
const NO_CA = 'no CA';

/**
 * Issues and rotates the serving certificate in the TLS Secret, and publishes its CA in the caBundles. Every replica
 * does this, and resourceVersions decide the races between replicas.
 */
export class ManagedCertificate implements CertificateSource {
  readonly #options: ManagedCertificateOptions;
  readonly #timings: Timings['tls'];
  readonly #logOnce = new LogOnce();
  #served: ServingPair | undefined;
  #servedIsAccepted = false;
  #lastKeyring: Keyring | undefined;
  /**
   * When this replica first saw each state that is still true. A key is a CA that all webhooks trust, the current
   * signing CA, or NO_CA. The times are from the local monotonic clock, so that no wait depends on another machine's
   * clock.
   */
  #since = new Map<string, number>();

  constructor(options: ManagedCertificateOptions) {
    this.#options = options;
    this.#timings = options.timings.tls;
  }

  current(): ServingPair | undefined {
    return this.#served;
  }

  ready(): boolean {
    return this.#servedIsAccepted && Date.now() < Number(this.#served?.notAfter);
  }

  async run(signal: AbortSignal): Promise<void> {
    let changed = new AbortController();
    const watching = this.#watch(() => changed.abort(), signal);
    const unsubscribe = onAbort(signal, () => changed.abort());
    let delayMs: number | undefined;
    while (!signal.aborted) {
      changed = new AbortController();
      const result = await this.#reconcile(signal).catch((error: unknown): ReconcileResult => {
        // A 409 means that another replica is doing the same work.
        if (!signal.aborted && !hasStatus(error, 409)) {
          this.#logProblem('warn', `Cannot maintain the serving certificate; retrying: ${errorMessage(error)}`);
        }
        return 'retry';
      });
      // The backoff also limits the rate of writes if another controller keeps overwriting the caBundle.
      const { retry, settleMs, resyncMs } = this.#timings;
      delayMs = result === 'retry' ? nextDelay(delayMs, retry) : undefined;
      if (delayMs !== undefined) await pause(jitter(delayMs), signal);
      else await pause(jitter(result === 'waiting' ? settleMs / 3 : resyncMs), changed.signal);
    }
    unsubscribe();
    await watching;
  }

  /**
   * The watches only trigger a reconcile. A reconcile that read from their caches could undo another replica's step.
   */
  async #watch(onChange: () => void, signal: AbortSignal): Promise<void> {
    const { client, namespace, log, onWatchRestart: onRestart, timings } = this.#options;
    const transform = (raw: Secret): string | undefined => raw.metadata.resourceVersion;
    const common = { client, transform, onChange, onRestart, log, timings: timings.informer };
    const watch = (resource: string, path: string, name: string): Promise<void> =>
      new Informer({ ...common, resource, path, fieldSelector: `metadata.name=${name}` }).run(signal);
    await Promise.all([
      watch('secrets', secretsPath(namespace), TLS_SECRET),
      ...CONFIGURATION_RESOURCES.map((resource) => watch(resource, configurationsPath(resource), PRODUCT)),
    ]);
  }

  async #reconcile(signal: AbortSignal): Promise<ReconcileResult> {
    const { client, namespace, log } = this.#options;
    // The Secret is read last, so that it is never older than the Secret from which the caBundles were made.
    const configurations = await readConfigurations(client, signal);
    const secret = await client.get<Secret>(`${secretsPath(namespace)}/${TLS_SECRET}`, signal);
    const stored = readKeyring(secret);
    const context = this.#observe(configurations, stored);
    this.#serve(stored.leaf, configurations);

    const blocker = blockerIn(configurations, secret);
    if (blocker) this.#logProblem('info', blocker);
    if (context.hosts.length === 0 || hasNewerFormat(secret)) return 'converged';
    if (this.#mustWaitForRestore(stored, context)) return 'waiting';

    const { keyring, change } = await nextChange(stored, context);
    if (change) {
      if (await writeKeyring(this.#options, secret, keyring, signal)) {
        this.#lastKeyring = keyring;
        log.info({ hosts: context.hosts }, change);
      }
      return 'retry';
    }
    this.#lastKeyring = keyring;
    let wrote = false;
    for (const configuration of configurations) {
      if (!(await publishBundle(client, configuration, trustBundle(keyring), signal))) continue;
      log.info({ resource: configuration.resource }, 'Wrote the caBundle');
      wrote = true;
    }
    if (wrote) return 'retry';
    if (!blocker) this.#logOnce.reset();
    const underWay = keyring.next || (keyring.forced && keyring.retiring.length > 0);
    return underWay || this.#served?.cert !== keyring.leaf.cert ? 'waiting' : 'converged';
  }

  #observe(configurations: readonly WebhookConfiguration[], stored: StoredKeyring): KeyringContext {
    const { stepMs, overlapMs } = this.#timings;
    const now = Date.now();
    const bundles = bundlesOf(configurations);
    const trusted = trustedByAll(bundles);
    const signing = `signing ${stored.authority?.cert} after ${stored.retiring.join('')}`;
    const states = [...trusted];
    if (!isUsable(stored.authority, now)) states.push(NO_CA);
    else if (trusted.includes(stored.authority.cert)) states.push(signing);
    this.#since = new Map(states.map((state) => [state, this.#since.get(state) ?? performance.now()]));
    return {
      now,
      lifetimes: this.#options.lifetimes ?? LIFETIMES,
      hosts: hostsOf(configurations),
      published: bundles.flat(),
      lastKeyring: this.#lastKeyring,
      mayPromote: stored.next !== undefined && this.#hasLasted(stored.next.cert, stepMs),
      mayRetire: this.#hasLasted(signing, stored.forced ? stepMs : overlapMs),
    };
  }

  #hasLasted(state: string, milliseconds: number): boolean {
    return performance.now() - (this.#since.get(state) ?? Number.POSITIVE_INFINITY) >= milliseconds;
  }

  /**
   * If the Secret has lost its CA but a CA is published, a running replica probably has that CA in memory and will
   * restore it. A replica that has no CA in memory therefore waits briefly before it issues a new one.
   */
  #mustWaitForRestore(stored: StoredKeyring, { now, published, lastKeyring }: KeyringContext): boolean {
    if (isUsable(stored.authority, now) || lastKeyring || published.length === 0) return false;
    return !this.#hasLasted(NO_CA, this.#timings.settleMs);
  }

  /** Switches to the Secret's leaf, unless the current leaf works and an API server may not trust the new leaf yet. */
  #serve(leaf: KeyPair | undefined, configurations: readonly WebhookConfiguration[]): void {
    const hosts = hostsOf(configurations);
    const trusted = trustedByAll(bundlesOf(configurations));
    const settled = trusted.filter((cert) => this.#hasLasted(cert, this.#timings.settleMs));
    const works = (pair: KeyPair | undefined, authorities: readonly string[]): boolean =>
      isUsable(pair, Date.now()) &&
      hasBegun(pair.cert, Date.now()) &&
      covers(pair.cert, hosts) &&
      authorities.some((ca) => isIssuedBy(pair.cert, ca));
    if (leaf && leaf.cert !== this.#served?.cert && (works(leaf, settled) || !works(this.#served, trusted))) {
      this.#served = servingPair(leaf);
      this.#options.onChange(this.#served);
    }
    // One configuration is enough. Admins delete one in an emergency, and the other then still needs a ready replica.
    this.#servedIsAccepted = configurations.length > 0 && works(this.#served, trusted);
  }

  #logProblem(level: 'info' | 'warn', message: string): void {
    if (this.#logOnce.shouldLog(message)) this.#options.log[level](message);
  }
}

function trustedByAll(bundles: readonly string[][]): string[] {
  return (bundles[0] ?? []).filter((cert) => bundles.every((bundle) => bundle.includes(cert)));
}

function blockerIn(configurations: readonly WebhookConfiguration[], secret: Secret | undefined): string | undefined {
  if (hasNewerFormat(secret)) return `The Secret ${TLS_SECRET} is from a newer release; serving it without renewing it`;
  if (configurations.length === CONFIGURATION_RESOURCES.length && hostsOf(configurations).length > 0) return undefined;
  return `Waiting for the MutatingWebhookConfiguration and the ValidatingWebhookConfiguration named ${PRODUCT}`;
}

interface Secret {
  metadata: { resourceVersion?: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  data?: Record<string, string>;
}

/** An admin sets this annotation to any value to start a CA rollover. It is removed when the rollover begins. */
const ROTATE_ANNOTATION = `${WARDEN_PREFIX}rotate-ca`;
const ROLLOVER_ANNOTATION = `${WARDEN_PREFIX}rollover`;
const FORMAT_ANNOTATION = `${WARDEN_PREFIX}tls-format`;
const FORMAT = 1;

function secretsPath(namespace: string): string {
  return `/api/v1/namespaces/${encodeURIComponent(namespace)}/secrets`;
}

/**
 * Returns whether a newer release wrote the Secret, as happens during an upgrade or a downgrade. Every format keeps
 * `tls.crt` and `tls.key`, so the certificate can still be served.
 */
function hasNewerFormat(secret: Secret | undefined): boolean {
  return Number(secret?.metadata.annotations?.[FORMAT_ANNOTATION]) > FORMAT;
}

export function readKeyring(secret: Secret | undefined): StoredKeyring {
  const annotations = secret?.metadata.annotations ?? {};
  const text = (key: string): string => Buffer.from(secret?.data?.[key] ?? '', 'base64').toString();
  const authority = (name: string): KeyPair | undefined => {
    const cert = parseCertificate(text(`${name}.crt`));
    return cert?.ca ? matchingPair(cert.toString(), text(`${name}.key`)) : undefined;
  };
  return {
    authority: authority('ca'),
    leaf: matchingPair(text('tls.crt'), text('tls.key')),
    next: authority('next-ca'),
    retiring: splitBundle(text('retiring-ca.crt')),
    rolloverRequested: ROTATE_ANNOTATION in annotations,
    forced: ROLLOVER_ANNOTATION in annotations,
  };
}

/**
 * Writes the keyring. If another replica has written the Secret since it was read, it returns false or throws a 409.
 */
async function writeKeyring(
  { client, namespace }: { client: KubeClient; namespace: string },
  read: Secret | undefined,
  keyring: Keyring,
  signal: AbortSignal,
): Promise<boolean> {
  const path = `${secretsPath(namespace)}/${TLS_SECRET}`;
  // RBAC cannot limit a POST to one name, and PUT does not create Secrets. A server-side apply of an empty Secret
  // creates the Secret and never overwrites data.
  const empty = { apiVersion: 'v1', kind: 'Secret', metadata: { name: TLS_SECRET } };
  const secret = read ?? (await client.apply<Secret>(path, empty, signal));
  if (!read && secret.data) return false;
  const files = {
    'ca.crt': keyring.authority.cert,
    'ca.key': keyring.authority.key,
    'tls.crt': keyring.leaf.cert,
    'tls.key': keyring.leaf.key,
    'next-ca.crt': keyring.next?.cert,
    'next-ca.key': keyring.next?.key,
    'retiring-ca.crt': keyring.retiring.join(''),
  };
  const data = Object.fromEntries(
    Object.entries(files).flatMap(([key, text]) => (text ? [[key, Buffer.from(text).toString('base64')]] : [])),
  );
  const annotations = {
    ...secret.metadata.annotations,
    [FORMAT_ANNOTATION]: String(FORMAT),
    [ROLLOVER_ANNOTATION]: keyring.forced ? 'forced' : undefined,
    ...(!keyring.rolloverRequested && { [ROTATE_ANNOTATION]: undefined }),
  };
  const labels = { 'app.kubernetes.io/name': PRODUCT, ...secret.metadata.labels };
  await client.replace(path, { ...secret, metadata: { ...secret.metadata, labels, annotations }, data }, signal);
  return true;
}
