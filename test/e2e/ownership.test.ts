import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { declareHccm, undeclareHccm } from '../../dev/sandbox/hccm.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { type Sandbox, startSandbox, WARDEN_USER, type Warden } from '../../dev/sandbox/sandbox.ts';
import {
  CLOUD_PROVIDER_FINALIZER,
  FINALIZER,
  IGNORE_LABEL,
  HETZNER_PREFIX as KEY,
  LOAD_BALANCER_CLASS,
} from '../../src/core/api/names.ts';

/**
 * One test for each row of the table in docs/reference/ownership.md, and the cases that need a real API server or the simulator.
 * The other cases are tested on plain data, in test/unit/core/ownership/ and test/unit/core/plan/.
 */

const HCCM = 'hetznercloud/hcloud-cloud-controller-manager';
const HCCM_LABEL = 'hcloud-ccm/service-uid';
const releasedFrom = ({ uid }) => ({
  [HCCM_LABEL]: uid,
  'hcloud-warden/created-by': 'prod',
  'hcloud-warden/created-for': uid,
});
const WARDEN_CLASS = { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } };
const RETAIN = { 'hcloud-warden/retain': 'true' };
const WORKERS = ['worker-1:private', 'worker-2:private'];
const API_LISTENER = { listen_port: 6443, destination_port: 6443 };
const HTTP_LISTENER = { listen_port: 80, destination_port: 8080 };

let sandbox: Sandbox;
let hetzner: Sandbox['hetzner'];
let warden: Warden;
let k: Driver;

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { limit: 100_000 } } });
  hetzner = sandbox.hetzner;
  k = driverFor(sandbox);
  await k.addNamespace('shop');
});
beforeEach(async () => {
  for (const name of ['worker-1', 'worker-2']) await k.addWorker({ name, network: 'k8s' });
});
afterEach(async () => {
  // Nothing runs here that would remove another controller's finalizer.
  for (const { metadata } of (await k.accepted('GET', '/api/v1/namespaces/default/services')).body.items) {
    if (metadata.finalizers?.includes(CLOUD_PROVIDER_FINALIZER)) {
      await k.patchService(metadata.name, { metadata: { finalizers: null } });
    }
  }
  await k.clear();
});
afterAll(() => sandbox?.stop());

async function serve(...args) {
  await warden?.stop();
  warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod', '--resync-period', '300ms', ...args] });
}

const named = (name, more = {}) => ({ name, location: 'fsn1', ...more });
const labelsOf = (name) => hetzner.balancer(name).labels;
/** Admission answers from memory, so it may take a moment to know of a change at Hetzner or in the cluster. */
const dryRun = (service) =>
  sandbox.cluster.api('POST', `/api/v1/namespaces/${service.metadata.namespace}/services?dryRun=All`, service);

async function addReady(name, annotations = {}, options = {}) {
  await k.addService(name, named(name, annotations), options);
  return k.ready(`${options.namespace ?? 'default'}/${name}`);
}

const waitForCleanup = (key) =>
  eventually(async () => {
    const service = await k.service(key);
    expect([service.metadata.finalizers, k.conditionOf(service)]).toEqual([undefined, undefined]);
    return service;
  });

const ENDINGS = {
  'is deleted': (key) => k.deleteService(key),
  async 'becomes a ClusterIP'(key) {
    await k.patchService(key, { spec: { type: 'ClusterIP' } });
    expect((await waitForCleanup(key)).status.loadBalancer).toEqual({});
  },
};

/**
 * Creates and deletes another Service. By the time that is done, the controller would have acted on any earlier one.
 */
async function expectNoOtherWrites() {
  await addReady('witness', {}, WARDEN_CLASS);
  const { id } = hetzner.balancer('witness');
  await k.deleteService('witness');
  const writes = hetzner.writes().map(({ method, path }) => `${method} ${path}`);
  expect(writes).toEqual(['POST /load_balancers', `DELETE /load_balancers/${id}`]);
}

async function expectUntouched(name) {
  await expectNoOtherWrites();
  const writes = sandbox.cluster.writesBy(WARDEN_USER).filter(({ resource }) => resource.startsWith('services'));
  expect(writes.map((write) => write.name)).not.toContain(name);
}

/**
 * Admission warns of hcloud-warden's keys on a Service that it does not manage, which shows when a watch has caught up.
 */
