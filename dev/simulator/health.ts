import type { Balancer, Health, Service } from './model.ts';
import { probe } from './probe.ts';
import type { Project } from './project.ts';
import { allDestinations, type Destination } from './targets.ts';

// Keeps all checks together under 250 a second, however many targets there are.
const MS_PER_CHECK = 4;
const UNKNOWN: Health = { status: 'unknown' };

/** One finished check: what it found, and the target's status after it. */
export interface Check {
  balancerId: number;
  listenPort: number;
  host?: string;
  result: Health;
  status: Health['status'];
}

/** Runs one listener's check once against one target. */
export type Probe = (balancer: Balancer, service: Service, destination: Destination) => Health | Promise<Health>;

interface Monitor {
  balancer: Balancer;
  service: Service;
  destination: Destination;
  /** Oldest first, and never empty. The balancer acts on the last, and the API may still report an earlier one. */
  verdicts: { at: number; health: Health }[];
  /** The latest results in a row that had the same status. */
  streak: { status: Health['status']; length: number };
  timer?: NodeJS.Timeout;
  firstResult?: Promise<void>;
}

const keyOf = (balancer: Balancer, port: number, { ip, host }: Destination) => `${balancer.id} ${port} ${ip} ${host}`;
const healthOf = (monitor?: Monitor) => monitor?.verdicts.at(-1)?.health ?? UNKNOWN;

export class HealthChecks {
  readonly hooks = new Set<(check: Check) => void>();
  readonly #project: Project;
  readonly #probe: Probe;
  #monitors = new Map<string, Monitor>();

  constructor(project: Project, run: Probe = (_, service, destination) => probe(project, service, destination)) {
    this.#project = project;
    this.#probe = run;
  }

  /** Whether the balancer sends new connections to this destination. */
  isInUse(balancer: Balancer, listenPort: number, destination: Destination): boolean {
    const { status } = healthOf(this.#monitors.get(keyOf(balancer, listenPort, destination)));
    return status === 'healthy' || (status === 'unknown' && this.#project.settings.beforeFirstVerdict === 'traffic');
  }

  /** The health as the API gives it. */
  reported(balancer: Balancer, listenPort: number, destination: Destination): Health {
    const verdicts = this.#monitors.get(keyOf(balancer, listenPort, destination))?.verdicts;
    // Without the data plane there is no monitor, and no first verdict ever comes.
    if (!verdicts) return this.#beforeFirstVerdict();
    const health = verdicts.findLast(({ at }) => this.#hasReachedApi(at))?.health ?? UNKNOWN;
    return this.#project.settings.omitsHealthDetail ? { status: health.status } : health;
  }

  /** Starts and stops monitors until there is one for each service and destination. */
  sync() {
    const old = this.#monitors;
    this.#monitors = new Map();
    for (const balancer of this.#project.balancers) {
      for (const destination of allDestinations(this.#project, balancer)) {
        for (const service of balancer.services) {
          const key = keyOf(balancer, service.listen_port, destination);
          if (this.#monitors.has(key)) continue;
          const previous = old.get(key);
          // `update_service` replaces the stored service with a new object.
          if (previous && (previous.service === service || !this.#project.settings.updateResetsHealth)) {
            this.#monitors.set(key, Object.assign(previous, { service }));
            old.delete(key);
          } else {
            this.#start(key, { balancer, service, destination, verdicts: previous?.verdicts ?? [] });
          }
        }
      }
    }
    for (const { timer } of old.values()) clearTimeout(timer);
  }

  async firstResults() {
    await Promise.all([...this.#monitors.values()].map(({ firstResult }) => firstResult));
  }

  #beforeFirstVerdict(): Health {
    return this.#project.settings.beforeFirstVerdict === 'healthy' ? { status: 'healthy' } : UNKNOWN;
  }

  #hasReachedApi(at: number): boolean {
    return at + this.#project.scaledMs(this.#project.settings.healthLagSeconds) <= performance.now();
  }

  #start(key: string, fields: Omit<Monitor, 'streak'>) {
    const monitor: Monitor = { ...fields, streak: { status: 'unknown', length: 0 } };
    this.#decide(monitor, this.#beforeFirstVerdict());
    this.#monitors.set(key, monitor);
    monitor.firstResult = this.#run(key, monitor);
  }

  #decide(monitor: Monitor, health: Health) {
    const reported = monitor.verdicts.findLastIndex(({ at }) => this.#hasReachedApi(at));
    monitor.verdicts = [...monitor.verdicts.slice(Math.max(reported, 0)), { at: performance.now(), health }];
  }

  /** `retries` results in a row change a verdict, in either direction. */
  #count(monitor: Monitor, result: Health) {
    const { status } = healthOf(monitor);
    const length = monitor.streak.status === result.status ? monitor.streak.length + 1 : 1;
    monitor.streak = { status: result.status, length };
    const isFirstPass = status === 'unknown' && result.status === 'healthy';
    const needed =
      isFirstPass && !this.#project.settings.firstPassNeedsRetries ? 1 : monitor.service.health_check.retries;
    if (result.status === status || length >= needed) this.#decide(monitor, result);
  }

  async #run(key: string, monitor: Monitor) {
    const result = await this.#probe(monitor.balancer, monitor.service, monitor.destination);
    if (this.#monitors.get(key) !== monitor) return;
    this.#count(monitor, result);
    const { balancer, service, destination } = monitor;
    const { status } = healthOf(monitor);
    for (const hook of this.hooks) {
      hook({ balancerId: balancer.id, listenPort: service.listen_port, host: destination.host, result, status });
    }
    const pause = Math.max(this.#project.scaledMs(service.health_check.interval), this.#monitors.size * MS_PER_CHECK);
    monitor.timer = setTimeout(() => this.#run(key, monitor), pause).unref();
  }
}
