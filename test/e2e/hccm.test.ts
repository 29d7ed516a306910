import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import {
  declareHccm,
  HCCM_AGENT,
  HCCM_MISSING,
  HCCM_USER,
  hasHccm,
  hccmEnvironment,
  startHccm,
  undeclareHccm,
} from '../../dev/sandbox/hccm.ts';
import type { Daemon } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox, WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { CLOUD_PROVIDER_FINALIZER, FINALIZER, HETZNER_PREFIX, LOAD_BALANCER_CLASS } from '../../src/core/api/names.ts';
import { HANDED_BACK, observedChanges, predictedChanges } from './hccm-forecast.ts';
import { REFUSED_CHECKS, SAME_RESULT, summaryOf, trafficSettings, VARIED_SERVICES } from './hccm-services.ts';

const WORKERS = [1, 2, 3, 4, 5].map((n) => `worker-${n}`);
const BALANCERS_OFF = { HCLOUD_LOAD_BALANCERS_ENABLED: 'false' };
const WARDEN_AGENT = 'hcloud-warden';
const NAMES = VARIED_SERVICES.map(({ name }) => name);

describe("HCCM's environment", () => {
  const sandboxAt = (endpoint) => ({ hetzner: { endpoint, token: 'token' }, network: undefined });

  test.each([
    'HCLOUD_ENDPOINT',
    'HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK',
    'HCLOUD_NETWORK_ROUTES_ENABLED',
    'HCLOUD_METRICS_ENABLED',
    'ROBOT_ENABLED',
    'HTTP_PROXY',
  ])('cannot be given %s', (name) => {
    expect(() => hccmEnvironment(sandboxAt('http://127.0.0.1:2/v1'), { [name]: undefined })).toThrow(name);
  });

  test('needs an endpoint on loopback', () => {
    expect(() => hccmEnvironment(sandboxAt(''))).toThrow('only against a loopback address');
  });
});

let sandbox: Sandbox;
let k: Driver;
let hccm: Daemon | undefined;
let warden: Daemon | undefined;

async function runHccm(env = {}) {
  await hccm?.stop();
  await declareHccm(sandbox, { env: { HCLOUD_NETWORK: 'k8s', ...env } });
  hccm = await startHccm(sandbox, { env });
}

/** Gives new Services the health checks that HCCM gives them. */
const HCCM_CHECKS = ['--graceful=false'];
/** The Services that have ipMode Proxy under hcloud-warden, and VIP under HCCM. */
const PROXIED = ['uploaded', 'managed', 'private-only'];

async function runWarden(manage, flags = []) {
  await warden?.stop();
  const args = ['--manage', manage, '--cluster-name', 'prod', '--resync-period', '1s', ...flags];
  warden = await sandbox.startWarden({ args });
}

async function uninstallWarden() {
  if (!warden) return;
  await warden.stop();
  warden = undefined;
  await sandbox.uninstall();
}

/** Returns to a cluster with neither controller, and a project with no balancer. */
async function startOver() {
  const { cluster, hetzner } = sandbox;
  await Promise.all([hccm?.stop(), uninstallWarden(), undeclareHccm(sandbox)]);
  const { body } = await cluster.api('GET', '/api/v1/namespaces/default/services?fieldSelector=spec.type=LoadBalancer');
  for (const { metadata } of body.items) {
    await k.patchService(metadata.name, { metadata: { finalizers: null } });
    await k.deleteService(metadata.name);
  }
  for (const { id } of hetzner.balancers()) hetzner.deleteBalancer(id);
  for (const { id, type } of hetzner.certificates())
    if (type === 'managed') hetzner.api('DELETE', `/certificates/${id}`);
  hetzner.clearRequests();
}

const writesBy = (agent) => sandbox.hetzner.writes().filter(({ userAgent }) => userAgent.startsWith(agent));
const kindsOf = (writes) => new Set(writes.map(({ method, path }) => `${method} ${path.replace(/\d+/, 'N')}`));
const statusesOf = (names) => Promise.all(names.map(async (name) => (await k.service(name)).status.loadBalancer));
const finalizersOf = async (name) => (await k.service(name)).metadata.finalizers;

