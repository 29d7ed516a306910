// Decides what depends on the other Nodes: which of several Nodes gets a server, and the form of a Robot provider ID.
import { type ClusterNode, hasHetznerId, isOptedOut, namesServer } from '../api/node.ts';
import { parseProviderId, ROBOT_ID_PREFIXES, type RobotIdForm } from '../api/provider-id.ts';
import { listSome, quote } from '../text.ts';
import { isStrong, type ServerMatch } from './evidence.ts';
import { type Identified, type Identity, identifyNode, unidentified } from './identify.ts';
import { describeServer, type ServerIndex, serverKey } from './servers.ts';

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
