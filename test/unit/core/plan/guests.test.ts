import { describe, expect, test } from 'vitest';
import { running, Scenario, terraformBalancer } from './scenario.ts';
import { createdAt, DELETED, IGNORED, LB21, node, RELEASED_WEB, service, UNTAKEN, upTo } from './snapshot.ts';

const SHARE_WITH = 'hcloud-warden/share-with';
const MAIL = { namespace: 'mail', ports: [25], ...createdAt(1) };

/** The holder shop/web on port 80 and the guest mail/smtp on port 25. */
function shared(annotations = {}, options = {}) {
  const scenario = running({ [SHARE_WITH]: 'mail', ...annotations }, options);
  scenario.create('smtp', {}, MAIL);
  scenario.reconcile('web');
  return scenario;
}

const labelledPorts = ({ balancer }) =>
  Object.keys(balancer.labels).flatMap((key) => key.match(/guest-port\.(\d+)/)?.[1] ?? []);

describe('a guest', () => {
  test("labels its port before it adds its listener, and publishes the holder's addresses", () => {
    const scenario = running({ [SHARE_WITH]: 'mail' });
    expect(scenario.create('smtp', {}, MAIL)).toMatchObject({
      steps: ['take-service', 'update-balancer', 'add-listener 25'],
      ready: true,
      ingress: scenario.plan('web').ingress,
    });
    expect(scenario.reconcile('web').steps).toEqual([]);
  });

  test('waits for a holder that has no balancer yet', () => {
    const scenario = new Scenario([service('web', { [SHARE_WITH]: 'mail' })]);
    expect(scenario.create('smtp', {}, MAIL)).toMatchObject({ steps: [], ready: false, reason: 'WaitingForHolder' });
    scenario.reconcile('web');
    expect(scenario.reconcile('smtp').ready).toBe(true);
  });

  test('keeps the label of a port until its listener is deleted', () => {
    const scenario = shared();
    expect(scenario.update({}, { ports: [587] }, 'smtp').steps).toEqual([
      'update-balancer',
      'add-listener 587',
      'delete-listener 25',
      'update-balancer',
    ]);
    expect(labelledPorts(scenario)).toEqual(['587']);
  });

  test('decides its own listeners and published addresses', () => {
    const scenario = shared();
    expect(scenario.update({ 'uses-proxyprotocol': 'true', hostname: 'mail.example.com' }, {}, 'smtp')).toMatchObject({
      steps: ['update-listener 25'],
      ingress: [{ hostname: 'mail.example.com' }],
    });
    expect(scenario.reconcile('web')).toMatchObject({ steps: [], ingress: [{ ipMode: 'VIP' }] });
  });

  test('leaves the targets to the holder', () => {
    const scenario = shared();
    scenario.options.nodes = 3;
    expect(scenario.reconcile('smtp').steps).toEqual([]);
    expect(scenario.reconcile('web').steps).toEqual(['add-target 3']);
  });

  test('stays ready when the holder changes a setting that the guest repeats', () => {
    const scenario = shared();
    scenario.update({ 'algorithm-type': 'round_robin' }, {}, 'smtp');
    scenario.update({ 'algorithm-type': 'least_connections' });
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
  });

  test('stays when the holder renames the balancer', () => {
    const scenario = shared();
    scenario.update({ name: 'renamed' });
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    expect(scenario.project.balancers).toHaveLength(1);
  });

  test('that changes its name leaves before it gets a balancer of its own', () => {
    const scenario = shared();
    scenario.edit('smtp', { name: 'own' });
    expect(scenario.reconcile('smtp', { rounds: 2 })).toMatchObject({
      steps: ['delete-listener 25', 'update-balancer', 'create-balancer'],
      ready: true,
    });
  });

  test('that is deleted takes only its listener and its label', () => {
    const scenario = shared();
    expect(scenario.delete('smtp')).toMatchObject({
      steps: ['delete-listener 25', 'update-balancer'],
      kind: 'finalize',
    });
    expect([scenario.ports, labelledPorts(scenario)]).toEqual([[80], []]);
  });

  test('that is deleted takes its managed certificate', () => {
    const scenario = shared();
    scenario.update(
      { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'example.com' },
      {},
      'smtp',
    );
    expect(scenario.project.certificates).toHaveLength(1);
    scenario.delete('smtp');
    expect(scenario.project.certificates).toEqual([]);
  });

  test.each([
    ['created', []],
    ['adopted', [terraformBalancer()]],
  ])(
    'that was deleted without cleanup has its listener removed by the holder of a balancer that was %s',
    (_, balancers) => {
      const scenario = shared({}, { balancers });
      scenario.forceDelete('smtp');
      expect(scenario.reconcile('web').steps).toContain('delete-listener 25');
      expect(labelledPorts(scenario)).toEqual([]);
    },
  );

  test('of an adopted balancer keeps its listener through a reset of the labels', () => {
    const scenario = shared({}, { balancers: [terraformBalancer()] });
    const before = scenario.balancer;
    scenario.project.edit({ labels: terraformBalancer().labels });
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    scenario.reconcile('web');
    expect(scenario.balancer).toEqual(before);
  });
});

