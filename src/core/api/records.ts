/**
 * What the cluster remembers of its balancers, in the ConfigMap `hcloud-warden-balancers`. Labels at Hetzner can be
 * wiped, vanish with their balancer and are out of sight under another project's token, and a tenant can write anything
 * on a Service. These records are exposed to none of that. Where a label and a record disagree, the label wins.
 */

import { parseObject } from '../json.ts';
import { shellWord } from '../text.ts';
import type { Balancer, Listener } from './hetzner.ts';
import { LABEL } from './labels.ts';
import { ADOPTIONS_CONFIG_MAP, BALANCERS_CONFIG_MAP, WARDEN_PREFIX } from './names.ts';
import type { Policy } from './policy.ts';
import type { StringMap } from './service.ts';

/** A balancer as this cluster last saw it. The key is the balancer's ID. */
export interface BalancerRecord {
  readonly version: 1;
  readonly name: string;
  readonly addresses: readonly string[];
  /** The labels that hcloud-warden put on the balancer. They name the cluster, the holder and the guests. */
  readonly labels: StringMap;
  /** The last holder's `share-with`, by which a guest that is restored before its holder is recognised. */
  readonly shareWith?: string;
  /** Set once an adopted balancer has been found without its adoption record. */
  readonly adoptionLost?: true;
  /** Set before a cleanup deletes the balancer, so that its absence casts no doubt on the token's project. */
  readonly deleting?: true;
  /** Set while the holder is not managed. The labels and the adoption record come back when it is managed again. */
  readonly released?: { readonly adoption?: AdoptionRecord };
}

/** Requests to create a Service's balancer that Hetzner may still carry out. The key is `create.<Service UID>`. */
interface CreateRecord {
  readonly version: 1;
  readonly unanswered: number;
  /** The name that they ask for. */
  readonly name?: string;
}

export interface Records {
  readonly balancers: ReadonlyMap<number, BalancerRecord>;
  /** By the UID of the Service. */
  readonly creates: ReadonlyMap<string, CreateRecord>;
  /** The text of each Service's trials, by its UID. The key is `rollback.<Service UID>`. */
  readonly trials: ReadonlyMap<string, string>;
  /** The name under which hcloud-warden last ran here. The key is `cluster`. */
  readonly clusterName: string | undefined;
  /** An earlier release had that name under `writer`, and the trials in annotations. They count until that key goes. */
  readonly hasAnnotatedTrials: boolean;
  /** The keys of the records that a later release wrote. Such a balancer is known by its labels alone. */
  readonly newer: ReadonlySet<string>;
}

export const WRITER_KEY = 'writer';
export const CLUSTER_KEY = 'cluster';
const CREATE_PREFIX = 'create.';
const TRIALS_PREFIX = 'rollback.';

export const createKey = (uid: string): string => `${CREATE_PREFIX}${uid}`;
export const trialsKey = (uid: string): string => `${TRIALS_PREFIX}${uid}`;

export function removeRecordCommand({ namespace }: Policy, key: string | number): string {
  return `kubectl -n ${shellWord(namespace)} patch configmap ${BALANCERS_CONFIG_MAP} -p '{"data":{"${key}":null}}'`;
}

/** A damaged record counts as absent, and is written again from what Hetzner shows. */
export function parseRecords(data: StringMap = {}): Records {
  const balancers = new Map<number, BalancerRecord>();
  const creates = new Map<string, CreateRecord>();
  const newer = new Set<string>();
  const trials = new Map<string, string>();
  for (const [key, text] of Object.entries(data)) {
    const record = parseObject(text);
    if (typeof record.version === 'number' && record.version > 1) newer.add(key);
    if (record.version !== 1) continue;
    if (key.startsWith(TRIALS_PREFIX)) trials.set(key.slice(TRIALS_PREFIX.length), text);
    if (key.startsWith(CREATE_PREFIX) && isCreateRecord(record)) creates.set(key.slice(CREATE_PREFIX.length), record);
    if (/^\d+$/.test(key) && isBalancerRecord(record)) balancers.set(Number(key), record);
  }
  const { cluster } = parseObject(data[WRITER_KEY] ?? data[CLUSTER_KEY] ?? '{}');
  const clusterName = typeof cluster === 'string' ? cluster : undefined;
  return { balancers, creates, trials, clusterName, hasAnnotatedTrials: WRITER_KEY in data, newer };
}

export const NO_RECORDS: Records = parseRecords();

