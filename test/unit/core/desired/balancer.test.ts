import { describe, expect, test } from 'vitest';
import { nodeTargetStates } from '../../../../src/commands/doctor/targets.ts';
import { digest, withGuestPorts } from '../../../../src/core/api/labels.ts';
import { emptyRecord } from '../../../../src/core/api/records.ts';
import { observe } from '../../../../src/core/plan/builder/observe.ts';
import { planService } from '../../../../src/core/plan/plan.ts';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { parseService } from '../../../../src/core/snapshot/parsed-service.ts';
import { balancer, heldBy, LB11, LB21, ON_NETWORK, service, snapshot, target, upTo } from '../plan/snapshot.ts';

/** How the rules, the planner and doctor each read the balancer-wide settings, and where their readings differ. */

const PRIVATE_ONLY = {
  public_net: { ...balancer().public_net, enabled: false },
  private_net: ON_NETWORK,
  targets: [target(1, true), target(2, true)],
};
const INHERITED = { ...heldBy('web'), 'hcloud-warden/inherited': 'true' };
const SIX_PORTS = { ports: upTo(6) };

const held = (fields = {}, origin = 'created') => balancer({ labels: heldBy('web', origin), ...fields });
const recordWith = (original) => ({ ...emptyRecord('web'), listeners: [80], original });
const withCloud = (state, cloud) => ({ ...state, cloud: { ...state.cloud, ...cloud } });
const findings = (one, state) => clusterValidator(state).review(one).findings;
const codes = (one, state) => findings(one, state).map(({ code }) => code);

function plannedSteps(kind, one, live, options = {}) {
  return planService(observe(one, snapshot([one], live ? [live] : [], options))).steps.filter(
    (step) => step.kind === kind,
  );
}

/** Gives every Node these labels. Call it before anything has read the snapshot. */
function withNodeLabels(state, labels) {
  for (const node of state.nodeIndex.nodes) node.labels = labels;
  return state;
}

function doctorsReason(annotations, { isManaged = true, live = held(), labels = {}, endpointNodes } = {}) {
  const web = service('web', annotations);
  const state = { ...withNodeLabels(snapshot([web], [live]), labels), endpointNodes: () => endpointNodes };
  return nodeTargetStates({ input: parseService(web, state), balancer: live, isManaged })[0].reason;
}

describe('the type', () => {
  test('is the default at creation, and an existing balancer keeps its own', () => {
    const web = service('web', {}, SIX_PORTS);
    const large = held({ load_balancer_type: LB21 });
    expect(plannedSteps('create-balancer', service('web'))).toMatchObject([
      { balancer: { load_balancer_type: 'lb11' } },
    ]);
    expect(codes(web, snapshot([web], []))).toEqual(['too-many-ports']);
    expect(codes(web, snapshot([web], [large]))).toEqual([]);
    expect(plannedSteps('change-type', web, large)).toEqual([]);
  });

  test('goes back to the recorded one on an adopted balancer, unless the ports need the live one', () => {
    const web = service('web', {}, SIX_PORTS);
    const resized = held({ load_balancer_type: LB21 }, 'adopted');
    const options = { record: recordWith({ type: 'lb11' }) };
    expect(plannedSteps('change-type', service('web'), resized, options)).toMatchObject([{ after: LB11 }]);
    expect(plannedSteps('change-type', web, resized, options)).toEqual([]);
    expect(codes(web, snapshot([web], [resized], options))).toEqual([]);
  });

  test('stays when Hetzner has stopped listing the recorded one', () => {
    const options = { record: recordWith({ type: 'lb01' }) };
    expect(plannedSteps('change-type', service('web'), held({}, 'adopted'), options)).toEqual([]);
  });

  test('keeps a balancer from being created when Hetzner does not list the default', () => {
    const web = service('web');
    const state = snapshot([web], []);
    const plan = planService(
      observe(web, withCloud(state, { catalogue: { ...state.cloud.catalogue, types: [LB21] } })),
    );
    expect(plan.steps.map(({ kind }) => kind)).not.toContain('create-balancer');
    expect(JSON.stringify(plan.outcome)).toContain('NotInCatalogue');
  });

  test.each(['lb99', '1'])('limits no ports when it is written as %j, which has its own finding', (type) => {
    const web = service('web', { type }, SIX_PORTS);
    expect(codes(web, snapshot([web], [held()]))).toEqual(['not-offered']);
  });

  test("has the balancer's limits, or else the built-in ones, while the catalogue is unknown", () => {
    const web = service('web', { type: 'lb11' }, SIX_PORTS);
    const unread = (live) => withCloud(snapshot([web], live), { catalogue: undefined });
    expect(codes(web, unread([]))).toEqual(['too-many-ports']);
    expect(codes(web, unread([held({ load_balancer_type: { ...LB11, max_services: 6 } })]))).toEqual([]);
  });
});

