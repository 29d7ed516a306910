import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';
import { blocksOf } from './guide.ts';

const API = 'kube-system/kube-api';
const [EXTERNAL, INTERNAL] = ['kubeapi.example.com', 'kubeapi-internal.example.com'];
const ROLE = {
  'node-role.kubernetes.io/control-plane': '',
  'node.kubernetes.io/exclude-from-external-load-balancers': '',
};
const LOCKOUTS = [
  { spec: { ports: [{ name: 'other', port: 9345, targetPort: 9345 }] } },
  { metadata: { annotations: { 'hcloud-warden/targets': 'nodes' } } },
  { metadata: { annotations: { 'load-balancer.hetzner.cloud/node-selector': 'pool=none' } } },
];

// The tests follow one balancer through its life, in order.
let sandbox: Sandbox;
let warden: Warden;
let k: Driver;
let manifest: string;

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  warden = await sandbox.startWarden();
  for (const name of ['cp-1', 'cp-2']) await k.addWorker({ name, network: 'k8s' }, { labels: ROLE });
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
});
afterAll(() => sandbox?.stop());

const cli = (...args) => sandbox.cli(['control-plane', ...args]);
const apply = (input, ...args) => sandbox.cluster.kubectl(['apply', ...args, '-f', '-'], { input });
const balancer = () => sandbox.hetzner.balancer('kube-api');
const publicIp = () => balancer().public_net.ipv4.ip;
const check = (...args) => {
  const privateStandIn = sandbox.hetzner.loopbackFor(balancer().private_net[0].ip);
  return cli('check', `--resolve=${EXTERNAL}:${publicIp()}`, `--resolve=${INTERNAL}:${privateStandIn}`, ...args);
};
const healthy = (count) =>
  eventuallyPasses(() => {
    const states = balancer().targets.flatMap(({ health_status }) => health_status);
    expect(states.filter(({ status }) => status === 'healthy')).toHaveLength(2 * count);
  });

test.each([
  [[]],
  [['--internal-fqdn', INTERNAL]],
  [['--name', 'API.example.com', '--external-port', '443', '--internal-port', '443', '--extra-port', '9345']],
])('admission takes the Service printed for %j without a warning', async (args) => {
  const printed = outputOf(await cli('service', '--location', 'fsn1', ...args));
  expect(await apply(printed, '--dry-run=server')).toMatchObject({ code: 0, stderr: '' });
});

test("the manual's command prints a Service that balances the control-plane Nodes", async () => {
  const [command] = blocksOf('guides/control-plane.md', 'The Service');
  const ports = '--listen-port 7443 --external-port 8443 --internal-port 9443';
  const printed = await sandbox.shell(command.replace('>', `${ports} >`));
  expect(printed).toMatchObject({ code: 0, stderr: expect.stringContaining('both interfaces') });
  manifest = await readFile(join(sandbox.cluster.folder, 'kube-api.yaml'), 'utf8');
  expect(await apply(manifest)).toMatchObject({ code: 0, stderr: '' });

  const { status, spec } = await k.ready(API);
  const { public_net, private_net, services } = balancer();
  const addresses = [public_net.ipv4.ip, public_net.ipv6.ip, private_net[0].ip];
  expect(status.loadBalancer.ingress).toEqual(addresses.map((ip) => ({ ip, ipMode: 'Proxy' })));
  expect(spec.ports.filter(({ nodePort }) => nodePort)).toEqual([]);
  expect(k.targetsOf('kube-api')).toEqual(['cp-1:private', 'cp-2:private']);
  const health_check = { interval: 5, retries: 2, http: { path: '/readyz', tls: true } };
  expect(services).toMatchObject([
    { listen_port: 8443, destination_port: 7443, health_check },
    { listen_port: 9443, destination_port: 7443, health_check },
  ]);
});

test('a further port is forwarded to its host port and checked by TCP', async () => {
  const { spec } = await k.service(API);
  await k.patchService(API, { spec: { ports: [...spec.ports, { name: 'supervisor', port: 9345 }] } });
  await k.ready(API, /3 ports/);
  expect(balancer().services.at(-1)).toMatchObject({
    listen_port: 9345,
    destination_port: 9345,
    health_check: { protocol: 'tcp' },
  });
  await k.patchService(API, { spec: { ports: spec.ports } });
  await k.ready(API, /2 ports/);
});

test('check tells a balancer with no API server from a closed port and from a name that leads elsewhere', async () => {
  await sandbox.hetzner.settle();
  const failure = (text) => ({ code: 1, stdout: expect.stringContaining(text) });
  expect(await check()).toMatchObject(failure('no API server answers behind it'));
  expect(await check('--external-port=8444')).toMatchObject(failure(`port 8444 of ${publicIp()} does not answer`));
  expect(await cli('check', '--external-fqdn=localhost')).toMatchObject(failure('which is not the balancer'));
});

