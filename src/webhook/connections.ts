import type { Server, Socket } from 'node:net';

const MAX_CONNECTIONS = 1024;

/**
 * Limits the number of open connections. Refusing new connections would let silent clients lock the API server out, so
 * at the limit the oldest connection that has never delivered a review is closed instead.
 */
export class Connections {
  readonly #unused = new Map<string, Socket>();
  readonly #used = new Map<string, Socket>();
  readonly #seen = new WeakSet<Socket>();

  constructor(server: Server) {
    server.on('connection', (socket: Socket) => this.#add(socket));
  }

  /** Records that a valid request arrived on this connection. */
  markUsed(tlsSocket: Socket): void {
    if (this.#seen.has(tlsSocket)) return;
    this.#seen.add(tlsSocket);
    const peer = peerOf(tlsSocket);
    const socket = this.#unused.get(peer);
    if (socket === undefined) return;
    this.#unused.delete(peer);
    this.#used.set(peer, socket);
  }

  destroyAll(): void {
    for (const socket of [...this.#unused.values(), ...this.#used.values()]) socket.destroy();
  }

  #add(socket: Socket): void {
    if (this.#unused.size + this.#used.size >= MAX_CONNECTIONS) this.#evictOldest();
    const peer = peerOf(socket);
    this.#unused.set(peer, socket);
    socket.once('close', () => {
      for (const group of [this.#unused, this.#used]) if (group.get(peer) === socket) group.delete(peer);
    });
  }

  #evictOldest(): void {
    // While the unused connections are few, they are probably new and still in their handshake, so a used one is
    // closed.
    const group = this.#unused.size > MAX_CONNECTIONS / 8 ? this.#unused : this.#used;
    const [oldest] = group;
    if (oldest === undefined) return;
    group.delete(oldest[0]);
    oldest[1].destroy();
  }
}

/** Matches a TLS socket to the TCP socket under it. The peer's address is the only public property that they share. */
function peerOf(socket: Socket): string {
  return `${socket.remoteAddress} ${socket.remotePort}`;
}
