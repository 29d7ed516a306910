/** Finds the trials that a plan's steps start, and reports those that have been rolled back. */

import { isNodeHealthCheck, isSameCheck } from '../../annotations/health-check.ts';
import { GRACEFUL_CHECK, keyOf } from '../../annotations/table.ts';
import type { Problem } from '../../api/findings.ts';
import { listenerOn } from '../../api/hetzner.ts';
import { tcpPorts } from '../../api/service.ts';
import { distinctTargets, healthyPorts, isPrivateTarget, targetKey } from '../../api/targets.ts';
import type { CheckChange, Conversion, Move, Trial } from '../../api/trials.ts';
import { hasReadyPod } from '../../health/assess.ts';
import { portsOfPredecessor } from '../../ownership/lookup.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { StepOf } from '../steps/step.ts';
import { canRestoreCheck, trialOf, wantedAddress } from './judge.ts';

/** Called once the network, the listeners and the targets are planned. Only a change that can cost traffic is a trial. */
export function startTrials(builder: PlanBuilder, input: ParsedService): void {
  const conversion = trialOf(builder, 'conversion') ?? plannedConversion(builder);
  builder.trials = [...checkChanges(builder, input), conversion ?? [], plannedMove(builder, input) ?? []].flat();
  if (builder.steps.length > 0 && hasOpenTrial(builder)) builder.recheck.add('balancers');
  reportRollbacks(builder, input);
}

export function reportRollbacks(builder: PlanBuilder, { service, parsed, snapshot }: ParsedService): void {
  const time = Math.floor((snapshot.now ?? 0) / 1000);
  const unused = (value: string | undefined): boolean => value !== undefined && value !== parsed.values.retry;
  const retry = [...builder.trials.map((trial) => trial.retry), `${time}`].find(unused) ?? `${time + 1}`;
  const { name, namespace } = service.metadata;
  const command = `kubectl annotate --overwrite service ${name} -n ${namespace} ${keyOf('retry')}=${retry}`;
  builder.trials = builder.trials.map((trial) => {
    if (!trial.rolledBack) return trial;
    const { message, remedy } = explainRollback(trial);
    builder.report('RolledBack', { message, remedy: `${remedy}, then try again with "${command}".` });
    return { ...trial, retry };
  });
}

/** Whether a recorded or planned change has yet to be verified. A second change would blur its result. */
export function hasOpenTrial(builder: PlanBuilder): boolean {
  return (
    builder.trials.some(({ rolledBack }) => !rolledBack) ||
    builder.steps.some((step) => step.kind === 'update-listener' && risksTraffic(step, builder))
  );
}

function checkChanges(builder: PlanBuilder, { service, snapshot }: ParsedService): CheckChange[] {
  return tcpPorts(service).flatMap(({ port }): CheckChange | [] => {
    const recorded = trialOf(builder, 'check', port);
    const after = listenerOn(builder.balancer, port)?.health_check;
    const update = updateOf(builder, port);
    if (recorded) {
      // The trial ends when the listener keeps the old check because the user took the change back, or Hetzner refused it.
      const staysRolledBack = recorded.rolledBack && !isSameCheck(recorded.before, recorded.after);
      return !staysRolledBack && !update && after && isSameCheck(recorded.before, after) ? [] : recorded;
    }
    if (!update || !after || !risksTraffic(update, builder)) return [];
    if (canRestoreCheck(update.before, update.after, service))
      return { kind: 'check', rolledBack: false, port, before: update.before.health_check, after };
    // A successor cannot go back to its predecessor's check, so it falls back on a connection to its own NodePort.
    const before = { protocol: 'tcp', port: update.after.destination_port, ...GRACEFUL_CHECK } as const;
    const isPlain = isNodeHealthCheck(after) || (after.protocol === 'tcp' && after.port === before.port);
    const isMove = portsOfPredecessor(builder.live, service, snapshot).includes(port);
    return isMove && !isPlain ? { kind: 'check', rolledBack: false, port, before, after } : [];
  });
}

export function updateOf({ steps }: PlanBuilder, port: number): StepOf<'update-listener'> | undefined {
  return steps.filter((step) => step.kind === 'update-listener').find(({ after }) => after.listen_port === port);
}

/** A check that ready pods fail is not worth going back to, unless another trial on the balancer may be the cause. */
function risksTraffic({ before, after }: StepOf<'update-listener'>, { ports, trials, live }: PlanBuilder): boolean {
  const port = ports.find((each) => each.port.port === before.listen_port);
  if (!port || isSameCheck(before.health_check, after.health_check)) return false;
  const { owners } = port.input.snapshot;
  if (trials.length > 0 || owners.records.trials.has(owners.holderUidOf(live) ?? '')) return true;
  const statuses = port.targets.filter(({ result }) => result !== 'idle').map(({ status }) => status);
  return (
    statuses.includes('healthy') || statuses.length === 0 || (hasReadyPod(port) && !statuses.includes('unhealthy'))
  );
}

function plannedConversion({ steps, live }: PlanBuilder): Conversion | undefined {
  const keys = new Set(steps.flatMap((step) => (step.kind === 'convert-target' ? targetKey(step.before) : [])));
  const serving = distinctTargets(live).filter(
    (target) => keys.has(targetKey(target)) && healthyPorts(target).length > 0,
  );
  const [first] = serving;
  if (!first) return undefined;
  const [targets, ports] = [serving.map(targetKey), [...new Set(serving.flatMap(healthyPorts))]];
  return { kind: 'conversion', rolledBack: false, toPrivate: !isPrivateTarget(first), targets, ports };
}

function plannedMove(builder: PlanBuilder, input: ParsedService): Move | undefined {
  const { steps, live } = builder;
  const recorded = trialOf(builder, 'move');
  const isStarted = steps.some(({ kind }) => kind === 'detach-network');
  const address = live.private_net[0]?.ip;
  if (recorded) return recorded.rolledBack || isStarted || address !== recorded.before ? recorded : undefined;
  const ports = [...new Set(distinctTargets(live).filter(isPrivateTarget).flatMap(healthyPorts))];
  if (!isStarted || address === undefined || ports.length === 0) return undefined;
  return { kind: 'move', rolledBack: false, before: address, after: wantedAddress(input), ports };
}

function explainRollback(trial: Trial): Problem {
  if (trial.kind === 'check') {
    const { protocol, port } = trial.after;
    return {
      message: `No target passed the changed health check of port ${trial.port} (${protocol} on port ${port} of the Nodes), so the old check was put back.`,
      remedy: 'Check that the Nodes answer there and that no firewall closes that port',
    };
  }
  if (trial.kind === 'move') {
    return {
      message: `No private target passed its health check at the balancer's new private address, so it goes back to ${trial.before}.`,
      remedy: 'Check that the Nodes have a route to the new address and that their own firewalls admit it',
    };
  }
  const kind = trial.toPrivate ? 'private' : 'public';
  return {
    message: `The switch to the targets' ${kind} addresses was rolled back, because ${plural(trial.targets.length, 'healthy target')} failed the health check that way.`,
    remedy: `Check that the Nodes answer on their ${kind} addresses and that no firewall is in the way`,
  };
}
