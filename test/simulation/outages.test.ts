// Outages that the scripts cannot draw, since they need several ports, many Services or one failing endpoint at Hetzner.
import { expect, test } from 'vitest';
import { inSmallWorld, secondsUntil } from './small-world.ts';
import { sleep } from './world/clock.ts';

test(
  'a conversion goes on when its first Node is deleted and the old route closes',
  inSmallWorld(async (world) => {
    await world.expose('web', { 'use-private-ip': 'false' });
    await world.k.annotate('web', { 'use-private-ip': 'true' });
    await sleep(3);
    world.passes = (_, { isPrivate }) => isPrivate;
    await sleep(8);
    await world.k.deleteNode('n1');
    world.hetzner.deleteServer('n1');
    await sleep(30);
    expect(world.serving()).toEqual(['n2', 'n3']);
  }),
);

test(
  'a setting that Hetzner keeps answering with a 503 holds no rollback up',
  inSmallWorld(async (world) => {
    await world.expose('web');
    world.passes = ({ health_check }) => health_check.port !== 9;
    await world.k.annotate('web', {
      'health-check-port': '9',
      'health-check-interval': '3s',
      'health-check-timeout': '2s',
    });
    await sleep(2);
    world.hetzner.fault({ method: 'POST', path: /change_type/, status: 503, times: Infinity });
    await world.k.annotate('web', { type: 'lb21' });
    await secondsUntil(() => world.serving().length === 0);
    expect(await secondsUntil(() => world.serving().length > 0)).toBeLessThan(30);
  }),
);

test(
  'a port on which nothing answers keeps no cordoned Node among the targets',
  inSmallWorld(async (world) => {
    world.passes = ({ listen_port }) => listen_port === 80;
    await world.expose('web', {}, { ports: [80, 443] });
    await world.k.patchNode('n1', { spec: { unschedulable: true } });
    await sleep(3);
    expect(world.serving()).toEqual(['n2', 'n3']);
  }),
);

test(
  'full balancers that fail on every Node try other Nodes ever less often',
  inSmallWorld(
    async (world) => {
      for (const name of ['a', 'b', 'c']) await world.expose(name);
      world.passes = () => false;
      const writesInAnHour = async () => {
        world.hetzner.clearRequests();
        await sleep(3600);
        return world.hetzner.writes().length;
      };
      const [first, second] = [await writesInAnHour(), await writesInAnHour()];
      expect([second > 0, second < first / 3]).toEqual([true, true]);
    },
    { nodes: 8, maxTargets: 5 },
  ),
);

test.each([0, 3, 6, 9, 12])(
  'a quick check that fails is rolled back, when it replaces a slow one %i s into its round',
  inSmallWorld(async (world, delay) => {
    const spec = { externalTrafficPolicy: 'Local' };
    await world.expose('web', { 'hcloud-warden/graceful': 'false' }, { spec });
    world.passes = ({ health_check }) => health_check.protocol === 'tcp';
    await sleep(delay);
    await world.k.annotate('web', { 'hcloud-warden/graceful': 'true', 'health-check-retries': '1' });
    await sleep(120);
    expect(world.serving()).toEqual(['n1', 'n2', 'n3']);
  }),
);
