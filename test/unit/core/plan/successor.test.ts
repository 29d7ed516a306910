import { describe, expect, test } from 'vitest';
import { parseTenantPolicy } from '../../../../src/cli/config/policy-file.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { running as runningWith, Scenario, terraformBalancer } from './scenario.ts';
import { balancer, createdAt, DELETED, heldBy, IGNORED, listener, service, UNTAKEN } from './snapshot.ts';

const REPLACES = { 'hcloud-warden/replaces': 'shop/web' };
const SHARE_WITH = 'hcloud-warden/share-with';
const HCCM = 'hcloud-ccm/service-uid';
const MANAGED = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' };
const PROTOCOL_443 = 'hcloud-warden/port.443.protocol';
const running = (annotations = {}, options = {}) => runningWith(annotations, { endpoints: [], ...options });
const on = (port, more = {}) => ({ ports: [{ port, nodePort: 31_000 + port }], ...createdAt(2), ...more });
const destinations = ({ balancer }) => balancer.services.map(({ destination_port }) => destination_port);
const reviewNext = (scenario, annotations = {}, fields = {}, name = 'next') =>
  scenario.review(service(name, { ...REPLACES, ...annotations }, { ...UNTAKEN, ...on(80), ...fields }));
const codesOf = (findings) => findings.map(({ code }) => code);

/** Deletes "web", and lets each Service do its part. Gives the steps of the successor. */
function move(scenario, leaves = DELETED) {
  scenario.edit('web', {}, leaves);
  scenario.applyFirst(Infinity);
  const { steps } = scenario.reconcile('next', { rounds: 2 });
  scenario.reconcile('web');
  return steps;
}

