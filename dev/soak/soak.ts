// The process of a soak. main.ts starts it in a new network namespace, as for a traffic trial.
import fc from 'fast-check';
import { driverFor } from '../sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../sandbox/eventually.ts';
import { BRIDGE_ADDRESS, startNetwork } from '../sandbox/nodes/network.ts';
import { nodeFactory } from '../sandbox/nodes/nodes.ts';
import { Workload } from '../sandbox/nodes/workload.ts';
import { startSandbox, type Warden } from '../sandbox/sandbox.ts';
import { startClient } from '../traffic/client.ts';
import { operatorFor, pause } from '../traffic/operator.ts';
import { expectSteady, STEADY } from '../traffic/steady.ts';
import { Timeline } from '../traffic/timeline.ts';
import type { Loss } from '../traffic/trial.ts';
import { disturbancesFor, FAULTS } from './disturbances.ts';
import { askForSample, SAMPLE_SECONDS, samplesOf, trendOf } from './memory.ts';
import { startReplicas } from './replicas.ts';
import { shortLivedServices } from './short-lived.ts';

const SERVICES = [
  { name: 'local', policy: 'Local' as const },
  { name: 'proxy', policy: 'Local' as const, annotations: { 'uses-proxyprotocol': 'true' } },
  { name: 'cluster', policy: 'Cluster' as const },
];
const FAULT_EVERY_SECONDS = 20;
/** The share of the time in which leaders are restarted. The leader then stays, and its memory is followed. */
const LEADER_CHANGES_SHARE = 1 / 3;
/** A request that was sent this shortly before a power cut may still be under way. */
const UNDER_WAY_SECONDS = 1;

const { minutes, seed, programs } = JSON.parse(process.argv[2]);
const failures: string[] = [];
const counts = new Map<string, number>();
const powerCuts: { from: number; to: number }[] = [];

const network = await startNetwork(programs);
const sandbox = await startSandbox({
  network: false,
  extraSans: [BRIDGE_ADDRESS],
  hetzner: { healthCheckScale: 1, actionMs: 1000 },
});
const { hetzner } = sandbox;
const driver = driverFor(sandbox);
const timeline = new Timeline(hetzner);
const register = await nodeFactory(sandbox, network, programs);
const replicas = await startReplicas(sandbox, (text) => failures.push(text));
const operator = operatorFor({ driver, hetzner, timeline, register, onDisruption: async () => {} });
const services = SERVICES.map((each) => ({ ...each, workload: new Workload(driver, network, each.name, 80) }));

const count = (what: string) => counts.set(what, (counts.get(what) ?? 0) + 1);
function record(what: string): void {
  count(what);
  timeline.note(`== ${what}`);
  console.error(`${timeline.now().toFixed(0).padStart(6)} s  ${what}`);
}

const untilSteady = () =>
  eventuallyPasses(() => {
    for (const service of services) expectSteady(hetzner.balancer(service.name), service, operator);
  }, STEADY);

async function duringPowerCut(cut: () => Promise<void>): Promise<void> {
  const from = timeline.now() - UNDER_WAY_SECONDS;
  await cut();
  await untilSteady();
  powerCuts.push({ from, to: timeline.now() });
}

async function setUp(): Promise<void> {
  const nodes = [await operator.joinNode(), await operator.joinNode(), await operator.joinNode()];
  for (const { name, policy, annotations, workload } of services) {
    for (const node of nodes.slice(0, 2)) await operator.startPod(workload, node);
    const spec = { externalTrafficPolicy: policy, selector: { app: name } };
    await driver.addService(name, { name, location: 'fsn1', ...annotations }, { ports: [80], spec });
  }
  await untilSteady();
  await hetzner.settle();
}

/** Calls `work` every so many seconds, until the function that this gives is called. */
function every(seconds: number, work: () => void): () => void {
  const timer = setInterval(work, seconds * 1000);
  return () => clearInterval(timer);
}

