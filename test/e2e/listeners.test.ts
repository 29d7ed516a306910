import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { publishEndpoints } from '../../dev/sandbox/nodes/workload.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { tlsPair, writeTlsSecret } from '../../dev/sandbox/tls-secrets.ts';
import { ANNOTATION_NAMES, ANNOTATIONS, keyOf } from '../../src/core/annotations/table.ts';
import { CERTIFICATES, EFFECTS, PRIMARY_IPS, TLS_SECRETS } from './annotation-effects.ts';
import { denial, EXCLUSION, HCCM, healthyTargets, type Rig, startRig } from './balancer-rig.ts';

const WEB = ['web-1', 'web-2'];
const PRIVATE_WEB = ['web-1:private', 'web-2:private'];
const TLS = { tls: true };

let k: Rig;
let hetzner: Rig['hetzner'];

beforeAll(async () => {
  // These tests wait for certificates to be issued, which no other test does at production timings.
  k = await startRig({ timings: 'production' });
  hetzner = k.hetzner;
  for (const [name, id] of Object.entries(CERTIFICATES)) {
    hetzner.addCertificate({ name, id, domain_names: [`${name}.example.com`] });
  }
  for (const [type, id] of Object.entries(PRIMARY_IPS)) hetzner.addPrimaryIp({ id, type });
  const labelled = (labels) => ({ node: { labels } });
  await k.addPool('web', [labelled({ side: 'a' }), labelled({ side: 'b' }), labelled({ [EXCLUSION]: '' })]);
  for (const name of TLS_SECRETS) await writeTlsSecret(k.cluster, name, tlsPair(name));
  await k.install({ tlsSecrets: { namespaces: ['default'] } });
  await k.serve('1s');
});
afterAll(() => k?.stop());

async function running(name, annotations, options?) {
  await k.expose(name, annotations, options);
  await k.runPods(name, WEB);
  return k.ready(name);
}

const ingressOf = async (name) => (await k.service(name)).status.loadBalancer.ingress;
const dryRun = (object) => k.cluster.api('POST', '/api/v1/namespaces/default/services?dryRun=All', object);
const review = (annotations, options?) =>
  dryRun(loadBalancerService('reviewed', { name: 'reviewed', location: 'fsn1', ...annotations }, options));

describe.concurrent('each annotation takes effect, and converges when changed or removed', () => {
  const isWritable = (name) => !['read-only', 'record', 'findings'].includes(ANNOTATIONS[name].group);

  async function observe(name) {
    const { metadata, status } = await k.service(name);
    const balancer = hetzner.balancers().find(({ labels }) => labels['hcloud-warden/service-uid'] === metadata.uid);
    const listener = balancer.services.find(({ listen_port }) => listen_port === 443);
    return {
      uid: metadata.uid,
      balancer,
      listener,
      ingress: status.loadBalancer.ingress,
      targets: k.targetsOf(balancer.id),
      certificate: hetzner.certificates().find(({ id }) => id === listener.http?.certificates[0]),
      async distributionWithPod() {
        await publishEndpoints(k, name, 443, [{ address: '198.18.0.1', nodeName: 'any', isTerminating: false }]);
        return (await k.service(name)).spec.trafficDistribution;
      },
      admitsGuest: async () => (await review({ name: balancer.name }, { ports: [8080] })).status === 201,
    };
  }

  test.each(ANNOTATION_NAMES.filter(isWritable))('%s', async (name) => {
    expect(EFFECTS, 'annotation-effects.ts needs a row for every key').toHaveProperty([name]);
    const { given, read, steps } = EFFECTS[name];
    const service = `key-${name}`;
    const balancerIds = new Set();
    for (const [at, [value, expected]] of steps.entries()) {
      // Where nothing should change, a new hostname in the status shows that the reconcile is over.
      const isUnchanged = at > 0 && JSON.stringify(expected) === JSON.stringify(steps[at - 1][1]);
      const hostname = isUnchanged ? `step-${at}.example` : undefined;
      if (at === 0) await k.expose(service, { ...given, [keyOf(name)]: value }, { ports: [443] });
      else await k.annotate(service, { hostname, [keyOf(name)]: value });
      await eventuallyPasses(async () => {
        const seen = await observe(service);
        if (hostname) expect(seen.ingress).toEqual([{ hostname }]);
        expect(await read(seen), `after writing ${value}`).toEqual(expected);
        balancerIds.add(seen.balancer.id);
      });
    }
    expect(balancerIds.size).toBe(1);
    await k.deleteService(service);
  });

  test.each(ANNOTATION_NAMES.filter((name) => ANNOTATIONS[name].group === 'read-only'))('%s has none', async (name) => {
    const service = `key-${name}`;
    await k.expose(service);
    await k.ready(service);
    denial(await k.tryPatch(service, { metadata: { annotations: { [keyOf(name)]: '42' } } }));
    await k.bypassAdmission(service, { [name]: '42', hostname: 'seen.example' });
    await eventually(async () => expect(await ingressOf(service)).toEqual([{ hostname: 'seen.example' }]));
    await k.ready(service);
    expect(k.writesTo(service)).toEqual([]);
    await k.deleteService(service);
  });
});

