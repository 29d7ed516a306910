import { distinctTargets } from '../api/targets.ts';
import { type DesiredBalancer, desiredBalancer, targetSettingsWhileInvalid } from '../desired/balancer.ts';
import { portsOfPredecessor } from '../ownership/lookup.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { quote } from '../text.ts';
import type { PlanBuilder } from './builder/builder.ts';
import type { TargetReport } from './builder/types.ts';
import { ownerLabels, writeAheadLabels } from './labels.ts';
import { planListeners, planTrialChecks } from './listeners.ts';
import { canTurnPrivate, disablePublicInterface, enablePublicInterface, planNetwork } from './network.ts';
import { changeAlgorithm, changeProtection, changeReverseDns, changeType } from './settings.ts';
import { planTargets } from './targets/select.ts';
import { judgeTrials, reportRollbacks, startTrials, trialOf } from './trials/trials.ts';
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
  const type = desired.type ?? builder.balancer.load_balancer_type;
  const isSmaller = type.max_targets < builder.balancer.load_balancer_type.max_targets;
  const closes = !desired.publicInterface && builder.live.public_net.enabled;
  judgeTrials(builder, { input: rights, privateTargets: desired.privateTargets, closes });
  if (!planNameAndLabels(builder, rights, desired)) return undefined;
  planUserLabels(builder, rights);

  if (!isSmaller) changeType(builder, type);
  // The Service that this one replaces may be private, so the interface waits until no listener forwards to it.
  const isOpening = desired.publicInterface && !builder.live.public_net.enabled;
  const mayTurnPublic = (): boolean =>
    isOpening && portsOfPredecessor(builder.balancer, rights.service, snapshot).length === 0;
  if (mayTurnPublic()) enablePublicInterface(builder);
  planNetwork(builder, rights, desired.privateTargets || !desired.publicInterface);
  if (!desired.publicInterface && !trialOf(builder, 'conversion') && canTurnPrivate(builder.balancer))
    disablePublicInterface(builder);
  const isStillPublic = !desired.publicInterface && builder.balancer.public_net.enabled;
  if (isStillPublic) builder.withheld.add('add-listener');

  planListeners(builder, rights, {
    ownsListener: rights.ownsListener,
    replaced: record?.replaced ?? [],
    isStillPublic,
  });
  if (mayTurnPublic()) enablePublicInterface(builder);
  const limit = (isSmaller ? type : builder.balancer.load_balancer_type).max_targets;
  const targets = planTargets(builder, rights, desired, { limit, converts: true });
  startTrials(builder, rights);

  if (!desired.publicInterface) disablePublicInterface(builder);
  const keepsTargets = builder.recheck.has('balancers') && distinctTargets(builder.balancer).length > limit;
  if (isSmaller && !keepsTargets) changeType(builder, type);

  changeAlgorithm(builder, desired.algorithm);
  // Hetzner may refuse a name with a final dot.
  const [ipv4, ipv6] = [parsed.values['ipv4-rdns'], parsed.values['ipv6-rdns']].map((name) => name?.replace(/\.$/, ''));
  changeReverseDns(builder, { ipv4, ipv6 });
  changeProtection(builder, desired.protection);
  return targets;
}

/** Carries on the trials of a Service that is invalid. They need nothing from its annotations. */
export function planTrialsOnly(builder: PlanBuilder, input: ParsedService, rights?: HolderRights): void {
  judgeTrials(builder, 'as recorded');
  if (rights && trialOf(builder, 'move')) planNetwork(builder, rights, true);
  planTrialChecks(builder);
  reportRollbacks(builder, input);
}

/** Makes the targets follow the Nodes, on a balancer whose settings stay as they are. */
export function planTargetsOnly(builder: PlanBuilder, rights: HolderRights): TargetReport | undefined {
  const { live } = builder;
  const limit = live.load_balancer_type.max_targets;
  return planTargets(builder, rights, targetSettingsWhileInvalid(live, rights), { limit, converts: false });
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
