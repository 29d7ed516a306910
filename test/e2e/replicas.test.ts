import { once } from 'node:events';
import { connect } from 'node:tls';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { type Sandbox, startSandbox, WARDEN_USER, type Warden } from '../../dev/sandbox/sandbox.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';
import {
  CONFIGURATIONS,
  caBundles,
  expectDenials,
  LEASE,
  logLines,
  metric,
  TLS_SECRET,
  underContinuousApply,
} from './operations/replica.ts';

const WORKERS = ['worker-1', 'worker-2'];
const TIMINGS = {
  election: { leaseMs: 7000, renewDeadlineMs: 6000, retryMs: 500 },
  tls: { stepMs: 4000, settleMs: 1500 },
  // A replica that stopped at once would fail the requests on the API server's open connections.
  lifecycle: { graceMs: 2000 },
};

let sandbox: Sandbox;
let k: OutcomeDriver;
const replicas = new Set<Warden & { token: string }>();

/** Each replica has a token of its own, so that the simulator's log shows which replica wrote. */
async function addReplica() {
  const token = sandbox.hetzner.addToken();
  const replica = { ...(await sandbox.startWarden({ timings: TIMINGS, env: { HCLOUD_TOKEN: token } })), token };
  replicas.add(replica);
  void replica.exited.then(() => replicas.delete(replica));
}

/** Waits for exactly one leader. */
const roles = () =>
  eventually(async () => {
    const [first, second] = replicas;
    const leading = [await metric(first, 'leader'), await metric(second, 'leader')];
    expect(leading.toSorted()).toEqual([0, 1]);
    return leading[0] ? { leader: first, follower: second } : { leader: second, follower: first };
  });

const writesBy = ({ token }) => sandbox.hetzner.writes().filter((request) => request.token === token);
const storedCa = async () => atob((await k.accepted('GET', TLS_SECRET)).body.data['ca.crt']);

/** Rejects unless the replica's certificate comes from this CA. */
async function handshake({ port }, ca) {
  const socket = connect({ host: '127.0.0.1', port, ca });
  await once(socket, 'secureConnect').finally(() => socket.destroy());
}

/** Calls `interrupt` when the leader has created an empty balancer, and has its network, listener and targets still to add. */
async function interruptCreation(interrupt) {
  const { hetzner } = sandbox;
  hetzner.refuseCombinedCreate = true;
  const interrupted = new Promise((resolve) => hetzner.fault({ after: async () => resolve(await interrupt()) }));
  await k.request('web');
  await interrupted;
  return hetzner.balancer('web');
}

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
  k = outcomeDriverFor(sandbox);
  await sandbox.install();
  await k.addWorkers(...WORKERS);
});
beforeEach(async () => {
  await Promise.all(Array.from({ length: 2 - replicas.size }, addReplica));
  sandbox.hetzner.refuseCombinedCreate = false;
  sandbox.hetzner.clearRequests();
});
afterEach(async () => {
  await sandbox.cluster.api('DELETE', '/api/v1/namespaces/default/services/web');
  await k.expectNothingLeft();
});
afterAll(() => sandbox?.stop());

test('replicas that start together serve one CA and both admit, and only the leader writes', async () => {
  const { leader, follower } = await roles();
  const ca = await storedCa();
  expect(await caBundles(sandbox.cluster)).toEqual([ca]);
  for (const replica of replicas) await handshake(replica, ca);

  // Reviews that arrive together need connections of their own, and those are spread over the replicas.
  await eventuallyPasses(async () => {
    await Promise.all(Array.from({ length: 8 }, () => expectDenials(sandbox.cluster)));
    for (const replica of replicas) expect(await replica.metrics()).toContain('code="read-only-annotation"');
  });
  await k.request('web');
  await k.converged('web', WORKERS);
  expect([writesBy(leader).length, writesBy(follower).length]).toEqual([1, 0]);
  expect(await metric(follower, 'reconciles_total{result="changed"}')).toBe(0);
});

test('when the leader is killed in mid-creation, the other finishes the same balancer', async () => {
  const { leader, follower } = await roles();
  const { id } = await interruptCreation(leader.kill);
  expect((await k.converged('web', WORKERS)).id).toBe(id);
  expect(await metric(follower, 'leader')).toBe(1);
});

