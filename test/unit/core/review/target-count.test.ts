import fc from 'fast-check';
import { expect, test } from 'vitest';
import { emptyRecord } from '../../../../src/core/api/adoption-record.ts';
import { isError } from '../../../../src/core/api/findings.ts';
import { holderRightsOf } from '../../../../src/core/ownership/rights.ts';
import { forecastTargets } from '../../../../src/core/plan/balancer.ts';
import { NO_HISTORY } from '../../../../src/core/plan/builder/builder.ts';
import { planByOwnership } from '../../../../src/core/plan/plan.ts';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { validateInCluster } from '../../../../src/core/validation/validate.ts';
import {
  balancer,
  heldBy,
  LB11,
  LB21,
  node,
  ON_NETWORK,
  server,
  service,
  snapshot,
  target,
  upTo,
} from '../plan/snapshot.ts';

/** Small types, so that a few Nodes fill them. */
const TYPES = [
  { ...LB11, max_targets: 3 },
  { ...LB21, max_targets: 6 },
];
const NODE_KINDS = {
  ready: {},
  notReady: { ready: 'False' },
  cordoned: { cordoned: true },
  scaledDown: { taints: [{ key: 'ToBeDeletedByClusterAutoscaler' }] },
  inPool: { labels: { pool: 'edge' } },
  onFirstServer: { providerID: 'hcloud://1' },
  withoutServer: { providerID: 'hcloud://99' },
  dedicated: { providerID: 'hrobot://5', addresses: ['203.0.113.5'] },
};

const mostly = <T>(usual: T, ...others: T[]) =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 2 }, fc.constantFrom(...others));
const nodesOf = (kinds: fc.Arbitrary<string>) => fc.array(kinds, { maxLength: 9, size: 'max' });
const someIds = fc.subarray(upTo(10));

const cases = fc.record({
  nodes: fc.oneof(nodesOf(fc.constant('ready')), nodesOf(mostly('ready', ...Object.keys(NODE_KINDS)))),
  offNetwork: mostly([], [1], [2, 6]),
  origin: fc.constantFrom('none', 'created', 'adopted', 'unowned'),
  liveType: fc.constantFrom(...TYPES),
  isPrivate: fc.boolean(),
  direct: someIds,
  selected: mostly([], [2], [3, 4, 10]),
  hasAddress: fc.boolean(),
  recorded: someIds,
  health: fc.constantFrom('healthy', 'unhealthy'),
  pods: mostly(undefined, [], ['n1'], ['n2', 'n5', 'n7']),
  isLocal: fc.boolean(),
  unread: mostly([], ['robot']),
  annotations: fc.record(
    {
      type: fc.constantFrom('lb11', 'lb21'),
      'use-private-ip': fc.constantFrom('true', 'false'),
      'private-ipv4': fc.constantFrom('10.0.0.2', '10.0.1.5'),
      'node-selector': mostly('!pool', 'pool=edge'),
      'hcloud-warden/graceful': fc.constant('true'),
      'hcloud-warden/targets': mostly('nodes', 'endpoints'),
    },
    { requiredKeys: [] },
  ),
});

function balancerOf({ origin, liveType, isPrivate, direct, selected, hasAddress, health }) {
  const health_status = [{ listen_port: 80, status: health }];
  const servers = (ids) => ids.map((id) => ({ ...target(id, isPrivate), health_status }));
  return balancer({
    labels: origin === 'unowned' ? { 'hcloud-warden/adopt': 'shop' } : heldBy('web', origin),
    load_balancer_type: liveType,
    private_net: isPrivate ? ON_NETWORK : [],
    targets: [
      ...servers(direct),
      ...(selected.length > 0
        ? [{ type: 'label_selector', use_private_ip: isPrivate, targets: servers(selected) }]
        : []),
      ...(hasAddress ? [{ type: 'ip', ip: { ip: '203.0.113.5' }, health_status }] : []),
    ],
  });
}

function validationOf(given) {
  const spec = given.isLocal ? { externalTrafficPolicy: 'Local', healthCheckNodePort: 32_000 } : {};
  const web = service('web', given.annotations, { spec });
  const targets = given.recorded.map((id) => `server:${id}`);
  const state = snapshot([web], given.origin === 'none' ? [] : [balancerOf(given)], {
    nodes: given.nodes.map((kind, at) => node(at + 1, NODE_KINDS[kind])),
    servers: upTo(9).map((id) => server(id, given.offNetwork.includes(id) ? { private_net: [] } : {})),
    record: given.origin === 'adopted' ? { ...emptyRecord('web'), listeners: [80], targets } : undefined,
    network: true,
    robot: [],
    unread: given.unread,
    endpoints: given.pods,
  });
  const catalogue = { ...state.cloud.catalogue, types: TYPES };
  return validateInCluster(web, { ...state, cloud: { ...state.cloud, catalogue } });
}

test('admission counts the targets that the planner chooses', () => {
  const seen = { full: 0, empty: 0, uncertain: 0, withRoom: 0 };
  const agrees = fc.property(cases, (given) => {
    const validation = validationOf(given);
    const { input, ownership, findings } = validation;
    fc.pre(!findings.some(isError));
    const { targets } = planByOwnership(validation, NO_HISTORY);
    const count = forecastTargets(holderRightsOf(input, ownership), ownership.balancer);
    expect(count).toEqual(
      targets && { nodes: targets.nodes.length, uncertain: targets.uncertain, surplus: targets.surplus },
    );
    if (count?.uncertain) seen.uncertain++;
    else if (count?.surplus) seen.full++;
    else if (count) seen[count.nodes > 0 ? 'withRoom' : 'empty']++;
  });
  fc.assert(agrees, { seed: 15, numRuns: 500 });
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(2);
});

test.each([
  ['a new Service', [], {}, {}, ['too-many-targets']],
  ['a live Service', [balancer({ labels: heldBy('web') })], {}, {}, ['too-many-targets']],
  ['a selector that only the last Node matches', [], { 'node-selector': 'pool=edge' }, {}, []],
  ["a Service of HCCM's", [], {}, { hccm: 'on' }, []],
])('a second review of %s reads no Node', (_, balancers, annotations, options, codes) => {
  let reads = 0;
  const counted = (one) =>
    new Proxy(one, {
      get(_, field) {
        reads++;
        return one[field];
      },
    });
  // The first two Nodes are on the live balancer, and each review looks at those.
  const nodes = [node(1), node(2), ...upTo(40).map((at) => counted(node(at + 2, at === 40 ? NODE_KINDS.inPool : {})))];
  const validator = clusterValidator(snapshot([], balancers, { ...options, nodes }));
  validator.review(service('web', annotations));
  expect(reads).toBeGreaterThan(0);
  reads = 0;
  const { findings } = validator.review(service('web', annotations, { ports: [443] }));
  expect([findings.map(({ code }) => code), reads]).toEqual([codes, 0]);
});
