// Follows docs/guides/rebuild.md, with real Helm and two clusters in one simulated project.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { blocksOf } from './guide.ts';
import { managedCertificate, oneLine, startProject, userOf } from './lifecycle-rig.ts';

const [INSTALL, APPLY] = blocksOf('guides/rebuild.md', 'Under the same name')[0].split(/^(?=kubectl)/m);
const [DOCTOR, PRUNE] = blocksOf('guides/rebuild.md', 'Under another name');
const [RENAME] = blocksOf('guides/rebuild.md', 'Rename a running cluster');

const SERVICES = {
  web: {},
  guarded: { 'hcloud-warden/protect': 'true' },
  later: managedCertificate('later.example'),
  named: { name: 'stated' },
};
const ALL = Object.keys(SERVICES);
const installAs = (name: string) => INSTALL.replace('clusterName=prod', `clusterName=${name}`);

function clusterIn(sandbox) {
  const user = userOf(sandbox);
  return {
    ...user,
    apply(names: string[]) {
      const items = names.map((name) =>
        loadBalancerService(name, SERVICES[name], { ports: [{ port: 443, targetPort: 8080 }] }),
      );
      const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
      writeFileSync(join(sandbox.cluster.folder, 'services.yaml'), list);
      return user.run(APPLY);
    },
    addresses: (names: string[]) =>
      Promise.all(names.map(async (name) => (await user.k.ready(name)).status.loadBalancer.ingress[0].ip)),
    async goneClusters() {
      const { stdout } = await user.run(`${DOCTOR.trim()} --format json`);
      return JSON.parse(stdout).problems.filter(({ code }) => code === 'gone-cluster');
    },
  };
}

/** Runs the Services in a first cluster and stops it. Its server stays, and the second cluster is still empty. */
async function afterFirstCluster(name: string, services: string[]) {
  const first = await startProject();
  const second = await first.copy();
  onTestFinished(() => second.stop());
  const [old, fresh] = [first, second].map(clusterIn);
  await old.k.addWorker({ name: 'old-worker' });
  await fresh.k.addWorker({ name: 'new-worker' });
  const notes = outputOf(await old.run(installAs(name)));
  const pod = await old.startPod();
  outputOf(await old.apply(services));
  const addresses = await old.addresses(services);
  await pod.stop();
  const ids = () => first.hetzner.balancers().map(({ id }) => id);
  return { hetzner: first.hetzner, old, fresh, addresses, notes, ids, oldIds: ids() };
}

test('under the same name, every Service gets its address back and nothing is bought', async () => {
  const { hetzner, fresh, addresses, notes, ids, oldIds } = await afterFirstCluster('prod', ALL);
  expect(notes).not.toContain('clusterName');
  hetzner.deleteServer('old-worker');
  expect(outputOf(await fresh.run('hcloud-warden list', { KUBECONFIG: '/dev/null' }))).toContain('the cluster prod');
  const [{ commands }] = await fresh.goneClusters();
  expect(outputOf(await fresh.run(commands[0]))).toContain('--set clusterName=prod');

  outputOf(await fresh.run(INSTALL));
  await fresh.startPod();
  expect(await fresh.apply(ALL)).toMatchObject({ code: 0, stderr: '' });
  expect(await fresh.addresses(ALL)).toEqual(addresses);
  expect(ids()).toEqual(oldIds);
  expect(await fresh.goneClusters()).toEqual([]);
});

test("after a cluster with the default name, doctor's commands take every balancer back, with or without a twin", async () => {
  const { hetzner, fresh, addresses, notes, ids, oldIds } = await afterFirstCluster('', ALL);
  expect(oneLine(notes)).toMatch(/--set clusterName=NAME\. It must be unique/);
  const uid = hetzner.balancer('stated').labels['hcloud-warden/cluster'];
  outputOf(await fresh.run(INSTALL));
  await fresh.startPod();
  expect(await fresh.goneClusters(), 'its server is still there').toEqual([]);

  hetzner.deleteServer('old-worker');
  const { stderr } = await fresh.apply(['web', 'guarded', 'named']);
  const web = hetzner.balancer(`k8s-${uid}-default-web`).id;
  expect(stderr).toMatch(
    new RegExp(`twin of balancer ${web},.*--gone-cluster ${uid} --retained \\[twin-of-gone-cluster]`),
  );
  expect(stderr).toContain('name-held');
  await fresh.k.ready('guarded');
  expect(ids()).toHaveLength(6);

  hetzner.fault({ method: 'GET', path: /^\/servers/, status: 403, times: Number.POSITIVE_INFINITY });
  expect(await fresh.goneClusters(), 'the servers are unknown').toEqual([]);
  hetzner.clearFaults();
  const [{ commands, objects }] = await fresh.goneClusters();
  expect(objects).toEqual(oldIds.map((id) => `Balancer/${id}`));
  outputOf(await fresh.run(commands.slice(0, -1).join('\n')));
  outputOf(await fresh.apply(ALL));
  await eventuallyPasses(async () => {
    expect(await fresh.addresses(ALL)).toEqual(addresses);
    expect(hetzner.balancer('k8s-prod-default-web').id).toBe(web);
    expect(oldIds.map(fresh.k.targetsOf)).toEqual(oldIds.map(() => ['new-worker']));
  });
  expect(ids()).toEqual(oldIds);
  expect(hetzner.certificates()).toMatchObject([{ used_by: [{ id: hetzner.balancer('k8s-prod-default-later').id }] }]);
  expect(await fresh.goneClusters()).toEqual([]);
});

