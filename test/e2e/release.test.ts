import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

const FINALIZER = 'hcloud-warden/cleanup';
const RECORDS = '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-adoptions';

let sandbox: Sandbox;
let k: Driver;

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
});
afterAll(() => sandbox?.stop());

const release = (args = ['--yes'], env = {}) => sandbox.cli(['release', ...args], { env });
const wardenLabels = ({ labels }) => Object.keys(labels).filter((key) => key.startsWith('hcloud-warden/'));
const finalizersOf = async (name) => (await k.service(name)).metadata.finalizers ?? [];
const traffic = () =>
  sandbox.hetzner.balancers().map(({ id, services, targets }) => [id, services, targets.map(({ server }) => server)]);

test('after an uninstall, it releases every managed resource and nothing else', async () => {
  const { hetzner, cluster } = sandbox;
  const warden = await sandbox.startWarden();
  const foreign = { 'hcloud-warden/cluster': 'staging', 'hcloud-warden/service-uid': 'elsewhere' };
  hetzner.addBalancer({ name: 'theirs', labels: foreign });
  hetzner.addBalancer({ name: 'edge', labels: { made: 'terraform', 'hcloud-warden/adopt': 'default' } });
  const managed = { 'certificate-type': 'managed', 'http-managed-certificate-domains': 'example.com' };
  await k.addService('web', { name: 'web', location: 'fsn1', protocol: 'https', ...managed }, { ports: [443] });
  await k.addService('edge', { name: 'edge' });
  await k.addService('doomed', { name: 'doomed', location: 'fsn1' });
  await k.addService('kept', { name: 'kept', location: 'fsn1', 'hcloud-warden/retain': 'true' });
  const [web] = await Promise.all(['web', 'edge', 'doomed', 'kept'].map((name) => k.ready(name)));
  await k.deleteService('kept');
  await k.patchService('web', { metadata: { finalizers: [FINALIZER, 'example.com/other'] } });

  const unasked = await release([]);
  expect(unasked).toMatchObject({ code: 2, stderr: expect.stringContaining('pass --yes') });
  expect(unasked.stdout).toContain('Service default/web: the finalizer');
  expect(unasked.stderr).toMatch(/still running .* take its Services straight back.*helm uninstall/);
  expect(wardenLabels(hetzner.balancer('web'))).not.toEqual([]);

  await warden.stop();
  await sandbox.uninstall();
  await k.accepted('DELETE', '/api/v1/namespaces/default/services/doomed');
  const before = traffic();
  const clusterName = hetzner.balancer('web').labels['hcloud-warden/cluster'];
  const { code, stdout, stderr } = await release();

  expect(code).toBe(0);
  expect(stdout).toContain('Released 3 Services, 4 balancers and 1 certificate.');
  expect(stderr).toMatch(/default\/doomed is being deleted.*"doomed".*keeps costing money/);
  expect(stderr.match(/\S+(?= has no class.*HCCM)/g)).toEqual(['default/edge']);
  expect(stderr).toContain('another cluster ("staging")');
  expect(stderr).not.toContain('still running');
  expect(await k.service('doomed')).toBeUndefined();
  const after = await k.service('web');
  expect(after.metadata.finalizers).toEqual(['example.com/other']);
  expect(after.status).toEqual({ loadBalancer: web.status.loadBalancer });
  expect(traffic()).toEqual(before);
  expect(hetzner.balancer('theirs').labels).toEqual(foreign);
  expect(hetzner.balancer('edge').labels).toEqual({ made: 'terraform', 'hcloud-warden/adopt': 'default' });
  expect(hetzner.balancer('web').labels).toEqual({
    'hcloud-ccm/service-uid': web.metadata.uid,
    'hcloud-warden/created-by': clusterName,
    'hcloud-warden/created-for': web.metadata.uid,
  });
  expect([hetzner.balancer('kept'), ...hetzner.certificates()].map(wardenLabels)).toEqual([
    ['hcloud-warden/created-by'],
    ['hcloud-warden/created-by', 'hcloud-warden/created-for'],
  ]);
  expect((await cluster.api('GET', RECORDS)).status).toBe(404);

  hetzner.clearRequests();
  expect(await release([])).toMatchObject({ code: 0, stdout: 'Nothing to release.\n' });
  expect(hetzner.writes()).toEqual([]);
});

describe('with Services that an instance under another cluster name left behind', () => {
  const names = ['one', 'two'];

  async function leaveBehind() {
    for (const name of names) {
      const { uid } = (await k.addService(name, { name })).body.metadata;
      await k.patchService(name, { metadata: { finalizers: [FINALIZER] } });
      const labels = { 'hcloud-warden/cluster': 'prod', 'hcloud-warden/service-uid': uid };
      sandbox.hetzner.addBalancer({ name, labels });
    }
    return names.map((name) => sandbox.hetzner.balancer(name).id);
  }

  afterEach(async () => {
    sandbox.hetzner.clearFaults();
    for (const name of names) {
      await k.patchService(name, { metadata: { finalizers: null } });
      await k.deleteService(name);
      sandbox.hetzner.deleteBalancer(name);
    }
  });

  test('one failure is named and holds back its own Service only, and a second run finishes', async () => {
    const [id] = await leaveBehind();
    sandbox.hetzner.fault({ method: 'PUT', path: new RegExp(`/${id}$`), status: 403, code: 'forbidden' });
    const { code, stderr } = await release();
    expect(code).toBe(1);
    expect(stderr).toContain(`Failed: balancer "one" (${id})`);
    expect([await finalizersOf('one'), await finalizersOf('two')]).toEqual([[FINALIZER], []]);

    expect(await release()).toMatchObject({ code: 0 });
    expect(await finalizersOf('one')).toEqual([]);
    expect(sandbox.hetzner.balancer(id).labels).toEqual({});
  });

  test('a refused token changes nothing, and no token releases the Services alone', async () => {
    const [id] = await leaveBehind();
    const refused = await release(['--yes'], { HCLOUD_TOKEN: 'x'.repeat(64) });
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('nothing was changed') });
    expect(await finalizersOf('one')).toEqual([FINALIZER]);

    const tokenless = await release(['--yes'], { HCLOUD_TOKEN: undefined });
    expect(tokenless).toMatchObject({ code: 0, stderr: expect.stringContaining('labels at Hetzner stay') });
    expect(await finalizersOf('one')).toEqual([]);
    expect(wardenLabels(sandbox.hetzner.balancer(id))).toHaveLength(2);
  });
});
