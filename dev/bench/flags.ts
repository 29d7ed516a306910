import { IMAGE_NODE_FLAGS } from './contenders.ts';
import { LIMITED, startFullSite, untilHealthy, useUpReads } from './full-site.ts';
import { compareLoads, type Load, PLACEHOLDER, UNITS } from './load.ts';
import type { Result, Run } from './results.ts';
import { creationReview } from './samples.ts';

const ALL = 'all';

/** What each V8 flag of the image gains: a replica with all of them, beside one that lacks that flag. */
export async function flags(run: Run): Promise<Result[]> {
  const site = await startFullSite(run, { nodes: 50, services: 5 });
  await site.startWarden();
  await untilHealthy(site);
  const loads: Record<string, Load> = {};
  for (const leftOut of [ALL, ...IMAGE_NODE_FLAGS]) {
    const webhook = await site.startReplica({ nodeFlags: IMAGE_NODE_FLAGS.filter((flag) => flag !== leftOut) });
    await useUpReads(webhook);
    loads[leftOut] = { webhook, review: creationReview(PLACEHOLDER, {}, LIMITED) };
  }
  const figures = await compareLoads(run, loads);
  const measures = { rate: 'creates a second', rss: 'RSS' };
  return IMAGE_NODE_FLAGS.flatMap((flag) =>
    Object.entries(measures).map(([key, measure]) => ({
      measure: `\`${flag}\`: ${measure}`,
      unit: UNITS[key],
      ours: figures[ALL][key],
      beside: { name: 'Without it', figures: figures[flag][key] },
    })),
  );
}
