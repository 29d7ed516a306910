import { isInRange } from '../address.ts';
import { annotationText, parseAnnotations } from '../annotations/parse.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  type AnnotationName,
  keyOf,
  PRIMARY_IPS,
  type Values,
} from '../annotations/table.ts';
import type { Balancer } from '../api/hetzner.ts';
import { DEFAULTED_ANNOTATION } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { type Service, type StringMap, withAnnotations } from '../api/service.ts';
import { resolveOwnership } from '../ownership/resolve.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { isPrivateOnly } from './balancer.ts';
import { templatedName } from './name-template.ts';

export interface DefaultsContext {
  readonly policy: Policy;
  /** The existing balancer that the Service names. */
  readonly balancer?: Balancer;
  readonly guest?: boolean;
  /** The Service that a guest shares with. */
  readonly holder?: Service;
}

type Offers = Partial<Record<AnnotationName, string>>;

/** Whether a default can stand beside the values settled so far. */
type Fit = (name: AnnotationName, settled: Values) => boolean;

/** `use-private-ip` is settled first, since whether the public network can go depends on it. */
const ORDER = [...new Set<AnnotationName>(['use-private-ip', ...ANNOTATION_NAMES])];

/**
 * The annotations to add to a Service that enters scope. They fill absent keys only. A private default is filled even
 * where it cannot work, since a denial is better than a balancer that is public against the admin's wish.
 */
export function defaultsFor(service: Service, context: DefaultsContext): Record<string, string> {
  const { balancer, guest, holder } = context;
  const { values } = parseAnnotations(service);
  const offers = offersFor(service, values, context);
  const holderValues = guest && holder ? parseAnnotations(holder).values : undefined;

  const fits: Fit = (name, settled) => {
    if (guest && ANNOTATIONS[name].group === 'balancer') return ['name', 'location', 'network-zone'].includes(name);
    switch (name) {
      case 'disable-private-ingress':
        return !(settled[name] && isPrivateOnly(holderValues ?? settled, balancer?.public_net.enabled));
      case 'private-subnet-ip-range':
        return balancer?.private_net.every(({ ip }) => isInRange(ip, settled[name] ?? '')) ?? true;
      default:
        return true;
    }
  };
  return markDefaulted(service, settle(service, values, offers, fits));
}

function offersFor(service: Service, values: Values, context: DefaultsContext): Offers {
  const { policy, balancer } = context;
  const offers: Offers =
    policy.network === undefined ? {} : { 'use-private-ip': 'true', 'disable-private-ingress': 'true' };
  for (const name of ANNOTATION_NAMES) {
    const configured = policy.defaults[keyOf(name)];
    if (configured) offers[name] = configured;
  }
  offers.name = templatedName(service, policy);
  if (values.targets === 'control-plane') Object.assign(offers, { retain: 'true', protect: 'true' });
  if (balancer) {
    // A default must not resize or rewire a balancer that somebody made on purpose.
    offers.type &&= balancer.load_balancer_type.name;
    offers['algorithm-type'] &&= balancer.algorithm.type;
    offers['disable-public-network'] &&= String(!balancer.public_net.enabled);
  }
  return { ...offers, location: undefined, 'network-zone': undefined, ...placeFor(service, offers, context) };
}

function placeFor(service: Service, configured: Offers, { balancer, guest, holder }: DefaultsContext): Offers {
  if (annotationText(service, 'location') !== undefined || annotationText(service, 'network-zone') !== undefined)
    return {};
  if (balancer) return { location: balancer.location.name };
  const source = guest ? holder && parseAnnotations(holder).values : configured;
  return source?.location ? { location: source.location } : { 'network-zone': source?.['network-zone'] };
}

/** Takes, by full key, each offer for an absent key that nothing settled before it excludes. */
function settle(service: Service, values: Values, offers: Offers, fits: Fit = () => true): Record<string, string> {
  const taken: Record<string, string> = {};
  let settled = values;
  for (const name of ORDER) {
    const text = offers[name];
    if (!text || annotationText(service, name) !== undefined) continue;
    const value = ANNOTATIONS[name].type.parse(text);
    const candidate: Values = { ...settled, [name]: value };
    if (value === undefined || isExcluded(name, candidate) || !fits(name, candidate)) continue;
    settled = candidate;
    taken[keyOf(name)] = text;
  }
  return taken;
}

/** Whether another key rules out the value of `name`. */
function isExcluded(name: AnnotationName, values: Values): boolean {
  switch (name) {
    case 'location':
      return Boolean(values['network-zone']);
    case 'network-zone':
      return Boolean(values.location);
    case 'disable-public-network':
      return values[name] === true && (values['use-private-ip'] === false || PRIMARY_IPS.some((ip) => values[ip]));
    case 'disable-private-ingress':
      return values[name] === true && values['disable-public-network'] === true;
    case 'private-subnet-ip-range':
      return values['private-ipv4'] !== undefined && !isInRange(values['private-ipv4'], values[name] ?? '');
    case 'uses-proxyprotocol':
      return values.targets === 'control-plane';
    case 'health-check-interval':
    case 'health-check-timeout':
      return (values['health-check-timeout'] ?? 0) > (values['health-check-interval'] ?? Number.POSITIVE_INFINITY);
    default:
      return false;
  }
}

/** `filled` with the record of it, which keeps what it listed. Empty when nothing was filled. */
export function markDefaulted(service: Service, filled: StringMap): Record<string, string> {
  const keys = Object.keys(filled);
  if (keys.length === 0) return {};
  return { ...filled, [DEFAULTED_ANNOTATION]: record([...parseAnnotations(service).defaulted, ...keys]) };
}

/**
 * The annotations to set so that an update keeps its defaults. Both kinds of apply and Helm leave alone the keys that
 * they never wrote, so only `kubectl replace` and its like have anything restored.
 */
export function keptDefaults(before: Service, after: Service): Record<string, string> {
  if (annotationText(before, 'defaulted') === undefined) return {};
  const { defaulted } = parseAnnotations(before);
  const names = ANNOTATION_NAMES.filter((name) => name !== 'defaulted' && defaulted.has(keyOf(name)));
  const offers: Offers = Object.fromEntries(names.map((name) => [name, annotationText(before, name)]));
  const kept = settle(after, parseAnnotations(after).values, offers);

  // A value that the user has changed is theirs from now on: if they drop it later, it stays dropped.
  const remaining = names.filter(
    (name) => offers[name] && (kept[keyOf(name)] ?? annotationText(after, name)) === offers[name],
  );
  const listed = record(remaining.map(keyOf));
  return listed === (annotationText(after, 'defaulted') ?? '') ? kept : { ...kept, [DEFAULTED_ANNOTATION]: listed };
}

function record(keys: readonly string[]): string {
  return [...new Set(keys)].sort().join(',');
}

/** The defaults of a Service that enters scope. They depend on its balancer, which may depend on the default name. */
export function defaultsInCluster(service: Service, snapshot: Snapshot): Record<string, string> {
  const { policy } = snapshot;
  const defaults = defaultsFor(service, { policy });
  const ownership = resolveOwnership(withAnnotations(service, defaults), snapshot);
  const holder = ownership.role === 'guest' ? ownership.holder : undefined;
  if (!ownership.balancer && !holder) return defaults;
  return defaultsFor(service, { policy, balancer: ownership.balancer, guest: holder !== undefined, holder });
}
