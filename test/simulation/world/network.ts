// Stands in for `http.request`, so that the product's own clients reach servers in memory and open no socket.
import { EventEmitter } from 'node:events';
import http from 'node:http';
import { replace } from './clock.ts';

type Handler = (incoming, response) => unknown;

export type Network = ReturnType<typeof createNetwork>;

export function createNetwork() {
  const servers = new Map<string, { handler: Handler; latencyMs: number }>();

  function request(url: URL, { method, path = url.pathname + url.search, headers }) {
    const { handler, latencyMs } = servers.get(url.origin);
    const outgoing = new EventEmitter();
    const reply = new EventEmitter();
    const send = (deliver: () => void) => setTimeout(() => response.isClosed || deliver(), latencyMs);
    const response = {
      isClosed: false,
      writeHead(statusCode: number, fields = {}) {
        const named = Object.entries(fields).map(([name, value]) => [name.toLowerCase(), `${value}`]);
        send(() => outgoing.emit('response', Object.assign(reply, { statusCode, headers: Object.fromEntries(named) })));
        return response;
      },
      write: (text: string) => send(() => reply.emit('data', Buffer.from(text))),
      end(text?: string) {
        if (text) response.write(text);
        send(() => reply.emit('end'));
      },
      destroy: () => send(() => outgoing.emit('error', new Error('socket hang up'))),
    };
    queueMicrotask(() => outgoing.emit('socket', {}));
    return Object.assign(outgoing, {
      destroy: () => Object.assign(response, { isClosed: true }),
      end(body = '') {
        const incoming = { method, url: path, headers, body, [Symbol.asyncIterator]: () => [body].values() };
        setTimeout(() => handler(incoming, response), latencyMs);
      },
    });
  }

  return {
    /** Gives the origin under which the handler answers. `latencyMs` is for each direction. */
    listen(handler: Handler, latencyMs: number): string {
      const origin = `http://127.0.0.1:${1024 + servers.size}`;
      servers.set(origin, { handler, latencyMs });
      return origin;
    },
    handlerAt: (url: string) => servers.get(new URL(url).origin).handler,
    stop: replace(http, { request }),
  };
}
