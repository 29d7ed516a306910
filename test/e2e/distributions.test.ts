// Follows the guide of each distribution, in a cluster whose Nodes, Service and balancer have that distribution's shape.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { declareHccm } from '../../dev/sandbox/hccm.ts';
import { hetznerAnnotations } from '../../dev/sandbox/objects.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { denial, EXCLUSION } from './balancer-rig.ts';
import { startDistributionRig } from './distribution-rig.ts';
import { stepsOf } from './guide.ts';

const SERVICES = parse(readFileSync(join(PROJECT_ROOT, 'test/fixtures/recipes/distribution-services.yaml'), 'utf8'));
const CONTROL_PLANE = 'node-role.kubernetes.io/control-plane';
const NO_SCHEDULE = { key: CONTROL_PLANE, effect: 'NoSchedule' };
const NETWORK_FROM_SECRET = ['--set=hcloud.network=', '--set=hcloud.networkKey=network'];
const CILIUM = { conditions: [{ type: 'NetworkUnavailable', status: 'False', reason: 'CiliumIsUp' }] };
const K3S = { nodeInfo: { kubeletVersion: 'v1.34.3+k3s1' } };

const k3sArgs = (...args) => ({ 'k3s.io/node-args': JSON.stringify(args) });
const errorsIn = (problems) => problems.filter((problem) => problem.startsWith('error'));
const privately = (...names) => names.map((name) => `${name}:private`);
const renamed = (service, name, annotations = {}) => ({
  ...service,
  metadata: { ...service.metadata, name, annotations: { ...service.metadata.annotations, ...annotations } },
});
const dryRun = (k, service) =>
  k.cluster.api('POST', `/api/v1/namespaces/${service.metadata.namespace}/services?dryRun=All`, service);

function hccmEnvironment(defaults: Record<string, string>) {
  const variables = Object.entries(defaults).map(([name, value]) => [`HCLOUD_LOAD_BALANCERS_${name}`, value]);
  return { HCLOUD_NETWORK: 'my-network', ...Object.fromEntries(variables) };
}

test('k3s: the bundled traefik moves from ServiceLB to a balancer', async () => {
  const k = await startDistributionRig();
  for (const [name, role] of [['server', { [CONTROL_PLANE]: 'true' }], ['agent']]) {
    // With no --node-ip, k3s reports only the public address.
    await k.addMachine(name, (server) => ({
      providerID: `k3s://${name}`,
      addresses: [server.public_net.ipv4.ip],
      labels: { 'node.kubernetes.io/instance-type': 'k3s', ...role },
      annotations: k3sArgs(name),
      status: K3S,
    }));
  }
  const { body: traefik } = await k.deploy(SERVICES.k3s);
  await k.markAsServed(traefik, k.hetzner.hostOf('server'));
  const [config, chartConfig] = stepsOf('guides/k3s.md', 'yaml').map((block) => parse(block));

  await k.patchNode('server', { metadata: { annotations: k3sArgs('server', '--disable', ...config.disable) } });
  await k.install('--set=manage=all');
  const { annotations } = parse(chartConfig.spec.valuesContent).service;
  expect((await k.annotate('kube-system/traefik', annotations)).warnings).toEqual([]);
  const { stdout } = await k.succeeds(stepsOf('guides/k3s.md')[0]);

  const name = 'k8s-prod-kube-system-traefik';
  expect(stdout).toContain(k.hetzner.balancer(name).public_net.ipv4.ip);
  expect(k.targetsOf(name)).toEqual(privately('agent', 'server'));
  await k.answer(name);
  expect(await k.sleepOf(traefik)).toBe(5);
  expect(errorsIn(await k.problems())).toEqual([]);

  // k3s reinstalls the chart.
  const { public_net } = k.hetzner.balancer(name);
  await k.deleteService('kube-system/traefik');
  await k.accepted('POST', '/api/v1/namespaces/kube-system/services', renamed(SERVICES.k3s, 'traefik', annotations));
  await k.answer(name);
  expect(k.hetzner.balancers()).toMatchObject([{ public_net }]);
});