describe('a successor', () => {
  test('buys nothing, publishes nothing and holds no deploy up while it waits', () => {
    const scenario = running();
    expect(reviewNext(scenario, {}, on(443))).toMatchObject([
      { code: 'warning waits-to-replace', text: expect.stringContaining('Port 80 then closes') },
    ]);
    expect(scenario.create('next', REPLACES, on(80))).toMatchObject({
      steps: ['take-service'],
      conditions: [{ reason: 'WaitingToReplace' }],
      ingress: undefined,
    });
    scenario.delete('next');
    expect([scenario.service('next'), destinations(scenario)]).toEqual([undefined, [30_080]]);
  });

  test('keeps the holder until its listeners are updated, and then goes with its balancer', () => {
    const scenario = running();
    scenario.create('next', REPLACES, on(80));
    expect(scenario.delete()).toMatchObject({ steps: ['update-balancer'], reason: 'MovingLoadBalancer' });
    expect(scenario.reconcile('next')).toMatchObject({ steps: ['update-listener 80'], ready: true });
    expect(scenario.reconcile('web')).toMatchObject({ steps: [], kind: 'finalize' });
    expect(scenario.delete('next').steps).toEqual(['delete-balancer']);
  });

  test('takes over from a holder that stops being a LoadBalancer', () => {
    const scenario = running();
    scenario.create('next', REPLACES, on(80));
    expect(move(scenario, { ports: [], spec: { type: 'ClusterIP' } })).toEqual(['update-listener 80']);
  });

  test('does not buy the balancer when both are created together, whichever is older', () => {
    const scenario = new Scenario([service('next', REPLACES), service('web', {}, createdAt(1))]);
    expect([scenario.reconcile('next').reason, scenario.reconcile('web').reason]).toEqual([
      'WaitingToReplace',
      'Ready',
    ]);
  });

  test("keeps the holder's retention, protection, type, algorithm and public targets", () => {
    const settings = { type: 'lb21', 'algorithm-type': 'least_connections', 'use-private-ip': 'false' };
    const scenario = running(
      { ...settings, 'hcloud-warden/retain': 'true', 'hcloud-warden/protect': 'true' },
      { network: true },
    );
    scenario.create('next', REPLACES, on(80));
    expect(move(scenario)).toEqual(['update-listener 80']);
    scenario.update({ 'hcloud-warden/protect': 'false' }, {}, 'next');
    scenario.delete('next');
    expect(scenario.balancer.labels).toMatchObject({ 'hcloud-warden/origin': 'retained' });
  });

  test('keeps a private balancer private', () => {
    const scenario = running({ 'disable-public-network': 'true' }, { network: true });
    scenario.create('next', REPLACES, on(80));
    expect([move(scenario), scenario.balancer.public_net.enabled]).toEqual([['update-listener 80'], false]);
  });

  test('takes the managed certificate that HCCM ordered, also if the holder goes before it is handed over', () => {
    const status = { issuance: 'completed', renewal: 'scheduled', error: null };
    const ordered = {
      id: 5,
      name: 'ccm',
      type: 'managed',
      labels: { [HCCM]: 'web' },
      domain_names: ['a.example'],
      status,
    };
    const https = { ...listener(443), protocol: 'https', http: { certificates: [5] } };
    const scenario = new Scenario(
      [service('web', MANAGED, { ports: [443], finalizers: ['service.kubernetes.io/load-balancer-cleanup'] })],
      [balancer({ labels: { [HCCM]: 'web' }, services: [https] })],
      { manage: 'all', certificates: [ordered], endpoints: [] },
    );
    scenario.create('next', { ...REPLACES, ...MANAGED }, on(443));
    move(scenario);
    expect(scenario.balancer).toMatchObject({
      labels: heldBy('next'),
      services: [{ destination_port: 31_443, http: { certificates: [5] } }],
    });
    expect(scenario.project.certificates).toMatchObject([{ id: 5, labels: { 'hcloud-warden/service-uid': 'next' } }]);
    expect(scenario.service('web')).toBeUndefined();
  });

  test.each([
    ['the same pods', 'web', [80], true],
    ['the same pods, on one of two ports', 'web', [80, 443], true],
    ['other pods', 'next', [80], false],
  ])(
    "with %s gets, or goes without, the PROXY header that HCCM's settings gave the holder",
    (_, app, ports, isSent) => {
      const finalizers = ['service.kubernetes.io/load-balancer-cleanup'];
      const scenario = new Scenario(
        [service('web', {}, { finalizers, ports, spec: { selector: { app: 'web' } } })],
        [
          balancer({
            labels: { [HCCM]: 'web' },
            services: ports.map((port) => ({ ...listener(port), proxyprotocol: port === 80 })),
          }),
        ],
        { manage: 'all', endpoints: [] },
      );
      scenario.reconcile();
      scenario.create('next', REPLACES, on(80, { spec: { selector: { app } } }));
      move(scenario);
      expect(scenario.balancer.services).toMatchObject([{ destination_port: 31_080, proxyprotocol: isSent }]);
    },
  );

  test('that is a guest is cleaned up as one, and one that lacks targets holds no deploy up', () => {
    const scenario = running({ [SHARE_WITH]: 'shop', 'hcloud-warden/targets': 'endpoints' });
    expect(scenario.create('next', {}, on(8080)).conditions).toMatchObject([{ reason: 'NoTargets' }]);
    scenario.update(REPLACES, {}, 'next');
    expect([scenario.delete('next').kind, scenario.ports]).toEqual(['finalize', [80]]);
  });

  test('undoes an adoption that it has taken over', () => {
    const scenario = running({}, { balancers: [terraformBalancer()] });
    scenario.create('next', REPLACES, on(80));
    expect(move(scenario)).toEqual(expect.arrayContaining(['update-listener 80']));
    scenario.delete('next');
    expect([scenario.project.balancers, scenario.adoptions.size]).toEqual([[terraformBalancer()], 0]);
  });

  test('comes before an older guest, and may have been a guest itself', () => {
    const scenario = running({ [SHARE_WITH]: 'shop' });
    scenario.create('smtp', {}, { ports: [25], ...createdAt(1) });
    expect(scenario.create('next', {}, on(8080)).ready).toBe(true);
    expect(scenario.update(REPLACES, {}, 'next').ready).toBe(true);
    move(scenario);
    expect([scenario.ports, scenario.reconcile('smtp').ready]).toEqual([[25, 8080], true]);
    expect(scenario.balancer.labels).toMatchObject(heldBy('next'));
  });

  test("with no name gets that of the holder's balancer, and so does the old Service when it comes back", () => {
    const scenario = running({}, { nameTemplate: 'k8s-{name}' });
    const nameOf = (written) => {
      const unnamed = withAnnotations(written, { 'load-balancer.hetzner.cloud/name': null });
      return clusterValidator(scenario.snapshot()).defaults(unnamed)['load-balancer.hetzner.cloud/name'];
    };
    expect(nameOf(service('next', REPLACES, UNTAKEN))).toBe('web');
    scenario.create('next', REPLACES, on(80));
    move(scenario);
    expect(nameOf(service('web', {}, UNTAKEN))).toBe('web');
    expect(nameOf(service('other', { 'hcloud-warden/replaces': 'gone' }, UNTAKEN))).toBe('k8s-gone');
  });

  test('cannot steer the default name of a Service in another namespace', () => {
    const scenario = running({ 'hcloud-warden/replaces': 'edge/api' }, { nameTemplate: 'k8s-{name}' });
    const unnamed = service('api', {}, { ...UNTAKEN, namespace: 'edge', annotations: {} });
    expect(clusterValidator(scenario.snapshot()).defaults(unnamed)).toMatchObject({
      'load-balancer.hetzner.cloud/name': 'k8s-api',
    });
  });
});

