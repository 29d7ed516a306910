/** The rules for HTTPS listeners: their redirects and their certificates. */

import { certificateRequest, type ManagedRequest, REDIRECT_PORT, redirects } from '../annotations/listener.ts';
import { tlsSecretNames } from '../annotations/parse.ts';
import { keyOf, parsePortKey, portKeyOf } from '../annotations/table.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { explainForbidden, isFromSecret } from '../api/tls-secret.ts';
import { groupBy } from '../group-by.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { hasInvalidValue, type RuleInput, siblingKey, sourceKey, yamlLine } from './input.ts';
import { overLimit } from './listeners.ts';
import { portsByKey } from './no-effect.ts';

const REDIRECT = 'http-redirect-http';
const DOMAINS = 'http-managed-certificate-domains';

export function checkRedirects(input: RuleInput): Finding[] {
  const { parsed, ports } = input;
  const findings: Finding[] = [];
  for (const [key, affectedPorts] of portsByKey(input, REDIRECT)) {
    const [first] = affectedPorts;
    const mayWork = (port: number): boolean =>
      redirects(parsed.forPort(port)) || hasInvalidValue(input, port, 'protocol');
    if (affectedPorts.some(mayWork)) continue;
    const message = `"true" needs protocol "https", but port ${first} is "${parsed.forPort(first).protocol ?? 'tcp'}", so the Service would stay pending.`;
    const remedy = `Remove it and redirect in your ingress, or add a certificate and ${yamlLine(siblingKey(key, first, 'protocol'), 'https')}`;
    findings.push(finding('redirect-needs-https', key, message, remedy));
  }

  const redirecting = ports.map(({ port }) => port).filter((port) => redirects(parsed.forPort(port)));
  const [first, second] = redirecting;
  if (first === undefined) return findings;
  if (ports.some(({ port }) => port === REDIRECT_PORT)) {
    const message =
      '"true" makes the balancer itself answer on port 80, so Hetzner would refuse the Service\'s own port 80.';
    const remedy = 'Remove port 80 from spec.ports, or remove this key and redirect in your ingress.';
    findings.push(finding('redirect-port-taken', sourceKey(input, first, REDIRECT), message, remedy));
  } else if (second !== undefined) {
    const keptPort = redirecting.includes(443) ? 443 : first;
    const key = sourceKey(input, keptPort === first ? second : first, REDIRECT);
    const message = `"true" applies to ports ${listSome(redirecting.map(String), 5)}, and only one can have port 80 for its redirect.`;
    const remedy = `Keep it for one port only: ${yamlLine(portKeyOf(keptPort, REDIRECT), 'true')}`;
    findings.push(finding('redirect-port-taken', key, message, remedy));
  }
  return findings;
}

export function checkCertificates(input: RuleInput): Finding[] {
  const findings: Finding[] = [];
  /** Each uploaded certificate, with a key that names it. */
  const uploaded = new Map<string, string>();
  const seenKeys = new Set<string>();
  const secrets = new Set<string>();
  let managed: { readonly port: number; readonly request: ManagedRequest } | undefined;
  for (const servicePort of input.ports) {
    const { port } = servicePort;
    const request = certificateRequest(input.service, input.parsed, servicePort);
    if (!request || hasInvalidValue(input, port, 'protocol', 'certificate-type')) continue;
    if (request.kind === 'managed') {
      if (hasInvalidValue(input, port, DOMAINS)) continue;
      if (request.domains.length === 0) findings.push(missingDomains(input, port));
      else if (!managed) managed = { port, request };
      else if (!isSameRequest(managed.request, request)) findings.push(managedDiffer(input, managed.port, port));
      continue;
    }
    // HCCM does not read `tls-secret`, so on a Service that HCCM runs it provides no certificate.
    const usable = input.context.managed === false ? [] : request.secrets;
    for (const name of usable) secrets.add(name);
    if (request.references.length > 0) {
      const key = sourceKey(input, port, 'http-certificates');
      if (!seenKeys.has(key)) for (const reference of request.references) uploaded.set(reference, key);
      seenKeys.add(key);
    } else if (usable.length === 0 && !hasInvalidValue(input, port, 'http-certificates', 'tls-secret')) {
      findings.push(missingCertificate(input, port));
    }
  }

  const count = uploaded.size + secrets.size + (managed ? 1 : 0);
  const excess = count > 0 && overLimit(input, 'max_assigned_certificates', count);
  if (excess) {
    const [key = keyOf('tls-secret')] = seenKeys;
    const message = `The Service uses ${count} certificates and ${excess.limit}, so Hetzner would refuse the listener.`;
    findings.push(finding('too-many-certificates', key, message, excess.remedy));
  }
  return [...findings, ...unknownCertificates(input, uploaded)];
}

