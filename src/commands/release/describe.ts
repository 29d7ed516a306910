// Describes what `release` is about to remove, and what the user should know before agreeing to it.

import { annotationText, parseAnnotations, tlsSecretNames } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { labelsOf, serviceUidsOn } from '../../core/api/labels.ts';
import { ADOPTIONS_CONFIG_MAP, FINALIZER, LOAD_BALANCER_CLASS } from '../../core/api/names.ts';
import { hasFinalizer, hasWardenClass, type Service, serviceKey, wardenConditions } from '../../core/api/service.ts';
import { hasOwnDistribution } from '../../core/desired/pods.ts';
import { isForHccm } from '../../core/forecast/hccm.ts';
import { type CloudResource, describeResource, isCertificate } from '../../core/ownership/creator.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { listSome, plural, quote, shellWord } from '../../core/text.ts';
import { hasManagedCondition, type ManagedResources, type ReleaseInput } from './managed-resources.ts';

/** Lists what will be removed, in the order of removal. */
export function listRemovals({ labelled, adoptions, services }: ManagedResources): string[] {
  return [
    ...labelled.map((each) => `${describeResource(each)}: the hcloud-warden/ labels of its ownership`),
    ...(adoptions ? [`ConfigMap ${ADOPTIONS_CONFIG_MAP}: ${plural(adoptions.size, 'adoption record')}`] : []),
    ...services.map((service) => {
      const parts = [
        hasFinalizer(service, FINALIZER) && `the finalizer ${FINALIZER}`,
        ...(hasManagedCondition(service) ? wardenConditions(service) : []).map(({ type }) => `the condition ${type}`),
        annotationText(service, 'rollback') !== undefined && `the annotation ${keyOf('rollback')}`,
        hasOwnDistribution(service) && 'trafficDistribution',
      ];
      return `Service ${serviceKey(service)}: ${parts.filter(Boolean).join(', ')}`;
    }),
  ];
}

export function listWarnings(input: ReleaseInput, resources: ManagedResources): string[] {
  const warnings = resources.services.flatMap((service) =>
    service.metadata.deletionTimestamp
      ? deletionWarnings(service, resources)
      : [...hccmImportWarnings(service, input, resources), ...tlsSecretWarnings(service, input)],
  );
  if (!input.project) {
    warnings.push(
      'HCLOUD_TOKEN is not set, so only the Services are released. The hcloud-warden/ labels at Hetzner stay, and ' +
        'with them any adoption records. Run release again with a token to remove those.',
    );
  }
  if (resources.otherClusters.length > 0) {
    const names = resources.otherClusters.map((name) => quote(name));
    warnings.push(
      `What is labelled for another cluster (${listSome(names, 5)}) is left alone. If that is this cluster, give it as --cluster-name.`,
    );
  }
  return warnings;
}

export function stillRunningWarning(holder: string, namespace: string): string {
  return (
    `hcloud-warden is still running (${quote(holder)} holds its Lease), and will take its Services straight back. ` +
    `Stop it first, with "helm uninstall hcloud-warden -n ${shellWord(namespace)}" or by deleting its Deployment ` +
    'and webhook configurations, then run release again.'
  );
}

export function noRecordsWarning(namespace: string): string {
  return `The namespace ${quote(namespace)} is being deleted or does not exist, so no record of the balancers is kept for a later install. If hcloud-warden ran elsewhere, give --namespace.`;
}

function balancerOf({ metadata }: Service, { labelled }: ManagedResources): CloudResource | undefined {
  return labelled.find((each) => !isCertificate(each) && serviceUidsOn(each).includes(metadata.uid ?? ''));
}

function deletionWarnings(service: Service, resources: ManagedResources): string[] {
  if (!hasFinalizer(service, FINALIZER)) return [];
  const balancer = balancerOf(service, resources);
  const subject = balancer ? `Its ${describeResource(balancer)}` : 'Its balancer, if it has one,';
  return [
    `${serviceKey(service)} is being deleted, and that now completes. ${subject} stays and keeps costing money ` +
      'until you delete it, at Hetzner or with prune.',
  ];
}

function tlsSecretWarnings(service: Service, { project }: ReleaseInput): string[] {
  // The forecast of what HCCM does says this for the Services that it covers.
  if (project && isForHccm(service)) return [];
  if (tlsSecretNames(service, parseAnnotations(service)).length === 0) return [];
  return [
    `${serviceKey(service)} takes its certificate from a Secret. After the release nothing uploads or renews ` +
      'it, and HCCM does not read hcloud-warden/tls-secret. Name a certificate in http-certificates instead.',
  ];
}

/** HCCM finds a balancer by name when none carries its label for the Service, and then treats it as its own. */
function hccmImportWarnings(service: Service, input: ReleaseInput, resources: ManagedResources): string[] {
  const name = wantedName(service);
  if (name === undefined || service.spec.type !== 'LoadBalancer' || service.spec.loadBalancerClass) return [];
  const { uid } = service.metadata;
  const balancer = balancerOf(service, resources);
  const isRecorded = [...(input.adoptions?.values() ?? [])].some(
    (record) => record !== 'unreadable' && record.serviceUid === uid,
  );
  const isKept = balancer
    ? labelsOf(balancer).hccm !== uid
    : isRecorded || parseAnnotations(service).values.retain === true;
  if (!isKept) return [];
  return [
    `${serviceKey(service)} has no class and names the adopted, retained or shared balancer ${quote(name, 128)}. ` +
      "Hetzner's controller (HCCM) would take it over, remove the listeners and targets that it does not expect, and " +
      'delete it with the Service. Before HCCM runs balancers here, remove that Service, or recreate it with ' +
      `"loadBalancerClass: ${LOAD_BALANCER_CLASS}", which HCCM ignores.`,
  ];
}

export function classWarnings(released: readonly Service[]): string[] {
  const classed = released.filter((service) => hasWardenClass(service) && !service.metadata.deletionTimestamp);
  if (classed.length === 0) return [];
  return [
    `Nothing will run the balancers of ${listSome(classed.map(serviceKey), 20)}. HCCM ignores a Service with ` +
      `"loadBalancerClass: ${LOAD_BALANCER_CLASS}", and Kubernetes does not let a class be removed. To give one to ` +
      `HCCM, delete the Service after the release, and create it again with no class and the balancer's name in its ` +
      'name annotation. The addresses stay, and traffic stops in between.',
  ];
}
