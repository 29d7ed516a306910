import { type BalancerList, type ListedBalancer, totalOf } from '../../commands/inventory/list.ts';
import { describePrice } from '../../core/api/prices.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import type { Page } from './terminal.ts';

const MARKED: readonly ListedBalancer['standing'][] = ['orphan', 'released', 'unowned'];
const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

export function describeList({ balancers, currency, monthly, warnings }: BalancerList, page: Page): void {
  for (const balancer of balancers) {
    const { id, name, standing, targets, traffic } = balancer;
    const mark = MARKED.includes(standing) ? `[${standing}]` : '';
    page.heading(`${quote(name, 128)} (${id}) ${mark}`, mark ? 'yellow' : 'bold');
    page.prose('  Owner:     ', ownerOf(balancer));
    if (balancer.guests.length > 0) page.prose('  Guests:    ', listSome(balancer.guests, 20));
    page.prose('  Type:      ', typeAndPrice(balancer, currency));
    page.prose('  Addresses: ', balancer.addresses.join(', ') || 'none');
    const used = `${bytes(traffic.outgoingBytes)} out of ${bytes(traffic.includedBytes)} included`;
    page.prose('  Targets:   ', `${targets.healthy} of ${targets.total} healthy`);
    page.prose('  Traffic:   ', used);
  }
  for (const warning of warnings) page.heading(`Warning: ${warning}`, 'yellow');
  if (balancers.length === 0) {
    page.heading('The project has no balancer.');
    return;
  }
  const total = monthly && currency ? describePrice(monthly, currency) : 'at an unknown price';
  page.heading(`Total: ${plural(balancers.length, 'balancer')}, ${total}.`);
  const orphans = balancers.filter(({ standing }) => standing === 'orphan');
  if (orphans.length === 0) return;
  const wasted = totalOf(orphans);
  const price = wasted && currency ? `, ${wasted.net} ${currency} a month` : '';
  page.prose(
    '',
    `Of these, ${plural(orphans.length, 'orphan')}${price}. To delete orphans: hcloud-warden prune`,
    'bold',
  );
}

export function typeAndPrice({ type, location, monthly }: ListedBalancer, currency: string | null): string {
  return `${type} in ${location}, ${monthly && currency ? `${monthly.net} ${currency} a month` : 'price unknown'}`;
}

function ownerOf(balancer: ListedBalancer): string {
  const notes = [balancer.origin === 'hccm' ? 'created by HCCM' : balancer.origin, balancer.protected && 'protected'];
  const details = notes.filter(Boolean).join(', ');
  return `${ownerName(balancer)}${details && ` (${details})`}`;
}

function ownerName({ standing, service, cluster, namespace }: ListedBalancer): string {
  const inNamespace = `the namespace ${namespace ?? 'that is not known'}`;
  switch (standing) {
    case 'in-use':
      return service ?? `no Service, kept for ${inNamespace}`;
    case 'orphan':
      return `a deleted Service of ${inNamespace}`;
    case 'retained':
      return `no Service, kept for ${inNamespace} of the cluster ${cluster}`;
    case 'released':
      return `released by the cluster ${cluster}`;
    case 'unknown':
      return `a Service in ${inNamespace} of the cluster ${cluster}`;
    case 'other-cluster':
      return `another cluster, ${cluster}`;
    case 'hccm':
      return 'an unknown Service';
    case 'unowned':
      return 'no cluster';
  }
}

function bytes(count: number | null): string {
  if (count === null) return 'unknown';
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), BYTE_UNITS.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}
