// The targets and the traffic distribution of a new graceful Service under Cluster, as its pods and Nodes change.
import { describe, expect, test } from 'vitest';
import { inSmallWorld } from './small-world.ts';
import { every, sleep } from './world/clock.ts';

const SLICE = '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/web?fieldManager=test';
const ALL = ['n1', 'n2', 'n3', 'n4', 'n5'];
const READY = { type: 'Ready', status: 'True' };
const versionOf = (kubeletVersion) => ({ nodeInfo: { kubeletVersion } });

/** Adds the Service, and writes its slice as Kubernetes would. `pods` has the Node of each ready pod. */
async function deploy(world, pods, { annotations = {}, spec = {}, ports, writesHints = true } = {}) {
  const app = {
    pods,
    stopping: [],
    distribution: () => world.cluster.store.get('services', 'default', 'web').spec.trafficDistribution,
    message: (type) =>
      world.cluster.store.get('services', 'default', 'web').status.conditions.find((one) => one.type === type).message,
    targets: () => world.k.targetsOf('web').map((name) => name.replace(':private', '')),
    check: () => world.hetzner.balancer('web').services[0].health_check,
  };
  const written = { name: 'web', location: 'fsn1', ...annotations };
  await world.k.addService('web', written, { ports, spec: { selector: { app: 'web' }, ...spec } });
  let last = '';
  every(0.5, () => {
    const hasHints = writesHints && app.distribution() === 'PreferSameNode';
    const endpoints = app.pods.map((nodeName) => ({
      nodeName,
      addresses: ['10.244.0.1'],
      hints: hasHints ? { forNodes: [{ name: nodeName }] } : undefined,
    }));
    for (const nodeName of app.stopping) endpoints.push({ nodeName, conditions: { ready: false, terminating: true } });
    if (JSON.stringify(endpoints) === last) return;
    last = JSON.stringify(endpoints);
    const metadata = { name: 'web', labels: { 'kubernetes.io/service-name': 'web' } };
    void world.cluster.api('PATCH', SLICE, { metadata, endpoints }, { contentType: 'application/apply-patch+yaml' });
  });
  await sleep(60);
  return app;
}

const withFiveNodes = (body, options = {}) => inSmallWorld(body, { nodes: 5, ...options });

