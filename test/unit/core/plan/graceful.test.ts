import { describe, expect, test } from 'vitest';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { running, Scenario } from './scenario.ts';
import { balancer, heldBy, node, PUBLISHED, service, snapshot, UNTAKEN, upTo, WARDEN_CLASS } from './snapshot.ts';
import { GRACEFUL, HEALTHY, LOCAL, setVerdicts, UNHEALTHY } from './verdicts.ts';

const KEY = 'hcloud-warden/graceful';
const PROXY = { 'uses-proxyprotocol': 'true' };
const TAINTED = { taints: [{ key: 'ToBeDeletedByClusterAutoscaler' }] };
const CORDONED = { cordoned: true };
const names = (...ids) => ids.map((id) => `n${id}`);
const nodesWith = (count, changed) => upTo(count).map((id) => node(id, changed[id]));

/** A running Service under Local, whose targets are healthy on the Nodes that have its pods. */
function local(pods, { annotations = GRACEFUL, nodes = 3, servers = 40 } = {}) {
  const scenario = running(annotations, { fields: LOCAL, nodes, servers, endpoints: [] });
  scenario.options.endpoints = names(...pods);
  return setVerdicts(scenario, { ...UNHEALTHY, ...Object.fromEntries(pods.map((id) => [id, 'healthy'])) });
}

function cluster(annotations = GRACEFUL) {
  return setVerdicts(running(annotations, { nodes: 3, servers: 40 }), HEALTHY);
}

function after(scenario, options, history = {}) {
  Object.assign(scenario.options, options);
  return scenario.reconcile('web', history);
}

describe('the default', () => {
  const defaultFor = (fields, balancers = [], options = {}) => {
    const validator = clusterValidator(snapshot([], balancers, { graceful: true, ...options }));
    return validator.defaults(service('web', {}, { ...UNTAKEN, ...fields }))[KEY];
  };

  test('goes to a new Service that hcloud-warden runs', () => {
    expect(defaultFor({})).toBe('true');
    expect(defaultFor(WARDEN_CLASS, [], { hccm: 'on' })).toBe('true');
  });

  test('goes to no Service that HCCM runs, that has run before, or when it is switched off', () => {
    const ofHccm = balancer({ labels: { 'hcloud-ccm/service-uid': 'web' } });
    expect(defaultFor({}, [], { hccm: 'on' })).toBeUndefined();
    expect(defaultFor({}, [ofHccm], { manage: 'all' })).toBeUndefined();
    expect(defaultFor(PUBLISHED, [], { manage: 'all' })).toBeUndefined();
    expect(defaultFor({}, [], { graceful: false })).toBeUndefined();
  });

  test('is not written by an upgrade or a hand-over', () => {
    const upgraded = new Scenario([service('web', {}, PUBLISHED)], [balancer({ labels: heldBy('web') })], {
      graceful: true,
    });
    const ofHccm = balancer({ labels: { 'hcloud-ccm/service-uid': 'web' } });
    const handedOver = new Scenario([service('web', {}, { ...UNTAKEN, ...PUBLISHED })], [ofHccm], {
      graceful: true,
      manage: 'all',
    });
    for (const scenario of [upgraded, handedOver]) {
      expect(scenario.reconcile().steps.filter((step) => /listener|target/.test(step))).toEqual([]);
      expect(scenario.service().metadata.annotations[KEY]).toBeUndefined();
    }
  });
});

test.each([
  ['Cluster', {}, {}, 'tcp 30080 3 2 2'],
  ['Local', {}, LOCAL, 'http 32000 3 2 2 /healthz'],
  ['Local with the PROXY protocol', PROXY, LOCAL, 'tcp 30080 3 2 2'],
  [
    'Local with the PROXY protocol on that port',
    { 'hcloud-warden/port.80.uses-proxyprotocol': 'true' },
    LOCAL,
    'tcp 30080 3 2 2',
  ],
  ['a stated interval', { 'health-check-interval': '10s' }, LOCAL, 'http 32000 10 2 2 /healthz'],
  [
    'a stated interval on an http listener',
    { 'health-check-interval': '10s', protocol: 'http' },
    {},
    'tcp 30080 10 2 2',
  ],
  ['stated retries', { 'health-check-retries': '5' }, LOCAL, 'http 32000 3 2 5 /healthz'],
  ['a short stated timeout', { 'health-check-timeout': '1s' }, LOCAL, 'http 32000 3 1 2 /healthz'],
  ['a stated timeout above 3 s', { 'health-check-timeout': '8s' }, LOCAL, 'http 32000 8 8 2 /healthz'],
  ['a stated port', { 'health-check-port': '10254' }, LOCAL, 'tcp 10254 15 10 3'],
  ['a stated protocol', { 'health-check-protocol': 'http' }, LOCAL, 'http 30080 15 10 3 /'],
  ['a stated path', { 'health-check-http-path': '/up' }, LOCAL, 'tcp 30080 15 10 3'],
  ['the key set to false', { [KEY]: 'false' }, LOCAL, 'tcp 30080 15 10 3'],
])('the health check under %s', (_, annotations, fields, expected) => {
  const { protocol, port, interval, timeout, retries, http } = running({ ...GRACEFUL, ...annotations }, { fields })
    .balancer.services[0].health_check;
  expect([protocol, port, interval, timeout, retries, http?.path ?? []].flat().join(' ')).toBe(expected);
});

