import { describe, expect, test } from 'vitest';
import { running } from './scenario.ts';
import { NBG1, NETWORK, node, server, target, upTo } from './snapshot.ts';

const EXCLUDED = { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } };
const PUBLIC = { 'use-private-ip': 'false' };
const PRIVATE = { 'use-private-ip': 'true' };
const nodes = (...ids) => ids.map((id) => node(id));

function afterChange(scenario, options) {
  Object.assign(scenario.options, options);
  return scenario.reconcile();
}

describe('targets follow the Nodes', () => {
  test.each([
    ['joins', nodes(1, 2, 3), ['add-target 3']],
    ['leaves', nodes(1), ['remove-target 2']],
    ['is replaced', nodes(1, 3), ['add-target 3', 'remove-target 2']],
    ['is being deleted', [node(1), node(2, { deletionTimestamp: '2026-01-02T00:00:00Z' })], ['remove-target 2']],
    [
      'is tainted by the autoscaler',
      [node(1), node(2, { taints: [{ key: 'ToBeDeletedByClusterAutoscaler' }] })],
      ['remove-target 2'],
    ],
    ['is labelled as excluded', [node(1), node(2, EXCLUDED)], ['remove-target 2']],
    ['is cordoned', [node(1), node(2, { taints: [{ key: 'node.kubernetes.io/unschedulable' }] })], []],
  ])('when one %s', (_, list, steps) => {
    expect(afterChange(running({}, { servers: 3 }), { nodes: list })).toMatchObject({
      steps,
      ready: true,
      degraded: false,
    });
  });

  test.each([
    [{}, ['1', '3']],
    [{ 'hcloud-warden/include-excluded-nodes': 'true' }, ['1', '2', '3']],
    [{ 'node-selector': 'role=edge' }, ['3']],
    [{ 'node-selector': 'cores>4' }, ['3']],
    [{ 'node-selector': 'cores<9223372036854775807' }, ['3']],
    [{ 'hcloud-warden/targets': 'endpoints' }, ['1']],
  ])('that %j chooses', (annotations, targets) => {
    const options = {
      nodes: [node(1), node(2, EXCLUDED), node(3, { labels: { role: 'edge', cores: '16' } })],
      endpoints: ['n1', 'n2'],
    };
    expect(running(annotations, options).targets).toEqual(targets);
  });

  test('and a target that someone added to a created balancer is removed', () => {
    const scenario = running();
    scenario.project.edit({ targets: [...scenario.balancer.targets, target(50)] });
    expect(scenario.reconcile().steps).toEqual(['remove-target 50']);
  });

  test('and two Nodes on one server make one target', () => {
    expect(running({}, { nodes: [node(1), node(2, { providerID: 'hcloud://1' })] }).targets).toEqual(['1']);
  });
});

describe('a Node that the balancer cannot reach is left out and named', () => {
  test.each([
    ['has no server', PUBLIC, []],
    ['is in another network zone', PUBLIC, [server(2, { location: { id: 4, name: 'ash', network_zone: 'us-east' } })]],
    ['has no public address', PUBLIC, [server(2, { public_net: { ipv4: null, ipv6: null } })]],
    ['is not on the network', PRIVATE, [server(2, { private_net: [] })]],
  ])('when it %s', (_, annotations, others) => {
    const scenario = running(annotations, { network: true, servers: [server(1), ...others] });
    expect(scenario.balancer.targets).toMatchObject([{ server: { id: 1 } }]);
    expect(scenario.plan()).toMatchObject({
      ready: true,
      degraded: true,
      message: expect.stringContaining('Left out: n2'),
    });
  });
});

test('a server with only IPv6 is a target by that address', () => {
  const servers = [server(1, { public_net: { ipv4: null, ipv6: { ip: '2001:db8:1::/64' } } })];
  expect(running({}, { nodes: 1, servers }).balancer.targets).toMatchObject([
    { server: { id: 1, ip: '2001:db8:1::1' } },
  ]);
});

