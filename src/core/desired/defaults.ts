import { isDeepStrictEqual } from 'node:util';
import { isInRange } from '../address.ts';
import { annotationText, parseAnnotations } from '../annotations/parse.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  type AnnotationName,
  isPerPort,
  keyOf,
  nameOf,
  PRIMARY_IPS,
  parsePortKey,
  type Values,
} from '../annotations/table.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import type { Balancer } from '../api/hetzner.ts';
import { DEFAULTED_ANNOTATION } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import {
  type AnnotationChanges,
  hasIngress,
  type Service,
  type StringMap,
  serviceKey,
  tcpPorts,
  withAnnotations,
} from '../api/service.ts';
import { directTargets, isPrivateTarget } from '../api/targets.ts';
import { type HolderOwnership, resolveOwnership } from '../ownership/resolve.ts';
import { isAlreadyManaged, isManagedOffline, scopeOf } from '../ownership/scope.ts';
import type { HccmDefaults } from '../snapshot/hccm.ts';
import { replacedKeyOf, wantedName } from '../snapshot/owner-index.ts';
import type { CloudState, Snapshot } from '../snapshot/snapshot.ts';
import { isPrivateOnly } from './balancer.ts';
import { templatedName } from './name-template.ts';
import { hccmDefaultsFor, hccmDefaultsOffline, hccmReachesPrivately, keysForHccm, withHccmKeys } from './under-hccm.ts';

export interface DefaultsContext {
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
  /** Defaults that are settled already, whatever the settings say. An empty text means that the key gets none. */
  readonly chosen?: DefaultCandidates;
}

/** The text that each annotation would get as its default, before conflicts are ruled out. */
export type DefaultCandidates = Partial<Record<AnnotationName, string>>;

/** Whether the default for `name` can be used. `values` has that default and every value accepted before it. */
type DefaultFilter = (name: AnnotationName, values: Values) => boolean;

/** `use-private-ip` is decided first, because the public network can be disabled only with private targets. */
const ORDER = [...new Set<AnnotationName>(['use-private-ip', ...ANNOTATION_NAMES])];

/** The defaults of a Service that enters scope. */
export function defaultsInCluster(written: Service, snapshot: Snapshot): Record<string, string> {
  const isNew =
    !hasIngress(written) && !isAlreadyManaged(written, snapshot) && !snapshot.owners.bindingOf(written).hccm;
  const context = contextInCluster(written, snapshot, isNew);
  const carried = markDefaulted(written, context.isNewAndManaged ? listenerDefaultsOf(written, snapshot) : {});
  const filled = defaultsFor(withHccmKeys(withAnnotations(written, carried), context.hccm), context);
  return completedForHccm(written, { ...carried, ...filled }, context.hccm, snapshot.policy);
}

/** Finds the Service's balancer by the name that it has or would get. `isNew` allows the defaults of a new Service. */
export function contextInCluster(service: Service, snapshot: Snapshot, isNew: boolean): DefaultsContext {
  const hccm = hccmDefaultsFor(service, snapshot);
  const name = annotationText(service, 'name') ?? defaultName(service, snapshot);
  const ownership = resolveOwnership(name ? withAnnotations(service, { [keyOf('name')]: name }) : service, snapshot);
  const { balancer } = ownership;
  const holder = ownership.role === 'guest' ? ownership.holder : undefined;
  return {
    policy: snapshot.policy,
    isNewAndManaged: isNew && scopeOf(service, snapshot).kind === 'managed',
    hccm,
    avoidsPrivateTargets: hccm !== undefined && !hccmReachesPrivately(service, hccm, snapshot),
    balancer,
    guest: ownership.role === 'guest',
    holder,
    chosen: { name, ...(ownership.role === 'holder' && defaultsOfSuccessor(service, ownership, snapshot)) },
  };
}

