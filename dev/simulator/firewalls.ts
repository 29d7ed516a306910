// Cloud firewalls. Tests seed them, the API only lists them, and they filter what a balancer sends to public targets.
import { parseSelector } from './labels.ts';
import type { Labels, Server } from './model.ts';
import { inRange } from './networks.ts';
import type { Project } from './project.ts';
import type { Destination } from './targets.ts';

export interface Rule {
  direction: 'in' | 'out';
  protocol: string;
  /** One port, a range such as "30000-32767", or "any". Null for a protocol that has no ports. */
  port: string | null;
  source_ips: string[];
  destination_ips: string[];
  description: string | null;
}

export interface Firewall {
  id: number;
  name: string;
  labels: Labels;
  created: string;
  rules: Rule[];
  serverIds: number[];
  selectors: string[];
}

export function completeRule(rule: Partial<Rule>): Rule {
  const defaults = { direction: 'in', protocol: 'tcp', port: 'any', description: null } as const;
  return {
    ...defaults,
    source_ips: rule.direction === 'out' ? [] : ['0.0.0.0/0', '::/0'],
    destination_ips: [],
    ...rule,
  };
}

const selectedBy = (project: Project, selector: string) =>
  project.servers.filter(({ labels }) => parseSelector(selector)(labels));

export function firewallsOf(project: Project, server: Pick<Server, 'id' | 'labels'>): Firewall[] {
  return project.firewalls.filter(
    ({ serverIds, selectors }) =>
      serverIds.includes(server.id) || selectors.some((selector) => parseSelector(selector)(server.labels)),
  );
}

export function firewallView(project: Project, { serverIds, selectors, ...fields }: Firewall) {
  const asResource = ({ id }: Server) => ({ type: 'server', server: { id } });
  const applied_to = [
    ...project.servers.filter(({ id }) => serverIds.includes(id)).map(asResource),
    ...selectors.map((selector) => ({
      type: 'label_selector',
      label_selector: { selector },
      applied_to_resources: selectedBy(project, selector).map(asResource),
    })),
  ];
  return structuredClone({ ...fields, applied_to });
}

/** Firewalls do not filter private networks. On a server that has any, whatever no rule allows is dropped. */
export function isDroppedByFirewalls(project: Project, { serverId, isPrivate, source }: Destination, port: number) {
  const server = isPrivate ? undefined : project.servers.find(({ id }) => id === serverId);
  const firewalls = server ? firewallsOf(project, server) : [];
  const allows = (rule: Rule) => {
    const [from, to = from] = rule.port === 'any' ? [1, 65_535] : (rule.port ?? '').split('-').map(Number);
    const isForPort = rule.direction === 'in' && rule.protocol === 'tcp' && from <= port && port <= to;
    return isForPort && rule.source_ips.some((range) => source !== undefined && inRange(source, range));
  };
  return firewalls.length > 0 && !firewalls.some(({ rules }) => rules.some(allows));
}
