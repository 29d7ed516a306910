// Works out the hosts and ports at which clients reach the API servers, from the flags and the control-plane Service.
import { isIPv4 } from 'node:net';
import { isPrivateAddress } from '../../core/address.ts';
import { apiPorts } from '../../core/annotations/control-plane.ts';
import { parseAnnotations } from '../../core/annotations/parse.ts';
import { HOSTNAME } from '../../core/annotations/value-types.ts';
import { addressesOf, readyCondition, type Service, serviceKey } from '../../core/api/service.ts';
import { printable, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';

/** A balancer has an external side, which is its public address, and an internal side in the private network. */
export const SIDES = ['external', 'internal'] as const;
export type Side = (typeof SIDES)[number];

export interface SideOptions {
  readonly fqdn: string | undefined;
  readonly port: number | undefined;
}

/** What the address flags say. A side is undefined if none of its flags was given. */
export interface AddressOptions extends Readonly<Record<Side, SideOptions | undefined>> {
  readonly listenPort: number;
}

/**
 * The annotations that remember each side's DNS name for the control-plane commands. They have no effect on the
 * balancer, which is why their prefix is not `hcloud-warden/`.
 */
export const FQDN_KEYS: Readonly<Record<Side, string>> = {
  external: 'control-plane.hcloud-warden/external-fqdn',
  internal: 'control-plane.hcloud-warden/internal-fqdn',
};

export const PORT_NAMES: Readonly<Record<Side, string>> = { external: 'api', internal: 'api-internal' };

/** One address at which the API servers are reached through the balancer. */
export interface ApiEndpoint {
  readonly side: Side;
  /** The DNS name, or else the IP address. Clients connect to it, so the certificates must cover it. */
  readonly host: string;
  readonly port: number;
}

/** Returns the sides that the flags name or, if they name none, the sides that the Service has. */
export function sidesOf(options: AddressOptions, service: Service | undefined): Side[] {
  if (!service || options.external || options.internal) return SIDES.filter((side) => options[side]);
  if (parseAnnotations(service).values['disable-public-network']) return ['internal'];
  const isInternalToo =
    fqdnOf(service, 'internal') !== undefined || apiPorts(service).some(({ name }) => name === PORT_NAMES.internal);
  return isInternalToo ? [...SIDES] : ['external'];
}

/** A flag wins over what the Service says. */
export function endpointOf(side: Side, options: AddressOptions, service: Service | undefined): ApiEndpoint {
  const host =
    options[side]?.fqdn ??
    (service && fqdnOf(service, side)) ??
    (side === 'external' ? service?.status?.loadBalancer?.ingress?.[0]?.hostname : undefined) ??
    addressesOf(service).find((address) => isIPv4(address) && isPrivateAddress(address) === (side === 'internal'));
  if (host === undefined) throw new UsageError(explainNoHost(side, service));
  const ports = service ? apiPorts(service) : [];
  const listener = ports.find(({ name }) => name === PORT_NAMES[side]) ?? ports[0];
  return { side, host, port: options[side]?.port ?? listener?.port ?? options.listenPort };
}

export function urlOf({ host, port }: ApiEndpoint): string {
  return `https://${host}:${port}`;
}

/** Validates and normalises a DNS name. `source` is the flag or annotation that the error names. */
export function readFqdn(source: string, text: string): string {
  const name = HOSTNAME.parse(text.toLowerCase().replace(/\.$/, ''));
  if (name !== undefined) return name;
  throw new UsageError(`${source}: ${quote(text)} is not a DNS name with no scheme or port, like kubeapi.example.com`);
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
