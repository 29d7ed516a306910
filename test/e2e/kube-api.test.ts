import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { type Cluster, startCluster } from '../../dev/sandbox/cluster.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import type { KubeClient } from '../../src/kube/client.ts';
import { connect } from '../../src/kube/connect.ts';
import { Informer } from '../../src/kube/informer.ts';
import { electionIdentity, leaseHolder, runElection } from '../../src/kube/leader-election.ts';
import { LeaseLock } from '../../src/kube/lease-lock.ts';
import { installChartRbac } from '../unit/kube/chart-rbac.ts';
import { recordingLog } from '../unit/kube/recording-log.ts';
import { startTcpProxy } from '../unit/kube/tcp-proxy.ts';

let cluster: Cluster;
let admin: KubeClient;

beforeAll(async () => {
  cluster = await startCluster();
  admin = (await connect({ kubeconfig: cluster.kubeconfig, env: {} })).client;
  await installChartRbac(cluster);
});

afterAll(async () => {
  admin?.close();
  await cluster?.stop();
});

/** A client with the chart's rights, behind a proxy of its own. */
async function proxiedClient(options = {}) {
  const proxy = await startTcpProxy(cluster.server);
  const kubeconfig = await cluster.kubeconfigFor('kube-system', 'hcloud-warden', { server: proxy.server });
  const { client } = await connect({ kubeconfig, env: {}, ...options });
  onTestFinished(() => {
    client.close();
    proxy.close();
  });
  return { client, proxy };
}

function inBackground(run) {
  const abort = new AbortController();
  const done = run(abort.signal);
  const stop = () => {
    abort.abort();
    return done;
  };
  onTestFinished(stop);
  return stop;
}

const NODES = '/api/v1/nodes';
const addNode = (group, name, metadata = {}) =>
  admin.create(NODES, { metadata: { name, labels: { group, colour: 'red' }, ...metadata } });
const setColour = (name, colour) => admin.mergePatch(`${NODES}/${name}`, { metadata: { labels: { colour } } });

describe('client', () => {
  test('lists in pages over one connection, keeping what the transform keeps', async () => {
    for (const index of [1, 2, 3, 4, 5]) await addNode('paged', `paged-${index}`);
    const { client, proxy } = await proxiedClient({ pageSize: 2 });
    const transform = ({ metadata }) => (metadata.name === 'paged-3' ? undefined : metadata.name);
    const names = await client.list(NODES, transform, { labelSelector: 'group in (paged, other)' });
    expect(names).toEqual(['paged-1', 'paged-2', 'paged-4', 'paged-5']);
    expect(proxy.accepted()).toBe(1);
  });

  test('writes in each form as the field manager hcloud-warden', async () => {
    const path = '/api/v1/namespaces/default/configmaps/forms';
    const applied = await admin.apply(path, {
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name: 'forms' },
      data: { a: 'ü' },
    });
    await admin.mergePatch(path, { data: { b: '2' } });
    const patched = await admin.strategicPatch(path, { data: { c: '3' } });
    expect(patched.data).toEqual({ a: 'ü', b: '2', c: '3' });
    expect(patched.metadata.managedFields.map(({ manager }) => manager)).toEqual(['hcloud-warden', 'hcloud-warden']);
    await expect(admin.replace(path, applied)).rejects.toMatchObject({ status: 409, reason: 'Conflict' });
    await admin.delete(path);
    await admin.delete(path);
    expect(await admin.get(path)).toBeUndefined();
  });

  test('reports a forbidden read as an error, and never as absence', async () => {
    const { client } = await proxiedClient();
    await expect(client.get('/api/v1/namespaces/default/secrets/other')).rejects.toMatchObject({
      status: 403,
      message: expect.stringMatching(/^GET \S+\/secrets\/other: 403 Forbidden: .*cannot get resource/),
    });
  });

  test('repeats a patch, but not a POST, that meets a dead idle connection', async () => {
    await addNode('stale', 'stale');
    const { client, proxy } = await proxiedClient();
    await Promise.all([client.get('/version'), client.get('/version')]);
    proxy.forget();
    const patched = await client.mergePatch(`${NODES}/stale`, { metadata: { labels: { colour: 'blue' } } });
    expect(patched.metadata.labels.colour).toBe('blue');
    proxy.forget();
    await expect(client.create('/api/v1/namespaces/default/events', {})).rejects.toMatchObject({ status: 0 });
  });

  test('a guard stops a write that was already under way, and no read', async () => {
    await addNode('guarded', 'guarded');
    let leading = true;
    const client = (await proxiedClient()).client.guarded(() => {
      if (!leading) throw new Error('not leading');
    });
    const write = client.mergePatch(`${NODES}/guarded`, { metadata: { labels: { colour: 'blue' } } });
    leading = false;
    await expect(write).rejects.toThrow('not leading');
    expect((await client.get(`${NODES}/guarded`)).metadata.labels.colour).toBe('red');
  });
});

