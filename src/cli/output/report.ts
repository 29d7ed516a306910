import { FORMAT_FLAG } from '../config/report-flags.ts';
import { asChoice, type Env, type Flags, readFlag } from '../config/setting.ts';
import { type Page, printPage } from './terminal.ts';

/** Returns the function that prints a report in the chosen --format. A wrong format throws here, before any request. */
export function printerFor<Report>(
  flags: Flags,
  env: Env,
  describe: (report: Report, page: Page) => void,
  toJson: (report: Report) => unknown = (report) => report,
): (report: Report) => void {
  const format = asChoice(readFlag(flags, env, FORMAT_FLAG), ['text', 'json']);
  if (format === 'json') return (report) => process.stdout.write(`${JSON.stringify(toJson(report), null, 2)}\n`);
  return (report) => printPage(process.stdout, env, (page) => describe(report, page));
}
