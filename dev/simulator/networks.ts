import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { Location } from './catalog.ts';
import { invalid, notFound, refused } from './errors.ts';
import type { Attachment, Network } from './model.ts';
import type { Project } from './project.ts';

const toNumber = (ip: string) => ip.split('.').reduce((sum, octet) => sum * 256 + Number(octet), 0);
const toAddress = (value: number) => [24, 16, 8, 0].map((shift) => (value >>> shift) & 255).join('.');
const baseOf = (range: string) => toNumber(range.split('/')[0]);

export const gatewayOf = (range: string) => toAddress(baseOf(range) + 1);

export function inRange(ip: string, range: string) {
  return isIP(ip) === isIP(range.split('/')[0]) && ipaddr.parse(ip).match(ipaddr.parseCIDR(range));
}

function takenAddresses(project: Project, network: Network) {
  const attachments = [
    ...project.servers.flatMap((server) => server.private_net),
    ...project.balancers.flatMap(({ id, private_net, pendingAttachment }) =>
      pendingAttachment && project.actions.isLocked(id) ? [pendingAttachment] : private_net,
    ),
  ];
  const taken = attachments.filter((attachment) => attachment.network === network.id).map(({ ip }) => ip);
  return new Set([...taken, gatewayOf(network.ip_range), '172.31.1.1']);
}

export interface AttachInput {
  network: number;
  ip?: string;
  ip_range?: string;
}

/** Chooses the private address that a server or balancer in this location would get. */
export function chooseAttachment(project: Project, location: Location, input: AttachInput): Attachment {
  const { ip, ip_range } = input;
  if (!Number.isInteger(input.network)) throw invalid('network', 'must be an ID');
  const network = project.networks.find(({ id }) => id === input.network);
  if (!network) throw notFound('network');
  if (ip && !isIPv4(ip)) throw invalid('ip', 'must be an IPv4 address');
  if (ip_range && !network.subnets.some((subnet) => subnet.ip_range === ip_range)) {
    throw invalid('ip_range', 'is not a subnet of the network');
  }
  if (ip && ip_range && !inRange(ip, ip_range)) throw invalid('ip', 'is not within ip_range');

  const ranges = network.subnets
    .filter((subnet) => subnet.type === 'cloud' && subnet.network_zone === location.network_zone)
    .map((subnet) => subnet.ip_range)
    .filter((range) => !ip_range || range === ip_range)
    .sort((a, b) => baseOf(b) - baseOf(a));
  const taken = takenAddresses(project, network);
  for (const range of ranges) {
    const broadcast = baseOf(range) + 2 ** (32 - Number(range.split('/')[1])) - 1;
    const isFree = (value: number) => value > baseOf(range) && value < broadcast && !taken.has(toAddress(value));
    let candidate = ip ? toNumber(ip) : baseOf(range) + 1;
    while (!ip && candidate < broadcast && !isFree(candidate)) candidate++;
    if (isFree(candidate)) return { network: network.id, ip: toAddress(candidate) };
  }
  if (ip && ranges.length > 0) throw refused('ip_not_available', 'the IP is not available');
  throw refused('no_subnet_available', 'no subnet or IP is available in this network zone');
}
