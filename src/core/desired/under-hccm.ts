/** HCCM applies its own defaults on every reconcile, so for its Services they count although no annotation shows them. */

import { annotationText, type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { type Service, withAnnotations } from '../api/service.ts';
import { scopeOf } from '../ownership/scope.ts';
import type { HccmDefaults } from '../snapshot/hccm-defaults.ts';
import { UNSEEN_HCCM } from '../snapshot/hccm-defaults.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { hccmTargetSettings } from './balancer.ts';

const LOCATION = keyOf('location');
const ZONE = keyOf('network-zone');

/** Returns undefined unless the Service is left to HCCM. */
export function hccmDefaultsFor(service: Service, snapshot: Snapshot): HccmDefaults | undefined {
  return scopeOf(service, snapshot).kind === 'left-to-hccm' ? (snapshot.hccmDefaults ?? UNSEEN_HCCM) : undefined;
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
  const { reachable, candidates } = nodeIndex.select(nodeFilter, {
    usePrivate: true,
    networkId: network.id,
    network,
    zone: undefined,
  });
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
