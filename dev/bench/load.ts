import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Daemon, outputOf, run as runProgram, startDaemon } from '../sandbox/processes.ts';
import { PROJECT_ROOT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import type { Webhook } from './contenders.ts';
import { findWrk } from './programs.ts';
import { interleave, median, type Run } from './results.ts';
import { cpuMs, rssMiB } from './usage.ts';

const CONNECTIONS = 16;
/** A shared machine's speed changes from one second to the next, but little between turns this short. */
const TURN_MS = 100;
const TURNS_A_ROUND = 40;
/** The time that a webhook gets after its turn, to answer the reviews that it still holds. */
const DRAIN_MS = 20;
/** Pausing wrk would count as latency, so p99 comes from runs without a pause. One second is wrk's shortest. */
const UNPAUSED = { duration: '1s', runsARound: 5 };
/** The runs that are not counted, in which V8 compiles each contender and its heap grows to its working size. */
const WARM_UP_RUNS = 7;
/** This has the length of the number that replaces it, so that Content-Length stays right. */
export const PLACEHOLDER = 'xxxxxxxxxxxx';

/** A webhook, and the review that it is sent. Each request has a new number wherever the review has `PLACEHOLDER`. */
export interface Load {
  webhook: Pick<Webhook, 'pid' | 'validateUrl'>;
  review: object;
}

export const UNITS = { rate: '/s', p99: 'ms', cpu: 'µs', rss: 'MiB' };
/** Each measure of one load, with one figure for each round. */
export type Figures = Record<keyof typeof UNITS, number[]>;

/** The first and the last of the cores that this process may use. */
function twoCores() {
  const cores = /^Cpus_allowed_list:\s+(.*)$/m.exec(readFileSync('/proc/self/status', 'utf8'))[1].split(/[,-]/);
  if (cores.length < 2) console.error('  wrk and the webhooks share the only core, so the figures will be unsteady.');
  return { wrk: cores[0], webhook: cores.at(-1) };
}

/** Starts wrk on one load. It sends reviews as fast as the webhook answers, for `duration` or until SIGINT. */
type StartWrk = (duration: string) => Daemon;

async function reportOf(wrk: Daemon): Promise<{ requests: number; p99: number }> {
  const { code } = await wrk.exited;
  const output = wrk.logs();
  if (code !== 0) throw new Error(`wrk failed:\n${output}`);
  const { requests, p99, failed } = JSON.parse(output.slice(output.lastIndexOf('{')));
  if (failed > 0) throw new Error(`${failed} requests failed:\n${output}`);
  return { requests, p99: p99 / 1000 };
}

/** Runs one wrk in turns, and adds up the time and the webhook's CPU time of those turns. */
function inTurns(startWrk: StartWrk, pid: number) {
  const spent = { ms: 0, cpuMs: 0 };
  // RSS rises and falls with each garbage collection, so one reading would be a matter of chance.
  const rss: number[] = [];
  let wrk: Daemon | undefined;
  return {
    async takeTurn() {
      const [start, cpuBefore] = [performance.now(), cpuMs(pid)];
      wrk ??= startWrk('1h');
      wrk.signal('SIGCONT');
      await sleep(TURN_MS);
      wrk.signal('SIGSTOP');
      spent.ms += performance.now() - start;
      await sleep(DRAIN_MS);
      spent.cpuMs += cpuMs(pid) - cpuBefore;
      rss.push(rssMiB(pid));
    },
    async finish() {
      wrk.signal('SIGINT');
      wrk.signal('SIGCONT');
      // If wrk's sending thread takes the signal, its main thread sleeps on until it gets another.
      const reminder = setInterval(() => wrk.signal('SIGINT'), TURN_MS);
      const { requests } = await reportOf(wrk).finally(() => clearInterval(reminder));
      return { rate: requests / (spent.ms / 1000), cpu: (spent.cpuMs * 1000) / requests, rss: median(rss) };
    },
  };
}

async function measureRound(run: Run, loads: Record<string, Load>, starters: Record<string, StartWrk>) {
  const names = Object.keys(loads);
  const latencies = await interleave(run.quick ? 1 : UNPAUSED.runsARound, starters, (startWrk) =>
    reportOf(startWrk(UNPAUSED.duration)),
  );
  const senders = Object.fromEntries(names.map((name) => [name, inTurns(starters[name], loads[name].webhook.pid)]));
  await interleave(run.quick ? 5 : TURNS_A_ROUND, senders, (sender) => sender.takeTurn());
  const round: Record<string, Record<keyof typeof UNITS, number>> = {};
  for (const name of names) {
    round[name] = { ...(await senders[name].finish()), p99: median(latencies[name].map(({ p99 }) => p99)) };
  }
  return round;
}

/** Applies the loads in turn, with wrk on one core and every thread of the webhooks on another. */
export async function compareLoads(run: Run, loads: Record<string, Load>): Promise<Record<string, Figures>> {
  const cores = twoCores();
  const folder = temporaryFolder('reviews');
  const wrk = [await findWrk(), '-t1', `-c${CONNECTIONS}`, '--timeout=10s'];
  const script = join(PROJECT_ROOT, 'dev/bench/reviews.lua');
  const starters: Record<string, StartWrk> = {};
  for (const [name, { webhook, review }] of Object.entries(loads)) {
    writeFileSync(join(folder, name), JSON.stringify(review));
    outputOf(await runProgram('taskset', ['--all-tasks', '--cpu-list', '--pid', cores.webhook, String(webhook.pid)]));
    const target = ['-s', script, webhook.validateUrl, '--', join(folder, name), PLACEHOLDER];
    starters[name] = (duration) => startDaemon('taskset', ['-c', cores.wrk, ...wrk, `-d${duration}`, ...target], {});
  }
  await interleave(run.quick ? 1 : WARM_UP_RUNS, starters, (startWrk) => reportOf(startWrk(UNPAUSED.duration)));
  const rounds = [];
  while (rounds.length < run.rounds) rounds.push(await measureRound(run, loads, starters));
  const figuresOf = (name: string) =>
    Object.fromEntries(Object.keys(UNITS).map((key) => [key, rounds.map((round) => round[name][key])]));
  return Object.fromEntries(Object.keys(loads).map((name) => [name, figuresOf(name) as Figures]));
}
