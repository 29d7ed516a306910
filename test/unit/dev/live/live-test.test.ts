import { afterEach, beforeEach, expect, test } from 'vitest';
import { LABELS, NAME } from '../../../../dev/live/project.ts';
import { eventually } from '../../../../dev/sandbox/eventually.ts';
import { run, startDaemon } from '../../../../dev/sandbox/processes.ts';
import { type Hetzner, startHetzner } from '../../../../dev/simulator/simulator.ts';
import { startFront } from './front.ts';

const MAIN = ['--import', 'tsx', 'dev/live/main.ts', '--watch=1'];

let hetzner: Hetzner;
let front: Awaited<ReturnType<typeof startFront>>;

beforeEach(async () => {
  hetzner = await startHetzner({ actionMs: 0, healthCheckScale: 1 });
  front = await startFront(hetzner);
});

afterEach(async () => {
  // The health checks past their limits break the OpenAPI document on purpose.
  const violations = hetzner.violations.splice(0).filter((violation) => !violation.includes('health_check'));
  await Promise.all([front.stop(), hetzner.stop()]);
  expect(violations).toEqual([]);
});

const environment = (env = {}) => ({ HCLOUD_LIVE_TOKEN: hetzner.token, ...env, HCLOUD_ENDPOINT: front.endpoint });
const live = (args = ['--yes'], { env = {}, input = '' } = {}) =>
  run(process.execPath, [...MAIN, ...args], { env: environment(env), input });
const held = () => [hetzner.balancers(), hetzner.servers(), hetzner.certificates(), front.networks()].flat();
const writes = () => front.routes.filter((route) => !route.startsWith('GET'));

test('every check passes once confirmed, and the project is left empty', async () => {
  // An action runs until it is polled, so the second write of the locking check always meets one.
  hetzner.actionMs = Number.POSITIVE_INFINITY;
  const labels = new Set();
  front.before = (route) => {
    for (const resource of held()) labels.add(JSON.stringify(resource.labels));
    if (route === 'GET /actions') hetzner.finishActions();
  };
  const { code, stdout, stderr } = await live([], { input: 'yes\n' });
  expect(stdout).toContain('\n20 pass\n');
  expect(stdout).toContain('the second write was refused with locked');
  expect(stdout).not.toContain(hetzner.token);
  expect({ code, stderr, held: held() }).toEqual({ code: 0, stderr: '', held: [] });
  expect([...labels]).toEqual([JSON.stringify(LABELS)]);
});

test('a refused combined create fails the run, while the other checks and the clean-up go on', async () => {
  hetzner.refuseCombinedCreate = true;
  const { code, stdout } = await live();
  expect(stdout).toMatch(/fail: combined create\n.*\n.*cannot be set at creation/);
  expect(stdout).toContain('\n1 fail, 18 pass, 1 skip\n');
  expect({ code, held: held() }).toEqual({ code: 1, held: [] });
});

test('a listener that reads back differently fails the run', async () => {
  front.before = () => {
    for (const { id } of hetzner.balancers()) {
      hetzner.edit(id, ({ services }) => services.map(({ health_check }) => health_check.http?.status_codes.sort()));
    }
  };
  const { code, stdout } = await live();
  expect(stdout).toMatch(/fail: listeners read back\n.*\n.*sent .*\["401","2\?\?"\].* but read .*\["2\?\?","401"\]/);
  expect(code).toBe(1);
});

test('a difference that the product can tolerate is reported, and the run passes', async () => {
  const body = JSON.stringify({ action: { id: 1, status: 'success' } });
  hetzner.fault({ match: (request) => request.body?.health_check?.protocol === 'https', body });
  hetzner.fault({ method: 'POST', path: /^\/certificates$/, status: 422 });
  const { code, stdout } = await live();
  expect(stdout).toContain('fail (harmless): https as a health-check protocol');
  expect(stdout).toContain('skip: redirect and port 80');
  expect(code).toBe(0);
});

