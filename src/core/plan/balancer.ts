import type { BalancerType } from '../api/hetzner.ts';
import { changeLabels } from '../api/labels.ts';
import { distinctTargets } from '../api/targets.ts';
import { type DesiredBalancer, desiredBalancer, targetSettingsWhileInvalid } from '../desired/balancer.ts';
import { portsOfPredecessor } from '../ownership/lookup.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { quote } from '../text.ts';
import type { PlanBuilder } from './builder/builder.ts';
import type { TargetReport } from './builder/types.ts';
import { planUserLabels, writeAheadLabels } from './labels.ts';
import { planListeners, planTrialChecks } from './listeners.ts';
import { canTurnPrivate, disablePublicInterface, enablePublicInterface, planNetwork } from './network.ts';
import { planTargets } from './targets/select.ts';
import { judgeTrials, reportRollbacks, startTrials, trialOf } from './trials/trials.ts';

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

  const replaced = record?.replaced ?? [];
  planListeners(builder, rights, { ownsListener: rights.ownsListener, replaced, isStillPublic });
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

// Each function below adds the step for one balancer-wide setting, unless the balancer has that value already.

export function changeType(builder: PlanBuilder, after: BalancerType): void {
  const before = builder.balancer.load_balancer_type;
  if (before.name !== after.name) builder.add({ kind: 'change-type', before, after });
}

export function changeAlgorithm(builder: PlanBuilder, after: string): void {
  const before = builder.balancer.algorithm.type;
  if (before !== after) builder.add({ kind: 'change-algorithm', before, after });
}

/**
 * The `protected` label is removed only after the protection is off. Otherwise a failure in between would make the
 * protection that hcloud-warden turned on look like someone else's.
 */
function changeProtection(builder: PlanBuilder, enabled: boolean): void {
  if (builder.balancer.protection.delete !== enabled && !builder.add({ kind: 'change-protection', enabled })) return;
  if (!enabled) builder.relabel(changeLabels(builder.balancer.labels, { protected: undefined }));
}

export function changeReverseDns(
  builder: PlanBuilder,
  wanted: Readonly<Record<'ipv4' | 'ipv6', string | null | undefined>>,
): void {
  if (!builder.balancer.public_net.enabled) return;
  for (const family of ['ipv4', 'ipv6'] as const) {
    const after = wanted[family];
    const before = builder.balancer.public_net[family].dns_ptr;
    if (after !== undefined && after?.toLowerCase() !== before?.toLowerCase()) {
      builder.add({ kind: 'change-rdns', family, before, after });
    }
  }
}
