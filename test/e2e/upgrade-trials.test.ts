// An upgrade from commit f6b89d4 in the middle of two trials, with health checks at their real pace.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { RECORDS } from '../../dev/sandbox/ownership-accidents.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { asInFixture, fixture, restore } from './upgrade-rig.ts';

const PATIENTLY = { timeoutMs: 120_000 };

// The tests follow one upgraded cluster, in order.
let sandbox: Sandbox;
let k: Driver;
let stored: ReturnType<typeof fixture>;

const records = async () => (await k.accepted('GET', RECORDS)).body.data;
const checkedPort = (name) => sandbox.hetzner.balancer(name).services[0].health_check.port;
const nodePortOf = (name) => stored.services.find(({ metadata }) => metadata.name === name).spec.ports[0].nodePort;
const answers = (name, port = 80) =>
  eventually(async () => (await sandbox.hetzner.request(name, port, { tls: port === 443 })).status === 200, PATIENTLY);

beforeAll(async () => {
  sandbox = await startSandbox({ network: false, hetzner: { actionMs: 0, healthCheckScale: 1 } });
  k = driverFor(sandbox);
  const fixtures = { ...fixture('f6b89d4/cluster'), ...fixture('f6b89d4/hetzner') };
  const { data } = fixtures.secret;
  fixtures.certificates[0].keyPair = { cert: atob(data['tls.crt']), key: atob(data['tls.key']) };
  stored = await restore(sandbox, fixtures);
  await k.accepted('POST', '/api/v1/namespaces/default/secrets', stored.secret);
  for (const { metadata } of stored.services)
    for (const { name } of stored.servers) await sandbox.hetzner.serveBackend(name, nodePortOf(metadata.name));
  await sandbox.install({ tlsSecrets: { namespaces: ['default'] } });
  const env = { HCLOUD_NETWORK: stored.network.name };
  await sandbox.startWarden({ args: ['--cluster-name', 'prod'], timings: 'production', env });
});
afterAll(() => sandbox?.stop());

test('rolls back the check that the old release had changed', async () => {
  await k.ready('trying', /the old check was put back/);
  expect(checkedPort('trying')).toBe(nodePortOf('trying'));
  await answers('trying');
});

test('finishes the conversion that the old release had begun', async () => {
  await eventually(() => `${k.targetsOf('converting')}` === 'worker-1:private,worker-2:private', PATIENTLY);
  await answers('converting');
});

test('writes to no other balancer, and keeps the certificate and the records', async () => {
  const untouched = stored.balancers.filter(({ name }) => !['trying', 'converting'].includes(name));
  const written = sandbox.hetzner.writes().map(({ path }) => path);
  expect(written.filter((path) => !/^\/load_balancers\/\d+\/actions/.test(path))).toEqual([]);
  for (const balancer of untouched) {
    expect(written.join()).not.toContain(balancer.id);
    expect(asInFixture(sandbox.hetzner.balancer(balancer.name))).toEqual(balancer);
  }
  const { writer, ...ofBalancers } = stored.configMap.data;
  const data = await records();
  for (const [id, text] of Object.entries(ofBalancers)) expect(JSON.parse(data[id])).toEqual(JSON.parse(text));
  expect([data.writer, JSON.parse(data.cluster).cluster]).toEqual([undefined, 'prod']);
  for (const name of ['web', 'rolled-back']) await answers(name);
  await answers('shop', 443);
});

test('keeps a rollback when a manifest strips the old annotation, and tries again on the printed command', async () => {
  await k.annotate('rolled-back', { 'hcloud-warden/rollback': null, 'algorithm-type': 'least_connections' });
  await eventually(() => sandbox.hetzner.balancer('rolled-back').algorithm.type === 'least_connections');
  expect(k.conditionOf(await k.service('rolled-back')).message).toContain('the old check was put back');
  expect(checkedPort('rolled-back')).toBe(nodePortOf('rolled-back'));

  const [, command] = /"kubectl (.*?)"/.exec(k.conditionOf(await k.service('rolled-back')).message);
  expect(await sandbox.cluster.kubectl(command.split(' '))).toMatchObject({ code: 0, stderr: '' });
  await eventually(() => checkedPort('rolled-back') === 9);
});

test('a retained balancer is reclaimed, and an upload goes with its Service', async () => {
  await k.addService('vacant', { name: 'vacant' });
  const { public_net } = stored.balancers.find(({ name }) => name === 'vacant');
  expect((await k.ready('vacant')).status.loadBalancer.ingress[0].ip).toBe(public_net.ipv4.ip);
  await k.deleteService('shop');
  expect(sandbox.hetzner.certificates()).toEqual([]);
});
