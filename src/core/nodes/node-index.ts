import { matchesSelector, type Selector } from '../annotations/selector.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import type { NodeTarget } from '../api/hetzner.ts';
import { AUTOSCALER_TAINT, EXCLUSION_LABEL, IGNORE_LABEL } from '../api/names.ts';
import { type ClusterNode, hasHetznerId, isOptedOut } from '../api/node.ts';
import { parseProviderId } from '../api/provider-id.ts';
import { targetKey } from '../api/targets.ts';
import { type Identity, identifyNode } from './identify.ts';
import { indexServers, type ServerIndex } from './servers.ts';
import { type Connectivity, keysOf, locationOf, targetFor } from './target.ts';

/** Which Nodes a Service asks for. */
export interface NodeFilter {
  readonly controlPlane: boolean;
  readonly includeExcluded: boolean;
  readonly selector: Selector | undefined;
  readonly endpointNodes: ReadonlySet<string> | undefined;
}

export interface ResolvedNode {
  readonly node: ClusterNode;
  readonly identity: Identity;
  /** The target keys that stand, or may stand, for this Node. */
  readonly keys: readonly string[];
}

/** A Node that the Service asks for and whose machine is known. */
export interface Candidate extends ResolvedNode {
  readonly location: string;
  /** How to add it, or why the balancer cannot reach it. */
  readonly targetOrReason: { readonly target: NodeTarget; readonly key: string } | string;
}

/** Node names by the reason why they are no target. */
export type LeftOut = Map<string, string[]>;

export interface Selection {
  readonly candidates: readonly Candidate[];
  /** Asked for, but we cannot tell which machine they are. Their possible targets stay. */
  readonly uncertain: readonly ResolvedNode[];
  readonly leftOut: ReadonlyMap<string, readonly string[]>;
  /** The candidates, the uncertain and those with no machine. */
  readonly asked: number;
}

const CONTROL_PLANE_LABELS = ['control-plane', 'master', 'controlplane'].map(
  (role) => `node-role.kubernetes.io/${role}`,
);
const KEPT_SELECTIONS = 16;

/** The cluster's Nodes with their machines. Most Services ask the same question, so recent answers are kept. */
export class NodeIndex {
  readonly nodes: readonly ClusterNode[];
  private readonly serverIndex: ServerIndex | undefined;
  private readonly selections = new Map<string, Selection>();
  private remedies: ReadonlyMap<string, string> | undefined;
  private identified: readonly ResolvedNode[] | undefined;

  constructor(nodes: readonly ClusterNode[], serverIndex: ServerIndex | undefined) {
    this.nodes = nodes;
    this.serverIndex = serverIndex;
  }

  /** In order of name, so that plans and messages are stable. */
  get resolved(): readonly ResolvedNode[] {
    if (this.identified) return this.identified;
    const serverIndex =
      this.serverIndex ?? indexServers({ servers: undefined, robot: undefined, networkId: 'unknown' });
    const sorted = this.nodes.toSorted((a, b) => (a.name < b.name ? -1 : 1));
    this.identified = sorted.map((node) => resolveNode(node, serverIndex));
    return this.identified;
  }

  /** The project has no Node's server. Where Nodes name their Cloud servers, those alone decide. */
  get isOtherProject(): boolean {
    const named = this.resolved.filter(({ node }) => parseProviderId(node.providerId).kind === 'cloud');
    const judged = named.length > 0 ? named : this.resolved;
    return judged.length > 0 && judged.every(({ identity }) => identity.outcome === 'absent');
  }

  /** The remedy that goes with a reason for which a Node has no identity. */
  remedyFor(reason: string): string | undefined {
    this.remedies ??= new Map(
      this.resolved.flatMap(({ identity }) =>
        identity.outcome === 'found' ? [] : [[identity.reason, identity.remedy]],
      ),
    );
    return this.remedies.get(reason);
  }

  select(nodeFilter: NodeFilter, connectivity: Connectivity): Selection {
    if (nodeFilter.endpointNodes) return select(this.resolved, nodeFilter, connectivity);
    const question = JSON.stringify([nodeFilter, connectivity]);
    const selection = this.selections.get(question) ?? select(this.resolved, nodeFilter, connectivity);
    if (this.selections.size < KEPT_SELECTIONS) this.selections.set(question, selection);
    return selection;
  }
}

export function leaveOut(leftOut: LeftOut, reason: string, node: ClusterNode): void {
  const names = leftOut.get(reason);
  if (names) names.push(node.name);
  else leftOut.set(reason, [node.name]);
}

/** Why the Service does not ask for this Node, if it does not. */
export function exclusionOf(node: ClusterNode, nodeFilter: NodeFilter): string | undefined {
  if (node.deleting) return 'being deleted';
  if (node.taints.includes(AUTOSCALER_TAINT)) return `tainted ${AUTOSCALER_TAINT}`;
  if (nodeFilter.controlPlane) {
    const isControlPlane = CONTROL_PLANE_LABELS.some(
      (label) => node.labels[label] !== undefined && node.labels[label] !== 'false',
    );
    if (!isControlPlane) return 'not in the control plane';
  } else if (!nodeFilter.includeExcluded && BOOLEAN.parse(node.labels[EXCLUSION_LABEL] ?? 'false') !== false) {
    return EXCLUDED;
  }
  if (nodeFilter.selector && !matchesSelector(nodeFilter.selector, node.labels)) return UNSELECTED;
  if (nodeFilter.endpointNodes && !nodeFilter.endpointNodes.has(node.name)) return 'no ready endpoint';
  return undefined;
}

export const EXCLUDED = `labelled ${EXCLUSION_LABEL}`;
export const UNSELECTED = "node-selector does not match the Node's labels";

function resolveNode(node: ClusterNode, serverIndex: ServerIndex): ResolvedNode {
  const identity = identifyNode(node, serverIndex);
  if (identity.outcome === 'found') return { node, identity, keys: keysOf(node, identity.server) };
  if (identity.outcome === 'absent') return { node, identity, keys: [] };
  const keys = [undefined, ...identity.candidates].flatMap((server) => keysOf(node, server));
  return { node, identity, keys };
}

function select(resolved: readonly ResolvedNode[], nodeFilter: NodeFilter, connectivity: Connectivity): Selection {
  const candidates: Candidate[] = [];
  const uncertain: ResolvedNode[] = [];
  const leftOut: LeftOut = new Map();
  let absent = 0;
  for (const resolvedNode of resolved) {
    const { node, identity } = resolvedNode;
    const exclusion = exclusionOf(node, nodeFilter);
    if (exclusion !== undefined) {
      leaveOut(leftOut, exclusion, node);
    } else if (isOptedOut(node) && !hasHetznerId(node)) {
      leaveOut(leftOut, `labelled ${IGNORE_LABEL}, with no Hetzner provider ID`, node);
    } else if (identity.outcome === 'found') {
      const target = targetFor(node, identity.server, connectivity);
      const targetOrReason = typeof target === 'string' ? target : { target, key: targetKey(target) };
      candidates.push({ ...resolvedNode, location: locationOf(identity.server), targetOrReason });
    } else if (identity.outcome === 'absent') {
      leaveOut(leftOut, identity.reason, node);
      absent++;
    } else {
      uncertain.push(resolvedNode);
    }
  }
  return { candidates, uncertain, leftOut, asked: candidates.length + uncertain.length + absent };
}