describe('on a shared balancer', () => {
  function guestCodes({ holder = {}, guest = {}, ports = [81], live = [held()], cloud = {} }) {
    const services = [service('web', { 'hcloud-warden/share-with': '*', ...holder })];
    return codes(service('guest', guest, { ports, finalizers: [] }), withCloud(snapshot(services, live), cloud));
  }
  const FULL = ['shared-balancer-full'];
  const DIFFERS = ['guest-setting-differs'];

  // biome-ignore format: one case to a row
  test.each([
    ["the holder's type", { holder: { type: 'lb21' } }, []],
    ["the holder's type, written as an ID", { holder: { type: '2' } }, []],
    ['the live type', { live: [held({ load_balancer_type: LB21 })] }, []],
    ["the live type when the holder's is not listed", { holder: { type: 'lb99' } }, FULL],
    ['the live type while the catalogue is unknown', { holder: { type: 'lb21' }, cloud: { catalogue: undefined } }, FULL],
    ['the default type before creation', { live: [] }, FULL],
    ["the default type before creation when the holder's is not listed", { holder: { type: 'lb99' }, live: [] }, FULL],
    ['no type before creation while the catalogue is unknown', { live: [], cloud: { catalogue: undefined } }, []],
  ])('six listeners are counted against %s', (_, options, expected) => {
    expect(guestCodes({ ports: upTo(5), ...options })).toEqual(expected);
  });

  // biome-ignore format: one case to a row
  test.each([
    ['the default type', { guest: { type: 'lb11' }, live: [] }, []],
    ['the live type', { guest: { type: 'lb11' }, live: [held({ load_balancer_type: LB21 })] }, DIFFERS],
    ["the holder's type", { holder: { type: 'lb21' }, guest: { type: 'lb21' } }, []],
    ['the live algorithm', { guest: { 'algorithm-type': 'round_robin' }, live: [held({ algorithm: { type: 'least_connections' } })] }, DIFFERS],
    ['the live interface', { guest: { 'disable-public-network': 'true' }, live: [held(PRIVATE_ONLY)] }, []],
  ])("a guest's setting is compared with %s", (_, options, expected) => {
    expect(guestCodes(options)).toEqual(expected);
  });
});

describe('a setting that the Service does not state', () => {
  const web = service('web');
  const changed = { algorithm: { type: 'least_connections' }, ...PRIVATE_ONLY };
  const reset = (live, options) =>
    ['change-algorithm', 'change-public-interface'].flatMap((kind) =>
      plannedSteps(kind, web, live, { network: true, ...options }),
    );

  test('is reset on a balancer that the Service created, which stays private', () => {
    expect(reset(held(changed))).toMatchObject([{ after: 'round_robin' }]);
  });

  test('stays on a retained or inherited balancer', () => {
    expect(reset(held(changed, 'retained'))).toEqual([]);
    expect(reset(held({ ...changed, labels: INHERITED }))).toEqual([]);
  });

  test('goes back to the recorded value on an adopted balancer, which stays private', () => {
    const record = recordWith({ algorithm: 'round_robin', publicInterface: true });
    expect(reset(held(changed, 'adopted'), { record })).toMatchObject([{ after: 'round_robin' }]);
  });

  test('is taken by the rules to stay, even where the planner resets it', () => {
    const hidden = service('web', { 'disable-private-ingress': 'true' });
    expect(codes(hidden, snapshot([hidden], [held(PRIVATE_ONLY)], { network: true }))).toEqual(['no-address']);
  });
});

// biome-ignore format: one case to a row
test.each([
  ["someone else's stays", 'created', false, { 'hcloud-warden/protect': 'false' }, []],
  ["hcloud-warden's is lifted from a created balancer", 'created', true, {}, [{ enabled: false }]],
  ["hcloud-warden's stays on a retained balancer", 'retained', true, {}, []],
  ["hcloud-warden's is lifted from an adopted balancer", 'adopted', true, {}, [{ enabled: false }]],
])('delete protection: %s', (_, origin, isLabelled, annotations, expected) => {
  const labels = { ...heldBy('web', origin), ...(isLabelled && { 'hcloud-warden/protected': 'true' }) };
  const live = balancer({ labels, protection: { delete: true } });
  const record = origin === 'adopted' ? recordWith({}) : undefined;
  expect(plannedSteps('change-protection', service('web', annotations), live, { record })).toMatchObject(expected);
});