const waitForClasslessManaged = (expected) =>
  eventuallyPasses(async () => {
    const { status, warnings } = await dryRun(loadBalancerService('probe', named('probe', RETAIN)));
    expect([status, !warnings.join().includes('another controller runs this balancer')]).toEqual([201, expected]);
  });

async function addHccm(options?) {
  await declareHccm(sandbox, options);
  onTestFinished(() => undeclareHccm(sandbox).then(() => waitForClasslessManaged(true)));
  await waitForClasslessManaged(false);
}

/** Creates a Service that neither admission nor the reconciler sees until `work` has prepared it. */
async function addUnseen(name, annotations, work = async (_service) => {}) {
  const ignore = (value) =>
    k.accepted('PATCH', '/api/v1/namespaces/default', { metadata: { labels: { [IGNORE_LABEL]: value } } });
  await ignore('true');
  await eventuallyPasses(async () => {
    const { status, warnings } = await dryRun(loadBalancerService('probe', { id: '1' }));
    expect([status, warnings]).toEqual([201, []]);
  });
  // Creating and deleting a Service in another namespace gives the reconciler's watch the time to catch up too.
  await addReady('barrier', {}, { ...WARDEN_CLASS, namespace: 'shop' });
  await k.deleteService('shop/barrier');
  await work((await k.addService(name, annotations)).body);
  hetzner.clearRequests();
  await ignore(null);
}

/** What HCCM leaves for a Service with no annotations. */
async function runByHccm({ metadata: { name, uid }, spec }) {
  const { public_net } = hetzner.addBalancer({
    name: `a${uid.replaceAll('-', '')}`.slice(0, 32),
    location: 'hel1',
    network: 'k8s',
    algorithm: 'least_connections',
    labels: { [HCCM_LABEL]: uid },
    services: [{ listen_port: 80, destination_port: spec.ports[0].nodePort, proxyprotocol: true }],
    targets: ['worker-1', 'worker-2'],
  });
  const ingress = [{ ip: public_net.ipv4.ip, ipMode: 'Proxy' }];
  await k.patchService(name, { metadata: { finalizers: [CLOUD_PROVIDER_FINALIZER] } });
  await k.accepted('PATCH', `/api/v1/namespaces/default/services/${name}/status`, {
    status: { loadBalancer: { ingress } },
  });
}

function addTerraformBalancer(seed = {}) {
  hetzner.addServer({ name: 'control-1', labels: { role: 'control' } });
  return hetzner.addBalancer({
    name: 'edge',
    labels: { made: 'terraform', 'hcloud-warden/adopt': 'default' },
    algorithm: 'least_connections',
    services: [API_LISTENER],
    targets: ['control-1'],
    ...seed,
  });
}

const INTRUDER = loadBalancerService('intruder', named('edge'), { namespace: 'shop' });

/** Reasons why `INTRUDER` may not have the balancer "edge". */
const CONFLICTS = [
  {
    title: `another Service holds it (${HCCM}#138)`,
    arrange: () => addReady('edge'),
    message: /belongs to the Service default\/edge/,
  },
  {
    title: 'it has no owner, but a listener on the port',
    arrange: () => addTerraformBalancer({ services: [HTTP_LISTENER] }),
    message: /already listens on port 80.*hcloud-warden\/adopt=shop/s,
  },
];

