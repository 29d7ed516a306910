import type { StringMap } from './service.ts';
import type { TenantPolicy } from './tenant-policy.ts';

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
