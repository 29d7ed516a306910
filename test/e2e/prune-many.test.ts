// What prune costs for more orphans than one page of Hetzner's list holds, and that it stays careful between deletions.
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

const NOW = ['prune', '--yes', '--min-age', '0s'];
/** The audit log has the reads of ServiceAccounts only. */
const PRUNER = 'system:serviceaccount:default:pruner';
const OTHERS = 55;

let sandbox: Sandbox;
let k: Driver;

const orphans = () => sandbox.hetzner.balancers().flatMap(({ name }) => (name.startsWith('orphan') ? name : []));

/** Adds the balancers, and runs a replica until it has recorded them. */
async function addOrphans(count: number) {
  const ids = Array.from({ length: count }, (_, at) => {
    const labels = {
      'hcloud-warden/cluster': 'prod',
      'hcloud-warden/namespace': 'default',
      'hcloud-warden/origin': 'created',
      'hcloud-warden/service-uid': `uid-${at}`,
      'hcloud-ccm/service-uid': `uid-${at}`,
    };
    return `${sandbox.hetzner.addBalancer({ name: `orphan-${at}`, labels, targets: ['worker'] }).id}`;
  });
  const warden = await sandbox.startWarden({ args: ['--cluster-name', 'prod'] });
  await eventually(async () => {
    const { body } = await k.accepted('GET', '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-balancers');
    return ids.every((id) => id in body.data);
  });
  await warden.stop();
  sandbox.hetzner.clearRequests();
}

beforeAll(async () => {
  // A deletion takes long enough to be polled more than once.
  sandbox = await startSandbox({ hetzner: { actionMs: 1000, dataPlane: false, rateLimit: { refillPerSecond: 100 } } });
  k = driverFor(sandbox);
  await sandbox.install({ clusterName: 'prod', webhook: { services: { failurePolicy: 'Ignore' } } });
  await k.addWorker({ name: 'worker', network: 'k8s' });
  for (let at = 0; at < OTHERS; at++) sandbox.hetzner.addBalancer({ name: `other-${at}` });
  await k.accepted('POST', '/api/v1/namespaces/default/serviceaccounts', { metadata: { name: 'pruner' } });
  const binding = ['clusterrolebinding', 'pruner', '--clusterrole=cluster-admin', '--serviceaccount=default:pruner'];
  outputOf(await sandbox.cluster.kubectl(['create', ...binding]));
});
afterEach(() => {
  sandbox.hetzner.clearFaults();
  for (const name of orphans()) sandbox.hetzner.deleteBalancer(name);
});
afterAll(() => sandbox?.stop());

test.each([
  ['in a live cluster', [], () => sandbox.cluster.kubeconfigFor('default', 'pruner')],
  ['of a gone cluster', ['--gone-cluster', 'prod'], () => '/dev/null'],
])('100 orphans %s take at most 4 requests each, to Hetzner and Kubernetes together', async (where, args, config) => {
  await addOrphans(100);
  const env = { KUBECONFIG: await config() };
  const earlier = sandbox.cluster.requestsBy(PRUNER).length;
  const start = performance.now();
  outputOf(await sandbox.cli([...NOW, ...args], { env }));
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  const [hetzner, kubernetes] = [sandbox.hetzner.requests.length, sandbox.cluster.requestsBy(PRUNER).length - earlier];
  console.log(`100 orphans ${where}: ${hetzner} requests to Hetzner, ${kubernetes} to Kubernetes, ${seconds} s`);
  expect(sandbox.hetzner.balancers()).toHaveLength(OTHERS);
  expect(hetzner + kubernetes).toBeLessThanOrEqual(400);
});

test('what changes between two deletions spares the next balancer', async () => {
  const { hetzner } = sandbox;
  await addOrphans(7);
  const changes = [
    () => k.addService('back', { name: 'orphan-1' }),
    () => hetzner.edit('orphan-3', ({ labels }) => Object.assign(labels, { 'hcloud-warden/service-uid': 'of-a-twin' })),
    () => hetzner.deleteBalancer('orphan-5'),
  ];
  onTestFinished(() => k.deleteService('back'));
  hetzner.fault({ method: 'DELETE', times: changes.length, after: () => changes.shift()() });
  const { code, stderr } = await sandbox.cli(NOW);
  expect(orphans()).toEqual(['orphan-1', 'orphan-3']);
  expect(hetzner.writes()).toHaveLength(4);
  expect(stderr.replace(/\s+/g, ' ')).toMatch(/default\/back names it.*"orphan-3".*"orphan-5".*someone else/);
  expect(code).toBe(1);
});

test('a no deletes nothing, and a Service that appears while the question is open keeps its balancer', async () => {
  await addOrphans(2);
  const input = JSON.stringify(loadBalancerService('late', { name: 'orphan-0' }));
  onTestFinished(() => k.deleteService('late'));
  // `script` gives prune a terminal.
  const answer = (commands: string, args = '', env = {}) =>
    sandbox.shell(
      `: > screen; { until grep -q y/N screen; do sleep 0.1; done; ${commands}; } |
        script -qefc '"$NODE" "$PRODUCT" prune --min-age 0s ${args}' screen`,
      { env: { SERVICE: input, SHELL: '/bin/sh', ...env } },
    );
  expect((await answer('echo n', '--gone-cluster prod', { KUBECONFIG: '/dev/null' })).code).toBe(1);
  expect(orphans()).toHaveLength(2);
  expect((await answer('kubectl create -f - <<< "$SERVICE" >&2; echo y')).code).toBe(1);
  expect(orphans()).toEqual(['orphan-0']);
});

test('a deletion that Hetzner accepts and then fails is reported', async () => {
  await addOrphans(2);
  sandbox.hetzner.fault({ method: 'DELETE', failAction: true });
  const { code, stdout, stderr } = await sandbox.cli(NOW);
  expect(orphans()).toEqual(['orphan-0']);
  expect(stderr).toContain('Did not delete the balancer "orphan-0"');
  expect(stdout).toContain('Deleted the balancer "orphan-1"');
  expect(code).toBe(1);
});
