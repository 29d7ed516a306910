import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { MANIFESTS, renderChart } from '../../dev/sandbox/chart.ts';
import { type Cluster, startCluster } from '../../dev/sandbox/cluster.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService, nodeFor } from '../../dev/sandbox/objects.ts';
import { freePort } from '../../dev/sandbox/ports.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { installChart, uninstallChart } from '../../dev/sandbox/release.ts';
import { WARDEN_USER } from '../../dev/sandbox/warden.ts';

const SERVICES = '/api/v1/namespaces/default/services';
const NODES = '/api/v1/nodes';
const ADMISSION = '/apis/admissionregistration.k8s.io/v1';
const MUTATING = `${ADMISSION}/mutatingwebhookconfigurations/hcloud-warden`;
const VALIDATING = `${ADMISSION}/validatingwebhookconfigurations/hcloud-warden`;
const IGNORE = 'hcloud-warden/ignore';
const ignored = { [IGNORE]: 'true' };

let cluster: Cluster;
let nobodyListens: string;

const service = (options = {}) => loadBalancerService('new', {}, options);
const node = (options = {}) => nodeFor({ name: 'new' }, options);

/** With nobody listening, a request that matches a webhook that fails closed is refused in that webhook's name. */
async function outcome(method, path, body, options = {}) {
  const { status, body: reply } = await cluster.api(method, `${path}?dryRun=All`, body, options);
  if (status < 300) return 'passes';
  return /^Internal error occurred: failed calling webhook .*connection refused$/.test(reply.message)
    ? 'is reviewed'
    : reply.message;
}

async function create(path, object) {
  expect(await cluster.api('POST', path, object)).toMatchObject({ status: 201 });
}

beforeAll(async () => {
  cluster = await startCluster();
  nobodyListens = `https://127.0.0.1:${await freePort()}`;
  await create('/api/v1/namespaces', { metadata: { name: 'opted-out', labels: ignored } });
  await create(SERVICES, loadBalancerService('live', { name: 'live' }));
  await create(SERVICES, loadBalancerService('bare'));
  await create(SERVICES, loadBalancerService('ignored', {}, { labels: ignored }));
  await create(SERVICES, loadBalancerService('internal', {}, { spec: { type: 'ClusterIP' } }));
  await create(SERVICES, loadBalancerService('deleting'));
  await cluster.api('PATCH', `${SERVICES}/deleting`, { metadata: { finalizers: ['hcloud-warden/cleanup'] } });
  await cluster.api('DELETE', `${SERVICES}/deleting`);
  await create(NODES, node({ name: 'empty' }));
  await create(NODES, node({ name: 'foreign', providerID: 'k3s://foreign' }));
  await create(NODES, node({ name: 'ignored', labels: ignored }));
  await installChart(cluster, nobodyListens);
});
afterAll(() => cluster?.stop());

describe('with every replica down', () => {
  test('a kubelet registers and is given its ID, while a LoadBalancer Service waits', async () => {
    await eventually(async () => expect(await outcome('POST', SERVICES, service())).toBe('is reviewed'));
    const created = await cluster.kubelet('joining').kubectl(['create', '-f', '-'], {
      input: JSON.stringify(node({ name: 'joining' })),
    });
    expect(created).toMatchObject({ code: 0, stdout: 'node/joining created\n' });
    expect(await outcome('PATCH', `${NODES}/joining`, { spec: { providerID: 'k3s://joining' } })).toBe('passes');
  });
});