test('it tells the other way in which Hetzner may treat traffic, and the run passes', async () => {
  Object.assign(hetzner, {
    proxyHeaderOnChecks: 'destination-port',
    beforeFirstVerdict: 'traffic',
    removalCutsConnections: true,
  });
  const { code, stdout } = await live();
  expect(stdout).toMatch(
    /\(harmless\): PROXY header.*\n.*\n.*destination port it had the header.*another port it had no header/,
  );
  expect(stdout).toMatch(/\(harmless\): traffic before.*\n.*\n.*got traffic, and the API called it unknown/);
  expect(stdout).toMatch(/\(harmless\): open connection.*\n.*\n.*it was cut/);
  expect({ code, held: held() }).toEqual({ code: 0, held: [] });
});

test('Ctrl-C, even twice and during a creation, cleans up', async () => {
  const daemon = startDaemon(process.execPath, [...MAIN, '--yes'], { env: environment() });
  front.before = async (route) => {
    if (route !== 'POST /load_balancers') return;
    daemon.signal('SIGINT');
    await eventually(() => daemon.logs().includes('Interrupted'));
    daemon.signal('SIGINT');
  };
  expect(await daemon.exited).toEqual({ code: 130, signal: null });
  expect(writes().slice(3)).toEqual([
    'POST /load_balancers',
    'DELETE /load_balancers',
    'DELETE /servers',
    'DELETE /certificates',
    'DELETE /networks',
  ]);
  expect(held()).toEqual([]);
});

test('leftovers are swept, and so is a creation whose reply was lost, but nothing unlabelled', async () => {
  hetzner.addServer({ name: NAME, labels: LABELS });
  hetzner.addBalancer({ name: NAME, labels: LABELS, protected: true });
  const kept = [hetzner.addCertificate({ name: 'theirs' }).id, hetzner.addNetwork({ name: 'theirs' }).id];
  hetzner.fault({ method: 'POST', path: /^\/certificates$/, loseReply: true });
  const { code, stdout, stderr } = await live();
  expect(stdout).toContain(`First it deletes load balancer "${NAME}"`);
  expect(stderr).toContain('POST /certificates: the connection failed');
  expect({ code, held: held().map(({ id }) => id) }).toEqual({ code: 1, held: kept });
});

test('what cannot be removed is named, and the rest is removed', async () => {
  hetzner.fault({ method: 'DELETE', path: /^\/certificates/, status: 422, times: Number.POSITIVE_INFINITY });
  const { code, stderr } = await live();
  expect(held()).toHaveLength(1);
  expect(stderr).toContain(`certificate "${NAME}" (ID ${held()[0].id}): Hetzner DELETE`);
  expect(code).toBe(1);
});

test('without its own token it says what it is and sends nothing', async () => {
  const { code, stderr } = await live(['--yes'], {
    env: { HCLOUD_LIVE_TOKEN: undefined, HCLOUD_TOKEN: hetzner.token },
  });
  expect(stderr).toMatch(/which cost\smoney.*Set HCLOUD_LIVE_TOKEN/s);
  expect({ code, routes: front.routes }).toEqual({ code: 2, routes: [] });
});

test('a refused token is blamed on the right variable', async () => {
  const { code, stderr } = await live(['--yes'], { env: { HCLOUD_LIVE_TOKEN: 'wrong' } });
  expect(stderr).toContain('Hetzner refused the token (unauthorized). Set HCLOUD_LIVE_TOKEN');
  expect(code).toBe(2);
});

test.each(['addServer', 'addBalancer'])('a project in use (%s) is refused', async (add) => {
  hetzner[add]({ name: 'production' });
  const { code, stderr } = await live();
  expect(stderr).toMatch(/not a throwaway project: it holds .* "production"/);
  expect({ code, writes: writes() }).toEqual({ code: 2, writes: [] });
});

test.each(['no\n', ''])('it states the cost, and the answer %j changes nothing', async (input) => {
  hetzner.addServer({ name: NAME, labels: LABELS });
  const { code, stdout } = await live([], { input });
  expect(stdout).toContain('1 cx23 server with no public address: 0.0100 an hour each');
  expect(stdout).toContain('2 lb11 load balancers, one after the other: 0.0097 an hour each');
  expect({ code, writes: writes() }).toEqual({ code: 2, writes: [] });
});
