import { describe, expect, test } from 'vitest';
import { running, Scenario, terraformBalancer } from '../plan/scenario.ts';
import { balancer, createdAt, DELETED, heldBy, IGNORED, LB11, service, UNTAKEN } from '../plan/snapshot.ts';
import {
  ADOPTED,
  deleteInConsole,
  errorsOf,
  holderOf,
  KINDS,
  MAIL,
  RETAIN,
  SHARED,
  shared,
  standing,
} from './accident-rig.ts';

describe.each(KINDS)('a shared balancer that is %s', (_, annotations, options) => {
  test.each([DELETED, IGNORED, { ports: [81] }])('gets no write from a copy under another name, after %j', (change) => {
    const scenario = shared(annotations, options());
    Object.assign(scenario.options, { clusterName: 'drill', nodes: 3 });
    for (const name of ['web', 'smtp']) expect(scenario.update({}, change, name).steps).toEqual([]);
    expect(standing(scenario).kind).toBe('other-cluster');
  });

  test("is not a copy's either while its labels are wiped", () => {
    const scenario = shared(annotations, options());
    scenario.options.clusterName = 'drill';
    scenario.project.edit({ labels: {} });
    expect([scenario.reconcile().steps, scenario.delete().steps]).toEqual([[], []]);
  });

  test.each([
    ['all its labels', () => true],
    ["the holder's label", (key) => key === 'hcloud-warden/service-uid'],
    ["all but HCCM's label", (key) => key.startsWith('hcloud-warden/')],
  ])('gets back %s', (_, isWiped) => {
    const scenario = shared(annotations, options());
    const before = scenario.balancer;
    const labels = Object.entries(before.labels).filter(([key]) => key in terraformBalancer().labels || !isWiped(key));
    scenario.project.edit({ labels: Object.fromEntries(labels) });
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    expect(scenario.reconcile()).toMatchObject({ steps: ['update-balancer'], ready: true });
    expect(scenario.balancer).toEqual(before);
  });

  test.each([
    ['web', 'smtp'],
    ['smtp', 'web'],
  ])('is taken again as it was after a release (%s, then %s)', (...names) => {
    const scenario = shared(annotations, options());
    const [before, adoptions] = [scenario.balancer, new Map(scenario.adoptions)];
    scenario.options.ignoredNamespaces = ['shop', 'mail'];
    for (const name of names) scenario.reconcile(name);
    scenario.tidyRecords();
    scenario.options.ignoredNamespaces = [];
    for (const name of [...names, 'smtp']) {
      expect(errorsOf(scenario.review(scenario.service(name)))).toEqual([]);
      expect(scenario.reconcile(name).ingress ?? 'kept').not.toEqual([]);
    }
    expect([scenario.balancer, scenario.adoptions]).toEqual([before, adoptions]);
  });

  describe.each([
    ['mail', MAIL],
    ["the holder's namespace", { ...MAIL, namespace: 'shop' }],
  ])('with a guest from %s', (_, guest) => {
    test.each([
      ['holder', 'guest'],
      ['guest', 'holder'],
    ])('keeps its address when they are restored with new UIDs (%s, then %s)', (...order) => {
      const scenario = shared(annotations, options(), guest);
      const { ingress } = scenario.plan();
      Object.assign(scenario, { services: [], records: {} });
      const restored = { holder: [{ ...SHARED, ...annotations }, {}], guest: [{}, guest] };
      for (const name of order) {
        const [stated, fields] = restored[name];
        expect(errorsOf(scenario.review(service(name, stated, { ...UNTAKEN, ...fields })))).toEqual([]);
        scenario.create(name, stated, fields);
      }
      for (const name of ['holder', 'guest']) expect(scenario.reconcile(name)).toMatchObject({ ready: true, ingress });
      expect([holderOf(scenario), scenario.project.balancers.length]).toEqual(['holder', 1]);
    });
  });
});

