/** The certificates that Hetzner obtains and renews. A project can have only one for each set of domains. */

import { isDeepStrictEqual } from 'node:util';
import { certificateRequest, type ManagedRequest } from '../../annotations/listener.ts';
import type { Problem } from '../../api/findings.ts';
import type { Balancer, Certificate } from '../../api/hetzner.ts';
import { changeLabels, digest, labelsOf } from '../../api/labels.ts';
import { type StringMap, tcpPorts } from '../../api/service.ts';
import { isFromSecret } from '../../api/tls-secret.ts';
import {
  blocksOrder,
  certificateRemedy,
  isClusterCertificate,
  isSameSet,
  isStaging,
  managedCertificatesOf,
  ownerLabelsOf,
  requesterOf,
  STAGING_LABEL,
  servedOn,
  setOf,
} from '../../ownership/certificates.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { listSome, quote } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { Step } from '../steps/step.ts';
import { updateStep } from './uploaded.ts';

/** The certificate is issued, or the listener keeps what it has, or it must give up what it has to make room. */
type Resolution = Certificate | 'keep' | 'vacate';

/** Returns the issued certificate for the request. If there is none, it plans the next step or reports the obstacle. */
export function resolveManaged(
  builder: PlanBuilder,
  input: ParsedService,
  request: ManagedRequest,
  blocking: boolean,
): Resolution {
  const own = heldCertificates(input, builder.balancer);
  const certificate = findManaged(input, own, request);
  if (!certificate) return order(builder, input, own, request, blocking);

  const { id, name, status } = certificate;
  const hasFailed = status?.issuance === 'failed' || status?.renewal === 'failed';
  const isRetryPlanned = builder.steps.some(({ kind }) => kind === 'retry-certificate');
  if (hasFailed && builder.history.retriesCertificates && !isRetryPlanned)
    builder.add({ kind: 'retry-certificate', id, name });
  if (status?.issuance === 'completed') return certificate;
  if (status?.issuance === 'failed') {
    const { code = 'unknown', message = '' } = status.error ?? {};
    const cause = `The certificate for ${listSome(request.domains, 5)} could not be issued: ${quote(message, 200)} (${code}).`;
    const remedy = `The domains must be on Hetzner DNS. Issuance is retried, or at once by "hcloud certificate retry ${id}".`;
    builder.report('CertificateFailed', { message: cause, remedy }, blocking);
  } else {
    reportPending(builder, request, blocking);
  }
  return 'keep';
}

/**
 * The managed certificates that the Service answers for: those that are labelled for it, and those that it takes over
 * from a Service that is gone, as after a restore with new UIDs. It takes one over if it asks for the same domains, or
 * if the certificate is on its balancer and was ordered for the same namespace or for that very balancer. One that the
 * Service names in `http-certificates` is only borrowed.
 */
export function heldCertificates(input: ParsedService, balancer: Balancer | undefined): Certificate[] {
  const { service, parsed, snapshot } = input;
  const own = managedCertificatesOf(input);
  const requests = managedRequestsOf(input);
  // The plan may already have changed the balancer's labels and listeners.
  const live = snapshot.cloud.balancers?.find(({ id }) => id === balancer?.id);
  const served = live?.services.flatMap(({ http }) => http?.certificates ?? []) ?? [];
  if (requests.size + served.length === 0) return own;
  const named = tcpPorts(service).flatMap(({ port }) => parsed.forPort(port)['http-certificates'] ?? []);
  const abandoned = (snapshot.cloud.certificates ?? []).filter((certificate) => {
    const { id, name, type, domain_names } = certificate;
    if (type !== 'managed' || own.includes(certificate) || requesterOf(certificate, snapshot)) return false;
    const isServed = served.includes(id) && !named.includes(name) && !named.includes(`${id}`);
    const { cluster, hccm, namespace } = labelsOf(certificate);
    if (cluster === undefined) return isServed && hccm !== undefined && hccm === labelsOf(live).hccm;
    const isAskedFor = [...requests.values()].some(({ domains }) => isSameSet(domains, domain_names));
    const isInNamespace = namespace === service.metadata.namespace;
    return isClusterCertificate(certificate, snapshot) && (isAskedFor || (isServed && isInNamespace));
  });
  return [...own, ...abandoned];
}

/**
 * Deletes the Service's managed certificates that are neither wanted nor in use, and labels the others for it. The
 * wanted one then gets the name and the HCCM label that it could not have while its predecessor existed.
 */
export function cleanUpManaged(
  builder: PlanBuilder,
  input: ParsedService,
  request: ManagedRequest | undefined,
  isInUse: (certificate: Certificate) => boolean,
): void {
  const own = heldCertificates(input, builder.balancer);
  if (own.length === 0) return;
  const wanted = request && findManaged(input, own, request);
  const names = new Set(input.snapshot.cloud.certificates?.map(({ name }) => name));
  const remaining = own.filter((certificate) => {
    const { id, name } = certificate;
    if (certificate === wanted || isInUse(certificate)) return true;
    return !(builder.add({ kind: 'delete-certificate', id, name }) && names.delete(name));
  });
  if (!request) return;
  for (const certificate of remaining) {
    const isWanted = certificate === wanted;
    const name = isWanted && !names.has(request.name) ? request.name : certificate.name;
    const step = updateStep(certificate, labelsFor(input, certificate, isWanted && remaining.length === 1), name);
    if (!isDeepStrictEqual(step.before, step.after)) builder.add(step);
  }
}

