import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { denial, type Rig, startRig } from './balancer-rig.ts';

/** Set-ups that Hetzner accepts and that would not work. The many cases are in test/unit/core/review/. */

const HTTPS = { protocol: 'https', 'http-certificates': 'site' };
const NOT_GRACEFUL = { 'hcloud-warden/graceful': 'false' };

let k: Rig;

const ingressOf = async (name) => (await k.service(name)).status.loadBalancer.ingress;
const checkOf = (name) => k.hetzner.balancer(name).services[0].health_check;

beforeAll(async () => {
  k = await startRig();
  k.hetzner.addCertificate({ name: 'site' });
  await k.addPool('web', [{}]);
  await k.serve('1s');
});
afterAll(() => k?.stop());

test('an https listener with a check interval serves, and a check that was left with TLS is corrected', async () => {
  await k.expose(
    'tuned',
    { ...HTTPS, ...NOT_GRACEFUL, 'health-check-interval': '5s' },
    { ports: [{ port: 443, targetPort: 8080 }] },
  );
  await k.runPods('tuned', ['web-1']);
  await k.ready('tuned');
  await k.answer('tuned', 443, { tls: true });

  const http = { domain: '', path: '/', response: '', status_codes: ['2??', '3??'], tls: true };
  k.hetzner.edit('tuned', ({ services }) => Object.assign(services[0].health_check, { protocol: 'http', http }));
  await eventually(() => checkOf('tuned').protocol === 'tcp');
  await k.answer('tuned', 443, { tls: true });
});

test('an adopted check loses the text that it looked for, and has it again when the Service goes', async () => {
  const health_check = { protocol: 'http', port: 8080, http: { response: 'legacy' } };
  k.hetzner.addBalancer({
    name: 'adopted',
    labels: { 'hcloud-warden/adopt': 'default' },
    services: [{ protocol: 'tcp', listen_port: 80, destination_port: 8080, health_check }],
  });
  await k.expose('adopted', { 'health-check-protocol': 'http' });
  await k.runPods('adopted', ['web-1']);
  expect((await k.answer('adopted', 80)).body).toBe('web-1 adopted:80');
  await k.deleteService('adopted');
  expect(checkOf('adopted')).toMatchObject(health_check);
});

test('the status follows a change to https, and names a UDP port, in a form that the API server keeps', async () => {
  const tcp = { name: 'tcp', port: 443, targetPort: 8080 };
  const { warnings } = await k.expose('mixed', {}, { ports: [tcp, { name: 'quic', port: 443, protocol: 'UDP' }] });
  expect(warnings).toEqual([expect.stringContaining('443/UDP')]);
  await k.runPods('mixed', ['web-1']);
  await k.ready('mixed');
  const ports = [
    { port: 443, protocol: 'TCP' },
    { port: 443, protocol: 'UDP', error: 'hcloud-warden/UnsupportedProtocol' },
  ];
  expect(await ingressOf('mixed')).toMatchObject(Array(2).fill({ ipMode: 'VIP', ports }));

  await k.annotate('mixed', HTTPS);
  await k.answer('mixed', 443, { tls: true });
  expect(await ingressOf('mixed')).toMatchObject(Array(2).fill({ ipMode: 'Proxy', ports }));

  await k.patchService('mixed', { spec: { ports: [tcp] } });
  await eventuallyPasses(async () =>
    expect(await ingressOf('mixed')).toEqual(Array(2).fill({ ip: expect.any(String), ipMode: 'Proxy' })),
  );
});

test('removing a key warns if that moves traffic, and if a default undoes it', async () => {
  await k.expose('edited', { 'use-private-ip': 'false' });
  await k.ready('edited');
  const restored = await k.annotate('edited', { 'disable-private-ingress': null });
  expect(restored.warnings).toEqual([expect.stringMatching(/disable-private-ingress: .* put back .* write "false"/)]);
  const { warnings } = await k.annotate('edited', { 'use-private-ip': null });
  expect(warnings).toEqual([
    expect.stringMatching(/use-private-ip: .* their private addresses/),
    expect.stringContaining('[private-address-change]'),
  ]);
});

test("beside HCCM, its defaults count for its Services and not for those of hcloud-warden's class", async () => {
  const env = [
    { name: 'HCLOUD_LOAD_BALANCERS_LOCATION', value: 'hel1' },
    { name: 'HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP', value: 'false' },
  ];
  const labels = { app: 'hccm' };
  const containers = [{ name: 'hccm', image: 'hetznercloud/hcloud-cloud-controller-manager:v1.35.0', env }];
  await k.accepted('POST', '/apis/apps/v1/namespaces/kube-system/deployments', {
    metadata: { name: 'hccm' },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } },
  });
  const { body } = await eventually(() => k.addService('by-hccm', { name: 'by-hccm' }));
  expect(body.metadata.annotations['hcloud-warden/defaulted']).toBe(
    'load-balancer.hetzner.cloud/disable-private-ingress',
  );
  const spec = { loadBalancerClass: 'hcloud-warden/load-balancer' };
  expect(denial(await k.tryService('classed', { name: 'classed' }, { spec }))).toContain('Neither location');
});
