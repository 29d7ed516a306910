import jsonPatch, { type Operation } from 'fast-json-patch';
import { checkAnnotationSize } from '../core/annotations/parse.ts';
import { clusterFinding } from '../core/api/codes.ts';
import type { Finding } from '../core/api/findings.ts';
import { FINALIZER } from '../core/api/names.ts';
import type { Policy, TenantPolicy } from '../core/api/policy.ts';
import {
  type AnnotationChanges,
  hasFinalizer,
  isInScope,
  isReviewed,
  type Service,
  withAnnotations,
} from '../core/api/service.ts';
import type { TlsSecretLookup } from '../core/api/tls-secret.ts';
import { withoutDefaultType } from '../core/desired/defaults.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { clusterValidator, offlineValidator, type Validator, validateChange } from '../core/review/review.ts';
import { wantedName } from '../core/snapshot/owner-index.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { withoutAccepted } from '../core/validation/accept.ts';
import { checkRestoredDefaults } from '../core/validation/removed-keys.ts';
import { downgradeIfUnknown } from '../core/validation/unknown-lists.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { AdmissionRequest } from './admission-review.ts';
import type { Handler } from './handler.ts';
import { AdmissionRefresher } from './refresh.ts';
import { type AdmissionResponse, ALLOWED, responseFor } from './response.ts';

interface ServiceHandlerOptions {
  readonly policy: Policy;
  /** The policy file as it is now. A snapshot of the cluster has its own copy. */
  readonly tenantPolicy?: () => TenantPolicy | undefined;
  /** There is no cluster cache under `serve --standalone`. */
  readonly clusterCache?: ClusterCache | undefined;
  /** There is no Hetzner cache when no token is configured. */
  readonly cloudCache?: CloudCache | undefined;
  /** Returns false while the token's file has yet to appear. */
  readonly hasToken?: () => boolean;
  /** Is told of a Service with its defaults, before anything waits for Hetzner. */
  readonly onArrival?: (service: Service) => void;
}

const NO_CLOUD: CloudState = {};
// Admission reads no Secret. It knows only whether the controller may.
const UNKNOWN_SECRETS: TlsSecretLookup = () => undefined;
const FORBIDDEN_SECRETS: TlsSecretLookup = () => ({ kind: 'forbidden' });
const NO_TOKEN = clusterFinding(
  'no-token',
  '',
  'hcloud-warden has no Hetzner token, so it will not create or change the balancer.',
  'Put a token in its Secret (by default "hcloud", under the key "token"), or set HCLOUD_TOKEN.',
);

