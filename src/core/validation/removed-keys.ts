/** Warnings about the removal of a key. A line is easily lost from a manifest, and its loss is not seen in a review. */

import { desiredListener } from '../annotations/listener.ts';
import { annotationText, type ParsedAnnotations } from '../annotations/parse.ts';
import {
  ANNOTATIONS,
  type AnnotationName,
  API_DEFAULTS,
  keyOf,
  nameOf,
  parsePortKey,
  type Values,
} from '../annotations/table.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { type Balancer, isLocation, type Listener } from '../api/hetzner.ts';
import { guestPortsOf } from '../api/labels.ts';
import { HETZNER_PREFIX } from '../api/names.ts';
import { type AnnotationChanges, type Service, tcpPorts } from '../api/service.ts';
import { type DesiredBalancer, desiredBalancer } from '../desired/balancer.ts';
import { templatedName } from '../desired/name-template.ts';
import { quote } from '../text.ts';
import { hccmKeeps } from './hccm.ts';
import type { RuleContext } from './input.ts';

/** One version of a Service, with the values that are in effect for it. */
export interface Version {
  readonly service: Service;
  readonly parsed: ParsedAnnotations;
}

/**
 * Each function says in a clause what a key decides. A removal changes traffic if it changes that clause. A key that is
 * not listed, such as a check's interval or reverse DNS, moves no traffic.
 */
type Effects<Args extends unknown[]> = Partial<Record<AnnotationName, (...args: Args) => string | undefined>>;

// biome-ignore format: one key to a row
const SERVICE_EFFECTS: Effects<[Values, DesiredBalancer, RuleContext]> = {
  'use-private-ip': (_, { privateTargets }) => `the balancer reaches the Nodes at their ${privateTargets ? 'private' : 'public'} addresses`,
  'disable-public-network': (_, { publicInterface }) => `the balancer is ${publicInterface ? 'open' : 'closed'} to the internet`,
  'algorithm-type': (_, { algorithm }) => `connections are spread by ${algorithm}`,
  type: (_, { typeName }, { balancer }) => balancer && `the balancer becomes an ${typeName}`,
  'node-selector': (values) => `Nodes with ${values['node-selector']?.length ? 'certain' : 'any'} labels become targets`,
  targets: ({ targets = 'nodes' }) => `the targets are all ${targets === 'nodes' ? 'Nodes' : targets}`,
  'include-excluded-nodes': (values) => `excluded Nodes ${values['include-excluded-nodes'] ? 'get' : 'lose'} their traffic`,
  graceful: ({ graceful }) => `rollouts and drains ${graceful ? 'lose no' : 'can lose'} requests`,
  'share-with': (values, _, { balancer }) => balancer && guestPortsOf(balancer).length > 0 ? `the Services that share the balancer ${values['share-with'] ? 'keep' : 'lose'} their listeners` : undefined,
  hostname: ({ hostname }) => `the status shows ${hostname ? 'the host name' : 'IP addresses'}`,
  'ipv6-disabled': (values) => values.hostname ? undefined : `the status ${values['ipv6-disabled'] ? 'loses' : 'gains'} the IPv6 address`,
  'disable-private-ingress': (values, _, { balancer }) => values.hostname || balancer?.private_net.length === 0 ? undefined : `the status ${values['disable-private-ingress'] ? 'loses' : 'gains'} the private address`,
};

