import { describe, expect, test } from 'vitest';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { defaultsOfUpdate } from '../../../../src/core/desired/update-defaults.ts';
import { clusterValidator, validateChange } from '../../../../src/core/review/review.ts';
import { hccmDefaultsIn } from '../../../../src/core/snapshot/hccm.ts';
import { checkRestoredDefaults } from '../../../../src/core/validation/removed-keys.ts';
import { responseFor } from '../../../../src/webhook/response.ts';
import { running, terraformBalancer } from '../plan/scenario.ts';
import { balancer, ON_NETWORK, service, snapshot, UNTAKEN, WARDEN_CLASS } from '../plan/snapshot.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const SITE = { id: 1, name: 'site', type: 'uploaded', labels: {}, domain_names: [], status: null };
const HTTPS = { protocol: 'https', 'http-certificates': 'site' };
const SECRET_KEY = 'hcloud-warden/tls-secret';
const FROM_SECRET = { protocol: 'https', [SECRET_KEY]: 'tls' };
const LONG = 'wildcard-shop-example-com-production';
const MANAGED = {
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': 'a.example,b.example',
};
const PORTS = { ports: [443] };

const without = (annotations) =>
  Object.fromEntries(Object.entries(annotations).filter(([, text]) => text !== undefined));
const brief = (findings) => findings.map(({ code, key }) => `${code} ${key.replace(KEY, '')}`);

/** The warnings as kubectl prints them, each of which must be whole. */
function warningsOf(findings, written) {
  const { warnings = [] } = responseFor(findings, 'warn', written);
  for (const [at, { message, remedy }] of findings.entries()) expect(warnings[at]).toContain(`${message} ${remedy}`);
  return warnings;
}

describe('removing keys from a live Service', () => {
  function removing(removed, kept = {}, options = {}) {
    const scenario = running(
      { ...kept, ...removed },
      { fields: PORTS, certificates: [SITE], network: true, ...options },
    );
    const before = scenario.service();
    scenario.edit('web', Object.fromEntries(Object.keys(removed).map((key) => [key, undefined])));
    const findings = validateChange(clusterValidator(scenario.snapshot()), before, scenario.service());
    return warningsOf(findings, before);
  }

  test.each([
    [{ 'use-private-ip': 'true' }, {}, 'at their public addresses. If that is not meant, write "true" again.'],
    [{ 'algorithm-type': 'least_connections' }, {}, 'round_robin'],
    [{ 'node-selector': '!edge' }, {}, 'any labels'],
    [{ 'hcloud-warden/include-excluded-nodes': 'true' }, {}, 'lose their traffic'],
    [{ 'hcloud-warden/graceful': 'true' }, {}, 'can lose requests'],
    [{ hostname: 'a.example' }, {}, 'IP addresses'],
    [{ type: 'lb21' }, {}, 'the balancer stays an lb21'],
    [{ 'ipv4-rdns': 'a.example' }, {}, 'the reverse DNS record stays'],
    [{ 'private-ipv4': '10.0.1.9' }, {}, 'keeps the address 10.0.1.9'],
    [{ 'uses-proxyprotocol': 'true' }, {}, 'port 443 stops sending the PROXY header'],
    [{ 'hcloud-warden/port.443.uses-proxyprotocol': 'false' }, { 'uses-proxyprotocol': 'true' }, 'starts sending'],
    [{ ...HTTPS, 'http-sticky-sessions': 'true' }, {}, 'changes its protocol to tcp'],
    [{ [SECRET_KEY]: 'tls' }, HTTPS, 'port 443 serves only the certificate "site".'],
    [{ 'http-certificates': 'site' }, FROM_SECRET, 'port 443 serves only the certificate in the Secret "tls".'],
    [{ 'hcloud-warden/port.443.tls-secret': `${LONG}-new` }, { ...FROM_SECRET, [SECRET_KEY]: LONG }, `"${LONG}"`],
    [{ 'http-redirect-http': 'true' }, HTTPS, 'loses its redirect'],
    [{ 'health-check-protocol': 'http', 'health-check-port': '10254' }, {}, 'a TCP connection'],
  ])('%j draws one warning', (removed, kept, text) => {
    expect(removing(removed, kept)).toEqual([expect.stringContaining(text)]);
  });

  test.each([
    [{ 'use-private-ip': 'false' }, {}],
    [{ protocol: 'tcp', 'uses-proxyprotocol': 'false' }, {}],
    [{ type: 'lb11', 'health-check-interval': '20s' }, {}],
    [{ 'hcloud-warden/share-with': 'shop' }, {}],
    [{ 'hcloud-warden/port.443.uses-proxyprotocol': 'true' }, { 'uses-proxyprotocol': 'true' }],
    [{ 'use-private-ip': 'true' }, { 'hcloud-warden/accept': 'removal-changes-traffic' }],
  ])('%j beside %j draws none', (removed, kept) => {
    expect(removing(removed, kept)).toEqual([]);
  });

  test("draws none where an adopted balancer keeps its owner's setting", () => {
    expect(removing({ 'algorithm-type': 'least_connections' }, {}, { balancers: [terraformBalancer()] })).toEqual([]);
  });
});

