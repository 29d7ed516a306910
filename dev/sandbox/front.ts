import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

export interface Replica {
  port: number;
  metricsPort: number;
}

/** Stands in for the webhook's Kubernetes Service. */
export interface Front {
  url: string;
  replicas: Set<Replica>;
  stop(): Promise<void>;
}

const PROBE_TIMEOUT_MS = 10_000;

export async function isReady({ metricsPort }: Replica): Promise<boolean> {
  const signal = AbortSignal.timeout(PROBE_TIMEOUT_MS);
  const response = await fetch(`http://127.0.0.1:${metricsPort}/readyz`, { signal });
  await response.arrayBuffer();
  return response.status === 200;
}

/** Passes each new connection to a ready replica, or resets it if no replica is ready. An open connection keeps its replica. */
export async function startFront(): Promise<Front> {
  const replicas = new Set<Replica>();
  const sockets = new Set<Socket>();

  function track(socket: Socket): Socket {
    sockets.add(socket);
    // Every error is followed by 'close', whose handler closes the other side.
    return socket.on('error', () => {}).once('close', () => sockets.delete(socket));
  }

  /** Chooses the first replica that reports ready, so that a paused replica delays no connection. */
  async function connectToReady(candidates: Replica[]): Promise<Socket> {
    const replica = await Promise.any(
      candidates.map(async (candidate) => ((await isReady(candidate)) ? candidate : Promise.reject())),
    );
    // The chosen replica moves to the end of the set, so that replicas take turns.
    if (replicas.delete(replica)) replicas.add(replica);
    const upstream = track(connect({ host: '127.0.0.1', port: replica.port, noDelay: true }));
    return once(upstream, 'connect').then(
      () => upstream,
      () => connectToReady(candidates.filter((candidate) => candidate !== replica)),
    );
  }

  const server = createServer({ noDelay: true }, async (client) => {
    track(client);
    const upstream = await connectToReady([...replicas]).catch(() => undefined);
    if (!upstream) return void (client.destroyed || client.resetAndDestroy());
    if (client.destroyed) return void upstream.destroy();
    client.pipe(upstream).pipe(client);
    client.once('close', () => upstream.destroySoon());
    upstream.once('close', () => client.destroySoon());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    replicas,
    async stop() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
