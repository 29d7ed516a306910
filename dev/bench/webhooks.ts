// Times each webhook on one connection, in clusters and on objects of several sizes.
import { Agent } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { nodeFor } from '../sandbox/objects.ts';
import { type Product, sendReview } from './contenders.ts';
import { LIMITED, liveService, useUpReads } from './full-site.ts';
import { interleave, median, print, type Run } from './results.ts';
import { creationReview, ingressService, reviewOf, updateReview } from './samples.ts';
import type { Site } from './site.ts';

const TIMES = [1, 10, 100];
const REVIEWS_A_ROUND = 200;
/** The server list is read at most once a second. */
const BETWEEN_JOINS_MS = 1100;

interface Subject {
  site: Site;
  product: Product;
  /** The Service that is updated, as the API server stores it. */
  stored: object;
  /** How many times the usual size the object has. */
  times: number;
}

export function podReview(id: string, app: string, containers = 1) {
  const labels = ingressService(app).spec.selector;
  const spec = { containers: Array.from({ length: containers }, (_, at) => ({ name: `web-${at}`, image: 'web' })) };
  return reviewOf(id, { kind: 'Pod', metadata: { name: id, namespace: LIMITED, labels }, spec });
}

function withPorts(review, count: number) {
  review.request.object.spec.ports = Array.from({ length: count }, (_, at) => ({
    name: `port-${at}`,
    port: 1000 + at,
    nodePort: 30_000 + at,
  }));
  return review;
}

/** The path and the review of each case, and whether its answer must have a patch. */
const CASES: Record<string, [path: string, review: (id: string, subject: Subject) => object, isPatched?: true]> = {
  'Defaults for a new Service': [
    '/mutate/services',
    (id) => reviewOf(id, { kind: 'Service', ...ingressService(`ingress-${id}`, LIMITED) }),
    true,
  ],
  'Validate a create': ['/validate/services', (id) => creationReview(id, {}, LIMITED)],
  'Validate an update': ['/validate/services', (id, { stored }) => updateReview(id, stored)],
  'Validate 2, 20 and 200 ports': [
    '/validate/services',
    (id, { times }) => withPorts(creationReview(id, {}, LIMITED), 2 * times),
  ],
  'A pod that no Service selects': ['/mutate/pods', (id) => podReview(id, 'other')],
  'A sleep for 1, 10 and 100 containers': ['/mutate/pods', (id, { times }) => podReview(id, 'web-0', times), true],
};

export async function timeReview(url: string, review: object, agent: Agent, isPatched: boolean): Promise<number> {
  const start = performance.now();
  const response = await sendReview(url, review, agent);
  const ms = performance.now() - start;
  if (!response || isPatched !== 'patch' in response) throw new Error(`${url} answered ${JSON.stringify(response)}`);
  return ms;
}

/** One row for each case, with a cell for each of three sites: the median time until the answer. */
export async function webhookRows(run: Run, sites: Site[]): Promise<string[][]> {
  const agent = new Agent({ keepAlive: true });
  const subjects: Record<string, Subject> = {};
  for (const [at, site] of sites.entries()) {
    const product = await site.startWarden(['--resync-period=1h']);
    await useUpReads(product);
    subjects[at] = { site, product, stored: await liveService(site), times: TIMES[at] };
  }
  let serial = 0;
  const newId = () => String(serial++).padStart(12, '0');
  const cellsOf = (samples: Record<string, number[]>) => Object.values(samples).map((ms) => `${print(median(ms))} ms`);

  const rows: string[][] = [];
  for (const [title, [path, review, isPatched = false]] of Object.entries(CASES)) {
    const send = (subject: Subject) =>
      timeReview(subject.product.urlOf(path), review(newId(), subject), agent, isPatched);
    await interleave(REVIEWS_A_ROUND, subjects, send);
    rows.push([title, ...cellsOf(await interleave(run.rounds * REVIEWS_A_ROUND, subjects, send))]);
  }
  const joins = await interleave(run.rounds, subjects, async ({ site, product }) => {
    await sleep(BETWEEN_JOINS_MS);
    const server = site.hetzner.addServer({ name: `new-${newId()}`, network: site.network.name });
    const review = reviewOf(newId(), { kind: 'Node', ...nodeFor(server) });
    return timeReview(product.urlOf('/mutate/nodes'), review, agent, true).finally(() =>
      site.hetzner.deleteServer(server.id),
    );
  });
  agent.destroy();
  await Promise.all(Object.values(subjects).map(({ product }) => product.kill()));
  return [...rows, ['A provider ID for a new Node, with its read of the servers', ...cellsOf(joins)]];
}
