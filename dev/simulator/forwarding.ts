import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { createSecureContext, TLSSocket } from 'node:tls';
import { keyPairOf } from './certificates.ts';
import type { Balancer, Certificate, Service } from './model.ts';
import type { Project } from './project.ts';
import type { Upstreams } from './upstreams.ts';

const covers = (certificate: Certificate, name: string) =>
  certificate.domain_names.some((domain) => domain === name || domain === name.replace(/^[^.]+/, '*'));

/** Carries the connections that reach one port of a balancer, by the settings in force when they arrive. */
export function forwarder(project: Project, upstreams: Upstreams, balancer: Balancer, port: number) {
  const currentService = () => balancer.services.find(({ listen_port }) => listen_port === port);

  async function relayTcp(client: Socket, service: Service) {
    const upstream = await upstreams.connect(service, client);
    if (typeof upstream === 'string') return void client.destroy();
    const { socket } = upstream;
    if (client.destroyed) return void socket.destroy();
    socket.on('error', () => client.destroy());
    client.on('close', () => socket.destroy());
    client.pipe(socket).pipe(client);
  }

  async function relayHttp(incoming: IncomingMessage, response: ServerResponse) {
    const { method, url: path, headers, socket } = incoming;
    const service = currentService();
    if (!service?.http) {
      const location = `https://${(headers.host ?? '').replace(/:\d+$/, '')}${path}`;
      return void response.writeHead(301, { location }).end();
    }
    const { sticky_sessions, cookie_name, cookie_lifetime } = service.http;
    const cookies = sticky_sessions ? (headers.cookie?.split(/;\s*/) ?? []) : [];
    const cookie = cookies.find((pair) => pair.startsWith(`${cookie_name}=`))?.slice(cookie_name.length + 1);
    const target = await upstreams.connect(service, socket, cookie);
    if (target === 'no target') return void response.writeHead(503).end('no healthy target');
    if (target === 'failed') return void response.writeHead(502).end();
    if (socket.destroyed) return void target.socket.destroy();
    const forwarded = {
      ...headers,
      connection: 'close',
      'x-forwarded-for': socket.remoteAddress ?? '',
      'x-forwarded-port': port,
      'x-forwarded-proto': service.protocol,
    };
    const upstream = request({ method, path, headers: forwarded, createConnection: () => target.socket });
    upstream.on('response', (answer) => {
      if (sticky_sessions && cookie !== target.cookie) {
        const sticky = `${cookie_name}=${target.cookie}; Max-Age=${cookie_lifetime}; Path=/`;
        answer.headers['set-cookie'] = [...(answer.headers['set-cookie'] ?? []), sticky];
      }
      answer.on('error', () => response.destroy()).pipe(response.writeHead(answer.statusCode ?? 502, answer.headers));
    });
    upstream.on('error', () => (response.headersSent ? response.destroy() : response.writeHead(502).end()));
    response.on('close', () => upstream.destroy());
    incoming.pipe(upstream);
  }

  function terminateTls(client: Socket, service: Service) {
    const issued = (service.http?.certificates ?? [])
      .flatMap((id) => project.certificates.find((certificate) => certificate.id === id) ?? [])
      .filter(keyPairOf);
    if (issued.length === 0) return void client.destroy();
    const contextFor = (name: string) =>
      createSecureContext(keyPairOf(issued.find((certificate) => covers(certificate, name)) ?? issued[0]));
    const secure = new TLSSocket(client, {
      isServer: true,
      secureContext: contextFor(''),
      SNICallback: (name, use) => use(null, contextFor(name)),
    });
    http.emit('connection', secure.on('error', secure.destroy));
  }

  const http = createServer(relayHttp);
  return (client: Socket) => {
    // Port 80 has no service of its own when it redirects.
    const service = currentService();
    if (service?.protocol === 'tcp') relayTcp(client, service);
    else if (service?.protocol === 'https') terminateTls(client, service);
    else http.emit('connection', client);
  };
}
