import { expect, test } from 'vitest';
import { LABELS } from '../../../../src/core/annotations/value-types.ts';
import { namingChanges } from '../../../../src/core/plan/steps/field-changes.ts';
import { running, terraformBalancer } from './scenario.ts';
import { IGNORED, service } from './snapshot.ts';

const KEY = 'hcloud-warden/labels';
const visible = ({ balancer }) =>
  Object.fromEntries(Object.entries(balancer.labels).filter(([key]) => !key.startsWith('hcloud-')));

test.each([
  ['team', 'not of the form key=value'],
  ['a=1,', 'not of the form key=value'],
  ['a=1,a=2', 'there twice'],
  ['a=b/c', 'the value "b/c"'],
  [`a=${'x'.repeat(64)}`, 'the value'],
  ['Example.com/a=1', 'the key'],
  ['__proto__=1', 'the key'],
  ['hcloud-warden/cluster=other', 'reserved'],
  ['hcloud-ccm/service-uid=1', 'reserved'],
  ['load-balancer.hetzner.cloud/name=1', 'reserved'],
  [Array.from({ length: 17 }, (_, at) => `k${at}=v`).join(), 'more than 16'],
])('%s is denied with its cause', (text, cause) => {
  expect(running().review(service('new', { name: 'new', [KEY]: text }))).toMatchObject([
    { code: 'error invalid-value', text: expect.stringContaining(cause) },
  ]);
});

test('the most labels that are allowed come and go, and the labels that record them are legal', () => {
  const text = Array.from({ length: 15 }, (_, at) => `example.com/k${at}=v`).join();
  const scenario = running({ [KEY]: `${text},constructor=` });
  expect(visible(scenario)).toEqual(LABELS.parse(`${text},constructor=`));
  expect(Object.values(scenario.balancer.labels).filter((value) => value.length > 63)).toEqual([]);
  expect(scenario.update({ [KEY]: undefined }).steps).toEqual(['update-balancer']);
  expect(scenario.balancer.labels).toEqual(running().balancer.labels);
});

test('plan shows a label as added, whatever its key', () => {
  const after = { name: 'web', labels: { name: 'shop', constructor: 'x' } };
  expect(namingChanges({ before: { name: 'web', labels: {} }, after })).toEqual([
    { field: 'label name', after: 'shop' },
    { field: 'constructor', after: 'x' },
  ]);
});

test('labels that Hetzner rejects hold up no other change', () => {
  const scenario = running();
  scenario.rejects = /update-balancer/;
  const { steps, conditions } = scenario.update({ [KEY]: 'team=shop' }, { ports: [80, 443] });
  expect(steps).toEqual(['add-listener 443']);
  expect(conditions[0]).toMatchObject({ status: 'True', message: expect.stringContaining('labels') });
});

test('a value that does not parse removes no label', () => {
  const scenario = running({ [KEY]: 'team=shop' });
  scenario.update({ [KEY]: 'team shop' });
  expect(visible(scenario)).toEqual({ team: 'shop' });
});

test('a release leaves the labels, and they are known as ours again afterwards', () => {
  const scenario = running({ [KEY]: 'team=shop' }, { balancers: [terraformBalancer()] });
  scenario.update({}, IGNORED);
  expect(scenario.balancer.labels).toEqual({ ...terraformBalancer().labels, team: 'shop' });
  scenario.update({}, { labels: {} });
  scenario.delete();
  expect(scenario.balancer.labels).toEqual(terraformBalancer().labels);
});

test("a label on an adopted balancer becomes its owner's once the owner changes it", () => {
  const scenario = running({ [KEY]: 'team=shop' }, { balancers: [terraformBalancer()] });
  scenario.balancer.labels = { ...scenario.balancer.labels, team: 'infra' };
  scenario.reconcile();
  scenario.delete();
  expect(scenario.balancer.labels).toEqual({ ...terraformBalancer().labels, team: 'infra' });
});

test('a retained balancer keeps its labels until the next holder decides', () => {
  const scenario = running({ [KEY]: 'team=shop', 'hcloud-warden/retain': 'true' });
  scenario.delete();
  expect(visible(scenario)).toEqual({ team: 'shop' });
  scenario.create('next', { name: 'web', [KEY]: 'env=prod' });
  expect(visible(scenario)).toEqual({ env: 'prod' });
});
