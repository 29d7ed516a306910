import { randomInt } from 'node:crypto';

/** A line of the report. Each list holds one figure for each round, and `ours` is hcloud-warden's. */
export interface Result {
  measure: string;
  unit: string;
  ours: number[];
  beside?: { name: string; figures: number[] };
  /** The bound on the ratio of `ours` to `beside`, or on `ours` itself when there is no `beside`. */
  goal?: { atLeast: number } | { atMost: number };
}

export interface Run {
  /** The path of the Node.js that runs every contender. */
  node: string;
  rounds: number;
  /** Shortens and shrinks everything, to try the benchmark itself. The figures then mean nothing. */
  quick: boolean;
  /** Calls `action` when the suite ends, however it ends. */
  defer(action: () => unknown): void;
}

/** A ratio is quoted only if every round is within this fraction of the median. */
const WIDEST_DEVIATION = 0.2;
const FEWEST_ROUNDS = 3;

export function median(figures: number[]): number {
  const sorted = figures.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/**
 * Measures each contender once in each round, and returns the samples by name. The order is shuffled, since a contender
 * may still be collecting garbage during the turn of the next.
 */
export async function interleave<Contender, Sample>(
  rounds: number,
  contenders: Record<string, Contender>,
  measure: (contender: Contender) => Promise<Sample>,
): Promise<Record<string, Sample[]>> {
  const names = Object.keys(contenders);
  const samples = Object.fromEntries(names.map((name) => [name, [] as Sample[]]));
  for (let round = 0; round < rounds; round++) {
    for (const waiting = [...names]; waiting.length > 0; ) {
      const [name] = waiting.splice(randomInt(waiting.length), 1);
      samples[name].push(await measure(contenders[name]));
    }
  }
  return samples;
}

/** Runs `measure`, and then what it has deferred. */
export async function withCleanup<Results>(settings: Omit<Run, 'defer'>, measure: (run: Run) => Promise<Results>) {
  const deferred: (() => unknown)[] = [];
  try {
    return await measure({ ...settings, defer: (action) => void deferred.push(action) });
  } finally {
    for (const action of deferred.reverse()) await action();
  }
}

/** Gives no results for a measurement that fails, so that a long run keeps its other results. The run then exits with 1. */
export function unlessFailed<Results>(measurement: Promise<Results>): Promise<Results | []> {
  return measurement.catch((error) => {
    console.error(error);
    process.exitCode = 1;
    return [];
  });
}

export function print(figure: number): string {
  return figure.toLocaleString('en', figure >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

/** The figure that each round gives. The two figures of one round share the same noise, so that is their ratio. */
function roundsOf({ ours, beside }: Result): number[] {
  return beside ? ours.map((figure, round) => figure / beside.figures[round]) : ours;
}

function ratioOf(rounds: number[]): string {
  const value = median(rounds);
  if (rounds.length < FEWEST_ROUNDS) return `${value.toFixed(2)}x, from too few rounds to quote`;
  const range = `(${Math.min(...rounds).toFixed(2)} to ${Math.max(...rounds).toFixed(2)})`;
  const isSteady = rounds.every((ratio) => Math.abs(ratio - value) <= WIDEST_DEVIATION * value);
  return isSteady ? `${value.toFixed(2)}x ${range}` : `Too wide to quote ${range}`;
}

function cellsOf(result: Result): string[] {
  const { measure, unit, ours, beside } = result;
  const amount = (figures: number[]) => `${print(median(figures))} ${unit}`.trim();
  if (!beside) return [measure, '', amount(ours), ''];
  return [measure, ratioOf(roundsOf(result)), amount(ours), `${beside.name}: ${amount(beside.figures)}`];
}

function goalLineOf(result: Result): string[] {
  const { measure, beside, goal } = result;
  if (!goal) return [];
  const rounds = roundsOf(result);
  const isMet = (value: number) => ('atLeast' in goal ? value >= goal.atLeast : value <= goal.atMost);
  const bound = 'atLeast' in goal ? `at least ${print(goal.atLeast)}` : `at most ${print(goal.atMost)}`;
  const value = median(rounds);
  const verdict = `${isMet(value) ? 'Met' : 'Missed'}, with ${print(value)}`;
  const agreement = rounds.length > 1 ? ` (met in ${rounds.filter(isMet).length} of ${rounds.length} rounds)` : '';
  return [`- ${verdict}${agreement}: ${measure}, ${bound}${beside ? `x ${beside.name}` : ''}`];
}

export function markdownRows(head: string[], rows: string[][]): string {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** Returns the table as docs/performance.md has it, followed by a line for each goal. */
export function markdownTable(results: Result[]): string {
  const table = markdownRows(['Measure', 'Ratio', 'hcloud-warden', 'Beside'], results.map(cellsOf));
  const goals = results.flatMap(goalLineOf);
  return goals.length > 0 ? `${table}\n\nGoals:\n\n${goals.join('\n')}` : table;
}
