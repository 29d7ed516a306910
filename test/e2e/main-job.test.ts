import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService, nodeFor } from '../../dev/sandbox/objects.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const EXCLUDED = { 'node.kubernetes.io/exclude-from-external-load-balancers': '' };

let sandbox: Sandbox;
let warden: Warden;
let k: Driver;

/** These tests always run at production timings, against actions that do not finish at once. */
const startWarden = () => sandbox.startWarden({ timings: 'production' });

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  warden = await startWarden();
});
afterEach(() => k.clear());
afterAll(() => sandbox?.stop());

const kubectl = (args, object?) => sandbox.cluster.kubectl(args, { input: object && JSON.stringify(object) });
const providerId = async (name) => (await k.node(name)).spec.providerID;

async function whileDown(work) {
  await warden.stop();
  await work();
  warden = await startWarden();
}

async function chartOf(object) {
  const folder = join(sandbox.cluster.folder, `chart-${object.metadata.name}`);
  await mkdir(join(folder, 'templates'), { recursive: true });
  await writeFile(join(folder, 'Chart.yaml'), 'apiVersion: v2\nname: gateway\nversion: 1.0.0\n');
  await writeFile(join(folder, 'templates/service.yaml'), JSON.stringify(object));
  return folder;
}

test('Nodes with no provider ID get one, and a worker answers through the balancer', async () => {
  const { hetzner } = sandbox;
  const locations = ['fsn1', 'hel1', 'nbg1'];
  const names = ['cp-1', 'cp-2', 'cp-3', 'worker-1', 'worker-2', 'worker-3', 'worker-4', 'worker-5'];
  const servers = names.map((name, at) =>
    hetzner.addServer({ name: `srv-${name}`, location: locations[at % 3], network: 'k8s' }),
  );
  await whileDown(async () => {
    for (const [at, server] of servers.entries()) {
      await k.addNode(server, {
        name: names[at],
        addresses: [server.public_net.ipv4.ip],
        labels: at < 3 ? EXCLUDED : {},
        annotations: { 'csi.volume.kubernetes.io/nodeid': `{"csi.hetzner.cloud":"${server.id}"}` },
      });
    }
  });
  const annotations = {
    name: 'ingress-nbg1',
    location: 'nbg1',
    type: 'lb11',
    'use-private-ip': 'true',
    'disable-private-ingress': 'true',
  };
  const applied = await kubectl(
    ['apply', '-f', '-'],
    loadBalancerService('ingress', annotations, { ports: [80, 443] }),
  );
  expect(applied).toMatchObject({ code: 0, stderr: '' });
  expect(
    await kubectl(['wait', 'service/ingress', '--for=condition=LoadBalancerReady', '--timeout=60s']),
  ).toMatchObject({ code: 0 });

  await eventually(async () =>
    expect(await Promise.all(names.map(providerId))).toEqual(servers.map(({ id }) => `hcloud://${id}`)),
  );
  expect(k.targetsOf('ingress-nbg1')).toEqual(names.slice(3).map((name) => `srv-${name}:private`));
  expect(hetzner.writes()).toHaveLength(1);
  const service = await k.service('ingress');
  const { public_net } = hetzner.balancer('ingress-nbg1');
  expect(service.status.loadBalancer.ingress).toEqual([
    { ip: public_net.ipv4.ip, ipMode: 'VIP' },
    { ip: public_net.ipv6.ip, ipMode: 'VIP' },
  ]);
  expect(k.conditionOf(service).message).toContain('cp-1, cp-2, cp-3 (labelled node.kubernetes.io/exclude-from');

  await hetzner.serveBackend('srv-worker-2', service.spec.ports[0].nodePort);
  await eventually(async () => expect((await hetzner.request('ingress-nbg1', 80)).body).toContain('srv-worker-2'));

  await k.deleteService('ingress');
  expect(hetzner.balancers()).toEqual([]);
});

test('k3s and RKE2 Nodes become targets as they are, and later ones get a Hetzner ID', async () => {
  const { hetzner, cluster } = sandbox;
  const servers = [1, 2, 3, 4].map((n) => hetzner.addServer({ name: `worker-${n}`, network: 'k8s' }));
  await whileDown(async () => {
    await k.addNode(servers[0], { providerID: 'rke2://worker-1' });
    await k.addNode(servers[1], { providerID: 'k3s://worker-2' });
    await k.addNode(servers[3], { addresses: [], name: 'later' });
  });
  await k.addService('web', { name: 'web', location: 'fsn1' });
  await k.ready('web');
  expect(k.targetsOf('web')).toEqual(['worker-1:private', 'worker-2:private']);

  const joined = await cluster.api('POST', '/api/v1/nodes', nodeFor(servers[2], { providerID: 'k3s://worker-3' }), {
    as: 'system:node:worker-3',
  });
  expect(joined.body.spec.providerID).toBe(`hcloud://${servers[2].id}`);
  const patched = await k.patchNode('later', {
    metadata: { annotations: { 'rke2.io/external-ip': servers[3].public_net.ipv4.ip } },
    spec: { providerID: 'rke2://later' },
  });
  expect(patched.body.spec.providerID).toBe(`hcloud://${servers[3].id}`);

  await eventually(() => expect(k.targetsOf('web')).toHaveLength(4));
  await k.patchNode('worker-1', { metadata: { labels: { still: 'updatable' } } });
  expect([await providerId('worker-1'), await providerId('worker-2')]).toEqual(['rke2://worker-1', 'k3s://worker-2']);
});

