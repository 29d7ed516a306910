import { isDeepStrictEqual } from 'node:util';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { RECORDS } from '../../dev/sandbox/ownership-accidents.ts';
import { type Sandbox, startSandbox, WARDEN_USER, type Warden } from '../../dev/sandbox/sandbox.ts';
import { healthOf } from './health-rig.ts';

let sandbox: Sandbox;
let k: Driver;
let warden: Warden | undefined;

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  // Services are changed while no replica runs.
  await sandbox.install({ webhook: { services: { failurePolicy: 'Ignore' } } });
});
afterEach(async () => {
  warden ??= await sandbox.startWarden({ args: ['--manage', 'all'] });
  await k.clear();
  await stop();
});
afterAll(() => sandbox?.stop());

async function stop() {
  await warden?.stop();
  warden = undefined;
}

async function plan(args = []) {
  const { code, stdout, stderr } = await sandbox.cli(['plan', '--format', 'json', ...args]);
  expect([code, stderr]).toEqual([0, '']);
  const report = JSON.parse(stdout);
  const writes = [...report.nodes, ...report.services]
    .flatMap((one) => one.writes)
    .filter(({ requests }) => !requests.some(({ path }) => path === RECORDS));
  const marked = (mark) => writes.filter((write) => write[mark]).map(({ kind }) => kind);
  return { ...report, writes, costly: marked('costsMoney'), disruptive: marked('interruptsTraffic') };
}

async function text(args = []) {
  const { stdout } = await sandbox.cli(['plan', ...args]);
  expect(stdout.split('\n').filter((line) => line.length > 80)).toEqual([]);
  return stdout;
}

/**
 * The ConfigMap's own creation and a replica's housekeeping are no part of a plan. A balancer's record is written from
 * what Hetzner shows after the other steps, so a plan cannot list that write in advance.
 */
const reconcilerWrites = () =>
  sandbox.cluster
    .writesBy(WARDEN_USER)
    .filter(({ resource, status }) => /^(services|nodes|configmaps)/.test(resource) && status === 200)
    .filter(({ uri }) => !uri.startsWith(RECORDS))
    .map(({ verb, uri }) => `${verb.toUpperCase()} ${uri.split('?')[0]}`);

/** The writes since this list of Services that changed only LoadBalancerHealthy or began to report progress. No plan lists those. */
async function healthWritesSince({ metadata, items }) {
  const watch = `/api/v1/services?watch=true&timeoutSeconds=1&resourceVersion=${metadata.resourceVersion}`;
  const { stdout } = await sandbox.cluster.kubectl(['get', '--raw', watch]);
  const withoutHealth = ({ metadata: { resourceVersion, managedFields, ...rest }, spec, status }) => [
    rest,
    spec,
    {
      ...status,
      conditions: (status.conditions ?? []).filter(
        ({ type, message }) => type !== 'LoadBalancerHealthy' && !message.includes('is bringing the balancer in line'),
      ),
    },
  ];
  const latest = new Map(items.map((service) => [service.metadata.uid, service]));
  return stdout
    .split('\n')
    .filter(Boolean)
    .flatMap((line) => {
      const { type, object } = JSON.parse(line);
      const { uid, namespace, name } = object.metadata;
      const before = latest.get(uid);
      const isStatusWrite = type === 'MODIFIED' && !isDeepStrictEqual(before.status, object.status);
      const isHealthOnly = isStatusWrite && isDeepStrictEqual(withoutHealth(before), withoutHealth(object));
      latest.set(uid, object);
      return isHealthOnly ? `PATCH /api/v1/namespaces/${namespace}/services/${name}/status` : [];
    });
}

