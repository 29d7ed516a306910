import ipaddr from 'ipaddr.js';
import { isInRange } from '../address.ts';
import type { CloudServer, Location, Network, NodeTarget } from '../api/hetzner.ts';
import type { ClusterNode } from '../api/node.ts';
import { targetKey } from '../api/targets.ts';
import type { LeftOutReason } from './left-out.ts';
import type { Server } from './servers.ts';

/** How a balancer can reach its targets. A new field must be added to the key in `NodeIndex.select` too. */
export interface Connectivity {
  readonly usePrivate: boolean;
  /** The network that the balancer is on, or will be on. */
  readonly networkId: number | undefined;
  /** That network with its subnets. Only the configured network is read, so this is undefined for any other. */
  readonly network: Network | undefined;
  readonly zone: string | undefined;
}

export function connectivityOf(
  usePrivate: boolean,
  networkId: number | undefined,
  { network_zone: zone }: Location,
  configured: Network | null | undefined,
): Connectivity {
  return { usePrivate, networkId, network: configured && configured.id === networkId ? configured : undefined, zone };
}

/** Returns every target key that could stand for the Node. Without a Cloud server, each of its addresses could. */
export function keysOf(node: ClusterNode, server: Server | undefined): string[] {
  if (server?.kind === 'cloud')
    return [targetKey({ type: 'server', server: { id: server.details.id }, use_private_ip: false })];
  const addresses = [server?.details?.server_ip ?? [], node.addresses].flat();
  return [...new Set(addresses)].map((ip) => targetKey({ type: 'ip', ip: { ip } }));
}

export function locationOf(server: Server): string {
  if (server.kind === 'cloud') return server.details.location.name;
  return server.details?.dc.toLowerCase().split('-')[0] ?? '';
}

/** Returns the target for a Node's server, or the reason why the balancer cannot reach the server. */
export function targetFor(node: ClusterNode, server: Server, connectivity: Connectivity): NodeTarget | LeftOutReason {
  if (server.kind === 'cloud') return serverTarget(node, server.details, connectivity);
  if (connectivity.usePrivate) return vswitchTarget(node, connectivity);
  const ip = server.details?.server_ip;
  if (ip) return { type: 'ip', ip: { ip } };
  return server.details ? { code: 'robot-no-ipv4' } : { code: 'robot-off' };
}

function serverTarget(node: ClusterNode, server: CloudServer, connectivity: Connectivity): NodeTarget | LeftOutReason {
  const zone = server.location.network_zone;
  if (connectivity.zone !== undefined && zone !== connectivity.zone) {
    return { code: 'other-zone', serverZone: zone, balancerZone: connectivity.zone };
  }
  if (connectivity.usePrivate) {
    if (connectivity.networkId === undefined) return { code: 'balancer-off-network' };
    return server.private_net.some(({ network }) => network === connectivity.networkId)
      ? { type: 'server', server: { id: server.id }, use_private_ip: true }
      : { code: 'server-off-network' };
  }
  const { ipv4, ipv6 } = server.public_net;
  if (ipv4) return { type: 'server', server: { id: server.id }, use_private_ip: false };
  if (!ipv6) return { code: 'no-public-address' };
  // Hetzner's images configure ::1 of the /64. If the Node reports another address in that range, that one is used.
  const ip = node.addresses.find((address) => isInRange(address, ipv6.ip)) ?? ipv6.ip.replace(/\/\d+$/, '1');
  return { type: 'server', server: { id: server.id, ip }, use_private_ip: false };
}

function vswitchTarget(node: ClusterNode, { networkId, network }: Connectivity): NodeTarget | LeftOutReason {
  if (networkId === undefined) return { code: 'balancer-off-network' };
  const subnets = network?.subnets.filter(({ type }) => type === 'vswitch');
  const onVswitch = (address: string): boolean =>
    subnets?.some((subnet) => isInRange(address, subnet.ip_range)) ?? ipaddr.IPv4.isValid(address);
  const ip = node.internalIps.find(onVswitch);
  if (ip) return { type: 'ip', ip: { ip } };
  return { code: 'robot-off-vswitch' };
}
