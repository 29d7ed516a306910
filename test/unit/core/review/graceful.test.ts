// What hcloud-warden says of the requests that it cannot save, and where it knows too little to act.
import { describe, expect, test } from 'vitest';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { running, terraformBalancer } from '../plan/scenario.ts';
import { node, service, target } from '../plan/snapshot.ts';
import { GRACEFUL, HEALTHY, LOCAL, setVerdicts } from '../plan/verdicts.ts';

const SLOW = { 'health-check-interval': '15s', 'health-check-timeout': '10s', 'health-check-retries': '3' };
const secondCordoned = [node(1), node(2, { cordoned: true }), node(3)];

function reviewOf(scenario, annotations, spec = {}) {
  const changed = withAnnotations(scenario.service(), service('web', annotations).metadata.annotations);
  return scenario.review({ ...changed, spec: { ...changed.spec, ...spec } });
}

describe('a stated check', () => {
  test.each([
    [SLOW, 'health-check-interval', /up to 75 s\. Write health-check-interval: "3s"/],
    [{ 'health-check-protocol': 'tcp' }, 'health-check-protocol', /up to 75 s/],
    [{ 'hcloud-warden/port.80.health-check-retries': '5' }, 'port.80.health-check-retries', /up to 25 s/],
  ])('%j undoes graceful', (annotations, key, text) => {
    expect(reviewOf(running(GRACEFUL), annotations)).toEqual([
      { code: 'warning graceful-undone', key: expect.stringContaining(key), text: expect.stringMatching(text) },
    ]);
  });

  test('draws no warning if it is quick, or if the Service is not graceful', () => {
    expect(reviewOf(running(GRACEFUL), { 'health-check-retries': '3' })).toEqual([]);
    expect(reviewOf(running(), SLOW)).toEqual([]);
  });
});

test.each([
  [{}, LOCAL.spec, 'spec.externalTrafficPolicy'],
  [{ 'uses-proxyprotocol': 'true' }, {}, 'load-balancer.hetzner.cloud/uses-proxyprotocol'],
  [{ 'hcloud-warden/port.80.uses-proxyprotocol': 'true' }, {}, 'hcloud-warden/port.80.uses-proxyprotocol'],
])('%j and %j draw a warning on a live Service, and only once', (annotations, spec, key) => {
  const scenario = running(GRACEFUL);
  expect(reviewOf(scenario, annotations, spec)).toMatchObject([{ code: 'warning change-drops-requests', key }]);
  scenario.update(annotations, { spec });
  expect(reviewOf(scenario, annotations, spec)).toEqual([]);
});

test('a label selector that keeps a cordoned Node is named at apply and in the condition', () => {
  const selector = {
    type: 'label_selector',
    use_private_ip: false,
    label_selector: { selector: 'role=agent' },
    targets: [1, 2, 3].map((id) => target(id)),
  };
  const balancers = [terraformBalancer({ targets: [selector] })];
  const scenario = running(GRACEFUL, { balancers, nodes: secondCordoned });
  expect(reviewOf(scenario, {})).toMatchObject([
    { code: 'warning graceful-undone', text: expect.stringContaining('label selector') },
  ]);
  const [{ message }] = scenario.reconcile().conditions;
  expect(message).toMatch(
    /Kept as a target by a label selector or another owner: n2 \(cordoned\)\. Remove that target/,
  );
  expect(message).not.toContain('Left out');
});

test.each([{}, { 'hcloud-warden/targets': 'endpoints' }, { 'uses-proxyprotocol': 'true' }])(
  'with %j, every Node serves endpoints that name none, and a cordoned one leaves',
  (annotations) => {
    const scenario = running({ ...GRACEFUL, ...annotations }, { fields: LOCAL, nodes: 3, endpoints: [''] });
    expect(scenario.targets).toEqual(['1', '2', '3']);
    setVerdicts(scenario, HEALTHY).options.nodes = secondCordoned;
    expect(scenario.reconcile().steps).toEqual(['remove-target 2']);
  },
);