// biome-ignore format: one key to a row
const LISTENER_EFFECTS: Effects<[Listener, Values]> = {
  protocol: ({ protocol }) => `changes its protocol to ${protocol}`,
  'uses-proxyprotocol': ({ proxyprotocol }) => `${proxyprotocol ? 'starts' : 'stops'} sending the PROXY header`,
  'http-redirect-http': ({ protocol, http }) => protocol === 'https' ? `${http?.redirect_http ? 'gains' : 'loses'} its redirect from port 80` : undefined,
  'http-sticky-sessions': ({ http }) => http && `${http.sticky_sessions ? 'starts' : 'stops'} keeping sessions`,
  'http-cookie-name': ({ http }) => http?.sticky_sessions ? `keeps sessions by the cookie ${quote(http.cookie_name)}` : undefined,
  'http-cookie-lifetime': ({ http }) => http?.sticky_sessions ? `keeps sessions for ${http.cookie_lifetime}s` : undefined,
  'http-timeout-idle': ({ http }) => http && `closes idle connections after ${http.timeout_idle}s`,
  'http-status-codes': ({ health_check: { http } }) => http && `counts only ${http.status_codes.join(',')} as healthy`,
  'health-check-http-domain': ({ health_check: { http } }) => http && `is checked with ${http.domain ? quote(http.domain) : 'no'} Host header`,
  'certificate-type': ({ protocol }, values) => protocol === 'https' ? `serves ${values['certificate-type'] ?? 'uploaded'} certificates` : undefined,
  'http-certificates': certificatesOf,
  'tls-secret': certificatesOf,
};

// What a key leaves behind when it goes, where a new Service with the same manifest would get something else.
// biome-ignore format: one key to a row
const LASTING_EFFECTS: Effects<[Balancer, Version, RuleContext]> = {
  name: (_, { service, parsed }, { policy }) => parsed.values.name === templatedName(service, policy) ? undefined : `the balancer's name is ${quote(parsed.values.name ?? '')}`,
  type: ({ load_balancer_type: { name } }, { parsed }, { policy }) => parsed.values.type || name === (policy.defaults[keyOf('type')] ?? API_DEFAULTS.type) ? undefined : `the balancer stays an ${name}`,
  location: placeOf,
  'network-zone': placeOf,
  'private-ipv4': privateAddressOf,
  'private-subnet-ip-range': privateAddressOf,
  'public-net-ipv4': () => 'the balancer keeps its address',
  'public-net-ipv6': () => 'the balancer keeps its address',
  'ipv4-rdns': () => 'the reverse DNS record stays',
  'ipv6-rdns': () => 'the reverse DNS record stays',
};

const MAX_REMOVED_KEYS = 16;

export function checkRemovedKeys(old: Version, now: Version, context: RuleContext): Finding[] {
  const isGone = (key: string): boolean =>
    now.service.metadata.annotations?.[key] === undefined ||
    (now.parsed.defaulted.has(key) && !old.parsed.defaulted.has(key));
  const removed = Object.entries(old.service.metadata.annotations ?? {}).filter(
    ([key]) => (nameOf(key) ?? parsePortKey(key)) && isGone(key),
  );
  const findings = new Map<string, Finding>();
  for (const [key, text] of removed.slice(0, MAX_REMOVED_KEYS)) {
    const effect = effectOfRemoving(key, old, now, context);
    const name = effect || old.parsed.defaulted.has(key) || context.guest ? undefined : nameOf(key);
    const lasting = name && context.balancer && LASTING_EFFECTS[name]?.(context.balancer, now, context);
    if (lasting) {
      const message = `Without this key, ${lasting}. A new Service with this manifest would differ.`;
      findings.set(lasting, finding('setting-stays', key, message, `To say so, write ${quote(text, 40)} again.`));
    }
    if (effect === undefined || findings.has(effect)) continue;
    const remedy = `If that is not meant, write ${quote(text, 40)} again.`;
    findings.set(effect, finding('removal-changes-traffic', key, `Without this key, ${effect}.`, remedy));
  }
  return [...findings.values()];
}

/**
 * Warns about each key that an update removes and `restored` puts back. An update that also drops the list of defaults
 * replaces the whole Service, as `kubectl replace` does, and was not aimed at any of those.
 */
