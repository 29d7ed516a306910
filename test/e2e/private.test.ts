import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { hetznerAnnotations, loadBalancerService } from '../../dev/sandbox/objects.ts';
import { RECORDS } from '../../dev/sandbox/ownership-accidents.ts';
import { denial, type Rig, startRig } from './balancer-rig.ts';
import { healthDriver } from './health-rig.ts';

/** What asks to be closed is never reachable from the internet. The many cases are in test/unit/core/review/exposure.test.ts. */

const KEY = 'load-balancer.hetzner.cloud/disable-public-network';
const RANGES = { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } };
const DEFAULTS = { HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1' };
const TEMPLATE = ['--name-template', '{name}'];

let k: Rig;

const isPublic = (name) => k.hetzner.balancer(name).public_net.enabled;
const addressesOf = async (name) => (await k.service(name)).status.loadBalancer.ingress?.map(({ ip }) => ip);
const problemsOf = async (name) =>
  JSON.parse((await k.cli(['doctor', '--format', 'json'], { env: { HCLOUD_NETWORK: 'k8s' } })).stdout)
    .problems.filter(({ objects }) => objects.includes(`Service/default/${name}`))
    .map(({ severity, code }) => `${severity} ${code}`);

beforeAll(async () => {
  k = await startRig();
  await k.addPool('web', [{}, {}]);
  await k.serve('1s', DEFAULTS, TEMPLATE);
});
afterAll(() => k?.stop());

test('source ranges are denied, and the printed acceptance lets the Service in', async () => {
  const message = denial(await k.tryService('broker', {}, RANGES));
  const [, key, value] = /(hcloud-warden\/accept): "(.*)"/.exec(message);
  expect((await k.addService('broker', { [key]: value }, RANGES)).warnings).toEqual([]);
  await k.runPods('broker', ['web-1']);
  await k.answer('broker', 80);
});

test('a Helm upgrade that forgets its values keeps a database private, and only "false" opens it', async () => {
  const chart = join(k.cluster.folder, 'database');
  mkdirSync(join(chart, 'templates'), { recursive: true });
  writeFileSync(join(chart, 'Chart.yaml'), 'apiVersion: v2\nname: database\nversion: 1.0.0\n');
  writeFileSync(
    join(chart, 'templates/service.yaml'),
    'apiVersion: v1\nkind: Service\nmetadata:\n  name: database\n  annotations: {{ toJson (.Values.annotations | default dict) }}\n' +
      'spec: { type: LoadBalancer, ports: [{ port: {{ .Values.port }} }] }\n',
  );
  async function upgrade(port, annotations = {}) {
    const input = JSON.stringify({ port, annotations: hetznerAnnotations(annotations) });
    const result = await k.cluster.helm(['upgrade', '--install', 'database', chart, '--values', '-'], { input });
    expect(result).toMatchObject({ code: 0 });
    await k.hasPorts('database', [port]);
    return result.stderr;
  }

  expect(await upgrade(5432, { [KEY]: 'true', 'use-private-ip': 'true' })).toContain('node-port-open');
  const seen = k.history('database', ({ public_net }) => public_net.enabled);
  expect(await upgrade(5433)).toContain('opens a private Service');
  await upgrade(5434);
  await k.runPods('database', ['web-1']);
  await k.answer('database', 5434, { private: true });
  expect(new Set(seen)).toEqual(new Set([false]));

  await upgrade(5434, { [KEY]: 'false' });
  await k.answer('database', 5434);
});

test.each([
  ['apply', ['apply']],
  ['server-side', ['apply', '--server-side']],
  ['replace', ['replace']],
])('kubectl %s without the key keeps a Service private', async (name, args) => {
  const send = (verb, annotations, ports) =>
    eventuallyPasses(async () => {
      const input = JSON.stringify(loadBalancerService(name, annotations, { ports }));
      expect(await k.cluster.kubectl([...verb, '-f', '-'], { input })).toMatchObject({ code: 0 });
    });
  await send(name === 'replace' ? ['create'] : args, { [KEY]: 'true' }, [80]);
  await k.ready(name);
  const seen = k.history(name, ({ public_net }) => public_net.enabled);
  await send(args, {}, [81]);
  await k.hasPorts(name, [81]);
  expect([new Set(seen), (await k.service(name)).metadata.annotations[KEY]]).toEqual([new Set([false]), 'true']);
});

test('a live Service that turns private gets its private address, also while a changed check is tried', async () => {
  const h = healthDriver(k);
  await k.addService('late');
  await h.deploy('late', ['web-1', 'web-2']);
  await h.health('late', 'Healthy');
  // The trial of so slow a check outlasts the test.
  await k.annotate('late', {
    'health-check-protocol': 'http',
    'health-check-interval': '60s',
    'health-check-retries': '5',
  });
  const key = `rollback.${(await k.service('late')).metadata.uid}`;
  await eventually(async () => (await k.accepted('GET', RECORDS)).body.data[key]);
  await k.annotate('late', { [KEY]: 'true' });
  await eventually(async () =>
    expect(await addressesOf('late')).toEqual([k.hetzner.balancer('late').private_net[0].ip]),
  );
  expect(isPublic('late')).toBe(false);
  await k.answer('late', 80, { private: true });
});

test('a Service that was open before goes on serving, with a Warning and an error in doctor', async () => {
  await k.addService('before');
  await k.runPods('before', ['web-1', 'web-2']);
  await k.answer('before', 80);
  const answers = await k.answersDuring('before', 80, async () => {
    await k.bypassAdmission('before', {}, RANGES.spec);
    await k.hasEvent('before', 'Warning', /open to the whole internet/);
    expect(await problemsOf('before')).toContain('error open-to-all');
    await k.annotate('before', { 'algorithm-type': 'least_connections' });
    await eventually(() => k.hetzner.balancer('before').algorithm.type === 'least_connections');
  });
  expect(answers.filter((answer) => !answer.startsWith('web-'))).toEqual([]);
  await k.ready('before');
});

test('annotations past the limit of Kubernetes are refused before they are parsed', async () => {
  const reply = await k.tryService('huge', { 'node-selector': 'a,'.repeat(1_450_000) });
  expect(denial(reply)).toContain('Kubernetes allows 256 KiB');
  expect(denial(await k.tryService('long', { 'node-selector': `${'a,'.repeat(9000)}a` }))).toContain('at most 16384');
});

test('under --enforcement warn, an exposure, an id and an adoption without consent gain nothing', async () => {
  await k.serve('1s', DEFAULTS, [...TEMPLATE, '--enforcement', 'warn']);
  const api = k.hetzner.addBalancer({ name: 'api', services: [{ listen_port: 6443, destination_port: 6443 }] });
  k.hetzner.clearRequests();
  await k.addService('ranges', {}, RANGES);
  await k.addService('by-id', { id: `${api.id}` });
  await k.addService('tenant', { name: 'api', type: 'lb31' });
  await k.notReady('ranges', /open to the whole internet/);
  await k.notReady('by-id', /read-only/);
  await k.notReady('tenant', /hcloud load-balancer add-label/);
  expect(k.hetzner.writes().filter(({ path }) => path === '/load_balancers' || path.includes(`${api.id}`))).toEqual([]);

  k.hetzner.edit('api', ({ labels }) => Object.assign(labels, { 'hcloud-warden/adopt': 'default' }));
  await k.hasPorts('api', [80, 6443]);
});
