import { isatty } from 'node:tty';
import { isError } from '../../core/api/findings.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { printable } from '../../core/text.ts';
import { isFileFault } from '../../lint/codes.ts';
import { inputsAt } from '../../lint/inputs.ts';
import { type LintReport, lintFiles } from '../../lint/lint.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { readPolicy } from '../config/policy.ts';
import { asChoice } from '../config/setting.ts';
import { githubReport, jsonReport, sarifReport } from '../output/lint-formats.ts';
import { findingText, locationOf, summaryOf } from '../output/lint-text.ts';
import { paintFor } from '../output/terminal.ts';

export interface LintFlags {
  readonly format?: string;
  readonly strict?: boolean;
}

const EXIT_FINDINGS = 1;
const EXIT_INCOMPLETE = 2;

/** Sets the exit code and lets the process end by itself, so that a slow reader of a pipe gets every line. */
export async function lint(paths: readonly string[], flags: LintFlags, version: string | undefined): Promise<void> {
  const format = asChoice({ source: '--format', text: flags.format ?? 'text' }, ['text', 'json', 'github', 'sarif']);
  const policy = readPolicy(flags, process.env);
  if (paths.length === 0 && isatty(0)) throw new UsageError('pass files or folders to lint, or pipe manifests in');

  const report = await lintFiles(inputsAt(paths.length > 0 ? paths : ['-']), policy);
  const faults = report.findings.filter(isFileFault);
  if (faults.length > 0) process.exitCode = EXIT_INCOMPLETE;
  else if (report.findings.some((found) => flags.strict || isError(found))) process.exitCode = EXIT_FINDINGS;

  for (const fault of faults) {
    const line = `${PRODUCT}: ${locationOf(fault)}: ${printable(fault.message)}\n`;
    process.stderr.write(format === 'text' ? findingText(fault, paintFor(process.stderr, process.env)) : line);
  }
  const formats = { text: textReport, json: jsonReport, github: githubReport, sarif: sarifReport };
  process.stdout.write(formats[format](report, version));
}

function textReport(report: LintReport): string {
  const paint = paintFor(process.stdout, process.env);
  const blocks = report.findings.filter((found) => !isFileFault(found)).map((found) => findingText(found, paint));
  return `${blocks.join('')}${summaryOf(report).join('\n')}\n`;
}