describe.each(KINDS.slice(1))('when the holder of a shared balancer that is %s is gone', (_, annotations, options) => {
  const ENDINGS = [
    ['with its cleanup', (scenario) => scenario.delete()],
    ['with no cleanup', (scenario) => scenario.forceDelete()],
  ];

  test.each(ENDINGS)('%s, the guest gains no right, and the namespace gets it back', (_, end) => {
    const scenario = shared(annotations, options());
    const { protection, name } = scenario.balancer;
    end(scenario);
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    const grab = { type: 'lb21', 'hcloud-warden/protect': 'false', 'hcloud-warden/share-with': '*' };
    expect(errorsOf(scenario.review(service('smtp', grab, MAIL)))).toContain('error guest-setting-differs');
    scenario.update(grab, {}, 'smtp');
    expect(scenario.balancer).toMatchObject({ protection, name, load_balancer_type: LB11 });

    expect(scenario.create('again', { ...SHARED, ...annotations }, createdAt(2)).ready).toBe(true);
    expect(scenario.reconcile('smtp').ready).toBe(true);
    expect([holderOf(scenario), scenario.ports.slice(0, 2)]).toEqual(['again', [25, 80]]);
  });

  test('the guest puts wiped labels back', () => {
    const scenario = shared(annotations, options());
    scenario.delete();
    const { labels } = scenario.balancer;
    scenario.project.edit({ labels: labels.made ? terraformBalancer().labels : {} });
    scenario.reconcile('smtp');
    expect(scenario.balancer.labels).toEqual(labels);
  });

  test('the targets still follow the Nodes', () => {
    const scenario = shared(annotations, options());
    scenario.delete();
    scenario.options.nodes = 3;
    expect(scenario.reconcile('smtp').steps).toContain('add-target 3');
  });
});

test("a retained balancer stays with its holder's namespace after its last guest, and admits a guest that comes first", () => {
  const scenario = shared(RETAIN);
  for (const name of ['web', 'smtp']) scenario.delete(name);
  expect(standing(scenario)).toEqual({ kind: 'retained', namespace: 'shop' });
  expect(scenario.review(service('smtp', {}, MAIL))).toMatchObject([{ code: 'warning waits-for-holder' }]);
  expect(scenario.create('smtp', {}, MAIL)).toMatchObject({ steps: [], reason: 'WaitingForHolder' });
  expect(errorsOf(scenario.review(service('x', {}, { namespace: 'other' })))).toEqual(['error name-held']);
});

test('a balancer that only its adoption record links to its Services is taken again after a release', () => {
  const scenario = shared({}, ADOPTED());
  const [before, adoptions] = [scenario.balancer, new Map(scenario.adoptions)];
  scenario.records = {};
  scenario.project.edit({ labels: terraformBalancer().labels });
  for (const ignoredNamespaces of [['shop', 'mail'], []]) {
    Object.assign(scenario.options, { ignoredNamespaces });
    for (const name of ['web', 'smtp']) scenario.reconcile(name);
  }
  expect([scenario.balancer, scenario.adoptions]).toEqual([before, adoptions]);
});

test('nothing on a Service proves that an unlabelled or a released balancer is its own', () => {
  const scenario = running(RETAIN, { manage: 'all' });
  const { spec, status } = scenario.service();
  scenario.update({}, IGNORED);
  scenario.edit('web', {}, { status: {} });
  expect(scenario.create('thief', {}, { spec, status, ports: [81] })).toMatchObject({
    steps: [],
    reason: 'BalancerHeld',
  });
  scenario.records = {};
  expect(scenario.update({}, { ports: [80] }, 'thief')).toMatchObject({ steps: [], reason: 'BalancerHeld' });
});

test("a Service that publishes an orphan's address does not hide it", () => {
  const scenario = running();
  const { status } = scenario.service();
  scenario.services = [service('cover', {}, { ...UNTAKEN, ...IGNORED, status })];
  expect(standing(scenario).kind).toBe('orphan');
});

describe("HCCM's balancer for a Service that has been restored", () => {
  const left = () => [balancer({ labels: { 'hcloud-ccm/service-uid': 'old' } })];

  test('is only warned of where HCCM runs the Service', () => {
    const scenario = new Scenario([], left(), { hccm: 'on' });
    expect(scenario.review(service('web', {}, UNTAKEN))).toMatchObject([{ code: 'warning hccm-imports-balancer' }]);
  });

  test('is taken once the printed labels are on it', () => {
    const scenario = new Scenario([], left());
    const [{ text }] = scenario.review(service('web', {}, UNTAKEN));
    const printed = [...text.matchAll(/--overwrite 1 (\S+)=(\S+)/g)].map(([, key, value]) => [key, value]);
    scenario.project.edit({ labels: { ...scenario.balancer.labels, ...Object.fromEntries(printed) } });
    expect(errorsOf(scenario.review(service('web', {}, UNTAKEN)))).toEqual([]);
    expect(scenario.create('web')).toMatchObject({ ready: true, ingress: [{ ip: '192.0.2.1' }] });
  });
});

