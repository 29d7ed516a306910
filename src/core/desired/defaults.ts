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
import { BOOLEAN } from '../annotations/value-types.ts';
import type { Balancer } from '../api/hetzner.ts';
import { DEFAULTED_ANNOTATION } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { hasIngress, type Service, type StringMap, withAnnotations } from '../api/service.ts';
import { resolveOwnership } from '../ownership/resolve.ts';
import { isAlreadyManaged, isManagedOffline, scopeOf } from '../ownership/scope.ts';
import type { HccmDefaults } from '../snapshot/hccm-defaults.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import type { CloudState, Snapshot } from '../snapshot/snapshot.ts';
import { isPrivateOnly } from './balancer.ts';
import { templatedName } from './name-template.ts';
import { hccmDefaultsFor, hccmDefaultsOffline, hccmReachesPrivately, keysForHccm, withHccmKeys } from './under-hccm.ts';

interface DefaultsContext {
  readonly policy: Policy;
  /** Whether hcloud-warden will run the Service's balancer, and the Service has had no traffic yet. */
  readonly isNewAndManaged?: boolean;
  /** HCCM's settings, if it runs the Service. */
  readonly hccm?: HccmDefaults | undefined;
  /** Whether HCCM might fail on private targets. */
  readonly avoidsPrivateTargets?: boolean;
  /** The existing balancer that the Service names. */
  readonly balancer?: Balancer;
  readonly guest?: boolean;
  /** The holder of the balancer, when the Service is a guest. */
  readonly holder?: Service;
}

/** The text that each annotation would get as its default, before conflicts are ruled out. */
type DefaultCandidates = Partial<Record<AnnotationName, string>>;

/** Whether the default for `name` can be used. `values` has that default and every value accepted before it. */
type DefaultFilter = (name: AnnotationName, values: Values) => boolean;

const PRIVATE_KEYS = ['disable-public-network', 'use-private-ip'] as const;

/** `use-private-ip` is decided first, because the public network can be disabled only with private targets. */
const ORDER = [...new Set<AnnotationName>(['use-private-ip', ...ANNOTATION_NAMES])];

/**
 * The defaults of a Service that enters scope. They depend on the Service's balancer, which may in turn depend on the
 * default name, so they are worked out a second time once the balancer or the holder is known.
 */
export function defaultsInCluster(written: Service, snapshot: Snapshot): Record<string, string> {
  const hccm = hccmDefaultsFor(written, snapshot);
  const service = withHccmKeys(written, hccm);
  const isNew =
    !hasIngress(service) && !isAlreadyManaged(service, snapshot) && !snapshot.owners.bindingOf(service).hccm;
  const context = {
    policy: snapshot.policy,
    isNewAndManaged: isNew && scopeOf(service, snapshot).kind === 'managed',
    hccm,
    avoidsPrivateTargets: hccm !== undefined && !hccmReachesPrivately(written, hccm, snapshot),
  };
  const first = defaultsFor(service, context);
  const ownership = resolveOwnership(withAnnotations(service, first), snapshot);
  const { balancer } = ownership;
  const holder = ownership.role === 'guest' ? ownership.holder : undefined;
  const defaults =
    balancer || holder
      ? defaultsFor(service, { ...context, balancer, guest: ownership.role === 'guest', holder })
      : first;
  return completedForHccm(written, defaults, hccm, snapshot.policy);
}

/** The defaults of a Service where there is no cluster to read. Its balancer is then the one with its name, if any. */
export function defaultsOffline(service: Service, policy: Policy, cloud: CloudState = {}): Record<string, string> {
  const hccm = hccmDefaultsOffline(service, policy);
  const context = { policy, hccm, isNewAndManaged: !hasIngress(service) && isManagedOffline(service, policy) };
  const first = defaultsFor(service, context);
  const name = wantedName(service) ?? first[keyOf('name')];
  const balancer = cloud.balancers?.find((each) => each.name === name);
  return completedForHccm(service, balancer ? defaultsFor(service, { ...context, balancer }) : first, hccm, policy);
}

