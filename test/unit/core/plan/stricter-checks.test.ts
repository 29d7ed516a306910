import { describe, expect, test } from 'vitest';
import { definitionOf } from '../../../../src/core/plan/steps/table.ts';
import { ownersListener, running, Scenario, terraformBalancer } from './scenario.ts';
import { service, UNTAKEN } from './snapshot.ts';

const CERTIFICATE = { id: 1, name: 'site', type: 'uploaded', labels: {}, domain_names: [], status: null };
const HTTP_CHECK = { 'health-check-protocol': 'http' };
const HTTP = { domain: null, path: '/', status_codes: ['2??', '3??'], tls: false };

const withCheck = (listener, http) => ({
  ...listener,
  health_check: { ...listener.health_check, protocol: 'http', http: { ...HTTP, ...http } },
});
const checkOf = (scenario) => scenario.balancer.services[0].health_check;

/** Gives the balancer's only listener this HTTP check, and its targets these verdicts. */
function leftByEarlierRelease(scenario, http, verdicts) {
  const { services, targets } = scenario.balancer;
  scenario.project.edit({
    services: [withCheck(services[0], http)],
    targets: targets.map((target, at) => ({
      ...target,
      health_status: [{ listen_port: services[0].listen_port, status: verdicts[at] ?? 'unknown' }],
    })),
  });
  return scenario;
}

const VERDICTS = [
  [['healthy', 'unhealthy'], false],
  [['unknown', 'unknown'], false],
  [['unhealthy', 'unhealthy'], true],
  [['unhealthy', 'unknown'], true],
];

describe('a check over TLS that nobody asked for', () => {
  const https = (verdicts) => {
    const annotations = { protocol: 'https', 'http-certificates': 'site', 'health-check-interval': '5s' };
    const scenario = running(annotations, { fields: { ports: [443] }, certificates: [CERTIFICATE] });
    return leftByEarlierRelease(scenario, { tls: true }, verdicts);
  };

  test.each(VERDICTS)('with the verdicts %j is corrected: %s', (verdicts, isCorrected) => {
    const scenario = https(verdicts);
    expect(scenario.reconcile().steps).toEqual(isCorrected ? ['update-listener 443'] : []);
    expect(checkOf(scenario).http?.tls).toBe(isCorrected ? undefined : true);
  });

  test('gives way to a stated protocol, although it passes', () => {
    const scenario = https(['healthy', 'healthy']);
    scenario.update({ 'health-check-protocol': 'tcp' });
    expect(checkOf(scenario).protocol).toBe('tcp');
  });
});

describe("the text that an adopted listener's check looks for", () => {
  const original = withCheck(ownersListener(80), { response: 'legacy' });
  const found = terraformBalancer({ services: [original], labels: { 'hcloud-warden/adopt': 'shop' } });

  test('is cleared in the request and shown in the plan', () => {
    const { plan } = new Scenario([service('web', HTTP_CHECK, UNTAKEN)], [found]).plan();
    const step = plan.steps.find(({ kind }) => kind === 'update-listener');
    expect(definitionOf(step).requests(step, { balancerId: 1 })[0].body.health_check.http.response).toBe('');
    expect(definitionOf(step).changes(step)).toContainEqual({ field: 'health_check.http.response', before: 'legacy' });
  });

  test.each(VERDICTS)('if it was left in place, with the verdicts %j is cleared: %s', (verdicts, isCleared) => {
    const scenario = leftByEarlierRelease(
      running(HTTP_CHECK, { balancers: [found] }),
      { response: 'legacy' },
      verdicts,
    );
    scenario.reconcile();
    expect(checkOf(scenario).http.response).toBe(isCleared ? undefined : 'legacy');
    scenario.delete();
    expect(scenario.balancer.services).toEqual([original]);
  });
});

test('text that someone adds to a check is drift', () => {
  const scenario = leftByEarlierRelease(running(HTTP_CHECK), { response: 'ok' }, ['healthy', 'healthy']);
  expect(scenario.reconcile().steps).toEqual(['record-rollback', 'update-listener 80']);
});
