/**
 * The one view of target health. For each port and target it has Hetzner's status, the pod, the Node, and how far that
 * status can be trusted yet. The condition, the choice of targets, their removal and every trial read it.
 */

import { detectionSeconds, silenceSeconds, whatIsChecked } from '../annotations/health-check.ts';
import { isControlPlane } from '../annotations/parse.ts';
import { namesNodes } from '../api/endpoints.ts';
import { type Balancer, type HealthCheck, type Listener, listenerOn, type TargetHealth } from '../api/hetzner.ts';
import { digest, guestPortsOf } from '../api/labels.ts';
import type { ClusterNode } from '../api/node.ts';
import { type ServicePort, tcpPorts } from '../api/service.ts';
import { describeTarget, distinctTargets, healthOn, isPrivateTarget, targetKey } from '../api/targets.ts';
import { isLocal } from '../desired/pods.ts';
import { nodesByKey } from '../nodes/node-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { type HealthTracker, type PodState, TRUSTED, type Trust } from './tracker.ts';

/** One target on one port. */
export interface TargetStatus extends TargetHealth, Trust {
  /** The target's key. */
  readonly key: string;
  /** The Node's name, or a description of a target that is no Node. */
  readonly name: string;
  readonly node: ClusterNode | undefined;
  readonly isNode: boolean;
  readonly isPrivate: boolean;
  readonly pod: PodState;
  /**
   * - `passed`: it is healthy, and the check has had its time.
   * - `idle`: it has no ready pod or its Node is not ready, so a failure says nothing about the balancer's settings.
   * - `failed`: it should pass, and fails or has long had no result.
   * - `pending`: it is too early to say.
   */
  readonly result: 'passed' | 'idle' | 'failed' | 'pending';
}

export interface PortStatus {
  /** The Service whose port this is. */
  readonly input: ParsedService;
  readonly port: ServicePort;
  readonly listener: Listener;
  readonly targets: readonly TargetStatus[];
}

/** How much longer than its check needs a target may stay without any result. After that it counts as failed. */
const NO_RESULT_SECONDS = 60;

/** Assesses each TCP port of the Service that has a listener. Without a tracker, every status is trusted as it is. */
export function assessHealth(input: ParsedService, balancer: Balancer, tracker?: HealthTracker): PortStatus[] {
  const { service, snapshot } = input;
  const nodes = nodesByKey(snapshot.nodeIndex);
  const endpoints = isControlPlane(input.parsed) ? undefined : snapshot.endpointsOf(service);
  const podBehind = (node: ClusterNode | undefined): PodState => {
    if (!endpoints || !node) return 'unknown';
    const reaches = (names: ReadonlySet<string>): boolean => (isLocal(input) ? names.has(node.name) : names.size > 0);
    if (reaches(endpoints.ready)) return 'ready';
    if (!namesNodes(endpoints)) return 'unknown';
    return reaches(endpoints.serving) ? 'serving' : 'none';
  };
  const distinct = distinctTargets(balancer);
  return tcpPorts(service).flatMap((port) => {
    const listener = listenerOn(balancer, port.port);
    if (!listener || belongsToOther(input, balancer, port.port)) return [];
    const [check, { timeout }] = [digest(whatIsChecked(listener)), listener.health_check];
    const trustedAfter = trustedAfterSeconds(listener.health_check);
    const overdueAfter = detectionSeconds(listener.health_check) + NO_RESULT_SECONDS;
    const targets = distinct.map((target): TargetStatus => {
      const key = targetKey(target);
      const [node, isPrivate, health] = [nodes.get(key), isPrivateTarget(target), healthOn(target, port.port)];
      const { status } = health;
      const pod = podBehind(node);
      const id = `${balancer.id} ${port.port} ${key} ${isPrivate ? balancer.private_net[0]?.ip : ''}`;
      const trust = tracker?.trust(id, [check, status, pod, node?.notReady === true, timeout], trustedAfter) ?? TRUSTED;
      // The kubelets may reach the API through a control plane's balancer, so a bad check makes its Nodes not ready.
      const isUp = !node?.notReady || isControlPlane(input.parsed);
      const shouldPass = isUp && (pod === 'ready' || pod === 'unknown' || endpoints?.hasNoSlice);
      const fails = status === 'unhealthy' ? trust.isSettled || !trust.isInherited : trust.age >= overdueAfter;
      let result: TargetStatus['result'] = fails && !trust.outdated ? 'failed' : 'pending';
      if (!shouldPass) result = 'idle';
      if (status === 'healthy' && trust.isSettled) result = 'passed';
      const name = node?.name ?? describeTarget(target);
      return { ...health, ...trust, key, name, node, isNode: node !== undefined, isPrivate, pod, result };
    });
    return { input, port, listener, targets };
  });
}

export function hasReadyPod({ input: { service, snapshot } }: PortStatus): boolean {
  return Boolean(snapshot.endpointsOf(service)?.ready.size);
}

/** The result of several targets together. One that has passed is enough. */
export function resultOf(targets: readonly TargetStatus[]): TargetStatus['result'] {
  const has = (wanted: TargetStatus['result']): boolean => targets.some(({ result }) => result === wanted);
  return (['passed', 'pending', 'failed'] as const).find(has) ?? 'idle';
}

/** The time after a change, in seconds, from which the API is sure to show its result. It may lag behind the balancer. */
export function trustedAfterSeconds(check: HealthCheck): number {
  return silenceSeconds(check) + 5;
}

/** On a shared balancer, a Service can name a port whose listener is another Service's. */
function belongsToOther({ service, snapshot, uid }: ParsedService, balancer: Balancer, port: number): boolean {
  const guestUid = guestPortsOf(balancer).find((each) => each.port === port)?.serviceUid;
  return guestUid === undefined ? snapshot.owners.bindingOf(service).shared !== undefined : guestUid !== uid;
}
