import { LOAD_BALANCER_CLASS, UNINITIALIZED_TAINT } from '../../core/api/names.ts';
import { hasHetznerId, isOptedOut, namesServer } from '../../core/api/node.ts';
import { parseProviderId } from '../../core/api/provider-id.ts';
import { keepLast } from '../../core/keep-last.ts';
import { describeMatch } from '../../core/nodes/evidence.ts';
import { type Identified, idOwnerAmong, robotNameFault } from '../../core/nodes/identify.ts';
import type { ResolvedNode } from '../../core/nodes/node-index.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { shellWord } from '../../core/text.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, type Fix, kubectl, problem } from './findings.ts';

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

const ownerAmong = keepLast(idOwnerAmong);

/** Reports each Node's server, and the problems with its provider ID and its `uninitialized` taint. */
export function examineNodes(clusterRead: ClusterRead): { nodes: NodeReport[]; problems: DoctorFinding[] } {
  const problems: DoctorFinding[] = [];
  const nodes = clusterRead.snapshot.nodeIndex.resolved.map((resolvedNode): NodeReport => {
    const { node, identity } = resolvedNode;
    const isIgnored = isOptedOut(node) && !hasHetznerId(node);
    const checks = isIgnored || node.deleting ? [] : [checkIdentity, checkPower, checkTaint];
    const nodeProblems = checks.flatMap((check) => check(resolvedNode, clusterRead));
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
  if (namesServer(node)) return [];
  if (identity.outcome !== 'found') return identity.evidence;
  // A Robot server that has no name is known by its number, which the evidence keeps.
  const serverText = serverOf(identity).name ? 'the server' : undefined;
  return identity.matches.map((match) => describeMatch(match, serverText));
}

function checkIdentity(resolvedNode: ResolvedNode, { snapshot, readErrors }: ClusterRead): DoctorFinding[] {
  const { node, identity } = resolvedNode;
  const object = `Node/${node.name}`;
  // If a setting such as the network could not be read, a failed match proves nothing.
  const isConclusive = identity.outcome !== 'unknown' && (namesServer(node) || readErrors.hasRead('settings'));
  if (identity.outcome !== 'found' && isConclusive) {
    const code = namesServer(node) ? 'server-gone' : 'node-unidentified';
    const message = `The Node cannot be a target, because its server is unknown: ${identity.reason}.`;
    return [problem(code, object, { message, remedy: identity.remedy, causes: [{ codes: ['wrong-project'] }] })];
  }
  const { policy, nodeIndex } = snapshot;
  if (nodeIndex.hccmReads(node)) return [];
  const key = 'spec.providerID';
  const hccmRunsBalancers = snapshot.hccm === 'on' && policy.manage !== 'all';
  const { kind } = parseProviderId(node.providerId);
  const isMeant = kind === 'owned' || !policy.writeProviderIds || (kind === 'empty' && ownerAmong(nodeIndex.nodes));
  if (isMeant && !hccmRunsBalancers) return [];
  if (kind === 'empty') {
    const message =
      'The provider ID is empty. HCCM leaves such a Node out of every balancer, and still reports success.';
    const causes = hasOtherName(resolvedNode) ? [{ codes: ['node-stuck'] }] : [];
    return [problem('provider-id-empty', object, { key, message, ...emptyIdRemedy(resolvedNode, snapshot), causes })];
  }
  const cause = "The provider ID is not Hetzner's, and Kubernetes does not let it change.";
  if (hccmRunsBalancers) {
    const message = `${cause} HCCM runs the balancers here, and skips such a Node.`;
    const remedy = `hcloud-warden targets these Nodes as they are. Recreate the Services with loadBalancerClass: ${LOAD_BALANCER_CLASS}, or let it take over all of HCCM's balancers. To preview the takeover:`;
    const commands = ['hcloud-warden plan --manage all'];
    return [problem('provider-id-skipped', object, { key, message, remedy, commands })];
  }
  const message = `${cause} hcloud-warden targets the server all the same, but HCCM would skip it.`;
  const remedy =
    'Nothing needs doing as long as hcloud-warden runs the balancers. While it runs, new Nodes get a Hetzner provider ID when they register.';
  return [problem('provider-id-foreign', object, { key, message, remedy })];
}

function emptyIdRemedy({ node, identity }: ResolvedNode, { policy, nodeIndex }: Snapshot): Fix {
  const owner = ownerAmong(nodeIndex.nodes);
  if (owner) return { remedy: `It is left to ${owner}, which needs its own on other Nodes. See why it set none.` };
  const who = policy.writeProviderIds
    ? 'A running hcloud-warden sets it.'
    : 'hcloud-warden sets none under --write-provider-ids=false. Leave it if something else will.';
  if (identity.outcome !== 'found')
    return { remedy: `${who} To set it by hand, use hcloud:// and the ID from:`, commands: ['hcloud server list'] };
  if (identity.providerId === undefined) return { remedy: `The ${identity.note}.` };
  const patch = JSON.stringify({ spec: { providerID: identity.providerId } });
  return { remedy: `${who} By hand:`, commands: [`kubectl patch node ${shellWord(node.name)} -p ${shellWord(patch)}`] };
}

function checkPower({ node, identity }: ResolvedNode): DoctorFinding[] {
  if (identity.outcome !== 'found' || identity.server.kind !== 'cloud') return [];
  const { id, status } = identity.server.details;
  if (status !== 'off') return [];
  const message = "The Node's server is powered off.";
  const remedy = 'If it is meant to stay off, delete the Node. Otherwise:';
  return [problem('server-off', `Node/${node.name}`, { message, remedy, commands: [`hcloud server poweron ${id}`] })];
}

function hasOtherName({ node, identity }: ResolvedNode): boolean {
  return identity.outcome === 'found' && serverOf(identity).name !== node.name;
}

function checkTaint(resolvedNode: ResolvedNode, { hccm, readErrors, snapshot }: ClusterRead): DoctorFinding[] {
  const { node, identity } = resolvedNode;
  const object = `Node/${node.name}`;
  const nameFault = robotNameFault(node, identity, hccm !== undefined);
  const problems = nameFault ? [problem('node-stuck', object, nameFault)] : [];
  if (!node.taints.includes(UNINITIALIZED_TAINT)) return problems;
  const effect = `The taint ${UNINITIALIZED_TAINT} keeps pods off the Node`;
  if (node.providerId === '' && hasOtherName(resolvedNode)) {
    const message = `${effect}. HCCM looks for a server with exactly the Node's name, and the server's differs, so HCCM logs "instance not found".`;
    const { remedy, commands } = emptyIdRemedy(resolvedNode, snapshot);
    const prefix = commands ? 'With a provider ID, HCCM finds the server and lifts the taint. ' : '';
    problems.push(problem('node-stuck', object, { message, remedy: prefix + remedy, commands }));
  }
  const id = parseProviderId(node.providerId);
  // Only identw's fork of HCCM can initialise a Node whose ID has an owner, and only if that is `hetzner://N`.
  const owner = id.kind === 'owned' && !snapshot.nodeIndex.hccmReads(node) ? id.owner : undefined;
  if (owner || (!hccm && readErrors.hasRead('scope'))) {
    const why = owner
      ? `HCCM cannot lift it under the provider ID that ${owner} needs`
      : 'no HCCM was found to lift it';
    const message = `${effect}, and ${why}. hcloud-warden never does.`;
    const remedy = `${owner ? 'Start' : 'Install HCCM. Or start'} the kubelet without --cloud-provider=external, and run:`;
    const commands = [`kubectl taint node ${shellWord(node.name)} ${UNINITIALIZED_TAINT}-`];
    problems.push(problem('node-stuck', object, { message, remedy, commands }));
  }
  if (problems.length > 0) return problems;
  const message = `${effect} until HCCM lifts it, which takes seconds when all is well.`;
  const commands = hccm ? [kubectl('logs', hccm.resource, hccm.raw)] : [];
  const remedy = "If it lasts, HCCM's log has the error:";
  const causes = [{ codes: ['server-gone', 'node-unidentified', 'server-off', 'provider-id-empty'] }];
  return [problem('node-uninitialized', object, { message, remedy, commands, causes })];
}
