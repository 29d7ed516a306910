import { describe, expect, test } from 'vitest';
import { parseTenantPolicy } from '../../../../src/cli/config/policy-file.ts';
import { running, Scenario, terraformBalancer } from './scenario.ts';
import { DELETED, IGNORED, service, UNTAKEN, WARDEN_CLASS } from './snapshot.ts';

const RETAIN = 'hcloud-warden/retain';
const PROTECT = 'hcloud-warden/protect';
const SHARED = { 'hcloud-warden/share-with': '*' };
const PRIVATE = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const https = (certificates) => ({ protocol: 'https', 'http-certificates': certificates });
const managed = (domains, name = '') => ({
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': domains,
  'http-managed-certificate-name': name,
});
const certificate = (id, name, fields = {}) => ({
  id,
  name,
  type: 'uploaded',
  labels: {},
  domain_names: [`${name}.example.com`],
  used_by: [],
  ...fields,
});
const PROJECT = () => ({
  network: true,
  certificates: [
    certificate(91, 'team-a'),
    certificate(92, 'bank'),
    certificate(93, 'payments', {
      type: 'managed',
      labels: { 'hcloud-warden/cluster': 'prod' },
      status: { issuance: 'completed' },
    }),
  ],
});

function withPolicy(scenario, policy) {
  scenario.options.tenantPolicy = parseTenantPolicy(JSON.stringify(policy));
  return scenario;
}
const limited = (scenario, limits) => withPolicy(scenario, { rules: [{ namespaces: ['shop'], ...limits }, {}] });
const empty = (balancers = []) => new Scenario([], balancers, PROJECT());
const ofPolicy = (findings) => findings.filter(({ code }) => code.includes('policy'));
const reviewNew = (scenario, name, annotations = {}, fields = {}) =>
  ofPolicy(scenario.review(service(name, annotations, { ...UNTAKEN, ...fields })));

describe('a new Service', () => {
  // biome-ignore format: one case to a row
  const REFUSED = [
    [{ types: ['lb11'] }, { type: 'lb21' }, 'allows only the type lb11, and this Service asks for "lb21"'],
    [{ types: ['lb11'] }, { type: '2' }, 'asks for "lb21"'],
    [{ types: ['lb21'] }, {}, 'asks for "lb11". Write "lb21"'],
    [{ locations: ['nbg1'] }, {}, 'only the location nbg1, and this Service asks for "fsn1"'],
    [{ locations: ['nbg1'] }, { location: '1' }, 'asks for "fsn1"'],
    [{ locations: ['nbg1'] }, { location: '', 'network-zone': 'eu-central' }, 'any location in "eu-central"'],
    [{ maxBalancers: 0 }, {}, 'allows no balancer in this namespace'],
    [{ public: false }, {}, 'allows only private balancers'],
    [{ public: false }, { 'public-net-ipv4': '5' }, 'allows only private balancers'],
    [{ retain: false }, { [RETAIN]: 'true' }, 'asks for a retained balancer'],
    [{ retain: false }, { [RETAIN]: 'maybe' }, 'asks for a retained balancer'],
    [{ retain: false }, { [PROTECT]: 'true' }, 'asks for delete protection'],
    [{ retain: false }, { 'hcloud-warden/targets': 'control-plane' }, 'nothing that outlives its Service'],
    [{ certificates: ['team-*'] }, https('team-a,bank'), 'only certificates named team-*, and this Service asks for "bank"'],
    [{ certificates: ['team-*', '9*'] }, https('92'), 'asks for "bank"'],
    [{ certificates: ['team-*'] }, { ...https('team-a'), 'hcloud-warden/port.80.http-certificates': 'bank' }, 'asks for "bank"'],
    [{ certificates: ['team-*'] }, managed('a.example.com'), 'a managed certificate named "ccm-managed'],
    [{ certificates: ['team-*'] }, managed('Payments.example.com', 'team-x'), 'the domains of "payments"'],
  ];

  test.each(REFUSED)(
    'under %j is denied %j, and buys nothing if it gets past admission',
    (limits, annotations, text) => {
      const scenario = limited(empty(), limits);
      const [found] = reviewNew(scenario, 'web', annotations);
      expect(found).toMatchObject({ code: 'error refused-by-policy', text: expect.stringContaining(text) });
      expect(found.text).toContain('Rule 1 of the policy');
      const { reason, message, steps } = scenario.create('web', annotations);
      expect([reason, steps]).toEqual(['RefusedByPolicy', []]);
      expect(message).toContain(text);
    },
  );

  test.each([
    [{ types: ['2'] }, { type: 'lb21' }],
    [{ locations: ['fsn1'] }, { location: '1' }],
    [{ locations: ['fsn1', 'nbg1'] }, { location: '', 'network-zone': 'eu-central' }],
    [{ locations: ['eu-central'] }, {}],
    [{ public: false }, PRIVATE],
    [{ public: true, retain: true, adopt: 'any' }, { [RETAIN]: 'true' }],
    [{ certificates: ['team-*'] }, https('91')],
    [{ certificates: [] }, { 'http-certificates': 'bank' }],
    [{ certificates: ['team-*'] }, managed('a.example.com', 'team-x')],
  ])('under %j gets %j', (limits, annotations) => {
    const scenario = limited(empty(), limits);
    expect(reviewNew(scenario, 'web', annotations)).toEqual([]);
    scenario.services = [service('web', annotations)];
    expect(scenario.plan().steps).toContain('create-balancer');
  });

  test('is judged with the defaults that it gets', () => {
    const scenario = limited(new Scenario([], [], { defaults: { type: 'lb21' } }), { types: ['lb11'] });
    expect(reviewNew(scenario, 'web')).toMatchObject([{ code: 'error refused-by-policy' }]);
    expect(scenario.create('web').reason).toBe('RefusedByPolicy');
  });

  test('that HCCM will run is denied too', () => {
    const scenario = limited(new Scenario([], [], { hccm: 'on' }), { types: ['lb11'] });
    expect(reviewNew(scenario, 'web', { type: 'lb21' })).toMatchObject([{ code: 'error refused-by-policy' }]);
  });

  test.each([
    ['never', 'shop', 'RefusedByPolicy'],
    ['labelled', undefined, 'RefusedByPolicy'],
    ['labelled', 'other', 'RefusedByPolicy'],
    ['labelled', 'shop', 'Ready'],
    ['any', undefined, 'Ready'],
  ])('under adopt: %s, naming a balancer that is labelled for %s, is %s', (adopt, label, reason) => {
    const found = terraformBalancer({ services: [], labels: label ? { 'hcloud-warden/adopt': label } : {} });
    const { reason: actual, steps } = limited(empty([found]), { adopt }).create('web');
    expect([actual, steps.length > 0]).toEqual([reason, reason === 'Ready']);
  });
});

