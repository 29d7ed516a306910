import { PRODUCT, TLS_SECRET } from '../core/api/names.ts';
import { errorMessage } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus } from '../kube/error.ts';
import { Informer } from '../kube/informer.ts';
import { onAbort, pause } from '../runtime/abort.ts';
import { jitter, nextDelay } from '../runtime/backoff.ts';
import type { Timings } from '../runtime/timings.ts';
import {
  bundlesOf,
  CONFIGURATION_RESOURCES,
  type Configuration,
  configurationsPath,
  hostsOf,
  publishBundle,
  readConfigurations,
} from './configurations.ts';
import { covers, isIssuedBy, type Pair, servingPair } from './inspect.ts';
import { LIFETIMES, type Lifetimes } from './issue.ts';
import { isUsable, type Keyring, nextChange, type Situation, type StoredKeyring, trustBundle } from './keyring.ts';
import { hasNewerFormat, readKeyring, type Secret, secretsPath, writeKeyring } from './secret.ts';
import type { CertificateSource, ServingPair, SourceOptions } from './source.ts';

export interface ManagedCertificateOptions extends SourceOptions {
  client: KubeClient;
  namespace: string;
  onWatchRestart?: ((resource: string) => void) | undefined;
  timings: Pick<Timings, 'tls' | 'informer'>;
  lifetimes?: Lifetimes;
}

/** `busy`: look again now. `waiting`: a wait is running out. */
type Outcome = 'busy' | 'waiting' | 'converged';

/** Issues, publishes and rotates the serving certificate. Every replica runs it; resource versions settle their races. */
export function managedCertificate(options: ManagedCertificateOptions): CertificateSource {
  return new ManagedCertificate(options);
}

