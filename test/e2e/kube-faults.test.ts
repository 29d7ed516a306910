import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { startSandbox, WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { startTcpProxy } from '../unit/kube/tcp-proxy.ts';
import { outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, metric, probe } from './operations/replica.ts';

const WORKERS = ['worker-1', 'worker-2'];

/** A sandbox whose replica reaches the API server through a proxy, and has two Services converged for each test. */
function useProxiedReplica(timings?) {
  const fixture = {};
  beforeAll(async () => {
    fixture.sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
    const { sandbox } = fixture;
    fixture.k = outcomeDriverFor(sandbox);
    fixture.proxy = await startTcpProxy(sandbox.cluster.server);
    await sandbox.install();
    const kubeconfig = await sandbox.cluster.kubeconfigFor('kube-system', 'hcloud-warden', fixture.proxy);
    fixture.warden = await sandbox.startWarden({ args: ['--kubeconfig', kubeconfig], timings });
  });
  beforeEach(async () => {
    const { k, sandbox } = fixture;
    await expectDenials(sandbox.cluster);
    await k.addWorkers(...WORKERS);
    await Promise.all([k.request('kept'), k.request('doomed')]);
    fixture.kept = await k.converged('kept', WORKERS);
    await k.converged('doomed', WORKERS);
  });
  afterEach(async () => {
    fixture.proxy.unblock();
    await fixture.k.clear();
  });
  afterAll(async () => {
    await fixture.sandbox?.stop();
    fixture.proxy?.close();
  });
  return fixture;
}

async function deleteUnseen({ k }) {
  await k.deleteNode('worker-2');
  await k.requestDeletion('doomed');
}

async function expectCaughtUp({ k, warden, kept }) {
  await k.gone('doomed');
  expect(await k.converged('kept', ['worker-1'])).toMatchObject({ id: kept.id, public_net: kept.public_net });
  expect(await probe(warden, '/readyz')).toBe('200 ok');
  await k.deleteService('kept');
  await k.expectNothingLeft();
}

// At production timings the silence takes a minute to notice, so this test has its own cluster and runs beside the rest.
describe.concurrent('a watch that goes silent', () => {
  const fixture = useProxiedReplica({ informer: { silenceMs: 8000 } });

  test('is replaced, and what was deleted meanwhile is noticed', async () => {
    fixture.proxy.silence();
    await deleteUnseen(fixture);
    await eventually(async () => (await metric(fixture.warden, 'watch_restarts_total{resource="services"}')) > 0, {
      intervalMs: 1000,
      timeoutMs: 120_000,
    });
    await expectCaughtUp(fixture);
  });
});

describe.concurrent('a replica that loses the API server', () => {
  const fixture = useProxiedReplica();

  test.sequential('catches up after its watches are reset, and touches nothing meanwhile', async () => {
    const { proxy, warden, sandbox } = fixture;
    proxy.block();
    await deleteUnseen(fixture);
    await eventually(async () => (await metric(warden, 'watch_restarts_total{resource="nodes"}')) > 1);
    expect(sandbox.hetzner.balancers().map(({ targets }) => targets.length)).toEqual([2, 2]);
    proxy.unblock();
    await expectCaughtUp(fixture);
    expect(await metric(warden, 'watch_restarts_total{resource="secrets"}')).toBeGreaterThan(0);
  });

  test.sequential('lists again after the API server restarts, and notices what was deleted meanwhile', async () => {
    const { proxy, sandbox } = fixture;
    // A list with a field selector only asks for the revision.
    const lists = () =>
      sandbox.cluster
        .requestsBy(WARDEN_USER)
        .filter(({ verb, uri }) => verb === 'list' && /^\/api\/v1\/(nodes|services)\?(?!.*fieldSelector)/.test(uri))
        .map(({ resource }) => resource);
    const listsBefore = lists().length;
    proxy.block();
    await deleteUnseen(fixture);
    // A new API server has no history from before its start.
    await sandbox.cluster.restartApiServer();
    proxy.unblock();
    await expectCaughtUp(fixture);
    expect(lists().slice(listsBefore)).toEqual(expect.arrayContaining(['services', 'nodes']));
  });

  test.sequential('finishes a creation through a restart of the API server', async () => {
    const { k, warden, sandbox } = fixture;
    const { hetzner, cluster } = sandbox;
    const requested = k.request('new');
    let isDown = false;
    hetzner.fault({
      async after() {
        await requested;
        await cluster.apiServer.kill();
        isDown = true;
      },
    });
    await eventually(() => isDown);
    const { id } = hetzner.balancer('new');
    expect([await probe(warden, '/healthz'), await probe(warden, '/readyz')]).toEqual(['200 ok', '200 ok']);

    await cluster.restartApiServer();
    expect((await k.converged('new', WORKERS)).id).toBe(id);
    await expectDenials(cluster);
    await k.requestDeletion('new');
    await deleteUnseen(fixture);
    await expectCaughtUp(fixture);
  });
});
