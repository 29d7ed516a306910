import { isInRange } from '../address.ts';
import { annotationText, isControlPlane, type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { keyOf, PRIMARY_IPS, primaryIpOf, type Values } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import { type Finding, isError } from '../api/findings.ts';
import { BUILT_IN_CATALOGUE, findLocation } from '../api/hetzner.ts';
import { hasIngress, hasLocalPolicy, type Service, tcpPorts } from '../api/service.ts';
import { distinctTargets, isPrivateTarget } from '../api/targets.ts';
import { quote } from '../text.ts';
import { cannotMove } from './balancer.ts';
import { checkApiListenerUpdate } from './control-plane.ts';
import { checkHccmUpdate } from './hccm.ts';
import { parseInContext, type RuleContext, sourceKey, yamlLine } from './input.ts';
import { checkRemovedKeys, type Version } from './removed-keys.ts';

/** The rules that compare a Service with its previous version. */
export function checkUpdate(
  before: Service,
  after: Service,
  context: RuleContext,
  now: ParsedAnnotations = parseAnnotations(after),
): Finding[] {
  const old = parseAnnotations(before);
  const findings = checkApiListenerUpdate({ service: before, parsed: old }, { service: after, parsed: now }, context);
  const hasAddress = hasIngress(before);
  // When the balancers are known, `checkService` compares the location with the real one instead.
  if (hasAddress && !context.balancer && !context.balancers)
    findings.push(...checkMove(old.values, now.values, context));
  if (!hasAddress && !context.balancer) return findings;
  const versionOf = (service: Service, asWritten: ParsedAnnotations): Version => ({
    service,
    parsed: parseInContext(service, context, asWritten),
  });
  const [was, is] = [versionOf(before, old), versionOf(after, now)];
  return [
    ...findings,
    ...checkAddresses(old.values, now.values, context),
    // These warn where the change does more to a live balancer than it seems to, or less.
    ...(context.managed === false ? checkHccmUpdate(was.parsed, is.parsed) : []),
    ...checkRemovedKeys(was, is, context),
    ...checkLossyChange(was, is),
    ...checkOnlyTarget(was.parsed, is.parsed, context),
  ];
}

/** With several targets, the others serve while one is converted. */
function checkOnlyTarget(old: ParsedAnnotations, now: ParsedAnnotations, context: RuleContext): Finding[] {
  const { balancer, managed, guest } = context;
  const toPrivate = now.values['use-private-ip'];
  if (!balancer || managed === false || guest || isControlPlane(now)) return [];
  if (toPrivate === undefined || toPrivate === old.values['use-private-ip']) return [];
  const [only, second] = distinctTargets(balancer);
  if (only?.type !== 'server' || second || isPrivateTarget(only) === toPrivate) return [];
  const message = 'The only target is removed and added again, and gets no traffic until it has passed its check.';
  const remedy = 'Expect a short outage, or add a second Node first.';
  return [finding('private-address-change', keyOf('use-private-ip'), message, remedy)];
}

/** Turns the errors that the old Service already had into warnings, so that they block no unrelated change. */
export function ratchet(
  findings: readonly Finding[],
  previous: readonly Finding[],
  before: Service,
  after: Service,
): Finding[] {
  const oldPorts = new Set(tcpPorts(before).map(({ port }) => port));
  const gainsPort = tcpPorts(after).some(({ port }) => !oldPorts.has(port));
  const withoutNodePort = (service: Service): number[] =>
    tcpPorts(service).flatMap(({ port, nodePort }) => (nodePort ? [] : port));
  const lackedNodePort = new Set(withoutNodePort(before));
  const losesNodePort = withoutNodePort(after).some((port) => !lackedNodePort.has(port));

  const isOld = ({ code, key, message }: Finding): boolean => {
    // A new port is a new exposure.
    if (code === 'open-to-all' && gainsPort) return false;
    const alike = previous.filter((old) => old.code === code && old.key === key && isError(old));
    if (key.startsWith('spec.')) {
      // These messages change with the ports. If no port is newly affected, the problem is still the old one.
      return alike.some(
        (old) =>
          old.message === message ||
          (code === 'too-many-ports' && !gainsPort) ||
          (code === 'missing-node-port' && !losesNodePort),
      );
    }
    // Of several keys that ask to be closed, only the first has a finding.
    const wasOpen = code === 'open-to-all' && previous.some((old) => old.code === code);
    const hadIt = alike.length > 0 || wasOpen || wasHiddenById(code, before);
    return hadIt && before.metadata.annotations?.[key] === after.metadata.annotations?.[key];
  };
  const excuse = 'Allowed only because the Service already had this problem.';
  return findings.map((found) =>
    isError(found) && isOld(found) ? { ...found, severity: 'warning', message: `${excuse} ${found.message}` } : found,
  );
}

function checkMove(old: Values, now: Values, { catalogue }: RuleContext): Finding[] {
  const name = now.location ? 'location' : 'network-zone';
  const oldName = old.location ? 'location' : 'network-zone';
  const wanted = now[name];
  const was = old[oldName];
  if (!wanted || !was || wanted === was) return [];
  const from = old.location ? findLocation(catalogue, was) : undefined;
  const to = now.location ? findLocation(catalogue, wanted) : undefined;
  // A location that cannot be looked up may be the ID of the same location, or a typing error being corrected.
  const isZone = (catalogue ?? BUILT_IN_CATALOGUE).locations.some(({ network_zone }) => network_zone === was);
  if ((old.location ? !from : !isZone) || (now.location && !to)) return [];
  const stays = from && to ? from === to : (from?.network_zone ?? was) === (to?.network_zone ?? wanted);
  if (stays) return [];
  const remedy = name === oldName ? `Write ${quote(was)}.` : `Go back to ${yamlLine(keyOf(oldName), was)}.`;
  return [cannotMove(name, wanted, from?.name ?? quote(was), remedy)];
}

function checkAddresses(old: Values, now: Values, { balancer, managed }: RuleContext): Finding[] {
  const findings: Finding[] = [];
  const address = now['private-ipv4'];
  const needsDetach = !balancer || balancer.private_net.some(({ ip }) => ip !== address);
  if (address && address !== old['private-ipv4'] && needsDetach) {
    const message = `To take ${address} the balancer leaves the network and rejoins, and private targets get no traffic meanwhile.`;
    findings.push(finding('private-address-change', keyOf('private-ipv4'), message, 'Expect a short outage.'));
  }
  const range = now['private-subnet-ip-range'];
  const isOutside = range !== undefined && balancer?.private_net.some(({ ip }) => !isInRange(ip, range));
  if (isOutside && !address && range !== old['private-subnet-ip-range']) {
    const message = `To move into ${range} the balancer leaves the network and rejoins, and private targets get no traffic meanwhile.`;
    const key = keyOf('private-subnet-ip-range');
    const ignored = 'HCCM reads this only when the balancer joins the network, so its address stays.';
    findings.push(
      managed === false
        ? finding('hccm-ignores-change', key, ignored, `To move it, set ${keyOf('private-ipv4')}.`)
        : finding('private-address-change', key, message, 'Expect a short outage.'),
    );
  }
  for (const name of PRIMARY_IPS) {
    const id = now[name];
    if (id === undefined || id === old[name] || id === primaryIpOf(balancer, name)) continue;
    const message = `Primary IPs are read only when a balancer is created, so ${id} is ignored.`;
    findings.push(
      finding('primary-ip-fixed', keyOf(name), message, 'To use it, create a second Service with another name.'),
    );
  }
  return findings;
}

/**
 * A Service with an `id` annotation gets a finding for `id` instead of `missing-name` and `missing-location`. The old
 * Service may therefore have had either problem without a finding for it.
 */
function wasHiddenById(code: string, before: Service): boolean {
  if (annotationText(before, 'id') === undefined) return false;
  return code === 'missing-name' || (code === 'missing-location' && !annotationText(before, 'network-zone'));
}

/** Kubernetes or the pods make these changes at another moment than the balancer can. */
function checkLossyChange(old: Version, now: Version): Finding[] {
  const remedy = 'Do it at a quiet time, or move the traffic to a second Service.';
  const findings: Finding[] = [];
  if (hasLocalPolicy(now.service) && !hasLocalPolicy(old.service)) {
    const message = 'Nodes with no pod drop requests at once, until the health check has noticed.';
    findings.push(finding('change-drops-requests', 'spec.externalTrafficPolicy', message, remedy));
  }
  const oldPorts = new Set(tcpPorts(old.service).map(({ port }) => port));
  const name = 'uses-proxyprotocol';
  const [before, after] = [old.parsed, now.parsed];
  const gaining = tcpPorts(now.service).find(
    ({ port }) => oldPorts.has(port) && after.forPort(port)[name] && !before.forPort(port)[name],
  );
  // The removal of a port's "false" has a warning of its own.
  if (gaining && (after.overrides.get(gaining.port)?.[name] || !before.values[name])) {
    const message = 'Pods that do not expect the PROXY header fail every request.';
    const fix = 'First roll out pods that take requests with and without it, then turn this on.';
    findings.push(finding('change-drops-requests', sourceKey(now, gaining.port, name), message, fix));
  }
  return findings;
}
