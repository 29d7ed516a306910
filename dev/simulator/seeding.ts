import { newBalancer, removeBalancer } from './balancers.ts';
import { byNameOrId, LOCATIONS } from './catalog.ts';
import { ageCertificate, issuanceFailure, issuanceStatus, issue, newCertificate } from './certificates.ts';
import { completeRule, firewallView, type Rule } from './firewalls.ts';
import type { Balancer, Labels, PrimaryIp, Server, ServiceInput, Subnet, Target } from './model.ts';
import { chooseAttachment, gatewayOf } from './networks.ts';
import type { Project } from './project.ts';
import { dropUnreachableTargets } from './targets.ts';
import { robotView, type Views } from './views.ts';

export type NameOrId = string | number;

interface NetworkSeed {
  name: string;
  id?: number;
  ip_range?: string;
  subnets?: (Partial<Subnet> & { ip_range: string })[];
  labels?: Labels;
}

interface ServerSeed {
  name: string;
  id?: number;
  location?: string;
  /** An address that is given as a string is reported by the API, but the simulator never connects to it. */
  ipv4?: boolean | string;
  ipv6?: boolean;
  /** Where the balancers reach the server, for one that has a network namespace. By default a loopback address. */
  host?: string;
  network?: NameOrId;
  privateIp?: string;
  labels?: Labels;
  status?: string;
  /** RFC 3339; by default the present time. */
  created?: string;
}

interface FirewallSeed {
  name: string;
  rules?: Partial<Rule>[];
  servers?: NameOrId[];
  /** Label selectors, which match servers. */
  selectors?: string[];
}

interface BalancerSeed {
  name: string;
  id?: number;
  location?: string;
  type?: string;
  labels?: Labels;
  algorithm?: string;
  network?: NameOrId;
  privateIp?: string;
  publicInterface?: boolean;
  protected?: boolean;
  services?: ServiceInput[];
  /** A server's name or ID stands for a public server target. */
  targets?: (Target | NameOrId)[];
}

interface CertificateSeed {
  name: string;
  id?: number;
  type?: 'uploaded' | 'managed';
  domain_names?: string[];
  labels?: Labels;
  issuance?: 'completed' | 'pending' | 'failed';
  keyPair?: { cert: string; key: string };
}

export function existing<T extends { id: number; name: string }>(items: T[], nameOrId: NameOrId, kind: string): T {
  const item = byNameOrId(items, nameOrId);
  if (!item) throw new Error(`The simulator has no ${kind} ${JSON.stringify(nameOrId)}`);
  return item;
}

