/** The policy's limit on certificates. One from a Secret needs none, since its key shows that it is the tenant's own. */

import { certificateRequest, type ManagedRequest } from '../annotations/listener.ts';
import { keyOf } from '../annotations/table.ts';
import type { Certificate } from '../api/hetzner.ts';
import { tcpPorts } from '../api/service.ts';
import { matchesAny } from '../api/tenant-policy.ts';
import { findReferenced, isSameSet } from '../ownership/certificates.ts';
import { listSome, quote } from '../text.ts';
import { sourceKey } from './input.ts';
import { type Excess, MANAGED_CERTIFICATE } from './policy-excess.ts';
import type { PolicySubject } from './policy-subject.ts';

type CertificateExcess = Omit<Excess, 'key' | 'allows'>;

const USE_ANOTHER = `Name an allowed certificate, or use ${keyOf('tls-secret')}.`;

export function certificateExcesses(subject: PolicySubject): Excess[] {
  const { service, parsed, limits } = subject;
  const patterns = limits.certificates;
  if (!patterns) return [];
  const allows =
    patterns.length === 0
      ? "none of the Hetzner project's certificates"
      : `only certificates named ${listSome(patterns, 8)}`;
  const excesses = new Map<string, Excess>();
  for (const port of tcpPorts(service)) {
    const request = certificateRequest(service, parsed, port);
    if (!request) continue;
    const name = request.kind === 'managed' ? 'http-managed-certificate-name' : 'http-certificates';
    const key = sourceKey(subject, port.port, name);
    const found =
      request.kind === 'managed'
        ? ofManaged(subject, patterns, request)
        : request.references.flatMap((reference) => ofReference(subject, patterns, reference));
    for (const excess of found) excesses.set(`${key} ${excess.certificate}`, { ...excess, key, allows });
  }
  return [...excesses.values()];
}

function ofReference(
  { certificates, certificatesHeld }: PolicySubject,
  patterns: readonly string[],
  reference: string,
): CertificateExcess[] {
  const found = certificates && findReferenced(certificates, reference);
  const isUnknownId = !certificates && /^\d+$/.test(reference);
  const name = found?.name ?? reference;
  if (isUnknownId ? patterns.includes('*') : matchesAny(patterns, name)) return [];
  const isNew = !certificatesHeld.has(found?.id ?? Number(reference));
  const excess = { asks: quote(name), remedy: USE_ANOTHER, isNew, certificate: reference };
  if (!isUnknownId || patterns.length === 0) return [excess];
  return [{ ...excess, unknown: `the name of certificate ${reference}`, remedy: 'Write its name instead of its ID.' }];
}

function ofManaged(
  { certificates = [], certificatesHeld }: PolicySubject,
  patterns: readonly string[],
  request: ManagedRequest,
): CertificateExcess[] {
  const alike = certificates.filter((each) => each.type === 'managed' && isSameSet(each.domain_names, request.domains));
  const isHeld = ({ id }: Certificate): boolean => certificatesHeld.has(id);
  const isNew = !alike.some(isHeld);
  // A project has one managed certificate for a set of domains, so the Service would get that one whatever it calls it.
  const existing = isNew ? alike.find(({ name }) => !matchesAny(patterns, name)) : undefined;
  const excess = { isNew, certificate: MANAGED_CERTIFICATE };
  if (existing) return [{ ...excess, asks: `the domains of ${quote(existing.name)}`, remedy: USE_ANOTHER }];
  if (matchesAny(patterns, request.name)) return [];
  const remedy = patterns.length > 0 ? 'Give the managed certificate an allowed name.' : `Use ${keyOf('tls-secret')}.`;
  return [{ ...excess, asks: `a managed certificate named ${quote(request.name)}`, remedy }];
}
