import { describe, expect, test } from 'vitest';
import { validateOffline } from '../../../../src/core/review/review.ts';
import { certificateUse } from './certificate-use.ts';
import { Scenario } from './scenario.ts';
import { service, UNTAKEN, WARDEN_CLASS } from './snapshot.ts';

const KEY = 'hcloud-warden/tls-secret';
const NOW = Date.parse('2026-06-01T00:00:00Z');
const PAST = '2026-05-31T00:00:00Z';

function secret(serial, { domain = 'shop.example', issuer = 'ca', ...dates } = {}) {
  const validity = { notBefore: '2026-05-01T00:00:00Z', notAfter: '2026-07-30T00:00:00Z', ...dates };
  return {
    kind: 'valid',
    fingerprint: `${domain}/${serial}`,
    chainDigest: `${domain}/${serial}/${issuer}`,
    ...validity,
  };
}

/** An upload takes one plan, and the listener that uses it takes the next. */
class TlsScenario extends Scenario {
  constructor(secrets, options = {}) {
    super([], [], { secrets, now: NOW, ...options });
  }

  reconcile(name = 'web') {
    return super.reconcile(name, { rounds: 2 });
  }

  expose(name, annotations = {}, fields = {}) {
    const https = { 'hcloud-warden/port.443.protocol': 'https', [KEY]: 'tls' };
    return this.create(name, { name, ...https, ...annotations }, { ports: [443], ...fields });
  }

  setSecret(key, state, name = 'web') {
    this.options.secrets[key] = state;
    return this.reconcile(name);
  }

  get uploads() {
    return this.project.certificates.map(({ fingerprint }) => fingerprint);
  }

  served(name = 'web', port = 443) {
    const { services } = this.project.balancers.find((each) => each.name === name);
    const ids = services.find(({ listen_port }) => listen_port === port)?.http.certificates ?? [];
    return ids.map((id) => this.project.certificates.find((each) => each.id === id).fingerprint).sort();
  }
}

function serving(options = {}) {
  const scenario = new TlsScenario({ 'shop/tls': secret(1) }, options);
  scenario.expose('web');
  return scenario;
}

/** "web" and "copy", in two namespaces whose Secrets hold the same certificate. */
function sharing() {
  const scenario = serving();
  scenario.options.secrets['blog/tls'] = secret(1);
  scenario.expose('copy', {}, { namespace: 'blog' });
  return scenario;
}

