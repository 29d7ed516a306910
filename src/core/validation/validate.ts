import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { BUILT_IN_CATALOGUE } from '../api/catalogue.ts';
import { type Finding, isError } from '../api/findings.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { type Ownership, resolveOwnership } from '../ownership/resolve.ts';
import { type Scope, scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { checkControlPlane, checkLiveApiListener } from './control-plane.ts';
import { checkCertificates, checkRedirects } from './https.ts';
import { type RuleContext, type RuleInput, ruleContext } from './input.ts';
import { checkLocationOrZone, checkType } from './location.ts';
import { checkName, checkReadOnly, checkRename } from './name.ts';
import { checkPrivateNetwork, checkPublicNetwork, checkPublishedAddress } from './network.ts';
import { checkEffects, checkEndpointTargets, checkOwnKeys, checkTimeouts } from './no-effect.ts';
import { checkIgnoredFields, checkPorts } from './ports.ts';
import { checkGuest, checkHolder } from './sharing.ts';

const RULES: readonly ((input: RuleInput) => readonly Finding[])[] = [
  checkReadOnly,
  checkName,
  checkLocationOrZone,
  checkType,
  ({ parsed }) => parsed.findings,
  checkPorts,
  checkControlPlane,
  checkRedirects,
  checkCertificates,
  checkPublicNetwork,
  checkPrivateNetwork,
  checkPublishedAddress,
  checkEffects,
  checkTimeouts,
  checkEndpointTargets,
  checkOwnKeys,
  checkIgnoredFields,
];

const MOST_OF_A_CODE = 64;

/** Every problem of a Service that has had its defaults, errors first. */
export function checkService(
  service: Service,
  context: RuleContext,
  parsed: ParsedAnnotations = parseAnnotations(service),
): Finding[] {
  const desired = desiredBalancer(parsed, context.balancer, context.catalogue ?? BUILT_IN_CATALOGUE);
  const input = { service, parsed, values: parsed.values, ports: tcpPorts(service), context, desired };
  const broken = RULES.map((rule) => rule(input)).filter(({ length }) => length > 0);
  if (broken.length === 0) return [];
  const findings = distinct(broken.flat()).map((found) =>
    // Its author will look for the key in a manifest that does not have it.
    parsed.defaulted.has(found.key)
      ? { ...found, message: `${found.message} The value was filled in as a default.` }
      : found,
  );
  return [...findings.filter(isError), ...findings.filter((found) => !isError(found))];
}

/** A Service-wide key fails in the same words on every port, and there may be thousands of ports. */
function distinct(findings: readonly Finding[]): Finding[] {
  const seen = new Map<string, Set<string>>();
  return findings.filter(({ code, key, message }) => {
    const ofCode = seen.get(code) ?? new Set();
    seen.set(code, ofCode);
    const before = ofCode.size;
    return before < MOST_OF_A_CODE && ofCode.add(`${key} ${message}`).size > before;
  });
}

/** Everything that the rules say of an in-scope Service in its cluster. Admission and the reconciler share it. */
export interface ValidationResult {
  readonly input: ParsedService;
  readonly scope: Scope;
  readonly ownership: Ownership;
  readonly context: RuleContext;
  readonly findings: readonly Finding[];
}

export function validateInCluster(service: Service, snapshot: Snapshot): ValidationResult {
  const input = parseService(service, snapshot);
  const scope = scopeOf(service, snapshot);
  const ownership = resolveOwnership(service, snapshot);
  const balancer = ownership.role === 'conflict' ? undefined : ownership.balancer;
  const context = ruleContext(
    snapshot.policy,
    snapshot.cloud,
    scope.kind === 'managed',
    balancer,
    ownership.role === 'guest',
  );
  const findings = [...checkService(service, context, input.parsed), ...ownershipFindings(input, scope, ownership)];
  return { input, scope, ownership, context, findings };
}

function ownershipFindings(input: ParsedService, scope: Scope, ownership: Ownership): Finding[] {
  if (ownership.role === 'conflict') return [ownership.finding];
  if (scope.kind !== 'managed') return [];
  if (ownership.role === 'guest') return checkGuest(input, ownership);
  return [
    ...checkHolder(input, ownership),
    ...checkLiveApiListener(input, ownership.balancer),
    ...checkRename(input, ownership),
  ];
}
