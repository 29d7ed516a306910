import type { ClusterNode } from '../core/api/node.ts';
import { identifyNodes } from '../core/nodes/assign.ts';
import { type Identity, identifyNode } from '../core/nodes/identify.ts';
import type { ServerIndex } from '../core/nodes/servers.ts';
import { robotIdFormOf } from '../core/snapshot/hccm.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';

/** By this time an admitted Node has reached the cache, or the API server has refused it. */
const REMEMBER_MS = 10_000;

/** Identifies a joining Node among the cluster's Nodes, and among those that were admitted too lately to be cached. */
export class JoiningNodes {
  readonly #clusterCache: ClusterCache | undefined;
  readonly #admitted = new Map<string, { readonly node: ClusterNode; readonly at: number; onStored(): void }>();

  constructor(clusterCache: ClusterCache | undefined) {
    this.#clusterCache = clusterCache;
    // From its first event on, the cache knows the Node better, and also knows when it has been deleted.
    clusterCache?.on('node', (before, after) => {
      if (before?.providerId === after?.providerId) return;
      const name = (after ?? before)?.name ?? '';
      const admitted = this.#admitted.get(name);
      this.#admitted.delete(name);
      // A Node has no UID while it is created, so the change of a Node that existed is not taken for that creation.
      const isSameWrite = admitted?.node.uid === (before?.uid ?? '');
      if (isSameWrite && admitted.node.providerId === after?.providerId) admitted.onStored();
    });
  }

  identify(node: ClusterNode, index: ServerIndex): Identity {
    for (const [name, { at }] of this.#admitted) if (performance.now() - at > REMEMBER_MS) this.#admitted.delete(name);
    const admitted = Array.from(this.#admitted.values(), (entry) => entry.node);
    const others = [...(this.#clusterCache?.nodes.values() ?? []), ...admitted].filter(
      ({ name }) => name !== node.name,
    );
    const form = robotIdFormOf(this.#clusterCache?.hccmInstalls ?? []);
    return identifyNodes([...others, node], index, form).get(node) ?? identifyNode(node, index);
  }

  /** `onStored` is called if the watch shows that the API server has stored the Node with this ID. */
  noteAdmitted(node: ClusterNode, providerId: string, onStored: () => void): void {
    // With no cluster to watch, nothing would say that the Node was refused or deleted.
    if (!this.#clusterCache) return;
    this.#admitted.set(node.name, { node: { ...node, providerId }, at: performance.now(), onStored });
  }
}
