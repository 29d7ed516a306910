import type { AnnotationName } from '../../src/core/annotations/table.ts';

/** How one key shows on the balancer or the Service. The expected values are written out, not read from the product. */
export interface Effect {
  /** The other annotations that the key needs. */
  given?: Record<string, string | undefined>;
  read(seen): unknown;
  /** Values to write in turn, the first at creation, each with what `read` must then give. Null removes the key. */
  steps: [string | null, unknown][];
}

export const CERTIFICATES = { shop: 7001, blog: 7002 };
/** Each holds a certificate for its own name. */
export const TLS_SECRETS = ['first.example', 'second.example'];
export const PRIMARY_IPS = { ipv4: 8001, ipv6: 8002 };

const HTTP = { protocol: 'http' };
const HTTPS = { protocol: 'https', 'http-certificates': 'shop' };
/** Services with the same domains would share a certificate, so each row has a domain of its own. */
const managed = (domain) => ({
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': domain,
});
const NOT_GRACEFUL = { 'hcloud-warden/graceful': 'false' };
const HTTP_CHECK = { 'health-check-protocol': 'http' };

const http = (field) => (seen) => seen.listener.http[field];
const check = (field) => (seen) => seen.listener.health_check[field];
const httpCheck = (field) => (seen) => seen.listener.health_check.http[field];
const publishes = (ip) => (seen) => seen.ingress.some((entry) => entry.ip === ip(seen.balancer));
const label = (key) => (seen) => key in seen.balancer.labels;

