import { describe, expect, test } from 'vitest';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { rejectionKey } from '../../../../src/core/plan/steps/table.ts';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { checkRestoredDefaults } from '../../../../src/core/validation/removed-keys.ts';
import { manifest, report } from '../../commands/lint/command.ts';
import { deleteInConsole, MAIL, shared } from '../ownership/accident-rig.ts';
import { CONSENT, running, Scenario, terraformBalancer } from '../plan/scenario.ts';
import { balancer, heldBy, LB21, listener, server, service, target, UNTAKEN } from '../plan/snapshot.ts';
import { HEALTHY, setVerdicts, UNHEALTHY } from '../plan/verdicts.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const BETA = 'service.beta.kubernetes.io/';
const PRIVATE = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const OPEN = { 'disable-public-network': 'false' };
const STAGING = 'http-managed-certificate-acme-staging';
const ACCEPT = { 'hcloud-warden/accept': 'open-to-all' };
const RANGES = { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } };
const NETWORK = () => ({ network: true });

const codesOf = (findings) => findings.map(({ code }) => code);
const errorsOf = (findings) => codesOf(findings).filter((code) => code.startsWith('error'));
const written = (annotations, fields = {}) => service('web', annotations, { ...UNTAKEN, ...fields });
const isPublic = (scenario) => scenario.balancer.public_net.enabled;

// biome-ignore format: one case to a row
const RESTRICTED = [
  [{}, RANGES],
  [{}, { spec: { loadBalancerIP: '10.0.0.9' } }],
  [{ [`${BETA}load-balancer-source-ranges`]: '192.0.2.0/24' }, {}],
  [{ [`${BETA}azure-allowed-ip-ranges`]: '192.0.2.0/24' }, {}],
  [{ [`${BETA}azure-load-balancer-internal`]: 'true', [`${BETA}aws-load-balancer-internal`]: '0.0.0.0/0' }, {}],
  [{ [`${BETA}aws-load-balancer-scheme`]: 'internal' }, {}],
  [{ 'networking.gke.io/load-balancer-type': 'Internal' }, {}],
  [{ [`${BETA}openstack-internal-load-balancer`]: 'true' }, {}],
  [{ [`${BETA}alibaba-cloud-loadbalancer-address-type`]: 'intranet' }, {}],
  [{ 'disable-public-netwrok': 'true' }, {}],
  [{ disablePublicNetwork: 'true' }, {}],
  [{ 'disable-public-interface': 'true' }, {}],
  [{ internal: 'true' }, {}],
  [{ 'private-network-only': 'true' }, {}],
  [{ 'lb.cloud.example/internal-lb': 'true' }, {}],
  [{ 'public-network': 'false' }, {}],
  [{ 'loadbalancer.hetzner.cloud/disable-public-network': 'true' }, {}],
  [{ 'hetzner.cloud/disable-public-network': 'true' }, {}],
  [{ 'hcloud-warden/disable-public-network': 'true' }, {}],
  [{ 'hcloud-warden/port.80.disable-public-network': 'true' }, {}],
];

describe.each(RESTRICTED)('a Service with %j and %j', (annotations, fields) => {
  const empty = () => new Scenario([], [], NETWORK());

  test('is denied, and gets no balancer if it passes admission', () => {
    expect(errorsOf(empty().review(written(annotations, fields)))).toEqual(['error open-to-all']);
    const message = expect.stringMatching(/disable-public-network: "true".*hcloud-warden\/accept: "open-to-all"/);
    expect(empty().create('web', annotations, fields)).toMatchObject({ steps: [], reason: 'InvalidService', message });
  });

  test('is cured by either fix, and by no other code', () => {
    for (const fix of [PRIVATE, ACCEPT]) {
      expect(errorsOf(empty().review(written({ ...annotations, ...fix }, fields)))).toEqual([]);
      expect(empty().create('web', { ...annotations, ...fix }, fields)).toMatchObject({ ready: true, degraded: false });
    }
    const others = { ...annotations, 'hcloud-warden/accept': 'no-effect,unknown-annotation' };
    expect(errorsOf(empty().review(written(others, fields)))).toEqual(['error open-to-all']);
  });
});