describe('the holder keeps serving', () => {
  test.each([
    ['has no ready pod', {}, { web: ['n1'], next: [] }, {}],
    ['can take it', { 'uses-proxyprotocol': 'yes' }, { web: ['n1'], next: ['n1'] }, {}],
    ['are ready for the traffic', {}, { web: ['n1'], next: ['n1'] }, { podsQuietSeconds: 1 }],
  ])('while it waits: "%s"', (text, annotations, endpoints, history) => {
    const scenario = running({}, { endpoints });
    scenario.create('next', { ...REPLACES, ...annotations }, on(80));
    scenario.edit('web', {}, DELETED);
    const message = expect.stringContaining(text.replace('has no', 'has a'));
    expect(scenario.plan('web', history)).toMatchObject({ reason: 'MovingLoadBalancer', message });
    expect(scenario.plan('web', history).steps).toEqual(['update-balancer']);
    if (!history.podsQuietSeconds) scenario.reconcile('web');
    expect(scenario.balancer.labels).toMatchObject(heldBy('web'));
    expect(scenario.plan('next').steps).toEqual([]);
  });

  test('unless it has no pod left itself', () => {
    const scenario = running({}, { endpoints: { web: [], next: [] } });
    scenario.create('next', REPLACES, on(80));
    expect(move(scenario)).toEqual(['update-listener 80']);
  });

  test('and cleans up as usual if the successor goes too, which waits for that', () => {
    const scenario = running();
    scenario.create('next', REPLACES, on(80));
    scenario.edit('web', {}, DELETED);
    expect(scenario.delete('next').reason).toBe('MovingLoadBalancer');
    expect(scenario.reconcile('web').steps).toEqual(['delete-balancer']);
    expect(scenario.reconcile('next').kind).toBe('finalize');
  });
});

