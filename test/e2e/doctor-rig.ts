// One sandbox for a file of doctor's tests, and the objects that they put into it.
import { afterAll, afterEach, beforeAll, expect, onTestFinished } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

const APPS = '/apis/apps/v1/namespaces/kube-system';

export let sandbox: Sandbox;
export let k: Driver;

export function useSandbox() {
  beforeAll(async () => {
    sandbox = await startSandbox();
    k = driverFor(sandbox);
  });
  afterEach(() => k.clear());
  afterAll(() => sandbox?.stop());
}

export async function doctor(env = {}, args = []) {
  const { code, stdout, stderr } = await sandbox.cli(['doctor', '--format', 'json', ...args], { env });
  expect(stderr).toBe('');
  expect(stdout).not.toContain(sandbox.hetzner.token);
  const report = JSON.parse(stdout);
  const codes = report.problems.map((problem) => problem.code);
  return { ...report, code, codes, problem: (wanted) => report.problems[codes.indexOf(wanted)] };
}

/** Gives the text report, in which only a command to paste may be wider than 80 columns. */
export async function text(env = {}, args = []) {
  const { stdout } = await sandbox.cli(['doctor', ...args], { env });
  expect(stdout.split('\n').filter((line) => line.length > 80 && !/^ {4}(kubectl|hcloud) /.test(line))).toEqual([]);
  expect(stdout).not.toContain('\x1b');
  return stdout;
}

export async function paste(commands) {
  for (const command of commands) {
    const words = command.match(/'[^']*'|\S+/g).map((word) => word.replaceAll("'", ''));
    expect(await sandbox.cluster.kubectl(words.slice(1))).toMatchObject({ code: 0 });
  }
}

export async function add(path, object) {
  await k.accepted('POST', path, object);
  onTestFinished(() => sandbox.cluster.api('DELETE', `${path}/${object.metadata.name}`));
}

export function addWorkload(resource, name, container) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name, ...container }] } };
  return add(`${APPS}/${resource}`, { metadata: { name }, spec: { selector: { matchLabels: labels }, template } });
}

export const addHccm = (env = [{ name: 'HCLOUD_NETWORK', value: 'k8s' }]) =>
  addWorkload('deployments', 'hccm', { image: 'hetznercloud/hcloud-cloud-controller-manager:v1.26.0', env });
export const addSecret = (stringData) =>
  add('/api/v1/namespaces/kube-system/secrets', { metadata: { name: 'hcloud' }, stringData });

/** The webhook has no rules, so the API server never calls it. */
export function addWebhook(resource) {
  const clientConfig = { service: { namespace: 'kube-system', name: 'hcloud-warden' } };
  const webhook = {
    name: 'services.hcloud-warden.io',
    clientConfig,
    sideEffects: 'None',
    admissionReviewVersions: ['v1'],
  };
  return add(`/apis/admissionregistration.k8s.io/v1/${resource}`, {
    metadata: { name: 'hcloud-warden' },
    webhooks: [webhook],
  });
}

/** Gives the Service a ready pod on each of these Nodes. */
export function addPods(name, ...nodes) {
  return add('/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', {
    metadata: { name, labels: { 'kubernetes.io/service-name': name } },
    addressType: 'IPv4',
    endpoints: nodes.map((nodeName, at) => ({ addresses: [`10.244.0.${at + 1}`], nodeName })),
  });
}

/** Waits until the balancer's targets have these verdicts on its first port. */
export function verdictsAre(name, ...wanted) {
  const verdicts = () => sandbox.hetzner.balancer(name).targets.map(({ health_status }) => health_status[0].status);
  return eventually(() => expect(verdicts()).toEqual(wanted));
}

/** A Service with the balancer and the address that HCCM gives it. */
export async function addHccmService(name, annotations, seed = {}) {
  const { body } = await k.addService(name, annotations);
  const balancer = sandbox.hetzner.addBalancer({
    name: annotations.name ?? 'a0123456789',
    location: annotations.location,
    network: 'k8s',
    labels: { 'hcloud-ccm/service-uid': body.metadata.uid },
    services: [{ listen_port: 80, destination_port: body.spec.ports[0].nodePort }],
    ...seed,
  });
  await addPods(name, 'worker-1');
  const status = { loadBalancer: { ingress: [{ ip: balancer.public_net.ipv4.ip }] } };
  await k.accepted('PATCH', `/api/v1/namespaces/default/services/${name}/status`, { status });
  return { service: body, balancer };
}

/** The environment of a ServiceAccount with only these rules. */
export async function actingAs(name, rules) {
  const rbac = '/apis/rbac.authorization.k8s.io/v1';
  await add('/api/v1/namespaces/default/serviceaccounts', { metadata: { name } });
  await add(`${rbac}/clusterroles`, { metadata: { name }, rules });
  await add(`${rbac}/clusterrolebindings`, {
    metadata: { name },
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name },
    subjects: [{ kind: 'ServiceAccount', name, namespace: 'default' }],
  });
  const as = `system:serviceaccount:default:${name}`;
  const path = `/api/v1/${rules[0].resources[0].replace('*', 'nodes')}`;
  await eventually(async () => (await sandbox.cluster.api('GET', path, undefined, { as })).status === 200);
  return { KUBECONFIG: await sandbox.cluster.kubeconfigFor('default', name) };
}
