import { spawn } from 'node:child_process';
import { basename } from 'node:path';
import { eventually } from './eventually.ts';
import { reapOnExit } from './reaper.ts';

/** A variable that is `undefined` is left out. */
export type Environment = Record<string, string | undefined>;

/** The part of this process's environment that the sandbox passes to etcd, kube-apiserver, kubectl and helm. */
export const GO_SETTINGS: Environment = { GOGC: process.env.GOGC };

export interface RunOptions {
  /** The whole environment; by default, this process's. */
  env?: Environment;
  input?: string;
  cwd?: string;
  timeoutMs?: number;
}

export interface RunResult {
  code: number;
  stdout: string;
  stderr: string;
}

/** Runs a program to its end. Any exit code is a result; a failure to start, a signal or the deadline rejects. */
export function run(command: string, args: string[], options: RunOptions = {}): Promise<RunResult> {
  const { env, input, cwd, timeoutMs = 120_000 } = options;
  return new Promise((resolve, reject) => {
    const child = spawn(command, args, { env, cwd, timeout: timeoutMs, killSignal: 'SIGKILL' });
    reapOnExit(child);
    const output = { stdout: '', stderr: '' };
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text) => {
        output[stream] += text;
      });
    }
    // A program may exit without reading its input; its exit code then says what went wrong.
    child.stdin.on('error', () => {}).end(input);
    child.once('error', reject);
    child.once('close', (code, signal) => {
      if (code !== null) return resolve({ code, ...output });
      const cause = child.killed ? `did not end within ${timeoutMs} ms` : `was ended by ${signal}`;
      reject(new Error(`${basename(command)} ${args.join(' ')} ${cause}\n${output.stdout}${output.stderr}`));
    });
  });
}

/** The standard output of a run that must have succeeded. */
export function outputOf(result: RunResult): string {
  if (result.code !== 0) throw new Error(`Exit code ${result.code}: ${result.stderr}${result.stdout}`.trim());
  return result.stdout;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface Daemon {
  pid: number;
  exited: Promise<Exit>;
  /** Standard output and standard error so far. */
  logs(): string;
  signal(signal: NodeJS.Signals): void;
  /** Sends SIGKILL. */
  kill(): Promise<Exit>;
  /** Sends SIGTERM, then SIGKILL after the grace period, as a kubelet does. */
  stop(): Promise<Exit>;
  /** Waits for `check`. If the process ends first or time runs out, kills it and fails with the end of its log. */
  until(what: string, check: () => Promise<boolean>): Promise<void>;
}

const GRACE_PERIOD_MS = 30_000;
const START_TIMEOUT_MS = 120_000;
const KEPT_LOG_CHARACTERS = 8_000_000;

export function startDaemon(command: string, args: string[], options: Pick<RunOptions, 'env' | 'cwd'>): Daemon {
  // The daemon has its own process group, so that Ctrl-C reaches only the host program, which can then stop things in order.
  const child = spawn(command, args, { ...options, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
  reapOnExit(child);
  let log = '';
  const record = (text: string): void => {
    log += text;
    if (log.length > 2 * KEPT_LOG_CHARACTERS) log = log.slice(-KEPT_LOG_CHARACTERS);
  };
  child.stdout.setEncoding('utf8').on('data', record);
  child.stderr.setEncoding('utf8').on('data', record);
  child.on('error', (error) => record(error.message));
  if (child.pid === undefined) throw new Error(`Could not start ${command}`);

  const ended = new AbortController();
  const exited = new Promise<Exit>((resolve) => {
    child.once('close', (code, signal) => {
      ended.abort(new Error(`the process ended with ${signal ?? `code ${code}`}`));
      resolve({ code, signal });
    });
  });
  const kill = (): Promise<Exit> => {
    child.kill('SIGKILL');
    return exited;
  };

  return {
    pid: child.pid,
    exited,
    kill,
    logs: () => log,
    signal: (signal) => void child.kill(signal),
    stop() {
      child.kill('SIGTERM');
      child.kill('SIGCONT');
      const timer = setTimeout(kill, GRACE_PERIOD_MS);
      return exited.finally(() => clearTimeout(timer));
    },
    async until(what, check) {
      try {
        await eventually(check, { timeoutMs: START_TIMEOUT_MS, intervalMs: 100, signal: ended.signal });
      } catch (cause) {
        await kill();
        throw new Error(`Gave up waiting for ${what}: ${(cause as Error).message}\n${log.slice(-4000)}`, { cause });
      }
    },
  };
}

/** Every process of this machine that has not ended. */
export async function livingProcesses(): Promise<{ pid: number; parent: number }[]> {
  const lines = outputOf(await run('ps', ['-A', '-o', 'pid=,ppid=,stat=']))
    .trim()
    .split('\n');
  const table = lines.map((line) => line.trim().split(/\s+/)).filter(([, , state]) => !state.startsWith('Z'));
  return table.map(([pid, parent]) => ({ pid: Number(pid), parent: Number(parent) }));
}