describe('informer', () => {
  async function watchGroup(group, { timings, onChange, level } = {}) {
    const { client, proxy } = await proxiedClient();
    const { log, lines, messages } = recordingLog(level);
    const changes = [];
    const restarts = [];
    const informer = new Informer({
      client,
      path: NODES,
      resource: 'nodes',
      labelSelector: `group=${group}`,
      transform: ({ metadata }) => ({ name: metadata.name, colour: metadata.labels.colour }),
      onChange: onChange ?? ((before, after) => changes.push(`${(before ?? after).name} ${after?.colour ?? 'gone'}`)),
      onRestart: (resource, count) => count > 0 && restarts.push(resource),
      log,
      timings: { retry: { firstMs: 10, longestMs: 200 }, ...timings },
    });
    inBackground((signal) => informer.run(signal));
    await informer.whenSynced();
    return { informer, proxy, changes, restarts, lines, messages };
  }

  test('reports changes to the transformed fields and to nothing else', async () => {
    await addNode('quiet', 'quiet');
    const { informer, changes, messages } = await watchGroup('quiet');
    const [values, item] = [informer.values(), informer.get('quiet')];
    informer.accept(await admin.mergePatch(`${NODES}/quiet`, { metadata: { annotations: { heartbeat: '1' } } }));
    expect(informer.values()).toBe(values);
    await addNode('quiet', 'later');
    await admin.delete(`${NODES}/later`);
    await eventually(() => expect(changes).toEqual(['quiet red', 'later red', 'later gone']));
    expect(informer.get('quiet')).toBe(item);
    expect(messages()).toEqual([]);
  });

  test.each(['reset', 'silence'])('catches up after a %s of its watch', async (fault) => {
    const { proxy, changes, restarts } = await watchGroup(fault, { timings: { silenceMs: 3000 } });
    await addNode(fault, fault);
    await eventually(() => changes.length === 1);
    proxy[fault]();
    await admin.delete(`${NODES}/${fault}`);
    await eventually(() => expect(changes).toEqual([`${fault} red`, `${fault} gone`]));
    expect(restarts).toContain('nodes');
  });

  test('older events do not undo our own writes, the removal of a last finalizer included', async () => {
    await addNode('own', 'own');
    await addNode('own', 'leaving', { finalizers: ['example.com/hold'] });
    const { informer, proxy, changes } = await watchGroup('own');
    proxy.block();
    await setColour('own', 'green');
    informer.accept(await setColour('own', 'blue'));
    await admin.delete(`${NODES}/leaving`);
    informer.accept(await admin.mergePatch(`${NODES}/leaving`, { metadata: { finalizers: null } }));
    expect(informer.values()).toEqual([{ name: 'own', colour: 'blue' }]);
    await addNode('own', 'marker');
    proxy.unblock();
    await eventually(() => expect(changes.slice(2)).toEqual(['own blue', 'leaving gone', 'marker red']));
  });

  test('survives a handler that throws', async () => {
    await addNode('thrown', 'thrown');
    const { informer, messages } = await watchGroup('thrown', { onChange: () => JSON.parse('{') });
    await setColour('thrown', 'blue');
    await eventually(() => informer.get('thrown').colour === 'blue');
    expect(messages()).toEqual(['A watch handler failed', 'A watch handler failed']);
  });

  test('lists again when a restarted API server answers 410, and reports what went meanwhile', async () => {
    await addNode('restart', 'kept');
    await addNode('restart', 'lost');
    const { proxy, changes, lines } = await watchGroup('restart', { timings: { silenceMs: 600_000 }, level: 'debug' });
    await setColour('kept', 'green');
    await eventually(() => expect(changes.at(-1)).toBe('kept green'));
    // An informer that notices the outage lists again without trying to resume, so this one must sleep through it.
    proxy.silence();
    await setColour('lost', 'blue');
    await admin.delete(`${NODES}/lost`);
    await cluster.restartApiServer();
    // The API server refuses every watch until its own cache is filled.
    await eventually(() => admin.get(`${NODES}?resourceVersion=0`));
    proxy.reset();
    await eventually(() => expect(changes).toEqual(['kept red', 'lost red', 'kept green', 'lost gone']));
    await setColour('kept', 'blue');
    await eventually(() => expect(changes.at(-1)).toBe('kept blue'));
    expect(lines.filter(({ error }) => error?.includes(': 410 '))).toHaveLength(1);
    expect(lines.filter(({ level }) => level > 20).map(({ msg }) => msg)).toEqual([
      'Cannot watch the Kubernetes API; retrying',
      'Watching the Kubernetes API again',
    ]);
  });
});

