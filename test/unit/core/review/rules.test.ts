import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { BUILT_IN_CATALOGUE as catalogue } from '../../../../src/core/api/hetzner.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { defaultsFor } from '../../../../src/core/desired/defaults.ts';
import { checkService } from '../../../../src/core/validation/validate.ts';
import { responseFor } from '../../../../src/webhook/response.ts';
import { controlPlaneWith, full, serviceWith } from '../annotations/services.ts';
import { balancerWith, NETWORK as network, policyWith } from './context.ts';

const { sets } = JSON.parse(readFileSync(new URL('../../../fixtures/annotation-sets.json', import.meta.url), 'utf8'));

const validate = (service, context) => checkService(service, { policy: policyWith(), managed: true, ...context });
const check = (annotations, { ports = [8000], spec, ...context } = {}) =>
  validate(serviceWith({ name: 'web', location: 'nbg1', ...annotations }, { ports, spec }), context);
const brief = (findings) => findings.map(({ code, key }) => `${code} ${key.replace(/^.*\//, '')}`).join('; ');

const HTTPS = { protocol: 'https', 'http-certificates': 'shop' };
const MANAGED = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' };
const PRIVATE_ONLY = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const SIX = [1, 2, 3, 4, 5, 6];
const UDP = { port: 53, protocol: 'UDP' };
const noNetwork = policyWith({ network: undefined });
const balancer = balancerWith();
const certificates = [{ id: 4, name: 'shop', labels: {} }];

test.each(sets)('$id is answered with $expect', ({ annotations, ports, expect: expected, mentions }) => {
  const policy = policyWith({ nameTemplate: '{cluster}-{namespace}-{name}', defaults: { location: 'fsn1' } });
  const written = serviceWith(annotations, { ports });
  const service = withAnnotations(written, defaultsFor(written, { policy }));
  const { allowed, message, warnings } = responseFor(validate(service, { policy }), 'deny', service);
  expect(allowed ? (warnings.length > 0 ? 'warn' : 'allow') : 'deny').toBe(expected);
  for (const key of mentions) expect(message ?? warnings.join('\n')).toContain(`${key}:`);
});

