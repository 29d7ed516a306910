import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { nodeAccidentsFor } from '../../dev/sandbox/node-accidents.ts';
import { nodeFor } from '../../dev/sandbox/objects.ts';
import { type Sandbox, startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';
import { UNINITIALIZED_TAINT } from '../../src/core/api/names.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';

const IGNORE = 'hcloud-warden/ignore';
const REPLACED = 'hcloud-warden/replaced-provider-id';

let sandbox: Sandbox;
let warden: Warden;
let robotEnv: Record<string, string>;
let k: OutcomeDriver;
let accidents: ReturnType<typeof nodeAccidentsFor>;

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
  k = outcomeDriverFor(sandbox);
  accidents = nodeAccidentsFor(sandbox);
  robotEnv = {
    ROBOT_ENABLED: 'true',
    ROBOT_USER: sandbox.hetzner.robotUser,
    ROBOT_PASSWORD: sandbox.hetzner.robotPassword,
  };
  warden = await sandbox.startWarden({ env: robotEnv });
});
afterEach(() => k.clear());
afterAll(() => sandbox?.stop());

const idOf = async (name) => (await k.node(name)).spec.providerID;
const privateServer = (name) => sandbox.hetzner.addServer({ name, ipv4: false, ipv6: false, network: 'k8s' });
const warned = (name, message, reason = 'NodeUnidentified') =>
  eventuallyPasses(async () =>
    expect(await k.events(name)).toContainEqual({
      type: 'Warning',
      reason,
      message: expect.stringMatching(message),
    }),
  );

test('a server that reuses a private address is given neither to the old Node nor to a restored one', async () => {
  await k.addWorkers('worker-1');
  // The label keeps the Node without an ID, as if it had joined before the install.
  await k.addNode(privateServer('gone'), { labels: { [IGNORE]: 'true' } });
  const [{ ip }] = accidents.reusePrivateAddress('gone', 'database').private_net;
  await k.patchNode('gone', { metadata: { labels: { [IGNORE]: null } } });
  await accidents.restoreNode('restored', [privateServer('backups').private_net[0].ip]);

  await warned('gone', new RegExp(`created after the Node.*${ip} is the private address of server "database"`));
  await warned('restored', /created after the Node/);
  await k.request('web');
  await k.converged('web', ['worker-1']);
  expect([await idOf('gone'), await idOf('restored')]).toEqual([undefined, undefined]);
});

test('a server that joins under a second name gets its ID once the first Node is deleted', async () => {
  const [{ id }] = await k.addWorkers('first');
  await k.request('web');
  await k.converged('web', ['first']);
  sandbox.hetzner.clearRequests();

  expect((await accidents.rejoinAs('first', 'second')).spec.providerID).toBeUndefined();
  await warned('second', /also matches Node "first"/);
  await k.deleteNode('first');
  await eventuallyPasses(async () => expect(await idOf('second')).toBe(`hcloud://${id}`));
  expect(sandbox.hetzner.writes()).toEqual([]);
});

test('of Nodes that join at once with the addresses of one server, one gets its ID', async () => {
  const server = privateServer('shared');
  const nodes = await Promise.all(['a', 'b', 'c'].map((name) => k.addNode(server, { name })));
  expect(nodes.flatMap(({ spec }) => spec.providerID ?? [])).toEqual([`hcloud://${server.id}`]);
});

test('two Nodes that have got the same provider ID are both warned', async () => {
  const server = await k.addWorker({ name: 'first', network: 'k8s' });
  await k.addNode(server, { name: 'second', providerID: `hcloud://${server.id}` });
  for (const name of ['first', 'second'])
    await warned(name, /"first", "second" have the same provider ID/, 'ProviderIDShared');
});

test("a dedicated server gets the form of ID that Syself's controller expects", async () => {
  const { server_number } = sandbox.hetzner.addRobotServer({ name: 'bm-metal' });
  const joinId = async () => {
    const { body } = await k.accepted('POST', '/api/v1/nodes?dryRun=All', nodeFor({ name: 'bm-metal' }));
    return body.spec.providerID;
  };
  expect(await joinId()).toBeUndefined();
  onTestFinished(await accidents.addControllerManager('syself'));
  await eventuallyPasses(async () => expect(await joinId()).toBe(`hcloud://bm-${server_number}`));

  await k.addNode({ name: 'bm-metal' }, { labels: { [IGNORE]: 'true' } });
  await k.patchNode('bm-metal', { metadata: { labels: { [IGNORE]: null } } });
  await eventuallyPasses(async () => expect(await idOf('bm-metal')).toBe(`hcloud://bm-${server_number}`));
});

