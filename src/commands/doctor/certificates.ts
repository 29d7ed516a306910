import { certificatesServing } from '../../core/ownership/certificates.ts';
import { riskOf } from '../../core/plan/certificates/expiry.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf, problem } from './codes.ts';

/** Reports each certificate on a Service's listeners that has expired, is near its expiry or could not be renewed. */
export function checkCertificates({ services, snapshot }: ClusterRead): DoctorFinding[] {
  return services.flatMap((service) =>
    certificatesServing(service, snapshot).flatMap((certificate) => {
      const risk = riskOf(certificate, snapshot.now);
      return risk ? problem(`certificate-${risk.kind}`, objectOf(service), risk) : [];
    }),
  );
}
