import type { Logger } from 'pino';
import { errorMessage } from '../core/text.ts';
import { onAbort, pause, raceAbort } from '../runtime/abort.ts';
import { jitter, nextDelay } from '../runtime/backoff.ts';
import { LogOnce } from '../runtime/log.ts';
import { TIMINGS, type Timings } from '../runtime/timings.ts';
import type { KubeClient, WatchEvent } from './client.ts';
import { hasStatus, KubeError } from './error.ts';
import { type ObjectMeta, objectKey, revision, Store, type StoreChange } from './store.ts';

/** A collection in the Kubernetes API, which can be listed or watched. */
export interface Resource<Raw, Item> {
  readonly path: string;
  /** The plural name, as kubectl takes it and as logs and metrics show it. */
  readonly resource: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  /** Keeps the fields that are needed. An object that is mapped to undefined counts as absent. */
  readonly transform: (raw: Raw) => Item | undefined;
}

export interface InformerOptions<Raw, Item> extends Resource<Raw, Item> {
  client: KubeClient;
  onChange?: ((before: Item | undefined, after: Item | undefined) => void) | undefined;
  /** Called with 0 at the start, and with 1 when a list or watch fails or ends early, but not at a watch's routine end. */
  onRestart?: ((resource: string, count: number) => void) | undefined;
  /**
   * For a resource that the ServiceAccount may or may not be allowed to read. It is called with true after each list,
   * and with false after each 403, which then does not count as a failure.
   */
  onAccess?: ((isAllowed: boolean) => void) | undefined;
  log: Logger;
  timings?: Partial<Timings['informer']> | undefined;
}

/** A cache of one resource, kept current by list and watch. */
export class Informer<Raw, Item> {
  /** Whether the items are known to be from before a restore of etcd. It is false again after the next list. */
  outdated = false;
  readonly #options: InformerOptions<Raw, Item>;
  readonly #timings: Timings['informer'];
  readonly #store = new Store<Item>();
  readonly #firstList = new AbortController();
  readonly #logOnce = new LogOnce();
  #relistAt = 0;

  constructor(options: InformerOptions<Raw, Item>) {
    this.#options = options;
    this.#timings = { ...TIMINGS.informer, ...options.timings };
  }

  /** Whether a complete list has been read. Once true, it stays true. */
  get synced(): boolean {
    return this.#firstList.signal.aborted;
  }

