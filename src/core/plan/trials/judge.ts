/**
 * Decides what becomes of each trial. A change that passes stays, and one that fails is rolled back. A rollback stands for
 * as long as the old setting works. If that fails too, there is nothing to lose, and the two take turns.
 */

import { isNodeHealthCheck, isSameCheck } from '../../annotations/health-check.ts';
import { desiredListener } from '../../annotations/listener.ts';
import { type Balancer, type Listener, listenerOn } from '../../api/hetzner.ts';
import { hasLocalPolicy, type Service, tcpPorts } from '../../api/service.ts';
import { distinctTargets } from '../../api/targets.ts';
import { type CheckChange, type Conversion, type Move, parseRollbackRecord, type Trial } from '../../api/trials.ts';
import { resultOf, type TargetStatus, trustedAfterSeconds } from '../../health/assess.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import type { PlanBuilder } from '../builder/builder.ts';

/** While both settings fail, the old one stays for this long between two tries of the new one. */
export const TURN_SECONDS = 60;
/** A move adds every target again, so with many targets it is tried less often. */
const MOVE_SECONDS_PER_TARGET = 10;

/** What the Service asks for. An invalid Service asks for nothing new, so its trials go on as they were recorded. */
type Asked = { readonly input: ParsedService; readonly privateTargets?: boolean } | 'as recorded';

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
  { input, privateTargets }: Exclude<Asked, string>,
  live: Balancer,
): Trial | undefined {
  if (trial.kind === 'conversion') return trial.toPrivate === privateTargets ? trial : undefined;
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
export function canRestoreCheck(before: Listener, after: Listener, service: Service): boolean {
  if (before.destination_port !== after.destination_port || (after.proxyprotocol && !before.proxyprotocol))
    return false;
  return hasLocalPolicy(service) || !isNodeHealthCheck(before.health_check);
}

export function wantedAddress({ parsed: { values } }: ParsedService): string {
  return values['private-ipv4'] ?? values['private-subnet-ip-range'] ?? '';
}
