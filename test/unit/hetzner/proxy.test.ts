import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { startForwardProxy } from '../../../dev/sandbox/forward-proxy.ts';
import { readProxy } from '../../../src/cli/config/hetzner.ts';
import { addServers, cloudClient, hetzner, robotClient, useSimulator } from './clients.ts';

useSimulator();

const API = 'https://api.example.com/v1';
const cloudPort = () => Number(new URL(hetzner.endpoint).port);

async function startProxy() {
  const proxy = await startForwardProxy({ 'cloud.invalid': cloudPort() });
  onTestFinished(proxy.stop);
  return proxy;
}

test.each([
  [{ HTTPS_PROXY: 'http://a:1', https_proxy: 'http://b:1', HTTP_PROXY: 'http://c:1' }, API, 'http://a:1/'],
  [{ HTTPS_PROXY: '', https_proxy: 'b:1' }, API, 'http://b:1/'],
  [{ HTTP_PROXY: 'http://c:1' }, API, undefined],
  [{ HTTP_PROXY: 'http://c:1', HTTPS_PROXY: 'http://a:1' }, 'http://api.example.com', 'http://c:1/'],
  [{ HTTPS_PROXY: 'ftp://unused', no_proxy: '*' }, API, undefined],
])('%j sends %s through %s', (env, endpoint, expected) => {
  expect(readProxy(env, endpoint)?.href).toBe(expected);
});

test.each([
  ['example.com', API, true],
  ['other.org, .EXAMPLE.com', API, true],
  ['*.example.com', API, true],
  ['api.example.com:443', API, true],
  ['api.example.com:8443', API, false],
  ['.api.example.com', API, false],
  ['ample.com,,', API, false],
  ['10.0.0.0/8', 'https://10.1.2.3', true],
  ['10.0.0.0/8', API, false],
  ['fd00::1', 'https://[fd00::1]', true],
])('NO_PROXY=%s covers %s: %s', (NO_PROXY, endpoint, expected) => {
  expect(readProxy({ HTTPS_PROXY: 'proxy:1', NO_PROXY }, endpoint) === undefined).toBe(expected);
});

test.each(['ftp://u:secret@p', 'http://u:secret%@p', 'http://u:secret/@p', 'http://u:1#secret@p', 'http://u:secret@'])(
  '%s is refused by name, without the password',
  (HTTPS_PROXY) => {
    expect(() => readProxy({ HTTPS_PROXY }, API)).toThrow(/^HTTPS_PROXY: expected(?!.*secret)/);
  },
);

test('requests to an http endpoint share a connection to the proxy', async () => {
  const proxy = await startProxy();
  addServers(2);
  const client = cloudClient({ endpoint: 'http://cloud.invalid/v1', proxy: new URL(proxy.url) });
  for (let round = 0; round < 3; round++) expect(await client.listServers()).toHaveLength(2);
  expect(proxy.openConnections()).toBe(1);
});

test.each(['http', 'https'])(
  'a wrong password for the proxy of an %s endpoint is named as the cause',
  async (scheme) => {
    const { address } = await startProxy();
    const client = cloudClient({
      endpoint: `${scheme}://cloud.invalid`,
      proxy: new URL(`http://user:secret@${address}`),
    });
    await expect(client.listServers()).rejects.toMatchObject({
      kind: 'transient',
      message: `Hetzner GET /servers: the connection through the proxy http://${address} failed: it answered 407. Check the user and password in the proxy's URL`,
    });
  },
);

test("a proxy's refusal is not taken for Robot's", async () => {
  const client = robotClient({ endpoint: 'https://robot.invalid', proxy: new URL((await startProxy()).url) });
  await expect(client.listServers()).rejects.toThrow(/through the proxy .* answered 403.*NO_PROXY/);
});

test('a proxy that never answers is given up, with its connection', async () => {
  const proxy = Object.assign(await startProxy(), { isSilent: true });
  const timings = { requestMs: 1000 };
  const client = robotClient({ endpoint: 'https://cloud.invalid', proxy: new URL(proxy.url), timings });
  await expect(client.listServers()).rejects.toThrow(`no reply through the proxy http://${proxy.address} within`);
  await eventually(() => proxy.asked.length === 1 && proxy.openConnections() === 0);
});

test('a SOCKS proxy is given the name to resolve', async () => {
  let wanted = '';
  const socks = createServer(async (socket) => {
    onTestFinished(() => void socket.destroy());
    await once(socket, 'data');
    socket.write(Buffer.from([5, 0]));
    const [request] = await once(socket, 'data');
    wanted = request.subarray(5, -2).toString();
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    socket.pipe(connect(cloudPort(), '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  await once(socks.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void socks.close());
  addServers(1);
  const proxy = new URL(`socks5://127.0.0.1:${socks.address().port}`);
  expect(await cloudClient({ endpoint: 'http://cloud.invalid/v1', proxy }).listServers()).toHaveLength(1);
  expect(wanted).toBe('cloud.invalid');
});
