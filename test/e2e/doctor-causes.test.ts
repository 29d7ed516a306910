import { describe, expect, onTestFinished, test } from 'vitest';
import { CLOUD_PROVIDER_FINALIZER, LOAD_BALANCER_CLASS } from '../../src/core/api/names.ts';
import {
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

const EXCLUDED = { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } };
const CLASSED = { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } };
const servicePath = (name) => `/api/v1/namespaces/default/services/${name}`;

useSandbox();

async function addWorkers(...names) {
  for (const name of names) await k.addWorker({ name, network: 'k8s', labels: { role: 'worker' } });
}

async function serve({ spec }, ...workers) {
  for (const worker of workers) onTestFinished(await sandbox.hetzner.serveBackend(worker, spec.ports[0].nodePort));
}

function addFirewall(seed) {
  const firewall = sandbox.hetzner.addFirewall({ selectors: ['role=worker'], ...seed });
  onTestFinished(() => sandbox.hetzner.deleteFirewall(firewall.id));
  return firewall;
}

describe('beside HCCM, before the install', () => {
  const targets = ['worker-1', 'worker-2'];

  test('a powered-off server is one finding, with the failing checks as its effects', async () => {
    await addHccm();
    await addWorkers(...targets);
    for (const name of ['one', 'two']) {
      await serve((await addHccmService(name, { name }, { targets })).service, 'worker-1');
      await verdictsAre(name, 'healthy', 'unhealthy');
    }
    const { id } = sandbox.hetzner.editServer('worker-2', { status: 'off' });
    const report = await doctor();
    expect(report.problems).toMatchObject([
      { code: 'server-off', objects: ['Node/worker-2'], commands: [`hcloud server poweron ${id}`] },
    ]);
    expect(report.problems[0].effects.flatMap(({ objects }) => objects)).toHaveLength(2);
    expect(await text()).toContain('Effect: Service default/one');
  });

  test('names the eligible Nodes that HCCM has not added, and a balancer that was deleted', async () => {
    await addHccm();
    await addWorkers(...targets);
    await k.addWorker({ name: 'cp-1' }, EXCLUDED);
    await serve(
      (await addHccmService('web', { name: 'web', location: 'fsn1' }, { targets: ['worker-1'] })).service,
      'worker-1',
    );
    await verdictsAre('web', 'healthy');
    const restart = 'kubectl -n kube-system rollout restart deployment/hccm';
    expect(await doctor()).toMatchObject({
      code: 1,
      problems: [{ code: 'nodes-not-added', message: expect.stringMatching(/: worker-2\.$/) }],
    });

    sandbox.hetzner.deleteBalancer('web');
    const report = await doctor();
    expect(report.problems).toMatchObject([{ code: 'balancer-deleted', commands: [restart] }]);
    await paste([restart]);
  });

  test("another project's token is one finding, and no balancer is called deleted", async () => {
    await addHccm();
    await addWorkers(...targets);
    await addHccmService('web', { name: 'web', location: 'fsn1' }, { targets });
    sandbox.hetzner.deleteBalancer('web');
    for (const name of targets) sandbox.hetzner.deleteServer(name);
    expect((await doctor()).codes).toEqual(['wrong-project']);
  });

  test('a firewall that shuts the balancers out is one finding, and its rules let them in', async () => {
    await addHccm();
    await addWorkers(...targets);
    const { id } = addFirewall({ name: 'nodes', rules: [{ port: '22' }] });
    for (const name of ['one', 'two']) {
      await serve((await addHccmService(name, { name }, { targets })).service, ...targets);
      await verdictsAre(name, 'unhealthy', 'unhealthy');
    }
    const { problems } = await doctor();
    expect(problems).toMatchObject([
      { code: 'node-port-closed', objects: ['Service/default/one', 'Service/default/two'] },
    ]);

    const command = new RegExp(
      `^hcloud firewall add-rule ${id} --direction in --protocol tcp --port (\\d+) --source-ips (\\S+/32)$`,
    );
    const rules = problems[0].commands
      .map((line) => command.exec(line))
      .map(([, port, source]) => ({ port, source_ips: [source] }));
    addFirewall({ name: 'added', rules });
    for (const name of ['one', 'two']) await verdictsAre(name, 'healthy', 'healthy');
    expect((await doctor()).problems).toEqual([]);

    const open = addFirewall({ name: 'open', rules: [{ port: '30000-32767' }] });
    expect(await doctor()).toMatchObject({
      code: 0,
      problems: [{ code: 'node-port-open', commands: [`hcloud firewall describe ${open.id}`] }],
    });
    sandbox.hetzner.fault({ path: /firewalls/, status: 403, code: 'forbidden' });
    expect(await doctor()).toMatchObject({ problems: [], unseen: [{ what: "Hetzner's firewalls" }] });
  });

  test("a deletion that waits for a switched-off HCCM gets the finalizer's removal only once the balancer is gone", async () => {
    await addHccm([{ name: 'HCLOUD_LOAD_BALANCERS_ENABLED', value: 'false' }]);
    await addWorkers('worker-1');
    await addHccmService('web', { name: 'web' });
    await k.patchService('web', { metadata: { finalizers: [CLOUD_PROVIDER_FINALIZER] } });
    await k.accepted('DELETE', servicePath('web'));
    expect((await doctor()).problems).toMatchObject([
      { code: 'deletion-stuck', commands: ['hcloud-warden plan --manage all'] },
    ]);
    sandbox.hetzner.deleteBalancer('web');
    await paste((await doctor()).problem('deletion-stuck').commands);
    await k.gone('web');
  });
});

