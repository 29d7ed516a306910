// Draws, plays and shrinks scripts. A script is plain JSON, so a failing one can be kept as a regression.
import fc from 'fast-check';
import { onVirtualTime } from './world/clock.ts';
import { createNetwork } from './world/network.ts';
import { createTimeline } from './world/timeline.ts';

export interface Script {
  /** Seeds the jitter and the IDs. */
  seed: number;
  setUp: Record<string, unknown>;
  steps: { kind: string }[];
}

/** One kind of script, with its own changes and invariants. */
export interface Suite {
  scriptFor(seed: number): Script;
  /** Throws when an invariant is broken. `count` takes the kind of each change that took effect. */
  play(script: Script, base: { network; timeline; count(kind: string): void; journal?: object[] }): Promise<void>;
}

export const one = fc.constantFrom;
/** Chooses among whatever exists when the change is made, through `picked`. */
export const pick = fc.nat(59);
export const picked = <T>(items: T[], number: number): T | undefined => items[number % items.length];
export const record = (fields) => fc.record(fields, { noNullPrototype: true });
export const draw = (arbitrary, seed: number, numRuns: number) =>
  fc.sample(arbitrary, { seed, numRuns, unbiased: true });

export async function run(suite: Suite, script: Script, journal?: object[]) {
  const timeline = createTimeline();
  const network = createNetwork();
  const changes: string[] = [];
  const base = { network, timeline, journal, count: (kind: string) => void changes.push(kind) };
  return onVirtualTime(script.seed, async () => {
    const error: Error | undefined = await suite.play(structuredClone(script), base).catch((failure) => failure);
    return { error, changes, seconds: performance.now() / 1000, timeline: `${timeline}` };
  }).finally(network.stop);
}

/** The invariant that an error names, without its details. */
const invariantOf = (error?: Error) => error?.message.split(':')[0].replace(/\d+/g, '');

/** Removes steps for as long as the same invariant breaks. */
export async function shrink(suite: Suite, script: Script, error: Error): Promise<Script> {
  let { steps } = script;
  for (let size = Math.ceil(steps.length / 2); size > 0; size = size > 1 ? Math.ceil(size / 2) : 0) {
    for (let at = steps.length - size; at > -size; at -= size) {
      const fewer = [...steps.slice(0, Math.max(at, 0)), ...steps.slice(at + size)];
      if (invariantOf((await run(suite, { ...script, steps: fewer })).error) === invariantOf(error)) steps = fewer;
    }
  }
  return { ...script, steps };
}

/** Plays the script. If an invariant breaks, this throws with the shortest script that breaks it, and its timeline. */
export async function expectInvariantsHold(suite: Suite, script: Script) {
  const result = await run(suite, script);
  if (!result.error) return result;
  const shortest = process.env.SHRINK === '0' ? script : await shrink(suite, script, result.error);
  const { error, timeline } = await run(suite, shortest);
  error.message += `\nThe script: ${JSON.stringify(shortest)}\nIts timeline in seconds:\n${timeline}\n`;
  throw error;
}
