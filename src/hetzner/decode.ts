// Each decoder takes an object as Hetzner sent it, which has more fields than its type and may lack some. The decoder
// keeps the fields that are used and normalises them, so that equal settings compare equal.

import { dequal } from 'dequal/lite';
import { normaliseAddress } from '../core/address.ts';
import { API_DEFAULTS } from '../core/annotations/table.ts';
import type {
  Balancer,
  BalancerTraffic,
  BalancerType,
  Certificate,
  CloudServer,
  Firewall,
  HealthCheck,
  Listener,
  Location,
  Network,
  PublicAddress,
  RobotServer,
  ServerTarget,
  Target,
  TargetHealth,
} from '../core/api/hetzner.ts';
import { isAmount, type Pricing } from '../core/api/prices.ts';
import { RecentResults } from '../core/keep-last.ts';
import { errorMessage } from '../core/text.ts';
import { invalidResponse } from './errors.ts';

const MOST_SHARED = 64;
const sharedLocation = sharing<Location>();
const sharedLabels = sharing<CloudServer['labels']>();
const sharedFirewalls = sharing<readonly { readonly id: number }[]>();
const sharedHealth = sharing<readonly TargetHealth[]>();

/** Runs a decoder, and reports a malformed object as an invalid response to the request `what`. */
export function decode<T>(what: string, raw: unknown, decoder: (raw: T) => T): T {
  try {
    return decoder(raw as T);
  } catch (error) {
    throw invalidResponse(what, `the reply holds a malformed object (${errorMessage(error)})`);
  }
}

function identity(raw: { readonly id: number; readonly name: string }): { id: number; name: string } {
  if (typeof raw.name !== 'string') throw new TypeError('it has no name');
  return { id: validId(raw.id), name: raw.name };
}

function validId(id: number): number {
  if (!Number.isSafeInteger(id)) throw new TypeError('it has no ID');
  return id;
}

export function decodeLocation(raw: Location): Location {
  return sharedLocation({ ...identity(raw), network_zone: raw.network_zone });
}

export function decodeBalancerType(raw: BalancerType): BalancerType {
  const { max_services, max_targets, max_assigned_certificates } = raw;
  const deprecation = raw.deprecation && { unavailable_after: textOrNull(raw.deprecation.unavailable_after) ?? '' };
  return {
    ...identity(raw),
    max_services,
    max_targets,
    max_assigned_certificates,
    ...(deprecation && { deprecation }),
  };
}

export function decodeNetwork(raw: Network): Network {
  return {
    ...identity(raw),
    ip_range: raw.ip_range,
    subnets: (raw.subnets ?? []).map(({ type, ip_range, network_zone }) => ({ type, ip_range, network_zone })),
  };
}

export function decodeServer(raw: CloudServer): CloudServer {
  const { ipv4, ipv6, firewalls } = raw.public_net;
  return {
    ...identity(raw),
    created: textOrNull(raw.created) ?? '',
    status: textOrNull(raw.status) ?? 'unknown',
    labels: sharedLabels(raw.labels ?? {}),
    location: decodeLocation(raw.location),
    public_net: {
      ipv4: decodeAddress(ipv4),
      ipv6: decodeAddress(ipv6),
      firewalls: firewalls && sharedFirewalls(firewalls.map(({ id }) => ({ id }))),
    },
    private_net: (raw.private_net ?? []).map(({ network, ip, alias_ips }) => ({
      network,
      ip,
      alias_ips: alias_ips ?? [],
    })),
  };
}

function decodeAddress(raw: { readonly ip: string } | null): { ip: string } | null {
  return raw && textOrNull(raw.ip) ? { ip: raw.ip } : null;
}

/** A label selector is replaced by the servers that it matches. */
export function decodeFirewall(raw: Firewall): Firewall {
  const resources = (raw.applied_to ?? []).flatMap((resource) => [resource, ...(resource.applied_to_resources ?? [])]);
  return {
    ...identity(raw),
    rules: (raw.rules ?? []).map(({ direction, protocol, port, source_ips }) => ({
      direction,
      protocol,
      port: textOrNull(port),
      source_ips: source_ips ?? [],
    })),
    applied_to: resources.flatMap(({ server }) => (server ? { server: { id: validId(server.id) } } : [])),
  };
}

export function decodeRobotServer(raw: RobotServer): RobotServer {
  return {
    server_number: validId(raw.server_number),
    server_name: textOrNull(raw.server_name) ?? '',
    server_ip: textOrNull(raw.server_ip),
    server_ipv6_net: textOrNull(raw.server_ipv6_net),
    dc: textOrNull(raw.dc) ?? '',
  };
}

export function decodeCertificate(raw: Certificate): Certificate {
  const error = raw.status?.error;
  return {
    ...identity(raw),
    created: textOrNull(raw.created) ?? undefined,
    type: raw.type ?? 'uploaded',
    labels: raw.labels ?? {},
    domain_names: raw.domain_names ?? [],
    fingerprint: textOrNull(raw.fingerprint)?.toUpperCase() ?? null,
    not_valid_before: textOrNull(raw.not_valid_before),
    not_valid_after: textOrNull(raw.not_valid_after),
    status: raw.status
      ? {
          issuance: raw.status.issuance,
          renewal: raw.status.renewal,
          error: error ? { code: error.code, message: error.message } : null,
        }
      : null,
    used_by: (raw.used_by ?? []).map(({ id }) => ({ id })),
  };
}

