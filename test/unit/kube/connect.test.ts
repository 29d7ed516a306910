import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:https';
import { connect as dial } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { connect } from '../../../src/kube/connect.ts';
import { Informer } from '../../../src/kube/informer.ts';
import type { KeyPair } from '../../../src/tls/inspect.ts';
import { issueAuthority, issueLeaf, LIFETIMES } from '../../../src/tls/issue.ts';
import { recordingLog } from './recording-log.ts';

const folder = mkdtempSync(join(tmpdir(), 'warden-connect-'));
let pair: KeyPair;

function write(name, content) {
  const file = join(folder, name);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof content === 'string' ? content : JSON.stringify(content));
  return file;
}

beforeAll(async () => {
  const authority = await issueAuthority(Date.now(), LIFETIMES);
  pair = await issueLeaf(authority, ['127.0.0.1', 'api.test'], Date.now(), LIFETIMES);
  write('ca.crt', authority.cert);
});

afterAll(() => rmSync(folder, { recursive: true }));

const document = (name, cluster, user = {}) => ({
  'current-context': name,
  contexts: [{ name, context: { cluster: 'c', user: 'u' } }],
  clusters: [{ name: 'c', cluster: { 'certificate-authority': 'ca.crt', ...cluster } }],
  users: [{ name: 'u', user }],
});

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return server.address().port;
}

/** Starts a server and a client of it. `answer` returns `[status, body]`, or nothing to leave the response open. */
async function serve(answer, { cluster, user, path = '', ...options } = {}) {
  const server = createServer(pair, (request, response) => {
    const [status, body] = answer(request, new URL(request.url, 'https://api.test').searchParams, response) ?? [];
    if (status) response.writeHead(status).end(typeof body === 'string' ? body : JSON.stringify(body));
  });
  const port = await listen(server);
  const kubeconfig = write('served', document('x', { server: `https://127.0.0.1:${port}${path}`, ...cluster }, user));
  const { client } = await connect({ kubeconfig, env: {}, ...options });
  onTestFinished(() => client.close());
  return { client, port };
}

const echo = ({ url, headers, socket }) => [200, { url, ...headers, sni: socket.servername, from: socket.remotePort }];

describe('finding the configuration', () => {
  const at = (name) => document(name, { server: `https://${name}.test` });
  const serverOf = async (options) => (await connect(options)).config.getCurrentCluster().server;

  test('the flag comes before KUBECONFIG, and that before the home directory', async () => {
    write('.kube/config', at('home'));
    const env = { HOME: folder, KUBECONFIG: write('variable', at('variable')) };
    expect(await serverOf({ kubeconfig: write('flag', at('flag')), env })).toBe('https://flag.test');
    expect(await serverOf({ env })).toBe('https://variable.test');
    expect(await serverOf({ env: { HOME: folder } })).toBe('https://home.test');
  });

  test('in a KUBECONFIG list the first entry of a name wins, and a missing file is skipped', async () => {
    const env = { KUBECONFIG: [join(folder, 'none'), write('one', at('one')), write('two', at('two'))].join(':') };
    expect((await connect({ env })).config.getCurrentContext()).toBe('one');
    expect(await serverOf({ env, context: 'two' })).toBe('https://one.test');
  });

  test.each([
    [{ kubeconfig: join(folder, 'none') }, /none does not exist$/],
    [{ kubeconfig: folder }, /cannot be read: EISDIR/],
    [{ kubeconfig: write('broken', 'a: b\ntoken: secret: [') }, /broken is not valid YAML at line 2$/],
    [{ kubeconfig: write('text', 'hello') }, /text is not a YAML mapping$/],
    [{ kubeconfig: write('shape', 'users: 3') }, /shape has "users" that is not a list/],
    [{ kubeconfig: write('empty', '') }, /^No current context in .*empty: pass --context$/],
    [{ kubeconfig: write('known', at('a')), context: 'b' }, /^No context "b" in .*known, which has "a"$/],
    [{ kubeconfig: write('serverless', document('a', {})) }, /serverless needs a server URL/],
    [
      { kubeconfig: write('schemeless', document('a', { server: 'me:sesame@api.test' })) },
      /needs a server URL, with https:\/\/ or http:\/\/$/,
    ],
    [{}, /^No kubeconfig found, and this is not a pod/],
  ])('a bad configuration gets one line (%#)', async (options, message) => {
    await expect(connect({ env: {}, ...options })).rejects.toThrow(message);
  });
});

