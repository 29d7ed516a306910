/**
 * Verifies each change to a live health check, each conversion of a live target and each move of the private address,
 * and rolls it back if nothing turns healthy. A plan calls `judgeChanges` first and `recordChanges` last. In between, the
 * network, the listeners and the conversions leave in place whatever has been rolled back.
 */

import { checkSettings, isNodeHealthCheck } from '../../annotations/health-check.ts';
import { desiredListener } from '../../annotations/listener.ts';
import { keyOf } from '../../annotations/table.ts';
import type { Balancer, HealthCheck, Listener, NodeTarget } from '../../api/hetzner.ts';
import {
  type CheckChange,
  type Conversion,
  formatRollbackRecord,
  type Move,
  parseRollbackRecord,
  type RecordedChange,
} from '../../api/rollback-record.ts';
import { hasLocalPolicy, tcpPorts } from '../../api/service.ts';
import { distinctTargets, isPrivateTarget, targetKey } from '../../api/targets.ts';
import { trustedAfterSeconds, verdictSeconds, verdictsOf } from '../../health/assess.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { plural } from '../../text.ts';
import type { PlanBuilder } from '../steps/builder.ts';
import type { StepOf } from '../steps/step.ts';
import { failsEverywhere } from '../stricter-checks.ts';
import { healthOn, healthyPorts } from '../target-health.ts';

/** How much longer than its check needs a change may stay without any verdict. After that it counts as failed. */
const NO_VERDICT_SECONDS = 60;

/**
 * Sets `builder.changes` to the recorded changes that still matter: those that wait for a verdict, and those that failed
 * and that the Service still asks for. `wantsPrivate` is undefined for a guest, which has no say in the targets.
 */
export function judgeChanges(builder: PlanBuilder, input: ParsedService, wantsPrivate?: boolean): void {
  const { live, history } = builder;
  // Every check fails without a pod, so only the time with one counts.
  const seconds = Math.min(history.secondsSinceChange ?? 0, history.secondsWithPods ?? Number.POSITIVE_INFINITY);
  const recorded = parseRollbackRecord(input.parsed.values.rollback, live.id).filter((change) => {
    if (change.kind === 'check') return isRestorable(change, input, live);
    if (change.kind === 'conversion') return isConversionCurrent(change, live, wantsPrivate);
    return wantsPrivate !== undefined && (change.rolledBack || live.private_net[0]?.ip !== change.before);
  });
  builder.changes = recorded.flatMap((change) => {
    if (change.rolledBack) return reconsider(change, input, live, seconds);
    const verdict = verdictOn(change, live, seconds);
    return verdict === 'passed' ? [] : { ...change, rolledBack: verdict === 'failed' };
  });
}

/** Puts a step in front of the plan that records its changes, and reports each change that has been rolled back. */
export function recordChanges(builder: PlanBuilder, input: ParsedService): void {
  const conversion = builder.changes.find(({ kind }) => kind === 'conversion') ?? plannedConversion(builder);
  const changes = [...checkChanges(builder, input), conversion ?? [], moveToRecord(builder, input) ?? []].flat();
  builder.changes = changes;
  const record = formatRollbackRecord(builder.live.id, changes);
  if (record !== input.parsed.values.rollback) builder.steps.unshift({ kind: 'record-rollback', record });
  for (const change of changes) {
    if (change.rolledBack) builder.report('RolledBack', explainRollback(change, input));
    else builder.awaitsVerdict = true;
  }
}

/** Returns the listener with its old health check, if the check that the Service asks for has been rolled back. */
export function withRolledBackCheck({ changes }: PlanBuilder, listener: Listener): Listener {
  const change = checkChangeOn(changes, listener.listen_port);
  return change?.rolledBack ? { ...listener, health_check: change.before } : listener;
}

export function rolledBackConversion({ changes }: PlanBuilder): Conversion | undefined {
  return changes.find((change): change is Conversion => change.kind === 'conversion' && change.rolledBack);
}

export function rolledBackMove({ changes }: PlanBuilder): Move | undefined {
  return changes.find((change): change is Move => change.kind === 'move' && change.rolledBack);
}

/** Whether a recorded or planned change has yet to be verified. A second change would blur its verdict. */
export function hasUnverifiedChange({ changes, steps, live }: PlanBuilder): boolean {
  return (
    changes.some(({ rolledBack }) => !rolledBack) ||
    steps.some((step) => step.kind === 'update-listener' && changesLiveCheck(step, live))
  );
}

