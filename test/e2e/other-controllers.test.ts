import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { WARDEN_USER } from '../../dev/sandbox/sandbox.ts';
import { LOAD_BALANCER_CLASS } from '../../src/core/api/names.ts';
import { denial, HCCM, type Rig, startRig } from './balancer-rig.ts';

/** The other controllers are declared and do not run. The real HCCM runs in hccm.test.ts and hccm-builds.test.ts. */

const NAMED = (name) => ({ name, location: 'fsn1' });
const CLASSED = { spec: { loadBalancerClass: LOAD_BALANCER_CLASS } };

let k: Rig;

const doctor = async (args = []) =>
  JSON.parse((await k.cli(['doctor', '--format', 'json', ...args], { env: { HCLOUD_NETWORK: 'k8s' } })).stdout);

async function addDeployment(namespace, image) {
  const labels = { app: 'controller' };
  const template = { metadata: { labels }, spec: { containers: [{ name: 'controller', image }] } };
  const path = `/apis/apps/v1/namespaces/${namespace}/deployments`;
  await k.accepted('POST', path, {
    metadata: { name: 'controller' },
    spec: { selector: { matchLabels: labels }, template },
  });
  onTestFinished(() => k.cluster.api('DELETE', `${path}/controller`));
}

/** Each declares a controller, and gives what doctor names it by. */
const CONTROLLERS = {
  robotlb: async () => addDeployment('tools', 'ghcr.io/intreecom/robotlb:0.0.5'),
  HCCM: async () => addDeployment('tools', `${HCCM}:v1.35.0`),
  async ServiceLB() {
    await k.patchNode('web-1', { metadata: { annotations: { 'k3s.io/node-args': '["server"]' } } });
    onTestFinished(() => k.patchNode('web-1', { metadata: { annotations: { 'k3s.io/node-args': null } } }));
  },
};

beforeAll(async () => {
  k = await startRig();
  await k.addNamespace('tools');
  await k.addPool('web', [{}]);
  await k.serve('1s');
});
afterEach(async () => {
  const { body } = await k.accepted('GET', '/api/v1/namespaces/default/services?fieldSelector=spec.type=LoadBalancer');
  for (const { metadata } of body.items) await k.deleteService(metadata.name);
  for (const { id } of k.hetzner.balancers()) k.hetzner.deleteBalancer(id);
});
afterAll(() => k?.stop());

test.each(Object.keys(CONTROLLERS))(
  'beside %s, a new Service gets no balancer, and a running one keeps its own',
  async (name) => {
    await k.addService('running', NAMED('running'));
    await k.ready('running');
    await k.runPods('running', ['web-1']);

    await CONTROLLERS[name]();
    await k.hasEvent('running', 'Warning', new RegExp(`${name} takes every LoadBalancer Service with no class`));
    await k.addService('theirs', NAMED('theirs'));
    await k.addService('ours', NAMED('ours'), CLASSED);
    await k.ready('ours');
    expect(k.hetzner.balancers().map((balancer) => balancer.name)).toEqual(['running', 'ours']);
    expect((await k.service('theirs')).metadata.finalizers).toBeUndefined();
    await k.hasEvent('theirs', 'Warning', new RegExp(`leaves this Service alone: ${name} takes`));
    await k.ready('running');
    await k.answer('running', 80);

    const { problems, hccm, otherControllers } = await doctor();
    expect(problems.find(({ code }) => code === 'two-controllers')).toMatchObject({
      severity: 'error',
      objects: ['Service/default/running'],
    });
    expect(name === 'HCCM' ? hccm.workload : otherControllers[0].name).toBe(
      name === 'HCCM' ? 'tools/controller' : name,
    );
  },
);

test.each([[[]], [['--manage', 'class']]])("with %j, robotlb's Service is admitted as it is written", async (args) => {
  await CONTROLLERS.robotlb();
  await k.serve('1s', { HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1' }, args);
  onTestFinished(() => k.serve('1s'));
  const annotations = { 'robotlb/balancer': 'edge', 'robotlb/lb-proxy-mode': 'true' };
  const { body, warnings } = await k.addService('bare', annotations);
  expect([body.metadata.annotations, warnings]).toEqual([annotations, []]);

  expect((await k.addService('meant', NAMED('meant'))).warnings).toEqual([
    expect.stringContaining(LOAD_BALANCER_CLASS),
  ]);
  const closed = { 'disable-public-network': 'true' };
  expect(denial(await k.tryService('closed', closed))).toContain('open to the whole internet');
  await k.addService('closed', { ...closed, 'hcloud-warden/accept': 'open-to-all' });
  const { problems } = await doctor(args);
  const ofBare = problems.filter(({ objects }) => objects.includes('Service/default/bare'));
  expect(ofBare.filter(({ code }) => code !== 'service-skipped')).toEqual([]);
  expect(k.hetzner.balancers()).toEqual([]);
});

test("an outage of HCCM's balancer gets an Event and shows in the gauge, for one list in each resync", async () => {
  await addDeployment('kube-system', `${HCCM}:v1.35.0`);
  await k.serve('1s');
  const ranges = { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } };
  const { body } = await k.addService('shop', NAMED('shop'));
  await k.bypassAdmission('shop', {}, ranges.spec);
  k.hetzner.addBalancer({
    name: 'shop',
    labels: { 'hcloud-ccm/service-uid': body.metadata.uid },
    services: [{ listen_port: 80, destination_port: body.spec.ports[0].nodePort }],
    targets: ['web-1'],
  });
  const writesBefore = k.cluster.writesBy(WARDEN_USER).length;
  const healthy = () => k.metric('targets{namespace="default",service="shop",port="80",state="healthy"}');
  const unhealthy = () => k.metric('targets{namespace="default",service="shop",port="80",state="unhealthy"}');

  await k.hasEvent('shop', 'Warning', /0 of 1 target is healthy/);
  await k.hasEvent('shop', 'Warning', /open to the whole internet/);
  expect([await healthy(), await unhealthy()]).toEqual([0, 1]);

  k.hetzner.clearRequests();
  await k.runPods('shop', ['web-1']);
  await k.hasEvent('shop', 'Normal', /1 of 1 target is healthy/);
  expect(await healthy()).toBe(1);
  expect(new Set(k.hetzner.requests.map(({ method, path }) => `${method} ${path}`))).toEqual(
    new Set(['GET /load_balancers']),
  );
  const written = k.cluster.writesBy(WARDEN_USER).slice(writesBefore);
  expect(written.filter(({ resource }) => resource.startsWith('services'))).toEqual([]);

  // HCCM has set the Service up, and someone deletes its balancer in the console.
  const path = '/api/v1/namespaces/default/services/shop';
  await k.accepted('PATCH', path, { metadata: { finalizers: ['service.kubernetes.io/load-balancer-cleanup'] } });
  await k.accepted('PATCH', `${path}/status`, { status: { loadBalancer: { ingress: [{ ip: '192.0.2.1' }] } } });
  k.hetzner.deleteBalancer(k.hetzner.balancer('shop').id);
  await k.hasEvent('shop', 'Warning', /No balancer listens on port 80/);
  expect(await healthy()).toBe(0);

  await k.accepted('PATCH', path, { metadata: { finalizers: null } });
  await k.deleteService('shop');
  await eventually(async () => !(await k.metrics()).includes('service="shop"'));
});
