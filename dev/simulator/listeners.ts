import { createServer } from 'node:net';
import { forwarder } from './forwarding.ts';
import type { HealthChecks } from './health.ts';
import { closerOf, listen } from './loopback.ts';
import type { Balancer } from './model.ts';
import type { Project } from './project.ts';
import { portsOf } from './services.ts';
import { Upstreams } from './upstreams.ts';

interface Listener {
  port: number;
  upstreams: Upstreams;
  ready: Promise<void>;
  close(): Promise<void>;
}

const keyOf = (balancer: Balancer, host: string, port: number) => `${balancer.id} ${host} ${port}`;

/** The sockets on which the balancers listen. */
export class Listeners {
  readonly #project: Project;
  readonly #health: HealthChecks;
  readonly #onError: (error: unknown) => void;
  readonly #closing = new Set<Promise<unknown>>();
  #open = new Map<string, Listener>();

  constructor(project: Project, health: HealthChecks, onError: (error: unknown) => void) {
    this.#project = project;
    this.#health = health;
    this.#onError = onError;
  }

  sync() {
    const wanted = new Map<string, () => Listener>();
    for (const balancer of this.#project.balancers) {
      const { public_net, private_net, privateHost, services } = balancer;
      for (const host of [public_net.enabled && public_net.ipv4.ip, private_net.length > 0 && privateHost]) {
        for (const port of services.flatMap(portsOf)) {
          if (host) wanted.set(keyOf(balancer, host, port), () => this.#listen(balancer, host, port));
        }
      }
    }
    for (const [key, listener] of this.#open) {
      if (wanted.has(key)) continue;
      const closed: Promise<unknown> = listener.ready.then(listener.close).then(() => this.#closing.delete(closed));
      this.#closing.add(closed);
    }
    this.#open = new Map([...wanted].map(([key, start]) => [key, this.#open.get(key) ?? start()]));
    for (const { upstreams } of this.#open.values()) upstreams.sync();
  }

  async ready() {
    await Promise.all([...this.#closing, ...[...this.#open.values()].map(({ ready }) => ready)]);
  }

  portOf(balancer: Balancer, host: string, listenPort: number): number | undefined {
    return this.#open.get(keyOf(balancer, host, listenPort))?.port;
  }

  #listen(balancer: Balancer, host: string, port: number): Listener {
    const server = createServer({ allowHalfOpen: true, noDelay: true });
    const close = closerOf(server);
    const upstreams = new Upstreams(this.#project, this.#health, balancer);
    server.on('connection', forwarder(this.#project, upstreams, balancer, port));
    const ready = Promise.all(this.#closing)
      .then(() => listen(server, host, port))
      // Low ports need root, and any port may be held by a program that listens on every address.
      .catch(() => listen(server, host, 0))
      .then((bound) => {
        listener.port = bound;
      }, this.#onError);
    const listener = { port, upstreams, ready, close };
    return listener;
  }
}
