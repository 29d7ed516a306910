// Reads the CPU time and memory of a process from Linux's /proc.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../sandbox/eventually.ts';

const QUIET = { windowMs: 300, cpuMs: 3 };

/**
 * Returns the CPU time of all threads, so that the garbage collector and the compiler count. It reads `schedstat`
 * because `stat` has only hundredths of a second.
 */
export function cpuMs(pid: number): number {
  const threads = readdirSync(`/proc/${pid}/task`);
  const times = threads.map((id) => Number.parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8'), 10));
  return times.reduce((sum, nanoseconds) => sum + nanoseconds) / 1e6;
}

function statusMiB(pid: number, field: string): number {
  return (
    Number(new RegExp(`^${field}:\\s+(\\d+) kB`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024
  );
}

export function peakRssMiB(pid: number): number {
  return statusMiB(pid, 'VmHWM');
}

export function rssMiB(pid: number): number {
  return statusMiB(pid, 'VmRSS');
}

export async function untilQuiet(pid: number): Promise<void> {
  await eventually(
    async () => {
      const before = cpuMs(pid);
      await sleep(QUIET.windowMs);
      return cpuMs(pid) - before < QUIET.cpuMs;
    },
    { intervalMs: 0 },
  );
}
