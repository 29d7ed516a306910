import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { certificateFault } from '../../src/commands/doctor/webhooks.ts';
import { FINALIZER, LOAD_BALANCER_CLASS, READY_CONDITION, UNINITIALIZED_TAINT } from '../../src/core/api/names.ts';
import {
  actingAs,
  add,
  addHccm,
  addHccmService,
  addPods,
  addSecret,
  addWebhook,
  addWorkload,
  doctor,
  k,
  paste,
  sandbox,
  text,
  useSandbox,
} from './doctor-rig.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const NO_TOKEN = { HCLOUD_TOKEN: undefined, HCLOUD_NETWORK: undefined };

useSandbox();

describe('before an install', () => {
  test('names empty provider IDs, and its commands set them', async () => {
    await addHccm();
    const servers = ['cp-1', 'worker-1', 'worker-2'].map((name) => sandbox.hetzner.addServer({ name, network: 'k8s' }));
    for (const server of servers) {
      await k.addNode(server, {
        addresses: [server.public_net.ipv4.ip],
        labels: server.name === 'cp-1' ? { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } : {},
        annotations: { 'csi.volume.kubernetes.io/nodeid': `{"csi.hetzner.cloud":"${server.id}"}` },
      });
    }
    await addHccmService('ingress', { name: 'ingress-nbg1', location: 'nbg1', 'use-private-ip': 'true' });

    const report = await doctor({ HCLOUD_TOKEN: sandbox.hetzner.readOnlyToken });
    expect(report).toMatchObject({ code: 1, install: 'absent', unseen: [] });
    expect(report.codes).toEqual(['provider-id-empty']);
    expect(report.problems[0].effects).toMatchObject([
      { code: 'hccm-skips-nodes', objects: ['Service/default/ingress'] },
      { code: 'balancer-empty', objects: ['Service/default/ingress'] },
    ]);
    expect(report.nodes.map(({ server }) => server.id)).toEqual(servers.map(({ id }) => id));
    expect(report.services[0].nodes.map(({ reason }) => reason.split(' ')[0])).toEqual([
      'labelled',
      'skipped',
      'skipped',
    ]);
    expect(await text({}, ['--verbose'])).toMatch(/Assumed:\n +--enforcement=deny --manage=auto/);

    await paste(report.problem('provider-id-empty').commands);
    expect((await doctor()).nodes.map(({ providerId }) => providerId)).toEqual(
      servers.map(({ id }) => `hcloud://${id}`),
    );
  });

  test('names the foreign IDs that HCCM skips, and only warns of them under the hand-over', async () => {
    await addHccm();
    await k.addWorker({ name: 'worker-1', network: 'k8s' }, { providerID: 'rke2://worker-1' });
    await k.addWorker({ name: 'worker-2', network: 'k8s' }, { providerID: 'k3s://worker-2' });
    await addHccmService('web', { name: 'web', location: 'fsn1' });
    expect((await doctor()).problem('provider-id-skipped')).toMatchObject({
      severity: 'error',
      objects: ['Node/worker-1', 'Node/worker-2'],
      commands: ['hcloud-warden plan --manage all'],
    });
    const handOver = await doctor({}, ['--manage', 'all']);
    expect(handOver.problem('provider-id-foreign').severity).toBe('warning');
    await paste(handOver.problem('hccm-still-on').commands);
    expect((await doctor()).hccm).toEqual({ workload: 'kube-system/hccm', runsBalancers: false });
  });

  test("does not advise following a default of HCCM's beside the advice to switch it off", async () => {
    await addHccm([
      { name: 'HCLOUD_NETWORK', value: 'k8s' },
      { name: 'HCLOUD_LOAD_BALANCERS_LOCATION', value: 'hel1' },
    ]);
    const env = { HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1' };
    expect((await doctor(env)).codes).toEqual(['hccm-setting-differs']);
    expect((await doctor(env, ['--manage', 'all'])).codes).toEqual(['hccm-still-on']);
  });

  test('gives the name line for an id annotation, and tolerates the ID of its own balancer', async () => {
    await addHccm();
    sandbox.hetzner.addBalancer({ id: 5550001, name: 'gateway-prod', location: 'nbg1' });
    const { balancer } = await addHccmService('gateway', { id: '5550001', location: 'nbg1' });
    const found = (await doctor()).problem('read-only-annotation');
    expect(found).toMatchObject({ severity: 'error', message: expect.stringContaining('a second paid balancer') });
    expect(await text()).toContain(`${KEY}name: "gateway-prod"`);

    await k.annotate('gateway', { id: `${balancer.id}` });
    expect((await doctor()).problem('read-only-annotation').severity).toBe('warning');
  });

  test('explains a taint that stays because the names differ', async () => {
    await addHccm();
    const server = sandbox.hetzner.addServer({ name: 'node01.example.com' });
    sandbox.hetzner.addBalancer({ name: 'edge.example.com', location: 'nbg1', targets: [server.id] });
    await k.addNode(server, {
      name: 'node01',
      addresses: [],
      taints: [{ key: UNINITIALIZED_TAINT, effect: 'NoSchedule' }],
    });
    await k.addService('edge', { name: 'edge.example.com', 'health-check-port': '10254' });
    const report = await doctor();
    expect(report.problem('node-stuck')).toMatchObject({
      message: expect.stringContaining('instance not found'),
      commands: [`kubectl patch node node01 -p '{"spec":{"providerID":"hcloud://${server.id}"}}'`],
    });
    expect(report.codes).toContain('hccm-imports-balancer');
    expect(report.codes).not.toContain('missing-location');
    expect(await text({}, ['--verbose'])).toContain(`node01.example.com (${server.id})`);
  });

  test("finds a selector's label on the server, and its command puts it on the Node", async () => {
    await k.addWorker({ name: 'edge-1', network: 'k8s', labels: { role: 'edge', team: 'web' } });
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    await k.addService('web', { name: 'web', location: 'fsn1', 'node-selector': 'role=edge' });
    const { commands } = (await doctor()).problem('selector-on-server');
    expect(commands).toEqual(['kubectl label node edge-1 role=edge']);
    await paste(commands);
    expect((await doctor()).codes).toEqual(['no-controller']);
  });

  test('reports lost servers, failing targets, other controllers, leftovers and differing settings', async () => {
    const { hetzner } = sandbox;
    await addSecret({ network: 'other' });
    await addHccm([{ name: 'HCLOUD_NETWORK', valueFrom: { secretKeyRef: { name: 'hcloud', key: 'network' } } }]);
    await addWorkload('daemonsets', 'svclb-web', { image: 'rancher/klipper-lb:v0.4.9' });
    const workers = [await k.addWorker({ name: 'worker-1' }), await k.addWorker({ name: 'worker-2' })];
    await k.addNode({ name: 'lost' }, { providerID: 'hcloud://999' });
    await k.addNode({ name: 'stranger' });
    await k.addNode({ name: 'edge' }, { labels: { 'hcloud-warden/ignore': 'true' } });
    const { service } = await addHccmService('web', { name: 'web' }, { targets: workers.map(({ id }) => id) });
    onTestFinished(await hetzner.serveBackend('worker-1', service.spec.ports[0].nodePort));
    const left = hetzner.addBalancer({ name: 'left', labels: { 'hcloud-ccm/service-uid': 'gone' } });
    hetzner.addBalancer({ name: 'theirs', labels: { 'hcloud-warden/cluster': 'staging' } });
    hetzner.addBalancer({ name: 'by-hand' });
    const health = () => hetzner.balancer('web').targets.map((target) => target.health_status[0].status);
    await eventually(() => expect(health()).toEqual(['healthy', 'unhealthy']));
    hetzner.setRateLimit({ remaining: 300 });
    onTestFinished(() => hetzner.setRateLimit({ remaining: 3600 }));

    const report = await doctor();
    expect(Object.fromEntries(report.problems.map(({ code, objects }) => [code, objects]))).toEqual({
      'server-gone': ['Node/lost'],
      'node-unidentified': ['Node/stranger'],
      'budget-low': [],
      'hccm-setting-differs': [],
      'hccm-skips-nodes': ['Service/default/web'],
      'targets-unhealthy': ['Service/default/web'],
      'other-controller': [],
      'balancer-unclaimed': [`Balancer/${left.id}`],
    });
    expect(report.services[0].unhealthy).toMatchObject([{ target: 'worker-2', port: 80 }]);
    expect(report.unclaimedBalancers.map(({ name }) => name)).toEqual(['left', 'theirs']);
    expect(await text()).toContain('"other" for HCCM and "k8s" for hcloud-warden');
  });

  test('names what is still waiting for HCCM, a port that is down, and a wrong network', async () => {
    await addHccm();
    const taints = [{ key: UNINITIALIZED_TAINT, effect: 'NoSchedule' }];
    const server = await k.addWorker({ name: 'worker-1', network: 'k8s' }, { taints });
    await k.addService('new', { name: 'new', location: 'fsn1' });
    await addHccmService('web', { name: 'web', location: 'fsn1' }, { targets: [server.id] });
    await eventually(() =>
      expect(sandbox.hetzner.balancer('web').targets[0].health_status[0].status).toBe('unhealthy'),
    );

    const report = await doctor({ HCLOUD_NETWORK: 'missing' });
    const logs = 'kubectl -n kube-system logs deployment/hccm';
    expect(report.problem('node-uninitialized')).toMatchObject({ objects: ['Node/worker-1'], commands: [logs] });
    expect(report.problem('no-address-yet')).toMatchObject({
      objects: ['Service/default/new'],
      commands: ['kubectl -n default describe service/new', logs],
    });
    expect(report.problem('port-down')).toMatchObject({ severity: 'error', objects: ['Service/default/web'] });
    expect(report.problem('network-not-found').message).toContain('"missing"');
  });

  test("names another controller's Service, and what an install left behind", async () => {
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    await addHccmService('theirs', { name: 'theirs', location: 'fsn1' });
    await k.addService('ours', { name: 'ours', location: 'fsn1' });
    await k.patchService('ours', { metadata: { finalizers: [FINALIZER] } });
    const conditions = [
      { type: READY_CONDITION, status: 'False', reason: 'HetznerRefused', message: 'Over the limit.' },
    ];
    await k.accepted('PATCH', '/api/v1/namespaces/default/services/ours/status', {
      status: { conditions: conditions.map((one) => ({ ...one, lastTransitionTime: '2026-01-01T00:00:00Z' })) },
    });
    await addWebhook('validatingwebhookconfigurations');

    const report = await doctor();
    await k.patchService('ours', { metadata: { finalizers: null } });
    expect(report.problem('service-skipped').objects).toEqual(['Service/default/theirs']);
    expect(report.problem('not-ready').message).toBe('Over the limit.');
    expect(report.problem('finalizer-left')).toMatchObject({
      objects: ['Service/default/ours'],
      commands: ['hcloud-warden release'],
    });
    await paste(report.problem('webhook-down').commands);
    expect((await doctor()).webhooks).toEqual({ registered: false });
  });

  test('takes the token and the network from the hcloud Secret', async () => {
    await addSecret({ token: `${sandbox.hetzner.token}\n`, network: 'k8s' });
    const report = await doctor(NO_TOKEN);
    expect(report).toMatchObject({ code: 0, unseen: [], network: { name: 'k8s' } });
    expect(report.settings).toContainEqual({ name: 'HCLOUD_TOKEN', source: 'Secret kube-system/hcloud' });
  });

  test('neither doctor nor plan sends a write, though both may', async () => {
    await k.addNode(sandbox.hetzner.addServer({ name: 'worker-1', network: 'k8s' }));
    await k.addService('web', { name: 'web', location: 'fsn1' });
    const env = await actingAs('unrestricted', [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }]);
    expect((await doctor(env)).code).toBe(1);
    expect(await sandbox.cli(['plan'], { env })).toMatchObject({ code: 0, stdout: expect.stringContaining('create') });
    const requests = () => sandbox.cluster.requestsBy('system:serviceaccount:default:unrestricted');
    await eventually(() => expect(requests().filter(({ resource }) => resource === 'services')).toHaveLength(2));
    expect(new Set(requests().map(({ verb }) => verb))).toEqual(new Set(['get', 'list']));
    expect(new Set(sandbox.hetzner.requests.map(({ method }) => method))).toEqual(new Set(['GET']));
  });
});

