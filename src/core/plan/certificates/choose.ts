import { type CertificateRequest, certificateRequest, type ManagedRequest } from '../../annotations/listener.ts';
import type { Certificate } from '../../api/hetzner.ts';
import { tcpPorts } from '../../api/service.ts';
import { findReferenced, servedOn } from '../../ownership/certificates.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { MANAGED_CERTIFICATE, refusedCertificatesOf } from '../../validation/policy.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { ServiceHistory } from '../builder/observe.ts';
import type { PlanProblem } from '../builder/types.ts';
import type { Step } from '../steps/step.ts';
import { riskOf } from './expiry.ts';
import { cleanUpManaged, heldCertificates, resolveManaged } from './managed.ts';
import { mustDelete, resolveSecret, unusedUploadDeletions } from './uploaded.ts';

interface CertificatePlan {
  /**
   * The certificate IDs by port, empty for a port that is not HTTPS. An HTTPS port with no certificate yet is missing.
   */
  readonly byPort: ReadonlyMap<number, readonly number[]>;
  /** The ports whose listener must go, because its certificate is in the way of the one that replaces it. */
  readonly vacated: ReadonlySet<number>;
  /** The managed certificate that the Service asks for. Validation allows only one. */
  readonly managed: ManagedRequest | undefined;
}

/** With one of these, a listener has no certificate until a person has done something. */
const LASTING_REASONS: readonly PlanProblem['reason'][] = [
  'CertificateConflict',
  'TlsSecretForbidden',
  'TlsSecretInvalid',
  'HetznerRefused',
];

/** Orders or uploads the certificates that the Service lacks, and chooses the certificates for each of its ports. */
export function planCertificates(builder: PlanBuilder, input: ParsedService): CertificatePlan {
  const byPort = new Map<number, readonly number[]>();
  const vacated = new Set<number>();
  const refused = refusedCertificatesOf(input);
  let managed: ManagedRequest | undefined;
  for (const port of tcpPorts(input.service)) {
    const request = certificateRequest(input.service, input.parsed, port);
    if (request?.kind === 'managed' && !refused.has(MANAGED_CERTIFICATE)) managed ??= request;
    const ids = request ? chooseIds(builder, input, request, servedOn(builder.balancer, port.port), refused) : [];
    if (ids === 'vacate') vacated.add(port.port);
    else if (ids) byPort.set(port.port, ids);
  }
  for (const ids of byPort.values()) reportRisks(builder, input, ids);
  return { byPort, vacated, managed };
}

/** Deletes the certificates that the steps so far leave unused. `managed` is the one that the Service still asks for. */
export function cleanUpCertificates(builder: PlanBuilder, input: ParsedService, managed?: ManagedRequest): void {
  const { balancer } = builder;
  const served = new Set(balancer.services.flatMap(({ listen_port }) => servedOn(balancer, listen_port) ?? []));
  const isInUse = ({ id, used_by }: Certificate): boolean =>
    served.has(id) || used_by.some((user) => user.id !== balancer.id);
  cleanUpManaged(builder, input, managed, isInUse);
  const hasLeft = ({ used_by }: Certificate): boolean => used_by.some(({ id }) => id === balancer.id);
  const isOthersToDelete = (certificate: Certificate): boolean =>
    !hasLeft(certificate) && !mustDelete(certificate, input);
  const stays = (certificate: Certificate): boolean => isInUse(certificate) || isOthersToDelete(certificate);
  for (const step of unusedUploadDeletions(input, stays, builder.history.rejections)) builder.add(step);
}

/** The deletions of the certificates that remain when a Service that is being removed has no balancer left. */
export function leftoverCertificateDeletions(input: ParsedService, { rejections }: ServiceHistory): Step[] {
  const { balancers } = input.snapshot.cloud;
  // A certificate may go on naming a balancer that has just been deleted.
  const isInUse = ({ used_by }: Certificate): boolean =>
    used_by.some((user) => balancers?.some(({ id }) => id === user.id));
  const managed = heldCertificates(input, undefined)
    .filter((certificate) => !isInUse(certificate))
    .map(({ id, name }): Step => ({ kind: 'delete-certificate', id, name }));
  return [...managed, ...unusedUploadDeletions(input, isInUse, rejections)];
}

