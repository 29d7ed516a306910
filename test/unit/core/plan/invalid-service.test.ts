import { describe, expect, test } from 'vitest';
import { running, Scenario, terraformBalancer } from './scenario.ts';
import { balancer, heldBy } from './snapshot.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const INVALID = { protocol: 'gopher' };
const REPORTED = { ready: false, reason: 'InvalidService', message: expect.stringContaining(`${KEY}protocol`) };

describe('an invalid Service that got past admission', () => {
  test.each([
    ['creates no balancer', []],
    ['adopts no balancer', [terraformBalancer()]],
    ['reclaims no balancer', [balancer({ labels: heldBy('gone') })]],
  ])('%s, and gets no finalizer', (_, balancers) => {
    expect(new Scenario([], balancers).create('web', INVALID)).toMatchObject({ ...REPORTED, steps: [] });
  });

  test('joins no shared balancer', () => {
    expect(running({ 'hcloud-warden/share-with': '*' }).create('guest', INVALID, { ports: [25] })).toMatchObject({
      ...REPORTED,
      steps: [],
    });
  });

  test('keeps its balancer and addresses as they are, until it is corrected', () => {
    const scenario = running();
    expect(scenario.update({ ...INVALID, name: 'renamed', type: 'lb21' }, { ports: [443] })).toMatchObject({
      ...REPORTED,
      steps: [],
      ingress: undefined,
    });
    expect(scenario.update({ protocol: undefined }).ready).toBe(true);
    expect(scenario.ports).toEqual([443]);
  });

  test.each([
    ['false', 'true', 'add-target 3'],
    ['true', 'false', 'add-target 3 private'],
  ])('has targets that follow the Nodes and stay at use-private-ip: %s', (before, after, step) => {
    const scenario = running({ 'use-private-ip': before }, { network: true });
    scenario.options.nodes = 3;
    expect(scenario.update({ ...INVALID, 'use-private-ip': after })).toMatchObject({ ...REPORTED, steps: [step] });
  });

  test('gets targets of the stated kind when its balancer has none', () => {
    const scenario = running({}, { network: true, nodes: 0 });
    scenario.options.nodes = 1;
    expect(scenario.update(INVALID).steps).toEqual(['add-target 1 private']);
  });

  test('records the targets that it adds to an adopted balancer', () => {
    const scenario = running({}, { balancers: [terraformBalancer()] });
    scenario.options.nodes = 3;
    expect(scenario.update(INVALID).steps).toEqual(['record-adoption', 'add-target 3']);
  });

  test.each([
    ['node-selector', 'role in ('],
    ['hcloud-warden/targets', 'pods'],
    ['hcloud-warden/include-excluded-nodes', 'yes'],
  ])('keeps its targets as they are when %s does not parse', (key, value) => {
    const scenario = running();
    scenario.options.nodes = 3;
    expect(scenario.update({ [key]: value })).toMatchObject({ steps: [], reason: 'InvalidService' });
  });

  test('is still cleaned up when it is deleted', () => {
    const scenario = running();
    scenario.update(INVALID);
    expect(scenario.delete().steps).toEqual(['delete-balancer']);
  });
});

test('a read-only key, which admission denies, does not stop a Service that has its balancer', () => {
  expect(running({ ipv4: '192.0.2.9' }).update({ id: '7' }, { ports: [80, 81] })).toMatchObject({
    ready: true,
    steps: ['add-listener 81'],
  });
});

test('a Service with id buys no balancer', () => {
  const scenario = new Scenario([]);
  const message = expect.stringContaining('This key is read-only');
  expect(scenario.create('web', { id: '7' })).toMatchObject({ steps: [], reason: 'InvalidService', message });
  expect(scenario.update({ id: undefined }).steps).toContain('create-balancer');
});
