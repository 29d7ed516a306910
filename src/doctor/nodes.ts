import { LOAD_BALANCER_CLASS, UNINITIALIZED_TAINT } from '../core/api/names.ts';
import { hasHetznerId, isOptedOut } from '../core/api/node.ts';
import { describeMatch } from '../core/nodes/evidence.ts';
import type { Identified } from '../core/nodes/identify.ts';
import type { ResolvedNode } from '../core/nodes/node-index.ts';
import { shellWord } from '../core/text.ts';
import type { ClusterRead } from '../state/read-once.ts';
import { type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

export interface NodeReport {
  readonly name: string;
  readonly providerId: string;
  readonly match: 'found' | 'absent' | 'ambiguous' | 'unknown' | 'ignored';
  readonly server: { readonly kind: string; readonly id: number; readonly name: string | undefined } | undefined;
  readonly evidence: readonly string[];
  /** The evidence for the text report. It leaves out the provider ID and the server, which have their own columns. */
  readonly briefEvidence: readonly string[];
  /** The codes of the Node's problems. */
  readonly problems: readonly string[];
}

/** Reports each Node's server, and the problems with its provider ID and its `uninitialized` taint. */
export function examineNodes(clusterRead: ClusterRead): { nodes: NodeReport[]; problems: Problem[] } {
  const problems: Problem[] = [];
  const nodes = clusterRead.snapshot.nodeIndex.resolved.map((resolvedNode): NodeReport => {
    const { node, identity } = resolvedNode;
    const isIgnored = isOptedOut(node) && !hasHetznerId(node);
    const nodeProblems =
      isIgnored || node.deleting
        ? []
        : [...checkIdentity(resolvedNode, clusterRead), ...checkTaint(resolvedNode, clusterRead)];
    problems.push(...nodeProblems);
    return {
      name: node.name,
      providerId: node.providerId,
      match: isIgnored ? 'ignored' : identity.outcome,
      server: identity.outcome === 'found' && !isIgnored ? serverOf(identity) : undefined,
      evidence: isIgnored ? [] : identity.evidence,
      briefEvidence: isIgnored ? [] : briefEvidenceOf(resolvedNode),
      problems: nodeProblems.map(({ code }) => code),
    };
  });
  return { nodes, problems };
}

function serverOf({ server }: Identified): NonNullable<NodeReport['server']> {
  return server.kind === 'cloud'
    ? { kind: 'cloud', id: server.details.id, name: server.details.name }
    : { kind: 'robot', id: server.number, name: server.details?.server_name };
}

function briefEvidenceOf({ node, identity }: ResolvedNode): readonly string[] {
  if (hasHetznerId(node)) return [];
  if (identity.outcome !== 'found') return identity.evidence;
  // A Robot server that has no name is known by its number, which the evidence keeps.
  const serverText = serverOf(identity).name ? 'the server' : undefined;
  return identity.matches.map((match) => describeMatch(match, serverText));
}

function checkIdentity(resolvedNode: ResolvedNode, { snapshot, readErrors }: ClusterRead): Problem[] {
  const { node, identity } = resolvedNode;
  const object = `Node/${node.name}`;
  // If a setting such as the network could not be read, a failed match proves nothing.
  const isConclusive = identity.outcome !== 'unknown' && (hasHetznerId(node) || readErrors.hasRead('settings'));
  if (identity.outcome !== 'found' && isConclusive) {
    const code = hasHetznerId(node) ? 'server-gone' : 'node-unidentified';
    const message = `No server is known, so it can be no target: ${identity.reason}.`;
    return [problem(code, object, { message, remedy: identity.remedy })];
  }
  if (hasHetznerId(node)) return [];
  const key = 'spec.providerID';
  if (node.providerId === '') {
    const message = 'It is empty. HCCM leaves such a Node out of every balancer, and still reports success.';
    return [problem('provider-id-empty', object, { key, message, ...providerIdRemedy(resolvedNode) })];
  }
  const cause = "It is another provider's, and cannot be changed.";
  if (snapshot.hccm === 'on' && snapshot.policy.manage !== 'all') {
    const message = `${cause} HCCM runs the balancers here, and skips such a Node.`;
    const remedy = `hcloud-warden targets these Nodes as they are. Give it the Services with loadBalancerClass: ${LOAD_BALANCER_CLASS}, or hand all of them over. To preview that:`;
    const commands = ['hcloud-warden plan --manage all'];
    return [problem('provider-id-skipped', object, { key, message, remedy, commands })];
  }
  const message = `${cause} hcloud-warden targets the server all the same, but HCCM would skip it.`;
  const remedy =
    'None is needed while hcloud-warden runs the balancers. A Node that joins anew then gets a Hetzner ID.';
  return [problem('provider-id-foreign', object, { key, message, remedy })];
}

function providerIdRemedy({ node, identity }: ResolvedNode): { remedy: string; commands?: string[] } {
  if (identity.outcome !== 'found') {
    return { remedy: 'A running hcloud-warden sets it. For the command, run doctor where it can see the servers.' };
  }
  if (identity.providerId === undefined) return { remedy: `The ${identity.note}.` };
  const patch = JSON.stringify({ spec: { providerID: identity.providerId } });
  return {
    remedy: 'A running hcloud-warden sets it. By hand:',
    commands: [`kubectl patch node ${shellWord(node.name)} -p ${shellWord(patch)}`],
  };
}

function checkTaint(resolvedNode: ResolvedNode, { hccm, readErrors }: ClusterRead): Problem[] {
  const { node, identity } = resolvedNode;
  if (!node.taints.includes(UNINITIALIZED_TAINT)) return [];
  const object = `Node/${node.name}`;
  const effect = `The taint ${UNINITIALIZED_TAINT} keeps pods off it`;
  const server = identity.outcome === 'found' ? serverOf(identity) : undefined;
  const problems: Problem[] = [];
  if (node.providerId === '' && server && server.name !== node.name) {
    const message = `${effect}. HCCM looks for a server with exactly the Node's name, and the server's differs, so HCCM logs "instance not found".`;
    const { remedy, commands } = providerIdRemedy(resolvedNode);
    const prefix = commands ? 'With a provider ID, HCCM finds the server and lifts the taint. ' : '';
    problems.push(problem('node-stuck', object, { message, remedy: prefix + remedy, commands }));
  }
  if (!hccm && readErrors.hasRead('scope')) {
    const message = `${effect}, and no HCCM was found to lift it. hcloud-warden never does.`;
    const remedy = 'Install HCCM. Or start the kubelet without --cloud-provider=external, and run:';
    const commands = [`kubectl taint node ${shellWord(node.name)} ${UNINITIALIZED_TAINT}-`];
    problems.push(problem('node-stuck', object, { message, remedy, commands }));
  }
  if (problems.length > 0) return problems;
  const message = `${effect} until HCCM lifts it, which takes seconds when all is well.`;
  const commands = hccm ? [kubectl('logs', hccm.resource, hccm.raw)] : [];
  return [problem('node-uninitialized', object, { message, remedy: "If it lasts, read HCCM's log.", commands })];
}
