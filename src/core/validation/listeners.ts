/** The rules for ports, and warnings about listeners and checks that do not fit the clients or the pods. */

import {
  checkFollowsListener,
  checkProtocol,
  checkTiming,
  detectionSeconds,
  KUBE_PROXY_HEALTH_PORT,
  silenceSeconds,
} from '../annotations/health-check.ts';
import { certificateRequest, redirects } from '../annotations/listener.ts';
import { isControlPlane } from '../annotations/parse.ts';
import { type AnnotationName, GRACEFUL_CHECK, keyOf, portKeyOf } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { BUILT_IN_CATALOGUE } from '../api/hetzner.ts';
import type { ServicePort } from '../api/service.ts';
import { hasGracefulTargets } from '../desired/pods.ts';
import { FOREIGN_TARGET_REMEDY } from '../nodes/left-out.ts';
import { listSome, printable, shorten } from '../text.ts';
import { hasInvalidValue, type RuleInput, siblingKey, sourceKey, yamlLine } from './input.ts';
import { portsByKey } from './no-effect.ts';
import { type PodProtocol, podProtocols } from './pod-protocol.ts';

const PORTS = 'spec.ports';
const HTTP_PORT = 80;
const HTTPS_PORT = 443;

export function checkProtocols(input: RuleInput): Finding[] {
  const { parsed, values, ports } = input;
  const isStated = values.protocol ?? values['health-check-protocol'] ?? parsed.overrides.size > 0;
  // The control plane has rules of its own, and no pods.
  if (!isStated || isControlPlane(parsed)) return [];
  const podProtocolOf = podProtocols(ports);
  return ports.flatMap((port) => {
    if (hasInvalidValue(input, port.port, 'protocol', 'health-check-protocol', 'health-check-port')) return [];
    if (isDeniedHttps(input, port)) return [];
    const pods = podProtocolOf.get(port.port);
    return listenerMismatch(input, port.port, pods) ?? checkMismatch(input, port, pods) ?? [];
  });
}

export function checkHealthCheckPorts(input: RuleInput): Finding[] {
  const { service, parsed } = input;
  const byKey = portsByKey(input, 'health-check-port');
  if (byKey.size === 0 || isControlPlane(parsed)) return [];
  const all = service.spec.ports ?? [];
  return [...byKey].flatMap(([key, ports]) => {
    const [first] = ports;
    const checked = parsed.forPort(first)['health-check-port'];
    if (all.some(({ nodePort }) => nodePort === checked)) return [];
    if (checked === service.spec.healthCheckNodePort || checked === KUBE_PROXY_HEALTH_PORT)
      return ports.flatMap((port) => kubeProxyMismatch(input, key, port) ?? []).slice(0, 1);
    const isPodPort = all.some(({ targetPort }) => targetPort === checked);
    if (!isPodPort && !all.some(({ port }) => port === checked)) return [];
    const message = `${checked} is a port of the ${isPodPort ? 'pods' : 'Service'}, but the check goes to the Node, so every target would fail.`;
    const remedy = 'Remove it to check the NodePort, unless the pods use hostNetwork or a hostPort.';
    return finding('check-port-not-on-node', key, message, remedy);
  });
}

/** kube-proxy's health ports tell something only to an HTTP check, and only to one without the PROXY header. */
function kubeProxyMismatch(input: RuleInput, key: string, port: number): Finding | undefined {
  if (hasInvalidValue(input, port, 'health-check-protocol')) return undefined;
  const values = input.parsed.forPort(port);
  const checked = values['health-check-port'];
  const removal = values['uses-proxyprotocol'] ? 'Remove it to check the NodePort.' : undefined;
  if (checkProtocol(values, false) === 'tcp') {
    const message = `Port ${checked} is open on every Node, so a TCP check of it always passes.`;
    const remedy = removal ?? `Write ${yamlLine(siblingKey(key, port, 'health-check-protocol'), 'http')}`;
    return finding('check-always-passes', key, message, remedy);
  }
  if (!removal) return undefined;
  const message = 'Hetzner may send the PROXY header on checks too, and kube-proxy would then fail them on every Node.';
  return finding('check-protocol-differs', key, message, removal);
}

/** Such a port has an error already, whose fix settles the protocol. */
function isDeniedHttps({ service, parsed }: RuleInput, port: ServicePort): boolean {
  const request = certificateRequest(service, parsed, port);
  const lacksCertificate = request?.kind === 'uploaded' && request.references.length + request.secrets.length === 0;
  return lacksCertificate || (port.port === HTTP_PORT && redirects(parsed.forPort(port.port)));
}

