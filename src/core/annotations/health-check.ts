/** Turns the annotations that apply to one Service port into a Hetzner health check. */

import type { HealthCheck, Listener } from '../api/hetzner.ts';
import { hasLocalPolicy, type Service } from '../api/service.ts';
import { ANNOTATION_NAMES, ANNOTATIONS, API_DEFAULTS, GRACEFUL_CHECK, type Values } from './table.ts';

type CheckTiming = Pick<HealthCheck, 'interval' | 'timeout' | 'retries'>;

/** kube-proxy answers here for the Node as a whole, and knows nothing of any Service. */
export const KUBE_PROXY_HEALTH_PORT = 10256;

/** k3s and RKE2 answer anonymous requests with 401, which still shows that the API server is up. */
const API_SERVER_CHECK = { path: '/readyz', statusCodes: ['2??', '401'] } as const;
const NODE_HEALTH_REQUEST = { domain: null, path: '/healthz', status_codes: ['2??'], tls: false } as const;

/** As in HCCM, setting any of these makes the check follow the listener's protocol. The HTTP check keys do not. */
export const TUNING_KEYS = [
  'health-check-port',
  'health-check-interval',
  'health-check-timeout',
  'health-check-retries',
] as const;
/** A port that has any of these keeps the check that it would have without `hcloud-warden/graceful`. */
const OWN_CHECK_KEYS = ['health-check-port', 'health-check-protocol', 'health-check-http-path'] as const;
const HTTP_CHECK_KEYS = ANNOTATION_NAMES.filter((name) => ANNOTATIONS[name].precondition === 'http-check');

/** The check of a listener that forwards to `destination`. `isApi` says that it leads to the Kubernetes API servers. */
export function desiredCheck(service: Service, values: Values, destination: number, isApi: boolean): HealthCheck {
  const timing = checkTiming(values);
  const nodeHealthPort = nodeHealthPortOf(service, values);
  if (nodeHealthPort !== undefined) {
    return { protocol: 'http', port: nodeHealthPort, ...timing, http: NODE_HEALTH_REQUEST };
  }
  const protocol = checkProtocol(values, isApi, destination);
  const check = {
    protocol: protocol === 'tcp' ? 'tcp' : 'http',
    port: values['health-check-port'] ?? destination,
    ...timing,
  };
  if (protocol === 'tcp') return check;
  const defaults = isApi ? API_SERVER_CHECK : API_DEFAULTS;
  return {
    ...check,
    http: {
      domain: values['health-check-http-domain'] || null,
      path: values['health-check-http-path'] ?? defaults.path,
      status_codes: values['http-status-codes'] ?? defaults.statusCodes,
      tls: protocol === 'https' || values['health-check-http-validate-certificate'] === true,
    },
  };
}

/** Whether `hcloud-warden/graceful` chooses the port's health check. */
export function hasGracefulCheck(values: Values): boolean {
  return values.graceful === true && OWN_CHECK_KEYS.every((name) => values[name] === undefined);
}

/**
 * Returns the Service's `healthCheckNodePort` if a graceful check asks that port. It fails as soon as a Node's last pod
 * begins to terminate, while the NodePort still forwards, so the balancer moves on before any request is lost.
 *
 * A listener with the PROXY protocol never asks it: Hetzner may send the header on checks too, which kube-proxy rejects.
 */
export function nodeHealthPortOf(service: Service, values: Values): number | undefined {
  const asksNode = hasGracefulCheck(values) && !values['uses-proxyprotocol'] && values.targets !== 'control-plane';
  return asksNode && hasLocalPolicy(service) ? service.spec.healthCheckNodePort : undefined;
}

/** The timeout is never longer than the interval, since Hetzner may refuse that. */
export function checkTiming(values: Values): CheckTiming {
  const isGraceful = hasGracefulCheck(values);
  const defaults = isGraceful ? GRACEFUL_CHECK : API_DEFAULTS;
  const timeout = values['health-check-timeout'] ?? defaults.timeout;
  // The graceful interval is shorter than most stated timeouts, so it gives way to them.
  const interval =
    values['health-check-interval'] ?? (isGraceful ? Math.max(defaults.interval, timeout) : defaults.interval);
  return {
    interval,
    timeout: Math.min(timeout, interval),
    retries: values['health-check-retries'] ?? defaults.retries,
  };
}

/** The longest time, in seconds, that the check takes to change its result on a target that answers or refuses it. */
export function detectionSeconds({ interval, timeout, retries }: CheckTiming): number {
  return interval * retries + timeout;
}

/** The same for a target that is silent, where an interval may begin only after a timeout. */
export function silenceSeconds({ interval, timeout, retries }: CheckTiming): number {
  return (interval + timeout) * retries;
}

/**
 * The protocol of a port's health check, unless that check asks `healthCheckNodePort`. `destination` is the port that
 * the listener forwards to, if it is known.
 */
export function checkProtocol(values: Values, isApi: boolean, destination?: number): 'tcp' | 'http' | 'https' {
  if (values['health-check-protocol']) return values['health-check-protocol'];
  if (values.targets === 'control-plane') return isApi ? 'https' : 'tcp';
  if (!checkFollowsListener(values)) return 'tcp';
  const checksTrafficPort = (values['health-check-port'] ?? destination) === destination;
  if (values.protocol !== 'https' || !checksTrafficPort) return values.protocol ?? 'tcp';
  // An https listener ends TLS and forwards plain HTTP, so a check over TLS would fail on every target.
  return HTTP_CHECK_KEYS.some((name) => values[name]) ? 'http' : 'tcp';
}

/** Whether the check's protocol is not stated, and is derived from the listener's. */
export function checkFollowsListener(values: Values): boolean {
  if (values['health-check-protocol'] || values.targets === 'control-plane' || hasGracefulCheck(values)) return false;
  return TUNING_KEYS.some((name) => values[name] !== undefined);
}

/** Whether this is the check that `hcloud-warden/graceful` aims at a `healthCheckNodePort`. */
export function isNodeHealthCheck(check: HealthCheck): boolean {
  return isSameCheck(check, { ...check, protocol: 'http', http: NODE_HEALTH_REQUEST });
}

/** The settings of a check as text that can be compared. Hetzner keeps old HTTP settings after a change to TCP. */
export function checkSettings({ protocol, port, interval, timeout, retries, http }: HealthCheck): string {
  const request = [http?.domain || null, http?.path, http?.status_codes, http?.tls, http?.response || null];
  return JSON.stringify([protocol, port, interval, timeout, retries, protocol !== 'tcp' && request]);
}

/** The settings of a listener that decide whether a target passes its check, as text that can be compared. */
export function whatIsChecked({ proxyprotocol, health_check: { protocol, port, http } }: Listener): string {
  const request = protocol !== 'tcp' && [http?.domain || null, http?.path, http?.status_codes, http?.tls];
  return JSON.stringify([proxyprotocol, port, request, http?.response || null]);
}

export function isSameCheck(a: HealthCheck, b: HealthCheck): boolean {
  return checkSettings(a) === checkSettings(b);
}