function isSameRequest(a: ManagedRequest, b: ManagedRequest): boolean {
  return (
    a.name === b.name && a.staging === b.staging && (a.domains === b.domains || a.domains.join() === b.domains.join())
  );
}

function missingCertificate(input: RuleInput, port: number): Finding {
  const key = sourceKey(input, port, 'protocol');
  const orSecret = input.context.managed === false ? '' : ` or a Secret in ${keyOf('tls-secret')}`;
  const message = '"https" ends TLS at the balancer, which has no certificate, so Hetzner would refuse the listener.';
  const remedy = `Write "tcp" to pass TLS through to your pods, or name a certificate in ${keyOf('http-certificates')}${orSecret}.`;
  return finding('missing-certificate', key, message, remedy);
}

function missingDomains(input: RuleInput, port: number): Finding {
  const message = '"managed" is set with no domains, so no certificate could be issued.';
  const remedy = `Add your domains, as in ${yamlLine(keyOf(DOMAINS), 'example.com,www.example.com')}`;
  return finding('missing-certificate-domains', sourceKey(input, port, 'certificate-type'), message, remedy);
}

/** A Service can have only one managed certificate, because the certificate is found by the Service's UID. */
function managedDiffer(input: RuleInput, first: number, port: number): Finding {
  const names = [DOMAINS, 'http-managed-certificate-name', 'http-managed-certificate-acme-staging'] as const;
  const keys = [port, first].flatMap((each) => names.map((name) => sourceKey(input, each, name)));
  const message = `Ports ${first} and ${port} ask for different managed certificates, and a Service has only one.`;
  const remedy = `Remove the override, and list every domain in ${keyOf(DOMAINS)}.`;
  return finding(
    'managed-certificates-differ',
    keys.find((key) => parsePortKey(key)) ?? keyOf(DOMAINS),
    message,
    remedy,
  );
}

function unknownCertificates({ context }: RuleInput, uploaded: ReadonlyMap<string, string>): Finding[] {
  if (!(context.managed || context.leftToHccm) || !context.certificates || uploaded.size === 0) return [];
  // An upload from a Secret is only for those who have its private key. HCCM does not know that.
  const certificates = context.certificates.filter((certificate) => context.leftToHccm || !isFromSecret(certificate));
  const names = certificates.map(({ name }) => name);
  const known = new Set([...names, ...certificates.map(({ id }) => String(id))]);
  const missing = [...uploaded].filter(([reference]) => !known.has(reference));
  // The remedy lists no names, because not everyone who can create a Service should see other teams' certificates.
  const remedy = 'Upload it first, or write a name from: hcloud certificate list';
  return [...groupBy(missing, ([, key]) => key)].map(([key, group]) => {
    const references = group.map(([reference]) => quote(reference));
    const message = `The Hetzner project has no certificate ${listSome(references, 3)}, so the listener could not be created.`;
    return finding('unknown-certificate', key, message, remedy);
  });
}

/** This is only a warning, because the Role may be applied after the Service, and the listener then follows by itself. */
export function checkSecretAccess({ service, parsed, snapshot }: ParsedService): Finding[] {
  const { namespace } = service.metadata;
  const secrets = tlsSecretNames(service, parsed).map((name) => snapshot.tlsSecretOf(namespace, name));
  if (!secrets.some((secret) => secret?.kind === 'forbidden')) return [];
  const { message, remedy } = explainForbidden(namespace);
  return [clusterFinding('tls-secret-forbidden', keyOf('tls-secret'), message, remedy)];
}
