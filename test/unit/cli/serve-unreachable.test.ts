import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../../dev/sandbox/ports.ts';
import { startDaemon } from '../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import { LOOPBACK } from './standalone.ts';

test('with the API server out of reach it is alive, says why it is not ready, and stops cleanly', async () => {
  const kubeconfig = join(temporaryFolder('unreachable'), 'kubeconfig');
  const config = {
    'current-context': 'down',
    contexts: [{ name: 'down', context: { cluster: 'down', user: 'down' } }],
    clusters: [{ name: 'down', cluster: { server: `https://127.0.0.1:${await freePort()}` } }],
    users: [{ name: 'down', user: { token: 'unused' } }],
  };
  writeFileSync(kubeconfig, JSON.stringify(config));
  const port = await freePort();
  const args = [PRODUCT, 'serve', '--kubeconfig', kubeconfig, '--metrics-port', String(port)];
  const warden = startDaemon(process.execPath, args, { env: { ...process.env, ...LOOPBACK } });
  onTestFinished(() => warden.kill());

  await warden.until('the failure to be logged', async () => warden.logs().includes('ECONNREFUSED'));
  expect((await fetch(`http://127.0.0.1:${port}/healthz`)).status).toBe(200);
  const readiness = await fetch(`http://127.0.0.1:${port}/readyz`);
  expect(readiness.status).toBe(503);
  expect(await readiness.text()).toMatch(/no trusted certificate; caches not synced/);
  expect(await warden.stop()).toEqual({ code: 0, signal: null });
});
