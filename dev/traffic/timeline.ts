import type { Hetzner } from '../simulator/simulator.ts';
import type { Loss, Verdict } from './trial.ts';

/** Losses that are closer together than this share a line. */
const RUN_GAP_SECONDS = 2;

/** What happened when, so that a lost request can be explained. */
export class Timeline {
  readonly verdicts: Verdict[] = [];
  readonly #entries: { at: number; text: string }[] = [];
  readonly #startedAt = performance.now();

  /** Starts to follow the controller's writes and the balancers' verdicts. */
  constructor(hetzner: Hetzner) {
    hetzner.onChange(({ command, request }) => {
      const id = (request?.body as { server?: { id: number } } | undefined)?.server?.id;
      if (request) this.note(`Hetzner: ${command} ${(id && hetzner.server(id)?.name) ?? ''}`.trim());
    });
    const latest = new Map<string, { status: string; result: string; checks: number }>();
    hetzner.onCheck(({ listenPort, host, result, status }) => {
      const before = latest.get(`${host}:${listenPort}`);
      const checks = before?.result === result.status ? before.checks + 1 : 1;
      latest.set(`${host}:${listenPort}`, { status, result: result.status, checks });
      if (status === before?.status) return;
      const node = hetzner.servers().find(({ id }) => hetzner.hostOf(id) === host).name;
      this.verdicts.push({ at: this.now(), node, status, checks });
      this.note(`Balancer: ${node} is ${status} for port ${listenPort} ${result.detail ?? ''}`.trim());
    });
  }

  now(): number {
    return (performance.now() - this.#startedAt) / 1000;
  }

  note(text: string): void {
    this.#entries.push({ at: this.now(), text });
  }

  /** Prints what happened from `since` on. */
  print(losses: Loss[], since = 0): string {
    const runs: Loss[][] = [];
    for (const loss of losses) {
      const run = runs.findLast(([first]) => first.service === loss.service);
      if (run && loss.sentAt - run.at(-1).sentAt < RUN_GAP_SECONDS) run.push(loss);
      else runs.push([loss]);
    }
    const lines = runs.map((run) => ({
      at: run[0].sentAt,
      text: `LOST: ${run.length} requests to ${run[0].service}, until ${run.at(-1).sentAt.toFixed(1)} s (${run[0].cause})`,
    }));
    return [...this.#entries, ...lines]
      .filter(({ at }) => at >= since)
      .sort((a, b) => a.at - b.at)
      .map(({ at, text }) => `${at.toFixed(1).padStart(6)} s  ${text}`)
      .join('\n');
  }
}
