import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startDaemon } from '../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import { webhookClient } from '../webhook/client.ts';

export const LOOPBACK = { WARDEN_HOST: '127.0.0.1', WARDEN_PORT: '0', WARDEN_METRICS_PORT: '0' };

/** Starts `serve --standalone` in a folder of its own, and waits until it is ready. */
export async function startStandalone({ command = [process.execPath, PRODUCT], args = [], env = {}, ca } = {}) {
  const cwd = temporaryFolder('standalone');
  const daemon = startDaemon(command[0], [...command.slice(1), 'serve', '--standalone', ...args], {
    cwd,
    env: { ...process.env, ...LOOPBACK, ...env },
  });
  const lines = () => (daemon.logs().match(/.*\n/g) ?? []).map((line) => JSON.parse(line));
  const started = () => lines().find((line) => line.metricsPort);
  const get = async (path) => {
    const response = await fetch(`http://127.0.0.1:${started().metricsPort}${path}`);
    return { status: response.status, text: await response.text() };
  };
  await daemon.until('readiness', async () => (await get('/readyz')).status === 200);
  const { port } = started();
  return { ...daemon, ...webhookClient(port, ca ?? readFileSync(join(cwd, 'certs/ca.crt'))), port, get, lines };
}
