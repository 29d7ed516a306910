// What Hetzner's firewalls do to a Service's NodePorts. They filter only the public interfaces of Cloud servers. A
// server with no firewall accepts everything, and one with any accepts only what a rule allows.

import { isInRange } from '../../core/address.ts';
import { keyOf } from '../../core/annotations/table.ts';
import type { Balancer, CloudServer, Firewall, FirewallRule, ServerTarget } from '../../core/api/hetzner.ts';
import { type Service, tcpPorts } from '../../core/api/service.ts';
import { allTargets, healthOn } from '../../core/api/targets.ts';
import { groupBy } from '../../core/group-by.ts';
import type { ParsedService } from '../../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { errorMessage, listSome, quote } from '../../core/text.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import type { ServiceContext } from './controller.ts';
import { type DoctorFinding, problem } from './findings.ts';

/** A Node whose Cloud server has a public address, with the firewalls of that server. */
interface PublicNode {
  readonly name: string;
  readonly server: CloudServer;
  readonly firewalls: readonly Firewall[];
}

/** What does not depend on the Service, so that no Service costs a pass over all Nodes. */
export interface PublicNodes {
  readonly byServerId: ReadonlyMap<number, readonly PublicNode[]>;
  /** The names of the Nodes that have no firewall. */
  readonly unfiltered: readonly string[];
  /** The rules that admit everyone to a public address of some Node. */
  readonly openRules: readonly { readonly firewall: Firewall; readonly rule: FirewallRule }[];
}

const MAX_NAMES = 3;

/** Returns undefined if the firewalls or the servers could not be read. */
export async function readPublicNodes(clusterRead: ClusterRead): Promise<PublicNodes | undefined> {
  const { cloudReader, readErrors, snapshot } = clusterRead;
  if (!cloudReader || !snapshot.cloud.serverIndex?.servers) return undefined;
  try {
    return publicNodesOf(snapshot, await cloudReader.listFirewalls());
  } catch (error) {
    readErrors.add('extras', "Hetzner's firewalls", errorMessage(error));
    return undefined;
  }
}

export function publicNodesOf({ nodeIndex }: Snapshot, all: readonly Firewall[]): PublicNodes {
  const covered = new Map(all.map((each) => [each, new Set(each.applied_to.map(({ server }) => server?.id))]));
  const nodes = nodeIndex.resolved.flatMap(({ node, identity }) => {
    if (identity.outcome !== 'found' || identity.server.kind !== 'cloud') return [];
    const server = identity.server.details;
    if (!server.public_net.ipv4 && !server.public_net.ipv6) return [];
    return { name: node.name, server, firewalls: all.filter((each) => covered.get(each)?.has(server.id)) };
  });
  const openRules = all.flatMap((firewall) => {
    const behind = nodes.filter(({ firewalls }) => firewalls.includes(firewall));
    const isOpen = (range: string): boolean =>
      /\/[01]$/.test(range) && behind.some(({ server }) => server.public_net[range.includes(':') ? 'ipv6' : 'ipv4']);
    return firewall.rules.filter(({ source_ips }) => source_ips.some(isOpen)).map((rule) => ({ firewall, rule }));
  });
  const unfiltered = nodes.flatMap(({ name, firewalls }) => (firewalls.length === 0 ? name : []));
  return { byServerId: groupBy(nodes, ({ server }) => server.id), unfiltered, openRules };
}

export function checkFirewalls({ input, balancer }: ServiceContext, nodes: PublicNodes | undefined): DoctorFinding[] {
  if (!balancer || !nodes) return [];
  return [checkClosed, checkOpenRules, checkUnfiltered].flatMap((check) => check({ ...input, ...nodes, balancer }));
}

type FirewallContext = ParsedService & PublicNodes & { readonly balancer: Balancer };