describe('the rule', () => {
  const selected = { rules: [{ namespaceSelector: { matchLabels: { tier: 'gold' } } }, { types: ['lb11'] }] };

  test('is the first that matches, and with no match there is no balancer', () => {
    const reasonUnder = (...rules) => withPolicy(empty(), { rules }).create('web', { type: 'lb21' }).reason;
    expect(reasonUnder({ namespaces: ['s*p'] }, { types: ['lb11'] })).toBe('Ready');
    expect(reasonUnder({ namespaces: ['sho', 'shop*p'] }, { types: ['lb11'] })).toBe('RefusedByPolicy');
    expect(reasonUnder({ namespaces: ['ingress'] })).toBe('RefusedByPolicy');
    expect(reasonUnder()).toBe('Ready');
  });

  test('is unknown until the labels are, which denies nothing and buys nothing', () => {
    const scenario = withPolicy(empty(), selected);
    expect(reviewNew(scenario, 'web')).toMatchObject([{ code: 'warning policy-not-checked' }]);
    expect(scenario.create('web', { type: 'lb21' })).toMatchObject({ reason: 'RefusedByPolicy', steps: [] });
    scenario.options.namespaceLabels = new Map([['shop', {}]]);
    expect(scenario.reconcile().message).toContain('Rule 2');
    scenario.options.namespaceLabels = new Map([['shop', { tier: 'gold' }]]);
    expect(scenario.reconcile().reason).toBe('Ready');
  });
});

