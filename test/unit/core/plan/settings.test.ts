import { describe, expect, test } from 'vitest';
import { running, Scenario, terraformBalancer } from './scenario.ts';
import { balancer, heldBy, LB21, listener, ON_NETWORK, service, target } from './snapshot.ts';

const PROTECT = 'hcloud-warden/protect';
const PROTECTED_LABEL = 'hcloud-warden/protected';

describe('the order of steps', () => {
  test('widens the balancer before it changes listeners and targets', () => {
    const internal = balancer({
      labels: heldBy('web'),
      public_net: { ...balancer().public_net, enabled: false },
      private_net: ON_NETWORK,
      targets: [target(1, true)],
    });
    const web = service('web', { name: 'wide', type: 'lb21', 'disable-public-network': 'false' }, { ports: [80, 443] });
    expect(new Scenario([web], [internal], { network: true }).reconcile().steps).toEqual([
      'update-balancer wide',
      'change-type lb21',
      'change-public-interface on',
      'add-listener 443',
      'add-target 2',
      'convert-target 1',
    ]);
  });

  test('narrows the balancer after it changes listeners and targets', () => {
    const large = balancer({
      labels: heldBy('web'),
      load_balancer_type: LB21,
      services: [listener(80), listener(443)],
    });
    const web = service('web', { type: 'lb11', 'use-private-ip': 'true', 'disable-public-network': 'true' });
    expect(new Scenario([web], [large], { network: true }).reconcile().steps).toEqual([
      'attach-network',
      'delete-listener 443',
      'convert-target 1 private',
      'convert-target 2 private',
      'change-public-interface off',
      'change-type lb11',
    ]);
  });
});

describe('a setting that is removed from the Service', () => {
  test.each([
    ['algorithm-type', 'least_connections', ['change-algorithm round_robin']],
    ['type', 'lb21', []],
    ['ipv4-rdns', 'shop.example.com', []],
  ])('%s: %s leads to %j', (key, value, steps) => {
    expect(running({ [key]: value }).update({ [key]: undefined }).steps).toEqual(steps);
  });
});

describe('reverse DNS', () => {
  test('is set for each family, and letter case is not a change', () => {
    const scenario = running();
    const { steps } = scenario.update({ 'ipv4-rdns': 'v4.example.com', 'ipv6-rdns': 'v6.example.com' });
    expect(steps).toEqual(['change-rdns ipv4', 'change-rdns ipv6']);
    expect(scenario.balancer.public_net).toMatchObject({
      ipv4: { dns_ptr: 'v4.example.com' },
      ipv6: { dns_ptr: 'v6.example.com' },
    });
    expect(scenario.update({ 'ipv4-rdns': 'V4.example.com' })).toMatchObject({ steps: [], ready: true });
  });

  test('is not set while the public interface is off', () => {
    const scenario = running({ 'disable-public-network': 'true' }, { network: true });
    expect(scenario.update({ 'ipv4-rdns': 'v4.example.com' })).toMatchObject({ steps: [], ready: true });
  });
});

describe('delete protection', () => {
  test("is labelled as hcloud-warden's before it is turned on, and until it is off again", () => {
    const scenario = running();
    expect(scenario.update({ [PROTECT]: 'true' }).steps).toEqual(['update-balancer', 'change-protection on']);
    expect(scenario.balancer.labels).toHaveProperty([PROTECTED_LABEL]);
    expect(scenario.update({ [PROTECT]: undefined }).steps).toEqual(['change-protection off', 'update-balancer']);
    expect(scenario.balancer.labels).toEqual(heldBy('web'));
  });

  test('that someone else turned on is never lifted, and keeps the balancer', () => {
    const scenario = running();
    scenario.project.edit({ protection: { delete: true } });
    for (const value of ['true', 'false', undefined]) expect(scenario.update({ [PROTECT]: value }).steps).toEqual([]);
    scenario.delete();
    expect(scenario.balancer.protection.delete).toBe(true);
  });

  test('that someone lifted at Hetzner is turned on again', () => {
    const scenario = running({ [PROTECT]: 'true' });
    scenario.project.edit({ protection: { delete: false } });
    expect(scenario.reconcile().steps).toEqual(['change-protection on']);
  });
});

describe('a new name', () => {
  test('renames the balancer and changes nothing else', () => {
    const scenario = running();
    const before = scenario.balancer;
    scenario.update({ name: 'renamed' });
    expect(scenario.project.balancers).toEqual([{ ...before, name: 'renamed' }]);
  });

  test('that another balancer has is denied, and changes nothing if it gets past admission', () => {
    const scenario = running({}, { balancers: [terraformBalancer({ name: 'edge' })] });
    const text = expect.stringContaining('another balancer is already called "edge"');
    expect(scenario.review(service('web', { name: 'edge' }))).toMatchObject([{ code: 'error name-held', text }]);
    expect(scenario.update({ name: 'edge' })).toMatchObject({ steps: [], ready: false, message: text });
  });

  test('never renames an adopted balancer, which still follows the rest of the Service', () => {
    const scenario = running({}, { balancers: [terraformBalancer()] });
    const changes = { name: 'other', 'uses-proxyprotocol': 'true' };
    expect(scenario.review(service('web', changes))).toMatchObject([
      { code: 'warning change-drops-requests' },
      {
        code: 'warning adopted-name-stays',
        text: expect.stringContaining('renames only the balancers that it created'),
      },
    ]);
    expect(scenario.update(changes).steps).toEqual(['update-listener 80']);
    expect(scenario.project.balancers).toMatchObject([{ name: 'web', services: [{}, { proxyprotocol: true }] }]);
  });
});

describe('the labels', () => {
  test("are repaired, and someone else's labels stay", () => {
    const scenario = running();
    const { 'hcloud-warden/namespace': _, ...damaged } = scenario.balancer.labels;
    scenario.project.edit({ labels: { ...damaged, team: 'shop' } });
    scenario.reconcile();
    expect(scenario.balancer.labels).toEqual({ ...heldBy('web'), team: 'shop' });
  });

  test("include HCCM's only while the balancer is not retained", () => {
    const scenario = running();
    scenario.update({ 'hcloud-warden/retain': 'true' });
    expect(scenario.balancer.labels).not.toHaveProperty(['hcloud-ccm/service-uid']);
    scenario.update({ 'hcloud-warden/retain': undefined });
    expect(scenario.balancer.labels).toEqual(heldBy('web'));
  });
});
