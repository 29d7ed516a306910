import { type Finding, findingsOf } from '../core/api/findings.ts';

/** The findings that only lint reports. Admission never sees these mistakes, because kubectl rejects or hides them. */
// biome-ignore format: one code to a row
export const LINT_CODES = {
  'unquoted-value': { severity: 'error', summary: 'kubectl reads the value as a boolean or a number, where text is needed.' },
  'wrong-type': { severity: 'error', summary: 'A field has a shape or spelling that Kubernetes refuses, or a port has no number.' },
  'duplicate-key': { severity: 'error', summary: 'A key appears twice in one map, so its first value is lost.' },
  'unreadable-file': { severity: 'error', summary: 'A file or folder cannot be read, or is too large.' },
  'parse-error': { severity: 'error', summary: 'A file is not YAML or JSON, or its nesting or aliases pass the limits.' },
} as const;

export const lintFinding = findingsOf(LINT_CODES);

export interface PlacedFinding extends Finding {
  /** An offset into the file's text. It is absent if the finding is about the whole file. */
  readonly at?: number;
}

/** A file cannot be read or parsed any further. lint reports the finding and goes on to the next file. */
export class FileFault extends Error {
  readonly finding: PlacedFinding;

  constructor(message: string, remedy: string, at?: number) {
    super(message);
    this.finding = { ...lintFinding(at === undefined ? 'unreadable-file' : 'parse-error', '', message, remedy), at };
  }
}

export function isFileFault({ code }: Finding): boolean {
  return code === 'unreadable-file' || code === 'parse-error';
}
