import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { type Finding, isError } from '../api/findings.ts';
import { labelsOf } from '../api/labels.ts';
import { limitsFor, type Policy } from '../api/policy.ts';
import type { AnnotationChanges, Service, StringMap } from '../api/service.ts';
import { completedForHccm, defaultsInCluster, defaultsOffline } from '../desired/defaults.ts';
import { hccmDefaultsFor, hccmDefaultsOffline } from '../desired/under-hccm.ts';
import { defaultsOfUpdate } from '../desired/update-defaults.ts';
import { adoptionNeedsConsent } from '../ownership/conflicts.ts';
import { needsConsent } from '../ownership/lookup.ts';
import { isManagedOffline, otherControllerOf } from '../ownership/scope.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import type { CloudState, Snapshot } from '../snapshot/snapshot.ts';
import { withoutAccepted } from '../validation/accept.ts';
import { type RuleContext, ruleContext } from '../validation/input.ts';
import { judgeOffline, withDenials } from '../validation/policy.ts';
import { checkUpdate, ratchet } from '../validation/update.ts';
import { checkService, validateInCluster } from '../validation/validate.ts';
import { checkNodePorts, planWarnings } from './plan-warnings.ts';

/** What admission asks about a Service: which defaults it gets, and which findings it has. */
export interface Validator {
  defaults(service: Service): StringMap;
  /** The annotations that an update gains or loses. */
  defaultsOfUpdate(before: Service, after: Service): AnnotationChanges;
  review(service: Service): Review;
}

/** The findings for one version of a Service, with what the rules for an update read of that version. */
interface Review {
  readonly findings: Finding[];
  readonly context: RuleContext;
  readonly parsed: ParsedAnnotations;
}

/** The validator for `serve --standalone`, which reads no cluster. */
export function offlineValidator(policy: Policy, cloud: CloudState): Validator {
  return {
    defaults: (service) => defaultsOffline(service, policy, cloud),
    defaultsOfUpdate: (before, after) => {
      const kept = defaultsOfUpdate(before, after, policy);
      return completedForHccm(after, kept, hccmDefaultsOffline(after, policy), policy, before);
    },
    review: (service) => {
      const context = offlineContext(service, policy, cloud);
      const limits = limitsFor(policy.tenantPolicy, service.metadata.namespace, undefined);
      const parsed = parseAnnotations(service);
      const findings = [...judgeOffline(service, context, limits), ...checkService(service, context, parsed)];
      const { balancer, managed } = context;
      const { namespace } = service.metadata;
      if (balancer && labelsOf(balancer).hccm === undefined && needsConsent(balancer, namespace))
        findings.push(adoptionNeedsConsent(balancer, namespace, { isForHccm: managed === false }));
      return { findings: withDenials(findings, policy), context, parsed };
    },
  };
}

export function clusterValidator(snapshot: Snapshot): Validator {
  return {
    defaults: (service) =>
      snapshot.owners.isInScope(service) && !otherControllerOf(service, snapshot)
        ? defaultsInCluster(service, snapshot)
        : {},
    defaultsOfUpdate: (before, after) => {
      if (otherControllerOf(after, snapshot)) return {};
      const kept = defaultsOfUpdate(before, after, snapshot.policy, snapshot);
      return completedForHccm(after, kept, hccmDefaultsFor(after, snapshot), snapshot.policy, before);
    },
    review: (service) => {
      const validation = validateInCluster(service, snapshot);
      const { context, input } = validation;
      if (!snapshot.owners.isInScope(service)) return { findings: [], context, parsed: input.parsed };
      const forecast = context.leftToOther ? [] : [...planWarnings(validation), ...checkNodePorts(validation)];
      const findings = [...validation.findings, ...forecast];
      return { findings: withDenials(findings, snapshot.policy), context, parsed: input.parsed };
    },
  };
}

/**
 * Returns the findings for a change, in which only a problem that the change introduces stays an error. `before` is
 * undefined when the Service enters scope. The warnings that the Service accepts are left out.
 */
export function validateChange(validator: Validator, before: Service | undefined, after: Service): Finding[] {
  return withoutAccepted(findingsOfChange(validator, before, after), after);
}

function findingsOfChange(validator: Validator, before: Service | undefined, after: Service): Finding[] {
  const { findings, context, parsed } = validator.review(after);
  if (!before) return findings;
  const current = findings.some(isError)
    ? ratchet(findings, validator.review(before).findings, before, after)
    : findings;
  const changes = context.leftToOther ? [] : withDenials(checkUpdate(before, after, context, parsed), context.policy);
  // Two rules guard the API listener: one compares with the old Service, and one with the live balancer. When both
  // object, only the first is reported.
  const isLockout = changes.some(({ code }) => code === 'control-plane-lockout');
  return [...changes, ...(isLockout ? current.filter(({ code }) => code !== 'control-plane-cut-off') : current)];
}

/** Validates a Service where there is no cluster to read, as in `lint`. */
export function validateOffline(service: Service, policy: Policy, cloud: CloudState = {}): Finding[] {
  return checkService(service, offlineContext(service, policy, cloud));
}

function offlineContext(service: Service, policy: Policy, cloud: CloudState): RuleContext {
  const name = wantedName(service);
  const balancer = cloud.balancers?.find((each) => each.name === name);
  return ruleContext(policy, cloud, isManagedOffline(service, policy), balancer, false);
}