// biome-ignore format: one key to a row reads as the table that it is
export const EFFECTS: Partial<Record<AnnotationName, Effect>> = {
  name: { read: ({ balancer }) => balancer.name, steps: [['first-name', 'first-name'], ['second-name', 'second-name']] },
  location: { read: ({ balancer }) => balancer.location.name, steps: [['hel1', 'hel1'], ['3', 'hel1']] },
  'network-zone': { given: { location: undefined },
    read: ({ balancer }) => balancer.location.network_zone, steps: [['eu-central', 'eu-central']] },
  type: { read: ({ balancer }) => balancer.load_balancer_type.name,
    steps: [['lb21', 'lb21'], ['lb11', 'lb11'], ['lb31', 'lb31'], [null, 'lb31']] },
  'algorithm-type': { read: ({ balancer }) => balancer.algorithm.type,
    steps: [['least_connections', 'least_connections'], [null, 'round_robin'], ['Least_Connections', 'least_connections']] },
  'ipv4-rdns': { read: ({ balancer }) => balancer.public_net.ipv4.dns_ptr,
    steps: [['a.example', 'a.example'], ['b.example', 'b.example'], [null, 'b.example']] },
  'ipv6-rdns': { read: ({ balancer }) => balancer.public_net.ipv6.dns_ptr,
    steps: [['a.example', 'a.example'], ['b.example', 'b.example'], [null, 'b.example']] },
  'public-net-ipv4': { read: ({ balancer }) => balancer.public_net.ipv4.id, steps: [['8001', 8001], [null, 8001]] },
  'public-net-ipv6': { read: ({ balancer }) => balancer.public_net.ipv6.id, steps: [['8002', 8002], [null, 8002]] },
  'disable-public-network': { read: ({ balancer }) => balancer.public_net.enabled,
    steps: [['true', false], ['false', true], ['true', false], [null, false]] },
  'use-private-ip': { read: ({ targets }) => targets,
    steps: [['true', ['web-1:private', 'web-2:private']], ['false', ['web-1', 'web-2']], [null, ['web-1:private', 'web-2:private']]] },
  'private-ipv4': { read: ({ balancer, targets }) => [balancer.private_net[0].ip, targets.length],
    steps: [['10.0.1.200', ['10.0.1.200', 2]], ['10.0.1.201', ['10.0.1.201', 2]], [null, ['10.0.1.201', 2]]] },
  'private-subnet-ip-range': { read: ({ balancer, targets }) => [balancer.private_net[0].ip.slice(0, 6), targets.length],
    steps: [['10.0.2.0/24', ['10.0.2', 2]], ['10.0.1.0/24', ['10.0.1', 2]], [null, ['10.0.1', 2]]] },
  'node-selector': { read: ({ targets }) => targets,
    steps: [['side=a', ['web-1:private']], ['side notin (a)', ['web-2:private']], [null, ['web-1:private', 'web-2:private']]] },
  targets: { read: ({ targets }) => targets.length, steps: [['endpoints', 0], ['nodes', 2], [null, 2]] },
  'include-excluded-nodes': { read: ({ targets }) => targets.length, steps: [['true', 3], ['false', 2], ['1', 3], [null, 2]] },
  // HCCM deletes a balancer that carries HCCM's label.
  retain: { read: label('hcloud-ccm/service-uid'), steps: [['true', false], [null, true]] },
  protect: { read: ({ balancer }) => balancer.protection.delete, steps: [['true', true], ['false', false], ['true', true], [null, false]] },
  labels: { read: ({ balancer: { labels } }) => [labels.team, labels.env],
    steps: [['team=shop,env=prod', ['shop', 'prod']], ['team=blog', ['blog', undefined]], [null, [undefined, undefined]]] },
  graceful: { read: check('interval'), steps: [['false', 15], ['true', 3], ['false', 15], [null, 3]] },
  'prefer-same-node': { read: ({ distributionWithPod }) => distributionWithPod(), steps: [['true', 'PreferSameNode'], ['false', undefined], ['true', 'PreferSameNode']] },
  // The move itself is in moving.test.ts. Once the other Service is gone, the key changes nothing.
  replaces: { read: ({ balancer }) => balancer.name, steps: [['gone', 'key-replaces'], [null, 'key-replaces']] },
  'share-with': { read: ({ admitsGuest }) => admitsGuest(), steps: [['default', true], ['other', false], ['*', true], [null, false]] },

  hostname: { read: ({ ingress }) => ingress.map(({ hostname }) => hostname),
    steps: [['a.example', ['a.example']], ['b.example', ['b.example']], [null, [undefined, undefined]]] },
  'ipv6-disabled': { read: publishes(({ public_net }) => public_net.ipv6.ip), steps: [['true', false], [null, true]] },
  'disable-private-ingress': { read: publishes(({ private_net }) => private_net[0].ip), steps: [['true', false], ['false', true], [null, false]] },

  protocol: { given: { 'http-certificates': 'shop' }, read: ({ listener }) => listener.protocol,
    steps: [['http', 'http'], ['HTTPS', 'https'], ['http', 'http'], [null, 'tcp']] },
  'uses-proxyprotocol': { read: ({ listener, ingress }) => [listener.proxyprotocol, ingress[0].ipMode],
    steps: [['true', [true, 'Proxy']], [null, [false, 'VIP']]] },
  'http-sticky-sessions': { given: HTTP, read: http('sticky_sessions'), steps: [['true', true], [null, false]] },
  'http-cookie-name': { given: HTTP, read: http('cookie_name'), steps: [['a', 'a'], ['b', 'b'], [null, 'HCLBSTICKY']] },
  'http-cookie-lifetime': { given: HTTP, read: http('cookie_lifetime'), steps: [['1h', 3600], ['1.5m', 90], [null, 300]] },
  'http-timeout-idle': { given: HTTP, read: http('timeout_idle'), steps: [['30s', 30], ['5m', 300], [null, 50]] },
  'http-redirect-http': { given: HTTPS, read: http('redirect_http'), steps: [['true', true], [null, false], ['true', true]] },
  'certificate-type': { given: { ...managed('type.example'), ...HTTPS }, read: ({ certificate }) => certificate.type,
    steps: [['uploaded', 'uploaded'], ['managed', 'managed'], [null, 'uploaded']] },
  'http-certificates': { given: HTTPS, read: http('certificates'), steps: [['shop', [7001]], ['7002,shop', [7002, 7001]], ['blog', [7002]]] },
  'tls-secret': { given: { protocol: 'https' }, read: ({ certificate }) => certificate.domain_names,
    steps: [['first.example', ['first.example']], ['second.example', ['second.example']]] },
  'http-managed-certificate-name': { given: managed('name.example'), read: ({ certificate, uid }) => certificate.name.replace(uid, 'UID'),
    steps: [['one', 'one'], ['two', 'two'], [null, 'ccm-managed-certificate-UID']] },
  'http-managed-certificate-domains': { given: managed('a.example'), read: ({ certificate }) => certificate.domain_names,
    steps: [['a.example', ['a.example']], ['b.example,*.b.example', ['b.example', '*.b.example']]] },
  'http-managed-certificate-acme-staging': { given: managed('staging.example'), read: ({ certificate }) => certificate.labels['HC-Use-Staging-CA'],
    steps: [['true', 'true'], [null, undefined]] },

  'health-check-protocol': { read: ({ listener: { health_check } }) => [health_check.protocol, health_check.http?.tls],
    steps: [['http', ['http', false]], ['https', ['http', true]], [null, ['tcp', undefined]]] },
  'health-check-port': { read: ({ listener: { health_check: { port }, destination_port } }) => port === destination_port ? 'NodePort' : port,
    steps: [['10254', 10254], ['15021', 15021], [null, 'NodePort']] },
  'health-check-interval': { given: NOT_GRACEFUL, read: ({ listener: { health_check } }) => [health_check.interval, health_check.timeout],
    steps: [['3s', [3, 3]], ['1m', [60, 10]], [null, [15, 10]]] },
  'health-check-timeout': { given: NOT_GRACEFUL, read: check('timeout'), steps: [['2s', 2], ['20s', 15], [null, 10]] },
  'health-check-retries': { given: NOT_GRACEFUL, read: check('retries'), steps: [['1', 1], ['5', 5], [null, 3]] },
  'health-check-http-domain': { given: HTTP_CHECK, read: httpCheck('domain'), steps: [['a.example', 'a.example'], ['b.example', 'b.example'], [null, '']] },
  'health-check-http-path': { given: HTTP_CHECK, read: httpCheck('path'), steps: [['/a', '/a'], ['/b', '/b'], [null, '/']] },
  'health-check-http-validate-certificate': { given: HTTP_CHECK, read: httpCheck('tls'), steps: [['true', true], [null, false]] },
  'http-status-codes': { given: HTTP_CHECK, read: httpCheck('status_codes'), steps: [['200', ['200']], ['4??,5*', ['4??', '5*']], [null, ['2??', '3??']]] },
};