test('a leader that is paused in mid-creation is replaced, and writes nothing when it wakes', async () => {
  const { leader, follower } = await roles();
  const { id } = await interruptCreation(() => leader.signal('SIGSTOP'));
  // The replicas share a ServiceAccount, and the new leader may write at any time, for example a change of health.
  const { credential } = await eventually(() =>
    sandbox.cluster.writesBy(WARDEN_USER).findLast(({ resource }) => resource === 'services'),
  );
  expect(credential).toBeDefined();
  expect((await k.converged('web', WORKERS)).id).toBe(id);
  const written = () => [
    writesBy(leader),
    sandbox.cluster.writesBy(WARDEN_USER).filter((request) => request.credential === credential),
  ];
  const whileAsleep = written();

  leader.signal('SIGCONT');
  await eventually(() =>
    expect(logLines(leader).map(({ msg }) => msg)).toContain(
      'Lost the Lease; this replica is no longer the leader, and stops writing',
    ),
  );
  // Two seconds of renewals by the new leader give the old one time to send anything that it had queued.
  const renewedAt = async () => Date.parse((await k.accepted('GET', LEASE)).body.spec.renewTime);
  const wokeAt = Date.now();
  await eventually(async () => (await renewedAt()) >= wokeAt + 2000);
  expect(written()).toEqual(whileAsleep);
  expect((await roles()).leader).toBe(follower);
});

test('a rolling restart fails no request, and hands the Lease over', async () => {
  await underContinuousApply(sandbox.cluster, 'web', async () => {
    await k.converged('web', WORKERS);
    for (const old of [...replicas]) {
      await addReplica();
      expect(await old.stop()).toEqual({ code: 0, signal: null });
      const holder = (await k.accepted('GET', LEASE)).body.spec.holderIdentity;
      expect(logLines(old).map(({ identity }) => identity)).not.toContain(holder);
    }
  });
  await roles();
  await k.converged('web', WORKERS);
  expect(sandbox.hetzner.writes()).toHaveLength(1);
});

test('a CA rollover fails no request, and ends with only the new CA trusted', async () => {
  const { cluster } = sandbox;
  const old = await storedCa();
  await underContinuousApply(cluster, 'web', async () => {
    const annotate = ['-n', 'kube-system', 'annotate', 'secret', 'hcloud-warden-tls', 'hcloud-warden/rotate-ca=now'];
    expect(await cluster.kubectl(annotate)).toMatchObject({ code: 0 });
    await eventuallyPasses(
      async () => {
        const ca = await storedCa();
        expect(ca).not.toBe(old);
        expect(await caBundles(cluster)).toEqual([ca]);
      },
      { intervalMs: 250, timeoutMs: 120_000 },
    );
  });
  for (const replica of replicas) await handshake(replica, await storedCa());
  await k.converged('web', WORKERS);
});

test('a deleted Secret comes back with the same CA, and fails no request', async () => {
  const ca = await storedCa();
  await underContinuousApply(sandbox.cluster, 'web', async () => {
    await k.accepted('DELETE', TLS_SECRET);
    await eventually(async () => expect(await storedCa()).toBe(ca));
  });
  expect(await caBundles(sandbox.cluster)).toEqual([ca]);
});

test('a wiped caBundle is written again', async () => {
  const wipe = [{ op: 'remove', path: '/webhooks/0/clientConfig/caBundle' }];
  for (const path of CONFIGURATIONS)
    await k.accepted('PATCH', path, wipe, { contentType: 'application/json-patch+json' });
  await eventually(async () => expect(await caBundles(sandbox.cluster)).toEqual([await storedCa()]));
  await expectDenials(sandbox.cluster);
});

test('with every replica down a deletion is accepted, and completes on their return', async () => {
  const { cluster, hetzner } = sandbox;
  const apply = (labels) =>
    cluster.kubectl(['apply', '-f', '-'], {
      input: JSON.stringify(loadBalancerService('web', { name: 'web', location: 'fsn1' }, { labels })),
    });
  await apply();
  await k.converged('web', WORKERS);
  await Promise.all([...replicas].map((replica) => replica.stop()));

  const late = await k.addNode(hetzner.addServer({ name: 'worker-3', network: 'k8s' }));
  expect(late.spec.providerID).toBeUndefined();
  expect(await cluster.kubectl(['label', 'service', 'web', 'team=edge'])).toMatchObject({ code: 0 });
  // A client-side apply also rewrites the annotation in which kubectl keeps the manifest.
  expect((await apply({ tier: 'front' })).stderr).toContain('failed calling webhook');
  expect(await cluster.kubectl(['delete', 'service', 'web', '--wait=false'])).toMatchObject({ code: 0 });
  expect(hetzner.balancers()).toHaveLength(1);

  await addReplica();
  await k.expectNothingLeft();
  const providerID = `hcloud://${hetzner.server('worker-3').id}`;
  await eventually(async () => expect((await k.node('worker-3')).spec).toMatchObject({ providerID }));
});
