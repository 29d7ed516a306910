import { allocationOf, isPublicAddress } from '../address.ts';
import type { ClusterNode } from '../api/node.ts';
import { compareServers, describeServer, firstLabel, type Server, type ServerIndex } from './servers.ts';

export interface Clue {
  readonly server: Server;
  readonly source: 'csi' | 'public-address' | 'private-address' | 'name' | 'first-label';
  readonly text: string;
}

export interface Evidence {
  readonly clues: readonly Clue[];
  /** Weak clues that the Node's public addresses contradict. */
  readonly voided: readonly Clue[];
  /** The voided clues for a server with the Node's private address, which cast doubt on a public one. */
  readonly rivals: readonly Clue[];
  /** Private addresses that may or may not be on the configured network, which could not be read. */
  readonly unconfirmed: readonly Clue[];
}

export function isStrong(clue: Clue): boolean {
  return clue.source === 'csi' || clue.source === 'public-address';
}

export function gatherEvidence(node: ClusterNode, index: ServerIndex): Evidence {
  const byPublicAddress = node.addresses.flatMap((address) =>
    cluesFor(index.byPublicAddress.get(allocationOf(address) ?? ''), 'public-address', `${address} is an address of`),
  );
  const byPrivateAddress = node.addresses.flatMap((address) =>
    cluesFor(index.byPrivateAddress.get(address), 'private-address', `${address} is the private address of`),
  );
  const byName = nameClues(node.name.toLowerCase(), index);
  const named = node.csiServerId === undefined ? undefined : index.byServerId.get(node.csiServerId);
  const byCsi = cluesFor(named && [named], 'csi', 'the CSI annotation names');

  const hasPublicAddress = node.addresses.some(isPublicAddress);
  const holders = new Set(byPublicAddress.map((clue) => clue.server));
  const stands = (clue: Clue): boolean => !hasPublicAddress || holders.has(clue.server);
  // Behind a NAT gateway every Node may report the gateway's public address as its own.
  const holdsPrivateAddress = ({ server }: Clue): boolean =>
    server.kind === 'cloud' && server.details.private_net.some(({ ip }) => node.addresses.includes(ip));
  const isRival = (clue: Clue): boolean =>
    holders.size > 0 && !stands(clue) && node.csiServerId === undefined && holdsPrivateAddress(clue);
  const networkKnown = index.networkId !== 'unknown';
  const weak = networkKnown ? [...byPrivateAddress, ...byName] : byName;
  return {
    clues: [...byCsi, ...byPublicAddress, ...weak.filter(stands)],
    voided: weak.filter((clue) => !stands(clue)),
    rivals: weak.filter(isRival),
    unconfirmed: networkKnown ? [] : byPrivateAddress.filter((clue) => stands(clue) || isRival(clue)),
  };
}

function nameClues(name: string, index: ServerIndex): Clue[] {
  const same = index.byName.get(name);
  if (same) return cluesFor(same, 'name', 'the name is that of');
  const label = firstLabel(name);
  const similar = label === undefined ? index.byFirstLabel.get(name) : index.byName.get(label);
  return cluesFor(similar, 'first-label', 'the name without its domain is that of');
}

function cluesFor(servers: readonly Server[] | undefined, source: Clue['source'], lead: string): Clue[] {
  return (servers ?? [])
    .toSorted(compareServers)
    .map((server) => ({ server, source, text: `${lead} ${describeServer(server)}` }));
}
