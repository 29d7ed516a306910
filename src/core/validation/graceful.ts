/** Warnings about requests that will be lost, and that hcloud-warden cannot save. */

import { checkTiming, detectionSeconds } from '../annotations/health-check.ts';
import { GRACEFUL_CHECK, keyOf } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { hasGracefulTargets } from '../desired/pods.ts';
import { FOREIGN_TARGET_REMEDY } from '../nodes/left-out.ts';
import { type RuleInput, sourceKey } from './input.ts';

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
