import { STATUS_CODES } from 'node:http';
import { PRODUCT } from '../core/api/names.ts';
import { orUndefined } from '../core/json.ts';
import type { HttpResponse } from '../runtime/http.ts';
import { TIMINGS } from '../runtime/timings.ts';
import { hasStatus, KubeError } from './error.ts';
import { describeCall, type KubeRequest, type KubeTransport } from './transport.ts';

interface ListOptions {
  labelSelector?: string | undefined;
  fieldSelector?: string | undefined;
  signal?: AbortSignal | undefined;
}

interface WatchOptions extends ListOptions {
  resourceVersion: string;
  /** The watch fails when nothing arrives for this long. */
  silenceMs: number;
}

export interface WatchEvent<Raw> {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  object: Raw;
}

export interface ClientOptions {
  timeoutMs?: number;
  pageSize?: number;
  assertMayWrite?: () => void;
}

interface Page<Raw> {
  items?: Raw[] | null;
  metadata?: { resourceVersion?: string; continue?: string };
}

interface Status {
  code?: number;
  reason?: string;
  message?: string;
}

/** An object for which this returns undefined is left out. */
type Transform<Raw, Item> = (raw: Raw) => Item | undefined;
type Method = KubeRequest['method'];
type Query = Readonly<Record<string, string | number | undefined>>;

// A page of Nodes is about 1 MB. Only one page at a time is in memory with all of its fields.
const PAGE_SIZE = 100;
const LIST_ATTEMPTS = 3;
const NO_OBJECT = 'metadata.name=-';
const JSON_TYPE = 'application/json';

/** A client of the Kubernetes API. It works on raw JSON, so that unknown fields survive a read and a write. */
export class KubeClient {
  readonly #transport: KubeTransport;
  readonly #options: ClientOptions;

  constructor(transport: KubeTransport, options: ClientOptions = {}) {
    this.#transport = transport;
    this.#options = options;
  }