test('a provider ID that its owner needs stays, and its Node is a target', async () => {
  const servers = ['byoh', 'eks', 'identw', 'k0s'].map(privateServer);
  const ids = ['byoh://byoh/a1b2c3', 'eks-hybrid:///eu-central-1/prod/eks', `hetzner://${servers[2].id}`];
  await k.addNode(servers[0], { providerID: ids[0] });
  await k.addNode(servers[1], { providerID: ids[1] });
  await k.addNode({ name: 'only-its-id-matches' }, { providerID: ids[2] });
  await k.request('web');
  await k.converged('web', ['byoh', 'eks', 'identw']);
  expect(await Promise.all(['byoh', 'eks', 'only-its-id-matches'].map(idOf))).toEqual(ids);

  const { body, warnings } = await k.accepted('POST', '/api/v1/nodes', nodeFor(servers[3]));
  expect([body.spec.providerID, warnings]).toEqual([undefined, [expect.stringContaining('provider ID is left to')]]);
  await warned('k0s', /is left to .*, which needs its own on other Nodes/, 'ProviderIDNotSet');
  await k.converged('web', ['byoh', 'eks', 'identw', 'k0s']);
  const patched = await k.patchNode('k0s', { spec: { providerID: 'remote-machine://10.0.0.9:22' } });
  expect(patched.body.spec.providerID).toBe('remote-machine://10.0.0.9:22');
  expect(patched.body.metadata.annotations).toBeUndefined();
});

test('a replaced provider ID is recorded on the Node, beside its other annotations', async () => {
  const [k3s, rke2, plain] = ['k3s', 'rke2', 'plain'].map(privateServer);
  expect(await k.addNode(k3s, { providerID: 'k3s://k3s', annotations: { team: 'shop' } })).toMatchObject({
    metadata: { annotations: { team: 'shop', [REPLACED]: 'k3s://k3s' } },
    spec: { providerID: `hcloud://${k3s.id}` },
  });
  await k.addNode(rke2, { labels: { [IGNORE]: 'true' } });
  const patch = { metadata: { labels: { [IGNORE]: null } }, spec: { providerID: 'rke2://rke2' } };
  expect((await k.patchNode('rke2', patch)).body).toMatchObject({
    metadata: { annotations: { [REPLACED]: 'rke2://rke2' } },
    spec: { providerID: `hcloud://${rke2.id}` },
  });
  expect((await k.addNode(plain)).metadata.annotations).toBeUndefined();
});

test('the log says that a provider ID was set only when it was stored', async () => {
  const [restarted, dry, late, last] = ['log-restarted', 'log-dry', 'log-late', 'log-last'].map(privateServer);
  const register = async (server, query = '') =>
    (await sandbox.cluster.api('POST', `/api/v1/nodes${query}`, nodeFor(server))).status;
  expect([await register(restarted), await register(restarted)]).toEqual([201, 409]);
  expect(await register(dry, '?dryRun=All')).toBe(201);
  await k.addNode(late, { labels: { [IGNORE]: 'true' } });
  expect(await register(late)).toBe(409);
  await k.patchNode('log-late', { spec: { providerID: `hcloud://${late.id}` } });
  await k.addNode(last, { labels: { [IGNORE]: 'true' } });
  await k.patchNode('log-last', { metadata: { labels: { [IGNORE]: null } }, spec: { providerID: 'k3s://log-last' } });

  const logged = () => [...warden.logs().matchAll(/"node":"(log-\w+)".*"Set a provider ID"/g)].map(([, name]) => name);
  await eventuallyPasses(async () => expect(logged()).toEqual(['log-restarted', 'log-last']));
});

test("a Robot Node whose name is not its server's is stuck where HCCM is, or is awaited", async () => {
  const taints = [{ key: UNINITIALIZED_TAINT, effect: 'NoSchedule' }];
  const join = (name, serverName, options = {}) => {
    const { server_number } = sandbox.hetzner.addRobotServer({ name: serverName });
    return k.addNode({ name }, { providerID: `hrobot://${server_number}`, ...options });
  };
  const misnamed = async () => {
    const { code, stdout } = await sandbox.cli(['doctor', '--format', 'json'], { env: robotEnv });
    const problems = JSON.parse(stdout).problems.filter(({ remedy }) => remedy.includes('in Robot'));
    return [code, ...problems.map((one) => `${one.severity} ${one.code} ${one.objects}`)];
  };
  await join('metal-0', 'metal-0');
  await join('metal-1', 'rack-7', { taints });
  await join('metal-2', 'rack-8');
  await warned('metal-1', /Robot server "rack-7".* Name the server "metal-1" in Robot/, 'RobotNameDiffers');
  expect(await misnamed()).toEqual([1, 'error node-stuck Node/metal-1']);
  expect(await k.events('metal-2')).toEqual([]);

  onTestFinished(await accidents.addControllerManager('hetzner'));
  expect(await misnamed()).toEqual([1, 'error node-stuck Node/metal-1', 'error node-stuck Node/metal-2']);
  await k.patchNode('metal-2', { metadata: { labels: { changed: 'true' } } });
  await warned('metal-2', /deletes it when it is not ready/, 'RobotNameDiffers');
  expect(await k.events('metal-0')).toEqual([]);
});

test('a Robot Node with no vSwitch is offered public targets, which reach it', async () => {
  const { server_number, server_ip } = sandbox.hetzner.addRobotServer({ name: 'no-vswitch' });
  await k.addNode({ name: 'no-vswitch' }, { providerID: `hrobot://${server_number}`, addresses: [server_ip] });
  expect((await k.request('metal')).warnings.join()).toContain('or write use-private-ip: "false"');
  await k.notReady('metal', /vSwitch, or write use-private-ip: "false"/);
  await k.annotate('metal', { 'use-private-ip': 'false' });
  await k.converged('metal', [server_ip]);
});