test("kube-hetzner: Terraform's balancer is taken over with its address and its label selector", async () => {
  const k = await startDistributionRig();
  const labels = { provisioner: 'terraform', engine: 'k3s', cluster: 'prod' };
  const node = (rest) => (server) => ({ providerID: `hcloud://${server.id}`, status: K3S, ...rest });
  const controlPlane = {
    labels: { [CONTROL_PLANE]: 'true', [EXCLUSION]: 'true' },
    annotations: k3sArgs('server', '--disable', 'servicelb', '--disable', 'traefik'),
    taints: [NO_SCHEDULE],
  };
  const agents = ['prod-agent-abc', 'prod-agent-def'];
  for (const name of agents) await k.addMachine(name, node({}), { labels: { ...labels, role: 'agent_node' } });
  await k.addMachine('prod-control-plane-ghi', node(controlPlane), {
    labels: { ...labels, role: 'control_plane_node' },
  });
  const env = hccmEnvironment({ LOCATION: 'fsn1', USE_PRIVATE_IP: 'true', DISABLE_PRIVATE_INGRESS: 'true' });
  await declareHccm(k, { env });
  const { body: traefik } = await k.deploy(SERVICES['kube-hetzner']);
  const selector = 'cluster=prod,engine=k3s,provisioner=terraform,role in (agent_node)';
  const selected = { type: 'label_selector', label_selector: { selector }, use_private_ip: true };
  const targets = [selected, ...k.privateTargets(...agents)];
  const { id, public_net } = await k.runByHccm(traefik, {
    name: 'prod-traefik',
    labels,
    targets,
    listener: { proxyprotocol: true },
  });

  await k.install(...NETWORK_FROM_SECRET);
  await k.answer('prod-traefik');
  const problems = await k.problems();
  expect(errorsIn(problems)).toEqual([]);
  expect(problems).not.toContain('warning hccm-setting-differs');
  const reusing = { 'load-balancer.hetzner.cloud/name': undefined, 'load-balancer.hetzner.cloud/id': `${id}` };
  expect(denial(await dryRun(k, renamed(SERVICES['kube-hetzner'], 'reusing', reusing)))).toContain('read-only');
  expect(k.hetzner.writes()).toEqual([]);

  // What the module makes of the guide's variables.
  const [variables] = stepsOf('guides/kube-hetzner.md', 'hcl');
  const [hccm, chart] = [...variables.matchAll(/<<-EOT\n(.*?)EOT/gs)].map(([, values]) => parse(values));
  const check = [...variables.matchAll(/health_check_(\w+) += "?(\w+)/g)].map(([, key, value]) => [
    `health-check-${key}`,
    value,
  ]);
  await declareHccm(k, {
    env: { ...env, HCLOUD_LOAD_BALANCERS_ENABLED: hccm.env.HCLOUD_LOAD_BALANCERS_ENABLED.value },
  });
  await k.annotate('traefik/traefik', { ...Object.fromEntries(check), ...chart.service.annotations });
  await k.succeeds(stepsOf('guides/kube-hetzner.md')[0]);

  const listener = { proxyprotocol: true, health_check: { interval: 3, timeout: 2, retries: 2 } };
  await eventuallyPasses(() =>
    expect(k.hetzner.balancers()).toMatchObject([{ id, public_net, labels, services: [listener, listener] }]),
  );
  expect(k.hetzner.balancer(id).targets).toContainEqual(expect.objectContaining(selected));
  expect((await k.answer('prod-traefik')).headers['x-proxy-protocol']).toMatch(/^PROXY /);
  expect(await k.sleepOf(traefik)).toBe(5);
  expect(errorsIn(await k.problems())).toEqual([]);

  // A later `terraform apply` keeps only its own labels and HCCM's.
  k.hetzner.edit(id, (stored) => {
    stored.labels = Object.fromEntries(
      Object.entries(stored.labels).filter(([key]) => !key.startsWith('hcloud-warden/')),
    );
  });
  await k.succeeds(
    'helm upgrade hcloud-warden manifests/chart -n kube-system --reuse-values --set resyncPeriod=1s --wait',
  );
  await eventually(() => k.hetzner.balancer(id).labels['hcloud-warden/cluster'] === 'prod');
  await k.deleteService('traefik/traefik');
  expect(k.hetzner.balancer(id)).toMatchObject({ public_net, labels });
  expect(k.hetzner.balancer(id).targets).toContainEqual(expect.objectContaining(selected));
});

