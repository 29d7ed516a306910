import fc from 'fast-check';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { declareHccm, hasHccm, startHccm } from '../../dev/sandbox/hccm.ts';
import type { Daemon } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { denial } from './balancer-rig.ts';

/** Holds admission's defaults and denials to what the real HCCM builds on the simulator. */

const IGNORED = { 'hcloud-warden/ignore': 'true' };
const HTTPS = { protocol: 'https', 'http-certificates': 'site' };
const MANAGED = {
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': 'a.example.com',
};
const PORTS = [{ port: 443, targetPort: 8080 }];

const oneOf = (...choices) => fc.constantFrom({}, ...choices);
const ANNOTATIONS = fc
  .tuple(
    oneOf({}, { protocol: 'http' }, HTTPS),
    oneOf({}, { 'health-check-interval': '5s' }, { 'health-check-interval': '20s' }, { 'health-check-retries': '2' }),
    oneOf({}, { 'health-check-protocol': 'tcp' }, { 'health-check-protocol': 'https' }),
    oneOf(
      { 'use-private-ip': 'true' },
      { 'use-private-ip': 'false' },
      { 'disable-public-network': 'true', 'use-private-ip': 'true' },
    ),
  )
  .map((parts) => Object.assign({}, ...parts));

let sandbox: Sandbox;
let k: Driver;
let running: Daemon[] = [];