test('under another name, prune deletes what the old cluster left and keeps the twins', async () => {
  const { hetzner, fresh } = await afterFirstCluster('prod', ['web']);
  hetzner.deleteServer('old-worker');
  outputOf(await fresh.run(installAs('prod-2')));
  await fresh.startPod();
  expect((await fresh.apply(['web'])).stderr).toContain(PRUNE.trim());
  await fresh.k.ready('web');
  expect((await fresh.goneClusters())[0].commands.at(-1)).toBe(PRUNE.trim());
  outputOf(await fresh.run(PRUNE));
  expect(hetzner.balancers()).toMatchObject([{ name: 'k8s-prod-2-default-web' }]);
});

test('doctor offers no take-back that would cost a working balancer', async () => {
  const { hetzner, fresh } = await afterFirstCluster('old', ['web']);
  hetzner.deleteServer('old-worker');
  outputOf(await fresh.run(INSTALL));
  await fresh.startPod();
  await fresh.k.addService('web', { location: 'nbg1' });
  await fresh.k.ready('web');
  const labels = { 'hcloud-warden/cluster': 'staging', 'hcloud-warden/origin': 'created' };
  hetzner.addBalancer({ name: 'k8s-staging-default-web', location: 'nbg1', labels });
  expect(await fresh.goneClusters()).toMatchObject([
    { remedy: expect.stringContaining('another location'), commands: [expect.stringContaining('prune')] },
    { remedy: expect.stringContaining('is older'), commands: [expect.stringContaining('prune')] },
  ]);
});

test('a Service that waits for its certificate gets its balancer back, and buys no twin', async () => {
  const { hetzner, fresh, addresses, ids, oldIds } = await afterFirstCluster('old', ['later']);
  hetzner.deleteServer('old-worker');
  outputOf(await fresh.run(INSTALL));
  await fresh.startPod();
  await fresh.apply(['later']);
  await fresh.k.notReady('later', /certificate/);
  const [{ commands }] = await fresh.goneClusters();
  outputOf(await fresh.run(commands.slice(0, -1).join('\nsleep 2\n')));
  expect([await fresh.addresses(['later']), ids()]).toEqual([addresses, oldIds]);
});

test('a balancer that was released is taken back with one command, and then obeys its Service', async () => {
  const { hetzner, old, fresh, addresses } = await afterFirstCluster('prod', ['web']);
  outputOf(await old.run(blocksOf('guides/teardown.md', 'Remove hcloud-warden')[0]));
  hetzner.deleteServer('old-worker');
  outputOf(await fresh.run(INSTALL));
  await fresh.startPod();
  const [command] = (await fresh.apply(['web'])).stderr.match(/hcloud load-balancer add-label .*=default/);
  outputOf(await fresh.run(command));
  outputOf(await fresh.apply(['web']));
  expect(await fresh.addresses(['web'])).toEqual(addresses);
  await fresh.k.deleteService('web');
  expect(hetzner.balancers()).toEqual([]);
});

test('a renamed cluster keeps its balancers and certificates', async () => {
  const { hetzner, old, ids, oldIds } = await afterFirstCluster('prod', ['later']);
  outputOf(await old.run(RENAME, { OLD: 'prod', NEW: 'live' }));
  await old.startPod();
  await old.k.addWorker({ name: 'added' });
  await eventuallyPasses(() => expect(old.k.targetsOf(oldIds[0])).toContain('added'));
  expect(ids()).toEqual(oldIds);
  expect(hetzner.certificates()).toMatchObject([{ labels: { 'hcloud-warden/cluster': 'live' } }]);
});

test("every install in the manual sets the cluster's name, and the overlay does so for the plain manifests", async () => {
  const docs = readdirSync(join(PROJECT_ROOT, 'docs'), { recursive: true }).filter((name) => name.endsWith('.md'));
  const pages = ['README.md', ...docs.map((name) => `docs/${name}`)];
  const installs = pages
    .flatMap((page) => readFileSync(join(PROJECT_ROOT, page), 'utf8').match(/^```\w+\n.*?^```/gms) ?? [])
    .filter((block) => /helm install hcloud-warden|: manifests\/chart/.test(block));
  for (const block of [blocksOf('start.md', 'Install')[1], INSTALL]) expect(installs.join()).toContain(block);
  expect(installs.filter((block) => !block.includes('clusterName'))).toEqual([]);

  const sandbox = await startProject();
  mkdirSync(join(sandbox.cluster.folder, 'overlay'));
  const [overlay] = blocksOf('start.md', 'Without Helm', 'yaml');
  writeFileSync(join(sandbox.cluster.folder, 'overlay/kustomization.yaml'), overlay);
  const commands = 'kubectl apply -k overlay; kubectl -n kube-system set env deployment/hcloud-warden --list';
  expect(outputOf(await userOf(sandbox).run(commands))).toContain('WARDEN_CLUSTER_NAME=prod');
});