function listenerMismatch(input: RuleInput, port: number, pods: PodProtocol | undefined): Finding | undefined {
  const { protocol = 'tcp' } = input.parsed.forPort(port);
  if (protocol === 'tcp') return undefined;
  const key = sourceKey(input, port, 'protocol');
  const write = (value: string): string => howToSet(input, port, 'protocol', value);
  if (pods === 'tls') {
    const message = `"${protocol}" forwards plain HTTP, but the pods behind port ${port} seem to expect TLS.`;
    const alternative = protocol === 'https' ? 'Point targetPort at a plain port, or' : 'To pass TLS through,';
    return finding('pod-protocol-differs', key, message, `${alternative} ${write('tcp')}`);
  }
  if (pods === 'other') {
    const message = `"${protocol}" carries only HTTP, but the pods behind port ${port} seem to speak something else.`;
    return finding('pod-protocol-differs', key, message, `To pass it through, ${write('tcp')}`);
  }
  if (protocol === 'https' && port === HTTP_PORT) {
    const message = '"https" covers port 80 too, where clients send plain HTTP, so their requests would fail.';
    return finding('client-protocol-differs', key, message, `To serve them, ${write('http')}`);
  }
  if (protocol === 'http' && port === HTTPS_PORT) {
    const message = '"http" covers port 443 too, where clients begin with TLS, so their requests would fail.';
    return finding('client-protocol-differs', key, message, `Add a certificate and ${write('https')}`);
  }
  return undefined;
}

function checkMismatch(input: RuleInput, { port, nodePort }: ServicePort, pods?: PodProtocol): Finding | undefined {
  const values = input.parsed.forPort(port);
  const protocol = checkProtocol(values, false, nodePort);
  if (protocol === 'tcp') return undefined;
  const tlsByKey = values['health-check-http-validate-certificate'] === true;
  const checked = values['health-check-port'] ?? nodePort;
  if (checked !== nodePort) {
    if (protocol !== 'https' || tlsByKey || !checkFollowsListener(values)) return undefined;
    const key = sourceKey(input, port, 'health-check-port');
    const message = `Under protocol "https" this port is checked over TLS, which a plain port fails.`;
    const line = yamlLine(siblingKey(key, port, 'health-check-protocol'), 'http');
    return finding('check-protocol-differs', key, message, `Write ${line}, or "https" to keep TLS.`);
  }
  const key = sourceKey(input, port, 'health-check-protocol');
  const write = (value: string): string => howToSet(input, port, 'health-check-protocol', value);
  if (protocol === 'https' || tlsByKey) {
    // Behind an http or https listener, the pods get plain HTTP whatever the Service says about them.
    if (pods !== 'http' && (values.protocol ?? 'tcp') === 'tcp') return undefined;
    const message = `Port ${port} is checked over TLS, but its pods get plain HTTP, so every target would fail.`;
    if (!tlsByKey) return finding('check-protocol-differs', key, message, `For a plain check, ${write('http')}`);
    const tlsKey = sourceKey(input, port, 'health-check-http-validate-certificate');
    return finding('check-protocol-differs', tlsKey, message, 'Remove it: this key is what turns TLS on.');
  }
  // Many servers answer plain HTTP on a TLS port with 400, which a stated list of codes may allow for.
  if (pods !== 'other' && (pods !== 'tls' || values['http-status-codes'])) return undefined;
  const message = `Port ${port} is checked with plain HTTP, which its pods seem not to speak, so every target would fail.`;
  return finding('check-protocol-differs', key, message, `To only connect, ${write('tcp')}`);
}

/** Says how to give one port this value, and leave the others as they are. HCCM reads no per-port key. */
function howToSet({ ports, context, parsed }: RuleInput, port: number, name: AnnotationName, value: string): string {
  const isOnlyPort = ports.length === 1 && parsed.overrides.get(port)?.[name] === undefined;
  if (isOnlyPort) return `write ${yamlLine(keyOf(name), value)}`;
  if (context.managed === false) return `give port ${port} a Service of its own, with "${value}".`;
  return `write ${yamlLine(portKeyOf(port, name), value)}`;
}

