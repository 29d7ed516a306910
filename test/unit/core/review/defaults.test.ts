import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { DEFAULT_VARIABLES } from '../../../../src/core/annotations/table.ts';
import { isError } from '../../../../src/core/api/findings.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { defaultsFor } from '../../../../src/core/desired/defaults.ts';
import { checkNameTemplate, hccmName } from '../../../../src/core/desired/name-template.ts';
import { defaultsOfUpdate } from '../../../../src/core/desired/update-defaults.ts';
import { checkService } from '../../../../src/core/validation/validate.ts';
import { controlPlaneWith, full, serviceWith } from '../annotations/services.ts';
import { balancerWith, policyWith } from './context.ts';

const MARKER = full('defaulted');
const PRIVATE = { 'use-private-ip': 'true', 'disable-private-ingress': 'true' };

function filled(service, settings, context) {
  const { [MARKER]: marker = '', ...added } = defaultsFor(service, { policy: policyWith(settings), ...context });
  expect(marker).toBe(Object.keys(added).sort().join());
  return Object.fromEntries(Object.entries(added).map(([key, value]) => [key.split('/')[1], value]));
}

const create = (service, policy) => withAnnotations(service, defaultsFor(service, { policy }));
const update = (before, after, policy) => withAnnotations(after, defaultsOfUpdate(before, after, policy));

// biome-ignore format: one case to a row
test.each([
  [{}, { network: undefined }, {}],
  [{}, { nameTemplate: '{cluster}-{namespace}-{name}', defaults: { location: 'fsn1' } }, { ...PRIVATE, name: 'prod-shop-web', location: 'fsn1' }],
  [{}, { defaults: { 'network-zone': 'eu-central' } }, { ...PRIVATE, 'network-zone': 'eu-central' }],
  [{ 'network-zone': 'us-east' }, { defaults: { location: 'fsn1' } }, PRIVATE],
  [{ location: '' }, { defaults: { location: 'fsn1' } }, PRIVATE],
  [{}, { defaults: { 'use-private-ip': 'false' } }, { ...PRIVATE, 'use-private-ip': 'false' }],
  [{ 'disable-public-network': 'true' }, { defaults: { 'disable-private-ingress': 'true' } }, { 'use-private-ip': 'true' }],
  [{}, { defaults: { 'disable-public-network': 'true' } }, { 'use-private-ip': 'true', 'disable-public-network': 'true' }],
  [{ 'public-net-ipv4': '5' }, { defaults: { 'disable-public-network': 'true' } }, PRIVATE],
  [{ 'health-check-interval': '5s' }, { defaults: { 'health-check-timeout': '8s' } }, PRIVATE],
  [{}, { nameTemplate: '{cluster}-{name}', clusterName: undefined }, PRIVATE],
])('%j under %j', (annotations, settings, expected) => expect(filled(serviceWith(annotations), settings)).toEqual(expected));

test.each([
  [{ 'use-private-ip': 'true', 'disable-public-network': 'true' }, 'no-network'],
  [{ 'disable-public-network': 'true' }, 'needs-private-targets'],
])('the private defaults %j with no network end in a denial, never in a public balancer', (defaults, code) => {
  const policy = policyWith({ network: undefined, defaults });
  const service = create(serviceWith({ name: 'web', location: 'fsn1' }), policy);
  expect(checkService(service, { policy, managed: true }).filter(isError)).toMatchObject([{ code }]);
});

test("an existing balancer's own settings come first", () => {
  const defaults = {
    location: 'fsn1',
    type: 'lb11',
    'algorithm-type': 'round_robin',
    'disable-public-network': 'true',
  };
  expect(filled(serviceWith(), { defaults }, { balancer: balancerWith() })).toEqual({
    ...PRIVATE,
    location: 'hel1',
    type: 'lb21',
    'algorithm-type': 'least_connections',
    'disable-public-network': 'false',
  });
  expect(filled(serviceWith(), {}, { balancer: balancerWith({ isPublic: false }) })).toEqual({
    location: 'hel1',
    'use-private-ip': 'true',
  });
});

test("a guest gets the holder's location and no other balancer-wide default", () => {
  const holder = serviceWith({ location: 'ash', 'disable-public-network': 'true' });
  const defaults = { location: 'fsn1', type: 'lb21', 'uses-proxyprotocol': 'true' };
  expect(filled(serviceWith(), { defaults }, { guest: true, holder })).toEqual({
    location: 'ash',
    'uses-proxyprotocol': 'true',
  });
});

test('the control plane is retained and protected, and never gets the proxy protocol', () => {
  const settings = { network: undefined, defaults: { 'uses-proxyprotocol': 'true' } };
  expect(filled(controlPlaneWith(), settings)).toEqual({ retain: 'true', protect: 'true' });
});

describe('names', () => {
  const nameFor = (name) =>
    filled(serviceWith({}, { metadata: { name } }), { nameTemplate: `${'x'.repeat(125)}-{name}` }).name;

  test('long ones are cut and stay apart; a generated one is not guessed', () => {
    expect(nameFor('web-1')).toHaveLength(128);
    expect(nameFor('web-1')).not.toBe(nameFor('web-2'));
    expect(nameFor('')).toBeUndefined();
  });

  test('a template is checked', () => {
    expect(checkNameTemplate('k8s {cluster}.{namespace}/{name}')).toBeUndefined();
    expect(checkNameTemplate('{ns}-{name}')).toContain('"{ns}"');
    for (const text of ['', ' {name}', '{name', 'a\nb']) expect(checkNameTemplate(text)).toBeTypeOf('string');
  });

  test("HCCM's is derived from the UID", () => {
    expect(hccmName('01234567-89ab-cdef-0123-456789abcdef')).toBe('a0123456789abcdef0123456789abcde');
  });
});

