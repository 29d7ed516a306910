// Follows a position inside a string back to the file's line and column, through any number of strings inside strings.

import { LineCounter } from 'yaml';
import type { ScalarTree } from './tree.ts';

/** A text that is parsed: a whole file, or the value of a string in another Source. */
export interface Source {
  readonly text: string;
  /** The number of strings that this text lies in. */
  readonly depth: number;
  /** Turns an offset into `text` into an offset into the file. */
  inFile(at: number): number;
}

const SPACE = /[ \t\r\n]/;
/** The number of hexadecimal digits after each of these escapes. */
const HEX_ESCAPES: Readonly<Record<string, number>> = { x: 2, u: 4, U: 8 };
const SPACE_ESCAPES = 'ntr \t\n';

/** Lines and columns count from 1. */
export interface Position {
  readonly line: number;
  readonly column: number;
  /** The text of the line. */
  readonly source: string;
}

export function stringSource(scalar: ScalarTree, outer: Source): Source {
  let offsets: Uint32Array | undefined;
  return {
    text: scalar.text,
    depth: outer.depth + 1,
    inFile: (at) => {
      offsets ??= offsetsOf(scalar, outer.text);
      return outer.inFile(offsets[Math.min(at, offsets.length - 1)] ?? scalar.at);
    },
  };
}

/**
 * Returns where each character of a string's value was written. Indentation and folding change only white space, so the
 * other characters are paired off in order. White space is put just after the character before it.
 */
function offsetsOf({ text, at }: ScalarTree, written: string): Uint32Array {
  const offsets = new Uint32Array(text.length + 1);
  const visible = visibleOffsets(written, at);
  let next = at;
  for (let index = 0; index <= text.length; index++) {
    const isSpace = SPACE.test(text[index] ?? ' ');
    const offset = isSpace ? next : (visible.next().value ?? next);
    offsets[index] = offset;
    if (!isSpace) next = offset + 1;
  }
  return offsets;
}

/** Yields an offset for each UTF-16 unit, other than white space, in the value of the string that starts at `start`. */
function* visibleOffsets(written: string, start: number): Generator<number, undefined> {
  const style = written[start];
  const isQuoted = style === '"' || style === "'";
  const first = style === '|' || style === '>' ? written.indexOf('\n', start) + 1 : start + (isQuoted ? 1 : 0);
  for (let at = first; at < written.length; at++) {
    const character = written.charAt(at);
    if (style === '"' && character === '\\') {
      const letter = written.charAt(at + 1);
      const digits = HEX_ESCAPES[letter] ?? 0;
      const code = digits ? Number.parseInt(written.slice(at + 2, at + 2 + digits), 16) : undefined;
      const isSpace = code === undefined ? SPACE_ESCAPES.includes(letter) : SPACE.test(String.fromCodePoint(code));
      if (!isSpace) yield at;
      if (code !== undefined && code > 0xffff) yield at;
      at += 1 + digits;
    } else if (!SPACE.test(character)) {
      yield at;
      if (style === "'" && character === "'") at++;
    }
  }
}

/** Returns a function that turns an offset into the text into a line and a column. */
export function locatorFor(text: string): (at: number) => Position {
  const lines = new LineCounter();
  lines.addNewLine(0);
  for (let end = text.indexOf('\n'); end >= 0; end = text.indexOf('\n', end + 1)) lines.addNewLine(end + 1);
  const lastVisible = text.trimEnd().length;

  return (at) => {
    const { line, col } = lines.linePos(Math.min(at, lastVisible));
    const source = text.slice(lines.lineStarts[line - 1], (lines.lineStarts[line] ?? text.length + 1) - 1);
    return { line, column: col, source };
  };
}
