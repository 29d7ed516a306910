// A live copy of the cluster writes nothing, and the check for one keeps no real cluster from its balancers.
import { describe, expect, test } from 'vitest';
import { inSmallWorld, secondsUntil } from './small-world.ts';
import { sleep } from './world/clock.ts';

const PUBLIC = { 'use-private-ip': 'false' };
const reasonIn = ({ store }) =>
  store.get('services', 'default', 'web').status.conditions.find(({ type }) => type === 'LoadBalancerReady').reason;

async function deleteNodes({ k, hetzner }, ...names: string[]) {
  for (const name of names) {
    await k.deleteNode(name);
    hetzner.deleteServer(name);
  }
}

describe('a copy', () => {
  test(
    'stops and raises its alert within two minutes, even beside another copy or with no way to write its records',
    inSmallWorld(async (world) => {
      await world.expose('web');
      const copies = await Promise.all(['one', 'two'].map((name) => world.startCopy(name)));
      copies[1].server.forbidden = /configmaps/;
      const haveStopped = () => copies.every((copy) => copy.leader.controller.seesSecondWriter);
      expect(await secondsUntil(haveStopped)).toBeLessThan(150);
      await sleep(3600);
      expect(copies.map((copy) => [reasonIn(copy), copy.writes])).toEqual(Array(2).fill(['SecondWriter', []]));
      expect([reasonIn(world.cluster), world.cluster.leader.controller.seesSecondWriter]).toEqual(['Ready', false]);
    }),
  );

  async function expectStopsThroughOutage(world) {
    await world.expose('web', PUBLIC);
    const copy = await world.startCopy();
    await sleep(300);
    world.passes = () => false;
    await sleep(120);
    await copy.stopAll();
    copy.startReplica();
    await sleep(600);
    expect([reasonIn(copy), copy.writes]).toEqual(['SecondWriter', []]);
    return copy;
  }

  test(
    'stays stopped through an outage of an original on dedicated servers',
    inSmallWorld(expectStopsThroughOutage, { isRobot: true }),
  );

  test(
    "stays stopped through an outage of the original, and takes over once that one's servers are gone",
    inSmallWorld(async (world) => {
      const copy = await expectStopsThroughOutage(world);
      await world.cluster.stopAll();
      await deleteNodes(world, 'n1', 'n2', 'n3');
      expect(await secondsUntil(() => copy.writes.length > 0)).toBeLessThan(125);
    }),
  );

  test.each([
    ['a label selector', [{ type: 'label_selector', label_selector: { selector: 'pool=k8s' } }]],
    ['servers', ['n1', 'n2', 'n3']],
  ])(
    'writes nothing to an adopted balancer whose owner has added the Nodes as %s',
    inSmallWorld(async (world, _, targets) => {
      world.hetzner.addBalancer({ name: 'web', targets });
      await world.expose('web', PUBLIC);
      const copy = await world.startCopy();
      await copy.api('DELETE', '/api/v1/namespaces/default/services/web');
      for (const name of ['n1', 'n2', 'n3']) await copy.api('DELETE', `/api/v1/nodes/${name}`);
      await sleep(600);
      expect([reasonIn(copy), copy.writes]).toEqual(['SecondWriter', []]);
    }),
  );
});

describe('a new leader writes at once', () => {
  async function expectNoPause(world, meanwhile: () => unknown = () => {}) {
    await world.expose('web');
    await world.cluster.stopAll();
    await sleep(600);
    await meanwhile();
    await world.addNode('n4');
    await world.restart();
    expect(await secondsUntil(() => world.serving().includes('n4'))).toBeLessThan(4);
  }

  test(
    'on another Node of the same cluster',
    inSmallWorld((world) => expectNoPause(world)),
  );

  test(
    'after a rebuild whose old servers are gone',
    inSmallWorld((world) => expectNoPause(world, () => deleteNodes(world, 'n1', 'n2', 'n3'))),
  );

  test(
    'while Robot does not answer',
    inSmallWorld((world) => {
      world.cluster.hasRobot = true;
      return expectNoPause(world, () => world.hetzner.fault({ api: 'robot', hang: true, times: Infinity }));
    }),
  );

  test.each([
    ["one Node's Lease gets no reply", /kube-node-lease.*n1/, () => {}],
    ["one Node's Lease gets an error", /kube-node-lease.*n1/, (response) => response.writeHead(500).end('{}')],
    ['it may not read Leases', /kube-node-lease/, (response) => response.writeHead(403).end('{}')],
  ])(
    'when %s',
    inSmallWorld((world, _, path, answer) => {
      const { server } = world.cluster;
      const { handle } = server;
      server.handle = (request, response) => (path.test(request.url) ? answer(response) : handle(request, response));
      return expectNoPause(world);
    }),
  );
});

describe("while the kubelets wait for the control plane's balancer, and another balancer serves,", () => {
  const options = { labels: { 'node-role.kubernetes.io/control-plane': '' } };
  const isUp = (world) => world.serving('api', 6443).length > 0;

  async function exposeBoth(world) {
    await world.expose('web');
    const spec = { loadBalancerClass: 'hcloud-warden/load-balancer', allocateLoadBalancerNodePorts: false };
    await world.expose(
      'api',
      { 'hcloud-warden/targets': 'control-plane' },
      { namespace: 'kube-system', ports: [6443], spec },
    );
    world.kubeletReports = () => isUp(world);
  }

  test(
    'a new leader rolls its bad check back',
    inSmallWorld(async (world) => {
      await exposeBoth(world);
      world.passes = ({ health_check }) => health_check.port !== 6444;
      await world.k.annotate('kube-system/api', { 'health-check-port': '6444' });
      await sleep(3);
      await world.restart(120);
      expect(isUp(world)).toBe(false);
      expect(await secondsUntil(() => isUp(world))).toBeLessThan(165);
    }, options),
  );

  test(
    'a restored control plane makes its new server a target',
    inSmallWorld(async (world) => {
      await exposeBoth(world);
      world.passes = ({ listen_port }, { name }) => listen_port === 80 || name === 'n4';
      world.kubeletReports = (name) => name === 'n4' || isUp(world);
      await world.cluster.stopAll({ crashes: true });
      await sleep(300);
      await world.addNode('n4');
      await world.restart();
      expect(await secondsUntil(() => isUp(world))).toBeLessThan(30);
    }, options),
  );
});
