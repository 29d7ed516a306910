import { DEFAULTED_ANNOTATION } from '../../core/api/names.ts';
import type { HccmForecast } from '../../core/forecast/hccm.ts';
import type { FieldChange } from '../../core/plan/steps/field-changes.ts';
import type { ExplainedChange } from '../../core/plan/steps/table.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import type { Page, Tone } from './terminal.ts';

const SIGNS: readonly (readonly [RegExp, string, Tone])[] = [
  [/^(create|add|attach)-/, '+', 'green'],
  [/^(delete|remove|detach)-/, '-', 'red'],
  [/^consequence$/, '!', 'yellow'],
];
const MAX_LISTED_ITEMS = 20;

export function serviceHeading({ service, balancer }: Pick<HccmForecast, 'service' | 'balancer'>): string {
  return `Service ${service}${balancer ? `, balancer ${quote(balancer.name)} (${balancer.id})` : ''}`;
}

export function describeChange(change: ExplainedChange, page: Page): void {
  const [, sign = '~', tone] = SIGNS.find(([pattern]) => pattern.test(change.kind)) ?? [];
  page.prose(`  ${sign} `, change.summary, tone);
  if (change.costsMoney) page.verbatim('    [costs money]', 'yellow');
  if (change.interruptsTraffic) page.verbatim('    [interrupts traffic]', 'red');
  // The annotation that lists the defaulted keys is left out, because each of those keys already has its own line.
  for (const each of change.changes) if (each.field !== DEFAULTED_ANNOTATION) describeField(each, page);
}

export function describeForecasts(forecasts: readonly HccmForecast[], page: Page): void {
  if (forecasts.length > 0) page.heading('Afterwards, as soon as HCCM runs the balancers, it will do this:');
  for (const forecast of forecasts) {
    page.heading(serviceHeading(forecast));
    if (forecast.changes.length === 0) page.prose('  ', 'Nothing: the balancer stays as it is.');
    for (const change of forecast.changes) describeChange(change, page);
  }
}

/** One sentence on all the forecasts, which names the Services whose traffic suffers. */
export function forecastSummary(forecasts: readonly HccmForecast[]): string {
  const changed = forecasts.filter(({ changes }) => changes.length > 0);
  if (changed.length === 0) return 'HCCM will then change no balancer.';
  const harmed = changed.filter(({ changes }) => changes.some(({ interruptsTraffic }) => interruptsTraffic));
  const services = harmed.map(({ service }) => service);
  const names = listSome(services, MAX_LISTED_ITEMS);
  return `HCCM will then make changes for ${plural(changed.length, 'Service')}${names && `, and interrupt the traffic of ${names}`}.`;
}

function describeField({ field, before, after }: FieldChange, page: Page): void {
  if (before === undefined) page.prose('      + ', `${field}: ${format(after)}`, 'dim');
  else if (after === undefined) page.prose('      - ', `${field}: ${format(before)}`, 'dim');
  else page.prose('      ~ ', `${field}: ${format(before)} -> ${format(after)}`, 'dim');
}

function format(value: unknown): string {
  const text = Array.isArray(value) ? listSome(value.map(String), MAX_LISTED_ITEMS) : String(value);
  return text.replace(/,(?=\S)/g, ', ') || '(empty)';
}
