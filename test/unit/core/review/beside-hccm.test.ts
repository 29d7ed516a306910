import { describe, expect, test } from 'vitest';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { clusterValidator, validateChange } from '../../../../src/core/review/review.ts';
import { findHccm } from '../../../../src/core/snapshot/hccm.ts';
import { manifest, report } from '../../commands/lint/command.ts';
import { balancer, listener, PUBLISHED, server, service, snapshot, target, UNTAKEN } from '../plan/snapshot.ts';

/** test/e2e/hccm-builds.test.ts holds these verdicts to what the real HCCM does. */

const KEY = 'load-balancer.hetzner.cloud/';
const NETWORK = { name: 'HCLOUD_NETWORK', valueFrom: { secretKeyRef: { name: 'hcloud', key: 'network' } } };
const OPTIONAL_NETWORK = {
  ...NETWORK,
  valueFrom: { secretKeyRef: { ...NETWORK.valueFrom.secretKeyRef, optional: true } },
};
const variable = (name, value) => ({ name: `HCLOUD_LOAD_BALANCERS_${name}`, value });
const HTTPS = { protocol: 'https', 'http-certificates': 'site' };
const MANAGED = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' };
const SITE = { id: 5, name: 'site', type: 'uploaded', labels: {}, domain_names: ['a.example'], used_by: [] };
const LEFTOVER = { ...SITE, id: 6, name: 'old', type: 'managed', labels: { 'hcloud-ccm/service-uid': 'earlier' } };

function validatorWith({ env = [NETWORK], tag = 'v1.35.0', services = [], balancers = [], ...options } = {}) {
  const container = { image: `hetznercloud/hcloud-cloud-controller-manager:${tag}`, env };
  const workload = {
    metadata: { namespace: 'kube-system' },
    spec: { template: { spec: { containers: [container] } } },
  };
  const state = snapshot(services, balancers, { hccm: 'on', network: true, certificates: [SITE], ...options });
  return clusterValidator({ ...state, hccmDefaults: findHccm(workload, 'Deployment', 'kube-system').defaults });
}

const written = (annotations, fields = {}) => service('web', annotations, { ...UNTAKEN, ports: [443], ...fields });
const short = (defaults) =>
  Object.fromEntries(
    Object.entries(defaults).flatMap(([key, text]) => (key.startsWith(KEY) ? [[key.slice(KEY.length), text]] : [])),
  );
const brief = (findings) => findings.map(({ severity, code, key }) => `${severity} ${code} ${key.replace(KEY, '')}`);

function creating(annotations, options) {
  const validator = validatorWith(options);
  const defaults = validator.defaults(written(annotations));
  const findings = validateChange(validator, undefined, withAnnotations(written(annotations), defaults));
  return { defaults: short(defaults), findings };
}