describe('reaching the server', () => {
  test('a pod rereads its token when it is rejected and after a minute, on the same connection', async () => {
    let valid = ['first'];
    const { port } = await serve((request) =>
      valid.includes(request.headers.authorization.slice(7)) ? echo(request) : [401, {}],
    );
    write('namespace', 'edge\n');
    write('token', 'first\n');
    const env = { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: String(port) };
    const { client, podNamespace } = await connect({ env, serviceAccountDirectory: folder });
    expect(podNamespace).toBe('edge');
    const { from } = await client.get('/');
    valid = ['second', 'third'];
    await expect(client.get('/')).rejects.toMatchObject({ status: 401, reason: 'Unauthorized' });
    write('token', 'second');
    expect(await client.get('/')).toMatchObject({ authorization: 'Bearer second', from });
    write('token', 'third');
    const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 61_000);
    onTestFinished(() => clock.mockRestore());
    expect(await client.get('/')).toMatchObject({ authorization: 'Bearer third', from });
  });

  test('an exec plugin runs again when its token is rejected', async () => {
    const credential = (token) => write('credential', { status: { token, expirationTimestamp: '2999-01-01' } });
    const user = { exec: { command: 'cat', args: [credential('first')] } };
    let valid = 'Bearer first';
    const { client } = await serve((request) => [request.headers.authorization === valid ? 200 : 401, {}], { user });
    await client.get('/');
    credential('second');
    valid = 'Bearer second';
    expect(await client.get('/')).toEqual({});
  });

  test("a plugin's output that is not JSON is not quoted", async () => {
    const user = { exec: { command: 'cat', args: [write('credential', 'a-bare-credential')] } };
    const { client } = await serve(() => [200, {}], { user });
    await expect(client.get('/')).rejects.toThrow(/credentials: the plugin's output is not JSON$/);
  });

  test('honours proxy-url, tls-server-name, a relative tokenFile and a path in the server URL', async () => {
    let tunnels = 0;
    const proxy = createHttpServer().on('connect', ({ url }, socket) => {
      tunnels++;
      const upstream = dial(Number(url.split(':')[1]), '127.0.0.1').on('error', () => {});
      socket.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(upstream).pipe(socket);
    });
    const cluster = { 'proxy-url': `http://127.0.0.1:${await listen(proxy)}`, 'tls-server-name': 'api.test' };
    write('my-token', 'mine');
    const { client } = await serve(echo, { cluster, user: { tokenFile: 'my-token' }, path: '/k8s/c-1/' });
    await client.get('/api');
    expect(await client.get('/api')).toMatchObject({
      url: '/k8s/c-1/api',
      sni: 'api.test',
      authorization: 'Bearer mine',
      'user-agent': 'hcloud-warden',
    });
    expect(tunnels).toBe(1);
  });

  test('refuses a certificate for another name', async () => {
    const { client } = await serve(echo, { cluster: { 'tls-server-name': 'other.test' } });
    await expect(client.get('/')).rejects.toThrow(/does not match certificate/);
  });
});

