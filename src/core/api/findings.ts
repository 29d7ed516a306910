type Severity = 'error' | 'warning';

/** A cause with its fix. Code passes the two apart, and only `describeProblems` joins them. */
export interface Problem {
  /** What is wrong and what would have happened, in whole sentences on one line. */
  readonly message: string;
  /** What to write or do instead, on one line. Empty if there is nothing to do but wait. */
  readonly remedy: string;
}

/** A problem with a Service that a rule has found. */
export interface Finding extends Problem {
  readonly severity: Severity;
  /** A kebab-case identifier. Users filter on codes, so a code never changes. */
  readonly code: string;
  /** The full annotation key, or a field path such as `spec.ports`. Empty for a warning that no field causes. */
  readonly key: string;
}

/** Something that is read from Hetzner as a whole, and is unknown when that read fails. */
export type CloudList = 'balancers' | 'certificates' | 'catalogue' | 'network' | 'servers';

/**
 * What becomes of a finding that is raised while a list that it needs is unknown.
 *
 * - `keep`: the finding stays. Without the list, its rule reports only what the Service or the cluster shows.
 * - `downgrade`: the list might have shown that nothing is wrong, so admission only warns and `doctor` says nothing.
 * - `keepInAdmission`: admission still denies, but `doctor` says nothing. A Service that already exists may itself be
 *   the holder of its balancer, and only the list could show that.
 * - `keepIfSet`: `keep` for a Service that sets this annotation, and `downgrade` for any other.
 */
export type IfUnknown =
  'keep' | 'downgrade' | 'keepInAdmission' | { readonly keepIfSet: 'type' | 'private-subnet-ip-range' };

/** One row of a table of finding codes. */
export interface CodeInfo {
  readonly severity: Severity;
  /** One line for the reference page. */
  readonly summary: string;
  /** Whether the reconciler goes on running a Service that has this error and is on its balancer already. */
  readonly keepsRunning?: true;
  /** The lists whose content can remove or change the finding. Admission reads them again before it answers. */
  readonly needs?: Readonly<Partial<Record<CloudList, IfUnknown>>>;
}

type FindingFactory<Code> = (code: Code, key: string, message: string, remedy: string) => Finding;

/** Returns a function that makes findings with the codes of this table only, so every finding is documented. */
export function findingsOf<Code extends string>(codes: Readonly<Record<Code, CodeInfo>>): FindingFactory<Code> {
  return (code, key, message, remedy) => ({ severity: codes[code].severity, code, key, message, remedy });
}

export function isError(finding: Finding): boolean {
  return finding.severity === 'error';
}

/** A message may end in Hetzner's own words, so it may already have a full stop. */
export function sentence(text: string): string {
  return text === '' || /[.!?]$/.test(text) ? text : `${text}.`;
}

/** Puts the key in front of the message, for a finding that is shown among other problems. */
export function withKey({ key, message, remedy }: Finding): Problem {
  return { message: `${key && `${key}: `}${message}`, remedy };
}

export function describeProblems(problems: readonly Problem[]): string {
  return problems.flatMap(({ message, remedy }) => [sentence(message), remedy || []].flat()).join(' ');
}
