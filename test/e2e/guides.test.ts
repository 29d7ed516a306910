// Follows docs/start.md, and the guides that have no test file of their own, with real Helm.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { declareHccm } from '../../dev/sandbox/hccm.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { blocksOf } from './guide.ts';
import { oneLine, startProject, userOf } from './lifecycle-rig.ts';

const [, INSTALL] = blocksOf('start.md', 'Install');
const [WEB] = blocksOf('start.md', 'Your first Service', 'yaml');
const [CREATE] = blocksOf('start.md', 'Your first Service');
const HCCM = '/apis/apps/v1/namespaces/kube-system/deployments/hcloud-cloud-controller-manager';
const MERGE = { contentType: 'application/merge-patch+json' };

/** Installs hcloud-warden as the manual says, in a cluster with one Node. No replica runs yet. */
async function installedIn(sandbox, node = 'worker') {
  const user = userOf(sandbox);
  await user.k.addWorker({ name: node, network: 'k8s' });
  // No pod runs, so doctor may find problems and exit with 1.
  const follow = async (commands: string, env = {}) =>
    outputOf(await user.run(commands.replace(/^hcloud-warden doctor.*/m, '$& || [ $? = 1 ]'), env));
  const save = (name: string, text: string) => writeFileSync(join(sandbox.cluster.folder, name), text);
  await follow(INSTALL.replace('my-network', 'k8s'));
  return { ...user, hetzner: sandbox.hetzner, folder: sandbox.cluster.folder, follow, save };
}

async function withFirstService(sandbox) {
  const user = await installedIn(sandbox);
  const pod = await user.startPod();
  user.save('web.yaml', WEB);
  await user.follow(CREATE);
  return { ...user, pod, web: await user.k.ready('web') };
}

test('the first Service turns healthy, a mistake is denied, and an upgrade and a label keep its balancer', async () => {
  const { k, hetzner, web, follow, run } = await withFirstService(await startProject());
  await hetzner.serveBackend('worker', web.spec.ports[0].nodePort);
  await k.accepted('POST', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', {
    metadata: { name: 'web', labels: { 'kubernetes.io/service-name': 'web' } },
    addressType: 'IPv4',
    endpoints: [{ addresses: ['10.244.0.2'], nodeName: 'worker' }],
  });
  const [look, mistake] = blocksOf('start.md', 'See that it works');
  expect(await follow(look)).toContain('service/web condition met');
  expect(await run(mistake)).toMatchObject({ code: 1, stderr: expect.stringContaining('Write "true"') });

  const { id } = hetzner.balancer('k8s-prod-default-web');
  expect(await follow(blocksOf('guides/upgrade.md', 'Upgrade')[0])).toContain('REVISION: 2');
  await follow(blocksOf('guides/cost.md', 'Labels')[0]);
  await eventuallyPasses(() => expect(hetzner.balancers()).toMatchObject([{ id, labels: { team: 'shop' } }]));
});

test('the commands for rollouts make a Service graceful, and give its new pods the sleep', async () => {
  const { k, hetzner, follow } = await withFirstService(await startProject());
  const interval = () => hetzner.balancers()[0].services[0].health_check.interval;
  await k.annotate('web', { 'hcloud-warden/graceful': 'false' });
  await eventuallyPasses(() => expect(interval()).toBe(15));

  const [turnOn, budget] = blocksOf('guides/rollouts.md', 'Turn it on');
  await follow(`${turnOn}${budget}`);
  await eventuallyPasses(() => expect(interval()).toBe(3));
  await follow('kubectl create serviceaccount default');
  const pod = JSON.parse(await follow('kubectl run web --image=nginx --labels=app=web --dry-run=server -o json'));
  expect(pod.spec.containers[0].lifecycle).toEqual({ preStop: { sleep: { seconds: 5 } } });
});