describe('on a partial view', () => {
  test('without a token it reports what the cluster shows, and plan refuses', async () => {
    await k.addNode({ name: 'worker-1' });
    await k.addNode({ name: 'worker-2' }, { providerID: 'hcloud://999' });
    await k.addService('web', { name: 'web' });
    const report = await doctor(NO_TOKEN);
    expect(report.codes).toEqual(['no-controller', 'provider-id-empty']);
    expect(report.unseen).toMatchObject([{ what: 'the Hetzner project' }]);
    expect(report.services[0]).not.toHaveProperty('balancer');
    expect(await text(NO_TOKEN)).toContain('in what could be seen');
    expect(await sandbox.cli(['plan'], { env: NO_TOKEN })).toEqual({
      code: 2,
      stdout: '',
      stderr: expect.stringMatching(
        /^hcloud-warden: Cannot plan without seeing the Hetzner project.*HCLOUD_TOKEN.*\n$/,
      ),
    });
  });

  test('without the Services no balancer is called unclaimed, and plan refuses', async () => {
    await k.addWorker({ name: 'worker-1' });
    await addHccmService('web', { name: 'web' });
    const env = await actingAs('limited', [{ apiGroups: [''], resources: ['nodes'], verbs: ['list'] }]);
    const report = await doctor(env);
    expect(report).toMatchObject({ code: 0, install: 'unknown', problems: [], nodes: [{ match: 'found' }] });
    expect(report).not.toHaveProperty('unclaimedBalancers');
    expect(report.unseen).toContainEqual({ what: 'the Services', why: expect.stringContaining('cannot list') });
    await text(env);
    expect(await sandbox.cli(['plan'], { env })).toMatchObject({ code: 2, stdout: '' });
  });

  test('a refused token is a problem, and a failed list is only unseen', async () => {
    await k.addWorker({ name: 'worker-1' });
    expect(await doctor({ HCLOUD_TOKEN: 'wrong' })).toMatchObject({ code: 1, codes: ['token-rejected'] });
    sandbox.hetzner.fault({ path: /servers/, status: 503, code: 'maintenance' });
    expect(await doctor()).toMatchObject({ code: 0, codes: [], unseen: [{ what: "Hetzner's servers" }] });
  });

  test('a cluster that does not answer ends it with one line', async () => {
    await add('/api/v1/namespaces/default/serviceaccounts', { metadata: { name: 'lost' } });
    const KUBECONFIG = await sandbox.cluster.kubeconfigFor('default', 'lost', { server: 'https://127.0.0.1:2' });
    const { code, stderr } = await sandbox.cli(['doctor'], { env: { KUBECONFIG } });
    expect([code, stderr]).toEqual([2, expect.stringMatching(/^hcloud-warden: Cannot read the cluster: .*\n$/)]);
  });
});

