import { IGNORE_LABEL } from '../api/names.ts';
import { type ClusterNode, isOptedOut } from '../api/node.ts';
import { parseProviderId } from '../api/provider-id.ts';
import { quote } from '../text.ts';
import { type Clue, type Evidence, gatherEvidence, isStrong } from './evidence.ts';
import { compareServers, describeServer, type Server, type ServerIndex } from './servers.ts';

export interface Identified {
  readonly outcome: 'found';
  readonly server: Server;
  readonly evidence: string[];
  /** The ID that may be written, or the Node's own when that is believed. */
  readonly providerId: string | undefined;
  /** Why no ID may be written. */
  readonly note?: string;
}

export interface Unidentified {
  readonly outcome: 'absent' | 'ambiguous' | 'unknown';
  /** A clause that names no Node or server, so that Nodes can be grouped by it. The particulars are in `evidence`. */
  readonly reason: string;
  readonly remedy: string;
  readonly evidence: string[];
  readonly candidates: Server[];
}

export type Identity = Identified | Unidentified;

type Explanation = Pick<Unidentified, 'outcome' | 'reason' | 'remedy'>;

const OPT_OUT = `If the Node is not at Hetzner, label it ${IGNORE_LABEL}=true.`;
const NAME_IT = "start the kubelet with --node-ip set to the server's public address";

const EXPLANATIONS = {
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
  several: {
    outcome: 'ambiguous',
    reason: 'more than one server matches',
    remedy: `Give each server the name of its own Node, or ${NAME_IT}.`,
  },
  borrowedAddress: {
    outcome: 'ambiguous',
    reason: "its public address is one server's and its private address another's",
    remedy: "Remove the Node's external IP if it is a gateway's.",
  },
  tooWeak: {
    outcome: 'absent',
    reason: "the provider ID is another provider's, and only a name or a private address matches a server",
    remedy: `If it is that server, install Hetzner's CSI driver or ${NAME_IT}. ${OPT_OUT}`,
  },
  contradicted: {
    outcome: 'absent',
    reason: 'a server matches by name or private address, but has none of the public addresses of the Node',
    remedy: `If it is that server, ${NAME_IT}. ${OPT_OUT}`,
  },
  nothing: {
    outcome: 'absent',
    reason: 'no server matches by name or address',
    remedy: `Give the server the Node's name, or ${NAME_IT}. ${OPT_OUT}`,
  },
  nothingInCloud: {
    outcome: 'absent',
    reason: 'no server in this Hetzner project matches by name or address',
    remedy: `Give the server the Node's name, or ${NAME_IT}. A dedicated server needs ROBOT_ENABLED, ROBOT_USER and ROBOT_PASSWORD. ${OPT_OUT}`,
  },
} as const satisfies Record<string, Explanation>;

/** Which machine a Node runs on. It never guesses: a provider ID is for good, and a wrong one gets the Node deleted. */
export function identifyNode(node: ClusterNode, index: ServerIndex): Identity {
  const id = parseProviderId(node.providerId);
  switch (id.kind) {
    case 'cloud':
      return believe(
        node,
        index.byServerId.get(id.id),
        index.servers ? EXPLANATIONS.serverGone : EXPLANATIONS.serversUnread,
      );
    case 'robot':
      return believe(
        node,
        index.robot === 'off'
          ? { kind: 'robot', number: id.number, details: undefined }
          : index.byRobotNumber.get(id.number),
        index.robot ? EXPLANATIONS.robotServerGone : EXPLANATIONS.robotUnread,
      );
    default:
      return weigh(node, index, id.kind === 'empty' || id.weakEvidenceSuffices);
  }
}

function believe(node: ClusterNode, server: Server | undefined, otherwise: Explanation): Identity {
  const evidence = [`the provider ID is ${quote(node.providerId)}`];
  if (!server) return { ...otherwise, evidence, candidates: [] };
  return { outcome: 'found', server, evidence, providerId: node.providerId };
}

function weigh(node: ClusterNode, index: ServerIndex, weakSuffices: boolean): Identity {
  if (!index.servers) return { ...EXPLANATIONS.serversUnread, evidence: [], candidates: [] };
  const gathered = gatherEvidence(node, index);
  const { clues, voided, rivals } = gathered;
  const candidates = serversOf(clues);
  const evidence = clues.map((clue) => clue.text);
  const refuse = (verdict: Explanation, ...more: string[]): Unidentified => ({
    ...verdict,
    evidence: [...evidence, ...more],
    candidates,
  });

  const missing = missingLookup(gathered, index, weakSuffices || node.csiServerId !== undefined);
  if (missing) return refuse(missing);
  if (node.csiServerId !== undefined && !index.byServerId.has(node.csiServerId)) {
    const verdict = candidates.length > 0 ? EXPLANATIONS.csiOutdated : EXPLANATIONS.csiServerGone;
    return refuse(verdict, `the CSI annotation names server ${node.csiServerId}`);
  }
  const [server] = candidates;
  if (!server) {
    if (voided.length > 0) return refuse(EXPLANATIONS.contradicted, ...voided.map((clue) => clue.text));
    return refuse(index.robot === 'off' ? EXPLANATIONS.nothingInCloud : EXPLANATIONS.nothing);
  }
  if (!weakSuffices && !clues.some(isStrong)) return refuse(EXPLANATIONS.tooWeak);
  if (candidates.length > 1) return refuse(EXPLANATIONS.several);
  if (rivals.length > 0)
    return {
      ...refuse(EXPLANATIONS.borrowedAddress, ...rivals.map((clue) => clue.text)),
      candidates: serversOf([...clues, ...rivals]),
    };
  return { outcome: 'found', server, evidence, ...writableId(node, server) };
}

/** The failed lookup that could change the answer, if there is one. */
function missingLookup(evidence: Evidence, index: ServerIndex, weakMatters: boolean): Explanation | undefined {
  const { clues, unconfirmed } = evidence;
  const candidates = serversOf(clues);
  const strong = clues.some(isStrong);
  // A rival by first label counts only while no full name matches, and Robot's list may hold one.
  const rivalMayFall = candidates.length > 1 && clues.some((clue) => clue.source === 'first-label');
  if (!index.robot && (!strong || rivalMayFall)) return EXPLANATIONS.robotUnread;
  const rival = unconfirmed.some((clue) => !candidates.includes(clue.server));
  return rival && candidates.length < 2 && (strong || weakMatters) ? EXPLANATIONS.networkUnread : undefined;
}

function writableId(node: ClusterNode, server: Server): Pick<Identified, 'providerId' | 'note'> {
  if (server.kind === 'cloud') return { providerId: `hcloud://${server.details.id}` };
  if (server.details?.server_name === node.name) return { providerId: `hrobot://${server.number}` };
  return {
    providerId: undefined,
    note:
      `${describeServer(server)} gets no provider ID until it is named ${quote(node.name)} in Robot: ` +
      'hcloud-cloud-controller-manager deletes a Node whose name differs from that of its Robot server',
  };
}

function serversOf(clues: readonly Clue[]): Server[] {
  return [...new Set(clues.map((clue) => clue.server))].sort(compareServers);
}

/** The provider ID that the reconciler writes on this Node, if any. */
export function providerIdDue(node: ClusterNode, identity: Identity): string | undefined {
  const isDue = node.providerId === '' && !node.deleting && !isOptedOut(node);
  return isDue && identity.outcome === 'found' ? identity.providerId : undefined;
}
