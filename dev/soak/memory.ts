import { fileURLToPath } from 'node:url';
import type { Daemon } from '../sandbox/processes.ts';

export const PROBE_FLAGS = ['--expose-gc', '--import', fileURLToPath(new URL('heap-probe.mjs', import.meta.url))];
export const SAMPLE_SECONDS = 10;
/** The first quarter of the samples is left out, since a new process is still compiling and filling its caches. */
const PARTS = 4;
const FEWEST_SAMPLES_IN_A_PART = 12;
const TOLERATED_GROWTH = 1.1;

/** In MiB, just after a full garbage collection. */
export type Sample = Record<'heap' | 'rss', number>;

export const askForSample = (replica: Daemon): void => replica.signal('SIGUSR2');

export const samplesOf = (replica: Daemon): Sample[] =>
  [...replica.logs().matchAll(/^memory probe: (.*)$/gm)].map(([, json]) => JSON.parse(json));

const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Gives the median of each of the last three quarters, or nothing if the samples are too few to judge. */
export function trendOf(values: number[]): { medians: number[]; keepsGrowing: boolean } | undefined {
  const size = Math.floor(values.length / PARTS);
  if (size < FEWEST_SAMPLES_IN_A_PART) return undefined;
  const latest = values.slice(-size * PARTS);
  const medians = [1, 2, 3].map((part) => median(latest.slice(part * size, (part + 1) * size)));
  const [first, second, third] = medians;
  return { medians, keepsGrowing: first < second && second < third && third > first * TOLERATED_GROWTH };
}
