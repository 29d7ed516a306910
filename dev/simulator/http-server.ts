import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { parse } from 'node:querystring';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Actions } from './actions.ts';
import { ApiError } from './errors.ts';
import type { Fault, Faults } from './faults.ts';
import { closerOf, listen } from './loopback.ts';
import type { ApiRequest, LoggedRequest, Reply } from './model.ts';
import { robotError } from './robot-api.ts';

export interface HttpServerOptions {
  api: 'cloud' | 'robot';
  actions: Actions;
  faults: Faults;
  /** Aborts the requests that are being delayed. */
  signal(): AbortSignal;
  onRequest(request: LoggedRequest): void;
  handle(request: LoggedRequest): Reply;
  headers?(request: LoggedRequest): object;
  onError(error: unknown): void;
  /** Serves the handler in place of a socket on loopback. Gives its origin. */
  listen?(handler: (incoming: IncomingMessage, response: ServerResponse) => unknown): string;
}

const USUAL_CODES: Record<number, string> = {
  401: 'unauthorized',
  403: 'forbidden',
  404: 'not_found',
  409: 'conflict',
  422: 'invalid_input',
  423: 'locked',
  429: 'rate_limit_exceeded',
  502: 'bad_gateway',
  503: 'unavailable',
  504: 'timeout',
};

export function splitUrl(url: string): Pick<ApiRequest, 'path' | 'query'> {
  const [path, ...rest] = url.split('?');
  return { path, query: { ...parse(rest.join('?')) } as ApiRequest['query'] };
}

function parseBody(raw: string): unknown {
  try {
    return raw === '' ? undefined : JSON.parse(raw);
  } catch {
    return raw;
  }
}

async function read(api: HttpServerOptions['api'], incoming: IncomingMessage): Promise<LoggedRequest> {
  const { method = 'GET', url = '/', headers } = incoming;
  const [, scheme, credentials = ''] = /^(\S+) (.*)$/.exec(headers.authorization ?? '') ?? [];
  const basic = scheme === 'Basic' ? Buffer.from(credentials, 'base64').toString() : '';
  const bearer = scheme === 'Bearer' ? credentials : '';
  const cloudUrl = url.startsWith('/v1/') ? url.slice(3) : `/outside-v1${url}`;
  return {
    api,
    method,
    ...splitUrl(api === 'cloud' ? cloudUrl : url),
    body: parseBody(await text(incoming)),
    status: 0,
    token: api === 'cloud' ? bearer : basic,
    userAgent: headers['user-agent'] ?? '',
  };
}

function injectedReply(
  api: HttpServerOptions['api'],
  { status, code, message = 'injected fault', details, body }: Fault,
) {
  if (body !== undefined) return { status: status ?? 200, body };
  if (status === undefined) return undefined;
  const usual = USUAL_CODES[status] ?? 'server_error';
  if (api === 'robot') return robotError(status, code ?? usual.toUpperCase(), message, details);
  return new ApiError(status, code ?? usual, message, details).reply();
}

async function exchange(options: HttpServerOptions, request: LoggedRequest, response: ServerResponse) {
  const signal = options.signal();
  const send = ({ status, body }: Reply) => {
    request.status = status;
    const isRaw = typeof body === 'string';
    const type = body === undefined ? {} : { 'Content-Type': isRaw ? 'text/html' : 'application/json' };
    response.writeHead(status, { ...type, ...options.headers?.(request) }).end(isRaw ? body : JSON.stringify(body));
  };
  /** Applies a fault. Returns true if the request must get no further reply. */
  const inject = async (fault: Fault) => {
    await fault.after?.(request);
    if (fault.cutFirst) response.destroy();
    if (fault.delayMs) await sleep(fault.delayMs, undefined, { signal, ref: false }).catch(() => {});
    const reply = injectedReply(options.api, fault);
    if (fault.loseReply || signal.aborted) response.destroy();
    else if (reply && !fault.hang) send(reply);
    else return fault.hang === true;
    return true;
  };

  options.onRequest(request);
  const early = options.faults.take('arrival', request);
  if (early && (await inject(early))) return;

  const late: (Fault | undefined)[] = [];
  const injectedFailure = () => {
    const fault = options.faults.take('action', request);
    late.push(fault);
    if (!fault) return undefined;
    const code = typeof fault.failAction === 'string' ? fault.failAction : (fault.code ?? 'action_failed');
    return { code, message: fault.message ?? 'Action failed' };
  };
  const reply = options.actions.onBehalfOf({ request, injectedFailure }, () => options.handle(request));
  if (reply.status < 400) late.push(options.faults.take('accepted', request));
  for (const fault of late) if (fault && (await inject(fault))) return;
  send(reply);
}

/** Serves one API over HTTP, with the request log and the faults in front of it. */
export async function startHttpServer(options: HttpServerOptions) {
  const handler = async (incoming: IncomingMessage, response: ServerResponse) => {
    const request = await read(options.api, incoming).catch(() => undefined);
    if (!request) return;
    await exchange(options, request, response).catch((error) => {
      options.onError(error);
      response.destroy();
    });
  };
  if (options.listen) return { origin: options.listen(handler), close: async () => {} };
  const server = createServer({ keepAliveTimeout: 120_000 }, handler);
  const close = closerOf(server);
  return { origin: `http://127.0.0.1:${await listen(server, '127.0.0.1', 0)}`, close };
}
