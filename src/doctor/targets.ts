import { matchesSelector } from '../core/annotations/selector.ts';
import { keyOf } from '../core/annotations/table.ts';
import type { Balancer } from '../core/api/hetzner.ts';
import { hasHetznerId } from '../core/api/node.ts';
import { allTargets, targetKey } from '../core/api/targets.ts';
import { desiredBalancer, hccmTargetSettings, nodeFilterWithEndpoints } from '../core/desired/balancer.ts';
import { type LeftOutReason, wordingOf } from '../core/nodes/left-out.ts';
import { exclusionOf, type NodeFilter, type ResolvedNode } from '../core/nodes/node-index.ts';
import { targetFor } from '../core/nodes/target.ts';
import type { TargetReport } from '../core/plan/targets.ts';
import type { ParsedService } from '../core/snapshot/parsed-service.ts';
import { quote, shellWord } from '../core/text.ts';
import { objectOf, type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

export interface NodeTargetState {
  readonly node: string;
  /** Whether the live balancer has the Node as a target. */
  readonly isTarget: boolean;
  /** The state in words. */
  readonly reason: string;
  /** Why the Node cannot be a target, if it cannot. */
  readonly blocker?: LeftOutReason;
}

/** What doctor's checks of one Service read. */
export interface ServiceContext {
  readonly input: ParsedService;
  readonly balancer: Balancer | undefined;
  /** Whether hcloud-warden manages the Service. */
  readonly isManaged: boolean;
  /** The holder's `namespace/name`, if the Service is a guest. */
  readonly holder: string | undefined;
  /** What the planner would do with the targets, if there is a plan for them. */
  readonly planned: TargetReport | undefined;
}

/** Says for each Node whether it is a target of the Service's balancer, and why. */
export function nodeTargetStates(serviceContext: ServiceContext): NodeTargetState[] {
  const { input, balancer, isManaged, holder, planned } = serviceContext;
  const live = new Set(balancer && allTargets(balancer).map(targetKey));
  const leftOut = new Map(
    [...(planned?.leftOut.values() ?? [])].flatMap(({ reason, nodes }) => nodes.map((name) => [name, reason])),
  );
  const desired = isManaged ? desiredBalancer(input.parsed, balancer, input.snapshot.cloud.catalogue) : undefined;
  const nodeFilter =
    (desired && nodeFilterWithEndpoints(desired, input)) ?? hccmTargetSettings(input.parsed).nodeFilter;
  return input.snapshot.nodeIndex.resolved.map((resolvedNode) => {
    const node = resolvedNode.node.name;
    const isTarget = resolvedNode.keys.some((key) => live.has(key));
    if (holder) return { node, isTarget, reason: `the targets are those of ${holder}` };
    const blocker = planned ? leftOut.get(node) : blockerOf(resolvedNode, nodeFilter, serviceContext);
    if (!blocker) return { node, isTarget, reason: isTarget ? 'eligible' : 'eligible, and not added yet' };
    const { text } = wordingOf(blocker);
    return { node, isTarget, reason: isTarget ? `there now, but ${text}` : text, blocker };
  });
}

export function checkEmpty({ input, balancer }: ServiceContext, states: readonly NodeTargetState[]): Problem[] {
  if (!balancer || allTargets(balancer).length > 0) return [];
  const reasons = [...new Set(states.map(({ reason }) => reason))];
  const blockers = states.flatMap(({ blocker }) => blocker ?? []);
  const withRemedy =
    blockers.find(({ code }) => code === 'skipped-by-hccm') ?? blockers.find((blocker) => wordingOf(blocker).remedy);
  const remedy = withRemedy && wordingOf(withRemedy).remedy;
  const why = reasons.length > 0 ? ` The Nodes' reasons: ${reasons.slice(0, 3).join('; ')}.` : '';
  return [
    problem('balancer-empty', objectOf(input.service), {
      message: `The balancer ${quote(balancer.name)} has no targets, so it answers nothing.${why}`,
      remedy: remedy ?? "The Service's Events say what its controller has tried:",
      commands: remedy ? [] : [kubectl('describe', 'service', input.service)],
    }),
  ];
}

/** Finds a `node-selector` that matches the labels of Hetzner servers, but those of no Node. */
export function checkSelector(input: ParsedService): Problem[] {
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
  const message = 'It matches no Node. The label is on the Hetzner server, and only the labels of Nodes count.';
  const diagnosis = { key: keyOf('node-selector'), message, remedy: 'Label the Nodes too:', commands };
  return [problem('selector-on-server', objectOf(input.service), diagnosis)];
}

/**
 * Works out why a Node cannot be a target when there is no plan to say so, as for a balancer that HCCM runs. Targets
 * count as private only if the Service says so.
 */
function blockerOf(
  { node, identity }: ResolvedNode,
  nodeFilter: NodeFilter,
  serviceContext: ServiceContext,
): LeftOutReason | undefined {
  const { input, balancer, isManaged } = serviceContext;
  const exclusion = exclusionOf(node, nodeFilter);
  if (exclusion) return exclusion;
  if (!isManaged && !hasHetznerId(node)) return { code: 'skipped-by-hccm' };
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
