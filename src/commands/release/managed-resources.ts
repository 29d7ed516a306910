import { isDeepStrictEqual } from 'node:util';
import { labelsOf, serviceUidsOn } from '../../core/api/labels.ts';
import { FINALIZER } from '../../core/api/names.ts';
import type { Adoptions } from '../../core/api/records.ts';
import { hasFinalizer, hasWardenClass, hasWardenConditions, type Service } from '../../core/api/service.ts';
import { hasOwnDistribution } from '../../core/desired/pods.ts';
import { type CloudResource, labelsAfterRelease } from '../../core/ownership/creator.ts';
import { type ReleaseInput, releaseRecords } from './records.ts';

/** Everything that `release` removes. */
export interface ManagedResources {
  /** The balancers and certificates that have labels of this cluster's ownership. */
  readonly labelled: readonly CloudResource[];
  /** The adoption records. Undefined when their ConfigMap does not exist, or has to stay. */
  readonly adoptions: Adoptions | undefined;
  readonly services: readonly Service[];
  /** The changes to the balancers' records, by key. Null removes a record. */
  readonly records: Readonly<Record<string, string | null>>;
  /** Whether some adoption records stay, because their balancers are labelled for another cluster. */
  readonly keepsAdoptions: boolean;
  /** The names of other clusters whose labels are in the project. */
  readonly otherClusters: readonly string[];
}

export function managedResourcesOf(input: ReleaseInput): ManagedResources {
  const { clusterName, services, adoptions, project } = input;
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  const labelled = [...(project?.balancers ?? []), ...(project?.certificates ?? [])].filter(
    (resource) => !isDeepStrictEqual(labelsAfterRelease(resource), resource.labels),
  );
  const belongsToCluster = (resource: CloudResource): boolean => {
    const { cluster } = labelsOf(resource);
    if (cluster === undefined) return serviceUidsOn(resource).some((uid) => uids.has(uid));
    return cluster === clusterName;
  };
  const { records, foreignIds } = releaseRecords(input);
  const own = new Map([...(adoptions ?? [])].filter(([id]) => !foreignIds.includes(id)));
  const keepsAdoptions = own.size < (adoptions?.size ?? 0);
  return {
    labelled: labelled.filter(belongsToCluster),
    // Without a token the balancers keep their labels, so their records stay too, in case hcloud-warden is reinstalled.
    adoptions: project && adoptions && (keepsAdoptions && own.size === 0 ? undefined : own),
    records,
    keepsAdoptions,
    services: services.filter(
      (one) => hasFinalizer(one, FINALIZER) || hasManagedCondition(one) || hasOwnDistribution(one),
    ),
    otherClusters: [
      ...new Set(labelled.flatMap((each) => (belongsToCluster(each) ? [] : (labelsOf(each).cluster ?? [])))),
    ],
  };
}

/** The condition's type has no prefix, so on a Service of another class the condition belongs to another controller. */
export function hasManagedCondition(service: Service): boolean {
  return hasWardenConditions(service) && (!service.spec.loadBalancerClass || hasWardenClass(service));
}
