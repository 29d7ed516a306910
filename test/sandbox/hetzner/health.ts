import { get } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import type { Balancer, Health, HealthCheck } from './model.ts';
import type { Project } from './project.ts';
import { allDestinations, type Destination } from './targets.ts';

// `healthCheckScale` shortens no timeout below this, or a target would look dead whenever the CPU is busy.
const MIN_TIMEOUT_MS = 2000;
// Keeps all checks together under 250 a second, however many targets there are.
const MS_PER_CHECK = 4;

const unhealthy = (detail: string): Health => ({ status: 'unhealthy', detail });

function healthOf(http: NonNullable<HealthCheck['http']>, status: number, body: string): Health {
  const codes = http.status_codes.length > 0 ? http.status_codes : ['2??', '3??'];
  const pattern = new RegExp(`^(${codes.join('|').replaceAll('?', '.').replaceAll('*', '.*')})$`);
  if (!pattern.test(String(status))) return { ...unhealthy('unexpected_http_status'), http_status_code: status };
  return body.includes(http.response) ? { status: 'healthy' } : unhealthy('unexpected_http_content');
}

function probe(host: string, { port, http }: HealthCheck, timeoutMs: number): Promise<Health> {
  return new Promise((resolve) => {
    const servername = http?.domain || undefined;
    const socket = http?.tls ? connectTls({ host, port, servername, rejectUnauthorized: false }) : connect(port, host);
    const end = (health: Health) => {
      clearTimeout(timer);
      socket.destroy();
      resolve(health);
    };
    const fail = () => end(unhealthy('layer4_no_connection'));
    const timer = setTimeout(() => end(unhealthy(socket.connecting ? 'layer4_timeout' : 'layer7_timeout')), timeoutMs);
    timer.unref();
    socket.unref().on('error', fail);
    if (!http) return void socket.on('connect', () => end({ status: 'healthy' }));
    const headers = { host: encodeURI(servername ?? host), 'user-agent': 'HCLB-HealthCheck' };
    const path = http.path.replace(/[^!-~]+/g, encodeURI);
    get({ createConnection: () => socket, path, headers }, (response) => {
      text(response).then((body) => end(healthOf(http, response.statusCode ?? 0, body)), fail);
    }).on('error', fail);
  });
}

interface Monitor {
  check: HealthCheck;
  health: Health;
  /** How many results in a row have disagreed with `health`. */
  streak: number;
  timer?: NodeJS.Timeout;
  firstResult?: Promise<void>;
}

const keyOf = (balancer: Balancer, port: number, { ip, host }: Destination) => `${balancer.id} ${port} ${ip} ${host}`;

export class HealthChecks {
  readonly #project: Project;
  #monitors = new Map<string, Monitor>();

  constructor(project: Project) {
    this.#project = project;
  }

  of(balancer: Balancer, listenPort: number, destination: Destination): Health {
    return this.#monitors.get(keyOf(balancer, listenPort, destination))?.health ?? { status: 'unknown' };
  }

  /** Starts and stops monitors until there is one for each service and destination. */
  sync() {
    const old = this.#monitors;
    this.#monitors = new Map();
    for (const balancer of this.#project.balancers) {
      for (const destination of allDestinations(this.#project, balancer)) {
        for (const { listen_port, health_check: check } of balancer.services) {
          const key = keyOf(balancer, listen_port, destination);
          const monitor = this.#monitors.get(key) ??
            old.get(key) ?? { check, health: { status: 'unknown' }, streak: 0 };
          monitor.check = check;
          this.#monitors.set(key, monitor);
          old.delete(key);
          monitor.firstResult ??= this.#run(key, monitor, destination.host);
        }
      }
    }
    for (const { timer } of old.values()) clearTimeout(timer);
  }

  async firstResults() {
    await Promise.all([...this.#monitors.values()].map(({ firstResult }) => firstResult));
  }

  async #run(key: string, monitor: Monitor, host: string | undefined) {
    const ms = (seconds: number) => seconds * 1000 * this.#project.settings.healthCheckScale;
    const timeoutMs = Math.max(ms(monitor.check.timeout), MIN_TIMEOUT_MS);
    // An address that no simulated server has is never dialled.
    const result = host ? await probe(host, monitor.check, timeoutMs) : unhealthy('layer4_timeout');
    if (this.#monitors.get(key) !== monitor) return;
    const { status } = monitor.health;
    const agrees = result.status === status || (status === 'unknown' && result.status === 'healthy');
    if (agrees || ++monitor.streak >= monitor.check.retries) Object.assign(monitor, { health: result, streak: 0 });
    const pause = Math.max(ms(monitor.check.interval), this.#monitors.size * MS_PER_CHECK);
    monitor.timer = setTimeout(() => this.#run(key, monitor, host), pause).unref();
  }
}
