import type { Adoptions } from '../core/api/adoption-record.ts';
import type { Balancer, Certificate } from '../core/api/hetzner.ts';
import { guestPortsOf, LABEL, withoutOurLabels } from '../core/api/labels.ts';
import { FINALIZER } from '../core/api/names.ts';
import { hasFinalizer, hasOurClass, readyCondition, type Service } from '../core/api/service.ts';

export interface Observed {
  readonly clusterName: string | undefined;
  readonly services: readonly Service[];
  readonly adoptions: Adoptions | undefined;
  /** Undefined without a token. */
  readonly project:
    | { readonly balancers: readonly Balancer[]; readonly certificates: readonly Certificate[] }
    | undefined;
}

/** An object at Hetzner that carries labels of ours. */
export interface Labelled extends Pick<Balancer, 'id' | 'name' | 'labels'> {
  readonly kind: 'balancer' | 'certificate';
  /** The Services that its labels name. */
  readonly serviceUids: readonly string[];
}

/** Everything that `release` takes away. */
export interface ManagedResources {
  readonly labelled: readonly Labelled[];
  /** The records in the ConfigMap. Undefined when there is none, or when it has to stay. */
  readonly adoptions: Adoptions | undefined;
  readonly services: readonly Service[];
  /** The names of other clusters whose labels are in the project. */
  readonly otherClusters: readonly string[];
}

export function managedResourcesOf({ clusterName, services, adoptions, project }: Observed): ManagedResources {
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  const labelled = [
    ...(project?.balancers ?? []).map((balancer) => asLabelled('balancer', balancer, guestUidsOf(balancer))),
    ...(project?.certificates ?? []).map((certificate) => asLabelled('certificate', certificate, [])),
  ].filter(({ labels }) => Object.keys(withoutOurLabels(labels)).length < Object.keys(labels).length);
  const isOurs = ({ labels, serviceUids }: Labelled): boolean => {
    const cluster = labels[LABEL.cluster];
    if (cluster === undefined) return serviceUids.some((uid) => uids.has(uid));
    return cluster === clusterName || uids.has(labels[LABEL.serviceUid] ?? '');
  };
  return {
    labelled: labelled.filter(isOurs),
    // A balancer that keeps its labels needs its record, should hcloud-warden come back.
    adoptions: project && adoptions,
    services: services.filter((service) => hasFinalizer(service, FINALIZER) || hasOurCondition(service)),
    otherClusters: [...new Set(labelled.flatMap((each) => (isOurs(each) ? [] : (each.labels[LABEL.cluster] ?? []))))],
  };
}

export function isEmpty({ labelled, adoptions, services }: ManagedResources): boolean {
  return labelled.length === 0 && adoptions === undefined && services.length === 0;
}

/** The condition's type has no prefix, so on a Service of another class it is that controller's. */
export function hasOurCondition(service: Service): boolean {
  return readyCondition(service) !== undefined && (!service.spec.loadBalancerClass || hasOurClass(service));
}

function guestUidsOf(balancer: Balancer): string[] {
  return guestPortsOf(balancer).map(({ serviceUid }) => serviceUid);
}

function asLabelled(kind: Labelled['kind'], object: Balancer | Certificate, guestUids: readonly string[]): Labelled {
  const { id, name, labels } = object;
  const holder = labels[LABEL.serviceUid];
  return { kind, id, name, labels, serviceUids: holder === undefined ? guestUids : [holder, ...guestUids] };
}
