import { ANNOTATIONS, DEFAULT_VARIABLES, keyOf } from '../annotations/table.ts';
import type { StringMap } from '../api/service.ts';
import type { Container } from '../api/workload.ts';

/**
 * HCCM's own `HCLOUD_LOAD_BALANCERS_*` variables, by full annotation key. Only its pod spec is read, because the chart
 * grants no access to other workloads' Secrets and ConfigMaps.
 */
export interface HccmDefaults {
  readonly values: StringMap;
  /** The keys whose variable is set, to a value that the pod spec does not show or that is not valid. */
  readonly hidden: readonly string[];
  /** The keys whose variable may be set through `envFrom`. */
  readonly possible: readonly string[];
  /** Whether `HCLOUD_NETWORK` is set. Undefined if the pod spec does not show it. */
  readonly hasNetwork?: boolean | undefined;
  /** Whether this version knows `public-net-ipv4` and `public-net-ipv6`. Undefined if the version is unknown. */
  readonly readsPrimaryIps?: boolean | undefined;
}

/** Stands for an HCCM that is not seen, as in `lint`. */
export const UNSEEN_HCCM: HccmDefaults = { values: {}, hidden: [], possible: [] };

export function hccmDefaultsIn({ env = [], envFrom = [] }: Container): HccmDefaults {
  const values: Record<string, string> = {};
  const hidden: string[] = [];
  const possible: string[] = [];
  for (const { variable, name } of DEFAULT_VARIABLES) {
    const entry = env.findLast((each) => each.name === variable);
    const text = entry?.value ?? '';
    if (!entry) {
      if (envFrom.some(({ prefix = '' }) => variable.startsWith(prefix))) possible.push(keyOf(name));
    } else if (entry.valueFrom || text.includes('$(') || (text && ANNOTATIONS[name].type.parse(text) === undefined)) {
      hidden.push(keyOf(name));
    } else if (text) values[keyOf(name)] = text;
  }
  return { values, hidden, possible, hasNetwork: hasNetwork({ env, envFrom }) };
}

function hasNetwork({ env = [], envFrom = [] }: Container): boolean | undefined {
  const entry = env.findLast(({ name }) => name === 'HCLOUD_NETWORK');
  if (!entry) return envFrom.length > 0 ? undefined : false;
  if (!entry.valueFrom) return Boolean(entry.value);
  // The pod does not start without a key that is not optional.
  return (entry.valueFrom.secretKeyRef ?? entry.valueFrom.configMapKeyRef)?.optional ? undefined : true;
}
