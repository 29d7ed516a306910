import { describe, expect, test } from 'vitest';
import { diffStatus, finalizerPatchOf, statusPatch } from '../../../../src/core/plan/status/diff.ts';

const EARLIER = '2026-01-01T00:00:00Z';
const NOW = new Date('2026-02-02T10:00:00.123Z');
const READY = { type: 'LoadBalancerReady', status: 'True', reason: 'Ready', message: 'It works.' };
const FOREIGN = { type: 'example.com/Other', status: 'False', reason: 'Other', message: '' };
const INGRESS = [{ ip: '192.0.2.1', ipMode: 'VIP' }];
const FINALIZER = 'hcloud-warden/cleanup';

function service(metadata = {}) {
  const conditions = [FOREIGN, READY].map((condition) => ({ ...condition, lastTransitionTime: EARLIER }));
  return {
    metadata: { finalizers: [FINALIZER], ...metadata },
    status: { conditions, loadBalancer: { ingress: INGRESS } },
  };
}

const patchFor = (desired) => statusPatch(diffStatus(service(), desired), NOW).status;

test.each([INGRESS, undefined])('a status that is right has no diff, with the desired addresses %j', (ingress) => {
  expect(diffStatus(service(), { conditions: [READY], ingress })).toBeUndefined();
});

test('a new message keeps the time of the last transition', () => {
  const reworded = { ...READY, message: 'It has 3 targets.' };
  expect(patchFor({ conditions: [reworded] })).toEqual({ conditions: [{ ...reworded, lastTransitionTime: EARLIER }] });
});

test('a new status is a transition, timed in whole seconds', () => {
  const down = { ...READY, status: 'False', reason: 'NoTargets' };
  expect(patchFor({ conditions: [down] })).toEqual({
    conditions: [{ ...down, lastTransitionTime: '2026-02-02T10:00:00Z' }],
  });
});

test.each([[[]], [[{ ip: '192.0.2.1', ipMode: 'Proxy' }]], [[{ hostname: 'example.com' }]]])(
  'the addresses %j are written without the conditions',
  (ingress) => {
    expect(patchFor({ conditions: [READY], ingress })).toEqual({ loadBalancer: { ingress } });
  },
);

test("removing the conditions names only hcloud-warden's own", () => {
  expect(patchFor({ conditions: [] })).toEqual({ conditions: [{ type: READY.type, $patch: 'delete' }] });
});

describe('the last writes to a Service', () => {
  const finalization = (released) => ({ released, finalizers: [FINALIZER] });

  test('leave a released Service its addresses', () => {
    expect(finalizerPatchOf(service(), finalization(true))).toEqual({
      status: { set: [], remove: [READY.type], ingress: undefined },
      finalizers: [],
    });
  });

  test('clear the addresses of a deleted Service that another finalizer still holds', () => {
    const held = service({ deletionTimestamp: EARLIER, finalizers: ['example.com/other', FINALIZER] });
    expect(finalizerPatchOf(held, finalization(false))).toEqual({
      status: { set: [], remove: [READY.type], ingress: [] },
      finalizers: ['example.com/other'],
    });
  });

  test('skip the status of a Service that goes with its last finalizer', () => {
    const deleted = service({ deletionTimestamp: EARLIER });
    expect(finalizerPatchOf(deleted, finalization(false))).toEqual({ status: undefined, finalizers: [] });
  });
});