describe('a running Service', () => {
  const EVERY_LIMIT = {
    types: ['lb11'],
    locations: ['nbg1'],
    maxBalancers: 0,
    public: false,
    adopt: 'never',
    retain: false,
    certificates: [],
  };
  const LAVISH = { type: 'lb21', [RETAIN]: 'true', [PROTECT]: 'true', ...https('bank') };

  test.each([
    ['every limit', { rules: [EVERY_LIMIT] }, 7],
    ['no matching rule', { rules: [{ namespaces: ['ingress'] }] }, 1],
    ['unknown labels', { rules: [{ namespaceSelector: { matchLabels: { a: 'b' } } }] }, 0],
  ])('keeps all that it has under %s, and its listeners and targets follow', (_, policy, warnings) => {
    const scenario = withPolicy(running({ ...LAVISH, 'hcloud-warden/accept': 'exceeds-policy' }, PROJECT()), policy);
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'Ready', degraded: false });
    expect(ofPolicy(scenario.review(scenario.service())).map(({ code }) => code)).toEqual(
      Array(warnings).fill('warning exceeds-policy'),
    );
    scenario.options.nodes = 3;
    expect(scenario.update({}, { ports: [80, 443] }).steps).toEqual(['add-listener 443', 'add-target 3 private']);
    scenario.delete();
    expect(scenario.balancer.labels['hcloud-warden/origin']).toBe('retained');
  });

  test.each([
    [{ types: ['lb11'] }, {}, { type: 'lb21', 'hcloud-warden/defaulted': 'load-balancer.hetzner.cloud/type' }],
    [{ retain: false }, {}, { [RETAIN]: 'true', [PROTECT]: 'true' }],
    [{ retain: false }, {}, { [RETAIN]: 'maybe' }],
    [{ public: false }, PRIVATE, { 'disable-public-network': 'false' }],
    [{ public: false }, PRIVATE, { 'disable-public-network': 'false', 'use-private-ip': 'false' }],
    [{ certificates: ['team-*'] }, https('team-a'), { 'hcloud-warden/port.80.http-certificates': '92' }],
    [
      { certificates: ['team-*'] },
      https('team-a'),
      { 'hcloud-warden/port.80.certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example.com' },
    ],
  ])('under %j, with %j, is refused only the change %j', (limits, before, change) => {
    const scenario = limited(running(before, PROJECT()), limits);
    scenario.options.nodes = 3;
    const { steps, reason, degraded, message } = scenario.update(change, { ports: [80, 81] });
    expect(steps).toEqual(['add-listener 81', expect.stringContaining('add-target 3')]);
    expect([reason, degraded, message]).toEqual(['Ready', true, expect.stringContaining('Rule 1 of the policy')]);
    scenario.delete();
    expect(scenario.project.balancers).toEqual([]);
  });

  test('has a listener wait whose only certificate is refused', () => {
    const scenario = limited(running({}, PROJECT()), { certificates: [] });
    const change = { 'hcloud-warden/port.443.protocol': 'https', 'http-certificates': 'bank' };
    expect(scenario.update(change, { ports: [80, 443] })).toMatchObject({ steps: [], reason: 'RefusedByPolicy' });
  });

  test('cannot take back what it has given up', () => {
    const scenario = limited(running({ type: 'lb21', [RETAIN]: 'true' }), { types: ['lb11'], retain: false });
    expect(scenario.update({ type: 'lb11', [RETAIN]: 'false' }).steps).toEqual(['update-balancer', 'change-type lb11']);
    expect(scenario.update({ type: 'lb21', [RETAIN]: 'true' }).steps).toEqual([]);
  });

  test.each([
    ['is being deleted', DELETED],
    ['stops being a LoadBalancer', { spec: { type: 'ClusterIP' } }],
    ['is deleted with the ignore label', { ...DELETED, ...IGNORED }],
  ])('cannot retain its balancer in the moment that it %s', (_, fields) => {
    const scenario = limited(running(), { retain: false });
    expect(scenario.update({ [RETAIN]: 'true', [PROTECT]: 'true' }, fields).steps).toEqual(['delete-balancer']);
  });

  test.each([IGNORED, { spec: { loadBalancerClass: 'other' } }])('cannot take its balancer away with %j', (fields) => {
    const scenario = limited(running(), { maxBalancers: 1 });
    expect(scenario.update({}, fields)).toMatchObject({ steps: [], message: expect.stringContaining('despite') });
    scenario.options.ignoredNamespaces = ['shop'];
    expect(scenario.reconcile()).toMatchObject({ released: true });
  });

  test('in a namespace with no limits is released by the ignore label', () => {
    expect(limited(running(), {}).update({}, IGNORED)).toMatchObject({ released: true });
  });
});

