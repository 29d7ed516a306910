/** Warnings about what a Service asks of Kubernetes or of another cloud, and will not get from a Hetzner balancer. */

import { keysAsking } from '../annotations/other-clouds.ts';
import { keyOf, type Values } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

export function checkIgnoredFields(input: RuleInput): Finding[] {
  const { loadBalancerIP, sessionAffinity } = input.service.spec;
  const findings: Finding[] = [];
  if (loadBalancerIP) {
    const remedy = `To choose the address, give a Primary IP's ID in ${keyOf('public-net-ipv4')}.`;
    findings.push(
      finding('no-effect', 'spec.loadBalancerIP', `${quote(loadBalancerIP)} is ignored on Hetzner.`, remedy),
    );
  }
  // A cookie keeps a client on one Node, and ClientIP then keeps that Node's traffic on one pod.
  if (sessionAffinity === 'ClientIP' && !anyPort(input, (values) => values['http-sticky-sessions'] === true)) {
    const message = "Nodes see the balancer's address and not the client's, so ClientIP keeps no client on one pod.";
    const remedy = `Remove it, or add protocol "http" and ${yamlLine(keyOf('http-sticky-sessions'), 'true')}`;
    findings.push(finding('no-effect', 'spec.sessionAffinity', message, remedy));
  }
  return findings;
}

/** A manifest for several clouds repeats one request in several spellings, and one warning for it is enough. */
export function checkForeignAnnotations(input: RuleInput): Finding[] {
  const findings: Finding[] = [];
  const [proxyKey] = keysAsking(input.service, 'proxy-protocol');
  if (proxyKey && !anyPort(input, (values) => values['uses-proxyprotocol'] !== undefined)) {
    const remedy = `If they expect one, add ${yamlLine(keyOf('uses-proxyprotocol'), 'true')}`;
    findings.push(
      finding('no-effect', proxyKey, "This is another cloud's key, so the pods get no PROXY header.", remedy),
    );
  }
  const [tlsKey] = keysAsking(input.service, 'certificate');
  if (tlsKey && !anyPort(input, (values) => values.protocol !== undefined)) {
    const remedy = `To end TLS there, add a certificate and ${yamlLine(keyOf('protocol'), 'https')}`;
    findings.push(
      finding('no-effect', tlsKey, "This is another cloud's key, so the balancer does not end TLS.", remedy),
    );
  }
  return findings;
}

function anyPort({ ports, parsed }: RuleInput, matches: (values: Values) => boolean): boolean {
  return ports.some(({ port }) => matches(parsed.forPort(port)));
}
