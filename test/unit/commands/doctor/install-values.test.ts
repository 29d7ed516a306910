import { expect, test } from 'vitest';
import { chooseInstall } from '../../../../src/commands/doctor/install-values.ts';
import { balancer, heldBy, NBG1, RELEASED_WEB, server, service, snapshot } from '../../core/plan/snapshot.ts';

function valuesFor(state, facts = {}) {
  const { values } = chooseInstall({ snapshot: state, otherControllers: [], ...facts });
  return Object.fromEntries(values.map(({ name, value }) => [name, value]));
}

test('beside an HCCM with no network there is none, since HCCM would refuse private targets', () => {
  const state = snapshot([], [], { network: true, hccm: 'on' });
  expect(valuesFor(state, { hccmVariables: new Map() })).not.toHaveProperty(['hcloud.network']);
});

test("a network is chosen only if every Node's server is on it", () => {
  expect(valuesFor(snapshot([], []))['hcloud.network']).toBe('7');
  const servers = [server(1), server(2, { private_net: [] })];
  expect(valuesFor(snapshot([], [], { servers }))).not.toHaveProperty(['hcloud.network']);
});

test("the user's location wins over HCCM's zone, and the two are never set together", () => {
  const hccmVariables = new Map([['HCLOUD_LOAD_BALANCERS_NETWORK_ZONE', 'us-east']]);
  const values = valuesFor(snapshot([], [], { defaults: { location: 'hel1' } }), { hccmVariables });
  expect(values['loadBalancers.location']).toBe('hel1');
  expect(values).not.toHaveProperty(['loadBalancers.networkZone']);
});

test("HCCM's balancers with no HCCM in sight are left alone, and give the location", () => {
  const theirs = balancer({ location: NBG1, labels: { 'hcloud-ccm/service-uid': 'web' } });
  expect(valuesFor(snapshot([service('web')], [theirs]))).toMatchObject({
    manage: 'class',
    'loadBalancers.location': 'nbg1',
  });
});

test('a reinstall gets the cluster name that its balancers are labelled with', () => {
  const labels = { ...heldBy('web'), 'hcloud-warden/cluster': 'old' };
  expect(valuesFor(snapshot([service('web')], [balancer({ labels })])).clusterName).toBe('old');
});

test.each([
  ['the default name, which a kept balancer has', { 'hcloud-warden/cluster': 'prod' }, 'prod'],
  ['the name under which its balancer was released', { ...RELEASED_WEB, 'hcloud-warden/created-by': 'old' }, 'old'],
  ["no name from another cluster's balancer", { ...heldBy('other'), 'hcloud-warden/cluster': 'staging' }, undefined],
])('an install gets %s', (_, labels, name) => {
  expect(valuesFor(snapshot([service('web')], [balancer({ labels })]))).toHaveProperty('clusterName', name);
});
