/** Interprets a Service with `targets: control-plane`, whose balancer forwards to the Kubernetes API servers. */

import type { Policy } from '../api/policy.ts';
import { type Service, type ServicePort, tcpPorts } from '../api/service.ts';

const API_PORT_NAME = /^(api|https|apiserver|api-.*)$/;
const DEFAULT_API_PORT = 6443;
/** Ports that are never taken for the API: RKE2's supervisor, Talos's apid and trustd, Konnectivity, etcd and SSH. */
const OTHER_HOST_PORTS: ReadonlySet<number | string> = new Set([9345, 50000, 50001, 8132, 2379, 2380, 22]);

/** The namespaces that may have a control-plane Service. They are few because the Service can publish any host port. */
export function controlPlaneNamespaces(policy: Policy): string[] {
  return policy.namespace === 'kube-system' ? [policy.namespace] : ['kube-system', policy.namespace];
}

/** Kubernetes fills an absent or zero targetPort with the port. */
export function targetOf(port: ServicePort): number | string {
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
