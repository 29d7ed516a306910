/** Warnings about requests that will be lost, and that hcloud-warden cannot save. */

import { checkTiming, detectionSeconds } from '../annotations/health-check.ts';
import { GRACEFUL_CHECK, keyOf } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { hasLocalPolicy, tcpPorts } from '../api/service.ts';
import { hasGracefulTargets } from '../desired/pods.ts';
import { FOREIGN_TARGET_REMEDY } from '../nodes/left-out.ts';
import { type RuleInput, sourceKey } from './input.ts';
import type { Version } from './removed-keys.ts';

const TIMING_KEYS = ['health-check-interval', 'health-check-retries', 'health-check-timeout'] as const;
const CHECK_KEYS = [...TIMING_KEYS, 'health-check-protocol', 'health-check-port', 'health-check-http-path'] as const;
const { interval, timeout, retries } = GRACEFUL_CHECK;
const QUICK_CHECK = `Write health-check-interval: "${interval}s", -timeout: "${timeout}s" and -retries: "${retries}".`;
/** A check that takes longer than this is slow. */
export const QUICK_SECONDS = 15;

export function checkGraceful(input: RuleInput): Finding[] {
  const { parsed, ports, context } = input;
  if (!hasGracefulTargets(input) || context.managed === false) return [];
  const findings = ports.flatMap(({ port }) => {
    const values = parsed.forPort(port);
    const seconds = detectionSeconds(checkTiming(values));
    const name = seconds > QUICK_SECONDS && CHECK_KEYS.find((each) => values[each] !== undefined);
    const message = `This undoes graceful: a dead Node gets requests for up to ${seconds} s.`;
    return name ? finding('graceful-undone', sourceKey(input, port, name), message, QUICK_CHECK) : [];
  });
  if (!context.guest && context.balancer?.targets.some(({ type }) => type === 'label_selector')) {
    const message = "The balancer's label selector keeps a drained Node as a target.";
    findings.push(finding('graceful-undone', keyOf('graceful'), message, FOREIGN_TARGET_REMEDY));
  }
  return findings;
}

/** Kubernetes or the pods make these changes at another moment than the balancer can. */
export function checkLossyChange(old: Version, now: Version): Finding[] {
  const remedy = 'Do it at a quiet time, or move the traffic to a second Service.';
  const findings: Finding[] = [];
  if (hasLocalPolicy(now.service) && !hasLocalPolicy(old.service)) {
    const message = 'Nodes with no pod drop requests at once, until the health check has noticed.';
    findings.push(finding('change-drops-requests', 'spec.externalTrafficPolicy', message, remedy));
  }
  const oldPorts = new Set(tcpPorts(old.service).map(({ port }) => port));
  const name = 'uses-proxyprotocol';
  const [before, after] = [old.parsed, now.parsed];
  const gaining = tcpPorts(now.service).find(
    ({ port }) => oldPorts.has(port) && after.forPort(port)[name] && !before.forPort(port)[name],
  );
  // The removal of a port's "false" has a warning of its own.
  if (gaining && (after.overrides.get(gaining.port)?.[name] || !before.values[name])) {
    const message = 'Pods that do not expect the PROXY header fail every request.';
    const fix = 'First roll out pods that take requests with and without it, then turn this on.';
    findings.push(finding('change-drops-requests', sourceKey(now, gaining.port, name), message, fix));
  }
  return findings;
}
