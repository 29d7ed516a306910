/**
 * Finds the trials that a plan's steps start, and decides what becomes of each. A change that passes stays, and one that
 * fails is rolled back. A rollback stands for as long as the old setting works. If that fails too, there is nothing to
 * lose, and the two take turns.
 */

import { isNodeHealthCheck, isSameCheck } from '../../annotations/health-check.ts';
import { desiredListener } from '../../annotations/listener.ts';
import { GRACEFUL_CHECK, keyOf } from '../../annotations/table.ts';
import type { Problem } from '../../api/findings.ts';
import { type Balancer, type Listener, listenerOn } from '../../api/hetzner.ts';
import { hasLocalPolicy, type Service, tcpPorts } from '../../api/service.ts';
import { distinctTargets, healthyPorts, isPrivateTarget, targetKey } from '../../api/targets.ts';
import { type CheckChange, type Conversion, type Move, parseRollbackRecord, type Trial } from '../../api/trials.ts';
import { type PortStatus, resultOf, type TargetStatus, trustedAfterSeconds } from '../../health/assess.ts';
import { forwardedPorts, portsOfPredecessor } from '../../ownership/lookup.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { StepOf } from '../steps/step.ts';

/** While both settings fail, the old one stays for this long between two tries of the new one. */
export const TURN_SECONDS = 60;
/** A move adds every target again, so with many targets it is tried less often. */
const MOVE_SECONDS_PER_TARGET = 10;

/** What the Service asks for. An invalid Service asks for nothing new, so its trials go on as they were recorded. */
type Asked =
  { readonly input: ParsedService; readonly privateTargets?: boolean; readonly closes?: boolean } | 'as recorded';

/** Sets `builder.trials`. The network, the listeners and the targets are then planned with the setting that is due. */
export function judgeTrials(builder: PlanBuilder, asked: Asked): void {
  const recorded = parseRollbackRecord(builder.history.trials?.text, builder.live.id);
  const retry = asked === 'as recorded' ? undefined : asked.input.parsed.values.retry;
  const isRetried = retry !== undefined && recorded.some((trial) => trial.retry === retry);
  builder.trials = recorded.flatMap((trial) => {
    const current = asked === 'as recorded' ? trial : asAskedFor(trial, asked, builder.live);
    if (!current || (isRetried && current.rolledBack)) return [];
    return (current.kind === 'conversion' ? judgeConversion(builder, current) : judgeSetting(builder, current)) ?? [];
  });
}

export function trialOf<Kind extends Trial['kind']>(
  { trials }: PlanBuilder,
  kind: Kind,
  port?: number,
): Extract<Trial, { kind: Kind }> | undefined {
  return trials.find(
    (trial): trial is Extract<Trial, { kind: Kind }> =>
      trial.kind === kind && (trial.kind !== 'check' || trial.port === port),
  );
}

/** A further edit is tried against the same `before`, since that is known to work. */
function asAskedFor(
  trial: Trial,
  { input, privateTargets, closes }: Exclude<Asked, string>,
  live: Balancer,
): Trial | undefined {
  if (trial.kind === 'conversion') {
    // A listener gets a private Service's NodePort only once the balancer is closed. If the old one is dead, no route passes.
    const alive = [...forwardedPorts(live, input.service), ...distinctTargets(live).flatMap(healthyPorts)];
    const isVoid = closes && trial.ports.some((port) => !alive.includes(port));
    return trial.toPrivate === privateTargets && !isVoid ? trial : undefined;
  }
  if (trial.kind === 'move') {
    const after = wantedAddress(input);
    if (privateTargets === undefined) return undefined;
    return after === trial.after ? trial : { ...trial, after, rolledBack: false };
  }
  const { service, parsed } = input;
  const port = tcpPorts(service).find((each) => each.port === trial.port);
  const [listener, wanted] = [listenerOn(live, trial.port), port && desiredListener(service, parsed, port, [])];
  if (!listener || !wanted || !canRestoreCheck({ ...listener, health_check: trial.before }, wanted, service))
    return undefined;
  const after = wanted.health_check;
  return isSameCheck(after, trial.after) ? trial : { ...trial, after, rolledBack: false };
}

