// Gives a manifest the findings that admission would give to its creation, with a position for each finding.

import { isControlPlane } from '../../core/annotations/control-plane.ts';
import { parseAnnotations } from '../../core/annotations/parse.ts';
import { type AnnotationName, keyOf } from '../../core/annotations/table.ts';
import type { Finding } from '../../core/api/findings.ts';
import { IGNORE_LABEL } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { type Service, withAnnotations } from '../../core/api/service.ts';
import { limitsFor, type NamespaceLabels } from '../../core/api/tenant-policy.ts';
import { defaultsOffline } from '../../core/desired/defaults.ts';
import { isManagedOffline } from '../../core/ownership/scope.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';
import { ruleContext } from '../../core/validation/input.ts';
import { judgeOffline, withDenials } from '../../core/validation/policy.ts';
import { checkService } from '../../core/validation/validate.ts';
import type { PlacedFinding } from './codes.ts';
import { isAnnotationKey } from './keys.ts';
import type { Manifest } from './manifests.ts';
import type { Member, SharingResult } from './together.ts';
import { entryOf, type MapEntry } from './tree.ts';
import { hasVariable, standInFor, withoutUnfilled } from './variables.ts';

/** A mistake in one of these keys may be the only reason why a Service seems out of scope, so it is still reported. */
const SCOPE_KEYS = ['kind', 'spec', 'spec.type', 'spec.loadBalancerClass', IGNORE_LABEL];
/** The annotations that an overlay may add to supply what its base lacks. */
const CURED_BY: Readonly<Record<string, readonly AnnotationName[]>> = {
  'missing-name': ['name'],
  'missing-location': ['location', 'network-zone'],
  'missing-certificate': ['http-certificates', 'certificate-type'],
  'missing-certificate-domains': ['http-managed-certificate-domains'],
};
/** Findings with these codes point at the value, and all others point at the key. */
const VALUE_CODES = ['invalid-value', 'not-offered', 'unrecognised-value', 'address-outside-subnet'];

/**
 * Returns the mistakes in how the manifest is written, followed by what admission would say to its creation. `sharing`
 * is the one among the other Services of the run, and `patchedKeys` are the annotations that an overlay adds.
 */
export function reviewManifest(
  manifest: Manifest,
  policy: Policy,
  sharing: SharingResult | undefined,
  patchedKeys: ReadonlySet<string>,
  namespaceLabels: NamespaceLabels,
): PlacedFinding[] {
  const service = asAdmitted(manifest, policy);
  const context = ruleContext(policy, {}, isManagedOffline(service, policy), undefined, sharing?.isGuest ?? false);
  const { namespace } = manifest.service.metadata;
  const known = namespace === '' || hasVariable(namespace) ? undefined : namespace;
  const limits = limitsFor(policy.tenantPolicy, known, namespaceLabels.get(namespace));
  const ofPolicy = judgeOffline(service, context, limits).filter(({ key }) => !patchedKeys.has(key));
  const reviewed = withoutUnfilled(
    [...ofPolicy, ...checkService(service, context), ...(sharing?.findings ?? [])],
    service,
  );
  const written = withRemediesOf(reviewed, manifest.findings);
  const hasUnparsedPort = written.some(
    ({ code, key }) => code === 'wrong-type' && key.startsWith(manifest.portsPath.join('.')),
  );
  const isMoot = ({ code }: Finding): boolean => {
    if (CURED_BY[code]?.some((name) => patchedKeys.has(keyOf(name)))) return true;
    if (code === 'control-plane-not-allowed') return hasVariable(namespace);
    return code === 'no-tcp-port' && hasUnparsedPort;
  };
  const placed = reviewed
    .filter((found) => !isMoot(found))
    .map((found) => ({ ...found, at: offsetOf(found, manifest) }));
  return [...withoutAccepted(written, service), ...enforced(placed, service, policy)];
}

/** The mistakes that are reported in a manifest that is not checked whole. */
export function scopeFindings({ findings }: Manifest): PlacedFinding[] {
  return findings.filter(({ key }) => SCOPE_KEYS.includes(key));
}

export function hasUnfilledValue(manifest: Manifest): boolean {
  return unfilledKeys(manifest).length > 0;
}

export function memberOf(manifest: Manifest, file: string, policy: Policy): Member {
  const { namespace } = manifest.service.metadata;
  const hasNamespace = namespace !== '' && !hasVariable(namespace);
  return { file, service: asAdmitted(manifest, policy), hasNamespace, unfilledKeys: unfilledKeys(manifest) };
}

/** If an unquoted value is also invalid, as `yes` is for "true", quoting it is no fix. Admission's remedy is used. */
export function withRemediesOf(reviewed: readonly Finding[], written: readonly PlacedFinding[]): PlacedFinding[] {
  const remedies = new Map(
    reviewed.filter(({ code }) => code === 'invalid-value').map(({ key, remedy }) => [key, remedy]),
  );
  return written.map((found) =>
    found.code === 'unquoted-value' ? { ...found, remedy: remedies.get(found.key) ?? found.remedy } : found,
  );
}

/** Applies the policy's `deny`, `hcloud-warden/accept` and then `--enforcement`, in the order that admission does. */
export function enforced(findings: readonly PlacedFinding[], service: Service, policy: Policy): PlacedFinding[] {
  const kept = withoutAccepted(withDenials(findings, policy), service);
  return policy.enforcement === 'warn' ? kept.map((found) => ({ ...found, severity: 'warning' })) : kept;
}

export function offsetIn({ at, value }: MapEntry, { code }: Finding): number {
  return VALUE_CODES.includes(code) && value.kind === 'scalar' && value.value !== null ? value.at : at;
}

function unfilledKeys({ service }: Manifest): string[] {
  const entries = Object.entries(service.metadata.annotations ?? {});
  return entries.flatMap(([key, value]) => (isAnnotationKey(key, 'annotations') && hasVariable(value) ? key : []));
}

function asAdmitted(manifest: Manifest, policy: Policy): Service {
  const { annotations = {} } = manifest.service.metadata;
  const unfilled = Object.fromEntries(
    unfilledKeys(manifest).map((key) => [key, standInFor(key, annotations[key] ?? '')]),
  );
  const service = inNamespace(withAnnotations(manifest.service, unfilled), policy);
  return withAnnotations(service, defaultsOffline(service, policy));
}

/** `kubectl -n` or Helm may put a Service with no namespace anywhere, so lint assumes one where it is allowed. */
function inNamespace(service: Service, policy: Policy): Service {
  if (service.metadata.namespace) return service;
  const namespace = isControlPlane(parseAnnotations(service)) ? policy.namespace : 'default';
  return { ...service, metadata: { ...service.metadata, namespace } };
}

/** Returns the offset of the finding's key or value. If the file lacks that key, returns that of its nearest parent. */
function offsetOf(found: Finding, manifest: Manifest): number {
  let nearest: MapEntry = { at: manifest.tree.at, value: manifest.tree };
  for (const key of pathOf(found.key, manifest)) {
    const entry = entryOf(nearest.value, key);
    if (!entry) return nearest.at;
    nearest = entry;
  }
  return offsetIn(nearest, found);
}

function pathOf(key: string, { annotationsPath, portsPath }: Manifest): readonly string[] {
  if (key.includes('/')) return [...annotationsPath, key];
  if (key === 'metadata.annotations') return annotationsPath;
  return key === 'spec.ports' ? portsPath : key.split('.');
}
