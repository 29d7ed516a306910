import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { outputOf, run } from '../sandbox/processes.ts';
import { PROJECT_ROOT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import type { Webhook } from './contenders.ts';
import { findWrk } from './programs.ts';
import { creationReview } from './samples.ts';
import { cpuMs, rssMiB } from './usage.ts';

const CONNECTIONS = 16;
/** This has the length of the number that replaces it, so that Content-Length stays right. */
const PLACEHOLDER = 'xxxxxxxxxxxx';

/** Validates new Services, no two alike, as fast as the webhook answers. */
export async function applyLoad({ pid, validateUrl }: Pick<Webhook, 'pid' | 'validateUrl'>, seconds: number) {
  const review = join(temporaryFolder('review'), 'review.json');
  writeFileSync(review, JSON.stringify(creationReview(PLACEHOLDER)));
  const script = join(PROJECT_ROOT, 'test/bench/reviews.lua');
  const args = ['-t1', `-c${CONNECTIONS}`, `-d${seconds}s`, '--timeout=10s', '-s', script, validateUrl];
  const wrk = await findWrk();
  const cpuBefore = cpuMs(pid);
  const output = outputOf(await run(wrk, [...args, '--', review, PLACEHOLDER]));
  const { requests, microseconds, p99, failed } = JSON.parse(output.slice(output.lastIndexOf('{')));
  if (failed > 0) throw new Error(`${failed} requests to ${validateUrl} failed:\n${output}`);
  return {
    rate: requests / (microseconds / 1e6),
    p99: p99 / 1000,
    cpu: ((cpuMs(pid) - cpuBefore) * 1000) / requests,
    rss: rssMiB(pid),
  };
}
