import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { type Rig, startRig } from './balancer-rig.ts';
import { healthDriver, healthOf } from './health-rig.ts';

let k: Rig;
let h: ReturnType<typeof healthDriver>;

beforeAll(async () => {
  // The reads after a change go on for long, so that they outlast a simulator that a busy machine has slowed down.
  const fast = { refillMs: 300 };
  const health = {
    secondMs: 20,
    lagMs: 60_000,
    shortestPollMs: 300,
    longestPollMs: 1000,
    allServices: fast,
  };
  k = await startRig({ listsServersTwice: true, timings: { controller: { health } } });
  h = healthDriver(k);
});
afterAll(() => k?.stop());

const targetsGauge = (name, state, port = 80) =>
  k.metric(`targets{namespace="default",service="${name}",port="${port}",state="${state}"}`);
const hasEvents = (name, reason, count) =>
  eventuallyPasses(async () => expect(await h.eventsOf(name, reason)).toHaveLength(count));

async function healthy(name, annotations = {}, options = {}) {
  const nodes = await h.create(name, annotations, options);
  await h.deploy(name, nodes);
  await h.health(name, 'Healthy', /2 of 2 targets are healthy/);
  return nodes;
}

async function doctorFindings(name) {
  const { problems } = JSON.parse(
    (await k.cli(['doctor', '--format', 'json'], { env: { HCLOUD_NETWORK: 'k8s' } })).stdout,
  );
  return problems.filter(({ objects }) => objects.includes(`Service/default/${name}`));
}

describe('between resyncs', () => {
  // With no resync in the test's time, only a change can make the controller look at Hetzner.
  beforeAll(() => k.serve('1h'));

  test.concurrent('a deploy gate waits for the pods, and the Service stays ready throughout', async () => {
    const nodes = await h.create('gate');
    await h.health('gate', 'NoReadyPods', /On port 80, 0 of 2 targets are healthy\. The Service has no ready pod\./);
    await k.ready('gate', /2 targets/);
    expect([await targetsGauge('gate', 'healthy'), await targetsGauge('gate', 'unhealthy')]).toEqual([0, 2]);

    await h.deploy('gate', nodes);
    const wait = ['wait', '--for=condition=LoadBalancerHealthy', 'service/gate', '--timeout=60s'];
    expect(await k.cluster.kubectl(wait)).toMatchObject({ code: 0 });
    expect(await k.hetzner.request('gate', 80)).toMatchObject({ status: 200 });
    await eventually(async () => (await targetsGauge('gate', 'healthy')) === 2);
    await hasEvents('gate', 'LoadBalancerRecovered', 1);
    expect((await h.eventsOf('gate', 'LoadBalancerUnhealthy'))[0]).toMatchObject({ type: 'Warning' });
    expect(await h.eventsOf('gate', 'EnsuredLoadBalancer')).toHaveLength(1);

    await k.deleteService('gate');
    await eventually(async () => (await k.metric('targets{namespace="default",service="gate"')) === 0);
  });

  test.concurrent('new pods on the same Nodes that answer wrongly are noticed, and doctor agrees', async () => {
    const nodes = await healthy('status', { 'health-check-protocol': 'http' });
    await k.runPods('status', nodes, { status: 404 });
    await h.putPods('status', nodes, 2);
    const { message } = await h.health('status', 'UnexpectedResponse', /gets 404 from status-1, status-2/);
    const findings = await doctorFindings('status');
    expect(findings).toMatchObject([
      { code: 'port-down', message: expect.stringContaining('gets 404') },
      { code: 'graceful-undone' },
    ]);
    expect(message).toContain(findings[0].remedy);
  });

  test.concurrent('a dead Node under Cluster is named, and the Service stays healthy', async () => {
    await healthy('dead');
    k.hetzner.firewall('dead-2', 'all');
    await k.accepted('PATCH', '/api/v1/nodes/dead-2/status', {
      status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
    });
    await h.health('dead', 'Healthy', /1 of 2 targets is healthy.* time out on dead-2, while other targets answer/);
    expect(await doctorFindings('dead')).toMatchObject([{ code: 'targets-unhealthy' }]);
  });

  test.concurrent('a guest is judged by its own listener, and a released Service loses both conditions', async () => {
    await healthy('holder', { 'hcloud-warden/share-with': 'default' });
    await k.addService('guest', { name: 'holder' }, { ports: [81] });
    await h.health('guest', 'NoReadyPods', /^On port 81, 0 of 2/);
    expect(healthOf(await k.service('holder'))).toMatchObject({
      status: 'True',
      message: expect.not.stringContaining('81'),
    });

    await k.patchService('guest', { metadata: { labels: { 'hcloud-warden/ignore': 'true' } } });
    await eventuallyPasses(async () => expect((await k.service('guest')).status.conditions ?? []).toEqual([]));
    await eventually(async () => (await k.metric('targets{namespace="default",service="guest"')) === 0);
  });

  test.concurrent('an invalid Service keeps the health of the balancer that goes on serving', async () => {
    await healthy('invalid');
    await k.bypassAdmission('invalid', { 'algorithm-type': 'fastest' });
    expect(healthOf(await k.notReady('invalid'))).toMatchObject({ status: 'True' });
  });
});

