import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { TIMINGS } from '../../src/runtime/timings.ts';
import { EXCLUSION, HCCM, type Rig, startRig } from './balancer-rig.ts';
import { healthDriver } from './health-rig.ts';

let k: Rig;
let hetzner: Rig['hetzner'];

beforeAll(async () => {
  // The counts of requests depend on the pauses between reads and between polls.
  k = await startRig({ timings: 'production', dataPlane: false, rateLimit: { limit: 3600 } });
  hetzner = k.hetzner;
  await k.serve('1h');
});
afterAll(() => k?.stop());

const reconciles = () => k.metric('reconciles_total');
const requestsTo = (path) => hetzner.requests.filter((request) => request.path === path).length;
const tally = () =>
  JSON.stringify([...new Set(hetzner.requests.map(({ path }) => path))].map((p) => [p, requestsTo(p)]));

/** Waits out the reconcile that follows the controller's write to a Service's status. Gives the count of reconciles. */
async function atRest(quietMs = 1500) {
  let count: number;
  await eventually(async () => {
    count = await reconciles();
    await sleep(quietMs);
    return (await reconciles()) === count;
  });
  return count;
}

describe('changes', () => {
  test('a new balancer with 2 ports and 5 Nodes on a network takes 1 write', async ({ annotate }) => {
    await k.addPool('five', Array(5).fill({}));
    await k.expose('new', {}, { ports: [80, 443] });
    await k.ready('new', /2 ports of this Service to 5 targets/);
    await atRest();
    await annotate(tally());
    expect(hetzner.balancer('new').private_net).toHaveLength(1);
    expect(hetzner.writes()).toMatchObject([{ method: 'POST', path: '/load_balancers' }]);
  });

  test('a Node heartbeat causes no reconcile', async () => {
    await k.addPool('beating', [{}]);
    await k.expose('steady');
    await k.ready('steady');
    // A new balancer is read again for a while, since its health checks are expected to give a verdict.
    await healthDriver(k).health('steady', 'NoVerdict');
    const before = await atRest(2 * TIMINGS.controller.health.longestPollMs);
    hetzner.clearRequests();
    for (let beat = 0; beat < 10; beat++) {
      const conditions = [{ type: 'Ready', status: 'True', lastHeartbeatTime: new Date(beat * 10_000).toISOString() }];
      await k.accepted('PATCH', '/api/v1/nodes/beating-1/status', { status: { conditions } });
    }
    expect(await atRest()).toBe(before);

    await k.patchNode('beating-1', { metadata: { labels: { may: 'matter' } } });
    await eventually(async () => (await reconciles()) > before);
    expect(hetzner.requests).toEqual([]);
  });

  test('100 Nodes joining at once take at most 25 server reads, and each gets its ID', async ({ annotate }) => {
    await k.clear();
    const servers = Array.from({ length: 100 }, (_, at) => hetzner.addServer({ name: `join-${at}`, network: 'k8s' }));
    const admitted = await Promise.all(servers.map((server) => k.addNode(server)));
    await eventuallyPasses(async () => {
      const { body } = await k.accepted('GET', '/api/v1/nodes');
      const ids = Object.fromEntries(body.items.map(({ metadata, spec }) => [metadata.name, spec.providerID]));
      expect(ids).toEqual(Object.fromEntries(servers.map(({ name, id }) => [name, `hcloud://${id}`])));
    });
    await atRest();
    await annotate(`${tally()}, ${admitted.filter(({ spec }) => spec.providerID).length} IDs set at admission`);
    expect(requestsTo('/servers')).toBeLessThanOrEqual(25);
  });
});

describe('50 servers and 20 Services', () => {
  const SERVICES = Array.from({ length: 20 }, (_, at) => `idle-${at}`);
  // Server reads are at least a second apart, so two periods must last longer than that.
  const PERIOD_MS = 600;
  let kubernetesWrites: number;

  /** Each resync reconciles every Service once, so that count is a clock which slows down with the machine. */
  async function resyncs(count) {
    const until = (await reconciles()) + count * SERVICES.length;
    await eventually(async () => (await reconciles()) >= until, { timeoutMs: 170_000, intervalMs: PERIOD_MS / 2 });
  }

  beforeAll(async () => {
    await k.clear();
    await k.addPool('fifty', Array(50).fill({}));
    await Promise.all(SERVICES.map((name) => k.expose(name, { type: 'lb21' })));
    for (const name of SERVICES) await k.ready(name, /50 targets/);
    // No check runs here, so each Service's health changes once more, when the checks have had their time.
    for (const name of SERVICES) await healthDriver(k).health(name, 'NoVerdict');
    await atRest();
    hetzner.clearRequests();
    kubernetesWrites = k.cluster.writesBy(WARDEN_USER).length;
    await k.serve(`${PERIOD_MS}ms`);
    await resyncs(4);
  });

  test('reconciles of converged Services write nothing, to Hetzner or Kubernetes, even after a restart', () => {
    expect(hetzner.writes()).toEqual([]);
    expect(k.cluster.writesBy(WARDEN_USER).slice(kubernetesWrites)).toEqual([]);
  });

  test(`${HCCM}#661: an idle hour takes at most 120 requests`, async ({ annotate }) => {
    hetzner.clearRequests();
    await resyncs(60);
    await annotate(`${hetzner.requests.length} requests: ${tally()}`);
    expect(hetzner.requests.length).toBeLessThanOrEqual(120);
    expect(hetzner.writes()).toEqual([]);
    expect(k.cluster.writesBy(WARDEN_USER).slice(kubernetesWrites)).toEqual([]);
  });

  test('drift repair yields when few requests remain, while a real change and a Node lookup go through', async () => {
    const algorithmOf = (name) => hetzner.balancer(name).algorithm.type;
    const drift = (name) =>
      hetzner.edit(name, (stored) => Object.assign(stored.algorithm, { type: 'least_connections' }));
    hetzner.setRateLimit({ remaining: 100, refillPerSecond: 0 });
    await eventually(async () => (await k.metric('hetzner_rate_limit_remaining')) < 200);
    await atRest();
    hetzner.clearRequests();
    drift('idle-0');
    await sleep(6 * PERIOD_MS);
    expect(hetzner.requests).toEqual([]);

    await k.annotate('idle-1', { 'algorithm-type': 'least_connections' });
    await eventually(() => algorithmOf('idle-1') === 'least_connections');
    const server = hetzner.addServer({ name: 'latecomer' });
    await k.addNode(server, { labels: { [EXCLUSION]: '' } });
    await eventually(async () => expect((await k.node('latecomer')).spec.providerID).toBe(`hcloud://${server.id}`));

    await atRest();
    drift('idle-2');
    hetzner.setRateLimit({ remaining: 3600 });
    // The next reply tells of the new budget.
    await k.annotate('idle-1', { 'algorithm-type': null });
    await eventually(() => expect(['idle-0', 'idle-2'].map(algorithmOf)).toEqual(['round_robin', 'round_robin']));
  });
});