/** Waits until the running HCCM has been through this Service, and has written its status. */
const ensuredByHccm = (name) =>
  eventually(async () => {
    const lines = hccm.logs().split('\n');
    const own = lines.filter((line) => line.includes(`object="default/${name}"`));
    expect(own.join('\n')).toContain('reason="EnsuredLoadBalancer"');
    const service = await k.service(name);
    expect(service.status.loadBalancer.ingress).toBeDefined();
    return service;
  });

async function addVariedServices(forHttps = {}) {
  for (const { name, annotations, ports } of VARIED_SERVICES) {
    await k.addService(name, { ...annotations, ...(annotations.protocol === 'https' && forHttps) }, { ports });
  }
}

/** Sends requests through a balancer without pause. The function that it gives ends them, and reports the failures. */
async function keepRequesting(name) {
  const { hetzner } = sandbox;
  const [{ port, nodePort }] = (await k.service(name)).spec.ports;
  for (const worker of WORKERS) onTestFinished(await hetzner.serveBackend(worker, nodePort));
  const ask = async () => expect((await hetzner.request(name, port)).body).toMatch(/^worker-/);
  await eventuallyPasses(() => {
    const healthOf = ({ health_status }) => health_status.find(({ listen_port }) => listen_port === port).status;
    expect(hetzner.balancer(name).targets.map(healthOf)).toEqual(WORKERS.map(() => 'healthy'));
  });
  const tally = { answered: 0, failures: [] };
  let isOver = false;
  const loop = (async () => {
    for (; !isOver; await sleep(20)) {
      await ask().then(
        () => tally.answered++,
        (error) => tally.failures.push(error.message),
      );
    }
  })();
  const finish = async () => {
    isOver = true;
    await loop;
    return tally;
  };
  onTestFinished(finish);
  return async () => {
    expect((await finish()).answered).toBeGreaterThan(0);
    return tally.failures;
  };
}

if (!hasHccm()) console.warn(`Skipping the tests with the real HCCM. ${HCCM_MISSING}`);

