// The cases of the `budget` benchmark. Each runs the built product at production timings, in a sandbox of its own.
import { setTimeout as sleep } from 'node:timers/promises';
import { driverFor } from '../sandbox/driver.ts';
import { eventually } from '../sandbox/eventually.ts';
import { nodeFor } from '../sandbox/objects.ts';
import { startSandbox } from '../sandbox/sandbox.ts';

export interface CaseOptions {
  actionsHaveOwnBudget: boolean;
  /** Shortens and shrinks the case, to try the benchmark itself. */
  quick: boolean;
}

const ACTION_MS = 1000;
const LONG_WAIT = { timeoutMs: 600_000, intervalMs: 250 };
/** This is longer than the pause between two reads of the balancers' health, for a list of three pages. */
const SILENCE_MS = 50_000;
const CREATED_AT_ONCE = 10;

type Project = Awaited<ReturnType<typeof startProject>>;

async function startProject({ actionsHaveOwnBudget, quick }: CaseOptions) {
  const options = { actionMs: 0, dataPlane: false, openapi: false as const, actionsHaveOwnBudget };
  const sandbox = await startSandbox({ hetzner: options });
  const { hetzner } = sandbox;
  const driver = driverFor(sandbox);
  let services = 0;
  let servers = 0;
  const addServer = () => hetzner.addServer({ name: `worker-${servers++}`, network: 'k8s' });
  const expose = (name: string) => driver.addService(name, { name, location: 'fsn1', type: 'lb21' });
  const isReady = async (name: string) => driver.conditionOf(await driver.service(name))?.status === 'True';

  return {
    ...driver,
    sandbox,
    hetzner,
    expose,
    isReady,
    serve: (resyncPeriod: string) => sandbox.startWarden({ args: ['--resync-period', resyncPeriod] }),
    async addNodes(count: number) {
      for (const server of Array.from({ length: count }, addServer))
        await driver.addNode(server, { providerID: `hcloud://${server.id}` });
    },
    /** Whether the Node of a new server, registering as k3s does, would get its provider ID. */
    async isLookedUp() {
      const server = addServer();
      const node = nodeFor(server, { providerID: `k3s://${server.name}` });
      const { body } = await driver.accepted('POST', '/api/v1/nodes?dryRun=All', node);
      return body.spec.providerID === `hcloud://${server.id}`;
    },
    /** Adds Services until there are `count`. What this costs is given back to the budget. */
    async growTo(count: number) {
      hetzner.actionMs = 0;
      while (services < count) {
        hetzner.setRateLimit({ remaining: 3600 });
        const names = Array.from({ length: Math.min(CREATED_AT_ONCE, count - services) }, () => `web-${services++}`);
        await Promise.all(names.map((name) => expose(name).then(() => eventually(() => isReady(name), LONG_WAIT))));
      }
      hetzner.actionMs = ACTION_MS;
    },
    allHaveTargets: (count: number) =>
      eventually(() => hetzner.balancers().every(({ targets }) => targets.length === count), LONG_WAIT),
    async untilSilent() {
      for (let seen = -1, since = 0; performance.now() - since < (quick ? 3000 : SILENCE_MS) || seen < 0; ) {
        if (hetzner.requests.length !== seen) [seen, since] = [hetzner.requests.length, performance.now()];
        await sleep(250);
      }
    },
  };
}

async function inProject<T>(options: CaseOptions, measure: (project: Project) => Promise<T>): Promise<T> {
  const project = await startProject(options);
  try {
    const figures = await measure(project);
    console.error(`  ${options.actionsHaveOwnBudget ? 'Two buckets' : 'One bucket'}: ${JSON.stringify(figures)}`);
    return figures;
  } finally {
    await project.sandbox.stop();
  }
}

/** Empties the budget, lets a Node join, and watches for a minute. A Service is created after the first write. */
async function starve(project: Project, name: string, { quick }: CaseOptions) {
  const { hetzner } = project;
  hetzner.clearRequests();
  hetzner.setRateLimit({ remaining: 0 });
  const end = performance.now() + (quick ? 30_000 : 60_000);
  await project.addNodes(1);
  const accepted = () => hetzner.writes().filter(({ status }) => status >= 200 && status < 300);
  while (accepted().length === 0 && performance.now() < end) await sleep(100);
  await project.expose(name);
  const [writesBefore, createdAt] = [accepted().length, performance.now()];
  let readySeconds: number | undefined;
  let leastLeft = hetzner.requestsLeft();
  while (performance.now() < end) {
    if (readySeconds === undefined && (await project.isReady(name)))
      readySeconds = (performance.now() - createdAt) / 1000;
    leastLeft = Math.min(leastLeft, hetzner.requestsLeft());
    await sleep(250);
  }
  const writes = accepted();
  const create = writes.findIndex(({ path }) => path === '/load_balancers');
  const lookups = [await project.isLookedUp(), await project.isLookedUp(), await project.isLookedUp()];
  hetzner.setRateLimit({ remaining: 3600 });
  return {
    writes: writes.length,
    writesAhead: create < 0 ? undefined : create - writesBefore,
    readySeconds,
    leastLeft,
    lookups: lookups.filter(Boolean).length,
  };
}

