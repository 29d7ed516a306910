import { createPrivateKey, generateKeyPairSync, type KeyObject, X509Certificate } from 'node:crypto';
import forge from 'node-forge';
import { signCertificate } from '../sandbox/signing.ts';
import { ApiError, checkList, checkName, checkText, invalid, refused } from './errors.ts';
import { checkedLabels } from './labels.ts';
import type { Certificate, Labels } from './model.ts';
import type { Project } from './project.ts';
import { certificatesOf } from './services.ts';

const DAY_MS = 86_400_000;
const DOMAIN = /^(\*\.)?([a-z\d]([a-z\d-]{0,61}[a-z\d])?\.)+[a-z\d-]{2,63}$/i;

// One key serves every generated certificate, since generating a key is slow.
let sharedKey: KeyObject | undefined;

function selfSign({ id, domain_names }: Certificate, daysLeft = 89) {
  sharedKey ??= generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
  const certificate = forge.pki.createCertificate();
  certificate.serialNumber = `01${id.toString(16).padStart(14, '0')}`;
  certificate.validity.notBefore = new Date(Date.now() + (daysLeft - 90) * DAY_MS);
  certificate.validity.notAfter = new Date(Date.now() + daysLeft * DAY_MS);
  const subject = [{ name: 'commonName', value: `simulated certificate ${id}` }];
  certificate.setSubject(subject);
  certificate.setIssuer(subject);
  certificate.setExtensions([{ name: 'subjectAltName', altNames: domain_names.map((value) => ({ type: 2, value })) }]);
  const key = sharedKey.export({ type: 'pkcs1', format: 'pem' }).toString();
  return { cert: signCertificate(certificate, sharedKey, sharedKey), key };
}

/** Undefined until the certificate is issued. */
export function keyPairOf(certificate: Certificate) {
  if (certificate.status && certificate.status.issuance !== 'completed') return undefined;
  certificate.keyPair ??= selfSign(certificate);
  return certificate.keyPair;
}

export const namesIn = (certificate: { subjectAltName?: string }) =>
  [...(certificate.subjectAltName ?? '').matchAll(/DNS:([^,]+)/g)].map((match) => match[1]);

export const usersOf = (project: Project, certificate: Certificate) =>
  project.balancers.filter(({ services }) => certificatesOf(services).has(certificate.id));

export function issuanceStatus(issuance: string, error: { code: string; message: string } | null = null) {
  return { issuance, renewal: issuance === 'completed' ? 'scheduled' : 'unavailable', error };
}

export const issuanceFailure = (code: string) => ({ code, message: `issuance failed: ${code.replaceAll('_', ' ')}` });

export function issue(project: Project, certificate: Certificate, command: string, rules = project.settings.issuance) {
  certificate.status = issuanceStatus('pending');
  return project.actions.start({
    command,
    resource: { id: certificate.id, type: 'certificate' },
    ms: rules.hold ? Number.POSITIVE_INFINITY : (rules.delayMs ?? project.settings.actionMs),
    failure: rules.fail ? issuanceFailure(rules.fail) : undefined,
    apply() {
      certificate.status = issuanceStatus('completed');
    },
    undo(failure) {
      certificate.status = issuanceStatus('failed', failure);
    },
  });
}

export interface CertificateInput {
  name: string;
  type?: 'uploaded' | 'managed';
  labels?: Labels;
  domain_names?: string[];
  certificate?: string;
  private_key?: string;
}

export function newCertificate(project: Project, input: CertificateInput): Certificate {
  const { name, type = 'uploaded', labels, domain_names = [] } = input;
  checkName(name, project.certificates);
  checkText('type', type, /^(uploaded|managed)$/);
  checkList('domain_names', domain_names);
  if (type === 'managed' && domain_names.length === 0) throw invalid('domain_names', 'is required');
  for (const domain of domain_names) checkText('domain_names', domain, DOMAIN);
  return {
    id: project.nextId(),
    name,
    type,
    labels: checkedLabels(labels ?? {}),
    created: new Date().toISOString(),
    domain_names: [...domain_names],
    status: null,
  };
}

function parseUpload({ certificate = '', private_key = '' }: CertificateInput) {
  try {
    return { leaf: new X509Certificate(certificate), key: createPrivateKey(private_key) };
  } catch {
    throw invalid('certificate', 'certificate and private_key must be PEM');
  }
}

