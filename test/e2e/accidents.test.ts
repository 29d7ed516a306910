import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { ADOPTIONS, ownershipAccidentsFor, RECORDS, startOtherProject } from '../../dev/sandbox/ownership-accidents.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox, type Warden, type WardenOptions } from '../../dev/sandbox/sandbox.ts';
import { FINALIZER, LOAD_BALANCER_CLASS } from '../../src/core/api/names.ts';

/** What operators do to Services, balancers and records. The variations are in test/unit/core/ownership/accidents.test.ts. */

const RETAIN = { 'hcloud-warden/retain': 'true' };
const SHARED = { 'hcloud-warden/share-with': 'mail' };
const WARDEN_CLASS = { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } };

let sandbox: Sandbox;
let hetzner: Sandbox['hetzner'];
let k: Driver;
let accident: ReturnType<typeof ownershipAccidentsFor>;
let projects: Awaited<ReturnType<typeof startOtherProject>>;
let warden: Warden;

async function serve(options: WardenOptions = {}) {
  await warden?.stop();
  const args = ['--cluster-name', 'prod', '--resync-period', '1s'];
  warden = await sandbox.startWarden({ args, env: projects.env, ...options });
}

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { limit: 100_000 } } });
  ({ hetzner } = sandbox);
  k = driverFor(sandbox);
  accident = ownershipAccidentsFor(sandbox);
  projects = await startOtherProject(sandbox);
  await k.addNamespace('mail');
  await serve();
});
beforeEach(() => k.addWorker({ name: 'worker-1', network: 'k8s' }));
afterEach(() => k.clear());
afterAll(async () => {
  await sandbox?.stop();
  await projects?.stop();
});

async function addReady(name, annotations = {}, options = {}) {
  await k.addService(name, { name, location: 'fsn1', ...annotations }, options);
  return k.ready(`${options.namespace ?? 'default'}/${name}`);
}

const addGuest = () => addReady('smtp', { name: 'web' }, { namespace: 'mail', ports: [25] });
const CONSENT = { 'hcloud-warden/adopt': 'default' };
const addTerraformBalancer = () =>
  hetzner.addBalancer({ name: 'edge', labels: CONSENT, services: [{ listen_port: 6443, destination_port: 6443 }] });
const addressOf = (service) => service.status.loadBalancer.ingress[0].ip;
const startDeleting = (name) => k.accepted('DELETE', `/api/v1/namespaces/default/services/${name}`);
const warning = (name, reason) =>
  eventually(async () =>
    (await k.events(name)).findLast((event) => event.reason === reason && event.type === 'Warning'),
  );
const hasOrphans = (count) =>
  eventually(async () => expect(await warden.metrics()).toContain(`hcloud_warden_orphaned_balancers ${count}\n`));

test('a balancer whose labels are wiped is known by its ID, and gets them back', async () => {
  const service = await addReady('web', SHARED);
  await addGuest();
  const before = hetzner.balancer('web');
  accident.wipeLabels('web');
  await eventually(() => expect(hetzner.balancer('web')).toEqual(before));
  expect((await k.ready('web')).status.loadBalancer).toEqual(service.status.loadBalancer);

  await k.deleteService('mail/smtp');
  await warden.stop();
  accident.wipeLabels('web');
  await startDeleting('web');
  await serve();
  await k.gone('web');
  expect(hetzner.balancers()).toEqual([]);
});

test('a balancer that is deleted in the console is replaced, with a Warning that has both addresses', async () => {
  const old = addressOf(await addReady('web', SHARED));
  await addGuest();
  accident.deleteInConsole('web');
  for (const name of ['web', 'smtp']) {
    const { message } = await warning(name, 'LoadBalancerReplaced');
    expect(message).toMatch(new RegExp(`was ${old} .* is now ${hetzner.balancer('web').public_net.ipv4.ip} `));
  }
  await eventually(() => expect(k.portsOf('web')).toEqual([25, 80]));
});

test('an adopted balancer that is deleted in the console is waited for', async () => {
  addTerraformBalancer();
  await addReady('edge');
  accident.deleteInConsole('edge');
  expect(k.conditionOf(await k.notReady('edge', /waits for its owner/)).reason).toBe('BalancerMissing');
  expect(hetzner.balancers()).toEqual([]);
  const again = addTerraformBalancer();
  expect(addressOf(await k.ready('edge'))).toBe(again.public_net.ipv4.ip);
  await warning('edge', 'LoadBalancerReplaced');
  await k.deleteService('edge');
  expect(hetzner.balancers()).toEqual([again]);
});

test('deleted ConfigMaps are restored from memory', async () => {
  const found = addTerraformBalancer();
  await addReady('edge');
  for (const path of [ADOPTIONS, RECORDS]) {
    const record = (await k.accepted('GET', path)).body.data[found.id];
    await accident.deleteConfigMap(path);
    await eventually(async () => expect((await k.accepted('GET', path)).body.data[found.id]).toBe(record));
  }
  await k.deleteService('edge');
  expect(hetzner.balancer('edge')).toEqual(found);
});

