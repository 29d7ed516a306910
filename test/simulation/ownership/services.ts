import fc from 'fast-check';
import { hetznerAnnotations, loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { LOAD_BALANCER_CLASS } from '../../../src/core/api/names.ts';
import { one } from '../script.ts';
import { keyOf } from './service-log.ts';
import { API_SERVICE, anyService, node, SERVICES, type Subject, service } from './subject.ts';

const managedCertificate = (domains: string, staging: string | null = null) => ({
  'hcloud-warden/port.443.protocol': 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': domains,
  'http-managed-certificate-acme-staging': staging,
  'http-certificates': null,
  'hcloud-warden/tls-secret': null,
});

const settings = one(
  ...['one', 'two', 'three', 'terraform'].map((name) => ({ name })),
  ...['true', 'false', null].map((value) => ({ 'use-private-ip': value })),
  ...['pool=a', 'pool=b', 'pool=none', 'pool in (', null].map((value) => ({ 'node-selector': value })),
  ...['lb11', 'lb21', null].map((type) => ({ type })),
  ...['least_connections', null].map((value) => ({ 'algorithm-type': value })),
  ...['true', null].flatMap((value) =>
    ['retain', 'protect', 'include-excluded-nodes'].map((key) => ({ [`hcloud-warden/${key}`]: value })),
  ),
  ...['*', '*', 'default', null].map((value) => ({ 'hcloud-warden/share-with': value })),
  ...['endpoints', null].map((value) => ({ 'hcloud-warden/targets': value })),
  ...['10.0.9.1', '10.0.9.2', null].map((value) => ({ 'private-ipv4': value })),
  ...['true', 'yes', null].map((value) => ({ 'uses-proxyprotocol': value })),
  { 'disable-public-network': 'true', 'use-private-ip': 'true', 'disable-private-ingress': 'false' },
  { 'disable-public-network': null },
  { 'disable-public-network': 'false' },
  { 'ipv4-rdns': 'lb.example.com' },
  { 'health-check-interval': '5s' },
  { protocol: 'http', 'http-sticky-sessions': 'true' },
  { protocol: null },
  { 'hcloud-warden/port.443.protocol': 'https', 'http-certificates': 'uploaded', 'certificate-type': null },
  ...['a.example.com', 'b.example.com'].map((domains) => managedCertificate(domains)),
  ...['true', null].map((value) => ({ 'hcloud-warden/port.443.http-redirect-http': value })),
  { 'hcloud-warden/port.443.protocol': null },
);
const ports = fc.uniqueArray(one(80, 443, 443, 22, 25, 8080, 8443, 6443), { minLength: 1, maxLength: 2 });

const SLICES = (namespace) => `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`;
const WARDEN_CLASS = { loadBalancerClass: LOAD_BALANCER_CLASS };

export const newService = {
  service,
  ports,
  name: one(
    ...Array(4).fill('one'),
    'two',
    'two',
    'terraform',
    'terraform',
    'of-another-cluster',
    'of-hccm',
    'without-consent',
  ),
  shares: one(true, true, false),
  hasClass: one(false, false, true),
  settings: fc.array(settings, { maxLength: 2 }),
};

/** A Service that exists already gives way to one that does not. */
export async function addService({ service, ports, name, shares, hasClass, settings }, { services }) {
  const existing = await services.list();
  const key = [service, ...SERVICES].find((each) => !existing.has(each));
  if (!key) return false;
  const [namespace, serviceName] = key.split('/');
  const all = Object.assign({ name, location: 'fsn1' }, shares && { 'hcloud-warden/share-with': '*' }, ...settings);
  const annotations = Object.fromEntries(Object.entries<string>(all).filter(([, value]) => value !== null));
  const spec = hasClass ? WARDEN_CLASS : {};
  return services.create(loadBalancerService(serviceName, annotations, { namespace, ports, spec }));
}

/** What users do to their Services. */
export const serviceChanges: Subject = {
  changes: {
    addService: { weight: 7, fields: newService, apply: addService },
    addApiService: {
      weight: 1,
      apply(_, { services }) {
        const [namespace, name] = API_SERVICE.split('/');
        const annotations = { name: 'api', location: 'fsn1', 'hcloud-warden/targets': 'control-plane' };
        return services.create(
          loadBalancerService(name, annotations, { namespace, ports: [6443], spec: WARDEN_CLASS }),
        );
      },
    },
    annotate: {
      weight: 14,
      fields: { service: anyService, settings },
      apply: ({ service, settings }, { services }) =>
        services.patch(service, { metadata: { annotations: hetznerAnnotations(settings) } }),
    },
    setPorts: {
      weight: 3,
      fields: { service: anyService, ports },
      apply: ({ service, ports }, { services }) =>
        services.patch(service, { spec: { ports: ports.map((port) => ({ name: `tcp-${port}`, port })) } }),
    },
    /** Hetzner refuses a second certificate for the same domains, be the first from staging or a leftover of HCCM. */
    orderCertificate: {
      weight: 3,
      fields: {
        service: one('default/a', 'default/a', 'default/b'),
        domains: one('a.example.com', 'a.example.com', 'hccm.example.com'),
        staging: one('true', null),
      },
      apply: ({ service, domains, staging }, { services }) =>
        services.patch(service, {
          metadata: { annotations: hetznerAnnotations(managedCertificate(domains, staging)) },
          spec: { ports: [{ name: 'tcp-443', port: 443 }] },
        }),
    },
    deleteService: {
      weight: 4,
      fields: { service: anyService },
      apply: ({ service }, { services }) => services.remove(service),
    },
    /** Deletes a Service during the first writes for it, which two changes seldom do by chance. */
    addAndDeleteService: {
      weight: 2,
      fields: { ...newService, writes: fc.integer({ min: 1, max: 2 }) },
      atRest: true,
      async apply(step, world) {
        let added: object;
        const add = async () => {
          added = await addService({ ...step, name: 'brief' }, world);
        };
        return world.during({ write: step.writes }, () => added && world.services.remove(keyOf(added)), add);
      },
    },
    flipType: {
      weight: 1,
      fields: { service },
      async apply({ service }, { k, services }) {
        const type = (await k.service(service))?.spec.type === 'ClusterIP' ? 'LoadBalancer' : 'ClusterIP';
        return services.patch(service, { spec: { type } });
      },
    },
    setEndpoints: {
      weight: 2,
      fields: { service, nodes: fc.uniqueArray(node, { maxLength: 4 }) },
      async apply({ service, nodes }, { k, readyNodes }) {
        const [namespace, name] = service.split('/');
        const slice = {
          apiVersion: 'discovery.k8s.io/v1',
          kind: 'EndpointSlice',
          metadata: { name, labels: { 'kubernetes.io/service-name': name } },
          addressType: 'IPv4',
          endpoints: nodes.map((nodeName, at) => ({ nodeName, addresses: [`10.244.0.${at + 1}`] })),
        };
        const path = `${SLICES(namespace)}/${name}?fieldManager=model`;
        await k.accepted('PATCH', path, slice, { contentType: 'application/apply-patch+yaml' });
        return readyNodes.set(service, new Set(nodes));
      },
    },
  },
};
