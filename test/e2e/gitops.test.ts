// Follows docs/guides/gitops.md with real Helm.
import fc from 'fast-check';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { hetznerAnnotations, loadBalancerService } from '../../dev/sandbox/objects.ts';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { healthyTargets } from './balancer-rig.ts';
import { blocksOf } from './guide.ts';
import { type HelmRig, startHelmRig } from './helm-rig.ts';

const [INSTALL, UPGRADE, ROLLBACK] = blocksOf('guides/gitops.md', 'Helm')[0].trim().split('\n');
const BALANCER = 'k8s-default-traefik';
const GRACEFUL = 'hcloud-warden/graceful';
const LIMIT = { status: 403, code: 'resource_limit_exceeded', message: 'Load Balancer limit reached' };

let k: HelmRig;
beforeAll(async () => {
  k = await startHelmRig();
});
afterEach(async () => {
  k.hetzner.clearFaults();
  await k.shell('helm uninstall traefik --ignore-not-found --wait');
});
afterAll(() => k?.stop());

async function succeeds(command) {
  const result = await k.shell(command);
  expect(result.code, result.stderr).toBe(0);
  return result;
}
function upgrade(annotations, flags = '') {
  k.writeValues({ service: { annotations: hetznerAnnotations(annotations) } });
  return k.shell(`${UPGRADE} ${flags}`);
}
const annotationsOf = async (key) => (await k.service(key)).metadata.annotations;

test("a rollback from the ingress guide's values restores the first revision, with the same address", async () => {
  await succeeds(INSTALL);
  const [first, annotations] = [structuredClone(k.hetzner.balancer(BALANCER)), await annotationsOf('traefik')];
  k.writeValues(blocksOf('guides/ingress.md', 'traefik', 'yaml')[0]);
  await succeeds(UPGRADE);
  expect(k.hetzner.balancer(first.id)).toMatchObject({ name: 'traefik', services: [{ proxyprotocol: true }, {}] });

  await succeeds(ROLLBACK);
  const { name, public_net, services } = first;
  expect(k.hetzner.balancers()).toMatchObject([{ name, public_net, services }]);
  expect(await annotationsOf('traefik')).toEqual(annotations);
  await k.runPods('traefik', k.workers);
  await k.answer(BALANCER, 80);
});

test('a default returns with a rollback, and the rollback says what stays', async () => {
  await succeeds(INSTALL);
  await k.runPods('traefik', k.workers);
  expect(await upgrade({ [GRACEFUL]: 'false', type: 'lb21' })).toMatchObject({ code: 0 });
  const { stdout, stderr } = await succeeds(ROLLBACK);
  expect(await annotationsOf('traefik')).toMatchObject({ [GRACEFUL]: 'true' });
  expect(stdout + stderr).toContain('the balancer stays an lb21');
  expect(k.hetzner.balancer(BALANCER)).toMatchObject({ services: [{ health_check: { interval: 3 } }, {}] });
});

test('Helm waits while Hetzner refuses the balancer, and prints why', async () => {
  k.hetzner.fault({ method: 'POST', path: /load_balancers$/, times: 1000, ...LIMIT });
  const { code, stderr } = await k.shell(`${INSTALL} --timeout 3s`);
  expect([code, stderr]).toEqual([1, expect.stringContaining(LIMIT.message)]);
  expect(await k.progressOf('traefik')).toEqual(['Reconciling EnsuringLoadBalancer']);
  k.hetzner.clearFaults();
  await k.ready('traefik');
  expect(await k.progressOf('traefik')).toEqual([]);
});

test('Helm waits for a change while Hetzner is down', async () => {
  await succeeds(INSTALL);
  k.hetzner.fault({ path: /./, times: 1000, status: 503, code: 'unavailable', message: 'Down for maintenance' });
  expect(await upgrade({ 'algorithm-type': 'least_connections' }, '--timeout 3s')).toMatchObject({ code: 1 });
  expect(await k.progressOf('traefik')).toEqual(['Reconciling EnsuringLoadBalancer']);
  k.hetzner.clearFaults();
  await eventually(async () => (await k.progressOf('traefik')).length === 0);
  expect(k.hetzner.balancer(BALANCER).algorithm.type).toBe('least_connections');
});

test('an upgrade fails if its change is refused, rolled back or denied, and the next one succeeds', async () => {
  await succeeds(INSTALL);
  await k.runPods('traefik', k.workers);
  await eventually(() => healthyTargets(k.hetzner.balancer(BALANCER)) === 2);

  k.hetzner.fault({ path: /change_type$/, times: 1000, ...LIMIT });
  expect(await upgrade({ type: 'lb21' })).toMatchObject({ code: 1, stderr: expect.stringContaining(LIMIT.message) });
  expect(await k.progressOf('traefik')).toEqual(['Stalled ChangeRefused']);

  const failed = await upgrade({ 'health-check-port': '9' });
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining('the old check was put back') });
  expect(await k.progressOf('traefik')).toEqual(['Stalled ChangeRolledBack']);

  const denied = await upgrade({ 'use-private-ip': 'maybe' });
  expect(denied).toMatchObject({ code: 1, stderr: expect.stringContaining('[invalid-value]') });
  expect(await upgrade({})).toMatchObject({ code: 0 });
  expect(await k.progressOf('traefik')).toEqual([]);
});