// biome-ignore format: one case to a row
test.each([
  [{ ipv4: '192.0.2.1', ipv6: '' }, {}, 'read-only-annotation ipv4; read-only-annotation ipv6'],
  [{ name: undefined }, {}, 'missing-name name'],
  [{ name: undefined }, { policy: policyWith({ nameTemplate: '{cluster}', clusterName: undefined }) }, 'name-not-filled name'],
  [{ location: '' }, {}, 'missing-location location'],
  [{ location: undefined }, { guest: true }, ''],
  [{ location: undefined }, { balancer }, ''],
  [{ location: 'nbg2' }, {}, 'unrecognised-value location'],
  [{ location: 'nbg2' }, { catalogue }, 'not-offered location'],
  [{ location: '77' }, {}, ''],
  [{ location: '3' }, { balancer }, ''],
  [{ type: 'lb41' }, { ports: SIX }, 'unrecognised-value type'],
  [{ 'network-zone': 'anything' }, { catalogue }, 'no-effect network-zone'],
  [{}, { balancer }, 'location-fixed location'],
  [{ location: '', 'network-zone': 'us-east' }, { balancer }, 'location-fixed network-zone'],
  [{}, { ports: [UDP] }, 'no-tcp-port spec.ports'],
  [{}, { ports: [53, UDP] }, 'unsupported-protocol spec.ports'],
  [{}, { ports: SIX }, 'too-many-ports spec.ports'],
  [{ type: 'lb21' }, { ports: SIX }, ''],
  [{ location: 'hel1' }, { ports: SIX, balancer }, ''],
  [{ location: 'hel1', type: 'lb11' }, { ports: SIX, balancer }, 'too-many-ports spec.ports'],
  [{}, { ports: [{ port: 80 }] }, ''],
  [{}, { ports: [{ port: 80 }], spec: { allocateLoadBalancerNodePorts: false } }, 'missing-node-port spec.allocateLoadBalancerNodePorts'],
  [{}, { spec: { loadBalancerIP: '192.0.2.1' } }, 'no-effect spec.loadBalancerIP'],
  [{}, { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } }, 'open-to-all spec.loadBalancerSourceRanges'],
  [{ 'http-redirect-http': 'true' }, {}, 'redirect-needs-https http-redirect-http'],
  [{ 'http-redirect-http': 'false' }, {}, ''],
  [{ 'http-redirect-http': 'true', protocol: 'htps', 'http-certificates': 'a' }, {}, 'invalid-value protocol'],
  [{ ...HTTPS, 'http-redirect-http': 'true' }, { ports: [443] }, ''],
  [{ ...HTTPS, 'http-redirect-http': 'true', 'port.22.protocol': 'tcp' }, { ports: [22, 443] }, ''],
  [{ ...HTTPS, 'http-redirect-http': 'true' }, { ports: [443, 8443] }, 'redirect-port-taken http-redirect-http'],
  [{ ...HTTPS, 'port.443.http-redirect-http': 'true' }, { ports: [443, 8443] }, ''],
  [{ ...HTTPS, 'port.443.http-redirect-http': 'true' }, { ports: [80, 443] }, 'redirect-port-taken port.443.http-redirect-http; client-protocol-differs protocol'],
  [{ protocol: 'https' }, { ports: [443, 8443] }, 'missing-certificate protocol'],
  [{ 'port.443.protocol': 'https' }, { ports: [80, 443] }, 'missing-certificate port.443.protocol'],
  [{ protocol: 'https', 'certificate-type': 'Managed' }, {}, 'invalid-value certificate-type'],
  [{ protocol: 'https', 'certificate-type': 'managed' }, {}, 'missing-certificate-domains certificate-type'],
  [MANAGED, { ports: [1, 2] }, ''],
  [{ ...MANAGED, 'port.2.http-managed-certificate-domains': 'b.example' }, { ports: [1, 2] }, 'managed-certificates-differ port.2.http-managed-certificate-domains'],
  [{ ...MANAGED, 'http-certificates': 'gone' }, { certificates }, 'no-effect http-certificates'],
  [{ ...HTTPS, 'http-managed-certificate-name': 'x' }, {}, 'no-effect http-managed-certificate-name'],
  [{ ...HTTPS, 'http-certificates': '4,shop' }, { certificates }, ''],
  [HTTPS, { certificates: [] }, 'unknown-certificate http-certificates'],
  [HTTPS, { certificates: [], managed: false }, ''],
  [{ ...HTTPS, 'http-certificates': [...'abcdefghijk'].join() }, {}, 'too-many-certificates http-certificates'],
  [{ 'port.80.protocol': 'http', 'port.443.protocol': 'https', 'http-certificates': 'shop', 'http-sticky-sessions': 'true' }, { ports: [80, 443, 22] }, ''],
  [{ protocol: 'http', 'port.22.protocol': 'tcp', 'port.22.http-cookie-name': 'c' }, { ports: [80, 22] }, 'no-effect port.22.http-cookie-name'],
  [{ 'http-sticky-sessions': 'true', 'health-check-http-path': '/' }, {}, 'no-effect http-sticky-sessions; no-effect health-check-http-path'],
  [{ 'health-check-timeout': '20s' }, {}, 'timeout-above-interval health-check-timeout'],
  [{ 'health-check-interval': '3s' }, {}, ''],
  [{ 'disable-public-network': 'true' }, {}, 'needs-private-targets disable-public-network'],
  [{ 'disable-public-network': 'true' }, { guest: true }, ''],
  [{ 'disable-public-network': 'true' }, { managed: false, policy: policyWith({ defaults: { 'use-private-ip': 'true' } }) }, ''],
  [{ ...PRIVATE_ONLY, 'public-net-ipv6': '5' }, {}, 'needs-public-network public-net-ipv6'],
  [{ ...PRIVATE_ONLY, 'disable-private-ingress': 'true' }, {}, 'no-address disable-private-ingress'],
  [{ ...PRIVATE_ONLY, 'disable-private-ingress': 'true', hostname: 'a.example' }, {}, ''],
  [PRIVATE_ONLY, { policy: noNetwork }, 'no-network use-private-ip'],
  [PRIVATE_ONLY, { policy: noNetwork, managed: false }, ''],
  [{ ...PRIVATE_ONLY, location: 'hel1' }, { policy: noNetwork, balancer: balancerWith({ private_net: [{ network: 1 }] }) }, ''],
  [{ 'private-ipv4': '10.0.1.5' }, { policy: noNetwork }, 'no-effect private-ipv4'],
  [{ 'private-ipv4': '10.0.2.5', 'private-subnet-ip-range': '10.0.1.0/24' }, {}, 'address-outside-subnet private-ipv4'],
  [{ 'private-ipv4': '10.0.2.5' }, { network }, 'address-outside-subnet private-ipv4'],
  [{ 'private-ipv4': '10.0.1.5', 'private-subnet-ip-range': '10.0.1.0/24' }, { network }, ''],
  [{ 'private-subnet-ip-range': '10.0.2.0/24' }, { network }, 'unknown-subnet private-subnet-ip-range'],
  [{ location: 'ash', 'use-private-ip': 'true' }, { network }, 'unknown-subnet location'],
  [{ retain: 'true', defaulted: '' }, { managed: false }, 'no-effect retain'],
  [{ targets: 'endpoints' }, {}, ''],
  [{ targets: 'endpoints' }, { spec: { selector: undefined } }, 'endpoints-without-selector targets'],
])('rule %#: %j', (annotations, context, expected) => expect(brief(check(annotations, context))).toBe(expected));