/** Adds to `filled` the defaults that HCCM needs. `hccm` is undefined unless HCCM runs the Service. */
export function completedForHccm(
  written: Service,
  filled: Record<string, string>,
  hccm: HccmDefaults | undefined,
  policy: Policy,
  before?: Service,
): Record<string, string> {
  if (!hccm) return filled;
  const service = withAnnotations(written, filled);
  return { ...filled, ...markDefaulted(service, keysForHccm(service, hccm, policy, before)) };
}

/**
 * Returns the annotations to add to a Service that enters scope. Only absent keys are filled. A default that makes the
 * balancer private is filled even where it cannot work, because a denial is better than a public balancer that the
 * admin configured as private.
 */
export function defaultsFor(service: Service, context: DefaultsContext): Record<string, string> {
  const { balancer, guest, holder, hccm } = context;
  const { values } = parseAnnotations(service);
  const candidates = candidatesFor(service, values, context);
  const holderValues = guest && holder ? parseAnnotations(holder).values : undefined;

  const isPrivateByDefault = BOOLEAN.parse(candidates['disable-public-network'] ?? '') === true;

  const fits: DefaultFilter = (name, accepted) => {
    const isSetElsewhere = guest ? ANNOTATIONS[name].group === 'balancer' : hccm !== undefined && hasIngress(service);
    if (isSetElsewhere) return ['name', 'location', 'network-zone'].includes(name);
    switch (name) {
      case 'use-private-ip':
        return !context.avoidsPrivateTargets || (values['disable-public-network'] ?? isPrivateByDefault);
      case 'disable-private-ingress':
        // `withHccmKeys` leaves the key empty if HCCM's value for it is unknown.
        if (annotationText(service, 'disable-public-network') === '' && hccm) return false;
        return !(accepted[name] && isPrivateOnly(holderValues ?? accepted, balancer?.public_net.enabled));
      case 'private-subnet-ip-range':
        return balancer?.private_net.every(({ ip }) => isInRange(ip, accepted[name] ?? '')) ?? true;
      default:
        return true;
    }
  };
  return markDefaulted(service, acceptDefaults(service, values, candidates, fits));
}

/**
 * Returns `filled` with the annotation that lists the defaulted keys, earlier ones included. Returns no annotations
 * when `filled` is empty.
 */
export function markDefaulted(service: Service, filled: StringMap): Record<string, string> {
  const keys = Object.keys(filled);
  if (keys.length === 0) return {};
  return { ...filled, [DEFAULTED_ANNOTATION]: formatKeyList([...parseAnnotations(service).defaulted, ...keys]) };
}

/**
 * The defaults for when it is unknown whether the balancer exists. A default `type` could be smaller than that
 * balancer's, so it is left for the controller to fill in.
 */
export function withoutDefaultType(service: Service, defaults: StringMap): Record<string, string> {
  const { [keyOf('type')]: _type, [DEFAULTED_ANNOTATION]: _list, ...others } = defaults;
  return markDefaulted(service, others);
}

/**
 * Returns the annotations to set so that an update keeps its defaults, and a private Service stays private. Client-side
 * apply, server-side apply and Helm leave alone the keys that they never wrote, so defaults are restored only after a
 * full replacement such as `kubectl replace`. `shared` is the balancer on which the Service is a guest.
 */
