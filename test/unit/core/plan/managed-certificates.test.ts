import { describe, expect, test } from 'vitest';
import { riskOf } from '../../../../src/core/plan/certificates/expiry.ts';
import { rejectionKey } from '../../../../src/core/plan/steps/table.ts';
import { certificateUse } from './certificate-use.ts';
import { running, Scenario } from './scenario.ts';
import { balancer, heldBy, listener, service } from './snapshot.ts';

const DOMAINS = 'http-managed-certificate-domains';
const STAGING = 'http-managed-certificate-acme-staging';
const MANAGED = { protocol: 'https', 'certificate-type': 'managed', [DOMAINS]: 'shop.example' };
const HTTPS_ONLY = { ports: [443] };
const UID = 'hcloud-warden/service-uid';
const HCCM = 'hcloud-ccm/service-uid';
const DAY_MS = 86_400_000;

const labelsOf = (uid, more = {}) => ({
  'hcloud-warden/cluster': 'prod',
  'hcloud-warden/namespace': 'shop',
  [UID]: uid,
  [HCCM]: uid,
  ...more,
});

function managed(fields = {}) {
  const status = { issuance: 'completed', renewal: 'scheduled', error: null };
  return { id: 5, name: 'earlier', type: 'managed', labels: {}, domain_names: ['SHOP.example'], status, ...fields };
}

function httpsListener(certificates) {
  const http = { sticky_sessions: false, cookie_name: 'HCLBSTICKY', cookie_lifetime: 300, timeout_idle: 50 };
  return { ...listener(443), protocol: 'https', http: { ...http, certificates } };
}

function issued(annotations = {}) {
  const scenario = running({ ...MANAGED, ...annotations }, { fields: HTTPS_ONLY });
  scenario.project.setIssuance('completed');
  scenario.reconcile();
  return scenario;
}

/** The history after Hetzner has refused the order in the next plan, because of another certificate. */
function afterRefusal(scenario) {
  const step = scenario.plan().plan.steps.find(({ kind }) => kind === 'create-certificate');
  return { rejections: new Map([[rejectionKey(step), 'a certificate with these domains exists (uniqueness_error)']]) };
}

describe("another owner's managed certificate for the same domains", () => {
  test.each([
    ['a leftover of HCCM', { [HCCM]: 'gone' }],
    ['one made by hand', {}],
    ['that of the cluster of which this is a copy', labelsOf('web', { 'hcloud-warden/cluster': 'original' })],
  ])('is named with the fix, buys no balancer and is never changed: %s', (_, labels) => {
    const scenario = running(MANAGED, { fields: HTTPS_ONLY, certificates: [managed({ labels })] });
    expect(scenario.plan()).toMatchObject({
      reason: 'CertificateConflict',
      message: expect.stringMatching(/"earlier" \(ID 5\).*http-certificates: "5".*hcloud certificate delete 5/),
    });
    expect(scenario.project.balancers).toEqual([]);
    expect(certificateUse(scenario.project.certificates[0], scenario.snapshot())).toBe('foreign');
    scenario.update({ 'certificate-type': undefined, [DOMAINS]: undefined, 'http-certificates': '5' });
    expect(scenario.balancer.services[0].http.certificates).toEqual([5]);
    scenario.delete();
    expect(scenario.project.certificates).toEqual([managed({ labels, used_by: [] })]);
  });

  test('does not hold up the other listeners', () => {
    const annotations = { ...MANAGED, 'hcloud-warden/port.80.protocol': 'tcp' };
    expect(running(annotations, { fields: { ports: [80, 443] }, certificates: [managed()] }).ports).toEqual([80]);
  });

  test.each([
    ['staging', { labels: { 'HC-Use-Staging-CA': 'true' } }],
    ['failed', { status: { issuance: 'failed' } }],
    ['uploaded', { type: 'uploaded', status: null }],
  ])('that is %s is named only once Hetzner has refused the order', (_, fields) => {
    const scenario = new Scenario([service('web', MANAGED, HTTPS_ONLY)], [], { certificates: [managed(fields)] });
    expect(scenario.plan().steps).toEqual(['create-certificate', 'create-balancer']);
    expect(scenario.plan('web', afterRefusal(scenario))).toMatchObject({ steps: [], reason: 'CertificateConflict' });
  });
});

describe('where Hetzner counts a staging certificate too', () => {
  test('it makes way for the production one', () => {
    const scenario = issued({ [STAGING]: 'true' });
    scenario.edit('web', { [STAGING]: undefined });
    const history = afterRefusal(scenario);
    expect(scenario.plan('web', history).steps).toEqual(['delete-listener 443', 'delete-certificate']);
    scenario.applyFirst(2, 'web', history);
    expect(scenario.plan('web', history)).toMatchObject({
      steps: ['create-certificate'],
      reason: 'CertificatePending',
    });
  });

  test('a production one does not make way for it', () => {
    const scenario = issued();
    scenario.edit('web', { [STAGING]: 'true' });
    expect(scenario.plan('web', afterRefusal(scenario))).toMatchObject({
      steps: [],
      ready: true,
      message: expect.stringContaining('add or remove a domain'),
    });
  });
});