test('while the records cannot be written, balancers are run and deleted but not created, and Services say so', async () => {
  for (const name of ['web', 'shop']) await addReady(name);
  await warden.stop();
  onTestFinished(() => accident.deleteConfigMap(RECORDS));
  await k.accepted('PUT', RECORDS, { metadata: { name: 'hcloud-warden-balancers' }, immutable: true });
  await serve();
  await k.annotate('web', { 'algorithm-type': 'least_connections' });
  await eventually(() => expect(hetzner.balancer('web').algorithm.type).toBe('least_connections'));
  await k.ready('web', /cannot be written.*immutable/);
  await k.addService('new', { name: 'new', location: 'fsn1' });
  expect(k.conditionOf(await k.notReady('new', /cannot be written.*immutable/)).reason).toBe('NotCreated');
  await k.deleteService('shop');
  expect(hetzner.balancers().map(({ name }) => name)).toEqual(['web']);

  await accident.deleteConfigMap(RECORDS);
  const { id } = hetzner.balancer('web');
  await eventually(async () => expect((await k.accepted('GET', RECORDS)).body.data).toHaveProperty(`${id}`));
  for (const name of ['web', 'new']) await k.ready(name, /1 target\.$/);
});

test('with no memory of an adoption either, a Warning says what is left and how to remove it', async () => {
  const { id } = addTerraformBalancer();
  await addReady('edge');
  await warden.stop();
  await accident.deleteConfigMap(ADOPTIONS);
  await serve();
  await warning('edge', 'AdoptionRecordLost');
  await k.ready('edge');
  await k.deleteService('edge');
  expect([k.portsOf('edge'), k.targetsOf('edge')]).toEqual([[6443], ['worker-1:private']]);
  await eventuallyPasses(async () => {
    const [left, deleted] = (await k.events('edge')).slice(-2);
    expect(left.message).toContain(`the targets worker-1 (hcloud load-balancer remove-target ${id} --server NAME)`);
    expect(deleted.message).toContain('some changes could not be undone');
  });
});

test.each(['retain', 'protect'])(
  'kubectl replace --force gives a shared balancer with %s back to its owner',
  async (key) => {
    const address = addressOf(await addReady('web', { ...SHARED, [`hcloud-warden/${key}`]: 'true' }));
    await addGuest();
    await accident.replaceForce('web');
    const { metadata } = await k.ready('web');
    expect([addressOf(await k.service('web')), addressOf(await k.ready('mail/smtp'))]).toEqual([address, address]);
    expect(hetzner.balancer('web').labels['hcloud-warden/service-uid']).toBe(metadata.uid);
    expect([k.portsOf('web'), hetzner.balancer('web').protection.delete]).toEqual([[25, 80], key === 'protect']);

    await k.deleteService('web');
    const annotations = { 'load-balancer.hetzner.cloud/type': 'lb21' };
    expect((await k.tryPatch('mail/smtp', { metadata: { annotations } })).body.message).toContain(
      'belongs to the Service that owns it',
    );
  },
);

test.each([
  ['the ignore label comes off', (keys, isOn) => Promise.all(keys.map((key) => accident.setIgnored(key, isOn)))],
  [
    'hcloud-warden is installed again after a release',
    async (_keys, isOn) => {
      if (!isOn) return serve();
      await warden.stop();
      await sandbox.uninstall();
      outputOf(await sandbox.cli(['release', '--yes']));
    },
  ],
])('retained and adopted balancers are taken again as they were when %s', async (_, setReleased) => {
  const found = addTerraformBalancer();
  await addReady('web', RETAIN, WARDEN_CLASS);
  await addReady('edge');
  const before = hetzner.balancers();
  await setReleased(['web', 'edge'], true);
  const creator = { 'hcloud-warden/created-by': 'prod', 'hcloud-warden/created-for': expect.any(String) };
  await eventually(() => expect(hetzner.balancers().map(({ labels }) => labels)).toEqual([CONSENT, creator]));
  for (const name of ['web', 'edge']) await eventually(async () => !(await k.service(name)).metadata.finalizers);
  await setReleased(['web', 'edge'], false);
  for (const name of ['web', 'edge']) await k.ready(name);
  expect(hetzner.balancers()).toEqual(before);
  await k.deleteService('edge');
  expect(hetzner.balancer('edge')).toEqual(found);
});

test('release keeps the way back to a balancer that only its adoption record links to its Service', async () => {
  const found = addTerraformBalancer();
  await addReady('edge');
  const before = hetzner.balancer('edge');
  await warden.stop();
  await sandbox.uninstall();
  await k.accepted('PATCH', RECORDS, { data: { [found.id]: null } });
  hetzner.edit('edge', (stored) => Object.assign(stored, { labels: CONSENT }));
  outputOf(await sandbox.cli(['release', '--yes']));
  await serve();
  await k.ready('edge');
  expect(hetzner.balancer('edge')).toEqual(before);
  await k.deleteService('edge');
  expect(hetzner.balancer('edge')).toEqual(found);
});

