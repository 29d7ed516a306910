/** Finds the cause of failing health checks that the evidence supports, and what Hetzner has done to a balancer. */

import { apiPorts } from '../annotations/control-plane.ts';
import { KUBE_PROXY_HEALTH_PORT } from '../annotations/health-check.ts';
import { isControlPlane } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { namesNodes } from '../api/endpoints.ts';
import type { Problem } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { hasPrivateNodeIp } from '../api/node.ts';
import type { HealthReason } from '../api/reasons.ts';
import { tcpPorts } from '../api/service.ts';
import { isLocal } from '../desired/pods.ts';
import { groupBy } from '../group-by.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { podProtocols } from '../validation/pod-protocol.ts';
import type { PortStatus, TargetStatus } from './assess.ts';

/** Why targets fail a health check. */
export interface HealthFault extends Problem {
  readonly reason: HealthReason;
}

/** Targets that fail one listener's check in the same way. */
interface Evidence extends PortStatus {
  readonly balancer: Balancer;
  readonly failing: readonly [TargetStatus, ...TargetStatus[]];
  /** The names of the failing targets, for a message. */
  readonly names: string;
}

export const NO_TARGETS: HealthFault = {
  reason: 'NoTargets',
  message: 'The balancer has no target.',
  remedy: 'hcloud-warden doctor says why each Node is left out.',
};

export const NO_READY_PODS: HealthFault = {
  reason: 'NoReadyPods',
  message: 'The Service has no ready pod.',
  remedy: "Check that the Service's selector matches running pods, and that they pass their readiness probes.",
};

/** With one Node in the cluster there is nothing to mend. */
export function drainRisk({ service, snapshot }: ParsedService): Problem | undefined {
  const endpoints = snapshot.endpointsOf(service);
  if (endpoints?.ready.size !== 1 || !namesNodes(endpoints) || snapshot.nodeIndex.nodes.length < 2) return undefined;
  return {
    message: 'All ready pods are on one Node, so a drain or a failure of that Node drops requests.',
    remedy: 'Run two or more, with a topologySpreadConstraint on kubernetes.io/hostname and a PodDisruptionBudget.',
  };
}

export function podsElsewhere(nodes: ReadonlySet<string>): HealthFault {
  return {
    reason: 'PodsNotOnTargets',
    message: `Under externalTrafficPolicy: Local a Node serves only its own pods, and the ready pods are on Nodes that are not targets: ${listSome([...nodes].sort(), 3)}.`,
    remedy: 'Run the pods on Nodes that are targets, make their Nodes eligible, or set externalTrafficPolicy: Cluster.',
  };
}

/** Returns one fault for each way in which the targets fail, with the most common first. */
export function faultsOf(balancer: Balancer, port: PortStatus, failing: readonly TargetStatus[]): HealthFault[] {
  const groups = groupBy(failing, ({ isNode, isPrivate, detail, http_status_code: code }) =>
    isNode ? `${isPrivate} ${detail} ${code}` : '',
  );
  return [...groups.values()]
    .sort((a, b) => Number(b[0].isNode) - Number(a[0].isNode) || b.length - a.length)
    .map((group) => {
      const names = listSome(group.map(({ name }) => name).sort(), 3);
      return faultOf({ ...port, balancer, failing: group, names });
    });
}

/** The rules are in the order of how much their evidence proves. */
function faultOf(evidence: Evidence): HealthFault {
  return (
    notANode(evidence) ??
    wrongAnswer(evidence) ??
    wrongPort(evidence) ??
    noPods(evidence) ??
    endpointsWithoutNode(evidence) ??
    kubeProxyFails(evidence) ??
    privateAddressInStatus(evidence) ??
    timeout(evidence) ??
    tlsMismatch(evidence) ??
    otherAddress(evidence) ??
    noAnswer(evidence)
  );
}

function notANode({ failing: [{ isNode }], names }: Evidence): HealthFault | undefined {
  if (isNode) return undefined;
  return {
    reason: 'TargetsFailing',
    message: `The health check fails on targets that are not Nodes of this cluster: ${names}.`,
    remedy: 'Remove them from the balancer, unless another of its listeners needs them.',
  };
}