export function keptDefaults(before: Service, after: Service, shared?: Balancer): Record<string, string> {
  const { values, defaulted } = parseAnnotations(before);
  // A guest's key decides nothing, until the guest names another balancer.
  const wasPrivate = shared
    ? !shared.public_net.enabled && ![wantedName(before), shared.name].includes(wantedName(after))
    : values['disable-public-network'];
  const isDropped = (name: AnnotationName): boolean => annotationText(after, name) === undefined;
  const closing = wasPrivate && isDropped('disable-public-network') ? PRIVATE_KEYS.filter(isDropped) : [];
  if (annotationText(before, 'defaulted') === undefined && closing.length === 0) return {};
  const names = [...ANNOTATION_NAMES.filter((name) => name !== 'defaulted' && defaulted.has(keyOf(name))), ...closing];
  const candidates: DefaultCandidates = Object.fromEntries(names.map((name) => [name, annotationText(before, name)]));
  if (closing.length > 0) candidates['disable-public-network'] = 'true';
  if (closing.length > 0 && shared) candidates['use-private-ip'] = 'true';
  const now = parseAnnotations(after);
  const kept = acceptDefaults(after, now.values, candidates);

  // A default that the user has changed leaves the list, so it is not restored if the user later removes the key.
  const remaining = names.filter(
    (name) => candidates[name] && (kept[keyOf(name)] ?? annotationText(after, name)) === candidates[name],
  );
  // The webhook may be called again, on a Service that has what it added the first time.
  const added = [...now.defaulted].filter(
    (key) => !defaulted.has(key) && after.metadata.annotations?.[key] !== undefined,
  );
  const listed = formatKeyList([...remaining.map(keyOf), ...added]);
  return listed === (annotationText(after, 'defaulted') ?? '') ? kept : { ...kept, [DEFAULTED_ANNOTATION]: listed };
}

function candidatesFor(service: Service, values: Values, context: DefaultsContext): DefaultCandidates {
  const { policy, balancer } = context;
  const candidates: DefaultCandidates =
    policy.network === undefined ? {} : { 'use-private-ip': 'true', 'disable-private-ingress': 'true' };
  for (const name of ANNOTATION_NAMES) {
    const configured = policy.defaults[keyOf(name)];
    if (configured) candidates[name] = configured;
  }
  candidates.name = templatedName(service, policy);
  if (policy.graceful && context.isNewAndManaged) candidates.graceful = 'true';
  if (context.isNewAndManaged && (values.graceful ?? policy.graceful) && service.spec.selector)
    candidates['prefer-same-node'] = 'true';
  if (values.targets === 'control-plane') Object.assign(candidates, { retain: 'true', protect: 'true' });
  if (balancer) {
    // A default must not change a balancer that exists, so the balancer's own value replaces the configured one.
    candidates.type &&= balancer.load_balancer_type.name;
    candidates['algorithm-type'] &&= balancer.algorithm.type;
    candidates['disable-public-network'] &&= String(!balancer.public_net.enabled);
  }
  return {
    ...candidates,
    location: undefined,
    'network-zone': undefined,
    ...locationDefault(service, candidates, context),
  };
}

function locationDefault(
  service: Service,
  configured: DefaultCandidates,
  { balancer, guest, holder }: DefaultsContext,
): DefaultCandidates {
  if (annotationText(service, 'location') !== undefined || annotationText(service, 'network-zone') !== undefined)
    return {};
  if (balancer) return { location: balancer.location.name };
  const source = guest ? holder && parseAnnotations(holder).values : configured;
  return source?.location ? { location: source.location } : { 'network-zone': source?.['network-zone'] };
}

/** Returns, by full key, each candidate whose key is absent and that conflicts with no value accepted before it. */
function acceptDefaults(
  service: Service,
  values: Values,
  candidates: DefaultCandidates,
  fits: DefaultFilter = () => true,
): Record<string, string> {
  const filled: Record<string, string> = {};
  let accepted = values;
  for (const name of ORDER) {
    const text = candidates[name];
    if (!text || annotationText(service, name) !== undefined) continue;
    const value = ANNOTATIONS[name].type.parse(text);
    const tentative: Values = { ...accepted, [name]: value };
    if (value === undefined || isExcluded(name, tentative) || !fits(name, tentative)) continue;
    accepted = tentative;
    filled[keyOf(name)] = text;
  }
  return filled;
}

/** Whether another key rules out the value of `name`. */
function isExcluded(name: AnnotationName, values: Values): boolean {
  switch (name) {
    case 'location':
      return Boolean(values['network-zone']);
    case 'network-zone':
      return Boolean(values.location);
    case 'disable-public-network':
      return values[name] === true && PRIMARY_IPS.some((ip) => values[ip]);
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

function formatKeyList(keys: readonly string[]): string {
  return [...new Set(keys)].sort().join(',');
}
