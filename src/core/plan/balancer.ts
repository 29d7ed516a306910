import type { Balancer, BalancerType } from '../api/hetzner.ts';
import { distinctTargets } from '../api/targets.ts';
import {
  type DesiredBalancer,
  desiredBalancer,
  nodeFilterWithEndpoints,
  type TargetSettings,
  targetSettingsWhileInvalid,
} from '../desired/balancer.ts';
import type { HolderRights } from '../ownership/rights.ts';
import { quote } from '../text.ts';
import { unlabelledBalancer } from './create.ts';
import { ownerLabels, writeAheadLabels } from './labels.ts';
import { planListeners } from './listeners.ts';
import { canTurnPrivate, disablePublicInterface, enablePublicInterface, planNetwork } from './network.ts';
import { changeAlgorithm, changeProtection, changeReverseDns, changeType } from './settings.ts';
import { NO_HISTORY, PlanBuilder } from './steps/builder.ts';
import { placementOf } from './targets/placement.ts';
import {
  countTargets,
  type DesiredTargets,
  planTargets,
  type TargetForecast,
  type TargetReport,
} from './targets/select.ts';
import { Traffic } from './traffic.ts';
import { judgeChanges, recordChanges, rolledBackConversion } from './trials/judge.ts';
import { planUserLabels } from './user-labels.ts';

/**
 * Plans the steps that bring a holder's balancer to its desired state. The order keeps traffic flowing: a step that
 * adds capacity or a route (a larger type, the public interface, the network) comes before the listeners and targets,
 * and a step that takes one away comes after them. The exception is the public interface of a private Service, which is
 * turned off as early as it can be, and before any port is added.
 */
export function planBalancer(builder: PlanBuilder, rights: HolderRights): TargetReport | undefined {
  const { parsed, record, snapshot } = rights;
  const desired = desiredBalancer(parsed, builder.balancer, snapshot.cloud.catalogue, rights);
  if (!planNameAndLabels(builder, rights, desired)) return undefined;
  planUserLabels(builder, rights);
  const { type, isSmaller, limit } = planCapacityAndRoutes(builder, rights, desired);
  if (!desired.publicInterface) {
    if (!builder.changes.some(({ kind }) => kind === 'conversion') && canTurnPrivate(builder.balancer))
      disablePublicInterface(builder);
    if (builder.balancer.public_net.enabled) builder.withheld.add('add-listener');
  }
  planListeners(builder, rights, { ownsListener: rights.ownsListener, replaced: record?.replaced ?? [] });
  const wanted = desiredTargetsOf(builder, rights, desired, { limit, converts: true });
  const targets = wanted && planTargets(builder, snapshot.nodeIndex, wanted);
  recordChanges(builder, rights);
  if (!desired.publicInterface) disablePublicInterface(builder);
  if (isSmaller && !(builder.awaitsVerdict && distinctTargets(builder.balancer).length > limit))
    changeType(builder, type);

  changeAlgorithm(builder, desired.algorithm);
  // Hetzner may refuse a name with a final dot.
  const [ipv4, ipv6] = [parsed.values['ipv4-rdns'], parsed.values['ipv6-rdns']].map((name) => name?.replace(/\.$/, ''));
  changeReverseDns(builder, { ipv4, ipv6 });
  changeProtection(builder, desired.protection);
  return targets;
}

/**
 * Returns the numbers of the report that `planBalancer` would give, and plans only the steps that decide them. `live` is
 * undefined for a balancer that has yet to be created.
 */
export function forecastTargets(rights: HolderRights, live: Balancer | undefined): TargetForecast | undefined {
  const { parsed, snapshot } = rights;
  const desired = desiredBalancer(parsed, live, snapshot.cloud.catalogue, rights);
  const balancer = live ?? unlabelledBalancer(rights, desired);
  if (!balancer) return undefined;
  const builder = new PlanBuilder(balancer, NO_HISTORY);
  const { limit } = planCapacityAndRoutes(builder, rights, desired);
  const wanted = desiredTargetsOf(builder, rights, desired, { limit, converts: true });
  return wanted && countTargets(builder, snapshot.nodeIndex, wanted);
}

