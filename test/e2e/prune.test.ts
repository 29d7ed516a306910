import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { ownershipAccidentsFor, startOtherProject } from '../../dev/sandbox/ownership-accidents.ts';
import { startDaemon } from '../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

const NOW = ['--yes', '--min-age', '0s'];
const NO_CLUSTER = { KUBECONFIG: undefined };
const https = (domain) => ({
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': domain,
});

/** The annotations of the Services that lose their finalizer and go while no replica runs. */
const ORPHANED = {
  orphan: https('orphan.example'),
  adopted: {},
  protected: { 'hcloud-warden/protect': 'true' },
  retained: { 'hcloud-warden/retain': 'true', ...https('retained.example') },
  shared: { 'hcloud-warden/share-with': 'default' },
  serving: {},
  wiped: {},
  restored: {},
  'foreign-target': {},
};

let sandbox: Sandbox;
let k: Driver;
let stopBackend: () => Promise<unknown>;

const names = () => sandbox.hetzner.balancers().map(({ name }) => name);
const oneLine = (text) => text.replace(/\s+/g, ' ');
const labelsOf = (cluster, uid) => ({
  'hcloud-warden/cluster': cluster,
  'hcloud-warden/namespace': 'default',
  'hcloud-warden/origin': 'created',
  'hcloud-warden/service-uid': uid,
  'hcloud-ccm/service-uid': uid,
});
const isHealthy = (name) => sandbox.hetzner.balancer(name).targets[0].health_status[0].status === 'healthy';

async function prune(args, env = {}) {
  const { code, stdout, stderr } = await sandbox.cli(['prune', ...args], { env });
  expect(stdout.split('\n').filter((line) => line.length > 80)).toEqual([]);
  return { code, stdout: oneLine(stdout), stderr: oneLine(stderr) };
}

async function expectNoDeletion(args, env, code, reason) {
  const result = await prune(args, env);
  expect(result).toMatchObject({ code, stderr: expect.stringContaining(reason) });
  expect(sandbox.hetzner.writes()).toEqual([]);
  return result;
}

/** An environment with an edited copy of the administrator's kubeconfig. */
function withKubeconfig(edit) {
  const { kubeconfig } = sandbox.cluster;
  const document = parse(readFileSync(kubeconfig, 'utf8'));
  edit({ cluster: document.clusters[0].cluster, user: document.users[0] });
  writeFileSync(`${kubeconfig}.edited`, JSON.stringify(document));
  return { KUBECONFIG: `${kubeconfig}.edited` };
}

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, rateLimit: { refillPerSecond: 100 } } });
  const { hetzner } = sandbox;
  const accidents = ownershipAccidentsFor(sandbox);
  k = driverFor(sandbox);
  await sandbox.install({ clusterName: 'prod', webhook: { services: { failurePolicy: 'Ignore' } } });
  await k.addWorker({ name: 'worker', network: 'k8s' });
  hetzner.addBalancer({ name: 'adopted' });
  const warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod'] });
  const services = Object.entries({ ...ORPHANED, live: https('live.example') });
  for (const [name, annotations] of services) await k.addService(name, { name, location: 'fsn1', ...annotations });
  await k.addService('guest', { name: 'shared', location: 'fsn1' }, { ports: [81] });
  for (const name of [...services.map(([each]) => each), 'guest']) await k.ready(name);
  stopBackend = await hetzner.serveBackend('worker', (await k.service('serving')).spec.ports[0].nodePort);
  await eventually(() => isHealthy('serving'));
  await warden.stop();

  for (const name of Object.keys(ORPHANED)) await accidents.forceDelete(name);
  accidents.wipeLabels('wiped');
  await k.addService('restored', { name: 'restored', location: 'fsn1' });
  const target = { type: 'server', server: { id: hetzner.addServer({ name: 'elsewhere' }).id } };
  hetzner.edit('foreign-target', ({ targets }) => targets.push(target));
  hetzner.addBalancer({ name: 'unrecorded', labels: labelsOf('prod', 'of-a-twin') });
  hetzner.addBalancer({ name: 'staging', labels: labelsOf('staging', 'of-staging') });
  hetzner.addBalancer({ name: 'terraform' });
  hetzner.addBalancer({ name: 'no-origin', labels: { 'hcloud-warden/cluster': 'prod' } });
  hetzner.addCertificate({ name: 'by-hand' });
  hetzner.addCertificate({ name: 'staging', type: 'managed', labels: labelsOf('staging', 'of-staging') });
  hetzner.clearRequests();
});
afterEach(() => {
  sandbox.hetzner.clearFaults();
  sandbox.hetzner.clearRequests();
});
afterAll(() => sandbox?.stop());

