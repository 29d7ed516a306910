// One cause on five Services, as an operator reads it.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import {
  add,
  addHccm,
  addHccmService,
  addPods,
  doctor,
  k,
  paste,
  sandbox,
  text,
  useSandbox,
  verdictsAre,
} from './doctor-rig.ts';

const NAMES = ['api', 'blog', 'mail', 'shop', 'web'];
const SERVICES = NAMES.map((name) => `Service/default/${name}`);
const WORKERS = ['worker-1', 'worker-2', 'worker-3'];
const SCREEN = 24;

useSandbox();

const linesOf = (output) => output.trimEnd().split('\n');

async function addWorkers(options = {}) {
  for (const name of WORKERS) await k.addWorker({ name, network: 'k8s', labels: { role: 'worker' } }, options);
}

/** A Deployment with no preStop hook and no PodDisruptionBudget. */
function addDeployment(name) {
  const template = { metadata: { labels: { app: name } }, spec: { containers: [{ name, image: name }] } };
  const spec = { selector: { matchLabels: { app: name } }, template };
  return add('/apis/apps/v1/namespaces/default/deployments', { metadata: { name }, spec });
}

/** Each Service has ports of its own, and `web` has two. */
async function addServices({ pods = WORKERS, serving = WORKERS, annotations = {} } = {}) {
  for (const [at, name] of NAMES.entries()) {
    await addDeployment(name);
    await addPods(name, ...pods);
    const options = { ports: name === 'web' ? [80, 443] : [8080 + at], spec: { selector: { app: name } } };
    const { body } = await k.addService(
      name,
      { name, location: 'fsn1', 'use-private-ip': 'false', ...annotations },
      options,
    );
    for (const worker of serving)
      for (const { nodePort } of body.spec.ports) onTestFinished(await sandbox.hetzner.serveBackend(worker, nodePort));
  }
}

function allTargetsAre(status) {
  const verdicts = () =>
    sandbox.hetzner.balancers().flatMap(({ targets }) => targets.flatMap(({ health_status }) => health_status));
  return eventually(() => expect(verdicts()).toMatchObject(Array(6 * WORKERS.length).fill({ status })));
}

/** The cause is the only error, is on the first line, and names every Service. One Service's report fits on a screen. */
async function expectOneCause(code, mostLines, env = {}) {
  const report = await doctor(env);
  const [whole, one] = [await text(env), await text(env, ['default/web'])];
  expect(report.problems.filter(({ severity }) => severity === 'error')).toMatchObject([{ code, services: SERVICES }]);
  expect(report.code).toBe(1);
  for (const output of [whole, one]) expect(output).toMatch(new RegExp(`^error ${code}\\b`));
  for (const name of NAMES) expect(whole).toContain(`default/${name}`);
  expect(whole).not.toMatch(/^(Settings|Cluster|Nodes|Service )/m);
  // Before the install, the command that installs follows the problems.
  expect(linesOf(whole.split('To install')[0]).length).toBeLessThanOrEqual(mostLines);

  expect(linesOf(one).length).toBeLessThanOrEqual(SCREEN);
  expect(one).toMatch(/^Service default\/web$/m);
  expect(one).not.toMatch(/default\/(api|blog|mail|shop)/);
  expect((await doctor(env, ['default/web'])).code).toBe(1);
  return report.problem(code);
}

test('Nodes without provider IDs, under HCCM', async () => {
  await addHccm();
  for (const name of WORKERS) await k.addNode(sandbox.hetzner.addServer({ name, network: 'k8s' }));
  for (const name of NAMES) await addHccmService(name, { name, location: 'fsn1' });
  await expectOneCause('provider-id-empty', 16);
});

test('balancers that were deleted at Hetzner, under HCCM', async () => {
  await addHccm();
  await addWorkers();
  for (const name of NAMES) await addHccmService(name, { name, location: 'fsn1' });
  for (const name of NAMES) sandbox.hetzner.deleteBalancer(name);
  expect((await expectOneCause('balancer-deleted', 14)).effects).toHaveLength(5);
});

test('a name that is not that of a LoadBalancer Service ends it with one line', async () => {
  await k.addService('web', { name: 'web', location: 'fsn1' });
  const errors = {
    'default/wbe': 'There is no Service "default/wbe". The LoadBalancer Services are: default/web.',
    'default/kubernetes':
      'The Service default/kubernetes is of type ClusterIP, not LoadBalancer, so it has no balancer.',
    web: 'Name the Service as NAMESPACE/NAME, such as default/web, and not as "web".',
  };
  for (const [key, error] of Object.entries(errors))
    expect(await sandbox.cli(['doctor', key])).toEqual({ code: 2, stdout: '', stderr: `hcloud-warden: ${error}\n` });
});

