/** Declares every annotation once. Parsing, defaults, validation and the reference page all read this table. */

import type { Balancer } from '../api/hetzner.ts';
import { HETZNER_PREFIX, WARDEN_PREFIX } from '../api/names.ts';
import { quote } from '../text.ts';
import {
  BOOLEAN,
  CIDR,
  CODES,
  correction,
  DOMAIN,
  DOMAINS,
  duration,
  HOSTNAME,
  ID,
  IPV4,
  integer,
  LABELS,
  list,
  NAMESPACES,
  oneOf,
  PATH,
  SECRET_NAMES,
  SELECTOR,
  STATUS_CODES,
  text,
  type ValueType,
} from './value-types.ts';

/**
 * What a key governs. `balancer` covers the balancer-wide settings and the targets, which on a shared balancer only
 * the holder decides.
 * `listener` and `health-check` keys can be overridden for one port.
 */
export type Group =
  'balancer' | 'rollouts' | 'status' | 'listener' | 'health-check' | 'sharing' | 'findings' | 'read-only' | 'record';

/** The protocol, certificate type or kind of health check that a port must have for a key to affect that port. */
export type Precondition = 'http' | 'https' | 'uploaded' | 'managed' | 'http-check';

interface Annotation<T = unknown> {
  readonly prefix: string;
  readonly group: Group;
  readonly type: ValueType<T>;
  /** The description on the reference page. */
  readonly doc: string;
  /** What applies when the key is absent, for the reference page. */
  readonly default?: string;
  /** The environment variable that gives the key a default, without its prefix `HCLOUD_LOAD_BALANCERS_`. */
  readonly variable?: string;
  readonly precondition?: Precondition;
}

type Details = Pick<Annotation, 'default' | 'variable' | 'precondition'>;

function hetzner<T>(group: Group, type: ValueType<T>, doc: string, details: Details = {}): Annotation<T> {
  return { prefix: HETZNER_PREFIX, group, type, doc, ...details };
}

function warden<T>(group: Group, type: ValueType<T>, doc: string, details: Details = {}): Annotation<T> {
  return { prefix: WARDEN_PREFIX, group, type, doc, ...details };
}

/**
 * The values that Hetzner's API uses for fields that a request leaves out. Those of a listener are always sent
 * explicitly.
 */
export const API_DEFAULTS = {
  algorithm: 'round_robin',
  type: 'lb11',
  cookieName: 'HCLBSTICKY',
  cookieLifetime: 300,
  timeoutIdle: 50,
  interval: 15,
  timeout: 10,
  retries: 3,
  path: '/',
  statusCodes: ['2??', '3??'],
} as const;

/** The timing of a graceful health check: Hetzner's shortest interval, and a second try so that one lost packet does no harm. */
export const GRACEFUL_CHECK = { interval: 3, timeout: 2, retries: 2 } as const;

const OFF = '`false`';
const PROTOCOL = oneOf(['tcp', 'http', 'https']);
const ANY_TEXT = text('text', 'web', /^/);

