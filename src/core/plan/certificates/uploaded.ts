/** The certificates that come from Secrets. Services whose Secrets hold the same certificate share one upload. */

import type { Certificate } from '../../api/hetzner.ts';
import { changeLabels, digest, labelsOf, type WardenLabels } from '../../api/labels.ts';
import { PRODUCT } from '../../api/names.ts';
import type { ConditionReason } from '../../api/reasons.ts';
import { readyCondition, type Service, type StringMap } from '../../api/service.ts';
import { explainForbidden, type SecretCertificate, type TlsSecret, uploadLabelOf } from '../../api/tls-secret.ts';
import { isAwaited, isClusterCertificate, ownerLabelsOf } from '../../ownership/certificates.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import { quote } from '../../text.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import type { Step, StepOf } from '../steps/step.ts';
import { type RejectedSteps, rejectionKey } from '../steps/table.ts';

/** An issuer's clock may be this far ahead. */
const CLOCK_SKEW_MS = 5 * 60_000;

/**
 * Returns the certificate at Hetzner that matches the Secret. If there is none, it plans the upload or reports why
 * there can be none. `blocking` says that the listener has no other certificate to serve meanwhile.
 */
export function resolveSecret(
  builder: PlanBuilder,
  input: ParsedService,
  name: string,
  blocking: boolean,
): Certificate | undefined {
  const { service, snapshot } = input;
  const secret = withinValidity(snapshot.tlsSecretOf(service.metadata.namespace, name), snapshot.now);
  if (secret?.kind !== 'valid') {
    const [reason, cause, remedy] = explainUnusable(secret, service.metadata.namespace, name);
    const effect = blocking ? 'waits' : 'keeps the certificate that it has';
    // An unread Secret is no fault of a listener that serves. The user of `doctor` often may not read Secrets.
    if (secret || blocking)
      builder.report(reason, { message: `${cause} The HTTPS listener ${effect}.`, remedy }, blocking);
    return undefined;
  }

  const matching = (snapshot.cloud.certificates ?? []).filter(({ fingerprint }) => fingerprint === secret.fingerprint);
  // Hetzner may refuse to hold a certificate twice, so one that someone else uploaded is served as it is.
  const found =
    matching.find((each) => labelsOf(each).tlsSecret === uploadLabelOf(secret)) ??
    matching.find((certificate) => !isClusterCertificate(certificate, snapshot));
  if (found) {
    // An upload loses its labels to `release` or to an edit at Hetzner. Its name still shows that hcloud-warden made it.
    const hasLostLabels = labelsOf(found).cluster === undefined && found.name.startsWith(uploadNameOf(secret));
    if (hasLostLabels && !builder.steps.some((step) => step.kind === 'update-certificate' && step.id === found.id))
      builder.add(updateStep(found, changeLabels(found.labels, uploadLabels(input, secret))));
    return found;
  }

  // An upload that still matches has the same certificate with another chain. It serves if Hetzner refuses this one.
  const [otherChain] = matching;
  const upload = uploadStep(input, name, secret);
  const isPlanned = builder.steps.some(
    (step) => step.kind === 'upload-certificate' && step.chainDigest === secret.chainDigest,
  );
  if (isPlanned || builder.add(upload, blocking && !otherChain)) {
    if (blocking) builder.report('CertificatePending', `Uploading the certificate in the Secret ${quote(name)}`, true);
    return undefined;
  }
  return otherChain;
}

/**
 * Whether this Service is the one to delete an upload that is left over: the Service that made it, or else the holder of
 * the oldest balancer. One that is not ready may not get that far, and one that is leaving may be the last.
 */
export function mustDelete(upload: Certificate, { service, uid, snapshot: { owners } }: ParsedService): boolean {
  const isAble = (each: Service | undefined): boolean =>
    each !== undefined && owners.isActive(each) && readyCondition(each)?.status === 'True';
  const candidates = [upload, ...owners.balancers].map((each) => owners.serviceWithUid(labelsOf(each).serviceUid));
  return !owners.isActive(service) || (candidates.find(isAble)?.metadata.uid ?? uid) === uid;
}

