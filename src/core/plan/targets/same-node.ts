/**
 * Under `Cluster`, every Node forwards to the pods of a dead Node until Kubernetes notices, which takes about 50 s. With
 * `trafficDistribution: PreferSameNode`, only a Node that has no pod does. So those Nodes are left out of the targets,
 * and the health check alone ends the loss.
 */

import { hasGracefulCheck, KUBE_PROXY_HEALTH_PORT } from '../../annotations/health-check.ts';
import { namesNodes } from '../../api/endpoints.ts';
import { type Balancer, type Listener, listenerOn } from '../../api/hetzner.ts';
import { type ClusterNode, hasPrivateNodeIp } from '../../api/node.ts';
import { SAME_NODE } from '../../api/service.ts';
import { distinctTargets, targetKey } from '../../api/targets.ts';
import { guestsOf, hasOwnDistribution, prefersSameNode } from '../../desired/pods.ts';
import { nodesByKey, type TargetCandidate } from '../../nodes/node-index.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { StepOf } from '../steps/step.ts';
import type { Traffic } from './traffic.ts';

const ZONE_LABEL = 'topology.kubernetes.io/zone';
/** No pod may get more than this many times its even share of the requests. */
const MOST_LOAD = 2;
/** With two targets, neither a dead Node nor a pod that moves needs hcloud-warden. */
const FEWEST_TARGETS = 2;

/** The Nodes with pods, unless Kubernetes has shown that it does not keep traffic on them. */
export function podNodesOf(holder: ParsedService, builder: PlanBuilder): ReadonlySet<string> | undefined {
  const { service, snapshot } = holder;
  const endpoints = mayPreferSameNode(holder) ? snapshot.endpointsOf(service) : undefined;
  // The targets of a shared balancer serve the pods of several Services, so they follow none.
  if (!endpoints || guestsOf(holder).length > 0) return undefined;
  const mayGetHints = service.spec.trafficDistribution
    ? endpoints.ready.size === 0 || builder.history.awaitsHints
    : endpoints.ready.size > 0 && !builder.rejectionOf({ kind: 'set-traffic-distribution', value: SAME_NODE });
  return endpoints.hasNodeHints || mayGetHints ? snapshot.endpointNodes(service) : undefined;
}

/** The candidates that have no pod and are not needed. Under `Cluster` any Node forwards, so none need be added back. */
export function spareNodes(
  holder: ParsedService,
  candidates: readonly TargetCandidate[],
  podNodes: ReadonlySet<string>,
  traffic: Traffic,
): TargetCandidate[] {
  const targets = candidates.filter(({ keys }) => keys.some((key) => traffic.has(key)));
  const withoutPod = candidates.filter(({ node }) => !podNodes.has(node.name));
  const { ready, stopping, hasNodeHints } = holder.snapshot.endpointsOf(holder.service) ?? {};
  const proven = targets
    .filter(
      ({ node, keys }) => podNodes.has(node.name) && ready?.has(node.name) && keys.some((key) => traffic.isProven(key)),
    )
    .map(({ node }) => node);
  // Without hints nothing is gained, unless it is these Nodes that would overload a pod.
  const targetNodes = targets.map(({ node }) => node);
  const gains = hasNodeHints || !isEven(holder, targetNodes);
  if (gains && proven.length >= FEWEST_TARGETS && isEven(holder, proven))
    // Hetzner may cut the connections of a target that is removed, so a pod gets its time to finish them.
    return withoutPod.filter((one) => !(targets.includes(one) && stopping?.includes(one.node.name)));
  const outside = withoutPod.filter((candidate) => !targets.includes(candidate));
  const usable = outside.filter(({ node, targetOrReason }) => !node.notReady && 'target' in targetOrReason);
  // A target that fails while its Node is ready may have just died, and a Node with no pod would forward to its pods. But
  // if all fail, any Node may be the one that works.
  const isDown = targets.every(({ keys }) => ready?.size && keys.some((key) => traffic.fails(key)));
  const lacking = Math.max(0, FEWEST_TARGETS - targetNodes.filter(({ notReady }) => !notReady).length);
  const needed = new Set(isDown ? usable : usable.slice(0, lacking));
  return outside.filter((candidate) => !needed.has(candidate));
}