/** Plans for an invalid Service, whose balancer stays as it is except that its targets still follow the Nodes. */
export function planTargetsOnly(builder: PlanBuilder, rights: HolderRights): TargetReport | undefined {
  const { balancer } = builder;
  const limit = balancer.load_balancer_type.max_targets;
  const settings = targetSettingsWhileInvalid(balancer, rights);
  const wanted = desiredTargetsOf(builder, rights, settings, { limit, converts: false });
  return wanted && planTargets(builder, rights.snapshot.nodeIndex, wanted);
}

/** Returns false if the labels need a change that Hetzner has rejected. */
export function planOwnerLabels(builder: PlanBuilder, rights: HolderRights): boolean {
  return builder.relabel(ownerLabels(builder.balancer, rights));
}

/** Returns false if Hetzner has rejected the labels, which every later step depends on. */
function planNameAndLabels(builder: PlanBuilder, rights: HolderRights, desired: DesiredBalancer): boolean {
  const labels = writeAheadLabels(builder.balancer, rights, desired);
  const name = rights.parsed.values.name;
  const renames = name !== undefined && name !== builder.balancer.name && rights.origin !== 'adopted';
  if (renames && rights.snapshot.owners.balancerNamed(name)) {
    builder.report('NameTaken', `The balancer keeps its name, since another is called ${quote(name)}`);
  } else if (renames && builder.relabel(labels, name)) {
    return true;
  }
  return builder.relabel(labels);
}

/** Plans the steps that come before the listeners and targets. `limit` is how many targets the balancer may end with. */
function planCapacityAndRoutes(
  builder: PlanBuilder,
  rights: HolderRights,
  desired: DesiredBalancer,
): { type: BalancerType; isSmaller: boolean; limit: number } {
  const type = desired.type ?? builder.balancer.load_balancer_type;
  const isSmaller = type.max_targets < builder.balancer.load_balancer_type.max_targets;
  judgeChanges(builder, rights, desired.privateTargets);
  if (!isSmaller) changeType(builder, type);
  if (desired.publicInterface) enablePublicInterface(builder);
  planNetwork(builder, rights, desired.privateTargets || !desired.publicInterface);
  return { type, isSmaller, limit: (isSmaller ? type : builder.balancer.load_balancer_type).max_targets };
}

/** Returns undefined, and reports why, if the targets must stay as they are. */
function desiredTargetsOf(
  builder: PlanBuilder,
  rights: HolderRights,
  settings: TargetSettings,
  { limit, converts }: Pick<DesiredTargets, 'limit' | 'converts'>,
): DesiredTargets | undefined {
  const { snapshot } = rights;
  const nodeFilter = nodeFilterWithEndpoints(settings, rights);
  if (!nodeFilter) {
    builder.report(
      'EndpointsUnread',
      "The Service's EndpointSlices have not been read yet, so the targets stay as they are",
    );
    return undefined;
  }
  const { private_net, public_net, location } = builder.balancer;
  const networkId = private_net[0]?.network;
  const failed = rolledBackConversion(builder);
  const connectivity = {
    usePrivate: (failed ? !failed.toPrivate : settings.privateTargets) || !public_net.enabled,
    networkId,
    network: snapshot.cloud.network?.id === networkId ? (snapshot.cloud.network ?? undefined) : undefined,
    zone: location.network_zone,
  };
  return {
    nodeFilter,
    connectivity,
    limit,
    converts,
    ownsTarget: rights.ownsTarget,
    isAdopted: rights.record !== undefined,
    placement: placementOf(rights, builder.live),
    traffic: new Traffic(rights, builder),
  };
}