/** The two Service webhooks: `mutate` fills in defaults, and `validate` denies or warns. */
export function serviceHandlers({
  policy,
  tenantPolicy = () => policy.tenantPolicy,
  clusterCache,
  cloudCache,
  hasToken = () => true,
  onArrival,
}: ServiceHandlerOptions): Record<'validate' | 'mutate', Handler<Service>> {
  const refresher = cloudCache && new AdmissionRefresher(cloudCache);
  // A half-filled cache would make a holder look absent, so until it has synced a Service is validated offline.
  const validatorFor = (cloud: CloudState, tlsSecretOf = UNKNOWN_SECRETS): Validator =>
    clusterCache?.synced
      ? clusterValidator({ ...clusterCache.snapshot(cloud), tlsSecretOf })
      : offlineValidator({ ...policy, tenantPolicy: tenantPolicy() }, cloud);

  const missingToken = (service: Service): Finding[] =>
    clusterCache?.synced && scopeOf(service, clusterCache.snapshot(NO_CLOUD)).kind === 'managed' ? [NO_TOKEN] : [];

  const validate: Handler<Service> = (request) => {
    const asking = clusterCache?.secretAccess.isForbidden(request.object);
    if (!asking) return validateWith(UNKNOWN_SECRETS, request);
    return asking.then((isForbidden) => validateWith(isForbidden ? FORBIDDEN_SECRETS : UNKNOWN_SECRETS, request));
  };

  const validateWith = (
    secrets: TlsSecretLookup,
    { object: service, oldObject }: AdmissionRequest<Service>,
  ): ReturnType<Handler<Service>> => {
    const before = oldObject && isInScope(oldObject) ? oldObject : undefined;
    const findingsWith = (cloud: CloudState): Finding[] =>
      validateChange(validatorFor(cloud, secrets), before, service);
    const respond = (findings: Finding[]): AdmissionResponse =>
      findings.length === 0 ? ALLOWED : { ...responseFor(findings, policy.enforcement, service), findings };
    if (!refresher || !hasToken()) return respond([...missingToken(service), ...findingsWith(NO_CLOUD)]);

    const { cached } = refresher;
    const fromCache = findingsWith(cached);
    const stale = refresher.listsToRefresh(fromCache, before, service);
    if (stale.lists.length === 0) return respond(fromCache);

    const respondWith = (cloud: CloudState, findings = findingsWith(cloud)): AdmissionResponse =>
      respond(findings.map((finding) => downgradeIfUnknown(finding, service, cloud)));
    const refreshed = refresher.refresh(stale, cached);
    if (refreshed instanceof Promise) return refreshed.then(respondWith);
    return refreshed === cached ? respondWith(refreshed, fromCache) : respondWith(refreshed);
  };

  const mutate: Handler<Service> = (request) => {
    const { object: service, oldObject } = request;
    const before = oldObject && isInScope(oldObject) ? oldObject : undefined;
    const validator = validatorFor(refresher && (before || hasToken()) ? refresher.cached : NO_CLOUD);
    const initial = before ? {} : validator.defaults(service);
    const filled = before ? validator.defaultsOfUpdate(before, service) : initial;
    const defaulted = withAnnotations(service, filled);
    if (!request.dryRun) onArrival?.(defaulted);
    if (before) {
      // The validating webhook sees the Service with its defaults back in place, so only this one can tell.
      const findings = withoutAccepted(checkRestoredDefaults(before, service, filled), service);
      const warnings = findings.length > 0 && responseFor(findings, policy.enforcement, service);
      return { ...patched(request, filled), ...(warnings && { ...warnings, findings }) };
    }
    if (!refresher || !hasToken()) return patched(request, filled);

    // If the Service names an existing balancer, that balancer's settings take precedence over the defaults.
    const name = wantedName(defaulted);
    const lookup = name === undefined ? undefined : refresher.lookUpBalancer(name);
    const respond = ({ balancers }: CloudState): AdmissionResponse => {
      const { cached } = refresher;
      const isKnown = balancers !== undefined || cached.balancers?.some((balancer) => balancer.name === name);
      const defaults = lookup ? validatorFor(cached).defaults(service) : initial;
      return patched(request, isKnown ? defaults : withoutDefaultType(service, defaults));
    };
    return lookup ? lookup.then(respond) : respond(refresher.cached);
  };

  const ifReviewable =
    (handler: Handler<Service>): Handler<Service> =>
    (request) => {
      if (!isReviewed(request.object)) return ALLOWED;
      const oversize = checkAnnotationSize(request.object);
      if (!oversize) return handler(request);
      return { ...responseFor([oversize], policy.enforcement, request.object), findings: [oversize] };
    };

  return { validate: ifReviewable(validate), mutate: ifReviewable(mutate) };
}

/** Allows the request with a patch of the annotations, and restores the finalizer if the update dropped it. */
function patched(
  { object: service, oldObject }: AdmissionRequest<Service>,
  annotations: AnnotationChanges,
): AdmissionResponse {
  const patch: Operation[] = [];
  const entries = Object.entries(annotations);
  if (service.metadata.annotations) {
    for (const [key, value] of entries) {
      const path = `/metadata/annotations/${jsonPatch.escapePathComponent(key)}`;
      patch.push(value === null ? { op: 'remove', path } : { op: 'add', path, value });
    }
  } else if (entries.length > 0) {
    patch.push({ op: 'add', path: '/metadata/annotations', value: annotations });
  }
  if (oldObject && hasFinalizer(oldObject, FINALIZER) && !hasFinalizer(service, FINALIZER)) {
    patch.push({ op: 'add', path: '/metadata/finalizers', value: [...(service.metadata.finalizers ?? []), FINALIZER] });
  }
  return patch.length === 0 ? ALLOWED : { allowed: true, patch };
}