test("hetzner-k3s: a Service with no name is admitted, and HCCM's balancer is taken over", async () => {
  const k = await startDistributionRig();
  const node = (rest) => (server) => ({ providerID: `hcloud://${server.id}`, status: K3S, ...rest });
  const master = {
    labels: { [CONTROL_PLANE]: 'true' },
    annotations: k3sArgs('server', '--disable-cloud-controller', '--disable', 'traefik', '--disable', 'servicelb'),
    taints: [{ key: 'CriticalAddonsOnly', value: 'true', effect: 'NoExecute' }],
  };
  const names = ['prod-pool-small-worker1', 'prod-pool-small-worker2', 'prod-master1'];
  for (const name of names) await k.addMachine(name, node(name.includes('master') ? master : {}));
  await declareHccm(k, { env: hccmEnvironment({}) });
  const { body: web } = await k.deploy(SERVICES['hetzner-k3s']);
  const name = `a${web.metadata.uid.replaceAll('-', '')}`.slice(0, 32);
  const { id, public_net } = await k.runByHccm(web, { name, targets: k.privateTargets(...names) });

  await k.install(...NETWORK_FROM_SECRET);
  const tryWith = (annotations) => dryRun(k, renamed(SERVICES['hetzner-k3s'], 'new', hetznerAnnotations(annotations)));
  expect(await tryWith({})).toMatchObject({ status: 201, warnings: [] });
  expect((await tryWith({ algorithm: 'round_robin' })).warnings).toEqual([expect.stringContaining('algorithm-type')]);
  expect(await tryWith({ 'http-redirect-https': 'false' })).toMatchObject({
    status: 201,
    warnings: [expect.stringContaining('http-redirect-https')],
  });

  for (const commands of stepsOf('guides/hetzner-k3s.md')) await k.succeeds(commands);
  expect(k.hetzner.balancers()).toMatchObject([{ id, name, public_net, labels: { 'hcloud-warden/cluster': 'prod' } }]);
  await k.answer(name);
  expect(await k.sleepOf(web)).toBe(5);
  expect(errorsIn(await k.problems())).toEqual([]);
});

test('Talos: control-plane Nodes become targets with either patch, or with the annotation', async () => {
  const k = await startDistributionRig();
  const [current, older] = stepsOf('guides/talos.md', 'yaml').map((block) => parse(block));
  const patches = { 'talos-new': current.labels, 'talos-old': older.machine.nodeLabels };
  for (const name of Object.keys(patches)) {
    await k.addMachine(name, ({ private_net }) => ({
      addresses: [private_net[0].ip],
      labels: { [CONTROL_PLANE]: '', [EXCLUSION]: '' },
      taints: [NO_SCHEDULE],
    }));
  }
  await k.install();
  const stock = { ...SERVICES.k3s, metadata: { name: 'traefik', namespace: 'default' } };
  await k.deploy(renamed(stock, 'labelled', { 'hcloud-warden/include-excluded-nodes': 'true' }));
  await k.answer('k8s-prod-default-labelled');
  await k.deploy(stock);
  await k.notReady('traefik', /exclude/);

  for (const [name, labels] of Object.entries(patches)) {
    const deleted = Object.keys(labels).filter((label) => labels[label].$patch === 'delete');
    await k.patchNode(name, { metadata: { labels: Object.fromEntries(deleted.map((label) => [label, null])) } });
    await eventuallyPasses(() => expect(k.targetsOf('k8s-prod-default-traefik')).toContain(`${name}:private`));
  }
  await k.answer('k8s-prod-default-traefik');
});

