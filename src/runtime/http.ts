import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { StringDecoder } from 'node:string_decoder';
import { TLSSocket } from 'node:tls';
import { onAbort } from './abort.ts';

export interface HttpRequest {
  readonly url: URL;
  /** The method, headers, agent and TLS settings, as `https.request` takes them. */
  readonly options: https.RequestOptions;
  readonly body?: string | undefined;
  /** Ends the exchange. Take it from `withDeadline`, so that every exchange has a deadline. */
  readonly signal: AbortSignal;
  readonly maxReplyBytes?: number;
  /** Runs once the connection is open, right before the first byte is sent. It stops the request by throwing. */
  readonly beforeSend?: (() => void) | undefined;
  /**
   * Receives the body of a 200 reply as it arrives, in place of `HttpResponse.text`. It ends the exchange by throwing.
   */
  readonly onChunk?: ((chunk: string) => void) | undefined;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: http.IncomingHttpHeaders;
  readonly text: string;
}

/**
 * How a connection failed. `stale`: the server had closed a pooled connection, and no reply had begun. `cut-short`: the
 * reply had begun. `unreachable`: any other failure.
 */
type ConnectionFailure = 'stale' | 'cut-short' | 'unreachable';

export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';
  readonly failure: ConnectionFailure;

  constructor(failure: ConnectionFailure, cause: NodeJS.ErrnoException) {
    // A host with several addresses fails with an AggregateError, which has a code and an empty message.
    super(cause.message || String(cause.code));
    this.failure = failure;
  }
}

export class ReplyTooLargeError extends Error {
  override readonly name = 'ReplyTooLargeError';
}

/**
 * Sends one request and resolves with the reply, whatever its status. It neither retries nor follows redirects. It
 * rejects with a ConnectionError, a ReplyTooLargeError, the signal's reason, or the error that a callback threw.
 */
export function exchange(request: HttpRequest): Promise<HttpResponse> {
  const { url, options, body, signal, beforeSend, onChunk, maxReplyBytes = Number.POSITIVE_INFINITY } = request;
  let unsubscribe: (() => void) | undefined;
  return new Promise<HttpResponse>((resolve, reject) => {
    signal.throwIfAborted();
    const outgoing = (url.protocol === 'http:' ? http : https).request(url, options);
    let failed = false;
    const fail = (error: unknown): void => {
      failed = true;
      reject(error);
      outgoing.destroy();
    };
    const orFail = (step: () => void): void => {
      try {
        if (!failed) step();
      } catch (error) {
        fail(error);
      }
    };
    let answered = false;
    const onError = (error: NodeJS.ErrnoException): void => {
      const stale = outgoing.reusedSocket && (error.code === 'ECONNRESET' || error.code === 'EPIPE');
      fail(new ConnectionError(answered ? 'cut-short' : stale ? 'stale' : 'unreachable', error));
    };
    unsubscribe = onAbort(signal, () => fail(signal.reason));

    outgoing.on('error', onError).once('response', (incoming) => {
      answered = true;
      const { statusCode: status = 0, headers } = incoming;
      // A chunk may end in the middle of a character.
      const decoder = new StringDecoder('utf8');
      let text = '';
      let bytes = 0;
      const add = (chunk: Buffer): void => {
        bytes += chunk.length;
        if (bytes > maxReplyBytes) throw new ReplyTooLargeError();
        if (onChunk && status === 200) onChunk(decoder.write(chunk));
        else text += decoder.write(chunk);
      };
      incoming.on('error', onError);
      incoming.on('data', (chunk: Buffer) => orFail(() => add(chunk)));
      incoming.on('end', () => resolve({ status, headers, text: text + decoder.end() }));
    });
    const send = (): void =>
      orFail(() => {
        beforeSend?.();
        outgoing.end(body);
      });
    if (beforeSend) outgoing.once('socket', (socket) => whenOpen(socket, send));
    else send();
  }).finally(() => unsubscribe?.());
}

function whenOpen(socket: Socket, then: () => void): void {
  if (socket instanceof TLSSocket && !socket.getFinished()) socket.once('secureConnect', then);
  else if (socket.connecting) socket.once('connect', then);
  else then();
}