test("a Service from before the install gets HCCM's default name, and the configured location", async () => {
  const { uid } = (await k.addService('old')).body.metadata;
  warden = await sandbox.startWarden({ env: { HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1' } });
  const name = `a${uid.replaceAll('-', '')}`.slice(0, 32);
  expect((await k.ready('old')).metadata.annotations).toMatchObject({
    [`${KEY}name`]: name,
    [`${KEY}location`]: 'nbg1',
  });
  expect(k.targetsOf(name)).toEqual(WORKERS);
  const kubeSystem = await k.accepted('GET', '/api/v1/namespaces/kube-system');
  expect(labelsOf(name)['hcloud-warden/cluster']).toBe(kubeSystem.body.metadata.uid);
});

describe('--manage auto', () => {
  beforeAll(() => serve());

  describe('beside HCCM', () => {
    test.each(['Deployment', 'DaemonSet'])('its %s keeps hcloud-warden off Services with no class', async (kind) => {
      await addHccm({ kind });
      await k.addService('for-hccm', named('for-hccm'));
      await expectUntouched('for-hccm');
    });

    test(`${HCCM}#832: a Service of hcloud-warden's class is managed, and one of another class is not validated`, async () => {
      await addHccm();
      const cilium = await k.addService('cilium', { id: '1' }, { spec: { loadBalancerClass: 'io.cilium/node' } });
      expect([cilium.warnings, cilium.body.metadata.annotations]).toEqual([[], { [`${KEY}id`]: '1' }]);
      await expectUntouched('cilium');
      expect((await addReady('web', {}, WARDEN_CLASS)).metadata.finalizers).toEqual([FINALIZER]);
    });

    test('with its balancer controller off, Services with no class are managed', async () => {
      await addHccm();
      await k.addService('web', named('web'));
      await declareHccm(sandbox, { env: { HCLOUD_LOAD_BALANCERS_ENABLED: 'false' } });
      await k.ready('web');
      expect(k.targetsOf('web')).toEqual(WORKERS);
    });

    test('when it appears, the Services with no class are released and their balancers keep running', async () => {
      const { metadata, status } = await addReady('web');
      await addReady('classy', {}, WARDEN_CLASS);
      const before = hetzner.balancer('web');
      await addHccm();
      expect((await waitForCleanup('web')).status.loadBalancer).toEqual(status.loadBalancer);
      expect(hetzner.balancer('web')).toEqual({ ...before, labels: releasedFrom(metadata) });
      expect((await k.ready('classy')).metadata.finalizers).toEqual([FINALIZER]);
    });
  });

  test('a Service that HCCM has served is skipped with an Event', async () => {
    await addUnseen('hccm', {}, runByHccm);
    await eventually(async () =>
      expect(await k.events('hccm')).toContainEqual({
        type: 'Warning',
        reason: 'LoadBalancerSkipped',
        message: expect.stringMatching("Hetzner's controller.*--manage all"),
      }),
    );
    await expectUntouched('hccm');
  });

  for (const { title, arrange, message } of CONFLICTS)
    test(`a name is denied when ${title}`, async () => {
      await arrange();
      await eventually(async () => expect((await dryRun(INTRUDER)).body.message).toMatch(message));
    });

  describe.each(Object.entries(ENDINGS))('when the Service %s', (_, end) => {
    test('a created balancer is deleted, with its managed certificate', async () => {
      await addReady(
        'web',
        { protocol: 'https', 'certificate-type': 'managed', 'http-managed-certificate-domains': 'example.com' },
        { ports: [443] },
      );
      expect(hetzner.certificates()).toHaveLength(1);
      await end('web');
      expect([hetzner.balancers(), hetzner.certificates()]).toEqual([[], []]);
    });
  });

  describe('adoption', () => {
    test(`${HCCM}#249: an adopted balancer keeps its 6443 listener and targets throughout`, async () => {
      const found = addTerraformBalancer({ targets: ['control-1', 'worker-1'] });
      await addReady('edge');
      expect(k.portsOf('edge')).toEqual([80, 6443]);
      expect(k.targetsOf('edge')).toEqual(['control-1', 'worker-1', 'worker-2:private']);
      expect(hetzner.balancer('edge').algorithm).toEqual(found.algorithm);
      expect(labelsOf('edge')).not.toHaveProperty(HCCM_LABEL);
      await k.deleteService('edge');
      expect(hetzner.balancer('edge')).toEqual(found);
    });

    test('a listener that was replaced with consent is restored, and so is a setting', async () => {
      const found = addTerraformBalancer({ services: [HTTP_LISTENER], labels: { 'hcloud-warden/adopt': 'default' } });
      const { spec } = await addReady('edge', { 'algorithm-type': 'round_robin' });
      expect(hetzner.balancer('edge')).toMatchObject({
        algorithm: { type: 'round_robin' },
        services: [{ listen_port: 80, destination_port: spec.ports[0].nodePort }],
      });
      await k.deleteService('edge');
      expect(hetzner.balancer('edge')).toEqual(found);
    });

    test(`${HCCM}#428: servers that a label selector covers get no target of their own`, async () => {
      hetzner.editServer('worker-1', { labels: { role: 'ingress' } });
      const selector = { type: 'label_selector', label_selector: { selector: 'role=ingress' }, use_private_ip: true };
      const found = addTerraformBalancer({ network: 'k8s', targets: [selector] });
      await addReady('edge');
      expect(k.targetsOf('edge')).toEqual(['worker-2:private']);
      await k.deleteService('edge');
      expect(hetzner.balancer('edge')).toEqual(found);
    });

    test('outlasts kubectl replace, and a Terraform run that resets the labels', async () => {
      const found = addTerraformBalancer();
      await addReady('edge');
      const labels = labelsOf('edge');
      const replacement = loadBalancerService('edge', named('edge'), { ports: [443] });
      expect(await k.replace(replacement)).toMatchObject({ code: 0 });
      await eventually(() => expect(k.portsOf('edge')).toEqual([443, 6443]));

      const terraformApply = () => hetzner.api('PUT', `/load_balancers/${found.id}`, { labels: found.labels });
      terraformApply();
      await eventually(() => expect(labelsOf('edge')).toEqual(labels));
      terraformApply();
      await k.deleteService('edge');
      expect(hetzner.balancer('edge')).toEqual(found);
    });
  });

  test("hcloud-warden lifts its own protection, and never someone else's", async () => {
    const isProtected = () => hetzner.balancer('web').protection.delete;
    await addReady('web', { 'hcloud-warden/protect': 'true' });
    expect(isProtected()).toBe(true);
    await k.annotate('web', { 'hcloud-warden/protect': null });
    await eventually(() => !isProtected() && labelsOf('web')['hcloud-warden/protected'] === undefined);

    hetzner.edit('web', ({ protection }) => Object.assign(protection, { delete: true }));
    await k.annotate('web', { 'hcloud-warden/protect': 'true', 'algorithm-type': 'least_connections' });
    await eventually(() => hetzner.balancer('web').algorithm.type === 'least_connections');
    await k.annotate('web', { 'hcloud-warden/protect': 'false', 'algorithm-type': null });
    await eventually(() => hetzner.balancer('web').algorithm.type === 'round_robin');
    await k.deleteService('web');
    expect(isProtected()).toBe(true);
  });

  test('a retained balancer is reclaimed from its namespace, and is retained again without the annotation', async () => {
    const { status } = await addReady('web', RETAIN);
    await k.deleteService('web');
    expect((await addReady('successor', { name: 'web' })).status.loadBalancer).toEqual(status.loadBalancer);
    expect(k.portsOf('web')).toEqual([80]);
    await k.deleteService('successor');
    expect(hetzner.balancers()).toMatchObject([{ name: 'web', services: [] }]);
  });

  test('syself/cluster-api-provider-hetzner#1616: a label finds the balancers of a cluster', async () => {
    const { uid } = (await addReady('web', {}, { namespace: 'shop' })).metadata;
    addTerraformBalancer();
    const { body } = hetzner.api('GET', '/load_balancers?label_selector=hcloud-warden/cluster=prod');
    expect(body.load_balancers).toMatchObject([
      { name: 'web', labels: { 'hcloud-warden/namespace': 'shop', 'hcloud-warden/service-uid': uid } },
    ]);
  });

  test('a new name renames the balancer, unless another has it', async () => {
    await addReady('web');
    const before = hetzner.balancer('web');
    await k.annotate('web', { name: 'renamed' });
    await eventually(() => expect(hetzner.balancers()).toEqual([{ ...before, name: 'renamed' }]));
    addTerraformBalancer();
    await eventuallyPasses(async () => {
      const patch = { metadata: { annotations: { [`${KEY}name`]: 'edge' } } };
      const { body } = await k.tryPatch('web?dryRun=All', patch);
      expect(body.message).toContain('another balancer is already called "edge"');
    });
  });

  test.each([
    ['Service', '/api/v1/namespaces/shop/services/web'],
    ['namespace', '/api/v1/namespaces/shop'],
  ])(
    'the ignore label on the %s releases the Service and stops its validation, until the label is removed',
    async (_, path) => {
      const ignore = (value) => sandbox.cluster.api('PATCH', path, { metadata: { labels: { [IGNORE_LABEL]: value } } });
      onTestFinished(() => ignore(null));
      const { metadata } = await addReady('web', {}, { ...WARDEN_CLASS, namespace: 'shop' });
      const before = hetzner.balancer('web');
      await ignore('true');
      await waitForCleanup('shop/web');
      expect(hetzner.balancer('web')).toEqual({ ...before, labels: releasedFrom(metadata) });
      await eventually(() => k.annotate('shop/web', { protocol: 'gopher' }));
      await k.annotate('shop/web', { protocol: null });

      await ignore(null);
      await k.ready('shop/web');
      expect(hetzner.balancers()).toEqual([before]);
    },
  );

  test('an update is denied only for a problem that it introduces', async () => {
    await addUnseen('web', named('web', { id: '7', 'health-check-retries': '9' }));
    await k.notReady('web', /health-check-retries/);
    await eventuallyPasses(async () => {
      const { warnings } = await k.annotate('web', { 'example.com/touched': `${Date.now()}` });
      expect(warnings.join()).toMatch(/health-check-retries: Allowed only because the Service already had/);
    });
    for (const [key, value] of Object.entries({ id: '8', 'health-check-retries': '8', protocol: 'gopher' })) {
      const { body } = await k.tryPatch('web', { metadata: { annotations: { [KEY + key]: value } } });
      expect(body.message).toMatch(new RegExp(`1 problem .*- ${KEY}${key}:`, 's'));
    }
    await k.annotate('web', { id: null, 'health-check-retries': '5' });
    await k.ready('web');
  });
});

describe('--enforcement warn', () => {
  beforeAll(() => serve('--enforcement', 'warn'));

  for (const { title, arrange, message } of CONFLICTS)
    test(`the reconciler reports, and writes nothing, when ${title}`, async () => {
      await arrange();
      const before = hetzner.balancers();
      hetzner.clearRequests();
      await eventually(async () =>
        expect((await dryRun(INTRUDER)).warnings.join()).toContain(`would deny: ${KEY}name`),
      );
      await k.accepted('POST', '/api/v1/namespaces/shop/services', INTRUDER);
      const service = await k.notReady('shop/intruder', message);
      expect([k.conditionOf(service).reason, service.status.loadBalancer]).toEqual(['BalancerHeld', {}]);
      await k.deleteService('shop/intruder');
      await expectNoOtherWrites();
      expect(hetzner.balancers()).toEqual(before);
    });

  test("a waiting Service adopts the balancer once its owner consents on Hetzner's side", async () => {
    addTerraformBalancer({ services: [HTTP_LISTENER], labels: {} });
    await k.addService('edge', named('edge'));
    await k.notReady('edge', /already listens on port 80/);
    hetzner.edit('edge', ({ labels }) => Object.assign(labels, { 'hcloud-warden/adopt': 'default' }));
    const { spec } = await k.ready('edge');
    expect(hetzner.balancer('edge').services).toMatchObject([{ destination_port: spec.ports[0].nodePort }]);
  });

  test('of two Services with one name the older wins, and the other gets the name after it', async () => {
    await addUnseen('older', named('web'), () => k.addService('younger', named('web')));
    await k.ready('older');
    await k.notReady('younger', /belongs to the Service default\/older/);
    await k.deleteService('older');
    const { metadata } = await k.ready('younger');
    expect(hetzner.balancers()).toMatchObject([{ labels: { 'hcloud-warden/service-uid': metadata.uid } }]);
  });
});

describe('--manage class', () => {
  beforeAll(() => serve('--manage', 'class'));

  test('a Service with no class is validated and given defaults, and no more', async () => {
    expect((await k.tryService('classless', {})).body.message).toContain(`${KEY}name`);
    const { body } = await k.addService('classless', named('classless'));
    expect(body.metadata.annotations).toMatchObject({ [`${KEY}use-private-ip`]: 'true' });
    await expectUntouched('classless');
  });
});

describe('--manage all', () => {
  beforeAll(() => serve('--manage', 'all'));

  test("takes HCCM's balancer as it is, and deletes it with the Service", async () => {
    const before = [];
    await addUnseen('web', {}, async (service) => {
      await runByHccm(service);
      hetzner.addCertificate({ name: 'web', issuance: 'completed', labels: { [HCCM_LABEL]: service.metadata.uid } });
      before.push(...hetzner.balancers());
    });
    const { metadata, status } = await k.ready('web');
    expect(metadata.finalizers).toEqual([FINALIZER]);
    expect(status.loadBalancer.ingress).toEqual([{ ip: before[0].public_net.ipv4.ip, ipMode: 'Proxy' }]);
    const labels = expect.objectContaining({ ...before[0].labels, 'hcloud-warden/cluster': 'prod' });
    expect(hetzner.balancers()).toEqual([{ ...before[0], labels }]);
    await k.deleteService('web');
    expect([hetzner.balancers(), hetzner.certificates()]).toEqual([[], []]);
  });

  test('warns loudly while HCCM is still on', async () => {
    await declareHccm(sandbox);
    onTestFinished(() => undeclareHccm(sandbox));
    await eventually(() => expect(warden.logs()).toMatch(/"level":(50|"error").*HCLOUD_LOAD_BALANCERS_ENABLED=false/));
    expect((await addReady('web')).metadata.finalizers).toEqual([FINALIZER]);
  });
});