function judgeSetting(builder: PlanBuilder, trial: CheckChange | Move): Trial | undefined {
  const { live } = builder;
  if (trial.kind === 'check') {
    const check = listenerOn(live, trial.port)?.health_check;
    if (!check || !isSameCheck(check, trial.rolledBack ? trial.before : trial.after)) return awaited(builder, trial);
    // Hetzner may let a slower check finish its round before the first run of the one that replaces it.
    const replaced = trial.rolledBack ? trial.after : trial.before;
    const lateSeconds = replaced.interval > check.interval ? replaced.interval + replaced.timeout : 0;
    const isEarly = ({ result, age }: TargetStatus): boolean =>
      result === 'passed' && age < trustedAfterSeconds(check) + lateSeconds;
    const ports = targetsOn(builder, [trial.port]).map((targets) =>
      targets.map((target): TargetStatus => (isEarly(target) ? { ...target, result: 'pending' } : target)),
    );
    return judge(builder, trial, ports, TURN_SECONDS);
  }
  const address = live.private_net[0]?.ip;
  if (address === undefined || (address === trial.before) !== trial.rolledBack) return awaited(builder, trial);
  const turnSeconds = Math.max(TURN_SECONDS, MOVE_SECONDS_PER_TARGET * distinctTargets(live).length);
  const privateTargets = targetsOn(builder, trial.ports, ({ isPrivate }) => isPrivate);
  return judge(builder, trial, privateTargets, turnSeconds);
}

/**
 * A conversion is judged by its own targets. If those leave or fail for another cause while the others serve, the trial
 * ends, and the next begins with another target.
 */
function judgeConversion(builder: PlanBuilder, trial: Conversion): Trial | undefined {
  const { rolledBack, toPrivate, ports, confirmed } = trial;
  const isDue = ({ isPrivate }: TargetStatus): boolean => isPrivate === (toPrivate !== rolledBack);
  const isListed = ({ key }: TargetStatus): boolean => trial.targets.includes(key);
  const all = targetsOn(builder, ports).flat();
  const listed = all.filter(isListed);
  if (!listed.every(isDue)) {
    if (rolledBack || trial.retried) return awaited(builder, trial);
    const converted = [...new Set(listed.filter(isDue).map(({ key }) => key))];
    return converted.length === 0 ? undefined : judgeConversion(builder, { ...trial, targets: converted });
  }
  const othersServe = all.some((target) => !isListed(target) && target.status === 'healthy' && target.pod !== 'none');
  const canJudgeListed = !confirmed && resultOf(listed) !== 'idle';
  const isVoid = rolledBack ? !confirmed && listed.some(({ node }) => node?.notReady) : !canJudgeListed;
  if (isVoid && (othersServe || listed.length === 0)) return undefined;

  const judged = targetsOn(builder, ports, canJudgeListed ? isListed : isDue);
  const next = judge(builder, trial, judged, TURN_SECONDS);
  if (!next || !rolledBack) return next;
  if (next.rolledBack) return judged.some((port) => resultOf(port) === 'passed') ? { ...next, confirmed: true } : next;
  const first = judged.flat().find(({ result }) => result === 'failed');
  return othersServe || !first ? undefined : { ...next, confirmed: false, targets: [first.key] };
}

/** `ports` has, for each port, the targets that have the setting in effect. Returns undefined if the change has passed. */
function judge<T extends Trial>(
  builder: PlanBuilder,
  trial: T,
  ports: readonly (readonly TargetStatus[])[],
  turnSeconds: number,
): T | undefined {
  const results = ports.map((targets) => resultOf(withoutLatecomers(targets)));
  const has = (result: TargetStatus['result']): boolean => results.includes(result);
  if (trial.rolledBack) {
    if (has('passed') || results.every((result) => result === 'idle')) return trial;
    const hasHadTurn = ports.flat().some(({ age }) => age >= turnSeconds);
    return awaited(builder, hasHadTurn && !has('pending') ? { ...trial, rolledBack: false, retried: true } : trial);
  }
  if (has('failed')) return awaited(builder, { ...trial, rolledBack: true });
  builder.isTrialUnderWay ||= has('pending');
  if (has('pending')) return awaited(builder, trial);
  // With no pod to answer, the trial stays open. A pod or a Node that turns ready brings the next plan.
  return ports.length > 0 && !has('passed') ? trial : undefined;
}

