import { isDeepStrictEqual } from 'node:util';
import { type ClusterNode, hasHetznerId, isOptedOut, namesServer, type RawNode } from '../core/api/node.ts';
import { parseProviderId } from '../core/api/provider-id.ts';
import type { EventReason } from '../core/api/reasons.ts';
import { groupBy } from '../core/group-by.ts';
import {
  type Identity,
  identifyNode,
  identifyNodes,
  providerIdToWrite,
  robotNameFault,
} from '../core/nodes/identify.ts';
import { robotIdFormOf } from '../core/snapshot/hccm.ts';
import { errorMessage, listSome, quote } from '../core/text.ts';
import { aboutNode, type EventRecorder } from '../kube/events.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { ClusterParts } from '../state/cluster-cache.ts';

interface ProviderIdReconcilerOptions extends ClusterParts {
  readonly cloudCache: CloudCache;
  readonly events: EventRecorder;
  readonly signal: AbortSignal;
}

const NAMED_NODES = 3;

/** Sets the provider ID of each Node that has none. When it cannot, an Event on the Node says why. */
export class ProviderIdReconciler {
  /** The number of Nodes for which the last run found no server. */
  unidentified = 0;
  readonly #options: ProviderIdReconcilerOptions;
  /**
   * The time at which each Node that needs a lookup last changed. A Node's provider ID is never taken from a server
   * list that was read before that time.
   */
  readonly #changedAt = new Map<string, number>();
  readonly #startedAt = performance.now();

  constructor(options: ProviderIdReconcilerOptions) {
    this.#options = options;
  }

