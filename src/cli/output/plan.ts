import type { CostChange, Preview } from '../../commands/plan/preview.ts';
import { describePrice } from '../../core/api/prices.ts';
import { plural } from '../../core/text.ts';
import type { ReportHeader } from '../../state/read-once.ts';
import { describeChange, describeForecasts, forecastSummary, serviceHeading } from './changes.ts';
import { describeHeader } from './report.ts';
import type { Page } from './terminal.ts';

export function describePlan(report: ReportHeader & Preview, page: Page): void {
  const { nodes, services, warnings, hccm, cost } = report;
  describeHeader(report, page);
  if (nodes.length > 0) page.heading('Nodes');
  for (const { node, writes } of nodes) {
    for (const write of writes) describeChange({ ...write, summary: `${node}: ${write.summary}` }, page);
  }
  for (const { service, balancer, writes, later, notes } of services) {
    page.heading(serviceHeading({ service, balancer }));
    for (const write of writes) describeChange(write, page);
    const monthly = cost?.services.find((each) => each.service === service)?.monthly;
    if (monthly) page.prose('  Cost: ', describeCost({ ...cost, monthly }));
    for (const text of later) page.prose('  Later: ', text);
    for (const text of notes) page.prose('  Note: ', text);
  }
  describeForecasts(hccm, page);
  for (const warning of warnings) page.heading(`Warning: ${warning}`, 'yellow');
  page.blank();
  for (const line of summaryOf(report)) page.prose('', line, 'bold');
  if (cost) page.prose('', `Change in cost: ${describeCost(cost)}`, 'bold');
  if (hccm.length > 0) page.prose('', forecastSummary(hccm), 'bold');
}

function describeCost({ monthly, currency, whyUnknown }: Partial<CostChange>): string {
  if (!monthly || !currency) return `unknown. ${whyUnknown}`;
  return `${monthly.net.startsWith('-') ? '' : '+'}${describePrice(monthly, currency)}.`;
}

function summaryOf({ nodes, services }: Preview): string[] {
  const writes = [...nodes, ...services].flatMap((one) => one.writes);
  const more = services.some(({ later }) => later.length > 0) ? ' More follow later.' : '';
  if (writes.length === 0) return [`Nothing to write.${more}`];
  const requests = writes.flatMap((write) => write.requests);
  const hetzner = requests.filter(({ api }) => api === 'hetzner').length;
  const costly = writes.filter((write) => write.costsMoney).length;
  const disruptive = writes.filter((write) => write.interruptsTraffic).length;
  const count = (some: number, verb: string): string => (some > 1 ? `${some} ${verb}` : `${some || 'none'} ${verb}s`);
  return [
    `Plan: ${plural(hetzner, 'write')} to Hetzner and ${requests.length - hetzner} to Kubernetes.${more}`,
    `Of these, ${count(costly, 'cost')} money and ${count(disruptive, 'interrupt')} traffic.`,
  ];
}
