/** What the controller does about certificates beside planning them: it reads their inputs, and counts their risks. */

import { parseAnnotations, tlsSecretNames } from '../core/annotations/parse.ts';
import { uploadCertificate } from '../core/api/hetzner-writes.ts';
import { type Service, serviceKey, tcpPorts } from '../core/api/service.ts';
import { certificatesServing, managedCertificatesOf } from '../core/ownership/certificates.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { riskOf } from '../core/plan/certificates/expiry.ts';
import type { StepOf } from '../core/plan/steps/step.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import type { CloudWriter } from '../hetzner/writer.ts';
import type { TlsSecretCache } from '../state/tls-secrets.ts';
import { ServiceChanged } from './kube-writer.ts';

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

/** This is the only place where a private key leaves the cache of Secrets. */
export async function sendUpload(
  { secret, chainDigest, certificate }: StepOf<'upload-certificate'>,
  service: Service,
  { cloud, tlsSecrets }: { readonly cloud: CloudWriter; readonly tlsSecrets: TlsSecretCache },
): Promise<void> {
  const keyPair = tlsSecrets.keyPairOf(service.metadata.namespace, secret, chainDigest);
  // The Secret has changed since the plan was made, so the Service is planned again.
  if (!keyPair) throw new ServiceChanged();
  await cloud.send(uploadCertificate(certificate, keyPair));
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
