import { createHash } from 'node:crypto';
import type { Socket } from 'node:net';
import { dial, proxyLine } from './dial.ts';
import type { HealthChecks } from './health.ts';
import type { Balancer, Service } from './model.ts';
import type { Project } from './project.ts';
import { allDestinations, type Destination } from './targets.ts';

const CONNECT_TIMEOUT_SECONDS = 5;

interface Upstream {
  socket: Socket;
  /** The value of the sticky cookie that leads to the same target. */
  cookie: string;
}

const cookieFor = ({ host = '' }: Destination) => createHash('sha256').update(host).digest('hex').slice(0, 16);

/** The connections from one port of a balancer to its targets. */
export class Upstreams {
  readonly #project: Project;
  readonly #health: HealthChecks;
  readonly #balancer: Balancer;
  readonly #open = new Map<Socket, { destination: Destination; clientPort?: number }>();
  #turn = 0;

  constructor(project: Project, health: HealthChecks, balancer: Balancer) {
    this.#project = project;
    this.#health = health;
    this.#balancer = balancer;
  }

  /** Connects a client to a target that is in use. */
  async connect(service: Service, client: Socket, cookie?: string): Promise<Upstream | 'no target' | 'failed'> {
    const from = { address: client.remoteAddress, port: client.remotePort };
    const header = proxyLine(from, { address: client.localAddress, port: service.listen_port });
    const tried = new Set<string>();
    do {
      const destination = this.#choose(service, tried, cookie);
      if (!destination) break;
      tried.add(destination.ip);
      const socket = await dial(this.#project, destination, service.destination_port, CONNECT_TIMEOUT_SECONDS);
      if (typeof socket === 'string') {
        this.#project.mishaps.set(from.port, 'failed connect');
        continue;
      }
      this.#open.set(socket, { destination, clientPort: from.port });
      socket.on('close', () => this.#open.delete(socket));
      if (service.proxyprotocol) socket.write(header);
      return { socket, cookie: cookieFor(destination) };
    } while (this.#project.settings.retriesFailedConnect);
    return tried.size > 0 ? 'failed' : 'no target';
  }

  /** Cuts the connections to targets that were removed, if the simulator is set to. */
  sync() {
    if (!this.#project.settings.removalCutsConnections) return;
    const kept = new Set(allDestinations(this.#project, this.#balancer).map(({ ip }) => ip));
    for (const [socket, { destination, clientPort }] of this.#open) {
      if (kept.has(destination.ip) || socket.destroyed) continue;
      this.#project.mishaps.set(clientPort, 'cut');
      socket.destroy(new Error('The target was removed'));
    }
  }

  #choose({ listen_port }: Service, tried: Set<string>, cookie?: string): Destination | undefined {
    const usable = allDestinations(this.#project, this.#balancer).filter(
      (destination) => !tried.has(destination.ip) && this.#health.isInUse(this.#balancer, listen_port, destination),
    );
    const open = this.#balancer.algorithm.type === 'least_connections' ? [...this.#open.values()] : [];
    const load = ({ ip }: Destination) => open.filter(({ destination }) => destination.ip === ip).length;
    const least = Math.min(...usable.map(load));
    const idlest = usable.filter((destination) => load(destination) === least);
    const sticky = usable.find((destination) => cookie && cookieFor(destination) === cookie);
    return sticky ?? idlest[this.#turn++ % (idlest.length || 1)];
  }
}
