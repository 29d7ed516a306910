import { isControlPlane } from '../annotations/control-plane.ts';
import { keyOf } from '../annotations/table.ts';
import { BUILT_IN_CATALOGUE } from '../api/catalogue.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { listSome, printable, shorten } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

const PORTS = 'spec.ports';

export function checkPorts(input: RuleInput): Finding[] {
  const { service, parsed, ports } = input;
  if (ports.length === 0) {
    const message = 'The Service has no TCP port, and Hetzner balancers carry only TCP, so no traffic would arrive.';
    return [finding('no-tcp-port', PORTS, message, 'Add a TCP port, or use type: NodePort for UDP and SCTP.')];
  }
  const findings: Finding[] = [];
  const others = (service.spec.ports ?? []).filter(({ protocol = 'TCP' }) => protocol !== 'TCP');
  if (others.length > 0) {
    const names = others.map(({ port, protocol }) => printable(shorten(`${port}/${protocol}`, 12)));
    const message = `Hetzner balancers carry only TCP, so nothing arrives on ${listSome(names, 4)}.`;
    findings.push(finding('unsupported-protocol', PORTS, message, 'Publish such ports through a NodePort Service.'));
  }
  if (service.spec.allocateLoadBalancerNodePorts === false && !isControlPlane(parsed)) {
    const withoutNodePort = ports.filter(({ nodePort }) => !nodePort).map(({ port }) => String(port));
    if (withoutNodePort.length > 0) {
      const message = `With false, port ${listSome(withoutNodePort, 5)} has no NodePort, so the balancer would have nowhere to forward to.`;
      const remedy = 'Remove this field, or give each port a nodePort.';
      findings.push(finding('missing-node-port', 'spec.allocateLoadBalancerNodePorts', message, remedy));
    }
  }
  const excess = overLimit(input, 'max_services', ports.length);
  if (excess) {
    const message = `The Service has ${ports.length} TCP ports and ${excess.limit}, so some would get no listener.`;
    findings.push(finding('too-many-ports', PORTS, message, excess.remedy));
  }
  return findings;
}

/**
 * If the balancer's type cannot hold `count`, returns a clause that states the limit, and the remedy. A guest is not
 * checked here, because the rules for sharing count its ports together with the holder's.
 */
export function overLimit(
  { parsed, context, desired }: RuleInput,
  limit: 'max_services' | 'max_assigned_certificates',
  count: number,
): { readonly limit: string; readonly remedy: string } | undefined {
  if (context.guest || parsed.invalid.has(keyOf('type'))) return undefined;
  const { type, typeName } = desired;
  // A type that is unknown, or written as an ID, has its own finding.
  if (type?.name !== typeName || count <= type[limit]) return undefined;
  const { types } = context.catalogue ?? BUILT_IN_CATALOGUE;
  const [larger] = types.filter((each) => each[limit] >= count).sort((a, b) => a[limit] - b[limit]);
  return {
    limit: `type ${type.name} allows ${type[limit]}`,
    remedy: larger
      ? `Use fewer, or pay for a larger type: ${yamlLine(keyOf('type'), larger.name)}`
      : 'No type is large enough: split them over several Services.',
  };
}
