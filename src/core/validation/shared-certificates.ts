import { certificateRequest } from '../annotations/listener.ts';
import { parseAnnotations } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { clusterFinding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { BalancerType, Listener } from '../api/hetzner.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import { findReferenced, isSameSet, setOf } from '../ownership/certificates.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';

/**
 * Checks that the type has room for the Service's certificates beside those of the `others`, which are the balancer's
 * other Services. `listeners` are the live ones that are not the Service's own.
 */
export function checkSharedCertificates(
  input: ParsedService,
  others: readonly Service[],
  listeners: readonly Listener[],
  type: BalancerType,
  isShrinking: boolean,
): Finding[] {
  const { service, parsed, snapshot } = input;
  const wanted = certificatesAskedFor(service, snapshot);
  if (wanted.length === 0 && !isShrinking) return [];
  // Of a Service that has listeners only what they serve counts, so that it cannot make another one invalid by asking.
  const isListening = (other: Service): boolean =>
    tcpPorts(other).some(({ port }) => listeners.some(({ listen_port }) => listen_port === port));
  const asked = others.map((other) => ({ other, certificates: certificatesAskedFor(other, snapshot) }));
  const taken = new Set([
    ...listeners.flatMap(({ http }) => http?.certificates ?? []),
    ...asked.flatMap(({ other, certificates }) => (isListening(other) ? [] : certificates)),
  ]);
  const shared = new Set([...taken, ...asked.flatMap(({ certificates }) => certificates)]);
  const total = taken.size + new Set(wanted.filter((certificate) => !shared.has(certificate))).size;
  if (total <= type.max_assigned_certificates || (total === taken.size && !isShrinking)) return [];
  const message = `With those of its other listeners, the balancer would have ${total} certificates, and ${type.name} allows ${type.max_assigned_certificates}.`;
  const remedy = `Use fewer certificates, or set a larger ${keyOf('type')} on the Service that owns it.`;
  const name = isShrinking ? 'type' : parsed.values['tls-secret'] ? 'tls-secret' : 'http-certificates';
  return [clusterFinding('shared-balancer-full', keyOf(name), message, remedy)];
}

/**
 * Each certificate's ID, or else a text that is the same for the same certificate. Admission reads no Secret, so there
 * two Secrets count as two certificates.
 */
function certificatesAskedFor(
  service: Service,
  { cloud: { certificates = [] }, tlsSecretOf }: Snapshot,
): (number | string)[] {
  const { namespace } = service.metadata;
  const parsed = parseAnnotations(service);
  const ofSecret = (name: string): number | string | [] => {
    const secret = tlsSecretOf(namespace, name);
    if (secret?.kind !== 'valid') return secret ? [] : `secret ${namespace}/${name}`;
    return certificates.find(({ fingerprint }) => fingerprint === secret.fingerprint)?.id ?? secret.fingerprint;
  };
  return tcpPorts(service).flatMap((port) => {
    const request = certificateRequest(service, parsed, port);
    if (!request) return [];
    if (request.kind === 'uploaded')
      return [
        ...request.references.map((each) => findReferenced(certificates, each)?.id ?? each),
        ...request.secrets.flatMap(ofSecret),
      ];
    const issued = certificates.find(
      ({ type, domain_names }) => type === 'managed' && isSameSet(domain_names, request.domains),
    );
    return issued?.id ?? setOf(request.domains);
  });
}
