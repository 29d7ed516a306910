/** Hetzner's health check results for a Service's listeners, beside what Kubernetes knows about each target. */

import { isControlPlane } from '../annotations/control-plane.ts';
import type { Balancer, HealthCheck, Listener, TargetHealth } from '../api/hetzner.ts';
import { guestPortsOf } from '../api/labels.ts';
import { type ServicePort, tcpPorts } from '../api/service.ts';
import { describeTarget, distinctTargets, isPrivateTarget, targetKey } from '../api/targets.ts';
import { isLocal } from '../desired/pods.ts';
import { keepLast } from '../keep-last.ts';
import type { NodeIndex } from '../nodes/node-index.ts';
import { healthOn } from '../plan/target-health.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';

/** The result of one listener's health check on one target. */
export interface Verdict extends TargetHealth {
  /** Identifies the listener, the target and the route to it. */
  readonly id: string;
  /** The target's key. */
  readonly key: string;
  /** The Node's name, or a description of a target that is no Node. */
  readonly target: string;
  readonly isNode: boolean;
  readonly isPrivate: boolean;
  /**
   * The best pod that traffic through this target can reach. A `serving` pod is terminating and still answers. It is
   * `unknown` while the endpoints are, and for the control plane, which has no pods.
   */
  readonly pod: 'ready' | 'serving' | 'none' | 'unknown';
}

export interface PortVerdicts {
  readonly port: ServicePort;
  readonly listener: Listener;
  readonly verdicts: readonly Verdict[];
}

/** How long Hetzner's API is given to show a verdict that the balancer has reached. */
const REPORT_LAG_SECONDS = 5;

/** The Nodes' names, by the keys of their targets. */
const nodeNamesIn = keepLast(
  ({ resolved }: NodeIndex) => new Map(resolved.flatMap(({ node, keys }) => keys.map((key) => [key, node.name]))),
);

/** Returns the verdicts for each TCP port of the Service that has a listener, with one verdict for each server. */
export function verdictsOf(input: ParsedService, balancer: Balancer): PortVerdicts[] {
  const { service, snapshot } = input;
  const nodeNames = nodeNamesIn(snapshot.nodeIndex);
  const podBehind = podLookup(input);
  const targets = distinctTargets(balancer);
  const privateAddress = balancer.private_net[0]?.ip;
  return tcpPorts(service).flatMap((port) => {
    const listener = balancer.services.find(({ listen_port }) => listen_port === port.port);
    if (!listener || belongsToOther(input, balancer, port.port)) return [];
    const verdicts = targets.map((target): Verdict => {
      const node = nodeNames.get(targetKey(target));
      return {
        ...healthOn(target, port.port),
        id: `${balancer.id} ${port.port} ${describeTarget(target)} ${isPrivateTarget(target) ? privateAddress : ''}`,
        key: targetKey(target),
        target: node ?? describeTarget(target),
        isNode: node !== undefined,
        isPrivate: isPrivateTarget(target),
        pod: podBehind(node),
      };
    });
    return { port, listener, verdicts };
  });
}

/** The settings of a listener that decide whether a target passes its check, as text that can be compared. */
export function whatIsChecked({ proxyprotocol, health_check: { protocol, port, http } }: Listener): string {
  const request = protocol !== 'tcp' && [http?.domain || null, http?.path, http?.status_codes, http?.tls];
  return JSON.stringify([proxyprotocol, port, request, http?.response || null]);
}

/** The longest time, in seconds, that the check takes to change its verdict on a target that answers or refuses it. */
export function verdictSeconds({ interval, timeout, retries }: HealthCheck): number {
  return interval * retries + timeout;
}

/** The longest time, in seconds, for which a silent target stays healthy. An interval may begin only after a timeout. */
export function timeOutSeconds({ interval, timeout, retries }: HealthCheck): number {
  return (interval + timeout) * retries;
}

/** The time after a change, in seconds, from which the verdicts that the API reports are sure to reflect that change. */
export function trustedAfterSeconds(check: HealthCheck): number {
  return timeOutSeconds(check) + REPORT_LAG_SECONDS;
}

function podLookup(input: ParsedService): (node: string | undefined) => Verdict['pod'] {
  const endpoints = isControlPlane(input.parsed) ? undefined : input.snapshot.endpointsOf(input.service);
  if (!endpoints) return () => 'unknown';
  return (node) => {
    if (node === undefined) return 'unknown';
    const reaches = (nodes: ReadonlySet<string>): boolean => (isLocal(input) ? nodes.has(node) : nodes.size > 0);
    if (reaches(endpoints.ready)) return 'ready';
    return reaches(endpoints.serving) ? 'serving' : 'none';
  };
}

/** On a shared balancer, a Service can name a port whose listener is another Service's. */
function belongsToOther({ service, snapshot, uid }: ParsedService, balancer: Balancer, port: number): boolean {
  const guestUid = guestPortsOf(balancer).find((each) => each.port === port)?.serviceUid;
  return guestUid === undefined ? snapshot.owners.bindingOf(service).shared !== undefined : guestUid !== uid;
}
