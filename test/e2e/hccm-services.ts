import type { Hetzner } from '../../dev/simulator/simulator.ts';
import { HETZNER_PREFIX } from '../../src/core/api/names.ts';

/** The Services state these keys, because the two controllers' defaults for them differ. */
const PRIVATE = { 'use-private-ip': 'true', 'disable-private-ingress': 'true' };
const PUBLIC = { 'use-private-ip': 'false', 'disable-private-ingress': 'false' };

/** Services for which both controllers must give the same result. */
export const SAME_RESULT = {
  public: PUBLIC,
  private: { ...PRIVATE, type: 'lb21', 'algorithm-type': 'least_connections', 'ipv6-disabled': 'true' },
  'proxy-protocol': { ...PRIVATE, 'uses-proxyprotocol': 'true' },
  http: {
    ...PRIVATE,
    protocol: 'http',
    'http-sticky-sessions': 'true',
    'http-cookie-name': 'SESSION',
    'http-cookie-lifetime': '10m',
    'http-timeout-idle': '2m',
    'health-check-protocol': 'http',
    'health-check-port': '10254',
    'health-check-interval': '20s',
    'health-check-timeout': '5s',
    'health-check-retries': '2',
    'health-check-http-domain': 'example.com',
    'health-check-http-path': '/healthz',
    'http-status-codes': '200,3??',
  },
  'implied-check': { ...PRIVATE, protocol: 'http', 'health-check-retries': '5' },
  'tls-check': { ...PRIVATE, 'health-check-protocol': 'http', 'health-check-http-validate-certificate': 'true' },
  uploaded: { ...PRIVATE, protocol: 'https', 'http-certificates': 'shop', 'http-redirect-http': 'true' },
  managed: {
    ...PRIVATE,
    protocol: 'https',
    'certificate-type': 'managed',
    'http-managed-certificate-domains': 'example.com,*.example.com',
  },
  'private-only': { 'use-private-ip': 'true', 'disable-public-network': 'true' },
  'chosen-address': { 'use-private-ip': 'true', 'disable-private-ingress': 'false', 'private-ipv4': '10.0.9.9' },
  rdns: { ...PRIVATE, 'ipv4-rdns': 'v4.example.com', 'ipv6-rdns': 'v6.example.com' },
  hostname: { ...PRIVATE, hostname: 'lb.example.com' },
  'node-selector': { ...PRIVATE, 'node-selector': 'pool in (edge)' },
  zone: { ...PRIVATE, location: undefined, 'network-zone': 'eu-central' },
};

/** Services for which HCCM sends a health check that the simulator refuses. */
export const REFUSED_CHECKS = {
  'short-interval': { 'health-check-interval': '5s' },
  'https-check': { 'health-check-protocol': 'https' },
};

export const VARIED_SERVICES = Object.entries({ ...SAME_RESULT, plain: {} }).map(([name, annotations], at) => ({
  name,
  annotations: { name, location: 'fsn1', ...annotations },
  // A redirect is possible on 443 only.
  ports: ('http-redirect-http' in annotations ? [443] : [443, 8443]).map((port, second) => ({
    name: `tcp-${port}`,
    port,
    nodePort: 31_000 + 2 * at + second,
  })),
}));

/** A Service's balancer and status, with a word in place of each ID or address that Hetzner picks. */
export function summaryOf(hetzner: Hetzner, service) {
  const { annotations, uid } = service.metadata;
  const balancer = hetzner.balancer(annotations[`${HETZNER_PREFIX}name`]);
  const { public_net, private_net } = balancer;
  const words = new Map([
    [public_net.ipv4.ip, 'public IPv4'],
    [public_net.ipv6.ip, 'public IPv6'],
    ...(annotations[`${HETZNER_PREFIX}private-ipv4`] ? [] : private_net.map(({ ip }) => [ip, 'private IPv4'])),
  ]);
  const certificateOf = (wanted) => {
    const { name, type, domain_names, labels } = hetzner.certificates().find(({ id }) => id === wanted);
    return { name, type, domain_names, hccmLabel: labels['hcloud-ccm/service-uid'] };
  };
  const summary = {
    name: balancer.name,
    labels: balancer.labels,
    location: balancer.location.name,
    type: balancer.load_balancer_type.name,
    algorithm: balancer.algorithm.type,
    protection: balancer.protection,
    isPublic: public_net.enabled,
    rdns: [public_net.ipv4.dns_ptr, public_net.ipv6.dns_ptr].map((name) =>
      name?.endsWith('.example.com') ? name : null,
    ),
    networks: private_net.map(({ network, ip }) => ({ network, ip: words.get(ip) ?? ip })),
    listeners: balancer.services.map(({ http, ...listener }) => ({
      ...listener,
      http: http && { ...http, certificates: http.certificates?.map(certificateOf) },
    })),
    targets: balancer.targets
      .map(({ server, use_private_ip }) => `${hetzner.server(server.id).name}${use_private_ip ? ':private' : ''}`)
      .sort(),
    ingress: service.status.loadBalancer.ingress.map((entry) => ({ ...entry, ip: words.get(entry.ip) ?? entry.ip })),
  };
  return JSON.parse(JSON.stringify(summary).replaceAll(uid, 'UID'));
}

/** Every balancer, without its labels and its targets' health. */
export function trafficSettings(hetzner: Hetzner) {
  return hetzner.balancers().map(({ labels: _, targets, ...balancer }) => ({
    ...balancer,
    targets: targets.map(({ health_status: _, ...target }) => target),
  }));
}
