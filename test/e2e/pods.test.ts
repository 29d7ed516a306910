// The pod webhook and the traffic distribution, with the real controllers of Deployments and EndpointSlices. No pod runs.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { type Daemon, outputOf } from '../../dev/sandbox/processes.ts';
import { startControllerManager } from '../../dev/sandbox/scheduling.ts';
import { type Rig, startRig } from './balancer-rig.ts';

const PODS = '/api/v1/namespaces/default/pods';
const IGNORED = { 'hcloud-warden/ignore': 'true' };
const LOCAL = { externalTrafficPolicy: 'Local' };
const WEB = { name: 'web', image: 'web' };

let k: Rig;
let controllers: Daemon;

beforeAll(async () => {
  k = await startRig();
  await k.addPool('n', [{}, {}, {}]);
  await k.serve('1h');
  controllers = await startControllerManager(k.cluster, ['deployment', 'replicaset', 'endpointslice']);
});
afterAll(async () => {
  await controllers?.kill();
  await k?.stop();
});

const expose = (name, annotations = {}, spec = {}, options = {}) =>
  k.expose(name, annotations, { ...options, spec: { selector: { app: name }, ...spec } });

async function admitted(app, spec = {}, { labels, namespace = 'default', ...metadata } = {}) {
  const pod = {
    metadata: { name: 'one', labels: { app, ...labels }, ...metadata },
    spec: { containers: [WEB], ...spec },
  };
  return (await k.accepted('POST', `/api/v1/namespaces/${namespace}/pods?dryRun=All`, pod)).body;
}

/** The grace period, and then the sleep of each container. */
const timesOf = ({ spec }) => [
  spec.terminationGracePeriodSeconds,
  ...spec.containers.map(({ lifecycle }) => lifecycle?.preStop?.sleep?.seconds),
];

function deploymentOf(name, spec = {}) {
  const template = { metadata: { labels: { app: name } }, spec: { containers: [WEB] } };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name },
    spec: { replicas: 2, selector: { matchLabels: { app: name } }, template, ...spec },
  };
}

const podsOf = (app) =>
  eventually(async () => {
    const { items } = (await k.accepted('GET', `${PODS}?labelSelector=app=${app}`)).body;
    return items.length === 2 && items;
  });

/** Puts a pod on a Node, and reports it ready. */
async function run({ metadata: { name } }, node: number) {
  const target = { kind: 'Node', name: `n-${node}` };
  await k.accepted('POST', `${PODS}/${name}/binding`, { metadata: { name }, target });
  const status = { phase: 'Running', podIP: `198.18.0.${node}`, conditions: [{ type: 'Ready', status: 'True' }] };
  await k.accepted('PATCH', `${PODS}/${name}/status`, { status });
}

async function findingsOf(name) {
  const { problems } = JSON.parse(
    (await k.cli(['doctor', `default/${name}`, '--format', 'json'], { env: { HCLOUD_NETWORK: 'k8s' } })).stdout,
  );
  return problems.filter(
    ({ code, objects }) => code.endsWith('-drops-requests') && objects.includes(`Service/default/${name}`),
  );
}

