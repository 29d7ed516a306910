import type { Problem } from '../api/findings.ts';
import { IGNORE_LABEL, UNINITIALIZED_TAINT } from '../api/names.ts';
import { type ClusterNode, hasHetznerId, isOptedOut, namesServer } from '../api/node.ts';
import { parseProviderId, ROBOT_ID_PREFIXES, type RobotIdForm } from '../api/provider-id.ts';
import { listSome, quote } from '../text.ts';
import { describeMatch, type Evidence, gatherEvidence, isNewer, isStrong, type ServerMatch } from './evidence.ts';
import { compareServers, describeServer, type Server, type ServerIndex, serverKey } from './servers.ts';

export interface Identified {
  readonly outcome: 'found';
  readonly server: Server;
  /** What points to the server. It is empty when the Node's provider ID names the server. */
  readonly matches: readonly ServerMatch[];
  /** The provider ID or the matches, in words. */
  readonly evidence: string[];
  /** The Node's own provider ID if that names the server, or else the ID that may be written to the Node. */
  readonly providerId: string | undefined;
  /** Why no ID may be written, when `providerId` is undefined. */
  readonly note?: string;
}

interface Unidentified extends Explanation {
  readonly problem: IdentityProblem;
  /** The details of this Node's case, in words. */
  readonly evidence: string[];
  /** The servers that the Node may be running on. */
  readonly candidates: Server[];
}

export type Identity = Identified | Unidentified;

export type IdentityProblem = keyof typeof IDENTITY_PROBLEMS;

interface Explanation {
  /** `unknown` means that a lookup failed, so the answer may change when the lookup succeeds. */
  readonly outcome: 'absent' | 'ambiguous' | 'unknown';
  /** A clause that names no Node or server, so that one message can cover many Nodes. */
  readonly reason: string;
  readonly remedy: string;
}

const OPT_OUT = `If the Node is not at Hetzner, label it ${IGNORE_LABEL}=true.`;
const SET_NODE_IP = "start the kubelet with --node-ip set to the server's public address";

/** Each way in which a Node can fail to be identified, with its wording. */
export const IDENTITY_PROBLEMS = {
  serversUnread: {
    outcome: 'unknown',
    reason: "Hetzner's server list could not be read",
    remedy: 'It is read again shortly. If this lasts, check the token and the connection to the Hetzner API.',
  },
  robotUnread: {
    outcome: 'unknown',
    reason: "Robot's server list could not be read",
    remedy: 'If this lasts, check ROBOT_USER, ROBOT_PASSWORD and the connection to Robot.',
  },
  networkUnread: {
    outcome: 'unknown',
    reason: 'the configured network could not be read',
    remedy: 'It is read again shortly. If this lasts, check HCLOUD_NETWORK and the connection to the Hetzner API.',
  },
  serverGone: {
    outcome: 'absent',
    reason: 'the provider ID names a server that is not in this Hetzner project',
    remedy: "Delete the Node if its server is gone. Otherwise use a token of the server's project.",
  },
  robotServerGone: {
    outcome: 'absent',
    reason: 'the provider ID names a server that is not in this Robot account',
    remedy: "Delete the Node if its server is gone. Otherwise use a Robot user of the server's account.",
  },
  numberGone: {
    outcome: 'absent',
    reason: 'the provider ID names no known Cloud or Robot server',
    remedy: `Delete the Node if its server is gone. A dedicated server needs ROBOT_ENABLED, ROBOT_USER and ROBOT_PASSWORD. ${OPT_OUT}`,
  },
  csiServerGone: {
    outcome: 'absent',
    reason: 'the CSI annotation names a server that is not in this Hetzner project',
    remedy: "Delete the Node if its server is gone. Otherwise use a token of the server's project.",
  },
  csiOutdated: {
    outcome: 'ambiguous',
    reason: 'a server matches, but the CSI annotation names another that is not in this Hetzner project',
    remedy: 'If the server was replaced, restart the CSI driver on the Node, or delete the Node and let it join again.',
  },
  severalMatch: {
    outcome: 'ambiguous',
    reason: 'more than one server matches',
    remedy: `Give each server the name of its own Node, or ${SET_NODE_IP}.`,
  },
  addressesConflict: {
    outcome: 'ambiguous',
    reason: 'its public address belongs to one server, and its private address to another',
    remedy: "If the Node's external IP belongs to a NAT gateway, remove it from the Node.",
  },
  // These two are ambiguous and not absent, because the Node may be right. A target that it has then stays.
  serverNewer: {
    outcome: 'ambiguous',
    reason: 'only an address matches, and the server that has it was created after the Node',
    remedy: "Delete the Node if its server is gone. If it runs on the newer server, give that server the Node's name.",
  },
  serverContested: {
    outcome: 'ambiguous',
    reason: 'another Node matches the same server just as well or better',
    remedy:
      "Delete the Node that no longer runs on that server. If a Node's external IP belongs to a NAT gateway, remove it from the Node.",
  },
  tooWeak: {
    outcome: 'absent',
    reason: "the provider ID is not Hetzner's, and only a name or a private address matches a server",
    remedy: `If it is that server, install Hetzner's CSI driver or ${SET_NODE_IP}. ${OPT_OUT}`,
  },
  contradicted: {
    outcome: 'absent',
    reason: 'a server matches by name or private address, but has none of the public addresses of the Node',
    remedy: `If it is that server, ${SET_NODE_IP}. ${OPT_OUT}`,
  },
  noMatch: {
    outcome: 'absent',
    reason: 'no server matches by name or address',
    remedy: `Give the server the Node's name, or ${SET_NODE_IP}. ${OPT_OUT}`,
  },
  noMatchInCloud: {
    outcome: 'absent',
    reason: 'no server in this Hetzner project matches by name or address',
    remedy: `Give the server the Node's name, or ${SET_NODE_IP}. A dedicated server needs ROBOT_ENABLED, ROBOT_USER and ROBOT_PASSWORD. ${OPT_OUT}`,
  },
} as const satisfies Record<string, Explanation>;