describe('election', () => {
  const address = { namespace: 'kube-system', name: 'hcloud-warden' };
  const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/hcloud-warden';
  const LONG_LEASE = { leaseMs: 600_000, renewDeadlineMs: 60_000, retryMs: 100 };
  const SHORT_LEASE = { leaseMs: 4000, renewDeadlineMs: 3000, retryMs: 100 };
  const holder = (timings = SHORT_LEASE) => leaseHolder({ client: admin, ...address, timings });

  async function campaign(name, history, timings, onShutdown = async () => {}) {
    const { client, proxy } = await proxiedClient();
    const candidate = { proxy, identity: electionIdentity(), leading: false };
    const lead = async (leadership) => {
      candidate.leadership = leadership;
      history.push(`${name} starts`);
      await new Promise((resolve) => leadership.signal.addEventListener('abort', resolve));
      await onShutdown(leadership);
      history.push(`${name} ends`);
    };
    const onChange = (leading) => Object.assign(candidate, { leading });
    const options = { client, ...address, identity: candidate.identity, log: recordingLog().log, timings };
    candidate.stop = inBackground((signal) => runElection({ ...options, signal, lead, onChange }));
    return candidate;
  }

  async function leaderAndStandby(timings, onShutdown) {
    await admin.delete(LEASE);
    const history = [];
    const a = await campaign('a', history, timings, onShutdown);
    await eventually(() => a.leading);
    const b = await campaign('b', history, timings);
    await eventually(() => b.proxy.accepted() > 0);
    await renewals(3);
    return { a, b, history };
  }

  async function renewals(count) {
    const seen = new Set();
    await eventually(async () => seen.add((await admin.get(LEASE)).spec.renewTime).size > count);
  }

  test('racing creators yield one winner', async () => {
    const { client } = await proxiedClient();
    for (let round = 0; round < 5; round++) {
      await admin.delete(LEASE);
      const locks = ['a', 'b', 'c', 'd'].map((identity) => new LeaseLock({ client, ...address }, identity, 15_000));
      const results = await Promise.all(locks.map((lock) => lock.tryAcquireOrRenew(AbortSignal.timeout(60_000))));
      expect(results.filter((result) => result === 'acquired')).toHaveLength(1);
    }
  });

  test('a shutdown finishes its work under the Lease, then hands over without waiting for it to expire', async () => {
    const { a, b, history } = await leaderAndStandby(LONG_LEASE, async (leadership) => {
      await renewals(2);
      leadership.assertLeading();
    });
    expect(await holder()).toBe(a.identity);
    await a.stop();
    expect(a.leadership.assertLeading).toThrow('no longer holds');
    await eventually(() => expect(history).toEqual(['a starts', 'a ends', 'b starts']));
    await b.stop();
    expect(await holder()).toBeUndefined();
  });

  test('deleting the Lease does not make a second leader', async () => {
    const { a, history } = await leaderAndStandby(LONG_LEASE);
    await admin.delete(LEASE);
    await renewals(3);
    expect(await holder()).toBe(a.identity);
    expect(history).toEqual(['a starts']);
  });

  test('a leader that is cut off stops before its successor starts, and campaigns again', async () => {
    const { a, b, history } = await leaderAndStandby(SHORT_LEASE);
    a.proxy.block();
    await eventually(() => expect(history).toEqual(['a starts', 'a ends', 'b starts']));
    expect(a.leading).toBe(false);
    a.proxy.unblock();
    await b.stop();
    await eventually(() => expect(history.slice(3)).toEqual(['b ends', 'a starts']));
  });

  test('a leader that was paused past its deadline may not write, even before any timer has run', async () => {
    await admin.delete(LEASE);
    const a = await campaign('a', [], SHORT_LEASE);
    await eventually(() => a.leading);
    const { leadership } = a;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, SHORT_LEASE.renewDeadlineMs);
    expect(leadership.assertLeading).toThrow('no longer holds');
    expect(leadership.signal.aborted).toBe(true);
  });

  test("a dead holder's Lease is not held", async () => {
    await admin.delete(LEASE);
    const spec = { holderIdentity: 'dead', leaseDurationSeconds: 15, renewTime: '2020-01-01T00:00:00.000000Z' };
    await admin.replace(LEASE, { metadata: address, spec });
    expect(await holder()).toBeUndefined();
  });
});