describe('consent', () => {
  test.each(['other', undefined])(
    'changed to %s costs the guest its listener and addresses, until it returns',
    (value) => {
      const scenario = shared();
      scenario.update({ [SHARE_WITH]: value });
      expect(scenario.reconcile('smtp')).toMatchObject({
        reason: 'BalancerHeld',
        ingress: [],
        message: expect.stringContaining('does not share it with the namespace mail'),
      });
      expect([scenario.ports, labelledPorts(scenario)]).toEqual([[80], []]);
      scenario.update({ [SHARE_WITH]: '*' });
      expect(scenario.reconcile('smtp').ready).toBe(true);
      expect(scenario.ports).toEqual([25, 80]);
    },
  );

  test('that does not parse keeps the guests, and admits no new one', () => {
    const scenario = shared();
    scenario.update({ [SHARE_WITH]: 'mail, shop' });
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    expect(scenario.create('imap', {}, { ...MAIL, ports: [143] })).toMatchObject({ steps: [], reason: 'BalancerHeld' });
  });
});

describe('the ignore label', () => {
  test.each([
    ['is deleted', (scenario) => scenario.delete('smtp')],
    ['becomes a ClusterIP', (scenario) => scenario.update({}, { spec: { type: 'ClusterIP' } }, 'smtp')],
    ['loses consent', (scenario) => scenario.edit('web', { [SHARE_WITH]: 'other' })],
  ])('on a guest leaves its listener until the guest %s', (_, end) => {
    const scenario = shared();
    scenario.update({}, IGNORED, 'smtp');
    expect(scenario.reconcile('web').steps).toEqual([]);
    end(scenario);
    scenario.reconcile('web');
    expect(scenario.ports).toEqual([80]);
  });

  test('on a guest keeps it from inheriting, so the balancer is deleted with its holder', () => {
    const scenario = shared();
    scenario.update({}, IGNORED, 'smtp');
    expect(scenario.delete('web').steps).toEqual(['delete-balancer']);
  });

  test("on the holder costs the guest its listener and addresses, and leaves the holder's listener", () => {
    const scenario = shared();
    scenario.update({}, IGNORED);
    expect(scenario.reconcile('smtp')).toMatchObject({ reason: 'BalancerHeld', ingress: [] });
    expect(scenario.ports).toEqual([80]);
  });

  test.each([
    ['web', 'smtp'],
    ['smtp', 'web'],
  ])('on their namespaces leaves both listeners and no label of ownership (%s, then %s)', (...names) => {
    const scenario = shared();
    scenario.options.ignoredNamespaces = ['shop', 'mail'];
    for (const name of names) scenario.reconcile(name);
    expect([scenario.ports, scenario.balancer.labels]).toEqual([[25, 80], RELEASED_WEB]);
  });
});

