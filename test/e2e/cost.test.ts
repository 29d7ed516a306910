// What a balancer costs and whose it is: `list`, the prices in `plan` and in Events, and the user's labels.
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { ownershipAccidentsFor } from '../../dev/sandbox/ownership-accidents.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';

const LABELS = 'hcloud-warden/labels';
const PRICING = { path: /^\/pricing$/, times: Number.POSITIVE_INFINITY };

let sandbox: Sandbox;
let k: Driver;
let warden: Warden;

const serve = async (...args) => {
  await warden?.stop();
  warden = await sandbox.startWarden({ args: ['--resync-period', '1s', ...args] });
};

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, rateLimit: { refillPerSecond: 100 } } });
  sandbox.hetzner.currency = 'USD';
  k = driverFor(sandbox);
  await sandbox.install({ clusterName: 'prod' });
  await k.addWorker({ name: 'worker', network: 'k8s' });
  await serve('--cluster-name', 'prod');
});
afterEach(() => sandbox.hetzner.clearFaults());
afterAll(() => sandbox?.stop());

async function expose(name, annotations = {}, options = {}) {
  const reply = await k.addService(name, { name, location: 'fsn1', ...annotations }, options);
  await k.ready(name);
  return reply;
}

async function json(args, env = {}) {
  const { code, stdout, stderr } = await sandbox.cli([...args, '--format', 'json'], { env });
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  return JSON.parse(stdout);
}

const hasEvent = (name, text) =>
  eventually(async () => expect((await k.events(name)).map(({ message }) => message).join('\n')).toContain(text));
const priceReads = () => sandbox.hetzner.requests.filter(({ path }) => path === '/pricing').length;

describe('Events', () => {
  test.each([
    ['fail', { status: 500 }],
    ['never arrive', { hang: true }],
  ])('a balancer is bought although the prices %s', async (_what, fault) => {
    sandbox.hetzner.fault({ ...PRICING, ...fault });
    await expose('unpriced');
    await hasEvent('unpriced', 'About to create the balancer "unpriced"');
    // No pod answers the health checks.
    const events = (await k.events('unpriced')).filter(({ reason }) => reason !== 'LoadBalancerUnhealthy');
    expect(JSON.stringify(events)).not.toMatch(/a month|Warning/);
    await k.deleteService('unpriced');
    await serve('--cluster-name', 'prod');
  });

  test("a purchase and a resize give the price in the project's currency, for one request", async () => {
    sandbox.hetzner.clearRequests();
    await k.accepted('POST', '/api/v1/namespaces/default/services?dryRun=All', {
      metadata: {
        name: 'dry',
        annotations: { 'load-balancer.hetzner.cloud/name': 'dry', 'load-balancer.hetzner.cloud/location': 'fsn1' },
      },
      spec: { type: 'LoadBalancer', ports: [{ port: 80 }] },
    });
    expect(priceReads()).toBe(0);
    expect((await expose('web', { 'hcloud-warden/share-with': 'default' })).warnings).toEqual([]);
    await hasEvent('web', 'with 1 listener and 1 target, at 5.10 USD a month without VAT');
    await k.annotate('web', { type: 'lb21' });
    await hasEvent('web', 'change the type from lb11 to lb21, at 16.20 USD a month without VAT');
    expect(priceReads()).toBe(1);
  });
});

