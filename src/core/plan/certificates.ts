import { type CertificateRequest, certificateRequest } from '../annotations/listener.ts';
import type { Certificate } from '../api/hetzner.ts';
import { digest, LABEL } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import type { PlanBuilder } from './builder.ts';

type ManagedRequest = Extract<CertificateRequest, { kind: 'managed' }>;

const STAGING_LABEL = 'HC-Use-Staging-CA';

export interface CertificatePlan {
  /** The IDs for each port. A port is missing while it has no certificate to serve. */
  readonly byPort: ReadonlyMap<number, readonly number[]>;
  /** The managed certificates that the Service asks for, by `fingerprint`. */
  readonly wanted: ReadonlyMap<string, ManagedRequest>;
}

export function planCertificates(builder: PlanBuilder, input: ParsedService): CertificatePlan {
  const byPort = new Map<number, readonly number[]>();
  const wanted = new Map<string, ManagedRequest>();
  for (const port of tcpPorts(input.service)) {
    const request = certificateRequest(input.service, input.parsed, port);
    if (request?.kind === 'managed' && !wanted.has(fingerprint(request))) {
      wanted.set(fingerprint(request), request);
      order(builder, input, request);
    }
    const live = builder.balancer.services.find(
      ({ listen_port, protocol }) => listen_port === port.port && protocol === 'https',
    );
    // The old certificate serves until the new one is issued, so a change of domains leaves no gap.
    const serving = live?.http?.certificates;
    const ids = request ? (resolve(builder, input, request, serving === undefined) ?? serving) : [];
    if (ids) byPort.set(port.port, ids);
  }
  return { byPort, wanted };
}

export function managedCertificatesOf({ uid, snapshot }: Pick<ParsedService, 'uid' | 'snapshot'>): Certificate[] {
  return (snapshot.cloud.certificates ?? []).filter(
    ({ type, labels }) => type === 'managed' && (labels[LABEL.serviceUid] ?? labels[LABEL.hccm]) === uid,
  );
}

/** Deletes the Service's managed certificates that nothing uses, then gives their names to those that replace them. */
export function tidyCertificates(builder: PlanBuilder, input: ParsedService, wanted: CertificatePlan['wanted']): void {
  const { balancer } = builder;
  const inUse = new Set(
    balancer.services.flatMap(({ protocol, http }) => (protocol === 'https' && http?.certificates) || []),
  );
  const current = new Map([...wanted.values()].map((request) => [findManaged(input, request), request]));
  const names = new Set(input.snapshot.cloud.certificates?.map(({ name }) => name));
  const remaining = managedCertificatesOf(input).filter((certificate) => {
    const { id, name, used_by } = certificate;
    if (current.has(certificate) || inUse.has(id) || used_by.some((user) => user.id !== balancer.id)) return true;
    return !(builder.add({ kind: 'delete-certificate', id, name }) && names.delete(name));
  });
  for (const certificate of remaining) {
    const request = current.get(certificate);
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

function fingerprint({ domains, staging }: { domains: readonly string[]; staging: boolean }): string {
  return `${staging} ${[...new Set(domains.map((domain) => domain.toLowerCase()))].sort()}`;
}

function findManaged(input: ParsedService, request: ManagedRequest): Certificate | undefined {
  return managedCertificatesOf(input).find(
    ({ domain_names, labels }) =>
      fingerprint({ domains: domain_names, staging: labels[STAGING_LABEL] === 'true' }) === fingerprint(request),
  );
}

function order(builder: PlanBuilder, input: ParsedService, request: ManagedRequest): void {
  const { service, uid, snapshot } = input;
  const { certificates } = snapshot.cloud;
  if (!certificates) return;
  const existing = findManaged(input, request);
  if (existing) {
    const isDue = existing.status?.issuance === 'failed' && builder.retriesCertificates;
    if (isDue) builder.add({ kind: 'retry-certificate', id: existing.id, name: existing.name });
    return;
  }
  const ordered = builder.steps.flatMap((step) => (step.kind === 'create-certificate' ? step.certificate : []));
  const isNameTaken = [...certificates, ...ordered].some(({ name }) => name === request.name);
  // HCCM fails when two certificates carry its label, so a replacement gets it only once the old one has gone.
  const isFirst = ordered.length + managedCertificatesOf(input).length === 0;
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

function resolve(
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
    builder.report(CERTIFICATE_PENDING, `Waiting for Hetzner to issue the certificate for ${domains}`, blocking);
  }
  return undefined;
}

export const CERTIFICATE_PENDING = 'CertificatePending';