describe.runIf(hasHccm())('with the real HCCM', () => {
  beforeAll(async () => {
    // HCCM polls each unfinished action after half a second, one action at a time.
    sandbox = await startSandbox({ hetzner: { actionMs: 0, healthCheckScale: 0.1, rateLimit: { limit: 100_000 } } });
    k = driverFor(sandbox);
    for (const [at, name] of WORKERS.entries()) {
      await k.addWorker({ name, network: 'k8s' }, { labels: { pool: at < 2 ? 'edge' : 'batch' } });
    }
    sandbox.hetzner.addCertificate({ name: 'shop' });
  });
  afterAll(async () => {
    await hccm?.kill();
    await sandbox?.stop();
  });

  describe('the same Services', () => {
    const byHccm = {};
    const byWarden = {};
    const writes = {};

    async function observe(summaries, agent, finished) {
      await k.addService('count', { ...SAME_RESULT.private, name: 'count', location: 'fsn1' }, { ports: [80, 443] });
      await finished('count');
      writes[agent] = writesBy(agent).map(({ path }) => path.split('/').at(-1));
      await addVariedServices();
      for (const name of NAMES) summaries[name] = summaryOf(sandbox.hetzner, await finished(name));
      for (const [name, annotations] of Object.entries(REFUSED_CHECKS)) {
        await k.addService(name, { name, location: 'fsn1', ...annotations });
      }
    }

    beforeAll(async () => {
      await runHccm();
      await observe(byHccm, HCCM_AGENT, ensuredByHccm);
      for (const name of Object.keys(REFUSED_CHECKS)) {
        const isFailure = ({ reason }) => reason === 'SyncLoadBalancerFailed';
        byHccm[name] = await eventually(async () => (await k.events(name)).find(isFailure)?.message);
      }
      await startOver();
      await runWarden('auto', HCCM_CHECKS);
      await observe(byWarden, WARDEN_AGENT, k.ready);
      for (const name of Object.keys(REFUSED_CHECKS)) byWarden[name] = summaryOf(sandbox.hetzner, await k.ready(name));
    });
    afterAll(startOver);

    /** Expects hcloud-warden's result to be HCCM's, apart from hcloud-warden's labels and `changes`. */
    const expectSameResult = (name, changes = {}) => {
      const labels = {
        ...byHccm[name].labels,
        'hcloud-warden/cluster': 'prod',
        'hcloud-warden/namespace': 'default',
        'hcloud-warden/service-uid': 'UID',
        'hcloud-warden/origin': 'created',
      };
      expect(byWarden[name]).toEqual({ ...byHccm[name], labels, ...changes });
    };

    const ALIKE = Object.keys(SAME_RESULT).filter((name) => !PROXIED.includes(name));

    test.each(ALIKE)("%s: the same balancer and status, but for hcloud-warden's labels", (name) =>
      expectSameResult(name),
    );

    test.each(PROXIED)('%s: the same, but pods go through the balancer', (name) => {
      expect(byHccm[name].ingress[0].ipMode).toBe('VIP');
      expectSameResult(name, { ingress: byHccm[name].ingress.map((each) => ({ ...each, ipMode: 'Proxy' })) });
    });

    test('with a network, hcloud-warden defaults to private targets and publishes no private address', () => {
      const publicOnly = ['public IPv4', 'public IPv6'].map((ip) => ({ ip, ipMode: 'VIP' }));
      expect(byHccm.plain).toMatchObject({
        targets: WORKERS,
        ingress: [...publicOnly, { ip: 'private IPv4', ipMode: 'VIP' }],
      });
      expectSameResult('plain', { targets: WORKERS.map((name) => `${name}:private`), ingress: publicOnly });
    });

    test.each([
      ['short-interval', 'health_check.timeout', { interval: 5, timeout: 5 }],
      ['https-check', 'health_check.protocol', { protocol: 'http', http: { tls: true } }],
    ])("%s: HCCM's %s is refused, and hcloud-warden sends one that fits", (name, field, check) => {
      expect(byHccm[name]).toContain(field);
      expect(byWarden[name].listeners).toMatchObject([{ health_check: check }]);
    });

    test('2 ports and 5 Nodes on a network take HCCM 9 writes, and hcloud-warden 1', () => {
      const added = ['add_service', 'add_service', ...WORKERS.map(() => 'add_target')];
      expect(writes).toEqual({
        [HCCM_AGENT]: ['load_balancers', 'attach_to_network', ...added],
        [WARDEN_AGENT]: ['load_balancers'],
      });
    });
  });

  describe('in one cluster', () => {
    afterEach(startOver);

    test("neither controller undoes the other's work", async () => {
      const { cluster, hetzner } = sandbox;
      await runHccm();
      await runWarden('auto');
      const serviceWrites = (user) => cluster.writesBy(user).filter(({ resource }) => resource.startsWith('services'));
      await k.addService('classless', { name: 'classless', location: 'fsn1' });
      await k.addService(
        'classed',
        { name: 'classed', location: 'fsn1' },
        { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } },
      );
      await Promise.all([ensuredByHccm('classless'), k.ready('classed')]);
      const ids = { classless: hetzner.balancer('classless').id, classed: hetzner.balancer('classed').id };

      const late = await k.addWorker({ name: 'worker-6', network: 'k8s' });
      for (const name of ['classless', 'classed']) await k.annotate(name, { 'algorithm-type': 'least_connections' });
      const bothHave = (targets) =>
        eventuallyPasses(() => {
          for (const name of ['classless', 'classed']) {
            expect(k.targetsOf(name)).toEqual(targets.map((target) => `${target}:private`));
            expect(hetzner.balancer(name).algorithm.type).toBe('least_connections');
          }
        });
      await bothHave([...WORKERS, late.name]);
      await k.deleteNode(late.name);
      await bothHave(WORKERS);
      await runHccm();
      await ensuredByHccm('classless');

      expect(await finalizersOf('classless')).toEqual([CLOUD_PROVIDER_FINALIZER]);
      expect(await finalizersOf('classed')).toEqual([FINALIZER]);
      await Promise.all([k.deleteService('classless'), k.deleteService('classed')]);
      expect(hetzner.balancers()).toEqual([]);
      const touched = (agent) =>
        new Set(writesBy(agent).map(({ path, body }) => ids[body?.name] ?? +path.split('/')[2]));
      expect([touched(HCCM_AGENT), touched(WARDEN_AGENT)]).toEqual([new Set([ids.classless]), new Set([ids.classed])]);
      expect(serviceWrites(WARDEN_USER).map(({ name }) => name)).not.toContain('classless');
      expect(serviceWrites(HCCM_USER).map(({ name }) => name)).not.toContain('classed');
    });

    test('a hand-over, and a hand-back through --manage class, change nothing that carries traffic', async () => {
      const { hetzner } = sandbox;
      const env = {
        HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1',
        HCLOUD_LOAD_BALANCERS_TYPE: 'lb21',
        HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE: 'least_connections',
        HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'true',
        HCLOUD_LOAD_BALANCERS_DISABLE_IPV6: 'true',
        HCLOUD_LOAD_BALANCERS_USES_PROXYPROTOCOL: 'true',
        HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL: '12s',
        HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT: '11s',
        HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES: '4',
      };
      await runHccm(env);
      // With check timings set, HCCM would ask for the check protocol "https", which the API does not have.
      await addVariedServices({ 'health-check-protocol': 'tcp' });
      await k.addService('bare');
      const names = [...NAMES, 'bare'];
      await Promise.all(names.map(ensuredByHccm));
      const before = { settings: trafficSettings(hetzner), statuses: await statusesOf(names) };
      const now = async () => ({ settings: trafficSettings(hetzner), statuses: await statusesOf(names) });
      const stopRequesting = await keepRequesting('plain');

      await runWarden('auto');
      const preview = await sandbox.cli(['plan', '--manage', 'all', '--cluster-name', 'prod']);
      expect(preview).toMatchObject({ code: 0, stdout: expect.stringContaining('default/bare') });
      await runHccm({ ...env, ...BALANCERS_OFF });
      await runWarden('all');
      for (const name of names) expect((await k.ready(name)).metadata.finalizers).toEqual([FINALIZER]);
      expect(await now()).toEqual(before);
      expect(kindsOf(writesBy(WARDEN_AGENT))).toEqual(new Set(['PUT /load_balancers/N']));
      expect((await k.service('bare')).metadata.annotations).toMatchObject({
        [`${HETZNER_PREFIX}location`]: 'nbg1',
        [`${HETZNER_PREFIX}algorithm-type`]: 'least_connections',
        [`${HETZNER_PREFIX}uses-proxyprotocol`]: 'true',
        [`${HETZNER_PREFIX}ipv6-disabled`]: 'true',
        [`${HETZNER_PREFIX}health-check-interval`]: '12s',
      });

      await runWarden('class');
      for (const name of names) await eventually(async () => expect(await finalizersOf(name)).toBeUndefined());
      await runHccm(env);
      await Promise.all(names.map(ensuredByHccm));
      expect(await now()).toEqual(before);
      expect(await stopRequesting()).toEqual([]);
      await expectHccmOwnsAll(names);
    });

    test('after release, HCCM takes the balancers that hcloud-warden created, with their addresses', async () => {
      const { hetzner } = sandbox;
      await runWarden('auto', HCCM_CHECKS);
      await addVariedServices();
      for (const name of NAMES) await k.ready(name);
      const statuses = (await statusesOf(NAMES)).map((status, at) =>
        PROXIED.includes(NAMES[at]) ? { ingress: status.ingress.map((each) => ({ ...each, ipMode: 'VIP' })) } : status,
      );
      const before = { settings: trafficSettings(hetzner), statuses };
      const stopRequesting = await keepRequesting('plain');

      await uninstallWarden();
      expect(await sandbox.cli(['release', '--yes', '--cluster-name', 'prod'])).toMatchObject({ code: 0 });
      await runHccm();
      await Promise.all(NAMES.map(ensuredByHccm));

      expect({ settings: trafficSettings(hetzner), statuses: await statusesOf(NAMES) }).toEqual(before);
      expect(await stopRequesting()).toEqual([]);
      await expectHccmOwnsAll(NAMES);
    });

    test('plan --manage class and release predict what HCCM then does to each balancer', async () => {
      const { hetzner } = sandbox;
      const stranger = hetzner.addServer({ name: 'database', network: 'k8s' });
      onTestFinished(() => void hetzner.deleteServer(stranger.id));
      const services = [{ listen_port: 5432, destination_port: 5432 }];
      hetzner.addBalancer({
        name: 'adopted',
        labels: { 'hcloud-warden/adopt': 'default' },
        network: 'k8s',
        services,
        targets: [stranger.id],
      });
      const names = Object.keys(HANDED_BACK);
      await runWarden('auto');
      for (const [name, { ports, spec, ...annotations }] of Object.entries(HANDED_BACK)) {
        await k.addService(name, { name, location: 'fsn1', ...annotations }, { ports, spec });
      }
      const classed = { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } };
      await k.addService('classed', { name: 'classed', location: 'fsn1' }, classed);
      for (const name of [...names, 'classed']) await k.ready(name);
      await warden.stop();
      const env = { HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE: 'least_connections' };
      await declareHccm(sandbox, { env: { ...env, ...BALANCERS_OFF, HCLOUD_NETWORK: 'k8s' } });
      const before = Object.fromEntries(names.map((name) => [name, hetzner.balancer(name)]));

      const plan = ['plan', '--manage', 'class', '--cluster-name', 'prod'];
      const forecasts = JSON.parse((await sandbox.cli([...plan, '--format', 'json'])).stdout).hccm;
      const planned = (await sandbox.cli(plan)).stdout;
      await uninstallWarden();
      const released = await sandbox.cli(['release', '--yes', '--cluster-name', 'prod']);
      const forecastIn = (text) => /Afterwards.*?(?=\n\n(Plan:|HCCM will then))/s.exec(text)[0];
      expect(forecastIn(released.stdout)).toBe(forecastIn(planned));
      expect(planned.replace(/\s+/g, ' ')).toContain('interrupt the traffic of default/adopted, default/per-port.');
      expect(released.stderr).toMatch(/Nothing will run the balancers of default\/classed\./);

      await runHccm(env);
      await Promise.all(names.filter((name) => name !== 'refused').map(ensuredByHccm));
      await eventually(() => /default\/refused.*health_check\.protocol/.test(hccm.logs()));
      const changesOf = (name) => forecasts.find(({ service }) => service === `default/${name}`).changes;
      for (const name of names) {
        expect(predictedChanges(changesOf(name)), name).toEqual(observedChanges(before[name], hetzner.balancer(name)));
      }
      expect(predictedChanges(changesOf('per-port'))).toContain('443 protocol: "https" -> "tcp"');
      expect(predictedChanges(changesOf('adopted'))).toEqual(
        expect.arrayContaining(['delete-listener 5432', `remove-target ${stranger.id} (public)`]),
      );
      expect(changesOf('refused').at(-1).summary).toMatch(/HCCM fails.*check protocol https/);

      // The way that release names for a Service of hcloud-warden's class keeps its address.
      const { ip } = hetzner.balancer('classed').public_net.ipv4;
      await k.deleteService('classed');
      await k.addService('classed', { name: 'classed' });
      expect((await ensuredByHccm('classed')).status.loadBalancer.ingress[0].ip).toBe(ip);

      expect(changesOf('adopted').at(-1).summary).toContain('deletes this balancer');
      await k.deleteService('adopted');
      expect(hetzner.balancer('adopted')).toBeUndefined();
    });

    async function expectHccmOwnsAll(names) {
      const { hetzner } = sandbox;
      for (const { labels } of hetzner.balancers())
        expect(Object.keys(labels).filter((key) => !key.startsWith('hcloud-warden/created-'))).toEqual([
          'hcloud-ccm/service-uid',
        ]);
      for (const name of names) {
        const service = await k.service(name);
        expect([service.metadata.finalizers, k.conditionOf(service)]).toEqual([[CLOUD_PROVIDER_FINALIZER], undefined]);
      }
      await Promise.all(names.map(k.deleteService));
      expect(hetzner.balancers()).toEqual([]);
    }
  });
});
