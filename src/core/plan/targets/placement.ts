import { namesNodes } from '../../api/endpoints.ts';
import type { NodeTarget } from '../../api/hetzner.ts';
import type { ClusterNode } from '../../api/node.ts';
import { tcpPorts } from '../../api/service.ts';
import { allTargets, healthyPorts, targetKey } from '../../api/targets.ts';
import { hasGracefulTargets, isLocal, localGuestEndpoints, removesTerminating } from '../../desired/pods.ts';
import { hasReadyPod, type TargetStatus } from '../../health/assess.ts';
import type { LeftOutReason } from '../../nodes/left-out.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import type { PlanBuilder } from '../builder/builder.ts';

/** What the state of an eligible Node, and the pods on it, mean for its being a target right now. */
export interface Placement {
  /** Whether the Node could answer the holder's traffic. */
  canServe(node: ClusterNode): boolean;
  /** Whether the Node is among the first to be chosen when the balancer's type has no room for all. */
  hasPod(node: ClusterNode): boolean;
  /** Whether the Node's target may be removed to make room for a Node that has a pod. */
  givesWay(node: ClusterNode): boolean;
  /** Why the Node is not added yet. Hetzner may send traffic to a new target before it has checked that target. */
  reasonToWait(node: ClusterNode): LeftOutReason | undefined;
  /** Whether the Node's target must be removed because it passes its check although its pods are going or gone. */
  mustLeave(node: ClusterNode, keys: readonly string[]): boolean;
}

const NO_NODES: ReadonlySet<string> = new Set();

/** `podNodes` are the Nodes that are preferred under `Cluster`, if any are. */
export function placementOf(holder: ParsedService, builder: PlanBuilder, podNodes = NO_NODES): Placement {
  const { live, ports: health } = builder;
  const { service, snapshot } = holder;
  const isGraceful = hasGracefulTargets(holder);
  const endpoints = isLocal(holder) ? snapshot.endpointsOf(service) : undefined;
  const own = namesNodes(endpoints) ? endpoints : undefined;
  const guests = localGuestEndpoints(holder);
  const ports = tcpPorts(service).map(({ port }) => port);
  const passes = (target: NodeTarget): boolean => healthyPorts(target).some((port) => ports.includes(port));
  const targets = allTargets(live);
  // Hetzner may start the checks afresh when a listener is updated. That is no reason to add Nodes that cannot answer.
  const isRechecked = ({ status, pod }: TargetStatus): boolean => status === 'unknown' && pod === 'ready';
  const isServing = targets.some(passes);
  const mayServe = isServing || health.some((port) => port.targets.some(isRechecked));
  if (!own && guests.length === 0) return placementUnderCluster(isGraceful, isServing, podNodes);

  const { ready, serving } = own ?? { ready: NO_NODES, serving: NO_NODES };
  // The controller limits how often this set changes, so pods that keep moving cannot spend the request budget.
  const settled = (own && snapshot.endpointNodes(service)) ?? ready;
  const guestsServing = new Set(guests.flatMap((guest) => [...guest.serving]));
  const guestsReady = new Set(guests.flatMap((guest) => [...guest.ready]));
  const hasPod = (node: ClusterNode): boolean => settled.has(node.name) || guestsServing.has(node.name);
  const hasPodsOnNodes = ready.size > 0;
  const followsPods = hasPodsOnNodes && removesTerminating(holder);
  const passing = new Set(followsPods ? targets.filter(passes).map(targetKey) : []);
  const missesPods = health.some((port) => hasReadyPod(port) && port.targets.every(({ pod }) => pod === 'none'));

  return {
    canServe: (node) => !node.notReady && (!own || hasPod(node)),
    hasPod,
    // Without `graceful`, a balancer that serves every port stays as it is.
    givesWay: (node) => (isGraceful || !isServing || missesPods) && !hasPod(node) && !serving.has(node.name),
    reasonToWait(node) {
      // A balancer that serves nothing has no request to lose. It gets every Node, so that its health check can follow
      // the pods even while hcloud-warden is down.
      if (!isGraceful || (!mayServe && !followsPods)) return undefined;
      const hasReadyPod = ready.has(node.name) || guestsReady.has(node.name);
      if (hasPodsOnNodes) return hasReadyPod ? undefined : { code: 'no-endpoint' };
      // A stopping pod keeps a drained Node among the targets, but does not bring it back.
      if (guestsServing.has(node.name) && !hasReadyPod && snapshot.nodeIndex.departing.includes(node))
        return { code: 'no-endpoint' };
      return node.notReady ? { code: 'not-ready' } : undefined;
    },
    mustLeave: (node, keys) =>
      followsPods && !hasPod(node) && (serving.has(node.name) || keys.some((key) => passing.has(key))),
  };
}

/** Gives the placement when every Node can serve, or when no pod's Node is known, which is so in every review. */
function placementUnderCluster(isGraceful: boolean, isServing: boolean, podNodes: ReadonlySet<string>): Placement {
  return {
    canServe: (node) => !node.notReady,
    hasPod: (node) => podNodes.has(node.name),
    givesWay: (node) => (isGraceful || !isServing) && !podNodes.has(node.name),
    reasonToWait: (node) => (isGraceful && isServing && node.notReady ? { code: 'not-ready' } : undefined),
    mustLeave: () => false,
  };
}