async function run(hccmEnv, wardenEnv = {}) {
  await declareHccm(sandbox, { env: hccmEnv });
  const args = ['--name-template', '{name}', '--resync-period', '1s'];
  const env = { HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1', ...wardenEnv };
  running = [await startHccm(sandbox, { env: hccmEnv }), await sandbox.startWarden({ args, env })];
}

/** Whether HCCM's first sync gives the Service an address, a listener and a target. */
const builds = (name) =>
  eventually(
    async () => {
      const lines = running[0]
        .logs()
        .split('\n')
        .filter((line) => line.includes(`object="default/${name}"`));
      if (lines.some((line) => line.includes('SyncLoadBalancerFailed'))) return 'fails';
      const { status } = await k.service(name);
      if (!lines.some((line) => line.includes('EnsuredLoadBalancer')) || !status.loadBalancer.ingress) return false;
      return k.portsOf(name).length > 0 && k.targetsOf(name).length > 0 ? 'builds' : 'fails';
    },
    { timeoutMs: 120_000 },
  );

const problemsOf = async (name) =>
  JSON.parse((await sandbox.cli(['doctor', '--format', 'json'])).stdout).problems.filter(({ objects }) =>
    objects.includes(`Service/default/${name}`),
  );

describe.runIf(hasHccm())('beside the real HCCM', () => {
  beforeAll(async () => {
    sandbox = await startSandbox({ hetzner: { actionMs: 0, maxBalancers: 1000, rateLimit: { limit: 1_000_000 } } });
    k = driverFor(sandbox);
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    sandbox.hetzner.addCertificate({ name: 'site' });
  });
  afterEach(async () => {
    await Promise.all(running.map((daemon) => daemon.stop()));
    await sandbox.uninstall();
    const { body } = await k.accepted(
      'GET',
      '/api/v1/namespaces/default/services?fieldSelector=spec.type=LoadBalancer',
    );
    for (const { metadata } of body.items) {
      await k.patchService(metadata.name, { metadata: { finalizers: null } });
      await k.deleteService(metadata.name);
    }
    for (const { id } of sandbox.hetzner.balancers()) sandbox.hetzner.deleteBalancer(id);
  });
  afterAll(() => sandbox?.stop());

  test.each([
    ['no network', { HCLOUD_NETWORK: '' }, {}],
    [
      'no network, and a default interval of ours',
      { HCLOUD_NETWORK: '' },
      { HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL: '5s' },
    ],
    [
      'a network, and a default timeout of ours',
      { HCLOUD_NETWORK: 'k8s' },
      { HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT: '20s' },
    ],
    [
      'a network and an interval of its own',
      { HCLOUD_NETWORK: 'k8s', HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL: '12s' },
      {},
    ],
  ])('with %s, HCCM builds what is admitted, and could not build what is denied', async (_, hccmEnv, wardenEnv) => {
    await run(hccmEnv, wardenEnv);
    const cases = [{}, { 'health-check-interval': '5s' }, HTTPS, ...fc.sample(ANNOTATIONS, { seed: 19, numRuns: 24 })];
    const outcomes = [];
    for (const [at, annotations] of cases.entries()) {
      const name = `case-${at}`;
      const reply = await k.tryService(name, annotations, { ports: PORTS });
      const isAdmitted = reply.status < 300;
      if (!isAdmitted) {
        expect(denial(reply)).toContain('Fix: ');
        // The ignore label takes the Service past admission, to HCCM alone.
        await k.addService(name, { name, location: 'fsn1', ...annotations }, { ports: PORTS, labels: IGNORED });
      }
      outcomes.push({ annotations, isAdmitted, outcome: await builds(name) });
    }
    expect(outcomes.filter(({ isAdmitted, outcome }) => isAdmitted !== (outcome === 'builds'))).toEqual([]);
    expect(new Set(outcomes.map(({ isAdmitted }) => isAdmitted))).toEqual(new Set([true, false]));
  });

  test('a rename to a name that is taken is denied, since HCCM fails on it', async () => {
    await run({ HCLOUD_NETWORK: 'k8s' });
    sandbox.hetzner.addBalancer({ name: 'made-by-tf' });
    await k.addService('stock');
    expect(await builds('stock')).toBe('builds');
    const rename = { metadata: { annotations: { 'load-balancer.hetzner.cloud/name': 'made-by-tf' } } };
    expect(denial(await k.tryPatch('stock', rename))).toContain('another balancer is already called "made-by-tf"');

    await k.patchService('stock', { metadata: { ...rename.metadata, labels: IGNORED } });
    await eventually(() => /default\/stock.*SyncLoadBalancerFailed/.test(running[0].logs()));
  });

  test('a certificate that an earlier Service left is denied, and each printed fix works', async () => {
    await run({ HCLOUD_NETWORK: 'k8s' });
    await k.addService('shop', MANAGED, { ports: PORTS });
    expect(await builds('shop')).toBe('builds');
    await k.deleteService('shop');

    const [, id] = /http-certificates: "(\d+)"/.exec(denial(await k.tryService('shop', MANAGED, { ports: PORTS })));
    await k.addService('served', { protocol: 'https', 'http-certificates': id }, { ports: PORTS });
    expect(await builds('served')).toBe('builds');
    await k.deleteService('served');

    await running.pop().stop();
    await sandbox.uninstall();
    await k.addService('again', { ...MANAGED, name: 'again', location: 'fsn1' }, { ports: PORTS });
    expect(await builds('again')).toBe('fails');
    const { remedy } = (await problemsOf('again')).find(({ code }) => code === 'hccm-cannot-build');
    const [, label, uid] = new RegExp(`add-label --overwrite ${id} (\\S+)=([\\w-]+)`).exec(remedy);
    sandbox.hetzner.api('PUT', `/certificates/${id}`, { labels: { [label]: uid } });
    await eventually(async () => (await k.service('again')).status.loadBalancer.ingress);
    await sandbox.install();
  });

  test("Terraform's listeners are not given to HCCM, and a Service that turns private keeps an address", async () => {
    await run({ HCLOUD_NETWORK: 'k8s' });
    sandbox.hetzner.addBalancer({ name: 'api', services: [{ listen_port: 6443, destination_port: 6443 }] });
    expect(denial(await k.tryService('tenant', { name: 'api' }))).toContain('HCCM would remove them');

    await k.addService('database');
    expect(await builds('database')).toBe('builds');
    await k.annotate('database', { 'disable-public-network': 'true' });
    const { ip } = sandbox.hetzner.balancer('database').private_net[0];
    await eventually(async () =>
      expect((await k.service('database')).status.loadBalancer.ingress).toMatchObject([{ ip }]),
    );
  });

  test("an outage of HCCM's balancer gets an Event", async () => {
    await run({ HCLOUD_NETWORK: 'k8s' });
    await k.addService('silent');
    await eventually(async () => (await k.events('silent')).some(({ reason }) => reason === 'LoadBalancerUnhealthy'));
    expect((await k.service('silent')).status.conditions).toBeUndefined();
  });
});
