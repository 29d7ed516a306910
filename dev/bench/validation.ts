import { sendReview, startBare, startPepr, startProduct, validateService, type Webhook } from './contenders.ts';
import { LIMITED, LIVE_TARGETS, liveService, startFullSite, untilHealthy, useUpReads } from './full-site.ts';
import { compareLoads, type Load, PLACEHOLDER, UNITS } from './load.ts';
import { type Result, type Run, unlessFailed } from './results.ts';
import { creationReview, updateReview } from './samples.ts';
import { peakRssMiB } from './usage.ts';

const PEERS = { bare: 'Bare', bareUpdates: 'Bare', pepr: 'Pepr' };
const FLOOD = 24;
/** A review holds each annotation twice, so this padding brings it close to the limit of 7 MiB. */
const PADDING_BYTES = 3.49 * 2 ** 20;

async function assertDenies(webhook: Load['webhook'], review: object): Promise<void> {
  const response = await sendReview(webhook.validateUrl, review);
  if (response.allowed) throw new Error(`${webhook.validateUrl} must deny ${JSON.stringify(review)}`);
}

async function assertPasses(name: string, { webhook, review }: Load): Promise<void> {
  const response = await sendReview(webhook.validateUrl, review);
  if (response.allowed && !response.warnings?.length) return;
  throw new Error(`The load "${name}" must pass without a warning: ${JSON.stringify(response)}`);
}

/** Measures the peak RSS under the heaviest known input, which the chart's memory limit must leave room for. */
async function peakInFloods(webhook: Webhook, rounds: number): Promise<Result[]> {
  const annotations = { padding: 'x'.repeat(PADDING_BYTES) };
  for (let round = 0; round < rounds; round++) {
    const responses = await Promise.all(Array.from({ length: FLOOD }, () => validateService(webhook, annotations)));
    if (!responses.some(Boolean)) throw new Error('No review of the flood was judged');
  }
  return [
    { measure: `Peak RSS over floods of ${FLOOD} reviews of 7 MiB`, unit: 'MiB', ours: [peakRssMiB(webhook.pid)] },
  ];
}

export async function validation(run: Run): Promise<Result[]> {
  const site = await startFullSite(run, { nodes: 50, services: 5 });
  // The first replica issues the certificate and creates the balancers. The second finds both, as most replicas do.
  const first = await site.startWarden();
  await untilHealthy(site);
  await first.kill();
  const watching = await site.startWarden();
  const standalone = await startProduct(run, { args: ['--standalone'], env: { HCLOUD_NETWORK: site.network.name } });
  const pepr = await startPepr(run, site.cluster);
  const bare = await startBare(run);

  const create = creationReview(PLACEHOLDER);
  const update = updateReview(PLACEHOLDER, await liveService(site));
  const loads = {
    pepr: { webhook: pepr, review: create },
    creates: { webhook: watching, review: create },
    limited: { webhook: watching, review: creationReview(PLACEHOLDER, {}, LIMITED) },
    bare: { webhook: bare, review: create },
    standalone: { webhook: standalone, review: create },
    updates: { webhook: watching, review: update },
    bareUpdates: { webhook: bare, review: update },
  };
  for (const webhook of [watching, standalone, pepr]) await assertDenies(webhook, creationReview('1', { id: '7' }));
  await assertDenies(watching, creationReview('1', { type: 'lb31' }, LIMITED));
  await useUpReads(watching);
  for (const [name, load] of Object.entries(loads)) await assertPasses(name, load);
  const figures = await compareLoads(run, loads);

  const compare = (measure: string, key: keyof typeof UNITS, ours: string, peer: keyof typeof PEERS, goal?) => ({
    measure,
    unit: UNITS[key],
    ours: figures[ours][key],
    beside: { name: PEERS[peer], figures: figures[peer][key] },
    goal,
  });
  return [
    compare('Creates validated a second', 'rate', 'creates', 'bare', { atLeast: 0.7 }),
    compare('Creates validated a second', 'rate', 'creates', 'pepr', { atLeast: 4 }),
    compare('Creates in a namespace that the policy limits', 'rate', 'limited', 'bare'),
    compare(`Updates of a live Service with ${LIVE_TARGETS} targets`, 'rate', 'updates', 'bareUpdates', {
      atLeast: 0.6,
    }),
    compare('p99 of a create', 'p99', 'creates', 'pepr', { atMost: 0.4 }),
    compare('RSS under this load', 'rss', 'creates', 'pepr', { atMost: 0.5 }),
    ...(await unlessFailed(peakInFloods(watching, run.rounds))),
    compare('`--standalone`: creates validated a second', 'rate', 'standalone', 'bare', { atLeast: 0.75 }),
    compare('`--standalone`: creates validated a second', 'rate', 'standalone', 'pepr', { atLeast: 5 }),
    compare('`--standalone`: p99', 'p99', 'standalone', 'pepr', { atMost: 1 / 3 }),
    compare('`--standalone`: RSS', 'rss', 'standalone', 'bare', { atMost: 1.3 }),
  ];
}
