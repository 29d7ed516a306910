import { expect, test } from 'vitest';
import { checkUpdate, ratchet } from '../../../../src/core/validation/update.ts';
import { checkService } from '../../../../src/core/validation/validate.ts';
import { controlPlaneWith, serviceWith } from '../annotations/services.ts';
import { balancerWith, policyWith } from './context.ts';

const status = { loadBalancer: { ingress: [{ ip: '192.0.2.1' }] } };
const live = (annotations, options) =>
  serviceWith({ name: 'web', location: 'hel1', ...annotations }, { status, ...options });
const zone = (name) => ({ location: undefined, 'network-zone': name });
const withPorts = (count) => live({}, { ports: Array.from({ length: count }, (_, at) => at + 1) });

function update(before, after, known) {
  const context = { policy: policyWith(), managed: true, ...known };
  const findings = [...checkService(after, context), ...checkUpdate(before, after, context)];
  return ratchet(findings, checkService(before, context), before, after)
    .map(({ severity, code }) => `${severity} ${code}`)
    .join('; ');
}

test.each([
  [{ id: '1' }, { id: '1', protocol: 'http' }, 'warning read-only-annotation'],
  [{ id: '1' }, { id: '2' }, 'error read-only-annotation'],
  [{}, { id: '1' }, 'error read-only-annotation'],
  [{ id: '1' }, {}, ''],
  [{ id: '1', name: undefined }, { name: undefined }, 'warning missing-name'],
  [{ id: '1' }, { name: undefined }, 'error missing-name'],
  [{ retain: 'yes' }, { retain: 'yes', protect: 'yes' }, 'warning invalid-value; error invalid-value'],
  [{ retain: 'yes' }, { retain: 'on' }, 'error invalid-value'],
  [{}, { location: 'nbg1' }, 'error location-fixed'],
  [{}, { location: '3' }, ''],
  [{ location: 'HEL1' }, {}, ''],
  [{}, zone('eu-central'), ''],
  [{}, zone('us-east'), 'error location-fixed'],
  [zone('eu-central'), {}, ''],
  [zone('eu-central'), { location: 'ash' }, 'error location-fixed'],
  [{ 'private-ipv4': '10.0.0.5' }, { 'private-ipv4': '10.0.0.6' }, 'warning private-address-change'],
  [{}, { 'public-net-ipv4': '11' }, 'warning primary-ip-fixed'],
])('from %j to %j: %s', (before, after, expected) => expect(update(live(before), live(after))).toBe(expected));

test('a Service that has no balancer yet may change its location', () => {
  expect(update(live({}, { status: undefined }), live({ location: 'nbg1' }))).toBe('');
});

test('writing down what the balancer already has draws nothing', () => {
  const balancer = balancerWith({ private_net: [{ network: 9, ip: '10.0.0.5' }] });
  const after = live({ 'private-ipv4': '10.0.0.5', 'public-net-ipv4': '11' });
  expect(update(live({ location: 'nbg1' }), after, { balancer })).toBe('');
});

test.each([
  ['the only target', [false], 'warning private-address-change'],
  ['one of two targets', [false, false], ''],
  ['a target that is private already', [true], ''],
])('use-private-ip for %s', (_name, arePrivate, expected) => {
  const targets = arePrivate.map((use_private_ip, at) => ({ type: 'server', server: { id: at + 1 }, use_private_ip }));
  const balancer = balancerWith({ targets, private_net: [{ network: 9, ip: '10.0.0.5' }] });
  const known = { balancer, policy: policyWith({ network: 'k8s' }) };
  expect(update(live({}), live({ 'use-private-ip': 'true' }), known)).toBe(expected);
});

test('too many ports may become fewer, but not more', () => {
  expect(update(withPorts(7), withPorts(6))).toBe('warning too-many-ports');
  expect(update(withPorts(6), withPorts(7))).toBe('error too-many-ports');
});

test('the control plane cannot be locked out', () => {
  const before = controlPlaneWith({}, { ports: [{ port: 6443, nodePort: 30000 }] });
  const ports = (...list) => controlPlaneWith({}, { ports: list });
  expect(update(before, controlPlaneWith({ targets: undefined }, before.spec))).toBe('error control-plane-lockout');
  expect(update(before, ports({ port: 8443 }))).toBe('error control-plane-lockout');
  expect(update(before, ports({ port: 8443, targetPort: 6443 }))).toBe('');
});

test('a location may change where no balancer exists, or where it was misspelt', () => {
  expect(update(live({}), live({ location: 'nbg1' }), { balancers: [] })).toBe('');
  expect(update(live(zone('eu-centrall')), live(zone('eu-central')))).toBe('');
});

test('giving one port its NodePort passes while another still lacks one', () => {
  const unallocated = (...ports) => ({
    ...live({}),
    spec: { type: 'LoadBalancer', allocateLoadBalancerNodePorts: false, ports },
  });
  const before = unallocated({ port: 80 }, { port: 443 });
  expect(update(before, unallocated({ port: 80, nodePort: 30080 }, { port: 443 }))).toBe('warning missing-node-port');
  expect(update(before, unallocated({ port: 22 }, { port: 443 }))).toBe('error missing-node-port');
});