/**
 * Sets or removes `spec.trafficDistribution`, unless someone else has stated it. `balancer` is undefined if hcloud-warden
 * no longer runs it. Admission cannot fill the field in, since an older API server would then refuse the Service, and
 * since it must go while it would overload a pod.
 */
export function distributionSteps(
  input: ParsedService,
  balancer: Balancer | undefined,
): StepOf<'set-traffic-distribution'>[] {
  const { service, snapshot } = input;
  const isSet = service.spec.trafficDistribution !== undefined;
  const isAllowed = balancer !== undefined && mayPreferSameNode(input);
  if (isSet ? !hasOwnDistribution(service) : !isAllowed) return [];
  const endpoints = snapshot.endpointsOf(service);
  // With no hints, the field overloads no pod.
  if (isAllowed && !(isSet ? endpoints?.hasNodeHints : endpoints?.ready.size)) return [];
  const isWanted = isAllowed && isEven(input, nodesOf(input, balancer));
  return isWanted === isSet ? [] : [{ kind: 'set-traffic-distribution', value: isWanted ? SAME_NODE : null }];
}

/**
 * Before Kubernetes 1.34 a check of the NodePort is forwarded to dead pods too, and can fail on every healthy Node at once.
 * So a new listener checks kube-proxy's own port, if no Hetzner firewall can ever close that and the NodePort answers on
 * the same address. Once it fails on every target, or one of those conditions ends, the NodePort is checked for good.
 */
export function withUnforwardedCheck({ live, ports }: PlanBuilder, input: ParsedService, listener: Listener): Listener {
  const values = input.parsed.forPort(listener.listen_port);
  if (!prefersSameNode(input) || !hasGracefulCheck(values) || !values['use-private-ip']) return listener;
  const checked = listenerOn(live, listener.listen_port)?.health_check.port ?? KUBE_PROXY_HEALTH_PORT;
  if (checked !== KUBE_PROXY_HEALTH_PORT) return listener;
  const { nodes } = input.snapshot.nodeIndex;
  const targets = ports.find(({ port }) => port.port === listener.listen_port)?.targets ?? [];
  if (nodes.length < 2 || !nodes.some(({ lacksSameNode }) => lacksSameNode === 'old-kube-proxy')) return listener;
  const isSafe = nodes.every((node) => node.lacksSameNode !== 'other' && hasPrivateNodeIp(node) !== false);
  const isClosed = targets.length > 0 && targets.every(({ status }) => status === 'unhealthy');
  if (!isSafe || isClosed) return listener;
  return { ...listener, health_check: { ...listener.health_check, port: checked } };
}

function mayPreferSameNode(input: ParsedService): boolean {
  const { service, snapshot } = input;
  return (
    prefersSameNode(input) &&
    (service.spec.trafficDistribution ?? SAME_NODE) === SAME_NODE &&
    namesNodes(snapshot.endpointsOf(service)) &&
    !snapshot.nodeIndex.lacksSameNode
  );
}

function nodesOf({ snapshot }: ParsedService, balancer: Balancer): ClusterNode[] {
  return distinctTargets(balancer).flatMap((target) => nodesByKey(snapshot.nodeIndex).get(targetKey(target)) ?? []);
}

/** Each target gets an equal share of the requests. One with no pod forwards its share, within its zone if it can. */
function isEven({ service, snapshot }: ParsedService, targets: readonly ClusterNode[]): boolean {
  const { pods = [] } = snapshot.endpointsOf(service) ?? {};
  const counts = new Map<string, number>();
  for (const name of pods) counts.set(name, (counts.get(name) ?? 0) + 1);
  const podsOn = (nodes: readonly ClusterNode[]): number =>
    nodes.reduce((sum, { name }) => sum + (counts.get(name) ?? 0), 0);
  const spare = targets.filter(({ name }) => !counts.has(name));
  return targets.every((node) => {
    if (!counts.has(node.name)) return true;
    const zone = node.labels[ZONE_LABEL];
    const isNear = ({ labels }: ClusterNode): boolean => zone !== undefined && labels[ZONE_LABEL] === zone;
    const near = spare.filter(isNear).length;
    const forwarded = (near && near / podsOn(targets.filter(isNear))) + (spare.length - near) / pods.length;
    return (1 / podsOn([node]) + forwarded) * pods.length <= MOST_LOAD * targets.length;
  });
}
