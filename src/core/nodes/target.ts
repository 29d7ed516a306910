import ipaddr from 'ipaddr.js';
import { isInRange } from '../address.ts';
import type { CloudServer, Network, NodeTarget } from '../api/hetzner.ts';
import type { ClusterNode } from '../api/node.ts';
import type { Server } from './servers.ts';

/** How a balancer can reach its targets. */
export interface Connectivity {
  readonly usePrivate: boolean;
  /** The network that the balancer is on, or will be on. */
  readonly networkId: number | undefined;
  /** That network's subnets, when it is the configured one. */
  readonly network: Network | undefined;
  readonly zone: string | undefined;
}

/** Every key under which a Node's machine could be a target. */
export function keysOf(node: ClusterNode, server: Server | undefined): string[] {
  if (server?.kind === 'cloud') return [`server:${server.details.id}`];
  const addresses = [server?.details?.server_ip ?? [], node.addresses].flat();
  return [...new Set(addresses)].map((address) => `ip:${address}`);
}

export function locationOf(server: Server): string {
  if (server.kind === 'cloud') return server.details.location.name;
  return server.details?.dc.toLowerCase().split('-')[0] ?? '';
}

/** The target for a machine, or the reason why the balancer cannot reach it. */
export function targetFor(node: ClusterNode, server: Server, connectivity: Connectivity): NodeTarget | string {
  if (server.kind === 'cloud') return serverTarget(node, server.details, connectivity);
  if (connectivity.usePrivate) return vswitchTarget(node, connectivity);
  const ip = server.details?.server_ip;
  if (ip) return { type: 'ip', ip: { ip } };
  return server.details
    ? 'the dedicated server has no public IPv4; use a vSwitch and use-private-ip: "true"'
    : 'the public address of a dedicated server is known only with ROBOT_ENABLED=true, ROBOT_USER and ROBOT_PASSWORD';
}

function serverTarget(node: ClusterNode, server: CloudServer, connectivity: Connectivity): NodeTarget | string {
  const zone = server.location.network_zone;
  if (connectivity.zone !== undefined && zone !== connectivity.zone) {
    return `the server is in the network zone ${zone} and the balancer in ${connectivity.zone}`;
  }
  if (connectivity.usePrivate) {
    if (connectivity.networkId === undefined) return 'private targets need a network, and the balancer is on none';
    return server.private_net.some(({ network }) => network === connectivity.networkId)
      ? { type: 'server', server: { id: server.id }, use_private_ip: true }
      : `the server is not on the balancer's network; attach it, or write use-private-ip: "false"`;
  }
  const { ipv4, ipv6 } = server.public_net;
  if (ipv4) return { type: 'server', server: { id: server.id }, use_private_ip: false };
  if (!ipv6) return 'the server has no public address; write use-private-ip: "true"';
  // Hetzner's images configure ::1 of the /64, but a Node that reports another address knows better.
  const ip = node.addresses.find((address) => isInRange(address, ipv6.ip)) ?? ipv6.ip.replace(/\/\d+$/, '1');
  return { type: 'server', server: { id: server.id, ip }, use_private_ip: false };
}

function vswitchTarget(node: ClusterNode, { networkId, network }: Connectivity): NodeTarget | string {
  if (networkId === undefined) return 'private targets need a network, and the balancer is on none';
  const subnets = network?.subnets.filter(({ type }) => type === 'vswitch');
  const onVswitch = (address: string): boolean =>
    subnets?.some((subnet) => isInRange(address, subnet.ip_range)) ?? ipaddr.IPv4.isValid(address);
  const ip = node.internalIps.find(onVswitch);
  if (ip) return { type: 'ip', ip: { ip } };
  return "the dedicated server has no InternalIP in a vSwitch subnet of the balancer's network; set the kubelet's --node-ip";
}
