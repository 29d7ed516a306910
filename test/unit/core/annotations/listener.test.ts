import { expect, test } from 'vitest';
import { apiPorts } from '../../../../src/core/annotations/control-plane.ts';
import { certificateRequest, desiredListener, occupiedPorts } from '../../../../src/core/annotations/listener.ts';
import { parseAnnotations } from '../../../../src/core/annotations/parse.ts';
import { keepsApiListener } from '../../../../src/core/validation/control-plane.ts';
import { controlPlaneWith, serviceWith } from './services.ts';

const listenersOf = (service) =>
  service.spec.ports.map((port) => desiredListener(service, parseAnnotations(service), port, [7]));
const checkOf = (annotations) => listenersOf(serviceWith(annotations))[0].health_check;

test('each protocol gets a listener with all of its fields and no others', () => {
  const annotations = { 'port.81.protocol': 'http', 'port.443.protocol': 'https', 'http-redirect-http': 'true' };
  const service = serviceWith(annotations, { ports: [22, 81, 443] });
  const block = (protocol, port, nodePort) => ({
    protocol,
    listen_port: port,
    destination_port: nodePort,
    proxyprotocol: false,
    health_check: { protocol: 'tcp', port: nodePort, interval: 15, timeout: 10, retries: 3 },
  });
  const http = { sticky_sessions: false, cookie_name: 'HCLBSTICKY', cookie_lifetime: 300, timeout_idle: 50 };
  expect(listenersOf(service)).toStrictEqual([
    block('tcp', 22, 30000),
    { ...block('http', 81, 30001), http },
    { ...block('https', 443, 30002), http: { ...http, certificates: [7], redirect_http: true } },
  ]);
  expect(occupiedPorts(service, parseAnnotations(service))).toEqual([22, 81, 443, 80]);
});

test('the check follows the listener only once one of its settings is given, as in HCCM', () => {
  expect(checkOf({ protocol: 'http', 'health-check-http-path': '/up' }).protocol).toBe('tcp');
  expect(checkOf({ protocol: 'http', 'health-check-retries': '2' }).http).toEqual({
    domain: null,
    path: '/',
    status_codes: ['2??', '3??'],
    tls: false,
  });
  expect(checkOf({ 'health-check-protocol': 'https' })).toMatchObject({ protocol: 'http', http: { tls: true } });
  expect(checkOf({ 'health-check-protocol': 'http', 'health-check-http-validate-certificate': 'true' }).http.tls).toBe(
    true,
  );
});

test.each([
  [{ 'health-check-interval': '5s' }, 'tcp', undefined],
  [{ 'health-check-port': '30000' }, 'tcp', undefined],
  [{ 'health-check-retries': '2', 'health-check-http-path': '/up' }, 'http', false],
  [{ 'health-check-timeout': '2s', 'http-status-codes': '404' }, 'http', false],
  [{ 'health-check-interval': '5s', 'health-check-http-validate-certificate': 'true' }, 'http', true],
  [{ 'health-check-interval': '5s', 'health-check-protocol': 'https' }, 'http', true],
  [{ 'health-check-port': '8443' }, 'http', true],
])('an https listener with %j is checked over %s, with TLS %s', (annotations, protocol, tls) => {
  const check = checkOf({ protocol: 'https', ...annotations });
  expect([check.protocol, check.http?.tls]).toEqual([protocol, tls]);
});

test('the timeout stays within the interval', () => {
  expect(checkOf({ 'health-check-interval': '5s' }).timeout).toBe(5);
  expect(checkOf({ 'health-check-timeout': '30s' }).timeout).toBe(15);
});

test("a managed certificate has HCCM's name", () => {
  const service = serviceWith(
    { 'port.443.protocol': 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' },
    { ports: [80, 443], metadata: { uid: 'u-1' } },
  );
  expect(service.spec.ports.map((port) => certificateRequest(service, parseAnnotations(service), port))).toEqual([
    undefined,
    { kind: 'managed', name: 'ccm-managed-certificate-u-1', domains: ['a.example'], staging: false },
  ]);
});

test('the control plane forwards to host ports and asks the API servers whether they are ready', () => {
  const ports = [{ port: 9345 }, { port: 8443, targetPort: 7443, nodePort: 30001 }];
  const [supervisor, api] = listenersOf(controlPlaneWith({}, { ports }));
  expect(supervisor).toMatchObject({ destination_port: 9345, health_check: { protocol: 'tcp', port: 9345 } });
  expect(api).toMatchObject({
    destination_port: 7443,
    health_check: { protocol: 'http', port: 7443, http: { path: '/readyz', tls: true, status_codes: ['2??', '401'] } },
  });
  expect(listenersOf(controlPlaneWith({ 'health-check-protocol': 'tcp' }))[0].health_check.http).toBeUndefined();
});

test.each([
  [
    [{ port: 6443 }, { name: 'api-external', port: 1, targetPort: 7443 }, { port: 2, targetPort: 7443 }],
    [1, 2],
  ],
  [[{ port: 80 }, { port: 443, targetPort: 6443 }], [443]],
  [[{ port: 50000 }, { port: 22 }], []],
])('the API ports of %j are %j', (ports, expected) => {
  expect(apiPorts(controlPlaneWith({}, { ports })).map(({ port }) => port)).toEqual(expected);
});

test('an API listener may change its port or its target, but not both', () => {
  const keeps = (port, targetPort) =>
    keepsApiListener([{ port: 443, targetPort: 6443 }], controlPlaneWith({}, { ports: [{ port, targetPort }] }));
  expect([keeps(6443), keeps(443, 7443), keeps(8443, 7443)]).toEqual([true, true, false]);
});
