import { isPrivateAddress, normaliseAddress } from '../address.ts';
import { isObject, parseObject } from '../json.ts';
import { AUTOSCALER_TAINT, IGNORE_LABEL, UNINITIALIZED_TAINT } from './names.ts';
import { parseHetznerId, parseProviderId } from './provider-id.ts';
import type { StringMap } from './service.ts';

/** The parts of a Node's JSON that the webhook reads as they are. `transformNode` checks each field that it reads. */
export interface RawNode {
  readonly metadata?: { readonly labels?: StringMap; readonly annotations?: StringMap };
  readonly spec?: { readonly providerID?: string };
}

/** A Node without the fields that a heartbeat changes, so an update that leaves it equal needs no work. */
export interface ClusterNode {
  readonly name: string;
  readonly uid: string;
  /** Empty when the Node has none. */
  readonly providerId: string;
  readonly labels: StringMap;
  readonly deleting: boolean;
  readonly cordoned: boolean;
  /** Whether the Node has a `Ready` condition that is not true. */
  readonly notReady: boolean;
  /** The keys of the Node's taints. Only the autoscaler's taint and the `uninitialized` taint are kept. */
  readonly taints: readonly string[];
  /** The valid IP addresses, normalised, from the status and from the kubelet's, k3s's and RKE2's annotations. */
  readonly addresses: readonly string[];
  /** The status's InternalIP addresses, in its order. */
  readonly internalIps: readonly string[];
  /** Whether the Node is a k3s or RKE2 server whose arguments leave ServiceLB on. */
  readonly runsServiceLb: boolean;
  /**
   * Set if the Node may ignore `trafficDistribution: PreferSameNode`. That is `old-kube-proxy` before Kubernetes 1.34, and
   * `other` for Cilium and for such a version of k3s or RKE2, whose kube-proxy answers health checks on loopback only.
   */
  readonly lacksSameNode?: 'old-kube-proxy' | 'other' | undefined;
  /** The server ID that Hetzner's CSI driver wrote into the Node's annotations. */
  readonly csiServerId: number | undefined;
  /**
   * The earliest time at which the Node is known to have existed, in seconds since 1970. A Node that was restored from a
   * backup has a new creationTimestamp, but its conditions keep their times. Undefined for a joining Node that has neither.
   */
  readonly existedAt: number | undefined;
}

const ADDRESS_ANNOTATIONS = [
  'alpha.kubernetes.io/provided-node-ip',
  'k3s.io/internal-ip',
  'k3s.io/external-ip',
  'rke2.io/internal-ip',
  'rke2.io/external-ip',
];
const ADDRESSES_PER_ANNOTATION = 16;
const CSI_ANNOTATION = 'csi.volume.kubernetes.io/nodeid';
const CSI_DRIVER = 'csi.hetzner.cloud';
const KEPT_TAINTS = [AUTOSCALER_TAINT, UNINITIALIZED_TAINT];
const NONE: readonly string[] = Object.freeze([]);

/** Accepts any JSON without throwing, because a mutating webhook sees a Node before the API server has validated it. */
export function transformNode(raw: RawNode): ClusterNode {
  const node = fields(raw);
  const metadata = fields(node.metadata);
  const spec = fields(node.spec);
  const annotations = fields(metadata.annotations);
  const reported = entries(fields(node.status).addresses);
  const annotated = ADDRESS_ANNOTATIONS.flatMap((key) => text(annotations[key]).split(',', ADDRESSES_PER_ANNOTATION));
  const taints = entries(spec.taints);
  const conditions = entries(fields(node.status).conditions);
  const transitions = conditions.map((condition) => condition.lastTransitionTime);
  return {
    name: text(metadata.name),
    uid: text(metadata.uid),
    providerId: text(spec.providerID),
    labels: Object.fromEntries(
      Object.entries(fields(metadata.labels)).filter(
        (label): label is [string, string] => typeof label[1] === 'string',
      ),
    ),
    deleting: text(metadata.deletionTimestamp) !== '',
    cordoned: spec.unschedulable === true,
    notReady: conditions.some(({ type, status }) => type === 'Ready' && status !== 'True'),
    taints: compact(KEPT_TAINTS.filter((key) => taints.some((taint) => taint.key === key))),
    addresses: validAddresses([...reported.map((entry) => entry.address), ...annotated]),
    internalIps: validAddresses(reported.filter((entry) => entry.type === 'InternalIP').map((entry) => entry.address)),
    runsServiceLb: runsServiceLb(text(annotations['k3s.io/node-args']), text(annotations['rke2.io/node-args'])),
    lacksSameNode: conditions.some(({ reason }) => reason === 'CiliumIsUp')
      ? 'other'
      : lacksSameNode(text(fields(fields(node.status).nodeInfo).kubeletVersion)),
    csiServerId: csiServerId(text(annotations[CSI_ANNOTATION])),
    existedAt: earliest([metadata.creationTimestamp, ...transitions]),
  };
}

