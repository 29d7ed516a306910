import { describe, expect, test } from 'vitest';
import { emptyRecord } from '../../../../src/core/api/records.ts';
import { OwnerIndex } from '../../../../src/core/snapshot/owner-index.ts';
import { balancer, DELETED, heldBy, IGNORED, service } from '../plan/snapshot.ts';

const HCCM_LABEL = 'hcloud-ccm/service-uid';
const WEB = service('web');

const indexOf = (services, balancers = [], record = undefined) =>
  new OwnerIndex(services, balancers, new Map(record ? [[1, record]] : []), new Set(['ignored']));
const namesOf = (services) => services.map(({ metadata }) => metadata.name).sort();
const guestLabels = (...uids) =>
  Object.fromEntries(uids.map((uid, at) => [`hcloud-warden/guest-port.${at + 1}`, `${uid}.0`]));

test('only Services that are in scope and not being deleted count as naming a balancer', () => {
  const services = [
    WEB,
    service('deleted', {}, DELETED),
    service('labelled', {}, IGNORED),
    service('elsewhere', {}, { namespace: 'ignored' }),
    service('internal', {}, { spec: { type: 'ClusterIP' } }),
    service('unnamed', { name: '' }),
  ];
  expect(namesOf(indexOf(services).activeServicesNaming('web'))).toEqual(['web']);
  expect(indexOf(services).activeServicesNaming(undefined)).toEqual([]);
});

test('a Service with no UID yet has no balancer', () => {
  const owners = indexOf([], [balancer({ labels: { ...heldBy(''), ...guestLabels('') } })]);
  const unsaved = service('web', {}, { uid: undefined });
  expect([owners.bindingOf(unsaved).held, owners.bindingOf(unsaved).hccm, owners.bindingOf(unsaved).shared]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

test.each([
  ['held', heldBy('web')],
  ['hccm', { [HCCM_LABEL]: 'web' }],
])('%s prefers the older of two balancers with the same labels', (lookup, labels) => {
  expect(
    indexOf([WEB], [balancer({ labels }), balancer({ id: 2, name: 'copy', labels })]).bindingOf(WEB)[lookup].id,
  ).toBe(1);
});

test("a balancer that has a holder is no longer HCCM's, and its holder is not its guest", () => {
  const owners = indexOf([WEB], [balancer({ labels: { ...heldBy('web'), ...guestLabels('web') } })]);
  expect([owners.bindingOf(WEB).hccm, owners.bindingOf(WEB).shared]).toEqual([undefined, undefined]);
});

describe('an adoption record', () => {
  test.each([
    ['names the holder of a balancer with no labels', [WEB], {}, 'web'],
    ['names no holder if its Service is gone', [], {}, undefined],
    ["yields to another Service's label", [WEB], heldBy('other'), 'other'],
    ["yields to a cluster's label", [WEB], { 'hcloud-warden/cluster': 'staging' }, undefined],
    ["yields to HCCM's label", [WEB], { [HCCM_LABEL]: 'other' }, undefined],
  ])('%s', (_, services, labels, holder) => {
    const existing = balancer({ labels });
    expect(indexOf(services, [existing], emptyRecord('web')).holderUidOf(existing)).toBe(holder);
  });

  test("supplies the guests' ports only while the balancer lacks its labels", () => {
    const guest = service('guest');
    const record = { ...emptyRecord('web'), labels: guestLabels('guest') };
    const sharedBy = (labels) => indexOf([WEB, guest], [balancer({ labels })], record).bindingOf(guest).shared?.id;
    expect([sharedBy({}), sharedBy(heldBy('web', 'adopted'))]).toEqual([1, undefined]);
  });
});

describe('on a shared balancer', () => {
  const guest = service('guest', { name: 'before-the-rename' });
  const services = [
    WEB,
    guest,
    service('deleted', {}, DELETED),
    service('waiting'),
    service('unrelated', { name: 'other' }),
  ];
  const shared = balancer({ labels: { ...heldBy('web'), ...guestLabels('guest', 'guest', 'deleted', 'gone', 'web') } });
  const owners = indexOf(services, [shared]);

  test('the active guests are listed once each, without the holder and deleted Services', () => {
    expect(namesOf(owners.activeGuestsOf(shared))).toEqual(['guest']);
  });

  test.each([
    ['web', ['guest', 'waiting']],
    ['guest', ['waiting', 'web']],
    ['waiting', ['web']],
    ['unrelated', []],
  ])('a change to %s may affect %j', (uid, names) => {
    expect(namesOf(owners.relatedServicesOf(owners.serviceWithUid(uid)))).toEqual(names);
  });
});
