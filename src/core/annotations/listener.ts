/** Turns the annotations that apply to one Service port into a Hetzner listener and its certificates. */

import type { Listener } from '../api/hetzner.ts';
import { type Service, type ServicePort, tcpPorts } from '../api/service.ts';
import { apiPorts, targetOf } from './control-plane.ts';
import { checkSettings, desiredCheck } from './health-check.ts';
import { isControlPlane, type ParsedAnnotations } from './parse.ts';
import { API_DEFAULTS, type Values } from './table.ts';

export const REDIRECT_PORT = 80;

export type CertificateRequest =
  | { readonly kind: 'uploaded'; readonly references: string[]; readonly secrets: string[] }
  | { readonly kind: 'managed'; readonly name: string; readonly domains: string[]; readonly staging: boolean };
export type ManagedRequest = Extract<CertificateRequest, { kind: 'managed' }>;

/**
 * The listener for one port, with every field filled in. The destination port is 0 while the port has no NodePort,
 * which validation reports.
 */
export function desiredListener(
  service: Service,
  parsed: ParsedAnnotations,
  port: ServicePort,
  certificates: readonly number[],
): Listener {
  const values = parsed.forPort(port.port);
  const protocol = values.protocol ?? 'tcp';
  const controlPlane = isControlPlane(parsed);
  const target = controlPlane ? targetOf(port) : port.nodePort;
  const destination = typeof target === 'number' ? target : 0;
  const isApi = controlPlane && apiPorts(service).some((each) => each.port === port.port);
  const listener = {
    protocol,
    listen_port: port.port,
    destination_port: destination,
    proxyprotocol: values['uses-proxyprotocol'] ?? false,
    health_check: desiredCheck(service, values, destination, isApi),
  };
  if (protocol === 'tcp') return listener;
  const http = {
    sticky_sessions: values['http-sticky-sessions'] ?? false,
    cookie_name: values['http-cookie-name'] ?? API_DEFAULTS.cookieName,
    cookie_lifetime: values['http-cookie-lifetime'] ?? API_DEFAULTS.cookieLifetime,
    timeout_idle: values['http-timeout-idle'] ?? API_DEFAULTS.timeoutIdle,
  };
  if (protocol === 'http') return { ...listener, http };
  return { ...listener, http: { ...http, certificates, redirect_http: redirects(values) } };
}

export function redirects(values: Values): boolean {
  return values.protocol === 'https' && values['http-redirect-http'] === true;
}

/** The ports that the Service uses on its balancer: its TCP ports, and port 80 if any of them redirects HTTP. */
export function occupiedPorts(service: Service, parsed: ParsedAnnotations): number[] {
  const ports = tcpPorts(service).map(({ port }) => port);
  const redirected = ports.some((port) => redirects(parsed.forPort(port)));
  return redirected && !ports.includes(REDIRECT_PORT) ? [...ports, REDIRECT_PORT] : ports;
}

/** The certificates that a port asks for, or undefined if its protocol is not HTTPS. */
export function certificateRequest(
  service: Service,
  parsed: ParsedAnnotations,
  port: ServicePort,
): CertificateRequest | undefined {
  const values = parsed.forPort(port.port);
  if (values.protocol !== 'https') return undefined;
  if (values['certificate-type'] !== 'managed')
    return { kind: 'uploaded', references: values['http-certificates'] ?? [], secrets: values['tls-secret'] ?? [] };
  return {
    kind: 'managed',
    name: values['http-managed-certificate-name'] || `ccm-managed-certificate-${service.metadata.uid ?? ''}`,
    domains: values['http-managed-certificate-domains'] ?? [],
    staging: values['http-managed-certificate-acme-staging'] ?? false,
  };
}

export function isSameListener(a: Listener, b: Listener): boolean {
  return JSON.stringify(effectiveSettings(a)) === JSON.stringify(effectiveSettings(b));
}

/** The settings that apply under the listener's protocols. Hetzner keeps old HTTP settings after a change to TCP. */
function effectiveSettings({
  protocol,
  destination_port,
  proxyprotocol,
  health_check: check,
  http,
}: Listener): unknown[] {
  return [
    [protocol, destination_port, proxyprotocol],
    checkSettings(check),
    protocol !== 'tcp' && [http?.sticky_sessions, http?.cookie_name, http?.cookie_lifetime, http?.timeout_idle],
    protocol === 'https' && [http?.certificates?.toSorted(), http?.redirect_http ?? false],
  ];
}