describe('a server that misbehaves', () => {
  const page = (items, token) => [200, { items, metadata: { resourceVersion: '1', continue: token } }];
  const list = (client) => client.list('/things', (item) => item);

  test('an expired continue token restarts the list', async () => {
    const replies = [page(['old'], 'next'), [410, { reason: 'Expired' }], page(['a'], 'next'), page(['b'])];
    expect(await list((await serve(() => replies.shift())).client)).toEqual(['a', 'b']);
  });

  test.each([
    [[502, '<html>\n'], 'GET /things: 502 BadGateway'],
    [[200, '{"items":['], 'GET /things: the reply is not JSON'],
    [[200, {}], 'GET /things: the reply is not a list'],
  ])('a list whose second page is %j fails whole', async (reply, message) => {
    const { client } = await serve((_, query) => (query.has('continue') ? reply : page(['a'], 'next')));
    await expect(list(client)).rejects.toMatchObject({ message });
  });

  test('a throttled request is repeated', async () => {
    const replies = [[429, {}], page(['a'])];
    expect(await list((await serve(() => replies.shift())).client)).toEqual(['a']);
  });

  test('a request that gets no reply ends at its deadline', async () => {
    const { client, port } = await serve(() => undefined, { timeoutMs: 100 });
    const message = `GET /: Kubernetes API at https://127.0.0.1:${port}: no reply for 0.1 s`;
    await expect(client.get('/')).rejects.toMatchObject({ status: 0, reason: 'Timeout', message });
  });

  test('a reply that stops halfway is an error', async () => {
    const { client, port } = await serve((_, __, response) => void response.write('{', () => response.destroy()));
    const message = `GET /: Kubernetes API at https://127.0.0.1:${port}: the reply was cut short`;
    await expect(client.get('/')).rejects.toMatchObject({ status: 0, reason: 'Unreachable', message });
  });

  test('a watch event may be split in the middle of a character', async () => {
    const bytes = Buffer.from('{"type":"ADDED","object":"a"}\n{"type":"ADDED","object":"ü"}\n');
    const middle = bytes.indexOf('ü') + 1;
    let sendRest: () => void;
    const { client } = await serve((_, __, response) => {
      response.write(bytes.subarray(0, middle));
      sendRest = () => response.end(bytes.subarray(middle));
    });
    const objects = [];
    const onEvent = ({ object }) => objects.push(object) === 1 && sendRest();
    await client.watch('/things', onEvent, { resourceVersion: '1', silenceMs: 60_000 });
    expect(objects).toEqual(['a', 'ü']);
  });

  async function startInformer(answer, timings) {
    const restarts = [];
    const options = { path: '/things', resource: 'things', transform: ({ metadata }) => metadata.name, timings };
    const { client } = await serve(answer);
    const informer = new Informer({
      ...options,
      client,
      onRestart: (_, count) => count > 0 && restarts.push(count),
      log: recordingLog().log,
    });
    const abort = new AbortController();
    const done = informer.run(abort.signal);
    onTestFinished(() => {
      abort.abort();
      return done;
    });
    return { informer, restarts };
  }

  const listAt = (revision, ...names) => [
    200,
    { metadata: { resourceVersion: `${revision}` }, items: names.map((name) => ({ metadata: { name } })) },
  ];

  /** An API server whose watches end at once and report nothing. The test changes its answers through `state`. */
  async function informerOn(state) {
    const counts = { lists: 0, checks: 0 };
    const answer = (_, query) => {
      if (query.has('watch')) return [200, ''];
      const kind = query.has('fieldSelector') ? 'checks' : 'lists';
      counts[kind]++;
      return state.failing?.includes(kind)
        ? [503, '']
        : listAt(state.revision, ...(kind === 'lists' ? [state.name] : []));
    };
    const { informer } = await startInformer(answer, { retry: { firstMs: 10, longestMs: 10 } });
    await eventually(() => counts.checks > 3);
    expect(counts.lists).toBe(1);
    return { informer, counts };
  }

  test('a lower revision makes the cache outdated until it has been listed again', async () => {
    const state = { revision: 100, name: 'lost', failing: [] };
    const { informer } = await informerOn(state);
    expect(informer.outdated).toBe(false);
    Object.assign(state, { revision: 99, name: 'restored', failing: ['lists'] });
    await eventually(() => informer.outdated);
    state.failing = [];
    await eventually(() => expect([informer.outdated, informer.values()]).toEqual([false, ['restored']]));
  });

  test('an outage is followed by a list, since a restored revision may have caught up', async () => {
    const state = { revision: 100, name: 'lost', failing: [] };
    const { informer, counts } = await informerOn(state);
    const { checks } = counts;
    state.failing = ['lists', 'checks'];
    await eventually(() => counts.checks > checks);
    Object.assign(state, { revision: 101, name: 'restored', failing: [] });
    await eventually(() => expect(informer.values()).toEqual(['restored']));
    expect(counts.lists).toBe(2);
  });

  test('watches that close at once are backed off, and resume from the last bookmark', async () => {
    const versions = [];
    const bookmark = `${JSON.stringify({ type: 'BOOKMARK', object: { metadata: { resourceVersion: '7' } } })}\n`;
    const answer = (_, query) =>
      query.has('watch')
        ? versions.push(query.get('resourceVersion')) && [200, bookmark]
        : listAt(versions.length > 0 ? 7 : 1);
    const { restarts } = await startInformer(answer, { retry: { firstMs: 20, longestMs: 10_000 } });
    await eventually(() => restarts.length >= 2);
    await new Promise((resolve) => setTimeout(resolve, 500));
    expect(versions.slice(0, 2)).toEqual(['1', '7']);
    expect(versions.length).toBeLessThan(12);
  });

  test('the periodic list finds what the watch never reported', async () => {
    let items = [{ metadata: { name: 'a' } }];
    const answer = (_, query) => (query.has('watch') ? [200, ''] : page(items));
    const { informer } = await startInformer(answer, { retry: { firstMs: 50, longestMs: 50 }, relistMs: 100 });
    await informer.whenSynced();
    expect(informer.values()).toEqual(['a']);
    items = [];
    await eventually(() => expect(informer.values()).toEqual([]));
  });
});
