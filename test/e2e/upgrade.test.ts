import { X509Certificate } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';
import { asInFixture, fixture, restore, SYSTEM } from './upgrade-rig.ts';

const SECRET = `${SYSTEM}/secrets/hcloud-warden-tls`;
const CONFIGURATIONS = ['mutating', 'validating'].map(
  (kind) => `/apis/admissionregistration.k8s.io/v1/${kind}webhookconfigurations/hcloud-warden`,
);
const SOON = { timeoutMs: 20_000 };

const TLS = fixture('tls');

// The tests follow one upgraded cluster, in order. Those that change it come last.
let sandbox: Sandbox;
let k: Driver;
let warden: Warden;
/** The fixtures, with this sandbox's UIDs and addresses. */
let stored: ReturnType<typeof fixture>;

const get = async (path) => (await k.accepted('GET', path)).body;
const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const storedBalancer = (name) => stored.balancers.find((balancer) => balancer.name === name);

const balancer = (name) => asInFixture(sandbox.hetzner.balancer(name));

const answer = (name, port, options = {}) =>
  eventually(async () => {
    const { status, body } = await sandbox.hetzner.request(name, port, options);
    return status === 200 && body;
  }, SOON);

async function restoreTls() {
  await k.accepted('POST', `${SYSTEM}/secrets`, TLS.secret);
  await sandbox.install();
  for (const path of CONFIGURATIONS) {
    const configuration = await get(path);
    for (const { clientConfig } of configuration.webhooks) clientConfig.caBundle = TLS.caBundle;
    await k.accepted('PUT', path, configuration);
  }
}

async function startBackends() {
  const { hetzner } = sandbox;
  for (const service of stored.services) {
    for (const { port, nodePort } of service.spec.ports.filter(({ nodePort }) => nodePort)) {
      await hetzner.serveBackend('worker-1', nodePort, { body: `${keyOf(service)}:${port}` });
    }
  }
  await hetzner.serveBackend('cp-1', 9345);
  for (const port of [8080, 8022]) await hetzner.serveBackend('legacy', port);
}

async function reconciles() {
  const samples = [...(await warden.metrics()).matchAll(/^hcloud_warden_reconciles_total\{.*\} (\d+)$/gm)];
  return samples.reduce((sum, [, count]) => sum + Number(count), 0);
}

beforeAll(async () => {
  sandbox = await startSandbox({ network: false, hetzner: { actionMs: 0, rateLimit: { limit: 1_000_000 } } });
  k = driverFor(sandbox);
  await k.addNamespace('mail');
  stored = await restore(sandbox, { ...fixture('cluster'), ...fixture('hetzner') });
  await restoreTls();
  await startBackends();
  const args = ['--manage', 'all', '--resync-period', '500ms'];
  warden = await sandbox.startWarden({ args, env: { HCLOUD_NETWORK: stored.network.name } });
  // Enough for the first look at every Service, and for two resyncs.
  await eventually(async () => (await reconciles()) >= 3 * stored.services.length);
});
afterAll(() => sandbox?.stop());

test('writes only the label that says how an inherited balancer reaches its targets', () => {
  const inherited = storedBalancer('inherited');
  const labels = { ...inherited.labels, 'hcloud-warden/inherited': 'private-targets' };
  expect(sandbox.hetzner.writes().map(({ method, path, body }) => ({ method, path, labels: body.labels }))).toEqual([
    { method: 'PUT', path: `/load_balancers/${inherited.id}`, labels },
  ]);
  expect(sandbox.hetzner.balancers().map(({ name }) => balancer(name))).toEqual(
    stored.balancers.map((each) => (each === inherited ? { ...each, labels } : each)),
  );
});

test("keeps each Service's addresses, condition, annotations and finalizer", async () => {
  const kept = ({ metadata: { name, annotations, finalizers }, status }) => ({
    name,
    annotations,
    finalizers,
    loadBalancer: status.loadBalancer,
    // A message may be reworded, and LoadBalancerHealthy is added.
    conditions: status.conditions
      .filter(({ type }) => type !== 'LoadBalancerHealthy')
      .map(({ message, ...condition }) => condition),
  });
  for (const service of stored.services) expect(kept(await k.service(keyOf(service)))).toEqual(kept(service));
});

