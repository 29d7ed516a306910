import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { reportHealth } from '../../../src/controller/health.ts';
import { ServiceState } from '../../../src/controller/service-state.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { balancer, heldBy, listener, service, snapshot, target } from '../core/plan/snapshot.ts';

const CHECK = { protocol: 'tcp', port: 30_080, interval: 3, timeout: 2, retries: 2 };

beforeEach(() => vi.useFakeTimers({ toFake: ['performance'] }));
afterEach(() => vi.useRealTimers());

/** A leader that has seen one Service. The result takes a change, lets seconds pass, and gives the report after them. */
function watching(start = {}) {
  const world = { statuses: ['healthy'], pods: ['n1'], check: CHECK, ...start };
  const state = new ServiceState(TIMINGS.controller);
  function report() {
    const { statuses, pods, check, status, plan, obstacle } = world;
    const live = balancer({
      labels: heldBy('web'),
      services: [{ ...listener(80), health_check: check }],
      targets: statuses.map((status, id) => ({ ...target(id + 1), health_status: [{ listen_port: 80, status }] })),
    });
    const web = service('web', {}, { status });
    const times = { startedAt: performance.now(), listedAt: performance.now() };
    const observed = state.observe(web, snapshot([web], [live], { endpoints: pods }), times, {});
    const { condition, counts } = reportHealth(observed, plan, obstacle);
    return { ...condition, counts: counts.map(({ value }) => value) };
  }
  report();
  return (change, seconds = 0) => {
    Object.assign(world, change);
    report();
    vi.advanceTimersByTime(seconds * 1000);
    return report();
  };
}

test.each([
  ['another check', { check: { ...CHECK, port: 8080 } }],
  ['a new target that is healthy at first', { statuses: ['unhealthy', 'healthy'] }],
])('a status does not count after %s until the check has had its time', (_name, change) => {
  const after = watching();
  expect([after(change, 14).reason, after({}, 1).reason]).toEqual(['AwaitingVerdict', 'Healthy']);
});

test('a status counts as soon as it has changed', () => {
  const after = watching();
  after({ check: { ...CHECK, port: 8080 }, statuses: ['unknown'] }, 1);
  expect(after({ statuses: ['healthy'] }).reason).toBe('Healthy');
});

test('a status still counts when only the pace of the check changes', () => {
  expect(watching()({ check: { ...CHECK, interval: 15, timeout: 1 } }).reason).toBe('Healthy');
});

test('a change that never gets a result is reported as that', () => {
  expect(watching()({ check: { ...CHECK, port: 8080 }, statuses: ['unknown'] }, 60).reason).toBe('NoVerdict');
});

test('the condition is withdrawn before a write, and the next leader does not trust the status either', () => {
  const status = { conditions: [{ type: 'LoadBalancerReady', status: 'True' }] };
  const condition = watching()({ status, plan: { steps: [{ kind: 'add-listener' }] } });
  expect(condition.reason).toBe('AwaitingVerdict');
  expect(watching({ status: { conditions: [condition] } })({}).reason).toBe('AwaitingVerdict');
});

test('an old status neither hides that the last pod has gone, nor blames the first pod that is back', () => {
  const after = watching();
  expect(after({ pods: [] })).toMatchObject({ reason: 'NoReadyPods', counts: [0, 1, 0] });
  after({ statuses: ['unhealthy'] }, 30);
  expect(after({ pods: ['n1'] }, 5).reason).toBe('AwaitingVerdict');
  expect(after({ statuses: ['healthy'] }).reason).toBe('Healthy');
});

test('a pod that came while a new listener was failing for the lack of one is not blamed', () => {
  const after = watching({ statuses: [], pods: [] });
  after({ statuses: ['unknown'] }, 5);
  expect(after({ pods: ['n1'], statuses: ['unhealthy'] }, 14).reason).toBe('AwaitingVerdict');
  expect(after({}, 1).reason).toBe('TargetsFailing');
});

test('a status proves nothing while Hetzner cannot be read', () => {
  expect(watching()({ obstacle: 'It is down' })).toMatchObject({
    reason: 'Unverified',
    message: expect.stringMatching(/It is down\.$/),
    counts: [0, 0, 1],
  });
});
