import { matchesSelector } from '../../core/annotations/selector.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { allTargets, targetKey } from '../../core/api/targets.ts';
import { desiredBalancer, hccmTargetSettings, nodeFilterWithEndpoints } from '../../core/desired/balancer.ts';
import { isIntended, type LeftOutReason, remedyForNoTargets, wordingOf } from '../../core/nodes/left-out.ts';
import { exclusionOf, type NodeFilter, type ResolvedNode } from '../../core/nodes/node-index.ts';
import { targetFor } from '../../core/nodes/target.ts';
import type { ParsedService } from '../../core/snapshot/parsed-service.ts';
import { listSome, shellWord } from '../../core/text.ts';
import type { HccmWorkload } from '../../state/read-once.ts';
import type { ServiceContext } from './controller.ts';
import { type DoctorFinding, kubectl, nodeCause, problem } from './findings.ts';
import { noReadyPods } from './health.ts';

export interface NodeTargetState {
  readonly node: string;
  /** Whether the live balancer has the Node as a target. */
  readonly isTarget: boolean;
  /** The state in words. */
  readonly reason: string;
  /** Why the Node cannot be a target, if it cannot. */
  readonly blocker?: LeftOutReason;
}

/** Says for each Node whether it is a target of the Service's balancer, and why. */
export function nodeTargetStates(serviceContext: ServiceContext): NodeTargetState[] {
  const { input, balancer, isManaged, holder, planned } = serviceContext;
  const live = new Set(balancer && allTargets(balancer).map(targetKey));
  const leftOut = new Map(
    [...(planned?.leftOut.values() ?? [])].flatMap(({ reason, nodes }) => nodes.map((name) => [name, reason])),
  );
  const settings = isManaged
    ? desiredBalancer(input.parsed, balancer, input.snapshot.cloud.catalogue)
    : hccmTargetSettings(input.parsed);
  // While the endpoints are unknown, the rest of the filter still applies.
  const nodeFilter = (isManaged && nodeFilterWithEndpoints(settings, input)) || settings.nodeFilter;
  return input.snapshot.nodeIndex.resolved.map((resolvedNode) => {
    const node = resolvedNode.node.name;
    const isTarget = resolvedNode.keys.some((key) => live.has(key));
    if (holder) return { node, isTarget, reason: `the targets are those of ${holder}` };
    const blocker = planned ? leftOut.get(node) : blockerOf(resolvedNode, nodeFilter, serviceContext);
    if (!blocker) return { node, isTarget, reason: isTarget ? 'eligible' : 'eligible, and not added yet' };
    const { text } = wordingOf(blocker);
    return { node, isTarget, reason: isTarget ? `still a target, but ${text}` : text, blocker };
  });
}

/** Finds a balancer with no target, and the Nodes that HCCM should have added and has not. */
export function checkTargets(context: ServiceContext, states: NodeTargetState[], hccm?: HccmWorkload): DoctorFinding[] {
  if (!context.balancer) return [];
  const missing = context.owner === 'hccm' && hccm ? checkHccmTargets(context, states, hccm) : [];
  return allTargets(context.balancer).length > 0 ? missing : [...missing, emptyProblem(context, states)];
}

function emptyProblem(context: ServiceContext, states: readonly NodeTargetState[]): DoctorFinding {
  const { service, snapshot } = context.input;
  const blockers = states.flatMap(({ blocker }) => blocker ?? []);
  const lacksPods = snapshot.endpointsOf(service)?.ready.size === 0;
  if (lacksPods && blockers.some(({ code }) => code === 'no-endpoint')) return noReadyPods(service, 'port-down');
  const isBlocked = blockers.length === states.length && !context.holder;
  const why = [...new Set(states.map(({ reason }) => reason))].slice(0, 3).join('; ');
  const isUnread = states.length === 0 && snapshot.nodeIndex.nodes.length > 0;
  const remedy = "The controller adds targets within seconds. After that, the Service's Events have its error:";
  const wait = { remedy, commands: [kubectl('describe', 'service', service)] };
  const blocked = states.filter(({ blocker }) => blocker && !isIntended(blocker)).map(({ node }) => node);
  return problem('balancer-empty', service, {
    message: `The balancer has no targets, so it answers nothing.${why && ` Why each Node is left out: ${why}.`}`,
    ...(isBlocked && !isUnread ? { remedy: remedyForNoTargets(blockers) } : wait),
    causes: [
      ...(context.holder ? [{ codes: ['balancer-empty', 'port-down'], objects: [`Service/${context.holder}`] }] : []),
      ...(isBlocked ? [nodeCause(blocked)] : [{ codes: ['no-controller', 'finalizer-left'] }]),
      { codes: ['selector-on-server', 'nodes-not-added'] },
    ],
  });
}