const UNUSABLE = [
  ['absent', { kind: 'absent' }, 'TlsSecretMissing', /"tls" does not exist in the namespace shop/],
  ['invalid', { kind: 'invalid', problem: 'has no key' }, 'TlsSecretInvalid', /"tls" has no key/],
  ['forbidden', { kind: 'forbidden' }, 'TlsSecretForbidden', /Add shop to the chart's value tlsSecrets\.namespaces/],
  ['unknown', undefined, 'TlsSecretUnread', /has not been read/],
  ['expired', secret(2, { notAfter: '2026-05-31T00:00:00Z' }), 'TlsSecretInvalid', /expired at 2026-05-31/],
  ['not valid yet', secret(2, { notBefore: '2026-06-02T00:00:00Z' }), 'TlsSecretInvalid', /not valid before/],
];

describe('a certificate from a Secret', () => {
  test('is uploaded before the balancer is bought, and then served', () => {
    const scenario = new TlsScenario({ 'shop/tls': secret(1) });
    expect(scenario.expose('web')).toMatchObject({
      steps: ['take-service', 'upload-certificate', 'create-balancer', 'add-listener 443'],
      ready: true,
      degraded: false,
    });
    expect(scenario.served()).toEqual(['shop.example/1']);
  });

  test('is renewed by an upload, a swap and a deletion, in that order', () => {
    const scenario = serving();
    expect(scenario.setSecret('shop/tls', secret(2))).toMatchObject({
      steps: ['upload-certificate', 'update-listener 443', 'delete-certificate'],
      degraded: false,
    });
    expect([scenario.served(), scenario.uploads]).toEqual([['shop.example/2'], ['shop.example/2']]);
  });

  test('can be set for one port, is uploaded once for several, and adds to http-certificates', () => {
    const byHand = { id: 5, name: 'old', type: 'uploaded', labels: {}, domain_names: [], fingerprint: 'by hand' };
    const secrets = { 'shop/tls': secret(1), 'shop/admin': secret(1, { domain: 'admin.example' }) };
    const scenario = new TlsScenario(secrets, { certificates: [byHand] });
    const overrides = {
      'hcloud-warden/port.8443.tls-secret': 'admin,tls',
      'hcloud-warden/port.443.http-certificates': 'old',
    };
    scenario.expose('web', { protocol: 'https', ...overrides }, { ports: [443, 8443] });
    expect(scenario.served('web', 443)).toEqual(['by hand', 'shop.example/1']);
    expect(scenario.served('web', 8443)).toEqual(['admin.example/1', 'shop.example/1']);
    expect(scenario.uploads).toHaveLength(3);
  });

  test.each([
    ['its Service', (scenario) => scenario.delete()],
    ['its annotation', (scenario) => scenario.update({ [KEY]: undefined, 'hcloud-warden/port.443.protocol': 'tcp' })],
    ['the type LoadBalancer', (scenario) => scenario.update({}, { spec: { type: 'ClusterIP' } })],
  ])('goes with %s', (_, change) => {
    const scenario = serving();
    change(scenario);
    expect(scenario.uploads).toEqual([]);
  });

  test('is deleted if the Secret moves on between its upload and the swap', () => {
    const scenario = serving();
    scenario.options.secrets['shop/tls'] = secret(2);
    scenario.applyFirst(1);
    scenario.setSecret('shop/tls', secret(3));
    expect(scenario.uploads).toEqual(['shop.example/3']);
  });

  test('is uploaded again for a change of chain alone, and goes on serving if Hetzner refuses that', () => {
    expect(serving().setSecret('shop/tls', secret(1, { issuer: 'other' })).steps).toContain('update-listener 443');
    const scenario = serving();
    scenario.rejects = /upload/;
    expect(scenario.setSecret('shop/tls', secret(1, { issuer: 'other' }))).toMatchObject({
      steps: [],
      ready: true,
      message: expect.stringContaining('Hetzner refused to upload the certificate in the Secret "tls"'),
    });
  });

  test('that Hetzner refuses buys no balancer', () => {
    const scenario = new TlsScenario({ 'shop/tls': secret(1) });
    scenario.rejects = /upload/;
    expect(scenario.expose('web')).toMatchObject({ ready: false, reason: 'HetznerRefused' });
    expect(scenario.project.balancers).toEqual([]);
  });

  test.each([
    ['by hand', {}],
    ['by another cluster', { 'hcloud-warden/cluster': 'other', 'hcloud-warden/service-uid': 'web', [KEY]: '1.x' }],
  ])('that was already uploaded %s is served, and never changed', (_, labels) => {
    const theirs = { id: 5, name: 'theirs', type: 'uploaded', labels, domain_names: [], fingerprint: 'shop.example/1' };
    const scenario = serving({ certificates: [theirs] });
    expect(scenario.served()).toEqual(['shop.example/1']);
    scenario.setSecret('shop/tls', secret(2));
    scenario.delete();
    expect(scenario.project.certificates).toEqual([{ ...theirs, used_by: [] }]);
  });

  test('gets its labels back after a release, so that it is deleted in its turn', () => {
    const scenario = serving();
    const [{ id, name, labels }] = scenario.project.certificates;
    scenario.project.apply({ kind: 'update-certificate', id, after: { name, labels: {} } });
    expect(scenario.reconcile().steps).toEqual(['update-certificate']);
    expect(scenario.project.certificates[0].labels).toEqual(labels);
  });
});

describe.each(UNUSABLE)('a Secret that is %s', (_, state, reason, message) => {
  test('holds up only the HTTPS listener, and the condition says why', () => {
    const scenario = new TlsScenario({ 'shop/tls': state });
    const result = scenario.expose('web', {}, { ports: [80, 443] });
    expect(result).toMatchObject({ ready: false, reason, message: expect.stringMatching(message) });
    expect(scenario.ports).toEqual([80]);
    expect(scenario.setSecret('shop/tls', secret(1))).toMatchObject({ ready: true, degraded: false });
  });

  test('takes no working certificate away', () => {
    const result = serving().setSecret('shop/tls', state);
    expect(result).toMatchObject({ steps: [], ready: true, degraded: state !== undefined });
    expect(result.message).toMatch(state ? message : /to 2 targets\.$/);
  });

  test('does not hold up the renewal of another Secret of the listener', () => {
    const scenario = new TlsScenario({ 'shop/tls': secret(1), 'shop/admin': secret(1, { domain: 'admin.example' }) });
    scenario.expose('web', { [KEY]: 'tls,admin' });
    scenario.setSecret('shop/tls', state);
    scenario.setSecret('shop/admin', secret(2, { domain: 'admin.example' }));
    expect(scenario.served()).toEqual(['admin.example/2', 'shop.example/1']);
  });

  test('keeps its certificate beside another for the same domains, as an RSA one beside an ECDSA one', () => {
    const scenario = new TlsScenario({ 'shop/tls': secret(1), 'shop/ecdsa': secret(7) });
    scenario.expose('web', { [KEY]: 'tls,ecdsa' });
    expect(scenario.setSecret('shop/tls', state).steps).toEqual([]);
    scenario.setSecret('shop/ecdsa', secret(8));
    expect(scenario.served()).toEqual(['shop.example/1', 'shop.example/7', 'shop.example/8']);

    scenario.project.setExpiry('shop.example/7', PAST);
    scenario.reconcile();
    expect(scenario.served()).toEqual(['shop.example/1', 'shop.example/8']);
    scenario.setSecret('shop/tls', secret(2));
    expect(scenario.uploads.toSorted()).toEqual(['shop.example/2', 'shop.example/8']);
  });

  test('is not replaced by an expired certificate that http-certificates names', () => {
    const content = { domain_names: ['shop.example'], fingerprint: 'expired', not_valid_after: PAST };
    const scenario = serving({ certificates: [{ id: 5, name: 'old', type: 'uploaded', labels: {}, ...content }] });
    scenario.setSecret('shop/tls', state);
    scenario.edit('web', { 'http-certificates': 'old' });
    scenario.reconcile();
    expect(scenario.served()).toEqual(['expired', 'shop.example/1']);
  });
});

test.each([
  ['absent', 1],
  ['forbidden', 0],
  ['invalid', 0],
])('a Service whose only listener has a Secret that is %s buys %i balancers', (kind, count) => {
  const scenario = new TlsScenario({ 'shop/tls': { kind, problem: 'has no key' } });
  scenario.expose('web');
  expect(scenario.project.balancers).toHaveLength(count);
});

describe('Services with the same certificate', () => {
  test.each([
    ['web', 'copy'],
    ['copy', 'web'],
  ])('share one upload, which outlives %s and goes with %s', (first, last) => {
    const scenario = sharing();
    expect(scenario.uploads).toEqual(['shop.example/1']);
    scenario.delete(first);
    expect(scenario.served(last)).toEqual(['shop.example/1']);
    scenario.delete(last);
    expect(scenario.uploads).toEqual([]);
  });

  test('leave nothing if the last one crashes between its balancer and the upload', () => {
    const scenario = sharing();
    scenario.delete('web');
    scenario.edit('copy', {}, { deletionTimestamp: '2026-06-01T00:00:00Z' });
    scenario.applyFirst(1, 'copy');
    expect([scenario.project.balancers, scenario.uploads]).toEqual([[], ['shop.example/1']]);
    scenario.reconcile('copy');
    expect(scenario.uploads).toEqual([]);
  });

  test('renew one at a time', () => {
    const scenario = sharing();
    scenario.setSecret('shop/tls', secret(2));
    expect([scenario.served('web'), scenario.served('copy')]).toEqual([['shop.example/2'], ['shop.example/1']]);
    expect(scenario.setSecret('blog/tls', secret(2), 'copy').steps).toEqual([
      'update-listener 443',
      'delete-certificate',
    ]);
  });

  test('do not delete an upload that another is about to use', () => {
    const scenario = sharing();
    scenario.options.secrets['shop/tls'] = secret(2);
    scenario.applyFirst(1);
    expect(scenario.reconcile('copy').steps).toEqual([]);
    expect(scenario.delete('copy').steps).toEqual(['delete-balancer']);
  });
});

test.each(['name', 'id'])('another Service cannot serve an upload by its %s', (field) => {
  const scenario = serving();
  const annotations = {
    name: 'other',
    protocol: 'https',
    'http-certificates': `${scenario.project.certificates[0][field]}`,
  };
  const fields = { namespace: 'blog', ports: [443] };
  expect(scenario.review(service('other', annotations, { ...UNTAKEN, ...fields }))).toMatchObject([
    { code: 'error unknown-certificate' },
  ]);
  expect(scenario.create('other', annotations, fields)).toMatchObject({ steps: [], reason: 'InvalidService' });
});

test('an upload is wanted while it is served or awaited, and is a leftover after that', () => {
  const scenario = serving();
  const standings = () => scenario.project.certificates.map((each) => certificateUse(each, scenario.snapshot()));
  scenario.options.secrets['shop/tls'] = secret(2);
  scenario.applyFirst(1);
  expect(standings()).toEqual(['wanted', 'wanted']);
  scenario.options.secrets = {};
  expect(standings()).toEqual(['wanted', 'wanted']);
  scenario.forceDelete();
  expect(standings()).toEqual(['wanted', 'leftover']);
});

describe('admission and lint', () => {
  const codesOf = (annotations, manage = 'auto', fields = {}) =>
    validateOffline(service('web', annotations, { ports: [443], ...fields }), { manage, defaults: {} }).map(
      ({ severity, code }) => `${severity} ${code}`,
    );
  const names = (count) => Array.from({ length: count }, (_, at) => `tls-${at}`).join();

  test.each([
    [{ protocol: 'https', [KEY]: 'shop-tls' }, []],
    [{ protocol: 'https', 'hcloud-warden/port.443.tls-secret': 'shop.example.com,admin' }, []],
    [{ [KEY]: 'shop-tls' }, ['warning no-effect']],
    [{ protocol: 'https', [KEY]: 'other/shop-tls' }, ['error invalid-value']],
    [{ protocol: 'https', [KEY]: 'a,type=Opaque' }, ['error invalid-value']],
    [{ protocol: 'https', [KEY]: '' }, ['error invalid-value']],
    [{ protocol: 'https', type: 'lb11', [KEY]: names(11) }, ['error too-many-certificates']],
    [{ protocol: 'https', [KEY]: names(51) }, ['error invalid-value']],
  ])('%j gives %j', (annotations, codes) => {
    expect(codesOf(annotations, 'auto', WARDEN_CLASS)).toEqual(codes);
  });

  test('a Secret is no certificate for a Service that HCCM runs', () => {
    expect(codesOf({ protocol: 'https', [KEY]: 'shop-tls' }, 'class')).toContain('error missing-certificate');
  });
});

test('of several Services, only one plans to delete an upload that is left over', () => {
  const scenario = serving();
  for (const name of ['one', 'two']) scenario.create(name, { name });
  scenario.expose('gone');
  scenario.setSecret('shop/tls', secret(2), 'gone');
  scenario.applyFirst(1);
  const deleters = scenario.services
    .map(({ metadata }) => metadata.name)
    .filter((name) => scenario.plan(name).steps.includes('delete-certificate'));
  expect([scenario.uploads.length, deleters]).toEqual([2, ['web']]);
});

test('a listener that serves says in its reason that the Secret may no longer be read', () => {
  expect(serving().setSecret('shop/tls', { kind: 'forbidden' })).toMatchObject({
    ready: true,
    reason: 'TlsSecretNotFollowed',
  });
});
