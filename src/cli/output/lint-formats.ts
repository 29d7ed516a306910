import { isAbsolute, sep } from 'node:path';
import { pathToFileURL } from 'node:url';
import { isFileFault } from '../../commands/lint/codes.ts';
import { STDIN } from '../../commands/lint/inputs.ts';
import type { FileFinding, FilePlace, LintReport } from '../../commands/lint/lint.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../../core/api/codes.ts';
import { LINT_CODES } from '../../core/api/lint-codes.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { printable } from '../../core/text.ts';
import { summaryOf } from './lint-text.ts';

export function jsonReport({ findings, files, services, gateways, inPart, unchecked, outOfScope }: LintReport): string {
  const rows = findings.map(({ severity, code, key, message, remedy, object, ...place }) => ({
    severity,
    code,
    key,
    message,
    ...jsonPlace(place),
    remedy,
    object,
  }));
  return jsonText({
    findings: rows,
    checked: services + gateways,
    outOfScope,
    files,
    checkedInPart: inPart.map(({ object, ...place }) => ({ ...jsonPlace(place), object })),
    unchecked: unchecked.map(({ object, reason, ...place }) => ({ ...jsonPlace(place), object, reason })),
  });
}

function jsonPlace({ file, position }: Omit<FilePlace, 'object'>): { file: string; line: number; column: number } {
  return { file, line: position?.line ?? 1, column: position?.column ?? 1 };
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
    const { line = 1, column = 1 } = found.position ?? {};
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

function explanationOf({ object, key, message, remedy }: FileFinding): string {
  return `${printable([object, key, message].filter(Boolean).join(': '))}\nFix: ${printable(remedy)}`;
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