test('it spares what was just created', async () => {
  const { stdout } = await expectNoDeletion(['--yes'], {}, 0, '');
  expect(stdout).toMatch(/"orphan" \(\d+\) It was created only/);
  expect(stdout).toContain('Nothing to delete.');
});

test('with no terminal and no --yes it only lists, and gives the reason for each balancer that it spares', async () => {
  const { stdout } = await expectNoDeletion(['--min-age', '0s'], {}, 2, 'pass --yes');
  const reasons = {
    adopted: 'It was adopted',
    protected: 'It is protected',
    retained: 'It is retained',
    shared: 'It is still shared with default/guest',
    serving: 'It has a healthy target',
    wiped: 'Someone has removed its labels',
    restored: 'The Service default/restored names it',
    'foreign-target': 'It has a target that is no Node here',
    'no-origin': 'Its labels do not say that this cluster created it',
    unrecorded: 'This cluster has no record of it',
  };
  for (const [name, reason] of Object.entries(reasons))
    expect(stdout).toContain(`balancer "${name}" (${sandbox.hetzner.balancer(name).id}) ${reason}`);
  expect(stdout).toContain('1 balancer and 1 certificate, which saves 5.10 EUR');
  expect(stdout).not.toMatch(/"(live|staging|terraform|by-hand)"/);
});

test('it does nothing if the Services cannot be read', async () => {
  await expectNoDeletion(NOW, NO_CLUSTER, 1, 'No kubeconfig found');
  await k.accepted('POST', '/api/v1/namespaces/default/serviceaccounts', { metadata: { name: 'nobody' } });
  const env = { KUBECONFIG: await sandbox.cluster.kubeconfigFor('default', 'nobody') };
  await expectNoDeletion([...NOW, '--cluster-name', 'prod'], env, 1, 'Cannot read');
  await expectNoDeletion([...NOW, '--gone-cluster', 'staging'], env, 1, 'Cannot read');
});

test('a cluster that rejects the credentials, or whose context is mistyped, does not count as gone', async () => {
  const args = [...NOW, '--gone-cluster', 'staging'];
  const expired = withKubeconfig(({ user }) => Object.assign(user, { user: { token: 'expired' } }));
  await expectNoDeletion(args, expired, 1, 'The cluster in the kubeconfig answers');
  await expectNoDeletion([...args, '--context', 'stagign'], {}, 2, 'No context "stagign"');
});

test("it does nothing under another cluster's name, or with another project's token", async () => {
  await expectNoDeletion([...NOW, '--cluster-name', 'staging'], {}, 1, 'no record of hcloud-warden running');
  const project = await startOtherProject(sandbox);
  onTestFinished(() => project.stop());
  project.other.addBalancer({ name: 'twin', labels: labelsOf('prod', 'of-a-twin') });
  await expectNoDeletion(NOW, { ...project.other.env, HCLOUD_NETWORK: undefined }, 1, 'may be the wrong one');
  expect(project.other.writes()).toEqual([]);
});

test('it does nothing while a second cluster runs, or may run, under the same name', async () => {
  const store = (reason) =>
    k.accepted('PATCH', '/api/v1/namespaces/default/services/live/status', {
      status: { conditions: [{ ...ready, reason }] },
    });
  const ready = k.conditionOf(await k.service('live'));
  await store('SecondWriter');
  await expectNoDeletion(NOW, {}, 1, 'another running cluster');
  await store(ready.reason);
});

