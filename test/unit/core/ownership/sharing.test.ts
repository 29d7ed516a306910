import { describe, expect, test } from 'vitest';
import { running, Scenario, terraformBalancer } from '../plan/scenario.ts';
import { createdAt, service, UNTAKEN, WARDEN_CLASS } from '../plan/snapshot.ts';

const SHARE_WITH = 'hcloud-warden/share-with';
const MAIL = { ...UNTAKEN, ...createdAt(1), namespace: 'mail', ports: [25] };
const CERTIFICATE = { id: 5, name: 'shop', type: 'uploaded', labels: {}, domain_names: [], status: null };
const REDIRECT = { protocol: 'https', 'http-certificates': 'shop', 'http-redirect-http': 'true' };

const holder = (annotations = {}, ports = [80], options = {}) =>
  running({ [SHARE_WITH]: 'mail', ...annotations }, { fields: { ports }, certificates: [CERTIFICATE], ...options });
const codesOf = (findings) => findings.map(({ code }) => code);

describe('a guest from the namespace mail', () => {
  test.each([
    ['mail', []],
    ['shop,mail', []],
    ['*', []],
    ['mailer', ['error sharing-not-allowed']],
    [undefined, ['error name-held']],
  ])('under share-with: %s has the findings %j', (value, codes) => {
    expect(codesOf(holder({ [SHARE_WITH]: value }).review(service('smtp', {}, MAIL)))).toEqual(codes);
  });

  test('needs no annotation but the name', () => {
    const annotations = { 'load-balancer.hetzner.cloud/name': 'web' };
    expect(holder().review(service('smtp', {}, { ...MAIL, annotations }))).toEqual([]);
  });

  test("may repeat the holder's settings, stated or not", () => {
    const settings = { type: 'lb21', 'algorithm-type': 'round_robin', 'hcloud-warden/retain': 'false' };
    expect(holder({ type: 'lb21' }).review(service('smtp', settings, MAIL))).toEqual([]);
  });

  test("may use the listeners of the holder's larger type", () => {
    expect(holder({ type: 'lb21' }, [1, 2, 3, 4, 5]).review(service('smtp', {}, MAIL))).toEqual([]);
  });
});

describe('a guest is denied with the name of the holder, and gains nothing by getting past admission', () => {
  test.each([
    [
      "from the holder's own namespace, unless that is listed",
      holder,
      {},
      { namespace: 'shop' },
      'sharing-not-allowed',
    ],
    ["on the holder's port", holder, {}, { ports: [80] }, 'shared-port-clash'],
    ['on port 80, which the holder redirects', () => holder(REDIRECT, [443]), {}, { ports: [80] }, 'shared-port-clash'],
    ["with a redirect on the holder's port 80", holder, REDIRECT, { ports: [443] }, 'shared-port-clash'],
    [
      'with more ports in all than the type allows',
      () => holder({}, [1, 2, 3]),
      {},
      { ports: [4, 5, 6] },
      'shared-balancer-full',
    ],
    ['with another type', holder, { type: 'lb21' }, {}, 'guest-setting-differs'],
    ['with another algorithm', holder, { 'algorithm-type': 'least_connections' }, {}, 'guest-setting-differs'],
    ['with its own node-selector', holder, { 'node-selector': 'role=mail' }, {}, 'guest-setting-differs'],
    ['with its own retain', holder, { 'hcloud-warden/retain': 'true' }, {}, 'guest-setting-differs'],
  ])('%s', (_, arrange, annotations, fields, code) => {
    const scenario = arrange();
    const errors = scenario
      .review(service('smtp', annotations, { ...MAIL, ...fields }))
      .filter((each) => each.code.startsWith('error'));
    expect(errors).toMatchObject([{ code: `error ${code}`, text: expect.stringContaining('shop/web') }]);
    const { steps, message } = scenario.create('smtp', annotations, { ...MAIL, ...fields });
    expect(steps).toEqual([]);
    expect(message).toContain(errors[0].text);
  });
});

describe('a port that is taken', () => {
  const takenBySmtp = [{ code: 'error shared-port-clash', text: expect.stringContaining('mail/smtp') }];

  test('by a guest is denied to the holder and to another guest', () => {
    const scenario = holder();
    scenario.create('smtp', {}, MAIL);
    expect(scenario.review(service('web', { [SHARE_WITH]: 'mail' }, { ports: [80, 25] }))).toMatchObject(takenBySmtp);
    expect(scenario.review(service('relay', {}, MAIL))).toMatchObject(takenBySmtp);
  });

  test('by an older guest that has no listener yet is denied, and the older guest gets it', () => {
    const scenario = holder();
    scenario.services.push(service('smtp', {}, MAIL));
    expect(scenario.review(service('relay', {}, MAIL))).toMatchObject(takenBySmtp);
    expect(scenario.create('relay', {}, { ...MAIL, ...createdAt(2) })).toMatchObject({ steps: [], ready: false });
    expect(scenario.reconcile('smtp').ready).toBe(true);
  });

  test('by a holder that has no balancer yet is denied', () => {
    const scenario = new Scenario([service('web', { [SHARE_WITH]: 'mail' })]);
    expect(codesOf(scenario.review(service('smtp', {}, { ...MAIL, ports: [80] })))).toEqual([
      'error shared-port-clash',
    ]);
  });

  test('by the owner of an adopted balancer is denied to a guest', () => {
    const scenario = holder({}, [80], { balancers: [terraformBalancer()] });
    expect(codesOf(scenario.review(service('smtp', {}, { ...MAIL, ports: [6443] })))).toEqual([
      'error listener-in-use',
    ]);
  });
});

test('a redirect does not count as a listener against the type', () => {
  expect(holder(REDIRECT, [443]).review(service('smtp', {}, { ...MAIL, ports: [1, 2, 3, 4] }))).toEqual([]);
});

test('a control-plane balancer is never shared', () => {
  const api = service(
    'web',
    { [SHARE_WITH]: '*', 'hcloud-warden/targets': 'control-plane' },
    { namespace: 'kube-system' },
  );
  expect(codesOf(new Scenario([api]).review(service('smtp', {}, MAIL)))).toEqual(['error name-held']);
});

test('a Service that HCCM runs cannot be a guest', () => {
  const scenario = holder({}, [80], { hccm: 'on', fields: WARDEN_CLASS });
  expect(codesOf(scenario.review(service('smtp', {}, MAIL)))).toEqual(['error name-held']);
});