/** The deletions of this cluster's uploads that are not in use, and that no Service is about to use. */
export function unusedUploadDeletions(
  { uid, snapshot }: ParsedService,
  isInUse: (certificate: Certificate) => boolean,
  rejections: RejectedSteps,
): Step[] {
  return (snapshot.cloud.certificates ?? []).flatMap((certificate) => {
    const { id, name, type } = certificate;
    if (type === 'managed' || !isClusterCertificate(certificate, snapshot)) return [];
    if (isAwaited(certificate, snapshot) || isInUse(certificate)) return [];
    const step: Step = { kind: 'delete-certificate', id, name };
    // If Hetzner refuses, only the Service that made the upload reports that, and keeps its finalizer for it.
    return labelsOf(certificate).serviceUid === uid || !rejections.has(rejectionKey(step)) ? step : [];
  });
}

/** A certificate that clients would reject for its dates must not replace one that works. */
function withinValidity(secret: TlsSecret | undefined, now: number | undefined): TlsSecret | undefined {
  if (secret?.kind !== 'valid' || now === undefined) return secret;
  const { notBefore, notAfter } = secret;
  if (Date.parse(notAfter) <= now) return { kind: 'invalid', problem: `has a certificate that expired at ${notAfter}` };
  if (Date.parse(notBefore) <= now + CLOCK_SKEW_MS) return secret;
  return { kind: 'invalid', problem: `has a certificate that is not valid before ${notBefore}` };
}

function explainUnusable(
  secret: Exclude<TlsSecret, SecretCertificate> | undefined,
  namespace: string,
  name: string,
): [reason: ConditionReason, cause: string, remedy: string] {
  const subject = `The Secret ${quote(name, 253)}`;
  if (!secret) {
    return ['TlsSecretUnread', `${subject} has not been read yet.`, "If this lasts, see hcloud-warden's log."];
  }
  if (secret.kind === 'invalid') {
    return ['TlsSecretInvalid', `${subject} ${secret.problem}.`, 'Correct the Secret, or name another in tls-secret.'];
  }
  if (secret.kind === 'absent') {
    const remedy = 'Create the Secret with the type kubernetes.io/tls, or wait for cert-manager to do so.';
    return ['TlsSecretMissing', `${subject} does not exist in the namespace ${namespace}.`, remedy];
  }
  const { message, remedy } = explainForbidden(namespace);
  return ['TlsSecretForbidden', message, remedy];
}

/** The name depends only on the content, so Hetzner refuses a second upload even if two writers send one at once. */
function uploadNameOf({ chainDigest }: SecretCertificate): string {
  return `${PRODUCT}-${chainDigest}`;
}

function uploadLabels(input: ParsedService, secret: SecretCertificate): WardenLabels {
  return { ...ownerLabelsOf(input), tlsSecret: uploadLabelOf(secret) };
}

function uploadStep(input: ParsedService, secretName: string, secret: SecretCertificate): Step {
  const plain = uploadNameOf(secret);
  const isTaken = input.snapshot.cloud.certificates?.some(({ name }) => name === plain);
  const certificate = {
    name: isTaken ? `${plain}-${digest(input.uid)}` : plain,
    labels: changeLabels({}, uploadLabels(input, secret)),
  };
  return { kind: 'upload-certificate', secret: secretName, chainDigest: secret.chainDigest, certificate };
}

export function updateStep(
  certificate: Certificate,
  labels: StringMap,
  name: string = certificate.name,
): StepOf<'update-certificate'> {
  const before = { name: certificate.name, labels: certificate.labels };
  return { kind: 'update-certificate', id: certificate.id, before, after: { name, labels } };
}
