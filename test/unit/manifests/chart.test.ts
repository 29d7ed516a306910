import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { MANIFESTS, renderChart, renderPlainManifests } from '../../../dev/sandbox/chart.ts';
import { CHART, PROJECT_ROOT } from '../../../dev/sandbox/product.ts';
import { findTool } from '../../../dev/sandbox/tools.ts';
import { readServeSettings } from '../../../src/cli/config/serve.ts';
import { Metrics } from '../../../src/cli/serve/metrics.ts';
import { DEFAULT_VARIABLES } from '../../../src/core/annotations/table.ts';

const read = (...path) => readFileSync(join(...path), 'utf8');
const ofKind = (objects, kind) => objects.filter((object) => object.kind === kind);
const containerOf = (objects) => ofKind(objects, 'Deployment')[0].spec.template.spec.containers[0];
const environmentOf = (objects) =>
  Object.fromEntries(
    containerOf(objects).env.map(({ name, value, valueFrom }) => [name, value ?? valueFrom.secretKeyRef]),
  );

beforeAll(async () => void (await findTool('helm')));

test('the plain manifests are current (npm run generate:manifests)', async () => {
  for (const [name, content] of await renderPlainManifests()) expect(read(MANIFESTS, name)).toBe(content);
});

test("the chart has the package's version", () => {
  const { version } = JSON.parse(read(PROJECT_ROOT, 'package.json'));
  expect(parse(read(CHART, 'Chart.yaml'))).toMatchObject({ version, appVersion: version });
});

test('by default there is no caBundle, no Secret and no network', async () => {
  const objects = await renderChart();
  expect(JSON.stringify(objects)).not.toContain('caBundle');
  expect(ofKind(objects, 'Secret')).toEqual([]);
  expect(Object.keys(environmentOf(objects)).filter((name) => !name.startsWith('WARDEN_'))).toEqual([
    'HCLOUD_TOKEN_FILE',
  ]);
});

test('settings become literal variables, false and large numbers included', async () => {
  const objects = await renderChart({
    manage: 'class',
    nameTemplate: '{cluster}-{namespace}-{name}',
    balancerLabels: { 'example.com/team': 'shop', env: '' },
    hcloud: { network: 12345678 },
    loadBalancers: { location: 'nbg1', usePrivateIp: false, healthCheckRetries: 2, type: '' },
    extraEnv: [{ name: 'NODE_OPTIONS', value: '--max-old-space-size=128' }],
  });
  expect(environmentOf(objects)).toMatchObject({
    WARDEN_MANAGE: 'class',
    WARDEN_BALANCER_LABELS: 'env=,example.com/team=shop',
    WARDEN_NAME_TEMPLATE: '{cluster}-{namespace}-{name}',
    HCLOUD_NETWORK: '12345678',
    HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1',
    HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'false',
    HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES: '2',
    NODE_OPTIONS: '--max-old-space-size=128',
  });
  expect(environmentOf(objects)).not.toHaveProperty('HCLOUD_LOAD_BALANCERS_TYPE');
});

test('a proxy comes from a value or from the Secret', async () => {
  const literal = environmentOf(await renderChart({ proxy: { url: 'http://proxy:3128', noProxy: 'your-server.de' } }));
  const { hetzner } = readServeSettings({}, { ...literal, ROBOT_ENABLED: 'true' });
  expect([hetzner.proxy.host, hetzner.robot.proxy]).toEqual(['proxy:3128', undefined]);
  const { HTTPS_PROXY } = environmentOf(await renderChart({ proxy: { urlKey: 'proxy' } }));
  expect(HTTPS_PROXY).toEqual({ name: 'hcloud', key: 'proxy', optional: false });
  await expect(renderChart({ proxy: { url: 'http://proxy', urlKey: 'proxy' } })).rejects.toThrow('not both');
});

