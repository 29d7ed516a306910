import { describe, expect, test } from 'vitest';
import { checkGraceful, checkRollouts } from '../../../../src/commands/doctor/rollouts.ts';
import { KubeError } from '../../../../src/kube/error.ts';
import { ReadErrors } from '../../../../src/state/read-errors.ts';
import { balancer, heldBy, listener, service, snapshot } from '../../core/plan/snapshot.ts';

const LABELS = { app: 'web' };
const GRACEFUL = { interval: 3, timeout: 2, retries: 2 };
const sleeps = (seconds) => ({ lifecycle: { preStop: { sleep: { seconds } } } });
const runs = (...command) => ({ lifecycle: { preStop: { exec: { command } } } });

const TRAEFIK = {
  args: ['--entryPoints.web.transport.lifeCycle.requestAcceptGraceTimeout=15s'],
  readinessProbe: { periodSeconds: 10, failureThreshold: 1 },
};
const envoyGateway = (...flags) => ({
  containers: [
    { name: 'envoy', lifecycle: { preStop: { httpGet: { path: '/shutdown/ready', port: 19_002 } } } },
    { name: 'shutdown-manager', ...runs('envoy-gateway', 'envoy', 'shutdown', ...flags) },
  ],
});

function clusterWith(externalTrafficPolicy, check, annotations = {}) {
  const web = service('web', annotations, { spec: { selector: LABELS, externalTrafficPolicy } });
  const services = [{ ...listener(80), health_check: { ...listener(80).health_check, ...check } }];
  return {
    services: [web],
    snapshot: snapshot([web], [balancer({ labels: heldBy('web'), services })], { graceful: true }),
  };
}

/** The advice for one Deployment, beside the problems that were `found` before. */
async function adviceFor(cluster, spec, found = [], addsSleep = false) {
  const workload = { metadata: { name: 'web', namespace: 'shop' }, spec };
  const client = { list: async (path) => (path.endsWith('/deployments') ? [workload] : []) };
  return checkRollouts({ ...cluster, client, readErrors: new ReadErrors() }, found, addsSleep);
}

function findings(
  container,
  { policy = 'Local', check = GRACEFUL, labels = LABELS, pod, sleep, annotations, ...spec } = {},
) {
  const cluster = clusterWith(policy, check, sleep ? { 'hcloud-warden/graceful': 'true' } : annotations);
  const containers = [{ name: 'sidecar' }, { name: 'web', ports: [{ containerPort: 80 }], ...container }];
  const template = { metadata: { labels }, spec: { containers, ...pod } };
  return adviceFor(cluster, { minReadySeconds: 10, template, ...spec }, [], sleep);
}

test.each([
  ['a sleep', sleeps(15), {}],
  ['a shell that sleeps', runs('sh', '-c', 'sleep 15; nginx -s quit'), {}],
  ['a hook that cannot be judged', runs('/drain'), {}],
  ['the flag of ingress-nginx', { ...runs('/wait-shutdown'), args: ['--shutdown-grace-period=15'] }, {}],
  ['the flag of Traefik', { args: ['--entryPoints.web.transport.lifeCycle.requestAcceptGraceTimeout=1m'] }, {}],
  ['a short sleep under Cluster', sleeps(5), { policy: 'Cluster', minReadySeconds: 0 }],
  ["another Service's pods", {}, { labels: { app: 'other' } }],
  ['two stock pods behind the pod webhook', {}, { sleep: true, replicas: 2, minReadySeconds: 0 }],
  ['a failing readiness probe under Cluster', TRAEFIK, { policy: 'Cluster' }],
  ['Envoy Gateway with its delay', {}, { pod: envoyGateway('--health-check-failure-delay=15s') }],
  ['no replicas', {}, { replicas: 0 }],
])('%s draws no finding', async (_name, container, options) => {
  expect(await findings(container, options)).toEqual([]);
});

