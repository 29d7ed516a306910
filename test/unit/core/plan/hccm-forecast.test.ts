import { expect, test } from 'vitest';
import { forecastHccm } from '../../../../src/core/forecast/hccm.ts';
import { balancer, heldBy, LB11, LB21, listener, node, ON_NETWORK, PUBLISHED, service, target } from './snapshot.ts';

function forecast(
  annotations,
  fields = {},
  { hccm = {}, nodes = [node(1), node(2)], others = [], certificates = [] } = {},
) {
  const web = service('web', annotations, PUBLISHED);
  const { changes } = forecastHccm(web, {
    hccm: { networkId: null, robotEnabled: false, defaults: {}, ...hccm },
    services: [web, ...others],
    nodes,
    balancers: [balancer({ labels: heldBy('web'), ...fields })],
    certificates,
    catalogue: { locations: [], types: [LB11, LB21] },
  });
  return changes.map(
    ({ kind, summary, interruptsTraffic }) =>
      `${kind === 'consequence' ? summary : kind}${interruptsTraffic ? '!' : ''}`,
  );
}

const PRIVATE = { private_net: ON_NETWORK, targets: [target(1, true), target(2, true)] };
const containing = (text) => expect.stringContaining(text);

test('a balancer that HCCM would have made stays as it is', () => {
  expect(forecast({})).toEqual([]);
  expect(forecast({ 'use-private-ip': 'true' }, PRIVATE, { hccm: { networkId: 7 } })).toEqual([]);
});

test("HCCM's own defaults apply to the keys that the Service does not set", () => {
  const hccm = { defaults: { type: 'lb21', 'uses-proxyprotocol': true } };
  expect(forecast({}, {}, { hccm })).toEqual(['change-type', 'update-listener!']);
  expect(forecast({ type: 'lb11', 'uses-proxyprotocol': 'false' }, {}, { hccm })).toEqual([]);
});

test('an HCCM with no network detaches the balancer and then fails, and an unknown network is left alone', () => {
  expect(forecast({ 'use-private-ip': 'true' }, PRIVATE)).toEqual([
    'detach-network!',
    containing('Set HCLOUD_NETWORK on HCCM'),
    containing('left with no target'),
  ]);
  expect(forecast({ 'use-private-ip': 'true' }, PRIVATE, { hccm: { networkId: undefined } })).toEqual([]);
});

test.each([
  ['have a foreign provider ID', (id) => node(id, { providerID: `k3s://n${id}` })],
  ['are excluded', (id) => node(id, { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } })],
])('HCCM removes the Nodes that %s', (_, make) => {
  expect(forecast({ 'hcloud-warden/include-excluded-nodes': 'true' }, {}, { nodes: [1, 2].map(make) })).toEqual([
    'remove-target',
    'remove-target',
    expect.stringMatching(/left with no target.*!$/),
  ]);
});

test('a change from private to public targets leaves a gap', () => {
  expect(forecast({}, PRIVATE, { hccm: { networkId: 7 } }).at(-1)).toMatch(/every target before.*!$/);
});

test('a dedicated server stays a target only if HCCM has Robot on', () => {
  const nodes = [node(1), node(2, { providerID: 'hrobot://2', addresses: ['203.0.113.2'] })];
  const targets = [target(1), { type: 'ip', ip: { ip: '203.0.113.2' } }];
  expect(forecast({}, { targets }, { nodes })).toEqual(['remove-target']);
  expect(forecast({}, { targets }, { nodes, hccm: { robotEnabled: true } })).toEqual([]);
});

test("a guest's listeners are removed", () => {
  const labels = { ...heldBy('web'), 'hcloud-warden/guest-port.25': 'mail.0' };
  const services = [listener(80), listener(25)];
  expect(forecast({}, { labels, services }, { others: [service('mail')] })).toEqual([
    'delete-listener!',
    containing('listeners of shop/mail'),
  ]);
});

test('a retained balancer is deleted with the Service, unless it is protected', () => {
  const labels = heldBy('web', 'retained');
  expect(forecast({}, { labels })).toEqual([containing('deletes this balancer')]);
  expect(forecast({}, { labels, protection: { delete: true } })).toEqual([]);
});

test('an adopted balancer that kept its own name is not found, and another is bought', () => {
  const fields = { name: 'edge', labels: heldBy('web', 'adopted') };
  expect(forecast({}, fields)).toEqual([expect.stringMatching(/creates one.*addresses change\.!$/)]);
});

test('a certificate from a Secret is no longer renewed, or no longer served', () => {
  const certificates = [
    { id: 1, name: 'upload', labels: { 'hcloud-warden/tls-secret': '1.abc' } },
    { id: 2, name: 'site', labels: {} },
  ];
  const serving = (annotations, ids) => {
    const services = [{ ...listener(), protocol: 'https', http: { certificates: ids } }];
    const all = { protocol: 'https', 'hcloud-warden/tls-secret': 'tls', ...annotations };
    return forecast(all, { services }, { certificates }).filter((text) => text.includes('tls-secret'));
  };
  expect(serving({}, [1])).toEqual([expect.stringMatching(/no longer renewed.*\.$/)]);
  expect(serving({ 'http-certificates': 'site' }, [1, 2])).toEqual([expect.stringMatching(/no longer served.*!$/)]);
  expect(serving({ 'http-certificates': 'site' }, [2])).toEqual([]);
});
