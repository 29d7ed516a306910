import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { startHetzner } from '../../../../dev/simulator/simulator.ts';

const hetzner = await startHetzner({ actionMs: 0, dataPlane: false });
afterAll(() => hetzner.stop());
beforeEach(() => hetzner.reset());

const bearer = (token = hetzner.token) => ({ authorization: `Bearer ${token}` });
const list = (init = {}) => fetch(`${hetzner.endpoint}/servers?name=a`, { headers: bearer(), ...init });
const create = (name = 'lb', token = hetzner.token) =>
  fetch(`${hetzner.endpoint}/load_balancers`, {
    method: 'POST',
    headers: bearer(token),
    body: JSON.stringify({ name, load_balancer_type: 'lb11', location: 'fsn1' }),
  });

test('tokens are checked, and requests are logged', async () => {
  await create('lb', hetzner.readOnlyToken);
  hetzner.revokeToken();
  await list();
  await create('lb', hetzner.addToken());
  hetzner.api('GET', '/servers');
  expect(hetzner.requests.map(({ status }) => status)).toEqual([403, 401, 201]);
  expect(hetzner.requests[1]).toMatchObject({ api: 'cloud', path: '/servers', query: { name: 'a' } });
  expect(hetzner.writes()).toHaveLength(2);
});

test('the rate limit runs out', async () => {
  hetzner.setRateLimit({ remaining: 1, refillPerSecond: 0 });
  const { headers } = await list();
  expect([headers.get('ratelimit-limit'), headers.get('ratelimit-remaining')]).toEqual(['3600', '0']);
  expect((await (await list()).json()).error.code).toBe('rate_limit_exceeded');
});

describe('a fault', () => {
  test('affects only the chosen requests', async () => {
    hetzner.fault({ path: /servers/, skip: 1, times: 2, status: 503 });
    for (const send of [list, create, list, list, list]) await send();
    expect(hetzner.requests.map(({ status }) => status)).toEqual([200, 201, 503, 503, 200]);
  });

  test('sends a page that is not JSON, or hangs', async () => {
    hetzner.fault({ status: 502, body: '<html>' });
    hetzner.fault({ hang: true });
    expect(await (await list()).text()).toBe('<html>');
    await expect(list({ signal: AbortSignal.timeout(50) })).rejects.toThrow(/timeout/);
  });

  test('loses the reply to a write that was applied', async () => {
    hetzner.fault({ loseReply: true });
    await list();
    await expect(create()).rejects.toThrow('fetch failed');
    expect(hetzner.balancers()).toHaveLength(1);
  });

  test('fails an action, which then has no effect', async () => {
    hetzner.fault({ failAction: 'server_error' });
    expect((await (await create()).json()).action).toMatchObject({ status: 'error', error: { code: 'server_error' } });
    expect(hetzner.balancers()).toEqual([]);
  });

  test('calls back between an accepted write and its reply', async () => {
    const seen = [];
    hetzner.fault({ skip: 1, after: ({ body, status }) => seen.push(body.name, status, hetzner.balancers().length) });
    for (const name of ['a', 'a', 'b', 'c']) await create(name);
    expect(seen).toEqual(['b', 0, 2]);
  });

  test('that is misspelt is refused', () => {
    expect(() => hetzner.fault({ lose: true })).toThrow('no field "lose"');
  });
});

test('a hook learns who made a change, and its failure surfaces', async () => {
  const seen = [];
  hetzner.onChange(({ command, request }) => seen.push([command, request?.method]));
  await create();
  hetzner.onChange(() => {
    throw new Error('broken invariant');
  });
  hetzner.edit('lb', (balancer) => Object.assign(balancer.labels, { a: 'b' }));
  expect(seen).toEqual([
    ['create_load_balancer', 'POST'],
    ['edit_balancer', undefined],
  ]);
  await expect(hetzner.settle()).rejects.toThrow('broken invariant');
});

describe('Robot', () => {
  async function servers(password = hetzner.robotPassword) {
    const headers = { authorization: `Basic ${btoa(`${hetzner.robotUser}:${password}`)}` };
    return (await fetch(`${hetzner.robotEndpoint}/server`, { headers })).json();
  }

  test('lists servers up to its limit', async () => {
    hetzner.setRobotLimit(2);
    expect((await servers()).error.code).toBe('SERVER_NOT_FOUND');
    hetzner.addRobotServer({ name: 'metal', number: 321 });
    expect(await servers()).toMatchObject([{ server: { server_number: 321, server_ip: hetzner.hostOf('metal') } }]);
    expect((await servers()).error).toMatchObject({ status: 403, code: 'RATE_LIMIT_EXCEEDED', max_request: 2 });
  });

  test('blocks after three failed logins', async () => {
    for (const wrong of ['a', 'b', 'c']) await servers(wrong);
    expect((await servers()).error.status).toBe(401);
    expect(hetzner.robotBlocked()).toBe(true);
  });
});

test.runIf(process.env.HCLOUD_OPENAPI)(
  "hcloud-warden's requests are validated against the OpenAPI document",
  async () => {
    const strict = await startHetzner({ dataPlane: false });
    const headers = { ...bearer(strict.token), 'user-agent': 'hcloud-warden/test' };
    await fetch(`${strict.endpoint}/servers?sort=id:asc&page=2`, { headers });
    await fetch(`${strict.endpoint}/servers?colour=red`, { headers });
    await fetch(`${strict.endpoint}/load_balancers`, { method: 'POST', headers, body: '{"name":"a"}' });
    expect(strict.violations).toEqual([
      expect.stringContaining('colour'),
      expect.stringContaining('load_balancer_type'),
    ]);
    await expect(strict.stop()).rejects.toThrow('OpenAPI');
  },
);
