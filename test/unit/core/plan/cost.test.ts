import { expect, test } from 'vitest';
import { monthlyPrice, sumOf } from '../../../../src/core/api/prices.ts';
import { costChangeOf } from '../../../../src/core/forecast/cost.ts';
import { decodePricing } from '../../../../src/hetzner/decode.ts';
import { FSN1, NBG1 } from './snapshot.ts';

const price = (amount) => ({ net: amount, gross: amount });
const pricingOf = (fsn1, nbg1) =>
  decodePricing({
    currency: 'EUR',
    load_balancer_types: [
      {
        name: 'lb11',
        prices: Object.entries({ fsn1, nbg1 }).map(([location, net]) => ({ location, price_monthly: price(net) })),
      },
    ],
  });

test.each([
  [['0.1', '0.2'], [], '0.30'],
  [Array(1000).fill('8.9131000000000000'), [], '8913.10'],
  [['7'], ['7.0100000000'], '-0.01'],
  [['999999999999.0000000000000001'], ['999999999999'], '0.0000000000000001'],
  [[], [], '0.00'],
])('sums are exact (%#)', (added, subtracted, sum) => {
  expect(sumOf(added.map(price), subtracted.map(price))).toEqual(price(sum));
});

test.each([null, 7.49, '', '7,49', '1e3', '-1'])('the price %j is unknown, and spoils no other', (amount) => {
  const pricing = pricingOf(amount, '7.4900');
  expect(['fsn1', 'nbg1'].map((location) => monthlyPrice(pricing, 'lb11', location))).toEqual([
    undefined,
    price('7.49'),
  ]);
});

test('a balancer in a network zone has a price only if every location there has the same', () => {
  const step = { kind: 'create-balancer', balancer: { load_balancer_type: 'lb11', network_zone: 'eu-central' } };
  const costWith = (pricing) => costChangeOf(step, undefined, { pricing, catalogue: { locations: [FSN1, NBG1] } });
  expect(costWith(pricingOf('7.49', '7.490'))).toEqual(price('7.49'));
  expect(costWith(pricingOf('7.49', '8'))).toBeUndefined();
});
