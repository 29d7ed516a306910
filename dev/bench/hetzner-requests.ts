import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../sandbox/eventually.ts';
import { HCCM_MISSING, hasHccm, startHccm } from '../sandbox/hccm.ts';
import type { Result, Run } from './results.ts';
import { endpointSlice, ingressService, PRIVATE_DEFAULTS } from './samples.ts';
import { ADMITTED, type Site, startSite, workerName } from './site.ts';

const NODES = 5;
const BALANCERS = 10;
const ACTION_MS = 1000;
/** This is longer than either controller's pause between two polls, of an action or of the health checks. */
const SILENCE_MS = 5500;
const FIRST_NODE_PORT = 31_000;
/** The time between changes. If it were shorter, the server list read for one change would be reused for the next. */
const APART_MS = 11_000;

/** The pods answer on every Node from the start. */
async function addBalanced({ create, driver, hetzner }: Site, at: number) {
  const service = ingressService(`web-${at}`, ADMITTED, PRIVATE_DEFAULTS);
  const ports = service.spec.ports.map((port, nth) => ({ ...port, nodePort: FIRST_NODE_PORT + 2 * at + nth }));
  const nodes = Array.from({ length: NODES }, (_, node) => workerName(node));
  for (const node of nodes) for (const { nodePort } of ports) await hetzner.serveBackend(node, nodePort);
  const slices = `/apis/discovery.k8s.io/v1/namespaces/${ADMITTED}/endpointslices`;
  await driver.accepted('POST', slices, endpointSlice(`web-${at}`, ADMITTED, nodes));
  await create({ ...service, spec: { ...service.spec, ports } });
}

async function addNode({ growTo, hetzner }: Site, at: number) {
  await growTo(at + 1);
  for (let port = 0; port < 2 * BALANCERS; port++) await hetzner.serveBackend(workerName(at), FIRST_NODE_PORT + port);
}

/** HCCM does not report health, so Hetzner's own status decides for it. */
async function isHealthy({ hetzner, driver }: Site, at: number): Promise<boolean> {
  const results = hetzner.balancer(`web-${at}`).targets.flatMap(({ health_status }) => health_status);
  const { conditions = [] } = (await driver.service(`${ADMITTED}/web-${at}`)).status;
  const ours = conditions.filter(({ type }) => type.startsWith('LoadBalancer'));
  return results.every(({ status }) => status === 'healthy') && ours.every(({ status }) => status === 'True');
}

async function isReady({ hetzner, driver }: Site, at: number): Promise<boolean> {
  const balancer = hetzner.balancer(`web-${at}`);
  if (balancer?.services.length !== 2 || balancer.targets.length !== NODES) return false;
  return (await driver.service(`${ADMITTED}/web-${at}`)).status.loadBalancer.ingress !== undefined;
}

async function untilSilent({ hetzner }: Site): Promise<void> {
  await eventually(async () => {
    const before = hetzner.requests.length;
    await sleep(SILENCE_MS);
    return hetzner.requests.length === before;
  });
}

type Check = () => boolean | Promise<boolean>;

/**
 * Times the change until `isDone`. Counts every request until `isConfirmed` and the controller is idle, including
 * admission's reads and action polls.
 */
async function costOf(site: Site, change: () => Promise<unknown>, isDone: Check, isConfirmed: Check = isDone) {
  site.hetzner.clearRequests();
  const start = performance.now();
  await change();
  await eventually(isDone, { intervalMs: 20, timeoutMs: 120_000 });
  const seconds = (performance.now() - start) / 1000;
  await eventually(isConfirmed, { timeoutMs: 120_000 });
  await untilSilent(site);
  return { seconds, requests: site.hetzner.requests.length };
}

export async function hetznerRequests(run: Run): Promise<Result[]> {
  if (!hasHccm()) {
    console.error(`  Skipped. ${HCCM_MISSING}`);
    return [];
  }
  const simulator = { dataPlane: true, healthCheckScale: 1 };
  const sites = await Promise.all([0, 1].map(() => startSite(run, { nodes: NODES, services: 0, simulator })));
  // The reads of a resync belong to no change, and have a row in the table of the request budget.
  await sites[0].startWarden(['--resync-period=1h']);
  run.defer((await startHccm(sites[1])).kill);

  async function fill(from: number, to: number): Promise<void> {
    await Promise.all(
      sites.map(async (site) => {
        site.hetzner.actionMs = 0;
        for (let at = from; at < to; at++) await addBalanced(site, at);
        for (let at = from; at < to; at++) await eventually(() => isReady(site, at), { timeoutMs: 120_000 });
        for (let at = from; at < to; at++) await eventually(() => isHealthy(site, at), { timeoutMs: 120_000 });
        await untilSilent(site);
        site.hetzner.actionMs = ACTION_MS;
      }),
    );
  }
  /** Both controllers mostly wait, so each round runs them side by side. */
  async function rounds(count: number, measure: (site: Site, round: number) => ReturnType<typeof costOf>) {
    const costs = [];
    for (let round = 0; round < count; round++) {
      const [pair] = await Promise.all([Promise.all(sites.map((site) => measure(site, round))), sleep(APART_MS)]);
      costs.push(pair);
    }
    return costs;
  }

  // These rounds are long and nearly identical, so five are enough.
  const count = Math.min(run.rounds, 5);
  await fill(0, BALANCERS - count);
  const created = await rounds(count, (site, round) => {
    const at = BALANCERS - count + round;
    return costOf(
      site,
      () => addBalanced(site, at),
      () => isReady(site, at),
      () => isHealthy(site, at),
    );
  });
  const joined = await rounds(count, (site, round) =>
    costOf(
      site,
      () => addNode(site, NODES + round),
      () => site.hetzner.balancers().every(({ targets }) => targets.length === NODES + round + 1),
    ),
  );

  const compare = (measure: string, costs, key: 'requests' | 'seconds', atMost?: number): Result => ({
    measure,
    unit: key === 'seconds' ? 's' : '',
    ours: costs.map(([ours]) => ours[key]),
    beside: { name: 'HCCM', figures: costs.map(([, hccm]) => hccm[key]) },
    goal: atMost === undefined ? undefined : { atMost },
  });
  return [
    compare(`Requests for a new balancer until it is healthy, 2 ports and ${NODES} Nodes`, created, 'requests', 0.3),
    compare('Time until it is ready', created, 'seconds', 1 / 4),
    compare(`Requests to add a Node to ${BALANCERS} balancers`, joined, 'requests', 1 / 3),
    compare('Time until it is a target of all', joined, 'seconds'),
  ];
}
