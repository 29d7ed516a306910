import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { balancerAction } from '../../../src/core/api/hetzner-writes.ts';
import { isUnanswered } from '../../../src/hetzner/errors.ts';
import { PRIORITY, RequestGroup } from '../../../src/hetzner/rate-limit.ts';
import { CloudCache } from '../../../src/state/cloud-cache.ts';
import { recordingLog } from '../kube/recording-log.ts';
import { addServers, cloudClient, hetzner, requestsTo, useSimulator } from './clients.ts';

useSimulator();

const RESERVE = 10;
/** With this period no token comes back during a test, so the client learns of a refill only from a reply. */
const NO_REFILL = { budgetPeriodMs: 1e12 };

function setUp(timings = {}) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const { signal } = stop;
  const cloud = cloudClient({ timings: { ...NO_REFILL, ...timings } });
  const cache = new CloudCache({ cloud, log: recordingLog().log, signal });
  const lookUp = () => cloud.listServers(signal, new RequestGroup(PRIORITY.joiningNode));
  return {
    cloud,
    cache,
    lookUp,
    /** Sets the budget so that `remaining` are left after the lookup which tells the client. */
    async leave(remaining: number) {
      hetzner.setRateLimit({ remaining: remaining + 1, refillPerSecond: 0 }, {});
      await lookUp();
    },
    change(id: number, priority: number = PRIORITY.change) {
      const write = balancerAction(id, 'change_algorithm', { type: 'least_connections' });
      const writer = cloud.writer({ signal, assertMayWrite() {} });
      return writer.withPriority(priority).send(write);
    },
  };
}

const addBalancers = (count: number) =>
  Array.from({ length: count }, (_, at) => hetzner.addBalancer({ name: `b${at}` }).id);
const writtenIds = () => hetzner.writes().map(({ path }) => Number(path.split('/')[2]));

describe.each([
  ['one bucket', false],
  ['two buckets', true],
])('with %s', (_name, actionsHaveOwnBudget) => {
  beforeEach(() => void Object.assign(hetzner, { actionsHaveOwnBudget, actionMs: 0 }));

  test('the budget is that of the lists, whichever reply came last', async () => {
    const { cloud, leave, change } = setUp();
    await leave(100);
    await change(addBalancers(1)[0]);
    expect(cloud.budget.limit).toBe(3600);
    expect(cloud.budget.remaining).toBe(99);
  });

  test('only a lookup spends the reserve', async () => {
    const { cloud, cache, leave, change } = setUp({ budgetWaitMs: 100 });
    await leave(RESERVE + 5);
    const work = [...addBalancers(20).map((id) => change(id, PRIORITY.noHealthyTarget)), cloud.listCertificates()];
    await Promise.allSettled([...work, ...Array.from({ length: 20 }, () => cloud.listServers())]);
    expect(hetzner.requestsLeft()).toBeGreaterThanOrEqual(RESERVE);
    expect((await cache.serverIndexAfter(performance.now())).servers).toBeDefined();
    expect(hetzner.requests.filter(({ status }) => status === 429)).toEqual([]);
  });

  test('requests that wait go in the order of need, and then of arrival', async () => {
    const { leave, change } = setUp();
    const [drift, first, second, created, down] = addBalancers(5);
    await leave(RESERVE);
    const writes = [
      change(drift, PRIORITY.drift),
      change(first),
      change(second),
      change(created, PRIORITY.newService),
      change(down, PRIORITY.noHealthyTarget),
    ];
    await leave(RESERVE + 1);
    await writes[4];
    // A second bucket has now shown itself, and lets the others go at once.
    for (const write of actionsHaveOwnBudget ? [] : writes.slice(0, 4).map((_, at) => writes[[3, 1, 2, 0][at]])) {
      await leave(RESERVE + 1);
      await write;
    }
    await Promise.all(writes);
    expect(writtenIds()[0]).toBe(down);
    if (!actionsHaveOwnBudget) expect(writtenIds()).toEqual([down, created, first, second, drift]);
  });

  test('a write that waits too long is not sent, and says why', async () => {
    const { leave, change } = setUp({ budgetWaitMs: 20 });
    await leave(RESERVE);
    const error = await change(addBalancers(1)[0]).catch((cause) => cause);
    expect(error).toMatchObject({ kind: 'transient', message: expect.stringContaining('request budget is spent') });
    expect(isUnanswered(error)).toBe(false);
    expect(hetzner.writes()).toEqual([]);
  });

  test('callers share a list that still waits for the budget, however late they ask', async () => {
    const { cache, leave } = setUp();
    await leave(RESERVE);
    const early = cache.balancers.readAfter(performance.now());
    await leave(RESERVE);
    const askedAt = performance.now();
    const late = cache.balancers.readAfter(askedAt);
    await leave(100);
    await Promise.all([early, late]);
    expect(requestsTo('/load_balancers')).toHaveLength(1);
    expect(cache.balancers.current.startedAt).toBeGreaterThanOrEqual(askedAt);
  });

  test('a lookup does not wait behind a read of the servers that waits for the budget', async () => {
    const { cache, leave } = setUp();
    await leave(RESERVE);
    const waiting = cache.servers.readAfter(performance.now(), undefined, PRIORITY.drift);
    await leave(RESERVE);
    expect((await cache.serverIndexAfter(performance.now())).servers).toBeDefined();
    await waiting;
  });

  test('the reserve holds two reads of a long server list', async () => {
    const { cloud, lookUp } = setUp({ budgetWaitMs: 20 });
    addServers(400);
    // The first page is read twice.
    hetzner.setRateLimit({ remaining: 9 + 18, refillPerSecond: 0 });
    await lookUp();
    await expect(cloud.listBalancers()).rejects.toMatchObject({ code: 'budget_reserved' });
    await lookUp();
    expect(await lookUp()).toHaveLength(400);
  });
});

describe('with two buckets', () => {
  beforeEach(() => void Object.assign(hetzner, { actionsHaveOwnBudget: true, actionMs: 0 }));

  test('actions go on while the lists have only the reserve', async () => {
    const { leave, change } = setUp();
    const [first, ...others] = addBalancers(30);
    await change(first);
    await leave(RESERVE);
    await Promise.all(others.map((id) => change(id)));
    expect(hetzner.requestsLeft()).toBe(RESERVE);
  });

  test('a 429 for an action holds up no lookup', async () => {
    const { lookUp, change } = setUp({ rateLimitPause: { firstMs: 600_000, longestMs: 600_000 } });
    hetzner.setRateLimit({}, { remaining: 0, refillPerSecond: 0 });
    change(addBalancers(1)[0]).catch(() => undefined);
    await vi.waitFor(() => expect(hetzner.writes()).toMatchObject([{ status: 429 }]), 10_000);
    await lookUp();
    expect(await lookUp()).toEqual([]);
  });
});