describe('the targets', () => {
  test(
    'are the Nodes with pods, and a new one is added before the old one goes',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      expect([app.distribution(), app.targets()]).toEqual(['PreferSameNode', ['n2', 'n3']]);
      expect(app.message('LoadBalancerReady')).toContain('Left out: n1, n4, n5 (no pod of the Service');
      let fewest = 2;
      every(0.1, () => {
        fewest = Math.min(fewest, world.serving().length);
      });
      app.pods = ['n4', 'n5'];
      await sleep(60);
      expect([app.targets(), fewest]).toEqual([['n4', 'n5'], 2]);
    }),
  );

  test(
    'gain no Node that would forward to a dead pod, and get a second once Kubernetes has noticed',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      world.passes = (_, { name }) => name !== 'n2';
      await sleep(130);
      expect(world.serving()).toEqual(['n3']);
      world.kubeletReports = (name) => name !== 'n2';
      await world.k.accepted('PATCH', '/api/v1/nodes/n2/status', {
        status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
      });
      app.pods = ['n3'];
      await sleep(10);
      expect(world.serving()).toHaveLength(2);
    }),
  );

  test(
    'stay two when a drain leaves the pods on one Node',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      await world.k.patchNode('n2', { spec: { unschedulable: true } });
      app.pods = ['n3', 'n3'];
      await sleep(60);
      expect(app.targets()).toEqual(['n1', 'n3']);
      expect(app.message('LoadBalancerHealthy')).toMatch(/All ready pods are on one Node.*PodDisruptionBudget/);
    }),
  );

  test(
    'are every Node again while those with pods all fail',
    withFiveNodes(async (world) => {
      await deploy(world, ['n2', 'n3']);
      world.passes = (_, { name }) => name === 'n5';
      await sleep(90);
      expect(world.serving()).toEqual(['n5']);
    }),
  );

  test(
    'take the Nodes with pods into a full balancer',
    withFiveNodes(
      async (world) => {
        const app = await deploy(world, ['n4', 'n5']);
        await sleep(60);
        expect(app.targets()).toEqual(['n4', 'n5']);
      },
      { maxTargets: 3 },
    ),
  );

  test(
    'of a shared balancer are every Node',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3'], { annotations: { 'hcloud-warden/share-with': 'default' } });
      await world.k.addService('guest', { name: 'web' }, { ports: [443] });
      await sleep(60);
      expect([app.distribution(), app.targets()]).toEqual(['PreferSameNode', ALL]);
    }),
  );

  test(
    'keep a Node until its stopping pod has finished its connections',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      Object.assign(app, { pods: ['n3', 'n4'], stopping: ['n2'] });
      await sleep(120);
      expect(app.targets()).toEqual(['n2', 'n3', 'n4']);
      app.stopping = [];
      await sleep(5);
      expect(app.targets()).toEqual(['n3', 'n4']);
    }),
  );

  test(
    'are the Nodes with pods even if nothing listens on one port',
    withFiveNodes(async (world) => {
      world.passes = ({ listen_port }) => listen_port === 80;
      const app = await deploy(world, ['n2', 'n3'], { ports: [80, 443] });
      expect(app.targets()).toEqual(['n2', 'n3']);
    }),
  );

  test.each([
    [true, ['n1', 'n7', 'n8']],
    [false, ['n1', 'n2', 'n3', 'n4', 'n5', 'n6', 'n7', 'n8']],
  ])('come to rest where one zone has most Nodes and few pods, with hints: %j', (writesHints, targets) =>
    inSmallWorld(
      async (world) => {
        for (let at = 1; at <= 8; at++) {
          const labels = { 'topology.kubernetes.io/zone': at <= 6 ? 'fsn1' : 'nbg1' };
          await world.k.patchNode(`n${at}`, { metadata: { labels } });
        }
        const app = await deploy(world, ['n1', 'n7', 'n8'], { writesHints });
        await sleep(60);
        world.hetzner.clearRequests();
        await sleep(600);
        expect([app.targets(), world.hetzner.writes()]).toEqual([targets, []]);
      },
      { nodes: 8 },
    )(),
  );
});