export function lacksReadyPod({ pod }: TargetStatus): boolean {
  return pod === 'none' || pod === 'serving';
}

function isHealthy({ status }: TargetStatus): boolean {
  return status === 'healthy';
}

function asksKubeProxy({ input, listener: { health_check: check } }: Evidence): boolean {
  return check.port === input.service.spec.healthCheckNodePort || check.port === KUBE_PROXY_HEALTH_PORT;
}

/** Something answers in HTTP, so the pods are there and the network is open. */
function wrongAnswer(evidence: Evidence): HealthFault | undefined {
  const { listener, failing, names } = evidence;
  const { port, http } = listener.health_check;
  const [{ detail, http_status_code: code }] = failing;
  const request = `The health check asks port ${port} for ${quote(http?.path ?? '/')}`;
  if (detail === 'unexpected_http_content') {
    return {
      reason: 'UnexpectedResponse',
      message: `${request}, and the answer from ${names} lacks the text ${quote(http?.response ?? '')}.`,
      remedy: "Serve that text, or clear the check's response on the balancer.",
    };
  }
  if (detail !== 'unexpected_http_status' || (code === 503 && asksKubeProxy(evidence))) return undefined;
  const accepted = http?.status_codes.length ? http.status_codes.join(', ') : '2??, 3??';
  const message = `${request} and accepts the status ${accepted}, but gets ${code ?? 'another'} from ${names}.`;
  if (code === 400 && listener.proxyprotocol && asksKubeProxy(evidence)) {
    const remedy = `kube-proxy does not understand the PROXY header. Remove ${keyOf('health-check-port')}.`;
    return { reason: 'WrongCheckPort', message, remedy };
  }
  if (code === 400 && !http?.tls && speaksTls(evidence)) return { reason: 'TLSMismatch', message, remedy: USE_TLS };
  const remedy = `Set ${keyOf('health-check-http-path')} (and ${keyOf('health-check-http-domain')}, if the pods route by host) to a page that works, or add the status to ${keyOf('http-status-codes')}.`;
  return { reason: 'UnexpectedResponse', message, remedy };
}

function wrongPort(evidence: Evidence): HealthFault | undefined {
  const { input, listener, failing, targets } = evidence;
  const { port } = listener.health_check;
  const ports = input.service.spec.ports ?? [];
  const isServed = port === listener.destination_port || ports.some(({ nodePort }) => nodePort === port);
  if (isServed || asksKubeProxy(evidence) || targets.some(isHealthy)) return undefined;
  const [{ detail }] = failing;
  const isPodPort = !isControlPlane(input.parsed) && ports.some((one) => one.port === port || one.targetPort === port);
  const isRefused = detail === 'layer4_no_connection' && !listener.health_check.http?.tls;
  if (!isRefused && !(isPodPort && detail !== 'layer7_timeout')) return undefined;
  const what = isPodPort ? 'which is a port of the Service or its pods' : 'where nothing answers';
  const also = noPods(evidence) ? ' The Service has no ready pod either.' : '';
  return {
    reason: 'WrongCheckPort',
    message: `The health check goes to port ${port} of the Nodes, ${what}, while traffic goes to port ${listener.destination_port}.${also}`,
    remedy: `Remove ${keyOf('health-check-port')}, or set it to a port that is open on the Nodes.`,
  };
}

function noPods({ failing }: Evidence): HealthFault | undefined {
  return failing.every(lacksReadyPod) ? NO_READY_PODS : undefined;
}

function endpointsWithoutNode({ input, listener, failing, targets }: Evidence): HealthFault | undefined {
  const { service, snapshot } = input;
  if (namesNodes(snapshot.endpointsOf(service)) || !isLocal(input) || targets.some(isHealthy)) return undefined;
  const message = `The Service's ready endpoints name no Node, so under externalTrafficPolicy: Local no Node may count them as its own, and the health check of port ${listener.health_check.port} fails.`;
  const remedy =
    failing[0].detail === 'unexpected_http_status'
      ? `For Cilium's Gateway or Ingress, set ${keyOf('health-check-protocol')}: "tcp". Otherwise give the endpoints a nodeName, or set externalTrafficPolicy: Cluster.`
      : 'Give the endpoints a nodeName, or set externalTrafficPolicy: Cluster. Check also that no firewall closes that port.';
  return { reason: 'TargetsFailing', message, remedy };
}

