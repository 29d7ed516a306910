import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { nodeFor } from '../../dev/sandbox/objects.ts';
import { EXCLUSION, HCCM, healthyTargets, type Rig, startRig } from './balancer-rig.ts';

const PUBLIC = { 'use-private-ip': 'false' };
const IGNORED = { 'hcloud-warden/ignore': 'true' };
const EXCLUDED = { node: { labels: { [EXCLUSION]: '' } } };
// A documentation address stands in for a server that is not at Hetzner. Nothing connects to it.
const ELSEWHERE = ['203.0.113.7'];

let k: Rig;
let hetzner: Rig['hetzner'];

beforeAll(async () => {
  k = await startRig({ typeLimits: { lb21: { max_targets: 3 } } });
  hetzner = k.hetzner;
  // With no resync, whatever changes was driven by a watch.
  await k.serve('1h');
});
afterAll(() => k?.stop());

const exposePool = (pool, annotations = {}) => k.expose(pool, { 'node-selector': `pool=${pool}`, ...annotations });
const privately = (pool, ...numbers) => numbers.map((number) => `${pool}-${number}:private`);
const label = (node, labels) => k.patchNode(node, { metadata: { labels } });
const providerId = async (name) => (await k.node(name)).spec.providerID;
const join = (host, options) => k.accepted('POST', '/api/v1/nodes', nodeFor(host, options));
const addsTarget =
  ({ id }, isPrivate) =>
  ({ path, body }) =>
    path.endsWith('/add_target') && body.server?.id === id && body.use_private_ip === isPrivate;

async function namesAsLeftOut(service, node, reason) {
  const message = new RegExp(`Left out: [^(]*\\b${node}\\b[^(]*\\([^)]*${reason}`);
  await eventually(async () => expect(k.conditionOf(await k.service(service))?.message).toMatch(message));
  await eventually(async () => expect((await k.events(service)).map((one) => one.message).join()).toMatch(message));
}

async function servingPool(pool, entries, annotations) {
  const servers = await k.addPool(pool, entries);
  await exposePool(pool, annotations);
  const names = servers.map(({ name }) => name);
  await k.runPods(pool, names);
  await k.ready(pool);
  await eventually(() => healthyTargets(hetzner.balancer(pool)) === k.targetsOf(pool).length);
  return servers;
}