/** Once two targets have failed, those that came after them and show no pass hold no rollback up. Nodes may keep joining. */
function withoutLatecomers(targets: readonly TargetStatus[]): readonly TargetStatus[] {
  const [, second] = targets.filter(({ result }) => result === 'failed').sort((a, b) => b.age - a.age);
  if (!second) return targets;
  return targets.filter(({ age, status, outdated }) => age >= second.age || (status === 'healthy' && !outdated));
}

function awaited<T extends Trial>(builder: PlanBuilder, trial: T): T {
  builder.recheck.add('balancers');
  return trial;
}

function targetsOn(
  builder: PlanBuilder,
  ports: readonly number[],
  filter: (target: TargetStatus) => boolean = () => true,
): TargetStatus[][] {
  return builder.ports.filter(({ port }) => ports.includes(port.port)).map(({ targets }) => targets.filter(filter));
}

/**
 * The old check is of no use once the listener forwards elsewhere or sends the PROXY header, or once Kubernetes has
 * closed the `healthCheckNodePort` that it asked.
 */
function canRestoreCheck(before: Listener, after: Listener, service: Service): boolean {
  if (before.destination_port !== after.destination_port || (after.proxyprotocol && !before.proxyprotocol))
    return false;
  return hasLocalPolicy(service) || !isNodeHealthCheck(before.health_check);
}

function wantedAddress({ parsed: { values } }: ParsedService): string {
  return values['private-ipv4'] ?? values['private-subnet-ip-range'] ?? '';
}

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

/** The ports whose setting is worth going back to on these targets. A pod whose result is still to come may pass. */
function portsThatMayWork(ports: readonly PortStatus[], filter: (target: TargetStatus) => boolean): number[] {
  const mayPass = ({ result, pod, status, outdated }: TargetStatus): boolean =>
    result === 'pending' && pod !== 'none' && (status === 'unknown' || outdated === 'awaited');
  const mayWork = (targets: readonly TargetStatus[]): boolean =>
    targets.some(({ status }) => status === 'healthy') ||
    (targets.some(mayPass) && targets.every(({ result }) => result !== 'failed'));
  return ports.filter(({ targets }) => mayWork(targets.filter(filter))).map(({ port }) => port.port);
}

/** A check that fails is not worth going back to, unless it has no pod to ask or another trial may be the cause. */
function risksTraffic({ before, after }: StepOf<'update-listener'>, { ports, trials, live }: PlanBuilder): boolean {
  const port = ports.find((each) => each.port.port === before.listen_port);
  if (!port || isSameCheck(before.health_check, after.health_check)) return false;
  const { owners } = port.input.snapshot;
  if (trials.length > 0 || owners.records.trials.has(owners.holderUidOf(live) ?? '')) return true;
  return resultOf(port.targets) === 'idle' || portsThatMayWork([port], ({ result }) => result !== 'idle').length > 0;
}

function plannedConversion({ steps, ports }: PlanBuilder): Conversion | undefined {
  const portsOf = (...keys: string[]): number[] => portsThatMayWork(ports, ({ key }) => keys.includes(key));
  const converted = steps.flatMap((step) => (step.kind === 'convert-target' ? step.before : []));
  const serving = converted.filter((target) => portsOf(targetKey(target)).length > 0);
  if (!serving[0]) return undefined;
  const [targets, toPrivate] = [serving.map(targetKey), !isPrivateTarget(serving[0])];
  return { kind: 'conversion', rolledBack: false, toPrivate, targets, ports: portsOf(...targets) };
}

function plannedMove(builder: PlanBuilder, input: ParsedService): Move | undefined {
  const recorded = trialOf(builder, 'move');
  const isStarted = builder.steps.some(({ kind }) => kind === 'detach-network');
  const address = builder.live.private_net[0]?.ip;
  if (recorded) return recorded.rolledBack || isStarted || address !== recorded.before ? recorded : undefined;
  const ports = isStarted ? portsThatMayWork(builder.ports, ({ isPrivate }) => isPrivate) : [];
  if (address === undefined || ports.length === 0) return undefined;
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
