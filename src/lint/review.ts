import { isControlPlane } from '../core/annotations/control-plane.ts';
import { parseAnnotations } from '../core/annotations/parse.ts';
import type { Finding } from '../core/api/findings.ts';
import { IGNORE_LABEL } from '../core/api/names.ts';
import type { Policy } from '../core/api/policy.ts';
import { isReviewed, type Service, withAnnotations } from '../core/api/service.ts';
import { defaultsOffline, validateOffline } from '../core/review/review.ts';
import type { PlacedFinding } from './codes.ts';
import type { Manifest } from './manifests.ts';
import { entryOf } from './tree.ts';

export interface ManifestReview {
  readonly inScope: boolean;
  readonly findings: readonly PlacedFinding[];
}

/** A mistake in one of these may be the only reason why a Service seems out of scope. */
const SCOPE_KEYS = ['kind', 'spec', 'spec.type', 'spec.loadBalancerClass', IGNORE_LABEL];
const ABOUT_THE_VALUE = ['invalid-value', 'not-offered', 'unrecognised-value', 'address-outside-subnet'];

/** Admission's answer to the creation of this manifest, after what would stop it on the way there. */
export function reviewManifest(manifest: Manifest, policy: Policy): ManifestReview {
  if (!isReviewed(manifest.service)) {
    return { inScope: false, findings: manifest.findings.filter(({ key }) => SCOPE_KEYS.includes(key)) };
  }
  const service = inNamespace(manifest.service, policy);
  const reviewed = validateOffline(withAnnotations(service, defaultsOffline(service, policy)), policy);

  // Quoting `yes` is no cure where it has to be "true".
  const cures = new Map(
    reviewed.filter(({ code }) => code === 'invalid-value').map(({ key, remedy }) => [key, remedy]),
  );
  const written = manifest.findings.map((found) =>
    found.code === 'unquoted-value' ? { ...found, remedy: cures.get(found.key) ?? found.remedy } : found,
  );
  // A port that could not be read is still a port.
  const lostPort = written.some(
    ({ code, key }) => code === 'wrong-type' && key.startsWith(manifest.portsPath.join('.')),
  );
  const placed = reviewed
    .filter(({ code }) => !(lostPort && code === 'no-tcp-port'))
    .map((found) => ({
      ...found,
      severity: policy.enforcement === 'warn' ? 'warning' : found.severity,
      at: offsetOf(found, manifest),
    }));
  return { inScope: true, findings: [...written, ...placed] };
}

/** `kubectl -n` or Helm may put it anywhere, so an unstated namespace is one where the Service is allowed. */
function inNamespace(service: Service, policy: Policy): Service {
  if (service.metadata.namespace) return service;
  const namespace = isControlPlane(parseAnnotations(service)) ? policy.namespace : 'default';
  return { ...service, metadata: { ...service.metadata, namespace } };
}

/** The offending key or value. For a key that the file lacks, the nearest one that it belongs under. */
function offsetOf(found: Finding, manifest: Manifest): number {
  let { tree } = manifest;
  let { at } = tree;
  for (const key of pathOf(found.key, manifest)) {
    const entry = entryOf(tree, key);
    if (!entry) return at;
    ({ at, value: tree } = entry);
  }
  return ABOUT_THE_VALUE.includes(found.code) && tree.kind === 'scalar' && tree.value !== null ? tree.at : at;
}

function pathOf(key: string, { annotationsPath, portsPath }: Manifest): readonly string[] {
  if (key.includes('/')) return [...annotationsPath, key];
  if (key === 'metadata.annotations') return annotationsPath;
  return key === 'spec.ports' ? portsPath : key.split('.');
}
