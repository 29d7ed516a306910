// Gives a manifest, or annotations without their Service, the findings of admission, each with its position.
import { isControlPlane, parseAnnotations } from '../../core/annotations/parse.ts';
import { type AnnotationName, keyOf, parsePortKey } from '../../core/annotations/table.ts';
import { finding } from '../../core/api/codes.ts';
import type { Finding } from '../../core/api/findings.ts';
import { limitsFor, type NamespaceLabels, type Policy } from '../../core/api/policy.ts';
import { isReviewed, type Service, withAnnotations } from '../../core/api/service.ts';
import { defaultsOffline } from '../../core/desired/defaults.ts';
import { isManagedOffline } from '../../core/ownership/scope.ts';
import { validateOffline } from '../../core/review/review.ts';
import { replacedKeyOf } from '../../core/snapshot/owner-index.ts';
import { quote, shorten } from '../../core/text.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';
import { ruleContext } from '../../core/validation/input.ts';
import { judgeOffline, withDenials } from '../../core/validation/policy.ts';
import { checkService } from '../../core/validation/validate.ts';
import { findingAt, type PlacedFinding } from './codes.ts';
import { duplicateKeyFinding } from './fields.ts';
import { hasVariable, isAnnotationKey, isVariable, standInFor, withoutUnfilled } from './keys.ts';
import type { Manifest, SpecField } from './manifests.ts';
import type { AnnotationSet } from './search.ts';
import type { Member, SharingResult } from './together.ts';
import { entryOf, isNull, type MapEntry, type Tree } from './tree.ts';

/** The annotations that an overlay may add to supply what its base lacks. */
const CURED_BY: Readonly<Record<string, readonly AnnotationName[]>> = {
  'missing-name': ['name'],
  'missing-location': ['location', 'network-zone'],
  'missing-certificate': ['http-certificates', 'certificate-type'],
  'missing-certificate-domains': ['http-managed-certificate-domains'],
  'too-many-ports': ['type'],
};
const VALUE_CODES = ['invalid-value', 'not-offered', 'unrecognised-value'];
/** The findings that hold whatever else the Service says. */
const CODES_OF_ONE_KEY = [...VALUE_CODES, 'unknown-annotation', 'open-to-all', 'unknown-code', 'read-only-annotation'];

/** What the other files say about a Service. `patchedKeys` are the annotations that an overlay adds. */
type Surroundings = { sharing?: SharingResult; patchedKeys: ReadonlySet<string>; namespaceLabels: NamespaceLabels };

/** Returns the mistakes in how the manifest is written, followed by what admission would say to its creation. */
export function reviewManifest({ manifest, service }: Member, policy: Policy, run: Surroundings): PlacedFinding[] {
  const { sharing, patchedKeys, namespaceLabels } = run;
  const context = ruleContext(policy, {}, isManagedOffline(service, policy), undefined, sharing?.isGuest ?? false);
  const { namespace } = manifest.service.metadata;
  const known = namespace === '' || hasVariable(namespace) ? undefined : namespace;
  const limits = limitsFor(policy.tenantPolicy, known, namespaceLabels.get(namespace));
  const ofPolicy = judgeOffline(service, context, limits).filter(({ key }) => !patchedKeys.has(key));
  const all = [...ofPolicy, ...checkService(service, context), ...(sharing?.findings ?? [])];
  const reviewed = withoutUnfilled(all, service);
  const written = withRemediesOf(reviewed, manifest.findings);
  const hasUnparsedPort = written.some(
    ({ code, key }) => code === 'wrong-type' && /^spec\.(ports|listeners)/.test(key),
  );
  const isMoot = ({ code }: Finding): boolean => {
    if (CURED_BY[code]?.some((name) => patchedKeys.has(keyOf(name)))) return true;
    // A successor gets these from the balancer of the Service that it replaces.
    if (['missing-name', 'missing-location'].includes(code)) return replacedKeyOf(service) !== undefined;
    if (code === 'control-plane-not-allowed') return hasVariable(namespace);
    return code === 'no-tcp-port' && hasUnparsedPort;
  };
  const placed = reviewed.flatMap((found) => (isMoot(found) ? [] : { ...found, at: offsetOf(found, manifest) }));
  return [...withoutAccepted(written, service), ...enforced(placed, service, policy)];
}

export function memberOf(manifest: Manifest, file: string, policy: Policy): Member {
  const { namespace, annotations = {} } = manifest.service.metadata;
  const unfilled = Object.entries(annotations).flatMap(([key, value]) =>
    isAnnotationKey(key, 'annotations') && hasVariable(value) ? [[key, standInFor(key, value)] as const] : [],
  );
  const service = asAdmitted(withAnnotations(manifest.service, Object.fromEntries(unfilled)), policy);
  const hasNamespace = namespace !== '' && !hasVariable(namespace);
  return { file, manifest, service, hasNamespace, unfilledKeys: unfilled.map(([key]) => key) };
}

/** Adds the defaults. `kubectl -n` or Helm may put a Service with no namespace anywhere, so lint assumes an allowed one. */
function asAdmitted(written: Service, policy: Policy): Service {
  const assumed = (): string => (isControlPlane(parseAnnotations(written)) ? policy.namespace : 'default');
  const service = { ...written, metadata: { ...written.metadata, namespace: written.metadata.namespace || assumed() } };
  return withAnnotations(service, defaultsOffline(service, policy));
}

