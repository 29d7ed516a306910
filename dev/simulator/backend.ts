import { createServer as createHttpServer } from 'node:http';
import { createServer, type Socket } from 'node:net';
import { closerOf, listen } from './loopback.ts';

export interface BackendOptions {
  body?: string;
  status?: number;
}

/** An HTTP server that says who it is, with or without a PROXY protocol line in front of the request. */
export async function startBackend(name: string, host: string, port: number, options: BackendOptions) {
  const proxyLines = new WeakMap<Socket, string>();
  const http = createHttpServer((request, response) => {
    const proxyLine = proxyLines.get(request.socket);
    const proto = request.headers['x-forwarded-proto'];
    response.writeHead(options.status ?? 200, {
      ...(proxyLine && { 'x-proxy-protocol': proxyLine }),
      ...(proto && { 'x-forwarded-proto': proto }),
    });
    response.end(options.body ?? `${name}:${bound}`);
  });
  const server = createServer((socket) => {
    let head = Buffer.alloc(0);
    socket.on('data', function readFirstLine(chunk) {
      head = Buffer.concat([head, chunk]);
      const end = head.indexOf('\r\n');
      if ('PROXY '.startsWith(head.toString('latin1', 0, 6))) {
        if (end < 0) return;
        proxyLines.set(socket, head.toString('latin1', 0, end));
      }
      socket.off('data', readFirstLine).pause();
      socket.unshift(proxyLines.has(socket) ? head.subarray(end + 2) : head);
      http.emit('connection', socket);
      socket.resume();
    });
  });
  const close = closerOf(server);
  const bound = await listen(server, host, port);
  return Object.assign(close, { port: bound });
}