describe('PreferSameNode', () => {
  test(
    'goes while it would give a pod over twice its share, at no cost in requests',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      world.hetzner.clearRequests();
      app.pods = ['n2', 'n3', 'n3', 'n3'];
      await sleep(2);
      expect(app.distribution()).toBe('PreferSameNode');
      app.pods = ['n2', 'n3', 'n3', 'n3', 'n3'];
      await sleep(2);
      expect(app.distribution()).toBeUndefined();
      await sleep(60);
      app.pods = ['n2', 'n2', 'n3', 'n3', 'n3'];
      await sleep(2);
      expect([app.distribution(), world.hetzner.writes()]).toEqual(['PreferSameNode', []]);
    }),
  );

  test(
    'goes while Hetzner cannot make targets of the Nodes with new pods',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      world.hetzner.fault({ status: 503, times: Number.POSITIVE_INFINITY });
      app.pods = ['n1', 'n2', 'n3'];
      await sleep(120);
      app.pods = ALL;
      await sleep(60);
      expect([app.distribution(), app.targets()]).toEqual([undefined, ['n2', 'n3']]);
    }),
  );

  test(
    'is set ever less often if an operator keeps removing it',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3']);
      let removals = 0;
      every(0.2, () => {
        if (!app.distribution()) return;
        removals++;
        void world.k.tryPatch('web', { spec: { trafficDistribution: null } });
      });
      await sleep(600);
      expect(removals).toBeLessThan(50);
      expect(app.targets()).toEqual(ALL);
    }),
  );

  test(
    'goes with "false", and returns as the default when that key is removed',
    withFiveNodes(async (world) => {
      const app = await deploy(world, ['n2', 'n3'], { annotations: { 'hcloud-warden/prefer-same-node': 'true' } });
      await world.k.annotate('web', { 'hcloud-warden/prefer-same-node': 'false' });
      await sleep(30);
      expect([app.distribution(), app.targets()]).toEqual([undefined, ALL]);
      await world.k.annotate('web', { 'hcloud-warden/prefer-same-node': null });
      await sleep(60);
      expect([app.distribution(), app.targets()]).toEqual(['PreferSameNode', ['n2', 'n3']]);
    }),
  );

  test(
    'is not set if the type has room for too few of the Nodes with pods',
    withFiveNodes(
      async (world) => {
        const app = await deploy(world, ALL);
        expect([app.distribution(), app.targets().length]).toEqual([undefined, 2]);
      },
      { maxTargets: 2 },
    ),
  );

  test.each([
    ['the key is "false"', (k) => k.annotate('web', { 'hcloud-warden/prefer-same-node': 'false' })],
    ['the Service goes to Local', (k) => k.patchService('web', { spec: { externalTrafficPolicy: 'Local' } })],
    [
      'the Service is opted out',
      (k) => k.patchService('web', { metadata: { labels: { 'hcloud-warden/ignore': 'true' } } }),
    ],
    ['the Service is no longer a LoadBalancer', (k) => k.patchService('web', { spec: { type: 'NodePort' } })],
  ])(
    'goes when %s',
    withFiveNodes(async (world, _name, change) => {
      const app = await deploy(world, ['n2', 'n3']);
      await change(world.k);
      await sleep(30);
      expect(app.distribution()).toBeUndefined();
    }),
  );

  test.each([
    ['another distribution', { spec: { trafficDistribution: 'PreferSameZone' } }, 'PreferSameZone'],
    ['stated targets', { annotations: { 'hcloud-warden/targets': 'nodes' } }, undefined],
    ['a Service that is not graceful', { annotations: { 'hcloud-warden/graceful': 'false' } }, undefined],
    ['a controller manager that writes no hints', { writesHints: false }, 'PreferSameNode'],
  ])(
    'changes no target for %s',
    withFiveNodes(async (world, _name, options, distribution) => {
      const app = await deploy(world, ['n2', 'n3'], options);
      expect([app.distribution(), app.targets()]).toEqual([distribution, ALL]);
    }),
  );
});

describe('where Nodes may ignore it', () => {
  test.each([
    ['Kubernetes 1.33', versionOf('v1.33.4'), {}, true],
    ['Kubernetes 1.33 with public targets', versionOf('v1.33.4'), { 'use-private-ip': 'false' }, false],
    ['k3s 1.33', versionOf('v1.33.4+k3s1'), {}, false],
    [
      'Cilium',
      { conditions: [READY, { type: 'NetworkUnavailable', status: 'False', reason: 'CiliumIsUp' }] },
      {},
      false,
    ],
  ])(
    '%s keeps every Node, and checks the port of kube-proxy only if that is safe',
    (_name, status, annotations, asksKubeProxy) =>
      withFiveNodes(
        async (world) => {
          const app = await deploy(world, ['n2', 'n3'], { annotations });
          expect([app.distribution(), app.targets()]).toEqual([undefined, ALL]);
          expect(app.check().port === 10_256).toBe(asksKubeProxy);
        },
        { status },
      )(),
  );

  test(
    'a closed port of kube-proxy gives way to the NodePort for good',
    withFiveNodes(
      async (world) => {
        world.passes = ({ health_check }) => health_check.port !== 10_256;
        const app = await deploy(world, ['n2', 'n3']);
        expect(world.serving()).toEqual(ALL);
        world.hetzner.clearRequests();
        await world.restart();
        await sleep(600);
        expect([world.hetzner.writes(), app.message('LoadBalancerHealthy')]).toEqual([
          [],
          'On port 80, 5 of 5 targets are healthy.',
        ]);
      },
      { status: versionOf('v1.33.4') },
    ),
  );
});