test('with two API servers, check finds the one that lacks a name, and kubectl outlives the other', async () => {
  const { cluster, hetzner } = sandbox;
  const names = [EXTERNAL, INTERNAL, publicIp()];
  const [first, second] = await Promise.all([
    cluster.addApiServer({ bindAddress: hetzner.hostOf('cp-1'), port: 7443, extraSans: names }),
    cluster.addApiServer({ bindAddress: hetzner.hostOf('cp-2'), port: 7443, extraSans: [EXTERNAL] }),
  ]);
  await healthy(2);
  const failed = await check();
  expect(failed.code).toBe(1);
  expect(failed.stdout).toContain(`${EXTERNAL} is in 2 of 2 certificates`);
  expect(failed.stdout).toContain(`${INTERNAL} is missing from 1 of 2 certificates`);
  expect(failed.stdout).toMatch(/kubeadm.*k3s.*tls-san: \["kubeapi-internal.example.com"\].*RKE2.*RKE.*Talos/s);
  expect(failed.stdout).toMatch(/KubeAPIServerConfig.*certExtraSANs: \["kubeapi-internal.example.com"\]/s);

  await second.restart({ extraSans: names });
  await healthy(2);
  expect(await check()).toMatchObject({ code: 0, stderr: '' });

  const serverIn = async (...args) => parse(outputOf(await cli('kubeconfig', ...args))).clusters[0].cluster.server;
  expect(await serverIn()).toBe(`https://${EXTERNAL}:8443`);
  expect(await serverIn('--internal')).toBe(`https://${INTERNAL}:9443`);

  // kubectl cannot be told how to resolve a name, so it gets the Service without one.
  await k.annotate(API, { 'control-plane.hcloud-warden/external-fqdn': null });
  expect(await check()).toMatchObject({ code: 0, stdout: expect.stringContaining(`${publicIp()} is in 2 of 2`) });
  const kubeconfig = join(cluster.folder, 'balanced.kubeconfig');
  outputOf(await cli('kubeconfig', '--output', kubeconfig));
  expect((await stat(kubeconfig)).mode & 0o777).toBe(0o600);
  expect(parse(await readFile(kubeconfig, 'utf8')).clusters[0].cluster).toEqual({
    server: `https://${publicIp()}:8443`,
    'certificate-authority-data': Buffer.from(cluster.ca).toString('base64'),
  });
  const works = async () => {
    for (let turn = 0; turn < 2; turn++) {
      expect(outputOf(await cluster.kubectl(['get', 'nodes', '-o', 'name'], { kubeconfig }))).toContain('node/cp-1');
    }
  };
  await works();
  await first.kill();
  await healthy(1);
  await works();
  await second.kill();
});

test('the balancer outlives its Service, protected and listening, and is reclaimed', async () => {
  const { id } = balancer();
  await k.deleteService(API);
  expect(balancer().protection.delete).toBe(true);
  expect(k.portsOf(id)).toEqual([8443, 9443]);
  expect(k.targetsOf(id)).toHaveLength(2);
  expect(await cli('kubeconfig')).toMatchObject({ code: 2, stderr: expect.stringContaining('No control-plane') });

  outputOf(await apply(manifest));
  const { metadata } = await k.ready(API);
  expect(sandbox.hetzner.balancers()).toMatchObject([{ id, labels: { 'hcloud-warden/service-uid': metadata.uid } }]);
});

const elsewhere = () => manifest.replace('kube-system', 'default').replaceAll('kube-api', 'intruder');

test('admission denies a lock-out, and the same Service in another namespace', async () => {
  for (const patch of LOCKOUTS) {
    const { status, body } = await k.tryPatch(API, patch);
    expect([status, body.message]).toEqual([422, expect.stringMatching(/lock|out of reach/)]);
  }
  expect(await apply(elsewhere())).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('not allowed in the namespace'),
  });
});

test('the reconciler refuses them too when admission lets them by', async () => {
  await warden.stop();
  warden = await sandbox.startWarden({ args: ['--enforcement', 'warn'] });
  sandbox.hetzner.clearRequests();
  const { metadata, spec } = await k.service(API);
  const undo = {
    metadata: { annotations: { ...metadata.annotations, 'load-balancer.hetzner.cloud/node-selector': null } },
    spec: { ports: spec.ports },
  };
  for (const patch of LOCKOUTS) {
    await k.patchService(API, patch);
    await k.notReady(API, /locking its clients out|out of reach/);
    await k.patchService(API, undo);
    await k.ready(API);
  }
  outputOf(await apply(elsewhere()));
  await k.notReady('intruder', /not allowed in the namespace/);
  expect(sandbox.hetzner.writes()).toEqual([]);
});
