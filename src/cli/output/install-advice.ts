import type { Denial, InstallAdvice } from '../../commands/doctor/install.ts';
import { variableFor } from '../../commands/doctor/install-values.ts';
import { listSome } from '../../core/text.ts';
import type { Page } from './terminal.ts';

const MAX_LISTED_SERVICES = 12;

export function describeInstallAdvice(advice: InstallAdvice, page: Page): void {
  const { deniedByDefault, deniedWithValues, values, commands } = advice;
  page.heading('To install');
  page.prose('  ', 'Existing Services keep running. A change to one is denied only if it adds a mistake.');
  describeDenials("With the chart's defaults", deniedByDefault, page);
  describeDenials('With the values below', deniedWithValues, page);
  page.blank();
  for (const { name, why } of values) page.prose('  - ', `${name}: ${why}`, 'dim');
  page.blank();
  const unknown = values.map((each) =>
    each.value === undefined ? `, and ${variableFor(each)} to your ${each.name}` : '',
  );
  const token = commands.some((command) => command.includes('HCLOUD_TOKEN'))
    ? ' Set HCLOUD_TOKEN to a Read & Write token.'
    : '';
  page.prose(
    '  ',
    `Build and push the image, as the README says. Set IMAGE to its repository${unknown.join('')}.${token} Then run this in a clone of hcloud-warden:`,
  );
  for (const line of commands.join('\n').split('\n')) page.verbatim(`    ${line}`, 'green');
}

function describeDenials(condition: string, denials: readonly Denial[], page: Page): void {
  if (denials.length === 0) {
    page.prose(
      '  ',
      `${condition}, a new Service would be admitted if it has no annotations or is like an existing one.`,
    );
    return;
  }
  page.prose('  ', `${condition}, these new Services would be denied:`);
  const byCodes = new Map<string, string[]>();
  for (const { service, findings } of denials) {
    const codes = [...new Set(findings.map(({ code }) => code))].join(', ');
    if (service === null) page.prose('    - ', `one with no annotations, as most charts make: ${codes}`);
    else byCodes.set(codes, [...(byCodes.get(codes) ?? []), service]);
  }
  for (const [codes, services] of byCodes) {
    page.prose('    - ', `one like ${listSome(services, MAX_LISTED_SERVICES)}: ${codes}`);
  }
}
