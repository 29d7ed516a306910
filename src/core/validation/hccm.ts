/**
 * The rules for a Service that HCCM runs: what it cannot build, and what it will ignore. It buys the balancer first, so a
 * Service that it cannot build would stay pending and cost money.
 */

import { checkProtocol } from '../annotations/health-check.ts';
import { annotationText, isControlPlane, type ParsedAnnotations } from '../annotations/parse.ts';
import {
  ANNOTATIONS,
  type AnnotationName,
  API_DEFAULTS,
  keyOf,
  PRIMARY_IPS,
  primaryIpOf,
  type Values,
} from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { labelsOf } from '../api/labels.ts';
import { LOAD_BALANCER_CLASS } from '../api/names.ts';
import type { ServicePort } from '../api/service.ts';
import { hccmListener, refusalOf } from '../desired/hccm-listener.ts';
import { blocksOrder, certificateRemedy, isSameSet } from '../ownership/certificates.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

/** The other refusals have findings of their own, whoever runs the balancer. */
const UNCONFIRMED: readonly AnnotationName[] = ['certificate-type', 'http-certificates', 'http-redirect-http'];

const OWN_CLASS = `loadBalancerClass: ${LOAD_BALANCER_CLASS}`;

export function checkHccmCanBuild(input: RuleInput): Finding[] {
  const { context, values, ports, parsed } = input;
  if (!context.leftToHccm || isControlPlane(parsed)) return [];
  const { hasNetwork, readsPrimaryIps } = context.hccmDefaults ?? {};
  const findings = ports.flatMap((port) => checkListener(input, port));
  if (values['use-private-ip'] && hasNetwork === false) {
    const instead = values['disable-public-network'] ? `Use ${OWN_CLASS}` : 'Write "false"';
    const remedy = `${instead}, or have an admin set HCLOUD_NETWORK for HCCM (networking.enabled in its chart).`;
    findings.push(cannotBuild('use-private-ip', 'HCCM has no network, so it could add no private target.', remedy));
  }
  for (const name of readsPrimaryIps === false ? PRIMARY_IPS : []) {
    const current = primaryIpOf(context.balancer, name);
    const message = "Only Hetzner's HCCM from 1.39 on reads this key, so the balancer would get another address.";
    const remedy = `Run that HCCM, remove the key, or use ${OWN_CLASS}`;
    if (values[name] !== undefined && values[name] !== current) findings.push(cannotBuild(name, message, remedy));
  }
  // HCCM orders the certificate whatever the protocol. For https, `checkCertificates` reports this.
  const ordersUnused = values['certificate-type'] === 'managed' && values.protocol !== 'https';
  if (ordersUnused && annotationText(input.service, 'http-managed-certificate-domains') === undefined) {
    const message = 'HCCM would order a certificate with no domains.';
    findings.push(cannotBuild('certificate-type', message, 'Remove this key.'));
  }
  for (const name of ['ipv4-rdns', 'ipv6-rdns'] as const) {
    const text = values[name];
    const message = 'Hetzner may refuse the final dot, and HCCM would then add no listener.';
    if (text?.endsWith('.'))
      findings.push(finding('hccm-may-fail', keyOf(name), message, `Write ${quote(text.slice(0, -1), 256)}.`));
  }
  return findings;
}

/**
 * HCCM finds a managed certificate only by the Service's UID, and never deletes one. Hetzner then refuses it a second
 * with the same name or domains.
 */
export function checkHccmCertificate({ parsed: { values }, uid, snapshot }: ParsedService): Finding[] {
  const { certificates = [] } = snapshot.cloud;
  const { 'http-managed-certificate-domains': domains, 'http-managed-certificate-name': name } = values;
  if (values['certificate-type'] !== 'managed' || !domains || certificates.some((each) => labelsOf(each).hccm === uid))
    return [];
  const isStaging = values['http-managed-certificate-acme-staging'];
  const other = certificates.find(
    (each) => each.name === name || (!isStaging && blocksOrder(each) && isSameSet(each.domain_names, domains)),
  );
  if (!other) return [];
  const key = other.name === name ? 'http-managed-certificate-name' : 'http-managed-certificate-domains';
  const message = `The project already has the certificate ${quote(other.name)} (ID ${other.id}), so HCCM could order none and would add no listener.`;
  // A Service that is denied at its creation never gets its UID, so only a stored one can be given the label.
  return [cannotBuild(key, message, certificateRemedy(other, snapshot.owners.serviceWithUid(uid) && uid, snapshot))];
}

function checkListener({ values, parsed }: RuleInput, port: ServicePort): Finding[] {
  if (parsed.invalid.has(keyOf('health-check-protocol'))) return [];
  // The HTTP settings are left out, since a missing certificate has a finding of its own.
  const listener = hccmListener(values, port, undefined, []);
  const refusal = refusalOf(values, { ...listener, http: undefined });
  if (!refusal) return [];
  const { name, cause, remedy } = refusal;
  if (name === 'health-check-protocol') {
    const origin = values[name]
      ? ''
      : ' It makes the check follow the listener once its port, interval, timeout or retries is set.';
    return [cannotBuild(name, `HCCM could add no listener, because ${cause}.${origin}`, remedy)];
  }
  const isDenied = name === 'http-redirect-http' && values.protocol !== 'https';
  if (!UNCONFIRMED.includes(name) || isDenied) return [];
  return [finding('hccm-may-fail', keyOf(name), `Hetzner may refuse HCCM's listener, because ${cause}.`, `${remedy}.`)];
}

function cannotBuild(name: AnnotationName, message: string, remedy: string): Finding {
  return finding('hccm-cannot-build', keyOf(name), message, remedy);
}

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
