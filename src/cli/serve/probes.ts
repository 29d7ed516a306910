import { createServer, type Server, type ServerResponse } from 'node:http';
import type { Registry } from 'prom-client';
import { errorMessage } from '../../core/text.ts';
import { Connections } from '../../webhook/connections.ts';

const TIMEOUT_MS = 5000;

function send(response: ServerResponse, status: number, text: string, type = 'text/plain; charset=utf-8'): void {
  response.writeHead(status, { 'content-type': type }).end(text);
}

/** Serves the probes and the metrics. `blockers` returns the reasons why this replica is not ready. */
export function createHealthServer(registry: Registry, blockers: () => readonly string[]): Server {
  const timeouts = { headersTimeout: TIMEOUT_MS, requestTimeout: TIMEOUT_MS, connectionsCheckingInterval: 1000 };
  const server = createServer(timeouts, (request, response) => {
    switch (request.url?.split('?', 1)[0]) {
      case '/healthz':
        return send(response, 200, 'ok\n');
      case '/readyz': {
        const missing = blockers();
        return missing.length === 0
          ? send(response, 200, 'ok\n')
          : send(response, 503, `not ready: ${missing.join('; ')}\n`);
      }
      case '/metrics':
        return void registry.metrics().then(
          (text) => send(response, 200, text, registry.contentType),
          (error: unknown) => send(response, 500, `${errorMessage(error)}\n`),
        );
      default:
        return send(response, 404, 'Try /healthz, /readyz or /metrics.\n');
    }
  });
  // This bounds the open connections, so that idle clients cannot make the liveness probe fail.
  new Connections(server);
  return server;
}