  /** Returns a client on the same connections that calls `assertMayWrite` right before it sends each write. */
  guarded(assertMayWrite: () => void): KubeClient {
    const assertBoth = (): void => {
      this.#options.assertMayWrite?.();
      assertMayWrite();
    };
    return new KubeClient(this.#transport, { ...this.#options, assertMayWrite: assertBoth });
  }

  async get<T>(path: string, signal?: AbortSignal): Promise<T | undefined> {
    return this.#json<T>({ method: 'GET', path, signal }).catch(undefinedIfAbsent);
  }

  async list<Raw, Item>(path: string, transform: Transform<Raw, Item>, options?: ListOptions): Promise<Item[]> {
    return (await this.listWithVersion(path, transform, options)).items;
  }

  /** Returns the complete list, and the resourceVersion from which a watch continues it. */
  async listWithVersion<Raw, Item>(path: string, transform: Transform<Raw, Item>, options: ListOptions = {}) {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#readPages(path, transform, options);
      } catch (error) {
        if (!hasStatus(error, 410) || attempt === LIST_ATTEMPTS) throw error;
      }
    }
  }

  /**
   * Returns the resourceVersion that a list would have now. It selects one name, so its cost does not grow with the
   * collection. Pass the `fieldSelector` of a collection that RBAC limits to certain names.
   */
  async currentVersion(path: string, { fieldSelector = NO_OBJECT, signal }: ListOptions): Promise<string> {
    return (await this.listWithVersion(path, () => undefined, { fieldSelector, signal })).resourceVersion;
  }

  /** Resolves when the server ends the watch, and rejects when it breaks or reports an error. */
  async watch<Raw>(path: string, onEvent: (event: WatchEvent<Raw>) => void, options: WatchOptions): Promise<void> {
    const { labelSelector, fieldSelector, resourceVersion, silenceMs, signal } = options;
    // The server is asked to end the watch well before `silenceMs`, so a longer silence means a dead connection.
    const timeoutSeconds = Math.ceil((silenceMs / 1000) * (0.5 + Math.random() / 4));
    const query = { labelSelector, fieldSelector, resourceVersion, timeoutSeconds };
    let unfinished = '';
    const call: KubeRequest = {
      method: 'GET',
      path: withQuery(path, { watch: 'true', allowWatchBookmarks: 'true', ...query }),
      signal,
      timeoutMs: silenceMs,
      onChunk: (chunk: string): void => {
        const lines = chunk.split('\n');
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop() ?? '';
        for (const line of lines) {
          const event = parse<WatchEvent<Raw> | { type: 'ERROR'; object: Status }>(call, line);
          if (event.type === 'ERROR') throw apiError(call, event.object.code ?? 500, event.object);
          onEvent(event);
        }
      },
    };
    assertSuccess(call, await this.#transport.send(call));
  }

  create<T>(path: string, body: unknown, signal?: AbortSignal): Promise<T> {
    return this.#write('POST', path, JSON_TYPE, body, signal);
  }

  replace<T>(path: string, body: unknown, signal?: AbortSignal): Promise<T> {
    return this.#write('PUT', path, JSON_TYPE, body, signal);
  }

  mergePatch<T>(path: string, body: unknown, signal?: AbortSignal): Promise<T> {
    return this.#write('PATCH', path, 'application/merge-patch+json', body, signal);
  }

  strategicPatch<T>(path: string, body: unknown, signal?: AbortSignal): Promise<T> {
    return this.#write('PATCH', path, 'application/strategic-merge-patch+json', body, signal);
  }

  /** Server-side apply, which takes over the fields in `body` from any other manager. */
  apply<T>(path: string, body: unknown, signal?: AbortSignal): Promise<T> {
    return this.#write('PATCH', withQuery(path, { force: 'true' }), 'application/apply-patch+yaml', body, signal);
  }

  /** Succeeds when the object is already gone. */
  async delete(path: string, signal?: AbortSignal): Promise<void> {
    await this.#json({ method: 'DELETE', path, signal }).catch(undefinedIfAbsent);
  }

  close(): void {
    this.#transport.close();
  }

  async #readPages<Raw, Item>(path: string, transform: Transform<Raw, Item>, options: ListOptions) {
    const { labelSelector, fieldSelector, signal } = options;
    const items: Item[] = [];
    const query = { labelSelector, fieldSelector, limit: this.#options.pageSize ?? PAGE_SIZE };
    for (let token: string | undefined; ; ) {
      const call = { method: 'GET', path: withQuery(path, { ...query, continue: token }), signal } as const;
      const page: Page<Raw> = await this.#json(call);
      const resourceVersion = page.metadata?.resourceVersion;
      if (page.items === undefined || resourceVersion === undefined) throw badReply(call, 'a list');
      for (const raw of page.items ?? []) {
        const item = transform(raw);
        if (item !== undefined) items.push(item);
      }
      token = page.metadata?.continue;
      if (!token) return { items, resourceVersion };
    }
  }

  #write<T>(method: Method, path: string, type: string, body: unknown, signal?: AbortSignal): Promise<T> {
    const text = JSON.stringify(body);
    return this.#json({ method, path: withQuery(path, { fieldManager: PRODUCT }), body: { type, text }, signal });
  }

  async #json<T>(call: Omit<KubeRequest, 'timeoutMs'>): Promise<T> {
    const reply = await this.#transport.send({
      ...call,
      timeoutMs: this.#options.timeoutMs ?? TIMINGS.kube.requestMs,
      beforeSend: call.method === 'GET' ? undefined : this.#options.assertMayWrite,
    });
    assertSuccess(call, reply);
    return parse(call, reply.text);
  }
}

type CallTarget = Pick<KubeRequest, 'method' | 'path'>;

function withQuery(path: string, query: Query): string {
  const pairs = Object.entries(query).flatMap(([key, value]) => (value ? `${key}=${encodeURIComponent(value)}` : []));
  return `${path}${path.includes('?') ? '&' : '?'}${pairs.join('&')}`;
}

function undefinedIfAbsent(error: unknown): undefined {
  if (!hasStatus(error, 404)) throw error;
}

function assertSuccess(call: CallTarget, { status, text }: HttpResponse): void {
  if (status >= 200 && status < 300) return;
  // A proxy in front of the API server answers in HTML or plain text.
  throw apiError(call, status, orUndefined(() => parse<Status>(call, text)) ?? {});
}

function apiError(call: CallTarget, status: number, details: Status): KubeError {
  const reason = details.reason || (STATUS_CODES[status] ?? 'Unknown').replaceAll(' ', '');
  const explanation = details.message ? `: ${details.message}` : '';
  return new KubeError(status, reason, `${describeCall(call)}: ${status} ${reason}${explanation}`);
}

function parse<T>(call: CallTarget, text: string): T {
  // The parser's own message quotes the text, which may be a Secret.
  const value = orUndefined<unknown>(() => JSON.parse(text));
  if (value === undefined) throw badReply(call, 'JSON');
  if (typeof value !== 'object' || value === null) throw badReply(call, 'an object');
  return value as T;
}

function badReply(call: CallTarget, expected: string): KubeError {
  return new KubeError(0, 'BadReply', `${describeCall(call)}: the reply is not ${expected}`);
}
