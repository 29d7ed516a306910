import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { deadline, dial, proxyLine, timeoutMs } from './dial.ts';
import type { Health, HealthCheck, Service } from './model.ts';
import type { Project } from './project.ts';
import type { Destination } from './targets.ts';

type HttpCheck = NonNullable<HealthCheck['http']>;

const unhealthy = (detail: string): Health => ({ status: 'unhealthy', detail });

function judge(http: HttpCheck, reply: string): Health {
  const [, status, body] = /^HTTP\/1\.[01] (\d{3}).*?\r\n\r\n(.*)$/s.exec(reply) ?? [];
  if (!status) return unhealthy('unspecified');
  const codes = http.status_codes.length > 0 ? http.status_codes : ['2??', '3??'];
  const pattern = new RegExp(`^(${codes.join('|').replaceAll('?', '.').replaceAll('*', '.*')})$`);
  if (!pattern.test(status)) return { ...unhealthy('unexpected_http_status'), http_status_code: Number(status) };
  return body.includes(http.response) ? { status: 'healthy' } : unhealthy('unexpected_http_content');
}

/** Without a domain no Host header is sent, which servers accept only in HTTP/1.0. */
function requestText({ path, domain }: HttpCheck): string {
  const host = domain ? [`Host: ${encodeURI(domain)}`] : [];
  const lines = [`GET ${path.replace(/[^!-~]+/g, encodeURI)} HTTP/1.0`, ...host, 'User-Agent: HCLB-HealthCheck'];
  return `${lines.join('\r\n')}\r\n\r\n`;
}

function ask(socket: Socket, http: HttpCheck, withinMs: number): Promise<Health> {
  const servername = http.domain || undefined;
  const stream = http.tls ? connectTls({ socket, servername, rejectUnauthorized: false }) : socket;
  return new Promise((resolve) => {
    let reply = '';
    const end = (health: Health) => {
      cancel();
      stream.destroy();
      resolve(health);
    };
    const cancel = deadline(withinMs, () => end(unhealthy('layer7_timeout')));
    stream.setEncoding('utf8').on('data', (text) => {
      reply += text;
    });
    for (const event of ['end', 'error']) stream.on(event, () => end(judge(http, reply)));
    stream.write(requestText(http));
  });
}

function sendsProxyHeader({ settings }: Project, service: Service): boolean {
  if (!service.proxyprotocol || settings.proxyHeaderOnChecks === 'never') return false;
  return settings.proxyHeaderOnChecks === 'always' || service.health_check.port === service.destination_port;
}

/** Runs a listener's health check once against one target. */
export async function probe(project: Project, service: Service, destination: Destination): Promise<Health> {
  const { port, timeout, http } = service.health_check;
  const socket = await dial(project, destination, port, timeout);
  if (typeof socket === 'string') return unhealthy(socket);
  socket.unref();
  if (sendsProxyHeader(project, service)) {
    const line = proxyLine(
      { address: socket.localAddress, port: socket.localPort },
      { address: destination.host, port },
    );
    await new Promise((resolve) => socket.write(line, resolve));
  }
  if (http) return ask(socket, http, timeoutMs(project, timeout));
  socket.destroy();
  return { status: 'healthy' };
}