describe('a new pod', () => {
  const slow = { 'health-check-interval': '15s', 'health-check-timeout': '10s', 'health-check-retries': '3' };
  test.each([
    ['cluster', {}, {}, [35, 5]],
    ['local', {}, LOCAL, [45, 15]],
    ['proxy', { 'uses-proxyprotocol': 'true' }, LOCAL, [50, 20]],
    ['slow', slow, LOCAL, [90, 60]],
    ['plain', { 'hcloud-warden/graceful': 'false' }, LOCAL, [30, undefined]],
    ['other-class', { 'hcloud-warden/graceful': 'true' }, { loadBalancerClass: 'example.com/other' }, [30, undefined]],
  ])('gets the sleep that the Service %s needs', async (name, annotations, spec, times) => {
    await expose(name, annotations, spec);
    expect(timesOf(await admitted(name))).toEqual(times);
  });

  test('behind two Services gets the longer sleep, and one that they do not select gets none', async () => {
    await expose('second', {}, { selector: { app: 'local', tier: 'front' } });
    expect(timesOf(await admitted('local', {}, { labels: { tier: 'front' } }))).toEqual([45, 15]);
    expect(timesOf(await admitted('second', {}, { labels: { tier: 'front' } }))).toEqual([30, undefined]);
    expect(timesOf(await admitted('local', {}, { namespace: 'kube-system' }))).toEqual([30, undefined]);
  });

  test('keeps its own hooks, and all the time that it had to stop', async () => {
    const hook = { exec: { command: ['true'] } };
    const containers = [
      { ...WEB, lifecycle: { postStart: hook } },
      { name: 'own', image: 'own', lifecycle: { preStop: hook } },
      { name: 'sidecar', image: 'sidecar' },
    ];
    const pod = await admitted('local', { containers, terminationGracePeriodSeconds: 2 });
    expect(timesOf(pod)).toEqual([17, 15, undefined, 15]);
    expect([pod.spec.containers[0].lifecycle.postStart, pod.spec.containers[1].lifecycle]).toEqual([
      hook,
      { preStop: hook },
    ]);
  });

  test('that has been through the webhook gains a sleep for a new container, and no more time', async () => {
    const { metadata, spec } = await admitted('local');
    const again = { ...spec, containers: [...spec.containers, { name: 'sidecar', image: 'sidecar' }] };
    expect(timesOf(await admitted('local', again, { annotations: metadata.annotations }))).toEqual([45, 15, 15]);
    const copied = await admitted('local', { terminationGracePeriodSeconds: 1 }, { annotations: metadata.annotations });
    expect(timesOf(copied)).toEqual([16, 15]);
  });

  test('gives way to a later webhook that has added a handler, or shortened the grace period', async () => {
    const { metadata, spec } = await admitted('local');
    const again = (changes) => admitted('local', { ...spec, ...changes }, { annotations: metadata.annotations });
    const exec = { command: ['true'] };
    const merged = await again({ containers: [{ ...WEB, lifecycle: { preStop: { exec, sleep: { seconds: 15 } } } }] });
    expect(merged.spec.containers[0].lifecycle).toEqual({ preStop: { exec } });
    expect(timesOf(await again({ terminationGracePeriodSeconds: 10 }))).toEqual([10, undefined]);
    expect(timesOf(await again({ terminationGracePeriodSeconds: 20 }))).toEqual([20, undefined]);
    expect(timesOf(await again({ terminationGracePeriodSeconds: 60 }))).toEqual([60, 15]);
  });

  test('keeps the time to stop that its liveness probe gives it', async () => {
    const livenessProbe = { tcpSocket: { port: 80 }, terminationGracePeriodSeconds: 10 };
    const { spec } = await admitted('local', { containers: [{ ...WEB, livenessProbe }] });
    expect(spec.containers[0].livenessProbe.terminationGracePeriodSeconds).toBe(25);
  });

  test.each([
    ["a Job's", { restartPolicy: 'Never' }, {}],
    ['opted out', {}, { labels: IGNORED }],
    ['one of ours', {}, { labels: { 'app.kubernetes.io/name': 'hcloud-warden' } }],
    ['a mirror pod', { nodeName: 'n-1' }, { annotations: { 'kubernetes.io/config.mirror': 'x' } }],
    ['without a grace period', { terminationGracePeriodSeconds: 0 }, {}],
    ['with the longest grace period', { terminationGracePeriodSeconds: Number.MAX_SAFE_INTEGER }, {}],
  ])('is left alone if it is %s', async (_name, spec, metadata) => {
    expect(timesOf(await admitted('local', spec, metadata))).toEqual([
      spec.terminationGracePeriodSeconds ?? 30,
      undefined,
    ]);
  });

  test('is left alone if its Service or its namespace is opted out', async () => {
    const graceful = { 'hcloud-warden/graceful': 'true' };
    await expose('ignored', graceful, {}, { labels: IGNORED });
    await k.addNamespace('away', IGNORED);
    await expose('away', graceful, {}, { namespace: 'away' });
    expect(timesOf(await admitted('ignored'))).toEqual([30, undefined]);
    expect(timesOf(await admitted('away', {}, { namespace: 'away' }))).toEqual([30, undefined]);
  });

  test('gets its sleep while its Service is still waiting for Hetzner in admission', async () => {
    k.hetzner.clearRequests();
    k.hetzner.fault({ method: 'GET', path: /load_balancers/, hang: true });
    const creating = expose('late');
    await eventually(async () => timesOf(await admitted('late'))[1] === 5);
    expect(await k.service('late')).toBeUndefined();
    await creating;
    k.hetzner.clearFaults();
  });
});