test.each([
  [{ 'disable-public-netwrok': 'false' }],
  [{ 'disable-private-network': 'true' }],
  [{ 'disable-public-ipv6': 'true' }],
  [{ 'http-redirect-https': 'true' }],
])('the unknown key %j stays a warning', (annotations) => {
  expect(codesOf(new Scenario([]).review(written(annotations)))).toEqual(['warning unknown-annotation']);
});

test('the word "internal" in the domain of a key asks for nothing', () => {
  expect(new Scenario([]).review(written({ 'loadbalancer.internal.example.com/owner': 'team' }))).toEqual([]);
});

test('without private targets, the fix names all that a private balancer needs', () => {
  expect(new Scenario([]).review(written({}, RANGES))[0].text).toMatch(/use-private-ip: "true".*private network/);
});

test('lint gives the same verdict, for a guest too', async () => {
  const codes = async (input) => {
    const { findings } = await report(['-'], { input });
    return findings.filter(({ severity }) => severity === 'error').map(({ code }) => code);
  };
  const ranges = '  loadBalancerSourceRanges: [192.0.2.0/24]\n';
  expect(await codes(manifest() + ranges)).toEqual(['open-to-all']);
  expect(await codes(manifest('hcloud-warden/accept: open-to-all') + ranges)).toEqual([]);
  expect(await codes(`service:\n  annotations:\n    ${KEY}disable-public-netwrok: "true"\n`)).toEqual(['open-to-all']);

  const guest = manifest().replace('name: web', 'name: guest').replace('port: 80', 'port: 25') + ranges;
  const holder = (...lines) => `${manifest('hcloud-warden/share-with: "*"', ...lines)}---\n`;
  expect(await codes(holder() + guest)).toEqual(['open-to-all']);
  const closed = holder(`${KEY}disable-public-network: "true"`, `${KEY}use-private-ip: "true"`);
  expect(await codes(closed + guest)).toEqual([]);
});

describe('a public Service that had source ranges before they were denied', () => {
  function exposed() {
    const scenario = running({}, NETWORK());
    scenario.edit('web', {}, RANGES);
    return scenario;
  }

  test('goes on serving, says so, and takes every unrelated change', () => {
    const scenario = exposed();
    const message = expect.stringContaining('open to the whole internet');
    expect(scenario.reconcile()).toMatchObject({ steps: [], ready: true, degraded: true, message });
    const change = { 'uses-proxyprotocol': 'true' };
    const changed = withAnnotations(scenario.service(), service('web', change).metadata.annotations);
    expect(codesOf(scenario.review(changed))).toEqual(['warning change-drops-requests', 'warning open-to-all']);
    scenario.options.nodes = 3;
    expect(scenario.update(change).steps).toEqual(['update-listener 80', 'add-target 3 private']);
  });

  test('gets no further port, whether or not admission sees it', () => {
    const scenario = exposed();
    expect(errorsOf(scenario.review(service('web', {}, { ...RANGES, ports: [80, 81] })))).toEqual([
      'error open-to-all',
    ]);
    expect(scenario.update({}, { ports: [80, 81] })).toMatchObject({ steps: [], reason: 'NoListeners' });
    expect(scenario.update(ACCEPT).steps).toEqual(['add-listener 81']);
  });

  test('can give up one of two keys that have no effect, and cannot add one', () => {
    const [aws, azure] = ['aws', 'azure'].map((cloud) => ({ [`${BETA}${cloud}-load-balancer-internal`]: 'true' }));
    const scenario = running({}, NETWORK());
    scenario.edit('web', { ...aws, ...azure });
    expect(errorsOf(scenario.review(service('web', azure)))).toEqual([]);
    expect(errorsOf(exposed().review(service('web', azure, RANGES)))).toEqual(['error open-to-all']);
  });

  test('gives up no listener for a new certificate, since it would not get it back', () => {
    const managed = {
      protocol: 'https',
      'certificate-type': 'managed',
      'http-managed-certificate-domains': 'a.example',
    };
    const scenario = running({ ...managed, [STAGING]: 'true' }, { fields: { ports: [443] } });
    scenario.project.setIssuance('completed');
    scenario.reconcile();
    scenario.edit('web', { [STAGING]: undefined }, RANGES);
    const order = scenario.plan().plan.steps.find(({ kind }) => kind === 'create-certificate');
    const history = { rejections: new Map([[rejectionKey(order), 'exists (uniqueness_error)']]) };
    expect(scenario.plan('web', history)).toMatchObject({ steps: [], ready: true, degraded: true });
  });

  test('is not opened again after its balancer was deleted, and loses the addresses that are no longer its own', () => {
    const scenario = exposed();
    deleteInConsole(scenario);
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'InvalidService', ingress: [] });
    expect(scenario.update(ACCEPT).steps).toEqual(['create-balancer']);
  });

  test('is kept as it is at a hand-over', () => {
    const made = balancer({ labels: { 'hcloud-ccm/service-uid': 'web' } });
    const scenario = new Scenario([], [made], { manage: 'all' });
    expect(scenario.create('web', {}, RANGES)).toMatchObject({ ready: true, degraded: true });
    expect(scenario.ports).toEqual([80]);
  });
});