describe.each([
  ['mutating', '/mutate/services', VALIDATING],
  ['validating', '/validate/services', MUTATING],
])('the %s Service webhook', (_kind, path, other) => {
  // A failed call to one webhook would hide whether the other matches, so the other fails open meanwhile.
  const setPolicy = (value) =>
    cluster.api('PATCH', other, [{ op: 'replace', path: '/webhooks/0/failurePolicy', value }], {
      contentType: 'application/json-patch+json',
    });
  beforeAll(async () => {
    await setPolicy('Ignore');
    await eventuallyPasses(async () => {
      const { body } = await cluster.api('POST', `${SERVICES}?dryRun=All`, service());
      expect(body.message).toContain(nobodyListens + path);
    });
  });
  afterAll(() => setPolicy('Fail'));

  test.each([
    ['a LoadBalancer', 'is reviewed', {}],
    ['one of the managed class', 'is reviewed', { spec: { loadBalancerClass: 'hcloud-warden/load-balancer' } }],
    ['one whose ignore label is false', 'is reviewed', { labels: { [IGNORE]: 'false' } }],
    ['one of another class', 'passes', { spec: { loadBalancerClass: 'example.com/other' } }],
    ['one with the ignore label', 'passes', { labels: ignored }],
    ['one in an ignored namespace', 'passes', { namespace: 'opted-out' }],
    ['a NodePort', 'passes', { spec: { type: 'NodePort' } }],
    ['a Service with no type', 'passes', { spec: { type: undefined } }],
  ])('creating %s %s', async (_what, expected, options) => {
    const object = service(options);
    expect(await outcome('POST', `/api/v1/namespaces/${object.metadata.namespace}/services`, object)).toBe(expected);
  });

  const annotate = (value) => ({ metadata: { annotations: { 'load-balancer.hetzner.cloud/name': value } } });
  test.each([
    ['changing an annotation', 'is reviewed', 'live', annotate('other')],
    ['adding the first annotation', 'is reviewed', 'bare', annotate('other')],
    ['removing the last annotation', 'is reviewed', 'live', annotate(null)],
    ['changing the ports', 'is reviewed', 'live', { spec: { ports: [{ port: 81 }] } }],
    ['becoming a LoadBalancer', 'is reviewed', 'internal', { spec: { type: 'LoadBalancer' } }],
    ['removing the ignore label', 'is reviewed', 'ignored', { metadata: { labels: null } }],
    ['adding the ignore label', 'passes', 'live', { metadata: { labels: ignored, ...annotate('other').metadata } }],
    ['ceasing to be a LoadBalancer', 'passes', 'live', { spec: { type: 'ClusterIP' } }],
    ['adding a label', 'passes', 'live', { metadata: { labels: { team: 'edge' } } }],
    ['adding a finalizer', 'passes', 'bare', { metadata: { finalizers: ['example.com/hold'] } }],
    ['writing the status', 'passes', 'live/status', { status: { loadBalancer: { ingress: [{ ip: '127.0.0.9' }] } } }],
    ['changing an ignored Service', 'passes', 'ignored', annotate('other')],
    ['changing a ClusterIP', 'passes', 'internal', annotate('other')],
    ['changing a Service that is being deleted', 'passes', 'deleting', annotate('other')],
  ])('%s %s', async (_what, expected, name, patch) => {
    expect(await outcome('PATCH', `${SERVICES}/${name}`, patch)).toBe(expected);
  });

  test('a deletion passes', async () => {
    expect(await outcome('DELETE', `${SERVICES}/live`, undefined)).toBe('passes');
  });

  test("hcloud-warden's own write passes", async () => {
    expect(await outcome('PATCH', `${SERVICES}/live`, annotate('other'), { as: WARDEN_USER })).toBe('passes');
  });
});

describe('the Node webhook, upgraded to fail closed so that a match shows', () => {
  beforeAll(async () => {
    await cluster.api(
      'PATCH',
      MUTATING,
      { webhooks: [{ name: 'nodes.hcloud-warden.io', clientConfig: { caBundle: btoa(cluster.ca) } }] },
      { contentType: 'application/strategic-merge-patch+json' },
    );
    await installChart(cluster, nobodyListens, { webhook: { nodes: { failurePolicy: 'Fail' } } });
    await eventually(async () => expect(await outcome('POST', NODES, node())).toBe('is reviewed'));
  });

  test('the upgrade kept the injected caBundle', async () => {
    expect((await cluster.api('GET', MUTATING)).body.webhooks[1].clientConfig.caBundle).toBe(btoa(cluster.ca));
  });

  test.each([
    ['', 'is reviewed'],
    ['rke2://new', 'is reviewed'],
    ['42', 'is reviewed'],
    ['hcloud://new', 'is reviewed'],
    ['hcloud://42', 'passes'],
    ['hcloud://bm-42', 'passes'],
    ['hrobot://42', 'passes'],
  ])('creating a Node with the ID "%s" %s', async (providerID, expected) => {
    expect(await outcome('POST', NODES, node({ providerID }))).toBe(expected);
  });

  test('creating a Node with the ignore label passes', async () => {
    expect(await outcome('POST', NODES, node({ labels: ignored }))).toBe('passes');
  });

  test.each([
    ['setting a foreign ID', 'is reviewed', 'empty', { spec: { providerID: 'k3s://empty' } }],
    ['setting a Hetzner ID', 'passes', 'empty', { spec: { providerID: 'hcloud://42' } }],
    ['setting a foreign ID on an ignored Node', 'passes', 'ignored', { spec: { providerID: 'k3s://ignored' } }],
    ['cordoning a Node with no ID', 'passes', 'empty', { spec: { unschedulable: true } }],
    ['cordoning a Node with a foreign ID', 'passes', 'foreign', { spec: { unschedulable: true } }],
    ['a heartbeat', 'passes', 'empty/status', { status: { conditions: [{ type: 'Ready', status: 'True' }] } }],
  ])('%s %s', async (_what, expected, name, patch) => {
    expect(await outcome('PATCH', `${NODES}/${name}`, patch)).toBe(expected);
  });
});