describe('a balancer that is deleted at Hetzner', () => {
  test('is created again by its holder, even if a guest is older', () => {
    const scenario = shared({}, { fields: createdAt(5) });
    scenario.project.balancers = [];
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], reason: 'WaitingForHolder' });
    scenario.reconcile();
    expect(scenario.warnings).toMatchObject([
      { reason: 'LoadBalancerReplaced', message: expect.stringMatching(/was 192.0.2.100, and is now 192.0.2.101/) },
    ]);
    expect(Object.keys(scenario.records)).toEqual(['101']);
  });

  test('is bought by neither holder nor guest if it was adopted, and the holder can be deleted', () => {
    const scenario = shared({}, ADOPTED());
    scenario.project.balancers = [];
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'BalancerMissing', ingress: [] });
    expect(scenario.reconcile('smtp').steps).toEqual([]);
    for (const name of ['web', 'smtp']) scenario.delete(name);
    expect([scenario.services, scenario.records, scenario.adoptions.size]).toEqual([[], {}, 0]);
  });

  describe.each([
    ['before', [(scenario) => scenario.delete(), deleteInConsole]],
    ['afterwards', [deleteInConsole, (scenario) => scenario.delete()]],
    ['afterwards, with no cleanup', [deleteInConsole, (scenario) => scenario.forceDelete()]],
  ])('and whose holder goes %s', (_, accidents) => {
    function leftToGuest(annotations, options) {
      const scenario = shared(annotations, options);
      for (const accident of accidents) accident(scenario);
      scenario.tidyRecords();
      return scenario;
    }

    test('is waited for by the guest if it was adopted', () => {
      const scenario = leftToGuest({}, ADOPTED());
      expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], reason: 'BalancerMissing' });
      expect(scenario.update({ name: 'own' }, {}, 'smtp').steps).toEqual(['create-balancer']);
    });

    test('is otherwise replaced by the guest, with a Warning', () => {
      const scenario = leftToGuest(RETAIN, {});
      scenario.reconcile('smtp');
      expect(scenario.warnings).toMatchObject([{ reason: 'LoadBalancerReplaced', services: [{}] }]);
      expect(Object.keys(scenario.records)).toEqual(['101']);
    });

    test("goes to the holder's namespace when its owner has made it again, and the guest is told", () => {
      const scenario = leftToGuest({}, ADOPTED());
      const stranger = service('x', {}, { ...UNTAKEN, namespace: 'other' });
      expect(errorsOf(scenario.review(stranger))).toEqual(['error name-held']);
      expect(errorsOf(scenario.review(service('again', SHARED, { ...UNTAKEN, ...createdAt(2) })))).toEqual([]);
      scenario.project.balancers = [terraformBalancer({ id: 101 })];
      expect(scenario.create('again', SHARED, createdAt(2)).ready).toBe(true);
      // The old balancer's records go once the guest has its listener.
      scenario.reconcile('smtp', { rounds: 2 });
      expect(scenario.warnings).toMatchObject([{ reason: 'LoadBalancerReplaced' }]);
      expect(Object.keys(scenario.records)).toEqual(['101']);
    });
  });

  test('is waited for if only its adoption record is left, as at an upgrade', () => {
    const scenario = running({}, ADOPTED());
    scenario.records = {};
    deleteInConsole(scenario);
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'BalancerMissing' });
  });
});

test.each([
  ['in-use', heldBy('web'), 'shop'],
  ['in-use', { 'hcloud-ccm/service-uid': 'web' }, 'shop'],
  ['orphan', heldBy('gone'), 'shop'],
  ['retained', { 'hcloud-warden/cluster': 'prod', 'hcloud-warden/namespace': 'mail' }, 'mail'],
  ['other-cluster', { ...heldBy('web'), 'hcloud-warden/cluster': 'staging' }, undefined],
  ['hccm', { 'hcloud-ccm/service-uid': 'gone' }, undefined],
  ['released', { 'hcloud-warden/created-by': 'prod' }, undefined],
  ['hccm', { 'hcloud-warden/created-by': 'prod', 'hcloud-ccm/service-uid': 'gone' }, undefined],
  ['unowned', {}, undefined],
])('a balancer is %s with the labels %j', (kind, labels, namespace) => {
  const holder = kind === 'in-use' ? service('web') : undefined;
  expect(standing(new Scenario([service('web')], [balancer({ labels })]))).toEqual({ kind, namespace, holder });
});
