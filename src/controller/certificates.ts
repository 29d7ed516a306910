/** What the controller does about certificates beside planning them: it reads their inputs, and counts their risks. */

import { parseAnnotations, tlsSecretNames } from '../core/annotations/parse.ts';
import { type Service, serviceKey, tcpPorts } from '../core/api/service.ts';
import { certificatesServing, managedCertificatesOf } from '../core/ownership/certificates.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { riskOf } from '../core/plan/certificates/expiry.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import type { TlsSecretCache } from '../state/tls-secrets.ts';

/** One certificate on the listeners of a managed Service, for the metrics. */
export interface ServedCertificate {
  readonly labels: { readonly namespace: string; readonly service: string; readonly certificate_id: number };
  readonly expirySeconds: number;
  readonly isAtRisk: boolean;
}

/** Watches the Secrets that the Service needs now, and stops watching those that it needed before. */
export async function followTlsSecrets(service: Service, snapshot: Snapshot, cache: TlsSecretCache): Promise<void> {
  const isManaged = scopeOf(service, snapshot).kind === 'managed' && !service.metadata.deletionTimestamp;
  const names = isManaged ? tlsSecretNames(service, parseAnnotations(service)) : [];
  await cache.follow(serviceKey(service), service.metadata.namespace, names);
}

/** Whether the Service's plan depends on Hetzner's list of certificates. */
export function usesCertificates(service: Service, snapshot: Snapshot): boolean {
  const parsed = parseAnnotations(service);
  if (tcpPorts(service).some(({ port }) => parsed.forPort(port).protocol === 'https')) return true;
  // A cleanup must delete the Service's certificates, and its annotations may no longer say that it had any.
  if (service.metadata.deletionTimestamp !== undefined || service.spec.type !== 'LoadBalancer') return true;
  const managed = managedCertificatesOf({ uid: service.metadata.uid ?? '', snapshot });
  return managed.length + certificatesServing(service, snapshot).length > 0;
}

export function servedCertificates(services: readonly Service[], snapshot: Snapshot): ServedCertificate[] {
  return services
    .filter((service) => scopeOf(service, snapshot).kind === 'managed')
    .flatMap((service) => {
      const { namespace, name } = service.metadata;
      return certificatesServing(service, snapshot).map((certificate) => ({
        labels: { namespace, service: name, certificate_id: certificate.id },
        expirySeconds: Date.parse(certificate.not_valid_after ?? '') / 1000,
        isAtRisk: riskOf(certificate, snapshot.now) !== undefined,
      }));
    })
    .filter(({ expirySeconds }) => !Number.isNaN(expirySeconds));
}