/**
 * Finds the server of a Node. It never guesses, because a provider ID is permanent and a wrong one gets the Node deleted.
 * It sees one Node only, so whatever writes an ID or a target asks `identifyNodes`.
 */
export function identifyNode(node: ClusterNode, index: ServerIndex): Identity {
  const id = parseProviderId(node.providerId);
  switch (id.kind) {
    case 'cloud':
      return identifyByProviderId(node, index.byServerId.get(id.id), index.servers ? 'serverGone' : 'serversUnread');
    case 'robot': {
      const unlisted = { kind: 'robot', number: id.number, details: undefined } as const;
      const server = index.robot === 'off' ? unlisted : index.byRobotNumber.get(id.number);
      return identifyByProviderId(node, server, index.robot ? 'robotServerGone' : 'robotUnread');
    }
    case 'owned': {
      // An owner's ID with no number says nothing about where the Node runs.
      if (id.number === undefined) return identifyByEvidence(node, index, true);
      // identw's controller takes the number for a Robot server's only if no Cloud server has it.
      if (!index.servers) return identifyByProviderId(node, undefined, 'serversUnread');
      const server = index.byServerId.get(id.number) ?? index.byRobotNumber.get(id.number);
      return identifyByProviderId(node, server, index.robot ? 'numberGone' : 'robotUnread');
    }
    default:
      return identifyByEvidence(node, index, id.kind === 'empty' || id.weakEvidenceSuffices);
  }
}

/** The provider ID that the reconciler writes on this Node, if any. */
export function providerIdToWrite(node: ClusterNode, identity: Identity): string | undefined {
  const isDue = node.providerId === '' && !node.deleting && !isOptedOut(node);
  return isDue && identity.outcome === 'found' ? identity.providerId : undefined;
}

/** HCCM takes a Robot server of another name for one that is gone. That matters if it runs, or the Node waits for it. */
export function robotNameFault(node: ClusterNode, identity: Identity, hasHccm: boolean): Problem | undefined {
  if (identity.outcome !== 'found' || identity.server.kind !== 'robot' || !hasHetznerId(node)) return undefined;
  const { server_name = node.name } = identity.server.details ?? {};
  if (server_name === node.name || !(hasHccm || node.taints.includes(UNINITIALIZED_TAINT))) return undefined;
  const message = `The Node's name is not that of its ${describeServer(identity.server)}. HCCM does not initialise such a Node, and deletes it when it is not ready.`;
  const remedy = `Name the server ${quote(node.name)} in Robot, or delete the Node if it no longer runs there.`;
  return { message, remedy };
}

function identifyByProviderId(node: ClusterNode, server: Server | undefined, ifMissing: IdentityProblem): Identity {
  const evidence = [`the provider ID is ${quote(node.providerId)}`];
  if (!server) return unidentified(ifMissing, evidence, []);
  return { outcome: 'found', server, matches: [], evidence, providerId: node.providerId };
}

