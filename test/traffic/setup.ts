import { whyNoNodes } from '../../dev/sandbox/nodes/programs.ts';
import { trialRunner } from '../../dev/traffic/runner.ts';

/** Fills the cache before the workers start, so that no two of them install the same program at once. */
export async function setup(): Promise<void> {
  if (!whyNoNodes()) await trialRunner();
}