describe("hcloud-warden's defaults", () => {
  const INTERVAL = { defaults: { 'health-check-interval': '5s' } };
  const PUBLIC = { 'disable-private-ingress': 'true' };
  const PRIVATE = { ...PUBLIC, 'use-private-ip': 'true' };
  const TCP_CHECK = {
    ...PRIVATE,
    'health-check-interval': '5s',
    'health-check-timeout': '5s',
    'health-check-protocol': 'tcp',
  };

  // biome-ignore format: one case to a row
  test.each([
    ['HCCM has a network', {}, {}, PRIVATE],
    ['HCCM has none', {}, { env: [] }, PUBLIC],
    ['HCCM may have none', {}, { env: [OPTIONAL_NETWORK] }, PUBLIC],
    ['a server is not on it', {}, { servers: [server(1), server(2, { private_net: [] })] }, PUBLIC],
    ['the default interval is short', {}, INTERVAL, { ...PRIVATE, 'health-check-interval': '5s', 'health-check-timeout': '5s' }],
    ['the stated interval is short', { 'health-check-interval': '4s' }, {}, { ...PRIVATE, 'health-check-timeout': '4s' }],
    ["HCCM's interval is short", {}, { env: [NETWORK, variable('HEALTH_CHECK_INTERVAL', '3s')] }, { ...PRIVATE, 'health-check-timeout': '3s' }],
    ['the default timeout is long', {}, { defaults: { 'health-check-timeout': '20s' } }, { ...PRIVATE, 'health-check-timeout': '15s' }],
    ['an interval would make the check https', HTTPS, INTERVAL, TCP_CHECK],
    ['an interval would make the check http', { protocol: 'http', 'hcloud-warden/accept': 'client-protocol-differs' }, INTERVAL, TCP_CHECK],
    ["HCCM's timeout is unknown", { 'health-check-interval': '4s' }, { env: [NETWORK, { ...NETWORK, name: variable('HEALTH_CHECK_TIMEOUT').name }] }, { ...PRIVATE, 'health-check-timeout': '4s' }],
  ])('fit when %s', (_, annotations, options, defaults) => {
    expect(creating(annotations, options)).toEqual({ defaults, findings: [] });
  });

  test('change nothing on a Service that HCCM serves already', () => {
    const validator = validatorWith({ defaults: { type: 'lb21', 'uses-proxyprotocol': 'true' } });
    expect(validator.defaults(written({}, PUBLISHED))).toEqual({});
  });

  test.each([
    [{ 'health-check-timeout': '10s' }, { 'health-check-interval': '10s' }],
    [{ protocol: 'http' }, { 'health-check-protocol': 'tcp' }],
    [HTTPS, { 'health-check-protocol': 'tcp' }],
  ])('do not spoil the later change %j', (change, expected) => {
    const validator = validatorWith(INTERVAL);
    const before = withAnnotations(written(), validator.defaults(written()));
    const after = withAnnotations(before, service('web', change).metadata.annotations);
    expect(short(validator.defaultsOfUpdate(before, after))).toEqual(expected);
  });

  test('follow a later interval, and a later change of the public interface', () => {
    const validator = validatorWith();
    const updated = (before, change) => {
      const after = withAnnotations(before, service('web', change).metadata.annotations);
      return withAnnotations(after, validator.defaultsOfUpdate(before, after));
    };
    let current = withAnnotations(written(), validator.defaults(written()));
    for (const [change, expected] of [
      [{ 'health-check-interval': '5s' }, { 'health-check-timeout': '5s' }],
      [{ 'health-check-interval': '3s' }, { 'health-check-timeout': '3s' }],
      [{ 'disable-public-network': 'true' }, { 'disable-private-ingress': 'false' }],
      [{ 'disable-public-network': 'false' }, { 'disable-private-ingress': 'true' }],
    ]) {
      current = updated(current, change);
      expect(short(current.metadata.annotations)).toMatchObject(expected);
    }
  });
});

// biome-ignore format: one case to a row
test.each([
  [{ 'health-check-protocol': 'https' }, {}, ['error hccm-cannot-build health-check-protocol']],
  [{ ...HTTPS, 'health-check-interval': '15s' }, {}, ['error hccm-cannot-build health-check-protocol']],
  [HTTPS, { env: [NETWORK, variable('HEALTH_CHECK_RETRIES', '2')] }, ['error hccm-cannot-build health-check-protocol']],
  [{ ...HTTPS, 'health-check-interval': '15s', 'health-check-protocol': 'tcp' }, {}, []],
  [{ 'use-private-ip': 'true' }, { env: [] }, ['error hccm-cannot-build use-private-ip']],
  [{ 'disable-public-network': 'true' }, { env: [] }, ['error hccm-cannot-build use-private-ip']],
  [{ 'use-private-ip': 'true' }, { env: [OPTIONAL_NETWORK] }, []],
  [{ 'public-net-ipv4': '9' }, { tag: 'v1.38.2' }, ['error hccm-cannot-build public-net-ipv4']],
  [{ 'public-net-ipv4': '9' }, { tag: 'v1.39.0' }, []],
  [{ 'public-net-ipv4': '9' }, { tag: 'latest' }, []],
  [{ ...HTTPS, 'http-certificates': 'missing' }, {}, ['error unknown-certificate http-certificates']],
  [MANAGED, {}, []],
  [MANAGED, { certificates: [LEFTOVER] }, ['error hccm-cannot-build http-managed-certificate-domains']],
  [{ ...MANAGED, 'http-managed-certificate-name': 'site' }, {}, ['error hccm-cannot-build http-managed-certificate-name']],
  [MANAGED, { certificates: [{ ...LEFTOVER, labels: { 'hcloud-ccm/service-uid': 'web' } }] }, []],
  [{ 'ipv4-rdns': 'mail.example.com.' }, {}, ['warning hccm-may-fail ipv4-rdns']],
  [{ 'health-check-interval': '5s', 'health-check-timeout': '8s' }, {}, ['warning timeout-above-interval health-check-timeout']],
])('a new Service with %j, under %j, has the findings %j', (annotations, options, expected) => {
  expect(brief(creating(annotations, options).findings)).toEqual(expected);
});

