import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { type ClusterNode, hasHetznerId, isOptedOut, type RawNode } from '../core/api/node.ts';
import { parseProviderId } from '../core/api/provider-id.ts';
import { type Identity, identifyNode, providerIdDue } from '../core/nodes/identify.ts';
import { errorMessage } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import { aboutNode, type EventRecorder } from '../kube/events.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';

export interface ProviderIdReconcilerOptions {
  readonly client: KubeClient;
  readonly clusterCache: ClusterCache;
  readonly cloudCache: CloudCache;
  readonly events: EventRecorder;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

/** Writes the provider ID of Nodes that have none, and says why where it cannot. */
export class ProviderIdReconciler {
  /** Nodes without a machine, as of the last run. */
  unidentified = 0;
  readonly #options: ProviderIdReconcilerOptions;
  /** When each Node that needs a lookup arrived. No ID is written on an earlier read. */
  readonly #arrivals = new Map<string, number>();
  readonly #startedAt = performance.now();

  constructor(options: ProviderIdReconcilerOptions) {
    this.#options = options;
  }

  /** True when the change calls for a new read: the server may be a second old, or replaced under its old name. */
  noteChange(before: ClusterNode | undefined, after: ClusterNode): boolean {
    if (before && isDeepStrictEqual(evidenceOf(before), evidenceOf(after))) return false;
    if (!this.#needsLookup(after)) return false;
    this.#arrivals.set(after.name, performance.now());
    return true;
  }

  /** Returns false when something is unknown or failed, and so worth another run soon. */
  async run(): Promise<boolean> {
    const { clusterCache, signal } = this.#options;
    const waiting = clusterCache.nodes.values().filter((node) => this.#needsLookup(node));
    const names = new Set(waiting.map(({ name }) => name));
    for (const name of this.#arrivals.keys()) if (!names.has(name)) this.#arrivals.delete(name);
    const identities = await this.#identify(waiting);
    this.unidentified = [...identities.values()].filter(({ outcome }) => outcome !== 'found').length;
    let isDone = true;
    for (const [node, identity] of identities) {
      // A Node that changed during the read has asked for another run.
      if (!signal.aborted && clusterCache.nodes.get(node.name) === node && !(await this.#settle(node, identity)))
        isDone = false;
    }
    return isDone;
  }

  #needsLookup(node: ClusterNode): boolean {
    if (!hasHetznerId(node)) return !node.deleting && !isOptedOut(node);
    return identifyNode(node, this.#options.cloudCache.serverIndex()).outcome !== 'found';
  }

  /** Robot allows few requests, so it is asked again only for Nodes that the Cloud does not account for. */
  async #identify(nodes: readonly ClusterNode[]): Promise<Map<ClusterNode, Identity>> {
    const { cloudCache, signal } = this.#options;
    const identities = new Map<ClusterNode, Identity>();
    const lookUp = async (some: readonly ClusterNode[], options?: { robot: 'cached' }): Promise<void> => {
      if (some.length === 0) return;
      const arrival = some.reduce((last, { name }) => Math.max(last, this.#arrivals.get(name) ?? 0), this.#startedAt);
      const serverIndex = await cloudCache.serverIndexAfter(arrival, signal, options);
      for (const node of some) identities.set(node, identifyNode(node, serverIndex));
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

  async #settle(node: ClusterNode, identity: Identity): Promise<boolean> {
    if (identity.outcome !== 'found') {
      const evidence = identity.evidence.length > 0 ? ` Evidence: ${identity.evidence.join('; ')}.` : '';
      const isPassing = identity.outcome === 'unknown' && node.providerId !== '';
      if (!isPassing)
        this.#warn(
          node,
          'NodeUnidentified',
          `No server is known for this Node: ${identity.reason}.${evidence} ${identity.remedy}`,
        );
      return identity.outcome !== 'unknown';
    }
    const providerId = providerIdDue(node, identity);
    if (providerId !== undefined) return this.#write(node, providerId, identity.evidence);
    if (node.providerId === '') this.#warn(node, 'ProviderIDNotSet', `The ${identity.note}.`);
    return true;
  }

  async #write(node: ClusterNode, providerID: string, evidence: readonly string[]): Promise<boolean> {
    const { client, clusterCache, events, log, signal } = this.#options;
    try {
      // The UID makes the patch fail on a Node that was replaced under its name.
      const patch = { metadata: { uid: node.uid }, spec: { providerID } };
      clusterCache.nodes.accept(await client.mergePatch<RawNode>(`/api/v1/nodes/${node.name}`, patch, signal));
    } catch (error) {
      if (!signal.aborted) log.warn({ node: node.name, error: errorMessage(error) }, 'Cannot set the provider ID');
      return false;
    }
    const message = `Set the provider ID to ${providerID}: ${evidence.join('; ')}`;
    events.record(aboutNode(node), { type: 'Normal', reason: 'ProviderIDSet', message });
    log.info({ node: node.name }, message);
    return true;
  }

  #warn(node: ClusterNode, reason: string, message: string): void {
    const { events, log } = this.#options;
    if (events.recordState(aboutNode(node), { type: 'Warning', reason, message }))
      log.warn({ node: node.name }, message);
  }
}

function evidenceOf(node: ClusterNode): unknown[] {
  return [node.uid, node.providerId, node.addresses, node.csiServerId, isOptedOut(node)];
}
