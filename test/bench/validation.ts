import { IMAGE_NODE_FLAGS, startBare, startPepr, startProduct, validateService, type Webhook } from './contenders.ts';
import { applyLoad } from './load.ts';
import { interleave, type Result, type Run } from './results.ts';
import { startSite } from './site.ts';
import { peakRssMiB } from './usage.ts';

const UNITS = { rate: '/s', p99: 'ms', cpu: 'µs', rss: 'MiB' };
const PEERS = { bare: 'Bare', bareSmall: "Bare, image's flags", pepr: 'Pepr' };
const FLOOD = 24;
/** A review holds each annotation twice, so this padding brings it close to the limit of 7 MiB. */
const PADDING_BYTES = 3.49 * 2 ** 20;

async function assertValidates(name: string, webhook: Webhook): Promise<void> {
  const [good, bad] = [await validateService(webhook), await validateService(webhook, { id: '7' })];
  if (good.allowed && !good.warnings?.length && !bad.allowed) return;
  throw new Error(`${name} must pass the review and deny one with an id: ${JSON.stringify({ good, bad })}`);
}

/** Measures the peak RSS under the heaviest known input, which the chart's memory limit must leave room for. */
async function peakInFloods(webhook: Webhook, rounds: number): Promise<number> {
  const annotations = { padding: 'x'.repeat(PADDING_BYTES) };
  for (let round = 0; round < rounds; round++) {
    const responses = await Promise.all(Array.from({ length: FLOOD }, () => validateService(webhook, annotations)));
    if (!responses.some(Boolean)) throw new Error('No review of the flood was judged');
  }
  return peakRssMiB(webhook.pid);
}

export async function validation(run: Run): Promise<Result[]> {
  const site = await startSite(run, { nodes: 50, services: 5 });
  const validators = {
    standalone: await startProduct(run, { args: ['--standalone'], env: { HCLOUD_NETWORK: site.network.name } }),
    watching: await site.startWarden(),
    pepr: await startPepr(run, site.cluster),
  };
  for (const [name, validator] of Object.entries(validators)) await assertValidates(name, validator);
  const contenders = {
    ...validators,
    bare: await startBare(run),
    bareSmall: await startBare(run, { nodeFlags: IMAGE_NODE_FLAGS }),
  };
  const load = (webhook: Webhook) => applyLoad(webhook, run.quick ? 1 : 3);
  await interleave(run.quick ? 1 : 2, contenders, load);
  const samples = await interleave(run.rounds, contenders, load);

  const compare = (measure: string, key: keyof typeof UNITS, ours: string, peer: keyof typeof PEERS, goal?) => ({
    measure,
    unit: UNITS[key],
    ours: samples[ours].map((sample) => sample[key]),
    beside: { name: PEERS[peer], figures: samples[peer].map((sample) => sample[key]) },
    goal,
  });
  return [
    compare('Validations, standalone', 'rate', 'standalone', 'bare', { atLeast: 0.75 }),
    compare('Validations, standalone', 'rate', 'standalone', 'pepr', { atLeast: 5 }),
    compare('p99, standalone', 'p99', 'standalone', 'pepr', { atMost: 1 / 3 }),
    compare('CPU a validation, standalone', 'cpu', 'standalone', 'bare'),
    compare('RSS, standalone', 'rss', 'standalone', 'bare', { atMost: 1.3 }),
    compare('RSS, standalone', 'rss', 'standalone', 'bareSmall'),
    compare('Validations, watching 50 Nodes', 'rate', 'watching', 'pepr'),
    compare('p99, watching 50 Nodes', 'p99', 'watching', 'pepr'),
    compare('RSS, watching 50 Nodes', 'rss', 'watching', 'pepr', { atMost: 0.55 }),
    {
      measure: `Peak RSS, watching 50 Nodes, over floods of ${FLOOD} reviews of 7 MiB`,
      unit: 'MiB',
      ours: [await peakInFloods(validators.watching, run.rounds)],
    },
  ];
}