// biome-ignore format: one key to a row reads as the table that it is
export const ANNOTATIONS = {
  name: hetzner('balancer', text('1 to 128 characters with no space at either end', 'ingress', /^\S(.{0,126}\S)?$/u),
    "The balancer's name. An existing balancer of that name is adopted; a change renames one that hcloud-warden created.",
    { default: '`--name-template`, else required' }),
  location: hetzner('balancer', text("a location's name or ID", 'nbg1', /^\S{0,63}$/),
    'Where the balancer is created; it can never move. Empty cancels the default.', { variable: 'LOCATION' }),
  'network-zone': hetzner('balancer', text("a network zone's name", 'eu-central', /^\S{0,63}$/),
    'Lets Hetzner choose a location in this zone. `location` wins if both are set.', { variable: 'NETWORK_ZONE' }),
  type: hetzner('balancer', text("a balancer type's name", 'lb11', /^\S{1,63}$/),
    'The size, which sets the price and the limits. Without it a balancer is never resized.',
    { default: `\`${API_DEFAULTS.type}\` at creation`, variable: 'TYPE' }),
  'algorithm-type': hetzner('balancer', oneOf(['round_robin', 'least_connections']),
    'How connections are spread over the targets.', { default: '`round_robin`', variable: 'ALGORITHM_TYPE' }),
  'ipv4-rdns': hetzner('balancer', DOMAIN, 'Reverse DNS of the public IPv4 address. Removing it leaves the record.'),
  'ipv6-rdns': hetzner('balancer', DOMAIN, 'Reverse DNS of the public IPv6 address. Removing it leaves the record.'),
  'public-net-ipv4': hetzner('balancer', ID, 'An unassigned IPv4 Primary IP to use. Read at creation only.'),
  'public-net-ipv6': hetzner('balancer', ID, 'An unassigned IPv6 Primary IP to use. Read at creation only.'),
  'disable-public-network': hetzner('balancer', BOOLEAN, 
    'Turns the public interface off. Needs `use-private-ip`. Only `false` turns it on again.',
    { default: '`false` at creation', variable: 'DISABLE_PUBLIC_NETWORK' }),
  'use-private-ip': hetzner('balancer', BOOLEAN, 'Reaches the Nodes over the private network. Needs `HCLOUD_NETWORK`.',
    { default: '`true` at creation, with a network', variable: 'USE_PRIVATE_IP' }),
  'private-ipv4': hetzner('balancer', IPV4,
    "The balancer's private address. A change detaches it from the network for a moment, dropping private targets."),
  'private-subnet-ip-range': hetzner('balancer', CIDR, 'The existing subnet that the private address is taken from.',
    { variable: 'PRIVATE_SUBNET_IP_RANGE' }),
  'node-selector': hetzner('balancer', SELECTOR,
    'Only Nodes with these labels become targets. Labels on Hetzner servers do not count.', { default: 'all Nodes' }),
  targets: warden('balancer', oneOf(['nodes', 'endpoints', 'control-plane']),
    '`endpoints`: only Nodes with a ready endpoint. `control-plane`: the API servers, on their host ports.',
    { default: '`nodes`, narrowed by `prefer-same-node`' }),
  'include-excluded-nodes': warden('balancer', BOOLEAN,
    'Also targets Nodes labelled `node.kubernetes.io/exclude-from-external-load-balancers`.', { default: OFF }),
  retain: warden('balancer', BOOLEAN, 'The balancer outlives the Service and keeps its addresses.',
    { default: '`true` for the control plane' }),
  protect: warden('balancer', BOOLEAN, "Turns on Hetzner's delete protection.",
    { default: '`true` for the control plane' }),
  labels: warden('balancer', LABELS, 'Labels for the balancer at Hetzner, as `team=shop,env=prod`.'),

  graceful: warden('rollouts', BOOLEAN, 'Chooses health checks and targets so that rollouts and drains lose no request.',
    { default: '`true` at creation, if hcloud-warden runs the balancer' }),
  'prefer-same-node': warden('rollouts', BOOLEAN,
    'Keeps the traffic of a graceful Service under `Cluster` on the Nodes that have its pods, so that no Node forwards to a dead one.',
    { default: '`true` at the creation of a graceful Service with a selector' }),

  'share-with': warden('sharing', NAMESPACES, 'Services in these namespaces may name this balancer, on other ports.'),
  replaces: warden('sharing', text("a Service's name, or namespace/name", 'ingress-nginx/controller', /^([a-z0-9-]{1,63}\/)?[a-z0-9-]{1,63}$/),
    'This Service waits, and takes over the balancer of the Service that it names when that one is deleted.'),

  hostname: hetzner('status', HOSTNAME, 'Published in place of the IP addresses.'),
  'ipv6-disabled': hetzner('status', BOOLEAN, 'Leaves the IPv6 address out of the status.',
    { default: OFF, variable: 'DISABLE_IPV6' }),
  'disable-private-ingress': hetzner('status', BOOLEAN,
    'Leaves the private address out of the status. IPVS clusters fail health checks without it.',
    { default: '`true` at creation, with a network and a public interface', variable: 'DISABLE_PRIVATE_INGRESS' }),

  protocol: hetzner('listener', PROTOCOL, '`https` ends TLS at the balancer; `tcp` passes it through.',
    { default: '`tcp`' }),
  'uses-proxyprotocol': hetzner('listener', BOOLEAN, "Sends the client's address in a PROXY protocol header.",
    { default: OFF, variable: 'USES_PROXYPROTOCOL' }),
  'http-sticky-sessions': hetzner('listener', BOOLEAN, 'Keeps a client on one target by a cookie.',
    { default: OFF, precondition: 'http' }),
  'http-cookie-name': hetzner('listener', text('1 to 100 characters', 'session', /^.{1,100}$/u), "That cookie's name.",
    { default: `\`${API_DEFAULTS.cookieName}\``, precondition: 'http' }),
  'http-cookie-lifetime': hetzner('listener', duration(30, 86400, '300s'), "That cookie's lifetime.",
    { default: `\`${API_DEFAULTS.cookieLifetime}s\``, precondition: 'http' }),
  'http-timeout-idle': hetzner('listener', duration(30, 300, '50s'), 'How long an idle connection is kept.',
    { default: `\`${API_DEFAULTS.timeoutIdle}s\``, precondition: 'http' }),
  'http-redirect-http': hetzner('listener', BOOLEAN, 'Redirects HTTP to HTTPS. Needs `https`, and occupies port 80.',
    { default: OFF }),
  'certificate-type': hetzner('listener', oneOf(['uploaded', 'managed'], ['managed']),
    "`managed` has Hetzner obtain a Let's Encrypt certificate.", { default: '`uploaded`', precondition: 'https' }),
  'http-certificates': hetzner('listener', list('certificate IDs or names', 'example-com', /^\S(.{0,253}\S)?$/, 100),
    'Certificates that exist in the Hetzner project.', { precondition: 'uploaded' }),
  'tls-secret': warden('listener', SECRET_NAMES,
    '`kubernetes.io/tls` Secrets, whose certificates are uploaded and kept current.', { precondition: 'uploaded' }),
  'http-managed-certificate-name': hetzner('listener', ANY_TEXT, "The managed certificate's name.",
    { default: '`ccm-managed-certificate-<Service UID>`', precondition: 'managed' }),
  'http-managed-certificate-domains': hetzner('listener', DOMAINS,
    "The managed certificate's domains, which must be on Hetzner DNS. Required when managed.", { precondition: 'managed' }),
  'http-managed-certificate-acme-staging': hetzner('listener', BOOLEAN, "Uses Let's Encrypt's staging CA.",
    { default: OFF, precondition: 'managed' }),

  'health-check-protocol': hetzner('health-check', PROTOCOL, '`https` is an HTTP check over TLS.',
    { default: '`tcp`, or [derived from the listener](health.md#the-check)' }),
  'health-check-port': hetzner('health-check', integer(1, 65535, '10254'), 'The port on the Node that is checked.',
    { default: 'the NodePort' }),
  'health-check-interval': hetzner('health-check', duration(3, 60, '15s'), 'The time between checks.',
    { default: `\`${API_DEFAULTS.interval}s\``, variable: 'HEALTH_CHECK_INTERVAL' }),
  'health-check-timeout': hetzner('health-check', duration(1, 60, '10s'), 'Kept within the interval.',
    { default: `\`${API_DEFAULTS.timeout}s\``, variable: 'HEALTH_CHECK_TIMEOUT' }),
  'health-check-retries': hetzner('health-check', integer(1, 5, '3'), 'Failed checks before a target is unhealthy.',
    { default: `\`${API_DEFAULTS.retries}\``, variable: 'HEALTH_CHECK_RETRIES' }),
  'health-check-http-domain': hetzner('health-check',
    text('a host name of at most 128 characters with no spaces', 'example.com', /^[^\s%\\]{0,128}$/),
    "The check's Host header.", { precondition: 'http-check' }),
  'health-check-http-path': hetzner('health-check', PATH, 'The path that is requested.',
    { default: `\`${API_DEFAULTS.path}\``, precondition: 'http-check' }),
  'health-check-http-validate-certificate': hetzner('health-check', BOOLEAN,
    'Despite its name, turns TLS on for the check.', { default: OFF, precondition: 'http-check' }),
  'http-status-codes': hetzner('health-check', STATUS_CODES, 'The answers that count as healthy.',
    { default: `\`${API_DEFAULTS.statusCodes.join(',')}\``, precondition: 'http-check' }),

  accept: warden('findings', CODES,
    'Warnings with these codes are left out in admission, `lint` and `doctor`. Of the errors, only `open-to-all` can be accepted.'),

  id: hetzner('read-only', ID, 'Does not choose a balancer: `name` does.'),
  ipv4: hetzner('read-only', ANY_TEXT, 'Does not choose an address: `public-net-ipv4` does.'),
  ipv6: hetzner('read-only', ANY_TEXT, 'Does not choose an address: `public-net-ipv6` does.'),

  retry: warden('record', ANY_TEXT,
    'Tries a change again that was rolled back. `LoadBalancerReady` has the value to write, and any other does nothing.'),
  rollback: warden('record', ANY_TEXT, 'Left by an earlier release, and read once at the upgrade. It can then be removed.'),
  'traffic-distribution': warden('record', ANY_TEXT, 'The `trafficDistribution` that hcloud-warden has set, and may remove.'),
  overridden: warden('record', ANY_TEXT, 'The defaults that return when the keys which override them are removed, as JSON.'),
  defaulted: warden('record', ANY_TEXT, 'The keys that were filled in as defaults, separated by commas. A key leaves it when you change its value.'),
} as const;

