import { isControlPlane } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { clusterFinding } from '../api/codes.ts';
import { type Finding, isError } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import { LOAD_BALANCER_CLASS } from '../api/names.ts';
import { desiredBalancer, hccmTargetSettings, isPrivateOnly, nodeFilterWithEndpoints } from '../desired/balancer.ts';
import { keepLast } from '../keep-last.ts';
import { isByAnnotation, type LeftOutGroup, remedyForNoTargets, wordingOf } from '../nodes/left-out.ts';
import type { FilteredNodes, NodeIndex } from '../nodes/node-index.ts';
import { connectivityOf } from '../nodes/target.ts';
import { goneClustersIn } from '../ownership/gone-clusters.ts';
import type { HolderOwnership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { observe } from '../plan/builder/observe.ts';
import type { Plan } from '../plan/builder/types.ts';
import { desiredLocation } from '../plan/create.ts';
import { planByOwnership } from '../plan/plan.ts';
import type { Step } from '../plan/steps/step.ts';
import { definitionOf, describeStep } from '../plan/steps/table.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, plural, quote, shellWord } from '../text.ts';
import type { ValidationResult } from '../validation/validate.ts';

const TAKE_FROM_HCCM_REMEDY = `Use loadBalancerClass: ${LOAD_BALANCER_CLASS}, or replace HCCM with --manage all.`;

/** Warnings about what will happen to an admitted Service, as the reconciler would plan it. */
export function planWarnings(validation: ValidationResult): Finding[] {
  const { input, scope, ownership, findings } = validation;
  const isLeftAlone = scope.kind === 'skipped' || scope.kind === 'out-of-scope';
  if (ownership.role !== 'holder' || isLeftAlone || findings.some(isError)) return [];
  const { balancers, catalogue } = input.snapshot.cloud;
  const managed = scope.kind === 'managed';
  const { nodeFilter } = managed
    ? desiredBalancer(input.parsed, ownership.balancer, catalogue)
    : hccmTargetSettings(input.parsed);
  const filtered = input.snapshot.nodeIndex.filter(nodeFilter);
  const filterWarnings =
    filtered.passing > 0 ? [] : [noTargetsWarning('no-targets', input, [...filtered.leftOut.values()])];
  if (!managed) {
    const imported =
      ownership.acquisition === 'adopt' || ownership.acquisition === 'reclaim' ? ownership.balancer : undefined;
    return [...filterWarnings, ...checkHccmNodes(filtered), ...(imported ? [hccmImportWarning(imported)] : [])];
  }
  if (!balancers || !catalogue) return filterWarnings;
  return [
    ...(ownership.acquisition === 'adopt' ? checkAdoption(planOf(validation)) : []),
    ...(ownership.acquisition === 'create' ? checkTwin(input) : []),
    ...(filterWarnings.length > 0 ? filterWarnings : checkTargets(validation, ownership)),
  ];
}

/** The Nodes whose Cloud server has a public address and no firewall. */
const unfilteredNodes = keepLast(({ resolved }: NodeIndex) =>
  resolved.flatMap(({ node, identity }) => {
    if (identity.outcome !== 'found' || identity.server.kind !== 'cloud') return [];
    const { ipv4, ipv6, firewalls } = identity.server.details.public_net;
    return (ipv4 || ipv6) && firewalls?.length === 0 ? node.name : [];
  }),
);

/** This is only a warning, because the Nodes may filter for themselves. `doctor` also reads the firewalls' rules. */
export function checkNodePorts({ input: { parsed, snapshot }, context: { balancer } }: ValidationResult): Finding[] {
  if (!isPrivateOnly(parsed.values, balancer?.public_net.enabled) || isControlPlane(parsed)) return [];
  const nodes = unfilteredNodes(snapshot.nodeIndex);
  if (nodes.length === 0) return [];
  const message = `The balancer is private, but the NodePorts are open on the public addresses of ${listSome(nodes, 2)}.`;
  const remedy = 'Give the servers a Hetzner firewall: hcloud-warden doctor says how.';
  return [clusterFinding('node-port-open', '', message, remedy)];
}

/** The commands that take a balancer back need the twin's ID, and are too long for a warning. */
function checkTwin({ service, parsed, snapshot }: ParsedService): Finding[] {
  return goneClustersIn(snapshot).flatMap(({ name, balancers }) => {
    const left = balancers.get(parsed.values.name ?? '');
    const { namespace = service.metadata.namespace } = labelsOf(left);
    if (!left || namespace !== service.metadata.namespace) return [];
    const message = `Buys a twin of balancer ${left.id}, whose cluster seems gone.`;
    const remedy = `To take it back: hcloud-warden doctor. To delete it: hcloud-warden prune --gone-cluster ${shellWord(name)} --retained`;
    return clusterFinding('twin-of-gone-cluster', '', message, remedy);
  });
}

function planOf(validation: ValidationResult): Plan {
  return planByOwnership(validation, observe(validation.input.service, validation.input.snapshot));
}

/** Compares the Nodes that the balancer can reach with its type's limit. The plan is made only to say why there is none. */
function checkTargets(validation: ValidationResult, ownership: HolderOwnership): Finding[] {
  const { input } = validation;
  const { cloud, nodeIndex } = input.snapshot;
  const { balancer } = ownership;
  const desired = desiredBalancer(input.parsed, balancer, cloud.catalogue, holderRightsOf(input, ownership));
  const location = balancer?.location ?? desiredLocation(input);
  const nodeFilter = nodeFilterWithEndpoints(desired, input);
  if (!location || !nodeFilter || !desired.type) return [];
  const usePrivate = desired.privateTargets || !desired.publicInterface;
  const networkId = balancer?.private_net[0]?.network ?? cloud.network?.id;
  const connectivity = connectivityOf(usePrivate, networkId, location, cloud.network);
  const { reachable, uncertain } = nodeIndex.select(nodeFilter, connectivity);
  if (reachable === 0 && !uncertain.some(({ identity }) => identity.outcome === 'unknown'))
    return explainNoTargets(validation);
  const room = desired.type.max_targets;
  if (reachable <= room) return [];
  const message = `${reachable} Nodes are eligible, and the type has room for ${room}. The rest get no traffic.`;
  const remedy = 'Choose a larger type, or fewer Nodes with node-selector.';
  return [clusterFinding('too-many-targets', keyOf('type'), message, remedy)];
}

function explainNoTargets(validation: ValidationResult): Finding[] {
  const { targets } = planOf(validation);
  if (!targets || targets.nodes.length + targets.uncertain > 0) return [];
  const unreachable = [...targets.leftOut.values()].filter(({ reason }) => !isByAnnotation(reason));
  return [noTargetsWarning('no-reachable-targets', validation.input, unreachable)];
}

function noTargetsWarning(
  code: 'no-targets' | 'no-reachable-targets',
  { parsed }: ParsedService,
  leftOut: readonly LeftOutGroup[],
): Finding {
  const key = code === 'no-targets' && parsed.values['node-selector'] ? keyOf('node-selector') : '';
  const groups = leftOut.toSorted((a, b) => b.nodes.length - a.nodes.length);
  if (groups.length === 0)
    return clusterFinding(code, key, 'No Node would be a target: the cluster has none.', 'Add a Node.');
  const why = groups.slice(0, 3).map(({ reason, nodes }) => `${listSome(nodes, 2)}: ${wordingOf(reason).text}`);
  const remedy = remedyForNoTargets(groups.map(({ reason }) => reason));
  return clusterFinding(code, key, `No Node would be a target (${why.join('; ')}).`, remedy);
}

function checkHccmNodes({ withoutHetznerId }: FilteredNodes): Finding[] {
  if (withoutHetznerId.length === 0) return [];
  const names = listSome(withoutHetznerId, 3);
  const message = `HCCM runs this balancer and will skip ${names}: no hcloud:// provider ID.`;
  return [clusterFinding('hccm-skips-nodes', 'spec.loadBalancerClass', message, TAKE_FROM_HCCM_REMEDY)];
}

function hccmImportWarning({ name }: Balancer): Finding {
  const message = `HCCM will import ${quote(name, 32)}, remove its other listeners and targets, and delete it with this Service.`;
  return clusterFinding('hccm-imports-balancer', keyOf('name'), message, TAKE_FROM_HCCM_REMEDY);
}

function checkAdoption({ balancer, steps }: Plan): Finding[] {
  if (!balancer) return [];
  const count = (kind: Step['kind']): number => steps.filter((step) => step.kind === kind).length;
  const settings = steps.filter(
    (step) =>
      definitionOf(step).resource === 'setting' || step.kind === 'attach-network' || step.kind === 'update-listener',
  );
  const additions = (['listener', 'target'] as const).flatMap((noun) =>
    count(`add-${noun}`) > 0 ? `add ${plural(count(`add-${noun}`), noun)}` : [],
  );
  const changes = [...additions, ...settings.map(describeStep)];
  const hasOtherListeners = balancer.services.length > count('update-listener') && count('add-target') > 0;
  const message = `Adopts the balancer ${quote(balancer.name, 32)} (${balancer.id}). Changes: ${listSome(changes, 4) || 'none'}.${hasOtherListeners ? ' Its other listeners gain those targets too.' : ''}`;
  return [clusterFinding('adopts-balancer', keyOf('name'), message, 'Deleting the Service undoes this.')];
}
