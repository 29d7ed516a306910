import type { ManagedResources } from '../../commands/release/managed-resources.ts';
import { type ReleaseProposal, releaseResources } from '../../commands/release/release.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { isCertificate } from '../../core/ownership/creator.ts';
import { plural, printable } from '../../core/text.ts';
import { createLog } from '../../runtime/log.ts';
import { askOnTerminal } from '../ask.ts';
import { readHetznerSettings } from '../config/hetzner.ts';
import { readClusterSettings, readPolicy } from '../config/policy.ts';
import { connectCluster } from '../connect.ts';
import { connectHetzner } from '../connect-hetzner.ts';
import { describeForecasts, forecastSummary } from '../output/changes.ts';
import { Page, paintFor } from '../output/terminal.ts';

export async function release(flags: { readonly yes?: true }): Promise<void> {
  const settings = readClusterSettings(flags, process.env);
  const policy = readPolicy(flags, process.env);
  const cloud = connectHetzner(readHetznerSettings(process.env), createLog('silent'))?.cloud;
  const { client, namespace } = await connectCluster(settings);
  const confirm = flags.yes ? undefined : () => askOnTerminal('No balancer is deleted. Release?');
  const options = { client, cloud, policy: { ...policy, namespace }, show: printProposal, confirm };
  const result = await releaseResources(options).finally(() => client.close());
  switch (result.outcome) {
    case 'nothing-to-release':
      return;
    case 'unreadable':
      return fail(`${PRODUCT}: nothing was changed. ${printable(result.reason)}`);
    case 'declined':
      return fail('Nothing was changed.');
    case 'released':
      for (const failure of result.failures) console.error(`Failed: ${printable(failure)}`);
      if (result.failures.length > 0) return fail('The release is not complete. Fix the cause and run it again.');
      return printReleased(result.resources);
  }
}

function printProposal({ removals, forecasts, warnings }: ReleaseProposal): void {
  console.log(removals.length === 0 ? 'Nothing to release.' : ['To be removed:', ...removals].join('\n  '));
  if (forecasts.length > 0) {
    const page = new Page(paintFor(process.stdout, process.env));
    describeForecasts(forecasts, page);
    page.heading(forecastSummary(forecasts));
    console.log(`\n${page}`);
  }
  for (const warning of warnings) console.error(`Warning: ${warning}`);
}

function printReleased({ services, labelled }: ManagedResources): void {
  const certificates = labelled.filter(isCertificate).length;
  const counts = `${plural(labelled.length - certificates, 'balancer')} and ${plural(certificates, 'certificate')}`;
  console.log(`Released ${plural(services.length, 'Service')}, ${counts}.`);
  console.log('The balancers keep their addresses, listeners, targets and protection, and no longer follow the Nodes.');
}

function fail(message: string): void {
  console.error(message);
  process.exitCode = 1;
}
