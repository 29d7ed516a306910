import { describe, expect, test } from 'vitest';
import { running } from './scenario.ts';
import { listener } from './snapshot.ts';

const uploaded = (id) => ({ id, name: `cert-${id}`, type: 'uploaded', labels: {}, domain_names: [], status: null });
const HTTP = { protocol: 'http' };
const HTTPS = { protocol: 'https', 'http-certificates': 'cert-1' };
const REDIRECT = { ...HTTPS, 'http-redirect-http': 'true' };
const HTTP_CHECK = { 'health-check-protocol': 'http' };

const onPorts = (ports, annotations = {}) =>
  running(annotations, { fields: { ports }, certificates: [uploaded(1), uploaded(2)] });

describe('a change of ports', () => {
  test.each([
    ['adds a listener for a new port', [80], [80, 443], ['add-listener 443']],
    ['deletes the listener of a removed port', [80, 443], [80], ['delete-listener 443']],
    ['adds before it deletes', [80], [443], ['add-listener 443', 'delete-listener 80']],
    ['deletes first on a full balancer', [1, 2, 3, 4, 5], [1, 2, 3, 4, 6], ['delete-listener 5', 'add-listener 6']],
    [
      'fills the last free slot, then deletes',
      [1, 2, 3, 4],
      [1, 2, 3, 5, 6],
      ['add-listener 5', 'delete-listener 4', 'add-listener 6'],
    ],
    ['follows a new NodePort', [80], [{ port: 80, nodePort: 31_000 }], ['update-listener 80']],
  ])('%s', (_, before, ports, steps) => {
    expect(onPorts(before).update({}, { ports })).toMatchObject({ steps, ready: true });
  });
});

describe('port 80', () => {
  test('loses its listener before a redirect takes it', () => {
    const { steps } = onPorts([80, 443]).update(REDIRECT, { ports: [443] });
    expect(steps).toEqual(['set-ip-mode', 'delete-listener 80', 'update-listener 443']);
  });

  test('loses its redirect before a listener takes it', () => {
    const { steps } = onPorts([443], REDIRECT).update({ 'http-redirect-http': undefined }, { ports: [80, 443] });
    expect(steps).toEqual(['update-listener 443', 'add-listener 80']);
  });
});

describe('an annotation updates the listener, and removing it restores the default', () => {
  test.each([
    ['protocol', 'http', {}, { protocol: 'http' }],
    ['uses-proxyprotocol', 'true', {}, { proxyprotocol: true }],
    ['health-check-protocol', 'http', {}, { health_check: { protocol: 'http' } }],
    ['health-check-port', '8081', {}, { health_check: { port: 8081 } }],
    ['health-check-interval', '30s', {}, { health_check: { interval: 30 } }],
    ['health-check-timeout', '5s', {}, { health_check: { timeout: 5 } }],
    ['health-check-retries', '5', {}, { health_check: { retries: 5 } }],
    ['health-check-http-domain', 'example.com', HTTP_CHECK, { health_check: { http: { domain: 'example.com' } } }],
    ['health-check-http-path', '/up', HTTP_CHECK, { health_check: { http: { path: '/up' } } }],
    ['health-check-http-validate-certificate', 'true', HTTP_CHECK, { health_check: { http: { tls: true } } }],
    ['http-status-codes', '204', HTTP_CHECK, { health_check: { http: { status_codes: ['204'] } } }],
    ['http-sticky-sessions', 'true', HTTP, { http: { sticky_sessions: true } }],
    ['http-cookie-name', 'CART', HTTP, { http: { cookie_name: 'CART' } }],
    ['http-cookie-lifetime', '1h', HTTP, { http: { cookie_lifetime: 3600 } }],
    ['http-timeout-idle', '2m', HTTP, { http: { timeout_idle: 120 } }],
    ['http-redirect-http', 'true', HTTPS, { http: { redirect_http: true } }],
    ['hcloud-warden/port.443.http-certificates', '2', HTTPS, { http: { certificates: [2] } }],
  ])('%s: %s', (key, value, base, expected) => {
    const scenario = onPorts([443], base);
    const before = scenario.balancer;
    expect(scenario.update({ [key]: value }).steps).toEqual(['update-listener 443']);
    expect(scenario.balancer.services).toMatchObject([expected]);
    scenario.update({ [key]: undefined });
    expect(scenario.balancer).toEqual(before);
  });
});

test('an override for one port updates only that listener', () => {
  expect(onPorts([80, 443]).update({ 'hcloud-warden/port.80.protocol': 'http' }).steps).toEqual(['update-listener 80']);
});

describe('drift', () => {
  test('is undone: an edited, a deleted and an added listener', () => {
    const scenario = onPorts([80, 443]);
    scenario.project.edit({ services: [{ ...listener(80), proxyprotocol: true }, listener(22)] });
    expect(scenario.reconcile().steps).toEqual(['update-listener 80', 'add-listener 443', 'delete-listener 22']);
    expect(scenario.balancer.services).toEqual([listener(80), listener(443)]);
  });

  test('does not include the HTTP settings that Hetzner keeps on a TCP listener', () => {
    const scenario = onPorts([80]);
    const tcp = listener(80);
    const health_check = { ...tcp.health_check, http: { path: '/old' } };
    scenario.project.edit({ services: [{ ...tcp, health_check, http: { sticky_sessions: true } }] });
    expect(scenario.reconcile().steps).toEqual([]);
  });

  test('does not include the order of certificates', () => {
    const scenario = onPorts([443], { ...HTTPS, 'http-certificates': '1,2' });
    expect(scenario.update({ 'http-certificates': '2,1' })).toMatchObject({ steps: [], ready: true });
  });
});