describe('targets', () => {
  const thirdTarget = (annotations, live) =>
    plannedSteps('add-target', service('web', annotations), live, { network: true, nodes: 3 }).at(-1).target;
  const privateTargets = { private_net: ON_NETWORK, targets: PRIVATE_ONLY.targets };
  const INVALID = { protocol: 'bogus' };

  // biome-ignore format: one case to a row
  test.each([
    ['public by default', {}, held(privateTargets), false],
    ['private on a private-only balancer', {}, held(PRIVATE_ONLY, 'retained'), true],
    ['private when inherited so', {}, held({ ...privateTargets, labels: INHERITED }), true],
    ['of the live kind while the Service is invalid', { ...INVALID, 'use-private-ip': 'false' }, held(privateTargets), true],
    ['of the stated kind for an invalid Service with none', { ...INVALID, 'use-private-ip': 'true' }, held({ private_net: ON_NETWORK, targets: [] }), true],
    ['public for an invalid Service off the network', { ...INVALID, 'use-private-ip': 'true' }, held({ targets: [] }), false],
  ])('are %s', (_, annotations, live, isPrivate) => {
    expect(thirdTarget(annotations, live)).toEqual(target(3, isPrivate));
  });

  test.each([
    [{}, true],
    [INVALID, true],
    [{ 'use-private-ip': 'false' }, false],
  ])(
    'that were inherited as private are, after a time with none and under %j, private: %s',
    (annotations, isPrivate) => {
      const labels = withGuestPorts(heldBy('gone'), [{ port: 80, serviceUid: 'web', nameDigest: digest('web') }]);
      const inherited = held({ ...privateTargets, labels });
      const [{ after }] = plannedSteps('update-balancer', service('web'), inherited, { network: true });
      const emptied = held({ private_net: ON_NETWORK, targets: [], labels: after.labels });
      expect(thirdTarget(annotations, emptied)).toEqual(target(3, isPrivate));
    },
  );

  test("of an invalid Service follow the control plane by the balancer's label", () => {
    const live = held({ labels: { ...heldBy('web'), 'hcloud-warden/api-port': '6443' } });
    expect(plannedSteps('add-target', service('web', INVALID), live, { nodes: 3 })).toEqual([]);
  });
});

describe('the Node filter', () => {
  const EXCLUDED = { 'node.kubernetes.io/exclude-from-external-load-balancers': '' };
  const INCLUDING = { 'hcloud-warden/include-excluded-nodes': 'true' };
  const ENDPOINTS = { 'hcloud-warden/targets': 'endpoints' };

  test('has only the selector where HCCM runs the balancer', () => {
    const web = service('web', INCLUDING, { finalizers: [] });
    const under = (hccm) => codes(web, withNodeLabels(snapshot([web], [], { hccm }), EXCLUDED));
    expect(under('off')).toEqual([]);
    expect(under('on')).toContain('no-targets');
    expect(doctorsReason(INCLUDING, { labels: EXCLUDED })).toBe('eligible');
    expect(doctorsReason(INCLUDING, { labels: EXCLUDED, isManaged: false })).toContain('labelled');
  });

  test('follows the endpoints in the plan and in doctor, but not in the warning about the filter', () => {
    const web = service('web', ENDPOINTS);
    const state = { ...snapshot([web], [held()]), endpointNodes: () => new Set(['n2']) };
    expect(planService(observe(web, state)).targets.nodes).toEqual(['n2']);
    expect(doctorsReason(ENDPOINTS, { endpointNodes: new Set(['n2']) })).toBe('still a target, but no ready endpoint');
    expect(codes(web, { ...state, endpointNodes: () => new Set() })).not.toContain('no-targets');
  });

  test('leaves the targets alone while the endpoints are unknown, and doctor applies the rest of the filter', () => {
    const web = service('web', ENDPOINTS);
    const plan = planService(observe(web, snapshot([web], [held()], { nodes: 3 })));
    expect(plan).toMatchObject({ steps: [{ kind: 'record-balancer' }], targets: undefined });
    expect(doctorsReason({ ...ENDPOINTS, ...INCLUDING }, { labels: EXCLUDED })).toBe('eligible');
  });
});

test('without a plan, doctor takes targets to be private only if the Service says so', () => {
  const live = held({ ...PRIVATE_ONLY, private_net: [{ network: 8, ip: '10.1.0.2' }] }, 'retained');
  expect(doctorsReason({}, { live })).toBe('eligible');
  expect(doctorsReason({ 'use-private-ip': 'true' }, { live })).toContain("not on the balancer's network");
});
