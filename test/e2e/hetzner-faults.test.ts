import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';
import { HAS_SHORT_TIMINGS } from '../../dev/sandbox/timings.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, metric, probe } from './operations/replica.ts';

const ALWAYS = Number.POSITIVE_INFINITY;
const HTML = '<html><h1>Bad Gateway</h1></html>';
const APPLIED = { after() {} };
const DEADLINE_SECONDS = HAS_SHORT_TIMINGS ? 5 : 15;

let sandbox: Sandbox;
let warden: Warden;
let k: OutcomeDriver;
const tokens: string[] = [];
const replicas: Warden[] = [];

const tokenFile = () => join(sandbox.cluster.folder, 'token');

/** Replaces the token file by a rename, as the kubelet does in a Secret volume. */
function useToken(token) {
  tokens.push(token);
  writeFileSync(`${tokenFile()}.new`, `${token}\n`);
  renameSync(`${tokenFile()}.new`, tokenFile());
}

async function startReplica() {
  const env = { HCLOUD_TOKEN: undefined, HCLOUD_TOKEN_FILE: tokenFile() };
  const timings = { hetzner: { requestMs: DEADLINE_SECONDS * 1000 } };
  replicas.push(await sandbox.startWarden({ args: ['--resync-period=2s', '--log-level=debug'], env, timings }));
  return replicas.at(-1);
}

const warningsOn = async (name) =>
  (await k.events(name)).flatMap(({ type, message }) => (type === 'Warning' ? message : [])).join('\n');

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { refillPerSecond: 100 } } });
  k = outcomeDriverFor(sandbox);
  useToken(sandbox.hetzner.token);
  warden = await startReplica();
});
afterEach(() => {
  for (const token of tokens) expect(replicas.map((replica) => replica.logs()).join()).not.toContain(token);
});
afterAll(() => sandbox?.stop());

describe('one write that meets', () => {
  beforeAll(() => k.addWorkers('worker-1'));
  afterAll(async () => {
    await k.expectNothingLeft();
    await k.clear();
  });

  /** Runs `work` with a fault on the next write to this balancer, and makes sure that the write met the fault. */
  async function withFault(name, fault, work) {
    const { hetzner } = sandbox;
    const path = `/load_balancers/${hetzner.balancer(name)?.id}`;
    let hits = 0;
    const isToBalancer = (request) => request.body?.name === name || `${request.path}/`.startsWith(`${path}/`);
    hetzner.fault({ ...fault, match: (request) => request.method !== 'GET' && isToBalancer(request) && ++hits > 0 });
    const result = await work();
    expect(hits).toBe(1);
    return result;
  }

  const creationsOf = (name) =>
    sandbox.hetzner.writes().filter(({ path, body }) => path === '/load_balancers' && body.name === name);

  // These two tests wait for the request deadline, so they run concurrently with the next ones.
  test.concurrent.each([
    ['a hang', 'hang', { hang: true }, 2],
    ['a hang after it was applied', 'late-hang', { ...APPLIED, hang: true }, 1],
  ])('%s times out, is reported, and is recovered from', async (_what, name, fault, creations) => {
    await withFault(name, fault, () => k.request(name).then(() => k.converged(name, ['worker-1'])));
    expect(await warningsOn(name)).toContain(`POST /load_balancers: no reply within ${DEADLINE_SECONDS} s`);
    expect(creationsOf(name)).toHaveLength(creations);
    await k.deleteService(name);
  });

  test.concurrent.each([
    ['a lost reply', 'lost', { loseReply: true }, 1],
    ['a 504 after it was applied', 'late-504', { ...APPLIED, status: 504 }, 1],
    ['HTML after it was applied', 'late-html', { ...APPLIED, body: HTML }, 1],
    ['HTML', 'html', { body: HTML }, 2],
    ['a 429', 'limited', { status: 429 }, 2],
    ['a 500', 'broken', { status: 500 }, 2],
    ['a lock', 'locked', { status: 423 }, 2],
    ['a failed action', 'failed', { failAction: true }, 2],
  ])('%s is recovered from in a creation, a change and a deletion', async (_what, name, fault, creations) => {
    const converged = () => k.converged(name, ['worker-1']);
    const { id } = await withFault(name, fault, () => k.request(name).then(converged));
    expect(creationsOf(name)).toHaveLength(creations);

    const ports = [80, 81].map((port) => ({ name: `tcp-${port}`, port }));
    const changed = await withFault(name, fault, () => k.patchService(name, { spec: { ports } }).then(converged));
    expect([changed.id, k.portsOf(name)]).toEqual([id, [80, 81]]);

    await withFault(name, fault, () => k.deleteService(name));
    expect(sandbox.hetzner.balancer(name)).toBeUndefined();
  });
});

