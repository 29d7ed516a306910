/**
 * Tells a cluster from a copy of it. A copy of etcd has the same name, Services and records, but the servers that are the
 * balancers' targets belong to the original, and their kubelets never report to the copy.
 */

import type { Problem } from '../api/findings.ts';
import type { Balancer, NodeTarget, TargetHealth } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import type { ClusterNode } from '../api/node.ts';
import type { Policy } from '../api/policy.ts';
import { readyCondition, type Service } from '../api/service.ts';
import { allTargets, directTargets, healthyPorts, targetKey } from '../api/targets.ts';
import { nodesByKey } from '../nodes/node-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';

/** `checking` while a restart could explain what is seen, and `found` once it has lasted. Neither may write to Hetzner. */
export type SecondWriter = 'checking' | 'found' | undefined;

/** The targets of this cluster's Services, on servers that still run. */
interface OwnTargets {
  /** Their Nodes, those of the healthy targets first. If the kubelet of one reports here, this cluster is the writer. */
  readonly nodes: readonly ClusterNode[];
  /** The best state of any of them. `running` is a server that fails every check. */
  readonly best: 'healthy' | 'unknown' | 'running' | undefined;
}

export function ownTargetsOf({ owners, cloud, nodeIndex }: Snapshot): OwnTargets {
  const isRunning = (target: NodeTarget): boolean => {
    const server = target.type === 'server' ? cloud.serverIndex?.byServerId.get(target.server.id) : undefined;
    return server?.kind !== 'cloud' || server.details.status !== 'off';
  };
  const nodes = nodesByKey(nodeIndex);
  const targets = owners.balancers
    .filter((balancer) => owners.isOwn(balancer))
    .flatMap((balancer) => {
      const added = owners.recordOf(balancer)?.targets ?? [];
      const spec = owners.serviceWithUid(owners.holderUidOf(balancer))?.spec;
      const nodePorts = [spec?.healthCheckNodePort, ...(spec?.ports ?? []).map(({ nodePort }) => nodePort)];
      const checkingNodes = balancer.services.filter(({ health_check }) => nodePorts.includes(health_check.port));
      // The owner of an adopted balancer may have added the Nodes beside other servers. Only a Node answers on a NodePort.
      const isClusters = (target: NodeTarget): boolean =>
        labelsOf(balancer).origin !== 'adopted' ||
        added.includes(targetKey(target)) ||
        nodes.has(targetKey(target)) ||
        checkingNodes.some(({ listen_port }) => healthyPorts(target).includes(listen_port));
      return allTargets(balancer).filter((target) => isRunning(target) && isClusters(target));
    });
  const having = (wanted: TargetHealth['status']): NodeTarget[] =>
    targets.filter(({ health_status }) => health_status?.some(({ status }) => status === wanted));
  const best = (['healthy', 'unknown'] as const).find((status) => having(status).length > 0);
  return {
    nodes: [...new Set([...having('healthy'), ...targets].flatMap((target) => nodes.get(targetKey(target)) ?? []))],
    best: best ?? (targets.length > 0 ? 'running' : undefined),
  };
}

/** Whether a balancer that no Service here holds has healthy targets, and each is a server that is no Node here. */
export function servesOtherCluster(balancer: Balancer, { owners, nodeIndex }: Snapshot): boolean {
  if (!owners.isOwn(balancer) || owners.recordOf(balancer) || owners.serviceWithUid(owners.holderUidOf(balancer)))
    return false;
  const healthy = directTargets(balancer).filter((target) => healthyPorts(target).length > 0);
  const nodes = nodesByKey(nodeIndex);
  const isOthers = (target: NodeTarget): boolean => target.type === 'server' && !nodes.has(targetKey(target));
  return healthy.length > 0 && healthy.every(isOthers) && owners.guestsOf(balancer).length === 0;
}

/** Whether a leader has found another cluster. The conditions remember that for the next leader and for the commands. */
export function reportsSecondWriter(services: readonly Service[]): boolean {
  return services.some((service) => readyCondition(service)?.reason === 'SecondWriter');
}

export function explainSecondWriter({ clusterName = '' }: Policy): Problem {
  return {
    message: `The balancers of the cluster ${quote(clusterName)} forward to servers that are no running Nodes here, so this may be a copy, and it writes nothing to Hetzner.`,
    remedy:
      'Give a copy another --cluster-name. If this cluster replaces the other, power those servers off or remove them from the balancers.',
  };
}