describe("the chart's ServiceAccount", () => {
  const HOME = '/api/v1/namespaces/kube-system';
  const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases';
  let token: string;
  const statusOf = async (method, path, body = undefined, contentType = undefined) =>
    (await cluster.api(method, path, body, { token, contentType })).status;
  beforeAll(async () => {
    token = await cluster.tokenFor('kube-system', 'hcloud-warden');
  });

  test.each([
    ['Secret', 'v1', `${HOME}/secrets`, 'hcloud-warden-tls'],
    ['ConfigMap', 'v1', `${HOME}/configmaps`, 'hcloud-warden-adoptions'],
    ['ConfigMap', 'v1', `${HOME}/configmaps`, 'hcloud-warden-balancers'],
    ['Lease', 'coordination.k8s.io/v1', LEASES, 'hcloud-warden'],
  ])('creates and lists its own %s, and no other', async (kind, apiVersion, path, own) => {
    const apply = (name) =>
      statusOf(
        'PATCH',
        `${path}/${name}?fieldManager=test`,
        { apiVersion, kind, metadata: { name } },
        'application/apply-patch+yaml',
      );
    expect(await apply(own)).toBe(201);
    expect(await statusOf('GET', `${path}?fieldSelector=metadata.name=${own}`)).toBe(200);
    expect(await apply('other')).toBe(403);
    expect(await statusOf('POST', path, { metadata: { name: 'other' } })).toBe(403);
    expect(await statusOf('GET', path)).toBe(403);
  });

  test.each([
    ['GET', '/api/v1/services', 200],
    ['GET', NODES, 200],
    ['GET', '/api/v1/namespaces', 200],
    ['GET', '/apis/discovery.k8s.io/v1/endpointslices', 200],
    ['GET', '/apis/apps/v1/namespaces/kube-system/daemonsets', 200],
    ['PATCH', `${SERVICES}/live/status`, 200],
    ['PATCH', `${NODES}/empty`, 200],
    ['PATCH', MUTATING, 200],
    ['PATCH', VALIDATING, 200],
    ['GET', `${HOME}/secrets/hcloud`, 403],
    ['GET', '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/absent', 404],
    ['GET', '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases', 403],
    ['GET', '/api/v1/pods', 403],
    ['GET', '/apis/apps/v1/deployments', 200],
    ['PATCH', '/apis/apps/v1/namespaces/kube-system/deployments/hcloud-warden', 403],
    ['PATCH', `${ADMISSION}/mutatingwebhookconfigurations/other`, 403],
    ['DELETE', `${NODES}/empty`, 403],
    ['DELETE', `${SERVICES}/live`, 403],
  ])('%s %s gets %i', async (method, path, status) => {
    expect(await statusOf(method, path, method === 'PATCH' ? {} : undefined)).toBe(status);
  });

  test('works through a kubeconfig, and its writes are on record', async () => {
    const before = cluster.writesBy(WARDEN_USER).length;
    const kubeconfig = await cluster.kubeconfigFor('kube-system', 'hcloud-warden');
    outputOf(await cluster.kubectl(['label', 'service', 'live', 'seen=yes'], { kubeconfig }));
    await eventually(() =>
      expect(cluster.writesBy(WARDEN_USER).slice(before)).toMatchObject([
        { verb: 'patch', resource: 'services', name: 'live', status: 200 },
      ]),
    );
  });
});

describe('the objects', () => {
  test('meet the restricted Pod Security Standard', async () => {
    await create('/api/v1/namespaces', {
      metadata: { name: 'strict', labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } },
    });
    const { spec } = (await renderChart()).find(({ kind }) => kind === 'Deployment').spec.template;
    expect(await outcome('POST', '/api/v1/namespaces/strict/pods', { metadata: { name: 'warden' }, spec })).toBe(
      'passes',
    );
  });

  test('are valid with the options on', async () => {
    const values = {
      hostNetwork: true,
      robot: { enabled: true },
      hcloud: { networkKey: 'network' },
      networkPolicy: { enabled: true, webhookFrom: [{ ipBlock: { cidr: '10.0.0.0/16' } }] },
      webhook: { services: { namespaceSelector: { matchLabels: { team: 'edge' } } } },
    };
    expect(await installChart(cluster, nobodyListens, values)).toContain('STATUS: deployed');
    await eventually(async () => expect(await outcome('POST', SERVICES, service())).toBe('passes'));
  });

  test('all go at uninstall, and the plain manifests take their place', async () => {
    await uninstallChart(cluster);
    expect(outputOf(await cluster.kubectl(['get', '-k', MANIFESTS, '--ignore-not-found', '-o', 'name']))).toBe('');
    expect(await cluster.kubectl(['apply', '-k', MANIFESTS])).toMatchObject({ code: 0, stderr: '' });
    expect(await cluster.kubectl(['diff', '-k', MANIFESTS])).toMatchObject({ code: 0, stdout: '' });
  });
});
