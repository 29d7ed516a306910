import { generateKeyPairSync } from 'node:crypto';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { pemOf, piecesOfKeyIn, rsaKey, tlsPair, writeTlsSecret } from '../../dev/sandbox/tls-secrets.ts';
import { type Rig, startRig } from './balancer-rig.ts';

const NODES = ['web-1', 'web-2'];
const TLS = { tls: true };
const GRANTED = ['default', 'blog'];

let k: Rig;
let hetzner: Rig['hetzner'];

beforeAll(async () => {
  k = await startRig();
  hetzner = k.hetzner;
  for (const name of ['blog', 'later']) await k.addNamespace(name);
  await k.install({ tlsSecrets: { namespaces: GRANTED } });
  await k.addPool('web', [{}, {}]);
});
afterEach(() => hetzner.clearFaults());
afterAll(() => k?.stop());

const split = (key) => (key.includes('/') ? key.split('/') : ['default', key]);
const cli = (args) => k.cli(args, { env: { HCLOUD_NETWORK: 'k8s' } });
const setSecret = (key, pair) => writeTlsSecret(k.cluster, key, pair);
const certificatesFor = (domain) => hetzner.certificates().filter(({ domain_names }) => domain_names.includes(domain));
const reasonOf = (service) => k.conditionOf(service).reason;
const serves = (name, { fingerprint }) =>
  eventually(async () => expect(await k.answer(name, 443, TLS)).toMatchObject({ fingerprint }));

/** An HTTPS Service with pods. Gives the reply to its creation. */
async function expose(key, annotations, numbers = [443]) {
  const ports = numbers.map((port) => ({ name: `port-${port}`, port, targetPort: 8080 }));
  const [namespace, name] = split(key);
  const reply = await k.expose(
    name,
    { 'hcloud-warden/port.443.protocol': 'https', ...annotations },
    { namespace, ports },
  );
  await k.runPods(key, NODES);
  return reply;
}

/** The Secret has the name of the Service. */
const exposeSecret = (key, ports?) => expose(key, { 'hcloud-warden/tls-secret': split(key)[1] }, ports);

async function doctorCodesFor(key) {
  const { problems } = JSON.parse((await cli(['doctor', '--format', 'json'])).stdout);
  return problems.filter(({ objects }) => objects.includes(`Service/${key}`)).map(({ code }) => code);
}

