import { isInRange } from '../address.ts';
import { isControlPlane } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import type { Problem } from '../api/findings.ts';
import type { Balancer, Network } from '../api/hetzner.ts';
import { labelsOf } from '../api/labels.ts';
import { isPrivateTarget, targetKey } from '../api/targets.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import { asProblem, PLANNED_BALANCER_ID, type PlanBuilder } from './builder/builder.ts';
import type { StepOf } from './steps/step.ts';
import { trialOf } from './trials/trials.ts';

type AttachStep = StepOf<'attach-network'>;

/**
 * Attaches the balancer to the configured network, or moves its private address. `needed` says that the balancer cannot
 * work without a network, so that a failure makes the Service not ready.
 */
export function planNetwork(builder: PlanBuilder, rights: HolderRights, needed: boolean): void {
  const { parsed, snapshot } = rights;
  const { network } = snapshot.cloud;
  const [attached] = builder.balancer.private_net;
  if (!network) {
    if (network === null && !attached) {
      const message = `Hetzner has no network ${quote(snapshot.policy.network ?? '')}`;
      const blocking = needed || builder.balancer.id === PLANNED_BALANCER_ID;
      builder.report('NetworkNotFound', { message, remedy: 'Correct HCLOUD_NETWORK.' }, blocking);
    }
    return;
  }
  keepWayBack(builder, rights, network);
  const trial = trialOf(builder, 'move');
  const due = trial && (trial.rolledBack ? trial.before : trial.after);
  const isRange = due?.includes('/');
  const ip = due ? !isRange && due : parsed.values['private-ipv4'];
  const ipRange = due ? isRange && due : parsed.values['private-subnet-ip-range'];
  const attach: AttachStep = {
    kind: 'attach-network',
    network: network.id,
    ...(ip && { ip }),
    ...(ipRange && { ipRange }),
  };
  if (attached) {
    planMove(builder, rights, attach, attached);
    return;
  }
  const isAskedFor = needed || attach.ip !== undefined;
  if (!isAskedFor && rights.origin === 'adopted') return;
  const blocker = attachBlocker(builder, rights, network, attach);
  if (blocker === undefined) builder.add(attach, needed);
  else if (isAskedFor) builder.report('NetworkUnavailable', blocker, needed);
}

export function enablePublicInterface(builder: PlanBuilder): void {
  if (!builder.balancer.public_net.enabled) builder.add({ kind: 'change-public-interface', enabled: true }, true);
}

export function canTurnPrivate({ private_net, targets }: Balancer): boolean {
  return private_net.length > 0 && targets.every(isPrivateTarget);
}

export function disablePublicInterface(builder: PlanBuilder): void {
  if (!builder.balancer.public_net.enabled) return;
  const reportOpen = (why: string): void =>
    builder.report('StillPublic', `The public interface is still on: ${why}`, true);
  if (!canTurnPrivate(builder.balancer))
    reportOpen('the balancer needs a network, and every target must be private first');
  // A conversion can be rolled back only while the public interface is on.
  else if (trialOf(builder, 'conversion')?.rolledBack === false)
    reportOpen(
      'it goes off once the targets have passed their health check on their private addresses, which needs a ready pod',
    );
  else builder.add({ kind: 'change-public-interface', enabled: false }, true);
}

/**
 * Moves the balancer to the private address or subnet that the Service asks for. The balancer has to leave the network
 * for that, which drops its private targets. If the move is known to be unsafe or to fail, this reports why instead.
 */
