import { describe, expect, test } from 'vitest';
import { ownersListener, running, terraformBalancer } from './scenario.ts';
import { ON_NETWORK, service, target, UNTAKEN, upTo } from './snapshot.ts';

const SHARED = { 'hcloud-warden/share-with': 'shop' };
const typeOf = (scenario) => scenario.balancer.load_balancer_type.name;
const codesOf = (findings) => findings.map(({ code }) => code);

describe('removing the type from an adopted balancer that it made larger', () => {
  test("keeps the type until the ports fit its owner's", () => {
    const scenario = running({ type: 'lb21' }, { balancers: [terraformBalancer()], fields: { ports: upTo(5) } });
    expect(scenario.update({ type: undefined })).toMatchObject({ steps: [], ready: true });
    scenario.edit('web', {}, { ports: upTo(4) });
    scenario.reconcile('web', { rounds: 2 });
    expect(typeOf(scenario)).toBe('lb11');
  });

  test('keeps the type for ports that the same update adds', () => {
    const scenario = running({ type: 'lb21' }, { balancers: [terraformBalancer()] });
    scenario.update({ type: undefined }, { ports: upTo(6) });
    expect([typeOf(scenario), scenario.ports.length]).toEqual(['lb21', 7]);
  });

  test('keeps the type, and every target, while the smaller one has no room for them', () => {
    const scenario = running({ type: 'lb21' }, { balancers: [terraformBalancer()], nodes: 30 });
    expect(scenario.update({ type: undefined }).steps).toEqual([]);
  });
});

describe('the certificates of a shared balancer', () => {
  const certificates = upTo(12).map((id) => ({ id, name: `c${id}`, type: 'uploaded', labels: {}, domain_names: [] }));
  const https = (ids) => ({ protocol: 'https', 'http-certificates': ids.join() });
  const holder = (annotations = {}) =>
    running({ ...SHARED, ...https(upTo(9)), ...annotations }, { certificates, fields: { ports: [443] } });

  test.each([
    [[10], {}, []],
    [[10, 11], {}, ['error shared-balancer-full']],
    [[1, 2, 10], {}, []],
    [[10, 11], { type: 'lb21' }, []],
  ])('a guest that adds %j to nine, under %j, has the findings %j', (ids, annotations, codes) => {
    const guest = service('guest', https(ids), { ...UNTAKEN, ports: [8000] });
    expect(codesOf(holder(annotations).review(guest))).toEqual(codes);
  });

  test("count against the holder's too", () => {
    const scenario = holder();
    scenario.create('guest', https([12]), { ports: [8000] });
    const grown = service('web', { ...SHARED, ...https(upTo(10)) }, { ports: [443] });
    expect(codesOf(scenario.review(grown))).toEqual(['error shared-balancer-full']);
  });
});

test.each([
  ['true', []],
  ['false', ['error guest-setting-differs']],
])('on an adopted private balancer, a guest with disable-public-network %s has the findings %j', (text, codes) => {
  const { public_net } = terraformBalancer();
  const found = terraformBalancer({
    public_net: { ...public_net, enabled: false },
    private_net: ON_NETWORK,
    services: [ownersListener(6443)],
    targets: [target(50, true)],
  });
  const scenario = running(SHARED, { balancers: [found], network: true });
  const annotations = { 'disable-public-network': text, 'disable-private-ingress': 'false' };
  expect(codesOf(scenario.review(service('guest', annotations, { ...UNTAKEN, ports: [81] })))).toEqual(codes);
});