/** The reasons for which Hetzner refuses a target that HCCM asks for. HCCM then adds no further Node. */
const REFUSED: readonly LeftOutReason['code'][] = ['server-off-network', 'no-public-address', 'other-zone'];

function checkHccmTargets(context: ServiceContext, states: NodeTargetState[], hccm: HccmWorkload): DoctorFinding[] {
  const { input, balancer } = context;
  const missing = states.filter(({ isTarget, blocker }) => !isTarget && (!blocker || REFUSED.includes(blocker.code)));
  if (!balancer || missing.length === 0) return [];
  const names = missing.map(({ node }) => node);
  const { max_targets: limit } = balancer.load_balancer_type;
  const refused = missing.find(({ blocker }) => blocker)?.blocker;
  const reason = balancer.targets.length >= limit ? ({ code: 'type-full', limit } as const) : refused;
  const shared = 'HCCM has not made targets of Nodes that the Services ask for.';
  if (reason) {
    const message = `HCCM cannot make targets of ${listSome(names, 5)}: ${wordingOf(reason).text}.`;
    return [problem('nodes-not-added', input.service, { message, remedy: remedyForNoTargets([reason]), shared })];
  }
  const message = `HCCM has not made targets of these eligible Nodes: ${listSome(names, 5)}.`;
  const remedy =
    'HCCM normally adds a new Node within seconds, but does not notice when a target is removed at Hetzner. Look for an error in its log. If there is none, restart it:';
  const commands = ['logs', 'rollout restart'].map((verb) => kubectl(verb, hccm.resource, hccm.raw));
  return [problem('nodes-not-added', input.service, { message, remedy, commands, shared })];
}

/** Finds a `node-selector` that matches the labels of Hetzner servers, but those of no Node. */
export function checkSelector(input: ParsedService): DoctorFinding[] {
  const selector = input.parsed.values['node-selector'];
  const { resolved } = input.snapshot.nodeIndex;
  if (!selector || resolved.some(({ node }) => matchesSelector(selector, node.labels))) return [];
  const commands = resolved.flatMap(({ node, identity }) => {
    if (identity.outcome !== 'found' || identity.server.kind !== 'cloud') return [];
    const labels = Object.entries(identity.server.details.labels).filter(
      ([name]) => node.labels[name] === undefined && selector.some(({ key }) => key === name),
    );
    if (!matchesSelector(selector, { ...node.labels, ...Object.fromEntries(labels) })) return [];
    return `kubectl label node ${[node.name, ...labels.map((label) => label.join('='))].map(shellWord).join(' ')}`;
  });
  if (commands.length === 0) return [];
  const message =
    'The selector matches no Node. The label is on the Hetzner server, and only the labels of Nodes count.';
  const diagnosis = { key: keyOf('node-selector'), message, remedy: 'Label the Nodes too:', commands };
  return [problem('selector-on-server', input.service, diagnosis)];
}

/**
 * Works out why a Node cannot be a target when there is no plan to say so, as for a balancer that HCCM runs. Targets
 * count as private only if the Service says so.
 */
function blockerOf(resolved: ResolvedNode, nodeFilter: NodeFilter, context: ServiceContext): LeftOutReason | undefined {
  const { node, identity } = resolved;
  const { input, balancer, isManaged } = context;
  const exclusion = exclusionOf(node, nodeFilter);
  if (exclusion) return exclusion;
  if (!isManaged && !input.snapshot.nodeIndex.hccmReads(node)) return { code: 'skipped-by-hccm' };
  if (identity.outcome !== 'found') return { code: 'unidentified', problem: identity.problem };
  if (!balancer) return undefined;
  const targetOrReason = targetFor(node, identity.server, {
    usePrivate: hccmTargetSettings(input.parsed).privateTargets,
    networkId: balancer.private_net[0]?.network,
    network: undefined,
    zone: balancer.location.network_zone,
  });
  return 'code' in targetOrReason ? targetOrReason : undefined;
}
