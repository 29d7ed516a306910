// What the simulator stores. Fields in snake_case are the API's own; those in camelCase never leave the simulator.
import type { BalancerType, Location } from './catalog.ts';

export type Labels = Record<string, string>;

export interface Subnet {
  type: 'cloud' | 'vswitch';
  ip_range: string;
  network_zone: string;
  gateway: string;
  vswitch_id: number | null;
}

export interface Network {
  id: number;
  name: string;
  ip_range: string;
  subnets: Subnet[];
  labels: Labels;
  created: string;
}

export interface Attachment {
  network: number;
  ip: string;
}

export interface Server {
  id: number;
  name: string;
  status: string;
  location: Location;
  labels: Labels;
  created: string;
  private_net: Attachment[];
  ipv4: string | null;
  /** A /64 in CIDR form. */
  ipv6: string | null;
  host: string;
}

export interface RobotServer {
  number: number;
  name: string;
  dc: string;
  ip: string;
  ipv6Net: string;
  vswitchIp?: string;
  host: string;
}

export interface PrimaryIp {
  id: number;
  type: 'ipv4' | 'ipv6';
  ip: string;
  location: string;
  blocked: boolean;
}

export interface HealthCheck {
  protocol: string;
  port: number;
  interval: number;
  timeout: number;
  retries: number;
  http?: { domain: string | null; path: string; response: string; status_codes: string[]; tls: boolean };
}

export interface Service {
  protocol: string;
  listen_port: number;
  destination_port: number;
  proxyprotocol: boolean;
  health_check: HealthCheck;
  http?: {
    sticky_sessions: boolean;
    cookie_name: string;
    cookie_lifetime: number;
    timeout_idle: number;
    certificates: number[];
    redirect_http: boolean;
  };
}

export type ServiceInput = Partial<Omit<Service, 'health_check' | 'http'>> & {
  health_check?: Partial<Omit<HealthCheck, 'http'>> & { http?: Partial<HealthCheck['http']> };
  http?: Partial<Service['http']>;
};

export type Target =
  | { type: 'server'; server: { id: number; ip?: string }; use_private_ip?: boolean }
  | { type: 'label_selector'; label_selector: { selector: string }; use_private_ip?: boolean }
  | { type: 'ip'; ip: { ip: string }; use_private_ip?: boolean };

export interface PublicAddress {
  id: number;
  ip: string;
  dns_ptr: string | null;
  blocked: boolean;
}

export interface Balancer {
  id: number;
  name: string;
  labels: Labels;
  created: string;
  location: Location;
  load_balancer_type: BalancerType;
  algorithm: { type: string };
  protection: { delete: boolean };
  public_net: { enabled: boolean; ipv4: PublicAddress; ipv6: PublicAddress };
  private_net: Attachment[];
  services: Service[];
  targets: Target[];
  privateHost: string;
  /** The private address that a running action is about to take. */
  pendingAttachment?: Attachment;
}

export interface Failure {
  code: string;
  message: string;
}

export interface Certificate {
  id: number;
  name: string;
  labels: Labels;
  created: string;
  type: 'uploaded' | 'managed';
  domain_names: string[];
  status: { issuance: string; renewal: string; error: Failure | null } | null;
  keyPair?: { cert: string; key: string };
}

export interface Action {
  id: number;
  command: string;
  status: 'running' | 'success' | 'error';
  progress: number;
  started: string;
  finished: string | null;
  resources: { id: number; type: string }[];
  error: Failure | null;
}

export interface Health {
  status: 'healthy' | 'unhealthy' | 'unknown';
  detail?: string;
  http_status_code?: number;
}

export interface ApiRequest {
  method: string;
  /** Without the /v1 prefix and the query. */
  path: string;
  /** A repeated key holds an array. */
  query: Record<string, string | string[]>;
  body: unknown;
}

export interface LoggedRequest extends ApiRequest {
  api: 'cloud' | 'robot';
  /** 0 until a reply is sent. */
  status: number;
  token: string;
  userAgent: string;
}

export interface Reply {
  status: number;
  body?: unknown;
}