test('a Service that only lacks pods holds no deploy up', async () => {
  k.writeValues({ service: { annotations: { 'hcloud-warden/targets': 'endpoints' } } });
  await succeeds(`${INSTALL} --values values.yaml --timeout 20s`);
  expect(k.conditionOf(await k.service('traefik')).reason).toBe('NoTargets');
});

test("after a hand-over the values can state any key, and a rollback returns to HCCM's settings", async () => {
  await k.stopWarden();
  await succeeds(`${INSTALL} --kube-as-user ${WARDEN_USER} --kube-as-group system:masters`);
  const { metadata, spec } = await k.service('traefik');
  const services = spec.ports.map(({ port, nodePort }) => ({
    protocol: 'tcp',
    listen_port: port,
    destination_port: nodePort,
    proxyprotocol: true,
  }));
  const { id } = k.hetzner.addBalancer({ name: 'a1b2', labels: { 'hcloud-ccm/service-uid': metadata.uid }, services });
  await k.serveWith(['--manage', 'all']);
  await k.ready('traefik');
  const annotations = await annotationsOf('traefik');

  const result = await upgrade({ name: 'edge', 'uses-proxyprotocol': 'false' });
  expect(result.code, result.stderr).toBe(0);
  expect(k.hetzner.balancer(id)).toMatchObject({ name: 'edge', services: [{ proxyprotocol: false }, {}] });
  await succeeds(ROLLBACK);
  expect(k.hetzner.balancer(id)).toMatchObject({ name: 'a1b2', services: [{ proxyprotocol: true }, {}] });
  expect(await annotationsOf('traefik')).toEqual(annotations);
});

test('the annotations that an earlier release wrote are given up too', async () => {
  await succeeds(INSTALL);
  const patch = { metadata: { annotations: hetznerAnnotations({ 'algorithm-type': 'round_robin' }) } };
  await k.accepted('PATCH', '/api/v1/namespaces/default/services/traefik?fieldManager=hcloud-warden', patch);
  await eventually(async () => !JSON.stringify(await k.service('traefik')).includes('f:load-balancer.hetzner.cloud/'));
  expect(await upgrade({ 'algorithm-type': 'least_connections' })).toMatchObject({ code: 0 });
});

const METHODS = {
  apply: ['apply'],
  'server-side apply': ['apply', '--server-side'],
  replace: ['replace', '--save-config'],
};

test.each(Object.keys(METHODS))(
  'under %s, each revision gets the annotations that it gets when new',
  async (method) => {
    const flag = fc.constantFrom('true', 'false');
    const keys = {
      [GRACEFUL]: flag,
      'use-private-ip': flag,
      'disable-private-ingress': flag,
      'uses-proxyprotocol': flag,
    };
    const manifests = fc.record(
      { ...keys, name: fc.constant('stated'), 'network-zone': fc.constant('eu-central') },
      { requiredKeys: [] },
    );
    const revisions = fc.sample(manifests, { seed: 22, numRuns: 5 });
    const objectOf = (manifest) => loadBalancerService('web', manifest, { spec: { selector: { app: 'web' } } });
    const settingsOf = ({ metadata: { annotations } }) =>
      Object.fromEntries(
        Object.entries(annotations).filter(
          ([key]) =>
            !/last-applied|overridden/.test(key) &&
            !key.endsWith('/defaulted') &&
            (annotations[GRACEFUL] === 'true' || !key.endsWith('same-node')),
        ),
      );
    const whenNew = new Map();
    for (const manifest of revisions) {
      const { body } = await k.accepted('POST', '/api/v1/namespaces/default/services?dryRun=All', objectOf(manifest));
      whenNew.set(manifest, settingsOf(body));
    }
    for (const [at, manifest] of [...revisions, ...revisions.toReversed()].entries()) {
      const args = [...(at === 0 && method === 'replace' ? ['create'] : METHODS[method]), '-o', 'json', '-f', '-'];
      await eventuallyPasses(async () => {
        const { stdout, stderr } = await k.cluster.kubectl(args, { input: JSON.stringify(objectOf(manifest)) });
        expect(stdout && settingsOf(JSON.parse(stdout)), stderr).toEqual(whenNew.get(manifest));
      });
      await k.ready('web');
    }
    expect(k.hetzner.balancers()).toHaveLength(1);
    await k.deleteService('web');
  },
);