/**
 * A change stays rolled back, with two exceptions. The Service may now ask for something else, which is verified against
 * the same `before`, since that is known to work. Or the old check fails too, as when the new one was meant for pods that
 * have only now started. The new check then gets one more try.
 */
function reconsider(change: RecordedChange, input: ParsedService, live: Balancer, seconds: number): RecordedChange {
  if (change.kind === 'conversion') return change;
  if (change.kind === 'move') return { ...change, rolledBack: wantedAddress(input) === change.after };
  const wanted = wantedListener(input, change.port);
  if (wanted && !isSameCheck(wanted.health_check, change.after)) return { ...change, rolledBack: false };
  const oldCheckFails = verdictsOf(input, live).some(
    ({ port: { port }, listener, verdicts }) =>
      port === change.port &&
      isSameCheck(listener.health_check, change.before) &&
      seconds >= trustedAfterSeconds(change.before) &&
      verdicts.some(({ pod }) => pod === 'ready') &&
      failsEverywhere(live, port),
  );
  return oldCheckFails && !change.retried ? { ...change, rolledBack: false, retried: true } : change;
}

function isRestorable(change: CheckChange, input: ParsedService, live: Balancer): boolean {
  const listener = listenerOn(live, change.port);
  const wanted = wantedListener(input, change.port);
  if (!listener || !wanted) return false;
  return canRestoreCheck({ ...listener, health_check: change.before }, wanted, hasLocalPolicy(input.service));
}

function isConversionCurrent(change: Conversion, live: Balancer, wantsPrivate: boolean | undefined): boolean {
  if (change.toPrivate !== wantsPrivate) return false;
  // If every target is still as it was, the conversion never happened, or Hetzner rejected it.
  const unconverted = targetsOf(change, live).filter((target) => isPrivateTarget(target) !== change.toPrivate);
  return change.rolledBack || unconverted.length < change.targets.length;
}

/** Hetzner may report the old verdict until the check has had its time, or start a new target as healthy. */
function verdictOn(change: RecordedChange, live: Balancer, seconds: number): 'passed' | 'failed' | 'pending' {
  const targets = targetsAffectedBy(change, live);
  const ports = change.kind === 'check' ? [change.port] : change.ports;
  const verdicts = live.services
    .filter(({ listen_port }) => ports.includes(listen_port))
    .map(({ listen_port, health_check }) => {
      const overdue = seconds - verdictSeconds(health_check);
      const statuses = targets.map((target) => healthOn(target, listen_port).status);
      if (statuses.includes('healthy')) return seconds >= trustedAfterSeconds(health_check) ? 'passed' : 'pending';
      const isDecided = statuses.length > 0 && statuses.every((status) => status === 'unhealthy');
      return overdue >= (isDecided ? 0 : NO_VERDICT_SECONDS) ? 'failed' : 'pending';
    });
  if (verdicts.includes('failed')) return 'failed';
  return verdicts.includes('pending') ? 'pending' : 'passed';
}

function checkChanges(builder: PlanBuilder, { service }: ParsedService): CheckChange[] {
  const { live, balancer, changes, steps } = builder;
  return tcpPorts(service).flatMap(({ port }): CheckChange | [] => {
    const recorded = checkChangeOn(changes, port);
    if (recorded?.rolledBack) return recorded;
    const isStarted = steps.some(
      (step) =>
        step.kind === 'update-listener' &&
        step.after.listen_port === port &&
        changesLiveCheck(step, live) &&
        canRestoreCheck(step.before, step.after, hasLocalPolicy(service)),
    );
    const before = recorded?.before ?? (isStarted ? listenerOn(live, port)?.health_check : undefined);
    const after = listenerOn(balancer, port)?.health_check;
    if (!before || !after || isSameCheck(before, after)) return [];
    return recorded && isSameCheck(recorded.after, after)
      ? recorded
      : { kind: 'check', rolledBack: false, port, before, after };
  });
}

function changesLiveCheck({ before, after }: StepOf<'update-listener'>, live: Balancer): boolean {
  const isServing = distinctTargets(live).some((target) => healthOn(target, before.listen_port).status === 'healthy');
  return isServing && !isSameCheck(before.health_check, after.health_check);
}

/**
 * The old check is of no use once the listener forwards elsewhere or sends the PROXY header, or once Kubernetes has
 * closed the `healthCheckNodePort` that it asked.
 */