describe('with a Service that has its balancer', () => {
  let steady: Awaited<ReturnType<OutcomeDriver['converged']>>;
  let readySince: string;

  beforeEach(async () => {
    await k.addWorkers('worker-1');
    await k.request('steady');
    steady = await k.converged('steady', ['worker-1']);
    readySince = k.conditionOf(await k.service('steady')).lastTransitionTime;
    sandbox.hetzner.clearRequests();
  });
  afterEach(() => k.clear());

  async function expectStillServing() {
    const service = await k.service('steady');
    expect(k.conditionOf(service)).toMatchObject({ status: 'True', lastTransitionTime: readySince });
    expect(service.status.loadBalancer.ingress[0].ip).toBe(steady.public_net.ipv4.ip);
    expect(sandbox.hetzner.balancer('steady')).toMatchObject({ id: steady.id, services: steady.services });
    expect(k.targetsOf('steady')).toContain('worker-1:private');
    expect(await probe(warden, '/readyz')).toBe('200 ok');
  }

  const lasting = (fault) => () => sandbox.hetzner.fault({ ...fault, times: ALWAYS });
  const rotation = () => useToken(sandbox.hetzner.addToken());

  test.each([
    ['429', lasting({ status: 429 }), 'HetznerUnavailable', /rate_limit_exceeded/],
    ['503', lasting({ status: 503 }), 'HetznerUnavailable', /\(unavailable\)/],
    ['HTML', lasting({ body: HTML }), 'HetznerUnavailable', /not a JSON object/],
    ['lock', lasting({ method: 'POST', status: 423 }), 'HetznerUnavailable', /\(locked\)/],
    ['failure of actions', lasting({ failAction: true }), 'HetznerRefused', /action_failed/],
    [
      'revoked token',
      () => {
        sandbox.hetzner.revokeToken(tokens.at(-1));
        return rotation;
      },
      'TokenRejected',
      /a valid API token/,
    ],
    [
      'read-only token',
      () => {
        useToken(sandbox.hetzner.readOnlyToken);
        return rotation;
      },
      'TokenRejected',
      /Read & Write/,
    ],
  ])(
    'a lasting %s is reported on a new Service and leaves the old one serving, and both converge after it',
    async (_what, begin, reason, cause) => {
      const end = begin();
      await k.addWorkers('worker-2');
      await k.request('late');
      expect(k.conditionOf(await k.notReady('late', cause)).reason).toBe(reason);
      await expectStillServing();

      end();
      for (const name of ['late', 'steady']) await k.converged(name, ['worker-1', 'worker-2']);
      await expectStillServing();
      await Promise.all(['late', 'steady'].map(k.deleteService));
      await k.expectNothingLeft();
    },
  );

  test('a deletion keeps its finalizer through an outage, and an echoed token is shown nowhere', async () => {
    const { hetzner, cluster } = sandbox;
    const end = hetzner.fault({ status: 502, message: `upstream refused Bearer ${tokens.at(-1)}`, times: ALWAYS });
    await k.request('late');
    await k.requestDeletion('steady');
    await k.notReady('late', /Bearer \[redacted\]/);
    await eventually(async () => expect(await warningsOn('steady')).toContain('Bearer [redacted]'));
    expect(hetzner.balancers().map(({ id }) => id)).toEqual([steady.id]);

    const shown = (await cluster.kubectl(['get', 'services,events', '-A', '-o', 'json'])).stdout;
    for (const token of tokens) expect(shown + (await warden.metrics())).not.toContain(token);
    end();
    await k.deleteService('late');
    await k.expectNothingLeft();
  });

  test.each(['load_balancers', 'servers'])('a list of %s that fails on page 2 causes no write', async (list) => {
    const { hetzner } = sandbox;
    const terraform = hetzner.addBalancer({ name: 'late' });
    // Lists come newest first, so these servers and balancers push the ones that matter onto the second page.
    for (let n = 0; n < 50; n++) {
      hetzner.addServer({ name: `other-${n}` });
      hetzner.addBalancer({ name: `other-${n}` });
    }
    const others = hetzner.balancers().filter(({ name }) => name !== 'steady');
    // A new process has no earlier list to fall back on.
    await warden.stop();
    const match = ({ path, query }) => path === `/${list}` && query.page === '2';
    const end = hetzner.fault({ match, status: 500, times: ALWAYS });
    warden = await startReplica();
    await k.request('late');
    await k.notReady('late', new RegExp(`GET /${list}`));
    await eventually(async () => expect(await warningsOn('steady')).toContain(`GET /${list}`));
    await expectStillServing();
    expect(hetzner.writes()).toEqual([]);

    end();
    expect((await k.converged('late', ['worker-1'])).id).toBe(terraform.id);
    await Promise.all(['late', 'steady'].map(k.deleteService));
    await k.expectNothingLeft(others);
  });

  test('a replica that starts while Hetzner hangs is ready, and admits', async () => {
    await warden.stop();
    const end = sandbox.hetzner.fault({ hang: true, times: ALWAYS });
    warden = await startReplica();
    await expectDenials(sandbox.cluster);
    await k.request('late');
    await expectStillServing();
    expect(await metric(warden, 'hetzner_requests_total{api="cloud",method="GET",status="200"}')).toBeUndefined();

    end();
    await k.converged('late', ['worker-1']);
  });
});
