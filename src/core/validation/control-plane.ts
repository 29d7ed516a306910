import { apiPorts, controlPlaneNamespaces, targetOf } from '../annotations/control-plane.ts';
import { annotationText, isControlPlane } from '../annotations/parse.ts';
import { keyOf, portKeyOf } from '../annotations/table.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import { LOAD_BALANCER_CLASS } from '../api/names.ts';
import { hasWardenClass, type Service, type ServicePort, tcpPorts } from '../api/service.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { exclusionOf } from '../nodes/node-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { type RuleContext, type RuleInput, sourceKey, yamlLine } from './input.ts';
import type { Version } from './removed-keys.ts';

/** Checks that a Service with `targets: control-plane` may have it, and that its ports can carry the Kubernetes API. */
export function checkControlPlane(input: RuleInput): Finding[] {
  return isControlPlane(input.parsed) ? [...checkAllowed(input), ...checkApiPorts(input)] : [];
}

/**
 * Checks that the Kubernetes API stays reachable through the balancer. This compares with the live balancer and Nodes,
 * so it also catches a change that admission never saw.
 */
export function checkLiveApiListener(input: ParsedService, balancer: Balancer | undefined): Finding[] {
  return [...(balancer ? checkListeners(input, balancer) : []), ...checkNodes(input, balancer)];
}

/** Denies an update that would take away the API listener of the old Service. */
export function checkApiListenerUpdate(old: Version, now: Version, { policy }: RuleContext): Finding[] {
  const { service: before } = old;
  const wasAllowed = hasWardenClass(before) && controlPlaneNamespaces(policy).includes(before.metadata.namespace);
  if (!isControlPlane(old.parsed) || !wasAllowed) return [];
  if (!isControlPlane(now.parsed)) {
    if (now.parsed.invalid.has(keyOf('targets'))) return [];
    const message =
      'Without "control-plane" the balancer would stop forwarding to the API servers, and lock their clients out.';
    const remedy = `Keep ${yamlLine(keyOf('targets'), 'control-plane')}. To retire the balancer, delete the Service.`;
    return [finding('control-plane-lockout', keyOf('targets'), message, remedy)];
  }
  const api = apiPorts(before);
  const [first] = api;
  if (!first || keepsApiListener(api, now.service)) return [];
  const message = `No port would be left with the API's port ${first.port} or its targetPort ${targetOf(first)}, so its clients would be locked out.`;
  const remedy = 'Add the new port beside the old one, move the clients, then remove the old one.';
  return [finding('control-plane-lockout', 'spec.ports', message, remedy)];
}

function checkAllowed({ service, context }: RuleInput): Finding[] {
  const findings: Finding[] = [];
  const deny = (key: string, message: string, remedy: string): void => {
    findings.push(finding('control-plane-not-allowed', key, message, remedy));
  };
  const namespaces = controlPlaneNamespaces(context.policy);
  if (!namespaces.includes(service.metadata.namespace)) {
    const message = `"control-plane" can publish any port of the control-plane hosts, so it is not allowed in the namespace ${quote(service.metadata.namespace)}.`;
    deny(keyOf('targets'), message, `Create the Service in ${namespaces.join(' or ')}.`);
  }
  if (!hasWardenClass(service)) {
    const message =
      'Without the class, another controller could take this control-plane Service and point it at NodePorts.';
    deny('spec.loadBalancerClass', message, `Create the Service with spec.loadBalancerClass: ${LOAD_BALANCER_CLASS}`);
  }
  if (Object.keys(service.spec.selector ?? {}).length > 0) {
    const message = 'A control-plane balancer forwards to hosts, so the selected pods would get no traffic.';
    deny('spec.selector', message, 'Remove spec.selector.');
  }
  if (annotationText(service, 'share-with') !== undefined) {
    const message =
      "A control-plane balancer cannot be shared: the other Services' traffic would go to the control-plane hosts.";
    deny(keyOf('share-with'), message, 'Remove this key.');
  }
  if (context.guest) {
    const message = "Another Service owns this balancer, and the control plane cannot share that Service's targets.";
    deny(keyOf('name'), message, 'Choose another name.');
  }
  return findings;
}

