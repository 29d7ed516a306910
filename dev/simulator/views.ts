// Turns the stored state into the API's JSON. Every result is a copy.
import { X509Certificate } from 'node:crypto';
import { defaultDnsPtr } from './balancers.ts';
import { SERVER_TYPE } from './catalog.ts';
import { keyPairOf, usersOf } from './certificates.ts';
import { firewallsOf } from './firewalls.ts';
import type { HealthChecks } from './health.ts';
import type { Attachment, Balancer, Certificate, Network, RobotServer, Server, Target } from './model.ts';
import type { Project } from './project.ts';
import { type Destination, destinationsOf } from './targets.ts';

const TRAFFIC = { outgoing_traffic: 0, ingoing_traffic: 0, included_traffic: 20 * 2 ** 40 };

export type Views = ReturnType<typeof viewsOf>;

export function viewsOf(project: Project, health: HealthChecks) {
  function listedAddresses({ ip, serverId }: Destination): string[] {
    const server = project.settings.listsServersTwice && project.servers.find(({ id }) => id === serverId);
    return server && server.ipv4 === ip && server.ipv6 ? [ip, server.ipv6.replace('/64', '1')] : [ip];
  }

  function target(balancer: Balancer, stored: Target) {
    const healthOf = (destination: Destination) =>
      balancer.services.map(({ listen_port }) => ({
        listen_port,
        ...health.reported(balancer, listen_port, destination),
      }));
    const destinations = destinationsOf(project, balancer, stored);
    if (stored.type === 'ip') return { type: 'ip', ip: { ip: stored.ip.ip }, health_status: healthOf(destinations[0]) };
    const use_private_ip = stored.use_private_ip ?? false;
    const targets = destinations.flatMap((destination) =>
      listedAddresses(destination).map((ip) => ({
        type: 'server',
        server: { id: destination.serverId, ip },
        use_private_ip,
        health_status: healthOf(destination),
      })),
    );
    if (stored.type === 'server') return targets;
    return { type: 'label_selector', label_selector: stored.label_selector, use_private_ip, targets };
  }

  return {
    balancer(balancer: Balancer) {
      const { privateHost: _host, pendingAttachment: _pending, ...fields } = balancer;
      const targets = balancer.targets.flatMap<object>((stored) => target(balancer, stored));
      return structuredClone({ ...TRAFFIC, ...fields, targets });
    },

    server({ ipv4, ipv6, host: _host, private_net, ...fields }: Server) {
      const isTarget = (stored: Target) => stored.type === 'server' && stored.server.id === fields.id;
      return structuredClone({
        ...fields,
        ...TRAFFIC,
        public_net: {
          ipv4: ipv4 ? { ip: ipv4, blocked: false, dns_ptr: defaultDnsPtr(ipv4) } : null,
          ipv6: ipv6 ? { ip: ipv6, blocked: false, dns_ptr: [] } : null,
          floating_ips: [],
          firewalls: firewallsOf(project, fields).map(({ id }) => ({ id, status: 'applied' })),
        },
        private_net: private_net.map((entry) => ({ ...entry, alias_ips: [], mac_address: '86:00:00:00:00:01' })),
        server_type: SERVER_TYPE,
        image: null,
        iso: null,
        rescue_enabled: false,
        locked: false,
        backup_window: null,
        protection: { delete: false, rebuild: false },
        volumes: [],
        load_balancers: project.balancers.filter(({ targets }) => targets.some(isTarget)).map(({ id }) => id),
        primary_disk_size: SERVER_TYPE.disk,
        placement_group: null,
      });
    },

    network(network: Network) {
      const members = (all: { id: number; private_net: Attachment[] }[]) =>
        all.filter(({ private_net }) => private_net.some((entry) => entry.network === network.id)).map(({ id }) => id);
      return structuredClone({
        ...network,
        routes: [],
        servers: members(project.servers),
        load_balancers: members(project.balancers),
        protection: { delete: false },
        expose_routes_to_vswitch: false,
      });
    },

    certificate(certificate: Certificate) {
      const { keyPair: _keyPair, ...fields } = certificate;
      const pem = keyPairOf(certificate)?.cert;
      const parsed = pem ? new X509Certificate(pem) : undefined;
      return structuredClone({
        ...fields,
        certificate: pem ?? null,
        fingerprint: parsed?.fingerprint256 ?? null,
        not_valid_before: parsed ? new Date(parsed.validFrom).toISOString() : null,
        not_valid_after: parsed ? new Date(parsed.validTo).toISOString() : null,
        used_by: usersOf(project, certificate).map(({ id }) => ({ id, type: 'load_balancer' })),
      });
    },
  };
}

export const robotView = (server: RobotServer) => ({
  server_number: server.number,
  server_name: server.name,
  server_ip: server.ip,
  server_ipv6_net: server.ipv6Net,
  product: 'AX42',
  dc: server.dc,
  traffic: 'unlimited',
  status: 'ready',
  cancelled: false,
  paid_until: '2099-12-31',
  ip: [server.ip],
  subnet: [{ ip: server.ipv6Net, mask: '64' }],
});