describe.concurrent('traffic', () => {
  test('HTTPS ends at the balancer with an uploaded certificate, and port 80 redirects to it', async () => {
    const annotations = { protocol: 'https', 'http-certificates': 'shop', 'http-redirect-http': 'true' };
    await running('secure', annotations, { ports: [443] });
    expect(await k.answer('secure', 443, TLS)).toMatchObject({
      certificateNames: ['shop.example.com'],
      headers: { 'x-forwarded-proto': 'https' },
    });
    expect(await hetzner.request('secure', 80, { path: '/cart', headers: { host: 'shop.example.com' } })).toMatchObject(
      {
        status: 301,
        headers: { location: 'https://shop.example.com/cart' },
      },
    );

    await k.patchService('secure', {
      metadata: { annotations: { [keyOf('http-redirect-http')]: null } },
      spec: { ports: [443, 80].map((port) => ({ name: `tcp-${port}`, port })) },
    });
    await k.hasPorts('secure', [80, 443]);
    await k.deleteService('secure');
    expect(hetzner.certificates().map(({ name }) => name)).toContain('shop');
  });

  test('sticky sessions keep a client on one Node', async () => {
    await running('sticky', { protocol: 'http', 'http-sticky-sessions': 'true', 'http-cookie-name': 'session' });
    await eventually(() => healthyTargets(hetzner.balancer('sticky')) === 2);
    const bodies = async (headers) => {
      const replies = await Promise.all([1, 2, 3, 4].map(() => hetzner.request('sticky', 80, { headers })));
      return new Set(replies.map(({ body }) => body));
    };
    const first = await k.answer('sticky', 80);
    const [cookie] = first.headers['set-cookie'][0].split(';');
    expect(cookie).toMatch(/^session=/);
    expect(await bodies({ cookie })).toEqual(new Set([first.body]));
    expect((await bodies({})).size).toBe(2);
  });

  test('an HTTP health check keeps traffic off a Node until its status code is listed', async () => {
    await k.expose('checked', { 'health-check-protocol': 'http' });
    await k.runPods('checked', ['web-1']);
    await k.runPods('checked', ['web-2'], { status: 418 });
    await k.ready('checked');
    expect((await k.answer('checked', 80)).body).toBe('web-1 checked:80');
    expect(healthyTargets(hetzner.balancer('checked'))).toBe(1);
    await k.annotate('checked', { 'http-status-codes': '2??,418' });
    await eventually(async () => (await hetzner.request('checked', 80)).status === 418);
  });

  test('mysticaltech/terraform-hcloud-kube-hetzner#354: with the proxy protocol, pods go through the balancer too', async () => {
    await running('proxied', { 'uses-proxyprotocol': 'true', 'disable-private-ingress': 'false' });
    expect((await k.answer('proxied', 80)).headers['x-proxy-protocol']).toMatch(/^PROXY TCP4 /);
    expect((await ingressOf('proxied')).map(({ ipMode }) => ipMode)).toEqual(['Proxy', 'Proxy', 'Proxy']);
  });

  test(`${HCCM}#984: the documented Service has HTTP on 80, HTTPS on 443 and TCP on 22`, async () => {
    await k.applyPage('reference/listeners.md');
    await k.runPods('git', WEB);
    await k.ready('git');
    const replies = [await k.answer('git', 80), await k.answer('git', 443, TLS), await k.answer('git', 22)];
    expect(replies.map(({ body, headers }) => [body.split(' ')[1], headers['x-forwarded-proto']])).toEqual([
      ['git:80', 'http'],
      ['git:443', 'https'],
      ['git:22', undefined],
    ]);
    const checks = hetzner.balancer('git').services.map((one) => [one.listen_port, one.health_check.http?.path]);
    expect(Object.fromEntries(checks)).toEqual({ 22: undefined, 80: '/healthz', 443: undefined });
    expect(k.writesTo('git')).toEqual([]);

    await k.annotate('git', { 'hcloud-warden/port.443.protocol': null });
    await eventually(async () => (await k.answer('git', 443)).headers['x-forwarded-proto'] === undefined);
    expect(k.writesTo('git')).toEqual(['update_service']);
  });

  test('a balancer goes private-only and back with its addresses, and never loses its last target', async () => {
    await running('inner', { 'use-private-ip': 'false', 'disable-private-ingress': 'false' });
    const before = await ingressOf('inner');
    const { private_net } = hetzner.balancer('inner');
    await k.answer('inner', 80, { private: true });
    const answers = await k.answersDuring(
      'inner',
      80,
      async () => {
        await k.annotate('inner', { 'disable-public-network': 'true', 'use-private-ip': 'true' });
        await eventually(async () => expect(await ingressOf('inner')).toMatchObject([{ ip: private_net[0].ip }]));
        await expect(hetzner.request('inner', 80)).rejects.toThrow('no public listener');
        await k.annotate('inner', { 'disable-public-network': 'false', 'use-private-ip': 'false' });
        await k.hasTargets('inner', WEB);
        await eventually(async () => expect(await ingressOf('inner')).toEqual(before));
      },
      { private: true },
    );
    expect(answers).toEqual(WEB.map((server) => `${server} inner:80`));
  });

  test('a private address that Hetzner refuses brings back the old one and its targets', async () => {
    await running('moved', { 'private-ipv4': '10.0.1.210' });
    const match = ({ body }) => body?.ip === '10.0.1.211';
    hetzner.fault({ match, status: 422, code: 'ip_not_available', times: 100 });
    await k.annotate('moved', { 'private-ipv4': '10.0.1.211' });
    await k.ready('moved', /private address stays 10\.0\.1\.210.*ip_not_available/);
    expect(hetzner.balancer('moved').private_net).toMatchObject([{ ip: '10.0.1.210' }]);
    expect(k.targetsOf('moved')).toEqual(PRIVATE_WEB);
    expect(k.writesTo('moved').filter((write) => write === 'detach_from_network')).toHaveLength(1);
    await k.answer('moved', 80);
  });

  test('a new port is added before the old one goes, and a full type swaps them', async () => {
    const ports = (...numbers) => ({ spec: { ports: numbers.map((port) => ({ name: `tcp-${port}`, port })) } });
    await running('ports', {});
    const counts = k.history('ports', ({ services }) => services.length);
    await k.patchService('ports', ports(81));
    await k.hasPorts('ports', [81]);
    expect(counts).toEqual([2, 1]);
    for (const wanted of [
      [1, 2, 3, 4, 5],
      [2, 3, 4, 5, 6],
    ]) {
      await k.patchService('ports', ports(...wanted));
      await k.hasPorts('ports', wanted);
    }
    await k.ready('ports', /5 ports/);
    await k.deleteService('ports');
  });

  test('drift is repaired, and a balancer deleted at Hetzner is made again', async () => {
    await running('drift', { protocol: 'http' });
    const { id, services, algorithm } = hetzner.balancer('drift');
    hetzner.edit(id, (stored) => {
      stored.name = 'renamed-in-the-console';
      stored.algorithm = { type: 'least_connections' };
      stored.services = [80, 99].map((port) => ({ ...services[0], listen_port: port, destination_port: 1 }));
      stored.targets.pop();
    });
    await eventually(() => expect(hetzner.balancer(id)).toMatchObject({ name: 'drift', services, algorithm }));
    await k.hasTargets('drift', PRIVATE_WEB);
    await eventuallyPasses(async () => {
      const told = (await k.events('drift')).map(({ message }) => message).join('\n');
      expect(told).toContain('name from "renamed-in-the-console" to "drift"');
      expect(told).toContain('algorithm.type from "least_connections" to "round_robin"');
      expect(told).toContain(`on port 80 (destination_port from 1 to ${services[0].destination_port})`);
    });

    hetzner.deleteBalancer(id);
    await eventually(async () => (await ingressOf('drift'))[0].ip === hetzner.balancer('drift').public_net.ipv4.ip);
    await k.answer('drift', 80);
  });

  test('an invalid Service that bypassed admission keeps its balancer, while its targets follow the Nodes', async () => {
    await running('invalid', { 'node-selector': 'side=a' });
    const annotations = { protocol: 'htp', 'algorithm-type': 'least_connections' };
    await k.bypassAdmission('invalid', { ...annotations, 'node-selector': 'side=b' });
    await k.notReady('invalid', /protocol: "htp".*"http"/);
    await k.hasEvent('invalid', 'Warning', /"htp"/);
    await k.hasTargets('invalid', ['web-2:private']);
    expect((await k.answer('invalid', 80)).body).toBe('web-2 invalid:80');

    await k.bypassAdmission('invalid', { 'node-selector': 'side in (' });
    await k.notReady('invalid', /node-selector: /);
    expect(k.writesTo('invalid')).toEqual(['add_target', 'remove_target']);

    await k.annotate('invalid', { protocol: 'http', 'node-selector': null });
    await k.ready('invalid');
    expect(hetzner.balancer('invalid').algorithm.type).toBe('least_connections');
  });

  test(`${HCCM}#212: the private address is not published, so IPVS does not bind it on the Nodes`, async () => {
    await running('ipvs', {});
    const { public_net, private_net } = hetzner.balancer('ipvs');
    expect(private_net).toHaveLength(1);
    expect((await ingressOf('ipvs')).map(({ ip }) => ip)).toEqual([public_net.ipv4.ip, public_net.ipv6.ip]);
  });
});

