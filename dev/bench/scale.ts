import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../sandbox/eventually.ts';
import { commandRows } from './commands.ts';
import { type Product, sendReview } from './contenders.ts';
import { LIMITED, liveService, startFullSite, untilHealthy, useUpReads } from './full-site.ts';
import { compareLoads, type Load, PLACEHOLDER, UNITS } from './load.ts';
import { markdownRows, markdownTable, type Result, type Run, unlessFailed } from './results.ts';
import { creationReview, nodeConditions, updateReview } from './samples.ts';
import { forEachOf, type Site, workerName } from './site.ts';
import { cpuMs, peakRssMiB, untilQuiet } from './usage.ts';
import { webhookRows } from './webhooks.ts';

const SIZES = [
  { nodes: 50, services: 5 },
  { nodes: 500, services: 50 },
  { nodes: 500, services: 500 },
  { nodes: 5000, services: 500 },
];
const TARGETS_OF_LB11 = 25;
const HEARTBEATS = 200;
const REVIEW_PAUSE_MS = 20;
const CHECK_TIME_MS = 25_000;
/** Each round starts the product on the largest cluster, and its figures hardly vary. */
const MOST_ROUNDS = 3;

const sizeOf = ({ nodeCount, services }: Site) => `${nodeCount().toLocaleString('en')} Nodes, ${services} Services`;

/** Measures the CPU time of one resync, from its list of balancers until the process is quiet, so without idle time. */
async function resyncCpu({ hetzner, services }: Site, product: Product): Promise<number> {
  await untilQuiet(product.pid);
  hetzner.clearRequests();
  const reconcilesBefore = await product.reconciles();
  let cpuBefore = cpuMs(product.pid);
  await eventually(
    () => {
      if (hetzner.requests.length > 0) return true;
      cpuBefore = cpuMs(product.pid);
      return false;
    },
    { intervalMs: 20 },
  );
  await untilQuiet(product.pid);
  const cpu = cpuMs(product.pid) - cpuBefore;
  const reconciles = (await product.reconciles()) - reconcilesBefore;
  if (hetzner.writes().length > 0) throw new Error('A resync wrote to Hetzner, so the cluster had not settled');
  // A slow reply can be mistaken for the end of a resync, so an incomplete count fails this sample.
  return reconciles === services ? cpu : Promise.reject(new Error(`${reconciles} reconciles of ${services} Services`));
}

async function resyncs(run: Run, site: Site, env = {}): Promise<number[]> {
  const product = await site.startWarden(['--resync-period=5s'], { env });
  // A new leader plans every Service until the health checks have had their time.
  await sleep(run.quick ? 0 : CHECK_TIME_MS);
  const costs: number[] = [];
  while (costs.length < run.rounds) {
    const { cpu } = await eventually(async () => ({ cpu: await resyncCpu(site, product) }), { timeoutMs: 120_000 });
    costs.push(cpu);
  }
  await product.kill();
  return costs;
}

async function resyncCosts(run: Run, site: Site): Promise<Result[]> {
  const plansAlways = { WARDEN_TEST_TIMINGS: JSON.stringify({ controller: { replanMs: 1 } }) };
  const ours = await resyncs(run, site);
  const beside = { name: 'With a plan for each', figures: await resyncs(run, site, plansAlways) };
  return [{ measure: `CPU a resync with no change, ${sizeOf(site)}`, unit: 'ms', ours, beside, goal: { atMost: 0.2 } }];
}

/** Measures the peak RSS over a start, the first reconcile of every Service, and two resyncs. */
export async function peakRss(site: Site, nodeFlags?: string[]): Promise<number> {
  // In the largest cluster, resyncs this close together may leave no quiet moment, and a peak needs none.
  const product = await site.startWarden(['--resync-period=2s'], { waitsUntilQuiet: false, nodeFlags });
  await eventually(async () => (await product.reconciles()) >= 3 * site.services, { intervalMs: 1000 });
  const peak = peakRssMiB(product.pid);
  await product.kill();
  return peak;
}

async function peaks(run: Run, small: Site, large: Site): Promise<Result[]> {
  const rounds: number[][] = [];
  for (let round = 0; round < run.rounds; round++)
    rounds.push(await Promise.all([small, large].map((site) => peakRss(site))));
  return [
    {
      measure: `Peak RSS, ${sizeOf(large)}`,
      unit: 'MiB',
      ours: rounds.map(([, peak]) => peak),
      beside: { name: sizeOf(small), figures: rounds.map(([peak]) => peak) },
      goal: { atMost: 1.6 },
    },
  ];
}

/** Sends one review after another during a resync of every Service in each round, and gives the slowest answers. */
async function slowestReviews(run: Run, site: Site): Promise<Result[]> {
  const product = await site.startWarden(['--resync-period=2s'], { waitsUntilQuiet: false });
  await useUpReads(product);
  const create = creationReview(PLACEHOLDER, { type: 'lb11' }, LIMITED);
  const slowest: number[] = [];
  while (slowest.length < run.rounds) {
    const until = (await product.reconciles()) + site.services;
    const waits: number[] = [];
    let isOver = false;
    const resync = eventually(async () => (await product.reconciles()) >= until, { intervalMs: 1000 }).finally(() => {
      isOver = true;
    });
    for (; !isOver; await sleep(REVIEW_PAUSE_MS)) {
      const start = performance.now();
      await sendReview(product.validateUrl, create);
      waits.push(performance.now() - start);
    }
    await resync;
    slowest.push(Math.max(...waits));
  }
  await product.kill();
  return [{ measure: `The slowest review during a resync, ${sizeOf(site)}`, unit: 'ms', ours: slowest }];
}