export function reviewField({ at, spec, annotations }: SpecField, policy: Policy): PlacedFinding[] {
  const service = asAdmitted({ ...serviceWith(annotations), spec }, policy);
  const reviewed = isReviewed(service) ? validateOffline(service, policy) : [];
  const own = reviewed.filter(({ code, key }) => code === 'too-many-ports' || key === 'spec.loadBalancerSourceRanges');
  return enforced(own, service, policy).map((found) => ({ ...found, at }));
}

/** If an unquoted value is also invalid, as `yes` is for "true", quoting it is no fix. Admission's remedy is used. */
function withRemediesOf(reviewed: readonly Finding[], written: readonly PlacedFinding[]): PlacedFinding[] {
  const invalid = reviewed.filter(({ code }) => code === 'invalid-value');
  const remedies = new Map(invalid.map(({ key, remedy }) => [key, remedy]));
  return written.map((found) =>
    found.code === 'unquoted-value' ? { ...found, remedy: remedies.get(found.key) ?? found.remedy } : found,
  );
}

/** Applies the policy's `deny`, `hcloud-warden/accept` and then `--enforcement`, in the order that admission does. */
function enforced(findings: readonly PlacedFinding[], service: Service, policy: Policy): PlacedFinding[] {
  const kept = withoutAccepted(withDenials(findings, policy), service);
  return policy.enforcement === 'warn' ? kept.map((found) => ({ ...found, severity: 'warning' })) : kept;
}

/** A finding about a value points at the value, and all others point at the key. */
function offsetIn({ at, value }: MapEntry, { code }: Finding): number {
  const isAboutValue = VALUE_CODES.includes(code) || code === 'address-outside-subnet';
  return isAboutValue && value.kind === 'scalar' && value.value !== null ? value.at : at;
}

/** Returns the offset of the finding's key or value. If the file lacks that key, returns that of its nearest parent. */
function offsetOf(found: Finding, { tree, annotationsPath, portsPath }: Manifest): number {
  const known = { 'metadata.annotations': annotationsPath, 'spec.ports': portsPath }[found.key];
  let nearest: MapEntry = { at: tree.at, value: tree };
  for (const key of found.key.includes('/') ? [...annotationsPath, found.key] : (known ?? found.key.split('.'))) {
    const entry = entryOf(nearest.value, key);
    if (!entry) return nearest.at;
    nearest = entry;
  }
  return offsetIn(nearest, found);
}

export function reviewSet({ entries: all, noEffect, emptyParent }: AnnotationSet, policy: Policy) {
  // In a patch and in Helm values, null removes the key.
  const entries = [...all].filter(([, { value }]) => !isNull(value));
  const [first] = entries;
  if (!first) return { isChecked: false, findings: [] };
  const service = serviceWith(entries);
  if (noEffect) {
    const subject = entries.length > 1 ? `These ${entries.length} annotations have` : 'This annotation has';
    const remedy = emptyParent
      ? `Indent the annotations under ${quote(emptyParent)}.`
      : `Move the annotations to a Service with type: LoadBalancer. If something copies them to one, add ${keyOf('accept')}: "no-effect"`;
    const warning = finding('no-effect', first[0], `${subject} no effect, because ${noEffect}.`, remedy);
    const findings: PlacedFinding[] = withoutAccepted([{ ...warning, at: first[1].at }], service);
    // Accepting this warning says that something copies the annotations to a Service, so they are checked.
    if (findings.length > 0) return { isChecked: false, findings };
  }
  const ofKeys = validateOffline(service, policy).filter(({ code }) => CODES_OF_ONE_KEY.includes(code));
  const reviewed = withoutUnfilled(ofKeys, service);
  const mistakes = entries.flatMap(([key, entry]) => writingFindings(key, entry));
  const written = withRemediesOf(reviewed, mistakes);
  const placed = reviewed.map((found) => ({ ...found, at: offsetIn(all.get(found.key) ?? first[1], found) }));
  return { isChecked: true, findings: [...withoutAccepted(written, service), ...enforced(placed, service, policy)] };
}

/** A Service with these annotations, and with every port that they name. */
function serviceWith(entries: readonly (readonly [string, MapEntry])[]): Service {
  const annotations = Object.fromEntries(entries.map(([key, { value }]) => [key, textOf(key, value)]));
  const ports = [...new Set(entries.flatMap(([key]) => parsePortKey(key)?.port ?? []))].map((port) => ({ port }));
  return { metadata: { name: '', namespace: '', annotations }, spec: { type: 'LoadBalancer', ports } };
}

/** A chart that quotes an unquoted `yes` writes "true". A map or a list may be a tool's way to look a value up. */
function textOf(key: string, value: Tree): string {
  if (value.kind !== 'scalar') return standInFor(key, '');
  if (isVariable(value)) return standInFor(key, value.text);
  return typeof value.value === 'boolean' ? String(value.value) : value.text;
}

function writingFindings(key: string, entry: MapEntry): PlacedFinding[] {
  const { value } = entry;
  const findings = entry.repeats ? [duplicateKeyFinding(key, entry)] : [];
  if (value.kind === 'list') {
    const message =
      'This is a list. Unless the tool that reads this file joins it into text, the Service would be refused.';
    findings.push(findingAt(value.at, 'wrong-type', key, message, 'Write one quoted value, such as "a,b".'));
  } else if (value.kind === 'scalar' && typeof value.value !== 'string') {
    const message = `Without quotes, ${shorten(value.text, 64)} is a ${typeof value.value}. Unless the tool that reads this file quotes it, the Service would be refused.`;
    findings.push(findingAt(value.at, 'unquoted-value', key, message, `Write ${quote(textOf(key, value))}.`));
  }
  return findings.map((found) => ({ ...found, severity: 'warning' }));
}
