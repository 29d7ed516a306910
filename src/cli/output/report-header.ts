import { shellWord } from '../../core/text.ts';
import type { ReportHeader } from '../../state/read-once.ts';
import { ASSUMED } from '../config/installed.ts';
import type { Page } from './terminal.ts';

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
    page.prose('  ', source === ASSUMED ? 'Assumed:' : `From the ${source.replace(/^the /, '')}:`);
    page.prose('    ', words.join(' '));
  }
}