describe('a certificate from a Secret', () => {
  // No resync comes during these tests, so whatever happens is the work of the watches.
  const serve = () => k.serve('1h', {}, ['--log-level', 'debug']);
  beforeAll(serve);

  test('is waited for, served, renewed without a lost request, kept through accidents, and deleted', async () => {
    const domain = 'shop.example.com';
    expect((await exposeSecret('shop', [80, 443])).warnings).toEqual([]);
    expect(reasonOf(await k.notReady('shop', /Secret "shop" does not exist/))).toBe('TlsSecretMissing');
    expect(k.portsOf('shop')).toEqual([80]);

    const [first, second, third] = [0, 1, 0].map((index) => tlsPair(domain, { key: rsaKey(index) }));
    await setSecret('shop', first);
    await k.ready('shop');
    await serves('shop', first);

    hetzner.clearRequests();
    // Each action takes a second, so that requests arrive between the writes.
    hetzner.actionMs = 1000;
    const renewalAndAccidents = async () => {
      await setSecret('shop', second);
      await serves('shop', second);
      await eventually(() => expect(certificatesFor(domain)).toMatchObject([{ fingerprint: second.fingerprint }]));
      await setSecret('shop', { cert: third.cert, key: second.key });
      await k.ready('shop', /does not belong to the first certificate/);
      await setSecret('shop', { cert: 'not PEM', key: third.key });
      await k.ready('shop', /no well-formed PEM certificate/);
      await setSecret('shop', { ...third, cert: third.cert.repeat(6) });
      await k.ready('shop', /has 6 certificates in tls.crt, and Hetzner takes at most 5/);
      await setSecret('shop', undefined);
      await k.hasEvent('shop', 'Warning', /does not exist.*keeps the certificate that it has/);
      await serves('shop', second);
    };
    const answers = await k.answersDuring('shop', 443, renewalAndAccidents, TLS);
    hetzner.actionMs = 0;
    expect(answers).toEqual(['web-1 shop:443', 'web-2 shop:443']);
    expect(hetzner.writes().map(({ method, path }) => `${method} ${path.match(/[a-z_]+/g).at(-1)}`)).toEqual([
      'POST certificates',
      'POST update_service',
      'DELETE certificates',
    ]);

    await setSecret('shop', third);
    await serves('shop', third);
    await k.deleteService('shop');
    expect(certificatesFor(domain)).toEqual([]);
  });

  test("works as the manual's example has it", async () => {
    const pair = tlsPair('manual.example.com');
    await setSecret('shop-tls', pair);
    await k.applyPage('guides/tls.md');
    await k.runPods('shop', NODES);
    await serves('shop', pair);
    await k.deleteService('shop');
  });

  test.each([true, false])('is shared only by those who have its key (refusesRepeatedUpload: %s)', async (refuses) => {
    hetzner.refusesRepeatedUpload = refuses;
    const pair = tlsPair('*.example.org');
    await Promise.all([setSecret('one', pair), setSecret('blog/two', pair)]);
    await Promise.all([exposeSecret('one'), exposeSecret('blog/two')]);
    await Promise.all([k.ready('one'), k.ready('blog/two')]);
    expect(certificatesFor('*.example.org')).toMatchObject([{ used_by: [{}, {}] }]);

    await setSecret('blog/keyless', { cert: pair.cert, key: pemOf(rsaKey(1)) });
    await exposeSecret('blog/keyless', [80, 443]);
    expect(reasonOf(await k.notReady('blog/keyless', /does not belong/))).toBe('TlsSecretInvalid');
    expect(k.portsOf('keyless')).toEqual([80]);
    await k.deleteService('blog/keyless');

    await k.deleteService('one');
    await serves('two', pair);
    await setSecret('blog/two', { ...pair, cert: pair.cert + tlsPair('issuer.example.org').cert });
    if (refuses) await k.ready('blog/two', /refused to upload.*uniqueness_error/);
    const chainLengths = () => certificatesFor('*.example.org').map((one) => one.certificate.match(/BEGIN/g).length);
    await eventually(() => expect(chainLengths()).toEqual([refuses ? 1 : 2]));
    await serves('two', pair);
    await k.deleteService('blog/two');
    expect(certificatesFor('*.example.org')).toEqual([]);
  });

  test('needs a Role in its namespace, and is served once the chart has made one', async () => {
    const pair = tlsPair('later.example.com');
    await setSecret('later/late', pair);
    const remedy = /Add later to the chart's value tlsSecrets\.namespaces/;
    expect((await exposeSecret('later/late')).warnings).toEqual([expect.stringMatching(remedy)]);
    expect(reasonOf(await k.notReady('later/late', remedy))).toBe('TlsSecretForbidden');
    expect(hetzner.balancer('late')).toBeUndefined();
    expect(await doctorCodesFor('later/late')).toContain('tls-secret-forbidden');
    const { stdout } = await cli(['plan']);
    expect(stdout).toMatch(/tlsSecrets\.namespaces/);
    expect(stdout).not.toMatch(/upload the certificate/);
    expect(await k.metric('watch_restarts_total{resource="secrets"}')).toBe(0);

    await k.install({ tlsSecrets: { namespaces: [...GRANTED, 'later'] } });
    await k.ready('later/late');
    await serves('late', pair);
    expect((await k.annotate('later/late', { 'http-timeout-idle': '60s' })).warnings).toEqual([]);
    await k.deleteService('later/late');
  });

  test('shows its private key nowhere, even when Hetzner quotes it, and no other Secret is asked for', async () => {
    hetzner.uploadsNeedRsa = true;
    const pair = tlsPair('quiet.example.com', { key: rsaKey(1) });
    const ecdsa = tlsPair('quiet.example.com', { key: generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey });
    const message = `cannot parse ${pair.key.slice(-700, -500)}`;
    hetzner.fault({ method: 'POST', path: /certificates$/, status: 409, code: 'conflict', message });
    hetzner.fault({ method: 'POST', path: /certificates$/, status: 422, code: 'invalid_input', message, times: 99 });
    await setSecret('quiet', pair);
    await exposeSecret('quiet');
    const refused = await k.notReady('quiet', /refused to upload.*cannot parse.*\[redacted\]/);
    expect(hetzner.balancer('quiet')).toBeUndefined();
    const commands = [['plan'], ['plan', '--format', 'json'], ['doctor', '--format', 'json']];
    const reports = await Promise.all(commands.map((command) => cli(command)));
    expect(reports[0].stdout).toContain('upload the certificate in the Secret "quiet"');
    const logsOfRefusal = k.logs();
    expect(logsOfRefusal).toMatch(/cannot parse.*redacted.*retrying/);

    hetzner.clearFaults();
    await serve();
    await serves('quiet', pair);
    await setSecret('quiet', ecdsa);
    await k.ready('quiet', /must be an RSA key/);
    await serves('quiet', pair);

    const stored = await k.cluster.kubectl(['get', 'services,events,configmaps,leases', '-A', '-o', 'json']);
    const shown = [refused, reports, logsOfRefusal, k.logs(), stored, await k.metrics(), hetzner.certificates()];
    const otherRequests = hetzner.requests.filter(({ method, path }) => `${method} ${path}` !== 'POST /certificates');
    expect(piecesOfKeyIn(JSON.stringify(hetzner.requests), pair.key)).not.toEqual([]);
    for (const { key } of [pair, ecdsa]) expect(piecesOfKeyIn(JSON.stringify([shown, otherRequests]), key)).toEqual([]);

    const reads = k.cluster.requestsBy(WARDEN_USER).filter(({ resource }) => resource === 'secrets');
    const named = ['hcloud-warden-tls', 'shop', 'shop-tls', 'one', 'two', 'keyless', 'late', 'quiet'];
    expect(reads.map(({ name }) => name)).toContain('quiet');
    expect(reads.filter(({ name }) => !named.includes(name))).toEqual([]);
    await k.deleteService('quiet');
  });
});

