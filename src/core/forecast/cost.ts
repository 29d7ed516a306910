/** What the steps that buy, resize or delete a balancer do to the monthly bill. */

import type { Balancer } from '../api/hetzner.ts';
import type { NewBalancer } from '../api/hetzner-writes.ts';
import { describePrice, monthlyPrice, type Price, sumOf } from '../api/prices.ts';
import type { Step } from '../plan/steps/step.ts';
import type { CloudState } from '../snapshot/snapshot.ts';

const FREE = sumOf([]);

/** Whether the step buys or resizes a balancer, so that its Event gives the price. */
export function setsPrice({ kind }: Step): boolean {
  return kind === 'create-balancer' || kind === 'change-type';
}

export function changesCost(step: Step): boolean {
  return setsPrice(step) || step.kind === 'delete-balancer';
}

/** What the step adds to the monthly cost, which is negative for a saving. Undefined if a price is unknown. */
export function costChangeOf(step: Step, balancer: Balancer | undefined, cloud: CloudState): Price | undefined {
  if (!changesCost(step)) return FREE;
  const type = step.kind === 'change-type' ? step.before : balancer?.load_balancer_type;
  const before = step.kind === 'create-balancer' ? FREE : priceAt(balancer, type?.name, cloud);
  const after = step.kind === 'delete-balancer' ? FREE : priceAfter(step, balancer, cloud);
  return before && after && sumOf([after], [before]);
}

/** The words that follow the description of a purchase or a resize. They are empty if the price is unknown. */
export function priceClause(step: Step, balancer: Balancer | undefined, cloud: CloudState): string {
  const price = priceAfter(step, balancer, cloud);
  return price && cloud.pricing ? `, at ${describePrice(price, cloud.pricing.currency)}` : '';
}

function priceAfter(step: Step, balancer: Balancer | undefined, cloud: CloudState): Price | undefined {
  if (step.kind === 'create-balancer') return priceOfNew(step.balancer, cloud);
  return step.kind === 'change-type' ? priceAt(balancer, step.after.name, cloud) : undefined;
}

function priceAt(balancer: Balancer | undefined, type: string | undefined, cloud: CloudState): Price | undefined {
  return balancer && type ? monthlyPrice(cloud.pricing, type, balancer.location.name) : undefined;
}

/** In a network zone Hetzner chooses the location, so the price is known only if it is the same in all of them. */
function priceOfNew(balancer: NewBalancer, { pricing, catalogue }: CloudState): Price | undefined {
  const { load_balancer_type: type, location, network_zone: zone } = balancer;
  if (location !== undefined) return monthlyPrice(pricing, type, location);
  const inZone = catalogue?.locations.filter(({ network_zone }) => network_zone === zone) ?? [];
  const [first, ...others] = inZone.map(({ name }) => monthlyPrice(pricing, type, name));
  return others.every((other) => other?.net === first?.net) ? first : undefined;
}