export type AnnotationName = keyof typeof ANNOTATIONS;

/** Parsed, valid values by short name. */
export type Values = {
  readonly [Name in AnnotationName]?: (typeof ANNOTATIONS)[Name] extends Annotation<infer T> ? T : never;
};

export const ANNOTATION_NAMES = Object.keys(ANNOTATIONS) as readonly AnnotationName[];

export const DEFAULT_VARIABLES: readonly { readonly variable: string; readonly name: AnnotationName }[] =
  ANNOTATION_NAMES.flatMap((name) => {
    const { variable } = ANNOTATIONS[name];
    return variable ? [{ variable: `HCLOUD_LOAD_BALANCERS_${variable}`, name }] : [];
  });

/** Only one of these may be set. */
export const LOCATION_VARIABLES = ['HCLOUD_LOAD_BALANCERS_LOCATION', 'HCLOUD_LOAD_BALANCERS_NETWORK_ZONE'] as const;

export const PRIMARY_IPS = ['public-net-ipv4', 'public-net-ipv6'] as const;

/** The ID of the balancer's Primary IP that this key would choose. */
export function primaryIpOf(
  balancer: Balancer | undefined,
  name: (typeof PRIMARY_IPS)[number],
): number | null | undefined {
  return balancer?.public_net[name === 'public-net-ipv4' ? 'ipv4' : 'ipv6'].id;
}