describe.concurrent('admission', () => {
  test(`${HCCM}#167: a Service with no location is denied, and says so if it gets in`, async () => {
    expect(denial(await review({ location: undefined }))).toContain('Neither location nor network-zone');
    await k.addService('nowhere', { name: 'nowhere' }, { spec: { type: 'ClusterIP' } });
    await k.bypassAdmission('nowhere', {}, { type: 'LoadBalancer' });
    await k.notReady('nowhere', /Neither location nor network-zone/);
    expect(hetzner.balancer('nowhere')).toBeUndefined();
  });

  test(`${HCCM}#1069: http-redirect-https draws a warning with the real key, and is not renamed`, async () => {
    const { status, body, warnings } = await review({ 'http-redirect-https': 'true' });
    expect(status).toBe(201);
    expect(warnings).toEqual([expect.stringContaining(`nearest real key is ${keyOf('http-redirect-http')}`)]);
    expect(body.metadata.annotations).not.toHaveProperty([keyOf('http-redirect-http')]);
  });

  test(`${HCCM}#325: a redirect on a TCP listener is denied`, async () => {
    expect(denial(await review({ 'http-redirect-http': 'true' }, { ports: [443] }))).toContain(
      'needs protocol "https"',
    );
  });

  test(`${HCCM}#218: source ranges are denied, since they are not enforced`, async () => {
    const reply = await review({}, { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } });
    expect(denial(reply)).toContain('open to the whole internet');
  });

  test('rules apply to each port, and an override for a missing port draws a warning', async () => {
    const https = { 'hcloud-warden/port.443.protocol': 'https' };
    expect(denial(await review(https, { ports: [80, 443] }))).toMatch(/port\.443\.protocol.*no certificate/);
    const { status, warnings } = await review(https, { ports: [80] });
    expect(status).toBe(201);
    expect(warnings).toEqual([expect.stringContaining('port.443.protocol')]);
  });
});

