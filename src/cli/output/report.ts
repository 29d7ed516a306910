import { shellWord } from '../../core/text.ts';
import { LOCAL_SOURCES } from '../../state/installation.ts';
import type { ReportHeader } from '../../state/read-once.ts';
import { OUTPUT_FLAGS } from '../config/flags.ts';
import { asChoice, type Env, type Flags, readFlag } from '../config/setting.ts';
import { type Page, printPage } from './terminal.ts';

/** Returns the function that prints a report in the chosen --format. A wrong format throws here, before any request. */
export function printerFor<Report>(
  flags: Flags,
  env: Env,
  describe: (report: Report, page: Page) => void,
  toJson: (report: Report) => unknown = (report) => report,
): (report: Report) => void {
  const format = asChoice(readFlag(flags, env, OUTPUT_FLAGS.flags.format), ['text', 'json']);
  if (format === 'json') return (report) => process.stdout.write(`${JSON.stringify(toJson(report), null, 2)}\n`);
  return (report) => printPage(process.stdout, env, (page) => describe(report, page));
}

const LOCAL_HEADINGS: Readonly<Record<string, string>> = {
  [LOCAL_SOURCES.flag]: 'From the command line:',
  [LOCAL_SOURCES.env]: 'From the environment:',
  [LOCAL_SOURCES.default]: 'Assumed:',
};

export function describeHeader({ server, install, deployment, settings }: ReportHeader, page: Page): void {
  const state = {
    found: `is installed as ${deployment}`,
    absent: 'is not installed',
    unknown: 'may or may not be installed',
  };
  page.heading('Settings');
  page.prose('  ', `The cluster is ${server}.`);
  page.prose('  ', `hcloud-warden ${state[install]}.`);
  for (const source of new Set(settings.map((setting) => setting.source))) {
    const words = settings
      .filter((setting) => setting.source === source)
      .map(({ name, value }) => (value === undefined ? name : `${name}=${shellWord(value)}`));
    page.prose('  ', LOCAL_HEADINGS[source] ?? `From the ${source}:`);
    page.prose('    ', words.join(' '));
  }
}
