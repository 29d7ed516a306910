import { isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { apiPorts } from '../core/annotations/control-plane.ts';
import { parseAnnotations } from '../core/annotations/parse.ts';
import { addressesOf, readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import { printable } from '../core/text.ts';
import { UsageError } from '../runtime/usage-error.ts';
import { type AddressOptions, readFqdn, SIDES, type Side } from './address-options.ts';

/** Outside `hcloud-warden/`: they are notes for these commands, and change nothing about the balancer. */
export const FQDN_KEYS: Readonly<Record<Side, string>> = {
  external: 'control-plane.hcloud-warden/external-fqdn',
  internal: 'control-plane.hcloud-warden/internal-fqdn',
};

export const PORT_NAMES: Readonly<Record<Side, string>> = { external: 'api', internal: 'api-internal' };

/** One way in to the API servers. */
export interface ApiEndpoint {
  readonly side: Side;
  /** What a client connects to, and so what the certificates must cover: the name, else the address. */
  readonly host: string;
  readonly port: number;
}

export function isPrivate(address: string): boolean {
  return ['private', 'uniqueLocal'].includes(ipaddr.process(address).range());
}

/** The sides that the flags name, else those that the Service has. */
export function sidesOf(request: AddressOptions, service: Service | undefined): Side[] {
  if (!service || request.external || request.internal) return SIDES.filter((side) => request[side]);
  if (parseAnnotations(service).values['disable-public-network']) return ['internal'];
  const isInternalToo =
    fqdnOf(service, 'internal') !== undefined || apiPorts(service).some(({ name }) => name === PORT_NAMES.internal);
  return isInternalToo ? [...SIDES] : ['external'];
}

/** A flag wins over what the Service says. */
export function endpointOf(side: Side, request: AddressOptions, service: Service | undefined): ApiEndpoint {
  const host =
    request[side]?.fqdn ??
    (service && fqdnOf(service, side)) ??
    (side === 'external' ? service?.status?.loadBalancer?.ingress?.[0]?.hostname : undefined) ??
    addressesOf(service).find((address) => isIPv4(address) && isPrivate(address) === (side === 'internal'));
  if (host === undefined) throw new UsageError(explainNoHost(side, service));
  const ports = service ? apiPorts(service) : [];
  const listener = ports.find(({ name }) => name === PORT_NAMES[side]) ?? ports[0];
  return { side, host, port: request[side]?.port ?? listener?.port ?? request.listenPort };
}

export function urlOf({ host, port }: ApiEndpoint): string {
  return `https://${host}:${port}`;
}

function fqdnOf(service: Service, side: Side): string | undefined {
  const text = service.metadata.annotations?.[FQDN_KEYS[side]];
  return text ? readFqdn(`${serviceKey(service)}: ${FQDN_KEYS[side]}`, text) : undefined;
}

function explainNoHost(side: Side, service: Service | undefined): string {
  if (!service) return `Without a control-plane Service, the ${side} address needs --${side}-fqdn`;
  if (addressesOf(service).length === 0) {
    const reason = readyCondition(service)?.message ?? 'Is hcloud-warden running?';
    return `The Service ${serviceKey(service)} has no address yet. ${printable(reason)}`;
  }
  return `The Service ${serviceKey(service)} has no ${side} address: print it again with --${side}-fqdn or --${side}-port`;
}
