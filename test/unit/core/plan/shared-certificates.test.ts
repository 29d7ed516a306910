import { expect, test } from 'vitest';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { Scenario } from './scenario.ts';
import { createdAt, service, UNTAKEN, upTo } from './snapshot.ts';

const namesOf = (prefix, count) => upTo(count).map((at) => `${prefix}-${at}`);
const tls = (prefix, count) => ({ protocol: 'https', 'hcloud-warden/tls-secret': namesOf(prefix, count).join() });
const GUEST = { ports: [8443], ...createdAt(1) };

/** A holder with eight Secrets, on a type that holds ten certificates or 25. */
function holding(type) {
  const dates = { notBefore: '2026-01-01T00:00:00Z', notAfter: '2027-01-01T00:00:00Z' };
  const names = [...namesOf('holder', 8), ...namesOf('guest', 8)];
  const secrets = names.map((name) => [
    `shop/${name}`,
    { kind: 'valid', fingerprint: `${name}/ca`, chainDigest: `${name}/ca`, ...dates },
  ]);
  const scenario = new Scenario([], [], { secrets: Object.fromEntries(secrets), now: Date.parse('2026-02-01') });
  add(scenario, 'web', { ...tls('holder', 8), type, 'hcloud-warden/share-with': 'shop' }, { ports: [443] });
  return scenario;
}

function add(scenario, name, annotations, fields) {
  scenario.services = [...scenario.services, service(name, annotations, { ...UNTAKEN, ...fields })];
  return scenario.reconcile(name, { rounds: 3 });
}

/** Admission reads no Secret. */
function errorsAtAdmission(scenario, written) {
  const { secrets } = scenario.options;
  scenario.options.secrets = {};
  const errors = scenario.review(written).filter(({ code }) => code.startsWith('error'));
  scenario.options.secrets = secrets;
  return errors.map(({ code, key }) => `${code} ${key.split('/')[1]}`);
}

test.each([
  ['guest', 2, []],
  ['guest', 3, ['error shared-balancer-full tls-secret']],
  ['holder', 8, []],
])("a guest's Secrets %s-1 to %i count against the limit, unless the holder has them too", (prefix, count, errors) => {
  const scenario = holding('lb11');
  expect(errorsAtAdmission(scenario, service('guest', tls(prefix, count), { ...UNTAKEN, ...GUEST }))).toEqual(errors);
  expect(add(scenario, 'guest', tls(prefix, count), GUEST).ready).toBe(errors.length === 0);
});

test("a holder cannot shrink below its guest's certificates, and the guest is not disturbed if it tries", () => {
  const scenario = holding('lb21');
  scenario.update({ protocol: 'tcp', 'hcloud-warden/tls-secret': undefined });
  add(
    scenario,
    'guest',
    { protocol: 'https', 'hcloud-warden/tls-secret': [...namesOf('guest', 8), ...namesOf('holder', 3)].join() },
    GUEST,
  );
  const smaller = withAnnotations(scenario.service(), { 'load-balancer.hetzner.cloud/type': 'lb11' });
  expect(errorsAtAdmission(scenario, smaller)).toEqual(['error shared-balancer-full type']);
  expect(scenario.update({ type: 'lb11' })).toMatchObject({ steps: [], reason: 'InvalidService' });
  expect(scenario.reconcile('guest').ready).toBe(true);
});
