import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { HealthWatch } from '../../../src/controller/health-watch.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { CachedRead } from '../../../src/state/cached-read.ts';
import { balancer, heldBy, listener, service, snapshot, target, upTo } from '../core/plan/snapshot.ts';
import { recordingLog } from '../kube/recording-log.ts';

const HOUR = 3600;
const CHECK = { protocol: 'tcp', port: 30_080, interval: 3, timeout: 2, retries: 2 };

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const seconds = (count) => vi.advanceTimersByTimeAsync(count * 1000);

/** Services at production timings on a fake clock. Each `world` is what Kubernetes and Hetzner know of one of them. */
async function watching(start = {}, count = 1) {
  const worlds = upTo(count).map(() => ({
    verdicts: ['healthy'],
    pods: ['n1'],
    check: CHECK,
    plan: undefined,
    ...start,
  }));
  const run = { reads: 0, error: undefined, canAfford: true, conditions: [] };
  const balancerOf = ({ verdicts, check }, at) =>
    balancer({
      id: at + 1,
      labels: heldBy(`${at}`),
      services: [{ ...listener(80), health_check: check }],
      targets: verdicts.map((status, id) => ({ ...target(id + 1), health_status: [{ listen_port: 80, status }] })),
    });
  const read = async () => {
    run.reads++;
    if (run.error) throw run.error;
    return worlds.map(balancerOf);
  };
  const balancers = new CachedRead({ subject: 'The list', read, spacingMs: 0, log: recordingLog().log });
  const reconcile = (at) => {
    const { pods, plan, status } = worlds[at];
    const web = service(`${at}`, {}, { status });
    run.conditions[at] = watch.observe(web, snapshot([web], balancers.current.value, { endpoints: pods }), plan);
  };
  const watch = new HealthWatch({
    balancers,
    resyncMs: 60_000,
    timings: TIMINGS.controller.health,
    canAffordReads: () => run.canAfford,
    onRead: (key) => reconcile(Number(key.split('/')[1])),
    signal: new AbortController().signal,
  });
  async function resync() {
    await balancers.readAfter(performance.now() + 1).catch(() => undefined);
    for (const at of worlds.keys()) reconcile(at);
    run.reads--;
  }
  await resync();
  return Object.assign(run, {
    watch,
    resync,
    reconcile,
    world: worlds[0],
    reason: () => run.conditions[0].reason,
    /** The controller has written to the balancer, and read it again. */
    async write(change) {
      Object.assign(worlds[0], change);
      await resync();
    },
    setPods(pods, at = 0) {
      worlds[at].pods = pods;
      watch.noteChange(`shop/${at}`);
      reconcile(at);
    },
  });
}

