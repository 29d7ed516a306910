import { createServer } from 'node:net';
import { afterAll, beforeEach, expect, test } from 'vitest';
import { closerOf, listen } from '../../../../dev/simulator/loopback.ts';
import { startHetzner } from '../../../../dev/simulator/simulator.ts';

const hetzner = await startHetzner({ actionMs: 0, healthCheckScale: 0.002 });
afterAll(() => hetzner.stop());

const PATIENT = { timeout: 20_000 };
const targets = ['a', 'b'];
let port: number;
let stopA: () => Promise<void>;

beforeEach(async () => {
  await hetzner.reset();
  hetzner.addNetwork({
    name: 'net',
    subnets: [{ ip_range: '10.0.1.0/24' }, { ip_range: '10.0.2.0/24', type: 'vswitch' }],
  });
  for (const name of targets) hetzner.addServer({ name, network: 'net' });
  const backend = await hetzner.serveBackend('a', 0);
  stopA = backend;
  port = backend.port;
  await hetzner.serveBackend('b', port);
});

const balance = (service = {}, seed = {}) =>
  hetzner.addBalancer({
    name: 'lb',
    targets,
    services: [{ listen_port: 80, destination_port: port, ...service }],
    ...seed,
  });
const healthOf = (index: number) => hetzner.balancer('lb').targets[index].health_status[0];

async function answerers(count: number, options = {}) {
  const names = [];
  while (names.length < count) names.push((await hetzner.request('lb', 80, options)).body.split(':')[0]);
  return names.sort().join(' ');
}

test('takes turns among healthy targets, and follows one that dies and returns', { timeout: 60_000 }, async () => {
  balance();
  expect(await answerers(4)).toBe('a a b b');
  await stopA();
  await expect.poll(() => healthOf(0), PATIENT).toMatchObject({ status: 'unhealthy', detail: 'layer4_no_connection' });
  expect(await answerers(2)).toBe('b b');
  await hetzner.serveBackend('a', port);
  await expect.poll(() => healthOf(0).status, PATIENT).toBe('healthy');
  expect(await answerers(2)).toBe('a b');
});

test('answers nothing without a target', async () => {
  balance({}, { targets: [] });
  await expect(hetzner.request('lb', 80)).rejects.toThrow(/hang up|ECONNRESET/);
  hetzner.api('POST', `/load_balancers/${hetzner.balancer('lb').id}/actions/update_service`, {
    listen_port: 80,
    protocol: 'http',
  });
  expect((await hetzner.request('lb', 80)).status).toBe(503);
});

test.each(['tcp', 'http'])('sends a PROXY line on a %s service', async (protocol) => {
  const { ip } = balance({ protocol, proxyprotocol: true }).public_net.ipv4;
  const { headers } = await hetzner.request('lb', 80);
  expect(headers['x-proxy-protocol']).toMatch(new RegExp(`^PROXY TCP4 \\S+ ${ip} \\d+ 80$`));
});

test('keeps a client with a cookie on one target', async () => {
  balance({ protocol: 'http', http: { sticky_sessions: true, cookie_name: 'S' } });
  const first = await hetzner.request('lb', 80);
  const cookie = first.headers['set-cookie'][0].split(';')[0];
  expect(cookie).toMatch(/^S=/);
  expect(await answerers(3, { headers: { cookie } })).toBe(Array(3).fill(first.body[0]).join(' '));
});

test('terminates TLS with the certificate for the name, and redirects port 80', { timeout: 60_000 }, async () => {
  const certificates = ['one.example.com', '*.example.org'].map(
    (name) => hetzner.addCertificate({ name, domain_names: [name] }).id,
  );
  balance({ protocol: 'https', listen_port: 443, http: { certificates, redirect_http: true } });
  const headers = { host: 'www.example.org' };
  expect(await hetzner.request('lb', 443, { tls: true, headers })).toMatchObject({
    status: 200,
    certificateNames: ['*.example.org'],
    headers: { 'x-forwarded-proto': 'https' },
  });
  expect((await hetzner.request('lb', 443, { tls: true })).certificateNames).toEqual(['one.example.com']);
  expect(await hetzner.request('lb', 80, { path: '/x', headers })).toMatchObject({
    status: 301,
    headers: { location: 'https://www.example.org/x' },
  });
});

test.each([
  [{ status_codes: ['4??'] }, { status: 'unhealthy', detail: 'unexpected_http_status', http_status_code: 200 }],
  [{ response: 'absent' }, { status: 'unhealthy', detail: 'unexpected_http_content' }],
  [{ tls: true }, { status: 'unhealthy' }],
  [{ status_codes: ['2*'], response: 'a:' }, { status: 'healthy' }],
])('an HTTP check with %j', { timeout: 60_000 }, async (http, health) => {
  balance({ health_check: { protocol: 'http', retries: 1, http } });
  await expect.poll(() => healthOf(0), PATIENT).toMatchObject(health);
});

test('reaches private, vSwitch and selected targets by a private-only balancer', async () => {
  hetzner.addRobotServer({ name: 'metal', vswitchIp: '10.0.2.5' });
  await hetzner.serveBackend('metal', port);
  const selected = { type: 'label_selector', label_selector: { selector: 'role=web' }, use_private_ip: true };
  const { private_net } = balance(
    {},
    { network: 'net', publicInterface: false, targets: [selected, { type: 'ip', ip: { ip: '10.0.2.5' } }] },
  );
  hetzner.editServer('b', { labels: { role: 'web' } });
  expect(await answerers(2, { private: true })).toBe('b metal');
  expect(hetzner.addressOf('lb', 80, { private: true }).host).toBe(hetzner.loopbackFor(private_net[0].ip));
  await expect(hetzner.request('lb', 80)).rejects.toThrow('no public listener');
  expect(() => hetzner.loopbackFor('10.9.9.9')).toThrow('Nothing in the simulator');
});

test('reaches an IPv6-only server at its stand-in', async () => {
  const { id, public_net } = hetzner.addServer({ name: 'six', ipv4: false });
  await hetzner.serveBackend(id, port);
  balance({}, { targets: [{ type: 'server', server: { id, ip: public_net.ipv6.ip.replace('/64', '1') } }] });
  expect(await answerers(1)).toBe('six');
});

test('listens on a substitute when the port cannot be bound', async () => {
  const { id, public_net } = balance({}, { services: [] });
  const squatter = createServer();
  const close = closerOf(squatter);
  const taken = await listen(squatter, public_net.ipv4.ip, 0);
  const service = { protocol: 'tcp', listen_port: taken, destination_port: port };
  hetzner.api('POST', `/load_balancers/${id}/actions/add_service`, service);
  expect((await hetzner.request('lb', taken)).status).toBe(200);
  expect(hetzner.addressOf('lb', taken).port).not.toBe(taken);
  await close();
});
