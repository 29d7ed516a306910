import { errorMessage } from '../../src/core/text.ts';
import { HetznerError } from '../../src/hetzner/errors.ts';
import type { Rig } from './rig.ts';

export interface Observation {
  /** Undefined when the behaviour could not be observed. */
  readonly holds: boolean | undefined;
  readonly happened: string;
}

export interface Check {
  readonly name: string;
  readonly assumption: string;
  /** Why the product works even if the assumption is wrong. Without it, a failure fails the run. */
  readonly harmless?: string;
  observe(rig: Rig): Promise<Observation>;
}

export type CheckResult = 'pass' | 'fail' | 'fail (harmless)' | 'skip';

/**
 * Returns the error with which Hetzner rejects a write, if it does. Throws on an outage or a bad token, which prove
 * nothing.
 */
export async function rejectionOf(write: () => Promise<unknown>): Promise<HetznerError | undefined> {
  try {
    await write();
    return undefined;
  } catch (error) {
    if (error instanceof HetznerError && error.kind === 'refused') return error;
    throw error;
  }
}

export function rejectedWith(code: string, rejection: HetznerError | undefined): Observation {
  return { holds: rejection?.code === code, happened: rejection?.message ?? 'it was accepted' };
}

/** Returns an observation that holds if there is no problem. */
export function unless(problems: (string | false | undefined)[], otherwise: string): Observation {
  const found = problems.filter(Boolean);
  return { holds: found.length === 0, happened: found.join('; ') || otherwise };
}

export async function runCheck(check: Check, rig: Rig, stop: AbortSignal): Promise<CheckResult> {
  let result: CheckResult = 'fail';
  let happened: string;
  try {
    const seen = await check.observe(rig);
    happened = seen.happened;
    if (seen.holds !== false) result = seen.holds ? 'pass' : 'skip';
    else if (check.harmless) result = 'fail (harmless)';
  } catch (error) {
    stop.throwIfAborted();
    happened = errorMessage(error);
  }
  console.log(`\n${result}: ${check.name}\n  assumed:  ${check.assumption}\n  happened: ${happened}`);
  if (result === 'fail (harmless)') console.log(`  harmless: ${check.harmless}`);
  return result;
}
