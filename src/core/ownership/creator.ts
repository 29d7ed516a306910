/** Which cluster created a balancer or a certificate. A release takes the ownership away, and leaves this known. */

import type { Balancer, Certificate } from '../api/hetzner.ts';
import { changeLabels, LABEL, labelsOf, type Origin, withoutWardenLabels } from '../api/labels.ts';
import type { StringMap } from '../api/service.ts';
import { hasKnownUploadFormat } from '../api/tls-secret.ts';
import { quote } from '../text.ts';

export type CloudResource = Balancer | Certificate;

export function isCertificate(resource: CloudResource): resource is Certificate {
  return 'used_by' in resource;
}

export function describeResource(resource: CloudResource): string {
  return `${isCertificate(resource) ? 'certificate' : 'balancer'} ${quote(resource.name)} (${resource.id})`;
}

/** Undefined for what was made outside any cluster, even while a cluster has adopted it. */
export function creatorOf(resource: CloudResource): string | undefined {
  const { cluster, origin, createdBy } = labelsOf(resource);
  const isCreated = isCertificate(resource)
    ? resource.type === 'managed' || hasKnownUploadFormat(resource)
    : origin === 'created' || origin === 'retained';
  return (isCreated && cluster) || createdBy;
}

/** Whether a cluster created and released it, and since then no cluster has taken it, nor HCCM for another Service. */
export function isReleased(resource: CloudResource): boolean {
  const { cluster, createdBy, createdFor, hccm = createdFor } = labelsOf(resource);
  return createdBy !== undefined && cluster === undefined && hccm === createdFor;
}

/** The cluster that holds it, or else the one that released it. */
export function lastClusterOf(resource: CloudResource): string | undefined {
  return isReleased(resource) ? labelsOf(resource).createdBy : labelsOf(resource).cluster;
}

export function labelsAfterRelease(resource: CloudResource): StringMap {
  const { cluster, serviceUid, createdFor } = labelsOf(resource);
  const createdBy = creatorOf(resource);
  return changeLabels(withoutWardenLabels(resource.labels), {
    createdBy,
    createdFor: (createdBy && createdBy === cluster && serviceUid) || createdFor,
  });
}

/** A release leaves HCCM's label only on a balancer that was to go with its Service. */
export function originBeforeRelease(balancer: Balancer): Origin {
  return labelsOf(balancer).hccm === undefined ? 'retained' : 'created';
}

/** The command that makes another cluster's balancer, or a released one, this cluster's. More labels may follow it. */
export function takeBackCommand(balancer: Balancer, clusterName: string | undefined): string {
  const origin = isReleased(balancer) ? ` ${LABEL.origin}=${originBeforeRelease(balancer)}` : '';
  return `hcloud load-balancer add-label --overwrite ${balancer.id} ${LABEL.cluster}=${clusterName}${origin}`;
}
