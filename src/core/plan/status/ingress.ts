/** Works out `status.loadBalancer.ingress`: the addresses, how pods reach them, and the ports that get no traffic. */

import { isControlPlane } from '../../annotations/parse.ts';
import { keyOf } from '../../annotations/table.ts';
import type { Balancer } from '../../api/hetzner.ts';
import { WARDEN_PREFIX } from '../../api/names.ts';
import { type Ingress, type Service, tcpPorts } from '../../api/service.ts';
import { allTargets, healthOn } from '../../api/targets.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import type { Step } from '../steps/step.ts';

const UNSUPPORTED_PROTOCOL = `${WARDEN_PREFIX}UnsupportedProtocol`;

/** Returns the addresses in the order in which HCCM writes them. */
export function ingressOf(input: ParsedService, balancer: Balancer): Ingress[] {
  const { values } = input.parsed;
  const { public_net, private_net } = balancer;
  const ports = portErrorsOf(input.service);
  if (values.hostname) return [{ hostname: values.hostname, ...ports }];
  // The default was written for a public balancer. On a private one it would leave the Service with no address.
  const hidesPrivate =
    values['disable-private-ingress'] &&
    (public_net.enabled || !input.parsed.defaulted.has(keyOf('disable-private-ingress')));
  const addresses = [
    public_net.enabled && public_net.ipv4.ip,
    public_net.enabled && !values['ipv6-disabled'] && public_net.ipv6.ip,
    ...private_net.map(({ ip }) => !hidesPrivate && ip),
  ].flatMap((ip) => ip || []);
  const isProxied = requiresProxy(input) || (prefersProxy(input, balancer) && !keepsVip(input, balancer, addresses));
  return addresses.map((ip) => ({ ip, ipMode: isProxied ? 'Proxy' : 'VIP', ...ports }));
}

/** Returns the step that ends a kept ipMode VIP, if `steps` change a listener. */
export function ipModeSteps(input: ParsedService, balancer: Balancer | undefined, steps: readonly Step[]): Step[] {
  const published = input.service.status?.loadBalancer?.ingress ?? [];
  const changesListener = steps.some(({ kind }) => kind === 'add-listener' || kind === 'update-listener');
  if (!balancer || !changesListener || !published.some(isVip) || !prefersProxy(input, balancer)) return [];
  return [{ kind: 'set-ip-mode', ingress: published.map((each) => (each.ip ? { ...each, ipMode: 'Proxy' } : each)) }];
}

/**
 * With ipMode VIP, kube-proxy sends traffic from pods straight to the Service's endpoints. That traffic would lack the
 * PROXY header, and for a control-plane Service, which has no endpoints, it would go nowhere.
 */
function requiresProxy({ service, parsed }: ParsedService): boolean {
  return isControlPlane(parsed) || tcpPorts(service).some(({ port }) => parsed.forPort(port)['uses-proxyprotocol']);
}

/**
 * With ipMode VIP, pods would bring TLS to the plain port behind an https listener. And a Node under IPVS would take a
 * private balancer's address as its own, and so could not answer the balancer.
 */
function prefersProxy({ service, parsed }: ParsedService, { public_net }: Balancer): boolean {
  return !public_net.enabled || tcpPorts(service).some(({ port }) => parsed.forPort(port).protocol === 'https');
}

/**
 * An ipMode VIP that HCCM or an earlier release published stays, so that an upgrade or a hand-over moves no traffic.
 * It ends when the addresses or a listener change, when the Service turns `hcloud-warden/graceful` on, or when a private
 * balancer has no target that answers.
 */
function keepsVip({ service, parsed }: ParsedService, balancer: Balancer, addresses: readonly string[]): boolean {
  const published = service.status?.loadBalancer?.ingress ?? [];
  return (
    !parsed.values.graceful &&
    published.length === addresses.length &&
    published.every((each, at) => isVip(each) && each.ip === addresses[at]) &&
    (balancer.public_net.enabled || !tcpPorts(service).some(({ port }) => failsEverywhere(balancer, port)))
  );
}

function isVip({ ip, ipMode }: Ingress): boolean {
  return ip !== undefined && ipMode !== 'Proxy';
}

/** Kubernetes asks that the list have every port or be absent, so it is written only when a port has an error. */
function portErrorsOf(service: Service): Pick<Ingress, 'ports'> {
  const ports = (service.spec.ports ?? []).map(({ port, protocol = 'TCP' }) => ({
    port,
    protocol,
    ...(protocol !== 'TCP' && { error: UNSUPPORTED_PROTOCOL }),
  }));
  return ports.some(({ error }) => error) ? { ports } : {};
}

/** Whether a target fails the check on this port and none passes it. A target with no result counts as neither. */
function failsEverywhere(balancer: Balancer, port: number): boolean {
  const statuses = allTargets(balancer).map((target) => healthOn(target, port).status);
  return statuses.includes('unhealthy') && !statuses.includes('healthy');
}
