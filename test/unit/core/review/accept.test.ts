import { expect, test } from 'vitest';
import { readPolicy } from '../../../../src/cli/config/policy.ts';
import { withoutAcceptedProblems } from '../../../../src/commands/doctor/causes.ts';
import { problem } from '../../../../src/commands/doctor/findings.ts';
import { parseAnnotations } from '../../../../src/core/annotations/parse.ts';
import { offlineValidator, validateChange } from '../../../../src/core/review/review.ts';
import { withoutAccepted } from '../../../../src/core/validation/accept.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const ACCEPT = 'hcloud-warden/accept';

const serviceWith = (annotations, name = 'web') => ({
  metadata: {
    name,
    namespace: 'shop',
    annotations: { [`${KEY}name`]: name, [`${KEY}location`]: 'nbg1', ...annotations },
  },
  spec: { type: 'LoadBalancer', ports: [{ port: 80, nodePort: 30_080 }] },
});
const admit = (annotations, flags = {}) =>
  validateChange(offlineValidator(readPolicy(flags, {}), {}), undefined, serviceWith(annotations));
const codesOf = (findings) => findings.map(({ severity, code }) => `${severity} ${code}`);

test('leaves out the listed warnings only, also on a Service that HCCM runs', () => {
  const warned = { [`${KEY}nope`]: 'x', [`${KEY}network-zone`]: 'eu-central' };
  expect(codesOf(admit({ ...warned, [ACCEPT]: 'unknown-annotation' }))).toEqual(['warning no-effect']);
  expect(admit({ ...warned, [ACCEPT]: ' no-effect, unknown-annotation,' })).toEqual([]);
  expect(admit({ [`${KEY}nope`]: 'x', [ACCEPT]: 'unknown-annotation' }, { manage: 'class' })).toEqual([]);
});

test('never lifts a denial, and says so', () => {
  const findings = admit({ [`${KEY}location`]: 'NBG1', [ACCEPT]: 'not-offered' });
  expect(findings).toMatchObject([{ severity: 'error', message: expect.stringContaining('does not lift an error') }]);
});

test('keeps a warning that was made an error beforehand', () => {
  const raised = admit({ [`${KEY}nope`]: 'x' }).map((found) => ({ ...found, severity: 'error' }));
  const kept = withoutAccepted(raised, serviceWith({ [ACCEPT]: 'unknown-annotation' }));
  expect(codesOf(kept)).toEqual(['error unknown-annotation']);
});

test('tells of an unknown code, and knows those of lint and doctor', () => {
  expect(admit({ [ACCEPT]: 'no-efect,unquoted-value,targets-unhealthy' })).toMatchObject([
    { severity: 'warning', code: 'unknown-code', key: ACCEPT, remedy: 'Write "no-effect".' },
  ]);
});

test("doctor leaves out a Service's accepted warnings, and no other object's", () => {
  const services = [serviceWith({ [ACCEPT]: 'degraded,not-ready' }, 'a'), serviceWith({}, 'b')];
  const problems = [
    ['degraded', 'Service/shop/a'],
    ['not-ready', 'Service/shop/a'],
    ['degraded', 'Service/shop/b'],
    ['budget-low', undefined],
  ].map(([code, object]) => problem(code, object, { message: 'm', remedy: 'r' }));
  const kept = withoutAcceptedProblems(services, problems).map(({ code, objects }) => `${code} ${objects}`);
  expect(kept).toEqual(['not-ready Service/shop/a', 'degraded Service/shop/b', 'budget-low ']);
});

test.each([
  ['network', '4711', /^Remove the line.*HCLOUD_NETWORK/],
  ['http-redirect-https', 'false', /^Remove the line: "false"/],
  ['http-redirect-https', 'true', /^The nearest real key is \S+http-redirect-http,/],
  ['uses-proxyprotcol', 'false', /^The nearest real key is \S+uses-proxyprotocol\.$/],
  ['locaton', 'fsn1', /^Remove the line.*is set already/],
  ['ip4', '192.0.2.1', /^Remove the line\.$/],
  ['health-check', 'true', /^Remove the line, or .*which takes/],
])('the hint for the unknown key %s with %j leads somewhere', (name, value, remedy) => {
  expect(parseAnnotations(serviceWith({ [KEY + name]: value })).findings[0].remedy).toMatch(remedy);
});