test('only a stored Service is told to label a leftover certificate, since a denied one never gets its UID', () => {
  const remedy = (services) =>
    validatorWith({ certificates: [LEFTOVER], services }).review(written(MANAGED)).findings[0].remedy;
  expect(remedy([written(MANAGED)])).toContain('hcloud certificate add-label --overwrite 6 hcloud-ccm/service-uid=web');
  expect(remedy([])).toBe(
    'To serve it, remove certificate-type and write http-certificates: "6". If nothing needs it, run "hcloud certificate delete 6"',
  );
});

test('the fix leaves alone a certificate that another Service has, and does not open a private Service', () => {
  const certificates = [{ ...LEFTOVER, labels: { 'hcloud-ccm/service-uid': 'first' } }];
  const services = [service('first', { name: 'first' }, UNTAKEN)];
  expect(creating(MANAGED, { certificates, services }).findings[0].remedy).toMatch(/shop\/first.*certificates: "6"$/);
  expect(creating({ 'disable-public-network': 'true' }, { env: [] }).findings[0].remedy).not.toContain('"false"');
});

test('a Primary IP that the balancer has already is no error', () => {
  const { public_net } = balancer();
  const made = balancer({
    labels: {},
    services: [],
    public_net: { ...public_net, ipv4: { ...public_net.ipv4, id: 9 } },
  });
  const { findings } = creating({ 'public-net-ipv4': '9' }, { balancers: [made] });
  expect(brief(findings)).toEqual(['warning hccm-imports-balancer name']);
});

test.each([
  ['its ports and Nodes', { services: [listener(443)], targets: [target(1)] }, false],
  ['another port', { services: [listener(6443)], targets: [target(1)] }, true],
  ['no target', { services: [listener(443)], targets: [] }, true],
  ['another server', { services: [listener(443)], targets: [target(99)] }, true],
])('whether a balancer that HCCM left with %s needs consent', (_, fields, isDenied) => {
  const balancers = [balancer({ labels: { 'hcloud-ccm/service-uid': 'earlier' }, ...fields })];
  expect(brief(creating({}, { balancers }).findings).includes('error adoption-needs-consent name')).toBe(isDenied);
});

test("the HCCM of a hosted control plane is not taken for the cluster's", () => {
  const containers = [{ image: 'hetznercloud/hcloud-cloud-controller-manager', args: ['--kubeconfig=/admin.conf'] }];
  const foundIn = (namespace) =>
    findHccm({ metadata: { namespace }, spec: { template: { spec: { containers } } } }, 'Deployment', 'kube-system');
  expect([foundIn('hosted'), foundIn('kube-system')?.runsBalancers]).toEqual([undefined, true]);
});

test('a rename to a name that is taken is denied', () => {
  const balancers = [balancer({ labels: { 'hcloud-ccm/service-uid': 'web' } }), balancer({ id: 2, name: 'taken' })];
  const renaming = (name) =>
    brief(validateChange(validatorWith({ services: [written()], balancers }), written(), written({ name })));
  expect([renaming('taken'), renaming('free')]).toEqual([['error name-held name'], []]);
});

test('lint gives the same verdict under --manage class', async () => {
  const input = manifest(`${KEY}health-check-protocol: https`);
  expect((await report(['-'], { input, flags: { manage: 'class' } })).brief).toContain('hccm-cannot-build 8:5');
  expect((await report(['-'], { input, flags: { manage: 'all' } })).code).toBe(0);
});
