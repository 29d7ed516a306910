/** Interprets a Service with `targets: control-plane`, whose balancer forwards to the Kubernetes API servers. */

import type { Policy } from '../api/policy.ts';
import { type Service, type ServicePort, tcpPorts } from '../api/service.ts';
import type { ParsedAnnotations } from './parse.ts';

const API_PORT_NAME = /^(api|https|apiserver|api-.*)$/;
const DEFAULT_API_PORT = 6443;
/** Ports that are never taken for the API: RKE2's supervisor, Talos's apid and trustd, Konnectivity, etcd and SSH. */
const OTHER_HOST_PORTS: ReadonlySet<number | string> = new Set([9345, 50000, 50001, 8132, 2379, 2380, 22]);

type PortPair = Pick<ServicePort, 'port' | 'targetPort'>;

export function isControlPlane(parsed: ParsedAnnotations): boolean {
  return parsed.values.targets === 'control-plane';
}

/** The namespaces that may have a control-plane Service. They are few because the Service can publish any host port. */
export function controlPlaneNamespaces(policy: Policy): string[] {
  return policy.namespace === 'kube-system' ? [policy.namespace] : ['kube-system', policy.namespace];
}

/** Kubernetes fills an absent or zero targetPort with the port. */
export function targetOf(port: PortPair): number | string {
  return port.targetPort || port.port;
}

/** The TCP ports that lead to the API servers. */
export function apiPorts(service: Service): ServicePort[] {
  const ports = tcpPorts(service);
  const api =
    ports.find((port) => API_PORT_NAME.test(port.name ?? '')) ??
    ports.find((port) => targetOf(port) === DEFAULT_API_PORT) ??
    ports.find((port) => !OTHER_HOST_PORTS.has(targetOf(port)));
  return api ? ports.filter((port) => targetOf(port) === targetOf(api)) : [];
}

/**
 * Whether `service` keeps the API reachable, given the API ports that it had `before`. An update may change the listen
 * port or the target port, but not both at once.
 */
export function keepsApiListener(before: readonly PortPair[], service: Service): boolean {
  const listeners = new Set(before.map(({ port }) => port));
  const targets = new Set(before.map(targetOf));
  return (
    before.length === 0 || tcpPorts(service).some((port) => listeners.has(port.port) || targets.has(targetOf(port)))
  );
}
