/** Warnings about valid annotations and fields, also those of other clouds, that would not do what they say. */

import { apiPorts } from '../annotations/control-plane.ts';
import { checkProtocol, checkTiming, hasGracefulCheck } from '../annotations/health-check.ts';
import { isControlPlane } from '../annotations/parse.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  type AnnotationName,
  keyOf,
  nameOf,
  type Precondition,
  parsePortKey,
  type Values,
} from '../annotations/table.ts';
import { keysAsking } from '../annotations/unknown-keys.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { DEFAULTED_ANNOTATION, LOAD_BALANCER_CLASS, WARDEN_PREFIX } from '../api/names.ts';
import { groupBy } from '../group-by.ts';
import { quote } from '../text.ts';
import { hasInvalidValue, type RuleInput, siblingKey, sourceKey, yamlLine } from './input.ts';

/** Why an annotation has no effect on a port. */
interface Blocker {
  readonly reason: string;
  /** The annotation and value that would give it an effect. */
  readonly fix: readonly [AnnotationName, string];
}

const CONDITIONAL = ANNOTATION_NAMES.flatMap((name) => {
  const { precondition } = ANNOTATIONS[name];
  return precondition ? [{ name, precondition }] : [];
});
const MAX_IGNORED_KEYS = 8;
const READ_ON_ANY_SERVICE = [DEFAULTED_ANNOTATION, keyOf('accept')];

/** Returns each key that sets `name`, with the ports that the key applies to. False and empty values do not count. */
export function portsByKey(input: RuleInput, name: AnnotationName): Map<string, [number, ...number[]]> {
  const isSet = (port: number): boolean => Boolean(input.parsed.overrides.get(port)?.[name] ?? input.values[name]);
  const ports = input.ports.map(({ port }) => port).filter(isSet);
  return groupBy(ports, (port) => sourceKey(input, port, name));
}

/**
 * Warns about each annotation whose precondition, such as the protocol `https`, is met on none of the ports that it
 * applies to.
 */
export function checkEffects(input: RuleInput): Finding[] {
  const { service, parsed, values } = input;
  const api = new Set(isControlPlane(parsed) ? apiPorts(service).map(({ port }) => port) : []);
  const findings: Finding[] = [];
  for (const { name, precondition } of CONDITIONAL) {
    if (values[name] === undefined && parsed.overrides.size === 0) continue;
    const decidingKey = precondition === 'http-check' ? 'health-check-protocol' : 'certificate-type';
    const blockerOn = (port: number): Blocker | undefined =>
      hasInvalidValue(input, port, 'protocol', decidingKey)
        ? undefined
        : blockerFor(precondition, parsed.forPort(port), api.has(port));
    for (const [key, [first, ...rest]] of portsByKey(input, name)) {
      const blocker = blockerOn(first);
      if (!blocker || !rest.every(blockerOn)) continue;
      const [fix, value] = blocker.fix;
      const remedy = `Remove it, or write ${yamlLine(siblingKey(key, first, fix), value)}`;
      findings.push(ignored(key, `This is ignored, because ${blocker.reason}.`, remedy));
    }
  }
  return findings;
}

export function checkTimeouts(input: RuleInput): Finding[] {
  const { parsed } = input;
  const findings: Finding[] = [];
  for (const [key, affectedPorts] of portsByKey(input, 'health-check-timeout')) {
    if (parsed.defaulted.has(key)) continue;
    for (const port of affectedPorts) {
      const timeout = parsed.forPort(port)['health-check-timeout'] ?? 0;
      const { interval } = checkTiming(parsed.forPort(port));
      if (timeout <= interval || hasInvalidValue(input, port, 'health-check-interval')) continue;
      const outcome = input.context.managed ? `${interval}s is used` : 'Hetzner may refuse the check';
      const message = `${timeout}s is longer than the interval of ${interval}s, so ${outcome}.`;
      findings.push(
        finding('timeout-above-interval', key, message, `Write "${interval}s", or lengthen health-check-interval.`),
      );
      break;
    }
  }
  return findings;
}