test('the product reads every setting that the chart can write', async () => {
  const loadBalancers = {
    location: 'nbg1',
    type: 'lb21',
    algorithmType: 'least_connections',
    disableIpv6: true,
    disablePublicNetwork: false,
    disablePrivateIngress: true,
    usePrivateIp: true,
    privateSubnetIpRange: '10.0.1.0/24',
    usesProxyprotocol: true,
    healthCheckInterval: '5s',
    healthCheckTimeout: '3s',
    healthCheckRetries: 2,
  };
  const policy = {
    enforcement: 'warn',
    manage: 'all',
    clusterName: 'prod',
    nameTemplate: '{name}',
    writeProviderIds: false,
  };
  const values = {
    ...policy,
    loadBalancers,
    host: '127.0.0.1',
    resyncPeriod: '5m',
    logLevel: 'debug',
    webhook: { port: 10250 },
    metrics: { port: 9090 },
  };
  const environment = environmentOf(await renderChart(values, { namespace: 'edge' }));
  const settings = readServeSettings({}, environment);
  expect(settings).toMatchObject({
    host: '127.0.0.1',
    port: 10250,
    metricsPort: 9090,
    resyncMs: 300_000,
    logLevel: 'debug',
    policy: { ...policy, namespace: 'edge' },
  });
  const zoned = environmentOf(await renderChart({ loadBalancers: { networkZone: 'eu-central' } }));
  expect(DEFAULT_VARIABLES.filter(({ variable }) => !(variable in environment || variable in zoned))).toEqual([]);
});

test("the network and Robot's credentials come from the Secret when asked for", async () => {
  expect(
    environmentOf(await renderChart({ hcloud: { networkKey: 'network' }, robot: { enabled: true } })),
  ).toMatchObject({
    HCLOUD_NETWORK: { name: 'hcloud', key: 'network' },
    ROBOT_ENABLED: 'true',
    ROBOT_USER: { name: 'hcloud', key: 'robot-user' },
    ROBOT_PASSWORD: { name: 'hcloud', key: 'robot-password' },
  });
});

test('with cert-manager the pods serve files, and cannot touch Secrets or change the webhooks', async () => {
  const objects = await renderChart({ certManager: { enabled: true }, webhook: { url: 'https://127.0.0.1:9443' } });
  expect(containerOf(objects).args.join(' ')).toMatch(/^serve --tls-cert-file=\S+ --tls-key-file=\S+$/);
  const rules = objects.flatMap((object) => object.rules ?? []);
  expect(rules.flatMap((rule) => rule.resources)).not.toContain('secrets');
  expect(rules.find((rule) => rule.apiGroups[0] === 'admissionregistration.k8s.io').verbs).toEqual([
    'get',
    'list',
    'watch',
  ]);
  expect(ofKind(objects, 'Certificate').find(({ metadata }) => metadata.name === 'hcloud-warden').spec).toMatchObject({
    secretName: 'hcloud-warden-tls',
    dnsNames: ['hcloud-warden.kube-system.svc'],
    ipAddresses: ['127.0.0.1'],
  });
  for (const { metadata } of objects.filter((object) => object.webhooks)) {
    expect(metadata.annotations).toEqual({ 'cert-manager.io/inject-ca-from': 'kube-system/hcloud-warden' });
  }
});

test("the admin's own issuer replaces the private CA", async () => {
  const issuerRef = { kind: 'ClusterIssuer', name: 'internal' };
  const objects = await renderChart({ certManager: { enabled: true, issuerRef } });
  expect(objects.filter(({ apiVersion }) => apiVersion === 'cert-manager.io/v1')).toMatchObject([
    { spec: { issuerRef } },
  ]);
});

test('in another namespace it still sees every workload, and exempts the right ServiceAccount', async () => {
  const objects = await renderChart({}, { namespace: 'edge' });
  const roles = ofKind(objects, 'Role').map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
  expect(roles).toEqual(['edge/hcloud-warden']);
  const workloads = { apiGroups: ['apps'], resources: ['deployments', 'daemonsets'], verbs: ['list', 'watch'] };
  expect(ofKind(objects, 'ClusterRole')[0].rules).toContainEqual(workloads);
  expect(JSON.stringify(ofKind(objects, 'ValidatingWebhookConfiguration'))).toContain(
    'system:serviceaccount:edge:hcloud-warden',
  );
});

