import { IMAGE_NODE_FLAGS } from './contenders.ts';
import { LIMITED, startFullSite, untilHealthy, useUpReads } from './full-site.ts';
import { compareLoads, type Load, PLACEHOLDER, UNITS } from './load.ts';
import { interleave, type Result, type Run, withCleanup } from './results.ts';
import { creationReview } from './samples.ts';
import { loadedSite, peakRss } from './scale.ts';

const ALL = 'all';

const flagsWithout = (leftOut: string) => IMAGE_NODE_FLAGS.filter((flag) => flag !== leftOut);

async function underLoad(run: Run) {
  const site = await startFullSite(run, { nodes: 50, services: 5 });
  await site.startWarden();
  await untilHealthy(site);
  const loads: Record<string, Load> = {};
  for (const leftOut of [ALL, ...IMAGE_NODE_FLAGS]) {
    const webhook = await site.startReplica({ nodeFlags: flagsWithout(leftOut) });
    await useUpReads(webhook);
    loads[leftOut] = { webhook, review: creationReview(PLACEHOLDER, {}, LIMITED) };
  }
  return compareLoads(run, loads);
}

async function peaks(run: Run) {
  const { site } = await loadedSite(run, run.quick ? 50 : 500, run.quick ? 20 : 500);
  const contenders = Object.fromEntries([ALL, ...IMAGE_NODE_FLAGS].map((leftOut) => [leftOut, flagsWithout(leftOut)]));
  return interleave(Math.min(run.rounds, 3), contenders, (nodeFlags) => peakRss(site, nodeFlags));
}

/** What each V8 flag of the image gains: a replica with all of them, beside one that lacks that flag. */
export async function flags(run: Run): Promise<Result[]> {
  const loaded = await withCleanup(run, underLoad);
  const peak = await withCleanup(run, peaks);
  const measures: [name: string, unit: string, figuresOf: (leftOut: string) => number[]][] = [
    ['creates a second', UNITS.rate, (leftOut) => loaded[leftOut].rate],
    ['RSS under that load', UNITS.rss, (leftOut) => loaded[leftOut].rss],
    ['peak RSS with 500 Services', UNITS.rss, (leftOut) => peak[leftOut]],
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