test.each([
  [{ location: 'NBG1' }, 'Write "nbg1".'],
  [{ location: 'nbg1-dc3' }, 'Write "nbg1".'],
  [{ location: 'fns1' }, 'Write "fsn1".'],
  [{ location: 'hel' }, 'Write "hel1".'],
  [{ location: 'eu-central' }, `Replace this line with ${full('network-zone')}: "eu-central"`],
  [{ location: undefined, 'network-zone': 'fsn1' }, `Replace this line with ${full('location')}: "fsn1"`],
  [{ location: undefined, 'network-zone': 'eu-central-1' }, 'Write "eu-central".'],
  [{ type: 'LB-21' }, 'Write "lb21".'],
])('the near miss %j is denied without a catalogue', (annotations, remedy) => {
  expect(check(annotations)).toMatchObject([{ severity: 'error', remedy }]);
});

test('a type with swapped digits is not corrected to the dearer one', () => {
  expect(check({ type: 'lb12' })).toMatchObject([{ remedy: expect.stringContaining('one of lb11, lb21') }]);
});

describe('id', () => {
  const onlyId = { id: '5550001', name: undefined };

  test('is answered with the name that adopts the balancer, and nothing else', () => {
    expect(check({ ...onlyId, location: undefined }, { balancers: [balancer] })).toMatchObject([
      { code: 'read-only-annotation', remedy: expect.stringMatching(/cloud\/name: "edge"$/) },
    ]);
    expect(check(onlyId, { balancers: [balancer] })[0].remedy).toContain('location: "hel1"');
  });

  test('is answered with a command when Hetzner was not asked', () => {
    expect(check(onlyId)).toMatchObject([{ remedy: expect.stringContaining('hcloud load-balancer describe 5550001') }]);
    expect(check({ id: '1; reboot' })[0].remedy).not.toContain('reboot');
  });

  test('says when there is no such balancer, or the name is right already', () => {
    expect(check(onlyId, { balancers: [] })[0].message).toContain('no balancer with that ID');
    expect(check({ ...onlyId, name: 'edge', location: 'hel1' }, { balancer })[0].remedy).toMatch(/^Remove it/);
  });
});

// biome-ignore format: one case to a row
test.each([
  [{ 'health-check-http-path': '/livez' }, {}, ''],
  [{}, { metadata: { namespace: 'warden' } }, ''],
  [{}, { metadata: { namespace: 'shop' } }, 'control-plane-not-allowed targets'],
  [{}, { spec: { loadBalancerClass: undefined } }, 'control-plane-not-allowed spec.loadBalancerClass'],
  [{}, { spec: { selector: { a: 'b' } } }, 'control-plane-not-allowed spec.selector'],
  [{ 'share-with': '*' }, {}, 'control-plane-not-allowed share-with'],
  [{}, { ports: [{ port: 443, targetPort: 'https' }] }, 'control-plane-port spec.ports'],
  [{}, { ports: [{ port: 9345 }] }, 'control-plane-port spec.ports'],
  [{ protocol: 'http' }, {}, 'control-plane-port protocol'],
  [{ 'port.6443.uses-proxyprotocol': 'true' }, {}, 'control-plane-port port.6443.uses-proxyprotocol'],
  [{ 'port.80.protocol': 'http' }, { ports: [{ port: 6443 }, { port: 80 }] }, ''],
])('control plane %#: %j %j', (annotations, options, expected) => {
  expect(brief(validate(controlPlaneWith(annotations, options)))).toBe(expected);
});

test('a finding on a default says where the value came from', () => {
  expect(check({ defaulted: full('location') }, { balancer })[0].message).toContain('default');
});
