// The listener that Hetzner's controller (HCCM) makes of a Service's port. HCCM reads only the Service-wide keys under
// its own prefix, and sends only those that are set. A field that it leaves out keeps its live value.

import { REDIRECT_PORT } from '../annotations/listener.ts';
import { type AnnotationName, API_DEFAULTS, keyOf, type Values } from '../annotations/table.ts';
import type { Certificate, HealthCheck, Listener } from '../api/hetzner.ts';
import type { ServicePort } from '../api/service.ts';

const HTTPS_PORT = 443;

/** `values` are the Service's annotations laid over HCCM's own defaults. `live` is undefined for a new listener. */
export function hccmListener(
  values: Values,
  { port, nodePort = 0 }: ServicePort,
  live: Listener | undefined,
  certificates: readonly Certificate[],
): Listener {
  const protocol = values.protocol ?? 'tcp';
  const listener = {
    protocol,
    listen_port: port,
    destination_port: nodePort,
    proxyprotocol: values['uses-proxyprotocol'] ?? live?.proxyprotocol ?? false,
    health_check: hccmCheck(values, nodePort, live?.health_check),
  };
  if (protocol === 'tcp') return listener;
  const kept = live?.http;
  const http = {
    sticky_sessions: values['http-sticky-sessions'] ?? kept?.sticky_sessions ?? false,
    cookie_name: values['http-cookie-name'] ?? kept?.cookie_name ?? API_DEFAULTS.cookieName,
    cookie_lifetime: values['http-cookie-lifetime'] ?? kept?.cookie_lifetime ?? API_DEFAULTS.cookieLifetime,
    timeout_idle: values['http-timeout-idle'] ?? kept?.timeout_idle ?? API_DEFAULTS.timeoutIdle,
  };
  if (protocol === 'http') return { ...listener, http };
  const named = values['certificate-type'] === 'managed' ? undefined : values['http-certificates'];
  const ids = named?.flatMap((text) => certificates.find(({ id, name }) => [name, `${id}`].includes(text))?.id ?? []);
  const redirect_http = values['http-redirect-http'] ?? kept?.redirect_http ?? false;
  return { ...listener, http: { ...http, certificates: ids ?? kept?.certificates ?? [], redirect_http } };
}

interface Refusal {
  /** The annotation to change. */
  readonly name: AnnotationName;
  /** Completes "Hetzner refuses the listener, because". */
  readonly cause: string;
  readonly remedy: string;
}

/** Says why Hetzner will refuse the listener that HCCM asks for, and how to avoid that. */
export function refusalOf(
  values: Values,
  { protocol, listen_port, health_check, http }: Listener,
): Refusal | undefined {
  const isManaged = values['certificate-type'] === 'managed';
  if (health_check.protocol === 'https') {
    const line = `Write ${keyOf('health-check-protocol')}:`;
    const remedy =
      protocol === 'tcp'
        ? `${line} "http" and ${keyOf('health-check-http-validate-certificate')}: "true"`
        : `${line} "tcp"`;
    const cause = 'it asks for the check protocol https, which Hetzner does not have';
    return { name: 'health-check-protocol', cause, remedy };
  }
  if (protocol === 'https' && !isManaged && http?.certificates?.length === 0) {
    const cause = 'it asks for https with no certificate';
    return { name: 'protocol', cause, remedy: `Name one in ${keyOf('http-certificates')}` };
  }
  if (protocol === 'http' && (isManaged || values['http-certificates'])) {
    const remedy = `Remove the certificate keys, or change ${keyOf('protocol')}`;
    const cause = 'it sends a certificate for an http listener';
    return { name: isManaged ? 'certificate-type' : 'http-certificates', cause, remedy };
  }
  if (protocol !== 'tcp' && values['http-redirect-http'] && (protocol === 'http' || listen_port !== HTTPS_PORT)) {
    const cause = `only https on port ${HTTPS_PORT} can redirect port ${REDIRECT_PORT}`;
    return { name: 'http-redirect-http', cause, remedy: `Remove ${keyOf('http-redirect-http')}` };
  }
  if (health_check.timeout <= health_check.interval) return undefined;
  const cause = "the check's timeout is longer than its interval";
  return { name: 'health-check-timeout', cause, remedy: `Write a shorter ${keyOf('health-check-timeout')}` };
}

function hccmCheck(values: Values, nodePort: number, live: HealthCheck | undefined): HealthCheck {
  const tuning = (['port', 'interval', 'timeout', 'retries'] as const).map((field) => values[`health-check-${field}`]);
  const isTuned = tuning.some((value) => value !== undefined);
  const protocol = values['health-check-protocol'] ?? (isTuned ? (values.protocol ?? 'tcp') : 'tcp');
  const check = {
    protocol,
    port: values['health-check-port'] ?? nodePort,
    interval: values['health-check-interval'] ?? live?.interval ?? API_DEFAULTS.interval,
    timeout: values['health-check-timeout'] ?? live?.timeout ?? API_DEFAULTS.timeout,
    retries: values['health-check-retries'] ?? live?.retries ?? API_DEFAULTS.retries,
  };
  if (protocol === 'tcp') return check;
  const kept = live?.http;
  const http = {
    ...kept,
    domain: (values['health-check-http-domain'] ?? kept?.domain) || null,
    path: values['health-check-http-path'] ?? kept?.path ?? API_DEFAULTS.path,
    status_codes: values['http-status-codes'] ?? kept?.status_codes ?? API_DEFAULTS.statusCodes,
    tls: values['health-check-http-validate-certificate'] ?? kept?.tls ?? false,
  };
  return { ...check, http };
}
