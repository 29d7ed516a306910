import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { type Sandbox, type SandboxOptions, startSandbox } from '../sandbox/sandbox.ts';
import { NETWORK } from './stage.ts';

/**
 * Lets the API server reach the chart's Service with no kube-proxy, so that the chart needs no `webhook.url` and any
 * `helm upgrade` keeps the webhooks. The API server sends its connections into the cluster to a tunnel, as it would to
 * Konnectivity, and the tunnel passes those for port 443 to `webhookUrl`. Gives the API server's flag.
 */
async function routeWebhooks(webhookUrl: () => string): Promise<string> {
  const folder = temporaryFolder('route');
  const udsName = join(folder, 'socket');
  const tunnel = createServer().on('connect', ({ url }, client) => {
    client.on('error', () => client.destroy());
    if (!url.endsWith(':443')) return void client.end('HTTP/1.1 502 No pod runs here\r\n\r\n');
    const { hostname, port } = new URL(webhookUrl());
    const webhooks = connect({ host: hostname, port: Number(port), noDelay: true }).on('error', () => client.destroy());
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    client.pipe(webhooks).pipe(client);
  });
  await once(tunnel.listen(udsName), 'listening');

  const path = join(folder, 'egress.json');
  const connection = { proxyProtocol: 'HTTPConnect', transport: { uds: { udsName } } };
  const header = { apiVersion: 'apiserver.k8s.io/v1beta1', kind: 'EgressSelectorConfiguration' };
  writeFileSync(path, JSON.stringify({ ...header, egressSelections: [{ name: 'cluster', connection }] }));
  return `--egress-selector-config-file=${path}`;
}

/** A sandbox for the README's install command: it has that network, and its API server reaches the chart's Service. */
export async function startRoutedSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  const route = await routeWebhooks(() => sandbox.webhookUrl);
  const sandbox = await startSandbox({ ...options, network: false, args: [route] });
  sandbox.hetzner.addNetwork({ name: NETWORK });
  return sandbox;
}
