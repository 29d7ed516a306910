import { expect, test } from 'vitest';
import { checkService } from '../../../../src/core/validation/validate.ts';
import { SERVICES } from '../../../../src/state/resources.ts';
import { responseFor } from '../../../../src/webhook/response.ts';
import { serviceWith } from '../annotations/services.ts';
import { policyWith } from './context.ts';

const HTTP = { protocol: 'http' };
const HTTPS = { protocol: 'https', 'http-certificates': 'shop' };
const HTTP_CHECK = { 'health-check-protocol': 'http' };
const PRIVATE_ONLY = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const BETA = 'service.beta.kubernetes.io/';
const AZURE_INTERNAL = { [`${BETA}azure-load-balancer-internal`]: 'true' };

const port = (port, targetPort, appProtocol = undefined) => ({
  port,
  targetPort,
  appProtocol,
  nodePort: 30_000 + port,
});
const WEB = port(80, 8080);
const NGINX = [port(80, 'http', 'http'), port(443, 'https', 'https')];
const LOCAL = { spec: { externalTrafficPolicy: 'Local', healthCheckNodePort: 32_000 } };
const AFFINITY = { spec: { sessionAffinity: 'ClientIP' } };

/** The Service is checked as the cache keeps it, which is what the controller and `doctor` see. */
function check(annotations, ports, { spec, ...context } = {}) {
  const service = SERVICES.transform(serviceWith({ name: 'web', location: 'hel1', ...annotations }, { ports, spec }));
  const findings = checkService(service, { policy: policyWith(), managed: true, ...context });
  return { findings, ...responseFor(findings, 'deny', service) };
}

// biome-ignore format: one case to a row
test.each([
  [HTTPS, [port(443, 'https', 'https')], {}, 'pod-protocol-differs', 'cloud/protocol: "tcp"'],
  [HTTPS, [port(443, 'websecure')], {}, 'pod-protocol-differs', 'Point targetPort at a plain port'],
  [HTTP, [port(8000, 9000, 'kubernetes.io/wss')], {}, 'pod-protocol-differs', 'cloud/protocol: "tcp"'],
  [HTTP, NGINX, {}, 'pod-protocol-differs', 'hcloud-warden/port.443.protocol: "tcp"'],
  [HTTP, NGINX, { managed: false }, 'pod-protocol-differs', 'give port 443 a Service of its own'],
  [HTTP, [WEB, port(22, 2222)], {}, 'pod-protocol-differs', 'hcloud-warden/port.22.protocol: "tcp"'],
  [{ 'port.443.protocol': 'http' }, [port(443, 8443)], {}, 'pod-protocol-differs', 'port.443.protocol: "tcp"'],
  [HTTPS, [WEB, port(443, 8080)], {}, 'client-protocol-differs', 'hcloud-warden/port.80.protocol: "http"'],
  [HTTP, [WEB, port(443, 8080)], {}, 'client-protocol-differs', 'hcloud-warden/port.443.protocol: "https"'],
  [HTTP_CHECK, NGINX, {}, 'check-protocol-differs', 'port.443.health-check-protocol: "tcp"'],
  [{ 'health-check-protocol': 'https' }, NGINX, {}, 'check-protocol-differs', 'port.80.health-check-protocol: "http"'],
  [{ ...HTTPS, 'health-check-protocol': 'https' }, [port(443, 8080)], {}, 'check-protocol-differs', '"http"'],
  [{ ...HTTP, ...HTTP_CHECK, 'health-check-http-validate-certificate': 'true' }, [WEB], {}, 'check-protocol-differs', 'Remove it'],
  [{ ...HTTPS, 'health-check-port': '10254' }, [port(443, 8080)], {}, 'check-protocol-differs', 'health-check-protocol: "http"'],
  [{ 'health-check-port': '8080' }, [WEB], {}, 'check-port-not-on-node', 'a port of the pods'],
  [{ 'port.80.health-check-port': '80' }, NGINX, {}, 'check-port-not-on-node', 'a port of the Service'],
  [{ 'health-check-port': '32000' }, [WEB], LOCAL, 'check-always-passes', 'health-check-protocol: "http"'],
  [{ 'health-check-port': '32000', 'uses-proxyprotocol': 'true' }, [WEB], LOCAL, 'check-always-passes', 'Remove it'],
  [{ ...HTTP_CHECK, 'health-check-port': '32000', 'uses-proxyprotocol': 'true' }, [WEB], LOCAL, 'check-protocol-differs', 'PROXY header'],
  [{ ...HTTP_CHECK, 'health-check-port': '10256', 'port.443.uses-proxyprotocol': 'true' }, NGINX, {}, 'check-protocol-differs', 'PROXY header'],
  [{ [`${BETA}do-loadbalancer-enable-proxy-protocol`]: 'true' }, [WEB], {}, 'no-effect', 'uses-proxyprotocol: "true"'],
  [{ [`${BETA}aws-load-balancer-ssl-cert`]: 'arn' }, [WEB], {}, 'no-effect', 'does not end TLS'],
  [{}, [WEB], AFFINITY, 'no-effect', 'http-sticky-sessions'],
])('%j on %j draws one whole warning', (annotations, ports, context, code, text) => {
  const { findings, allowed, warnings } = check(annotations, ports, context);
  expect({ allowed, codes: findings.map((found) => found.code) }).toEqual({ allowed: true, codes: [code] });
  expect(warnings[0]).toContain(text);
  expect(warnings[0]).toContain(`${findings[0].message} ${findings[0].remedy}`);
});