/** Compares the CPU time of the same reviews in two clusters. No resync falls into the time. */
async function reviewCosts(run: Run, small: Site, large: Site): Promise<Result[]> {
  const loads: Record<string, Load> = {};
  const products = await Promise.all([small, large].map((site) => site.startWarden(['--resync-period=1h'])));
  await Promise.all(products.map(useUpReads));
  // The smallest type has no room for either cluster, so both answers carry that warning.
  const create = creationReview(PLACEHOLDER, { type: 'lb11' }, LIMITED);
  for (const [at, webhook] of products.entries()) {
    const { allowed, warnings } = await sendReview(webhook.validateUrl, create);
    if (!allowed || warnings?.length !== 1) throw new Error(`A create must pass with one warning, not: ${warnings}`);
    loads[`create${at}`] = { webhook, review: create };
  }
  for (const [at, site] of [small, large].entries()) {
    loads[`update${at}`] = { webhook: products[at], review: updateReview(PLACEHOLDER, await liveService(site)) };
  }
  const figures = await compareLoads(run, loads);
  await Promise.all(products.map((product) => product.kill()));
  const compare = (measure: string, load: string, key: keyof typeof UNITS, atMost: number) => ({
    measure: `${measure}, ${sizeOf(large)}`,
    unit: UNITS[key],
    ours: figures[`${load}1`][key],
    beside: { name: sizeOf(small), figures: figures[`${load}0`][key] },
    goal: { atMost },
  });
  return [
    compare('CPU to validate a create', 'create', 'cpu', 1.3),
    compare('CPU to validate an update', 'update', 'cpu', 1.3),
    compare('RSS under that load', 'create', 'rss', 1.6),
  ];
}

async function heartbeats(run: Run, site: Site): Promise<Result[]> {
  const product = await site.startWarden(['--resync-period=1h']);
  // A Service is reconciled again one second after the controller writes to it, so wait for that to pass.
  await sleep(2000);
  const [reconciles, cpu] = [[], []];
  let time = Date.now();
  for (let round = 0; round < run.rounds; round++) {
    const reconcilesBefore = await product.reconciles();
    const cpuBefore = cpuMs(product.pid);
    await forEachOf(HEARTBEATS, (at) => {
      time += 1000;
      const status = { conditions: nodeConditions(new Date(time).toISOString()) };
      return site.driver.accepted('PATCH', `/api/v1/nodes/${workerName(at % site.nodeCount())}/status`, { status });
    });
    await untilQuiet(product.pid);
    cpu.push(((cpuMs(product.pid) - cpuBefore) * 1000) / HEARTBEATS);
    reconciles.push((await product.reconciles()) - reconcilesBefore);
  }
  await product.kill();
  const total = reconciles.reduce((sum, count) => sum + count);
  return [
    { measure: `Reconciles for ${run.rounds * HEARTBEATS} heartbeats`, unit: '', ours: [total], goal: { atMost: 0 } },
    { measure: 'CPU a heartbeat', unit: 'µs', ours: cpu },
  ];
}

/** The balancers are made while there are few Nodes, since each write reads the simulator's whole server list. */
export async function loadedSite(run: Run, nodes: number, services: number) {
  const site = await startFullSite(run, { nodes: TARGETS_OF_LB11, services });
  const first = await site.startWarden();
  await untilHealthy(site);
  await first.kill();
  await site.growTo(nodes);
  // This start updates the status of every Service, to name the Nodes that its balancer has no room for.
  const product = await site.startWarden();
  const peak = peakRssMiB(product.pid);
  await product.kill();
  return { site, peak };
}

export async function scale(wholeRun: Run): Promise<string> {
  const run = { ...wholeRun, rounds: Math.min(wholeRun.rounds, MOST_ROUNDS) };
  const shrunk = (count: number, least: number) => Math.max(least, run.quick ? count / 5 : count);
  const loaded = await Promise.all(
    SIZES.map(({ nodes, services }) => loadedSite(run, shrunk(nodes, 50), shrunk(services, 5))),
  );
  const [small, medium, manyServices, large] = loaded.map(({ site }) => site);
  const results = [
    ...(await unlessFailed(reviewCosts(wholeRun, small, large))),
    ...(await unlessFailed(peaks(run, small, large))),
    { measure: 'Peak RSS while every Service changes, one run', unit: 'MiB', ours: [loaded.at(-1).peak] },
    ...(await unlessFailed(slowestReviews(run, large))),
    ...(await unlessFailed(resyncCosts(wholeRun, manyServices))),
    ...(await unlessFailed(resyncCosts(wholeRun, large))),
    ...(await unlessFailed(heartbeats(run, medium))),
  ];
  const sites = [small, medium, large];
  const rows = [...(await unlessFailed(webhookRows(run, sites))), ...(await unlessFailed(commandRows(run, sites)))];
  return `${markdownTable(results)}\n\n${markdownRows(['Interface', ...sites.map(sizeOf)], rows)}`;
}