describe('a move whose successor goes', () => {
  const waiting = () => {
    const scenario = running({}, { endpoints: { web: ['n1'], next: [] } });
    scenario.create('next', REPLACES, on(80));
    return scenario;
  };

  test('leaves the holder serving, and a new successor takes over', () => {
    const scenario = waiting();
    scenario.delete();
    scenario.delete('next');
    expect(scenario.reconcile('web')).toMatchObject({ steps: [], reason: 'MoveCancelled' });
    expect([scenario.reconcile('next').kind, destinations(scenario)]).toEqual(['finalize', [30_080]]);
    scenario.options.endpoints = { web: ['n1'], next: ['n1'] };
    scenario.create('next', REPLACES, on(80, { uid: 'again' }));
    scenario.reconcile('web');
    expect(scenario.reconcile('next').steps).toEqual(['update-listener 80']);
  });

  test('gives the balancer back if it has yet to update a listener', () => {
    const endpoints = { web: ['n1'], next: ['n1'] };
    const scenario = running({}, { endpoints, fields: { ports: [80, 443] } });
    const https = Object.entries(MANAGED).map(([key, text]) => [key === 'protocol' ? PROTOCOL_443 : key, text]);
    const ports = [80, 443].map((port) => ({ port, nodePort: 31_000 + port }));
    scenario.create('next', { ...REPLACES, ...Object.fromEntries(https) }, on(80, { ports }));
    scenario.delete();
    scenario.reconcile('next', { rounds: 3 });
    expect(destinations(scenario)).toEqual([31_080, 30_443]);
    expect(scenario.delete('next').reason).toBe('MovingLoadBalancer');
    expect(scenario.reconcile('web', { rounds: 2 }).reason).toBe('MoveCancelled');
    expect([scenario.reconcile('next').kind, destinations(scenario)]).toEqual(['finalize', [30_080, 30_443]]);
    scenario.options.endpoints = { web: [] };
    expect(scenario.reconcile('web').kind).toBe('finalize');
    expect([scenario.project.balancers.length, scenario.project.certificates]).toEqual([1, []]);
  });

  test('is not one that a Service without consent can feign', () => {
    const scenario = running({}, { endpoints: { web: ['n1'] } });
    scenario.create('other', { name: 'other' }, on(80, { namespace: 'edge' }));
    scenario.edit('web', {}, { deletionTimestamp: '2026-02-01T00:00:00Z' });
    scenario.edit('other', REPLACES, { deletionTimestamp: '2026-02-01T00:05:00Z' });
    expect(scenario.reconcile('web').steps).toEqual(['delete-balancer']);
  });

  test.each([
    ['has labelled the balancer', (scenario) => scenario.delete(), '00:00:01'],
    ['could not reach Hetzner', () => {}, '00:05:00'],
  ])('keeps the balancer for the next Service, if the holder %s', (_, begin, time) => {
    const scenario = waiting();
    begin(scenario);
    scenario.edit('web', {}, { deletionTimestamp: '2026-02-01T00:00:00Z' });
    scenario.edit('next', {}, { deletionTimestamp: `2026-02-01T${time}Z` });
    scenario.options.endpoints = { web: [], next: [] };
    expect(scenario.reconcile('web').steps).toEqual(['delete-listener 80', 'update-balancer']);
    scenario.reconcile('next');
    expect(scenario.create('web', {}, { uid: 'again' }).steps).not.toContain('create-balancer');
    expect(scenario.delete().steps).toEqual(['delete-balancer']);
  });
});

describe('a private Service is not exposed', () => {
  const PRIVATE = { 'disable-public-network': 'true' };
  const PUBLIC = { 'disable-public-network': 'false' };

  test('as the successor of a public one', () => {
    const scenario = running({ 'use-private-ip': 'false' }, { network: true });
    scenario.create('next', { ...REPLACES, ...PRIVATE }, on(80));
    scenario.delete();
    const { steps } = scenario.reconcile('next', { rounds: 2 });
    expect(steps.slice(-2)).toEqual(['change-public-interface off', 'update-listener 80']);
    expect(scenario.balancer.public_net.enabled).toBe(false);
  });

  test('while its public successor waits for a certificate', () => {
    const secrets = { 'shop/tls': { kind: 'missing' } };
    const scenario = running(PRIVATE, { network: true, fields: { ports: [443] }, secrets });
    scenario.create('next', { ...REPLACES, ...PUBLIC, protocol: 'https', 'hcloud-warden/tls-secret': 'tls' }, on(443));
    scenario.delete();
    scenario.reconcile('next');
    expect([scenario.balancer.public_net.enabled, destinations(scenario)]).toEqual([false, [30_443]]);
    scenario.update({ protocol: undefined, 'hcloud-warden/tls-secret': undefined }, {}, 'next');
    expect([scenario.balancer.public_net.enabled, destinations(scenario)]).toEqual([true, [31_443]]);
  });

  test('when a rollback brings it back under a private default', () => {
    const scenario = running({}, { network: true, defaults: PRIVATE });
    scenario.create('next', { ...REPLACES, ...PUBLIC }, on(80));
    move(scenario);
    expect(scenario.balancer.public_net.enabled).toBe(true);
    scenario.create('web', {}, { uid: 'again' });
    scenario.delete('next');
    scenario.reconcile('web');
    expect([scenario.balancer.public_net.enabled, destinations(scenario)]).toEqual([false, [30_080]]);
  });
});