describe('a private Service', () => {
  const DROPPED = { 'disable-public-network': undefined, 'use-private-ip': undefined };

  test('gets its keys back from admission when an update drops them, with a warning', () => {
    const scenario = running(PRIVATE, NETWORK());
    const [before, after] = [scenario.service(), service('web')];
    const validator = clusterValidator(scenario.snapshot());
    const restored = validator.defaultsOfUpdate(before, after);
    expect(restored).toMatchObject({ [`${KEY}disable-public-network`]: 'true', [`${KEY}use-private-ip`]: 'true' });
    expect(checkRestoredDefaults(before, after, restored)).toMatchObject([{ key: `${KEY}disable-public-network` }]);
    expect(scenario.review(withAnnotations(after, restored))).toEqual([]);
    expect(validator.defaultsOfUpdate(before, service('web', OPEN))).not.toHaveProperty(`${KEY}disable-public-network`);
  });

  test('keeps a restored key when it then adopts a public balancer', () => {
    const restored = { ...PRIVATE, 'hcloud-warden/defaulted': `${KEY}disable-public-network` };
    const scenario = new Scenario([], [terraformBalancer({ labels: {}, services: [], targets: [] })], NETWORK());
    scenario.create('web', restored);
    expect(isPublic(scenario)).toBe(false);
  });

  test.each([{}, RANGES])('with %j stays private without admission, also when its balancer is replaced', (fields) => {
    const scenario = running(PRIVATE, { ...NETWORK(), fields });
    expect(scenario.update(DROPPED).steps).toEqual([]);
    deleteInConsole(scenario);
    expect(scenario.reconcile().steps).toEqual(['create-balancer']);
    expect(isPublic(scenario)).toBe(false);
  });

  test('with source ranges is not opened by "false" alone', () => {
    const scenario = running(PRIVATE, { ...NETWORK(), fields: RANGES });
    expect(errorsOf(scenario.review(service('web', { ...PRIVATE, ...OPEN }, RANGES)))).toEqual(['error open-to-all']);
    expect(scenario.update(OPEN)).toMatchObject({ steps: [], degraded: true });
    expect(scenario.update(ACCEPT).steps).toEqual(['change-public-interface on']);
  });

  test('is warned of Nodes that have a public address and no firewall', () => {
    const withFirewalls = (id, firewalls) => server(id, { public_net: { ...server(id).public_net, firewalls } });
    const review = (annotations, firewalls) =>
      new Scenario([], [], {
        ...NETWORK(),
        servers: [withFirewalls(1, [{ id: 9 }]), withFirewalls(2, firewalls)],
      }).review(written(annotations));
    expect(review(PRIVATE, [])).toMatchObject([
      { code: 'warning node-port-open', text: expect.stringContaining('of n2.') },
    ]);
    expect([review(PRIVATE, [{ id: 9 }]), review(PRIVATE, undefined), review({}, [])]).toEqual([[], [], []]);
  });
});

