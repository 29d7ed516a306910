import { type CertificateRequest, certificateRequest } from '../annotations/listener.ts';
import type { Certificate } from '../api/hetzner.ts';
import { digest, LABEL } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import type { PlanBuilder } from './builder.ts';

/** With this label, Hetzner has the certificate issued by Let's Encrypt's staging CA. */
const STAGING_LABEL = 'HC-Use-Staging-CA';

type ManagedRequest = Extract<CertificateRequest, { kind: 'managed' }>;

interface CertificatePlan {
  /**
   * The certificate IDs by port, empty for a port that is not HTTPS. An HTTPS port with no certificate yet is missing.
   */
  readonly byPort: ReadonlyMap<number, readonly number[]>;
  /** The managed certificates that the Service asks for, by `fingerprint`. */
  readonly wanted: ReadonlyMap<string, ManagedRequest>;
}

/** Requests the managed certificate that the Service lacks, and chooses the certificates for each of its ports. */
export function planCertificates(builder: PlanBuilder, input: ParsedService): CertificatePlan {
  const byPort = new Map<number, readonly number[]>();
  const wanted = new Map<string, ManagedRequest>();
  for (const port of tcpPorts(input.service)) {
    const request = certificateRequest(input.service, input.parsed, port);
    if (request?.kind === 'managed' && !wanted.has(fingerprint(request))) {
      wanted.set(fingerprint(request), request);
      ensureManaged(builder, input, request);
    }
    const live = builder.balancer.services.find(
      ({ listen_port, protocol }) => listen_port === port.port && protocol === 'https',
    );
    // The old certificate serves until the new one is issued, so a change of domains leaves no gap.
    const serving = live?.http?.certificates;
    const ids = request ? (resolveIds(builder, input, request, serving === undefined) ?? serving) : [];
    if (ids) byPort.set(port.port, ids);
  }
  return { byPort, wanted };
}

/** The managed certificates that hcloud-warden or Hetzner's controller (HCCM) requested for this Service. */
export function managedCertificatesOf({ uid, snapshot }: Pick<ParsedService, 'uid' | 'snapshot'>): Certificate[] {
  return (snapshot.cloud.certificates ?? []).filter(
    ({ type, labels }) => type === 'managed' && (labels[LABEL.serviceUid] ?? labels[LABEL.hccm]) === uid,
  );
}

/**
 * Deletes the Service's managed certificates that are neither wanted nor in use. A wanted certificate then gets the
 * name and the HCCM label that it could not have while the certificate that it replaces existed.
 */
export function cleanUpCertificates(
  builder: PlanBuilder,
  input: ParsedService,
  wanted: CertificatePlan['wanted'],
): void {
  const { balancer } = builder;
  const inUse = new Set(
    balancer.services.flatMap(({ protocol, http }) => (protocol === 'https' && http?.certificates) || []),
  );
  const requestOf = new Map([...wanted.values()].map((request) => [findManaged(input, request), request]));
  const names = new Set(input.snapshot.cloud.certificates?.map(({ name }) => name));
  const remaining = managedCertificatesOf(input).filter((certificate) => {
    const { id, name, used_by } = certificate;
    if (requestOf.has(certificate) || inUse.has(id) || used_by.some((user) => user.id !== balancer.id)) return true;
    return !(builder.add({ kind: 'delete-certificate', id, name }) && names.delete(name));
  });
  for (const certificate of remaining) {
    const request = requestOf.get(certificate);
    if (!request) continue;
    const before = { name: certificate.name, labels: certificate.labels };
    const name = names.has(request.name) ? before.name : request.name;
    names.add(name);
    const needsHccmLabel = remaining.length === 1 && wanted.size === 1 && before.labels[LABEL.hccm] === undefined;
    if (name === before.name && !needsHccmLabel) continue;
    const labels = needsHccmLabel ? { ...before.labels, [LABEL.hccm]: input.uid } : before.labels;
    builder.add({ kind: 'update-certificate', id: certificate.id, before, after: { name, labels } });
  }
}

