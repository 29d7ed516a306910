// How many requests a Service takes, at production timings.
import { describe, expect, test } from 'vitest';
import { run } from './script.ts';
import { secondsUntil } from './small-world.ts';
import { SET_UP } from './traffic/regressions.ts';
import { KEY, runWorkloads } from './traffic/workloads.ts';
import { startWorld } from './traffic/world.ts';
import { sleep } from './world/clock.ts';

const HOUR = 3600;

/** Runs the test in a cluster whose two Services have served for five minutes. */
const inWorld =
  (body: (world, ...rest) => Promise<void>) =>
  async (...rest) => {
    async function play(_, base) {
      const world = await startWorld(SET_UP, base);
      runWorkloads(world, () => {});
      await sleep(300);
      world.hetzner.clearRequests();
      await body(world, ...rest);
    }
    const { error } = await run({ play }, { seed: 1 });
    if (error) throw error;
  };

const lists = ({ hetzner }) => hetzner.requests.filter(({ path }) => path === '/load_balancers').length;

describe('the list of balancers', () => {
  test.each([
    ['healthy', () => {}],
    ['without pods', ({ apps }) => Object.assign(apps[0], { isScaledToZero: true })],
    [
      'behind a firewall',
      ({ machines }) => [...machines.values()].map((each) => Object.assign(each, { closed: 'public' })),
    ],
  ])(
    'is read only at the resyncs while a Service stays %s',
    inWorld(async (world, _, change) => {
      change(world);
      await sleep(300);
      world.hetzner.clearRequests();
      await sleep(HOUR);
      expect(lists(world)).toBeLessThanOrEqual(61);
    }),
  );

  test(
    'takes under a fifth of the budget while the pods flap for an hour',
    inWorld(async (world) => {
      for (let second = 0; second < HOUR; second += 6) {
        for (const app of world.apps) app.isScaledToZero = !app.isScaledToZero;
        await sleep(6);
      }
      expect(lists(world)).toBeLessThan(HOUR / 5);
    }),
  );
});

test.each([
  [
    'algorithm',
    (count) => ({
      metadata: { annotations: { [`${KEY}algorithm-type`]: count % 2 ? 'round_robin' : 'least_connections' } },
    }),
  ],
  ['health check', (count) => ({ metadata: { annotations: { [`${KEY}health-check-port`]: `${count + 1}` } } })],
  ['port', (count) => ({ spec: { ports: [{ name: 'web', port: 1000 + count }] } })],
])(
  'under half of the budget, a Service whose %s changes each second takes under half of the refill',
  inWorld(async ({ hetzner, cluster }, _, patchFor) => {
    hetzner.setRateLimit({ remaining: 1000 });
    for (let second = 0; second < 900; second++) {
      if (second === 300) hetzner.clearRequests();
      expect((await cluster.api('PATCH', '/api/v1/namespaces/default/services/web', patchFor(second))).status).toBe(
        200,
      );
      await sleep(1);
    }
    expect(hetzner.requests.length).toBeLessThan(300);
    const isPostponed = () =>
      cluster.store
        .get('services', 'default', 'web')
        .status.conditions.some(({ message }) => message.includes('changes often'));
    expect(await secondsUntil(() => !isPostponed())).toBeLessThan(120);
  }),
);
