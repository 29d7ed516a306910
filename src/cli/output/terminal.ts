import { printable } from '../../core/text.ts';

const TONES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;

export type Tone = keyof typeof TONES;
export type Paint = (tone: Tone | undefined, text: string) => string;

/** Colours text for a terminal, and leaves it plain for a pipe, a file or NO_COLOR. */
export function paintFor(stream: Pick<NodeJS.WriteStream, 'isTTY'>, env: NodeJS.ProcessEnv): Paint {
  const hasColour = stream.isTTY === true && !env.NO_COLOR && env.TERM !== 'dumb';
  return (tone, text) => (hasColour && tone ? `\x1b[${TONES[tone]}m${text}\x1b[0m` : text);
}

export const WIDTH = 80;

/** A word, or something to be pasted, which is kept on one line: a command, `key: "value"`, or a quoted value. */
const UNBROKEN = /(?<=: )(?:hcloud|helm|kubectl) .*|(?:\S+\/\S+: )?"(?:[^"\\]|\\.)*"\S*|\S+/g;

/** Makes `text` printable and wraps it, hanging under the end of `lead` as far as each line has room. */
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

/** Gives each row's line, in columns of at most `widest`. A longer cell pushes only its own row. */
export function columns(rows: readonly (readonly string[])[], widest: number): string[] {
  const widths = (rows[0] ?? []).map((_, at) =>
    rows.reduce((width, row) => Math.max(width, Math.min(row[at]?.length ?? 0, widest)), 0),
  );
  return rows.map((row) => row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join('  '));
}

/** A report in sections. Everything that is added is made printable. */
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

  /** Never broken, however long. */
  verbatim(text: string, tone?: Tone): void {
    this.#lines.push(this.#paint(tone, printable(text).trimEnd()));
  }

  toString(): string {
    return `${this.#lines.join('\n')}\n`;
  }
}
