import type http from 'node:http';
import { PRODUCT } from '../core/api/names.ts';
import { orUndefined } from '../core/json.ts';
import { withDeadline } from '../runtime/abort.ts';
import { ConnectionError, exchange, type HttpResponse, ReplyTooLargeError } from '../runtime/http.ts';
import { agentFor, proxyRefusal } from './agent.ts';
import { HetznerError, invalidResponse } from './errors.ts';

export interface ResponseEvent {
  readonly api: 'cloud' | 'robot';
  readonly method: string;
  /** The HTTP status, or 0 when no complete reply came. */
  readonly status: number;
}

export interface TransportOptions {
  readonly endpoint: string;
  readonly proxy?: URL | undefined;
  readonly version: string;
  readonly onResponse?: (event: ResponseEvent) => void;
}

interface HetznerRequest {
  readonly method: string;
  readonly path: string;
  readonly authorization: string;
  readonly body?: object;
  readonly signal?: AbortSignal;
}

export interface HetznerReply extends Omit<HttpResponse, 'text'> {
  readonly correlationId: string | undefined;
  /** Undefined when the body is empty or not JSON. */
  readonly json: unknown;
}

const MAX_REPLY_MIB = 16;
// A shorter secret is not a real credential, and redacting it would garble ordinary words.
const MIN_SECRET_LENGTH = 12;

/**
 * Sends single JSON requests to the Cloud API or to Robot, each with a deadline. It does not retry, and it does not
 * follow redirects, which would send the credentials elsewhere.
 */
export class HetznerTransport {
  readonly #api: ResponseEvent['api'];
  readonly #options: TransportOptions;
  readonly #deadlineMs: number;
  readonly #base: string;
  readonly #agent: http.Agent;

  constructor(api: ResponseEvent['api'], options: TransportOptions, deadlineMs: number) {
    this.#api = api;
    this.#options = options;
    this.#deadlineMs = deadlineMs;
    this.#base = options.endpoint.replace(/\/+$/, '');
    this.#agent = agentFor(new URL(this.#base), options.proxy, deadlineMs);
  }

  /** Names a request for use in messages. */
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
      // A request that the caller cancelled says nothing about Hetzner, so it is not reported.
      if (status !== 0 || !request.signal?.aborted) {
        this.#options.onResponse?.({ api: this.#api, method: request.method, status });
      }
    }
  }

  async #exchange({ method, path, authorization, body, signal }: HetznerRequest): Promise<HetznerReply> {
    const what = this.describe(method, path);
    const headers = {
      accept: 'application/json',
      authorization,
      'user-agent': `${PRODUCT}/${this.#options.version}`,
      ...(body && { 'content-type': 'application/json' }),
    };
    const request = {
      url: new URL(this.#base + path),
      options: { method, agent: this.#agent, headers },
      body: body && JSON.stringify(body),
      maxReplyBytes: MAX_REPLY_MIB * 2 ** 20,
    };
    const { proxy } = this.#options;
    // The proxy is named without its user and password.
    const via = proxy ? ` through the proxy ${proxy.protocol}//${proxy.host}` : '';
    const connectionFailed = (cause: string): HetznerError =>
      new HetznerError(`${what}: the connection${via} failed: ${cause}`, { code: 'network_error', kind: 'transient' });
    const timeoutMs = this.#deadlineMs;
    const timeoutError = (): HetznerError =>
      new HetznerError(`${what}: no reply${via} within ${timeoutMs / 1000} s`, { code: 'timeout', kind: 'transient' });
    try {
      const reply = await withDeadline({ timeoutMs, timeoutError, signal }, (limit) =>
        exchange({ ...request, signal: limit }),
      );
      if (proxy && reply.status === 407) throw connectionFailed(proxyRefusal(reply.status));
      return toReply(reply, authorization);
    } catch (error) {
      if (error instanceof ReplyTooLargeError) throw invalidResponse(what, `the reply is over ${MAX_REPLY_MIB} MiB`);
      throw error instanceof ConnectionError ? connectionFailed(error.message) : error;
    }
  }
}

function toReply({ status, headers, text }: HttpResponse, authorization: string): HetznerReply {
  // A proxy may echo the request's headers in its error.
  const secret = authorization.slice(authorization.indexOf(' ') + 1);
  const redact = (value: string): string =>
    secret.length < MIN_SECRET_LENGTH ? value : value.replaceAll(secret, '[redacted]');
  const correlationId = headers['x-correlation-id'];
  return {
    status,
    headers,
    correlationId: typeof correlationId === 'string' ? redact(correlationId) : undefined,
    json: orUndefined<unknown>(() => JSON.parse(redact(text))),
  };
}
