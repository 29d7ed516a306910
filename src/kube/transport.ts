import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { PRODUCT } from '../core/api/names.ts';
import { errorMessage } from '../core/text.ts';
import { onAbort, pause } from '../runtime/abort.ts';
import { jitter } from '../runtime/backoff.ts';
import { KubeError } from './error.ts';

/** TLS settings, authentication headers and the keep-alive agent to send a request with. */
export type Access = https.RequestOptions & { agent: http.Agent; headers: http.OutgoingHttpHeaders };

export interface Credentials {
  current(): Promise<Access>;
  /** The API server refused `access`, so the next call to `current` must look again. */
  refused(access: Access): void;
  close(): void;
}

export interface KubeRequest {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  body?: { type: string; text: string };
  signal?: AbortSignal | undefined;
  /** For the whole call, or with `onChunk` for each silence. */
  timeoutMs: number;
  /** Runs with the connection open, right before the first byte leaves. It stops the call by throwing. */
  beforeSend?: (() => void) | undefined;
  /** Receives a successful reply as it arrives, instead of `Reply.text`. */
  onChunk?: (chunk: string) => void;
}

export interface KubeReply {
  status: number;
  text: string;
  retryAfterSeconds: number;
}

const STALE_CONNECTION = 'StaleConnection';
const THROTTLED_ATTEMPTS = 3;

export class KubeTransport {
  readonly #server: URL;
  readonly #credentials: Credentials;

  constructor(server: string, credentials: Credentials) {
    this.#server = new URL(server);
    this.#credentials = credentials;
  }

  async send(call: KubeRequest): Promise<KubeReply> {
    call.signal?.throwIfAborted();
    const limit = new AbortController();
    const timer = setTimeout(
      () => limit.abort(this.#unreachable(call, 'Timeout', `no reply for ${call.timeoutMs / 1000} s`)),
      call.timeoutMs,
    );
    const unsubscribe = onAbort(call.signal, () => limit.abort(call.signal?.reason));
    // Raced, because a credential plugin that hangs takes no signal.
    const cutOff = new Promise<never>((_, reject) => onAbort(limit.signal, () => reject(limit.signal.reason)));
    try {
      return await Promise.race([cutOff, this.#sendWithRetries(call, limit.signal, timer)]);
    } finally {
      clearTimeout(timer);
      unsubscribe();
    }
  }

  close(): void {
    this.#credentials.close();
  }

  async #sendWithRetries(call: KubeRequest, signal: AbortSignal, timer: NodeJS.Timeout): Promise<KubeReply> {
    let reauthenticated = false;
    let throttled = 0;
    for (;;) {
      const access = await this.#credentials.current();
      signal.throwIfAborted();
      let reply: KubeReply;
      try {
        reply = await this.#exchange(call, access, signal, timer);
      } catch (error) {
        // Each turn uses up one pooled connection. A POST is the one call that could take effect twice.
        if (error instanceof KubeError && error.reason === STALE_CONNECTION && call.method !== 'POST') continue;
        // When one connection has gone silent, its idle siblings would each cost another full deadline.
        if (signal.aborted) closeIdleConnections(access.agent);
        throw error;
      }
      if (reply.status === 401 && !reauthenticated) {
        reauthenticated = true;
        this.#credentials.refused(access);
      } else if (reply.status === 429 && ++throttled < THROTTLED_ATTEMPTS) {
        await pause(Math.min(reply.retryAfterSeconds * 1000 + jitter(200), call.timeoutMs), signal);
      } else return reply;
    }
  }

  #exchange(call: KubeRequest, access: Access, signal: AbortSignal, timer: NodeJS.Timeout): Promise<KubeReply> {
    return new Promise((resolve, reject) => {
      const request = (this.#server.protocol === 'http:' ? http : https).request(this.#server, {
        ...access,
        method: call.method,
        path: this.#server.pathname.replace(/\/$/, '') + call.path,
        headers: {
          ...access.headers,
          accept: 'application/json',
          'user-agent': PRODUCT,
          ...(call.body && { 'content-type': call.body.type, 'content-length': Buffer.byteLength(call.body.text) }),
        },
      });
      const fail = (error: unknown): void => {
        reject(error);
        request.destroy();
      };
      const orFail = (step: () => void): void => {
        try {
          step();
        } catch (error) {
          fail(error);
        }
      };
      let answered = false;
      const onError = (error: NodeJS.ErrnoException): void => {
        const stale = request.reusedSocket && !answered && (error.code === 'ECONNRESET' || error.code === 'EPIPE');
        // A host with several addresses fails with an AggregateError, whose message is empty.
        const cause = answered ? 'the reply was cut short' : errorMessage(error) || String(error.code);
        fail(this.#unreachable(call, stale ? STALE_CONNECTION : 'Unreachable', cause));
      };
      request.on('error', onError);
      request.once(
        'close',
        onAbort(signal, () => fail(signal.reason)),
      );
      request.once('socket', (socket) =>
        whenOpen(socket, () =>
          orFail(() => {
            call.beforeSend?.();
            request.end(call.body?.text);
          }),
        ),
      );
      request.once('response', (response) => {
        answered = true;
        const status = response.statusCode ?? 0;
        const onChunk = status === 200 ? call.onChunk : undefined;
        let text = '';
        response.setEncoding('utf8');
        response.on('error', onError);
        response.on('data', (chunk: string) => {
          if (!onChunk) text += chunk;
          else if (!request.destroyed) {
            timer.refresh();
            orFail(() => onChunk(chunk));
          }
        });
        response.on('end', () =>
          resolve({ status, text, retryAfterSeconds: Number(response.headers['retry-after']) || 0 }),
        );
      });
    });
  }

  #unreachable(call: KubeRequest, reason: string, cause: string): KubeError {
    return new KubeError(0, reason, `${describeCall(call)}: Kubernetes API at ${this.#server.origin}: ${cause}`);
  }
}

export function describeCall(call: Pick<KubeRequest, 'method' | 'path'>): string {
  return `${call.method} ${call.path.split('?')[0]}`;
}

export function closeIdleConnections(agent: http.Agent): void {
  for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
}

function whenOpen(socket: Socket, then: () => void): void {
  if (socket instanceof TLSSocket && !socket.getFinished()) socket.once('secureConnect', then);
  else if (socket.connecting) socket.once('connect', then);
  else then();
}
