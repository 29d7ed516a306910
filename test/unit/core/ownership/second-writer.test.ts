import { expect, test } from 'vitest';
import { running } from '../plan/scenario.ts';
import { DELETED, node } from '../plan/snapshot.ts';
import { HEALTHY, setVerdicts, UNHEALTHY } from '../plan/verdicts.ts';

test.each([
  ['checking', {}, { ready: true }],
  ['checking', DELETED, { reason: 'CheckingForSecondWriter' }],
  ['found', {}, { reason: 'SecondWriter' }],
  ['found', DELETED, { reason: 'SecondWriter', message: expect.stringContaining('finalizer') }],
])('while another writer is %s, a Service with %j writes nothing', (secondWriter, fields, expected) => {
  const scenario = running();
  scenario.edit('web', {}, { ports: [81], ...fields });
  expect(scenario.plan('web', { secondWriter })).toMatchObject({ steps: [], ...expected });
});

test("of two clusters that got one name while they were empty, the second does not reclaim the first's balancer", () => {
  const second = setVerdicts(running({}, { servers: 3 }), HEALTHY);
  second.forceDelete();
  second.options.nodes = [node(3)];
  expect(second.create('other')).toMatchObject({ steps: [], reason: 'BalancerHeld' });
  expect(setVerdicts(second, UNHEALTHY).reconcile('other', { rounds: 2 }).steps).toContain('add-target 3');
});
