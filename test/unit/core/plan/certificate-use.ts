import { isAwaited, isClusterCertificate } from '../../../../src/core/ownership/certificates.ts';

/**
 * A `foreign` certificate was not created by this cluster. A `wanted` one is on a balancer, or the Service that it was
 * created for may still need it. A `leftover` one can be deleted.
 */
export function certificateUse(certificate, snapshot) {
  if (!isClusterCertificate(certificate, snapshot)) return 'foreign';
  return certificate.used_by.length > 0 || isAwaited(certificate, snapshot) ? 'wanted' : 'leftover';
}
