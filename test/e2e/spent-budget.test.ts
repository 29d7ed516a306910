import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { nodeFor } from '../../dev/sandbox/objects.ts';
import { type Rig, startRig } from './balancer-rig.ts';

const RESERVE = 10;
const SERVICES = Array.from({ length: 24 }, (_, at) => `web-${at}`);
/** Nothing refills by itself, in the simulator or in the product's estimate. The tests hand out each request. */
const TIMINGS = {
  hetzner: { budgetPeriodMs: 1e12, budgetWaitMs: 600_000 },
  controller: { share: { burst: 20, refillMs: 500 } },
};

let k: Rig;
let hetzner: Rig['hetzner'];
let nodes = 0;

beforeAll(async () => {
  k = await startRig({ dataPlane: false, timings: TIMINGS, rateLimit: { limit: 3600, refillPerSecond: 0 } });
  hetzner = k.hetzner;
  await k.serve('1h');
  await join();
  await Promise.all(SERVICES.map((name) => k.expose(name)));
  for (const name of SERVICES) await k.ready(name);
});
afterAll(() => k?.stop());

const join = () => k.addWorker({ name: `worker-${nodes++}`, network: 'k8s' });
const allJoined = () => eventually(() => hetzner.balancers().every(({ targets }) => targets.length === nodes));

/** Registers a Node as k3s does, in a dry run, and expects its provider ID. The reply tells the product the budget. */
async function lookUp() {
  const server = hetzner.server('k3s') ?? hetzner.addServer({ name: 'k3s' });
  await eventually(async () => {
    const { body } = await k.accepted('POST', '/api/v1/nodes?dryRun=All', nodeFor(server, { providerID: 'k3s://k3s' }));
    return body.spec.providerID === `hcloud://${server.id}`;
  });
}

/** Lets the product send this many requests beside the reserve. */
async function allow(requests: number) {
  hetzner.setRateLimit({ remaining: RESERVE + requests + 1 }, {});
  await lookUp();
}

describe.each([
  ['one bucket', 'one', false],
  ['two buckets', 'two', true],
])('with %s', (_name, suffix, actionsHaveOwnBudget) => {
  test('a new Service goes ahead of the targets of a new Node, and neither spends the reserve', async () => {
    hetzner.actionsHaveOwnBudget = actionsHaveOwnBudget;
    await allow(0);
    hetzner.clearRequests();
    await join();
    const isReady = async () => k.conditionOf(await k.service(`new-${suffix}`))?.status === 'True';
    /** What was left as each request arrived that competes with the lookups. */
    const left: number[] = [];
    const noteLeft = ({ path }) => {
      const competes = path !== '/servers' && !(actionsHaveOwnBudget && path.includes('/actions'));
      if (competes) left.push(hetzner.requestsLeft());
      return false;
    };
    onTestFinished(hetzner.fault({ match: noteLeft, status: 500 }));
    async function allowOneAtATime(isDone: () => unknown) {
      await eventually(async () => (await isDone()) || allow(1));
    }

    await allowOneAtATime(() => hetzner.writes().length > 0);
    await k.expose(`new-${suffix}`);
    const before = left.length;
    await allowOneAtATime(isReady);
    expect(left.length - before).toBeLessThan(SERVICES.length * 0.75);
    expect(Math.min(...left)).toBeGreaterThanOrEqual(RESERVE);
    await allow(3000);
    await allJoined();
  });
});

test('under half of the budget, the edits of a Service that keeps changing are applied together, and a new port does not wait', async () => {
  await allow(1500);
  hetzner.clearRequests();
  let edits = 0;
  const edit = () => k.annotate('web-0', { 'ipv4-rdns': `lb${++edits}.example.com` });
  const isPostponed = async () => (await k.events('web-0')).some(({ message }) => message.includes('changes often'));
  async function editUntil(isDone: () => unknown) {
    while (!(await isDone())) await Promise.all([edit(), sleep(50)]);
  }

  await editUntil(isPostponed);
  await k.patchService('web-0', { spec: { ports: [{ name: 'tcp-80', port: 81 }] } });
  await editUntil(() => k.portsOf('web-0').includes(81) && edits > 80);
  await eventually(() => hetzner.balancer('web-0').public_net.ipv4.dns_ptr === `lb${edits}.example.com`);
  expect(k.writesTo('web-0').filter((write) => write === 'change_dns_ptr').length).toBeLessThan(edits / 3);
  expect((await k.events('web-0')).filter(({ reason }) => reason === 'SyncLoadBalancerFailed')).toEqual([]);
});
