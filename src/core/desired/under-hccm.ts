/** HCCM applies its own defaults on every reconcile, so for its Services they count although no annotation shows them. */

import { checkFollowsListener, TUNING_KEYS } from '../annotations/health-check.ts';
import { annotationText, type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { type AnnotationName, API_DEFAULTS, keyOf } from '../annotations/table.ts';
import type { Policy } from '../api/policy.ts';
import { type Service, type StringMap, withAnnotations } from '../api/service.ts';
import { isManagedOffline, scopeOf } from '../ownership/scope.ts';
import { type HccmDefaults, UNSEEN_HCCM } from '../snapshot/hccm.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { hccmTargetSettings } from './balancer.ts';

const LOCATION = keyOf('location');
const ZONE = keyOf('network-zone');
const INTERVAL = 'health-check-interval';
const TIMEOUT = 'health-check-timeout';

/** Returns undefined unless the Service is left to HCCM. */
export function hccmDefaultsFor(service: Service, snapshot: Snapshot): HccmDefaults | undefined {
  return scopeOf(service, snapshot).kind === 'left-to-hccm' ? (snapshot.hccmDefaults ?? UNSEEN_HCCM) : undefined;
}

/** The same where there is no cluster to read. */
export function hccmDefaultsOffline(service: Service, policy: Policy): HccmDefaults | undefined {
  return isManagedOffline(service, policy) === false ? UNSEEN_HCCM : undefined;
}

/**
 * Whether private targets are safe to ask HCCM for. It stops at the first target that Hetzner refuses. For an HCCM that
 * is not seen, the administrator's setting of the network counts.
 */
export function hccmReachesPrivately(
  service: Service,
  hccm: HccmDefaults,
  { cloud: { network }, nodeIndex }: Snapshot,
): boolean {
  if (hccm !== UNSEEN_HCCM && !hccm.hasNetwork) return false;
  if (!network) return true;
  const { nodeFilter } = hccmTargetSettings(parseAnnotations(service));
  const connectivity = { usePrivate: true, networkId: network.id, network, zone: undefined };
  const { reachable, candidates } = nodeIndex.select(nodeFilter, connectivity);
  return reachable === candidates.length;
}

/**
 * Returns the Service with every key that HCCM has or may have a default for, so that hcloud-warden fills in none of
 * them, and nothing that conflicts with them. A key whose value is unknown is empty.
 */
export function withHccmKeys(service: Service, defaults: HccmDefaults | undefined): Service {
  if (!defaults) return service;
  const unknown = Object.fromEntries([...defaults.hidden, ...defaults.possible].map((key) => [key, '']));
  return withAnnotations(service, { ...unknown, ...defaults.values, ...service.metadata.annotations });
}

/**
 * Parses the annotations as HCCM will see them. A default whose value is unknown counts as invalid but has no finding,
 * so that no rule takes its key to be unset.
 */
export function parseUnderHccm(service: Service, defaults: HccmDefaults, hasBalancer: boolean): ParsedAnnotations {
  const isPlaced = hasBalancer || annotationText(service, 'location') || annotationText(service, 'network-zone');
  const applies = (key: string): boolean =>
    service.metadata.annotations?.[key] === undefined && !(isPlaced && (key === LOCATION || key === ZONE));
  const filled = Object.entries(defaults.values).filter(([key]) => applies(key));
  const parsed = parseAnnotations(withAnnotations(service, Object.fromEntries(filled)));
  return {
    ...parsed,
    invalid: new Set([...parsed.invalid, ...[...defaults.hidden, ...defaults.possible].filter(applies)]),
    defaulted: new Set([...parsed.defaulted, ...filled.map(([key]) => key)]),
  };
}

/**
 * Returns the keys that HCCM needs to follow other keys, which hcloud-warden's reconciler does by itself. None replaces
 * a value of the user's, and on an update each is written only if its other key has changed.
 */
export function keysForHccm(service: Service, hccm: HccmDefaults, policy: Policy, before?: Service): StringMap {
  const { values, defaulted, invalid } = parseUnderHccm(service, hccm, true);
  const old = before && parseUnderHccm(before, hccm, true).values;
  const isNew = (name: AnnotationName): boolean => !old || old[name] !== values[name];
  const isAbsent = (name: AnnotationName): boolean => annotationText(service, name) === undefined;
  const isOwnDefault = (name: AnnotationName): boolean => defaulted.has(keyOf(name)) && !isAbsent(name);
  const keys: Record<string, string> = {};

  // Hetzner may refuse a timeout that is longer than the interval.
  const { [INTERVAL]: interval = API_DEFAULTS.interval, [TIMEOUT]: timeout = API_DEFAULTS.timeout } = values;
  if (timeout > interval && !invalid.has(keyOf(INTERVAL))) {
    if (isNew(INTERVAL) && (isAbsent(TIMEOUT) || isOwnDefault(TIMEOUT))) keys[keyOf(TIMEOUT)] = `${interval}s`;
    else if (isNew(TIMEOUT) && isOwnDefault(INTERVAL)) keys[keyOf(INTERVAL)] = `${timeout}s`;
  }
  // These keys make HCCM's check follow the listener's protocol, which Hetzner refuses for https and pods may fail for http.
  const isTunedByDefaults = TUNING_KEYS.every((name) => values[name] === undefined || isOwnDefault(name));
  const leavesTcp = (values.protocol ?? 'tcp') !== 'tcp' && (old?.protocol ?? 'tcp') === 'tcp';
  if (leavesTcp && isTunedByDefaults && checkFollowsListener(values)) keys[keyOf('health-check-protocol')] = 'tcp';

  const isPrivate = values['disable-public-network'] ?? false;
  const ingress = keyOf('disable-private-ingress');
  if (old && isOwnDefault('disable-private-ingress') && isPrivate !== (old['disable-public-network'] ?? false))
    keys[ingress] = isPrivate ? 'false' : (policy.defaults[ingress] ?? 'true');
  return keys;
}
