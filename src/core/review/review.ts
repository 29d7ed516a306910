import { keyOf } from '../annotations/table.ts';
import { type Finding, isError } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import type { Policy } from '../api/policy.ts';
import { hasOurClass, type Service, type StringMap } from '../api/service.ts';
import { defaultsFor, defaultsInCluster } from '../desired/defaults.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import type { CloudState, Snapshot } from '../snapshot/snapshot.ts';
import { type RuleContext, ruleContext } from '../validation/input.ts';
import { checkUpdate, ratchet } from '../validation/update.ts';
import { checkService, validateInCluster } from '../validation/validate.ts';
import { planWarnings } from './plan-warnings.ts';

/** Admission's two questions, asked with a cluster in sight or without. */
export interface Validator {
  defaults(service: Service): StringMap;
  review(service: Service): { readonly findings: Finding[]; readonly context: RuleContext };
}

export function offlineValidator(policy: Policy, cloud: CloudState): Validator {
  return {
    defaults: (service) => defaultsOffline(service, policy, cloud),
    review: (service) => {
      const context = offlineContext(service, policy, cloud);
      return { findings: checkService(service, context), context };
    },
  };
}

export function clusterValidator(snapshot: Snapshot): Validator {
  return {
    defaults: (service) => (snapshot.owners.isInScope(service) ? defaultsInCluster(service, snapshot) : {}),
    review: (service) => {
      const validation = validateInCluster(service, snapshot);
      const findings = snapshot.owners.isInScope(service) ? [...validation.findings, ...planWarnings(validation)] : [];
      return { findings, context: validation.context };
    },
  };
}

/** Only a problem that the change introduces stays an error. `before` is absent when the Service enters scope. */
export function validateChange(validator: Validator, before: Service | undefined, after: Service): Finding[] {
  const { findings, context } = validator.review(after);
  if (!before) return findings;
  const current = findings.some(isError)
    ? ratchet(findings, validator.review(before).findings, before, after)
    : findings;
  const changes = checkUpdate(before, after, context);
  // Two rules guard the API listener, one by the old Service and one by the live balancer. One voice is enough.
  const isLockout = changes.some(({ code }) => code === 'control-plane-lockout');
  return [...changes, ...(isLockout ? current.filter(({ code }) => code !== 'control-plane-cut-off') : current)];
}

/** Admission with no cluster in sight: `lint` and `serve --standalone`. */

export function validateOffline(service: Service, policy: Policy, cloud: CloudState = {}): Finding[] {
  return checkService(service, offlineContext(service, policy, cloud));
}

export function defaultsOffline(service: Service, policy: Policy, cloud: CloudState = {}): Record<string, string> {
  const defaults = defaultsFor(service, { policy });
  const balancer = balancerNamed(wantedName(service) ?? defaults[keyOf('name')], cloud);
  return balancer ? defaultsFor(service, { policy, balancer }) : defaults;
}

export function offlineContext(service: Service, policy: Policy, cloud: CloudState): RuleContext {
  return ruleContext(policy, cloud, isOurs(service, policy), balancerNamed(wantedName(service), cloud), false);
}

function balancerNamed(name: string | undefined, { balancers }: CloudState): Balancer | undefined {
  return balancers?.find((balancer) => balancer.name === name);
}

/** Under `auto` that depends on whether HCCM runs, which only the cluster can tell. */
function isOurs(service: Service, { manage }: Policy): boolean | undefined {
  if (hasOurClass(service) || manage === 'all') return true;
  return manage === 'class' ? false : undefined;
}
