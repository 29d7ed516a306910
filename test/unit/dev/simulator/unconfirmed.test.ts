import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { afterAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../../../dev/sandbox/eventually.ts';
import type { Check } from '../../../../dev/simulator/health.ts';
import { closerOf, listen } from '../../../../dev/simulator/loopback.ts';
import { startHetzner } from '../../../../dev/simulator/simulator.ts';

const hetzner = await startHetzner({ actionMs: 0, healthCheckScale: 0.002 });
afterAll(() => hetzner.stop());

let port: number;
let stopA: () => Promise<void>;
let checks: Check[];

beforeEach(async () => {
  await hetzner.reset();
  hetzner.addNetwork({ name: 'net' });
  for (const name of ['a', 'b']) hetzner.addServer({ name, network: 'net' });
  const backend = await hetzner.serveBackend('a', 0);
  stopA = backend;
  port = backend.port;
  await hetzner.serveBackend('b', port);
  checks = [];
  hetzner.onCheck((check) => checks.push(check));
});

const balance = (service = {}, seed = {}) =>
  hetzner.addBalancer({
    name: 'lb',
    targets: ['a'],
    services: [{ listen_port: 80, destination_port: port, ...service }],
    ...seed,
  });
const act = (verb: string, body: object) =>
  hetzner.api('POST', `/load_balancers/${hetzner.balancer('lb').id}/actions/${verb}`, body);
const healthOf = (index = 0) => hetzner.balancer('lb').targets[index].health_status[0];
const turns = (status: string, index = 0) => eventually(() => healthOf(index).status === status);
/** No second check comes within a test. */
const checkOnlyOnce = () => Object.assign(hetzner, { healthCheckScale: 100 });

/** Listens on server a, and keeps what each connection sends up to the end of its HTTP request. */
async function record() {
  const requests: string[] = [];
  const server = createServer((socket) => {
    let received = '';
    socket.on('data', (chunk) => {
      received += chunk;
      if (!received.endsWith('\r\n\r\n')) return;
      requests.push(received);
      socket.end('HTTP/1.0 200 OK\r\n\r\n');
    });
  });
  onTestFinished(closerOf(server));
  return { port: await listen(server, hetzner.hostOf('a'), 0), first: () => eventually(() => requests[0]) };
}

test.each([
  ['never', 'the same', false],
  ['destination-port', 'the same', true],
  ['destination-port', 'another', false],
  ['always', 'another', true],
] as const)('with the PROXY header on checks %s, a check of %s port has it: %s', async (setting, which, hasHeader) => {
  hetzner.proxyHeaderOnChecks = setting;
  const recorder = await record();
  const destination_port = which === 'another' ? port : recorder.port;
  balance({ proxyprotocol: true, destination_port, health_check: { protocol: 'http', port: recorder.port } });
  expect(await recorder.first()).toMatch(hasHeader ? /^PROXY TCP4 .*\r\nGET / : /^GET /);
});

test.each([
  [null, undefined],
  ['example.com', 'example.com'],
])('a check with the domain %s sends the Host header %s', async (domain, host) => {
  const recorder = await record();
  balance({ health_check: { protocol: 'http', port: recorder.port, http: { domain } } });
  expect(/^Host: (.*)\r$/m.exec(await recorder.first())?.[1]).toBe(host);
});

test.each([
  ['no-traffic', 'unknown', 503],
  ['traffic', 'unknown', 200],
  ['healthy', 'healthy', 200],
] as const)('before its first verdict, %s: a target is %s and the reply is %i', async (setting, status, reply) => {
  checkOnlyOnce().beforeFirstVerdict = setting;
  balance({ protocol: 'http', health_check: { http: { response: 'absent' } } });
  expect((await hetzner.request('lb', 80)).status).toBe(reply);
  expect(healthOf().status).toBe(status);
});

test('retries count for the first pass if set, for failing, and for coming back', async () => {
  hetzner.firstPassNeedsRetries = true;
  const checksUntil = (result: string) => {
    const from = checks.findLastIndex((check) => check.result.status !== result) + 1;
    return checks.slice(from).findIndex(({ status }) => status === result) + 1;
  };
  balance({ health_check: { retries: 4 } });
  await turns('healthy');
  expect(checksUntil('healthy')).toBe(4);
  const open = hetzner.firewall('a', port);
  await turns('unhealthy');
  expect(checksUntil('unhealthy')).toBe(4);
  open();
  await turns('healthy');
  expect(checksUntil('healthy')).toBe(4);
});

test.each([false, true])('removing a target cuts its connections: %s', async (cuts) => {
  hetzner.removalCutsConnections = cuts;
  balance();
  await hetzner.settle();
  const client = connect(hetzner.addressOf('lb', 80)).on('error', () => {});
  onTestFinished(() => void client.destroy());
  const closed = new Promise((resolve) => client.on('close', () => resolve('cut')));
  const ask = () => {
    client.write('GET / HTTP/1.1\r\nHost: lb\r\n\r\n');
    return Promise.race([
      closed,
      once(client, 'data').then(
        () => 'answered',
        () => 'cut',
      ),
    ]);
  };
  expect(await ask()).toBe('answered');
  const { localPort } = client;
  act('remove_target', { type: 'server', server: { id: hetzner.server('a').id } });
  expect(await ask()).toBe(cuts ? 'cut' : 'answered');
  expect(hetzner.takeMishap(localPort)).toBe(cuts ? 'cut' : undefined);
});

test.each([false, true])('update_service resets health: %s', async (resets) => {
  hetzner.updateResetsHealth = resets;
  balance();
  await turns('healthy');
  act('update_service', { listen_port: 80, health_check: { retries: 2 } });
  expect(healthOf().status).toBe(resets ? 'unknown' : 'healthy');
  await turns('healthy');
});

test.each([
  [false, [200, 502]],
  [true, [200, 200]],
])('a failed connect is tried on another target: %s', async (retries, statuses) => {
  checkOnlyOnce().retriesFailedConnect = retries;
  balance({ protocol: 'http' }, { targets: ['a', 'b'] });
  await hetzner.settle();
  await stopA();
  const replies = [await hetzner.request('lb', 80), await hetzner.request('lb', 80)];
  expect(replies.map(({ status }) => status).sort()).toEqual(statuses);
});

test('the API can lag behind the balancer', async () => {
  hetzner.healthLagSeconds = 1e6;
  balance();
  expect((await hetzner.request('lb', 80)).status).toBe(200);
  expect(healthOf().status).toBe('unknown');
  hetzner.healthLagSeconds = 1;
  await turns('healthy');
});

test('a server can be listed twice', () => {
  hetzner.listsServersTwice = true;
  const { id, public_net } = hetzner.server('a');
  expect(balance().targets.map(({ server }) => server)).toEqual([
    { id, ip: public_net.ipv4.ip },
    { id, ip: public_net.ipv6.ip.replace('/64', '1') },
  ]);
});

test.each([
  [true, 422],
  [false, 201],
])('a timeout above the interval is refused: %s', (refuses, status) => {
  hetzner.refusesTimeoutAboveInterval = refuses;
  balance();
  expect(act('update_service', { listen_port: 80, health_check: { interval: 3 } }).status).toBe(status);
});

test('an omitted response is kept, and an empty one clears it', () => {
  balance({ health_check: { protocol: 'http', http: { response: 'ok' } } });
  const responseAfter = (http: object) => {
    act('update_service', { listen_port: 80, health_check: { http } });
    return hetzner.balancer('lb').services[0].health_check.http.response;
  };
  expect([responseAfter({ path: '/x' }), responseAfter({ response: '' })]).toEqual(['ok', '']);
});

test('a firewalled port times out, on one path or both, and the detail may be left out', async () => {
  const privately = { type: 'server', server: { id: hetzner.server('b').id }, use_private_ip: true };
  for (const name of ['a', 'b']) hetzner.firewall(name, port, { only: 'public' });
  balance({}, { network: 'net', targets: ['a', privately] });
  await Promise.all([turns('unhealthy', 0), turns('healthy', 1)]);
  expect(healthOf()).toEqual({ listen_port: 80, status: 'unhealthy', detail: 'layer4_timeout' });
  hetzner.firewall('b', 'all');
  await turns('unhealthy', 1);
  hetzner.omitsHealthDetail = true;
  expect(healthOf()).toEqual({ listen_port: 80, status: 'unhealthy' });
});