describe('maxBalancers', () => {
  const two = () => limited(empty(), { maxBalancers: 2 });
  const create = (scenario, name, annotations = {}, fields = {}) =>
    scenario.create(name, { name, ...annotations }, fields).reason;

  test('counts retained balancers and orphans, but no other namespace, and lets one be reclaimed', () => {
    const scenario = two();
    create(scenario, 'elsewhere', {}, { namespace: 'other' });
    create(scenario, 'kept', { [RETAIN]: 'true' });
    scenario.delete('kept');
    create(scenario, 'lost');
    scenario.forceDelete('lost');
    expect(reviewNew(scenario, 'third', { name: 'third' })[0].text).toContain('one beside "kept", "lost"');
    expect(create(scenario, 'third')).toBe('RefusedByPolicy');
    expect(create(scenario, 'again', { name: 'kept' })).toBe('Ready');
  });

  test('counts earlier Services that have yet to get theirs, unless those are refused', () => {
    const scenario = limited(empty(), { maxBalancers: 2, types: ['lb11'] });
    scenario.services = [service('a', { name: 'a', type: 'lb21' }), service('b', { name: 'b' })];
    expect(reviewNew(scenario, 'c', { name: 'c' })).toEqual([]);
    scenario.services.push(service('c', { name: 'c' }), service('d', { name: 'd' }));
    expect(reviewNew(scenario, '0', { name: '0' })).toMatchObject([{ code: 'error refused-by-policy' }]);
    expect([...'abcd'].filter((name) => scenario.plan(name).steps.includes('create-balancer'))).toEqual(['b', 'c']);
  });

  test("counts a create that Hetzner has not answered, whatever its Service's age and status say", () => {
    const scenario = limited(empty(), { maxBalancers: 1 });
    const status = { conditions: [{ type: 'LoadBalancerReady', reason: 'InvalidService' }] };
    scenario.services = [service('late', { name: 'late' }, { status })];
    scenario.records['create.late'] = JSON.stringify({ version: 1, unanswered: 1 });
    expect(create(scenario, 'early')).toBe('RefusedByPolicy');
  });

  test('does not count a guest, which inherits no balancer that its namespace has no room for', () => {
    const scenario = empty();
    withPolicy(scenario, { rules: [{ namespaces: ['guests'], maxBalancers: 0 }, { maxBalancers: 1 }] });
    scenario.create('web', SHARED);
    expect(scenario.create('guest', {}, { namespace: 'guests', ports: [81] }).reason).toBe('Ready');
    scenario.delete('web');
    scenario.options.nodes = 3;
    expect(scenario.reconcile('guest')).toMatchObject({ reason: 'Ready', steps: ['add-target 3 private'] });
    expect(create(scenario, 'next')).toBe('RefusedByPolicy');
    scenario.update({ [RETAIN]: 'false' }, DELETED, 'guest');
    expect(scenario.project.balancers).toEqual([]);
  });
});

describe('a guest', () => {
  const join = (scenario, annotations = {}) => scenario.create('guest', annotations, { ports: [81] });

  test('is bound by public and certificates only', () => {
    const under = (limits) => limited(running({ ...SHARED, type: 'lb21', ...https('bank') }, PROJECT()), limits);
    expect(join(under({ types: ['lb11'], locations: ['nbg1'], maxBalancers: 1 })).reason).toBe('Ready');
    expect(join(under({ public: false }))).toMatchObject({ reason: 'RefusedByPolicy', steps: [] });
    expect(join(under({ certificates: [] }), https('bank'))).toMatchObject({ reason: 'RefusedByPolicy', steps: [] });
  });

  test('that inherits the balancer gets no more than it has', () => {
    const scenario = running(SHARED);
    join(scenario);
    limited(scenario, { types: ['lb11'], retain: false }).delete('web');
    scenario.update({ type: 'lb21', [RETAIN]: 'true' }, {}, 'guest');
    expect(scenario.balancer).toMatchObject({
      load_balancer_type: { name: 'lb11' },
      labels: { 'hcloud-ccm/service-uid': 'guest' },
    });
  });
});

describe('deny', () => {
  const RANGES = { spec: { ...WARDEN_CLASS.spec, loadBalancerSourceRanges: ['192.0.2.0/24'] } };
  const ACCEPTS = { 'hcloud-warden/accept': 'no-effect,open-to-all' };
  const codesOf = (findings) => findings.map(({ code }) => code);

  test('refuses a new Service whatever it accepts, and source ranges without the other ignored fields', () => {
    const scenario = withPolicy(empty(), { deny: ['open-to-all'] });
    expect(codesOf(scenario.review(service('web', ACCEPTS, RANGES)))).toEqual(['error open-to-all']);
    const withAddress = service('web', {}, { spec: { loadBalancerIP: '192.0.2.1' } });
    expect(codesOf(scenario.review(withAddress))).toEqual(['warning no-effect']);
    expect(scenario.create('web', ACCEPTS, RANGES)).toMatchObject({ reason: 'RefusedByPolicy', steps: [] });
  });

  test('leaves a running Service that has the warning free to change', () => {
    const fields = { spec: { loadBalancerIP: '192.0.2.1' } };
    const scenario = withPolicy(running({}, { fields }), { deny: ['no-effect'] });
    expect(codesOf(scenario.review(service('web', {}, { ...fields, ports: [80, 81] })))).toEqual(['warning no-effect']);
    expect(scenario.update({}, { ports: [80, 81] })).toMatchObject({ reason: 'Ready', steps: ['add-listener 81'] });
  });

  test('refuses a new Service that has the warning', () => {
    const created = withPolicy(empty(), { deny: ['no-effect'] }).create('web', ACCEPTS, {
      spec: { loadBalancerIP: '192.0.2.1' },
    });
    expect(created).toMatchObject({ reason: 'RefusedByPolicy', steps: [] });
  });
});