describe('under Cluster', () => {
  test('a cordoned Node is removed, and comes back when it is uncordoned', () => {
    const scenario = cluster();
    expect(after(scenario, { nodes: nodesWith(3, { 2: CORDONED }) })).toMatchObject({
      steps: ['remove-target 2'],
      degraded: false,
      message: expect.stringContaining('n2 (cordoned)'),
    });
    expect(after(scenario, { nodes: 3 }).steps).toEqual(['add-target 2']);
  });

  test('cordoned Nodes come back when every other target fails', () => {
    const scenario = cluster();
    after(scenario, { nodes: nodesWith(3, { 1: CORDONED, 2: CORDONED }), endpoints: ['n1'] });
    expect(setVerdicts(scenario, UNHEALTHY).reconcile().steps).toEqual(['add-target 1', 'add-target 2']);
  });

  test('on a full balancer, the targets of dead Nodes give way to ready ones', () => {
    const scenario = setVerdicts(running(GRACEFUL, { nodes: 30, endpoints: ['n1'] }), UNHEALTHY);
    const outside = upTo(30).filter((id) => !scenario.targets.includes(`${id}`));
    const nodes = upTo(30).map((id) => node(id, { ready: outside.includes(id) ? 'True' : 'Unknown' }));
    after(scenario, { nodes });
    expect(scenario.targets).toEqual(expect.arrayContaining(outside.map(String)));
  });

  test('a cordoned Node is removed at once from a balancer that has only just been created', () => {
    const scenario = new Scenario([], [], { nodes: 3 }).startClock();
    scenario.create('web', GRACEFUL);
    expect(after(setVerdicts(scenario, HEALTHY), { nodes: nodesWith(3, { 2: CORDONED }) }).steps).toEqual([
      'remove-target 2',
    ]);
  });

  test('without the key a cordoned Node stays', () => {
    expect(after(cluster({}), { nodes: nodesWith(3, { 2: CORDONED }) }).steps).toEqual([]);
  });

  test('when all Nodes are cordoned, all are targets', () => {
    const scenario = running(GRACEFUL, { nodes: [node(1, CORDONED), node(2, CORDONED)] });
    expect(scenario.targets).toEqual(['1', '2']);
    expect(scenario.plan()).toMatchObject({ reason: 'Ready' });
  });

  test('a joining Node is added once it is ready, and a target that is not ready is left to the check', () => {
    const scenario = cluster();
    const notReady = { ready: 'False' };
    expect(after(scenario, { nodes: nodesWith(4, { 1: notReady, 4: notReady }) })).toMatchObject({
      steps: [],
      degraded: false,
    });
    expect(after(scenario, { nodes: 4 }).steps).toEqual(['add-target 4']);
  });
});

