import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import { createServer, type Server } from 'node:https';
import type { Socket } from 'node:net';
import type { Logger } from 'pino';
import type { RawNode } from '../core/api/node.ts';
import type { Service } from '../core/api/service.ts';
import type { Pod } from '../core/api/workload.ts';
import type { Timings } from '../runtime/timings.ts';
import { HttpError, NODE, POD, SERVICE } from './admission-review.ts';
import { BodyReader, HeapBudget } from './body-limits.ts';
import { Connections } from './connections.ts';
import { type AdmissionReply, type Answerer, admissionHandler, errorReply, type Handler } from './handler.ts';

/**
 * The API server keeps an idle connection for 90 s. If this server closed the connection first, a request sent at that
 * moment would fail.
 */
const KEEP_ALIVE_MS = 120_000;
const DRAIN_MS = 5000;

const JSON_TYPE = /^application\/json\s*(;|$)/i;
const NOT_JSON = errorReply(new HttpError(415, 'Content-Type must be application/json.'));
const FAILED = errorReply(new HttpError(500, 'Internal Server Error.'));
const NOT_FOUND = errorReply(
  new HttpError(404, 'POST to /validate/services, /mutate/services, /mutate/nodes or /mutate/pods.'),
);

type WebhookName = 'validate-services' | 'mutate-services' | 'mutate-nodes' | 'mutate-pods';

interface Route {
  readonly webhook: WebhookName;
  readonly answerTo: Answerer;
}

export interface ReviewReport extends Pick<AdmissionReply, 'verdict' | 'findings'> {
  readonly webhook: WebhookName;
  /** The time from the last byte of the request's body to the answer. */
  readonly seconds: number;
}

interface WebhookOptions {
  readonly services: { readonly validate: Handler<Service>; readonly mutate: Handler<Service> };
  readonly nodes: Handler<RawNode>;
  readonly pods: Handler<Pod>;
  readonly onReview: (report: ReviewReport) => void;
  readonly timings: Timings['webhook'];
  readonly log: Logger;
}

/** The HTTPS server of the webhooks. The caller gives `https` its certificate and makes it listen. */
export class WebhookServer {
  readonly https: Server;
  readonly #connections: Connections;
  readonly #batch = new Batch();
  readonly #options: WebhookOptions;
  readonly #routes: ReadonlyMap<string | undefined, Route>;
  readonly #bodyReader: BodyReader;
  #keepAlive = true;

  constructor(options: WebhookOptions) {
    const { headersMs, requestMs, discardSilenceMs } = options.timings;
    this.#options = options;
    this.#routes = routesFor(options);
    this.#bodyReader = new BodyReader(discardSilenceMs);
    this.https = createServer({
      keepAliveTimeout: KEEP_ALIVE_MS,
      handshakeTimeout: headersMs,
      headersTimeout: headersMs,
      requestTimeout: requestMs,
      connectionsCheckingInterval: 1000,
    });
    this.https.on('request', this.#onRequest.bind(this)).on('clientError', onClientError);
    this.#connections = new Connections(this.https);
  }

  /** Keeps answering, but closes each connection after its reply, so that the client reconnects to another replica. */
  stopKeepAlive(): void {
    this.#keepAlive = false;
  }

  /** Stops listening, and gives the requests in progress a few seconds to finish. */
  async drain(): Promise<void> {
    this.stopKeepAlive();
    const deadline = setTimeout(() => this.#connections.destroyAll(), DRAIN_MS);
    await new Promise((resolve) => this.https.close(resolve));
    clearTimeout(deadline);
  }

  /** Each batch first reviews all of its requests, and then sends all of their replies. */
  #onRequest(request: IncomingMessage, response: ServerResponse): void {
    const { onReview, log } = this.#options;
    // The API server adds its timeout to the path as a query.
    const route = request.method === 'POST' ? this.#routes.get(request.url?.split('?', 1)[0]) : undefined;
    if (!route || !JSON_TYPE.test(request.headers['content-type'] ?? '')) {
      this.#send(response, route ? NOT_JSON : NOT_FOUND);
      return;
    }
    const fail = (error: unknown): void => {
      log.error({ error: error instanceof Error ? error.stack : error }, 'Could not answer a request');
      if (!response.headersSent) this.#send(response, FAILED);
    };
    this.#bodyReader.read(request, (body) => {
      const start = performance.now();
      const finish = (answer: AdmissionReply): void => {
        const { verdict, findings } = answer;
        if (verdict !== 'refused') this.#connections.markUsed(request.socket);
        this.#send(response, answer);
        onReview({ webhook: route.webhook, verdict, findings, seconds: (performance.now() - start) / 1000 });
      };
      const review = (): void => {
        const answer = body instanceof HttpError ? errorReply(body) : route.answerTo(body);
        if (answer instanceof Promise) answer.then(finish).catch(fail);
        else this.#batch.add(() => finish(answer), fail);
      };
      this.#batch.add(review, fail);
    });
  }

  #send(response: ServerResponse, { status, body }: AdmissionReply): void {
    const headers = ['content-type', 'application/json; charset=utf-8', 'content-length', Buffer.byteLength(body)];
    if (!this.#keepAlive) headers.push('connection', 'close');
    response.writeHead(status, headers).end(body);
  }
}

function routesFor({ services, nodes, pods, log }: WebhookOptions): Map<string | undefined, Route> {
  const budget = new HeapBudget();
  const forServices = { kind: SERVICE, failsOpen: false, budget, log };
  const forNodes = { kind: NODE, failsOpen: true, budget, log };
  const routes: Route[] = [
    { webhook: 'validate-services', answerTo: admissionHandler({ ...forServices, handler: services.validate }) },
    { webhook: 'mutate-services', answerTo: admissionHandler({ ...forServices, handler: services.mutate }) },
    { webhook: 'mutate-nodes', answerTo: admissionHandler({ ...forNodes, handler: nodes }) },
    { webhook: 'mutate-pods', answerTo: admissionHandler({ ...forNodes, kind: POD, handler: pods }) },
  ];
  return new Map(routes.map((route) => [`/${route.webhook.replace('-', '/')}`, route]));
}

function onClientError(error: NodeJS.ErrnoException, socket: Socket): void {
  const timedOut = error.code === 'ERR_HTTP_REQUEST_TIMEOUT';
  // The API server's HTTP client opens spare connections and keeps them idle, so an unused connection is left open.
  if (timedOut && socket.bytesRead === 0) {
    socket.setTimeout(KEEP_ALIVE_MS);
    return;
  }
  const status = timedOut ? 408 : 400;
  if (socket.writable) socket.write(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\n\r\n`);
  socket.destroy();
}

/**
 * Defers work until the event loop has read every socket that is ready. Reading, validating and writing each cost less
 * when done for many reviews in a row, and a single review is not held up to wait for others.
 *
 * In `npm run bench`, batching together with handlers that answer without a promise takes about 40% less CPU for each
 * review than plain async handlers.
 */
class Batch {
  readonly #tasks: { work(): void; onError(error: unknown): void }[] = [];

  /** Work that a task adds runs in the same batch, after the tasks that are already queued. */
  add(work: () => void, onError: (error: unknown) => void): void {
    if (this.#tasks.push({ work, onError }) === 1) setImmediate(() => this.#run());
  }

  #run(): void {
    for (const { work, onError } of this.#tasks) {
      try {
        work();
      } catch (error) {
        onError(error);
      }
    }
    this.#tasks.length = 0;
  }
}
