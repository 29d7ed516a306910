import { checkAnnotationSize, isControlPlane, type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { type Finding, isError } from '../api/findings.ts';
import { BUILT_IN_CATALOGUE } from '../api/hetzner.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { hccmDefaultsFor } from '../desired/under-hccm.ts';
import { type Ownership, resolveOwnership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { otherControllerOf, type Scope, scopeOf } from '../ownership/scope.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { checkAcceptedCodes } from './accept.ts';
import {
  checkLocationOrZone,
  checkName,
  checkReadOnly,
  checkRename,
  checkType,
  checkZoneHasNodes,
} from './balancer.ts';
import { checkControlPlane, checkLiveApiListener } from './control-plane.ts';
import { checkExposure, checkLeftToOther, checkSecondController } from './exposure.ts';
import { checkHccmCanBuild, checkHccmCertificate, checkHccmLocation } from './hccm.ts';
import { checkCertificates, checkRedirects, checkSecretAccess } from './https.ts';
import { parseInContext, type RuleContext, type RuleInput, ruleContext } from './input.ts';
import { checkGraceful, checkHealthCheckPorts, checkPorts, checkProtocols } from './listeners.ts';
import { checkPrivateNetwork, checkPublicNetwork, checkPublishedAddress } from './network.ts';
import {
  checkEffects,
  checkEndpointTargets,
  checkForeignAnnotations,
  checkIgnoredFields,
  checkTimeouts,
  checkWardenKeys,
} from './no-effect.ts';
import { type Excess, judgeInCluster } from './policy.ts';
import { checkGuest, checkHolder, checkSuccessor } from './sharing.ts';

/** What the rules found for a Service in its cluster, and what they read. Admission and the reconciler share it. */
export interface ValidationResult {
  readonly input: ParsedService;
  readonly scope: Scope;
  readonly ownership: Ownership;
  readonly context: RuleContext;
  readonly findings: readonly Finding[];
  /** The limits of the policy that the Service exceeds. `findings` has them too. */
  readonly excesses: readonly Excess[];
}

/** The rules that need no cluster. Findings of the same severity are reported in this order. */
const RULES: readonly ((input: RuleInput) => readonly Finding[])[] = [
  checkReadOnly,
  checkName,
  checkLocationOrZone,
  checkHccmLocation,
  checkHccmCanBuild,
  checkType,
  ({ parsed }) => parsed.findings,
  checkPorts,
  checkControlPlane,
  checkRedirects,
  checkCertificates,
  checkExposure,
  checkPublicNetwork,
  checkPrivateNetwork,
  checkPublishedAddress,
  checkProtocols,
  checkHealthCheckPorts,
  checkForeignAnnotations,
  checkEffects,
  checkTimeouts,
  checkGraceful,
  checkEndpointTargets,
  checkWardenKeys,
  checkAcceptedCodes,
  checkIgnoredFields,
];

const MAX_FINDINGS_PER_CODE = 64;

/** Runs every rule, including those about ownership and sharing, which read the rest of the cluster. */
export function validateInCluster(service: Service, snapshot: Snapshot): ValidationResult {
  const input = parseService(service, snapshot);
  const scope = scopeOf(service, snapshot);
  const ownership = resolveOwnership(service, snapshot);
  const balancer = ownership.role === 'conflict' ? undefined : ownership.balancer;
  const managed = scope.kind === 'managed';
  const other = otherControllerOf(service, snapshot);
  const context: RuleContext = {
    ...ruleContext(snapshot.policy, snapshot.cloud, managed, balancer, ownership.role === 'guest'),
    hccmDefaults: hccmDefaultsFor(service, snapshot),
    leftToHccm: scope.kind === 'left-to-hccm',
    leftToOther: other !== undefined,
    rights: managed && ownership.role === 'holder' ? () => holderRightsOf(input, ownership) : undefined,
  };
  if (other) return { input, scope, ownership, context, findings: checkLeftToOther(input, other), excesses: [] };
  const parsed = parseInContext(service, context, input.parsed);
  const { excesses, findings: ofPolicy } = judgeInCluster({ ...input, parsed }, ownership);
  const findings = [
    ...ofPolicy,
    ...checkService(service, context, parsed),
    ...ownershipFindings(input, scope, ownership),
    ...(managed && ownership.role === 'holder' ? checkSuccessor(input, ownership) : []),
    ...(scope.kind === 'managed' ? [...checkSecretAccess(input), ...checkSecondController(input)] : []),
    ...(scope.kind === 'left-to-hccm' ? checkHccmCertificate(input) : []),
  ];
  return { input, scope, ownership, context, findings, excesses };
}

/** Runs the rules that need no cluster on a Service whose defaults have been filled in. Errors come first. */
export function checkService(
  service: Service,
  context: RuleContext,
  parsed: ParsedAnnotations = parseAnnotations(service),
): Finding[] {
  const oversize = checkAnnotationSize(service);
  if (oversize) return [oversize];
  const desired = desiredBalancer(parsed, context.balancer, context.catalogue ?? BUILT_IN_CATALOGUE);
  const input = { service, parsed, values: parsed.values, ports: tcpPorts(service), context, desired };
  const byRule = RULES.map((rule) => rule(input)).filter(({ length }) => length > 0);
  if (byRule.length === 0) return [];
  const findings = distinct(byRule.flat()).map((found) => {
    if (!parsed.defaulted.has(found.key)) return found;
    // Without this note, the Service's author would look for the key in a manifest that does not have it.
    const isWritten = service.metadata.annotations?.[found.key] !== undefined;
    const source = isWritten ? 'was filled in as a default' : "is a default in HCCM's environment";
    return { ...found, message: `${found.message} The value ${source}.` };
  });
  return [...findings.filter(isError), ...findings.filter((found) => !isError(found))];
}

/**
 * Drops repeated findings and caps the number for each code. A Service-wide key fails in the same words on every port,
 * and a Service may have thousands of ports.
 */
function distinct(findings: readonly Finding[]): Finding[] {
  const seen = new Map<string, Set<string>>();
  return findings.filter(({ code, key, message }) => {
    const ofCode = seen.get(code) ?? new Set();
    seen.set(code, ofCode);
    const before = ofCode.size;
    return before < MAX_FINDINGS_PER_CODE && ofCode.add(`${key} ${message}`).size > before;
  });
}

function ownershipFindings(input: ParsedService, scope: Scope, ownership: Ownership): Finding[] {
  if (ownership.role === 'conflict') return [ownership.finding];
  if (scope.kind !== 'managed' && scope.kind !== 'left-to-hccm') return [];
  if (ownership.role === 'guest') return checkGuest(input, ownership);
  const isManaged = scope.kind === 'managed';
  if (ownership.acquisition === 'create' && !isControlPlane(input.parsed)) return checkZoneHasNodes(input, isManaged);
  if (!isManaged) return checkRename(input, ownership);
  return [
    ...checkHolder(input, ownership),
    ...checkLiveApiListener(input, ownership.balancer),
    ...checkRename(input, ownership),
  ];
}
