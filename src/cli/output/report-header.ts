import { shellWord } from '../../core/text.ts';
import { LOCAL_SOURCES } from '../../state/inherited-settings.ts';
import type { ReportHeader } from '../../state/read-once.ts';
import type { Page } from './terminal.ts';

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
