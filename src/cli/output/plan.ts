import { DEFAULTED_ANNOTATION } from '../../core/api/names.ts';
import type { FieldChange } from '../../core/plan/steps/field-changes.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import type { Preview } from '../../preview/preview.ts';
import type { Write } from '../../preview/writes.ts';
import type { ReportHeader } from '../../state/read-once.ts';
import { describeHeader } from './report-header.ts';
import type { Page, Tone } from './terminal.ts';

const SIGNS: readonly (readonly [RegExp, string, Tone])[] = [
  [/^(create|add|attach)-/, '+', 'green'],
  [/^(delete|remove|detach)-/, '-', 'red'],
];
const MAX_LISTED_ITEMS = 20;

export function describePlan(report: ReportHeader & Preview, page: Page): void {
  const { nodes, services, warnings } = report;
  describeHeader(report, page);
  if (nodes.length > 0) page.heading('Nodes');
  for (const { node, writes } of nodes) {
    for (const write of writes) describeWrite({ ...write, summary: `${node}: ${write.summary}` }, page);
  }
  for (const { service, balancer, writes, later, notes } of services) {
    page.heading(`Service ${service}${balancer ? `, balancer ${quote(balancer.name)} (${balancer.id})` : ''}`);
    for (const write of writes) describeWrite(write, page);
    for (const text of later) page.prose('  Later: ', text);
    for (const text of notes) page.prose('  Note: ', text);
  }
  for (const warning of warnings) page.heading(`Warning: ${warning}`, 'yellow');
  page.blank();
  for (const line of summaryOf(report)) page.prose('', line, 'bold');
}

function describeWrite({ kind, summary, changes, costsMoney, interruptsTraffic }: Write, page: Page): void {
  const [, sign = '~', tone] = SIGNS.find(([pattern]) => pattern.test(kind)) ?? [];
  page.prose(`  ${sign} `, summary, tone);
  if (costsMoney) page.verbatim('    [costs money]', 'yellow');
  if (interruptsTraffic) page.verbatim('    [interrupts traffic]', 'red');
  // The annotation that lists the defaulted keys is left out, because each of those keys already has its own line.
  for (const change of changes) if (change.field !== DEFAULTED_ANNOTATION) describeChange(change, page);
}

function describeChange({ field, before, after }: FieldChange, page: Page): void {
  if (before === undefined) page.prose('      + ', `${field}: ${format(after)}`, 'dim');
  else if (after === undefined) page.prose('      - ', `${field}: ${format(before)}`, 'dim');
  else page.prose('      ~ ', `${field}: ${format(before)} -> ${format(after)}`, 'dim');
}

function format(value: unknown): string {
  const text = Array.isArray(value) ? listSome(value.map(String), MAX_LISTED_ITEMS) : String(value);
  return text.replace(/,(?=\S)/g, ', ') || '(empty)';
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
