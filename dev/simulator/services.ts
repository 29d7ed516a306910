import { ApiError, checkBoolean, checkList, checkRange, checkText, invalid, limitExceeded } from './errors.ts';
import type { Balancer, HealthCheck, Service, ServiceInput } from './model.ts';
import type { Project } from './project.ts';

const DEFAULT_PORTS: Record<string, number> = { http: 80, https: 443 };
const HTTP_CHECK = { domain: '', path: '/', response: '', status_codes: ['2??', '3??'], tls: false };
const HTTP = {
  sticky_sessions: false,
  cookie_name: 'HCLBSTICKY',
  cookie_lifetime: 300,
  timeout_idle: 50,
  certificates: [] as number[],
  redirect_http: false,
};

/** The fields of `base`, each replaced by the one in `input` where that is given. */
function overlay<T extends object>(base: T, input: object | null | undefined): T {
  const given: Record<string, unknown> = { ...input };
  return Object.fromEntries(Object.entries(base).map(([key, old]) => [key, structuredClone(given[key] ?? old)])) as T;
}

function mergeHealthCheck({ http, ...old }: HealthCheck, input: ServiceInput['health_check']): HealthCheck {
  const check: HealthCheck = overlay(old, input);
  checkText('health_check.protocol', check.protocol, /^(tcp|http)$/);
  checkRange('health_check.port', check.port, 1, 65_535);
  checkRange('health_check.interval', check.interval, 3, 60);
  checkRange('health_check.timeout', check.timeout, 1, 60);
  checkRange('health_check.retries', check.retries, 1, 5);
  if (check.protocol === 'tcp') return check;

  check.http = overlay(http ?? HTTP_CHECK, input?.http);
  if (input?.http?.domain === null) check.http.domain = '';
  checkText('health_check.http.domain', check.http.domain ?? '', /^[^\s%\\]{0,128}$/);
  checkText('health_check.http.path', check.http.path, /^\S{1,256}$/);
  checkText('health_check.http.response', check.http.response, /^.{0,256}$/su);
  checkBoolean('health_check.http.tls', check.http.tls);
  checkList('health_check.http.status_codes', check.http.status_codes);
  checkRange('health_check.http.status_codes', check.http.status_codes.length, 0, 20);
  for (const code of check.http.status_codes) checkText('health_check.http.status_codes', code, /^[\d?*]{1,3}$/);
  return check;
}

/** Omitted fields keep their values, nested ones included. */
export function mergeService({ http, health_check, ...old }: Service, input: ServiceInput): Service {
  const fields = overlay(old, input);
  checkText('protocol', fields.protocol, /^(tcp|http|https)$/);
  checkRange('listen_port', fields.listen_port, 1, 65_535);
  checkRange('destination_port', fields.destination_port, 1, 65_535);
  checkBoolean('proxyprotocol', fields.proxyprotocol);
  const service: Service = { ...fields, health_check: mergeHealthCheck(health_check, input.health_check) };
  if (service.protocol === 'tcp') return service;

  const kept = service.protocol === 'http' ? { ...http, certificates: [], redirect_http: false } : http;
  service.http = overlay({ ...HTTP, ...kept }, input.http);
  const { certificates, redirect_http } = service.http;
  checkText('http.cookie_name', service.http.cookie_name, /^[\w!#$%&'*+.^`|~-]{1,100}$/);
  checkRange('http.cookie_lifetime', service.http.cookie_lifetime, 30, 86_400);
  checkRange('http.timeout_idle', service.http.timeout_idle, 30, 300);
  checkBoolean('http.sticky_sessions', service.http.sticky_sessions);
  checkBoolean('http.redirect_http', redirect_http);
  checkList('http.certificates', certificates);
  if ((service.protocol === 'https') !== certificates.length > 0) {
    throw invalid('http.certificates', 'https needs a certificate, and http takes none');
  }
  if (redirect_http && (service.protocol !== 'https' || service.listen_port !== 443)) {
    throw invalid('http.redirect_http', 'needs https on listen port 443');
  }
  return service;
}

export function newService(input: ServiceInput): Service {
  const protocol = input?.protocol ?? '';
  checkText('protocol', protocol, /^(tcp|http|https)$/);
  const destination_port = input.destination_port ?? (protocol === 'tcp' ? 0 : 80);
  const check = { protocol: protocol === 'tcp' ? 'tcp' : 'http', interval: 15, timeout: 10, retries: 3 };
  const defaults = { protocol, listen_port: DEFAULT_PORTS[protocol] ?? 0, destination_port, proxyprotocol: false };
  return mergeService({ ...defaults, health_check: { ...check, port: destination_port } }, input);
}

export const portsOf = (service: Service) => [service.listen_port, ...(service.http?.redirect_http ? [80] : [])];

export const certificatesOf = (services: Service[]) =>
  new Set(services.flatMap((service) => service.http?.certificates ?? []));

/** Checks the services that a balancer would have after a change. A port clash has two statuses in the real API. */
export function checkServices(project: Project, balancer: Balancer, services: Service[], clashStatus: number) {
  const ports = services.flatMap(portsOf);
  if (new Set(ports).size < ports.length) {
    throw new ApiError(clashStatus, 'source_port_already_used', 'the source port is already in use');
  }
  const outlastsInterval = ({ health_check }: Service) => health_check.timeout > health_check.interval;
  if (project.settings.refusesTimeoutAboveInterval && services.some(outlastsInterval)) {
    throw invalid('health_check.timeout', 'must not exceed the interval');
  }
  const certificates = certificatesOf(services);
  for (const id of certificates) {
    if (!project.certificates.some((certificate) => certificate.id === id)) {
      throw invalid('http.certificates', `certificate ${id} not found`);
    }
  }
  const type = balancer.load_balancer_type;
  if (services.length > type.max_services) throw limitExceeded('services');
  if (certificates.size > type.max_assigned_certificates) throw limitExceeded('certificates');
}
