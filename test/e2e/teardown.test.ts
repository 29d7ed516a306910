// Follows docs/guides/teardown.md and terraform.md, with real Helm.
import { expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { blocksOf } from './guide.ts';
import { managedCertificate, oneLine, startProject, userOf } from './lifecycle-rig.ts';

const [INSTALL] = blocksOf('guides/rebuild.md', 'Under the same name')[0].split(/^(?=kubectl)/m);
const [DESTROY] = blocksOf('guides/terraform.md', 'Destroy a cluster');
const [REMOVE] = blocksOf('guides/teardown.md', 'Remove hcloud-warden');
const [DELETE_RELEASED] = blocksOf('guides/teardown.md', 'Delete released balancers');
const GONE = { KUBECONFIG: '/dev/null' };

async function clusterWith(services: Record<string, Record<string, string>>) {
  const sandbox = await startProject();
  const { hetzner } = sandbox;
  const user = userOf(sandbox);
  const { k, run } = user;
  hetzner.addBalancer({ name: 'adopted' });
  await k.addWorker({ name: 'worker' });
  outputOf(await run(INSTALL));
  const pod = await user.startPod();
  // Each Service waits for the one before it, so that Hetzner lists the balancers in this order.
  for (const [name, annotations] of Object.entries(services)) {
    await k.addService(name, { name, ...annotations });
    await k.ready(name);
  }
  return {
    ...user,
    hetzner,
    pod,
    names: () => hetzner.balancers().map(({ name }) => name),
    async standings(env = {}) {
      const { balancers } = JSON.parse(outputOf(await run('hcloud-warden list --format json', env)));
      return Object.fromEntries(balancers.map(({ name, standing, cluster }) => [name, `${standing} ${cluster}`]));
    },
    async destroy(commands = DESTROY) {
      const { code, stdout, stderr } = await run(commands, GONE);
      expect(/^terraform destroy$/m.test(stdout), 'whether the guard let terraform run').toBe(code === 0);
      return { code, text: oneLine(stdout + stderr) };
    },
  };
}

test('after the removal, the guard lets terraform destroy run only once nothing that the cluster created is left', async () => {
  const { k, hetzner, run, pod, names, standings, destroy } = await clusterWith({
    web: managedCertificate('web.example'),
    kept: { 'hcloud-warden/retain': 'true' },
    guarded: { 'hcloud-warden/protect': 'true' },
    taken: {},
    moved: {},
    adopted: {},
  });
  await pod.stop();
  outputOf(await run(REMOVE));
  expect(outputOf(await run('hcloud-warden release --cluster-name prod'))).toContain('Nothing to release');
  expect(hetzner.balancer('adopted').labels).toEqual({});
  expect(await standings()).toMatchObject({ web: 'in-use prod', kept: 'in-use prod' });
  expect(await standings(GONE)).toMatchObject({ web: 'released prod', kept: 'released prod', adopted: 'unowned null' });
  expect(outputOf(await run('hcloud-warden doctor || true')), 'a reinstall').toContain('--set clusterName=prod');

  await hetzner.serveBackend('worker', (await k.service('kept')).spec.ports[0].nodePort);
  await eventually(() => hetzner.balancer('kept').targets[0].health_status[0].status === 'healthy');
  expect(await destroy()).toMatchObject({ code: 1, text: expect.stringContaining('may still run') });
  expect(names()).toHaveLength(6);

  hetzner.deleteServer('worker');
  hetzner.edit('taken', ({ labels }) => Object.assign(labels, { 'hcloud-ccm/service-uid': 'of-another-cluster' }));
  hetzner.edit('moved', ({ labels }) => Object.assign(labels, { 'hcloud-warden/cluster': 'next' }));
  expect(await destroy(DESTROY.replace('prod', 'prdo'))).toMatchObject({
    code: 1,
    text: expect.stringContaining('next, prod.'),
  });
  expect((await destroy(DESTROY.replace('--retained', '--dry-run'))).code).toBe(1);
  expect(names()).toHaveLength(6);
  expect((await destroy(DESTROY.replace('--retained', ''))).code).toBe(1);
  expect(names()).toEqual(['adopted', 'kept', 'guarded', 'taken', 'moved']);
  expect(hetzner.certificates()).toEqual([]);

  const { code, text } = await destroy();
  expect(code).toBe(1);
  expect(text).toMatch(/It is protected.*HCCM has taken it.*The cluster "next" has taken it/);
  outputOf(await run(text.match(/hcloud load-balancer \S+ \d+ \S+/g).join('\n')));
  expect((await destroy()).code).toBe(0);
  expect(names()).toEqual(['adopted', 'taken', 'moved']);

  expect(await destroy()).toMatchObject({ code: 1, text: expect.stringContaining('--allow-no-match') });
  expect((await destroy(DESTROY.replace('--retained', '--allow-no-match'))).code).toBe(0);
});

test('the guard counts a certificate that a balancer of someone else uses, and not an adopted balancer', async () => {
  const { hetzner, pod, names, destroy } = await clusterWith({ web: managedCertificate('web.example'), adopted: {} });
  await pod.stop();
  hetzner.deleteServer('worker');
  const http = { certificates: [hetzner.certificates()[0].id] };
  hetzner.addBalancer({
    name: 'other',
    services: [{ listen_port: 443, destination_port: 80, protocol: 'https', http }],
  });
  expect(await destroy()).toMatchObject({ code: 1, text: expect.stringContaining('still has: certificate') });
  hetzner.deleteBalancer('other');
  expect((await destroy()).code).toBe(0);
  expect(names()).toEqual(['adopted']);
});

test('prune deletes a released balancer once its Service is gone, under the ignore label and after the removal', async () => {
  const { k, hetzner, run, pod, names, standings } = await clusterWith({
    ignored: managedCertificate('ignored.example'),
    web: managedCertificate('web.example'),
    stays: {},
  });
  outputOf(await run('kubectl label service ignored hcloud-warden/ignore=true'));
  await eventuallyPasses(async () => expect((await k.service('ignored')).metadata.finalizers).toBeUndefined());
  expect(outputOf(await run('hcloud-warden prune'))).toContain('Nothing to delete');
  await k.deleteService('ignored');
  expect(await standings()).toMatchObject({ ignored: 'released prod' });
  expect(oneLine((await run('hcloud-warden doctor')).stdout)).toContain('"hcloud-warden prune" deletes it');
  outputOf(await run('hcloud-warden prune'));
  expect(names()).toEqual(['adopted', 'web', 'stays']);
  expect(hetzner.certificates()).toHaveLength(1);

  await pod.stop();
  outputOf(await run(REMOVE));
  await k.deleteService('web');
  expect(oneLine((await run('hcloud-warden prune')).stderr)).toMatch(/--cluster-name.*in this project: prod/);
  expect(outputOf(await run(DELETE_RELEASED))).toContain('released by the cluster prod');
  expect(names()).toEqual(['adopted', 'stays']);
  expect(hetzner.certificates()).toEqual([]);
});
