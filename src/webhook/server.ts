import { STATUS_CODES } from 'node:http';
import { createServer, type Server } from 'node:https';
import type { Socket } from 'node:net';
import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply } from 'fastify';
import type { Logger } from 'pino';
import type { RawNode } from '../core/api/node.ts';
import type { Service } from '../core/api/service.ts';
import type { Pod } from '../core/api/workload.ts';
import type { Timings } from '../runtime/timings.ts';
import { HttpError, malformed, NODE, POD, SERVICE } from './admission-review.ts';
import { BodyReader, HeapBudget } from './body-limits.ts';
import { Connections } from './connections.ts';
import { type AdmissionReply, type Answerer, admissionHandler, errorReply, type Handler } from './handler.ts';

/**
 * The API server keeps an idle connection for 90 s. If this server closed the connection first, a request sent at that
 * moment would fail.
 */
const KEEP_ALIVE_MS = 120_000;
const DRAIN_MS = 5000;

type WebhookName = 'validate-services' | 'mutate-services' | 'mutate-nodes' | 'mutate-pods';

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
  #keepAlive = true;

  private constructor(options: WebhookOptions) {
    this.#options = options;
    const { headersMs, requestMs } = options.timings;
    this.https = createServer({
      keepAliveTimeout: KEEP_ALIVE_MS,
      handshakeTimeout: headersMs,
      headersTimeout: headersMs,
      requestTimeout: requestMs,
      connectionsCheckingInterval: 1000,
    });
    this.#connections = new Connections(this.https);
  }

  static async create(options: WebhookOptions): Promise<WebhookServer> {
    const server = new WebhookServer(options);
    await server.#createApp().ready();
    return server;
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

  #createApp(): FastifyInstance {
    const { services, nodes, pods, timings, log } = this.#options;
    const notFound = errorReply(
      new HttpError(404, 'POST to /validate/services, /mutate/services, /mutate/nodes or /mutate/pods.'),
    );
    const app = Fastify({
      serverFactory: (listener) => this.https.on('request', listener),
      schemaController: { compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas } },
      clientErrorHandler: onClientError,
      frameworkErrors: (_error, _request, reply) => this.#send(reply as FastifyReply, notFound),
    });
    const bodyReader = new BodyReader(timings.discardSilenceMs);
    app.removeAllContentTypeParsers();
    // An `HttpError` is passed on in place of the body. Given an error, fastify would close the connection, and a
    // client that is still sending would never read the answer.
    app.addContentTypeParser('application/json', (request, _payload, done) =>
      bodyReader.read(request.raw, (body) => done(null, body)),
    );
    app.setNotFoundHandler((_request, reply) => this.#send(reply, notFound));
    app.setErrorHandler((error: FastifyError, _request, reply) => {
      const status = error.statusCode ?? 500;
      if (status >= 500) log.error({ error: error.stack }, 'Could not answer a request');
      const message = status === 415 ? 'Content-Type must be application/json.' : `${STATUS_CODES[status]}.`;
      this.#send(reply, errorReply(new HttpError(status, message)));
    });

    const budget = new HeapBudget();
    const forServices = { kind: SERVICE, failsOpen: false, budget, log };
    const forNodes = { kind: NODE, failsOpen: true, budget, log };
    this.#route(app, 'validate-services', admissionHandler({ ...forServices, handler: services.validate }));
    this.#route(app, 'mutate-services', admissionHandler({ ...forServices, handler: services.mutate }));
    this.#route(app, 'mutate-nodes', admissionHandler({ ...forNodes, handler: nodes }));
    this.#route(app, 'mutate-pods', admissionHandler({ ...forNodes, kind: POD, handler: pods }));
    return app;
  }

  /** Each batch first reviews all of its requests, and then sends all of their replies. */
  #route(app: FastifyInstance, webhook: WebhookName, answerTo: Answerer): void {
    app.post<{ Body: Buffer | HttpError | undefined }>(`/${webhook.replace('-', '/')}`, (request, reply) => {
      const start = performance.now();
      const fail = (error: unknown): void => void reply.send(error);
      const finish = (answer: AdmissionReply): void => {
        const { verdict, findings } = answer;
        if (verdict !== 'refused') this.#connections.markUsed(request.raw.socket);
        this.#options.onReview({ webhook, verdict, findings, seconds: (performance.now() - start) / 1000 });
        this.#send(reply, answer);
      };
      const review = (): void => {
        const body = request.body ?? malformed('the body is empty');
        const answer = body instanceof HttpError ? errorReply(body) : answerTo(body);
        if (answer instanceof Promise) answer.then(finish).catch(fail);
        else this.#batch.add(() => finish(answer), fail);
      };
      this.#batch.add(review, fail);
    });
  }

  #send(reply: FastifyReply, answer: AdmissionReply): void {
    if (!this.#keepAlive) reply.header('connection', 'close');
    reply.code(answer.status).header('content-type', 'application/json; charset=utf-8').send(answer.body);
  }
}

/** Stands in for fastify's schema compilers, so that fastify does not load its own. The build leaves those out. */
function noSchemas(): never {
  throw new Error('The webhook routes take no schemas');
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