function planMove(
  builder: PlanBuilder,
  rights: HolderRights,
  attach: AttachStep,
  attached: { network: number; ip: string },
): void {
  const { parsed, record, snapshot } = rights;
  const reportNoMove = (why: Problem | string): void => {
    const { message, remedy } = asProblem(why);
    // A subnet that HCCM ignored, or another configured network, is no change that the Service has asked for.
    const isAskedFor = isMisplaced && (attach.ip || !labelsOf(builder.balancer).unmetSubnet);
    const reason = isAskedFor ? 'PrivateAddressRefused' : 'PrivateAddressStays';
    builder.report(reason, { message: `The private address stays ${attached.ip}: ${message}`, remedy });
  };
  const wantsRange = attach.ipRange !== undefined && !parsed.defaulted.has(keyOf('private-subnet-ip-range'));
  const isMisplaced = attach.ip
    ? attach.ip !== attached.ip
    : wantsRange && !isInRange(attached.ip, attach.ipRange ?? '');
  if (attached.network !== attach.network) {
    if (isMisplaced || !record)
      reportNoMove({
        message: `the balancer is on network ${attached.network}, not the configured one`,
        remedy: 'Detach it at Hetzner, and hcloud-warden attaches it to the configured one.',
      });
    return;
  }
  if (!isMisplaced || !snapshot.cloud.network) return;
  const hasOthersTargets = builder.balancer.targets.some(
    (target) => isPrivateTarget(target) && (target.type === 'label_selector' || !rights.ownsTarget(targetKey(target))),
  );
  const blocker =
    (record && record.network === undefined ? 'it was on the network before hcloud-warden adopted it' : undefined) ??
    (hasOthersTargets ? 'a move would drop private targets that someone else added' : undefined) ??
    (!attach.ip && labelsOf(builder.balancer).unmetSubnet
      ? { message: 'HCCM left it outside the subnet', remedy: 'Set private-ipv4 to move it.' }
      : undefined) ??
    (isControlPlane(parsed) ? 'a move would leave the control plane without targets' : undefined) ??
    attachBlocker(builder, rights, snapshot.cloud.network, attach) ??
    builder.rejectionOf(attach);
  const dropsTargets = builder.balancer.targets.some(isPrivateTarget);
  if (blocker !== undefined) reportNoMove(blocker);
  else if (builder.add({ kind: 'detach-network', ...attached, dropsTargets })) builder.add(attach);
}

/** Returns the reason why Hetzner would reject the attachment, if one is known. */
function attachBlocker(
  builder: PlanBuilder,
  { snapshot }: HolderRights,
  network: Network,
  { ip }: AttachStep,
): Problem | undefined {
  const zone = builder.balancer.location.network_zone;
  if (!network.subnets.some((subnet) => subnet.type !== 'vswitch' && subnet.network_zone === zone)) {
    const remedy = 'Choose a location in its zone, or write use-private-ip: "false".';
    return { message: `The network ${quote(network.name)} has no subnet in ${zone}`, remedy };
  }
  const remedy = 'Choose another private-ipv4.';
  return ip && isInUse(ip, snapshot, network) ? { message: `${ip} is in use on the network`, remedy } : undefined;
}

function isInUse(ip: string, { cloud }: Snapshot, network: Network): boolean {
  const hasIt = ({ private_net }: Balancer): boolean =>
    private_net.some((net) => net.network === network.id && net.ip === ip);
  return Boolean(cloud.serverIndex?.byPrivateAddress.has(ip) || cloud.balancers?.some(hasIt));
}

/** A new server may get the address that a move has left. A rollback then takes a free one of the same subnet. */
function keepWayBack(builder: PlanBuilder, { snapshot }: HolderRights, network: Network): void {
  const move = trialOf(builder, 'move');
  if (!move?.rolledBack || move.before === builder.live.private_net[0]?.ip || !isInUse(move.before, snapshot, network))
    return;
  const subnet = network.subnets.find(({ ip_range }) => isInRange(move.before, ip_range))?.ip_range ?? '';
  const neighbours = Array.from({ length: 253 }, (_, at) => move.before.replace(/\d+$/, `${at + 2}`));
  // Hetzner hands out the lowest addresses first, and the highest of a subnet is its broadcast address.
  const before = neighbours.filter((ip) => isInRange(ip, subnet) && !isInUse(ip, snapshot, network)).at(-2);
  if (before) builder.trials = builder.trials.map((trial) => (trial === move ? { ...move, before } : trial));
}
