import { FORMAT_FLAG } from '../config/report-flags.ts';
import { asChoice, type Env, type Flags, readFlag } from '../config/setting.ts';
import { Page, paintFor } from './terminal.ts';

/** Reads --format at once, so that a wrong one costs no request, and gives the function that prints in it. */
export function printerFor<Report>(
  flags: Flags,
  env: Env,
  describe: (report: Report, page: Page) => void,
): (report: Report) => void {
  const format = asChoice(readFlag(flags, env, FORMAT_FLAG), ['text', 'json']);
  if (format === 'json') return (report) => process.stdout.write(`${JSON.stringify(report, null, 2)}\n`);
  return (report) => {
    const page = new Page(paintFor(process.stdout, env));
    describe(report, page);
    process.stdout.write(`${page}`);
  };
}
