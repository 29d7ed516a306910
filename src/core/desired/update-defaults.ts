/**
 * The defaults of an update. A manifest means the same whether it is created, applied, replaced or rolled back to, so a
 * key that goes gets its default again. The exceptions keep the balancer private, in its place and at its size.
 */

import { annotationText, parseAnnotations } from '../annotations/parse.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  type AnnotationName,
  API_DEFAULTS,
  keyOf,
  nameOf,
  parsePortKey,
} from '../annotations/table.ts';
import { BUILT_IN_CATALOGUE } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import { LAST_APPLIED_ANNOTATION } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { type AnnotationChanges, hasIngress, type Service, tcpPorts, withAnnotations } from '../api/service.ts';
import { parseObject } from '../json.ts';
import { resolveOwnership } from '../ownership/resolve.ts';
import { isManagedOffline } from '../ownership/scope.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import { findType, type Snapshot } from '../snapshot/snapshot.ts';
import {
  contextInCluster,
  type DefaultCandidates,
  type DefaultsContext,
  defaultName,
  defaultsFor,
  formatKeyList,
} from './defaults.ts';
import { templatedName } from './name-template.ts';
import { hccmDefaultsOffline, withHccmKeys } from './under-hccm.ts';

/** The keys that can have a default. */
const NAMES = ANNOTATION_NAMES.filter((name) => ANNOTATIONS[name].group !== 'record');

/** The balancer's place is where it is now, whatever default the Service once had. */
const PLACES: readonly AnnotationName[] = ['location', 'network-zone', 'private-subnet-ip-range'];

/** Returns the annotations that the update gains or loses. There is no snapshot under `serve --standalone`. */
export function defaultsOfUpdate(
  before: Service,
  after: Service,
  policy: Policy,
  snapshot?: Snapshot,
): AnnotationChanges {
  const isUnchanged = (name: AnnotationName): boolean => annotationText(before, name) === annotationText(after, name);
  if (ANNOTATION_NAMES.every(isUnchanged) && !before.spec.selector === !after.spec.selector) return {};
  const contextOf = (service: Service): DefaultsContext =>
    snapshot
      ? contextInCluster(service, snapshot, true)
      : { policy, hccm: hccmDefaultsOffline(service, policy), isNewAndManaged: isManagedOffline(service, policy) };

  const { defaulted } = parseAnnotations(before);
  const current = textsOf(
    before,
    NAMES.filter((name) => defaulted.has(keyOf(name))),
  );
  const own = ownDefaults(before, current, contextOf(before));
  const ownName = own.name ?? (snapshot ? defaultName(after, snapshot) : templatedName(after, policy));
  const name = !current.name && ownName && mayRename(before, ownName, snapshot) ? ownName : wantedName(before);
  const context = contextOf(withAnnotations(after, { [keyOf('name')]: wantedName(after) ?? name ?? null }));
  const settings = settingsOf(before, own, context, snapshot);
  const kept = { name: name ?? own.name, ...privateDefaults(before, after, snapshot, context) };

  // An apply leaves the defaults in place. One that a new key rules out goes, as if the Service were created now.
  const isLeft = (key: AnnotationName): boolean => isUnchanged(key) && !isClaimed(after, keyOf(key));
  // The webhook may be called again, on a Service that has what it added the first time.
  const listed = [...parseAnnotations(after).defaulted].flatMap((key) => nameOf(key) ?? []);
  const inPlace = listed.filter(
    (key) => annotationText(after, key) !== undefined && (!(key in current) || isLeft(key)),
  );
  const mayGo = (key: AnnotationName): boolean => key in current && key !== 'disable-public-network' && !context.hccm;
  const stated = withoutKeys(after, inPlace.filter(mayGo));
  const chosen = { ...settings, ...kept, ...current };
  const filled = defaultsFor(withHccmKeys(stated, context.hccm), { ...context, chosen });
  const result = withAnnotations(stated, filled);
  const defaults = NAMES.filter((key) => keyOf(key) in filled || (inPlace.includes(key) && !mayGo(key)));

  // What is only kept for safety must not pass for the Service's default at a later update.
  const remembered: DefaultCandidates = {
    ...(defaults.includes('name') && { name: ownName ?? '' }),
    ...(defaults.includes('disable-public-network') && {
      'disable-public-network': settings['disable-public-network'] ?? '',
    }),
    ...own,
  };
  const displaced = namesIn(remembered)
    .filter(
      (key) => remembered[key] !== (annotationText(result, key) ?? '') || (remembered[key] && !defaults.includes(key)),
    )
    .map((key) => [key, remembered[key]]);
  const ofPorts = portDefaults(before, after);
  const wanted = withAnnotations(result, {
    [keyOf('defaulted')]: formatKeyList([...defaults.map(keyOf), ...Object.keys(ofPorts)]) || null,
    [keyOf('overridden')]: displaced.length > 0 ? JSON.stringify(Object.fromEntries(displaced)) : null,
  });
  const changed = ANNOTATION_NAMES.filter((key) => annotationText(wanted, key) !== annotationText(after, key));
  return {
    ...Object.fromEntries(Object.entries(ofPorts).filter(([key]) => after.metadata.annotations?.[key] === undefined)),
    ...Object.fromEntries(changed.map((key) => [keyOf(key), annotationText(wanted, key) ?? null])),
  };
}

