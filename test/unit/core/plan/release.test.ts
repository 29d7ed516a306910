import { describe, expect, test } from 'vitest';
import { running, terraformBalancer } from './scenario.ts';
import { DELETED, IGNORED, RELEASED_WEB, WARDEN_CLASS } from './snapshot.ts';

const HCCM_CAUTION = 'If HCCM takes this Service';

describe('a released Service loses the finalizer and the labels, and its balancer runs on', () => {
  test.each([
    ['it gets the ignore label', IGNORED, {}],
    ['its namespace gets the ignore label', {}, { ignoredNamespaces: ['shop'] }],
    ['HCCM appears', {}, { hccm: 'on' }],
    ['the mode becomes --manage class', {}, { manage: 'class' }],
    ['it is deleted with the ignore label', { ...IGNORED, ...DELETED }, {}],
    ['it is deleted in an ignored namespace', DELETED, { ignoredNamespaces: ['shop'] }],
  ])('when %s', (_, fields, options) => {
    const scenario = running();
    const before = scenario.balancer;
    Object.assign(scenario.options, options);
    expect(scenario.update({}, fields)).toMatchObject({
      kind: 'finalize',
      released: true,
      finalizers: ['hcloud-warden/cleanup'],
    });
    expect(scenario.project.balancers).toEqual([{ ...before, labels: RELEASED_WEB }]);
  });
});

test('a released adopted balancer keeps what was added, and loses its labels before its record', () => {
  const scenario = running({}, { balancers: [terraformBalancer({ labels: { 'hcloud-warden/adopt': 'shop' } })] });
  const before = scenario.balancer;
  expect(scenario.update({}, IGNORED).steps).toEqual(['update-balancer', 'record-adoption removed']);
  expect(scenario.balancer).toEqual({ ...before, labels: { 'hcloud-warden/adopt': 'shop' } });
});

test('a Service whose balancer is gone is released with no step', () => {
  const scenario = running();
  scenario.project.balancers = [];
  expect(scenario.update({}, IGNORED)).toMatchObject({ steps: [], kind: 'finalize', released: true });
});

test.each([
  ['warns of HCCM for a retained balancer', { 'hcloud-warden/retain': 'true' }, {}, true],
  ['does not warn for a balancer that HCCM may delete', {}, {}, false],
  ['does not warn for a Service whose class HCCM ignores', { 'hcloud-warden/retain': 'true' }, WARDEN_CLASS, false],
])('the Event of a release %s', (_, annotations, fields, warns) => {
  const scenario = running(annotations, { fields });
  scenario.edit('web', {}, IGNORED);
  expect(scenario.plan().summary.includes(HCCM_CAUTION)).toBe(warns);
});

describe('when the ignore label is removed', () => {
  test.each([
    ["a Service of hcloud-warden's class is taken again", WARDEN_CLASS, 'auto'],
    ['a Service with no class is taken again under --manage all', {}, 'all'],
    ['a Service with no class that no other controller has touched is taken again', {}, 'auto'],
  ])('%s, with its balancer as it was', (_, fields, manage) => {
    const scenario = running({}, { fields, manage });
    const before = scenario.balancer;
    scenario.update({}, IGNORED);
    expect(scenario.update({}, { labels: {} }).ready).toBe(true);
    expect(scenario.project.balancers).toEqual([before]);
  });

  test('a Service with no class that HCCM has run meanwhile is skipped under --manage auto', () => {
    const scenario = running();
    scenario.update({}, IGNORED);
    const notice = expect.stringMatching(/Hetzner's controller.*--manage all/);
    const fields = { labels: {}, finalizers: ['service.kubernetes.io/load-balancer-cleanup'] };
    expect(scenario.update({}, fields)).toMatchObject({ steps: [], kind: 'untouched', notice });
  });
});