// biome-ignore format: one case to a row
test.each([
  [{}, { minReadySeconds: undefined }, /ready for 0 s, and a stopping pod has no preStop delay.* 8 s/, /"minReadySeconds":10.*"name":"web".*"seconds":15/],
  [{ ...runs('/wait-shutdown'), args: ['--post-shutdown-grace-period=20'] }, {}, /no preStop delay/, /"seconds":15/],
  [sleeps(10), { annotations: { 'hcloud-warden/graceful': 'true', 'uses-proxyprotocol': 'true' } }, /serves for 10 s/, /"seconds":20/],
  [TRAEFIK, {}, /fails its readiness probe at once/, /"seconds":15/],
  [{}, { sleep: true, minReadySeconds: 0 }, /ready for 0 s, while/, /'\{"spec":\{"minReadySeconds":10\}\}'/],
  [runs('/wait-shutdown'), { sleep: true }, /no preStop delay/, /"seconds":15/],
  [runs('sleep', '2'), {}, /serves for 2 s/, /"seconds":15/],
  [sleeps(15), { pod: { terminationGracePeriodSeconds: 5 } }, /serves for 5 s/, /\{"terminationGracePeriodSeconds":20\}/],
  [sleeps(15), { check: {} }, /up to 55 s/, /"minReadySeconds":55.*"seconds":60/],
  [{}, { policy: 'Cluster', minReadySeconds: 0 }, /kube-proxy needs a moment/, /'\{"spec":\{"template".*"seconds":5\}/],
])('%j with %j is named, with a patch', async (container, options, message, patch) => {
  expect(await findings(container, options)).toMatchObject([
    { code: 'rollout-drops-requests', message: expect.stringMatching(message), commands: [expect.stringMatching(patch)] },
  ]);
});

test('Envoy Gateway is told of its own settings, since no sleep can be added', async () => {
  expect(await findings({}, { pod: envoyGateway(), sleep: true })).toMatchObject([
    {
      message: expect.stringContaining('fails its readiness probe'),
      remedy: expect.stringMatching(/healthCheckFailureDelay.*15s/),
    },
  ]);
});

test('workloads that may not be read are named as unseen, and stop nothing else', async () => {
  const readErrors = new ReadErrors();
  const client = { list: () => Promise.reject(new KubeError(403, 'Forbidden', 'deployments is forbidden')) };
  expect(await checkRollouts({ ...clusterWith('Local', GRACEFUL), client, readErrors }, [])).toEqual([]);
  expect([readErrors.all.length, readErrors.blocker]).toEqual([1, undefined]);
});

describe('the advice beside other fixes', () => {
  const STOCK = { template: { metadata: { labels: LABELS }, spec: { containers: [{ name: 'web' }] } } };
  const commandsOf = (problems) => [...new Set(problems.flatMap(({ commands }) => commands))];

  test('is for the quick check that not-graceful asks for', async () => {
    const cluster = clusterWith('Local', {});
    expect(commandsOf(await adviceFor(cluster, STOCK))).toEqual([expect.stringContaining('"minReadySeconds":55')]);
    const advised = await adviceFor(cluster, STOCK, checkGraceful(cluster), true);
    const after = await adviceFor(
      clusterWith('Local', GRACEFUL, { 'hcloud-warden/graceful': 'true' }),
      STOCK,
      [],
      true,
    );
    expect(commandsOf(advised)).toEqual([expect.stringContaining('{"spec":{"minReadySeconds":10}}')]);
    expect(commandsOf(advised)).toEqual(commandsOf(after));
  });

  test.each([
    ['port-down', ''],
    ['graceful-undone', 'load-balancer.hetzner.cloud/health-check-interval'],
    ['check-always-passes', 'load-balancer.hetzner.cloud/health-check-port'],
    ['hccm-skips-nodes', 'spec.loadBalancerClass'],
  ])('is left out beside %s, whose fix may change the check', async (code, key) => {
    const found = [{ code, key, objects: ['Service/shop/web'] }];
    expect(await adviceFor(clusterWith('Local', {}), STOCK, found)).toEqual([]);
  });

  test('is one patch for a workload behind a quick check and a slow one', async () => {
    const checks = { quick: GRACEFUL, slow: {} };
    const spec = { selector: LABELS, externalTrafficPolicy: 'Local' };
    const services = Object.keys(checks).map((name) => service(name, { name }, { spec }));
    const balancers = Object.entries(checks).map(([name, check], at) => {
      const health_check = { ...listener(80).health_check, ...check };
      return balancer({ id: at + 1, name, labels: heldBy(name), services: [{ ...listener(80), health_check }] });
    });
    const advised = await adviceFor({ services, snapshot: snapshot(services, balancers) }, STOCK);
    expect(advised.flatMap(({ objects }) => objects).sort()).toEqual(['Service/shop/quick', 'Service/shop/slow']);
    expect(commandsOf(advised)).toEqual([expect.stringContaining('"minReadySeconds":55')]);
  });
});