/** Whether the planned balancer has no listener, and waiting would not bring the certificate for one. */
export function lacksCertificateForGood({ balancer, problems }: PlanBuilder): boolean {
  return (
    balancer.services.length === 0 &&
    problems.some(({ reason, blocking }) => blocking && LASTING_REASONS.includes(reason))
  );
}

/** Whether the step orders or uploads a certificate, which needs no balancer. */
export function addsCertificate({ kind }: Step): boolean {
  return kind === 'create-certificate' || kind === 'upload-certificate';
}

/**
 * The IDs of the certificates for one listener, which now has `serving`. Those go on serving until their replacements
 * are there, so a change leaves no gap. The result is undefined for a new listener that has to wait.
 */
function chooseIds(
  builder: PlanBuilder,
  input: ParsedService,
  request: CertificateRequest,
  serving: readonly number[] | undefined,
  refused: ReadonlySet<string | undefined>,
): readonly number[] | 'vacate' | undefined {
  const { certificates } = input.snapshot.cloud;
  const blocking = serving === undefined;
  if (!certificates) {
    const message = "Hetzner's certificates could not be read, so the HTTPS listeners wait";
    builder.report('CertificatesUnread', message, blocking);
    return serving;
  }
  const isRefused = (request.kind === 'managed' ? [MANAGED_CERTIFICATE] : request.references).some((each) =>
    refused.has(each),
  );
  if (isRefused && blocking)
    builder.report('RefusedByPolicy', 'An HTTPS listener waits for a certificate that the policy allows', true);
  if (request.kind === 'managed') {
    if (isRefused) return serving;
    const resolution = resolveManaged(builder, input, request, blocking);
    if (resolution === 'keep') return serving;
    return resolution === 'vacate' ? resolution : [resolution.id];
  }

  // A reference that finds nothing is reported by validation.
  const results = [
    ...request.references.map((reference) =>
      refused.has(reference) ? undefined : findReferenced(certificates, reference),
    ),
    ...request.secrets.map((name) => resolveSecret(builder, input, name, blocking)),
  ];
  const found = results.filter((certificate) => certificate !== undefined);
  const ids = found.map(({ id }) => id);
  if (found.length === results.length) return [...new Set(ids)];
  if (!serving) return undefined;
  const onListener = certificates.filter(({ id }) => serving.includes(id));
  const replaced = replacedBy(found, onListener, input.snapshot.now).map(({ id }) => id);
  return [...new Set([...ids, ...serving.filter((id) => !replaced.includes(id))])];
}

/**
 * The certificates that a listener can give up while one of its Secrets is unusable, so that the others are still
 * renewed. Only its domains tell which Secret a certificate came from, and two Secrets may have the same domains. So if
 * the new certificates cover more old ones than their own number, each of those stays until it has expired.
 */
function replacedBy(
  found: readonly Certificate[],
  serving: readonly Certificate[],
  now: number | undefined,
): Certificate[] {
  const hasExpired = (certificate: Certificate): boolean => riskOf(certificate, now)?.kind === 'expired';
  const old = serving.filter((certificate) => !found.includes(certificate));
  const coveredBy = (others: readonly Certificate[]): Certificate[] => {
    const domains = new Set(others.flatMap(({ domain_names }) => domain_names));
    return old.filter(({ domain_names }) => domain_names.length > 0 && domain_names.every((each) => domains.has(each)));
  };
  const valid = found.filter((certificate) => !hasExpired(certificate));
  const added = [...new Set(valid)].filter((certificate) => !serving.includes(certificate));
  const renewed = coveredBy(added);
  return [...(renewed.length <= added.length ? renewed : []), ...coveredBy(valid).filter(hasExpired)];
}

/** Reports each certificate of a listener that needs attention. The listener is down once all of them have expired. */
function reportRisks(builder: PlanBuilder, { snapshot }: ParsedService, ids: readonly number[]): void {
  const risks = ids.map((id) => {
    const certificate = snapshot.cloud.certificates?.find((each) => each.id === id);
    return certificate && riskOf(certificate, snapshot.now);
  });
  const isDown = risks.every((risk) => risk?.kind === 'expired');
  for (const risk of risks.filter((each) => each !== undefined)) {
    if (isDown) builder.report('CertificateExpired', risk, true);
    else builder.report('CertificateAtRisk', risk);
  }
}
