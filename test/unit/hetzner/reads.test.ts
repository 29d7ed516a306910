import { once } from 'node:events';
import { createServer } from 'node:http';
import { inspect } from 'node:util';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { recordingLog } from '../kube/recording-log.ts';
import { addServers, cloudClient, hetzner, requestsTo, useSimulator } from './clients.ts';

useSimulator();
const ALWAYS = Number.POSITIVE_INFINITY;
const secondPage = (request) => request.query.page === '2';
const ids = (items) => items.map((item) => item.id);

describe('lists', () => {
  it('reads 50 a page and keeps only the fields in use', async () => {
    const network = hetzner.addNetwork({ name: 'net' });
    const first = hetzner.addServer({ name: 'private', ipv4: false, ipv6: false, network: 'net' });
    const rest = addServers(100);
    const servers = await cloudClient().listServers();
    expect(ids(servers)).toEqual(ids([first, ...rest]));
    expect(servers[0]).toStrictEqual({
      id: first.id,
      name: 'private',
      created: first.created,
      status: 'running',
      labels: {},
      location: { id: first.location.id, name: 'fsn1', network_zone: 'eu-central' },
      public_net: { ipv4: null, ipv6: null, firewalls: [] },
      private_net: [{ network: network.id, ip: first.private_net[0].ip, alias_ips: [] }],
    });
    expect(hetzner.requests.map((request) => request.userAgent)).toEqual(Array(3).fill('hcloud-warden/1.2.3'));
  });

  it('fails completely when the second page fails', async () => {
    addServers(60);
    hetzner.fault({ match: secondPage, status: 503, times: ALWAYS });
    await expect(cloudClient().listServers()).rejects.toMatchObject({ kind: 'transient', status: 503 });
  });

  it.each([
    ['the newest is deleted', [-1], 0],
    ['the oldest is deleted', [0], 0],
    ['the newest is replaced, which leaves the total as it was', [-1], 1],
    ['the oldest is replaced', [0], 1],
    ['one is created', [], 1],
  ])('loses no server when, between two pages, %s', async (_, deleted, created) => {
    const servers = addServers(60);
    const gone = deleted.map((at) => servers.at(at));
    const after = () => {
      for (const server of gone) hetzner.deleteServer(server.id);
      if (created) hetzner.addServer({ name: 'new' });
    };
    hetzner.fault({ method: 'GET', after });
    const kept = servers.filter((server) => !gone.includes(server));
    expect(ids(await cloudClient().listServers())).toEqual(expect.arrayContaining(ids(kept)));
  });

  it('reads a long list several pages at a time, and loses no server that a creation pushes between them', async () => {
    const servers = addServers(320);
    const [gone, ...kept] = servers;
    const churn = () => {
      hetzner.deleteServer(gone.id);
      hetzner.addServer({ name: 'new' });
    };
    hetzner.fault({ match: secondPage, delayMs: 500 });
    hetzner.fault({ method: 'GET', match: (request) => request.query.page === '7', after: churn });
    expect(ids(await cloudClient().listServers())).toEqual([...ids(kept), hetzner.server('new').id]);
  });

  it('gives up on a list that keeps changing', async () => {
    const servers = addServers(70);
    hetzner.fault({ method: 'GET', times: ALWAYS, after: () => hetzner.deleteServer(servers.pop().id) });
    await expect(cloudClient().listServers()).rejects.toThrow('kept changing');
  });

  const meta = { pagination: { next_page: null, total_entries: 1 } };
  it.each([
    '<html>',
    'null',
    '{}',
    '{"servers":[]}',
    JSON.stringify({ servers: [], meta }),
    JSON.stringify({ servers: [{ id: 1 }], meta }),
  ])('does not take %s for a list', async (body) => {
    hetzner.fault({ body, times: ALWAYS });
    await expect(cloudClient().listServers()).rejects.toMatchObject({ code: 'invalid_response', kind: 'transient' });
  });

  it('finds a network by ID or by name, digits included', async () => {
    const { id } = hetzner.addNetwork({ name: '987654' });
    const cloud = cloudClient();
    expect(await cloud.findNetwork(`${id}`)).toMatchObject({ id, subnets: [{ network_zone: 'eu-central' }] });
    expect(await cloud.findNetwork('987654')).toMatchObject({ id });
    expect(await cloud.findNetwork('a&name=987654#')).toBeNull();
  });

  it('reads the catalogue', async () => {
    const { locations, types } = await cloudClient().readCatalogue();
    expect(locations).toContainEqual(expect.objectContaining({ name: 'ash', network_zone: 'us-east' }));
    expect(types).toContainEqual(expect.objectContaining({ name: 'lb11', max_targets: 25 }));
  });
});