describe('a verdict from before a change', () => {
  test.each([
    ['another check', { check: { ...CHECK, port: 8080 } }],
    ['a new target that is green at first', { verdicts: ['unhealthy', 'healthy'] }],
  ])('does not count after %s until the check has had its time', async (_name, change) => {
    const run = await watching();
    await run.write(change);
    await seconds(9);
    expect(run.reason()).toBe('AwaitingVerdict');
    await seconds(4);
    expect(run.reason()).toBe('Healthy');
  });

  test('is replaced as soon as Hetzner gives another', async () => {
    const run = await watching({ check: { ...CHECK, interval: 60 } });
    await run.write({ check: { ...run.world.check, port: 8080 }, verdicts: ['unknown'] });
    run.world.verdicts = ['healthy'];
    await seconds(2);
    expect(run.reason()).toBe('Healthy');
  });

  test('still counts when only the pace of the check changes', async () => {
    const run = await watching();
    await run.write({ check: { ...CHECK, interval: 15 } });
    expect(run.reason()).toBe('Healthy');
  });

  test('is withdrawn before the write, and the next leader does not trust it either', async () => {
    const status = { conditions: [{ type: 'LoadBalancerReady', status: 'True' }] };
    const run = await watching({ status, plan: { steps: [{ kind: 'add-listener' }] } });
    expect(run.reason()).toBe('AwaitingVerdict');
    expect((await watching({ status: { conditions: run.conditions } })).reason()).toBe('AwaitingVerdict');
  });

  test('neither hides that the last pod has gone, nor blames the first pod that is back', async () => {
    const run = await watching();
    run.setPods([]);
    expect(run.reason()).toBe('NoReadyPods');
    expect(run.watch.targetCounts.map(({ value }) => value)).toEqual([0, 1, 0]);
    run.world.verdicts = ['unhealthy'];
    await seconds(30);
    run.setPods(['n1']);
    await seconds(5);
    expect(run.reason()).toBe('AwaitingVerdict');
    run.world.verdicts = ['healthy'];
    await seconds(2);
    expect(run.reason()).toBe('Healthy');
  });

  test('does not blame a pod that came while a new listener was failing for the lack of one', async () => {
    const run = await watching({ verdicts: [], pods: [] });
    await run.write({ verdicts: ['unknown'] });
    await seconds(5);
    run.setPods(['n1']);
    run.world.verdicts = ['unhealthy'];
    await seconds(6);
    expect(run.reason()).toBe('AwaitingVerdict');
    await seconds(6);
    expect(run.reason()).toBe('TargetsFailing');
  });

  test('proves nothing once Hetzner cannot be read, or has not been read for long', async () => {
    const run = await watching();
    await seconds(400);
    run.reconcile(0);
    expect(run.conditions[0]).toMatchObject({ reason: 'Unverified', message: expect.stringContaining('budget') });
    run.error = new Error('It is down');
    await run.resync();
    expect(run.conditions[0]).toMatchObject({ status: 'Unknown', message: expect.stringMatching(/It is down\.$/) });
  });
});

describe('the reads beside the resyncs', () => {
  test.each(['healthy', 'unhealthy', 'unknown'])(
    'are none in an idle hour with a target that is %s',
    async (verdict) => {
      const run = await watching({ verdicts: [verdict] });
      for (let minute = 0; minute < 60; minute++) await seconds(60).then(run.resync);
      expect(run.reads).toBe(0);
    },
  );

  test('end when a change never gets its verdict', async () => {
    const run = await watching();
    await run.write({ check: { ...CHECK, port: 8080 }, verdicts: ['unknown'] });
    await seconds(60);
    expect(run.reason()).toBe('NoVerdict');
    const { reads } = run;
    await seconds(HOUR);
    expect([reads <= 10, run.reads]).toEqual([true, reads]);
  });

  test('go on for a plan that awaits a verdict, ever more slowly, even when the budget is low', async () => {
    const run = await watching();
    run.canAfford = false;
    await run.write({ plan: { steps: [], awaitsVerdict: true } });
    await seconds(10);
    expect(run.reads).toBeGreaterThanOrEqual(5);
    await seconds(HOUR);
    expect(run.reads).toBeLessThanOrEqual(40);
  });

  test('stop for anything else when the budget is low', async () => {
    const run = await watching();
    run.canAfford = false;
    run.setPods([]);
    await seconds(60);
    expect(run.reads).toBe(0);
  });

  test.for([
    [1, 170],
    [8, 560],
  ])(
    'while the pods of %i Services flap for an hour, are at most %i',
    { timeout: 120_000 },
    async ([count, most], { annotate }) => {
      const run = await watching({ verdicts: ['unhealthy'] }, count);
      for (let second = 0; second < HOUR; second += 5) {
        const at = (second / 5) % count;
        run.setPods(Math.floor(second / 5 / count) % 2 ? ['n1'] : [], at);
        await seconds(5);
      }
      await annotate(`${run.reads} reads`);
      expect(run.reads).toBeLessThanOrEqual(most);
    },
  );

  test('through a rollout over 25 Nodes are few, and leave enough to follow an outage after it', async ({
    annotate,
  }) => {
    const run = await watching();
    for (let step = 0; step < 50; step++) {
      run.setPods(['n1']);
      await seconds(15);
    }
    await annotate(`${run.reads} reads`);
    expect(run.reads).toBeLessThanOrEqual(70);
    await run.write({ verdicts: ['unhealthy'], pods: [] });
    run.setPods(['n1']);
    run.world.verdicts = ['healthy'];
    await seconds(2);
    expect(run.reason()).toBe('Healthy');
  });
});