const repeated = (name: string) =>
  new ApiError(409, 'uniqueness_error', `a certificate with the same ${name} exists`, { fields: [{ name }] });

function checkUploadSize({ certificate = '', private_key = '' }: CertificateInput) {
  if (Buffer.byteLength(private_key) > 5000) throw invalid('private_key', 'must have at most 5000 bytes');
  if (Buffer.byteLength(certificate) > 30_000) throw invalid('certificate', 'must have at most 30000 bytes');
  if (certificate.split('-----BEGIN CERTIFICATE-----').length - 1 > 5)
    throw invalid('certificate', 'must have at most 5 certificates');
}

function readUpload({ certificates, settings }: Project, input: CertificateInput) {
  const { leaf, key } = parseUpload(input);
  checkUploadSize(input);
  if (!leaf.checkPrivateKey(key)) throw invalid('private_key', 'does not match the certificate');
  if (settings.uploadsNeedRsa && key.asymmetricKeyType !== 'rsa') throw invalid('private_key', 'must be an RSA key');
  const hasLeaf = ({ keyPair }: Certificate) => keyPair && new X509Certificate(keyPair.cert).raw.equals(leaf.raw);
  if (settings.refusesRepeatedUpload && certificates.some(hasLeaf)) throw repeated('fingerprint');
  return { domain_names: namesIn(leaf), keyPair: { cert: input.certificate, key: input.private_key } };
}

/** Managed certificates are unique by their set of domains. */
function checkDomainsAreFree({ certificates, settings }: Project, wanted: Certificate) {
  const setOf = ({ domain_names }: Certificate) =>
    `${[...new Set(domain_names.map((one) => one.toLowerCase()))].sort()}`;
  const counts = ({ type, status, labels }: Certificate) =>
    settings.everyCertificateIsUnique ||
    (type === 'managed' && status?.issuance !== 'failed' && labels['HC-Use-Staging-CA'] !== 'true');
  if (counts(wanted) && certificates.some((other) => counts(other) && setOf(other) === setOf(wanted))) {
    throw repeated('domain_names');
  }
}

/** Makes an issued certificate one of 90 days with `daysLeft` to run, whose renewal has failed if `renewalError` is a code. */
export function ageCertificate(certificate: Certificate, daysLeft: number, renewalError?: string) {
  certificate.keyPair = selfSign(certificate, daysLeft);
  if (renewalError)
    certificate.status = { issuance: 'completed', renewal: 'failed', error: issuanceFailure(renewalError) };
}

/** The certificate goes on serving meanwhile. `issuance.fail` makes the renewal fail again. */
function renew(project: Project, certificate: Certificate) {
  const { actionMs, issuance } = project.settings;
  certificate.status = { issuance: 'completed', renewal: 'pending', error: null };
  return project.actions.start({
    command: 'issue_certificate',
    resource: { id: certificate.id, type: 'certificate' },
    ms: issuance.delayMs ?? actionMs,
    failure: issuance.fail ? issuanceFailure(issuance.fail) : undefined,
    apply() {
      Object.assign(certificate, { status: issuanceStatus('completed'), keyPair: undefined });
    },
    undo(error) {
      certificate.status = { issuance: 'completed', renewal: 'failed', error };
    },
  });
}

export function createCertificate(project: Project, input: CertificateInput) {
  const certificate = newCertificate(project, input);
  if (certificate.type === 'uploaded') Object.assign(certificate, readUpload(project, input));
  else checkDomainsAreFree(project, certificate);
  project.certificates.push(certificate);
  if (certificate.type === 'managed') return { certificate, action: issue(project, certificate, 'create_certificate') };
  project.actions.changed('create_certificate', certificate.id);
  return { certificate, action: null };
}

export function retryCertificate(project: Project, certificate: Certificate) {
  if (certificate.status?.renewal === 'failed') return renew(project, certificate);
  if (certificate.status?.issuance !== 'failed') {
    throw refused('unsupported_error', 'only a failed managed certificate can be retried');
  }
  return issue(project, certificate, 'issue_certificate');
}

export function deleteCertificate(project: Project, certificate: Certificate) {
  if (usersOf(project, certificate).length > 0) throw refused('service_error', 'certificate still in use');
  project.certificates = project.certificates.filter((other) => other !== certificate);
  project.actions.changed('delete_certificate', certificate.id);
}