describe('list and plan', () => {
  beforeAll(async () => {
    const { hetzner } = sandbox;
    await expose('guest', { name: 'web' }, { ports: [81] });
    await expose('lost');
    await expose('leaving');
    await hetzner.serveBackend('worker', (await k.service('web')).spec.ports[0].nodePort);
    await eventually(() => hetzner.balancer('web').targets[0].health_status[0].status === 'healthy');
    hetzner.edit('web', (stored) => Object.assign(stored, { outgoing_traffic: 1.5 * 2 ** 40 }));
    await k.annotate('web', { type: null });
    await warden.stop();
    await ownershipAccidentsFor(sandbox).forceDelete('lost');
    hetzner.addBalancer({ name: 'terraform\u001b[2J', location: 'ash' });
    hetzner.addBalancer({
      name: 'staging',
      labels: { 'hcloud-warden/cluster': 'staging', 'hcloud-warden/service-uid': 'x' },
    });
  });

  const standings = ({ balancers }) => balancers.map(({ standing }) => standing);

  test('list says whose each balancer is, and adds the prices up exactly', async () => {
    const report = await json(['list']);
    expect(standings(report)).toEqual(['in-use', 'orphan', 'other-cluster', 'unowned', 'in-use']);
    const { id, public_net, private_net } = sandbox.hetzner.balancer('web');
    expect(report.balancers.at(-1)).toEqual({
      id,
      name: 'web',
      standing: 'in-use',
      service: 'default/web',
      guests: ['default/guest'],
      cluster: 'prod',
      namespace: 'default',
      origin: 'created',
      protected: false,
      type: 'lb21',
      location: 'fsn1',
      addresses: [public_net.ipv4.ip, public_net.ipv6.ip, private_net[0].ip],
      targets: { healthy: 1, total: 1 },
      traffic: { outgoingBytes: 1.5 * 2 ** 40, includedBytes: 20 * 2 ** 40 },
      monthly: { net: '16.20', gross: '19.278' },
    });
    expect(report).toMatchObject({ currency: 'USD', monthly: { net: '36.70', gross: '43.673' }, warnings: [] });

    const { stdout } = await sandbox.cli(['list']);
    expect(stdout).toMatch(/"lost" \(\d+\) \[orphan\]/);
    expect(stdout).toMatch(/"terraform\\u001b\[2J" \(\d+\) \[unowned\]/);
    expect(stdout).toContain('1.5 TiB');
    expect(stdout).toContain('Total: 5 balancers, 36.70 USD a month without VAT.');
    expect(stdout.split('\n').filter((line) => line.length > 80)).toEqual([]);
  });

  test('list works with a read-only token alone, and then calls nothing an orphan', async () => {
    const report = await json(['list'], { KUBECONFIG: undefined, HCLOUD_TOKEN: sandbox.hetzner.readOnlyToken });
    expect(standings(report)).toEqual(['unknown', 'unknown', 'unknown', 'unowned', 'unknown']);
    expect(report).toMatchObject({ monthly: { net: '36.70' }, warnings: [expect.stringContaining('No cluster')] });
  });

  test('list fails when the balancers cannot be read, and shows no empty project', async () => {
    const result = await sandbox.cli(['list'], { env: { KUBECONFIG: undefined, HCLOUD_TOKEN: 'a'.repeat(64) } });
    expect(result).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('Cannot read') });
  });

  test('plan gives the change in cost, and both commands go on without prices', async () => {
    sandbox.hetzner.clearRequests();
    expect((await json(['plan'])).cost).toBeUndefined();
    expect(priceReads()).toBe(0);

    await sandbox.install({ clusterName: 'prod', webhook: { services: { failurePolicy: 'Ignore' } } });
    await eventually(() => k.annotate('web', { type: 'lb31' }));
    await k.addService('new', { name: 'new', 'network-zone': 'eu-central', type: 'lb21' });
    await k.accepted('DELETE', '/api/v1/namespaces/default/services/leaving');
    const { cost } = await json(['plan']);
    expect(cost.services.map(({ service, monthly }) => `${service} ${monthly.net}`)).toEqual([
      'default/leaving -5.10',
      'default/new 16.20',
      'default/web 16.10',
    ]);
    expect((await sandbox.cli(['plan'])).stdout).toContain('Change in cost: +27.20 USD a month without VAT.');

    sandbox.hetzner.fault({ ...PRICING, status: 503 });
    expect((await json(['plan'])).cost).toMatchObject({ monthly: null, whyUnknown: expect.stringContaining('prices') });
    expect(await json(['list'])).toMatchObject({ currency: null, monthly: null, balancers: { length: 5 } });
  });
});

describe('labels', () => {
  const visible = (name) =>
    Object.fromEntries(
      Object.entries(sandbox.hetzner.balancer(name).labels).filter(([key]) => !key.startsWith('hcloud-')),
    );
  const hasLabels = (name, labels) => eventually(() => expect(visible(name)).toEqual(labels));

  beforeAll(async () => {
    await sandbox.install({ clusterName: 'prod', webhook: { services: { failurePolicy: 'Fail' } } });
    await serve('--cluster-name', 'prod', '--balancer-labels', 'env=prod,team=platform');
  });

  test("the default and the annotation are kept up, and others' labels stay", async () => {
    await hasLabels('web', { env: 'prod', team: 'platform' });
    await expose('shop', { [LABELS]: 'team=shop,tier=1' });
    expect(visible('shop')).toEqual({ env: 'prod', team: 'shop', tier: '1' });
    sandbox.hetzner.edit('shop', ({ labels }) => Object.assign(labels, { billing: 'x', team: 'edited' }));
    await hasLabels('shop', { env: 'prod', team: 'shop', tier: '1', billing: 'x' });
    await k.annotate('shop', { [LABELS]: null });
    await hasLabels('shop', { env: 'prod', team: 'platform', billing: 'x' });
  });

  test("an adopted balancer gets no default, keeps its owner's labels, and is left as it was found", async () => {
    const found = { team: 'infra', same: 'yes' };
    sandbox.hetzner.addBalancer({ name: 'edge', labels: found });
    await expose('edge', { [LABELS]: 'team=shop,same=yes,app=cart' });
    expect(visible('edge')).toEqual({ ...found, app: 'cart' });
    await hasEvent('edge', `keeps its owner's "team=infra"`);
    await k.deleteService('edge');
    expect(sandbox.hetzner.balancer('edge').labels).toEqual(found);
  });

  test("a reserved key, and a guest's own labels, are denied", async () => {
    const reserved = await k.tryService('bad', {
      name: 'bad',
      location: 'fsn1',
      [LABELS]: 'hcloud-warden/adopt=default',
    });
    expect(reserved.body.message).toContain('the key "hcloud-warden/adopt" is reserved');
    const guest = await k.tryPatch('guest', { metadata: { annotations: { [LABELS]: 'team=guest' } } });
    expect(guest.body.message).toContain('belongs to the Service that owns it');
  });
});