/** Whether the Node is being deleted, or the cluster autoscaler is about to delete it. */
export function isLeaving(node: ClusterNode): boolean {
  return node.deleting || node.taints.includes(AUTOSCALER_TAINT);
}

/** Whether the Node's primary address is private. In nftables mode, kube-proxy serves NodePorts on that address alone. */
export function hasPrivateNodeIp({ internalIps: [primary] }: ClusterNode): boolean | undefined {
  return primary === undefined ? undefined : isPrivateAddress(primary);
}

export function isOptedOut(node: ClusterNode): boolean {
  return node.labels[IGNORE_LABEL] === 'true';
}

export function hasHetznerId(node: ClusterNode): boolean {
  const { kind } = parseProviderId(node.providerId);
  return kind === 'cloud' || kind === 'robot';
}

/** Each annotation is a JSON list of the arguments, with those of the configuration file, and each value split off. */
function runsServiceLb(k3sArgs: string, rke2Args: string): boolean {
  if (k3sArgs.startsWith('["server"')) return !/[",= ]servicelb[", ]/.test(k3sArgs);
  return /"--enable-servicelb"(?!, ?"false")/.test(rke2Args);
}

function lacksSameNode(kubeletVersion: string): ClusterNode['lacksSameNode'] {
  if (!(Number(/^v1\.(\d+)/.exec(kubeletVersion)?.[1]) < 34)) return undefined;
  return /k3s|rke2/.test(kubeletVersion) ? 'other' : 'old-kube-proxy';
}

/** Whether the provider ID says which server the Node is, so that no evidence is needed. */
export function namesServer(node: ClusterNode): boolean {
  const id = parseProviderId(node.providerId);
  return id.kind === 'owned' ? id.number !== undefined : id.kind === 'cloud' || id.kind === 'robot';
}

function csiServerId(annotation: string): number | undefined {
  return annotation.includes(CSI_DRIVER) ? parseHetznerId(text(parseObject(annotation)[CSI_DRIVER])) : undefined;
}

function earliest(times: readonly unknown[]): number | undefined {
  const seconds = times.map((time) => Date.parse(text(time)) / 1000).filter((time) => time > 0);
  return seconds.length > 0 ? seconds.reduce((a, b) => Math.min(a, b)) : undefined;
}

function validAddresses(values: readonly unknown[]): readonly string[] {
  return compact([...new Set(values.flatMap((value) => normaliseAddress(text(value)) ?? []))]);
}

/** Copies an array to its exact size. An array that has grown keeps spare capacity, which adds up over many Nodes. */
function compact(items: readonly string[]): readonly string[] {
  return items.length === 0 ? NONE : items.slice();
}

function fields(value: unknown): Readonly<Record<string, unknown>> {
  return isObject(value) ? value : {};
}

function entries(value: unknown): Readonly<Record<string, unknown>>[] {
  return Array.isArray(value) ? value.map(fields) : [];
}

function text(value: unknown): string {
  return typeof value === 'string' ? value : '';
}
