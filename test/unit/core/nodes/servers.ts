import { transformNode } from '../../../../src/core/api/node.ts';

export const NETWORK = 7;

export function server(id, name, { ipv4 = `203.0.113.${id}`, privateIp = `10.0.0.${id}`, network = NETWORK } = {}) {
  return {
    id,
    name,
    labels: {},
    created: '2026-01-01T00:00:00Z',
    location: { id: 1, name: 'fsn1', network_zone: 'eu-central' },
    public_net: { ipv4: ipv4 ? { ip: ipv4 } : null, ipv6: { ip: `2001:db8:0:${id}::/64` } },
    private_net: [{ network, ip: privateIp, alias_ips: ['10.0.0.250'] }],
  };
}

export function robotServer(number, name) {
  return {
    server_number: number,
    server_name: name,
    server_ip: `198.51.100.${number}`,
    server_ipv6_net: `2001:db8:1:${number}::`,
    dc: 'FSN1-DC1',
  };
}

export function node({
  name = 'unrelated',
  id = '',
  addresses = [],
  csi = undefined,
  created = undefined,
  conditions = [],
}) {
  return transformNode({
    metadata: {
      name,
      creationTimestamp: created,
      annotations: csi ? { 'csi.volume.kubernetes.io/nodeid': `{"csi.hetzner.cloud":"${csi}"}` } : {},
    },
    spec: { providerID: id },
    status: { conditions, addresses: addresses.map((address) => ({ type: 'InternalIP', address })) },
  });
}