test('names the missing webhook and the missing replicas of a broken install', async () => {
  await addWorkload('deployments', 'hcloud-warden', { image: 'hcloud-warden' });
  await addWebhook('mutatingwebhookconfigurations');
  const report = await doctor();
  expect(report.problem('webhook-missing').message).toContain('no validatingwebhookconfiguration named');
  expect(report.problem('webhook-down').message).toContain('no replica is available');

  await sandbox.cluster.kubectl(['-n', 'kube-system', 'scale', 'deployment/hcloud-warden', '--replicas=0']);
  expect((await doctor()).problem('webhook-down').commands).toEqual([expect.stringContaining('--replicas=2')]);
});

describe('after an install', () => {
  beforeAll(() =>
    sandbox.install({
      clusterName: 'prod',
      extraArgs: ['--enforcement', 'warn'],
      hcloud: { networkKey: 'network', endpoint: sandbox.hetzner.endpoint },
    }),
  );

  let started: Promise<unknown> | undefined;
  const serving = () => {
    started ??= sandbox.startWarden({ args: ['--cluster-name', 'prod'] });
    return started;
  };

  test('names a missing token and a missing CA', async () => {
    expect((await doctor(NO_TOKEN)).codes).toEqual(['token-missing', 'webhook-certificate']);
  });

  test('uses the installed settings unless its own flags override them, and finds no problem in a working cluster', async () => {
    await addSecret({ token: sandbox.hetzner.token, network: 'k8s' });
    await serving();
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    const { body } = await k.addService('web', { name: 'web', location: 'fsn1' });
    await addPods('web', 'worker-1');
    onTestFinished(await sandbox.hetzner.serveBackend('worker-1', body.spec.ports[0].nodePort));
    await k.ready('web');
    await eventually(() => expect(sandbox.hetzner.balancer('web').targets[0].health_status[0].status).toBe('healthy'));

    const report = await doctor(NO_TOKEN, ['--manage', 'all']);
    expect(report).toMatchObject({
      code: 0,
      problems: [],
      unseen: [],
      webhooks: { certificateExpires: expect.any(String) },
    });
    expect(report.services).toMatchObject([{ owner: 'hcloud-warden', nodes: [{ node: 'worker-1', isTarget: true }] }]);
    expect(report.settings).toEqual(
      expect.arrayContaining([
        { name: '--enforcement', value: 'warn', source: 'Deployment kube-system/hcloud-warden' },
        { name: '--manage', value: 'all', source: 'the command line' },
        { name: 'HCLOUD_TOKEN', source: 'Secret kube-system/hcloud' },
        { name: 'HCLOUD_NETWORK', value: 'k8s', source: 'Secret kube-system/hcloud' },
        { name: 'HCLOUD_ENDPOINT', value: sandbox.hetzner.endpoint, source: 'the environment' },
      ]),
    );
    expect(await text(NO_TOKEN)).toMatch(/No problems\.\n$/);
  });

  test('warns of a balancer that works without one of its Nodes', async () => {
    await serving();
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    await k.addWorker({ name: 'worker-2' });
    const { body } = await k.addService('web', { name: 'web', location: 'fsn1' });
    await addPods('web', 'worker-1');
    onTestFinished(await sandbox.hetzner.serveBackend('worker-1', body.spec.ports[0].nodePort));
    await k.ready('web', /worker-2/);
    await eventually(() => expect(sandbox.hetzner.balancer('web').targets[0].health_status[0].status).toBe('healthy'));
    const report = await doctor();
    expect(report.code).toBe(0);
    expect(report.problem('degraded')).toMatchObject({
      message: "Left out: worker-2 (the server is not on the balancer's network).",
      remedy: 'Attach the server to it, or write use-private-ip: "false".',
    });
  });

  test('does not look for pods behind a control-plane balancer', async () => {
    await serving();
    await k.addWorker({ name: 'cp-1', network: 'k8s' }, { labels: { 'node-role.kubernetes.io/control-plane': '' } });
    const spec = { loadBalancerClass: LOAD_BALANCER_CLASS };
    const annotations = { name: 'api', location: 'fsn1', 'hcloud-warden/targets': 'control-plane' };
    await k.addService('api', annotations, { namespace: 'kube-system', ports: [7443], spec });
    await k.ready('kube-system/api');
    await eventually(() =>
      expect(sandbox.hetzner.balancer('api').targets[0].health_status[0].status).toBe('unhealthy'),
    );
    expect((await doctor()).problem('port-down').remedy).toContain('the control plane runs there');
  });

  test('names a certificate that has expired, is for another host, or has another issuer', async () => {
    await serving();
    const secret = await k.accepted('GET', '/api/v1/namespaces/kube-system/secrets/hcloud-warden-tls');
    const chain = [atob(secret.body.data['tls.crt'])];
    const faultOf = (url, caBundle, now = Date.now()) =>
      certificateFault([{ webhooks: [{ clientConfig: { url, caBundle } }] }], chain, now);
    const ownCa = secret.body.data['ca.crt'];
    expect(faultOf(sandbox.webhookUrl, ownCa)).toBeUndefined();
    expect(faultOf(sandbox.webhookUrl, ownCa, Date.UTC(2200))).toContain('expired');
    expect(faultOf('https://other.example.com', ownCa)).toContain('not valid for other.example.com');
    expect(faultOf(sandbox.webhookUrl, btoa(sandbox.cluster.ca))).toContain('issuer');
  });
});
