import jsonPatch from 'fast-json-patch';
import { pino } from 'pino';
import { afterAll, beforeEach, expect, test } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { startHetzner } from '../../../dev/simulator/simulator.ts';
import { readHetznerSettings } from '../../../src/cli/config/hetzner.ts';
import { connectHetzner } from '../../../src/cli/connect-hetzner.ts';
import { TokenBucket } from '../../../src/runtime/token-bucket.ts';
import { nodeHandler } from '../../../src/webhook/nodes.ts';

const hetzner = await startHetzner({ dataPlane: false });
beforeEach(() => hetzner.reset());
afterAll(() => hetzner.stop());

function node(name, providerID = undefined, labels = {}) {
  return { metadata: { name, labels }, spec: { podCIDR: '10.244.0.0/24', providerID } };
}

function webhook({ env = {}, tokenBucket = undefined } = {}) {
  const logged = [];
  const log = pino({ level: 'debug' }, { write: (line) => logged.push(JSON.parse(line)) });
  const { cloudCache } = connectHetzner(readHetznerSettings({ ...hetzner.env, ...env }), log);
  const handler = nodeHandler({ cloudCache, tokenBucket, log });
  async function admit(object, oldObject = undefined) {
    const operation = oldObject ? 'UPDATE' : 'CREATE';
    const { allowed, patch = [], warnings = [] } = await handler({ uid: 'review-1', operation, object, oldObject });
    expect(allowed).toBe(true);
    const { spec } = jsonPatch.applyPatch(structuredClone(object), patch, true).newDocument;
    expect(spec.podCIDR).toBe(object.spec.podCIDR);
    return { id: spec.providerID, warning: warnings.join() };
  }
  return { admit, logged };
}

test.each([
  ['is created with no ID', node('worker')],
  ['is created with an empty spec', { ...node('worker'), spec: {} }],
  ['is created with a foreign ID', node('worker', 'k3s://worker')],
  ['is given its first, foreign, ID', node('worker', 'rke2://worker'), node('worker')],
])('writes the ID of a Node that %s', async (_, object, oldObject = undefined) => {
  hetzner.addServer({ name: 'worker', id: 7 });
  const { admit, logged } = webhook();
  expect(await admit(object, oldObject)).toEqual({ id: 'hcloud://7', warning: '' });
  expect(logged.filter(({ providerId }) => providerId)).toMatchObject([
    { uid: 'review-1', node: 'worker', providerId: 'hcloud://7', msg: 'Proposed a provider ID' },
  ]);
});

test.each([
  ['has a Hetzner ID', node('worker', 'hcloud://9')],
  ['has an ID that its owner needs', node('worker', 'byoh://worker/a1b2c3')],
  ['opted out', node('worker', undefined, { 'hcloud-warden/ignore': 'true' })],
  ['has a stored foreign ID', node('worker', 'k3s://worker'), node('worker', 'k3s://worker')],
  ['is updated and still has no ID', node('worker'), node('worker')],
])('asks nothing about a Node that %s', async (_, object, oldObject = undefined) => {
  hetzner.addServer({ name: 'worker' });
  expect(await webhook().admit(object, oldObject)).toEqual({ id: object.spec.providerID, warning: '' });
  expect(hetzner.requests).toEqual([]);
});

test('sees a server that was replaced under its old name', async () => {
  const { admit } = webhook();
  hetzner.addServer({ name: 'worker', id: 7 });
  await admit(node('worker'));
  hetzner.deleteServer('worker');
  hetzner.addServer({ name: 'worker', id: 8 });
  expect((await admit(node('worker'))).id).toBe('hcloud://8');
});

test('warns with the reason when nothing matches, or Hetzner hangs', async () => {
  const { admit } = webhook();
  hetzner.addServer({ name: 'worker' });
  expect(await admit(node('stranger'))).toEqual({ warning: expect.stringContaining('no server') });
  hetzner.fault({ hang: true, times: Infinity });
  expect(await admit(node('worker'))).toEqual({ warning: expect.stringContaining('could not be read') });
});

test('gives 100 Nodes their IDs for one token of the rate limit, and then stops reading', async () => {
  const servers = Array.from({ length: 100 }, (_, at) => hetzner.addServer({ name: `worker-${at}` }));
  const { admit } = webhook({ tokenBucket: new TokenBucket({ burst: 1, refillMs: Infinity }) });
  const answers = await Promise.all(servers.map(({ name }) => admit(node(name))));
  expect(answers.map(({ id }) => id)).toEqual(servers.map(({ id }) => `hcloud://${id}`));
  await eventually(async () => expect((await admit(node('worker-0'))).warning).toContain('too many Nodes'));
  expect(hetzner.requests.length).toBeLessThanOrEqual(6);
});

test("spends the last of the project's budget", async () => {
  hetzner.setRateLimit({ remaining: 3, refillPerSecond: 0 });
  hetzner.addServer({ name: 'worker', id: 7 });
  const { admit } = webhook();
  await admit(node('worker'));
  expect(await admit(node('worker'))).toEqual({ id: 'hcloud://7', warning: '' });
});

test('reads Robot again for a dedicated server, but not for a Cloud one', async () => {
  const env = { ROBOT_ENABLED: 'true', ROBOT_USER: hetzner.robotUser, ROBOT_PASSWORD: hetzner.robotPassword };
  const { admit } = webhook({ env });
  hetzner.addServer({ name: 'worker' });
  await admit(node('worker'));
  await admit(node('worker'));
  expect(hetzner.requests.filter(({ api }) => api === 'robot')).toHaveLength(1);
  hetzner.addRobotServer({ name: 'metal', number: 321 });
  expect((await admit(node('metal'))).id).toBe('hrobot://321');
});