test.each([
  ['web', 80, 'default/web:80'],
  ['web', 8080, 'default/web:8080'],
  ['shop', 443, 'default/shop:443'],
  ['protected', 80, 'default/protected:80'],
  ['retained', 80, 'default/retained:80'],
  ['reclaimed', 80, 'default/reclaimed:80'],
  ['edge', 80, 'default/edge:80'],
  ['edge', 2222, 'legacy:8022'],
  ['shared', 80, 'default/shared:80'],
  ['shared', 25, 'mail/smtp:25'],
  ['inherited', 143, 'mail/imap:143'],
  ['handed-over', 80, 'default/handed-over:80'],
  ['kube-api', 9345, 'cp-1:9345'],
])('%s still answers on port %i', async (name, port, body) => {
  expect(await answer(name, port, { tls: name === 'shop' })).toBe(body);
});

async function expectStoredCa() {
  const { 'ca.crt': cert, 'ca.key': key } = TLS.secret.data;
  expect((await get(SECRET)).data).toMatchObject({ 'ca.crt': cert, 'ca.key': key });
  for (const path of CONFIGURATIONS) {
    for (const { clientConfig } of (await get(path)).webhooks) expect(clientConfig.caBundle).toBe(TLS.caBundle);
  }
}

test('keeps the CA and the serving certificate, and admits with them', async () => {
  await expectStoredCa();
  expect((await get(SECRET)).data).toEqual(TLS.secret.data);
  const { body } = await k.tryService('second', { name: 'web', location: 'fsn1' });
  expect(body.message).toMatch(/denied the request.*default\/web/s);
});

test('deleting the adopting Service leaves the balancer as its owner made it', async () => {
  await k.deleteService('edge');
  expect(balancer('edge')).toEqual(stored.beforeAdoption);
  expect(await answer('edge', 80)).toBe('legacy:8080');
  expect((await get(`${SYSTEM}/configmaps/hcloud-warden-adoptions`)).data ?? {}).toEqual({});
});

test('a retained balancer is reclaimed with its addresses, from its own namespace only', async () => {
  const { body } = await k.tryService('vacant', { name: 'vacant' }, { namespace: 'mail' });
  expect(body.message).toMatch(/denied the request.*"default"/s);
  await k.addService('vacant', { name: 'vacant' });
  const { status } = await k.ready('vacant');
  const { id, public_net } = storedBalancer('vacant');
  expect(balancer('vacant')).toMatchObject({ id, public_net });
  expect(status.loadBalancer.ingress[0].ip).toBe(public_net.ipv4.ip);
});

test('a guest stays through a rename, and takes only its own listener with it', async () => {
  await k.annotate('shared', { name: 'renamed' });
  await k.ready('mail/smtp', /"renamed"/);
  expect(balancer('renamed').services).toEqual(storedBalancer('shared').services);
  await k.deleteService('mail/smtp');
  expect(k.portsOf('renamed')).toEqual([80]);
});

test('lifts the delete protection that it had set', async () => {
  await k.annotate('protected', { 'hcloud-warden/protect': null });
  await eventually(() => expect(balancer('protected').protection).toEqual({ delete: false }), SOON);
});

test('created balancers and the certificate go with their Services, and retained ones stay', async () => {
  const keys = ['web', 'shop', 'handed-over', 'mail/imap', 'retained', 'reclaimed', 'kube-system/kube-api'];
  await Promise.all(keys.map((key) => k.deleteService(key)));
  expect(['web', 'shop', 'handed-over', 'inherited'].filter(balancer)).toEqual([]);
  expect(sandbox.hetzner.certificates()).toEqual([]);
  for (const name of ['retained', 'reclaimed']) {
    expect(balancer(name)).toMatchObject({ public_net: storedBalancer(name).public_net, services: [] });
  }
  const { services, targets, protection } = storedBalancer('kube-api');
  expect(balancer('kube-api')).toMatchObject({ services, targets, protection });
});

test('signs the next serving certificate with the stored CA', async () => {
  await k.accepted('PATCH', SECRET, { data: { 'tls.crt': null, 'tls.key': null } });
  const issued = await eventually(async () => (await get(SECRET)).data['tls.crt'] ?? false, SOON);
  const ca = new X509Certificate(atob(TLS.secret.data['ca.crt']));
  expect(new X509Certificate(atob(issued)).verify(ca.publicKey)).toBe(true);
  await expectStoredCa();
});