describe('with hcloud-warden', () => {
  let warden: Awaited<ReturnType<typeof sandbox.startWarden>>;
  const start = async (env = {}) => {
    warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod'], env });
  };
  beforeAll(async () => {
    await sandbox.install({ clusterName: 'prod', hcloud: { networkKey: 'network' } });
    await start();
  });
  afterAll(() => warden.stop());

  test('a firewall', async () => {
    await addWorkers();
    const { id } = sandbox.hetzner.addFirewall({ name: 'nodes', selectors: ['role=worker'], rules: [{ port: '22' }] });
    onTestFinished(() => sandbox.hetzner.deleteFirewall(id));
    await addServices();
    await allTargetsAre('unhealthy');
    await expectOneCause('node-port-closed', 33);

    const verbose = await text({}, ['--verbose']);
    expect(verbose).toMatch(/^error node-port-closed.*^warning .*^Settings$.*^Nodes$.*^Service default\/web$/ms);
    expect(verbose.match(/Effect: /g).length).toBeGreaterThanOrEqual(5);
  });

  test('Nodes that refuse every connection', async () => {
    await addWorkers();
    await addServices({ serving: [] });
    await allTargetsAre('unhealthy');
    const { remedy, effects } = await expectOneCause('port-down', 28);
    expect(remedy).not.toMatch(/Port \d/);
    expect(effects.map(({ objects }) => objects[0])).toEqual(SERVICES);
  });

  test('pods that are not ready', async () => {
    await addWorkers();
    await addServices({ pods: [], serving: [] });
    await allTargetsAre('unhealthy');
    await expectOneCause('port-down', 14);
  });

  test('pods that have gone while the checks still pass', async () => {
    await addWorkers();
    await addServices({ pods: [] });
    await allTargetsAre('healthy');
    expect((await expectOneCause('port-down', 14)).message).toMatch(/ready/);
  });

  test('a Service that is down, when doctor cannot read Hetzner', async () => {
    await addWorkers();
    await addServices({ serving: [] });
    await eventually(async () => {
      const report = await doctor({ HCLOUD_TOKEN: 'wrong' }, ['default/web']);
      return report.problem('port-down')?.message.includes('0 of 3 targets');
    });
  });

  test('a health check of a port that is not on the Nodes', async () => {
    await addWorkers();
    await addServices({ annotations: { 'health-check-port': '10999' } });
    await allTargetsAre('unhealthy');
    await expectOneCause('port-down', 24);
    expect((await doctor()).codes).not.toContain('graceful-undone');
    const { message } = (await doctor({}, ['default/web'])).problem('port-down');
    expect(message).toMatch(/goes to port 10999 of the Nodes, .* traffic goes to port \d+ and \d+\.$/);
  });

  test('Nodes that are all excluded', async () => {
    await addWorkers({ labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } });
    await addServices();
    for (const name of NAMES) await k.notReady(name, /exclude-from/);
    await expectOneCause('balancer-empty', 26);
  });

  test('a refused token, and then hcloud-warden down', async () => {
    await addWorkers();
    await addServices();
    await allTargetsAre('healthy');
    await expectOneCause('token-rejected', 18, { HCLOUD_TOKEN: 'wrong' });
    await warden.stop();
    try {
      await expectOneCause('no-controller', 27);
    } finally {
      await start();
    }
  });

  test('a network that the project lacks', async () => {
    const env = { HCLOUD_NETWORK: 'missing' };
    await warden.stop();
    await start(env);
    try {
      await addWorkers();
      await addServices();
      for (const name of NAMES) await k.notReady(name, /missing/);
      await expectOneCause('network-not-found', 15, env);
    } finally {
      await warden.stop();
      await start();
    }
  });

  test("a guest's report has its holder's cause, from another namespace", async () => {
    await addWorkers({ labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } });
    await k.addNamespace('guests');
    await k.addService('holder', { name: 'shared', location: 'fsn1', 'hcloud-warden/share-with': 'guests' });
    await k.notReady('holder', /exclude-from/);
    await k.addService('guest', { name: 'shared' }, { namespace: 'guests', ports: [8080] });
    await eventually(() => expect(k.portsOf('shared')).toEqual([80, 8080]));
    expect((await doctor({}, ['guests/guest'])).problems[0]).toMatchObject({
      objects: ['Service/default/holder'],
      remedy: expect.stringContaining('include-excluded-nodes'),
      effects: [{ objects: ['Service/guests/guest'] }],
    });
  });

  test("one Service's exit status is its own, and the tables are printed when all is well", async () => {
    await addWorkers();
    for (const name of ['good', 'bad']) {
      await addPods(name, ...WORKERS);
      const { body } = await k.addService(name, { name, location: 'fsn1' });
      for (const worker of name === 'good' ? WORKERS : [])
        onTestFinished(await sandbox.hetzner.serveBackend(worker, body.spec.ports[0].nodePort));
      await verdictsAre(name, ...WORKERS.map(() => (name === 'good' ? 'healthy' : 'unhealthy')));
    }
    await k.addNode(
      { name: 'lost' },
      { providerID: 'hcloud://999', labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } },
    );
    expect((await doctor()).codes).toEqual(['server-gone', 'port-down']);
    expect(await doctor({}, ['default/bad'])).toMatchObject({ code: 1, codes: ['port-down'] });
    expect(await doctor({}, ['default/good'])).toMatchObject({
      code: 0,
      codes: [],
      services: [{ service: 'default/good' }],
    });
    expect(linesOf(await text({}, ['default/good']))).toHaveLength(10);

    await k.deleteNode('lost');
    await k.deleteService('bad');
    expect(await text()).toMatch(/^Settings$.*^Nodes$.*^Service default\/good$.*^No problems\.\n$/ms);
  });

  test('every fix of one report, pasted in order, leaves nothing to advise', async () => {
    await addWorkers();
    await addDeployment('web');
    await addPods('web', ...WORKERS);
    const spec = { selector: { app: 'web' }, externalTrafficPolicy: 'Local' };
    await warden.stop();
    warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod', '--graceful=false'] });
    const { body } = await k.addService('web', { name: 'web', location: 'fsn1' }, { spec });
    for (const worker of WORKERS)
      for (const port of [body.spec.ports[0].nodePort, body.spec.healthCheckNodePort])
        onTestFinished(await sandbox.hetzner.serveBackend(worker, port));
    await verdictsAre('web', 'healthy', 'healthy', 'healthy');

    const { problems, codes } = await doctor();
    expect(codes).toEqual(['not-graceful', 'rollout-drops-requests', 'drain-drops-requests']);
    expect(problems[1].remedy).toContain('minReadySeconds: 10');
    await paste(problems.flatMap(({ commands }) => commands));
    await eventually(async () => expect((await doctor()).problems).toEqual([]));
  });
});
