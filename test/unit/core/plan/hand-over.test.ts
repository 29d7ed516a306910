import { describe, expect, test } from 'vitest';
import { Scenario } from './scenario.ts';
import { balancer, DELETED, heldBy, listener, NBG1, ON_NETWORK, service } from './snapshot.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const HCCM_FINALIZER = 'service.kubernetes.io/load-balancer-cleanup';
const labels = { 'hcloud-ccm/service-uid': 'web' };
const ingress = [{ ip: '192.0.2.1', ipMode: 'Proxy' }];
const HCCM_BALANCER = balancer({
  name: 'a0123',
  labels,
  location: NBG1,
  private_net: ON_NETWORK,
  algorithm: { type: 'least_connections' },
  services: [{ ...listener(80), proxyprotocol: true }],
});

/** A Service with no annotations, whose settings came from HCCM's environment. */
function runByHccm(options = {}, existing = HCCM_BALANCER) {
  const web = service(
    'web',
    {},
    { annotations: {}, finalizers: [HCCM_FINALIZER], status: { loadBalancer: { ingress } } },
  );
  return new Scenario([web], [existing], { manage: 'all', network: true, ...options });
}

describe('a balancer that HCCM made, under --manage all', () => {
  test("gains only labels, and hcloud-warden's finalizer replaces HCCM's", () => {
    const scenario = runByHccm();
    expect(scenario.reconcile()).toMatchObject({ steps: ['take-service', 'update-balancer'], ready: true, ingress });
    expect(scenario.project.balancers).toEqual([{ ...HCCM_BALANCER, labels: heldBy('web') }]);
    expect(scenario.service().metadata).toMatchObject({
      finalizers: ['hcloud-warden/cleanup'],
      annotations: {
        [`${KEY}name`]: 'a0123',
        [`${KEY}uses-proxyprotocol`]: 'true',
        [`${KEY}algorithm-type`]: 'least_connections',
      },
    });
  });

  test('is attached if it is on no network', () => {
    const { steps } = runByHccm({}, { ...HCCM_BALANCER, private_net: [] }).reconcile();
    expect(steps).toEqual(['take-service', 'update-balancer', 'attach-network']);
  });

  test.each([
    ['is deleted after the hand-over', true, DELETED],
    ['becomes a ClusterIP after the hand-over', true, { spec: { type: 'ClusterIP' } }],
    ['is deleted before the hand-over', false, DELETED],
  ])("is deleted with HCCM's certificate when the Service %s", (_, isHandedOver, ending) => {
    const certificate = {
      id: 5,
      name: 'web',
      type: 'managed',
      labels,
      domain_names: ['example.com'],
      status: { issuance: 'completed' },
    };
    const scenario = runByHccm({ certificates: [certificate] });
    if (isHandedOver) scenario.reconcile();
    expect(scenario.update({}, ending)).toMatchObject({
      kind: 'finalize',
      finalizers: expect.arrayContaining([HCCM_FINALIZER]),
    });
    expect([scenario.project.balancers, scenario.project.certificates]).toEqual([[], []]);
  });

  test.each([
    ['off', ['take-service']],
    ['on', []],
  ])("with HCCM %s, a return of HCCM's finalizer leads to %j", (hccm, steps) => {
    const scenario = runByHccm({ hccm });
    scenario.reconcile();
    expect(scenario.update({}, { finalizers: ['hcloud-warden/cleanup', HCCM_FINALIZER] }).steps).toEqual(steps);
  });
});

test.each([
  ['auto', 'on'],
  ['auto', 'off'],
  ['class', 'off'],
])('under --manage %s with HCCM %s, a balancer that HCCM made is neither changed nor deleted', (manage, hccm) => {
  const scenario = runByHccm({ manage, hccm });
  expect(scenario.reconcile()).toMatchObject({ steps: [], kind: 'untouched' });
  expect(scenario.delete()).toMatchObject({ steps: [], kind: 'untouched' });
});
