import { isControlPlane } from '../core/annotations/control-plane.ts';
import { parseAnnotations } from '../core/annotations/parse.ts';
import type { Finding } from '../core/api/findings.ts';
import { IGNORE_LABEL } from '../core/api/names.ts';
import type { Policy } from '../core/api/policy.ts';
import { isReviewed, type Service, withAnnotations } from '../core/api/service.ts';
import { defaultsOffline } from '../core/desired/defaults.ts';
import { validateOffline } from '../core/review/review.ts';
import type { PlacedFinding } from './codes.ts';
import type { Manifest } from './manifests.ts';
import { entryOf } from './tree.ts';

interface ManifestReview {
  readonly inScope: boolean;
  readonly findings: readonly PlacedFinding[];
}

/** A mistake in one of these keys may be the only reason why a Service seems out of scope, so it is still reported. */
const SCOPE_KEYS = ['kind', 'spec', 'spec.type', 'spec.loadBalancerClass', IGNORE_LABEL];
/** Findings with these codes point at the value, and all others point at the key. */
const VALUE_CODES = ['invalid-value', 'not-offered', 'unrecognised-value', 'address-outside-subnet'];

/** Returns the mistakes in how the manifest is written, followed by what admission would say to its creation. */
export function reviewManifest(manifest: Manifest, policy: Policy): ManifestReview {
  if (!isReviewed(manifest.service)) {
    return { inScope: false, findings: manifest.findings.filter(({ key }) => SCOPE_KEYS.includes(key)) };
  }
  const service = inNamespace(manifest.service, policy);
  const reviewed = validateOffline(withAnnotations(service, defaultsOffline(service, policy)), policy);

  // If an unquoted value is also invalid, as `yes` is for "true", quoting it is no fix. Admission's remedy is used.
  const remedies = new Map(
    reviewed.filter(({ code }) => code === 'invalid-value').map(({ key, remedy }) => [key, remedy]),
  );
  const written = manifest.findings.map((found) =>
    found.code === 'unquoted-value' ? { ...found, remedy: remedies.get(found.key) ?? found.remedy } : found,
  );
  // If a port could not be parsed, the Service is not also reported as having no TCP port.
  const hasUnparsedPort = written.some(
    ({ code, key }) => code === 'wrong-type' && key.startsWith(manifest.portsPath.join('.')),
  );
  const placed = reviewed
    .filter(({ code }) => !(hasUnparsedPort && code === 'no-tcp-port'))
    .map((found) => ({
      ...found,
      severity: policy.enforcement === 'warn' ? 'warning' : found.severity,
      at: offsetOf(found, manifest),
    }));
  return { inScope: true, findings: [...written, ...placed] };
}

/** `kubectl -n` or Helm may put a Service with no namespace anywhere, so lint assumes one where it is allowed. */
function inNamespace(service: Service, policy: Policy): Service {
  if (service.metadata.namespace) return service;
  const namespace = isControlPlane(parseAnnotations(service)) ? policy.namespace : 'default';
  return { ...service, metadata: { ...service.metadata, namespace } };
}

/** Returns the offset of the finding's key or value. If the file lacks that key, returns that of its nearest parent. */
function offsetOf(found: Finding, manifest: Manifest): number {
  let { tree } = manifest;
  let { at } = tree;
  for (const key of pathOf(found.key, manifest)) {
    const entry = entryOf(tree, key);
    if (!entry) return at;
    ({ at, value: tree } = entry);
  }
  return VALUE_CODES.includes(found.code) && tree.kind === 'scalar' && tree.value !== null ? tree.at : at;
}

function pathOf(key: string, { annotationsPath, portsPath }: Manifest): readonly string[] {
  if (key.includes('/')) return [...annotationsPath, key];
  if (key === 'metadata.annotations') return annotationsPath;
  return key === 'spec.ports' ? portsPath : key.split('.');
}
