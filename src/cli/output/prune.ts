import { deletable } from '../../commands/inventory/leftovers.ts';
import { describeBalancer, type ListedBalancer, totalOf } from '../../commands/inventory/list.ts';
import type { Deletion, PruneProposal } from '../../commands/inventory/prune.ts';
import { describePrice, type Pricing } from '../../core/api/prices.ts';
import { describeResource, isCertificate } from '../../core/ownership/creator.ts';
import { listSome, plural } from '../../core/text.ts';
import { typeAndPrice } from './list.ts';
import type { Page } from './terminal.ts';

export function describeProposal({ view, leftovers }: PruneProposal, pricing: Pricing | undefined, page: Page): void {
  page.prose('', `Cluster: ${view.snapshot.policy.clusterName}`, 'bold');
  if (view.noCluster) page.prose('', `No cluster was read to look for its Services. ${view.noCluster}`, 'yellow');
  const spared = leftovers.filter(({ sparedBecause }) => sparedBecause);
  if (spared.length > 0) page.heading('Spared:');
  for (const { resource, sparedBecause = '' } of spared) {
    page.prose('  ', describeResource(resource));
    page.prose('    ', sparedBecause);
  }

  const going = deletable(leftovers);
  page.heading(going.length > 0 ? 'To be deleted:' : 'Nothing to delete.');
  if (going.length === 0) return;
  const balancers: ListedBalancer[] = [];
  for (const resource of going) {
    if (isCertificate(resource)) {
      page.prose('  - ', describeResource(resource), 'red');
      page.prose('    ', `Domains: ${listSome(resource.domain_names, 5) || 'none'}`);
      continue;
    }
    const balancer = describeBalancer(resource, view, pricing);
    balancers.push(balancer);
    const whose = balancer.namespace === null ? ', released' : ` of the namespace ${balancer.namespace}`;
    page.prose(
      '  - ',
      `${describeResource(resource)}${whose}${balancer.origin === 'retained' ? ', retained' : ''}`,
      'red',
    );
    page.prose('    ', typeAndPrice(balancer, pricing?.currency ?? null));
    page.prose('    ', `Addresses: ${balancer.addresses.join(', ') || 'none'}`);
  }
  const total = balancers.length > 0 && totalOf(balancers);
  const saving = total && pricing ? `, which saves ${describePrice(total, pricing.currency)}` : '';
  page.heading(
    `${plural(balancers.length, 'balancer')} and ${plural(going.length - balancers.length, 'certificate')}${saving}.`,
  );
}

export function describeDeletion({ resource, failure }: Deletion, page: Page): void {
  const name = describeResource(resource);
  page.prose('', failure ? `Did not delete the ${name}. ${failure}` : `Deleted the ${name}.`);
}
