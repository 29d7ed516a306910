/** The rules for the public interface, the private network and the addresses that the Service publishes. */

import { isInRange } from '../address.ts';
import { keyOf, PRIMARY_IPS } from '../annotations/table.ts';
import { BOOLEAN } from '../annotations/value-types.ts';
import { finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { findLocation, type Network } from '../api/hetzner.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { listSome, quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

export function checkPublicNetwork({ values, parsed, context }: RuleInput): Finding[] {
  if (!values['disable-public-network'] || context.guest) return [];
  const findings: Finding[] = [];
  // A private balancer keeps its private targets, as when a guest inherits it. HCCM goes by its configured default.
  const implied = context.managed
    ? context.balancer?.public_net.enabled === false
    : BOOLEAN.parse(context.policy.defaults[keyOf('use-private-ip')] ?? '');
  // A rollback to public targets leaves a private balancer as it is, and is not denied for that.
  const isKept = (): boolean =>
    context.managed === true &&
    parsed.defaulted.has(keyOf('disable-public-network')) &&
    !desiredBalancer({ ...parsed, values: {} }, context.balancer, undefined, context.rights?.()).publicInterface;
  if (!(values['use-private-ip'] ?? implied) && !parsed.invalid.has(keyOf('use-private-ip')) && !isKept()) {
    const message = '"true" leaves the balancer no way to the Nodes\' public addresses, so it would have no targets.';
    const remedy = `Write "false", or use the private network: ${yamlLine(keyOf('use-private-ip'), 'true')}`;
    findings.push(finding('needs-private-targets', keyOf('disable-public-network'), message, remedy));
  }
  for (const name of PRIMARY_IPS) {
    if (values[name] === undefined) continue;
    const message = `The Primary IP ${values[name]} needs the public interface, which is turned off, so Hetzner would refuse the balancer.`;
    const remedy = `Remove it, or write ${yamlLine(keyOf('disable-public-network'), 'false')}`;
    findings.push(finding('needs-public-network', keyOf(name), message, remedy));
  }
  return findings;
}

export function checkPrivateNetwork(input: RuleInput): Finding[] {
  const { values, context } = input;
  const { policy, balancer, network } = context;
  if (context.guest) return [];
  const { 'private-ipv4': address, 'private-subnet-ip-range': range } = values;
  if (address && range && !isInRange(address, range))
    return [addressOutside(address, `the subnet ${range}`, range), ...checkNetworkExists(input)];
  if (policy.network === undefined) return checkNetworkExists(input);
  const isOnOtherNetwork = balancer?.private_net.some((attached) => attached.network !== network?.id);
  return network && !isOnOtherNetwork ? checkSubnets(input, network) : [];
}

export function checkPublishedAddress({ values, parsed, context, desired }: RuleInput): Finding[] {
  if (values.hostname || !values['disable-private-ingress'] || desired.publicInterface) return [];
  // hcloud-warden ignores its own default on a private balancer, and HCCM does not.
  if (context.managed !== false && parsed.defaulted.has(keyOf('disable-private-ingress'))) return [];
  const message = 'The public network is off too, so the Service would show no address.';
  return [finding('no-address', keyOf('disable-private-ingress'), message, 'Write "false", or set hostname.')];
}

function checkNetworkExists({ values, parsed, context }: RuleInput): Finding[] {
  if (!context.managed || context.policy.network !== undefined || context.balancer?.private_net.length) return [];
  const fix = 'have an admin set HCLOUD_NETWORK for hcloud-warden';
  if (values['use-private-ip']) {
    const message = '"true" needs a private network and none is configured, so the balancer would have no targets.';
    return [finding('no-network', keyOf('use-private-ip'), message, `Write "false", or ${fix}.`)];
  }
  return (['private-ipv4', 'private-subnet-ip-range'] as const)
    .filter((name) => values[name] !== undefined && !parsed.defaulted.has(keyOf(name)))
    .map((name) =>
      finding('no-effect', keyOf(name), 'This is ignored, because no network is configured.', `Remove it, or ${fix}.`),
    );
}

function checkSubnets({ values, context }: RuleInput, network: Network): Finding[] {
  const { 'private-ipv4': address, 'private-subnet-ip-range': range, location } = values;
  const ranges = network.subnets.map(({ ip_range }) => ip_range);
  const choices = (): string => listSome(ranges, 4) || network.ip_range;
  if (range && !ranges.includes(range)) {
    const message = `The network ${quote(network.name)} has no subnet ${quote(range)}, so the balancer could not join it.`;
    const remedy = ranges.length > 0 ? `Create it, or write one of ${choices()}.` : 'Create that subnet first.';
    return [finding('unknown-subnet', keyOf('private-subnet-ip-range'), message, remedy)];
  }
  if (address && !ranges.some((each) => isInRange(address, each))) {
    return [addressOutside(address, `every subnet of the network ${quote(network.name)}`, choices())];
  }
  if (!values['use-private-ip'] || context.balancer) return [];
  const zone = location ? findLocation(context.catalogue, location)?.network_zone : values['network-zone'];
  const zones = network.subnets.map(({ network_zone }) => network_zone);
  if (!zone || zones.length === 0 || zones.includes(zone)) return [];
  const message = `The network ${quote(network.name)} has no subnet in the zone ${quote(zone)}, so a balancer there could not reach the Nodes.`;
  const remedy = `Place the balancer in ${listSome([...new Set(zones)], 4)}.`;
  return [finding('unknown-subnet', keyOf(location ? 'location' : 'network-zone'), message, remedy)];
}

function addressOutside(address: string, where: string, ranges: string): Finding {
  const message = `${quote(address)} lies outside ${where}, so the balancer could not join the network.`;
  return finding('address-outside-subnet', keyOf('private-ipv4'), message, `Write a free address in ${ranges}.`);
}