/** Runs serve until a new plan is empty, and compares what it sent with the first plan. */
async function planThenServe(args = []) {
  const { hetzner } = sandbox;
  const planned = await plan(args);
  const known = hetzner.balancers().map(({ id }) => `${id}`);
  const earlier = reconcilerWrites().length;
  const { body: services } = await k.accepted('GET', '/api/v1/services');
  hetzner.clearRequests();
  const requests = planned.writes.flatMap((write) => write.requests).map(({ method, path }) => `${method} ${path}`);
  const anonymous = (path) => path.replace(/(?<=load_balancers\/)\d+/, (id) => (known.includes(id) ? id : '{id}'));
  const sent = () => [
    ...hetzner.writes().map(({ method, path }) => `${method} ${anonymous(path)}`),
    ...reconcilerWrites().slice(earlier),
  ];
  warden = await sandbox.startWarden({ args });
  await eventually(() => expect(sent().length).toBeGreaterThanOrEqual(requests.length));
  await eventually(async () => expect((await plan(args)).writes).toEqual([]));
  // The next leader would await a result that this one has not seen, whereas a plan takes each status as it is.
  await eventually(async () => {
    const { items } = (await k.accepted('GET', '/api/v1/services')).body;
    return expect(items.map((service) => healthOf(service)?.reason)).not.toContain('AwaitingVerdict');
  });
  await stop();
  expect(sent().sort()).toEqual([...requests, ...(await healthWritesSince(services))].sort());
  return planned;
}

test('lists exactly the writes of a first start, and of later changes', async () => {
  const { hetzner } = sandbox;
  const servers = ['worker-1', 'worker-2'].map((name) => hetzner.addServer({ name, network: 'k8s' }));
  for (const server of servers) await k.addNode(server);
  hetzner.addBalancer({ name: 'edge', location: 'nbg1', targets: [servers[0].id] });
  await k.addService('edge', { name: 'edge' });
  await k.addService('web', { name: 'web', location: 'fsn1', 'use-private-ip': 'false' }, { ports: [80, 443] });
  await k.addService('old', { location: 'fsn1', 'ipv4-rdns': 'old.example.com' });
  await k.addService('pods', { name: 'pods', location: 'fsn1', 'hcloud-warden/targets': 'endpoints' });
  await k.accepted('POST', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', {
    metadata: { name: 'pods', labels: { 'kubernetes.io/service-name': 'pods' } },
    addressType: 'IPv4',
    endpoints: [{ addresses: ['10.42.0.7'], nodeName: 'worker-2' }],
  });
  await k.addService('broken', { name: 'broken', location: 'moon' });
  await text();
  const first = await planThenServe();
  expect(first.costly).toEqual(['create-balancer', 'create-balancer', 'create-balancer']);
  expect(first.disruptive).toEqual([]);
  const addresses = (await k.service('edge')).status.loadBalancer.ingress.map(({ ip }) => ip);
  expect(first.services.find(({ service }) => service === 'default/edge').writes.at(-1).changes).toEqual([
    { field: 'addresses', after: addresses },
  ]);
  expect(first.services.find(({ service }) => service === 'default/pods').writes[2].changes).toContainEqual({
    field: 'private targets',
    after: ['worker-2'],
  });

  await k.annotate('web', { 'use-private-ip': 'true', type: 'lb21', 'uses-proxyprotocol': 'true' });
  await k.patchService('web', { spec: { ports: (await k.service('web')).spec.ports.slice(0, 1) } });
  await k.annotate('pods', { 'use-private-ip': 'false', 'health-check-retries': '5' });
  await k.accepted('DELETE', '/api/v1/namespaces/default/services/old');
  await k.patchService('edge', { metadata: { labels: { 'hcloud-warden/ignore': 'true' } } });
  const shown = await text();
  expect(shown).toMatch(
    /~ update the listener on port 80\n +\[interrupts traffic\]\n +~ proxyprotocol: false -> true\n/,
  );
  expect(shown).toMatch(/~ update the listener on port 80\n +~ health_check.retries: 2 -> 5\n/);
  const second = await planThenServe();
  expect(second.costly).toEqual(['change-type']);
  expect(second.disruptive).toEqual(['delete-balancer', 'convert-target', 'update-listener', 'delete-listener']);
  expect(await text()).toMatch(/Nothing to write\.\n$/);
});

