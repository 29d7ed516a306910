// Removes hcloud-warden under running replicas, with real Helm and the real namespace controller.
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { type Daemon, outputOf } from '../../dev/sandbox/processes.ts';
import { CHART } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { startControllerManager } from '../../dev/sandbox/scheduling.ts';

let sandbox: Sandbox;
let k: Driver;
let manager: Daemon;

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  manager = await startControllerManager(sandbox.cluster, ['namespace']);
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
});
afterEach(async () => {
  const kinds = 'clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations';
  outputOf(await sandbox.cluster.kubectl(['delete', kinds, 'hcloud-warden', '--ignore-not-found']));
  for (const { id } of sandbox.hetzner.balancers()) sandbox.hetzner.deleteBalancer(id);
});
afterAll(async () => {
  await manager?.kill();
  await sandbox?.stop();
});

async function installIn(namespace: string) {
  const { cluster, webhookUrl } = sandbox;
  const install = ['install', 'hcloud-warden', CHART, '-n', namespace, '--create-namespace'];
  outputOf(await cluster.helm([...install, '--set', `webhook.url=${webhookUrl}`]));
  const warden = await sandbox.startWarden({ namespace });
  onTestFinished(() => warden.kill());
  return warden;
}

async function serve(namespace: string, name: string, annotations = {}) {
  await k.addService(name, { name, location: 'fsn1', ...annotations }, { namespace });
  await k.ready(`${namespace}/${name}`);
}

const namespacePath = (name: string) => `/api/v1/namespaces/${name}`;
const namespaceGoes = (name: string) =>
  eventually(async () => (await sandbox.cluster.api('GET', namespacePath(name))).status === 404);
const release = (namespace: string) => sandbox.cli(['release', '--yes', '--namespace', namespace]);
const balancers = () => sandbox.hetzner.balancers().map(({ name }) => name);
const ownerLabels = (name: string) =>
  Object.keys(sandbox.hetzner.balancer(name).labels).filter((key) => /^hcloud-warden\/(?!created-(by|for)$)/.test(key));

test('a leader that helm uninstall left without rights writes nothing, and release waits for it to stop', async () => {
  const warden = await installIn('uninstalled');
  await serve('default', 'shop');
  await serve('default', 'doomed');
  outputOf(await sandbox.cluster.helm(['uninstall', 'hcloud-warden', '-n', 'uninstalled']));
  sandbox.hetzner.clearRequests();
  // The replica's watches outlast its rights, so it still sees these.
  await k.accepted('DELETE', '/api/v1/namespaces/default/services/doomed');
  await eventually(() => k.addService('late', { name: 'late', location: 'fsn1' }));

  const { code, stderr } = await release('uninstalled');
  await eventually(() => warden.logs().includes('Lost the Lease'));
  expect(await warden.stop()).toEqual({ code: 0, signal: null });
  expect(balancers()).toEqual(['shop', 'doomed']);
  expect(balancers().flatMap(ownerLabels)).toEqual([]);
  expect(sandbox.hetzner.writes()).toMatchObject([{ method: 'PUT' }, { method: 'PUT' }]);
  expect(warden.logs()).not.toContain('"level":"error"');
  expect(code).toBe(0);
  expect(stderr).not.toContain('still running');
  await Promise.all([k.deleteService('shop'), k.deleteService('late'), k.gone('doomed')]);
});

test('its own namespace is deleted with the balancers of its Services, and release frees the others', async () => {
  const warden = await installIn('edge');
  await serve('edge', 'ingress');
  await serve('edge', 'kept', { 'hcloud-warden/retain': 'true' });
  await serve('default', 'elsewhere');
  await k.addService('ignored', {}, { namespace: 'edge', labels: { 'hcloud-warden/ignore': 'true' } });

  // The namespace controller is paused, as it waits for 5 s before it deletes anything.
  manager.signal('SIGSTOP');
  onTestFinished(() => manager.signal('SIGCONT'));
  await k.accepted('DELETE', namespacePath('edge'));
  await Promise.all([k.gone('edge/ingress'), k.gone('edge/kept')]);
  expect(await k.service('edge/ignored')).toBeDefined();
  manager.signal('SIGCONT');
  await namespaceGoes('edge');
  expect(await warden.stop()).toEqual({ code: 0, signal: null });
  expect(balancers()).toEqual(['kept', 'elsewhere']);

  const { code, stderr } = await release('edge');
  expect(code).toBe(0);
  expect(stderr).toMatch(/"edge" is being deleted or does not exist/);
  expect(['kept', 'elsewhere'].flatMap(ownerLabels)).toEqual([]);
  await k.deleteService('elsewhere');
  expect(balancers()).toEqual(['kept', 'elsewhere']);
});

test('release lets a namespace go that was deleted while no replica ran', async () => {
  const warden = await installIn('stuck');
  await serve('stuck', 'ingress');
  await warden.stop();
  await k.accepted('DELETE', namespacePath('stuck'));
  await eventually(async () => {
    const { body } = await k.accepted('GET', namespacePath('stuck'));
    return JSON.stringify(body.status).includes('hcloud-warden/cleanup in 1 resource');
  });

  const { code, stderr } = await release('stuck');
  expect(stderr).toMatch(/stuck\/ingress is being deleted.*keeps costing money/);
  expect(code, stderr).toBe(0);
  await namespaceGoes('stuck');
  expect(ownerLabels('ingress')).toEqual([]);
});
