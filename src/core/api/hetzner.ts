/** The fields that hcloud-warden reads from Hetzner's objects, under the names that Hetzner's API gives them. */

import type { StringMap } from './service.ts';

export interface Location {
  readonly id: number;
  readonly name: string;
  readonly network_zone: string;
}

export interface BalancerType {
  readonly id: number;
  readonly name: string;
  readonly max_services: number;
  readonly max_targets: number;
  readonly max_assigned_certificates: number;
  /** Present only for a deprecated type. */
  readonly deprecation?: { readonly unavailable_after: string };
}

export interface Catalogue {
  readonly locations: readonly Location[];
  readonly types: readonly BalancerType[];
}

export interface Network {
  readonly id: number;
  readonly name: string;
  readonly ip_range: string;
  readonly subnets: readonly { readonly type: string; readonly ip_range: string; readonly network_zone: string }[];
}

export interface CloudServer {
  readonly id: number;
  readonly name: string;
  /** RFC 3339. */
  readonly created: string;
  /** Such as `running` or `off`. */
  readonly status: string;
  readonly labels: StringMap;
  readonly location: Location;
  readonly public_net: {
    readonly ipv4: { readonly ip: string } | null;
    /** A /64 in CIDR form. */
    readonly ipv6: { readonly ip: string } | null;
    /** Undefined if Hetzner does not say. */
    readonly firewalls?: readonly { readonly id: number }[] | undefined;
  };
  readonly private_net: readonly {
    readonly network: number;
    readonly ip: string;
    readonly alias_ips: readonly string[];
  }[];
}

export interface FirewallRule {
  readonly direction: string;
  readonly protocol: string;
  /** One port, a range such as `30000-32767`, or `any`. Null for a protocol that has no ports. */
  readonly port: string | null;
  readonly source_ips: readonly string[];
}

/** A server, or a label selector with the servers that it matches. */
interface FirewallResource {
  readonly server?: { readonly id: number };
  readonly applied_to_resources?: readonly FirewallResource[];
}

export interface Firewall {
  readonly id: number;
  readonly name: string;
  readonly rules: readonly FirewallRule[];
  readonly applied_to: readonly FirewallResource[];
}

export interface RobotServer {
  readonly server_number: number;
  readonly server_name: string;
  readonly server_ip: string | null;
  /** The server's IPv6 network. It ends in `::` and has no prefix length. */
  readonly server_ipv6_net: string | null;
  readonly dc: string;
}

export interface HealthCheck {
  readonly protocol: string;
  readonly port: number;
  readonly interval: number;
  readonly timeout: number;
  readonly retries: number;
  readonly http?: {
    readonly domain: string | null;
    readonly path: string;
    readonly response?: string;
    readonly status_codes: readonly string[];
    readonly tls: boolean;
  };
}

/** One port of a balancer. Hetzner calls it a service, but in this code that word means a Kubernetes Service. */
export interface Listener {
  readonly protocol: string;
  readonly listen_port: number;
  readonly destination_port: number;
  readonly proxyprotocol: boolean;
  readonly health_check: HealthCheck;
  readonly http?: {
    readonly sticky_sessions: boolean;
    readonly cookie_name: string;
    readonly cookie_lifetime: number;
    readonly timeout_idle: number;
    readonly certificates?: readonly number[];
    readonly redirect_http?: boolean;
  };
}

export interface TargetHealth {
  readonly listen_port: number;
  readonly status: string;
  readonly detail?: string;
  readonly http_status_code?: number;
}

export interface ServerTarget {
  readonly type: 'server';
  /** `ip` chooses an address of the server's IPv6 /64 in place of its primary IPv4. */
  readonly server: { readonly id: number; readonly ip?: string };
  readonly use_private_ip: boolean;
  readonly health_status?: readonly TargetHealth[];
}

interface IpTarget {
  readonly type: 'ip';
  readonly ip: { readonly ip: string };
  readonly health_status?: readonly TargetHealth[];
}

interface SelectorTarget {
  readonly type: 'label_selector';
  readonly label_selector: { readonly selector: string };
  readonly use_private_ip: boolean;
  readonly targets: readonly ServerTarget[];
}

/** The kinds of target that hcloud-warden adds for a Node. */
export type NodeTarget = ServerTarget | IpTarget;
export type Target = NodeTarget | SelectorTarget;

export interface PublicAddress {
  /** The Primary IP's ID. */
  readonly id?: number | null;
  readonly ip: string | null;
  readonly dns_ptr: string | null;
  /** Present only while Hetzner blocks the address. */
  readonly blocked?: boolean;
}

export interface Balancer {
  readonly id: number;
  readonly name: string;
  /** RFC 3339. */
  readonly created?: string | undefined;
  readonly labels: StringMap;
  readonly location: Location;
  readonly load_balancer_type: BalancerType;
  readonly algorithm: { readonly type: string };
  readonly protection: { readonly delete: boolean };
  readonly public_net: { readonly enabled: boolean; readonly ipv4: PublicAddress; readonly ipv6: PublicAddress };
  readonly private_net: readonly { readonly network: number; readonly ip: string }[];
  readonly services: readonly Listener[];
  readonly targets: readonly Target[];
}

/**
 * A balancer's bytes in this billing period. They are no part of `Balancer`, because a cached balancer would then
 * differ at every read.
 */
export interface BalancerTraffic {
  readonly id: number;
  readonly outgoing_traffic: number | null;
  readonly included_traffic: number | null;
}

export interface Certificate {
  readonly id: number;
  readonly name: string;
  /** RFC 3339. */
  readonly created?: string | undefined;
  readonly type: string;
  readonly labels: StringMap;
  readonly domain_names: readonly string[];
  /** The SHA-256 fingerprint, in upper case with colons. It and the dates are null until the certificate is issued. */
  readonly fingerprint: string | null;
  readonly not_valid_before: string | null;
  readonly not_valid_after: string | null;
  /** The status is null for an uploaded certificate. */
  readonly status: {
    readonly issuance: string;
    readonly renewal: string;
    readonly error: { readonly code: string; readonly message: string } | null;
  } | null;
  readonly used_by: readonly { readonly id: number }[];
}

export function listenerOn({ services }: Balancer, port: number): Listener | undefined {
  return services.find(({ listen_port }) => listen_port === port);
}

/** The locations and types that Hetzner offered at this release. One that is missing here may have been added since. */
export const BUILT_IN_CATALOGUE: Catalogue = {
  locations: [
    { id: 1, name: 'fsn1', network_zone: 'eu-central' },
    { id: 2, name: 'nbg1', network_zone: 'eu-central' },
    { id: 3, name: 'hel1', network_zone: 'eu-central' },
    { id: 4, name: 'ash', network_zone: 'us-east' },
    { id: 5, name: 'hil', network_zone: 'us-west' },
    { id: 6, name: 'sin', network_zone: 'ap-southeast' },
  ],
  types: [
    { id: 1, name: 'lb11', max_services: 5, max_targets: 25, max_assigned_certificates: 10 },
    { id: 2, name: 'lb21', max_services: 15, max_targets: 75, max_assigned_certificates: 25 },
    { id: 3, name: 'lb31', max_services: 30, max_targets: 150, max_assigned_certificates: 50 },
  ],
};

export function isLocation(location: Location, nameOrId: string): boolean {
  return location.name === nameOrId || String(location.id) === nameOrId;
}

export function findLocation(catalogue: Catalogue | undefined, nameOrId: string): Location | undefined {
  return (catalogue ?? BUILT_IN_CATALOGUE).locations.find((location) => isLocation(location, nameOrId));
}