// biome-ignore format: one case to a row
test.each([
  ['TLS that is passed through', {}, NGINX, {}],
  ['https to a plain port', HTTPS, [port(443, 8080)], {}],
  ["https to a chart's plain port, with its appProtocol left over", HTTPS, [port(443, 'http', 'https')], {}],
  ['https to the target of a plain port', { ...HTTPS, 'port.80.protocol': 'http' }, [port(80, 8000, 'http'), port(443, 8000, 'https')], {}],
  ['plain HTTP on a pod port 8443', HTTPS, [port(443, 8443, 'http')], {}],
  ['an HTTP check of a health port', { ...HTTP_CHECK, 'health-check-port': '10254' }, NGINX, {}],
  ['an HTTP check that allows for 400', { ...HTTP_CHECK, 'http-status-codes': '2??,400' }, NGINX, {}],
  ['a TLS check of a TLS port', { 'port.443.health-check-protocol': 'https' }, NGINX, {}],
  ["a check of another port's NodePort", { ...HTTP_CHECK, 'health-check-port': '30080' }, [port(80, 'http')], {}],
  ['an HTTP check of healthCheckNodePort', { ...HTTP_CHECK, 'health-check-port': '32000' }, [WEB], LOCAL],
  ["a private balancer with another cloud's key", { ...AZURE_INTERNAL, ...PRIVATE_ONLY }, [WEB], {}],
  ['a key that is off', { [`${BETA}aws-load-balancer-internal`]: 'false' }, [WEB], {}],
  ['keys that ask for nothing private', { [`${BETA}aws-load-balancer-scheme`]: 'internet-facing', [`${BETA}aws-load-balancer-type`]: 'nlb', 'external-dns.alpha.kubernetes.io/internal-hostname': 'a.example' }, [WEB], {}],
  ['source ranges that allow everyone', { [`${BETA}load-balancer-source-ranges`]: '0.0.0.0/0' }, [WEB], {}],
  ['the PROXY protocol for two clouds', { [`${BETA}aws-load-balancer-proxy-protocol`]: '*', 'uses-proxyprotocol': 'true' }, [WEB], {}],
  ['ClientIP behind a cookie', { ...HTTP, 'http-sticky-sessions': 'true' }, [WEB], AFFINITY],
])('no warning for %s', (_, annotations, ports, context) => {
  expect(check(annotations, ports, context).findings).toEqual([]);
});