test.each([
  ['web', 'green'],
  ['green', 'web'],
])('two Services with the same domains share a certificate, which outlives %s and goes with %s', (first, last) => {
  const scenario = issued();
  expect(scenario.create('green', { ...MANAGED, name: 'green' }, HTTPS_ONLY)).toMatchObject({ ready: true });
  expect(scenario.project.certificates).toMatchObject([{ labels: { [UID]: 'web' }, used_by: [{}, {}] }]);
  scenario.delete(first);
  expect(scenario.project.certificates).toMatchObject([{ used_by: [{}] }]);
  scenario.delete(last);
  expect(scenario.project.certificates).toEqual([]);
});

describe('after a restore with a new UID', () => {
  function restored(annotations, labels = labelsOf('old')) {
    const balancers = [balancer({ labels: heldBy('old'), services: [httpsListener([5])] })];
    return new Scenario([service('web', annotations, HTTPS_ONLY)], balancers, { certificates: [managed({ labels })] });
  }

  test('the certificate is taken over, and goes with the Service', () => {
    const scenario = restored(MANAGED);
    expect(scenario.reconcile()).toMatchObject({
      steps: ['update-balancer', 'update-certificate'],
      ready: true,
      degraded: false,
    });
    expect(scenario.project.certificates).toMatchObject([{ id: 5, labels: labelsOf('web') }]);
    scenario.delete();
    expect(scenario.project.certificates).toEqual([]);
  });

  test("HCCM's certificate is taken over with the balancer that HCCM ordered it for", () => {
    const scenario = restored(MANAGED, { [HCCM]: 'old' });
    expect(scenario.reconcile()).toMatchObject({ ready: true, degraded: false });
    expect(scenario.project.certificates).toMatchObject([{ id: 5, labels: labelsOf('web') }]);
  });

  test("HCCM's certificate for another balancer is not, until the command in the message has been run", () => {
    const scenario = restored(MANAGED, { [HCCM]: 'elsewhere' });
    const { steps, message } = scenario.reconcile();
    expect(steps).toEqual(['update-balancer']);
    const [, id, key, value] = /add-label --overwrite (\d+) (\S+)=(\w+)/.exec(message);
    scenario.project.apply({ kind: 'update-certificate', id: Number(id), after: { labels: { [key]: value } } });
    expect(scenario.reconcile()).toMatchObject({ ready: true, degraded: false });
  });

  test('a certificate for other domains serves until its successor is issued, and is then deleted', () => {
    const scenario = restored({ ...MANAGED, [DOMAINS]: 'store.example' });
    expect(scenario.reconcile()).toMatchObject({
      steps: ['update-balancer', 'create-certificate', 'update-certificate'],
      ready: true,
    });
    scenario.project.setIssuance('completed');
    scenario.reconcile();
    expect(scenario.project.certificates).toMatchObject([{ domain_names: ['store.example'], labels: labelsOf('web') }]);
  });

  test('a certificate that the Service no longer asks for is deleted', () => {
    expect(restored({}).reconcile().steps).toEqual(['update-balancer', 'update-listener 443', 'delete-certificate']);
  });

  test('a certificate that the Service names in http-certificates stays', () => {
    const scenario = restored({ protocol: 'https', 'http-certificates': 'earlier' });
    scenario.reconcile();
    scenario.delete();
    expect(certificateUse(scenario.project.certificates[0], scenario.snapshot())).toBe('leftover');
  });
});

describe('a certificate at risk', () => {
  const lasting = (days, fields = {}) =>
    managed({
      labels: labelsOf('web'),
      name: 'ccm-managed-certificate-web',
      not_valid_before: new Date(0).toISOString(),
      not_valid_after: new Date(days * DAY_MS).toISOString(),
      ...fields,
    });
  const FAILED = { status: { issuance: 'completed', renewal: 'failed', error: { code: 'dns', message: 'no zone' } } };

  function servingAt(day, certificates, annotations = MANAGED) {
    const balancers = [
      balancer({ labels: heldBy('web'), services: [httpsListener(certificates.map(({ id }) => id))] }),
    ];
    return new Scenario([service('web', annotations, HTTPS_ONLY)], balancers, { certificates, now: day * DAY_MS });
  }

  test.each([
    [90, 75, undefined],
    [90, 77, 'expiring'],
    [90, 90, 'expired'],
    [365, 350, undefined],
    [365, 352, 'expiring'],
    [6, 4.5, undefined],
    [6, 5.5, 'expiring'],
  ])('one of %i days is, on day %d: %s', (days, day, kind) => {
    expect(riskOf(lasting(days), day * DAY_MS)?.kind).toBe(kind);
  });

  test("makes the Service degraded with Hetzner's reason, and a failed renewal is retried when due", () => {
    const scenario = servingAt(61, [lasting(90, FAILED)]);
    expect(scenario.reconcile()).toMatchObject({
      steps: [],
      ready: true,
      degraded: true,
      message: expect.stringMatching(/expires on 1970-04-01.*"no zone" \(dns\).*hcloud certificate retry 5/),
    });
    expect(scenario.plan('web', { retriesCertificates: true }).steps).toEqual(['retry-certificate']);
  });

  test('makes the Service not ready only when every certificate of a listener has expired', () => {
    expect(servingAt(91, [lasting(90)]).plan()).toMatchObject({ steps: [], reason: 'CertificateExpired' });
    const uploads = [90, 365].map((days) =>
      lasting(days, { id: days, name: `c${days}`, type: 'uploaded', labels: {} }),
    );
    expect(servingAt(91, uploads, { protocol: 'https', 'http-certificates': 'c90,c365' }).plan()).toMatchObject({
      ready: true,
      message: expect.stringMatching(/"c90".* expired on .*Upload a renewed one/),
    });
  });
});
