// Every wait of the planner for a verdict, with health checks at their real pace.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { RECORDS } from '../../dev/sandbox/ownership-accidents.ts';
import { OPPOSITE_BEHAVIOUR } from '../../dev/simulator/unconfirmed.ts';
import { healthyTargets, type Rig, startRig } from './balancer-rig.ts';

const PUBLIC = { 'use-private-ip': 'false' };
const NOT_GRACEFUL = { 'hcloud-warden/graceful': 'false' };
const PATIENTLY = { timeoutMs: 240_000 };

const BEHAVIOURS = {
  default: {},
  opposite: { ...OPPOSITE_BEHAVIOUR, beforeFirstVerdict: 'healthy' },
};

describe.concurrent.each(Object.keys(BEHAVIOURS))("with Hetzner's %s behaviour", { timeout: 480_000 }, (behaviour) => {
  let k: Rig;

  beforeAll(async () => {
    k = await startRig({ ...BEHAVIOURS[behaviour], healthCheckScale: 1, timings: 'production' });
    await k.serve('1h');
  });
  afterAll(() => k?.stop());

  // One test restarts the only replica while the others run, so a write to a Service is repeated until it is admitted.
  const annotate = (name, annotations) => eventuallyPasses(() => k.annotate(name, annotations));

  async function serving(pool, count, annotations, options?) {
    const servers = await k.addPool(pool, Array(count).fill({}));
    await eventuallyPasses(() => k.expose(pool, { 'node-selector': `pool=${pool},!spare`, ...annotations }, options));
    await k.runPods(
      pool,
      servers.map(({ name }) => name),
    );
    await k.ready(pool);
    await allHealthy(pool);
    return servers;
  }
  const allHealthy = (name) =>
    eventually(() => healthyTargets(k.hetzner.balancer(name)) === k.targetsOf(name).length, PATIENTLY);
  const says = (name, text) =>
    eventually(async () => k.conditionOf(await k.service(name)).message.includes(text), PATIENTLY);
  async function isVerified(name) {
    const key = `rollback.${(await k.service(name)).metadata.uid}`;
    await eventually(async () => !(await k.accepted('GET', RECORDS)).body.data[key], PATIENTLY);
  }
  // The API may list a server twice.
  const targetsOf = (name) => [...new Set(k.targetsOf(name))];
  const checkOf = (name) => k.hetzner.balancer(name).services[0].health_check;

  // All of these Services wait for a verdict while the leader changes, so the new leader must finish what the old began.
  test('what fails is rolled back, and what works is kept', async ({ expect }) => {
    const [dead, alone, local] = await Promise.all([
      serving('dead', 3, { ...PUBLIC, ...NOT_GRACEFUL }),
      serving('alone', 1, PUBLIC),
      serving('local', 2, { ...PUBLIC, ...NOT_GRACEFUL }, { spec: { externalTrafficPolicy: 'Local' } }),
    ]);
    const { healthCheckNodePort, ports } = (await k.service('local')).spec;
    for (const { name } of local) await k.hetzner.serveBackend(name, healthCheckNodePort, { body: 'ok' });
    const repairs = [
      ...[...dead, ...alone].map(({ name }) => k.hetzner.firewall(name, 'all', { only: 'private' })),
      ...local.map(({ name }) => k.hetzner.firewall(name, healthCheckNodePort)),
    ];
    const publicTargets = k.history(
      'dead',
      ({ targets }) => new Set(targets.filter((one) => !one.use_private_ip).map(({ server }) => server.id)).size,
    );

    await annotate('dead', { 'use-private-ip': 'true' });
    await annotate('alone', { 'use-private-ip': 'true' });
    await annotate('local', { 'hcloud-warden/graceful': 'true' });
    await eventually(
      () => checkOf('local').port === healthCheckNodePort && `${targetsOf('alone')}` === 'alone-1:private',
    );
    await k.serve('1h');

    await says('local', 'the old check was put back');
    await says('alone', 'was rolled back');
    await says('dead', 'was rolled back');
    expect(checkOf('local').port).toBe(ports[0].nodePort);
    expect(targetsOf('alone')).toEqual(['alone-1']);
    expect(targetsOf('dead')).toEqual(['dead-1', 'dead-2', 'dead-3']);
    expect(Math.min(...publicTargets)).toBe(2);
    for (const name of ['dead', 'alone', 'local']) await k.answer(name, 80);
    await k.hasEvent('local', 'Warning', /kubectl annotate --overwrite service local -n default hcloud-warden\/retry=/);

    for (const repair of repairs) repair();
    await Promise.all([allHealthy('local'), allHealthy('alone')]);
    for (const name of ['local', 'alone']) {
      const [, command] = /"kubectl (.*?)"/.exec(k.conditionOf(await k.service(name)).message);
      await k.cluster.kubectl(command.split(' '));
    }
    await eventually(
      () => checkOf('local').port === healthCheckNodePort && `${targetsOf('alone')}` === 'alone-1:private',
    );
    await Promise.all([isVerified('local'), isVerified('alone')]);
    expect(checkOf('local').port).toBe(healthCheckNodePort);
    expect(targetsOf('alone')).toEqual(['alone-1:private']);
    for (const name of ['alone', 'local']) await k.answer(name, 80);
  });

  test('a private address from which no target answers is given up', async ({ expect }) => {
    const [{ name: server }] = await serving('moved', 1, { 'private-ipv4': '10.0.1.220' });
    // The Node's own firewall admits only the old address.
    let repair: (() => void) | undefined;
    k.history('moved', ({ private_net }) => {
      if (private_net[0]?.ip === '10.0.1.221') repair ??= k.hetzner.firewall(server, 'all');
      if (private_net[0]?.ip === '10.0.1.220') repair?.();
    });
    await annotate('moved', { 'private-ipv4': '10.0.1.221' });
    await says('moved', 'so it goes back to 10.0.1.220');
    await allHealthy('moved');
    expect(k.hetzner.balancer('moved').private_net).toMatchObject([{ ip: '10.0.1.220' }]);
    expect((await k.hetzner.request('moved', 80)).body).toBe('moved-1 moved:80');
  });

  test('the last healthy target stays for as long as its replacement fails', async ({ expect }) => {
    await serving('swap', 1, {});
    const spare = await k.addWorker({ name: 'swap-2', network: 'k8s' }, { labels: { pool: 'next' } });
    await annotate('swap', { 'node-selector': 'pool=next' });
    await says('swap', 'these targets stay until one is');
    await sleep(25_000);
    expect(targetsOf('swap')).toEqual(['swap-1:private', 'swap-2:private']);
    await k.runPods('swap', [spare.name]);
    await eventually(() => `${targetsOf('swap')}` === 'swap-2:private', PATIENTLY);
    expect((await k.hetzner.request('swap', 80)).body).toBe('swap-2 swap:80');
  });
});

test('a new leader does not rely on a target that Hetzner has yet to check', async ({ expect, onTestFinished }) => {
  const k = await startRig({ ...BEHAVIOURS.opposite, healthCheckScale: 1, timings: 'production' });
  onTestFinished(() => k.stop());
  await k.serve('1h');
  await k.addPool('old', [{}]);
  await k.addPool('new', [{}]);
  await k.expose('web', { 'node-selector': 'pool=old' });
  await k.runPods('web', ['old-1']);
  await k.ready('web');
  const targets = () => [...new Set(k.targetsOf('web'))];

  await k.annotate('web', { 'node-selector': 'pool=new' });
  await eventually(() => targets().length === 2);
  await k.serve('1h');
  const isKept = async () => k.conditionOf(await k.service('web')).message.includes('these targets stay until one is');
  await eventually(async () => targets().length < 2 || (await isKept()), PATIENTLY);
  expect(targets()).toEqual(['new-1:private', 'old-1:private']);
});
