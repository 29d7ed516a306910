import type { Adoptions } from '../core/api/adoption-record.ts';
import type { Balancer, Certificate } from '../core/api/hetzner.ts';
import { guestPortsOf, LABEL, withoutWardenLabels } from '../core/api/labels.ts';
import { FINALIZER } from '../core/api/names.ts';
import { hasFinalizer, hasWardenClass, hasWardenConditions, type Service } from '../core/api/service.ts';

/** What `release` has read from the cluster and the Hetzner project. */
export interface ReleaseInput {
  readonly clusterName: string | undefined;
  readonly services: readonly Service[];
  readonly adoptions: Adoptions | undefined;
  /** Undefined without a token. */
  readonly project:
    | { readonly balancers: readonly Balancer[]; readonly certificates: readonly Certificate[] }
    | undefined;
}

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
  /** The names of other clusters whose labels are in the project. */
  readonly otherClusters: readonly string[];
}

export function managedResourcesOf({ clusterName, services, adoptions, project }: ReleaseInput): ManagedResources {
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  const labelled = [
    ...(project?.balancers ?? []).map((balancer) => asLabelled('balancer', balancer, guestUidsOf(balancer))),
    ...(project?.certificates ?? []).map((certificate) => asLabelled('certificate', certificate, [])),
  ].filter(({ labels }) => Object.keys(withoutWardenLabels(labels)).length < Object.keys(labels).length);
  const belongsToCluster = ({ labels, serviceUids }: LabelledResource): boolean => {
    const cluster = labels[LABEL.cluster];
    if (cluster === undefined) return serviceUids.some((uid) => uids.has(uid));
    return cluster === clusterName || uids.has(labels[LABEL.serviceUid] ?? '');
  };
  return {
    labelled: labelled.filter(belongsToCluster),
    // Without a token the balancers keep their labels, so their records stay too, in case hcloud-warden is reinstalled.
    adoptions: project && adoptions,
    services: services.filter((service) => hasFinalizer(service, FINALIZER) || hasManagedCondition(service)),
    otherClusters: [
      ...new Set(labelled.flatMap((each) => (belongsToCluster(each) ? [] : (each.labels[LABEL.cluster] ?? [])))),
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
  const holder = labels[LABEL.serviceUid];
  return { kind, id, name, labels, serviceUids: holder === undefined ? guestUids : [holder, ...guestUids] };
}