function kubeProxyFails({ failing: [{ detail }], listener, names }: Evidence): HealthFault | undefined {
  if (detail !== 'unexpected_http_status') return undefined;
  return {
    reason: 'TargetsFailing',
    message: `On ${names}, kube-proxy answers the health check of port ${listener.health_check.port} with 503: it has fallen behind, sees no ready pod, or its Node is being removed.`,
    remedy: "Read kube-proxy's log there.",
  };
}

function privateAddressInStatus({ input, balancer, failing, targets }: Evidence): HealthFault | undefined {
  const [{ isPrivate, detail }] = failing;
  const published = input.service.status?.loadBalancer?.ingress?.find(
    ({ ip, ipMode }) => ipMode !== 'Proxy' && balancer.private_net.some((network) => network.ip === ip),
  );
  const passesElsewhere = targets.some((other) => other.isPrivate && other.status === 'healthy');
  if (!published || !isPrivate || passesElsewhere || !detail?.startsWith('layer4_')) return undefined;
  return {
    reason: 'PrivateAddressInStatus',
    message: `No private target can be reached, and the Service's status has the balancer's private address ${published.ip}. kube-proxy in IPVS mode binds that address on every Node, so no answer gets back to the balancer.`,
    remedy: `Set ${keyOf('disable-private-ingress')}: "true". In another mode, check the Nodes' own firewalls and private interfaces.`,
  };
}

function timeout({ listener, failing, targets, names }: Evidence): HealthFault | undefined {
  const [{ detail, isPrivate }] = failing;
  if (detail !== 'layer4_timeout') return undefined;
  const { port } = listener.health_check;
  const message = `Connections to port ${port} time out on ${names}`;
  if (targets.some((other) => other.status === 'healthy' && other.isPrivate === isPrivate)) {
    return {
      reason: 'CheckTimesOut',
      message: `${message}, while other targets answer.`,
      remedy: 'Check that those servers are running and reachable, and that their firewalls match those of the others.',
    };
  }
  const remedy = isPrivate
    ? `Hetzner's firewalls do not filter private networks, so check that the Nodes' private interfaces are up, and that their own firewall lets the balancer reach port ${port}.`
    : `Let the balancer reach port ${port} through the firewall of the Nodes, or set ${keyOf('use-private-ip')}: "true".`;
  return { reason: 'CheckTimesOut', message: `${message}.`, remedy };
}

const USE_TLS = `If the port speaks TLS, set ${keyOf('health-check-protocol')} to https or tcp. With HCCM, only tcp works.`;

function speaksTls({ input, port, listener }: Evidence): boolean {
  const protocol = podProtocols(tcpPorts(input.service)).get(port.port);
  return listener.health_check.port === listener.destination_port && protocol === 'tls';
}

/** Hetzner has no detail for a failed handshake, so the evidence is a check that fails although its targets should serve. */
function tlsMismatch(evidence: Evidence): HealthFault | undefined {
  const { input, listener, targets, failing, names } = evidence;
  const { port, http } = listener.health_check;
  if (!http || targets.some(isHealthy)) return undefined;
  // The API servers always speak TLS, whatever their port.
  if (http.tls && isControlPlane(input.parsed) && apiPorts(input.service).includes(evidence.port)) return undefined;
  const [{ detail }] = failing;
  // Any other detail may also be a closed port or a slow pod, so the port's name or number must point the same way.
  if (detail !== 'unspecified' && http.tls === speaksTls(evidence)) return undefined;
  if (http.tls) {
    return {
      reason: 'TLSMismatch',
      message: `The health check speaks TLS to port ${port}, and gets no answer in TLS from ${names}.`,
      remedy: `If the port speaks plain HTTP, set ${keyOf('health-check-protocol')} to http or tcp, and remove ${keyOf('health-check-http-validate-certificate')}.`,
    };
  }
  const message = `The health check speaks plain HTTP to port ${port}, and gets no answer in HTTP from ${names}.`;
  return { reason: 'TLSMismatch', message, remedy: USE_TLS };
}

