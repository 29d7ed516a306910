// Follows a position inside a string back to the file's line and column, through any number of strings inside strings.

import { CST, LineCounter } from 'yaml';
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
/** By the style of a string, each character or escape in it that is not white space. */
const UNITS: Readonly<Record<string, RegExp>> = { '"': /\\(?:x..|u.{4}|U.{8}|.)|[^ \t\n]/gs, "'": /''|[^ \t\n]/g };
const HELM_SOURCE = /^# Source: ([\w.@/-]+\/(?:templates|crds)\/\S+)$/;

/** Lines and columns count from 1. */
export interface Position {
  readonly line: number;
  readonly column: number;
  /** The text of the line. */
  readonly source: string;
  /** The template that Helm's `# Source:` names for the document. */
  readonly template: string | undefined;
}

export function stringSource(scalar: ScalarTree, outer: Source): Source {
  let offsets: Uint32Array | undefined;
  const inFile = (at: number): number => {
    offsets ??= offsetsOf(scalar, outer.text);
    return outer.inFile(offsets[Math.min(at, offsets.length - 1)] ?? scalar.at);
  };
  return { text: scalar.text, depth: outer.depth + 1, inFile };
}

/**
 * Returns where each character of a string's value was written. Indentation and folding change only white space, so the
 * other characters are paired off in order. White space is put just after the character before it.
 */
function offsetsOf({ text, at }: ScalarTree, written: string): Uint32Array {
  const visible = visibleOffsets(written, at);
  let next = at;
  return Uint32Array.from({ length: text.length + 1 }, (_, index) => {
    if (SPACE.test(text[index] ?? ' ')) return next;
    next = (visible.next().value ?? next) + 1;
    return next - 1;
  });
}

/** Yields an offset for each UTF-16 unit, other than white space, in the value of the string that starts at `start`. */
function* visibleOffsets(written: string, start: number): Generator<number, undefined> {
  const style = written.charAt(start);
  const first = style === '|' || style === '>' ? written.indexOf('\n', start) + 1 : start + (UNITS[style] ? 1 : 0);
  for (const { 0: unit, index } of written.slice(first).matchAll(UNITS[style] ?? /[^ \t\n]/g)) {
    const token = { type: 'double-quoted-scalar', offset: 0, indent: 0, source: `"${unit}"` } as const;
    const value = style === '"' && unit.length > 1 ? CST.resolveAsScalar(token).value : unit.charAt(0);
    for (const character of value.split('')) if (!SPACE.test(character)) yield first + index;
  }
}

/** Returns a function that turns an offset into the text into a line and a column. */
export function locatorFor(text: string): (at: number) => Position {
  const counter = new LineCounter();
  let [start, template]: [number, string?] = [0];
  const lines = text.split('\n').map((source) => {
    counter.addNewLine(start);
    start += source.length + 1;
    template = source.startsWith('---') ? undefined : (HELM_SOURCE.exec(source)?.[1] ?? template);
    return { source, template };
  });
  const lastVisible = text.trimEnd().length;
  return (at) => {
    const { line, col } = counter.linePos(Math.min(at, lastVisible));
    return { line, column: col, source: '', template: undefined, ...lines[line - 1] };
  };
}
