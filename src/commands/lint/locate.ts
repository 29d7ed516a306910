import { LineCounter } from 'yaml';

/** Lines and columns count from 1. */
export interface Position {
  readonly line: number;
  readonly column: number;
  /** The text of the line. */
  readonly source: string;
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
