import { matchesSelector } from '../core/annotations/selector.ts';
import { keyOf } from '../core/annotations/table.ts';
import type { Balancer } from '../core/api/hetzner.ts';
import { hasHetznerId } from '../core/api/node.ts';
import { allTargets, targetKey } from '../core/api/targets.ts';
import { desiredBalancer, hccmTargetSettings, nodeFilterWithEndpoints } from '../core/desired/balancer.ts';
import { FILTER_REMEDIES } from '../core/nodes/left-out.ts';
import { exclusionOf, type NodeFilter, type ResolvedNode } from '../core/nodes/node-index.ts';
import { targetFor } from '../core/nodes/target.ts';
import type { TargetReport } from '../core/plan/targets.ts';
import type { ParsedService } from '../core/snapshot/parsed-service.ts';
import { quote, shellWord } from '../core/text.ts';
import { objectOf, type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

export interface NodeTargetState {
  readonly node: string;
  /** Whether Hetzner has it as a target now. */
  readonly isTarget: boolean;
  readonly reason: string;
}

/** A Service with its balancer, who runs it, and what the planner makes of its targets. */
export interface ServiceContext {
  readonly input: ParsedService;
  readonly balancer: Balancer | undefined;
  readonly isManaged: boolean;
  readonly holder: string | undefined;
  readonly planned: TargetReport | undefined;
}

const SKIPPED = 'skipped by HCCM for its provider ID';

export function nodeTargetStates(serviceContext: ServiceContext): NodeTargetState[] {
  const { input, balancer, isManaged, holder, planned } = serviceContext;
  const live = new Set(balancer && allTargets(balancer).map(targetKey));
  const leftOut = new Map([...(planned?.leftOut ?? [])].flatMap(([why, names]) => names.map((name) => [name, why])));
  const desired = isManaged ? desiredBalancer(input.parsed, balancer, input.snapshot.cloud.catalogue) : undefined;
  const nodeFilter =
    (desired && nodeFilterWithEndpoints(desired, input)) ?? hccmTargetSettings(input.parsed).nodeFilter;
  return input.snapshot.nodeIndex.resolved.map((resolvedNode) => {
    const node = resolvedNode.node.name;
    const isTarget = resolvedNode.keys.some((key) => live.has(key));
    if (holder) return { node, isTarget, reason: `the targets are those of ${holder}` };
    const blocker = planned ? leftOut.get(node) : blockerOf(resolvedNode, nodeFilter, serviceContext);
    if (blocker) return { node, isTarget, reason: isTarget ? `there now, but ${blocker}` : blocker };
    return { node, isTarget, reason: isTarget ? 'eligible' : 'eligible, and not added yet' };
  });
}

/** Where there is no plan to ask. */
function blockerOf(
  { node, identity }: ResolvedNode,
  nodeFilter: NodeFilter,
  serviceContext: ServiceContext,
): string | undefined {
  const { input, balancer, isManaged } = serviceContext;
  const blocker = exclusionOf(node, nodeFilter) ?? (isManaged || hasHetznerId(node) ? undefined : SKIPPED);
  if (blocker !== undefined) return blocker;
  if (identity.outcome !== 'found') return identity.reason;
  if (!balancer) return undefined;
  const targetOrReason = targetFor(node, identity.server, {
    usePrivate: hccmTargetSettings(input.parsed).privateTargets,
    networkId: balancer.private_net[0]?.network,
    network: undefined,
    zone: balancer.location.network_zone,
  });
  return typeof targetOrReason === 'string' ? targetOrReason : undefined;
}

export function checkEmpty({ input, balancer }: ServiceContext, standings: readonly NodeTargetState[]): Problem[] {
  if (!balancer || allTargets(balancer).length > 0) return [];
  const reasons = [...new Set(standings.map(({ reason }) => reason))];
  const remedy = reasons.includes(SKIPPED)
    ? 'Mend the provider IDs of the Nodes, or let hcloud-warden run this balancer.'
    : reasons.map((reason) => FILTER_REMEDIES.get(reason) ?? input.snapshot.nodeIndex.remedyFor(reason)).find(Boolean);
  const why = reasons.length > 0 ? ` The Nodes' reasons: ${reasons.slice(0, 3).join('; ')}.` : '';
  return [
    problem('balancer-empty', objectOf(input.service), {
      message: `The balancer ${quote(balancer.name)} has no targets, so it answers nothing.${why}`,
      remedy: remedy ?? "The Service's Events say what its controller has tried:",
      commands: remedy ? [] : [kubectl('describe', 'service', input.service)],
    }),
  ];
}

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