test('lists exactly the writes that change settings, addresses and certificates', async () => {
  const { hetzner } = sandbox;
  const kindsOf = ({ services }, name) =>
    services.find(({ service }) => service === `default/${name}`).writes.map(({ kind }) => kind);
  const managed = (domains) => ({
    protocol: 'https',
    'certificate-type': 'managed',
    'http-managed-certificate-domains': domains,
  });
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  await k.addService('web', { name: 'web', location: 'fsn1' });
  await k.addService('inner', { name: 'inner', location: 'fsn1', 'disable-public-network': 'true' });
  for (const name of ['shop', 'blog']) {
    await k.addService(name, { name, location: 'fsn1', ...managed(`${name}.example.com`) }, { ports: [443] });
  }
  warden = await sandbox.startWarden();
  for (const name of ['web', 'inner', 'shop', 'blog']) await k.ready(name);
  await stop();

  await k.annotate('web', {
    'algorithm-type': 'least_connections',
    'private-ipv4': '10.0.9.9',
    'disable-public-network': 'true',
    'disable-private-ingress': 'false',
    'hcloud-warden/protect': 'true',
  });
  await k.annotate('inner', { 'disable-public-network': 'false' });
  await k.accepted('DELETE', '/api/v1/namespaces/default/services/shop');
  await k.patchService('blog', { metadata: { labels: { 'hcloud-warden/ignore': 'true' } } });
  await text();
  const changes = await planThenServe();
  expect(kindsOf(changes, 'web')).toEqual(
    expect.arrayContaining(['change-algorithm', 'change-protection', 'detach-network', 'attach-network', 'add-target']),
  );
  expect(kindsOf(changes, 'inner')).toContain('change-public-interface');
  expect(kindsOf(changes, 'shop')).toContain('delete-certificate');
  expect(kindsOf(changes, 'blog')).toContain('update-certificate');
  expect(changes.disruptive).toEqual(['delete-balancer', 'detach-network', 'change-public-interface']);

  // Issuance is held, since a plan ends where it waits for the certificate.
  hetzner.issuance = { hold: true };
  onTestFinished(() => {
    hetzner.issuance = {};
  });
  await k.annotate('web', { 'hcloud-warden/protect': null });
  await k.addService('news', { name: 'news', location: 'fsn1', ...managed('news.example.com') }, { ports: [443] });
  const last = await planThenServe();
  expect(kindsOf(last, 'web')).toContain('change-protection');
  expect(kindsOf(last, 'news')).toContain('create-certificate');
});

test("previews the hand-over of HCCM's balancer", async () => {
  const server = await k.addWorker({ name: 'worker-1', network: 'k8s' });
  const { body } = await k.addService('web', { name: 'web', location: 'fsn1' });
  await k.patchService('web', { metadata: { finalizers: ['service.kubernetes.io/load-balancer-cleanup'] } });
  sandbox.hetzner.addBalancer({
    name: 'web',
    network: 'k8s',
    labels: { 'hcloud-ccm/service-uid': body.metadata.uid },
    services: [{ listen_port: 80, destination_port: body.spec.ports[0].nodePort }],
    targets: [server.id],
  });
  expect(await plan()).toMatchObject({ writes: [], services: [{ notes: [expect.stringContaining('--manage all')] }] });
  await text(['--manage', 'all']);
  const handOver = await planThenServe(['--manage', 'all']);
  expect(handOver.writes.map(({ kind }) => kind)).toEqual(['take-service', 'update-balancer', 'update-status']);
});

test('says what follows once a shared balancer or a certificate exists', async () => {
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  const shared = { name: 'shared', location: 'fsn1' };
  await k.addService('holder', { ...shared, 'hcloud-warden/share-with': '*' });
  await k.addService('guest', shared, { ports: [5432] });
  const https = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'example.com' };
  await k.addService('secure', { name: 'secure', location: 'fsn1', ...https }, { ports: [443] });
  const { services } = await plan();
  expect(services.map(({ service, later }) => [service, later])).toEqual([
    ['default/guest', [expect.stringMatching(/default\/holder .* listeners there \(5432\)/)]],
    ['default/holder', []],
    ['default/secure', [expect.stringContaining('issued the certificate')]],
  ]);
  expect(await text()).toContain('More follow later');
});
