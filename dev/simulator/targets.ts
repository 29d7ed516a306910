import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { checkBoolean, checkRange, checkText, invalid, limitExceeded, refused } from './errors.ts';
import { parseSelector } from './labels.ts';
import type { Balancer, Server, Target } from './model.ts';
import { inRange } from './networks.ts';
import type { Project } from './project.ts';

/** Where a target's traffic goes. The API reports `ip`. If a server has that address, `host` stands in for it on loopback. */
export interface Destination {
  ip: string;
  host?: string;
  serverId?: number;
  isPrivate: boolean;
  /** The balancer's public address, from which it reaches a public Cloud server. */
  source?: string;
}

const isPrivateIp = (ip: string) => ipaddr.parse(ip).range() === 'private';

export const isPrivateTarget = (target: Target) =>
  target.type === 'ip' ? isPrivateIp(target.ip.ip) : target.use_private_ip === true;

const privateIpOf = (server: Server, balancer: Balancer) =>
  server.private_net.find(({ network }) => network === balancer.private_net[0]?.network)?.ip;

const ownsPublicIp = (server: Server, ip: string) => server.ipv4 === ip || (!!server.ipv6 && inRange(ip, server.ipv6));

const robotServerAt = (project: Project, ip: string) =>
  project.robotServers.find((robot) => robot.ip === ip || robot.vswitchIp === ip || inRange(ip, `${robot.ipv6Net}/64`));

export function destinationsOf(project: Project, balancer: Balancer, target: Target): Destination[] {
  const isPrivate = isPrivateTarget(target);
  if (target.type === 'ip') return [{ ip: target.ip.ip, host: robotServerAt(project, target.ip.ip)?.host, isPrivate }];
  const selects = target.type === 'label_selector' && parseSelector(target.label_selector.selector);
  const named = target.type === 'server' ? target.server : undefined;
  const servers = selects
    ? project.servers.filter(({ labels }) => selects(labels))
    : [project.servers.find(({ id }) => id === named?.id) ?? []].flat();
  return servers
    .filter((server) => server.location.network_zone === balancer.location.network_zone)
    .flatMap((server) => {
      const ip = target.use_private_ip ? privateIpOf(server, balancer) : (named?.ip ?? server.ipv4);
      const source = balancer.public_net[ip?.includes(':') ? 'ipv6' : 'ipv4'].ip;
      return ip ? [{ ip, host: server.host, serverId: server.id, isPrivate, source }] : [];
    });
}

export const allDestinations = (project: Project, balancer: Balancer, targets = balancer.targets) =>
  targets.flatMap((target) => destinationsOf(project, balancer, target));

/** A server target is removed when its server is deleted, or leaves the network over which the balancer reaches it. */
export function dropUnreachableTargets(project: Project, balancer: Balancer) {
  balancer.targets = balancer.targets.filter(
    (target) => target.type !== 'server' || destinationsOf(project, balancer, target).length > 0,
  );
}

/** Checks a target's shape and returns the key by which two targets count as the same. */
export function identityOf(target: Target): string {
  switch (target?.type) {
    case 'server':
      checkRange('server.id', target.server?.id, 1, Number.MAX_SAFE_INTEGER);
      return `server ${target.server.id}`;
    case 'label_selector':
      checkText('label_selector.selector', target.label_selector?.selector, /^.{1,1000}$/);
      return `selector ${target.label_selector.selector}`;
    case 'ip':
      if (!isIP(target.ip?.ip)) throw invalid('ip.ip', 'must be an IP address');
      return `ip ${ipaddr.parse(target.ip.ip)}`;
    default:
      throw invalid('type', 'must be server, label_selector or ip');
  }
}

export function targetedServer(project: Project, id: number) {
  const server = project.servers.find((candidate) => candidate.id === id);
  if (!server) throw invalid('server', `server ${id} not found`);
  return server;
}

function checkServerTarget(project: Project, balancer: Balancer, target: Target & { type: 'server' }) {
  const { id, ip } = target.server;
  const server = targetedServer(project, id);
  if (server.location.network_zone !== balancer.location.network_zone) {
    throw refused('unsupported_error', 'the server is in another network zone');
  }
  if (target.use_private_ip) {
    if (ip) throw invalid('server.ip', 'cannot be combined with use_private_ip');
    if (!privateIpOf(server, balancer)) {
      throw refused('resolve_cloud_private_targets_error', "the server is not attached to the load balancer's network");
    }
  } else if (ip) {
    if (!isIP(ip)) throw invalid('server.ip', 'must be an IP address');
    if (!ownsPublicIp(server, ip)) throw refused('ip_not_assigned_to_server', 'the IP is not assigned to the server');
  } else if (!server.ipv4) {
    throw refused('resolve_cloud_public_targets_error', 'the server has no public IPv4 address');
  }
}

function checkIpTarget(project: Project, balancer: Balancer, ip: string) {
  if (isPrivateIp(ip)) {
    const network = project.networks.find(({ id }) => id === balancer.private_net[0].network);
    const subnets = network?.subnets.filter(({ type }) => type === 'vswitch') ?? [];
    if (subnets.length === 0) throw refused('network_has_no_vswitch_subnet', 'the network has no vSwitch subnet');
    if (!subnets.some(({ ip_range }) => inRange(ip, ip_range))) {
      throw refused('ip_not_in_vswitch_subnet', 'the IP is not in a vSwitch subnet');
    }
  } else if (
    project.servers.some((server) => ownsPublicIp(server, ip)) ||
    project.balancers.some(({ public_net }) => public_net.ipv4.ip === ip || public_net.ipv6.ip === ip)
  ) {
    throw refused('cloud_resource_ip_not_allowed', 'the IP belongs to a cloud resource');
  } else if (!robotServerAt(project, ip)) {
    throw refused('ip_not_owned', 'the IP is not owned by the owner of the project');
  }
}

export const notAttached = () =>
  refused('load_balancer_not_attached_to_network', 'the load balancer is not attached to a network');

/** Checks that the balancer can take this target, and returns it as it is stored. */
export function newTarget(project: Project, balancer: Balancer, input: Target): Target {
  const identity = identityOf(input);
  checkBoolean('use_private_ip', input.use_private_ip ?? false);
  if (input.type === 'ip' && input.use_private_ip) throw invalid('use_private_ip', 'is not for IP targets');
  if (balancer.targets.some((target) => identityOf(target) === identity)) {
    throw refused('target_already_defined', 'the target is already defined');
  }
  if (isPrivateTarget(input) && balancer.private_net.length === 0) throw notAttached();
  if (!isPrivateTarget(input) && !balancer.public_net.enabled) {
    throw refused('load_balancer_public_interface_disabled', 'the public interface is disabled');
  }
  if (input.type === 'server') checkServerTarget(project, balancer, input);
  if (input.type === 'ip') checkIpTarget(project, balancer, input.ip.ip);
  if (
    allDestinations(project, balancer, [...balancer.targets, input]).length > balancer.load_balancer_type.max_targets
  ) {
    throw limitExceeded('targets');
  }
  return structuredClone(input);
}