describe('updates', () => {
  const policy = policyWith({ defaults: { location: 'fsn1' } });
  const live = create(serviceWith({ name: 'web' }), policy);

  test('a default is dropped for a key that excludes it, whether the Service is applied or replaced', () => {
    const written = serviceWith({ name: 'web', 'network-zone': 'eu-central', 'disable-public-network': 'true' });
    for (const after of [written, withAnnotations(live, written.metadata.annotations)]) {
      const { [full('overridden')]: _, ...annotations } = update(live, after, policy).metadata.annotations;
      expect(annotations).toEqual(create(written, policy).metadata.annotations);
    }
  });

  test("a changed value is the user's, and the default that it had returns with its removal", () => {
    const changed = update(live, withAnnotations(live, { [full('use-private-ip')]: 'false' }), policy);
    expect(changed.metadata.annotations[MARKER]).not.toContain('use-private-ip');
    expect(update(changed, serviceWith({ name: 'web' }), policyWith({ network: undefined }))).toEqual(live);
  });

  test('a Service that goes without a default gains it neither by an update nor by a rollback', () => {
    const old = serviceWith({ name: 'web' });
    const stated = update(old, serviceWith({ name: 'web', 'use-private-ip': 'false' }), policy);
    expect(Object.keys(stated.metadata.annotations)).not.toContain(full('disable-private-ingress'));
    expect(update(stated, old, policy).metadata.annotations).not.toHaveProperty([full('use-private-ip')]);
  });

  test.each(['{', '[1]', 'null', '{"defaulted":"x","__proto__":"x","type":5}'])('the record %s is harmless', (text) => {
    const before = withAnnotations(live, { [full('overridden')]: text });
    expect(update(before, serviceWith({ name: 'web' }), policy)).toEqual(live);
  });
});

describe('for any Service and any defaults', () => {
  const flag = ['true', 'false'];
  const CHOICES = {
    name: ['web'],
    location: ['nbg1', 'hel1'],
    'network-zone': ['eu-central'],
    type: ['lb11', 'lb21'],
    'use-private-ip': flag,
    'disable-public-network': flag,
    'disable-private-ingress': flag,
    'uses-proxyprotocol': flag,
    'public-net-ipv4': ['5'],
    'private-ipv4': ['10.0.1.5', '10.0.2.5'],
    'private-subnet-ip-range': ['10.0.1.0/24', '10.0.2.0/24'],
    'health-check-interval': ['3s', '30s'],
    'health-check-timeout': ['2s', '20s'],
  };
  const some = (names, extra = []) =>
    fc.record(Object.fromEntries(names.map((name) => [name, fc.constantFrom(...CHOICES[name], ...extra)])), {
      requiredKeys: [],
    });
  const services = fc
    .tuple(
      fc.oneof(some(Object.keys(CHOICES)), some(Object.keys(CHOICES), ['', '?'])),
      fc.constantFrom(serviceWith, controlPlaneWith),
    )
    .map(([annotations, build]) => build(annotations));
  const policies = fc
    .record({
      defaults: some(DEFAULT_VARIABLES.map(({ name }) => name).filter((name) => name in CHOICES)),
      network: fc.constantFrom('cluster', undefined),
      nameTemplate: fc.constantFrom('{name}', undefined),
    })
    .map(policyWith);
  const holds = (predicate) =>
    fc.assert(fc.property(services, policies, services, predicate), { seed: 3, numRuns: 1000 });
  const ownOf = ({
    metadata: {
      annotations: { [MARKER]: _, ...own },
    },
  }) => own;

  test("mutation is idempotent and never changes a user's value", () => {
    holds((service, policy, next) => {
      const created = create(service, policy);
      expect(created.metadata.annotations).toMatchObject(ownOf(service));
      expect(create(created, policy)).toEqual(created);
      const updated = update(created, next, policy);
      expect(updated.metadata.annotations).toMatchObject(ownOf(next));
      expect(defaultsOfUpdate(created, updated, policy)).toEqual({});
    });
  });

  test('applying or replacing the same manifest changes nothing', () => {
    holds((service, policy) => {
      const created = create(service, policy);
      expect(defaultsOfUpdate(created, created, policy)).toEqual({});
      expect(update(created, service, policy)).toEqual(created);
    });
  });

  test('a default that can work brings no error', () => {
    holds((service, policy) => {
      const asks = (name) => policy.defaults[`load-balancer.hetzner.cloud/${name}`];
      const wantsPrivate = asks('use-private-ip') === 'true' || asks('disable-public-network') === 'true';
      fc.pre(!(wantsPrivate && policy.network === undefined));
      // A private default is denied beside public targets, where leaving it out would open the balancer.
      const targets =
        service.metadata.annotations['load-balancer.hetzner.cloud/use-private-ip'] ?? asks('use-private-ip');
      fc.pre(!(asks('disable-public-network') === 'true' && targets === 'false'));
      const errors = (one) =>
        checkService(one, { policy, managed: true })
          .filter(isError)
          .map(({ code }) => code);
      expect(errors(service)).toEqual(expect.arrayContaining(errors(create(service, policy))));
    });
  });
});