/** Changes the project directly: at once, whatever is locked, and with no entry in the request log. */
export function seeding(project: Project, views: Views) {
  const created = () => new Date().toISOString();
  const networkId = (nameOrId: NameOrId) => existing(project.networks, nameOrId, 'network').id;

  function add<T extends { id: number; name: string }>(kind: string, items: T[], item: T): T {
    if (items.some(({ id, name }) => id === item.id || name === item.name)) {
      throw new Error(`The simulator already has a ${kind} named ${item.name} or with ID ${item.id}`);
    }
    items.push(item);
    project.actions.changed(`seed_${kind}`, item.id);
    return item;
  }

  function attach(server: Server, network: NameOrId, ip?: string) {
    server.private_net.push(chooseAttachment(project, server.location, { network: networkId(network), ip }));
  }

  function changeServer(command: string, nameOrId: NameOrId, change: (server: Server) => void) {
    const server = existing(project.servers, nameOrId, 'server');
    change(server);
    for (const balancer of project.balancers) dropUnreachableTargets(project, balancer);
    project.actions.changed(command, server.id);
    return views.server(server);
  }

  return {
    addNetwork({ name, id = project.nextId(), ip_range = '10.0.0.0/16', subnets, labels = {} }: NetworkSeed) {
      const complete = (subnets ?? [{ ip_range }]).map((subnet) => ({
        type: 'cloud' as const,
        network_zone: 'eu-central',
        gateway: gatewayOf(ip_range),
        vswitch_id: subnet.type === 'vswitch' ? project.nextId() : null,
        ...subnet,
      }));
      const network = { id, name, ip_range, subnets: complete, labels, created: created() };
      return views.network(add('network', project.networks, network));
    },

    addServer(seed: ServerSeed) {
      const { name, id = project.nextId(), ipv4 = true, ipv6 = true, status = 'running' } = seed;
      const host = seed.host ?? project.nextHost();
      const server: Server = {
        id,
        name,
        status,
        location: existing(LOCATIONS, seed.location ?? 'fsn1', 'location'),
        labels: { ...seed.labels },
        created: seed.created ?? created(),
        private_net: [],
        ipv4: ipv4 === true ? host : ipv4 || null,
        ipv6: ipv6 ? `${project.nextIpv6Net()}/64` : null,
        host,
      };
      if (seed.network) attach(server, seed.network, seed.privateIp);
      return views.server(add('server', project.servers, server));
    },

    editServer: (server: NameOrId, fields: Partial<Pick<Server, 'name' | 'labels' | 'status'>>) =>
      changeServer('edit_server', server, (found) => Object.assign(found, structuredClone(fields))),

    attachServer: (server: NameOrId, network: NameOrId, ip?: string) =>
      changeServer('attach_server', server, (found) => attach(found, network, ip)),

    detachServer: (server: NameOrId, network?: NameOrId) =>
      changeServer('detach_server', server, (found) => {
        found.private_net = found.private_net.filter((entry) => network && entry.network !== networkId(network));
      }),

    deleteServer: (server: NameOrId) =>
      changeServer('delete_server', server, (found) => project.servers.splice(project.servers.indexOf(found), 1)),

    addFirewall({ name, rules = [], servers = [], selectors = [] }: FirewallSeed) {
      const serverIds = servers.map((server) => existing(project.servers, server, 'server').id);
      const fields = { id: project.nextId(), name, labels: {}, created: created(), serverIds, selectors };
      return firewallView(project, add('firewall', project.firewalls, { ...fields, rules: rules.map(completeRule) }));
    },

    deleteFirewall(nameOrId: NameOrId) {
      project.firewalls.splice(project.firewalls.indexOf(existing(project.firewalls, nameOrId, 'firewall')), 1);
    },

    addRobotServer(seed: { name: string; number?: number; vswitchIp?: string; dc?: string }) {
      const { name, number = project.nextId() % 10_000_000, vswitchIp, dc = 'FSN1-DC14' } = seed;
      const host = project.nextHost();
      const server = { name, number, vswitchIp, dc, host, ip: host, ipv6Net: project.nextIpv6Net() };
      project.robotServers.push(server);
      project.actions.changed('seed_robot_server', number);
      return robotView(server);
    },

    deleteRobotServer(number: number) {
      project.robotServers = project.robotServers.filter((server) => server.number !== number);
      project.actions.changed('delete_robot_server', number);
    },

    addPrimaryIp(seed: Partial<Omit<PrimaryIp, 'ip'>> = {}): PrimaryIp {
      const { id = project.nextId(), type = 'ipv4', location = 'fsn1', blocked = false } = seed;
      const ip = type === 'ipv4' ? project.nextHost() : `${project.nextIpv6Net()}1`;
      project.primaryIps.push({ id, type, ip, location, blocked });
      return { id, type, ip, location, blocked };
    },

    addCertificate({ id, issuance, keyPair, domain_names = ['example.com'], ...seed }: CertificateSeed) {
      const certificate = newCertificate(project, { type: issuance && 'managed', ...seed, domain_names });
      Object.assign(certificate, { id: id ?? certificate.id, keyPair });
      if (issuance === 'pending') issue(project, certificate, 'create_certificate', { hold: true });
      else if (issuance === 'failed')
        certificate.status = issuanceStatus(issuance, issuanceFailure('dns_zone_not_found'));
      else if (certificate.type === 'managed') certificate.status = issuanceStatus('completed');
      return views.certificate(add('certificate', project.certificates, certificate));
    },

    ageCertificate: (certificate: NameOrId, daysLeft: number, renewalError?: string) =>
      ageCertificate(existing(project.certificates, certificate, 'certificate'), daysLeft, renewalError),

    addBalancer(seed: BalancerSeed) {
      const asTarget = (target: Target | NameOrId): Target =>
        typeof target === 'object'
          ? target
          : { type: 'server', server: { id: existing(project.servers, target, 'server').id } };
      const input = {
        name: seed.name,
        labels: seed.labels,
        location: seed.location ?? 'fsn1',
        load_balancer_type: seed.type ?? 'lb11',
        algorithm: { type: seed.algorithm ?? 'round_robin' },
        network: seed.network === undefined ? undefined : networkId(seed.network),
        public_interface: seed.publicInterface,
        services: seed.services?.map((service) => ({ protocol: 'tcp', ...service })),
        targets: seed.targets?.map(asTarget),
      };
      const balancer = newBalancer(project, input, seed.privateIp);
      balancer.id = seed.id ?? balancer.id;
      balancer.protection.delete = seed.protected ?? false;
      return views.balancer(add('balancer', project.balancers, balancer));
    },

    edit(nameOrId: NameOrId, change: (balancer: Balancer) => unknown) {
      const balancer = existing(project.balancers, nameOrId, 'balancer');
      change(balancer);
      project.actions.changed('edit_balancer', balancer.id);
      return views.balancer(balancer);
    },

    deleteBalancer(nameOrId: NameOrId) {
      const balancer = existing(project.balancers, nameOrId, 'balancer');
      removeBalancer(project, balancer);
      project.actions.changed('delete_load_balancer', balancer.id);
    },
  };
}
