import { isControlPlane } from '../annotations/control-plane.ts';
import { API_DEFAULTS } from '../annotations/table.ts';
import type { Balancer } from '../api/hetzner.ts';
import { LABEL } from '../api/labels.ts';
import { directTargets, isPrivateTarget, targetKey } from '../api/targets.ts';
import { nodeFilterOf, wantsProtection, wantsPublicInterface } from '../desired/balancer.ts';
import type { HolderRights } from '../ownership/rights.ts';
import { findType } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import type { PlanBuilder } from './builder.ts';
import { intentLabels, ownerLabels } from './labels.ts';
import { planListeners } from './listeners.ts';
import { disablePublicInterface, enablePublicInterface, planNetwork } from './network.ts';
import { changeAlgorithm, changeProtection, changeReverseDns, changeType } from './settings.ts';
import { type DesiredTargets, planTargets, type TargetReport } from './targets.ts';

/**
 * Converges a holder's balancer. The order keeps traffic flowing: whatever widens it (a larger type, the public
 * interface, the network) comes before listeners and targets, and whatever narrows it comes after them.
 */
export function planBalancer(builder: PlanBuilder, rights: HolderRights): TargetReport | undefined {
  const { parsed, record, snapshot } = rights;
  if (!planNaming(builder, rights)) return undefined;
  const isPublic = wantsPublicInterface(builder.balancer, rights);
  const usePrivate =
    parsed.values['use-private-ip'] ?? (!isPublic || (rights.inherited && hasPrivateTargets(builder.balancer, rights)));
  const type = findType(snapshot, parsed.values.type ?? record?.original.type) ?? builder.balancer.load_balancer_type;
  const isSmaller = type.max_targets < builder.balancer.load_balancer_type.max_targets;

  if (!isSmaller) changeType(builder, type);
  if (isPublic) enablePublicInterface(builder);
  planNetwork(builder, rights, usePrivate || !isPublic);
  planListeners(builder, rights, { ownsListener: rights.ownsListener, replaced: record?.replaced ?? [] });
  const limit = (isSmaller ? type : builder.balancer.load_balancer_type).max_targets;
  const targets = planTargetsOf(builder, rights, {
    usePrivate,
    limit,
    converts: true,
    controlPlane: isControlPlane(parsed),
  });
  if (!isPublic) disablePublicInterface(builder);
  if (isSmaller) changeType(builder, type);

  const unstated =
    record?.original.algorithm ?? (rights.keepsUnstated ? builder.balancer.algorithm.type : API_DEFAULTS.algorithm);
  changeAlgorithm(builder, parsed.values['algorithm-type'] ?? unstated);
  changeReverseDns(builder, { ipv4: parsed.values['ipv4-rdns'], ipv6: parsed.values['ipv6-rdns'] });
  changeProtection(builder, wantsProtection(builder.balancer, rights));
  return targets;
}

/** For an invalid Service: its balancer stays as it is, but its targets still follow the Nodes. */
export function planTargetsOnly(builder: PlanBuilder, rights: HolderRights): TargetReport | undefined {
  const { balancer } = builder;
  const hasTargets = directTargets(balancer).some((target) => rights.ownsTarget(targetKey(target)));
  const stated = balancer.private_net.length > 0 && rights.parsed.values['use-private-ip'] === true;
  return planTargetsOf(builder, rights, {
    usePrivate: hasTargets ? hasPrivateTargets(balancer, rights) : stated || !balancer.public_net.enabled,
    limit: balancer.load_balancer_type.max_targets,
    converts: false,
    controlPlane: balancer.labels[LABEL.apiPort] !== undefined,
  });
}

export function planOwnerLabels(builder: PlanBuilder, rights: HolderRights): boolean {
  return builder.relabel(ownerLabels(builder.balancer, rights));
}

function planNaming(builder: PlanBuilder, rights: HolderRights): boolean {
  const labels = intentLabels(builder.balancer, rights);
  const name = rights.parsed.values.name;
  const renames = name !== undefined && name !== builder.balancer.name && rights.origin !== 'adopted';
  if (renames && rights.snapshot.owners.balancerNamed(name)) {
    builder.report('NameTaken', `The balancer keeps its name, since another is called ${quote(name)}`);
  } else if (renames && builder.relabel(labels, name)) {
    return true;
  }
  return builder.relabel(labels);
}

function hasPrivateTargets(balancer: Balancer, rights: HolderRights): boolean {
  return directTargets(balancer).some((target) => rights.ownsTarget(targetKey(target)) && isPrivateTarget(target));
}

type TargetTerms = Pick<DesiredTargets, 'limit' | 'converts'> & { usePrivate: boolean; controlPlane: boolean };

function planTargetsOf(builder: PlanBuilder, rights: HolderRights, terms: TargetTerms): TargetReport | undefined {
  const { snapshot } = rights;
  const nodeFilter = nodeFilterOf(rights, terms.controlPlane);
  if (!nodeFilter) {
    builder.report(
      'EndpointsUnread',
      "The Service's EndpointSlices have not been read yet, so the targets stay as they are",
    );
    return undefined;
  }
  const { private_net, public_net, location } = builder.balancer;
  const networkId = private_net[0]?.network;
  const connectivity = {
    usePrivate: terms.usePrivate || !public_net.enabled,
    networkId,
    network: snapshot.cloud.network?.id === networkId ? (snapshot.cloud.network ?? undefined) : undefined,
    zone: location.network_zone,
  };
  return planTargets(builder, snapshot.nodeIndex, {
    nodeFilter,
    connectivity,
    limit: terms.limit,
    converts: terms.converts,
    isOurs: rights.ownsTarget,
  });
}