function identifyByEvidence(node: ClusterNode, index: ServerIndex, weakSuffices: boolean): Identity {
  if (!index.servers) return unidentified('serversUnread', [], []);
  const gathered = gatherEvidence(node, index);
  const { matches, contradicted, conflicting, reused } = gathered;
  const candidates = serversOf(matches);
  const evidence = describeAll(matches);
  const fail = (problem: IdentityProblem, more: readonly string[] = []): Unidentified =>
    unidentified(problem, [...evidence, ...more], candidates);

  const missing = missingLookup(gathered, index, weakSuffices || node.csiServerId !== undefined);
  if (missing) return fail(missing);
  if (node.csiServerId !== undefined && !index.byServerId.has(node.csiServerId)) {
    const problem = candidates.length > 0 ? 'csiOutdated' : 'csiServerGone';
    return fail(problem, [`the CSI annotation names server ${node.csiServerId}`]);
  }
  const [server] = candidates;
  if (!server) {
    if (reused.length > 0 && weakSuffices) return unidentified('serverNewer', describeAll(reused), serversOf(reused));
    if (contradicted.length > 0) return fail('contradicted', describeAll(contradicted));
    return fail(index.robot === 'off' ? 'noMatchInCloud' : 'noMatch');
  }
  if (!weakSuffices && !matches.some(isStrong)) return fail('tooWeak');
  if (candidates.length > 1) return fail('severalMatch');
  if (conflicting.length > 0) {
    const all = [...matches, ...conflicting];
    return unidentified('addressesConflict', describeAll(all), serversOf(all));
  }
  // Public addresses are reused too. The server's name or the CSI annotation shows that it replaced the Node's.
  if (isNewer(server, node) && matches.every(({ source }) => source === 'public-address')) return fail('serverNewer');
  return { outcome: 'found', server, matches, evidence, ...writableId(node, server) };
}

export function unidentified(problem: IdentityProblem, evidence: string[], candidates: Server[]): Unidentified {
  return { ...IDENTITY_PROBLEMS[problem], problem, evidence, candidates };
}

/** Returns the failed lookup that could change the answer, if there is one. */
function missingLookup(evidence: Evidence, index: ServerIndex, weakMatters: boolean): IdentityProblem | undefined {
  const { matches, unconfirmed } = evidence;
  const candidates = serversOf(matches);
  const strong = matches.some(isStrong);
  // A match by first label counts only if no full name matches, and Robot's list may hold such a name.
  const mayLoseCandidate = candidates.length > 1 && matches.some(({ source }) => source === 'first-label');
  if (!index.robot && (!strong || mayLoseCandidate)) return 'robotUnread';
  const mayGainCandidate = unconfirmed.some(({ server }) => !candidates.includes(server));
  return mayGainCandidate && candidates.length < 2 && (strong || weakMatters) ? 'networkUnread' : undefined;
}

function writableId(node: ClusterNode, server: Server): Pick<Identified, 'providerId' | 'note'> {
  if (server.kind === 'cloud') return { providerId: `hcloud://${server.details.id}` };
  if (server.details?.server_name === node.name) return { providerId: `${ROBOT_ID_PREFIXES.hetzner}${server.number}` };
  return {
    providerId: undefined,
    note:
      `${describeServer(server)} gets no provider ID until it is named ${quote(node.name)} in Robot: ` +
      'hcloud-cloud-controller-manager deletes a Node whose name differs from that of its Robot server',
  };
}

function serversOf(matches: readonly ServerMatch[]): Server[] {
  return [...new Set(matches.map(({ server }) => server))].sort(compareServers);
}

function describeAll(matches: readonly ServerMatch[]): string[] {
  return matches.map((match) => describeMatch(match));
}

// The rest depends on the other Nodes: which of several gets a server, and the form of a Robot provider ID.

interface Claim {
  readonly node: ClusterNode;
  readonly weight: number;
}

/** Each kind of evidence outweighs all the lesser kinds together. A provider ID outweighs everything. */
const WEIGHTS: Readonly<Record<ServerMatch['source'], number>> = {
  csi: 16,
  'public-address': 8,
  'private-address': 4,
  name: 2,
  'first-label': 1,
};
const NAMED_RIVALS = 3;
/** Syself's controller takes a Node for a dedicated server if its name begins with this. */
const SYSELF_NAME_PREFIX = 'bm-';

/**
 * Finds the server of every Node, and gives no server to two of them. `robotIdForm` is what the cluster's cloud
 * controller manager writes, or undefined if none was found.
 */
