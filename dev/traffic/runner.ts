import { spawn } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { findNodePrograms, type NodePrograms } from '../sandbox/nodes/programs.ts';
import { PROJECT_ROOT } from '../sandbox/product.ts';
import { reapOnExit } from '../sandbox/reaper.ts';
import { findClusterTools } from '../sandbox/tools.ts';
import type { Message } from './isolated.ts';
import type { Outcome, Trial } from './trial.ts';

const ISOLATED = fileURLToPath(new URL('isolated.ts', import.meta.url));
const TRIAL_TIMEOUT_MS = 600_000;

function runIsolated(trial: Trial, programs: NodePrograms, onStarted: () => void): Promise<Outcome> {
  const args = ['--net', process.execPath, '--import', 'tsx', ISOLATED, JSON.stringify({ trial, programs })];
  const child = spawn('unshare', args, {
    cwd: PROJECT_ROOT,
    env: { GOGC: '400', ...process.env },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    timeout: TRIAL_TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
  reapOnExit(child);
  return new Promise((resolve, reject) => {
    let errors = '';
    child.stderr.setEncoding('utf8').on('data', (text) => {
      errors += text;
    });
    child.on('message', (message: Message) => {
      if ('outcome' in message) resolve(message.outcome);
      else if ('failure' in message) reject(new Error(message.failure));
      else onStarted();
    });
    child.on('error', reject);
    child.on('close', (code, signal) =>
      reject(new Error(`The trial ended with ${signal ?? `code ${code}`}\n${errors}`)),
    );
  });
}

/**
 * Installs what trials need, since a trial has no network, and gives a function that runs one. Trials mostly wait, so
 * many can run at once. Starting one takes a whole core, so they start one after another.
 */
export async function trialRunner(): Promise<(trial: Trial) => Promise<Outcome>> {
  await findClusterTools({ onProgress: console.error });
  const programs = await findNodePrograms({ onProgress: console.error });
  let lastStart: Promise<void> = Promise.resolve();
  return (trial) => {
    const turn = lastStart;
    let onStarted: () => void;
    lastStart = new Promise((resolve) => {
      onStarted = resolve;
    });
    return turn.then(() => runIsolated(trial, programs, onStarted)).finally(onStarted);
  };
}
