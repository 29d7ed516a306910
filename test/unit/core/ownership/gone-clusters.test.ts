import { expect, test } from 'vitest';
import { goneClustersIn } from '../../../../src/core/ownership/gone-clusters.ts';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { responseFor } from '../../../../src/webhook/response.ts';
import { balancer, heldBy, RELEASED_WEB, service, snapshot, target } from '../plan/snapshot.ts';

const healthy = (id) => ({ ...target(id), health_status: [{ listen_port: 80, status: 'healthy' }] });
const left = (fields = {}, cluster = 'old', origin = 'created') =>
  balancer({ targets: [], labels: { ...heldBy('gone', origin), 'hcloud-warden/cluster': cluster }, ...fields });
const namesOf = (state) => goneClustersIn(state).map(({ name }) => name);
const withTemplate = (state, nameTemplate) => ({ ...state, policy: { ...state.policy, nameTemplate } });

test.each([
  ['has no target', [left()]],
  ['has only unhealthy targets that are Nodes here', [left({ targets: [target(1)] })]],
  [
    'adopted a balancer that has a server of its own',
    [left(), left({ id: 2, name: 'b', targets: [target(9)] }, 'old', 'adopted')],
  ],
  ['released its balancer', [left({ labels: { ...RELEASED_WEB, 'hcloud-warden/created-by': 'old' } })]],
])('a cluster is gone if it %s', (_, balancers) => {
  expect(namesOf(snapshot([], balancers))).toEqual(['old']);
});

test.each([
  ['another of its balancers has a server', [left(), left({ id: 2, name: 'b', targets: [target(9)] })]],
  ['a Node here serves its balancer', [left({ targets: [healthy(1)] })]],
  ['it has a dedicated server', [left({ targets: [{ type: 'ip', ip: { ip: '203.0.113.9' } }] })]],
  ['it created no balancer', [left({}, 'old', 'adopted')]],
  ['it is this one', [left({}, 'prod')]],
  ['its Service is here', [left()], [service('gone')]],
  ['the balancers are unknown', undefined],
])('a cluster is not reported if %s', (_, balancers, services = []) => {
  expect(namesOf(snapshot(services, balancers))).toEqual([]);
});

test.each([
  ['k8s-{cluster}-{namespace}-{name}', 'k8s-old-old-web', 'k8s-prod-old-web'],
  ['{name}.{namespace} ({cluster})', 'old.shop (old)', 'old.shop (prod)'],
  ['k8s-{cluster}-{namespace}-{name}', 'old-web', 'old-web'],
  [undefined, 'old-web', 'old-web'],
])('under the template %s, the balancer %s is wanted here as %s', (template, name, wanted) => {
  const [{ balancers }] = goneClustersIn(withTemplate(snapshot([], [left({ name })]), template));
  expect([...balancers.keys()]).toEqual([wanted]);
});

test('the warning has both commands under the longest name, and only in the namespace of the balancer', () => {
  const cluster = 'c'.repeat(63);
  const balancers = [left({ id: 4_300_000_009, name: `${cluster}-web` }, cluster)];
  const { review } = clusterValidator(withTemplate(snapshot([], balancers), '{cluster}-{name}'));
  const warningsIn = (namespace) => {
    const web = service('web', { name: 'prod-web' }, { namespace });
    return responseFor(review(web).findings, 'deny', web).warnings ?? [];
  };
  expect(warningsIn('shop')).toEqual([
    expect.stringMatching(`4300000009, whose cluster seems gone.*doctor.*--gone-cluster ${cluster} --retained$`),
  ]);
  expect(warningsIn('other')).toEqual([]);
});