describe('a live Service that turns private', () => {
  const CLOSED = { 'disable-public-network': 'true' };

  test('publishes its private address in spite of the default', () => {
    const scenario = running({}, NETWORK());
    expect(
      codesOf(scenario.review(withAnnotations(scenario.service(), { [`${KEY}disable-public-network`]: 'true' }))),
    ).toEqual([]);
    expect(scenario.update(CLOSED).ingress).toEqual([{ ip: '10.0.0.2', ipMode: 'Proxy' }]);
    expect(scenario.update(OPEN).ingress.map(({ ip }) => ip)).not.toContain('10.0.0.2');
  });

  test('is closed at once while a changed check awaits its verdict', () => {
    const scenario = setVerdicts(running({}, NETWORK()), HEALTHY).startClock();
    expect(scenario.update({ 'health-check-port': '9' }).plan.recheck).toEqual(['balancers']);
    expect(scenario.update(CLOSED).steps).toEqual(['change-public-interface off']);
  });

  test('says that it is still public while its last target is tried on the private address', () => {
    const scenario = setVerdicts(
      running({ 'use-private-ip': 'false' }, { ...NETWORK(), nodes: 1 }),
      HEALTHY,
    ).startClock();
    expect(scenario.update(PRIVATE)).toMatchObject({
      reason: 'StillPublic',
      message: expect.stringContaining('health check'),
    });
    setVerdicts(scenario, HEALTHY).after(999).reconcile();
    expect(isPublic(scenario)).toBe(false);
  });

  test('gets a new port only once it is closed', () => {
    expect(running({}, NETWORK()).update(CLOSED, { ports: [80, 5432] }).steps).toEqual([
      'change-public-interface off',
      'add-listener 5432',
    ]);
  });

  test.each([[[]], [[listener(80)]]])(
    "gets no listener on an adopted balancer that its owner's targets keep public (%#)",
    (services) => {
      const found = terraformBalancer({ services: services.map((each) => ({ ...each, destination_port: 8080 })) });
      const scenario = new Scenario([], [found], NETWORK());
      const message = expect.stringMatching(/does not add the tcp listener 80/);
      expect(scenario.create('web', PRIVATE)).toMatchObject({ reason: 'StillPublic', message });
      expect(scenario.balancer.services).toEqual(found.services);
    },
  );
});

describe('on a shared balancer', () => {
  const guest = (annotations, fields = {}) => service('smtp', annotations, { ...MAIL, ...UNTAKEN, ...fields });

  test.each([
    [{}, RANGES],
    [{ 'disable-public-network': 'true' }, {}],
  ])('a guest with %j and %j joins no public one, and keeps a private one closed', (annotations, fields) => {
    const open = running({ 'hcloud-warden/share-with': 'mail' }, NETWORK());
    expect(errorsOf(open.review(guest(annotations, fields)))).toEqual(['error open-to-all']);
    expect(open.create('smtp', annotations, { ...MAIL, ...fields }).steps).toEqual([]);

    const closed = shared(PRIVATE, NETWORK());
    closed.update(annotations, fields, 'smtp');
    const opened = withAnnotations(closed.service(), { [`${KEY}disable-public-network`]: 'false' });
    expect(closed.review(opened)).toMatchObject([
      { code: 'error open-to-all', text: expect.stringContaining('mail/smtp') },
    ]);
    expect(closed.update(OPEN)).toMatchObject({ steps: [], ready: true, degraded: true });
    closed.update(ACCEPT, {}, 'smtp');
    expect(closed.reconcile().steps).toEqual(['change-public-interface on']);
  });

  test('a guest that leaves a private one for another name stays private', () => {
    const scenario = shared(PRIVATE, NETWORK());
    const before = scenario.service('smtp');
    const kept = (after) => clusterValidator(scenario.snapshot()).defaultsOfUpdate(before, after);
    expect(kept(withAnnotations(before, { [`${KEY}name`]: 'own' }))).toMatchObject({
      [`${KEY}disable-public-network`]: 'true',
      [`${KEY}use-private-ip`]: 'true',
    });
    expect(kept(before)).toEqual({});

    scenario.edit('smtp', { name: 'own' });
    expect(scenario.reconcile('smtp', { rounds: 3 }).ready).toBe(true);
    expect(scenario.project.balancers.map(({ public_net }) => public_net.enabled)).toEqual([false, false]);
  });

  test('a guest that states the key inherits a private one', () => {
    const scenario = shared(PRIVATE, NETWORK());
    scenario.update({ 'disable-public-network': 'true' }, {}, 'smtp');
    scenario.delete('web');
    expect(scenario.reconcile('smtp', { rounds: 3 }).ready).toBe(true);
  });
});

