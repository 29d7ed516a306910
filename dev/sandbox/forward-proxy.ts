import { once } from 'node:events';
import { createServer, type IncomingMessage, request } from 'node:http';
import { type AddressInfo, connect, type Socket } from 'node:net';

export type ForwardProxy = Awaited<ReturnType<typeof startForwardProxy>>;

/**
 * An HTTP proxy that wants a password. It reaches only the names in `routes`, each of which stands for a port on
 * loopback. With names under `.invalid`, a request that arrives has therefore come through the proxy.
 */
export async function startForwardProxy(routes: Record<string, number>) {
  const password = 'pr0xy/p@ssw0rd';
  const sockets = new Set<Socket>();
  const asked: string[] = [];
  const state = { isSilent: false };

  /** The port to connect to, or the status with which to refuse. */
  function decide({ headers, method }: IncomingMessage, host: string) {
    asked.push(`${method} ${host}`);
    if (headers['proxy-authorization'] !== `Basic ${btoa(`user:${password}`)}`) return { refusal: 407 };
    return Object.hasOwn(routes, host) ? { port: routes[host] } : { refusal: 403 };
  }

  const server = createServer((incoming, response) => {
    const { hostname, pathname, search } = new URL(incoming.url);
    const { port, refusal } = decide(incoming, hostname);
    if (refusal) return void response.writeHead(refusal).end();
    const { method, headers } = incoming;
    const outgoing = request({ host: '127.0.0.1', port, method, headers, path: pathname + search }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(outgoing.on('error', () => response.destroy()));
  });
  server.on('connect', (incoming: IncomingMessage, socket: Socket) => {
    const { port, refusal } = decide(incoming, incoming.url.split(':')[0]);
    if (state.isSilent) return void socket.resume().on('end', () => socket.destroy());
    if (refusal) return void socket.end(`HTTP/1.1 ${refusal} Refused\r\n\r\n`);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(port, '127.0.0.1').on('error', () => socket.destroy())).pipe(socket);
  });
  server.on('connection', (socket) => {
    sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;

  return Object.assign(state, {
    address,
    password,
    url: `http://user:${encodeURIComponent(password)}@${address}`,
    /** Each request's method and host. */
    asked,
    openConnections: () => sockets.size,
    stop() {
      for (const socket of sockets) socket.destroy();
      server.close();
    },
  });
}
