/** Applies the policy file to one Service: the limits of its namespace, and `deny`. */

import { type Finding, isError } from '../api/findings.ts';
import type { Policy } from '../api/policy.ts';
import { readyCondition, type Service } from '../api/service.ts';
import type { NamespaceLimits } from '../api/tenant-policy.ts';
import { balancersIn, unansweredCreatesBeside } from '../ownership/balancer-count.ts';
import { byAge, type Ownership, resolveOwnership } from '../ownership/resolve.ts';
import { scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import type { RuleContext } from './input.ts';
import { certificateExcesses } from './policy-certificates.ts';
import { type Excess, policyFindings } from './policy-excess.ts';
import { excessesOf } from './policy-limits.ts';
import { grantedBalancer, isGuest, type PolicySubject, subjectInCluster, subjectOffline } from './policy-subject.ts';

export interface PolicyResult {
  readonly excesses: readonly Excess[];
  readonly findings: readonly Finding[];
}

const WITHIN_LIMITS: PolicyResult = { excesses: [], findings: [] };
const AWAIT_LABELS = 'Wait until hcloud-warden has seen the namespace. It sets up nothing more before then.';
const GIVE_NAMESPACE = 'Write metadata.namespace. For a namespaceSelector, give lint the Namespace object too.';
/** Only this many Services without a balancer are looked at, so that a flood of them stays cheap to refuse. */
const MOST_WAITING = 100;

export function judgeInCluster(input: ParsedService, ownership: Ownership): PolicyResult {
  const subject = subjectOf(input, ownership);
  if (!subject) return WITHIN_LIMITS;
  const excesses = excessesOf(subject, othersCounted(subject, input.snapshot));
  return { excesses, findings: policyFindings(subject, excesses, AWAIT_LABELS) };
}

/** With no cluster to read, the namespace counts as having no other balancer. */
export function judgeOffline(service: Service, context: RuleContext, limits: NamespaceLimits | undefined): Finding[] {
  if (!limits) return [];
  const subject = subjectOffline(service, context, limits);
  return policyFindings(subject, excessesOf(subject, []), GIVE_NAMESPACE);
}

/** The certificates that no listener of the Service may gain, as `Excess.certificate` names them. */
export function refusedCertificatesOf(input: ParsedService): ReadonlySet<string | undefined> {
  const { service, snapshot } = input;
  if (!snapshot.limitsOf(service.metadata.namespace)?.certificates) return new Set();
  const subject = subjectOf(input, resolveOwnership(service, snapshot));
  const refused = subject ? certificateExcesses(subject).filter(({ isNew }) => isNew) : [];
  return new Set(refused.map(({ certificate }) => certificate));
}

/** Turns each warning that `deny` names into an error. This must come before `hcloud-warden/accept` is applied. */
export function withDenials<T extends Finding>(findings: readonly T[], { tenantPolicy }: Policy): T[] {
  const deny = tenantPolicy?.deny ?? [];
  return findings.map((found) =>
    isError(found) || !deny.includes(found.code)
      ? found
      : { ...found, severity: 'error', message: `${found.message} The policy denies ${found.code}.` },
  );
}

function subjectOf(input: ParsedService, ownership: Ownership): PolicySubject | undefined {
  const { service, snapshot } = input;
  const limits = snapshot.limitsOf(service.metadata.namespace);
  if (!limits || ownership.role === 'conflict') return undefined;
  const { kind } = scopeOf(service, snapshot);
  return kind === 'out-of-scope' ? undefined : subjectInCluster(input, ownership, limits, kind === 'managed');
}

/** Names what takes up the namespace's `maxBalancers`, if that leaves no room for the Service's own balancer. */
function othersCounted(subject: PolicySubject, snapshot: Snapshot): string[] {
  const { service, balancer, limits } = subject;
  if (!limits.maxBalancers || isGuest(subject)) return [];
  const existing = balancersIn(service.metadata.namespace, snapshot).filter(({ id }) => id !== balancer?.id);
  const isDecided = grantedBalancer(subject) || existing.length >= limits.maxBalancers;
  const coming = isDecided
    ? []
    : [...new Set([...unansweredCreatesBeside(service, snapshot), ...waitingAheadOf(service, snapshot)])];
  if (existing.length + coming.length < limits.maxBalancers) return [];
  return [
    ...existing.map(({ name }) => quote(name, 32)),
    ...coming.map(({ metadata }) => `that of the Service ${metadata.name}`),
  ];
}

/**
 * The earlier Services of the namespace that are about to get a balancer. Counting them lets admission deny the last of
 * several Services that are applied together. It only adds to the count, so a tenant gains nothing by gaming it.
 */
function waitingAheadOf(service: Service, snapshot: Snapshot): Service[] {
  const { owners } = snapshot;
  const { namespace, name, uid } = service.metadata;
  const isStored = owners.serviceWithUid(uid) !== undefined && owners.isActive(owners.serviceWithUid(uid) ?? service);
  const earlier = owners
    .activeServicesIn(namespace)
    .filter((other) => other.metadata.name !== name && (!isStored || byAge(other, service) < 0))
    .filter((other) => !owners.bindingOf(other).held && readyCondition(other)?.reason !== 'InvalidService');
  return earlier.slice(0, MOST_WAITING).filter((other) => {
    if (scopeOf(other, snapshot).kind === 'skipped') return false;
    const subject = subjectOf(parseService(other, snapshot), resolveOwnership(other, snapshot));
    const isAboutTo = subject?.acquisition === 'create' || subject?.acquisition === 'adopt';
    return isAboutTo && subject.parsed.values.name !== undefined && excessesOf(subject, []).length === 0;
  });
}
