import { deletable } from '../../commands/inventory/leftovers.ts';
import { describeBalancer, totalOf } from '../../commands/inventory/list.ts';
import type { Deletion, PruneProposal } from '../../commands/inventory/prune.ts';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { labelsOf } from '../../core/api/labels.ts';
import { describePrice, type Pricing } from '../../core/api/prices.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import { typeAndPrice } from './list.ts';
import type { Page } from './terminal.ts';

export function describeProposal(proposal: PruneProposal, pricing: Pricing | undefined, page: Page): void {
  const { view } = proposal;
  page.prose('', `Cluster: ${view.snapshot.policy.clusterName}`, 'bold');
  if (view.noCluster) page.prose('', `No cluster was read to look for its Services. ${view.noCluster}`, 'yellow');
  const spared = [
    ...proposal.balancers.map((each) => ({ ...each, kind: 'balancer' as const })),
    ...proposal.certificates.map((each) => ({ ...each, kind: 'certificate' as const })),
  ].filter(({ sparedBecause }) => sparedBecause);
  if (spared.length > 0) page.heading('Spared:');
  for (const { kind, resource, sparedBecause = '' } of spared) {
    page.prose('  ', nameOf(kind, resource));
    page.prose('    ', sparedBecause);
  }

  const balancers = deletable(proposal.balancers).map((balancer) => describeBalancer(balancer, view, pricing));
  const certificates = deletable(proposal.certificates);
  if (balancers.length + certificates.length === 0) {
    // The other names show a mistyped --gone-cluster for what it is.
    const { owners } = view.snapshot;
    const others = new Set(
      owners.balancers.flatMap((each) => (owners.isOtherClusters(each) && labelsOf(each).cluster) || []),
    );
    page.heading('Nothing to delete.');
    if (others.size > 0) page.prose('', `Other clusters with balancers here: ${listSome([...others].sort(), 10)}.`);
    return;
  }
  page.heading('To be deleted:');
  for (const balancer of balancers) {
    const retained = balancer.origin === 'retained' ? ', retained' : '';
    page.prose('  - ', `${nameOf('balancer', balancer)} of the namespace ${balancer.namespace}${retained}`, 'red');
    page.prose('    ', typeAndPrice(balancer, pricing?.currency ?? null));
    page.prose('    ', `Addresses: ${balancer.addresses.join(', ') || 'none'}`);
  }
  for (const certificate of certificates) {
    page.prose('  - ', nameOf('certificate', certificate), 'red');
    page.prose('    ', `Domains: ${listSome(certificate.domain_names, 5) || 'none'}`);
  }
  const total = balancers.length > 0 && totalOf(balancers);
  const saving = total && pricing ? `, which saves ${describePrice(total, pricing.currency)}` : '';
  page.heading(`${plural(balancers.length, 'balancer')} and ${plural(certificates.length, 'certificate')}${saving}.`);
}

export function describeDeletion({ kind, resource, failure }: Deletion, page: Page): void {
  const name = nameOf(kind, resource);
  page.prose('', failure ? `Did not delete the ${name}. ${failure}` : `Deleted the ${name}.`);
}

function nameOf(kind: Deletion['kind'], { name, id }: Pick<Balancer | Certificate, 'name' | 'id'>): string {
  return `${kind} ${quote(name, 128)} (${id})`;
}
