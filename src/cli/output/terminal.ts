import { styleText } from 'node:util';
import { printable } from '../../core/text.ts';

export type Tone = 'bold' | 'dim' | 'red' | 'green' | 'yellow';
export type Paint = (tone: Tone | undefined, text: string) => string;

export const WIDTH = 80;

/** Matches what is never split across lines: a command, a `key: "value"` pair, a quoted value, or else one word. */
const UNBROKEN = /(?<=: )(?:hcloud|helm|kubectl) .*|(?:\S+\/\S+: )?"(?:[^"\\]|\\.)*"\S*|\S+/g;

/** Returns a function that colours text for a terminal, and leaves it plain for a pipe, a file or NO_COLOR. */
export function paintFor(stream: Pick<NodeJS.WriteStream, 'isTTY'>, env: NodeJS.ProcessEnv): Paint {
  const hasColour = stream.isTTY === true && !env.NO_COLOR && env.TERM !== 'dumb';
  // Node's own check of the stream is off: it would also obey FORCE_COLOR, and guess from TERM and CI variables.
  return (tone, text) => (hasColour && tone ? styleText(tone, text, { validateStream: false }) : text);
}

/** Escapes and wraps `text`. Later lines are indented by the width of `lead`, or by less if they need the room. */
export function wrap(lead: string, text: string): string[] {
  const lines: string[] = [];
  let line: string | undefined;
  for (const piece of printable(text).match(UNBROKEN) ?? []) {
    if (line === undefined) line = lead + piece;
    else if (line.length + piece.length < WIDTH) line += ` ${piece}`;
    else {
      lines.push(line);
      line = ' '.repeat(Math.min(lead.length, Math.max(2, WIDTH - piece.length))) + piece;
    }
  }
  return [...lines, line ?? lead];
}

/** Lays rows out in columns that are padded to at most `widest`. A longer cell shifts only its own row. */
export function columns(rows: readonly (readonly string[])[], widest: number): string[] {
  const widths = (rows[0] ?? []).map((_, at) =>
    rows.reduce((width, row) => Math.max(width, Math.min(row[at]?.length ?? 0, widest)), 0),
  );
  return rows.map((row) => row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join('  '));
}

export function printPage(stream: NodeJS.WriteStream, env: NodeJS.ProcessEnv, describe: (page: Page) => void): void {
  const page = new Page(paintFor(stream, env));
  describe(page);
  stream.write(`${page}`);
}

/** Collects the lines of a text report, and escapes the control characters in them. */
export class Page {
  readonly #lines: string[] = [];
  readonly #paint: Paint;

  constructor(paint: Paint) {
    this.#paint = paint;
  }

  heading(text: string, tone: Tone = 'bold'): void {
    this.blank();
    this.prose('', text, tone);
  }

  blank(): void {
    if (this.#lines.at(-1)) this.#lines.push('');
  }

  prose(lead: string, text: string, tone?: Tone): void {
    for (const line of wrap(lead, text)) this.verbatim(line, tone);
  }

  /** Adds one line without wrapping it. */
  verbatim(text: string, tone?: Tone): void {
    this.#lines.push(this.#paint(tone, printable(text).trimEnd()));
  }

  toString(): string {
    return `${this.#lines.join('\n')}\n`;
  }
}