  /** Resolves after the first complete list. Rejects with the signal's reason if the signal aborts before that. */
  async whenSynced(signal?: AbortSignal): Promise<void> {
    if (!this.synced) await raceAbort(new Promise<void>((resolve) => onAbort(this.#firstList.signal, resolve)), signal);
  }

  /** The key is `namespace/name`, or `name` for a resource without namespaces. */
  get(key: string): Item | undefined {
    return this.#store.get(key);
  }

  /** Returns the same array until an item changes, so that callers can memoise on it. */
  values(): readonly Item[] {
    return this.#store.values();
  }

  /**
   * Stores the reply to this process's own write before the watch event arrives. The object must match the selectors.
   */
  accept(raw: Raw): void {
    this.#notify(this.#store.written(metadataOf(raw), this.#transform(raw)));
  }

  /** Runs until the signal aborts, and never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const { retry, silenceMs, relistMs } = this.#timings;
    let delayMs: number | undefined;
    this.#options.onRestart?.(this.#options.resource, 0);
    while (!signal.aborted) {
      const started = performance.now();
      let failed = false;
      let isForbidden = false;
      try {
        if (this.synced) await this.#checkForRestore(signal);
        if (started >= this.#relistAt) {
          await this.#list(signal);
          this.#relistAt = performance.now() + jitter(relistMs);
        }
        await this.#watch(signal);
      } catch (error) {
        if (signal.aborted) return;
        isForbidden = this.#options.onAccess !== undefined && hasStatus(error, 403);
        failed = true;
        if (isForbidden) this.#onForbidden();
        else this.#onFailure(error);
      }
      const ranLong = performance.now() - started >= silenceMs / 4;
      if (!failed && ranLong) this.#onSuccess();
      else if (!isForbidden) this.#callHandler(() => this.#options.onRestart?.(this.#options.resource, 1));
      delayMs = nextDelay(ranLong ? undefined : delayMs, retry);
      await pause(jitter(delayMs), signal);
    }
  }

  /**
   * A restore of etcd lowers the revision, and a watch from the old one then reports nothing and no error. So the
   * revision is checked before each watch.
   */
  async #checkForRestore(signal: AbortSignal): Promise<void> {
    const { client, path, fieldSelector, log, resource } = this.#options;
    const seen = this.#store.resourceVersion;
    const current = await client.currentVersion(path, { fieldSelector, signal }).catch((error: unknown) => {
      // A restore needs an outage, and by the end of it the revision may have passed the old one again. The list costs
      // little extra, since an API server that has restarted seldom lets a watch resume.
      this.#relistAt = 0;
      throw error;
    });
    if (this.outdated || revision(current) >= revision(seen)) return;
    log.warn({ resource, seen, current }, 'The revision went back, as after a restore of etcd; listing again');
    this.outdated = true;
    this.#relistAt = 0;
  }

  async #list(signal: AbortSignal): Promise<void> {
    const { client, path, labelSelector, fieldSelector } = this.#options;
    const finish = this.#store.beginList();
    const { items, resourceVersion } = await client.listWithVersion(
      path,
      (raw: Raw) => this.#store.entryFor(metadataOf(raw), this.#transform(raw)),
      { labelSelector, fieldSelector, signal },
    );
    const changes = finish(items, resourceVersion);
    this.#firstList.abort();
    this.outdated = false;
    this.#callHandler(() => this.#options.onAccess?.(true));
    this.#notify(changes);
  }

  #watch(signal: AbortSignal): Promise<void> {
    const { client, path, labelSelector, fieldSelector } = this.#options;
    const { resourceVersion } = this.#store;
    const options = { labelSelector, fieldSelector, resourceVersion, silenceMs: this.#timings.silenceMs, signal };
    return client.watch<Raw>(path, (event) => this.#onEvent(event), options);
  }

  #onEvent({ type, object }: WatchEvent<Raw>): void {
    this.#onSuccess();
    const metadata = metadataOf(object);
    if (type === 'BOOKMARK') this.#store.resourceVersion = metadata.resourceVersion ?? this.#store.resourceVersion;
    else this.#notify(this.#store.watched(metadata, type === 'DELETED' ? undefined : this.#transform(object)));
  }

  #onFailure(error: unknown): void {
    const { log, resource } = this.#options;
    // After a 410 or a 504 the watch cannot resume, so the resource is listed again. 410 means that the resourceVersion
    // has been compacted away, and 504 that it is ahead of the server, as after a restore of etcd. A silent
    // connection may have hidden an outage, and with it a restore.
    const wasSilent = error instanceof KubeError && error.reason === 'Timeout';
    if (hasStatus(error, 410, 504) || wasSilent) this.#relistAt = 0;
    const level = !hasStatus(error, 410) && this.#logOnce.shouldLog() ? 'warn' : 'debug';
    log[level]({ resource, error: errorMessage(error) }, 'Cannot watch the Kubernetes API; retrying');
  }

  /** What may no longer be read is dropped, and is listed afresh once the right is back. */
  #onForbidden(): void {
    this.#relistAt = 0;
    this.#callHandler(() => this.#options.onAccess?.(false));
    this.#notify(this.#store.beginList()([], ''));
  }

  #onSuccess(): void {
    const { log, resource } = this.#options;
    if (this.#logOnce.reset()) log.info({ resource }, 'Watching the Kubernetes API again');
  }

  /** If `transform` throws, the object keeps its last known state, so that it is not mistaken for deleted. */
  #transform(raw: Raw): Item | undefined {
    const { transform, log, resource } = this.#options;
    try {
      return transform(raw);
    } catch (error) {
      const key = objectKey(metadataOf(raw));
      log.error({ resource, key, err: error }, 'Cannot read an object; keeping its last known state');
      return this.#store.get(key);
    }
  }

  #notify(changes: readonly StoreChange<Item>[]): void {
    for (const [before, after] of changes) this.#callHandler(() => this.#options.onChange?.(before, after));
  }

  #callHandler(handler: () => void): void {
    try {
      handler();
    } catch (error) {
      this.#options.log.error({ resource: this.#options.resource, err: error }, 'A watch handler failed');
    }
  }
}

function metadataOf(raw: unknown): ObjectMeta {
  return (raw as { metadata?: ObjectMeta }).metadata ?? {};
}