describe('under Local', () => {
  test('a pod that moves between targets costs no write', () => {
    expect(after(local([1]), { endpoints: ['n2'], terminating: ['n1'] }).steps).toEqual([]);
  });

  test('a joining Node is added when it gets a ready pod', () => {
    const scenario = local([1]);
    expect(after(scenario, { nodes: 4 })).toMatchObject({ steps: [], degraded: false });
    expect(after(scenario, { endpoints: names(1, 4) }).steps).toEqual(['add-target 4']);
  });

  test('a Node that the autoscaler taints stays while a pod serves on it', () => {
    const scenario = local([1, 2]);
    expect(after(scenario, { nodes: nodesWith(3, { 1: TAINTED }) }).steps).toEqual([]);
    expect(after(scenario, { endpoints: ['n2'], terminating: ['n1'] }).steps).toEqual([]);
    expect(after(scenario, { terminating: [] }).steps).toEqual(['remove-target 1']);
  });

  test('a cordoned Node with a pod is removed, unless most pods are on cordoned Nodes', () => {
    expect(after(local([1, 2, 3]), { nodes: nodesWith(3, { 1: CORDONED }) }).steps).toEqual(['remove-target 1']);
    expect(after(local([1, 2, 3]), { nodes: nodesWith(3, { 1: CORDONED, 2: CORDONED }) }).steps).toEqual([]);
    expect(after(local([1]), { nodes: nodesWith(3, { 1: CORDONED, 2: CORDONED }) }).steps).toEqual([]);
  });

  test('no Node is removed for a taint or a cordon while the endpoints are unknown', () => {
    expect(
      after(local([1, 2, 3]), { nodes: nodesWith(3, { 1: CORDONED, 2: TAINTED }), endpoints: undefined }).steps,
    ).toEqual([]);
  });

  test('with the PROXY protocol, a Node goes as its pod begins to terminate, and returns with the next', () => {
    const scenario = local([1, 2], { annotations: { ...GRACEFUL, ...PROXY } });
    expect(scenario.reconcile().steps).toEqual([]);
    expect(after(scenario, { endpoints: ['n2'], terminating: ['n1'] })).toMatchObject({
      steps: ['remove-target 1'],
      degraded: false,
    });
    expect(after(scenario, { terminating: [] }).steps).toEqual([]);
    expect(after(scenario, { endpoints: names(1, 2) }).steps).toEqual(['add-target 1']);
  });

  test('with the PROXY protocol, the last pod keeps its target to the end', () => {
    const scenario = local([1], { annotations: { ...GRACEFUL, ...PROXY } });
    expect(after(scenario, { endpoints: [], terminating: ['n1'] }).steps).toEqual([]);
  });

  test("the targets cover a guest's pods", () => {
    const scenario = local([1], { annotations: { ...GRACEFUL, ...PROXY, 'hcloud-warden/share-with': 'shop' } });
    scenario.create('guest', GRACEFUL, { ...LOCAL, ports: [81], creationTimestamp: '2026-01-02T00:00:00Z' });
    expect(after(scenario, { nodes: 5, endpoints: { web: ['n1'], guest: ['n5'] } }).steps).toEqual(['add-target 5']);
  });
});

describe('on a shared balancer', () => {
  const SHARES = { ...GRACEFUL, 'hcloud-warden/share-with': 'shop' };
  const GUEST = { ports: [81], creationTimestamp: '2026-01-02T00:00:00Z' };

  test('a cordoned Node with no pod is removed, if it carries the traffic of a guest under Cluster', () => {
    const scenario = local([1, 2], { annotations: SHARES });
    scenario.create('guest', GRACEFUL, GUEST);
    setVerdicts(scenario, { ...HEALTHY, 3: { 80: 'unhealthy', 81: 'healthy' } });
    expect(after(scenario, { nodes: nodesWith(3, { 3: CORDONED }) }).steps).toEqual(['remove-target 3']);
  });

  test.each([{}, LOCAL])("a cordoned Node does not return while a guest's pod on it stops (%j)", (fields) => {
    const scenario = running(SHARES, { fields, nodes: 3 });
    scenario.create('guest', GRACEFUL, { ...GUEST, ...LOCAL });
    setVerdicts(scenario, HEALTHY);
    const drain = { nodes: nodesWith(3, { 3: CORDONED }), endpoints: names(1, 2, 3) };
    expect(after(scenario, drain).steps).toEqual(['remove-target 3']);
    expect(after(scenario, { endpoints: names(1, 2), terminating: ['n3'] })).toMatchObject({
      steps: [],
      degraded: false,
    });
  });
});

describe('with 30 Nodes on an lb11 under Local', () => {
  test.each([GRACEFUL, {}])('a new balancer gets the Nodes with pods first (%o)', (annotations) => {
    const { targets } = running(annotations, { fields: LOCAL, nodes: 30, endpoints: names(7, 8, 9) });
    expect(targets).toHaveLength(25);
    expect(targets).toEqual(expect.arrayContaining(['7', '8', '9']));
  });

  test('a Node that gets a pod takes the place of one that has none', () => {
    const scenario = local([1], { nodes: 30 });
    const { steps, degraded } = after(scenario, { endpoints: ['n9'], terminating: ['n1'] });
    expect(steps).toEqual([expect.stringMatching(/^remove-target (?!1$)/), 'add-target 9']);
    expect(degraded).toBe(false);
  });

  test('without the key, that happens only when no target is healthy', () => {
    const scenario = local([1], { nodes: 30, annotations: {} });
    expect(after(scenario, { endpoints: names(1, 9) }).steps).toEqual([]);
    expect(after(setVerdicts(scenario, UNHEALTHY), { endpoints: ['n9'] }).steps).toContain('add-target 9');
  });
});

