/** Warnings about a Service that HCCM runs, where HCCM will not do what the annotations or a change to them say. */

import { checkProtocol } from '../annotations/health-check.ts';
import { annotationText, type ParsedAnnotations } from '../annotations/parse.ts';
import { ANNOTATIONS, type AnnotationName, API_DEFAULTS, keyOf, type Values } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

/** HCCM sends nothing for these keys when they are absent. Each is listed with the value that would reset it. */
const RESET_VALUES: Partial<Record<AnnotationName, string>> = {
  'algorithm-type': API_DEFAULTS.algorithm,
  'disable-public-network': 'false',
  'uses-proxyprotocol': 'false',
  'http-sticky-sessions': 'false',
  'http-redirect-http': 'false',
  'http-cookie-name': API_DEFAULTS.cookieName,
  'http-cookie-lifetime': `${API_DEFAULTS.cookieLifetime}s`,
  'http-timeout-idle': `${API_DEFAULTS.timeoutIdle}s`,
  'health-check-interval': `${API_DEFAULTS.interval}s`,
  'health-check-timeout': `${API_DEFAULTS.timeout}s`,
  'health-check-retries': `${API_DEFAULTS.retries}`,
  'health-check-http-domain': '',
  'health-check-http-path': API_DEFAULTS.path,
  'health-check-http-validate-certificate': 'false',
  'http-status-codes': API_DEFAULTS.statusCodes.join(','),
};
const MANAGED_CERTIFICATE_KEYS = ['http-managed-certificate-domains', 'http-managed-certificate-acme-staging'] as const;

export function checkHccmLocation({ service, context, values }: RuleInput): Finding[] {
  const { hccmDefaults, balancer } = context;
  if (!hccmDefaults || balancer || annotationText(service, 'location') !== undefined) return [];
  const key = keyOf('location');
  if (annotationText(service, 'network-zone')) {
    if (hccmDefaults.values[key] === undefined && !hccmDefaults.hidden.includes(key)) return [];
    const message = "This is ignored, because HCCM's default location wins over a zone.";
    return [finding('no-effect', keyOf('network-zone'), message, `To use the zone, add ${yamlLine(key, '')}`)];
  }
  const isPlaced = values['network-zone'] || hccmDefaults.hidden.includes(keyOf('network-zone'));
  if (isPlaced || !hccmDefaults.possible.includes(key)) return [];
  const message = 'HCCM may have a default location in its envFrom. If it has none, no balancer is created.';
  return [finding('hccm-location-unknown', key, message, `To be sure, add ${yamlLine(key, 'fsn1')}`)];
}

/** Whether HCCM leaves the balancer's setting as it is, now that neither the Service nor HCCM has a value for it. */
export function hccmKeeps(name: AnnotationName, now: ParsedAnnotations): boolean {
  return RESET_VALUES[name] !== undefined && now.values[name] === undefined;
}

/** Both versions must have been parsed with HCCM's defaults. */
export function checkHccmUpdate(old: ParsedAnnotations, now: ParsedAnnotations): Finding[] {
  const kept = (Object.entries(RESET_VALUES) as [AnnotationName, string][]).flatMap(([name, reset]) => {
    const was = old.values[name];
    const isRemoved = was !== undefined && hccmKeeps(name, now) && !now.invalid.has(keyOf(name));
    if (!isRemoved || `${was}` === `${ANNOTATIONS[name].type.parse(reset)}` || !isInUse(name, now.values)) return [];
    const message = 'HCCM ignores the removal of this key, so the balancer keeps the old setting.';
    return finding('hccm-ignores-change', keyOf(name), message, `To reset it, write ${quote(reset)}.`);
  });
  return [...kept, ...checkManagedCertificate(old.values, now.values)];
}

function checkManagedCertificate(old: Values, now: Values): Finding[] {
  if (old['certificate-type'] !== 'managed' || now['certificate-type'] !== 'managed') return [];
  const textOf = (value: readonly string[] | boolean = false): string =>
    typeof value === 'boolean' ? `${value}` : value.toSorted().join().toLowerCase();
  const changed = MANAGED_CERTIFICATE_KEYS.filter((name) => textOf(old[name]) !== textOf(now[name]));
  const message = 'HCCM never replaces a managed certificate, so the old one stays in use.';
  const remedy = 'Create one at Hetzner, name it in http-certificates, and remove certificate-type.';
  return changed.map((name) => finding('hccm-ignores-change', keyOf(name), message, remedy));
}

/** Whether the listener still has the part that the key configures. */
function isInUse(name: AnnotationName, values: Values): boolean {
  if (name === 'http-redirect-http') return values.protocol === 'https';
  const { precondition } = ANNOTATIONS[name];
  if (precondition === 'http-check') return checkProtocol(values, false) !== 'tcp';
  return precondition === undefined || (values.protocol ?? 'tcp') !== 'tcp';
}
