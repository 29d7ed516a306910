// Keeps the API server in memory honest. The requests of a script go to kube-apiserver too, which must answer alike.
import { expect, onTestFinished, test } from 'vitest';
import { startCluster } from '../../dev/sandbox/cluster.ts';
import { OWNERSHIP } from './ownership/suite.ts';
import { run } from './script.ts';
import { REGRESSIONS } from './traffic/regressions.ts';
import { TRAFFIC } from './traffic/suite.ts';

/** The fields whose values each server chooses for itself. */
const CHOSEN = ['uid', 'resourceVersion', 'nodePort', 'healthCheckNodePort'];
/** The Lease is renewed each second, and its first requests show all there is to see. */
const LEASE_REQUESTS = 200;

/** Notes kube-apiserver's value for each one that the simulation chose. */
function learn(known: Map<string, unknown>, simulated, real) {
  for (const [key, value] of Object.entries(simulated ?? {})) {
    if (CHOSEN.includes(key) && !known.has(`${key} ${value}`)) known.set(`${key} ${value}`, real?.[key]);
    else if (typeof value === 'object') learn(known, value, real?.[key]);
  }
}

const translate = (known: Map<string, unknown>, object) =>
  object && JSON.parse(JSON.stringify(object), (key, value) => known.get(`${key} ${value}`) ?? value);

/** What hcloud-warden reads of an object. */
function essenceOf({ metadata, spec = {}, status = {}, data }) {
  const { name, labels, annotations, finalizers, uid, resourceVersion } = metadata;
  const { type, externalTrafficPolicy, healthCheckNodePort, loadBalancerClass, providerID, holderIdentity } = spec;
  return {
    ...{ name, labels, annotations, finalizers, uid, resourceVersion, data },
    ...{ type, externalTrafficPolicy, healthCheckNodePort, loadBalancerClass, providerID, holderIdentity },
    isDeleted: metadata.deletionTimestamp !== undefined,
    ports: spec.ports,
    unschedulable: spec.unschedulable ?? false,
    addresses: status.loadBalancer?.ingress?.map(({ ip, hostname }) => ip ?? hostname),
    conditions: status.conditions?.map((each) => `${each.type} ${each.status} ${each.message ?? ''}`).sort(),
  };
}

test.each([
  ['kubectl replace after a rollback', TRAFFIC, REGRESSIONS['kubectl replace after a rollback']],
  ['a change of the traffic policy', TRAFFIC, REGRESSIONS['Local to Cluster after twelve edits']],
  ['a rebuild', TRAFFIC, REGRESSIONS['new servers while no replica runs']],
  ...[3, 6, 9].map((seed) => [`ownership seed ${seed}`, OWNERSHIP, OWNERSHIP.scriptFor(seed)]),
])('kube-apiserver answers the requests of %s as the simulation does', async (_, suite, script) => {
  const journal = [];
  expect((await run(suite, script, journal)).error).toBeUndefined();
  const cluster = await startCluster();
  onTestFinished(() => cluster.stop());
  await cluster.api('POST', '/api/v1/namespaces', { metadata: { name: 'tenant' } });

  const known = new Map<string, unknown>();
  let [leaseRequests, writes] = [0, 0];
  for (const { request, reply } of journal) {
    const { method, url, body, contentType } = request;
    // The kubelets' Leases and the namespaces are put in the store directly.
    if (/kube-node-lease|^\/api\/v1\/namespaces(\?|$)/.test(url)) continue;
    if (url.includes('/leases') && ++leaseRequests > LEASE_REQUESTS) continue;
    const real = await cluster.api(method, url, translate(known, body), contentType ? { contentType } : {});
    const subject = `${method} ${url} ${JSON.stringify(body)}: ${real.body.message}`;
    expect(real.status, subject).toBe(reply.status);
    if (real.status >= 300 || real.body.kind === 'Status') continue;
    if (method !== 'GET') writes++;
    if (reply.body.items) {
      const names = ({ items }) => items.map(({ metadata }) => metadata.name).filter((name) => name !== 'kubernetes');
      expect(names(real.body).sort(), subject).toEqual(names(reply.body).sort());
      continue;
    }
    learn(known, reply.body, real.body);
    expect(essenceOf(real.body), subject).toEqual(essenceOf(translate(known, reply.body)));
  }
  expect(writes).toBeGreaterThan(50);
});
