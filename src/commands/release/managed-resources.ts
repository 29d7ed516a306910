import { isDeepStrictEqual } from 'node:util';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { labelsOf, serviceUidsOn } from '../../core/api/labels.ts';
import { FINALIZER } from '../../core/api/names.ts';
import { type Adoptions, CLUSTER_KEY, type Records, WRITER_KEY } from '../../core/api/records.ts';
import { hasFinalizer, hasWardenClass, hasWardenConditions, type Service } from '../../core/api/service.ts';
import { hasOwnDistribution } from '../../core/desired/pods.ts';
import { type CloudResource, labelsAfterRelease } from '../../core/ownership/creator.ts';
import { reportsSecondWriter } from '../../core/ownership/second-writer.ts';
import { releasedRecord } from '../../core/plan/records/balancer.ts';
import type { RecordChanges } from '../../core/plan/steps/step.ts';
import { OwnerIndex } from '../../core/snapshot/owner-index.ts';
import { quote } from '../../core/text.ts';

/** Everything that `release` removes. */
export interface ManagedResources {
  /** The balancers and certificates that have labels of this cluster's ownership. */
  readonly labelled: readonly CloudResource[];
  /** The adoption records. Undefined when their ConfigMap does not exist, or has to stay. */
  readonly adoptions: Adoptions | undefined;
  readonly services: readonly Service[];
  /** The changes to the balancers' records, from which a later install takes each balancer back as it was. */
  readonly records: RecordChanges;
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

/** What `release` has read from the cluster and the Hetzner project. */
export interface ReleaseInput {
  readonly clusterName: string | undefined;
  readonly services: readonly Service[];
  readonly adoptions: Adoptions | undefined;
  readonly records: Records;
  /** Undefined without a token. */
  readonly project:
    | { readonly balancers: readonly Balancer[]; readonly certificates: readonly Certificate[] }
    | undefined;
}

export const WITHOUT_TOKEN = 'To release the Services alone, run this with no Hetzner token.';

/**
 * The --cluster-name under which hcloud-warden last ran here, which no Deployment shows after an uninstall. Where no
 * record has it, it is the name on the balancers that these Services hold.
 */
export function lastClusterName(
  { clusterName }: Records,
  services: readonly Service[],
  balancers: readonly Balancer[],
): string | undefined {
  if (clusterName !== undefined) return clusterName;
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  const held = balancers.filter((each) => uids.has(labelsOf(each).serviceUid ?? ''));
  const names = new Set(held.map((each) => labelsOf(each).cluster));
  return names.size === 1 ? [...names][0] : undefined;
}

/**
 * Returns the records to write, by key, and the IDs of the balancers that another cluster has. It throws if the
 * balancers of this project may not be the cluster's to release.
 */
function releaseRecords(input: ReleaseInput): { records: RecordChanges; foreignIds: readonly number[] } {
  const { services, project, adoptions = new Map(), records, clusterName } = input;
  if (!project) return { records: {}, foreignIds: [] };
  const owners = new OwnerIndex(services, project.balancers, adoptions, new Set(), records, clusterName);
  if (reportsSecondWriter(services))
    throw new Error(
      `The balancers belong to another running cluster of the name ${quote(clusterName ?? '')}. ${WITHOUT_TOKEN}`,
    );
  if (owners.missesBalancers && !owners.hasRecordedBalancer)
    throw new Error(`The token's project has none of this cluster's balancers. Check the token. ${WITHOUT_TOKEN}`);
  const entries = owners.balancers
    .map((balancer) => owners.withHolderLabels(balancer))
    .filter((balancer) => owners.isOwn(balancer))
    .map((balancer): [number | string, string | null] => {
      if (!owners.serviceWithUid(labelsOf(balancer).serviceUid)) return [balancer.id, null];
      const record = releasedRecord(balancer, records.balancers.get(balancer.id), owners.recordOf(balancer));
      return [balancer.id, JSON.stringify(record)];
    });
  // A copy under another name keeps the record of that name, so that a second run does not take it for the original.
  const isCopy = services.some((service) => owners.bindingOf(service).foreign);
  if (entries.length > 0 && !isCopy) entries.push([CLUSTER_KEY, null], [WRITER_KEY, null]);
  const foreignIds = owners.balancers.filter((balancer) => owners.isOtherClusters(balancer)).map(({ id }) => id);
  return { records: Object.fromEntries(entries), foreignIds };
}