/** The defaults that a hand-over gave single ports, as far as the update keeps the port and states no other value. */
function portDefaults(before: Service, after: Service): Record<string, string> {
  const entries = Object.entries(before.metadata.annotations ?? {}).filter(([key, text]) => {
    const hasPort = tcpPorts(after).some(({ port }) => port === parsePortKey(key)?.port);
    const isStated = (after.metadata.annotations?.[key] ?? text) !== text || isClaimed(after, key);
    return hasPort && parseAnnotations(before).defaulted.has(key) && !isStated;
  });
  return Object.fromEntries(entries);
}

/** The defaults that keep a private Service private. A guest's key decides nothing, until it names another balancer. */
export function privateDefaults(
  before: Service,
  after: Service,
  snapshot: Snapshot | undefined,
  { isNewAndManaged, balancer }: Partial<DefaultsContext> = {},
): DefaultCandidates {
  if (annotationText(after, 'disable-public-network') !== undefined) return {};
  const shared = snapshot?.owners.bindingOf(before).shared;
  const wasPrivate = shared
    ? !shared.public_net.enabled && ![undefined, wantedName(before), shared.name].includes(wantedName(after))
    : parseAnnotations(before).values['disable-public-network'];
  // The reconciler gives a balancer that is private already its private targets, whatever the key says.
  const hasPrivateTargets = isNewAndManaged && !shared && balancer?.public_net.enabled === false;
  return wasPrivate
    ? { 'disable-public-network': 'true', ...(!hasPrivateTargets && { 'use-private-ip': 'true' }) }
    : {};
}

/**
 * The defaults of this very Service: those that it has, those that it has overridden, and an empty text for each that it
 * goes without. They differ from a new Service's after a hand-over, an adoption, or a change of the settings.
 */
function ownDefaults(service: Service, current: DefaultCandidates, context: DefaultsContext): DefaultCandidates {
  const due = defaultsFor(withHccmKeys(withoutKeys(service, namesIn(current)), context.hccm), context);
  const lacking = NAMES.filter((name) => due[keyOf(name)] !== undefined).map((name) => [name, '']);
  const recorded = Object.entries(parseObject(annotationText(service, 'overridden') ?? '{}'));
  const entries = [...lacking, ...Object.entries(current), ...recorded] as [AnnotationName, unknown][];
  return Object.fromEntries(
    entries.filter(([name, text]) => NAMES.includes(name) && !PLACES.includes(name) && typeof text === 'string'),
  );
}

/** Adds the configured settings to `own`. They do not apply to a balancer that someone else set up, or that HCCM runs. */
function settingsOf(
  before: Service,
  own: DefaultCandidates,
  { policy, balancer, guest, isNewAndManaged }: DefaultsContext,
  snapshot: Snapshot | undefined,
): DefaultCandidates {
  const isOurs = isNewAndManaged && !guest && (!balancer || labelsOf(balancer).origin !== 'adopted');
  const textOf = (name: AnnotationName): string | undefined =>
    own[name] ?? (isOurs ? policy.defaults[keyOf(name)] : undefined);
  const sizeOf = (type: string | undefined): number =>
    findType(snapshot?.cloud.catalogue ?? BUILT_IN_CATALOGUE, type)?.max_targets ?? Number.NaN;
  const type = balancer?.load_balancer_type.name ?? annotationText(before, 'type') ?? API_DEFAULTS.type;
  return {
    ...own,
    type: sizeOf(textOf('type')) >= sizeOf(type) ? textOf('type') : undefined,
    'algorithm-type': textOf('algorithm-type'),
    'disable-public-network': textOf('disable-public-network'),
    // With no balancer to say where it is, the Service does.
    ...(!balancer && hasIngress(before) && textsOf(before, ['location', 'network-zone'])),
  };
}

/** Whether the name would only rename the Service's balancer, and not lead the Service to another. */
function mayRename(service: Service, name: string, snapshot: Snapshot | undefined): boolean {
  if (!snapshot?.cloud.balancers) return false;
  const ownership = resolveOwnership(service, snapshot);
  const named = snapshot.owners.balancerNamed(name);
  if (named) return named.id === ownership.balancer?.id;
  const isFree = snapshot.owners.activeServicesNaming(name).length === 0;
  return isFree && ownership.role === 'holder' && ownership.origin !== 'adopted' && !ownership.replaced;
}

/** An apply that states a default's own value changes no annotation, but leaves one of these traces. */
function isClaimed({ metadata: { annotations, managedFields = [] } }: Service, key: string): boolean {
  return (
    JSON.stringify(managedFields).includes(`"f:${key}"`) ||
    Boolean(annotations?.[LAST_APPLIED_ANNOTATION]?.includes(`"${key}":`))
  );
}

function textsOf(service: Service, names: readonly AnnotationName[]): DefaultCandidates {
  return Object.fromEntries(names.map((name) => [name, annotationText(service, name)]));
}

function namesIn(texts: DefaultCandidates): AnnotationName[] {
  return NAMES.filter((name) => name in texts);
}

function withoutKeys(service: Service, names: readonly AnnotationName[]): Service {
  return withAnnotations(service, Object.fromEntries(names.map((name) => [keyOf(name), null])));
}
