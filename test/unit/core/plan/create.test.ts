import { describe, expect, test } from 'vitest';
import { running, Scenario } from './scenario.ts';
import { heldBy, listener, NETWORK, service, target, UNTAKEN } from './snapshot.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const PRIVATE = { 'use-private-ip': 'true' };

const fresh = (annotations = {}, options = {}) => new Scenario([service('web', annotations)], [], options);
const requestOf = (scenario) => scenario.plan().plan.steps[0].balancer;

describe('a new Service', () => {
  test('gets the finalizer before its balancer exists, and keeps other finalizers', () => {
    const scenario = new Scenario([service('web', {}, { finalizers: ['example.com/other'] })]);
    expect(scenario.reconcile()).toMatchObject({
      steps: ['take-service', 'create-balancer'],
      ready: true,
      degraded: false,
      reason: 'Ready',
      ingress: [{ ip: scenario.balancer.public_net.ipv4.ip, ipMode: 'VIP' }],
    });
    expect(scenario.service().metadata.finalizers).toEqual(['example.com/other', 'hcloud-warden/cleanup']);
  });

  test("that admission never saw gets HCCM's default name and the configured location", () => {
    const uid = '0a1b2c3d-0000-1111-2222-333344445555';
    const scenario = new Scenario([service('web', {}, { ...UNTAKEN, uid, annotations: {} })], [], {
      defaults: { location: 'nbg1' },
    });
    scenario.reconcile();
    const name = 'a0a1b2c3d00001111222233334444555';
    expect(scenario.service().metadata.annotations).toMatchObject({ [`${KEY}name`]: name, [`${KEY}location`]: 'nbg1' });
    expect(scenario.balancer).toMatchObject({ name, location: { name: 'nbg1' } });
  });

  test('gets private targets by default when a network is configured', () => {
    expect(running({}, { network: true }).targets).toEqual(['1 private', '2 private']);
  });

  test('gets its finalizer back, and nothing else, after kubectl replace', () => {
    expect(running().update({}, UNTAKEN).steps).toEqual(['take-service']);
  });
});

describe('the request that creates a balancer', () => {
  test('carries the labels, the network, the listeners and the targets, so that one write is enough', () => {
    const scenario = new Scenario([service('web', PRIVATE, { ports: [80, 443] })], [], { network: true });
    expect(requestOf(scenario)).toEqual({
      name: 'web',
      location: 'fsn1',
      load_balancer_type: 'lb11',
      algorithm: { type: 'round_robin' },
      public_interface: true,
      labels: heldBy('web'),
      network: 7,
      services: [listener(80), listener(443)],
      targets: [target(1, true), target(2, true)],
    });
    expect(scenario.reconcile().steps).toEqual(['create-balancer']);
  });

  test.each([
    [{ type: 'lb21' }, { load_balancer_type: 'lb21' }],
    [{ location: '2' }, { location: 'nbg1' }],
    [{ location: '', 'network-zone': 'eu-central' }, { network_zone: 'eu-central' }],
    [{ 'algorithm-type': 'least_connections' }, { algorithm: { type: 'least_connections' } }],
    [{ 'public-net-ipv4': '41' }, { public_net: { ipv4: 41 } }],
    [{ 'public-net-ipv6': '61' }, { public_net: { ipv6: 61 } }],
    [{ ...PRIVATE, 'disable-public-network': 'true' }, { public_interface: false }],
  ])('turns %j into %j', (annotations, expected) => {
    const scenario = fresh(annotations, { network: true });
    expect(requestOf(scenario)).toMatchObject(expected);
    expect(scenario.reconcile()).toMatchObject({ steps: ['create-balancer'], ready: true });
  });

  test('names no location when Hetzner is to choose one in a zone', () => {
    expect(requestOf(fresh({ location: '', 'network-zone': 'eu-central' }))).not.toHaveProperty('location');
  });

  test('is followed by the settings that it cannot carry', () => {
    const { steps } = fresh({ 'ipv4-rdns': 'shop.example.com', 'hcloud-warden/protect': 'true' }).reconcile();
    expect(steps).toEqual(['create-balancer', 'change-rdns ipv4', 'change-protection on']);
  });

  test.each([
    [{ 'private-ipv4': '10.0.1.5' }, '10.0.1.5'],
    [{ 'private-subnet-ip-range': '10.0.1.0/24' }, '10.0.1.2'],
  ])('cannot carry %j, so the network, listeners and targets follow as steps', (annotations, ip) => {
    const scenario = fresh({ ...PRIVATE, ...annotations }, { network: true });
    expect(scenario.reconcile().steps).toEqual([
      'create-balancer',
      'attach-network',
      'add-listener 80',
      'add-target 1 private',
      'add-target 2 private',
    ]);
    expect(scenario.balancer.private_net).toEqual([{ network: 7, ip }]);
  });
});

describe('no balancer is bought', () => {
  const vswitchOnly = { ...NETWORK, subnets: NETWORK.subnets.map((subnet) => ({ ...subnet, type: 'vswitch' })) };

  test.each([
    ['the configured network does not exist', {}, { network: null }, 'NetworkNotFound'],
    ['the network has no cloud subnet for private targets', PRIVATE, { network: vswitchOnly }, 'NetworkUnavailable'],
    [
      "its private address is a server's",
      { ...PRIVATE, 'private-ipv4': '10.0.0.11' },
      { network: true },
      'NetworkUnavailable',
    ],
    ['the type does not exist', { type: 'lb99' }, {}, 'InvalidService'],
  ])('when %s', (_, annotations, options, reason) => {
    expect(fresh(annotations, options).reconcile()).toMatchObject({ steps: [], ready: false, reason });
  });
});

test('a balancer is created for a cluster with no Nodes, and is not ready', () => {
  expect(fresh({}, { nodes: 0 }).reconcile()).toMatchObject({
    steps: ['create-balancer'],
    ready: false,
    reason: 'NoTargets',
  });
});

test('a balancer that was deleted at Hetzner is created again, and its new address is published', () => {
  const scenario = running();
  scenario.project.balancers = [];
  expect(scenario.reconcile()).toMatchObject({
    steps: ['create-balancer'],
    ingress: [{ ip: scenario.balancer.public_net.ipv4.ip }],
  });
});