/** A Node joins 120 balancers with a full budget, and then 120 and 200 with an empty one. */
export function joiningNode(options: CaseOptions) {
  const [fewer, more] = options.quick ? [12, 20] : [120, 200];
  return inProject(options, async (project) => {
    const { hetzner } = project;
    await project.addNodes(2);
    await project.serve('1h');
    await project.growTo(fewer);
    await project.untilSilent();
    hetzner.clearRequests();
    await project.addNodes(1);
    await project.allHaveTargets(3);
    await project.untilSilent();
    const requestsEach = hetzner.requests.length / fewer;

    const starved = [await starve(project, 'new-1', options)];
    await project.allHaveTargets(4);
    await project.growTo(more - 1);
    await project.untilSilent();
    starved.push(await starve(project, 'new-2', options));
    await project.allHaveTargets(5);
    return { requestsEach, starved };
  });
}

/** One Service changes twice a second, with a third of the budget left. Its requests are counted in the first minute, and in the nine after it. */
export function changingService(options: CaseOptions, edit: 'algorithm' | 'port') {
  const [firstMs, laterMs] = options.quick ? [5000, 5000] : [60_000, 540_000];
  return inProject(options, async (project) => {
    const { hetzner } = project;
    await project.addNodes(2);
    await project.serve('1h');
    await project.growTo(1);
    await project.untilSilent();
    hetzner.setRateLimit({ remaining: 1200 });
    let edits = 0;
    const algorithm = () => (edits % 2 ? 'least_connections' : 'round_robin');
    function change() {
      edits++;
      if (edit === 'algorithm') return project.annotate('web-0', { 'algorithm-type': algorithm() });
      return project.patchService('web-0', { spec: { ports: [{ name: 'tcp-80', port: 1000 + edits }] } });
    }
    const isApplied = () =>
      edit === 'algorithm'
        ? hetzner.balancer('web-0').algorithm.type === algorithm()
        : `${project.portsOf('web-0')}` === `${1000 + edits}`;
    /** On a very busy machine a webhook can time out. The report shows how many edits went through. */
    function noteRefusal(error: Error) {
      edits--;
      console.error(`  ${error.message}`);
    }
    async function requestsDuring(durationMs: number) {
      hetzner.clearRequests();
      for (const end = performance.now() + durationMs; performance.now() < end; )
        await Promise.all([change().catch(noteRefusal), sleep(500)]);
      return hetzner.requests.length;
    }

    const first = await requestsDuring(firstMs);
    const laterPerSecond = (await requestsDuring(laterMs)) / (laterMs / 1000);
    const editsPerSecond = edits / ((firstMs + laterMs) / 1000);
    if (isApplied()) await change();
    const stoppedAt = performance.now();
    await eventually(isApplied, LONG_WAIT);
    const lastSeconds = (performance.now() - stoppedAt) / 1000;
    const failures = (await project.events('web-0')).filter(({ reason }) => reason === 'SyncLoadBalancerFailed');
    return {
      first,
      laterPerSecond,
      editsPerSecond,
      lastSeconds,
      failures: failures.length,
      isLookedUp: await project.isLookedUp(),
    };
  });
}

/** Counts the requests of 60 resyncs, which are an hour's. Each reconciles every Service once, and that is the clock. */
export function idleHour(options: CaseOptions) {
  const services = 20;
  return inProject(options, async (project) => {
    await project.addNodes(50);
    const first = await project.serve('1h');
    await project.growTo(services);
    await project.untilSilent();
    await first.stop();
    const warden = await project.serve('1s');
    async function resyncs() {
      const counts = (await warden.metrics()).matchAll(/^hcloud_warden_reconciles_total\S* (\d+)$/gm);
      return [...counts].reduce((sum, [, count]) => sum + Number(count), 0) / services;
    }
    await eventually(async () => (await resyncs()) >= 4, LONG_WAIT);
    project.hetzner.clearRequests();
    const until = (await resyncs()) + (options.quick ? 6 : 60);
    await eventually(async () => (await resyncs()) >= until, LONG_WAIT);
    return project.hetzner.requests.length;
  });
}