/** The fields of a record that are read from the balancer itself. */
export function recordFrom(balancer: Balancer): BalancerRecord {
  const unrecorded: readonly string[] = [LABEL.adopt, LABEL.writer, LABEL.createdBy, LABEL.createdFor];
  const isRecorded = (key: string): boolean =>
    key === LABEL.hccm || (key.startsWith(WARDEN_PREFIX) && !unrecorded.includes(key));
  const labels = Object.fromEntries(Object.entries(balancer.labels).filter(([key]) => isRecorded(key)));
  const { enabled, ipv4, ipv6 } = balancer.public_net;
  const addresses = (enabled ? [ipv4, ipv6] : balancer.private_net).flatMap(({ ip }) => ip || []);
  return { version: 1, name: balancer.name, addresses, labels };
}

const isText = (value: unknown): boolean => typeof value === 'string';

function isBalancerRecord(record: object): record is BalancerRecord {
  const { name, addresses, labels, shareWith = '', released } = record as Partial<BalancerRecord>;
  return (
    Array.isArray(addresses) &&
    [name, shareWith, labels?.[LABEL.cluster], ...addresses, ...Object.values(labels ?? {})].every(isText) &&
    (released?.adoption === undefined || isAdoptionRecord(released.adoption))
  );
}

function isCreateRecord(record: object): record is CreateRecord {
  const { unanswered, name = '' } = record as Partial<CreateRecord>;
  return Number.isInteger(unanswered) && isText(name);
}

/**
 * The changes that hcloud-warden made to an adopted balancer, kept so that they can be undone. The record is stored in
 * a ConfigMap under the balancer's ID, because `terraform apply` resets a balancer's labels and `kubectl replace`
 * resets a Service's annotations.
 */
export interface AdoptionRecord {
  readonly version: 1;
  readonly serviceUid: string;
  /** The listen ports of the listeners that hcloud-warden manages. */
  readonly listeners: readonly number[];
  /** Keys of the targets that hcloud-warden added. */
  readonly targets: readonly string[];
  /** The original form of each listener that was overwritten with the consent of the balancer's owner. */
  readonly replaced: readonly Listener[];
  /** The ID of the network, if hcloud-warden attached the balancer to it. */
  readonly network?: number;
  /** A backup of the labels whose content is stored nowhere else, such as guests' ports and who set the protection. */
  readonly labels?: StringMap;
  /** The earlier value of each setting that hcloud-warden changed. */
  readonly original: {
    readonly algorithm?: string;
    readonly type?: string;
    readonly publicInterface?: boolean;
    readonly ipv4Rdns?: string | null;
    readonly ipv6Rdns?: string | null;
  };
}

/**
 * The records by balancer ID. A record that is damaged or from a later release is `unreadable`, and its balancer
 * is left alone.
 */
export type Adoptions = ReadonlyMap<number, AdoptionRecord | 'unreadable'>;

export function emptyRecord(serviceUid: string): AdoptionRecord {
  return { version: 1, serviceUid, listeners: [], targets: [], replaced: [], original: {} };
}

export function parseAdoptions(data: StringMap | undefined): Adoptions {
  return new Map(Object.entries(data ?? {}).map(([balancerId, text]) => [Number(balancerId), parseRecord(text)]));
}

function isAdoptionRecord(value: unknown): value is AdoptionRecord {
  const { version, serviceUid, listeners, targets, replaced, original }: Partial<AdoptionRecord> = Object(value);
  return (
    version === 1 &&
    typeof serviceUid === 'string' &&
    Array.isArray(listeners) &&
    listeners.every(Number.isInteger) &&
    Array.isArray(targets) &&
    targets.every((key) => typeof key === 'string') &&
    Array.isArray(replaced) &&
    replaced.every((listener) => Number.isInteger(listener?.listen_port)) &&
    typeof original === 'object' &&
    original !== null
  );
}

function parseRecord(text: string): AdoptionRecord | 'unreadable' {
  const record = parseObject(text);
  return isAdoptionRecord(record) ? record : 'unreadable';
}

export function configMapPath(namespace: string, name: string): string {
  return `/api/v1/namespaces/${namespace}/configmaps/${name}`;
}

export function adoptionsPath(namespace: string): string {
  return configMapPath(namespace, ADOPTIONS_CONFIG_MAP);
}

export function recordsPath(namespace: string): string {
  return configMapPath(namespace, BALANCERS_CONFIG_MAP);
}