test('a Service that adopted a balancer with listeners before consent was needed keeps it, and cannot resize it', () => {
  const scenario = running({}, { balancers: [terraformBalancer()] });
  scenario.project.edit({ labels: heldBy('web', 'adopted') });
  const message = expect.stringContaining('hcloud-warden/adopt=shop');
  expect(scenario.reconcile()).toMatchObject({ steps: [], ready: true, degraded: true, message });
  expect(errorsOf(scenario.review(service('web', {}, { ports: [80, 81] })))).toEqual([]);
  expect(scenario.update({ type: 'lb21' }, { ports: [80, 81] }).steps).toEqual(['record-adoption', 'add-listener 81']);
  scenario.project.edit({ labels: { ...scenario.balancer.labels, ...CONSENT } });
  expect(scenario.reconcile()).toMatchObject({
    steps: ['record-adoption', `change-type ${LB21.name}`],
    degraded: false,
  });
});

test('a Service that reclaims such a balancer comes back, and cannot resize it either', () => {
  const scenario = running({}, { balancers: [terraformBalancer()] });
  scenario.project.edit({ labels: heldBy('web', 'adopted') });
  scenario.reconcile();
  scenario.forceDelete('web');
  const findings = codesOf(scenario.review(service('new', { type: 'lb21' }, UNTAKEN)));
  expect(findings).toContain('warning adoption-needs-consent');
  expect(scenario.create('new', { type: 'lb21' }).ready).toBe(true);
  expect(scenario.balancer.load_balancer_type.name).toBe('lb11');
});

test.each(['off', 'on'])("with HCCM %s, the fix for id does not lead to another owner's listeners", (hccm) => {
  const remedyFor = (fields) => {
    const api = terraformBalancer({ id: 7, name: 'api', labels: {}, targets: [target(1)], ...fields });
    return new Scenario([], [api], { hccm }).review(written({ id: '7' }))[0].text;
  };
  expect(remedyFor({})).toMatch(/has listeners of its own.*a balancer of its own/);
  expect(remedyFor({})).not.toContain('"api"');
  expect(remedyFor({ services: [] })).toContain('name: "api"');
});

test('no balancer is bought in a network zone that has no Node', () => {
  const ASH = { id: 4, name: 'ash', network_zone: 'us-east' };
  const scenario = new Scenario([], [], { servers: [1, 2].map((id) => server(id, { location: ASH })) });
  expect(scenario.review(written())).toMatchObject([
    { code: 'error location-unreachable', text: expect.stringContaining('location: "ash"') },
  ]);
  expect(scenario.create('web').steps).toEqual([]);
  scenario.options.servers[1] = server(2);
  expect(scenario.reconcile().ready).toBe(true);
});

test('a Service with no pod turns private although the trial of its check stays open', () => {
  const options = { ...NETWORK(), endpoints: [] };
  const scenario = setVerdicts(running({ 'use-private-ip': 'false' }, options), UNHEALTHY).startClock();
  scenario.update({ ...PRIVATE, 'health-check-port': '9' });
  scenario.after(80).reconcile('web', { rounds: 2 });
  expect(isPublic(scenario)).toBe(false);
});
