import { expect, test } from 'vitest';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { needOf } from '../../../src/controller/need.ts';

function serviceWith(ready: string, healthy: string) {
  const conditions = [
    { type: 'LoadBalancerReady', status: ready },
    { type: 'LoadBalancerHealthy', status: healthy },
  ];
  return { ...loadBalancerService('web'), status: { conditions } };
}

test('a Service with no healthy target comes before a new one, then changes, then drift', () => {
  const needs = [
    needOf(serviceWith('True', 'False'), 'drift'),
    needOf(loadBalancerService('new'), 'change'),
    needOf(serviceWith('True', 'Unknown'), 'change'),
    needOf(serviceWith('True', 'True'), 'drift'),
  ];
  expect(needs).toEqual([1, 2, 3, 4]);
});
