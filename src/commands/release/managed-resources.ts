import type { Adoptions } from '../../core/api/adoption-record.ts';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { guestPortsOf, labelsOf, withoutWardenLabels } from '../../core/api/labels.ts';
import { FINALIZER } from '../../core/api/names.ts';
import { hasFinalizer, hasWardenClass, hasWardenConditions, type Service } from '../../core/api/service.ts';
import { hasOwnDistribution } from '../../core/desired/pods.ts';
import { type ReleaseInput, releaseRecords } from './records.ts';

/** A balancer or a certificate that has `hcloud-warden/` labels. */
export interface LabelledResource extends Pick<Balancer, 'id' | 'name' | 'labels'> {
  readonly kind: 'balancer' | 'certificate';
  /** The UIDs of the Services that the labels name: the holder and any guests. */
  readonly serviceUids: readonly string[];
}

/** Everything that `release` removes. */
export interface ManagedResources {
  readonly labelled: readonly LabelledResource[];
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
  const labelled = [
    ...(project?.balancers ?? []).map((balancer) => asLabelled('balancer', balancer, guestUidsOf(balancer))),
    ...(project?.certificates ?? []).map((certificate) => asLabelled('certificate', certificate, [])),
  ].filter(({ labels }) => Object.keys(withoutWardenLabels(labels)).length < Object.keys(labels).length);
  const belongsToCluster = ({ labels, serviceUids }: LabelledResource): boolean => {
    const { cluster } = labelsOf({ labels });
    if (cluster === undefined) return serviceUids.some((uid) => uids.has(uid));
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

function guestUidsOf(balancer: Balancer): string[] {
  return guestPortsOf(balancer).map(({ serviceUid }) => serviceUid);
}

function asLabelled(
  kind: LabelledResource['kind'],
  object: Balancer | Certificate,
  guestUids: readonly string[],
): LabelledResource {
  const { id, name, labels } = object;
  const holder = labelsOf(object).serviceUid;
  return { kind, id, name, labels, serviceUids: holder === undefined ? guestUids : [holder, ...guestUids] };
}