/** Runs rounds in which each disturbance comes once. Gives the replica whose memory was followed. */
async function disturb(): Promise<Warden | undefined> {
  const workloads = services.map(({ workload }) => workload);
  const disturbances = disturbancesFor({ sandbox, operator, workloads, replicas, record, duringPowerCut });
  const names = Object.keys(disturbances);
  const liveOnce = await shortLivedServices(sandbox, driver, replicas);
  const startedAt = timeline.now();
  const progress = () => (timeline.now() - startedAt) / (minutes * 60);
  let followed: Warden | undefined;
  let faults = 0;
  const stops = [
    every(SAMPLE_SECONDS, () => followed && askForSample(followed)),
    every(FAULT_EVERY_SECONDS, () => {
      const [fault] = fc.sample(fc.constantFrom(...FAULTS), { seed: seed + ++faults, numRuns: 1, unbiased: true });
      // A fault that no request has met yet is dropped, so that they do not pile up in a quiet time.
      hetzner.clearFaults();
      hetzner.fault(fault);
      timeline.note(`The next fault: ${JSON.stringify(fault)}`);
      count('fault armed at Hetzner');
    }),
  ];
  try {
    for (let round = 0; progress() < 1; round++) {
      const order = fc.shuffledSubarray(names, { minLength: names.length });
      for (const name of fc.sample(order, { seed: seed + round, numRuns: 1 })[0]) {
        if (progress() >= 1 || failures.length > 0) return followed;
        if (progress() >= LEADER_CHANGES_SHARE) followed ??= await replicas.spareLeader();
        record(name);
        // Nothing can be written while the API server is down.
        if (name.includes('API server')) await disturbances[name]().then(liveOnce);
        else await Promise.all([disturbances[name](), liveOnce()]);
        count('Service created, changed and deleted');
        await untilSteady();
      }
    }
    return followed;
  } finally {
    for (const stop of stops) stop();
    hetzner.clearFaults();
  }
}

function judgeTraffic(sent: number, lost: Loss[]): Loss[] {
  const during = ({ from, to }) => lost.filter(({ sentAt }) => sentAt >= from && sentAt <= to);
  const inCuts = powerCuts.map(during).filter((losses) => losses.length > 0);
  const excused = new Set(inCuts.flat());
  const others = lost.filter((loss) => !excused.has(loss));
  const longest = Math.max(0, ...inCuts.map((losses) => losses.at(-1).sentAt - losses[0].sentAt));
  console.log(`Requests sent: ${sent}. Lost outside a power cut: ${others.length}.`);
  console.log(`Lost in power cuts: ${excused.size}, for at most ${longest.toFixed(1)} s each time.`);
  if (others.length > 0) failures.push(`${others.length} requests were lost outside a power cut.`);
  return others;
}

function judgeMemory(replica: Warden | undefined): void {
  const samples = replica ? samplesOf(replica) : [];
  for (const kind of ['heap', 'rss']) {
    const trend = trendOf(samples.map((sample) => sample[kind]));
    const figures = trend?.medians.map((mebibytes) => `${mebibytes.toFixed(1)} MiB`).join(', then ');
    console.log(`Memory (${kind}): ${figures ?? 'not judged, since the soak was too short'}.`);
    if (trend?.keepsGrowing) failures.push(`The memory (${kind}) keeps growing.`);
  }
}

async function judgeLeftovers(): Promise<void> {
  for (const { name } of services) await driver.deleteService(name);
  await hetzner.settle();
  const left = hetzner.balancers().map(({ name }) => name);
  console.log(`Balancers left after the last Service: ${left.length}.`);
  if (left.length > 0) failures.push(`Orphans: ${left.join(', ')}.`);
}

await setUp();
hetzner.clearRequests();
const clients = services.map(({ name }) => ({
  name,
  ...startClient(hetzner, hetzner.addressOf(name, 80), () => timeline.now()),
}));
await eventually(() => clients.every(({ answerers }) => answerers.size >= 2));
const followed = await disturb().catch((error) => void failures.push(error.stack));
await pause(5);
const replies = await Promise.all(
  clients.map(async ({ name, stop }) => (await stop()).map((reply) => ({ ...reply, service: name }))),
);
const lost = replies
  .flat()
  .filter(({ failure }) => failure)
  .map(({ sentAt, service, failure }) => ({ sentAt, service, cause: failure }))
  .sort((a, b) => a.sentAt - b.sentAt);

console.log(`A soak of ${minutes} minutes, with the seed ${seed}:`);
for (const [what, times] of [...counts].sort()) console.log(`${String(times).padStart(6)}  ${what}`);
console.log(`Requests to Hetzner: ${hetzner.requests.length}.`);
const unexcused = judgeTraffic(replies.flat().length, lost);
judgeMemory(followed);
await judgeLeftovers().catch((error) => failures.push(error.stack));
const logs = [...replicas.running].map((replica) => replica.logs().slice(-4000));
await replicas.stop();
await sandbox.stop().catch((error) => failures.push(error.stack));
if (failures.length > 0) console.error([timeline.print(unexcused), ...logs].join('\n\n'));
console.log(failures.length > 0 ? `The soak failed.\n${failures.join('\n')}` : 'The soak passed.');
// The reaper ends kube-proxy and the pods, and the namespaces go with them.
process.exit(failures.length > 0 ? 1 : 0);
