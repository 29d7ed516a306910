import { writeFileSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import { type ClientHttp2Session, connect, constants } from 'node:http2';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from '../../../dev/sandbox/cluster.ts';
import { closerOf, listen } from '../../../dev/simulator/loopback.ts';

export type ApiProxy = Awaited<ReturnType<typeof startApiProxy>>;

/** Stands between the controller and the API server, to lose replies and cut connections. A real restart costs seconds. */
export async function startApiProxy(cluster: Cluster) {
  const config = JSON.parse((await cluster.kubectl(['config', 'view', '--raw', '-o', 'json'])).stdout);
  const authorization = `Bearer ${config.users[0].user.token}`;
  let session: ClientHttp2Session | undefined;
  const open = new Set<ServerResponse>();
  let isDown = false;
  let toLose: { skip: number; wasLost: boolean }[] = [];

  function losesReply({ method }) {
    if (method === 'GET') return false;
    const due = toLose.filter((fault) => fault.skip-- === 0);
    for (const fault of due) fault.wasLost = true;
    return due.length > 0;
  }

  /** With HTTP/1.1 every watch of every new replica would cost a TLS handshake. */
  function currentSession() {
    if (!session || session.closed || session.destroyed)
      session = connect(cluster.server, { ca: cluster.ca }).on('error', () => {});
    return session;
  }

  const server = createServer({ keepAliveTimeout: 120_000 }, (incoming, response) => {
    if (isDown) return void response.writeHead(503).end();
    // Events are a third of all writes, and no invariant reads them.
    if (incoming.url.includes('/events')) return void incoming.pipe(response.writeHead(201));
    const { host, connection, 'transfer-encoding': _, ...passed } = incoming.headers;
    const headers = { ...passed, authorization, ':method': incoming.method, ':path': incoming.url };
    const isLost = losesReply(incoming);
    const upstream = currentSession().request(headers, { endStream: false });
    upstream.on('response', ({ ':status': status, ...replyHeaders }) => {
      // A connection that is merely cut would look stale to the client, which would then repeat the request.
      if (isLost) return void upstream.resume().on('end', () => response.writeHead(504).end());
      response.writeHead(status, Object.entries(replyHeaders).flat()).flushHeaders();
      upstream.pipe(response);
    });
    incoming.pipe(upstream).on('error', () => response.destroy());
    upstream.on('close', () => response.writableEnded || response.destroy());
    open.add(response);
    response.on('close', () => {
      open.delete(response);
      if (!response.writableFinished) upstream.close(constants.NGHTTP2_CANCEL);
    });
  });
  const close = closerOf(server);
  const kubeconfig = join(cluster.folder, 'proxy.kubeconfig');
  config.clusters[0].cluster = { server: `http://127.0.0.1:${await listen(server, '127.0.0.1', 0)}` };
  writeFileSync(kubeconfig, JSON.stringify(config), { mode: 0o600 });

  return {
    kubeconfig,
    /** The write after the next `skip` is applied, and answered with a 504. Gives a function that says if it came. */
    loseReply(skip: number) {
      const fault = { skip, wasLost: false };
      toLose.push(fault);
      return () => fault.wasLost;
    },
    /** Cuts every watch and request, and refuses new ones for a while. */
    async interrupt(ms: number) {
      isDown = true;
      for (const response of open) response.destroy();
      await sleep(ms);
      isDown = false;
    },
    clearFaults() {
      toLose = [];
    },
    async stop() {
      await close();
      session?.destroy();
    },
  };
}