export function checkPorts(input: RuleInput): Finding[] {
  const { service, parsed, ports } = input;
  if (ports.length === 0) {
    const message = 'The Service has no TCP port, and Hetzner balancers carry only TCP, so no traffic would arrive.';
    return [finding('no-tcp-port', PORTS, message, 'Add a TCP port, or use type: NodePort for UDP and SCTP.')];
  }
  const findings: Finding[] = [];
  const others = (service.spec.ports ?? []).filter(({ protocol = 'TCP' }) => protocol !== 'TCP');
  if (others.length > 0) {
    const names = others.map(({ port, protocol }) => printable(shorten(`${port}/${protocol}`, 12)));
    const message = `Hetzner balancers carry only TCP, so nothing arrives on ${listSome(names, 4)}.`;
    findings.push(finding('unsupported-protocol', PORTS, message, 'Publish such ports through a NodePort Service.'));
  }
  if (service.spec.allocateLoadBalancerNodePorts === false && !isControlPlane(parsed)) {
    const withoutNodePort = ports.filter(({ nodePort }) => !nodePort).map(({ port }) => String(port));
    if (withoutNodePort.length > 0) {
      const message = `With false, port ${listSome(withoutNodePort, 5)} has no NodePort, so the balancer would have nowhere to forward to.`;
      const remedy = 'Remove this field, or give each port a nodePort.';
      findings.push(finding('missing-node-port', 'spec.allocateLoadBalancerNodePorts', message, remedy));
    }
  }
  const excess = overLimit(input, 'max_services', ports.length);
  if (excess) {
    const message = `The Service has ${ports.length} TCP ports and ${excess.limit}, so some would get no listener.`;
    findings.push(finding('too-many-ports', PORTS, message, excess.remedy));
  }
  return findings;
}

/**
 * If the balancer's type cannot hold `count`, returns a clause that states the limit, and the remedy. A guest is not
 * checked here, because the rules for sharing count its ports together with the holder's.
 */
export function overLimit(
  { parsed, context, desired }: RuleInput,
  limit: 'max_services' | 'max_assigned_certificates',
  count: number,
): { readonly limit: string; readonly remedy: string } | undefined {
  if (context.guest || parsed.invalid.has(keyOf('type'))) return undefined;
  const { type, typeName } = desired;
  // A type that is unknown, or written as an ID, has its own finding.
  if (type?.name !== typeName || count <= type[limit]) return undefined;
  const { types } = context.catalogue ?? BUILT_IN_CATALOGUE;
  const [larger] = types.filter((each) => each[limit] >= count).sort((a, b) => a[limit] - b[limit]);
  return {
    limit: `type ${type.name} allows ${type[limit]}`,
    remedy: larger
      ? `Use fewer, or pay for a larger type: ${yamlLine(keyOf('type'), larger.name)}`
      : 'No type is large enough: split them over several Services.',
  };
}

const TIMING_KEYS = ['health-check-interval', 'health-check-retries', 'health-check-timeout'] as const;
const CHECK_KEYS = [...TIMING_KEYS, 'health-check-protocol', 'health-check-port', 'health-check-http-path'] as const;
const { interval, timeout, retries } = GRACEFUL_CHECK;
const QUICK_CHECK = `Write health-check-interval: "${interval}s", -timeout: "${timeout}s" and -retries: "${retries}".`;
/** A check that takes longer than this is slow. */
export const QUICK_SECONDS = 15;

/** Warnings about requests that will be lost, and that hcloud-warden cannot save. */
export function checkGraceful(input: RuleInput): Finding[] {
  const { parsed, ports, context } = input;
  if (!hasGracefulTargets(input) || context.managed === false) return [];
  const findings = ports.flatMap(({ port }) => {
    const values = parsed.forPort(port);
    const check = checkTiming(values);
    const name = detectionSeconds(check) > QUICK_SECONDS && CHECK_KEYS.find((each) => values[each] !== undefined);
    const message = `This undoes graceful: a dead Node gets requests for up to ${silenceSeconds(check)} s.`;
    return name ? finding('graceful-undone', sourceKey(input, port, name), message, QUICK_CHECK) : [];
  });
  if (!context.guest && context.balancer?.targets.some(({ type }) => type === 'label_selector')) {
    const message = "The balancer's label selector keeps a drained Node as a target.";
    findings.push(finding('graceful-undone', keyOf('graceful'), message, FOREIGN_TARGET_REMEDY));
  }
  return findings;
}