describe.each([GRACEFUL, {}])('the last healthy target (%o)', (annotations) => {
  const selecting = (...ids) => upTo(4).map((id) => node(id, { labels: ids.includes(id) ? { pool: 'a' } : {} }));
  const onPool = () =>
    setVerdicts(
      running({ ...annotations, 'node-selector': 'pool=a' }, { nodes: selecting(1, 2) }),
      HEALTHY,
    ).startClock();
  const WAITS = { steps: [], plan: { recheck: ['balancers'] } };

  test('outlasts the taint of its Node, until another is healthy', () => {
    const scenario = local([1], { annotations });
    expect(after(scenario, { nodes: nodesWith(3, { 1: TAINTED }) }).steps).toEqual([]);
    expect(after(scenario, { endpoints: ['n2'], terminating: ['n1'] }).steps).toEqual([]);
    expect(after(setVerdicts(scenario, { ...UNHEALTHY, 2: 'healthy' }), { terminating: [] }).steps).toEqual([
      'remove-target 1',
    ]);
  });

  test('is not replaced by a target with no verdict, however long that lasts', () => {
    const scenario = onPool();
    expect(after(scenario, { nodes: selecting(3) })).toMatchObject({ steps: ['add-target 3'], degraded: false });
    expect(scenario.after(3600).plan()).toMatchObject(WAITS);
  });

  test('is not replaced by a target whose check has not had its time', () => {
    const scenario = onPool();
    after(scenario, { nodes: selecting(3) });
    setVerdicts(scenario, HEALTHY);
    expect(scenario.after(4).plan().steps).toEqual([]);
    expect(scenario.after(80).plan().steps).toEqual(['remove-target 1', 'remove-target 2']);
  });

  test('is not replaced by a target that the last leader may just have added', () => {
    const scenario = onPool();
    after(scenario, { nodes: selecting(3) });
    setVerdicts(scenario, HEALTHY);
    expect(scenario.changeLeader().after(100).plan()).toMatchObject(WAITS);
    expect(scenario.after(180).plan().steps).toEqual(['remove-target 1', 'remove-target 2']);
  });

  test('outlasts an update of the listener that resets its verdict', () => {
    const scenario = onPool();
    scenario.edit('web', { protocol: 'http' });
    after(scenario, { nodes: selecting(3) });
    expect(setVerdicts(scenario, {}).after(1).plan()).toMatchObject({
      steps: [],
      degraded: false,
    });
  });

  test('outlasts a changed check that fails everywhere, and its rollback', () => {
    const scenario = onPool();
    scenario.edit('web', { 'health-check-port': '10254' });
    after(scenario, { nodes: selecting(3) });
    setVerdicts(scenario, UNHEALTHY);
    expect(scenario.after(50).reconcile().steps).toEqual(['record-rollback', 'update-listener 80']);
    expect(scenario.after(1).plan().steps).toEqual([]);
  });

  test('is kept with a warning when its replacements fail', () => {
    const scenario = onPool();
    after(scenario, { nodes: selecting(3) });
    expect(
      setVerdicts(scenario, { ...HEALTHY, 3: 'unhealthy' })
        .after(80)
        .plan(),
    ).toMatchObject({
      steps: [],
      degraded: true,
      message: expect.stringContaining('these targets stay until one is: server 1 (public), server 2 (public)'),
    });
  });

  test('is judged for each port', () => {
    const scenario = running(annotations, { fields: { ports: [80, 443] }, nodes: 2 });
    setVerdicts(scenario, { 1: 'healthy', 2: { 80: 'healthy', 443: 'unhealthy' } });
    expect(after(scenario, { nodes: nodesWith(2, { 1: TAINTED }) }).steps).toEqual([]);
  });

  test('keeps half of a full balancer while every target is replaced', () => {
    const pool = (from) =>
      upTo(50).map((id) => node(id, { labels: id >= from && id < from + 25 ? { pool: 'a' } : {} }));
    const scenario = setVerdicts(running({ ...annotations, 'node-selector': 'pool=a' }, { nodes: pool(1) }), HEALTHY);
    after(scenario, { nodes: pool(26) });
    expect(scenario.targets.filter((id) => Number(id) <= 25)).toHaveLength(12);
    after(setVerdicts(scenario, HEALTHY), {});
    expect(scenario.targets.filter((id) => Number(id) > 25)).toHaveLength(25);
  });
});
