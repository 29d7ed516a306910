/** Keeps a plan within the policy. A Service that runs is refused only the change that goes further. */

import { type AnnotationName, keyOf } from '../annotations/table.ts';
import { type Finding, isError, type Problem, withKey } from '../api/findings.ts';
import { IGNORE_LABEL } from '../api/names.ts';
import { isInScope, type Service, withAnnotations } from '../api/service.ts';
import { wantsRetained } from '../desired/balancer.ts';
import { parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { type Excess, isRetainedFor, withDenials } from '../validation/policy.ts';
import type { ValidationResult } from '../validation/validate.ts';
import type { Draft } from './builder/types.ts';
import { notReady, withoutSteps, withShortfall } from './status/ready.ts';

const KEEPS_MANAGING: Problem = {
  message: `The policy limits this namespace, so hcloud-warden keeps this balancer despite the label ${IGNORE_LABEL} or a change of class.`,
  remedy: 'To release it, label the namespace.',
};

const POLICY_CODES = ['refused-by-policy', 'policy-not-checked'];
const isRefusal = ({ code }: Finding): boolean => POLICY_CODES.includes(code);

/** `validate` and `plan` are the reconciler's own, which know nothing of the policy. */
export function planWithinPolicy(
  service: Service,
  validate: (service: Service) => ValidationResult,
  plan: (validation: ValidationResult) => Draft,
): Draft {
  const asked = validate(service);
  const { input, ownership, findings, excesses } = asked;
  const { owners, policy } = input.snapshot;
  if (!policy.tenantPolicy || ownership.role === 'conflict') return plan(asked);
  const { deny } = policy.tenantPolicy;
  const refusals = findings.filter(isRefusal);

  if (!isOnBalancer(asked)) {
    // A Service whose balancer was deleted at Hetzner was running, so a warning does not keep it from another.
    const raised = owners.bindingOf(service).missing ? findings : withDenials(findings, policy);
    const isDenied = ({ code }: Finding): boolean => code === 'open-to-all' && deny.includes(code);
    const isRefused = refusals.length > 0 || raised.some((found, at) => found !== findings[at] || isDenied(found));
    if (!isRefused || owners.bindingOf(service).shared) return plan(asked);
    const causes = raised.filter((found) => isError(found) || isRefusal(found));
    return withoutSteps(notReady('RefusedByPolicy', causes.map(withKey), []));
  }

  const instead = excesses.filter(({ isNew }) => isNew).map((excess) => excess.instead);
  const allowed = instead.some(Boolean) ? validate(instead.reduce(withValues, service)) : asked;
  const planned = plan({ ...allowed, findings: allowed.findings.filter((found) => !isRefusal(found)) });
  const refused = refusals.map((found) => ({ ...withKey(found), reason: 'RefusedByPolicy' as const }));
  const notes = [...refused, ...(isInScope(service) ? [] : [KEEPS_MANAGING])];
  if (notes.length === 0 || planned.outcome.kind !== 'status') return planned;
  return { ...planned, outcome: withShortfall(planned.outcome, notes) };
}

/**
 * The Service as its cleanup must see it. Admission does not review a Service that is being deleted, so `retain` counts
 * only if the balancer's labels already show it, and `protect` only if the balancer is already protected.
 */
export function withoutRefusedRetention(service: Service, snapshot: Snapshot): Service {
  const limits = snapshot.limitsOf(service.metadata.namespace);
  if (limits?.retain !== false || limits.rule === 'unknown') return service;
  const { held } = snapshot.owners.bindingOf(service);
  const isGranted = held && isRetainedFor(held, service.metadata.uid) && wantsRetained(parseService(service, snapshot));
  return withValues(service, { protect: 'false', ...(!isGranted && { retain: 'false' }) });
}

/** Whether the Service has its listeners on the balancer already, so that refusing it would cut traffic. */
export function isOnBalancer({ input: { service, snapshot }, ownership }: ValidationResult): boolean {
  if (ownership.role === 'holder') return ['held', 'hand-over', 'inherit'].includes(ownership.acquisition);
  const { released, shared = released } = snapshot.owners.bindingOf(service);
  return shared !== undefined && shared.id === ownership.balancer?.id;
}

function withValues(service: Service, values: Excess['instead']): Service {
  const changes = Object.entries(values ?? {}).map(([name, text]) => [keyOf(name as AnnotationName), text ?? null]);
  return withAnnotations(service, Object.fromEntries(changes));
}
