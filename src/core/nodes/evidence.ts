import { allocationOf, isPrivateAddress } from '../address.ts';
import type { ClusterNode } from '../api/node.ts';
import { compareServers, describeServer, firstLabel, type Server, type ServerIndex } from './servers.ts';

/** One fact about a Node that points to a server. */
export interface ServerMatch {
  readonly server: Server;
  readonly source: 'csi' | 'public-address' | 'private-address' | 'name' | 'first-label';
  /** The Node's address that matched, when the source is an address. */
  readonly address?: string;
}

/** Every match of one Node, sorted by whether it counts. */
export interface Evidence {
  /** The matches that count. */
  readonly matches: readonly ServerMatch[];
  /** Weak matches that do not count, because the Node has public addresses and the server has none of them. */
  readonly contradicted: readonly ServerMatch[];
  /**
   * The contradicted matches whose server has the Node's private address while another server has its public one.
   * Behind a NAT gateway every Node may report the gateway's public address, so that other server may be the gateway.
   */
  readonly conflicting: readonly ServerMatch[];
  /** Matches by private address that cannot be checked, because the configured network could not be read. */
  readonly unconfirmed: readonly ServerMatch[];
  /** Matches by private address that do not count, because the server is newer than the Node and may have reused it. */
  readonly reused: readonly ServerMatch[];
}

/** How far the clocks of Hetzner and the cluster may differ. */
const CLOCK_SKEW_SECONDS = 60;

export function gatherEvidence(node: ClusterNode, index: ServerIndex): Evidence {
  const byPublicAddress = node.addresses.flatMap((address) =>
    matchesOf('public-address', index.byPublicAddress.get(allocationOf(address) ?? ''), address),
  );
  const atPrivateAddress = node.addresses.flatMap((address) =>
    matchesOf('private-address', index.byPrivateAddress.get(address), address),
  );
  const byPrivateAddress = atPrivateAddress.filter(({ server }) => !isNewer(server, node));
  const byName = matchesByName(node.name.toLowerCase(), index);
  const csiServer = node.csiServerId === undefined ? undefined : index.byServerId.get(node.csiServerId);
  const byCsi = matchesOf('csi', csiServer && [csiServer]);

  const hasPublicAddress = !node.addresses.every(isPrivateAddress);
  const publicAddressOwners = new Set(byPublicAddress.map(({ server }) => server));
  const counts = ({ server }: ServerMatch): boolean => !hasPublicAddress || publicAddressOwners.has(server);
  const hasPrivateAddress = ({ server }: ServerMatch): boolean =>
    server.kind === 'cloud' && server.details.private_net.some(({ ip }) => node.addresses.includes(ip));
  const conflicts = (match: ServerMatch): boolean =>
    publicAddressOwners.size > 0 && !counts(match) && node.csiServerId === undefined && hasPrivateAddress(match);
  const networkKnown = index.networkId !== 'unknown';
  const weak = networkKnown ? [...byPrivateAddress, ...byName] : byName;
  return {
    matches: [...byCsi, ...byPublicAddress, ...weak.filter(counts)],
    contradicted: weak.filter((match) => !counts(match)),
    conflicting: weak.filter(conflicts),
    unconfirmed: networkKnown ? [] : byPrivateAddress.filter((match) => counts(match) || conflicts(match)),
    reused: atPrivateAddress.filter((match) => isNewer(match.server, node) && counts(match)),
  };
}

/** Whether the server was created after the Node, and so may have got an address from the Node's deleted server. */
export function isNewer(server: Server, { existedAt }: ClusterNode): boolean {
  if (server.kind !== 'cloud' || existedAt === undefined) return false;
  return Date.parse(server.details.created) / 1000 > existedAt + CLOCK_SKEW_SECONDS;
}

/** A server ID and a public address are unique. A name or a private address is weak: a host elsewhere may have it too. */
export function isStrong({ source }: ServerMatch): boolean {
  return source === 'csi' || source === 'public-address';
}

export function describeMatch({ source, address, server }: ServerMatch, serverText = describeServer(server)): string {
  const facts = {
    csi: 'the CSI annotation names',
    'public-address': `${address} is an address of`,
    'private-address': `${address} is the private address of`,
    name: 'the name is that of',
    'first-label': 'the name without its domain is that of',
  };
  return `${facts[source]} ${serverText}`;
}

function matchesByName(name: string, index: ServerIndex): ServerMatch[] {
  const same = index.byName.get(name);
  if (same) return matchesOf('name', same);
  const label = firstLabel(name);
  const similar = label === undefined ? index.byFirstLabel.get(name) : index.byName.get(label);
  return matchesOf('first-label', similar);
}

function matchesOf(source: ServerMatch['source'], servers: readonly Server[] = [], address?: string): ServerMatch[] {
  return servers.toSorted(compareServers).map((server) => ({ server, source, address }));
}