describe('with the whole project set to behave otherwise', () => {
  const managed = (domains) => ({
    protocol: 'https',
    'certificate-type': 'managed',
    'http-managed-certificate-domains': domains,
  });
  const certificatesFor = (domain) => hetzner.certificates().filter(({ domain_names }) => domain_names[0] === domain);
  const servedNames = async (name) => (await k.answer(name, 443, TLS)).certificateNames;

  afterEach(() => void Object.assign(hetzner, { issuance: {}, refuseCombinedCreate: false }));

  test('a managed certificate holds up no other Service, is replaced with no outage, and goes with its Service', async () => {
    hetzner.issuance = { hold: true };
    await k.expose('issued', managed('old.example.com'), { ports: [443] });
    await k.runPods('issued', ['web-1']);
    await k.notReady('issued', /Waiting for Hetzner to issue the certificate for old\.example\.com/);
    await running('meanwhile', {});
    hetzner.releaseCertificates();
    await k.ready('issued');
    expect(await servedNames('issued')).toEqual(['old.example.com']);

    const replace = async () => {
      await k.annotate('issued', managed('new.example.com'));
      await k.ready('issued', /Waiting for Hetzner to issue the certificate for new\.example\.com/);
      expect(await servedNames('issued')).toEqual(['old.example.com']);
      hetzner.releaseCertificates();
      await eventually(() => expect(certificatesFor('old.example.com')).toEqual([]));
    };
    expect(await k.answersDuring('issued', 443, replace, TLS)).toEqual(['web-1 issued:443']);
    expect(await servedNames('issued')).toEqual(['new.example.com']);

    await k.deleteService('issued');
    expect(certificatesFor('new.example.com')).toEqual([]);
  });

  test('a failed issuance is reported, and a retry at Hetzner is noticed', async () => {
    hetzner.issuance = { fail: 'dns_zone_not_found' };
    await k.expose('unissued', managed('lost.example.com'), { ports: [443] });
    await k.notReady('unissued', /lost\.example\.com could not be issued.*dns_zone_not_found.*Hetzner DNS/);
    await k.hasEvent('unissued', 'Warning', /dns_zone_not_found/);
    const [{ id }, ...others] = certificatesFor('lost.example.com');
    expect(others).toEqual([]);

    hetzner.issuance = {};
    hetzner.api('POST', `/certificates/${id}/actions/retry`);
    await k.ready('unissued');
  });

  test('a refused combined create falls back to single steps', async () => {
    hetzner.refuseCombinedCreate = true;
    await running('stepwise', {}, { ports: [80, 443] });
    const creations = hetzner.writes().filter(({ body }) => body?.name === 'stepwise');
    expect(creations.map(({ status }) => status < 300)).toEqual([false, true]);
    const steps = ['attach_to_network', 'add_service', 'add_service', 'add_target', 'add_target'];
    expect(k.writesTo('stepwise')).toEqual(steps);
    await k.answer('stepwise', 443);
  });
});
