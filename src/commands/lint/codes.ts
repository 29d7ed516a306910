import { type Finding, findingsOf } from '../../core/api/findings.ts';
import { LINT_CODES } from '../../core/api/lint-codes.ts';

const lintFinding = findingsOf(LINT_CODES);

export interface PlacedFinding extends Finding {
  /** An offset into the file's text. It is absent if the finding is about the whole file. */
  readonly at?: number;
}

export function findingAt(at: number | undefined, ...fields: Parameters<typeof lintFinding>): PlacedFinding {
  return { ...lintFinding(...fields), at };
}

/** A file cannot be read or parsed any further. lint reports the finding and goes on to the next file. */
export class FileFault extends Error {
  readonly finding: PlacedFinding;
  readonly reason: 'syntax' | 'template' | 'limit';

  constructor(message: string, remedy: string, at?: number, reason: FileFault['reason'] = 'syntax') {
    super(message);
    this.reason = reason;
    this.finding = findingAt(at, at === undefined ? 'unreadable-file' : 'parse-error', '', message, remedy);
  }
}

export function isFileFault({ code }: Finding): boolean {
  return code === 'unreadable-file' || code === 'parse-error';
}
