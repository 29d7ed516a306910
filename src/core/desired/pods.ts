/** How the places of a balancer's pods bear on its targets. */

import { nodeHealthPortOf } from '../annotations/health-check.ts';
import { annotationText, isControlPlane } from '../annotations/parse.ts';
import { type Endpoints, namesNodes } from '../api/endpoints.ts';
import { PRODUCT } from '../api/names.ts';
import { type ClusterNode, isLeaving } from '../api/node.ts';
import { hasLocalPolicy, type Service, tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';

export type AnnotatedService = Pick<ParsedService, 'service' | 'parsed'>;

/** Whether the Service's traffic is answered only by the Nodes that have its pods. The control plane has no pods. */
export function isLocal({ service, parsed }: AnnotatedService): boolean {
  return hasLocalPolicy(service) && !isControlPlane(parsed);
}

/** Whether `hcloud-warden/graceful` chooses the targets. The API servers answer whether or not their Nodes are cordoned. */
export function hasGracefulTargets({ parsed }: AnnotatedService): boolean {
  return parsed.values.graceful === true && !isControlPlane(parsed);
}

/**
 * Whether a Node must leave the targets as soon as its last pod begins to terminate. That is so when a port is not
 * checked on `healthCheckNodePort`, because any other check passes until the pod is gone and requests are being lost.
 */
export function removesTerminating(input: AnnotatedService): boolean {
  const { service, parsed } = input;
  const checksNode = (port: number): boolean => {
    const values = parsed.forPort(port);
    const checked = values['health-check-port'] ?? nodeHealthPortOf(service, values);
    return checked !== undefined && checked === service.spec.healthCheckNodePort;
  };
  return hasGracefulTargets(input) && isLocal(input) && !tcpPorts(service).every(({ port }) => checksNode(port));
}

/** Whether the Service asks that each Node keep its traffic for its own pods. Stated targets win over that default. */
export function prefersSameNode(input: AnnotatedService): boolean {
  const { 'prefer-same-node': isOn, targets } = input.parsed.values;
  return isOn === true && targets !== 'nodes' && hasGracefulTargets(input) && !hasLocalPolicy(input.service);
}

/** Whether hcloud-warden has set `spec.trafficDistribution`, and nobody has stated it since. */
export function hasOwnDistribution(service: Service): boolean {
  const isStated = service.metadata.managedFields?.some(({ manager }) => manager !== PRODUCT);
  const recorded = annotationText(service, 'traffic-distribution');
  return !isStated && recorded !== undefined && recorded === service.spec.trafficDistribution;
}

/** Whether the Service's targets depend on its EndpointSlices. */
export function dependsOnEndpoints(input: AnnotatedService): boolean {
  const isGracefulAndLocal = hasGracefulTargets(input) && isLocal(input);
  return input.parsed.values.targets === 'endpoints' || isGracefulAndLocal || prefersSameNode(input);
}

/** The endpoints of each guest under `Local`. The holder's targets must cover those Nodes too. */
export function localGuestEndpoints(holder: ParsedService): Endpoints[] {
  return guestsOf(holder)
    .filter(hasLocalPolicy)
    .flatMap((guest) => holder.snapshot.endpointsOf(guest) ?? [])
    .filter(namesNodes);
}

export function guestsOf({ service, snapshot: { owners } }: ParsedService): readonly Service[] {
  const balancer = owners.bindingOf(service).held;
  return balancer ? owners.activeGuestsOf(balancer) : [];
}

/**
 * The names of the cordoned, tainted and deleted Nodes that stay targets of a graceful Service all the same.
 *
 * Under `Local`, a Node that is scaled down or deleted stays while it serves, since its pods are evicted first and the
 * check then drains it gently. A cordoned Node may be powered off with a DaemonSet's pod still on it, so it goes, unless
 * that would leave less than half of the Nodes with pods. A cordoned Node with no pod gets no traffic, and can stay, unless
 * a guest is under `Cluster`.
 */
export function stayingNodes(input: ParsedService): string[] {
  const { service, snapshot } = input;
  const { departing } = snapshot.nodeIndex;
  if (departing.length === 0) return [];
  const followsPods = (each: Service): boolean => hasLocalPolicy(each) && namesNodes(snapshot.endpointsOf(each));
  const own = followsPods(service) ? snapshot.endpointsOf(service) : undefined;
  if (followsPods(service) && !own) return departing.map(({ name }) => name);
  const all = [...(own ? [own] : []), ...localGuestEndpoints(input)];
  const hasFewOthers = ({ ready }: Endpoints): boolean =>
    2 * departing.filter(({ name }) => ready.has(name)).length > ready.size;
  const needed = new Set(all.filter(hasFewOthers));
  const isAllLocal = [service, ...guestsOf(input)].every(followsPods);
  const stays = (node: ClusterNode): boolean => {
    const served = all.filter(({ serving }) => serving.has(node.name));
    if (isLeaving(node)) return served.length > 0;
    if (served.length === 0) return isAllLocal;
    return served.some((endpoints) => needed.has(endpoints) || !endpoints.ready.has(node.name));
  };
  return departing.filter(stays).map(({ name }) => name);
}