const KEYS = Object.fromEntries(ANNOTATION_NAMES.map((name) => [name, ANNOTATIONS[name].prefix + name]));
const NAMES_BY_KEY = new Map(ANNOTATION_NAMES.map((name) => [keyOf(name), name]));
const PORT_KEY = new RegExp(`^${WARDEN_PREFIX}port\\.([1-9]\\d{0,4})\\.(.+)$`);

export function keyOf(name: AnnotationName): string {
  return KEYS[name] as string;
}

export function nameOf(key: string): AnnotationName | undefined {
  return NAMES_BY_KEY.get(key);
}

export function portKeyOf(port: number, name: AnnotationName): string {
  return `${WARDEN_PREFIX}port.${port}.${name}`;
}

/** The inverse of `portKeyOf`. Returns undefined unless the key overrides a listener or health-check annotation. */
export function parsePortKey(key: string): { readonly port: number; readonly name: AnnotationName } | undefined {
  const [, port, shortName] = PORT_KEY.exec(key) ?? [];
  const name =
    shortName === undefined ? undefined : (nameOf(HETZNER_PREFIX + shortName) ?? nameOf(WARDEN_PREFIX + shortName));
  return name && isPerPort(name) ? { port: Number(port), name } : undefined;
}

export function isPerPort(name: AnnotationName): boolean {
  return ANNOTATIONS[name].group === 'listener' || ANNOTATIONS[name].group === 'health-check';
}

export function namesInGroup(group: Group): AnnotationName[] {
  return ANNOTATION_NAMES.filter((name) => ANNOTATIONS[name].group === group);
}

/** Says why `value` cannot be the default of `name`, if it cannot. The caller puts the variable's name in front. */
export function checkDefault(name: AnnotationName, value: string): string | undefined {
  const { type } = ANNOTATIONS[name];
  if (type.parse(value) !== undefined) return undefined;
  const meant = correction(type, value);
  return `${quote(value)} is not ${type.expects}${meant === undefined ? '' : `; write ${quote(meant)}`}`;
}
