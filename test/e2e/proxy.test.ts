import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createAuthority } from '../../dev/sandbox/authority.ts';
import { startForwardProxy } from '../../dev/sandbox/forward-proxy.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { outcomeDriverFor } from './operations/outcome.ts';

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
});
afterAll(() => sandbox?.stop());

const portOf = (url) => Number(new URL(url).port);

/** Serves the simulator's Cloud API over TLS, as `cloud.invalid`. */
async function startTlsFront() {
  const authority = await createAuthority();
  const server = createServer({ key: authority.key, cert: authority.issue(['cloud.invalid']) }, (socket) => {
    const upstream = connect(portOf(sandbox.hetzner.endpoint), '127.0.0.1').on('error', () => socket.destroy());
    socket.on('error', () => upstream.destroy());
    socket.pipe(upstream).pipe(socket);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const caFile = join(sandbox.cluster.folder, 'cloud-ca.crt');
  writeFileSync(caFile, authority.certificate);
  return { port: server.address().port, caFile };
}

test('every command reaches Cloud and Robot through the proxy, and the API server without it', async () => {
  const { hetzner } = sandbox;
  const k = outcomeDriverFor(sandbox);
  const front = await startTlsFront();
  const proxy = await startForwardProxy({
    'cloud.invalid': front.port,
    'robot.invalid': portOf(hetzner.robotEndpoint),
  });
  onTestFinished(proxy.stop);
  const env = {
    HTTPS_PROXY: proxy.url,
    HTTP_PROXY: proxy.url,
    NODE_EXTRA_CA_CERTS: front.caFile,
    HCLOUD_ENDPOINT: 'https://cloud.invalid/v1',
    ROBOT_ENDPOINT: 'http://robot.invalid',
    ROBOT_ENABLED: 'true',
    ROBOT_USER: hetzner.robotUser,
    ROBOT_PASSWORD: hetzner.robotPassword,
    // With this, the libraries would print the proxy's URL and whole requests.
    DEBUG: '*',
  };

  const warden = await sandbox.startWarden({ env, args: ['--log-level', 'debug'] });
  const { server_ip } = hetzner.addRobotServer({ name: 'metal' });
  await k.addNode({ name: 'metal' });
  await k.addWorkers('worker');
  await k.request('web', { 'use-private-ip': 'false' });
  await k.converged('web', [server_ip, 'worker']);
  await warden.stop();
  const printed = [warden.logs()];

  for (const command of [['doctor'], ['plan'], ['release', '--yes']]) {
    hetzner.clearRequests();
    const { stdout, stderr } = await sandbox.cli(command, { env });
    expect(
      hetzner.requests.map(({ path }) => path),
      stdout + stderr,
    ).toContain('/load_balancers');
    printed.push(stdout, stderr);
  }
  expect(new Set(proxy.asked)).toEqual(new Set(['CONNECT cloud.invalid', 'GET robot.invalid']));
  for (const secret of [proxy.password, encodeURIComponent(proxy.password), hetzner.token]) {
    expect(printed.join()).not.toContain(secret);
  }
});