test('the id annotation fails kubectl and helm with the line that adopts the balancer', async () => {
  const { hetzner, cluster } = sandbox;
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  const existing = hetzner.addBalancer({ id: 5550001, name: 'gateway-prod', location: 'nbg1' });
  const rest = {
    location: 'nbg1',
    'use-private-ip': 'true',
    'health-check-port': '15021',
    'health-check-protocol': 'tcp',
  };
  const wrong = loadBalancerService('gateway', { id: '5550001', ...rest });

  for (const { code, stderr } of [
    await kubectl(['apply', '-f', '-'], wrong),
    await cluster.helm(['install', 'gateway', await chartOf(wrong)]),
  ]) {
    expect(code).toBe(1);
    expect(stderr).toContain('read-only');
    expect(stderr).toContain(`${KEY}name: "gateway-prod"`);
  }

  await k.addService('gateway', { name: 'gateway-prod', ...rest });
  const service = await k.ready('gateway');
  expect(service.status.loadBalancer.ingress[0].ip).toBe(existing.public_net.ipv4.ip);
  expect(hetzner.balancers().map(({ id }) => id)).toEqual([5550001]);
  expect(hetzner.balancer(5550001).services[0].health_check).toMatchObject({ protocol: 'tcp', port: 15021 });
});

test("a Terraform balancer is adopted though the Nodes' names differ, and is left as it was found", async () => {
  const { hetzner } = sandbox;
  const servers = ['node01.example.com', 'node02.example.com', 'node03'].map((name) =>
    hetzner.addServer({ name, network: 'k8s' }),
  );
  hetzner.addBalancer({
    name: 'edge.example.com',
    location: 'nbg1',
    labels: { made: 'terraform' },
    targets: servers.slice(0, 2).map(({ id }) => id),
  });
  const made = hetzner.balancer('edge.example.com');
  for (const [at, name] of ['node01', 'node02', 'node03.example.com'].entries()) {
    const node = await k.addNode(servers[at], { name, addresses: [] });
    expect(node.spec.providerID).toBe(`hcloud://${servers[at].id}`);
  }

  const created = await k.addService(
    'edge',
    { name: 'edge.example.com', 'health-check-port': '10254' },
    { ports: [80, 443] },
  );
  expect(created.body.metadata.annotations[`${KEY}location`]).toBe('nbg1');
  expect(created.warnings.join()).toContain('Adopts the balancer "edge.example.com"');
  await k.ready('edge');
  expect(k.portsOf('edge.example.com')).toEqual([80, 443]);
  expect(k.targetsOf('edge.example.com')).toEqual(['node01.example.com', 'node02.example.com', 'node03:private']);
  expect(hetzner.balancer('edge.example.com').labels).not.toHaveProperty('hcloud-ccm/service-uid');

  await k.deleteService('edge');
  expect(hetzner.balancer('edge.example.com')).toEqual(made);
});

describe('defaults', () => {
  const DEFAULTED = { [`${KEY}use-private-ip`]: 'true', [`${KEY}disable-private-ingress`]: 'true' };
  const manifest = (name, extra = {}) => loadBalancerService(name, { name, location: 'fsn1', ...extra });
  const annotationsOf = async (name) => (await k.service(name)).metadata.annotations;

  test.each([[[]], [['--server-side']]])('leave kubectl diff empty after apply %j', async (mode) => {
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    expect(await kubectl(['apply', ...mode, '-f', '-'], manifest('web'))).toMatchObject({ code: 0 });
    await k.ready('web');
    expect(await annotationsOf('web')).toMatchObject(DEFAULTED);
    expect(await kubectl(['diff', ...mode, '-f', '-'], manifest('web'))).toMatchObject({ code: 0, stdout: '' });
  });

  test('survive kubectl replace, and so does the finalizer', async () => {
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    await kubectl(['create', '-f', '-'], manifest('web'));
    await k.ready('web');
    const replaced = await k.replace(manifest('web'));
    expect(JSON.parse(replaced.stdout).metadata).toMatchObject({
      annotations: DEFAULTED,
      finalizers: ['hcloud-warden/cleanup'],
    });
  });

  test('survive helm upgrade', async () => {
    const { helm } = sandbox.cluster;
    expect(await helm(['install', 'shop', await chartOf(manifest('shop'))])).toMatchObject({ code: 0 });
    const changed = manifest('shop', { 'algorithm-type': 'least_connections' });
    expect(await helm(['upgrade', 'shop', await chartOf(changed)])).toMatchObject({ code: 0 });
    expect(await annotationsOf('shop')).toMatchObject({ ...DEFAULTED, [`${KEY}algorithm-type`]: 'least_connections' });
  });
});
