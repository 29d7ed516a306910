import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { connect } from '../../src/kube/connect.ts';
import { LeaseLock } from '../../src/kube/lease-lock.ts';
import { outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, LEASE, logLines, metric, probe } from './operations/replica.ts';

const ELECTION = { election: { leaseMs: 6000, renewDeadlineMs: 5000, retryMs: 500 } };

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
});
afterAll(() => sandbox?.stop());

/** A real cluster's revision moves on by itself. This takes it further than a test's own writes can catch up. */
async function advanceRevision(k, namespace = 'busy') {
  await k.addNamespace(namespace);
  const merge = { contentType: 'application/merge-patch+json' };
  for (let count = 0; count < 300; count++) {
    await k.accepted(
      'PATCH',
      `/api/v1/namespaces/${namespace}`,
      { metadata: { labels: { count: `${count}` } } },
      merge,
    );
  }
}

test('replicas follow a restore with no revision bump', async () => {
  const { cluster } = sandbox;
  const k = outcomeDriverFor(sandbox);
  const replicas = [await sandbox.startWarden({ timings: ELECTION }), await sandbox.startWarden({ timings: ELECTION })];
  await k.addWorkers('kept');
  await k.request('web');
  const { id } = await k.converged('web', ['kept']);
  const backup = await cluster.backUpEtcd();

  await advanceRevision(k);
  await k.addWorkers('lost');
  await k.patchService('web', { spec: { ports: [{ name: 'other', port: 8080 }] } });
  await k.converged('web', ['kept', 'lost']);
  await backup.restore();

  await expectDenials(cluster);
  await k.addWorkers('new');
  await k.request('api');
  await k.converged('api', ['kept', 'new']);
  expect((await k.converged('web', ['kept', 'new'])).id).toBe(id);
  await eventuallyPasses(() => expect(k.portsOf('web')).toEqual([80]));
  await eventuallyPasses(async () => {
    for (const replica of replicas) {
      expect(await probe(replica, '/readyz')).toBe('200 ok');
      const noticed = logLines(replica).filter(({ msg }) => msg.startsWith('The revision went back'));
      expect(noticed.map(({ resource }) => resource)).toEqual(expect.arrayContaining(['nodes', 'services']));
    }
    expect((await Promise.all(replicas.map((replica) => metric(replica, 'leader')))).sort()).toEqual([0, 1]);
  });
  await Promise.all(replicas.map((replica) => replica.stop()));
}, 280_000);

// This test goes on with the Services and Nodes of the one before.
test('a restore under a running API server is logged, and followed once that has restarted', async () => {
  const { cluster } = sandbox;
  const k = outcomeDriverFor(sandbox);
  const replica = await sandbox.startWarden({ timings: ELECTION });
  await k.converged('web', ['kept', 'new']);
  const backup = await cluster.backUpEtcd();
  await advanceRevision(k, 'busier');
  await k.addWorkers('lost-again');
  await k.converged('web', ['kept', 'lost-again', 'new']);
  const renewedAt = async () => (await k.accepted('GET', LEASE)).body.spec.renewTime;
  const before = await renewedAt();
  await eventuallyPasses(async () => expect(await renewedAt()).not.toBe(before));

  await backup.restoreEtcdAlone();
  await eventuallyPasses(() => expect(replica.logs()).toMatch(/"level":"warn".*Restart each API server/));
  await cluster.restartApiServer();
  await k.converged('web', ['kept', 'new']);
  await replica.stop();
});

test('a restored Lease that names a standby does not make it a second leader', async () => {
  const { client } = await connect({ kubeconfig: sandbox.cluster.kubeconfig, env: {} });
  const [a, b] = ['a', 'b'].map((one) => new LeaseLock({ client, namespace: 'default', name: 'lease' }, one, 600_000));
  const attempt = (lock) => lock.tryAcquireOrRenew(AbortSignal.timeout(60_000));
  expect(await attempt(a)).toBe('acquired');
  const backup = await sandbox.cluster.backUpEtcd();
  await a.release(AbortSignal.timeout(60_000));
  expect([await attempt(b), await attempt(a)]).toEqual(['acquired', 'held-by-other']);

  await backup.restore();
  expect([await attempt(a), await attempt(a), await attempt(b)]).toEqual(Array(3).fill('held-by-other'));
  client.close();
});