test('a balancer with a listener is adopted once it has the label, and a retained one outlives its Service', async () => {
  const { k, hetzner, save, follow, run } = await withFirstService(await startProject());
  hetzner.addBalancer({ id: 4711, name: 'edge', services: [{ listen_port: 5432, destination_port: 5432 }] });
  const section = ['guides/adopt.md', 'Adopt an existing balancer'] as const;
  save('edge.yaml', blocksOf(...section, 'yaml')[0]);
  const [consent, apply] = blocksOf(...section);
  expect((await run(apply)).stderr).toContain('adoption-needs-consent');
  await follow(consent);
  expect(await run(apply)).toMatchObject({ code: 0, stderr: expect.stringContaining('Adopts the balancer "edge"') });
  expect(k.portsOf('edge')).toEqual([80, 5432]);

  await follow(blocksOf('guides/adopt.md', 'Retain and protect')[0]);
  await Promise.all(['edge', 'web'].map(k.deleteService));
  expect(hetzner.balancers().map(({ id }) => k.portsOf(id))).toEqual([[], [5432]]);
});

test("the hand-over takes HCCM's balancer, with its address", async () => {
  const sandbox = await startProject();
  await declareHccm(sandbox);
  const { k, hetzner, startPod, save, follow } = await installedIn(sandbox);
  const before = await startPod();
  save('web.yaml', WEB.replace(/.*loadBalancerClass.*\n/, ''));
  await follow(CREATE);
  const { metadata, spec } = await k.service('web');
  const { public_net } = hetzner.addBalancer({
    name: 'k8s-prod-default-web',
    labels: { 'hcloud-ccm/service-uid': metadata.uid },
    services: [{ listen_port: 80, destination_port: spec.ports[0].nodePort }],
    targets: ['worker'],
  });

  const [plan, turnOff, takeOver] = blocksOf('guides/hccm.md', 'Handing over');
  expect(await follow(plan)).toContain('k8s-prod-default-web');
  const status = { observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1 };
  await k.accepted('PATCH', `${HCCM}/status`, { status }, MERGE);
  await follow(turnOff);
  const [upgrade, wait] = takeOver.split('\n');
  await follow(upgrade);
  await before.stop();
  await startPod();
  await follow(wait);
  expect((await k.service('web')).status.loadBalancer.ingress[0].ip).toBe(public_net.ipv4.ip);
  expect(hetzner.balancers()).toHaveLength(1);
});

test('the backup brings a Service back to its balancer in a new cluster', async () => {
  const first = await startProject();
  const second = await first.copy();
  onTestFinished(() => second.stop());
  const old = await withFirstService(first);
  await old.follow(blocksOf('guides/backup.md', 'Back up')[0]);
  const records = readFileSync(join(old.folder, 'records.yaml'), 'utf8');
  expect(records).toContain('k8s-prod-default-web');
  await old.pod.stop();
  first.hetzner.deleteServer('worker');

  writeFileSync(join(second.cluster.folder, 'records.yaml'), records);
  outputOf(await second.shell(blocksOf('guides/backup.md', 'Restore')[0]));
  const fresh = await installedIn(second, 'new-worker');
  await fresh.startPod();
  fresh.save('web.yaml', WEB);
  await fresh.follow(CREATE);
  expect((await fresh.k.ready('web')).status.loadBalancer).toEqual(old.web.status.loadBalancer);
  expect(first.hetzner.balancers()).toHaveLength(1);
});

test("a new token leaves the Secret's other keys, and the policy reaches its ConfigMap", async () => {
  const { k, follow, save } = await installedIn(await startProject());
  const secret = '/api/v1/namespaces/kube-system/secrets/hcloud';
  await k.accepted('PATCH', secret, { stringData: { network: 'k8s' } }, MERGE);
  await follow(blocksOf('guides/upgrade.md', 'Rotate the token')[0], { NEW_TOKEN: 'next' });
  expect((await k.accepted('GET', secret)).body.data).toEqual({ token: btoa('next'), network: btoa('k8s') });

  save('policy.yaml', blocksOf('guides/policy.md', 'Set a policy', 'yaml')[0]);
  await follow(blocksOf('guides/policy.md', 'Set a policy')[0]);
  const { body } = await k.accepted('GET', '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-policy');
  expect(oneLine(body.data['policy.yaml'])).toContain('maxBalancers: 2');
});