describe('a chart with a Service and a Deployment', () => {
  const service = (spec = {}) =>
    loadBalancerService('shop', { name: 'shop', location: 'fsn1' }, { spec: { selector: { app: 'shop' }, ...spec } });
  const distribution = async () => (await k.service('shop')).spec.trafficDistribution;

  test('gives its first pods their sleep, and targets their Nodes', async () => {
    const chart = join(k.cluster.folder, 'shop');
    mkdirSync(join(chart, 'templates'), { recursive: true });
    writeFileSync(join(chart, 'Chart.yaml'), 'apiVersion: v2\nname: shop\nversion: 1.0.0\n');
    for (const object of [deploymentOf('shop'), service()])
      writeFileSync(join(chart, 'templates', `${object.kind}.yaml`), JSON.stringify(object));
    outputOf(await k.cluster.helm(['install', 'shop', chart]));
    const pods = await podsOf('shop');
    expect(pods.map(timesOf)).toEqual([
      [35, 5],
      [35, 5],
    ]);

    await run(pods[0], 1);
    await eventually(async () => (await distribution()) === 'PreferSameNode');
    expect(await findingsOf('shop')).toMatchObject([
      { message: expect.stringContaining('All ready pods are on one Node') },
    ]);
    await run(pods[1], 3);
    for (const server of ['n-1', 'n-2', 'n-3']) await k.runPods('shop', [server]);
    await k.hasTargets('shop', ['n-1:private', 'n-3:private']);
  });

  test("doctor's command gives it a disruption budget", async () => {
    const [{ code, commands }] = await findingsOf('shop');
    expect(code).toBe('drain-drops-requests');
    outputOf(await k.cluster.kubectl(commands[0].split(' ').slice(1)));
    expect(await findingsOf('shop')).toEqual([]);
  });

  test('states its own distribution with no conflict, and then keeps it', async () => {
    const apply = (trafficDistribution) =>
      k.cluster.kubectl(['apply', '--server-side', '-f', '-'], {
        input: JSON.stringify(service({ trafficDistribution })),
      });
    outputOf(await apply('PreferSameZone'));
    await k.hasTargets('shop', ['n-1:private', 'n-2:private', 'n-3:private']);
    outputOf(await apply('PreferSameNode'));
    await k.hasTargets('shop', ['n-1:private', 'n-3:private']);
    await k.annotate('shop', { 'hcloud-warden/prefer-same-node': 'false' });
    await k.ready('shop', /to 3 targets/);
    expect(await distribution()).toBe('PreferSameNode');
  });
});

test('a client-side apply that states the distribution which is already there makes it stay', async () => {
  const apply = (spec) => {
    const service = loadBalancerService(
      'same',
      { name: 'same', location: 'fsn1' },
      { spec: { selector: { app: 'shop' }, ...spec } },
    );
    return k.cluster.kubectl(['apply', '-f', '-'], { input: JSON.stringify(service) }).then(outputOf);
  };
  await apply({});
  await eventually(async () => (await k.service('same')).spec.trafficDistribution);
  await apply({ trafficDistribution: 'PreferSameNode' });
  await k.annotate('same', { 'hcloud-warden/prefer-same-node': 'false', hostname: 'done.example' });
  await eventually(async () => (await k.service('same')).status.loadBalancer.ingress[0].hostname);
  expect((await k.service('same')).spec.trafficDistribution).toBe('PreferSameNode');
  await k.deleteService('same');
});

test('doctor names the pods that came before their Service, and the template only if the webhook is off', async () => {
  await k.accepted('POST', '/apis/apps/v1/namespaces/default/deployments', deploymentOf('early'));
  await podsOf('early');
  await expose('early', {}, LOCAL);
  await k.ready('early');
  expect(await findingsOf('early')).toMatchObject([
    { commands: ['kubectl -n default rollout restart deployment/early'] },
  ]);

  await k.patchService('early', { spec: { externalTrafficPolicy: 'Cluster' } });
  await run((await podsOf('early'))[0], 2);
  await eventually(async () => (await k.service('early')).spec.trafficDistribution);
  await k.install({ preStopSleep: false });
  await eventually(async () => timesOf(await admitted('early'))[1] === undefined);
  expect(await findingsOf('early')).toMatchObject([
    { commands: [expect.stringMatching(/patch.*"seconds":5/)] },
    { code: 'drain-drops-requests' },
  ]);
});

test('a pod is created while no replica answers', async () => {
  await k.install({ webhook: { url: 'https://127.0.0.1:2' } });
  await eventually(async () => (await k.tryService('refused')).status === 500);
  expect(timesOf(await admitted('local'))).toEqual([30, undefined]);
});

test('release removes the distribution that hcloud-warden set, and leaves one that is stated', async () => {
  await k.stopWarden();
  const refused = await k.cli(['release', '--yes']);
  expect(refused.stderr).toMatch(/default\/early: .*failed calling webhook/);
  expect((await k.service('early')).metadata.finalizers).toBeUndefined();
  await k.uninstall();
  const { stdout } = await eventually(async () => {
    const result = await k.cli(['release', '--yes']);
    return result.code === 0 && result;
  });
  expect(stdout).toMatch(/default\/early: [^:]*trafficDistribution/);
  const distributions = await Promise.all(
    ['early', 'shop'].map(async (name) => (await k.service(name)).spec.trafficDistribution),
  );
  expect(distributions).toEqual([undefined, 'PreferSameNode']);
});