  /**
   * Notes a change to a Node. Returns true when the server list must be read again, because the Node's server may be
   * new, or may have been replaced by another of the same name.
   */
  noteChange(before: ClusterNode | undefined, after: ClusterNode): boolean {
    if (before && isDeepStrictEqual(evidenceOf(before), evidenceOf(after))) return false;
    if (!this.#needsLookup(after, this.#hasHccm())) return false;
    this.#changedAt.set(after.name, performance.now());
    return true;
  }

  /** Returns false when a lookup or a write failed, so that another run should follow soon. */
  async run(): Promise<boolean> {
    const { clusterCache, signal } = this.#options;
    const hasHccm = this.#hasHccm();
    const waiting = clusterCache.nodes.values().filter((node) => this.#needsLookup(node, hasHccm));
    const names = new Set(waiting.map(({ name }) => name));
    for (const name of this.#changedAt.keys()) if (!names.has(name)) this.#changedAt.delete(name);
    const identities = await this.#identify(waiting);
    const isFound = (node: ClusterNode): boolean => !names.has(node.name) || identities.get(node)?.outcome === 'found';
    this.#reportSharedIds(clusterCache.nodes.values().filter(isFound));
    this.unidentified = [...identities.values()].filter(({ outcome }) => outcome !== 'found').length;
    let isDone = true;
    for (const [node, identity] of identities) {
      // A Node that changed during the read is skipped, since its change has queued another run.
      if (signal.aborted || clusterCache.nodes.get(node.name) !== node) continue;
      if (!(await this.#reconcileNode(node, identity))) isDone = false;
    }
    return isDone;
  }

  /** Two replicas can each admit a Node with the same ID before either sees the other's. An ID cannot be taken back. */
  #reportSharedIds(nodes: readonly ClusterNode[]): void {
    const named = nodes.filter((each) => namesServer(each) && !each.deleting);
    for (const [id, sharing] of groupBy(named, ({ providerId }) => providerId)) {
      if (sharing.length === 1) continue;
      const names = listSome(sharing.map(({ name }) => quote(name)).sort(), NAMED_NODES);
      const message = `The Nodes ${names} have the same provider ID ${quote(id)}, and only one can run on that server. Delete the others, and let any that still run join again.`;
      for (const node of sharing) this.#warn(node, 'ProviderIDShared', message);
    }
  }

  #hasHccm(): boolean {
    return this.#options.clusterCache.hccmInstalls.length > 0;
  }

  #needsLookup(node: ClusterNode, hasHccm: boolean): boolean {
    if (!hasHetznerId(node) && (node.deleting || isOptedOut(node))) return false;
    if (!namesServer(node)) return true;
    const identity = identifyNode(node, this.#options.cloudCache.serverIndex());
    // A Robot server is often renamed just before its Node joins, so a cached name is not believed against the Node.
    return identity.outcome !== 'found' || robotNameFault(node, identity, hasHccm) !== undefined;
  }

  /** Robot allows few requests, so its list is read again only for the Nodes that match no Cloud server. */
  async #identify(nodes: readonly ClusterNode[]): Promise<Map<ClusterNode, Identity>> {
    const { cloudCache, clusterCache, signal } = this.#options;
    const identities = new Map<ClusterNode, Identity>();
    const lookUp = async (some: readonly ClusterNode[], options?: { robot: 'cached' }): Promise<void> => {
      if (some.length === 0) return;
      const latestChange = some.reduce((last, { name }) => Math.max(last, this.#changedAt.get(name) ?? 0), 0);
      const serverIndex = await cloudCache.serverIndexAfter(Math.max(latestChange, this.#startedAt), signal, options);
      const all = identifyNodes(clusterCache.nodes.values(), serverIndex, robotIdFormOf(clusterCache.hccmInstalls));
      for (const node of some) {
        const identity = all.get(node);
        if (identity) identities.set(node, identity);
      }
    };
    await lookUp(nodes, { robot: 'cached' });
    const mayBeDedicated = (node: ClusterNode): boolean => {
      const identity = identities.get(node);
      const isCloud = identity?.outcome === 'found' && identity.server.kind === 'cloud';
      return !isCloud && parseProviderId(node.providerId).kind !== 'cloud';
    };
    if (cloudCache.robotServers) await lookUp(nodes.filter(mayBeDedicated));
    return identities;
  }

  async #reconcileNode(node: ClusterNode, identity: Identity): Promise<boolean> {
    if (identity.outcome !== 'found') {
      const evidence = identity.evidence.length > 0 ? ` Evidence: ${identity.evidence.join('; ')}.` : '';
      // A failed lookup is worth an Event only on a Node that has no provider ID at all.
      const isTransient = identity.outcome === 'unknown' && node.providerId !== '';
      const message = `No server is known for this Node: ${identity.reason}.${evidence} ${identity.remedy}`;
      if (!isTransient) this.#warn(node, 'NodeUnidentified', message);
      return identity.outcome !== 'unknown';
    }
    const fault = robotNameFault(node, identity, this.#hasHccm());
    if (fault) this.#warn(node, 'RobotNameDiffers', `${fault.message} ${fault.remedy}`, 'name');
    if (!this.#options.policy.writeProviderIds) return true;
    const providerId = providerIdToWrite(node, identity);
    if (providerId !== undefined) return this.#write(node, providerId, identity.evidence);
    if (node.providerId === '') this.#warn(node, 'ProviderIDNotSet', `The ${identity.note}.`);
    return true;
  }

  async #write(node: ClusterNode, providerID: string, evidence: readonly string[]): Promise<boolean> {
    const { client, clusterCache, events, log, signal } = this.#options;
    // Another Node may have joined with this ID during an earlier write of this run.
    if (clusterCache.nodes.values().some((other) => other.providerId === providerID)) return false;
    try {
      // The UID makes the patch fail on a Node that was replaced under its name.
      const patch = { metadata: { uid: node.uid }, spec: { providerID } };
      clusterCache.nodes.accept(await client.mergePatch<RawNode>(`/api/v1/nodes/${node.name}`, patch, signal));
    } catch (error) {
      if (!signal.aborted) log.warn({ node: node.name, error: errorMessage(error) }, 'Cannot set the provider ID');
      return false;
    }
    const message = `Set the provider ID to ${providerID}: ${evidence.join('; ')}`;
    events.record(aboutNode(node), 'ProviderIDSet', message);
    log.info({ node: node.name }, message);
    return true;
  }

  #warn(node: ClusterNode, reason: EventReason, message: string, topic?: string): void {
    const { events, log } = this.#options;
    if (events.recordState(aboutNode(node), reason, message, topic)) log.warn({ node: node.name }, message);
  }
}

function evidenceOf(node: ClusterNode): unknown[] {
  return [node.uid, node.providerId, node.addresses, node.csiServerId, isOptedOut(node)];
}