describe('at each resync', () => {
  beforeAll(async () => {
    await k.clear();
    await k.serve('1s');
  });

  async function resyncs(count) {
    const reads = () => k.hetzner.requests.filter(({ path }) => path === '/load_balancers').length;
    const until = reads() + count;
    await eventually(() => reads() >= until);
  }

  test('a firewall is found, and nothing is written while it stays, even by the next leader', async () => {
    const nodes = await healthy('walled');
    const removers = nodes.map((node) => k.hetzner.firewall(node, 'all'));
    await h.health('walled', 'CheckTimesOut', /0 of 2 targets.* time out on walled-1, walled-2\. .*firewall/);
    await hasEvents(
      'walled',
      'LoadBalancerUnhealthy',
      (await h.eventsOf('walled', 'LoadBalancerRecovered')).length + 1,
    );
    await resyncs(2);
    const writes = k.cluster.writesBy(WARDEN_USER).length;
    await k.serve('1s');
    await resyncs(4);
    expect(k.cluster.writesBy(WARDEN_USER).slice(writes)).toEqual([]);
    expect(await targetsGauge('walled', 'unhealthy')).toBe(2);

    for (const remove of removers) remove();
    await h.health('walled', 'Healthy');
  });

  test('a selector that comes to cover a target counts its server once', async () => {
    await healthy('twice');
    k.hetzner.editServer('twice-1', { labels: { role: 'twice' } });
    const selector = { type: 'label_selector', label_selector: { selector: 'role=twice' } };
    await k.hetzner.api('POST', `/load_balancers/${k.hetzner.balancer('twice').id}/actions/add_target`, selector);
    expect(k.hetzner.balancer('twice').targets).toContainEqual(expect.objectContaining({ type: 'label_selector' }));
    await resyncs(3);
    await k.ready('twice', / 2 targets/);
    await h.health('twice', 'Healthy', /2 of 2 targets/);
    expect(await targetsGauge('twice', 'healthy')).toBe(2);
  });

  test('a blocked address and a deprecated type draw one Warning each, and doctor names them', async () => {
    await healthy('blocked');
    const deprecation = { announced: '2026-01-01T00:00:00Z', unavailable_after: '2099-03-01T00:00:00Z' };
    k.hetzner.edit('blocked', (stored) => {
      stored.public_net.ipv4.blocked = true;
      stored.load_balancer_type = { ...stored.load_balancer_type, deprecation };
    });
    await k.hasEvent('blocked', 'Warning', `has blocked ${k.hetzner.balancer('blocked').public_net.ipv4.ip}`);
    await k.hasEvent('blocked', 'Warning', /deprecated the balancer type lb11\. After 2099-03-01/);
    await resyncs(3);
    await hasEvents('blocked', 'AddressBlocked', 1);
    await hasEvents('blocked', 'LoadBalancerTypeDeprecated', 1);
    expect(await doctorFindings('blocked')).toMatchObject([{ code: 'address-blocked' }, { code: 'type-deprecated' }]);
  });

  test('doctor names a workload whose rollout drops requests, and its command mends it', async () => {
    const labels = { app: 'rolled' };
    await healthy('rolled', {}, { spec: { selector: labels } });
    const lifecycle = { preStop: { exec: { command: ['/wait-shutdown'] } } };
    const template = { metadata: { labels }, spec: { containers: [{ name: 'web', image: 'web', lifecycle }] } };
    const deployment = { metadata: { name: 'rolled' }, spec: { selector: { matchLabels: labels }, template } };
    await k.accepted('POST', '/apis/apps/v1/namespaces/default/deployments', deployment);
    const [finding] = await doctorFindings('rolled');
    expect(finding).toMatchObject({
      code: 'rollout-drops-requests',
      message: expect.stringContaining('default/rolled'),
    });
    const words = finding.commands[0].split(' ').map((word) => word.replace(/^'(.*)'$/, '$1'));
    expect(await k.cluster.kubectl(words.slice(1))).toMatchObject({ code: 0 });
    expect(await doctorFindings('rolled')).toMatchObject([{ code: 'drain-drops-requests' }]);
  });

  test('with no token every Service says so, and a revoked one leaves none green', async () => {
    await k.clear();
    await healthy('old');
    const file = join(k.cluster.folder, 'token');
    await k.serve('1s', { HCLOUD_TOKEN: undefined, HCLOUD_TOKEN_FILE: file });
    const { warnings } = await k.expose('new', { 'node-selector': 'pool=old' });
    expect(warnings.join()).toContain('has no Hetzner token');
    await k.notReady('new', /has no Hetzner token.*Secret/);
    await k.hasEvent('new', 'Warning', /has no Hetzner token/);
    await h.health('old', 'Unverified', /has no Hetzner token/);
    await k.ready('old');

    const token = k.hetzner.addToken();
    writeFileSync(file, token);
    await k.ready('new');
    await h.health('old', 'Healthy');

    k.hetzner.revokeToken(token);
    await h.health('old', 'Unverified', /cannot be verified.*unauthorized.*valid API token/);
    await k.hasEvent('old', 'Warning', /cannot be verified/);
    await eventually(async () => (await k.metric('services_unverified')) === 2);
    expect([await targetsGauge('old', 'healthy'), await targetsGauge('old', 'unknown')]).toEqual([0, 2]);

    writeFileSync(file, k.hetzner.addToken());
    await h.health('old', 'Healthy');
  });
});
