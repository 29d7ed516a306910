/** Which certificates of the Hetzner project are this cluster's, and which Service answers for each. */

import { parseAnnotations, tlsSecretNames } from '../annotations/parse.ts';
import type { Balancer, Certificate } from '../api/hetzner.ts';
import { LABEL, labelsOf, type WardenLabels } from '../api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../api/service.ts';
import { hasKnownUploadFormat, isFromSecret, uploadLabelOf } from '../api/tls-secret.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { scopeOf } from './scope.ts';

/** The labels that make a certificate this Service's. */
export function ownerLabelsOf({ service, uid, snapshot }: ParsedService): WardenLabels {
  return { cluster: snapshot.policy.clusterName ?? '', namespace: service.metadata.namespace, serviceUid: uid };
}

/** Whether this cluster ordered the certificate, or uploaded it from a Secret. */
export function isClusterCertificate(certificate: Certificate, { policy }: Snapshot): boolean {
  const { cluster } = labelsOf(certificate);
  const isCreated = certificate.type === 'managed' || hasKnownUploadFormat(certificate);
  return isCreated && cluster !== undefined && cluster === policy.clusterName;
}

/** Whether the Service that created one of this cluster's certificates may still serve it. An unknown Secret may. */
export function isAwaited(certificate: Certificate, snapshot: Snapshot): boolean {
  const service = requesterOf(certificate, snapshot);
  if (!service || certificate.type === 'managed') return service !== undefined;
  if (scopeOf(service, snapshot).kind !== 'managed') return false;
  return tlsSecretNames(service, parseAnnotations(service)).some((name) => {
    const secret = snapshot.tlsSecretOf(service.metadata.namespace, name);
    return !secret || (secret.kind === 'valid' && uploadLabelOf(secret) === labelsOf(certificate).tlsSecret);
  });
}

/** The Service that the certificate is labelled for, unless that Service is gone or is giving its balancer up. */
export function requesterOf({ labels }: Certificate, { owners }: Snapshot): Service | undefined {
  const service = owners.serviceWithUid(labelsOf({ labels }).madeFor);
  return service?.spec.type === 'LoadBalancer' && !service.metadata.deletionTimestamp ? service : undefined;
}

/**
 * The managed certificates that hcloud-warden or Hetzner's controller (HCCM) ordered for this Service. A copy of a
 * cluster has the same UIDs as the original, so a certificate with another cluster's label never counts.
 */
export function managedCertificatesOf({ uid, snapshot }: Pick<ParsedService, 'uid' | 'snapshot'>): Certificate[] {
  return (snapshot.cloud.certificates ?? []).filter((certificate) => {
    const { type } = certificate;
    const isHere = labelsOf(certificate).cluster === undefined || isClusterCertificate(certificate, snapshot);
    return type === 'managed' && isHere && labelsOf(certificate).madeFor === uid;
  });
}

/** The IDs of the certificates on the balancer's HTTPS listener for this port. Undefined if it has no such listener. */
export function servedOn({ services }: Balancer, port: number): readonly number[] | undefined {
  return services.find(({ listen_port, protocol }) => listen_port === port && protocol === 'https')?.http?.certificates;
}

/** The certificates on the listeners of the Service's ports, whether hcloud-warden or HCCM runs its balancer. */
export function certificatesServing(service: Service, { owners, cloud }: Snapshot): Certificate[] {
  const balancer = owners.bindingOf(service).balancer ?? owners.bindingOf(service).hccm;
  const ids = new Set(balancer && tcpPorts(service).flatMap(({ port }) => servedOn(balancer, port) ?? []));
  return ids.size === 0 ? [] : (cloud.certificates ?? []).filter(({ id }) => ids.has(id));
}

/** The certificate that an entry of `http-certificates` names. An upload from a Secret cannot be named. */
export function findReferenced(certificates: readonly Certificate[], reference: string): Certificate | undefined {
  const usable = certificates.filter((certificate) => !isFromSecret(certificate));
  return usable.find(({ id }) => `${id}` === reference) ?? usable.find(({ name }) => name === reference);
}

/** A set of domains as text, whatever their order or letter case. */
export function setOf(domains: readonly string[]): string {
  return `${[...new Set(domains.map((domain) => domain.toLowerCase()))].sort()}`;
}

export function isSameSet(a: readonly string[], b: readonly string[]): boolean {
  return setOf(a) === setOf(b);
}

/** With this label, Hetzner has the certificate issued by Let's Encrypt's staging CA. */
export const STAGING_LABEL = 'HC-Use-Staging-CA';

export function isStaging({ labels }: Certificate): boolean {
  return labels[STAGING_LABEL] === 'true';
}

/** Whether Hetzner is known to refuse a second managed certificate for this one's domains. */
export function blocksOrder(certificate: Certificate): boolean {
  return certificate.type === 'managed' && !isStaging(certificate) && certificate.status?.issuance !== 'failed';
}

/** What to do about a certificate that is in the way of the order of the Service with this UID. */
export function certificateRemedy({ id, labels }: Certificate, uid: string | undefined, { owners }: Snapshot): string {
  const serve = `To serve it, remove certificate-type and write http-certificates: "${id}"`;
  const isFromHccm = labelsOf({ labels }).hccm !== undefined && labelsOf({ labels }).cluster === undefined;
  const user = isFromHccm && owners.serviceWithUid(labelsOf({ labels }).hccm);
  if (user) return `The Service ${serviceKey(user)} ordered it. ${serve}`;
  const handOver =
    isFromHccm && uid
      ? ` If HCCM ordered it for an earlier copy of this Service, run "hcloud certificate add-label --overwrite ${id} ${LABEL.hccm}=${uid}".`
      : '';
  return `${serve}.${handOver} If nothing needs it, run "hcloud certificate delete ${id}"`;
}