describe('the address survives', () => {
  test.each([
    ['the balancer was renamed', { name: 'next' }],
    ['the annotation was removed', { 'hcloud-warden/replaces': undefined }],
    ['both', { name: 'next', 'hcloud-warden/replaces': undefined }],
  ])('a rollback after %s', (_, later) => {
    const scenario = running();
    const { id } = scenario.balancer;
    scenario.create('next', REPLACES, on(80));
    move(scenario);
    scenario.update(later, {}, 'next');
    const returning = service('web', {}, { ...UNTAKEN, uid: 'again' });
    expect(codesOf(scenario.review(returning))).toEqual(['warning waits-to-replace']);
    scenario.create('web', {}, { uid: 'again' });
    scenario.delete('next');
    scenario.reconcile('web');
    expect(scenario.reconcile('next').kind).toBe('finalize');
    expect(scenario.project.balancers).toMatchObject([{ id, name: 'web', labels: heldBy('again') }]);
  });

  test("a rollback to a Service that had HCCM's name, once the annotation is removed", () => {
    const unnamed = { annotations: {} };
    const scenario = new Scenario(
      [service('web', {}, { ...unnamed, finalizers: ['service.kubernetes.io/load-balancer-cleanup'] })],
      [balancer({ name: 'a1234', labels: { [HCCM]: 'web' } })],
      { manage: 'all', endpoints: [], nameTemplate: 'k8s-{name}', defaults: { location: 'fsn1' } },
    );
    scenario.reconcile();
    scenario.create('next', REPLACES, on(80, unnamed));
    move(scenario);
    scenario.update({ 'hcloud-warden/replaces': undefined }, {}, 'next');
    expect(scenario.create('web', {}, { ...unnamed, uid: 'again' }).reason).toBe('WaitingToReplace');
    scenario.delete('next');
    expect(scenario.project.balancers).toMatchObject([{ name: 'a1234', labels: heldBy('again') }]);
  });

  test("a new name for the holder's balancer, while the successor has the old one", () => {
    const scenario = running();
    scenario.create('next', REPLACES, on(80));
    scenario.update({ name: 'other' });
    expect(scenario.delete().reason).toBe('MovingLoadBalancer');
    expect(scenario.reconcile('next').message).toContain('name: "other"');
    scenario.update({ name: 'other' }, {}, 'next');
    scenario.reconcile('web');
    expect(scenario.reconcile('next').steps).toEqual(['update-listener 80']);
  });

  test('a change of type that removes the consent too', () => {
    const scenario = running({ [SHARE_WITH]: 'edge' });
    scenario.create('next', REPLACES, on(80, { namespace: 'edge' }));
    scenario.update({ [SHARE_WITH]: undefined, name: undefined }, { ports: [], spec: { type: 'ClusterIP' } });
    expect(scenario.reconcile('next').steps).toEqual(['update-listener 80']);
  });

  test('the successor, if the holder was retained after that had come', () => {
    const scenario = running();
    scenario.create('next', REPLACES, on(80));
    scenario.update({ 'hcloud-warden/retain': 'true' });
    move(scenario);
    expect(scenario.delete('next').steps).not.toContain('delete-balancer');
  });
});

