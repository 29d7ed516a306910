import { matchesSelector, type Selector } from '../annotations/selector.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import type { NodeTarget } from '../api/hetzner.ts';
import { EXCLUSION_LABEL } from '../api/names.ts';
import { type ClusterNode, hasHetznerId, isLeaving, isOptedOut, namesServer } from '../api/node.ts';
import { parseProviderId, type RobotIdForm } from '../api/provider-id.ts';
import { targetKey } from '../api/targets.ts';
import { keepLast, RecentResults } from '../keep-last.ts';
import { type Identity, identifyNodes } from './identify.ts';
import { type LeftOut, type LeftOutReason, leaveOut, type MutableLeftOut } from './left-out.ts';
import { indexServers, type ServerIndex } from './servers.ts';
import { type Connectivity, keysOf, locationOf, targetFor } from './target.ts';

/** Which Nodes a Service asks for. A new field must be added to `keyOfFilter` too. */
export interface NodeFilter {
  readonly controlPlane: boolean;
  readonly includeExcluded: boolean;
  readonly selector: Selector | undefined;
  readonly endpointNodes: ReadonlySet<string> | undefined;
  readonly excludesCordoned?: boolean;
  /** The names of the Nodes that pass although they are cordoned, tainted by the autoscaler or being deleted. */
  readonly staying?: readonly string[];
}

export interface ResolvedNode {
  readonly node: ClusterNode;
  readonly identity: Identity;
  /** The keys of the targets that are, or could be, this Node's server. */
  readonly keys: readonly string[];
}

/** A Node that passes the Service's filter and whose server is known. */
export interface TargetCandidate extends ResolvedNode {
  readonly location: string;
  /** The target to add for the Node, or the reason why the balancer cannot reach it. */
  readonly targetOrReason: { readonly target: NodeTarget; readonly key: string } | LeftOutReason;
}

/** The cluster's Nodes, sorted by whether they can be targets of one balancer. */
export interface NodeSelection {
  readonly candidates: readonly TargetCandidate[];
  /** How many of the candidates the balancer can reach. */
  readonly reachable: number;
  /** Nodes that pass the filter, but whose server is ambiguous or unknown. Their possible targets are kept. */
  readonly uncertain: readonly ResolvedNode[];
  readonly leftOut: LeftOut;
  /** How many Nodes the Service asks for: the candidates, the uncertain Nodes and those that have no server. */
  readonly asked: number;
}

/** What a filter makes of the Nodes. It does not depend on Hetzner's lists, so it is known while they are not. */
export interface FilteredNodes {
  readonly passing: number;
  readonly leftOut: LeftOut;
  /** The sorted names of the Nodes that pass, and whose provider ID HCCM cannot read. */
  readonly withoutHetznerId: readonly string[];
}

const CONTROL_PLANE_LABELS = ['control-plane', 'master', 'controlplane'].map(
  (role) => `node-role.kubernetes.io/${role}`,
);
const MAX_CACHED_FILTERS = 16;

/**
 * The cluster's Nodes with their servers. Most Services use the same Node filter, so the results of `filter` and
 * `select` are kept for the latest few filters.
 */
export class NodeIndex {
  readonly nodes: readonly ClusterNode[];
  /** Whether any Node may ignore `trafficDistribution: PreferSameNode`. */
  readonly lacksSameNode: boolean;
  private readonly serverIndex: ServerIndex | undefined;
  private readonly robotIdForm: RobotIdForm | undefined;
  private readonly filtered = new RecentResults<FilteredNodes>(MAX_CACHED_FILTERS);
  private readonly selections = new RecentResults<NodeSelection>(MAX_CACHED_FILTERS);
  private departingCache: readonly ClusterNode[] | undefined;
  private resolvedCache: readonly ResolvedNode[] | undefined;

  constructor(nodes: readonly ClusterNode[], serverIndex: ServerIndex | undefined, robotIdForm?: RobotIdForm) {
    this.nodes = nodes;
    this.lacksSameNode = nodes.some((node) => node.lacksSameNode);
    this.serverIndex = serverIndex;
    this.robotIdForm = robotIdForm;
  }

  /** Every Node with its identity, in order of name so that plans and messages are stable. */
  get resolved(): readonly ResolvedNode[] {
    if (this.resolvedCache) return this.resolvedCache;
    const serverIndex =
      this.serverIndex ?? indexServers({ servers: undefined, robot: undefined, networkId: 'unknown' });
    const sorted = this.nodes.toSorted((a, b) => (a.name < b.name ? -1 : 1));
    this.resolvedCache = Array.from(identifyNodes(sorted, serverIndex, this.robotIdForm), withKeys);
    return this.resolvedCache;
  }

  /** The Nodes that are cordoned, tainted by the autoscaler or being deleted. */
  get departing(): readonly ClusterNode[] {
    this.departingCache ??= this.nodes.filter((node) => node.cordoned || isLeaving(node));
    return this.departingCache;
  }

  /**
   * Whether no Node's server is in the Hetzner project, which suggests the token of another project. If any Nodes have
   * a Cloud provider ID, only those Nodes count.
   */
  get isOtherProject(): boolean {
    const named = this.resolved.filter(({ node }) => parseProviderId(node.providerId).kind === 'cloud');
    const deciding = named.length > 0 ? named : this.resolved;
    return deciding.length > 0 && deciding.every(({ identity }) => identity.outcome === 'absent');
  }

