import { Agent } from 'node:https';
import { IMAGE_NODE_FLAGS, type Product } from './contenders.ts';
import { LIMITED, liveService, startFullSite, untilHealthy, useUpReads } from './full-site.ts';
import { compareLoads, type Load, PLACEHOLDER, UNITS } from './load.ts';
import { interleave, median, type Result, type Run, withCleanup } from './results.ts';
import { creationReview, updateReview } from './samples.ts';
import { loadedSite, peakRss } from './scale.ts';
import { podReview, timeReview } from './webhooks.ts';

const ALL = 'all';
const PODS_A_ROUND = 500;

const flagsWithout = (leftOut: string) => IMAGE_NODE_FLAGS.filter((flag) => flag !== leftOut);

async function underLoad(run: Run) {
  const site = await startFullSite(run, { nodes: 50, services: 5 });
  await site.startWarden();
  await untilHealthy(site);
  const loads: Record<string, Load & { webhook: Product }> = {};
  for (const leftOut of [ALL, ...IMAGE_NODE_FLAGS]) {
    const webhook = await site.startReplica({ nodeFlags: flagsWithout(leftOut) });
    loads[leftOut] = { webhook, review: creationReview(PLACEHOLDER, {}, LIMITED) };
  }
  // These come first, while most of the code is still as cold as in a cluster where few pods start.
  const agent = new Agent({ keepAlive: true });
  const sendPod = ({ webhook }) => timeReview(webhook.urlOf('/mutate/pods'), podReview('pod', 'other'), agent, false);
  const rounds: Record<string, number[]>[] = [];
  while (rounds.length <= run.rounds) rounds.push(await interleave(PODS_A_ROUND, loads, sendPod));
  agent.destroy();
  for (const { webhook } of Object.values(loads)) await useUpReads(webhook);
  const podMs = (leftOut: string) => rounds.slice(1).map((round) => median(round[leftOut]));
  return { podMs, loaded: await compareLoads(run, loads) };
}

async function inLargeCluster(run: Run) {
  const { site } = await loadedSite(run, run.quick ? 50 : 5000, run.quick ? 20 : 500);
  const contenders = Object.fromEntries([ALL, ...IMAGE_NODE_FLAGS].map((leftOut) => [leftOut, flagsWithout(leftOut)]));
  const peak = await interleave(Math.min(run.rounds, 3), contenders, (nodeFlags) => peakRss(site, nodeFlags));
  const review = updateReview(PLACEHOLDER, await liveService(site));
  const loads: Record<string, Load> = {};
  // These are followers, like the replicas of `underLoad`.
  await site.startWarden(['--resync-period=1h']);
  for (const [leftOut, nodeFlags] of Object.entries(contenders)) {
    const webhook = await site.startReplica({ nodeFlags });
    await useUpReads(webhook);
    loads[leftOut] = { webhook, review };
  }
  return { peak, large: await compareLoads(run, loads) };
}

/** What each V8 flag of the image gains: a replica with all of them, beside one that lacks that flag. */
export async function flags(run: Run): Promise<Result[]> {
  const { podMs, loaded } = await withCleanup(run, underLoad);
  const { peak, large } = await withCleanup(run, inLargeCluster);
  const measures: [name: string, unit: string, figuresOf: (leftOut: string) => number[]][] = [
    ['the answer to one of the first pods', 'ms', podMs],
    ['creates a second', UNITS.rate, (leftOut) => loaded[leftOut].rate],
    ['RSS under that load', UNITS.rss, (leftOut) => loaded[leftOut].rss],
    ['CPU for an update at 5,000 Nodes', UNITS.cpu, (leftOut) => large[leftOut].cpu],
    ['peak RSS at 5,000 Nodes', UNITS.rss, (leftOut) => peak[leftOut]],
  ];
  return IMAGE_NODE_FLAGS.flatMap((flag) =>
    measures.map(([name, unit, figuresOf]) => ({
      measure: `\`${flag}\`: ${name}`,
      unit,
      ours: figuresOf(ALL),
      beside: { name: 'Without it', figures: figuresOf(flag) },
    })),
  );
}