function checkApiPorts(input: RuleInput): Finding[] {
  const { service, parsed, ports } = input;
  const findings: Finding[] = [];
  const deny = (key: string, message: string, remedy: string): void => {
    findings.push(finding('control-plane-port', key, message, remedy));
  };
  const named = ports.find((port) => typeof targetOf(port) === 'string');
  if (named) {
    const message = `The targetPort ${quote(String(named.targetPort))} of port ${named.port} is a name, and there is no pod to look it up in.`;
    deny('spec.ports', message, "Write the port's number on the host, such as targetPort: 6443");
  }
  const api = apiPorts(service);
  if (api.length === 0 && ports.length > 0) {
    const message = 'No port leads to the API servers.';
    deny('spec.ports', message, "Add a port named api, with the API servers' port as its targetPort.");
  }
  for (const { port } of api) {
    const { protocol = 'tcp', 'uses-proxyprotocol': proxied } = parsed.forPort(port);
    if (protocol !== 'tcp') {
      const message = `"${protocol}" on the API port ${port} would keep client certificates from the API servers, and lock clients out.`;
      deny(sourceKey(input, port, 'protocol'), message, `Write ${yamlLine(portKeyOf(port, 'protocol'), 'tcp')}`);
    }
    if (proxied) {
      const message = `The API servers do not speak the PROXY protocol, so every connection to port ${port} would fail.`;
      const remedy = `Write ${yamlLine(portKeyOf(port, 'uses-proxyprotocol'), 'false')}`;
      deny(sourceKey(input, port, 'uses-proxyprotocol'), message, remedy);
    }
  }
  return findings;
}

function checkListeners({ service, parsed }: ParsedService, balancer: Balancer): Finding[] {
  const api = balancer.services
    .filter(({ destination_port }) => `${destination_port}` === labelsOf(balancer).apiPort)
    .map(({ listen_port, destination_port }) => ({ port: listen_port, targetPort: destination_port }));
  if (api.length === 0 || (isControlPlane(parsed) && keepsApiListener(api, service))) return [];
  const ports = api.map(({ port }) => `${port}`);
  const message = `The balancer ${quote(balancer.name)} serves the Kubernetes API on port ${listSome(ports, 5)}, and would lose that listener, locking its clients out.`;
  const remedy = `Keep that port, with ${keyOf('targets')}: "control-plane". Add a new port beside it before you remove it.`;
  const key = isControlPlane(parsed) ? 'spec.ports' : keyOf('targets');
  return [clusterFinding('control-plane-cut-off', key, message, remedy)];
}

function checkNodes({ parsed, snapshot }: ParsedService, balancer: Balancer | undefined): Finding[] {
  if (!isControlPlane(parsed)) return [];
  const { nodeFilter } = desiredBalancer(parsed, balancer, snapshot.cloud.catalogue);
  if (snapshot.nodeIndex.nodes.some((node) => exclusionOf(node, nodeFilter) === undefined)) return [];
  const [key, cause, remedy] = nodeFilter.selector
    ? [keyOf('node-selector'), 'matches this selector', 'Correct the selector, or remove it.']
    : [
        keyOf('targets'),
        'is in the cluster',
        'Label the Nodes of the API servers node-role.kubernetes.io/control-plane.',
      ];
  const message = `No control-plane Node ${cause}, so the API would be out of reach through this balancer.`;
  return [clusterFinding('control-plane-no-target', key, message, remedy)];
}

/**
 * Whether `service` keeps the API reachable, given the API ports that it had `before`. An update may change the listen
 * port or the target port, but not both at once.
 */
export function keepsApiListener(before: readonly ServicePort[], service: Service): boolean {
  const listeners = new Set(before.map(({ port }) => port));
  const targets = new Set(before.map(targetOf));
  return (
    before.length === 0 || tcpPorts(service).some((port) => listeners.has(port.port) || targets.has(targetOf(port)))
  );
}
