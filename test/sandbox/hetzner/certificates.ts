import { createPrivateKey, generateKeyPairSync, type KeyObject, X509Certificate } from 'node:crypto';
import forge from 'node-forge';
import { signCertificate } from '../signing.ts';
import { checkList, checkName, checkText, invalid, refused } from './errors.ts';
import { checkedLabels } from './labels.ts';
import type { Certificate, Labels } from './model.ts';
import type { Project } from './project.ts';
import { certificatesOf } from './services.ts';

const DAY_MS = 86_400_000;
const DOMAIN = /^(\*\.)?([a-z\d]([a-z\d-]{0,61}[a-z\d])?\.)+[a-z\d-]{2,63}$/i;

// One key serves every generated certificate, since generating a key is slow.
let sharedKey: KeyObject | undefined;

function selfSign({ id, domain_names }: Certificate) {
  sharedKey ??= generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
  const certificate = forge.pki.createCertificate();
  certificate.serialNumber = `01${id.toString(16).padStart(14, '0')}`;
  certificate.validity.notBefore = new Date(Date.now() - DAY_MS);
  certificate.validity.notAfter = new Date(Date.now() + 89 * DAY_MS);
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

function readUpload({ certificate: cert = '', private_key: key = '' }: CertificateInput) {
  try {
    const parsed = new X509Certificate(cert);
    if (parsed.checkPrivateKey(createPrivateKey(key))) return { domain_names: namesIn(parsed), keyPair: { cert, key } };
  } catch {
    throw invalid('certificate', 'certificate and private_key must be PEM');
  }
  throw invalid('private_key', 'does not match the certificate');
}

export function createCertificate(project: Project, input: CertificateInput) {
  const certificate = newCertificate(project, input);
  if (certificate.type === 'uploaded') Object.assign(certificate, readUpload(input));
  project.certificates.push(certificate);
  if (certificate.type === 'managed') return { certificate, action: issue(project, certificate, 'create_certificate') };
  project.actions.changed('create_certificate', certificate.id);
  return { certificate, action: null };
}

export function retryCertificate(project: Project, certificate: Certificate) {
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