/** The fix adds a rule to a firewall that the server has already, which can shut nothing out. */
function checkClosed(context: FirewallContext): DoctorFinding[] {
  const { service, snapshot, balancer, byServerId } = context;
  const closed = allTargets(balancer).flatMap((target) => {
    if (target.type !== 'server' || target.use_private_ip) return [];
    const [node] = byServerId.get(target.server.id) ?? [];
    const source = balancer.public_net[target.server.ip ? 'ipv6' : 'ipv4'].ip;
    const [firewall] = node?.firewalls ?? [];
    if (!node || !firewall || !source) return [];
    const range = `${source}/${target.server.ip ? 128 : 32}`;
    return closedPorts(context, target, node, source).map((port) => ({
      ...node,
      command: `hcloud firewall add-rule ${firewall.id} --direction in --protocol tcp --port ${port} --source-ips ${range}`,
    }));
  });
  if (closed.length === 0) return [];
  const names = listSome([...new Set(closed.map(({ name }) => name))].sort(), MAX_NAMES);
  const message = `No rule of Hetzner's firewalls lets the balancer reach the ports that it uses on ${names}.`;
  const shared = "No rule of Hetzner's firewalls lets the balancers reach the ports of their targets.";
  const networkId = balancer.private_net[0]?.network ?? snapshot.cloud.network?.id;
  const lead = closed.every(({ server }) => server.private_net.some(({ network }) => network === networkId))
    ? `Use private targets, which firewalls do not filter (${keyOf('use-private-ip')}: "true"). Or add`
    : 'Add';
  const remedy = `${lead} these rules, in Terraform too if it manages the firewall:`;
  const commands = [...new Set(closed.map(({ command }) => command))];
  return [problem('node-port-closed', service, { message, remedy, commands, shared })];
}

function closedPorts(context: FirewallContext, target: ServerTarget, node: PublicNode, source: string): number[] {
  const rules = node.firewalls.flatMap((firewall) => firewall.rules);
  const isClosed = (port: number): boolean =>
    !rules.some((rule) => covers(rule, port) && rule.source_ips.some((range) => isInRange(source, range)));
  return listenersOf(context).flatMap(({ listen_port, destination_port, health_check }) => {
    // Hetzner does not document the address that a balancer connects from. A check that passes shows that it is another.
    if (isClosed(health_check.port) && healthOn(target, listen_port).status === 'healthy') return [];
    return [destination_port, health_check.port].filter(isClosed);
  });
}

/** No command removes the rule, because it may serve other ports and other balancers. */
function checkOpenRules({ service, openRules }: FirewallContext): DoctorFinding[] {
  const open = openRules.filter(({ rule }) => nodePortsOf(service).some((port) => covers(rule, port)));
  return [...new Set(open.map(({ firewall }) => firewall))].map(({ id, name }) =>
    problem('node-port-open', service, {
      message: `The firewall ${quote(name)} opens the Service's NodePorts to everyone, so clients can bypass the balancer.`,
      remedy:
        'First give each balancer with public targets a rule for its own address. Private targets need none. Then take the NodePorts out of the rule that admits everyone, and keep its other ports:',
      commands: [`hcloud firewall describe ${id}`],
    }),
  );
}

/**
 * A cluster with no Hetzner firewall at all may filter on its Nodes, and a bypass exposes nothing more than a plain
 * public balancer does. So it is reported only if the bypass defeats something, or if some Nodes were left out. There is
 * no command, because a first firewall with only these ports would shut out SSH and the Kubernetes API.
 */
function checkUnfiltered(context: FirewallContext): DoctorFinding[] {
  const { service, balancer, byServerId, unfiltered } = context;
  const isGuarded = listenersOf(context).some(({ protocol, proxyprotocol }) => proxyprotocol || protocol === 'https');
  if (unfiltered.length === 0 || nodePortsOf(service).length === 0) return [];
  if (unfiltered.length >= byServerId.size && balancer.public_net.enabled && !isGuarded) return [];
  const message = `No Hetzner firewall covers ${listSome(unfiltered, MAX_NAMES)}. Unless the Nodes filter traffic themselves, clients can reach the Service's NodePorts there and bypass the balancer.`;
  const remedy =
    'Apply a firewall, but first give it a rule for everything public that those servers need: SSH, the Kubernetes API, traffic between Nodes, and each balancer with public targets. Whatever no rule allows is dropped at once.';
  return [problem('node-port-open', service, { message, remedy })];
}

function nodePortsOf(service: Service): number[] {
  return tcpPorts(service).flatMap(({ nodePort }) => nodePort ?? []);
}

function listenersOf({ service, balancer }: FirewallContext): Balancer['services'] {
  return balancer.services.filter(({ listen_port }) => tcpPorts(service).some(({ port }) => port === listen_port));
}

function covers({ direction, protocol, port: range }: FirewallRule, port: number): boolean {
  if (direction !== 'in' || protocol !== 'tcp') return false;
  if (range === null || range === 'any') return true;
  const [from = 0, to = from] = range.split('-').map(Number);
  return from <= port && port <= to;
}
