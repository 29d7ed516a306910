import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';

const ALIASED_PREFIX = '127.77';
const MARKER_PORT = 19_777;

export async function listen(server: Server, host: string, port: number): Promise<number> {
  if (!host.startsWith('127.')) throw new Error(`The simulator listens on loopback only, not on ${host}`);
  await once(server.listen(port, host), 'listening');
  return (server.address() as AddressInfo).port;
}

/** Returns a function that closes the server and cuts its connections. */
export function closerOf(server: Server): () => Promise<void> {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => {
    sockets.add(socket);
    socket.on('close', () => sockets.delete(socket)).on('error', () => socket.destroy());
  });
  return () =>
    new Promise((resolve) => {
      server.close(() => resolve());
      for (const socket of sockets) socket.destroy();
    });
}

/** Reserves a /16 of 127.0.0.0/8. A listener on a fixed port tells other simulators that the range is taken. */
export async function reserveLoopbackRange(mustBind: boolean) {
  const marker = createServer();
  const release = closerOf(marker);
  const reserve = (prefix: string) =>
    listen(marker, `${prefix}.0.1`, MARKER_PORT).then(
      () => 'reserved',
      (error) => error.code,
    );
  let outcome = 'EADDRINUSE';
  for (let attempt = 0; attempt < 100 && outcome === 'EADDRINUSE'; attempt++) {
    const prefix = `127.${randomInt(1, 255)}`;
    outcome = await reserve(prefix);
    if (outcome === 'reserved' || (outcome !== 'EADDRINUSE' && !mustBind)) return { prefix, release };
  }
  if ((await reserve(ALIASED_PREFIX)) === 'reserved') return { prefix: ALIASED_PREFIX, release };
  throw new Error(
    `The Hetzner simulator needs loopback addresses besides 127.0.0.1 and cannot bind one (${outcome}). On macOS run\n` +
      `  for i in $(seq 1 254); do sudo ifconfig lo0 alias ${ALIASED_PREFIX}.0.$i up; done\n` +
      'and run one test file at a time (vitest --no-file-parallelism).',
  );
}