describe('which Nodes are targets', () => {
  describe.concurrent('as Nodes change', () => {
    test('labels, the autoscaler taint and deletion take effect at once, and without graceful a cordon has none', async () => {
      await k.addPool('live', [{}, {}, {}, {}, {}]);
      await exposePool('live', { 'hcloud-warden/graceful': 'false' });
      await k.hasTargets('live', privately('live', 1, 2, 3, 4, 5));

      await k.patchNode('live-1', { spec: { unschedulable: true } });
      await label('live-2', { [EXCLUSION]: '' });
      await label('live-3', { pool: 'other' });
      await k.patchNode('live-4', {
        spec: { taints: [{ key: 'ToBeDeletedByClusterAutoscaler', effect: 'NoSchedule' }] },
      });
      await k.patchNode('live-5', { metadata: { finalizers: ['example.com/drain'] } });
      await k.deleteNode('live-5');
      await k.hasTargets('live', privately('live', 1));
      await namesAsLeftOut('live', 'live-2', EXCLUSION);
      await namesAsLeftOut('live', 'live-3', 'node-selector');
      await namesAsLeftOut('live', 'live-4', 'ToBeDeletedByClusterAutoscaler');
      await namesAsLeftOut('live', 'live-5', 'being deleted');

      await label('live-2', { [EXCLUSION]: null });
      await label('live-3', { pool: 'live' });
      await k.patchNode('live-4', { spec: { taints: null } });
      await k.patchNode('live-5', { metadata: { finalizers: null } });
      await k.hasTargets('live', privately('live', 1, 2, 3, 4));
    });

    test('a new target is healthy before the old one goes', async () => {
      await servingPool('swap', [{ node: { labels: { old: 'yes' } } }, {}], { 'node-selector': 'pool=swap,old' });
      const healthy = k.history('swap', healthyTargets);
      await k.annotate('swap', { 'node-selector': 'pool=swap,!old' });
      await k.hasTargets('swap', privately('swap', 2));
      expect(k.writesTo('swap')).toEqual(['add_target', 'remove_target']);
      expect(healthy).not.toContain(0);
    });

    test('with no eligible Node, the targets whose Nodes exist are kept and it is reported', async () => {
      await k.addPool('none', [{}, {}]);
      await exposePool('none');
      await k.ready('none');
      await k.annotate('none', { 'node-selector': 'pool=typo' });
      await k.hasEvent('none', 'Warning', /No Node is eligible, so the targets that it had are kept/);
      expect(k.targetsOf('none')).toEqual(privately('none', 1, 2));
      await k.deleteNode('none-1');
      await k.hasTargets('none', privately('none', 2));
      await k.deleteNode('none-2');
      await k.notReady('none', /0 targets/);
    });

    test(`${HCCM}#149: past the type's limit, the listeners stay and a stable subset is spread over locations`, async () => {
      const locations = ['fsn1', 'fsn1', 'fsn1', 'nbg1', 'nbg1', 'hel1'];
      await k.addPool(
        'many',
        locations.map((location) => ({ location })),
      );
      await exposePool('many', { type: 'lb21' });
      await k.ready('many');
      const { warnings } = await k.expose('many-too', { type: 'lb21', 'node-selector': 'pool=many' });
      expect(warnings.join()).toContain('6 Nodes are eligible, and the type has room for 3');
      const chosen = () => hetzner.balancer('many').targets.map(({ server }) => hetzner.server(server.id));
      const chosenLocations = () => chosen().map(({ location }) => location.name);
      expect(chosenLocations().sort()).toEqual(['fsn1', 'hel1', 'nbg1']);
      expect(k.portsOf('many')).toEqual([80]);

      await k.addWorker({ name: 'many-0', network: 'k8s' }, { labels: { pool: 'many' } });
      await namesAsLeftOut('many', 'many-0', 'the type holds 3 targets');
      expect(k.writesTo('many')).toEqual([]);

      await k.deleteNode(chosen().find(({ location }) => location.name === 'nbg1').name);
      await eventually(() => expect(k.writesTo('many')).toEqual(['remove_target', 'add_target']));
      expect(chosenLocations().sort()).toEqual(['fsn1', 'hel1', 'nbg1']);
    });

    test('a change to a smaller type removes the surplus targets first', async () => {
      await k.addPool('shrink', [{}, {}, {}, { location: 'hel1' }]);
      await exposePool('shrink', { type: 'lb31' });
      await k.ready('shrink', /4 targets/);
      await k.annotate('shrink', { type: 'lb21' });
      await k.ready('shrink', /3 targets/);
      expect(k.writesTo('shrink')).toEqual(['remove_target', 'change_type']);
      expect(k.targetsOf('shrink')).toContain('shrink-4:private');
    });

    test('one Node that Hetzner refuses does not stop the others, and is tried again', async () => {
      const servers = await k.addPool('picky', [{ node: { labels: { first: 'yes' } } }, {}, {}]);
      await exposePool('picky', { 'node-selector': 'pool=picky,first' });
      await k.ready('picky');
      const endFault = hetzner.fault({
        match: addsTarget(servers[1], true),
        status: 422,
        code: 'odd_server',
        times: 100,
      });
      await k.annotate('picky', { 'node-selector': 'pool=picky' });
      await namesAsLeftOut('picky', 'picky-2', 'Hetzner refused the target');
      await k.ready('picky', /odd_server/);
      expect(k.targetsOf('picky')).toEqual(privately('picky', 1, 3));
      endFault();
      await k.hasTargets('picky', privately('picky', 1, 2, 3));
    });
  });

  describe.concurrent('by how a server can be reached', () => {
    test('public targets include IPv6-only servers, but none in another zone or with no public address', async () => {
      const offNetwork = { location: 'ash', network: undefined };
      const servers = await k.addPool('reach', [{}, { ipv4: false }, { ipv4: false, ipv6: false }, offNetwork]);
      await exposePool('reach', PUBLIC);
      await k.ready('reach');
      expect(hetzner.balancer('reach').targets.map(({ server }) => server.ip)).toEqual([
        servers[0].public_net.ipv4.ip,
        servers[1].public_net.ipv6.ip.replace('/64', '1'),
      ]);
      await namesAsLeftOut('reach', 'reach-3', 'no public address');
      await namesAsLeftOut('reach', 'reach-4', 'network zone us-east');
      await k.hasEvent('reach', 'Warning', /reach-4/);
    });

    test('vitobotta/hetzner-k3s#478: private-only Nodes serve with no annotation for it', async () => {
      await servingPool('hidden', [{ ipv4: false, ipv6: false }]);
      expect((await k.answer('hidden', 80)).body).toBe('hidden-1 hidden:80');
    });

    test('vitobotta/hetzner-k3s#421: private targets off the network are explained, and the remedy works', async () => {
      await k.addPool('off', [{ network: undefined }]);
      await exposePool('off', { 'use-private-ip': 'true' });
      await k.notReady('off', /off-1 \(the server is not on the balancer's network.*use-private-ip: "false"/);
      await k.annotate('off', PUBLIC);
      await k.ready('off');
      expect(k.targetsOf('off')).toEqual(['off-1']);
    });

    test('targets turn private one at a time while requests are answered, except one off the network', async () => {
      await servingPool('turn', [{}, {}, {}, { network: undefined }], PUBLIC);
      const counts = k.history('turn', ({ targets }) => targets.length);
      const healthy = k.history('turn', healthyTargets);
      const answers = await k.answersDuring('turn', 80, async () => {
        await k.annotate('turn', { 'use-private-ip': 'true' });
        await k.ready('turn', /turn-4 is left unchanged: the server is not on the balancer's network/);
        await k.hasTargets('turn', [...privately('turn', 1, 2, 3), 'turn-4']);
      });
      expect(counts).toEqual([3, 4, 3, 4, 3, 4]);
      expect(healthy).not.toContain(0);
      expect(answers.filter((answer) => !answer.endsWith(' turn:80'))).toEqual([]);
    });

    test('a conversion that fails puts the target back and stops', async () => {
      const servers = await servingPool('halt', [{}, {}, {}], PUBLIC);
      hetzner.fault({ match: addsTarget(servers[1], true), status: 422, code: 'odd_server', times: 100 });
      const healthy = k.history('halt', healthyTargets);
      await k.annotate('halt', { 'use-private-ip': 'true' });
      await k.hasEvent('halt', 'Warning', /switch between public and private targets has stopped.*odd_server/);
      expect(k.targetsOf('halt')).toEqual(['halt-1:private', 'halt-2', 'halt-3']);
      expect(k.writesTo('halt')).toEqual(['remove_target', 'add_target', 'remove_target', 'add_target', 'add_target']);
      expect(healthy).not.toContain(0);
    });
  });
});

describe('in a cluster of its own', () => {
  test(`${HCCM}#961 and ${HCCM}#769: excluded control-plane Nodes are explained, and can be included`, async () => {
    await k.clear();
    await k.addPool('cp', [EXCLUDED, EXCLUDED, EXCLUDED]);
    const { warnings } = await k.expose('talos');
    expect(warnings.join()).toContain('hcloud-warden/include-excluded-nodes: "true"');
    await k.notReady('talos', /cp-1, cp-2, cp-3 \(labelled node.kubernetes.io\/exclude.*include-excluded-nodes/);
    await k.annotate('talos', { 'hcloud-warden/include-excluded-nodes': 'true' });
    await k.ready('talos', /3 targets/);
    await k.deleteNode('cp-2');
    await k.deleteNode('cp-3');
    await k.hasTargets('talos', privately('cp', 1));
  });

  test(`${HCCM}#633: a selector that matches only the server's labels is explained`, async () => {
    await k.clear();
    await k.addPool('tagged', [{ labels: { role: 'ingress' } }]);
    const { warnings } = await k.expose('tagged', { 'node-selector': 'role=ingress' });
    expect(warnings.join()).toContain('labels of Hetzner servers do not count');
    await k.notReady('tagged', /labels of Hetzner servers do not count/);
  });
});

describe.concurrent('Node identity', () => {
  test(`${HCCM}#853: a Node with no provider ID and no server is named on the Service`, async () => {
    const { warnings } = await join({ name: 'stray' }, { labels: { pool: 'stray' } });
    expect(warnings.join()).toContain('set no provider ID on Node "stray"');
    await exposePool('stray');
    await k.notReady('stray', /stray \(no server in this Hetzner project matches.*--node-ip/);
    await k.hasEvent('stray', 'Warning', /Left out: stray/);
  });

  test(`${HCCM}#300 and ${HCCM}#70: Nodes that registered unseen become targets without rejoining`, async () => {
    for (const [name, providerID] of [['early-1'], ['early-2', 'rke2://early-2']]) {
      const server = hetzner.addServer({ name, network: 'k8s' });
      expect((await k.addNode(server, { providerID, labels: { ...IGNORED, pool: 'early' } })).spec.providerID).toBe(
        providerID,
      );
    }
    await exposePool('early');
    await namesAsLeftOut('early', 'early-1', 'hcloud-warden/ignore');
    expect(await providerId('early-1')).toBeUndefined();

    for (const name of ['early-1', 'early-2']) await label(name, { 'hcloud-warden/ignore': null });
    await k.hasTargets('early', privately('early', 1, 2));
    await eventually(async () => expect(await providerId('early-1')).toBe(`hcloud://${hetzner.server('early-1').id}`));
    expect(await providerId('early-2')).toBe('rke2://early-2');
  });

  test('a server replaced under its old name gives its Node the new ID', async () => {
    const options = { addresses: [], labels: { pool: 'phoenix' } };
    const old = hetzner.addServer({ name: 'phoenix-1', network: 'k8s' });
    await k.addNode(old, options);
    await exposePool('phoenix');
    await k.ready('phoenix');
    await k.deleteNode('phoenix-1');
    hetzner.deleteServer(old.id);
    const { id } = hetzner.addServer({ name: 'phoenix-1', network: 'k8s' });
    await k.addNode(old, options);
    await eventually(() => expect(hetzner.balancer('phoenix').targets).toMatchObject([{ server: { id } }]));
    await eventually(async () => expect(await providerId('phoenix-1')).toBe(`hcloud://${id}`));
  });

  test(`${HCCM}#753: an edge Node keeps its foreign ID, even where a server has its name`, async () => {
    await k.addPool('edge', [{}]);
    const namesake = hetzner.addServer({ name: 'edge-pi', network: 'k8s' });
    const { warnings } = await join(namesake, { providerID: 'edge://pi', addresses: [], labels: { pool: 'edge' } });
    expect(warnings.join()).toContain("the provider ID is not Hetzner's");
    await k.hasEvent('edge-pi', 'Warning', /not Hetzner's.*hcloud-warden\/ignore=true/);
    await exposePool('edge');
    await namesAsLeftOut('edge', 'edge-pi', "not Hetzner's");
    expect(k.targetsOf('edge')).toEqual(privately('edge', 1));
    expect(await providerId('edge-pi')).toBe('edge://pi');
  });

  test('the ignore label keeps a Node free of warnings', async () => {
    expect((await join({ name: 'quiet' }, { labels: IGNORED, addresses: ELSEWHERE })).warnings).toEqual([]);
    await join({ name: 'loud' }, { addresses: ELSEWHERE });
    await k.hasEvent('loud', 'Warning', /No server is known/);
    expect(await k.events('quiet')).toEqual([]);
  });

  test('without Robot credentials, an hrobot:// Node is a private target by its InternalIP, but no public one', async () => {
    const { server_number } = hetzner.addRobotServer({ name: 'bare-1', vswitchIp: '10.0.9.5' });
    const providerID = `hrobot://${server_number}`;
    await join({ name: 'bare-1' }, { providerID, addresses: ['10.0.9.5'], labels: { pool: 'bare' } });
    await exposePool('bare');
    await k.hasTargets('bare', ['10.0.9.5']);
    await k.expose('bare-public', { 'node-selector': 'pool=bare', ...PUBLIC });
    await namesAsLeftOut('bare-public', 'bare-1', 'is unknown\\)\\. Set ROBOT_ENABLED');
    expect(hetzner.requests.filter(({ api }) => api === 'robot')).toEqual([]);
  });
});

describe('with Robot and a resync', () => {
  const robotRequests = () => hetzner.requests.filter(({ api }) => api === 'robot');
  const serveWithRobot = (password) =>
    k.serve('1s', { ROBOT_ENABLED: 'true', ROBOT_USER: hetzner.robotUser, ROBOT_PASSWORD: password });
  const addDedicated = (name, pool, seed = {}) => {
    const server = hetzner.addRobotServer({ name, ...seed });
    const addresses = [seed.vswitchIp ?? [], { type: 'ExternalIP', address: server.server_ip }].flat();
    return { server, joined: join({ name }, { addresses, labels: { pool } }) };
  };

  beforeAll(async () => {
    await k.clear();
    await serveWithRobot(hetzner.robotPassword);
  });

  test('a server that vanishes is reported, and the other targets stay', async () => {
    await k.addPool('gone', [{}, {}]);
    await exposePool('gone');
    await k.ready('gone', /2 targets/);
    hetzner.deleteServer('gone-2');
    await namesAsLeftOut('gone', 'gone-2', 'not in this Hetzner project');
    await k.ready('gone', /1 target/);
    expect((await k.node('gone-2')).kind).toBe('Node');
    await k.deleteNode('gone-2');
  });

  test(`${HCCM}#776: a dedicated server serves by its public address, then over the vSwitch`, async () => {
    const { server, joined } = addDedicated('metal-1', 'metal', { vswitchIp: '10.0.9.10' });
    await joined;
    await exposePool('metal', PUBLIC);
    await k.runPods('metal', ['metal-1']);
    await k.hasTargets('metal', [server.server_ip]);
    await k.answer('metal', 80);
    await eventually(async () => expect(await providerId('metal-1')).toBe(`hrobot://${server.server_number}`));

    const healthy = k.history('metal', healthyTargets);
    await k.annotate('metal', { 'use-private-ip': 'true' });
    await k.hasTargets('metal', ['10.0.9.10']);
    expect((await k.answer('metal', 80)).body).toBe('metal-1 metal:80');
    expect(healthy).not.toContain(0);
  });

  test(`${HCCM}#578: a dedicated server of another name is a target, but gets no ID for which HCCM would delete its Node`, async () => {
    const { server, joined } = addDedicated('odd-1', 'odd', { name: 'Server Auction 7' });
    expect((await joined).warnings.join()).toContain('set no provider ID');
    await k.hasEvent('odd-1', 'Warning', /no provider ID until it is named "odd-1" in Robot/);
    await exposePool('odd', PUBLIC);
    await k.hasTargets('odd', [server.server_ip]);
    expect(await providerId('odd-1')).toBeUndefined();
  });

  test("Cloud Nodes that join cost none of Robot's requests", async () => {
    await exposePool('cloud');
    hetzner.clearRequests();
    await k.addPool('cloud', [{}]);
    await k.hasTargets('cloud', privately('cloud', 1));
    await k.addNode(hetzner.addServer({ name: 'cloud-2', network: 'k8s' }), { labels: { pool: 'cloud' } });
    await k.hasTargets('cloud', privately('cloud', 1, 2));
    expect(robotRequests()).toEqual([]);
  });

  test('a refused login is never tried again, and removes no target', async () => {
    const { server, joined } = addDedicated('locked-0', 'locked');
    await joined;
    await exposePool('locked', PUBLIC);
    await k.hasTargets('locked', [server.server_ip]);
    hetzner.clearRequests();
    await serveWithRobot('mistyped');
    await namesAsLeftOut('locked', 'locked-0', "Robot's server list could not be read");

    await join({ name: 'unlisted' }, { addresses: ELSEWHERE });
    await k.addPool('locked', [{}]);
    await k.hasTargets('locked', [server.server_ip, 'locked-1']);
    expect(robotRequests().map(({ status }) => status)).toEqual([401]);
  });
});
