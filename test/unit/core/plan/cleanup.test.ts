import { describe, expect, test } from 'vitest';
import { ownersListener, running, Scenario, terraformBalancer } from './scenario.ts';
import { balancer, DELETED, heldBy, LB21, listener, service, UNTAKEN } from './snapshot.ts';

const RETAIN = 'hcloud-warden/retain';
const PROTECT = 'hcloud-warden/protect';
const CLUSTER_IP = { spec: { type: 'ClusterIP' } };
const WITHOUT_HOLDER = {
  'hcloud-warden/cluster': 'prod',
  'hcloud-warden/namespace': 'shop',
  'hcloud-warden/origin': 'retained',
};

describe.each([
  ['is deleted', DELETED],
  ['becomes a ClusterIP', CLUSTER_IP],
])('when the Service %s', (_, ending) => {
  function end(scenario) {
    scenario.edit('web', {}, ending);
    const { summary } = scenario.plan();
    expect(scenario.reconcile()).toMatchObject({ kind: 'finalize', released: false });
    expect(scenario.service()?.metadata.finalizers ?? []).toEqual([]);
    return summary;
  }

  test('a created balancer is deleted, with its managed certificate', () => {
    const scenario = running({
      protocol: 'https',
      'certificate-type': 'managed',
      'http-managed-certificate-domains': 'example.com',
    });
    scenario.project.setIssuance('completed');
    expect(scenario.reconcile().ready).toBe(true);
    expect(end(scenario)).toBe('Deleted the balancer "web"');
    expect([scenario.project.balancers, scenario.project.certificates]).toEqual([[], []]);
  });

  test('a retained balancer loses its listeners and its holder, and keeps the rest', () => {
    const scenario = running({ [RETAIN]: 'true' });
    const before = scenario.balancer;
    expect(before.labels).not.toHaveProperty(['hcloud-ccm/service-uid']);
    expect(end(scenario)).toMatch(/^Kept the balancer "web"/);
    expect(scenario.balancer).toEqual({ ...before, services: [], labels: WITHOUT_HOLDER });
  });

  test('hetznercloud/hcloud-cloud-controller-manager#327: a protected balancer stays protected and loses its listeners', () => {
    const scenario = running({ [PROTECT]: 'true' });
    end(scenario);
    expect(scenario.balancer).toMatchObject({ protection: { delete: true }, services: [], labels: WITHOUT_HOLDER });
  });

  test.each([
    [RETAIN, 'true'],
    [RETAIN, 'yes'],
    [PROTECT, 'true'],
  ])('%s: %s keeps the balancer even if it was never reconciled', (key, value) => {
    const scenario = running();
    scenario.edit('web', { [key]: value });
    end(scenario);
    expect(scenario.balancer.labels).toEqual(WITHOUT_HOLDER);
  });

  test.each([
    ['it only gained listeners and targets', {}, {}],
    [
      'a listener and a setting were replaced',
      { 'algorithm-type': 'round_robin' },
      { services: [ownersListener(80)], labels: { 'hcloud-warden/adopt': 'shop' } },
    ],
  ])('an adopted balancer is restored if %s', (_, annotations, fields) => {
    const found = terraformBalancer(fields);
    const scenario = running(annotations, { balancers: [found], network: true });
    expect(scenario.balancer.services).toContainEqual(listener(80));
    expect(scenario.targets).toEqual(['1 private', '2 private', '50']);
    expect(scenario.balancer.labels).not.toHaveProperty(['hcloud-ccm/service-uid']);
    expect(scenario.balancer.algorithm.type).toBe(annotations['algorithm-type'] ?? 'least_connections');
    expect(end(scenario)).toMatch(/^Removed what was added/);
    expect([scenario.balancer, scenario.adoptions.size]).toEqual([found, 0]);
  });

  test('a balancer that it names but never held is not touched', () => {
    const scenario = new Scenario([service('web')], [terraformBalancer()]);
    expect(end(scenario)).toBe('No balancer is left');
    expect(scenario.balancer).toEqual(terraformBalancer());
  });
});

test('a balancer stays retained when the update that changes the type also removes the annotation', () => {
  const scenario = running({ [RETAIN]: 'true' });
  scenario.update({ [RETAIN]: undefined }, CLUSTER_IP);
  expect(scenario.balancer.labels).toEqual(WITHOUT_HOLDER);
});

test('a Service whose finalizer is missing is still cleaned up when it becomes a ClusterIP', () => {
  expect(running().update({}, { ...UNTAKEN, ...CLUSTER_IP }).steps).toEqual(['delete-balancer']);
});

describe('a reclaimed balancer', () => {
  test('keeps its addresses and settings, and stays retained while its Service says nothing', () => {
    const scenario = running({ [RETAIN]: 'true', type: 'lb21', 'algorithm-type': 'least_connections' });
    const { ingress } = scenario.plan();
    scenario.delete();
    expect(scenario.create('next')).toMatchObject({ ready: true, ingress });
    expect(scenario.balancer).toMatchObject({
      load_balancer_type: LB21,
      algorithm: { type: 'least_connections' },
      services: [listener(80)],
    });
    expect(scenario.balancer.labels).toEqual(heldBy('next', 'retained'));
    scenario.delete('next');
    expect(scenario.project.balancers).toMatchObject([{ name: 'web', services: [], labels: WITHOUT_HOLDER }]);
  });

  test.each(['from the start', 'later', 'as it is deleted'])(
    'goes with a Service that says retain: "false" %s',
    (when) => {
      const scenario = running({ [RETAIN]: 'true' });
      scenario.delete();
      scenario.create('next', when === 'from the start' ? { [RETAIN]: 'false' } : {});
      if (when === 'later') scenario.update({ [RETAIN]: 'false' }, {}, 'next');
      else scenario.edit('next', { [RETAIN]: 'false' });
      scenario.delete('next');
      expect(scenario.project.balancers).toEqual([]);
    },
  );

  test('keeps its protection until a Service says otherwise', () => {
    const scenario = running({ [PROTECT]: 'true' });
    scenario.delete();
    scenario.create('web');
    expect(scenario.balancer.protection.delete).toBe(true);
    expect(scenario.update({ [PROTECT]: 'false' }).steps).toContain('change-protection off');
  });

  test("from a rebuilt cluster loses the old cluster's listeners and targets, and goes with its Service", () => {
    const old = terraformBalancer({
      labels: heldBy('of-the-old-cluster'),
      services: [ownersListener(80), ownersListener(6443)],
    });
    const scenario = new Scenario([], [old], { network: true });
    expect(scenario.create('web')).toMatchObject({ ready: true, ingress: [{ ip: balancer().public_net.ipv4.ip }] });
    expect([scenario.balancer.services, scenario.targets]).toEqual([[listener(80)], ['1 private', '2 private']]);
    scenario.delete();
    expect(scenario.project.balancers).toEqual([]);
  });
});