test('Services that are restored with new UIDs, the guest first, keep their addresses', async () => {
  const managed = { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'a.example' };
  const address = addressOf(await addReady('web', { ...SHARED, ...managed }, { ports: [443] }));
  await addGuest();
  await warden.stop();
  const [guest, holder] = [await accident.forceDelete('mail/smtp'), await accident.forceDelete('web')];
  await serve();
  // Admission waits only so long for Hetzner, so the warning is sure only once the replica has read the balancers.
  await hasOrphans(1);
  expect(await accident.restoreService(guest)).toMatchObject({
    status: 201,
    warnings: expect.arrayContaining([expect.stringMatching(/has no Service that owns it/)]),
  });
  expect(k.conditionOf(await k.notReady('mail/smtp')).reason).toBe('WaitingForHolder');
  expect((await accident.restoreService(holder)).status).toBe(201);
  for (const key of ['web', 'mail/smtp']) expect(addressOf(await k.ready(key))).toBe(address);
  expect([k.portsOf('web'), hetzner.certificates().length]).toEqual([[25, 443], 1]);
  await k.deleteService('web');
  expect(hetzner.certificates()).toEqual([]);
});

test("under another project's token nothing is written, and a deletion and a creation finish afterwards", async () => {
  onTestFinished(() => projects.useToken(hetzner));
  projects.other.addNetwork({ name: 'k8s' });
  await addReady('old');
  projects.useToken(projects.other);
  await startDeleting('old');
  await k.addService('new', { name: 'new', location: 'fsn1' });
  for (const name of ['old', 'new']) await k.notReady(name, /token is the right project's/);
  expect((await k.service('old')).metadata.finalizers).toEqual([FINALIZER]);
  projects.useToken(hetzner);
  await k.gone('old');
  await k.ready('new');
  expect([hetzner.balancers().map(({ name }) => name), projects.other.writes()]).toEqual([['new'], []]);
});

test('a Service that goes without its finalizer leaves an orphan, which the log, the metric and doctor report', async () => {
  await addReady('web');
  const { id } = hetzner.balancer('web');
  // The cleanup cannot get through, which is when people remove a finalizer.
  hetzner.fault({ method: 'DELETE', status: 503, times: Number.POSITIVE_INFINITY });
  await accident.forceDelete('web');
  await hasOrphans(1);
  expect(warden.logs()).toMatch(new RegExp(`"level":"warn".*"balancer":${id}.*is an orphan`));
  accident.wipeLabels('web');
  const { stdout } = await sandbox.cli(['doctor', '--format', 'json', '--cluster-name', 'prod']);
  expect(JSON.parse(stdout).unclaimedBalancers).toEqual([
    { id, name: 'web', labelledBy: 'this-cluster', isOrphan: true },
  ]);
  accident.deleteInConsole('web');
  await hasOrphans(0);
});

test('a create that Hetzner carries out after its Service went without its finalizer is reported as an orphan', async () => {
  await serve({ timings: { controller: { unansweredMs: 60_000 } } });
  hetzner.fault({ method: 'POST', path: /^\/load_balancers$/, delayMs: 4000, cutFirst: true });
  // Hetzner refuses the retries, so that only the first request can make the balancer.
  hetzner.fault({ method: 'POST', status: 503, times: Number.POSITIVE_INFINITY });
  await k.addService('late', { name: 'late', location: 'fsn1' });
  await eventually(() => hetzner.writes()[0]);
  await accident.forceDelete('late');
  await hasOrphans(1);
  expect(hetzner.balancers().map(({ name }) => name)).toEqual(['late']);
});

test('the record of a create that reaches the leader only after its Service was released is removed', async () => {
  await serve({ timings: { controller: { unansweredMs: 1000 } } });
  await k.addService('left', { name: 'left', location: 'fsn1' }, { labels: { 'hcloud-warden/ignore': 'true' } });
  await addReady('web');
  const before = await k.service('left');
  const key = `create.${before.metadata.uid}`;
  await k.accepted('PATCH', RECORDS, { data: { [key]: JSON.stringify({ version: 1, unanswered: 1, name: 'left' }) } });
  await eventually(async () => !(key in (await k.accepted('GET', RECORDS)).body.data));
  expect([await k.service('left'), await k.events('left')]).toEqual([before, []]);
});

test.each([
  ['the leader stays', async () => {}],
  ['the leader stops', () => serve({ timings: 'production' })],
])(
  'a create that takes 18 s is undone for a Service that is deleted meanwhile, when %s',
  async (_, meanwhile) => {
    await serve({ timings: 'production' });
    accident.delayCreate(18_000);
    await k.addService('slow', { name: 'slow', location: 'fsn1' });
    const create = await eventually(() => hetzner.writes()[0]);
    await startDeleting('slow');
    await meanwhile();
    await k.gone('slow');
    expect([create.status, hetzner.balancers()]).toEqual([201, []]);
  },
  180_000,
);