/** A Service that replaces another names that one's balancer, also in a cluster where the other has never existed. */
export function defaultName(service: Service, { owners, policy }: Snapshot): string | undefined {
  // No annotation in another namespace may decide which balancer this Service gets.
  const isMeant = (each: Service): boolean =>
    each.metadata.namespace === service.metadata.namespace || serviceKey(each) === replacedKeyOf(service);
  const partner = owners
    .partnersOf(service)
    .find((each) => isMeant(each) && (owners.isActive(each) || owners.bindingOf(each).held));
  if (partner) return owners.bindingOf(partner).held?.name ?? wantedName(partner);
  const [namespace = '', name = ''] = (replacedKeyOf(service) ?? serviceKey(service)).split('/');
  return templatedName({ ...service, metadata: { namespace, name } }, policy);
}

/**
 * A successor keeps what guards the balancer's addresses, and the route to its targets. A Service that comes back
 * does not get the public interface that the other one asked for.
 */
function defaultsOfSuccessor(service: Service, ownership: HolderOwnership, snapshot: Snapshot): DefaultCandidates {
  const { balancer, replaced, origin } = ownership;
  if (!balancer || !replaced) return {};
  const { values, defaulted } = parseAnnotations(replaced);
  const key = keyOf('disable-public-network');
  const wasOpened = values['disable-public-network'] === false && !defaulted.has(key);
  const isBack = replacedKeyOf(service) !== serviceKey(replaced);
  const isPrivate =
    parseAnnotations(service).values['disable-public-network'] ??
    (isBack && wasOpened && BOOLEAN.parse(snapshot.policy.defaults[key] ?? ''));
  const usesPrivate = isPrivate || directTargets(balancer).some(isPrivateTarget);
  return {
    ...((values.retain ?? origin === 'retained') && { retain: 'true' }),
    ...(values.protect && { protect: 'true' }),
    ...(isPrivate && { 'disable-public-network': 'true' }),
    ...(balancer.targets.length > 0 && { 'use-private-ip': `${usesPrivate}` }),
  };
}

/** A successor with the holder's pods gets the holder's defaults for its listeners, such as those of a hand-over. */
function listenerDefaultsOf(service: Service, { owners }: Snapshot): StringMap {
  const { selector } = service.spec;
  const holder = owners.partnersOf(service).find((each) => owners.bindingOf(each).held);
  const hasSamePods = holder?.metadata.namespace === service.metadata.namespace && selector;
  if (!hasSamePods || !isDeepStrictEqual(selector, holder.spec.selector)) return {};
  const keys = [...parseAnnotations(holder).defaulted].filter((key) => {
    const { name = nameOf(key), port } = parsePortKey(key) ?? {};
    const hasPort = port === undefined || tcpPorts(service).some((each) => each.port === port);
    return (
      name && isPerPort(name) && hasPort && [key, keyOf(name)].every((each) => !service.metadata.annotations?.[each])
    );
  });
  return Object.fromEntries(keys.map((key) => [key, holder.metadata.annotations?.[key] ?? '']));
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
export function completedForHccm<Filled extends AnnotationChanges>(
  written: Service,
  filled: Filled,
  hccm: HccmDefaults | undefined,
  policy: Policy,
  before?: Service,
): Filled {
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
  const { balancer, guest, holder, hccm, chosen = {} } = context;
  const { values } = parseAnnotations(service);
  const candidates = { ...candidatesFor(service, values, context), ...chosen };
  const holderValues = guest && holder ? parseAnnotations(holder).values : undefined;

  const isPrivateByDefault = BOOLEAN.parse(candidates['disable-public-network'] ?? '') === true;

  const fits: DefaultFilter = (name, accepted) => {
    if (name in chosen) return true;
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
  const place = locationDefault(service, candidates, context);
  return { ...candidates, location: undefined, 'network-zone': undefined, ...place };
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
  fits: DefaultFilter,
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

export function formatKeyList(keys: readonly string[]): string {
  return [...new Set(keys)].sort().join(',');
}
