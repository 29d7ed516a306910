// What a resync and a new balancer cost, and that the work which is left out hides nothing.
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { OPPOSITE_BEHAVIOUR } from '../../dev/simulator/unconfirmed.ts';
import { ServiceState } from '../../src/controller/service-state.ts';
import { inSmallWorld, secondsUntil } from './small-world.ts';
import { sleep } from './world/clock.ts';

const conditionOf = ({ cluster }, type, name = 'web') =>
  cluster.store.get('services', 'default', name).status.conditions?.find((each) => each.type === type);
const isHealthy = (world, name) => conditionOf(world, 'LoadBalancerHealthy', name)?.status === 'True';
const eventsOf = ({ cluster }, reason) => cluster.server.events.filter((each) => each.reason === reason);

/** Gives a function that returns how many plans the Service has had since this call. */
function countPlans(name) {
  const observe = vi.spyOn(ServiceState.prototype, 'observe');
  onTestFinished(() => observe.mockRestore());
  return () => observe.mock.calls.filter(([{ metadata }]) => metadata.name === name).length;
}

describe('a Service that has not changed', () => {
  test(
    'is planned twice in an hour, while its neighbour keeps drifting',
    inSmallWorld(async (world) => {
      await world.expose('web');
      await world.expose('other');
      const plans = countPlans('web');
      for (let minute = 0; minute < 60; minute++) {
        world.hetzner.edit('other', (stored) => {
          stored.services = [];
        });
        await sleep(60);
      }
      expect(plans()).toBeGreaterThanOrEqual(1);
      expect(plans()).toBeLessThanOrEqual(2);
    }),
  );

  test.each([
    ['its listener', (stored) => Object.assign(stored, { services: [] })],
    ['its targets', (stored) => Object.assign(stored, { targets: [] })],
  ])(
    'gets %s back at the next resync',
    inSmallWorld(async (world, _, drift) => {
      await world.expose('web');
      world.hetzner.edit('web', drift);
      const isWhole = ({ services, targets }) => services.length === 1 && targets.length > 0;
      expect(isWhole(world.hetzner.balancer('web'))).toBe(false);
      expect(await secondsUntil(() => isWhole(world.hetzner.balancer('web')))).toBeLessThan(65);
    }),
  );

  test(
    'is planned at every resync while one of its targets fails',
    inSmallWorld(async (world) => {
      await world.expose('web');
      world.passes = (_, { name }) => name !== 'n2';
      await sleep(300);
      const plans = countPlans('web');
      await sleep(600);
      expect([isHealthy(world), plans()]).toEqual([true, 10]);
    }),
  );

  test(
    'reports an outage and its end',
    inSmallWorld(async (world) => {
      await world.expose('web');
      world.passes = () => false;
      expect(await secondsUntil(() => !isHealthy(world))).toBeLessThan(75);
      world.passes = () => true;
      expect(await secondsUntil(() => isHealthy(world))).toBeLessThan(90);
    }),
  );

  test(
    'is unverified while Hetzner cannot be read, and is repaired afterwards',
    inSmallWorld(async (world) => {
      await world.expose('web');
      const mend = world.hetzner.fault({ status: 503, times: Number.POSITIVE_INFINITY });
      expect(await secondsUntil(() => !isHealthy(world))).toBeLessThan(90);
      mend();
      await sleep(300);
      world.hetzner.edit('web', (stored) => {
        stored.services = [];
      });
      expect(await secondsUntil(() => world.hetzner.balancer('web').services.length === 1)).toBeLessThan(65);
    }),
  );

  test(
    'keeps a Warning Event about its balancer from expiring',
    inSmallWorld(async (world) => {
      await world.expose('web');
      world.hetzner.edit('web', (stored) => {
        stored.public_net.ipv4.blocked = true;
      });
      await sleep(59 * 60);
      expect(eventsOf(world, 'AddressBlocked')).toHaveLength(2);
    }),
  );

  test(
    'gets a Warning Event at the next resync if it could not be written',
    inSmallWorld(async (world) => {
      await world.expose('web');
      world.hetzner.edit('web', (stored) => {
        stored.public_net.ipv4.blocked = true;
      });
      await world.cluster.server.refuseEvents(90);
      expect(eventsOf(world, 'AddressBlocked')).toEqual([]);
      expect(await secondsUntil(() => eventsOf(world, 'AddressBlocked').length > 0)).toBeLessThan(65);
    }),
  );
});

test.each([
  ['expected', {}, 8, 17],
  ['opposite', OPPOSITE_BEHAVIOUR, 9, 8],
])(
  "a new balancer is healthy after few requests, under the %s guesses at Hetzner's behaviour",
  inSmallWorld(
    async (world, _, behaviour, requests, seconds) => {
      await world.expose('first');
      Object.assign(world.hetzner, behaviour, { actionMs: 1000 });
      await sleep(15);
      world.hetzner.clearRequests();
      const exposed = world.expose('web');
      await sleep(1);
      expect(await secondsUntil(() => isHealthy(world))).toBeLessThan(seconds);
      await sleep(10);
      expect(world.hetzner.requests).toHaveLength(requests);
      await exposed;
    },
    { nodes: 5 },
  ),
);
