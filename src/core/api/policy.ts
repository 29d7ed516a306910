/** The settings of the command line, and the policy file, which says what the Services of each namespace may have. */

import { SERVICE_CODES } from './codes.ts';
import type { StringMap } from './service.ts';

type ManageMode = 'auto' | 'all' | 'class';
export type Enforcement = 'deny' | 'warn';

/** The settings that admission and the planner depend on. Every command reads them in the same way. */
export interface Policy {
  readonly enforcement: Enforcement;
  readonly manage: ManageMode;
  /**
   * The value of the cluster label on balancers, and of `{cluster}` in the name template. It is undefined only when no
   * flag gives it and there is no cluster to ask.
   */
  readonly clusterName: string | undefined;
  /** The namespace in which hcloud-warden runs. */
  readonly namespace: string;
  readonly nameTemplate: string | undefined;
  /** Whether a new Service that hcloud-warden runs gets `hcloud-warden/graceful` as a default. */
  readonly graceful: boolean;
  /** Whether Nodes are given provider IDs. They are identified and targeted either way. */
  readonly writeProviderIds: boolean;
  /** The labels of every balancer that hcloud-warden has not adopted. A Service's own labels win over them. */
  readonly balancerLabels?: StringMap | undefined;
  /** `HCLOUD_NETWORK`: a name or an ID. */
  readonly network: string | undefined;
  /** The `HCLOUD_LOAD_BALANCERS_*` values that are set, by full annotation key. */
  readonly defaults: StringMap;
  /** The content of `--policy-file`. Under `serve` it changes, so it must be read from a snapshot. */
  readonly tenantPolicy?: TenantPolicy | undefined;
}

export interface TenantPolicy {
  /** The codes of the warnings that become errors. */
  readonly deny: readonly string[];
  /** The first rule that matches a namespace decides. With no rule at all, nothing is limited. */
  readonly rules: readonly PolicyRule[];
}

export interface PolicyRule {
  /** Names, in which `*` stands for any text. */
  readonly namespaces?: readonly string[] | undefined;
  readonly namespaceSelector?: ((labels: StringMap) => boolean) | undefined;
  readonly limits: Limits;
}

/** An undefined field sets no limit. */
interface Limits {
  /** Names or IDs. */
  readonly types?: readonly string[] | undefined;
  /** Names or IDs of locations, or names of network zones. */
  readonly locations?: readonly string[] | undefined;
  readonly maxBalancers?: number | undefined;
  readonly public?: false | undefined;
  readonly adopt?: 'labelled' | 'never' | undefined;
  readonly retain?: false | undefined;
  /** Names, in which `*` stands for any text. */
  readonly certificates?: readonly string[] | undefined;
}

export interface NamespaceLimits extends Limits {
  /** The number of the rule, from 1. It is `unknown` if the namespace or its labels would have to be known. */
  readonly rule: number | 'none' | 'unknown';
}

/** Returns undefined for a namespace that has no limit. */
export type LimitsLookup = (namespace: string) => NamespaceLimits | undefined;

/** The labels of each namespace. A namespace that is missing is unknown: it may just have been created. */
export type NamespaceLabels = ReadonlyMap<string, StringMap>;

const NOTHING: Limits = {
  types: [],
  locations: [],
  maxBalancers: 0,
  public: false,
  adopt: 'never',
  retain: false,
  certificates: [],
};

/** These warnings are about hcloud-warden or the policy itself, and not about what a Service asks for. */
const NEVER_DENIED = ['no-token', 'default-restored', 'exceeds-policy', 'policy-not-checked'];

/** The codes that `deny` accepts. An error's code changes nothing there, and lets a warning become an error later. */
export const DENIABLE_CODES: readonly string[] = Object.keys(SERVICE_CODES).filter(
  (code) => !NEVER_DENIED.includes(code),
);

/** `namespace` is undefined for a manifest that does not name one. */
export function limitsFor(
  policy: TenantPolicy | undefined,
  namespace: string | undefined,
  labels: StringMap | undefined,
): NamespaceLimits | undefined {
  if (!policy?.rules.length) return undefined;
  for (const [at, { namespaces, namespaceSelector, limits }] of policy.rules.entries()) {
    if (namespaces && !namespaces.includes('*')) {
      if (namespace === undefined) return { ...NOTHING, rule: 'unknown' };
      if (!matchesAny(namespaces, namespace)) continue;
    }
    if (namespaceSelector) {
      if (!labels) return { ...NOTHING, rule: 'unknown' };
      if (!namespaceSelector(labels)) continue;
    }
    return Object.values(limits).some((limit) => limit !== undefined) ? { ...limits, rule: at + 1 } : undefined;
  }
  return { ...NOTHING, rule: 'none' };
}

export function readsNamespaceLabels(policy: TenantPolicy | undefined): boolean {
  return policy?.rules.some(({ namespaceSelector }) => namespaceSelector !== undefined) ?? false;
}

export function matchesAny(patterns: readonly string[], name: string): boolean {
  return patterns.some((pattern) => matchesPattern(pattern, name));
}

/** This uses no regular expression, since one with several wildcards can be very slow on a tenant's text. */
function matchesPattern(pattern: string, name: string): boolean {
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let end = first.length;
  for (const part of middle) {
    const at = name.indexOf(part, end);
    if (at < 0) return false;
    end = at + part.length;
  }
  return name.length - last.length >= end && name.endsWith(last);
}