function canRestoreCheck(before: Listener, after: Listener, isLocal: boolean): boolean {
  if (before.destination_port !== after.destination_port || (after.proxyprotocol && !before.proxyprotocol))
    return false;
  return isLocal || !isNodeHealthCheck(before.health_check);
}

/** Only the conversion of a healthy target can cost traffic, so only that is recorded. */
function plannedConversion({ steps, live }: PlanBuilder): Conversion | undefined {
  const converted = steps.flatMap((step) => (step.kind === 'convert-target' ? step.before : []));
  const keys = new Set(converted.map(targetKey));
  const serving = distinctTargets(live).filter(
    (target) => keys.has(targetKey(target)) && healthyPorts(target).length > 0,
  );
  const [first] = serving;
  if (!first) return undefined;
  const ports = [...new Set(serving.flatMap(healthyPorts))];
  return {
    kind: 'conversion',
    rolledBack: false,
    toPrivate: !isPrivateTarget(first),
    targets: serving.map(targetKey),
    ports,
  };
}

/** A move costs traffic only if it drops a healthy target, so only such a move is recorded. */
function moveToRecord({ changes, steps, live }: PlanBuilder, input: ParsedService): Move | undefined {
  const recorded = changes.find((change) => change.kind === 'move');
  if (recorded?.rolledBack) return recorded;
  const isStarted = steps.some(({ kind }) => kind === 'detach-network');
  const address = live.private_net[0]?.ip;
  const after = wantedAddress(input);
  if (recorded) return isStarted || address !== recorded.before ? { ...recorded, after } : undefined;
  const ports = [...new Set(distinctTargets(live).filter(isPrivateTarget).flatMap(healthyPorts))];
  if (!isStarted || address === undefined || ports.length === 0) return undefined;
  return { kind: 'move', rolledBack: false, before: address, after, ports };
}

function explainRollback(change: RecordedChange, { service: { metadata } }: ParsedService): string {
  const retry = `then try again with "kubectl annotate service ${metadata.name} -n ${metadata.namespace} ${keyOf('rollback')}-"`;
  if (change.kind === 'check') {
    const { protocol, port } = change.after;
    const cause = `No target passed the changed health check of port ${change.port} (${protocol} on port ${port} of the Nodes)`;
    return `${cause}, so the old check was put back. Check that the Nodes answer there and that no firewall closes that port, ${retry}`;
  }
  if (change.kind === 'move') {
    const cause = `No private target passed its health check after the balancer had left the private address ${change.before}, so it goes back there`;
    return `${cause}. Check that the Nodes have a route to the new address and that their own firewalls admit it, ${retry}`;
  }
  const kind = change.toPrivate ? 'private' : 'public';
  const cause = `The switch to the targets' ${kind} addresses was rolled back, because ${plural(change.targets.length, 'healthy target')} failed the health check that way`;
  return `${cause}. Check that the Nodes answer on their ${kind} addresses and that no firewall is in the way, ${retry}`;
}

function targetsOf({ targets }: Conversion, live: Balancer): NodeTarget[] {
  return distinctTargets(live).filter((target) => targets.includes(targetKey(target)));
}

function targetsAffectedBy(change: RecordedChange, live: Balancer): readonly NodeTarget[] {
  if (change.kind === 'check') return distinctTargets(live);
  if (change.kind === 'move') return distinctTargets(live).filter(isPrivateTarget);
  return targetsOf(change, live).filter((target) => isPrivateTarget(target) === change.toPrivate);
}

function wantedListener({ service, parsed }: ParsedService, port: number): Listener | undefined {
  const servicePort = tcpPorts(service).find((each) => each.port === port);
  return servicePort && desiredListener(service, parsed, servicePort, []);
}

function wantedAddress({ parsed: { values } }: ParsedService): string {
  return values['private-ipv4'] ?? values['private-subnet-ip-range'] ?? '';
}

function checkChangeOn(changes: readonly RecordedChange[], port: number): CheckChange | undefined {
  return changes.find((change): change is CheckChange => change.kind === 'check' && change.port === port);
}

function listenerOn({ services }: Balancer, port: number): Listener | undefined {
  return services.find(({ listen_port }) => listen_port === port);
}

function isSameCheck(a: HealthCheck, b: HealthCheck): boolean {
  return checkSettings(a) === checkSettings(b);
}