test("hcloud-k8s: Terraform's protected balancer is taken over from HCCM's DaemonSet", async () => {
  const k = await startDistributionRig();
  const workers = ['prod-worker-1', 'prod-worker-2'];
  for (const name of workers) await k.addMachine(name, ({ id }) => ({ providerID: `hcloud://${id}`, status: CILIUM }));
  const defaults = {
    LOCATION: 'fsn1',
    HEALTH_CHECK_INTERVAL: '3s',
    HEALTH_CHECK_TIMEOUT: '3s',
    USE_PRIVATE_IP: 'true',
  };
  await declareHccm(k, { kind: 'DaemonSet', env: hccmEnvironment({ ...defaults, ENABLED: 'true' }) });
  const { body: nginx } = await k.deploy(SERVICES['hcloud-k8s']);
  const made = { name: 'prod-ingress', labels: { cluster: 'prod', role: 'ingress' }, protected: true };
  const { id, public_net } = await k.runByHccm(nginx, {
    ...made,
    targets: k.privateTargets(...workers),
    listener: { proxyprotocol: true },
  });
  await k.install(...NETWORK_FROM_SECRET);
  expect(await dryRun(k, renamed(SERVICES.k3s, 'stock'))).toMatchObject({ status: 201, warnings: [] });

  await declareHccm(k, { kind: 'DaemonSet', env: hccmEnvironment({ ...defaults, ENABLED: 'false' }) });
  await k.succeeds('helm upgrade hcloud-warden manifests/chart -n kube-system --reuse-values --set manage=all --wait');
  const { status } = await k.ready('ingress-nginx/ingress-nginx-controller');
  expect(status.loadBalancer.ingress).toEqual([
    { hostname: nginx.metadata.annotations['load-balancer.hetzner.cloud/hostname'] },
  ]);
  expect(k.hetzner.balancers()).toMatchObject([{ id, public_net, labels: made.labels, protection: { delete: true } }]);
  expect((await k.answer('prod-ingress')).headers['x-proxy-protocol']).toMatch(/^PROXY /);
  expect(errorsIn(await k.problems())).toEqual([]);
});

test("Cilium: its Ingress and its Gateway get every Node as a target, and the client's address", async () => {
  const k = await startDistributionRig();
  const workers = ['worker-1', 'worker-2', 'worker-3'];
  for (const name of workers) await k.addMachine(name, ({ id }) => ({ providerID: `hcloud://${id}`, status: CILIUM }));
  await k.install();
  const { annotations } = parse(stepsOf('guides/cilium.md', 'yaml')[0]).ingressController.service;

  for (const stock of [SERVICES['cilium-ingress'], SERVICES['cilium-gateway']]) {
    const { namespace, name } = stock.metadata;
    const { body, warnings } = await k.accepted(
      'POST',
      `/api/v1/namespaces/${namespace}/services`,
      renamed(stock, name, annotations),
    );
    expect(warnings).toEqual([]);
    await k.accepted('POST', `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`, {
      metadata: { name, labels: { 'kubernetes.io/service-name': name } },
      addressType: 'IPv4',
      endpoints: [{ addresses: ['192.192.192.192'], conditions: { ready: true } }],
    });
    for (const node of workers)
      for (const { nodePort } of body.spec.ports) await k.hetzner.serveBackend(node, nodePort);
    const balancer = `k8s-prod-${namespace}-${name}`;
    expect((await k.answer(balancer)).headers['x-proxy-protocol']).toMatch(/^PROXY /);
    await eventuallyPasses(() => expect(k.targetsOf(balancer)).toEqual(privately(...workers)));
  }
  await k.succeeds(stepsOf('guides/cilium.md')[0]);
  expect(await k.problems()).toEqual(['warning node-port-open']);
});

test('the private Service of its guide answers only on the network', async () => {
  const k = await startDistributionRig();
  await k.addMachine('worker', ({ id }) => ({ providerID: `hcloud://${id}` }));
  await k.install();
  const service = parse(stepsOf('guides/private.md', 'yaml')[0]);
  const { warnings } = await k.deploy({ ...service, metadata: { ...service.metadata, namespace: 'default' } });
  expect(warnings).toEqual([expect.stringContaining('node-port-open')]);
  const { stdout } = await k.succeeds(stepsOf('guides/private.md')[0]);
  const { public_net, private_net } = k.hetzner.balancer('k8s-prod-default-db');
  expect([public_net.enabled, stdout]).toEqual([false, expect.stringContaining(` ${private_net[0].ip} `)]);
  await k.answer('k8s-prod-default-db', 5432, { private: true });
});
