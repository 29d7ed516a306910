// Admission's findings about a Service that already exists.

import { keyOf } from '../../core/annotations/table.ts';
import type { Finding } from '../../core/api/findings.ts';
import type { Service } from '../../core/api/service.ts';
import { needsConsent } from '../../core/ownership/lookup.ts';
import { planWarnings } from '../../core/review/plan-warnings.ts';
import { validateOffline } from '../../core/review/review.ts';
import { quote } from '../../core/text.ts';
import { removeIdRemedy, replaceIdRemedy } from '../../core/validation/name.ts';
import { withDenials } from '../../core/validation/policy.ts';
import { isUnconfirmed, withoutLists } from '../../core/validation/unknown-lists.ts';
import type { ValidationResult } from '../../core/validation/validate.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf } from './codes.ts';

export function admissionProblems(
  live: Service,
  validation: ValidationResult,
  { snapshot, readErrors }: ClusterRead,
): DoctorFinding[] {
  const { input, scope, context } = validation;
  // MetalLB and its like need none of Hetzner's annotations.
  const isForeign = scope.kind === 'skipped' && !context.balancer;
  const seesCluster = readErrors.hasRead('settings', 'scope', 'nodes', 'records');
  const findings = seesCluster
    ? [...validation.findings, ...planWarnings(validation)]
    : validateOffline(input.service, snapshot.policy, snapshot.cloud);
  // Settings that could not be read may supply a location, network or type, as an unread balancer may.
  const known = readErrors.hasRead('settings') ? snapshot.cloud : withoutLists(snapshot.cloud, ['balancers']);
  return withDenials(findings, snapshot.policy)
    .filter((finding) => !isUnconfirmed(finding, live, known))
    .map((finding) => (finding.code === 'read-only-annotation' ? forExistingService(finding, validation) : finding))
    .map((finding): Finding => (isForeign ? { ...finding, severity: 'warning' } : finding))
    .map((finding) => ({ ...finding, objects: [objectOf(input.service)], commands: [] }));
}

/**
 * Admission words its finding about a read-only key for a Service that does not exist yet. On an existing Service the
 * key may be harmless, or the second balancer that the finding warns of may have been created.
 */
function forExistingService(finding: Finding, { input, ownership, context: { balancer } }: ValidationResult): Finding {
  if (finding.key !== keyOf('id') || input.parsed.values.id === balancer?.id)
    return { ...finding, severity: 'warning' };
  const hasOwn =
    ownership.role === 'holder' && (ownership.acquisition === 'held' || ownership.acquisition === 'hand-over');
  const wanted = input.snapshot.cloud.balancers?.find(({ id }) => id === input.parsed.values.id);
  if (!balancer || !hasOwn || !wanted || needsConsent(wanted, input.service.metadata.namespace)) return finding;
  const isNamed = wanted.name === input.parsed.values.name;
  const remedy = isNamed ? removeIdRemedy(wanted) : replaceIdRemedy(wanted, input.parsed, `balancer ${wanted.id}`);
  return {
    ...finding,
    message: `This key is read-only and was ignored. The Service got a second paid balancer, ${quote(balancer.name)} (${balancer.id}).`,
    remedy: `${remedy} and recreate the Service, since an edit keeps the balancer that it has.`,
  };
}