function managedRequestsOf({ service, parsed }: ParsedService): Map<number, ManagedRequest> {
  const requests = new Map<number, ManagedRequest>();
  for (const port of tcpPorts(service)) {
    const request = certificateRequest(service, parsed, port);
    if (request?.kind === 'managed') requests.set(port.port, request);
  }
  return requests;
}

/** The Service's own certificate for the request, or else that of another Service of this cluster, which it shares. */
function findManaged(
  { snapshot }: ParsedService,
  own: readonly Certificate[],
  { domains, staging }: ManagedRequest,
): Certificate | undefined {
  const fits = (certificate: Certificate): boolean =>
    certificate.type === 'managed' &&
    isStaging(certificate) === staging &&
    isSameSet(certificate.domain_names, domains);
  return (
    own.find(fits) ?? snapshot.cloud.certificates?.find((each) => isClusterCertificate(each, snapshot) && fits(each))
  );
}

/** HCCM fails if two certificates carry its label for one Service, so only a sole certificate is given that label. */
function labelsFor(input: ParsedService, { labels }: Certificate, isSole: boolean): StringMap {
  const isTakenOver = labelsOf({ labels }).madeFor !== input.uid;
  return changeLabels(labels, {
    ...(isTakenOver && { ...ownerLabelsOf(input), hccm: undefined }),
    ...(isSole && { hccm: input.uid }),
  });
}

function orderStep(input: ParsedService, request: ManagedRequest, isSole: boolean): Step {
  const { uid, snapshot } = input;
  const owner = changeLabels({}, { ...ownerLabelsOf(input), hccm: isSole ? uid : undefined });
  const labels = request.staging ? { ...owner, [STAGING_LABEL]: 'true' } : owner;
  const isNameTaken = snapshot.cloud.certificates?.some(({ name }) => name === request.name);
  const suffix = isNameTaken ? `-${digest(`${uid}${request.staging} ${setOf(request.domains)}`)}` : '';
  return {
    kind: 'create-certificate',
    certificate: { name: request.name + suffix, domain_names: request.domains, labels },
  };
}

/**
 * Orders the certificate. Hetzner is known to refuse it beside a working managed one for the same domains. Whether a
 * staging, failed or uploaded one is in the way too is not documented, so there the order is tried first.
 */
function order(
  builder: PlanBuilder,
  input: ParsedService,
  own: readonly Certificate[],
  request: ManagedRequest,
  blocking: boolean,
): Resolution {
  const step = orderStep(input, request, own.length === 0);
  const isRefused = builder.rejectionOf(step)?.includes('(uniqueness_error)');
  const obstacles = (input.snapshot.cloud.certificates ?? []).filter((other) => {
    const isCertain = !request.staging && blocksOrder(other);
    return (isRefused || isCertain) && isSameSet(other.domain_names, request.domains);
  });
  if (obstacles.length === 0) {
    const isPlanned = builder.steps.some(({ kind }) => kind === step.kind);
    if (isPlanned || builder.add(step, blocking)) reportPending(builder, request, blocking);
    return 'keep';
  }

  const lasting = obstacles.find((other) => !(own.includes(other) && canGiveWay(other, input, builder.balancer)));
  if (lasting) {
    builder.report('CertificateConflict', explainConflict(lasting, own, input), blocking);
    return 'keep';
  }
  // `cleanUpManaged` deletes the obstacles once no listener has them, and the next plan orders the certificate.
  const isServed = obstacles.some(({ used_by }) => used_by.length > 0);
  // A listener that is removed could not be added again.
  if (isServed && builder.withheld.has('add-listener')) {
    builder.report('Withheld', 'For now, the staging certificate stays');
    return 'keep';
  }
  reportPending(builder, request, blocking || isServed);
  return isServed ? 'vacate' : 'keep';
}

/** A certificate is taken off a listener before its successor exists only if no client trusts it anyway. */
function canGiveWay(certificate: Certificate, input: ParsedService, balancer: Balancer): boolean {
  const { id, used_by } = certificate;
  if (used_by.length === 0) return true;
  const ports = managedRequestsOf(input);
  const servesOthers =
    used_by.some((user) => user.id !== balancer.id) ||
    balancer.services.some(
      ({ listen_port }) => !ports.has(listen_port) && servedOn(balancer, listen_port)?.includes(id),
    );
  return isStaging(certificate) && !servesOthers;
}

function explainConflict(other: Certificate, own: readonly Certificate[], { uid, snapshot }: ParsedService): Problem {
  const { id, name, domain_names } = other;
  const cause = `Hetzner allows one certificate for ${listSome(domain_names, 5)}, and the project already has ${quote(name, 128)} (ID ${id}).`;
  if (own.includes(other) || isClusterCertificate(other, snapshot) || isFromSecret(other)) {
    return {
      message: `${cause} That one is still needed, so it stays.`,
      remedy: 'To get another beside it, add or remove a domain.',
    };
  }
  const message = `${cause} It is not labelled for this cluster, so it is left as it is.`;
  return { message, remedy: `${certificateRemedy(other, uid, snapshot)}.` };
}

function reportPending(builder: PlanBuilder, { domains }: ManagedRequest, blocking: boolean): void {
  builder.recheck.add('certificates');
  const message = `Waiting for Hetzner to issue the certificate for ${listSome(domains, 5)}`;
  builder.report('CertificatePending', message, blocking);
}
