import { PRODUCT } from '../core/api/names.ts';
import { pause, withDeadline } from '../runtime/abort.ts';
import { jitter } from '../runtime/backoff.ts';
import { ConnectionError, exchange, type HttpRequest, type HttpResponse } from '../runtime/http.ts';
import { type CredentialSource, type Credentials, closeIdleConnections } from './credentials.ts';
import { KubeError } from './error.ts';

export interface KubeRequest extends Pick<HttpRequest, 'beforeSend' | 'onChunk'> {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  body?: { type: string; text: string };
  signal?: AbortSignal | undefined;
  /** The deadline of the whole call, with all of its attempts. With `onChunk`, each chunk restarts the deadline. */
  timeoutMs: number;
}

const THROTTLED_ATTEMPTS = 3;

/** Sends authenticated requests to the API server, and repeats them after a 401, a 429 or a stale connection. */
export class KubeTransport {
  readonly #server: URL;
  readonly #credentials: CredentialSource;

  constructor(server: string, credentials: CredentialSource) {
    this.#server = new URL(server);
    this.#credentials = credentials;
  }

  async send(call: KubeRequest): Promise<HttpResponse> {
    call.signal?.throwIfAborted();
    const { timeoutMs, onChunk } = call;
    const timeoutError = (): KubeError => this.#noReply(call, 'Timeout', `no reply for ${timeoutMs / 1000} s`);
    // The deadline also covers loading the credentials, since a credential plugin may hang.
    return withDeadline({ timeoutMs, timeoutError, signal: call.signal }, (signal, restartDeadline) => {
      const onChunkInTime = (chunk: string): void => {
        restartDeadline();
        onChunk?.(chunk);
      };
      return this.#sendWithRetries({ ...call, onChunk: onChunk && onChunkInTime }, signal);
    });
  }

  close(): void {
    this.#credentials.close();
  }

  async #sendWithRetries(call: KubeRequest, signal: AbortSignal): Promise<HttpResponse> {
    let reauthenticated = false;
    let throttled = 0;
    for (;;) {
      const credentials = await this.#credentials.current();
      signal.throwIfAborted();
      const reply = await this.#attempt(call, credentials, signal);
      // Each stale connection leaves the pool, so these retries come to an end.
      if (reply === 'stale') continue;
      if (reply.status === 401 && !reauthenticated) {
        reauthenticated = true;
        this.#credentials.invalidate(credentials);
      } else if (reply.status === 429 && ++throttled < THROTTLED_ATTEMPTS) {
        const retryAfterMs = (Number(reply.headers['retry-after']) || 0) * 1000;
        await pause(Math.min(retryAfterMs + jitter(200), call.timeoutMs), signal);
      } else return reply;
    }
  }

  /** Returns `stale` when the server had closed the pooled connection and the call is safe to repeat. */
  async #attempt(call: KubeRequest, credentials: Credentials, signal: AbortSignal): Promise<HttpResponse | 'stale'> {
    const { method, body, beforeSend, onChunk } = call;
    const headers = {
      ...credentials.headers,
      accept: 'application/json',
      'user-agent': PRODUCT,
      ...(body && { 'content-type': body.type, 'content-length': Buffer.byteLength(body.text) }),
    };
    const options = { ...credentials, method, path: this.#server.pathname.replace(/\/$/, '') + call.path, headers };
    try {
      return await exchange({ url: this.#server, options, body: body?.text, signal, beforeSend, onChunk });
    } catch (error) {
      // When one connection has gone silent, each idle connection beside it would cost another full deadline.
      if (signal.aborted) closeIdleConnections(credentials.agent);
      if (!(error instanceof ConnectionError)) throw error;
      const { failure, message } = error;
      // POST is the only method that could take effect twice.
      if (failure === 'stale' && method !== 'POST') return 'stale';
      const cause = failure === 'cut-short' ? 'the reply was cut short' : message;
      throw this.#noReply(call, failure === 'stale' ? 'StaleConnection' : 'Unreachable', cause);
    }
  }

  #noReply(call: KubeRequest, reason: string, cause: string): KubeError {
    return new KubeError(0, reason, `${describeCall(call)}: Kubernetes API at ${this.#server.origin}: ${cause}`);
  }
}

export function describeCall(call: Pick<KubeRequest, 'method' | 'path'>): string {
  return `${call.method} ${call.path.split('?')[0]}`;
}
