import http from 'node:http';
import https from 'node:https';
import { PRODUCT } from '../core/api/names.ts';
import { errorMessage } from '../core/text.ts';
import { onAbort } from '../runtime/abort.ts';
import { HetznerError, invalidResponse } from './errors.ts';

export interface ResponseEvent {
  readonly api: 'cloud' | 'robot';
  readonly method: string;
  /** 0 when no whole reply came. */
  readonly status: number;
}

export interface TransportOptions {
  readonly endpoint: string;
  readonly version: string;
  readonly onResponse?: (event: ResponseEvent) => void;
}

export interface HetznerRequest {
  readonly method: string;
  readonly path: string;
  readonly authorization: string;
  readonly body?: object;
  readonly signal?: AbortSignal;
}

export interface HetznerReply {
  readonly status: number;
  readonly headers: http.IncomingHttpHeaders;
  readonly correlationId: string | undefined;
  /** Undefined when the body is empty or not JSON. */
  readonly json: unknown;
}

const MAX_REPLY_MIB = 16;
/** After Node's own 250 ms it would give up on IPv4 for IPv6, which most pods lack. */
const CONNECT_ATTEMPT_MS = 2500;
// Short, so that we close first: a write sent as the other side closes cannot be told from a lost reply.
const IDLE_SOCKET_MS = 20_000;
// Anything shorter is no real credential, and blanking it would garble ordinary words.
const SHORTEST_SECRET = 12;

/** One JSON exchange with a deadline. It neither retries nor follows redirects, which would carry the credentials. */
export class HetznerTransport {
  readonly #api: ResponseEvent['api'];
  readonly #options: TransportOptions;
  readonly #deadlineMs: number;
  readonly #base: string;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor(api: ResponseEvent['api'], options: TransportOptions, deadlineMs: number) {
    this.#api = api;
    this.#options = options;
    this.#deadlineMs = deadlineMs;
    this.#base = options.endpoint.replace(/\/+$/, '');
    this.#protocol = new URL(this.#base).protocol === 'http:' ? http : https;
    this.#agent = new this.#protocol.Agent({
      keepAlive: true,
      maxFreeSockets: 4,
      timeout: IDLE_SOCKET_MS,
      autoSelectFamilyAttemptTimeout: CONNECT_ATTEMPT_MS,
    });
  }

  /** How messages name a request. */
  describe(method: string, path: string): string {
    return `${this.#api === 'cloud' ? 'Hetzner' : 'Robot'} ${method} ${path.split('?', 1)[0]}`;
  }

  /** Resolves with any status. Rejects with a HetznerError, or with the signal's reason. */
  async send(request: HetznerRequest): Promise<HetznerReply> {
    request.signal?.throwIfAborted();
    let status = 0;
    try {
      const reply = await this.#exchange(request);
      status = reply.status;
      return reply;
    } finally {
      // A request that we withdrew says nothing about Hetzner.
      if (status !== 0 || !request.signal?.aborted) {
        this.#options.onResponse?.({ api: this.#api, method: request.method, status });
      }
    }
  }

  #exchange({ method, path, authorization, body, signal }: HetznerRequest): Promise<HetznerReply> {
    const what = this.describe(method, path);
    let release: (() => void) | undefined;
    return new Promise<HetznerReply>((resolve, reject) => {
      const outgoing = this.#protocol.request(this.#base + path, {
        method,
        agent: this.#agent,
        headers: {
          accept: 'application/json',
          authorization,
          'user-agent': `${PRODUCT}/${this.#options.version}`,
          ...(body && { 'content-type': 'application/json' }),
        },
      });
      const fail = (error: unknown): void => {
        reject(error);
        outgoing.destroy();
      };
      const broke = (error: NodeJS.ErrnoException): void => {
        // Failing on each of several addresses gives an AggregateError with a code and no message.
        const cause = errorMessage(error) || error.code;
        fail(
          new HetznerError(`${what}: the connection failed: ${cause}`, { code: 'network_error', kind: 'transient' }),
        );
      };
      const timer = setTimeout(() => {
        const message = `${what}: no reply within ${this.#deadlineMs / 1000} s`;
        fail(new HetznerError(message, { code: 'timeout', kind: 'transient' }));
      }, this.#deadlineMs);
      const stopListening = onAbort(signal, () => fail(signal?.reason));
      release = (): void => {
        clearTimeout(timer);
        stopListening();
      };

      outgoing.on('error', broke).on('response', (incoming) => {
        const chunks: Buffer[] = [];
        let size = 0;
        incoming.on('error', broke);
        incoming.on('data', (chunk: Buffer) => {
          size += chunk.length;
          if (size > MAX_REPLY_MIB * 2 ** 20) fail(invalidResponse(what, `the reply is over ${MAX_REPLY_MIB} MiB`));
          else chunks.push(chunk);
        });
        incoming.on('end', () => resolve(toReply(incoming, Buffer.concat(chunks).toString(), authorization)));
      });
      outgoing.end(body && JSON.stringify(body));
    }).finally(() => release?.());
  }
}

function toReply(incoming: http.IncomingMessage, text: string, authorization: string): HetznerReply {
  // A proxy may echo the request's headers in its error.
  const secret = authorization.slice(authorization.indexOf(' ') + 1);
  const redact = (value: string): string =>
    secret.length < SHORTEST_SECRET ? value : value.replaceAll(secret, '[redacted]');
  const correlationId = incoming.headers['x-correlation-id'];
  return {
    status: incoming.statusCode ?? 0,
    headers: incoming.headers,
    correlationId: typeof correlationId === 'string' ? redact(correlationId) : undefined,
    json: parseJson(redact(text)),
  };
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