describe('when the holder is deleted', () => {
  const holderOf = ({ balancer }) => balancer.labels['hcloud-warden/service-uid'];

  test('only its listener goes, the oldest guest inherits, and the other guests stay', () => {
    const scenario = shared();
    scenario.create('imap', {}, { ...MAIL, ports: [143], ...createdAt(2) });
    expect(scenario.delete('web').steps).toEqual(['delete-listener 80', 'update-balancer']);
    for (const name of ['imap', 'smtp', 'imap']) expect(scenario.reconcile(name).ready).toBe(true);
    expect([holderOf(scenario), scenario.ports, labelledPorts(scenario)]).toEqual(['smtp', [25, 143], ['143']]);
  });

  test('the successor keeps the addresses, type, algorithm and private targets, and chooses the Nodes', () => {
    const settings = { type: 'lb21', 'algorithm-type': 'least_connections', 'node-selector': 'edge' };
    const scenario = shared(settings, { network: true, nodes: [node(1, { labels: { edge: '' } }), node(2)] });
    const { public_net } = scenario.balancer;
    scenario.delete('web');
    scenario.reconcile('smtp');
    expect(scenario.balancer).toMatchObject({
      public_net,
      load_balancer_type: LB21,
      algorithm: { type: 'least_connections' },
    });
    expect(scenario.targets).toEqual(['1 private', '2 private']);
  });

  test('the successor admits no new guest until it consents, and can then withdraw consent', () => {
    const scenario = shared();
    scenario.delete('web');
    scenario.reconcile('smtp');
    expect(scenario.create('imap', {}, { ...MAIL, ports: [143] }).reason).toBe('BalancerHeld');
    scenario.update({ [SHARE_WITH]: 'mail' }, {}, 'smtp');
    expect(scenario.reconcile('imap').ready).toBe(true);
    scenario.update({ [SHARE_WITH]: 'other' }, {}, 'smtp');
    expect(scenario.reconcile('imap').reason).toBe('BalancerHeld');
  });

  test('a guest stays ready while the cleanup is pending, and a new Service waits', () => {
    const scenario = shared();
    scenario.edit('web', {}, DELETED);
    expect(scenario.reconcile('smtp')).toMatchObject({ steps: [], ready: true });
    expect(scenario.create('imap', {}, { ...MAIL, ...UNTAKEN, ports: [143] })).toMatchObject({
      steps: [],
      reason: 'BalancerHeld',
    });
  });

  test("without cleanup, the successor removes the old holder's listener", () => {
    const scenario = shared();
    scenario.forceDelete('web');
    scenario.reconcile('smtp');
    expect([holderOf(scenario), scenario.ports]).toEqual(['smtp', [25]]);
  });
});

describe.each([
  [
    'the guest, then the holder',
    (scenario) => [scenario.delete('smtp'), scenario.reconcile('web'), scenario.delete('web')],
  ],
  [
    'the holder, then its successor',
    (scenario) => [scenario.delete('web'), scenario.reconcile('smtp'), scenario.delete('smtp')],
  ],
  ['the holder, then the guest before it inherits', (scenario) => [scenario.delete('web'), scenario.delete('smtp')]],
  [
    'both at once',
    (scenario) => [scenario.edit('smtp', {}, DELETED), scenario.delete('web'), scenario.reconcile('smtp')],
  ],
])('deleting %s', (_, deleteBoth) => {
  test('deletes a created balancer', () => {
    const scenario = shared();
    deleteBoth(scenario);
    expect([scenario.services, scenario.project.balancers]).toEqual([[], []]);
  });

  test.each(['hcloud-warden/retain', 'hcloud-warden/protect'])('keeps a balancer with %s, without listeners', (key) => {
    const scenario = shared({ [key]: 'true' });
    deleteBoth(scenario);
    expect([scenario.services, scenario.ports, labelledPorts(scenario)]).toEqual([[], [], []]);
  });

  test('restores an adopted balancer', () => {
    const scenario = shared({}, { balancers: [terraformBalancer()], network: true });
    deleteBoth(scenario);
    expect([scenario.services, scenario.balancer, scenario.adoptions.size]).toEqual([[], terraformBalancer(), 0]);
  });
});

test('a guest that is deleted at any step of joining leaves nothing on the balancer', () => {
  for (const count of upTo(4)) {
    const scenario = running({ [SHARE_WITH]: 'mail' });
    const before = scenario.balancer;
    scenario.services.push(service('smtp', {}, { ...MAIL, ...UNTAKEN, ports: [25, 587] }));
    scenario.applyFirst(count, 'smtp');
    scenario.delete('smtp');
    expect(scenario.balancer, `after ${count} steps`).toEqual(before);
  }
});
