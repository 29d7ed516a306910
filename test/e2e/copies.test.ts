import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';

/** Copies of etcd that run with the original's token. The tests follow one original, in order. */

let original: Sandbox;
let k: Driver;
let leader: Warden;
let drill: Sandbox;
let twin: Sandbox;
let twinLeader: Warden;
let heartbeats: NodeJS.Timeout;

const timings = { controller: { secondWriterMs: 4000 }, election: { leaseMs: 15_000 } };
const serve = (sandbox: Sandbox, name: string, env = {}) =>
  sandbox.startWarden({ args: ['--cluster-name', name, '--resync-period', '1s'], timings, env });
const writes = () => original.hetzner.writes().map(({ method, path }) => `${method} ${path}`);
const reasonOf = (service) => k.conditionOf(service).reason;

/** The original's kubelet reports to the original alone. */
function renewNodeLease() {
  const spec = { leaseDurationSeconds: 4, renewTime: new Date().toISOString().replace('Z', '000Z') };
  const lease = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata: { name: 'worker-1' }, spec };
  const path = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/worker-1?fieldManager=kubelet';
  return k.accepted('PATCH', path, lease, { contentType: 'application/apply-patch+yaml' });
}

beforeAll(async () => {
  original = await startSandbox({ hetzner: { actionMs: 0, rateLimit: { limit: 100_000 } } });
  k = driverFor(original);
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  await renewNodeLease();
  heartbeats = setInterval(renewNodeLease, 1000);
  leader = await serve(original, 'prod');
  const managed = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' };
  await k.addService('web', { name: 'web', location: 'fsn1', ...managed }, { ports: [443] });
  await k.addService('shop', { name: 'shop', location: 'fsn1' });
  for (const name of ['web', 'shop']) await k.ready(name);
  await original.hetzner.serveBackend('worker-1', (await k.service('shop')).spec.ports[0].nodePort);
  await eventually(async () => (await original.hetzner.request('shop', 80)).status === 200);
  [drill, twin] = [await original.copy(), await original.copy()];
}, 240_000);
afterAll(async () => {
  clearInterval(heartbeats);
  for (const sandbox of [drill, twin, original]) await sandbox?.stop();
});

test('under another name, a copy writes nothing, even when a Service is deleted or released there', async () => {
  const copy = driverFor(drill);
  original.hetzner.clearRequests();
  const replica = await serve(drill, 'drill');
  const held = await copy.notReady('web', /belongs to another cluster.*hcloud-warden\/cluster=drill/);
  expect(reasonOf(held)).toBe('BalancerHeld');
  await copy.deleteService('web');
  await eventually(async () =>
    expect((await copy.events('web')).at(-1).message).toMatch(/^Left the balancer "web" as/),
  );
  await replica.stop();
  expect(outputOf(await drill.cli(['release', '--yes']))).toContain('Released 1 Service, 0 balancers');
  expect(writes()).toEqual([]);
  await drill.stop();
});

test('under the same name, the copy writes nothing and says so, and the original carries on', async () => {
  const copy = driverFor(twin);
  const { id } = original.hetzner.balancer('web');
  await copy.accepted('DELETE', '/api/v1/namespaces/default/services/web');
  twinLeader = await serve(twin, 'prod');
  for (const name of ['web', 'shop']) {
    expect(reasonOf(await copy.notReady(name, /so this may be a copy, and it writes nothing/))).toBe('SecondWriter');
  }
  await eventually(async () => expect(await twinLeader.metrics()).toContain('hcloud_warden_second_writer 1'));
  await eventually(() => expect(twinLeader.logs()).toMatch(/"level":"error".*may be a copy/));
  expect(await leader.metrics()).toContain('hcloud_warden_second_writer 0');
  expect(writes()).toEqual([]);
  expect(original.hetzner.balancer('web').id).toBe(id);
  expect((await twin.cli(['release', '--yes'])).stderr).toContain('belong to another running cluster');

  await k.annotate('shop', { 'algorithm-type': 'least_connections' });
  await eventually(() => expect(original.hetzner.balancer('shop').algorithm.type).toBe('least_connections'));
  await k.ready('shop');
});

test("once the original's servers are gone, the copy takes over with every address", async () => {
  const copy = driverFor(twin);
  const { status } = await k.service('shop');
  await leader.stop();
  await copy.addWorker({ name: 'worker-2', network: 'k8s' });
  original.hetzner.deleteServer('worker-1');
  await copy.gone('web');
  expect((await copy.ready('shop')).status.loadBalancer).toEqual(status.loadBalancer);
  expect(original.hetzner.balancers().map(({ name }) => name)).toEqual(['shop']);
  expect(await twinLeader.metrics()).toContain('hcloud_warden_second_writer 0');
});

test('a cluster is renamed by moving the label, and keeps its addresses meanwhile', async () => {
  const copy = driverFor(twin);
  const { status } = await copy.service('shop');
  await twinLeader.stop();
  await serve(twin, 'renamed');
  expect((await copy.notReady('shop', /under a new name/)).status.loadBalancer).toEqual(status.loadBalancer);
  original.hetzner.edit('shop', ({ labels }) => Object.assign(labels, { 'hcloud-warden/cluster': 'renamed' }));
  expect((await copy.ready('shop')).status.loadBalancer).toEqual(status.loadBalancer);
});
