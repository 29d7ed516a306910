import { isatty } from 'node:tty';
import { isFileFault } from '../../commands/lint/codes.ts';
import { inputsAt } from '../../commands/lint/inputs.ts';
import { isEmpty, type LintReport, lintFiles } from '../../commands/lint/lint.ts';
import { isError } from '../../core/api/findings.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { printable } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { policyWithValues } from '../config/chart-values.ts';
import { asChoice } from '../config/setting.ts';
import { findingText, githubReport, jsonReport, locationOf, sarifReport, summaryOf } from '../output/lint.ts';
import { paintFor } from '../output/terminal.ts';

interface LintFlags {
  readonly format?: string;
  readonly values?: readonly string[];
  readonly strict?: boolean;
  readonly failOnEmpty?: boolean;
  readonly skipTemplates?: boolean;
}

const EXIT_FINDINGS = 1;
const EXIT_INCOMPLETE = 2;

/** Sets the exit code without calling `process.exit`, so that a slow reader of a pipe still gets every line. */
export async function lint(paths: string[], flags: LintFlags, version: string | undefined): Promise<void> {
  const format = asChoice({ source: '--format', text: flags.format ?? 'text' }, ['text', 'json', 'github', 'sarif']);
  const policy = await policyWithValues(flags.values ?? [], flags, process.env);
  if (paths.length === 0 && isatty(0)) throw new UsageError('pass files or folders to lint, or pipe manifests in');

  const inputs = inputsAt(paths.length > 0 ? paths : ['-'], () => process.stdin, flags.skipTemplates);
  const report = await lintFiles(inputs, policy);
  process.exitCode = exitCodeOf(report, flags.strict === true);
  if (flags.failOnEmpty && isEmpty(report)) {
    process.exitCode ||= EXIT_FINDINGS;
    process.stderr.write(
      `${PRODUCT}: nothing was checked, and --fail-on-empty is set. Check the paths, or the command that feeds the pipe.\n`,
    );
  }

  for (const fault of report.findings.filter(isFileFault)) {
    const line = `${PRODUCT}: ${locationOf(fault)}: ${printable(fault.message)}\n`;
    process.stderr.write(format === 'text' ? findingText(fault, paintFor(process.stderr, process.env)) : line);
  }
  const formats = { text: textReport, json: jsonReport, github: githubReport, sarif: sarifReport };
  process.stdout.write(formats[format](report, version));
}

export function exitCodeOf({ findings }: LintReport, isStrict: boolean): number {
  if (findings.some(isFileFault)) return EXIT_INCOMPLETE;
  return findings.some((found) => isStrict || isError(found)) ? EXIT_FINDINGS : 0;
}

function textReport(report: LintReport): string {
  const paint = paintFor(process.stdout, process.env);
  const blocks = report.findings.filter((found) => !isFileFault(found)).map((found) => findingText(found, paint));
  return `${blocks.join('')}${summaryOf(report).join('\n')}\n`;
}