test('a deletion that finds the balancer locked is decided again, so a Service that reclaims it keeps it', async () => {
  const { id } = sandbox.hetzner.balancer('retained');
  const reclaims = ({ method, path }) =>
    method === 'DELETE' && path.endsWith(`/${id}`) && Boolean(k.addService('back', { name: 'retained' }));
  sandbox.hetzner.fault({ match: reclaims, status: 423, code: 'locked' });
  await k.addService('keeps-orphan', { name: 'orphan', location: 'fsn1' });
  onTestFinished(() => Promise.all(['back', 'keeps-orphan'].map((name) => k.deleteService(name))));
  expect(await prune([...NOW, '--retained'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('The Service default/back names it'),
  });
  expect(sandbox.hetzner.writes()).toHaveLength(1);
  expect(names()).toContain('retained');
});

test('a Service that comes back after the listing keeps its balancer and its certificate', async () => {
  // The prices are read between the first read and the question.
  const after = () => k.addService('late', { name: 'orphan', location: 'fsn1' });
  sandbox.hetzner.fault({ method: 'GET', path: /^\/pricing$/, after });
  onTestFinished(() => k.deleteService('late'));
  const { stdout } = await expectNoDeletion(NOW, {}, 1, 'The Service default/late names it');
  expect(stdout).toContain('To be deleted: - balancer "orphan"');
});

test('it deletes an orphan and then its certificate, and a second run finishes one that was killed in between', async () => {
  const { hetzner } = sandbox;
  const before = names();
  const domains = () => hetzner.certificates().flatMap(({ domain_names }) => domain_names);
  const env = { ...hetzner.env, KUBECONFIG: sandbox.cluster.kubeconfig };
  const killed = startDaemon(process.execPath, [PRODUCT, 'prune', ...NOW], { env });
  hetzner.fault({ method: 'DELETE', hang: true, after: () => killed.kill() });
  await killed.exited;
  expect(hetzner.writes()).toHaveLength(1);
  hetzner.fault({ method: 'DELETE', path: /^\/certificates/, status: 503 });
  expect(await prune(NOW)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Did not delete the certificate'),
  });
  expect(names()).toEqual(before.filter((name) => name !== 'orphan'));
  expect(await prune(NOW)).toMatchObject({ code: 0, stdout: expect.stringContaining('Deleted the certificate') });
  expect(domains()).not.toContain('orphan.example');

  expect((await prune([...NOW, '--retained'])).code).toBe(0);
  expect(names()).toEqual(before.filter((name) => name !== 'orphan' && name !== 'retained'));
  expect(domains()).not.toContain('retained.example');
  expect(hetzner.certificates()).toHaveLength(3);
});

test('--gone-cluster refuses a cluster that shows signs of life, and else needs only a token', async () => {
  const { hetzner } = sandbox;
  await expectNoDeletion([...NOW, '--gone-cluster', 'prod'], {}, 1, 'it is the one in the kubeconfig');
  await expectNoDeletion([...NOW, '--gone-cluster', 'prod'], NO_CLUSTER, 1, 'may still run');
  await expectNoDeletion([...NOW, '--gone-cluster', ''], NO_CLUSTER, 2, '--gone-cluster: "" is not');
  await expectNoDeletion([...NOW, '--gone-cluster', 'prdo'], NO_CLUSTER, 1, 'in this project: prod, staging.');

  await stopBackend();
  await eventually(() => !isHealthy('serving'));
  let connections = 0;
  const dead = createServer((socket) => {
    connections++;
    socket.destroy();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void dead.close());
  await once(dead, 'listening');
  const env = withKubeconfig(({ cluster }) =>
    Object.assign(cluster, { server: `https://127.0.0.1:${dead.address().port}` }),
  );
  let beforeDeletions: number;
  hetzner.fault({ method: 'GET', path: /^\/pricing$/, after: () => (beforeDeletions = connections) });
  expect(await prune([...NOW, '--gone-cluster', 'prod', '--retained'], env)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/still has: balancer "protected" \(\d+\), balancer "no-origin" \(\d+\)\. $/),
  });
  expect(connections, 'no deletion waits for the API server again').toBe(beforeDeletions);
  expect(names().sort()).toEqual(['adopted', 'no-origin', 'protected', 'staging', 'terraform', 'wiped']);
  expect(hetzner.certificates().map(({ name }) => name)).toEqual(['by-hand', 'staging']);
});
