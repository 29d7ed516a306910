import { describe, expect, test } from 'vitest';
import { running } from './scenario.ts';
import { balancer, listener, RELEASED_WEB } from './snapshot.ts';

const DOMAINS = 'http-managed-certificate-domains';
const MANAGED = {
  'hcloud-warden/port.443.protocol': 'https',
  'certificate-type': 'managed',
  [DOMAINS]: 'a.example.com,b.example.com',
};
const DEFAULT_NAME = 'ccm-managed-certificate-web';
const HCCM_LABEL = 'hcloud-ccm/service-uid';
const UPLOADED = { id: 5, name: 'shop', type: 'uploaded', labels: {}, domain_names: [], status: null };

const requested = (annotations = {}, options = {}) =>
  running({ ...MANAGED, ...annotations }, { fields: { ports: [80, 443] }, ...options });
const served = ({ balancer }) => balancer.services.find(({ listen_port }) => listen_port === 443).http.certificates;

function issued(annotations = {}, options = {}) {
  const scenario = requested(annotations, options);
  scenario.project.setIssuance('completed');
  scenario.reconcile();
  return scenario;
}

describe('a managed certificate', () => {
  test("is requested with the Service's domains and labels", () => {
    expect(requested().project.certificates).toMatchObject([
      {
        name: DEFAULT_NAME,
        domain_names: ['a.example.com', 'b.example.com'],
        labels: {
          'hcloud-warden/cluster': 'prod',
          'hcloud-warden/namespace': 'shop',
          'hcloud-warden/service-uid': 'web',
          [HCCM_LABEL]: 'web',
        },
      },
    ]);
  });

  test('is requested once for several HTTPS ports', () => {
    expect(requested({ protocol: 'https' }).project.certificates).toHaveLength(1);
  });

  test('delays only the HTTPS listener while it is being issued', () => {
    const scenario = requested();
    expect(scenario.ports).toEqual([80]);
    expect(scenario.plan()).toMatchObject({
      ready: false,
      degraded: false,
      reason: 'CertificatePending',
      plan: { recheck: ['certificates'] },
    });
    scenario.project.setIssuance('completed');
    expect(scenario.reconcile()).toMatchObject({
      steps: ['add-listener 443'],
      ready: true,
      plan: { recheck: [] },
    });
    expect(served(scenario)).toEqual([scenario.project.certificates[0].id]);
  });

  test("that failed reports Hetzner's reason, and is retried only when the retry is due", () => {
    const scenario = requested();
    scenario.project.setIssuance('failed', { code: 'dns_zone_not_found', message: 'no such zone' });
    expect(scenario.reconcile()).toMatchObject({
      steps: [],
      ready: false,
      reason: 'CertificateFailed',
      message: expect.stringMatching(/no such zone.*dns_zone_not_found.*hcloud certificate retry \d+/),
    });
    expect(scenario.reconcile('web', { retriesCertificates: true }).steps).toEqual(['retry-certificate']);
  });

  test.each([
    ['the domains change', { [DOMAINS]: 'c.example.com' }],
    ['the staging CA is chosen', { 'http-managed-certificate-acme-staging': 'true' }],
  ])('serves until its replacement is issued when %s', (_, change) => {
    const scenario = issued();
    expect(scenario.update(change)).toMatchObject({ steps: ['create-certificate'], ready: true });
    const [old, replacement] = scenario.project.certificates;
    expect(served(scenario)).toEqual([old.id]);
    expect(replacement.labels).not.toHaveProperty([HCCM_LABEL]);

    scenario.project.setIssuance('completed');
    expect(scenario.reconcile().steps).toEqual(['update-listener 443', 'delete-certificate', 'update-certificate']);
    expect(served(scenario)).toEqual([replacement.id]);
    expect(scenario.project.certificates).toMatchObject([{ name: DEFAULT_NAME, labels: { [HCCM_LABEL]: 'web' } }]);
  });

  test('keeps serving when its replacement fails', () => {
    const scenario = issued();
    scenario.update({ [DOMAINS]: 'c.example.com' });
    scenario.project.setIssuance('failed');
    expect(scenario.reconcile()).toMatchObject({ steps: [], ready: true, degraded: true });
  });

  test('is not replaced for another order or letter case of its domains', () => {
    expect(issued().update({ [DOMAINS]: 'B.example.com,a.example.com' })).toMatchObject({ steps: [], ready: true });
  });

  test('is renamed, not replaced, when its name changes', () => {
    const scenario = issued();
    expect(scenario.update({ 'http-managed-certificate-name': 'store' }).steps).toEqual(['update-certificate']);
    expect(scenario.project.certificates).toMatchObject([{ name: 'store' }]);
  });

  test("gets a suffix when its name is another certificate's", () => {
    const { project } = issued({ 'http-managed-certificate-name': 'shop' }, { certificates: [UPLOADED] });
    expect(project.certificates).toMatchObject([UPLOADED, { name: expect.stringMatching(/^shop-\w+$/) }]);
  });

  test('is deleted after its last HTTPS listener', () => {
    expect(issued().update({}, { ports: [80] }).steps).toEqual(['delete-listener 443', 'delete-certificate']);
  });

  test('is deleted after its balancer', () => {
    expect(issued().delete().steps).toEqual(['delete-balancer', 'delete-certificate']);
  });

  test('is deleted with the Service when the balancer is already gone', () => {
    const scenario = issued();
    scenario.project.balancers = [];
    expect(scenario.delete()).toMatchObject({ steps: ['delete-certificate'], kind: 'finalize' });
  });

  test('is kept while another balancer uses it', () => {
    const scenario = issued();
    const https = { ...listener(443), protocol: 'https', http: { certificates: served(scenario) } };
    scenario.project.balancers = [...scenario.project.balancers, balancer({ name: 'other', services: [https] })];
    expect(scenario.delete()).toMatchObject({ steps: ['delete-balancer'], kind: 'finalize' });
  });

  test("keeps only HCCM's label and its creator when the Service is released", () => {
    const scenario = issued();
    scenario.options.hccm = 'on';
    scenario.reconcile();
    expect(scenario.project.certificates.map(({ labels }) => labels)).toEqual([RELEASED_WEB]);
  });

  test.each([
    ['its balancer', () => {}],
    ['no balancer', ({ project }) => project.balancers.pop()],
  ])('that Hetzner will not delete keeps the finalizer of a Service with %s', (_, arrange) => {
    const scenario = issued();
    arrange(scenario);
    scenario.rejects = /delete-certificate/;
    expect(scenario.delete()).toMatchObject({
      reason: 'CleanupFailed',
      message: expect.stringContaining('Hetzner refused to delete a certificate: not today'),
    });
  });
});

describe('an uploaded certificate', () => {
  const using = (references) =>
    running(
      { protocol: 'https', 'http-certificates': references },
      { fields: { ports: [443] }, certificates: [UPLOADED] },
    );

  test.each(['shop', '5', 'shop,5'])('is found by %s', (references) => {
    expect(served(using(references))).toEqual([5]);
  });

  test('is never deleted', () => {
    expect(using('shop').delete().steps).toEqual(['delete-balancer']);
  });

  test('that does not exist leaves the listener as it is', () => {
    expect(using('shop').update({ 'http-certificates': 'shop,gone' })).toMatchObject({ steps: [], ready: false });
  });
});

describe('while the certificates cannot be read', () => {
  test('none is requested, and a new HTTPS listener waits', () => {
    const scenario = requested({}, { unread: ['certificates'] });
    expect([scenario.ports, scenario.project.certificates]).toEqual([[80], []]);
    expect(scenario.plan()).toMatchObject({ ready: false, reason: 'CertificatesUnread' });
  });

  test('an HTTPS listener keeps its certificate', () => {
    const scenario = issued();
    scenario.options.unread = ['certificates'];
    expect(scenario.reconcile()).toMatchObject({ steps: [], ready: true });
  });
});