export function decodeBalancer(raw: Balancer): Balancer {
  const { enabled, ipv4, ipv6 } = raw.public_net;
  return {
    ...identity(raw),
    created: textOrNull(raw.created) ?? undefined,
    labels: raw.labels ?? {},
    location: decodeLocation(raw.location),
    load_balancer_type: decodeBalancerType(raw.load_balancer_type),
    algorithm: { type: raw.algorithm.type },
    protection: { delete: raw.protection.delete },
    public_net: { enabled, ipv4: decodePublicAddress(ipv4), ipv6: decodePublicAddress(ipv6) },
    private_net: (raw.private_net ?? []).map(({ network, ip }) => ({ network, ip })),
    services: (raw.services ?? []).map(decodeListener),
    targets: (raw.targets ?? []).flatMap((target) => decodeTarget(target) ?? []),
  };
}

export function decodeTraffic(raw: BalancerTraffic): BalancerTraffic {
  const bytes = (value: unknown): number | null => (typeof value === 'number' ? value : null);
  return {
    id: validId(raw.id),
    outgoing_traffic: bytes(raw.outgoing_traffic),
    included_traffic: bytes(raw.included_traffic),
  };
}

/** A price that is not a decimal number is left out, and so is unknown. */
export function decodePricing({ currency, load_balancer_types }: Pricing): Pricing {
  if (typeof currency !== 'string' || !/^[A-Z]{3}$/.test(currency)) throw new TypeError('it names no currency');
  return {
    currency,
    load_balancer_types: load_balancer_types.map(({ name, prices }) => ({
      name,
      prices: (prices ?? []).flatMap(({ location, price_monthly }) => {
        const { net, gross } = price_monthly ?? {};
        return isAmount(net) && isAmount(gross) ? { location, price_monthly: { net, gross } } : [];
      }),
    })),
  };
}

function decodePublicAddress(raw: PublicAddress | null): PublicAddress {
  return {
    id: raw?.id ?? null,
    ip: textOrNull(raw?.ip),
    dns_ptr: textOrNull(raw?.dns_ptr),
    ...(raw?.blocked && { blocked: true }),
  };
}

function decodeListener(raw: Listener): Listener {
  const { protocol, listen_port, destination_port, http } = raw;
  return {
    protocol,
    listen_port,
    destination_port,
    proxyprotocol: raw.proxyprotocol ?? false,
    health_check: decodeHealthCheck(raw.health_check),
    ...(protocol !== 'tcp' &&
      http && {
        http: {
          sticky_sessions: http.sticky_sessions ?? false,
          cookie_name: http.cookie_name ?? API_DEFAULTS.cookieName,
          cookie_lifetime: http.cookie_lifetime ?? API_DEFAULTS.cookieLifetime,
          timeout_idle: http.timeout_idle ?? API_DEFAULTS.timeoutIdle,
          ...(protocol === 'https' && {
            certificates: http.certificates ?? [],
            redirect_http: http.redirect_http ?? false,
          }),
        },
      }),
  };
}

function decodeHealthCheck({ protocol, port, interval, timeout, retries, http }: HealthCheck): HealthCheck {
  const check = { protocol, port, interval, timeout, retries };
  if (protocol === 'tcp' || !http) return check;
  return {
    ...check,
    http: {
      domain: textOrNull(http.domain),
      path: http.path,
      ...(http.response ? { response: http.response } : {}),
      status_codes: http.status_codes ?? [],
      tls: http.tls ?? false,
    },
  };
}

/** Returns undefined for a target type that this code does not know, so that such a target is never changed. */
function decodeTarget(raw: Target): Target | undefined {
  switch (raw.type) {
    case 'server':
      return decodeServerTarget(raw);
    case 'ip':
      return { type: 'ip', ip: { ip: raw.ip.ip }, health_status: decodeHealth(raw.health_status) };
    case 'label_selector':
      return {
        type: 'label_selector',
        label_selector: { selector: raw.label_selector.selector },
        use_private_ip: raw.use_private_ip ?? false,
        targets: (raw.targets ?? []).map(decodeServerTarget),
      };
    default:
      return undefined;
  }
}

function decodeServerTarget(raw: ServerTarget): ServerTarget {
  // Hetzner also reports the IPv4 address that it chose, which is not a setting of the target.
  const ip = raw.server.ip?.includes(':') ? normaliseAddress(raw.server.ip) : undefined;
  return {
    type: 'server',
    server: { id: validId(raw.server.id), ...(ip?.includes(':') && { ip }) },
    use_private_ip: raw.use_private_ip ?? false,
    health_status: decodeHealth(raw.health_status),
  };
}

function decodeHealth(raw: readonly TargetHealth[] | undefined): readonly TargetHealth[] {
  const health = (raw ?? []).map(({ listen_port, status, detail, http_status_code }) => ({
    listen_port,
    status: status ?? 'unknown',
    ...(detail ? { detail } : {}),
    ...(http_status_code ? { http_status_code } : {}),
  }));
  return sharedHealth(health);
}

function textOrNull(value: unknown): string | null {
  return typeof value === 'string' && value !== '' ? value : null;
}

/**
 * Returns a function that swaps a freshly read item for its object in the last list, if it has not changed. What was
 * worked out from that object then stays valid, and a long list is not held twice while it is read.
 */
export function reusing<Item>(last: readonly Item[] | undefined, keyOf: (item: Item) => number): (item: Item) => Item {
  const known = new Map(last?.map((item) => [keyOf(item), item]));
  return (item) => {
    const before = known.get(keyOf(item));
    return before !== undefined && dequal(before, item) ? before : item;
  };
}

/** Returns a function that gives one object for all equal values. It suits small values that thousands of items repeat. */
function sharing<Value>(): (value: Value) => Value {
  const known = new RecentResults<Value>(MOST_SHARED);
  let last: Value;
  return (value) => {
    // Neighbours mostly have the same value, and comparing them is faster than making a key.
    if (!dequal(value, last)) last = known.get([JSON.stringify(value)], () => value);
    return last;
  };
}
