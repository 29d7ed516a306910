import { isAbsolute, sep } from 'node:path';
import { pathToFileURL } from 'node:url';
import { isFileFault } from '../../commands/lint/codes.ts';
import { STDIN } from '../../commands/lint/inputs.ts';
import { type FileFinding, type FilePlace, isEmpty, type LintReport } from '../../commands/lint/lint.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../../core/api/codes.ts';
import { isError, withKey } from '../../core/api/findings.ts';
import { LINT_CODES } from '../../core/api/lint-codes.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { hasPem, plural, printable } from '../../core/text.ts';
import { type Paint, WIDTH, wrap } from './terminal.ts';

/** This is wider than the terminal, so that an annotation is shown whole. */
const MAX_SOURCE_LENGTH = 120;
/** The indentation, a key, and its value if that is quoted, or else the first word of it. */
const FIRST_ENTRY = /^([\s-]*)(["']?[\w./-]+["']?(?::(?:\s+|$)| += +))(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'{[#]\S*)?/;

const NOT_CHECKED = {
  template: 'a template',
  'unreadable-string': 'a key with no value beside it',
  'no-effect': 'no effect',
};

export function locationOf({ file, position }: FilePlace): string {
  return printable(position ? `${file}:${position.line}:${position.column}` : file);
}

export function findingText(found: FileFinding, paint: Paint): string {
  const { severity, code, remedy, object, position } = found;
  const tone = isError(found) ? 'red' : 'yellow';
  const head = `${paint('bold', `${locationOf(found)}:`)} ${paint(tone, severity)} ${code}`;
  const owner = object ? ` in ${printable(object)}` : '';
  const fits = `${locationOf(found)}: ${severity} ${code}${owner}`.length <= WIDTH;
  const lines = fits || !owner ? [head + owner] : [head, ` ${owner}`];
  if (position?.template) lines.push(`  Source: ${printable(position.template)}`);
  // In a file that cannot be parsed, it is not known whose line this is. It may be a Secret's.
  const shown = position && !isFileFault(found) ? excerpt(position.source, position.column - 1) : undefined;
  if (position && shown) {
    const { before, after } = shown;
    const number = String(position.line);
    lines.push(
      `${paint('dim', `  ${number} |`)} ${before}${after}`.trimEnd(),
      `${paint('dim', `  ${' '.repeat(number.length)} |`)} ${' '.repeat([...before].length)}${paint(tone, '^')}`,
    );
  }
  lines.push(...wrap('  ', withKey(found).message));
  // The label is coloured after wrapping, because its escape codes would count towards the width.
  const label = 'Fix:';
  const indent = ' '.repeat(label.length + 2);
  lines.push(`  ${paint('green', label)}${wrap(`${indent} `, remedy).join('\n').slice(indent.length)}`);
  return `${lines.join('\n')}\n\n`;
}

/** The summary always counts the Services, so that a run that checked none does not look like a clean one. */
export function summaryOf(report: LintReport): string[] {
  const { findings, files, services, gateways, inPart, unchecked, outOfScope } = report;
  const faults = findings.filter(isFileFault).length;
  const errors = findings.filter(isError).length - faults;
  const warnings = findings.length - errors - faults;
  const whole = plural(services, 'Service') + (gateways > 0 ? ` and ${plural(gateways, 'Gateway')}` : '');
  const result =
    isEmpty(report) && errors + warnings === 0
      ? 'found no load balancer to check'
      : `${plural(errors, 'error')}, ${plural(warnings, 'warning')}`;
  const lines =
    inPart.length === 0
      ? [`Checked ${whole} in ${plural(files, 'file')}: ${result}.`]
      : [
          `Checked ${plural(files, 'file')}: ${result}.`,
          `Checked whole: ${whole}.`,
          `Checked in part: ${plural(inPart.length, 'set')} of annotations (values, patches, unfilled variables).`,
        ];
  for (const place of unchecked) lines.push(`Not checked (${NOT_CHECKED[place.reason]}): ${locationOf(place)}`);
  if (outOfScope > 0)
    lines.push(`Skipped ${outOfScope} out of scope: another type or class, ignored, or being deleted.`);
  if (faults > 0) lines.push(`${plural(faults, 'file')} could not be read to the end.`);
  return lines;
}

/**
 * Returns the source line before and after the offset, without its indentation. A line may also hold a credential, as
 * one of JSON or a command does. So only its first key and that key's value are shown, and only if the offset is theirs.
 */
function excerpt(source: string, offset: number): { before: string; after: string } | undefined {
  const [entry, indent = '', key = ''] = FIRST_ENTRY.exec(source.slice(0, MAX_SOURCE_LENGTH)) ?? [];
  if (entry === undefined || hasPem(entry) || (offset > indent.length && offset !== indent.length + key.length))
    return undefined;
  const shown = (text: string): string => printable(text.replaceAll('\t', ' '));
  return {
    before: shown(entry.slice(0, offset)).trimStart(),
    after: shown(entry.slice(offset)) + (/\w/.test(source.slice(entry.length)) ? ' ...' : ''),
  };
}

export function jsonReport({ findings, files, services, gateways, inPart, unchecked, outOfScope }: LintReport): string {
  return jsonText({
    findings: findings.map(({ severity, code, key, message, remedy, ...place }) => {
      return { severity, code, key, message, remedy, ...jsonPlace(place) };
    }),
    checked: services + gateways,
    outOfScope,
    files,
    checkedInPart: inPart.map(jsonPlace),
    unchecked: unchecked.map((place) => ({ ...jsonPlace(place), reason: place.reason })),
  });
}

function jsonPlace({ file, position, object }: FilePlace) {
  return { file, line: position?.line ?? 1, column: position?.column ?? 1, object, source: position?.template };
}

/** Prints each finding as a GitHub Actions workflow command, which becomes an annotation on the pull request. */
export function githubReport(report: LintReport): string {
  const commands = report.findings.map((found) => {
    const { severity, code, file, position } = found;
    const place = file === STDIN ? {} : { file, line: position?.line, col: position?.column };
    const properties = Object.entries({ ...place, title: `${PRODUCT} ${code}` })
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => `${name}=${escapeCommand(String(value), /[%\r\n:,]/g)}`);
    return `::${severity} ${properties.join(',')}::${escapeCommand(explanationOf(found), /[%\r\n]/g)}`;
  });
  return `${[...commands, ...summaryOf(report)].join('\n')}\n`;
}

export function sarifReport(report: LintReport, version: string | undefined): string {
  const codes = { ...ADMISSION_CODES, ...CLUSTER_CODES, ...LINT_CODES };
  const rules = Object.entries(codes).map(([id, { severity, summary }]) => ({
    id,
    shortDescription: { text: summary },
    defaultConfiguration: { level: severity },
  }));
  // In a SARIF message, single braces mark a placeholder.
  const messageOf = (text: string): { text: string } => ({ text: text.replace(/[{}]/g, '$&$&') });
  const results = report.findings.map((found) => {
    const { line, column } = jsonPlace(found);
    const region = { startLine: line, startColumn: column };
    return {
      ruleId: found.code,
      level: found.severity,
      message: messageOf(explanationOf(found)),
      locations: [{ physicalLocation: { artifactLocation: { uri: uriOf(found.file) }, region } }],
    };
  });
  const invocation = {
    executionSuccessful: !report.findings.some(isFileFault),
    toolExecutionNotifications: [{ level: 'note', message: messageOf(summaryOf(report).join(' ')) }],
  };
  const tool = { driver: { name: PRODUCT, version, rules } };
  return jsonText({
    $schema: 'https://json.schemastore.org/sarif-2.1.0.json',
    version: '2.1.0',
    runs: [{ tool, invocations: [invocation], columnKind: 'utf16CodeUnits', results }],
  });
}

function explanationOf({ object, key, message, remedy, position }: FileFinding): string {
  return `${printable([position?.template, object, key, message].filter(Boolean).join(': '))}\nFix: ${printable(remedy)}`;
}

function escapeCommand(text: string, reserved: RegExp): string {
  return printable(text.replace(reserved, encodeURIComponent));
}

function uriOf(file: string): string {
  return isAbsolute(file) ? pathToFileURL(file).href : file.split(sep).map(encodeURIComponent).join('/');
}

function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2).replace(/[^\n]+/g, printable)}\n`;
}
