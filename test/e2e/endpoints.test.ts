import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { keyOf } from '../../src/core/annotations/table.ts';
import { HCCM, type Rig, startRig } from './balancer-rig.ts';

const SLICES = '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices';
const NODES = 6;

let k: Rig;

beforeAll(async () => {
  // A Node must linger through the four steps of the rolling update for which it has no endpoint.
  k = await startRig({ dataPlane: false, timings: { controller: { endpoints: { lingerMs: 5000 } } } });
  await k.addPool('web', Array(NODES).fill({}));
  await k.serve('1h');
});
afterAll(() => k?.stop());

const targets = (...numbers) => numbers.map((number) => `web-${number}:private`);
const following = (name) => k.expose(name, { [keyOf('targets')]: 'endpoints' }, { spec: { selector: { app: name } } });

/** Writes a slice as the EndpointSlice controller would. Nodes are given by number. */
function putSlice(service, ready, { unready = [], terminating = [], slice = service } = {}) {
  const endpoints = [...ready, ...unready, ...terminating].map((number) => ({
    addresses: [`10.244.${number}.2`],
    nodeName: `web-${number}`,
    conditions: { ready: ready.includes(number), serving: !unready.includes(number) },
  }));
  const metadata = { name: slice, labels: { 'kubernetes.io/service-name': service } };
  const object = { apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', metadata, addressType: 'IPv4', endpoints };
  const options = { contentType: 'application/apply-patch+yaml' };
  return k.accepted('PATCH', `${SLICES}/${slice}?fieldManager=test`, object, options);
}

describe.concurrent('endpoint targets', () => {
  test(`${HCCM}#506: a Service targets only Nodes with a ready endpoint, in any slice`, async () => {
    await putSlice('ingress', [1], { unready: [2] });
    await putSlice('ingress', [3], { slice: 'ingress-more' });
    const spec = { selector: { app: 'ingress' }, externalTrafficPolicy: 'Local' };
    expect((await k.expose('ingress', { [keyOf('targets')]: 'endpoints' }, { spec })).warnings).toEqual([]);
    await k.ready('ingress', /web-2, web-4, web-5, web-6 \(no ready endpoint\)/);
    expect(k.targetsOf('ingress')).toEqual(targets(1, 3));
    expect(k.writesTo('ingress')).toEqual([]);

    await putSlice('ingress', [1, 2]);
    await k.accepted('DELETE', `${SLICES}/ingress-more`);
    await k.hasTargets('ingress', targets(1, 2));
  });

  test('a pod that moves has its new Node added before the old one is removed', async () => {
    await putSlice('mover', [1]);
    await following('mover');
    await k.ready('mover');
    await putSlice('mover', [2]);
    await k.hasTargets('mover', targets(2));
    expect(k.writesTo('mover')).toEqual(['add_target', 'remove_target']);
  });

  test('60 steps of a rolling update cost one addition and one removal for each Node', async () => {
    const pair = (step) => [(step % NODES) + 1, ((step + 1) % NODES) + 1];
    await putSlice('roller', pair(0));
    await following('roller');
    await k.ready('roller');
    for (let step = 1; step <= 60; step++) {
      await putSlice('roller', pair(step));
      await sleep(20);
    }
    await k.hasTargets('roller', targets(1, 2, 3, 4, 5, 6));
    await k.hasTargets('roller', targets(1, 2));
    expect(k.writesTo('roller')).toEqual([...Array(4).fill('add_target'), ...Array(4).fill('remove_target')]);
  });

  test('a Service is not ready before its first endpoint, and keeps its targets after its last', async () => {
    await following('scaled');
    await k.notReady('scaled', /no ready endpoint/);
    await putSlice('scaled', [4]);
    await k.ready('scaled');
    await putSlice('scaled', []);
    await k.hasEvent('scaled', 'Warning', /No Node is eligible, so the targets that it had are kept/);
    expect(k.targetsOf('scaled')).toEqual(targets(4));
  });

  test('the targets follow the endpoints only while the Service asks for that', async () => {
    await putSlice('plain', [5]);
    await k.expose('plain', {}, { spec: { selector: { app: 'plain' } } });
    await k.ready('plain', /6 targets/);
    await k.annotate('plain', { [keyOf('targets')]: 'endpoints' });
    await k.hasTargets('plain', targets(5));
    await k.annotate('plain', { [keyOf('targets')]: null });
    await k.ready('plain', /6 targets/);
  });
});

test('the EndpointSlices of all Services are read together, without those of headless Services', () => {
  const reads = k.cluster
    .requestsBy(WARDEN_USER)
    .filter(({ resource }) => resource === 'endpointslices')
    .map(({ uri }) => `${uri.split('?')[0]} ${new URLSearchParams(uri.split('?')[1]).get('labelSelector')}`);
  expect([...new Set(reads)]).toEqual([
    '/apis/discovery.k8s.io/v1/endpointslices kubernetes.io/service-name,!service.kubernetes.io/headless',
  ]);
});

test("a DaemonSet's rollout over 25 Nodes costs no write, or two for each Node with the PROXY protocol", async ({
  annotate,
}) => {
  const all = Array.from({ length: 25 }, (_, at) => at + 1);
  const local = { spec: { externalTrafficPolicy: 'Local' } };
  await k.clear();
  await k.addPool('web', Array(25).fill({}));
  for (const [name, annotations] of Object.entries({ direct: {}, proxied: { 'uses-proxyprotocol': 'true' } })) {
    await putSlice(name, all);
    await k.expose(name, annotations, local);
    await k.ready(name, /25 targets/);
  }
  k.hetzner.clearRequests();
  for (const stopping of all) {
    const others = all.filter((number) => number !== stopping);
    for (const name of ['direct', 'proxied']) await putSlice(name, others, { terminating: [stopping] });
    await k.hasTargets('proxied', targets(...others).sort());
    for (const name of ['direct', 'proxied']) await putSlice(name, all);
    await k.hasTargets('proxied', targets(...all).sort());
  }
  await annotate(`${k.hetzner.requests.length} requests`);
  expect(k.writesTo('direct')).toEqual([]);
  expect(k.writesTo('proxied')).toEqual(all.flatMap(() => ['remove_target', 'add_target']));
  // A seventh of the 3,600 that a project has in an hour.
  expect(k.hetzner.requests.length).toBeLessThanOrEqual(500);
});