export function identifyNodes(
  nodes: readonly ClusterNode[],
  index: ServerIndex,
  robotIdForm: RobotIdForm | undefined,
): Map<ClusterNode, Identity> {
  const identities = new Map(nodes.map((node) => [node, identifyNode(node, index)]));
  const claims = strongestClaims(identities);
  const hasSyselfIds = nodes.some(({ providerId }) => providerId.startsWith(ROBOT_ID_PREFIXES.syself));
  const isProjectInDoubt = mayBeTwinProject([...identities.values()]);
  const owner = idOwnerAmong(nodes);
  const note = `provider ID is left to ${owner}, which needs its own on other Nodes. The Node can be a target without one`;
  for (const [node, identity] of identities) {
    if (namesServer(node)) continue;
    if (identity.outcome === 'found') {
      // Syself's controller may be installed later, or run in another cluster.
      const form = robotIdForm ?? (hasSyselfIds || node.name.startsWith(SYSELF_NAME_PREFIX) ? 'unknown' : 'hetzner');
      const rivals = claims.get(serverKey(identity.server))?.filter((claim) => claim.node !== node) ?? [];
      if (rivals.length > 0) identities.set(node, contested(identity, rivals));
      else if (owner && node.providerId === '') identities.set(node, { ...identity, providerId: undefined, note });
      else identities.set(node, withRobotIdForm(isProjectInDoubt ? withoutCloudId(identity) : identity, form));
    } else if (identity.problem === 'serverNewer') {
      const candidates = identity.candidates.filter((server) => !claims.has(serverKey(server)));
      identities.set(node, { ...identity, candidates });
    }
  }
  return identities;
}

/** Who needs the provider ID of some Node. It may be about to write an empty one too, and cannot once that is set. */
export function idOwnerAmong(nodes: readonly ClusterNode[]): string | undefined {
  return nodes.map(({ providerId }) => parseProviderId(providerId)).find((id) => id.kind === 'owned')?.owner;
}

/** A name or a private address proves nothing, because a twin project that the same Terraform made has them too. */
export function provesProject(identity: Identity): boolean {
  if (identity.outcome !== 'found' || identity.server.kind !== 'cloud') return false;
  const { matches } = identity;
  return matches.length === 0 || matches.some(isStrong);
}

/** Whether a provider ID names a server that the token's project lacks, and no Node shows that project to be right. */
function mayBeTwinProject(identities: readonly Identity[]): boolean {
  const isGone = (identity: Identity): boolean => identity.outcome !== 'found' && identity.problem === 'serverGone';
  return identities.some(isGone) && !identities.some(provesProject);
}

function withoutCloudId(identity: Identified): Identified {
  if (identity.server.kind !== 'cloud') return identity;
  const note =
    `${describeServer(identity.server)} may be another project's, since no other Node's provider ID is in this one. ` +
    'Check the token, or delete the Nodes whose servers are gone';
  return { ...identity, providerId: undefined, note };
}

/** For each server, the Nodes with the best evidence for it. */
function strongestClaims(identities: ReadonlyMap<ClusterNode, Identity>): Map<string, Claim[]> {
  const claims = new Map<string, Claim[]>();
  for (const [node, identity] of identities) {
    if (identity.outcome !== 'found') continue;
    if (!hasHetznerId(node) && (node.deleting || isOptedOut(node))) continue;
    const key = serverKey(identity.server);
    const claim = { node, weight: namesServer(node) ? Number.POSITIVE_INFINITY : weightOf(identity) };
    const best = claims.get(key) ?? [];
    const bestWeight = best[0]?.weight ?? 0;
    if (claim.weight > bestWeight) claims.set(key, [claim]);
    // Behind a gateway thousands of Nodes may tie, and a few of them say enough.
    else if (claim.weight === bestWeight && best.length < NAMED_RIVALS) best.push(claim);
  }
  return claims;
}

function weightOf({ matches }: Identified): number {
  return [...new Set(matches.map(({ source }) => source))].reduce((sum, source) => sum + WEIGHTS[source], 0);
}

function contested({ server, evidence }: Identified, rivals: readonly Claim[]): Identity {
  const names = rivals.map(({ node }) => `Node ${quote(node.name)}`);
  const rivalry = `${describeServer(server)} also matches ${listSome(names, NAMED_RIVALS)}`;
  return unidentified('serverContested', [...evidence, rivalry], [server]);
}

function withRobotIdForm(identity: Identified, form: RobotIdForm): Identified {
  const { server, providerId } = identity;
  if (server.kind !== 'robot' || providerId === undefined) return identity;
  if (form !== 'unknown') return { ...identity, providerId: `${ROBOT_ID_PREFIXES[form]}${server.number}` };
  const note =
    `${describeServer(server)} gets its provider ID from the cloud controller manager: ` +
    'it is not known whether this cluster expects hrobot:// or hcloud://bm-';
  return { ...identity, providerId: undefined, note };
}
