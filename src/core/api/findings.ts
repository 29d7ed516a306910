export type Severity = 'error' | 'warning';

/** One problem with a Service. */
export interface Finding {
  readonly severity: Severity;
  /** Stable and kebab-case: users filter on it. */
  readonly code: string;
  /** The full annotation key, or a field path such as `spec.ports`. */
  readonly key: string;
  /** What is wrong and what would have happened, in whole sentences on one line. */
  readonly message: string;
  /** What to write or do instead, on one line. */
  readonly remedy: string;
}

export interface CodeInfo {
  readonly severity: Severity;
  /** One line for the reference page. */
  readonly summary: string;
}

export type FindingFactory<Code> = (code: Code, key: string, message: string, remedy: string) => Finding;

/** Ties findings to a table of codes, so that none can be raised without being documented. */
export function findingsOf<Code extends string>(codes: Readonly<Record<Code, CodeInfo>>): FindingFactory<Code> {
  return (code, key, message, remedy) => ({ severity: codes[code].severity, code, key, message, remedy });
}

export function isError(finding: Finding): boolean {
  return finding.severity === 'error';
}