describe('a managed certificate', () => {
  beforeAll(() => k.serve('1s'));

  const STAGING = 'http-managed-certificate-acme-staging';
  const managed = (domain) => ({ 'certificate-type': 'managed', 'http-managed-certificate-domains': domain });

  test.each([false, true])('goes from staging to production (everyCertificateIsUnique: %s)', async (isUnique) => {
    hetzner.everyCertificateIsUnique = isUnique;
    await expose('staged', { ...managed('staged.example.com'), [STAGING]: 'true' });
    await k.ready('staged');
    const listeners = k.history('staged', ({ services }) => services.length);
    await k.annotate('staged', { [STAGING]: null });
    const production = await eventually(() => {
      const [only, ...others] = certificatesFor('staged.example.com');
      return others.length === 0 && only?.used_by.length === 1 && !only.labels['HC-Use-Staging-CA'] && only;
    });
    await serves('staged', production);
    expect(listeners.includes(0), 'the listener goes only if Hetzner leaves no other way').toBe(isUnique);
    await k.deleteService('staged');
    expect(certificatesFor('staged.example.com')).toEqual([]);
  });

  test('that HCCM left behind is named, and the balancer is bought once it has been deleted', async () => {
    const leftover = {
      type: 'managed',
      domain_names: ['old.example.com'],
      labels: { 'hcloud-ccm/service-uid': 'gone' },
    };
    const { id } = hetzner.addCertificate({ name: 'leftover', ...leftover });
    await expose('blocked', managed('old.example.com'));
    const service = await k.notReady('blocked', new RegExp(`"leftover".*hcloud certificate delete ${id}`));
    expect(reasonOf(service)).toBe('CertificateConflict');
    expect(hetzner.balancer('blocked')).toBeUndefined();
    hetzner.api('DELETE', `/certificates/${id}`);
    await k.ready('blocked');
    await k.deleteService('blocked');
  });

  test('that is not renewed gives a Warning, a finding and a metric, until a retry succeeds', async () => {
    await expose('aging', managed('aging.example.com'));
    await k.ready('aging');
    const [{ id }] = certificatesFor('aging.example.com');
    const metric = (name) => k.metric(`listener_certificate_${name}{namespace="default",service="aging"`);
    expect(await metric('at_risk')).toBe(0);

    hetzner.ageCertificate(id, 25, 'dns_zone_not_found');
    await k.hasEvent('aging', 'Warning', /could not renew it.*dns_zone_not_found.*hcloud certificate retry/);
    const [{ not_valid_after }] = certificatesFor('aging.example.com');
    expect([await metric('at_risk'), await metric('expiry_timestamp_seconds')]).toEqual([
      1,
      Date.parse(not_valid_after) / 1000,
    ]);
    expect(await doctorCodesFor('default/aging')).toContain('certificate-renewal-failed');

    hetzner.api('POST', `/certificates/${id}/actions/retry`);
    await eventually(async () => expect(await metric('at_risk')).toBe(0));
    hetzner.ageCertificate(id, 5);
    expect(await doctorCodesFor('default/aging')).toContain('certificate-expiring');
    await k.deleteService('aging');
  });
});
