import { type Price, sumOf } from '../../core/api/prices.ts';
import { type Service, serviceKey } from '../../core/api/service.ts';
import { changesCost, costChangeOf } from '../../core/forecast/cost.ts';
import type { Plan } from '../../core/plan/builder/types.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { readPrices } from '../../state/read-prices.ts';

/** What a plan adds to the monthly cost. The fields are public, since `plan --format json` prints them. */
export interface CostChange {
  readonly currency: string | null;
  /** Negative for a saving, and null if a price is unknown. */
  readonly monthly: Price | null;
  readonly whyUnknown?: string | undefined;
  readonly services: readonly { readonly service: string; readonly monthly: Price | null }[];
}

/** Reads the prices only if a plan changes the cost. */
export async function costOf(
  plans: ReadonlyMap<Service, Plan>,
  { cloudReader, snapshot }: ClusterRead,
): Promise<CostChange | undefined> {
  const priced = [...plans].filter(([, { steps }]) => steps.some(changesCost));
  if (priced.length === 0 || !cloudReader) return undefined;
  const { pricing, failure } = await readPrices(cloudReader);
  const cloud = { ...snapshot.cloud, pricing };
  const services = priced.map(([service, { steps, balancer }]) => ({
    service: serviceKey(service),
    monthly: sumIfKnown(steps.map((step) => costChangeOf(step, balancer, cloud) ?? null)),
  }));
  const monthly = sumIfKnown(services.map((each) => each.monthly));
  const whyUnknown = monthly
    ? undefined
    : (failure ?? 'Hetzner gives no one price for a type and location in this plan.');
  return { currency: pricing?.currency ?? null, monthly, whyUnknown, services };
}

function sumIfKnown(prices: readonly (Price | null)[]): Price | null {
  return prices.every((price) => price !== null) ? sumOf(prices) : null;
}
