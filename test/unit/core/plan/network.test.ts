import { describe, expect, test } from 'vitest';
import { running, terraformBalancer } from './scenario.ts';
import { NETWORK, ON_NETWORK, server, target } from './snapshot.ts';

const MOVE = ['detach-network', 'attach-network', 'add-target 1 private', 'add-target 2 private'];
const onNetwork = (annotations = {}, options = {}) => running(annotations, { network: true, ...options });

describe('attaching', () => {
  test('a created balancer joins a network that is configured later, and its targets stay public', () => {
    const scenario = running();
    scenario.options.network = true;
    expect(scenario.reconcile().steps).toEqual(['attach-network']);
  });

  test.each([
    ['does not join for public targets', 'false', []],
    ['joins for private targets', 'true', ON_NETWORK],
  ])('an adopted balancer %s', (_, value, expected) => {
    const { balancer } = onNetwork({ 'use-private-ip': value }, { balancers: [terraformBalancer()] });
    expect(balancer.private_net).toEqual(expected);
  });

  test('a balancer with public targets does without a network that has no subnet in its zone', () => {
    const network = { ...NETWORK, subnets: [{ type: 'cloud', ip_range: '10.0.0.0/24', network_zone: 'us-east' }] };
    const scenario = running({ 'use-private-ip': 'false' }, { network });
    expect(scenario.balancer.private_net).toEqual([]);
    expect(scenario.plan()).toMatchObject({ ready: true, degraded: false });
  });

  test('a missing network is reported on a working balancer, which stays ready', () => {
    const scenario = running();
    scenario.options.network = null;
    expect(scenario.reconcile()).toMatchObject({
      steps: [],
      ready: true,
      degraded: true,
      message: expect.stringContaining('HCLOUD_NETWORK'),
    });
  });

  test('a network that cannot be read changes nothing', () => {
    const scenario = onNetwork();
    scenario.options.unread = ['network'];
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' })).toMatchObject({ steps: [], ready: true });
  });
});

describe('the private address', () => {
  test.each([
    [{ 'private-ipv4': '10.0.1.5' }, MOVE],
    [{ 'private-subnet-ip-range': '10.0.1.0/24' }, MOVE],
    [{ 'private-ipv4': '10.0.0.2' }, []],
    [{ 'private-subnet-ip-range': '10.0.0.0/24' }, []],
  ])('10.0.0.2 under %j needs the steps %j', (annotations, steps) => {
    expect(onNetwork().update(annotations)).toMatchObject({ steps, ready: true, degraded: false });
  });

  test.each([
    ['true', true],
    ['false', false],
  ])('a move with use-private-ip: %s has dropsTargets: %s', (value, dropsTargets) => {
    const scenario = onNetwork({ 'use-private-ip': value });
    scenario.edit('web', { 'private-ipv4': '10.0.1.5' });
    expect(scenario.plan().plan.steps[0]).toEqual({ kind: 'detach-network', network: 7, ip: '10.0.0.2', dropsTargets });
  });

  test('does not move for a subnet that was only a default', () => {
    const key = 'load-balancer.hetzner.cloud/private-subnet-ip-range';
    expect(onNetwork().update({ [key]: '10.0.1.0/24', 'hcloud-warden/defaulted': key }).steps).toEqual([]);
  });

  test('moves on an adopted balancer that hcloud-warden attached', () => {
    const scenario = onNetwork({}, { balancers: [terraformBalancer()] });
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' }).steps).toEqual(MOVE);
  });

  test.each([
    [
      'a server has the address',
      { servers: [server(1), server(2), server(3, { private_net: [{ network: 7, ip: '10.0.1.5' }] })] },
      /is in use/,
    ],
    [
      'another balancer has the address',
      { balancers: [terraformBalancer({ name: 'other', private_net: [{ network: 7, ip: '10.0.1.5' }] })] },
      /is in use/,
    ],
    [
      'the balancer was attached before its adoption',
      { balancers: [terraformBalancer({ private_net: ON_NETWORK })] },
      /on the network before/,
    ],
    [
      'the balancer is on another network',
      { balancers: [terraformBalancer({ private_net: [{ network: 8, ip: '10.8.0.2' }] })] },
      /on network 8/,
    ],
  ])('stays, with the reason, when %s', (_, options, why) => {
    const scenario = onNetwork({ 'use-private-ip': 'false' }, options);
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' })).toMatchObject({
      steps: [],
      ready: true,
      degraded: true,
      message: expect.stringMatching(why),
    });
  });

  test("stays when a move would drop a label selector's private targets", () => {
    const scenario = onNetwork();
    const selector = {
      type: 'label_selector',
      label_selector: { selector: 'db' },
      use_private_ip: true,
      targets: [target(50, true)],
    };
    scenario.project.edit({ targets: [...scenario.balancer.targets, selector] });
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' })).toMatchObject({
      steps: [],
      message: expect.stringContaining('would drop private targets'),
    });
  });
});

describe('the public interface', () => {
  test('goes off and comes back, and the published address follows', () => {
    const scenario = onNetwork({ 'disable-private-ingress': 'false' });
    expect(scenario.update({ 'disable-public-network': 'true' })).toMatchObject({
      steps: ['change-public-interface off'],
      ingress: [{ ip: '10.0.0.2' }],
    });
    expect(scenario.update({ 'disable-public-network': undefined }).steps).toEqual([]);
    expect(scenario.update({ 'disable-public-network': 'false' })).toMatchObject({
      steps: ['change-public-interface on'],
      ingress: [{ ip: scenario.balancer.public_net.ipv4.ip }, { ip: '10.0.0.2' }],
    });
  });

  test('stays on while a target can be reached only through it', () => {
    const scenario = onNetwork(
      { 'use-private-ip': 'false', 'disable-private-ingress': 'false' },
      { servers: [server(1), server(2, { private_net: [] })] },
    );
    expect(scenario.update({ 'use-private-ip': 'true', 'disable-public-network': 'true' })).toMatchObject({
      steps: ['convert-target 1 private'],
      ready: false,
      reason: 'StillPublic',
    });
  });
});
