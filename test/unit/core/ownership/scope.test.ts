import { describe, expect, test } from 'vitest';
import { scopeOf } from '../../../../src/core/ownership/scope.ts';
import { Scenario } from '../plan/scenario.ts';
import { balancer, heldBy, IGNORED, PUBLISHED, service, snapshot, UNTAKEN, WARDEN_CLASS } from '../plan/snapshot.ts';

const HCCM_FINALIZER = { finalizers: ['service.kubernetes.io/load-balancer-cleanup'] };
const HCCM_BALANCER = balancer({ labels: { 'hcloud-ccm/service-uid': 'web' } });
const MODES = ['auto', 'class', 'all'].flatMap((manage) => ['on', 'stopping', 'off'].map((hccm) => ({ manage, hccm })));

function scope(fields, options, balancers = []) {
  const web = service('web', {}, { ...UNTAKEN, ...fields });
  return scopeOf(web, snapshot([web], balancers, options)).kind;
}

describe('in every mode, whatever HCCM does', () => {
  test.each([
    ["of hcloud-warden's class", 'managed', WARDEN_CLASS, {}],
    ['of another class', 'out-of-scope', { spec: { loadBalancerClass: 'io.cilium/node' } }, {}],
    ['of type NodePort', 'out-of-scope', { spec: { type: 'NodePort' } }, {}],
    ['with the ignore label', 'out-of-scope', { ...WARDEN_CLASS, ...IGNORED }, {}],
    ['in an ignored namespace', 'out-of-scope', WARDEN_CLASS, { ignoredNamespaces: ['shop'] }],
    [
      'with the ignore label set to "false"',
      'managed',
      { ...WARDEN_CLASS, labels: { 'hcloud-warden/ignore': 'false' } },
      {},
    ],
  ])('a Service %s is %s', (_, kind, fields, options) => {
    for (const mode of MODES) expect(scope(fields, { ...mode, ...options }), JSON.stringify(mode)).toBe(kind);
  });
});

describe('a Service with no class', () => {
  test.each([
    ['auto', 'off', 'managed', 'managed', 'skipped'],
    ['auto', 'stopping', 'skipped', 'managed', 'skipped'],
    ['auto', 'on', 'left-to-hccm', 'left-to-hccm', 'left-to-hccm'],
    ['class', 'off', 'left-to-hccm', 'left-to-hccm', 'left-to-hccm'],
    ['class', 'stopping', 'left-to-hccm', 'left-to-hccm', 'left-to-hccm'],
    ['class', 'on', 'left-to-hccm', 'left-to-hccm', 'left-to-hccm'],
    ['all', 'off', 'managed', 'managed', 'managed'],
    ['all', 'stopping', 'managed', 'managed', 'managed'],
    ['all', 'on', 'managed', 'managed', 'managed'],
  ])("under --manage %s with HCCM %s is %s if new, %s if taken, and %s if HCCM's", (manage, hccm, ...kinds) => {
    const options = { manage, hccm };
    const taken = { ...PUBLISHED, finalizers: ['hcloud-warden/cleanup'] };
    expect([scope({}, options), scope(taken, options), scope(HCCM_FINALIZER, options, [HCCM_BALANCER])]).toEqual(kinds);
  });

  test.each([
    ['holder', heldBy('web')],
    ['guest', { ...heldBy('other'), 'hcloud-warden/guest-port.80': 'web.0' }],
  ])('stays managed without its finalizer while a balancer is labelled with it as %s', (_, labels) => {
    expect(scope(PUBLISHED, {}, [balancer({ labels })])).toBe('managed');
  });

  test.each([
    ['ServiceLB', HCCM_FINALIZER, [], 'ServiceLB'],
    ['MetalLB', PUBLISHED, [], 'given it an address'],
    ['HCCM', { ...HCCM_FINALIZER, ...PUBLISHED }, [HCCM_BALANCER], "Hetzner's controller"],
  ])('that %s has served is skipped, with the reason and the remedy', (_, fields, balancers, reason) => {
    const notice = expect.stringMatching(`${reason}.*--manage all`);
    expect(new Scenario([], balancers).create('web', {}, fields)).toMatchObject({
      steps: [],
      kind: 'untouched',
      notice,
    });
  });

  test('that is left to HCCM gets no step, status or Event, but is still validated', () => {
    const scenario = new Scenario([], [], { hccm: 'on' });
    expect(scenario.review(service('web', { protocol: 'gopher' }, UNTAKEN))).toMatchObject([
      { code: expect.stringMatching(/^error/) },
    ]);
    const { steps, kind, notice } = scenario.create('web');
    expect([steps, kind, notice]).toEqual([[], 'untouched', undefined]);
  });
});

test('a Service in an ignored namespace is not validated', () => {
  expect(new Scenario([], [], { ignoredNamespaces: ['shop'] }).review(service('web', { protocol: 'gopher' }))).toEqual(
    [],
  );
});