describe('admission', () => {
  const OTHER = { namespace: 'edge' };

  test('needs the consent of a holder in another namespace, which can be withdrawn', () => {
    const scenario = running();
    expect(codesOf(reviewNext(scenario, {}, OTHER))).toEqual(['error sharing-not-allowed']);
    scenario.update({ [SHARE_WITH]: 'edge' });
    expect(scenario.create('next', REPLACES, on(80, OTHER)).reason).toBe('WaitingToReplace');
    scenario.update({ [SHARE_WITH]: undefined });
    expect(scenario.reconcile('next').reason).toBe('BalancerHeld');
    expect(scenario.delete().steps).toEqual(['delete-balancer']);
  });

  test.each([{ maxBalancers: 0 }, { types: ['lb11'] }, { public: false }, { retain: false }])(
    'holds a successor in another namespace to %j, and the balancer does not pass',
    (limits) => {
      const scenario = running({ [SHARE_WITH]: 'edge', type: 'lb21', 'hcloud-warden/retain': 'true' });
      const rules = [{ namespaces: ['shop', 'edge'], ...limits }, {}];
      scenario.options.tenantPolicy = parseTenantPolicy(JSON.stringify({ rules }));
      expect(codesOf(reviewNext(scenario))).not.toContain('error refused-by-policy');
      expect(codesOf(reviewNext(scenario, {}, OTHER))).toContain('error refused-by-policy');
      expect(scenario.create('next', REPLACES, on(80, OTHER)).reason).toBe('RefusedByPolicy');
      expect(scenario.delete().reason).toBe('MovingLoadBalancer');
      expect(scenario.balancer.labels).toMatchObject({ 'hcloud-warden/service-uid': 'web' });
    },
  );

  test('denies what would cost the address or a guest', () => {
    const scenario = running({ [SHARE_WITH]: 'mail' });
    scenario.create('smtp', {}, { namespace: 'mail', ports: [25] });
    const errorsOf = (...rest) => reviewNext(scenario, ...rest).filter(({ code }) => code.startsWith('error'));
    expect(codesOf(errorsOf({ name: 'other' }))).toEqual(['error replaces-other-balancer']);
    expect(codesOf(errorsOf({ [SHARE_WITH]: 'edge' }))).toEqual(['error sharing-not-allowed']);
    expect(codesOf(errorsOf({}, on(25)))).toEqual(['error shared-port-clash']);
    expect(errorsOf({ location: 'nbg1' })).toMatchObject([
      { text: expect.stringMatching(/is lost.*docs\/guides\/moving\.md/) },
    ]);
    scenario.create('next', REPLACES, on(80));
    expect(errorsOf({}, {}, 'third')).toMatchObject([{ text: expect.stringContaining('shop/next already waits') }]);
  });

  test.each([
    ['HCCM runs', { hccm: 'on' }, {}],
    ['is ignored', {}, IGNORED],
  ])('denies replacing a Service that %s', (_, options, fields) => {
    const scenario = new Scenario(
      [service('web', {}, { ...UNTAKEN, ...fields })],
      [balancer({ labels: { [HCCM]: 'web' } })],
      options,
    );
    const findings = reviewNext(scenario, {}, { spec: { loadBalancerClass: 'hcloud-warden/load-balancer' } });
    expect(findings).toMatchObject([{ code: 'error name-held', text: expect.stringContaining('the address is lost') }]);
  });

  test('finds nothing once the old Service is gone, and lets it come back as a guest', () => {
    const scenario = running();
    scenario.create('next', { ...REPLACES, [SHARE_WITH]: 'shop' }, on(80));
    move(scenario);
    expect([scenario.review(scenario.service('next')), reviewNext(new Scenario([]))]).toEqual([[], []]);
    expect(scenario.create('web', {}, { ports: [8080], uid: 'web-again' }).ready).toBe(true);
  });
});
