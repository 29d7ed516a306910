import { describe, expect, test } from 'vitest';
import { listFindings } from '../../../../src/commands/doctor/causes.ts';
import { objectOf } from '../../../../src/commands/doctor/findings.ts';
import { checkCondition } from '../../../../src/commands/doctor/services.ts';
import { observe } from '../../../../src/core/plan/builder/observe.ts';
import { planService } from '../../../../src/core/plan/plan.ts';
import { parseService } from '../../../../src/core/snapshot/parsed-service.ts';
import { Scenario } from '../../core/plan/scenario.ts';
import { node } from '../../core/plan/snapshot.ts';

const VALID = {
  kind: 'valid',
  fingerprint: 'shop.example/1',
  chainDigest: 'shop.example/1/ca',
  notBefore: '2026-05-01T00:00:00Z',
  notAfter: '2026-07-30T00:00:00Z',
};
const EXCLUDED = node(2, { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } });

/** What doctor makes of the condition of a Service whose Secret has gone through these states. */
function diagnose(states, nodes = [node(1)], expiry = undefined) {
  const secrets = { 'shop/tls': { kind: 'absent' } };
  const scenario = new Scenario([], [], { secrets, nodes, now: Date.parse('2026-06-01T00:00:00Z') });
  const https = { 'hcloud-warden/port.443.protocol': 'https', 'hcloud-warden/tls-secret': 'tls' };
  scenario.create('web', https, { ports: [80, 443] });
  for (const state of states) {
    secrets['shop/tls'] = state;
    scenario.reconcile('web', { rounds: 2 });
  }
  if (expiry) scenario.project.setExpiry(VALID.fingerprint, expiry);
  const snapshot = scenario.snapshot();
  const plan = planService(observe(scenario.service(), snapshot));
  const service = { ...scenario.service(), status: { conditions: plan.outcome.conditions } };
  const problems = checkCondition({ input: parseService(service, snapshot), owner: 'hcloud-warden' }, plan);
  return { problems, object: objectOf(service) };
}

describe.each([
  ['not-ready', []],
  ['degraded', [VALID]],
])('a Service that is %s', (code, before) => {
  test.each([
    [{ kind: 'absent' }, /^Create the Secret .* do so\.$/],
    [{ kind: 'invalid', problem: 'has no key' }, /^Correct the Secret, or name another in tls-secret\.$/],
    [{ kind: 'forbidden' }, /^Add shop to the chart's value tlsSecrets\.namespaces\.$/],
  ])('for a Secret that is %j gets its fix, also beside a Node that is left out', (state, fix) => {
    for (const nodes of [[node(1)], [node(1), EXCLUDED]]) {
      expect(diagnose([...before, state], nodes).problems).toMatchObject([
        { code, remedy: expect.stringMatching(fix) },
      ]);
    }
  });

  test('for want of the right to read Secrets is one finding with that cause', () => {
    const { problems, object } = diagnose([...before, { kind: 'forbidden' }]);
    const cause = { code: 'tls-secret-forbidden', severity: 'warning', objects: [object], commands: [] };
    expect(listFindings([cause, ...problems])).toMatchObject([{ code: cause.code, effects: [{ code }] }]);
  });
});

test("a Secret that doctor's user may not read is no problem of a listener that serves", () => {
  expect(diagnose([VALID, undefined]).problems).toEqual([]);
});

test('an expired certificate is one finding', () => {
  const { problems, object } = diagnose([VALID], undefined, '2026-05-31T00:00:00Z');
  const cause = { code: 'certificate-expired', severity: 'error', objects: [object], commands: [] };
  expect(listFindings([cause, ...problems])).toMatchObject([{ code: cause.code, effects: [{ code: 'not-ready' }] }]);
});

test('a second problem is not printed as the fix of the first', () => {
  const [{ message, remedy }] = diagnose([VALID, { kind: 'absent' }], [node(1), node(9)]).problems;
  expect(message).toMatch(/The Secret "tls" does not exist.* Left out: n9/);
  expect(remedy).toMatch(/^Create the Secret/);
  expect(remedy).not.toContain('Left out');
});