/** Identifies a managed certificate by its CA and its domains, whatever their order or letter case. */
function fingerprint({ domains, staging }: { domains: readonly string[]; staging: boolean }): string {
  return `${staging} ${[...new Set(domains.map((domain) => domain.toLowerCase()))].sort()}`;
}

function findManaged(input: ParsedService, request: ManagedRequest): Certificate | undefined {
  return managedCertificatesOf(input).find(
    ({ domain_names, labels }) =>
      fingerprint({ domains: domain_names, staging: labels[STAGING_LABEL] === 'true' }) === fingerprint(request),
  );
}

/** Creates the certificate if it is known not to exist. A failed issuance is retried when the controller says so. */
function ensureManaged(builder: PlanBuilder, input: ParsedService, request: ManagedRequest): void {
  const { service, uid, snapshot } = input;
  const { certificates } = snapshot.cloud;
  if (!certificates) return;
  const existing = findManaged(input, request);
  if (existing) {
    const isDue = existing.status?.issuance === 'failed' && builder.retriesCertificates;
    if (isDue) builder.add({ kind: 'retry-certificate', id: existing.id, name: existing.name });
    return;
  }
  const planned = builder.steps.flatMap((step) => (step.kind === 'create-certificate' ? step.certificate : []));
  const isNameTaken = [...certificates, ...planned].some(({ name }) => name === request.name);
  // HCCM fails if two certificates carry its label for one Service, so a replacement is created without that label.
  const isFirst = planned.length + managedCertificatesOf(input).length === 0;
  const labels = {
    [LABEL.cluster]: snapshot.policy.clusterName ?? '',
    [LABEL.namespace]: service.metadata.namespace,
    [LABEL.serviceUid]: uid,
    ...(isFirst && { [LABEL.hccm]: uid }),
    ...(request.staging && { [STAGING_LABEL]: 'true' }),
  };
  const name = isNameTaken ? `${request.name}-${digest(uid + fingerprint(request))}` : request.name;
  builder.add({ kind: 'create-certificate', certificate: { name, domain_names: request.domains, labels } });
}

/**
 * The IDs of the requested certificates, or undefined if any is not available. The reason is reported here, except for
 * an uploaded certificate that does not exist, which validation reports.
 */
function resolveIds(
  builder: PlanBuilder,
  input: ParsedService,
  request: CertificateRequest,
  blocking: boolean,
): number[] | undefined {
  const { certificates } = input.snapshot.cloud;
  if (!certificates) {
    builder.report(
      'CertificatesUnread',
      "Hetzner's certificates could not be read, so the HTTPS listeners wait",
      blocking,
    );
    return undefined;
  }
  if (request.kind === 'uploaded') {
    const ids = request.references.map(
      (reference) =>
        (certificates.find(({ id }) => `${id}` === reference) ?? certificates.find(({ name }) => name === reference))
          ?.id,
    );
    return ids.every((id) => id !== undefined) ? [...new Set(ids)] : undefined;
  }
  const certificate = findManaged(input, request);
  if (certificate?.status?.issuance === 'completed') return [certificate.id];
  const domains = listSome(request.domains, 5);
  if (certificate?.status?.issuance === 'failed') {
    const { code = 'unknown', message = '' } = certificate.status.error ?? {};
    const remedy = 'The domains must be on Hetzner DNS. Issuance is retried';
    const text = `The certificate for ${domains} could not be issued: ${quote(message, 200)} (${code}). ${remedy}, or at once by "hcloud certificate retry ${certificate.id}"`;
    builder.report('CertificateFailed', text, blocking);
  } else {
    builder.report('CertificatePending', `Waiting for Hetzner to issue the certificate for ${domains}`, blocking);
  }
  return undefined;
}