describe('failures', () => {
  it('retries a read, and reports each attempt', async () => {
    hetzner.fault({ status: 502, body: 'Bad Gateway' });
    hetzner.fault({ method: 'GET', loseReply: true });
    const statuses = [];
    expect(await cloudClient({ onResponse: ({ status }) => statuses.push(status) }).listBalancers()).toEqual([]);
    expect(statuses).toEqual([502, 0, 200]);
  });

  it('ends a hang at the deadline, or when the caller aborts', async () => {
    hetzner.fault({ hang: true, times: ALWAYS });
    await expect(cloudClient({ timings: { requestMs: 50 } }).listServers()).rejects.toMatchObject({
      code: 'timeout',
      message: 'Hetzner GET /servers: no reply within 0.05 s',
    });
    await expect(cloudClient().listServers(AbortSignal.timeout(20))).rejects.toMatchObject({ name: 'TimeoutError' });
  });

  it('holds back every caller after a 429', async () => {
    const cloud = cloudClient({ timings: { rateLimitPause: { firstMs: 600_000, longestMs: 600_000 } } });
    const stop = new AbortController();
    hetzner.setRateLimit({ remaining: 0, refillPerSecond: 0 });
    const limited = cloud.listCertificates(stop.signal);
    await vi.waitFor(() => expect(cloud.budget.remaining).toBeDefined(), 10_000);
    await expect(cloud.listBalancers(AbortSignal.timeout(100))).rejects.toMatchObject({ name: 'TimeoutError' });
    stop.abort(new Error('stopped'));
    await expect(limited).rejects.toThrow('stopped');
    expect([...requestsTo('/certificates'), ...requestsTo('/load_balancers')]).toMatchObject([{ status: 429 }]);
  });

  it('estimates the budget as it refills', async () => {
    vi.useFakeTimers({ toFake: ['performance'] });
    onTestFinished(() => vi.useRealTimers());
    hetzner.setRateLimit({ limit: 7200, remaining: 101, refillPerSecond: 0 });
    const cloud = cloudClient();
    await cloud.listServers();
    expect([cloud.budget.remaining, cloud.budget.limit]).toEqual([100, 7200]);
    vi.advanceTimersByTime(10_000);
    expect(cloud.budget.remaining).toBe(120);
    vi.advanceTimersByTime(3_600_000);
    expect(cloud.budget.remaining).toBe(7200);
  });

  it('names the remedy for a revoked token, does not retry it, and takes up a new one', async () => {
    let token = hetzner.token;
    const cloud = cloudClient({ token: () => token });
    hetzner.revokeToken();
    await expect(cloud.listServers()).rejects.toMatchObject({
      kind: 'credentials',
      message: expect.stringContaining('HCLOUD_TOKEN'),
      correlationId: expect.any(String),
    });
    expect(hetzner.requests).toHaveLength(1);
    token = hetzner.addToken();
    expect(await cloud.listServers()).toEqual([]);
  });

  it.each([undefined, 'two\nlines'])('sends nothing with the token %j', async (token) => {
    await expect(cloudClient({ token: () => token }).listServers()).rejects.toMatchObject({ code: 'no_token' });
    expect(hetzner.requests).toEqual([]);
  });

  it('keeps the token out of errors and logs, even when the reply echoes it', async () => {
    const { log, lines } = recordingLog('trace');
    hetzner.fault({ status: 500, code: 'server_error', message: `bad\nBearer ${hetzner.token}`, times: ALWAYS });
    const error = await cloudClient({ log })
      .listServers()
      .catch((thrown) => thrown);
    expect(error.message).toBe('Hetzner GET /servers: bad\\u000aBearer [redacted] (server_error)');
    expect(lines).toHaveLength(2);
    expect(inspect([error, lines], { showHidden: true, depth: null })).not.toContain(hetzner.token);
  });
});

describe('an endpoint that is not the API', () => {
  async function clientOf(handler) {
    const server = createServer(handler).listen(0, '127.0.0.1');
    await once(server, 'listening');
    onTestFinished(() => server.close().closeAllConnections());
    return cloudClient({ endpoint: `http://127.0.0.1:${server.address().port}/v1/` });
  }

  it('is not followed to another address', async () => {
    const cloud = await clientOf((_, reply) => reply.writeHead(307, { location: `${hetzner.endpoint}/servers` }).end());
    await expect(cloud.listServers()).rejects.toThrow('a redirect, which is not followed');
    expect(hetzner.requests).toEqual([]);
  });

  it('cannot fill the memory', async () => {
    const cloud = await clientOf((_, reply) => reply.end(Buffer.alloc(17 * 2 ** 20, ' ')));
    await expect(cloud.listServers()).rejects.toThrow('over 16 MiB');
  });

  it('is noticed when it stops halfway through a reply', async () => {
    const cloud = await clientOf((_, reply) => reply.write('{"servers":[', () => reply.destroy()));
    await expect(cloud.listServers()).rejects.toMatchObject({
      code: 'network_error',
      message: 'Hetzner GET /servers: the connection failed: aborted',
    });
  });
});
