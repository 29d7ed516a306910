/** Finds the balancers that were left by other clusters which no longer exist, as before a rebuild under a new name. */

import type { Balancer, NodeTarget } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import type { Policy } from '../api/policy.ts';
import { allTargets, healthyPorts, targetKey } from '../api/targets.ts';
import { groupBy } from '../group-by.ts';
import { keepLast } from '../keep-last.ts';
import { type NodeIndex, nodesByKey } from '../nodes/node-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { creatorOf, lastClusterOf } from './creator.ts';

export interface GoneCluster {
  readonly name: string;
  /** The balancers that it created, by the name that their Services ask for in this cluster. */
  readonly balancers: ReadonlyMap<string, Balancer>;
}

/** A name whose Services are here is this cluster's earlier one, or that of the cluster of which this is a copy. */
export function goneClustersIn({ cloud, nodeIndex, policy, owners }: Snapshot): GoneCluster[] {
  if (!cloud.balancers || !cloud.serverIndex?.servers || policy.clusterName === undefined) return [];
  const hasService = (balancer: Balancer): boolean => owners.serviceWithUid(labelsOf(balancer).madeFor) !== undefined;
  return withoutServers(cloud.balancers, nodeIndex, policy).filter(
    ({ balancers }) => ![...balancers.values()].some(hasService),
  );
}

/** Hetzner removes a target when its server is deleted. A server that was installed again may be a Node here by now. */
const withoutServers = keepLast((all: readonly Balancer[], nodeIndex: NodeIndex, policy: Policy): GoneCluster[] => {
  const nodes = nodesByKey(nodeIndex);
  const isServer = (target: NodeTarget): boolean => !nodes.has(targetKey(target)) || healthyPorts(target).length > 0;
  // An adopted balancer also has its owner's targets, which say nothing of the cluster.
  const hasServer = (balancer: Balancer): boolean =>
    labelsOf(balancer).origin !== 'adopted' && allTargets(balancer).some(isServer);
  return [...groupBy(all, lastClusterOf)].flatMap(([name, balancers]) => {
    if (name === undefined || name === policy.clusterName || balancers.some(hasServer)) return [];
    const created = balancers.filter((balancer) => creatorOf(balancer) === name);
    const byName = new Map(created.map((balancer) => [nameHere(balancer.name, name, policy), balancer]));
    return created.length > 0 ? { name, balancers: byName } : [];
  });
});

/** If the name template gave this name in the other cluster, returns the name that it gives in this one. */
function nameHere(name: string, otherCluster: string, { nameTemplate = '', clusterName }: Policy): string {
  const literal = (text: string): string => text.replace(/\W/g, '\\$&');
  const anyService = (part: string): string => `(${literal(part).replace(/\\\{\w+\\\}/g, '.+')})`;
  const pattern = nameTemplate.split('{cluster}').map(anyService).join(literal(otherCluster));
  return new RegExp(`^${pattern}$`).exec(name)?.slice(1).join(clusterName) ?? name;
}