describe('with more Nodes than the type holds', () => {
  const servers = upTo(40).map((id) => server(id, id > 30 ? { location: NBG1 } : {}));
  const inNuremberg = ({ targets }) => targets.filter((id) => Number(id) > 30).length;

  test('the targets are spread over locations, and no larger type is bought', () => {
    const scenario = running({}, { nodes: 40, servers });
    expect([scenario.targets.length, inNuremberg(scenario), scenario.balancer.load_balancer_type.name]).toEqual([
      25,
      10,
      'lb11',
    ]);
    expect(scenario.plan()).toMatchObject({
      ready: true,
      degraded: true,
      message: expect.stringContaining('holds 25 targets'),
    });
  });

  test('the last free slots go to the location with the fewest targets', () => {
    const scenario = running({}, { nodes: 22, servers });
    afterChange(scenario, { nodes: 40 });
    expect(inNuremberg(scenario)).toBe(3);
  });

  test('a new Node displaces no target', () => {
    expect(afterChange(running({}, { nodes: 25, servers }), { nodes: 40 }).steps).toEqual([]);
  });

  test('a target is removed before its replacement is added', () => {
    const { steps } = afterChange(running({}, { nodes: 25, servers }), { nodes: nodes(...upTo(26).slice(1)) });
    expect(steps).toEqual(['remove-target 1', 'add-target 26']);
  });

  test('a larger type takes the remaining Nodes', () => {
    const scenario = running({}, { nodes: 40, servers });
    expect(scenario.update({ type: 'lb21' }).degraded).toBe(false);
    expect(scenario.targets).toHaveLength(40);
  });

  test('a smaller type loses targets from the fullest location first', () => {
    const scenario = running({ type: 'lb21' }, { nodes: 40, servers });
    expect(scenario.update({ type: 'lb11' }).steps.at(-1)).toBe('change-type lb11');
    expect([scenario.targets.length, inNuremberg(scenario)]).toEqual([25, 10]);
  });
});

describe('with no eligible Node', () => {
  test('the targets whose Nodes still exist are kept, with a warning', () => {
    const scenario = running();
    scenario.edit('web', { 'node-selector': 'role=none' });
    expect(afterChange(scenario, { nodes: 1 })).toMatchObject({
      steps: ['remove-target 2'],
      ready: true,
      degraded: true,
      reason: 'NoEligibleNodes',
    });
  });

  test('and no Node at all, the Service is not ready', () => {
    const scenario = running();
    expect(afterChange(scenario, { nodes: 0 })).toMatchObject({ ready: false, reason: 'NoTargets' });
    expect(scenario.targets).toEqual([]);
  });
});

describe('no target is removed', () => {
  test('for a Node that comes to match two servers', () => {
    const scenario = running({}, { nodes: [node(1), node(2, { providerID: 'k3s://n2' })] });
    const servers = [server(1), server(2), server(3, { name: 'N2' })];
    expect(afterChange(scenario, { servers })).toMatchObject({
      steps: [],
      message: expect.stringContaining('more than one server matches'),
    });
    expect(scenario.targets).toEqual(['1', '2']);
  });

  test('while the EndpointSlices are unknown', () => {
    const scenario = running({ 'hcloud-warden/targets': 'endpoints' }, { endpoints: ['n1'] });
    expect(afterChange(scenario, { endpoints: undefined })).toMatchObject({
      steps: [],
      ready: true,
      message: expect.stringContaining('EndpointSlices'),
    });
  });
});

describe('a dedicated server', () => {
  const robot = [
    { server_number: 9, server_name: 'n9', server_ip: '203.0.113.9', server_ipv6_net: null, dc: 'FSN1-DC1' },
  ];
  const network = {
    ...NETWORK,
    subnets: [...NETWORK.subnets, { type: 'vswitch', ip_range: '10.0.9.0/24', network_zone: 'eu-central' }],
  };
  const options = {
    robot,
    network,
    servers: 1,
    nodes: [node(1), node(9, { providerID: 'hrobot://9', addresses: ['10.0.9.9'] })],
  };

  test('gains its vSwitch address before it loses its public one', () => {
    expect(running(PUBLIC, options).update(PRIVATE).steps).toEqual([
      'add-target 10.0.9.9',
      'convert-target 1 private',
      'remove-target 203.0.113.9',
    ]);
  });

  test('stays a target while Robot cannot be read', () => {
    const scenario = running(PUBLIC, options);
    expect(afterChange(scenario, { unread: ['robot'] }).steps).toEqual([]);
    expect(scenario.targets).toEqual(['1', '203.0.113.9']);
  });
});

describe('a change of use-private-ip', () => {
  test('converts each target, in both directions', () => {
    const scenario = running(PUBLIC, { network: true });
    expect(scenario.update(PRIVATE).steps).toEqual(['convert-target 1 private', 'convert-target 2 private']);
    expect(scenario.update({ 'use-private-ip': undefined }).steps).toEqual(['convert-target 1', 'convert-target 2']);
  });

  test('leaves a server that cannot be reached the new way as it is', () => {
    const scenario = running(PUBLIC, { network: true, servers: [server(1), server(2, { private_net: [] })] });
    expect(scenario.update(PRIVATE)).toMatchObject({
      ready: true,
      degraded: true,
      message: expect.stringContaining('n2 is left unchanged'),
    });
    expect(scenario.targets).toEqual(['1 private', '2']);
  });

  test.each([
    [1, true],
    [2, false],
  ])('with %i targets has isOnlyTarget: %s', (count, isOnlyTarget) => {
    const scenario = running(PUBLIC, { network: true, nodes: count });
    scenario.edit('web', PRIVATE);
    expect(scenario.plan().plan.steps[0]).toMatchObject({ kind: 'convert-target', isOnlyTarget });
  });
});
