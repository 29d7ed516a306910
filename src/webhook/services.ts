import jsonPatch, { type Operation } from 'fast-json-patch';
import type { Finding } from '../core/api/findings.ts';
import { FINALIZER } from '../core/api/names.ts';
import type { Policy } from '../core/api/policy.ts';
import {
  hasFinalizer,
  isInScope,
  isReviewed,
  type Service,
  type StringMap,
  withAnnotations,
} from '../core/api/service.ts';
import { keptDefaults } from '../core/desired/defaults.ts';
import { clusterValidator, offlineValidator, type Validator, validateChange } from '../core/review/review.ts';
import { wantedName } from '../core/snapshot/owner-index.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { downgradeIfUnknown } from '../core/validation/unknown-lists.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import { type AdmissionRequest, type AdmissionResponse, ALLOWED, type Handler } from './admission-review.ts';
import { AdmissionRefresher, listsToRefresh } from './refresh.ts';
import { responseFor } from './response.ts';

export interface ServiceHandlerOptions {
  readonly policy: Policy;
  /** Absent when standalone. */
  readonly clusterCache?: ClusterCache | undefined;
  /** Absent without a token. */
  readonly cloudCache?: CloudCache | undefined;
  /** False while the token's file has yet to appear. */
  readonly hasToken?: () => boolean;
}

const NO_CLOUD: CloudState = {};

export function serviceHandlers({
  policy,
  clusterCache,
  cloudCache,
  hasToken = () => true,
}: ServiceHandlerOptions): Record<'validate' | 'mutate', Handler<Service>> {
  const refresher = cloudCache && new AdmissionRefresher(cloudCache);
  // Half-filled caches would make a holder look absent, so until they are whole a Service is judged alone.
  const validatorFor = (cloud: CloudState): Validator =>
    clusterCache?.synced ? clusterValidator(clusterCache.snapshot(cloud)) : offlineValidator(policy, cloud);

  const validate: Handler<Service> = (request) => {
    const { object: service, oldObject } = request;
    if (!isReviewed(service)) return ALLOWED;
    const before = oldObject && isInScope(oldObject) ? oldObject : undefined;
    const find = (cloud: CloudState): Finding[] => validateChange(validatorFor(cloud), before, service);
    const decide = (findings: Finding[]): AdmissionResponse =>
      findings.length === 0 ? ALLOWED : { ...responseFor(findings, policy.enforcement, service), findings };
    if (!refresher || !hasToken()) return decide(find(NO_CLOUD));

    const { cached } = refresher;
    const findings = find(cached);
    const { parts, time } = listsToRefresh(findings, before, service, refresher);
    if (parts.length === 0) return decide(findings);
    const decideOn = (cloud: CloudState): AdmissionResponse =>
      decide(find(cloud).map((found) => downgradeIfUnknown(found, service, cloud)));
    const renewed = refresher.renewed(parts, time);
    if (renewed instanceof Promise) return renewed.then(decideOn);
    const isUnchanged = (Object.keys(cached) as (keyof CloudState)[]).every((part) => cached[part] === renewed[part]);
    return isUnchanged
      ? decide(findings.map((found) => downgradeIfUnknown(found, service, renewed)))
      : decideOn(renewed);
  };

  const mutate: Handler<Service> = (request) => {
    const { object: service, oldObject } = request;
    if (!isReviewed(service)) return ALLOWED;
    if (oldObject && isInScope(oldObject)) return patched(request, keptDefaults(oldObject, service));
    const fill = (cloud: CloudState): AdmissionResponse => patched(request, validatorFor(cloud).defaults(service));
    if (!refresher || !hasToken()) return fill(NO_CLOUD);
    // The settings of the balancer that it names come before any default.
    const { cached } = refresher;
    const name = wantedName(service) ?? wantedName(withAnnotations(service, validatorFor(cached).defaults(service)));
    if (name === undefined || !refresher.misses(name)) return fill(cached);
    const renewed = refresher.renewed(['balancers'], performance.now());
    return renewed instanceof Promise ? renewed.then(() => fill(refresher.cached)) : fill(cached);
  };

  return { validate, mutate };
}

function patched({ object: service, oldObject }: AdmissionRequest<Service>, annotations: StringMap): AdmissionResponse {
  const patch: Operation[] = [];
  const entries = Object.entries(annotations);
  if (service.metadata.annotations) {
    for (const [key, value] of entries)
      patch.push({ op: 'add', path: `/metadata/annotations/${jsonPatch.escapePathComponent(key)}`, value });
  } else if (entries.length > 0) {
    patch.push({ op: 'add', path: '/metadata/annotations', value: annotations });
  }
  if (oldObject && hasFinalizer(oldObject, FINALIZER) && !hasFinalizer(service, FINALIZER)) {
    patch.push({ op: 'add', path: '/metadata/finalizers', value: [...(service.metadata.finalizers ?? []), FINALIZER] });
  }
  return patch.length === 0 ? ALLOWED : { allowed: true, patch };
}
