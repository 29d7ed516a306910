// The health checks and the controller both run at their real pace here, with no resync in the test's time.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { OPPOSITE_BEHAVIOUR } from '../../dev/simulator/unconfirmed.ts';
import { type Rig, startRig } from './balancer-rig.ts';
import { healthDriver, healthOf } from './health-rig.ts';

const PACE = { 'health-check-interval': '3s', 'health-check-timeout': '2s', 'health-check-retries': '2' };
const BAD_CHECK = { ...PACE, 'health-check-port': '8099' };

describe.concurrent.each([
  ['expected', {}],
  ['opposite', OPPOSITE_BEHAVIOUR],
])("under the %s guesses at Hetzner's behaviour", (_name, behaviour) => {
  let k: Rig;
  let h: ReturnType<typeof healthDriver>;

  beforeAll(async () => {
    k = await startRig({ ...behaviour, healthCheckScale: 1, timings: 'production' });
    h = healthDriver(k);
    await k.serve('1h');
  });
  afterAll(() => k?.stop());

  /** Gives every status that the condition has until it has this reason. */
  async function statusesUntil(name, reason) {
    const seen = new Set();
    for (const end = Date.now() + 90_000; Date.now() < end; await sleep(200)) {
      const condition = healthOf(await k.service(name));
      seen.add(condition?.status);
      if (condition?.reason === reason) return seen;
    }
    throw new Error(`${name} never had the reason ${reason}`);
  }

  test('a new balancer behind a firewall is never healthy', async () => {
    await h.putPods('walled', ['walled-1', 'walled-2']);
    await h.create('walled', {}, {}, (node) => k.hetzner.firewall(node, 'all'));
    expect(
      await statusesUntil('walled', behaviour.omitsHealthDetail ? 'TargetsFailing' : 'CheckTimesOut'),
    ).not.toContain('True');
  }, 120_000);

  test('a bad check that comes with the pods is rolled back, though Hetzner still shows them failing', async () => {
    const nodes = await h.create('lag');
    await h.health('lag', 'NoReadyPods');
    const balancer = () => k.hetzner.balancer('lag');
    await eventually(() => balancer().targets.every(({ health_status }) => health_status[0].status === 'unhealthy'));
    await h.deploy('lag', nodes);
    await eventually(async () => healthOf(await k.service('lag')).reason !== 'NoReadyPods');
    await k.annotate('lag', BAD_CHECK);
    await eventually(() => balancer().services[0].health_check.port === 8099);
    await eventually(() => balancer().services[0].health_check.port !== 8099);
    await k.answer('lag', 80);
  }, 240_000);

  test('the gate follows the pods, and does not pass on the verdicts from before a broken check', async ({
    annotate,
  }) => {
    const nodes = await h.create('web');
    await h.health('web', 'NoReadyPods');
    await h.deploy('web', nodes);
    const startedAt = Date.now();
    await h.health('web', 'Healthy');
    await annotate(`true ${Date.now() - startedAt} ms after the pods were ready`);
    expect(await k.hetzner.request('web', 80)).toMatchObject({ status: 200 });

    await k.annotate('web', BAD_CHECK);
    await eventually(() => k.hetzner.balancer('web').services[0].health_check.port === 8099);
    expect(healthOf(await k.service('web')).status).not.toBe('True');
    // The change is rolled back once it has failed, and only then may the Service be healthy again.
    await eventually(
      async () => {
        const { status } = healthOf(await k.service('web'));
        const isBroken = k.hetzner.balancer('web').services[0].health_check.port === 8099;
        return isBroken ? status === 'True' : true;
      },
      { timeoutMs: 90_000 },
    );
    expect(k.hetzner.balancer('web').services[0].health_check.port).not.toBe(8099);
    await h.health('web', 'Healthy');
    await annotate(`${k.hetzner.requests.filter(({ path }) => path === '/load_balancers').length} lists in all`);
  }, 240_000);
});