test('a default that comes back is warned of, unless the whole Service was replaced', () => {
  const before = service('web', { 'use-private-ip': 'true', 'hcloud-warden/defaulted': `${KEY}use-private-ip` });
  const findingsFor = (after) =>
    brief(checkRestoredDefaults(before, after, defaultsOfUpdate(before, after, snapshot([], []).policy)));
  expect(findingsFor(service('web', { 'hcloud-warden/defaulted': `${KEY}use-private-ip` }))).toEqual([
    'default-restored use-private-ip',
  ]);
  expect([findingsFor(service('web')), findingsFor(before)]).toEqual([[], []]);
});

describe('beside HCCM', () => {
  const SECRET = { valueFrom: { secretKeyRef: { name: 'hccm', key: 'value' } } };
  const ENV_FROM = { envFrom: [{ configMapRef: { name: 'hccm' } }] };

  /** `variables` are HCCM's, without their prefix. */
  function validatorWith(variables, { container = {}, services = [], balancers = [], ...options } = {}) {
    const env = Object.entries(variables).map(([name, value]) => ({
      name: `HCLOUD_LOAD_BALANCERS_${name}`,
      ...(typeof value === 'string' ? { value } : value),
    }));
    const state = snapshot(services, balancers, { hccm: 'on', network: true, certificates: [SITE], ...options });
    return clusterValidator({
      ...state,
      hccmDefaults: hccmDefaultsIn({ env: [{ name: 'HCLOUD_NETWORK', value: 'k8s' }, ...env], ...container }),
    });
  }

  const written = (annotations, fields = {}) => {
    const { metadata, ...rest } = service('web', { location: undefined, ...annotations }, { ...UNTAKEN, ...fields });
    return { ...rest, metadata: { ...metadata, annotations: without(metadata.annotations) } };
  };

  function creating(variables, { annotations = {}, fields, ...options } = {}) {
    const validator = validatorWith(variables, options);
    const defaults = validator.defaults(written(annotations, fields));
    const findings = validateChange(validator, undefined, withAnnotations(written(annotations, fields), defaults));
    const filled = defaults['hcloud-warden/defaulted']?.replaceAll(KEY, '').split(',') ?? [];
    return { filled, findings: brief(findings), messages: findings.map(({ message }) => message) };
  }

  const SIX = { ports: [1, 2, 3, 4, 5, 6] };

  // biome-ignore format: one case to a row
  test.each([
    [{ LOCATION: 'nbg1' }, {}, []],
    [{ NETWORK_ZONE: 'eu-central' }, {}, []],
    [{ LOCATION: SECRET }, {}, []],
    [{ LOCATION: '$(REGION)' }, {}, []],
    [{ LOCATION: 'nbg1', TYPE: 'lb21' }, { fields: SIX }, []],
    [{ LOCATION: 'nbg1', TYPE: SECRET }, { fields: SIX }, []],
    [{ LOCATION: 'nbg1' }, { fields: SIX }, ['too-many-ports spec.ports']],
    [{}, {}, ['missing-location location']],
    [{ LOCATION: '' }, {}, ['missing-location location']],
    [{ LOCATION: 'nbg1' }, { annotations: { location: '' } }, ['missing-location location']],
    [{ LOCATION: 'nbg1' }, { fields: WARDEN_CLASS }, ['missing-location location']],
    [{ LOCATION: 'nbg1' }, { annotations: { 'network-zone': 'eu-central' } }, ['no-effect network-zone']],
    [{ LOCATION: 'nbg1' }, { annotations: { 'network-zone': 'eu-central', location: '' } }, []],
    [{}, { container: ENV_FROM }, ['hccm-location-unknown location']],
    [{}, { container: ENV_FROM, annotations: { location: 'fsn1' } }, []],
  ])('with %j, a new Service %j has the findings %j', (variables, options, findings) => {
    expect(creating(variables, options).findings).toEqual(findings);
  });

  test("a finding about one of HCCM's values says whose it is", () => {
    expect(creating({ LOCATION: 'ngb1' }).messages).toEqual([expect.stringContaining("HCCM's environment")]);
  });

  // biome-ignore format: one case to a row
  test.each([
    [{}, {}, ['disable-private-ingress', 'location', 'type', 'use-private-ip']],
    [{ LOCATION: 'nbg1', USE_PRIVATE_IP: 'false', TYPE: SECRET }, {}, ['disable-private-ingress']],
    [{ NETWORK_ZONE: 'eu-central', DISABLE_PUBLIC_NETWORK: 'true' }, {}, ['type', 'use-private-ip']],
    [{}, { container: ENV_FROM }, []],
    [{ LOCATION: 'nbg1', USE_PRIVATE_IP: 'false' }, { fields: WARDEN_CLASS }, ['disable-private-ingress', 'location', 'type', 'use-private-ip']],
  ])("with %j and %j, hcloud-warden's defaults fill %j", (variables, options, filled) => {
    expect(creating(variables, { ...options, defaults: { location: 'fsn1', type: 'lb21' } }).filled).toEqual(filled);
  });

  // biome-ignore format: one case to a row
  test.each([
    [{}, { 'uses-proxyprotocol': 'true' }, {}, ['hccm-ignores-change uses-proxyprotocol']],
    [{}, { 'uses-proxyprotocol': 'false' }, {}, []],
    [{}, { 'uses-proxyprotocol': 'true' }, { 'uses-proxyprotocol': 'false' }, []],
    [{ USES_PROXYPROTOCOL: 'true' }, { 'uses-proxyprotocol': 'true' }, {}, []],
    [{ USES_PROXYPROTOCOL: SECRET }, { 'uses-proxyprotocol': 'true' }, {}, []],
    [{ USES_PROXYPROTOCOL: 'false' }, { 'uses-proxyprotocol': 'true' }, {}, ['removal-changes-traffic uses-proxyprotocol']],
    [{}, { 'use-private-ip': 'true' }, {}, ['removal-changes-traffic use-private-ip']],
    [{ USE_PRIVATE_IP: 'true' }, { 'use-private-ip': 'true' }, {}, []],
    [{ TYPE: 'lb21' }, { type: 'lb11' }, {}, ['removal-changes-traffic type']],
    [{}, { ...HTTPS, 'http-redirect-http': 'true' }, HTTPS, ['hccm-ignores-change http-redirect-http']],
    [{}, { ...HTTPS, 'http-sticky-sessions': 'true' }, {}, ['removal-changes-traffic protocol']],
    [{}, MANAGED, { ...MANAGED, 'http-managed-certificate-domains': 'a.example' }, ['hccm-ignores-change http-managed-certificate-domains']],
    [{}, MANAGED, { ...MANAGED, 'http-managed-certificate-domains': 'b.example,a.example' }, []],
    [{}, {}, { 'private-subnet-ip-range': '10.0.1.0/24' }, ['hccm-ignores-change private-subnet-ip-range']],
    [{ LOCATION: 'nbg1' }, {}, { 'ipv4-rdns': 'a.example' }, []],
  ])('with %j, a change from %j to %j has the findings %j', (variables, old, now, expected) => {
    const [before, after] = [written(old, PORTS), written(now, PORTS)];
    const balancers = [balancer({ labels: { 'hcloud-ccm/service-uid': 'web' }, private_net: ON_NETWORK })];
    const findings = validateChange(validatorWith(variables, { services: [before], balancers }), before, after);
    expect(brief(findings)).toEqual(expected);
    warningsOf(findings, after);
  });
});