/** The mode of kube-proxy cannot be seen, so the evidence is that only targets at another address than the primary refuse. */
function otherAddress({ input, port, listener, targets, failing, names }: Evidence): HealthFault | undefined {
  const isElsewhere = ({ node, isPrivate }: TargetStatus): boolean =>
    node !== undefined && hasPrivateNodeIp(node) === !isPrivate;
  const [{ detail, isPrivate }] = failing;
  if (detail !== 'layer4_no_connection' || isControlPlane(input.parsed) || !failing.every(isElsewhere))
    return undefined;
  if (targets.some((target) => target.status === 'healthy' && isElsewhere(target))) return undefined;
  return {
    reason: 'TargetsFailing',
    message: `Connections to port ${listener.health_check.port} are refused at the ${isPrivate ? 'private' : 'public'} address of ${names}, which is not the Node's primary address. In nftables mode, kube-proxy answers on the primary address only.`,
    remedy: `Set kube-proxy's nodePortAddresses to 0.0.0.0/0, or set ${keyOf('use-private-ip')}: "${!isPrivate}". In another mode, check that the pods listen on the targetPort ${port.targetPort || port.port}.`,
  };
}

function noAnswer(evidence: Evidence): HealthFault {
  const { input, port, listener, failing, names } = evidence;
  const { health_check: check } = listener;
  const [{ detail }] = failing;
  if (detail === 'layer7_timeout') {
    return {
      reason: 'CheckTimesOut',
      message: `On ${names}, port ${check.port} accepts the connection and does not answer within ${check.timeout} s.`,
      remedy: `Check that what listens there speaks HTTP and is not overloaded, or raise ${keyOf('health-check-timeout')}.`,
    };
  }
  const message =
    detail === 'layer4_no_connection'
      ? `Connections to port ${check.port} are refused or closed on ${names}.`
      : `The health check of port ${check.port} fails on ${names}, and Hetzner gives no cause.`;
  const pods = asksKubeProxy(evidence)
    ? 'that it listens on the address that the balancer uses'
    : `that the pods listen on the targetPort ${port.targetPort || port.port}`;
  const remedy = isControlPlane(input.parsed)
    ? 'Check that the control plane runs there and listens on that port.'
    : `Check that the Nodes are up and run kube-proxy or its replacement, and ${pods}.`;
  return { reason: 'TargetsFailing', message, remedy };
}

/** Something that Hetzner has done to a balancer, and that no plan can undo. */
interface BalancerWarning extends Problem {
  readonly reason: 'AddressBlocked' | 'LoadBalancerTypeDeprecated';
}

export function warningsAbout({ name, public_net, load_balancer_type: type }: Balancer): BalancerWarning[] {
  const warnings: BalancerWarning[] = [];
  const blocked = [public_net.ipv4, public_net.ipv6].flatMap(({ ip, blocked }) => (blocked && ip) || []);
  if (public_net.enabled && blocked.length > 0) {
    warnings.push({
      reason: 'AddressBlocked',
      message: `Hetzner has blocked ${blocked.join(' and ')} of the balancer ${quote(name)}, so no client gets through there, however healthy the targets are.`,
      remedy: "Look for Hetzner's notice to the project's owner, and ask its support to lift the block.",
    });
  }
  if (type.deprecation) {
    warnings.push({
      reason: 'LoadBalancerTypeDeprecated',
      message: `Hetzner has deprecated the balancer type ${type.name}. After ${type.deprecation.unavailable_after.slice(0, 10)} no balancer of that type can be created, so this one could not be replaced.`,
      remedy: `Set ${keyOf('type')} to a current type on the Service that owns the balancer. The addresses stay.`,
    });
  }
  return warnings;
}
