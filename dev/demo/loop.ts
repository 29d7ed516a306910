import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage } from '../../src/core/text.ts';
import { say } from './stage.ts';

const PAUSE_MS = 500;

/** Runs `pass` again and again until `signal` aborts, and prints a failure once however often it repeats. */
export async function repeat(signal: AbortSignal, pass: () => Promise<void>): Promise<void> {
  let lastFailure: string | undefined;
  while (!signal.aborted) {
    const failure = await pass().then(() => undefined, errorMessage);
    if (failure && failure !== lastFailure && !signal.aborted) say(failure);
    lastFailure = failure;
    await sleep(PAUSE_MS);
  }
}
