import { expect, test } from 'vitest';
import { useOf } from '../../../../src/core/ownership/use.ts';
import { running } from '../plan/scenario.ts';

test.each([
  ['an orphan', {}, 'orphan'],
  ['retained, if its holder asked for that', { 'hcloud-warden/retain': 'true' }, 'retained'],
  ['retained, if it is protected', { 'hcloud-warden/protect': 'true' }, 'retained'],
])('a balancer that was left to a guest which then lost its finalizer is %s', (_, annotations, kind) => {
  const scenario = running({ 'hcloud-warden/share-with': '*', ...annotations });
  expect(scenario.create('smtp', { name: scenario.balancer.name }, { ports: [25] }).ready).toBe(true);
  scenario.delete('web');
  scenario.forceDelete('smtp');
  expect(useOf(scenario.balancer, scenario.snapshot()).kind).toBe(kind);
});
