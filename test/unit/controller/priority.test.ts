import { expect, test } from 'vitest';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { priorityOf } from '../../../src/controller/controller.ts';

function serviceWith(ready: string, healthy: string) {
  const conditions = [
    { type: 'LoadBalancerReady', status: ready },
    { type: 'LoadBalancerHealthy', status: healthy },
  ];
  return { ...loadBalancerService('web'), status: { conditions } };
}

test('a Service with no healthy target comes before a new one, then changes, then drift', () => {
  const needs = [
    priorityOf(serviceWith('True', 'False'), 'drift'),
    priorityOf(loadBalancerService('new'), 'change'),
    priorityOf(serviceWith('True', 'Unknown'), 'change'),
    priorityOf(serviceWith('True', 'True'), 'drift'),
  ];
  expect(needs).toEqual([1, 2, 3, 4]);
});
