import type { Problem } from '../../api/findings.ts';
import type { Certificate } from '../../api/hetzner.ts';
import { isFromSecret } from '../../api/tls-secret.ts';
import { listSome, printable, quote } from '../../text.ts';

/** Why a certificate needs attention. */
interface CertificateRisk extends Problem {
  readonly kind: 'expired' | 'expiring' | 'renewal-failed';
}

/**
 * Hetzner and cert-manager renew with about a third of the lifetime left. A certificate is near its expiry once half of
 * that has passed too, but never more than two weeks before the end.
 */
const NEAR_EXPIRY = { shareOfLifetime: 1 / 6, longestMs: 14 * 86_400_000 };

/** `now` is undefined where there is no clock, and then only a failed renewal is a risk. */
export function riskOf(certificate: Certificate, now: number | undefined): CertificateRisk | undefined {
  const { id, name, domain_names, status, not_valid_after } = certificate;
  const stage = now === undefined ? undefined : expiryStageOf(certificate, now);
  const hasFailed = status?.renewal === 'failed';
  if (!stage && !hasFailed) return undefined;
  const domains = domain_names.length > 0 ? ` for ${printable(listSome(domain_names, 3))}` : '';
  const date = printable(not_valid_after?.slice(0, 10) ?? 'an unknown date');
  const { code = 'unknown', message = '' } = status?.error ?? {};
  const failure = hasFailed ? ` Hetzner could not renew it: ${quote(message, 200)} (${code}).` : '';
  return {
    kind: stage === 'expired' || !hasFailed ? (stage ?? 'expiring') : 'renewal-failed',
    message: `The certificate ${quote(name, 128)} (ID ${id})${domains} ${stage === 'expired' ? 'expired' : 'expires'} on ${date}.${failure}`,
    remedy: remedyFor(certificate),
  };
}

function expiryStageOf(certificate: Certificate, now: number): 'expired' | 'expiring' | undefined {
  const end = Date.parse(certificate.not_valid_after ?? '');
  const lifetime = end - Date.parse(certificate.not_valid_before ?? '');
  if (end <= now) return 'expired';
  return end - now < Math.min(lifetime * NEAR_EXPIRY.shareOfLifetime, NEAR_EXPIRY.longestMs) ? 'expiring' : undefined;
}

function remedyFor(certificate: Certificate): string {
  if (isFromSecret(certificate)) return 'Put a renewed certificate in its Secret, or see why cert-manager has not.';
  if (certificate.type !== 'managed') {
    return 'Hetzner does not renew it. Upload a renewed one, and name that in http-certificates.';
  }
  return `Check that its domains are still on Hetzner DNS, then run "hcloud certificate retry ${certificate.id}".`;
}
