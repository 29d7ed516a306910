import { BUILT_IN_CATALOGUE } from '../../../../src/core/api/hetzner.ts';
import { full } from '../annotations/services.ts';

export function policyWith({ defaults = {}, ...rest } = {}) {
  return {
    enforcement: 'deny',
    manage: 'auto',
    clusterName: 'prod',
    namespace: 'warden',
    nameTemplate: undefined,
    network: 'cluster',
    defaults: Object.fromEntries(Object.entries(defaults).map(([name, value]) => [full(name), value])),
    ...rest,
  };
}

export const NETWORK = {
  id: 9,
  name: 'cluster',
  ip_range: '10.0.0.0/16',
  subnets: [{ type: 'cloud', ip_range: '10.0.1.0/24', network_zone: 'eu-central' }],
};

/** An lb21 in hel1. */
export function balancerWith({ isPublic = true, ...rest } = {}) {
  return {
    id: 5550001,
    name: 'edge',
    labels: {},
    location: BUILT_IN_CATALOGUE.locations[2],
    load_balancer_type: BUILT_IN_CATALOGUE.types[1],
    algorithm: { type: 'least_connections' },
    protection: { delete: false },
    public_net: { enabled: isPublic, ipv4: { id: 11, ip: '192.0.2.1' }, ipv6: { id: 12, ip: '2001:db8::1' } },
    private_net: [],
    services: [],
    targets: [],
    ...rest,
  };
}