export function checkRestoredDefaults(before: Service, after: Service, restored: AnnotationChanges): Finding[] {
  return Object.entries(restored).flatMap(([key, text]) => {
    const name = nameOf(key);
    if (!name || !text || ANNOTATIONS[name].group === 'record' || annotationText(after, name) !== undefined) return [];
    const wasDefault = annotationText(before, 'defaulted')?.split(',').includes(key);
    if (name === 'disable-public-network' && !wasDefault) {
      const message = 'Only "false" opens a private Service, so "true" is filled in.';
      return finding('default-restored', key, message, 'To open it to the internet, write "false".');
    }
    if (!wasDefault || annotationText(after, 'defaulted') === undefined) return [];
    const opposite = ANNOTATIONS[name].type === BOOLEAN && quote(`${!BOOLEAN.parse(text)}`);
    const message = `This key was filled in as a default, so ${quote(text, 40)} is put back and nothing changes.`;
    return finding('default-restored', key, message, `To change it, write ${opposite || 'another value'}.`);
  });
}

function effectOfRemoving(key: string, old: Version, now: Version, context: RuleContext): string | undefined {
  const override = parsePortKey(key);
  const name = override?.name ?? nameOf(key);
  if (!name) return undefined;
  const isHccms = context.managed === false;
  if (isHccms && (!key.startsWith(HETZNER_PREFIX) || hccmKeeps(name, now.parsed) || now.parsed.invalid.has(key))) {
    return undefined;
  }
  const ofService = SERVICE_EFFECTS[name];
  if (ofService) {
    if (context.guest && ANNOTATIONS[name].group === 'balancer') return undefined;
    const { balancer, catalogue, rights } = context;
    return changeOf(old, now, ({ parsed }) =>
      ofService(parsed.values, desiredBalancer(parsed, balancer, catalogue, rights?.()), context),
    );
  }
  const ofListener = LISTENER_EFFECTS[name] ?? (ANNOTATIONS[name].group === 'health-check' ? checkOf : undefined);
  if (!ofListener) return undefined;
  const oldPorts = new Set(tcpPorts(old.service).map(({ port }) => port));
  for (const port of tcpPorts(now.service)) {
    if (!oldPorts.has(port.port) || (override && override.port !== port.port)) continue;
    const change = changeOf(old, now, ({ parsed }) =>
      ofListener(desiredListener(now.service, parsed, port, []), parsed.forPort(port.port)),
    );
    if (change) return `port ${port.port} ${change}`;
  }
  return undefined;
}

/** Returns the new clause, if both versions have one and they differ. */
function changeOf(old: Version, now: Version, clauseOf: (version: Version) => string | undefined): string | undefined {
  const [before, after] = [clauseOf(old), clauseOf(now)];
  return before === undefined || before === after ? undefined : after;
}

function checkOf({ health_check: { port, http } }: Listener): string {
  const request = http && `${http.tls ? 'an HTTPS' : 'an HTTP'} request for ${quote(http.path)}`;
  return `is checked by ${request ?? 'a TCP connection'} on the Nodes' port ${port}`;
}

function certificatesOf({ protocol }: Listener, values: Values): string | undefined {
  if (protocol !== 'https' || values['certificate-type'] === 'managed') return undefined;
  const sources = [
    ...(values['http-certificates'] ?? []).map((name) => `the certificate ${quote(name)}`),
    ...(values['tls-secret'] ?? []).map((name) => `the certificate in the Secret ${quote(name)}`),
  ];
  return sources.length > 0 ? `serves only ${sources.join(' and ')}` : undefined;
}

function placeOf(
  { location }: Balancer,
  { parsed }: Version,
  { policy: { defaults } }: RuleContext,
): string | undefined {
  const isStated = parsed.values['network-zone'] || !parsed.defaulted.has(keyOf('location'));
  const isDefault =
    isLocation(location, defaults[keyOf('location')] ?? '') ||
    location.network_zone === defaults[keyOf('network-zone')];
  return isStated || isDefault ? undefined : `the balancer stays in ${location.name}`;
}

function privateAddressOf({ private_net: [attached] }: Balancer): string | undefined {
  return attached && `the balancer keeps the address ${attached.ip}`;
}
