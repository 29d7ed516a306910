import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { identifyNode } from '../../../src/core/nodes/identify.ts';
import { CloudCache } from '../../../src/state/cloud-cache.ts';
import { node } from '../core/nodes/servers.ts';
import { addServers, cloudClient, hetzner, requestsTo, robotClient, useSimulator } from '../hetzner/clients.ts';
import { recordingLog } from '../kube/recording-log.ts';

useSimulator();
const ALWAYS = Number.POSITIVE_INFINITY;

function newCache(options = {}) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return new CloudCache({ cloud: cloudClient(), log: recordingLog().log, signal: stop.signal, ...options });
}

describe('CloudCache', () => {
  it('identifies 100 Nodes that join together in at most 25 requests', async () => {
    hetzner.addNetwork({ name: 'net' });
    const cloudCache = newCache({ network: 'net' });
    const servers = addServers(100);
    const written = await Promise.all(
      servers.map(async ({ name }, at) => {
        await sleep(at * 15);
        return identifyNode(node({ name }), await cloudCache.serverIndexAfter(performance.now())).providerId;
      }),
    );
    expect(written).toEqual(servers.map(({ id }) => `hcloud://${id}`));
    expect(hetzner.requests.length).toBeLessThanOrEqual(25);
    expect(requestsTo('/networks')).toHaveLength(1);
  });

  it('sees a server that was replaced under its old name', async () => {
    const cloudCache = newCache();
    const old = hetzner.addServer({ name: 'a' });
    await cloudCache.serverIndexAfter(0);
    hetzner.deleteServer(old.id);
    const { id } = hetzner.addServer({ name: 'a' });
    const index = await cloudCache.serverIndexAfter(performance.now());
    expect(identifyNode(node({ name: 'a' }), index).providerId).toBe(`hcloud://${id}`);
  });

  it('keeps the objects that have not changed', async () => {
    const cloudCache = newCache();
    const read = () => cloudCache.balancers.readAfter(performance.now());
    for (const name of ['a', 'b']) hetzner.addBalancer({ name });
    const before = await read();
    expect(await read()).toBe(before);
    hetzner.edit('b', (balancer) => Object.assign(balancer, { name: 'c' }));
    const after = await read();
    expect(after[0]).toBe(before[0]);
    expect(after[1].name).toBe('c');

    addServers(2);
    const index = await cloudCache.serverIndexAfter(0);
    expect(await cloudCache.serverIndexAfter(performance.now())).toBe(index);
    expect(cloudCache.serverIndex()).toBe(index);
  });

  it('knows nothing before it is asked', () => {
    const index = newCache({ network: 'net', robot: robotClient() }).serverIndex();
    expect(index).toMatchObject({ servers: undefined, robot: undefined, networkId: 'unknown' });
    expect(newCache().serverIndex()).toMatchObject({ robot: 'off', networkId: undefined });
  });

  it.each([
    [/^\/servers$/, { servers: undefined }],
    [/^\/server$/, { robot: undefined }],
    [/^\/networks$/, { networkId: 'unknown' }],
  ])('marks only the failed part unknown when %s fails', async (path, unknown) => {
    const { id } = hetzner.addNetwork({ name: 'net' });
    for (const api of ['cloud', 'robot']) hetzner.fault({ api, path, status: 503, times: ALWAYS });
    const index = await newCache({ network: 'net', robot: robotClient() }).serverIndexAfter(0);
    expect(index).toMatchObject({ servers: [], robot: [], networkId: id, ...unknown });
  });

  it('does not pass off an old list as new when the caller’s time runs out', async () => {
    const cloudCache = newCache();
    await cloudCache.serverIndexAfter(0);
    hetzner.fault({ hang: true });
    expect((await cloudCache.serverIndexAfter(performance.now(), AbortSignal.timeout(20))).servers).toBeUndefined();
    expect(cloudCache.serverIndex().servers).toEqual([]);
  });

  it('neither waits for Robot nor reads it twice when its cache will do', async () => {
    const cloudCache = newCache({ robot: robotClient() });
    const cached = () => cloudCache.serverIndexAfter(0, undefined, { robot: 'cached' });
    await cloudCache.servers.readAfter(0);
    expect((await cached()).robot).toBeUndefined();
    await vi.waitFor(async () => expect((await cached()).robot).toEqual([]), 10_000);
    expect(requestsTo('/server')).toHaveLength(1);
  });
});