class ManagedCertificate implements CertificateSource {
  readonly #options: ManagedCertificateOptions;
  readonly #timings: Timings['tls'];
  #served: ServingPair | undefined;
  #servedIsAccepted = false;
  #remembered: Keyring | undefined;
  /** When each fact that holds now was first seen, on the monotonic clock, so that no wait rests on another's clock. */
  #since = new Map<string, number>();
  #lastComplaint: string | undefined;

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
      const outcome = await this.#pass(signal).catch((error: unknown): Outcome => {
        // A conflict is another replica doing the same work.
        if (!signal.aborted && !hasStatus(error, 409)) {
          this.#complain('warn', `Cannot maintain the serving certificate; retrying: ${errorMessage(error)}`);
        }
        return 'busy';
      });
      // The backoff also bounds a fight with anything else that writes the caBundle.
      const { retry, settleMs, resyncMs } = this.#timings;
      delayMs = outcome === 'busy' ? nextDelay(delayMs, retry) : undefined;
      if (delayMs !== undefined) await pause(jitter(delayMs), signal);
      else await pause(jitter(outcome === 'waiting' ? settleMs / 3 : resyncMs), changed.signal);
    }
    unsubscribe();
    await watching;
  }

  /** The watches only say when to look: a pass that acted on a stale cache would undo another replica's step. */
  async #watch(onChange: () => void, signal: AbortSignal): Promise<void> {
    const { client, namespace, log, onWatchRestart: onRestart } = this.#options;
    const timings = this.#options.timings.informer;
    const transform = (raw: Secret): string | undefined => raw.metadata.resourceVersion;
    const watch = (resource: string, path: string, name: string): Promise<void> => {
      const fieldSelector = `metadata.name=${name}`;
      return new Informer({ client, path, resource, fieldSelector, transform, onChange, onRestart, log, timings }).run(
        signal,
      );
    };
    await Promise.all([
      watch('secrets', secretsPath(namespace), TLS_SECRET),
      ...CONFIGURATION_RESOURCES.map((resource) => watch(resource, configurationsPath(resource), PRODUCT)),
    ]);
  }

  async #pass(signal: AbortSignal): Promise<Outcome> {
    const { client, namespace, log } = this.#options;
    // In this order, the Secret is never older than the one that the caBundles were made from.
    const configurations = await readConfigurations(client, signal);
    const secret = await client.get<Secret>(`${secretsPath(namespace)}/${TLS_SECRET}`, signal);
    const stored = readKeyring(secret);
    const situation = this.#observe(configurations, stored);
    this.#serve(stored.leaf, configurations);

    const blocker = blockerIn(configurations, secret);
    if (blocker) this.#complain('info', blocker);
    if (situation.hosts.length === 0 || hasNewerFormat(secret)) return 'converged';
    if (this.#awaitsRestore(stored, situation)) return 'waiting';

    const { keyring, change } = await nextChange(stored, situation);
    if (change) {
      if (await writeKeyring(this.#options, secret, keyring, signal)) {
        this.#remembered = keyring;
        log.info({ hosts: situation.hosts }, change);
      }
      return 'busy';
    }
    this.#remembered = keyring;
    if (await this.#publish(configurations, keyring, signal)) return 'busy';
    if (!blocker) this.#lastComplaint = undefined;
    const underWay = keyring.next || (keyring.forced && keyring.retiring.length > 0);
    return underWay || this.#served?.cert !== keyring.leaf.cert ? 'waiting' : 'converged';
  }

  #observe(configurations: readonly Configuration[], stored: StoredKeyring): Situation {
    const { stepMs, overlapMs } = this.#timings;
    const now = Date.now();
    const bundles = bundlesOf(configurations);
    const trusted = trustedByAll(bundles);
    const signing = `signing ${stored.authority?.cert} after ${stored.retiring.join('')}`;
    const facts = [...trusted];
    if (!isUsable(stored.authority, now)) facts.push('lost');
    else if (trusted.includes(stored.authority.cert)) facts.push(signing);
    this.#since = new Map(facts.map((fact) => [fact, this.#since.get(fact) ?? performance.now()]));
    return {
      now,
      lifetimes: this.#options.lifetimes ?? LIFETIMES,
      hosts: hostsOf(configurations),
      published: bundles.flat(),
      remembered: this.#remembered,
      mayPromote: stored.next !== undefined && this.#hasHeld(stored.next.cert, stepMs),
      mayRetire: this.#hasHeld(signing, stored.forced ? stepMs : overlapMs),
    };
  }

  #hasHeld(fact: string, milliseconds: number): boolean {
    return performance.now() - (this.#since.get(fact) ?? Number.POSITIVE_INFINITY) >= milliseconds;
  }

  /** A published CA suggests a running replica that remembers it, so a newcomer holds back its own for a moment. */
  #awaitsRestore(stored: StoredKeyring, { now, published, remembered }: Situation): boolean {
    if (isUsable(stored.authority, now) || remembered || published.length === 0) return false;
    return !this.#hasHeld('lost', this.#timings.settleMs);
  }

  /** Moves to the Secret's leaf, except from one that works to one that an API server may not trust yet. */
  #serve(leaf: Pair | undefined, configurations: readonly Configuration[]): void {
    const hosts = hostsOf(configurations);
    const trusted = trustedByAll(bundlesOf(configurations));
    const settled = trusted.filter((cert) => this.#hasHeld(cert, this.#timings.settleMs));
    const works = (pair: Pair | undefined, authorities: readonly string[]): boolean =>
      isUsable(pair, Date.now()) && covers(pair.cert, hosts) && authorities.some((ca) => isIssuedBy(pair.cert, ca));
    if (leaf && leaf.cert !== this.#served?.cert && (works(leaf, settled) || !works(this.#served, trusted))) {
      this.#served = servingPair(leaf);
      this.#options.onChange(this.#served);
    }
    // Admins delete one configuration in an emergency, and the other must not then be left without a replica.
    this.#servedIsAccepted = configurations.length > 0 && works(this.#served, trusted);
  }

  async #publish(configurations: readonly Configuration[], keyring: Keyring, signal: AbortSignal): Promise<boolean> {
    const { client, log } = this.#options;
    let wrote = false;
    for (const configuration of configurations) {
      if (!(await publishBundle(client, configuration, trustBundle(keyring), signal))) continue;
      log.info({ resource: configuration.resource }, 'Wrote the caBundle');
      wrote = true;
    }
    return wrote;
  }

  #complain(level: 'info' | 'warn', complaint: string): void {
    if (complaint !== this.#lastComplaint) this.#options.log[level](complaint);
    this.#lastComplaint = complaint;
  }
}

function trustedByAll(bundles: readonly string[][]): string[] {
  return (bundles[0] ?? []).filter((cert) => bundles.every((bundle) => bundle.includes(cert)));
}

function blockerIn(configurations: readonly Configuration[], secret: Secret | undefined): string | undefined {
  if (hasNewerFormat(secret)) return `The Secret ${TLS_SECRET} is from a newer release; serving it without renewing it`;
  if (configurations.length === CONFIGURATION_RESOURCES.length && hostsOf(configurations).length > 0) return undefined;
  return `Waiting for the MutatingWebhookConfiguration and the ValidatingWebhookConfiguration named ${PRODUCT}`;
}