/** Warns about `hcloud-warden/` annotations on a Service that HCCM runs, because HCCM ignores them. */
export function checkWardenKeys({ service, parsed, context }: RuleInput): Finding[] {
  // A control-plane Service without hcloud-warden's class is denied by another rule, with the same remedy.
  if (context.managed !== false || isControlPlane(parsed)) return [];
  const isIgnored = (key: string): boolean =>
    key.startsWith(WARDEN_PREFIX) && !READ_ON_ANY_SERVICE.includes(key) && Boolean(nameOf(key) ?? parsePortKey(key));
  const keys = Object.keys(service.metadata.annotations ?? {}).filter(isIgnored);
  const message = 'This is ignored, because another controller runs this balancer.';
  const remedy = `Create the Service with spec.loadBalancerClass: ${LOAD_BALANCER_CLASS}, or replace HCCM with --manage all.`;
  return keys.slice(0, MAX_IGNORED_KEYS).map((key) => ignored(key, message, remedy));
}

export function checkEndpointTargets({ service, values, context }: RuleInput): Finding[] {
  if (values.targets !== 'endpoints' || !context.managed || Object.keys(service.spec.selector ?? {}).length > 0)
    return [];
  const message =
    'The Service has no selector, so "endpoints" finds only Nodes named in EndpointSlices that you maintain.';
  const remedy = 'Add spec.selector, or write "nodes".';
  return [finding('endpoints-without-selector', keyOf('targets'), message, remedy)];
}

function blockerFor(precondition: Precondition, values: Values, isApi: boolean): Blocker | undefined {
  const protocol = values.protocol ?? 'tcp';
  if (precondition === 'http-check') {
    if (checkProtocol(values, isApi) !== 'tcp') return undefined;
    const reason = hasGracefulCheck(values)
      ? `${keyOf('graceful')} chooses the health check`
      : 'the health check is TCP';
    return { reason, fix: ['health-check-protocol', 'http'] };
  }
  if (precondition === 'http')
    return protocol === 'tcp' ? { reason: 'the protocol is tcp', fix: ['protocol', 'http'] } : undefined;
  if (protocol !== 'https') return { reason: `the protocol is ${protocol}`, fix: ['protocol', 'https'] };
  const kind = values['certificate-type'] ?? 'uploaded';
  if (precondition === 'https' || precondition === kind) return undefined;
  return { reason: `the certificate type is ${kind}`, fix: ['certificate-type', precondition] };
}

export function checkIgnoredFields(input: RuleInput): Finding[] {
  const { loadBalancerIP, sessionAffinity } = input.service.spec;
  const findings: Finding[] = [];
  if (loadBalancerIP) {
    const remedy = `To choose the address, give a Primary IP's ID in ${keyOf('public-net-ipv4')}.`;
    findings.push(ignored('spec.loadBalancerIP', `${quote(loadBalancerIP)} is ignored on Hetzner.`, remedy));
  }
  // A cookie keeps a client on one Node, and ClientIP then keeps that Node's traffic on one pod.
  if (sessionAffinity === 'ClientIP' && !anyPort(input, (values) => values['http-sticky-sessions'] === true)) {
    const message = "Nodes see the balancer's address and not the client's, so ClientIP keeps no client on one pod.";
    const remedy = `Remove it, or add protocol "http" and ${yamlLine(keyOf('http-sticky-sessions'), 'true')}`;
    findings.push(ignored('spec.sessionAffinity', message, remedy));
  }
  return findings;
}

/** A manifest for several clouds repeats one request in several spellings, and one warning for it is enough. */
export function checkForeignAnnotations(input: RuleInput): Finding[] {
  const findings: Finding[] = [];
  const [proxyKey] = keysAsking(input.service, 'proxy-protocol');
  if (proxyKey && !anyPort(input, (values) => values['uses-proxyprotocol'] !== undefined)) {
    const remedy = `If they expect one, add ${yamlLine(keyOf('uses-proxyprotocol'), 'true')}`;
    findings.push(ignored(proxyKey, "This is another cloud's key, so the pods get no PROXY header.", remedy));
  }
  const [tlsKey] = keysAsking(input.service, 'certificate');
  if (tlsKey && !anyPort(input, (values) => values.protocol !== undefined)) {
    const remedy = `To end TLS there, add a certificate and ${yamlLine(keyOf('protocol'), 'https')}`;
    findings.push(ignored(tlsKey, "This is another cloud's key, so the balancer does not end TLS.", remedy));
  }
  return findings;
}

function anyPort({ ports, parsed }: RuleInput, matches: (values: Values) => boolean): boolean {
  return ports.some(({ port }) => matches(parsed.forPort(port)));
}

function ignored(key: string, message: string, remedy: string): Finding {
  return finding('no-effect', key, message, remedy);
}
