import { expect, test } from 'vitest';
import { clusterValidator } from '../../../../src/core/review/review.ts';
import { balancer, heldBy, node, service, snapshot, upTo } from '../plan/snapshot.ts';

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
  const nodes = [
    node(1),
    node(2),
    ...upTo(40).map((at) => counted(node(at + 2, at === 40 ? { labels: { pool: 'edge' } } : {}))),
  ];
  const validator = clusterValidator(snapshot([], balancers, { ...options, nodes }));
  validator.review(service('web', annotations));
  expect(reads).toBeGreaterThan(0);
  reads = 0;
  const { findings } = validator.review(service('web', annotations, { ports: [443] }));
  expect([findings.map(({ code }) => code), reads]).toEqual([codes, 0]);
});
