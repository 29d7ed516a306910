// Where the real scheduler and controller manager put the chart's pods. No pod runs.
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { type Daemon, outputOf } from '../../dev/sandbox/processes.ts';
import { CHART } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { reportPods, startControllerManager, startScheduler } from '../../dev/sandbox/scheduling.ts';

const CONTROLLERS = [
  'deployment',
  'replicaset',
  'garbagecollector',
  'disruption',
  'endpointslice',
  'nodelifecycle',
  'taint-eviction-controller',
];

let sandbox: Sandbox;
let k: Driver;
let daemons: Daemon[] = [];
let kubelets: ReturnType<typeof reportPods>;

beforeAll(async () => {
  sandbox = await startSandbox();
  k = driverFor(sandbox);
  // No Node sends a heartbeat, so the tests say when one is unreachable.
  const flags = ['--node-monitor-grace-period=1h', '--node-monitor-period=200ms', '--node-eviction-rate=10'];
  daemons = [await startControllerManager(sandbox.cluster, CONTROLLERS, flags), await startScheduler(sandbox.cluster)];
  kubelets = reportPods(sandbox.cluster, 'kube-system');
});
afterEach(async () => {
  kubelets.silent.clear();
  await sandbox.uninstall();
  await eventually(async () => (await pods()).length === 0);
  await k.accepted('DELETE', '/api/v1/nodes');
});
afterAll(async () => {
  await kubelets?.stop();
  await Promise.all(daemons.map((daemon) => daemon.kill()));
  await sandbox?.stop();
});

function addNode(name: string, spec = {}) {
  const labels = { 'kubernetes.io/hostname': name, 'kubernetes.io/os': 'linux' };
  const room = { cpu: '2', memory: '4Gi', pods: '110' };
  const conditions = [{ type: 'Ready', status: 'True' }];
  const node = { metadata: { name, labels }, spec, status: { capacity: room, conditions } };
  return k.accepted('POST', '/api/v1/nodes', node);
}

const kubectl = async (...args: string[]) => outputOf(await sandbox.cluster.kubectl(['-n', 'kube-system', ...args]));
const pods = async () => (await k.accepted('GET', '/api/v1/namespaces/kube-system/pods')).body.items;

async function helm(...args: string[]) {
  const release = ['upgrade', '--install', 'hcloud-warden', CHART, '-n', 'kube-system'];
  outputOf(await sandbox.cluster.helm([...release, '--wait', '--timeout=100s', ...args]));
}

function replicasAreOn(...nodes: string[]) {
  return eventually(async () => {
    const live = (await pods()).filter(({ metadata }) => !metadata.deletionTimestamp);
    return expect(live.map(({ spec, status }) => status.phase === 'Running' && spec.nodeName).sort()).toEqual(nodes);
  });
}

async function sharing() {
  const { problems } = JSON.parse((await sandbox.cli(['doctor', '--format', 'json'])).stdout);
  return problems.find(({ code }) => code === 'replicas-share-node');
}

test('on a single Node it installs and upgrades, and doctor has no complaint', async () => {
  await addNode('a');
  await helm();
  await replicasAreOn('a', 'a');
  expect(await sharing()).toBeUndefined();

  await addNode('gpu', { taints: [{ key: 'example.com/gpu', effect: 'NoSchedule' }] });
  await helm('--reuse-values', '--set', 'logLevel=debug');
  await replicasAreOn('a', 'a');
});

test("either of two Nodes can be drained, and doctor's command then spreads the replicas", async () => {
  await Promise.all([addNode('a'), addNode('b')]);
  await helm();
  await replicasAreOn('a', 'b');
  await kubectl('drain', 'a');
  await replicasAreOn('b', 'b');
  await kubectl('uncordon', 'a');

  const { objects, commands } = await eventually(sharing);
  expect(objects).toEqual(['Node/b']);
  await kubectl(...commands[0].split(' ').slice(1));
  await kubectl('rollout', 'status', 'deployment/hcloud-warden');
  await replicasAreOn('a', 'b');
  await eventually(async () => (await sharing()) === undefined);
});

test('a drained replica goes to an idle Node', async () => {
  await Promise.all([addNode('a'), addNode('b')]);
  await helm();
  await addNode('idle');
  await kubectl('drain', 'a');
  await replicasAreOn('b', 'idle');
});

test('the spread preempts no pod on a Node that is full', async () => {
  await Promise.all([addNode('a'), addNode('full')]);
  const path = '/api/v1/namespaces/default/pods';
  const containers = [{ name: 'shop', image: 'shop', resources: { requests: { cpu: '2' } } }];
  await k.accepted('POST', path, { metadata: { name: 'shop' }, spec: { nodeName: 'full', containers } });
  onTestFinished(() => k.accepted('DELETE', `${path}/shop?gracePeriodSeconds=0`));
  await sandbox.install();
  await eventually(async () => {
    const placed = (await pods()).map(({ spec, status }) => spec.nodeName ?? status.nominatedNodeName);
    return placed.filter(Boolean).length === 2;
  });
  expect((await k.accepted('GET', `${path}/shop`)).body.metadata.deletionTimestamp).toBeUndefined();
  await replicasAreOn('a', 'a');
});

test('replicas leave an unreachable Node, also with the tolerations that an earlier release stored', async () => {
  await addNode('a');
  await helm(
    '--set-json',
    'tolerations=[{"key":"node.kubernetes.io/not-ready","operator":"Exists","effect":"NoSchedule"}]',
  );
  await Promise.all([addNode('b'), addNode('c')]);
  kubelets.silent.add('a');
  await k.accepted('PATCH', '/api/v1/nodes/a/status', {
    status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
  });
  await replicasAreOn('b', 'c');
});

test('with hostNetwork it upgrades on two Nodes', async () => {
  await Promise.all([addNode('a'), addNode('b')]);
  await helm('--set', 'hostNetwork=true');
  await helm('--reuse-values', '--set', 'logLevel=debug');
  await kubectl('rollout', 'status', 'deployment/hcloud-warden');
  await replicasAreOn('a', 'b');
});