test.each([
  [true, ['services', 'nodes']],
  [null, ['services', 'nodes']],
  [false, ['services']],
])('with writeProviderIds %j the mutating webhooks are those of %j', async (writeProviderIds, kinds) => {
  const [{ webhooks }] = ofKind(await renderChart({ writeProviderIds }), 'MutatingWebhookConfiguration');
  expect(webhooks.map(({ name }) => name)).toEqual([...kinds, 'pods'].map((kind) => `${kind}.hcloud-warden.io`));
});

test("the admin's namespace selector adds to the ignore label", async () => {
  const own = { key: 'team', operator: 'Exists' };
  const objects = await renderChart({ webhook: { services: { namespaceSelector: { matchExpressions: [own] } } } });
  for (const { webhooks } of objects.filter((object) => object.webhooks)) {
    expect(webhooks[0].namespaceSelector.matchExpressions).toEqual([
      { key: 'hcloud-warden/ignore', operator: 'NotIn', values: ['true'] },
      own,
    ]);
  }
});

test('the alerts and the dashboard use only metrics that the product declares', async () => {
  const enabled = { enabled: true, labels: { release: 'prometheus' } };
  const objects = await renderChart({
    metrics: { serviceMonitor: enabled, prometheusRule: enabled, grafanaDashboard: enabled },
  });
  expect(ofKind(objects, 'ServiceMonitor')).toMatchObject([
    { metadata: { labels: enabled.labels }, spec: { endpoints: [{ honorLabels: true }] } },
  ]);
  const { rules } = ofKind(objects, 'PrometheusRule')[0].spec.groups[0];
  const { data } = ofKind(objects, 'ConfigMap').find(({ metadata }) => metadata.labels.grafana_dashboard === '1');
  const { panels } = JSON.parse(data['hcloud-warden.json']);

  const metrics = new Metrics();
  metrics.trackRateLimit(() => 0);
  metrics.trackPolicyFile(() => false);
  const declared = metrics.registry.getMetricsAsArray().map(({ name }) => name);
  for (const { expr } of [...rules, ...panels.flatMap(({ targets }) => targets)]) {
    const used = expr.match(/hcloud_warden_\w+/g).map((name) => name.replace(/_bucket$/, ''));
    expect(declared).toEqual(expect.arrayContaining(used));
  }
});

test.each([
  [{ enforcment: 'warn' }, 'enforcment'],
  [{ manage: 'some' }, 'manage'],
  [{ balancerLabels: { 'hcloud-ccm/service-uid': 'x' } }, 'hcloud-ccm/service-uid'],
  [{ balancerLabels: { team: 'a,b=c' } }, 'balancerLabels'],
  [{ nameTemplate: '{service}' }, 'nameTemplate'],
  [{ resyncPeriod: '60' }, 'resyncPeriod'],
  [{ webhook: { url: 'http://127.0.0.1:9443' } }, 'url'],
  [{ webhook: { port: 8080 } }, 'webhook.port and metrics.port must differ'],
  [{ hcloud: { network: 'k8s', networkKey: 'network' } }, 'hcloud.network or hcloud.networkKey'],
  [{ loadBalancers: { location: 'nbg1', networkZone: 'eu-central' } }, 'loadBalancers.location or'],
])('%j is refused by name', async (values, complaint) => {
  await expect(renderChart(values)).rejects.toThrow(complaint);
});

test("it needs Kubernetes 1.30, and takes a distribution's suffix", async () => {
  await expect(renderChart({}, { kubeVersion: '1.29.9' })).rejects.toThrow('kubeVersion');
  await expect(renderChart({}, { kubeVersion: '1.30.2-eks-1552ad0' })).resolves.not.toEqual([]);
});