describe('with hcloud-warden', () => {
  test('four Services with no pods are one finding', async () => {
    const warden = await sandbox.startWarden();
    await addWorkers('worker-1', 'worker-2');
    await k.addWorker({ name: 'cp-1', network: 'k8s' }, EXCLUDED);
    const services = {
      plain: [{}, {}],
      ports: [{}, { ports: [80, 443, 8080] }],
      local: [{}, { spec: { externalTrafficPolicy: 'Local' } }],
      endpoints: [{ 'hcloud-warden/targets': 'endpoints' }, {}],
    };
    for (const [name, [annotations, options]] of Object.entries(services)) {
      const spec = { selector: { app: name }, ...options.spec };
      await k.addService(name, { name, location: 'fsn1', ...annotations }, { ...options, spec });
    }
    await k.notReady('endpoints', /no ready endpoint/);
    for (const name of ['plain', 'ports', 'local']) await verdictsAre(name, 'unhealthy', 'unhealthy');

    const report = await doctor();
    expect(report.problems).toMatchObject([{ code: 'port-down', message: 'The Service has no ready pod.' }]);
    expect(report.problems[0].objects).toHaveLength(4);
    expect(await text()).not.toMatch(/include-excluded-nodes|hcloud-warden doctor/);
    await k.clear();
    await warden.stop();
  });

  test("two Services that hit the project's limit are one finding", async () => {
    const warden = await sandbox.startWarden();
    await addWorkers('worker-1');
    sandbox.hetzner.maxBalancers = 0;
    for (const name of ['one', 'two']) {
      await k.addService(name, { name, location: 'fsn1' });
      await k.notReady(name, /Hetzner refused/);
    }
    const { problems } = await doctor();
    sandbox.hetzner.maxBalancers = Number.POSITIVE_INFINITY;
    expect(problems).toMatchObject([
      { code: 'not-ready', effects: Array(2).fill({ message: expect.stringContaining('resource_limit_exceeded') }) },
    ]);
    await k.clear();
    await warden.stop();
  });

  test('while it is stopped, and after its uninstall, doctor still finds what is wrong', async () => {
    await sandbox.install({ clusterName: 'prod' });
    const warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod'] });
    await addWorkers('worker-1');
    for (const name of ['kept', 'lost', 'doomed']) {
      await serve((await k.addService(name, { name, location: 'fsn1' }, CLASSED)).body, 'worker-1');
      await addPods(name, 'worker-1');
      await k.ready(name);
      await verdictsAre(name, 'healthy');
    }
    await warden.stop();
    sandbox.hetzner.deleteBalancer('lost');
    await k.accepted('DELETE', servicePath('doomed'));
    const found = async () => Object.fromEntries((await doctor()).problems.map(({ code, objects }) => [code, objects]));
    const [kept, lost, doomed] = ['kept', 'lost', 'doomed'].map((name) => `Service/default/${name}`);
    expect(await found()).toEqual({
      'no-controller': [kept, lost],
      'balancer-deleted': [lost],
      'deletion-stuck': [doomed],
    });

    await sandbox.uninstall();
    expect(await found()).toEqual({
      'finalizer-left': [kept, lost],
      'balancer-deleted': [lost],
      'deletion-stuck': [doomed],
    });

    expect((await doctor()).installAdvice.commands.at(-1)).toContain('--set clusterName=prod');

    // After the release nothing marks the Services but their class.
    expect(await sandbox.cli(['release', '--yes'])).toMatchObject({ code: 0 });
    expect(await found()).toMatchObject({ 'no-controller': [kept, lost], 'balancer-deleted': [lost] });
  });
});