  /** identw's fork reads `hetzner://N`. It has the image name of Syself's, so only Hetzner's own is known not to. */
  hccmReads(node: ClusterNode): boolean {
    return this.robotIdForm === 'hetzner' ? hasHetznerId(node) : namesServer(node);
  }

  filter(nodeFilter: NodeFilter): FilteredNodes {
    const build = (): FilteredNodes => {
      const leftOut: MutableLeftOut = new Map();
      const passing = this.nodes.filter((node) => {
        const exclusion = exclusionOf(node, nodeFilter);
        if (exclusion !== undefined) leaveOut(leftOut, exclusion, node);
        return exclusion === undefined;
      });
      const withoutHetznerId = passing.filter((node) => !this.hccmReads(node)).map(({ name }) => name);
      return { passing: passing.length, leftOut, withoutHetznerId: withoutHetznerId.sort() };
    };
    return nodeFilter.endpointNodes ? build() : this.filtered.get(keyOfFilter(nodeFilter), build);
  }

  select(nodeFilter: NodeFilter, connectivity: Connectivity): NodeSelection {
    const build = (): NodeSelection => select(this.resolved, nodeFilter, connectivity);
    if (nodeFilter.endpointNodes) return build();
    const { usePrivate, networkId, network, zone } = connectivity;
    return this.selections.get([...keyOfFilter(nodeFilter), usePrivate, networkId, network, zone], build);
  }
}

function keyOfFilter({ controlPlane, includeExcluded, selector, excludesCordoned, staying }: NodeFilter): unknown[] {
  return [controlPlane, includeExcluded, selector && JSON.stringify(selector), excludesCordoned, staying?.join()];
}

/** Returns the reason why the Node does not pass the filter, or undefined if it passes. */
export function exclusionOf(node: ClusterNode, nodeFilter: NodeFilter): LeftOutReason | undefined {
  const isDeparting = isLeaving(node) || (node.cordoned && nodeFilter.excludesCordoned);
  if (isDeparting && !nodeFilter.staying?.includes(node.name)) {
    if (node.deleting) return { code: 'deleting' };
    return { code: isLeaving(node) ? 'scaling-down' : 'cordoned' };
  }
  if (nodeFilter.controlPlane) {
    const isControlPlane = CONTROL_PLANE_LABELS.some(
      (label) => node.labels[label] !== undefined && node.labels[label] !== 'false',
    );
    if (!isControlPlane) return { code: 'not-control-plane' };
  } else if (!nodeFilter.includeExcluded && BOOLEAN.parse(node.labels[EXCLUSION_LABEL] ?? 'false') !== false) {
    return { code: 'exclusion-label' };
  }
  if (nodeFilter.selector && !matchesSelector(nodeFilter.selector, node.labels)) return { code: 'selector-mismatch' };
  if (nodeFilter.endpointNodes && !nodeFilter.endpointNodes.has(node.name)) return { code: 'no-endpoint' };
  return undefined;
}

function withKeys([node, identity]: readonly [ClusterNode, Identity]): ResolvedNode {
  if (identity.outcome === 'found') return { node, identity, keys: keysOf(node, identity.server) };
  if (identity.outcome === 'absent') return { node, identity, keys: [] };
  const keys = [undefined, ...identity.candidates].flatMap((server) => keysOf(node, server));
  return { node, identity, keys };
}

function select(resolved: readonly ResolvedNode[], nodeFilter: NodeFilter, connectivity: Connectivity): NodeSelection {
  const candidates: TargetCandidate[] = [];
  const uncertain: ResolvedNode[] = [];
  const leftOut: MutableLeftOut = new Map();
  const targetKeys = new Set<string>();
  let absent = 0;
  for (const resolvedNode of resolved) {
    const { node, identity } = resolvedNode;
    const exclusion = exclusionOf(node, nodeFilter);
    if (exclusion !== undefined) {
      leaveOut(leftOut, exclusion, node);
    } else if (isOptedOut(node) && !hasHetznerId(node)) {
      leaveOut(leftOut, { code: 'opted-out' }, node);
    } else if (identity.outcome === 'found') {
      const target = targetFor(node, identity.server, connectivity);
      const targetOrReason = 'code' in target ? target : { target, key: targetKey(target) };
      if ('key' in targetOrReason) {
        if (targetKeys.has(targetOrReason.key)) {
          leaveOut(leftOut, { code: 'same-server' }, node);
          continue;
        }
        targetKeys.add(targetOrReason.key);
      }
      candidates.push({ ...resolvedNode, location: locationOf(identity.server), targetOrReason });
    } else if (identity.outcome === 'absent') {
      leaveOut(leftOut, { code: 'unidentified', problem: identity.problem }, node);
      absent++;
    } else {
      uncertain.push(resolvedNode);
    }
  }
  // A cordoned Node still forwards traffic, so it is better than none.
  if (candidates.length === 0 && nodeFilter.excludesCordoned) {
    return select(resolved, { ...nodeFilter, excludesCordoned: false }, connectivity);
  }
  return {
    candidates,
    reachable: candidates.filter(({ targetOrReason }) => 'target' in targetOrReason).length,
    uncertain,
    leftOut,
    asked: candidates.length + uncertain.length + absent,
  };
}

/** The Node behind each target key. It is built once for each index. */
export const nodesByKey = keepLast(
  ({ resolved }: NodeIndex) => new Map(resolved.flatMap(({ node, keys }) => keys.map((key) => [key, node]))),
);
