import type { StringMap } from './service.ts';

export type ManageMode = 'auto' | 'all' | 'class';
export type Enforcement = 'deny' | 'warn';

/** The settings that decide verdicts and plans. Every command builds it in the same way. */
export interface Policy {
  readonly enforcement: Enforcement;
  readonly manage: ManageMode;
  /** The owner label and `{cluster}`. Unset only where there is no cluster to ask and no flag. */
  readonly clusterName: string | undefined;
  /** Our own namespace. */
  readonly namespace: string;
  readonly nameTemplate: string | undefined;
  /** `HCLOUD_NETWORK`: a name or an ID. */
  readonly network: string | undefined;
  /** The `HCLOUD_LOAD_BALANCERS_*` values that are set, by full annotation key. */
  readonly defaults: StringMap;
}
