// Follows docs/guides/moving.md with real Helm. The traffic tests count the requests of a move on real kube-proxy.
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { denial } from './balancer-rig.ts';
import { blocksOf } from './guide.ts';
import { type HelmRig, startHelmRig } from './helm-rig.ts';

let k: HelmRig;
beforeAll(async () => {
  k = await startHelmRig();
});
afterAll(() => k?.stop());

async function succeeds(commands) {
  const result = await k.shell(commands);
  expect(result.code, result.stderr).toBe(0);
}

/** Opens the Service's NodePorts, and then says that it has ready pods. */
async function startPods(key) {
  const [namespace, name] = key.split('/');
  await eventually(() => k.service(key));
  await k.runPods(key, k.workers);
  await k.accepted('POST', `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`, {
    metadata: { name, labels: { 'kubernetes.io/service-name': name } },
    addressType: 'IPv4',
    endpoints: k.workers.map((nodeName) => ({ nodeName, addresses: ['10.244.0.1'] })),
  });
}
const servicesIn = (answers) => [...new Set(answers.map((answer) => answer.replace(/^worker-\d /, '')))].sort();
const listenerWrites = (name) => k.writesTo(name).filter((write) => write.endsWith('_service'));

test('to another ingress controller, with a guest', async () => {
  const section = 'To another ingress controller';
  const [install, finish] = blocksOf('guides/moving.md', section);
  const [OLD, NEW, NAME] = ['ingress-nginx/ingress-nginx-controller', 'traefik/traefik', 'ingress-nginx'];
  const { folder } = k.cluster;
  cpSync(join(folder, 'traefik/traefik'), join(folder, 'nginx'), { recursive: true });
  const annotations = { 'load-balancer.hetzner.cloud/name': NAME, 'hcloud-warden/share-with': 'default' };
  writeFileSync(
    join(folder, 'nginx.json'),
    JSON.stringify({ fullnameOverride: 'ingress-nginx-controller', service: { annotations } }),
  );
  await succeeds('helm install ingress-nginx ./nginx -n ingress-nginx --create-namespace -f nginx.json --wait');
  await k.addService('smtp', { name: NAME }, { ports: [25] });
  await Promise.all([startPods(OLD), startPods('default/smtp')]);
  await Promise.all([k.answer(NAME, 80), k.answer(NAME, 25)]);
  const { ingress } = (await k.service(OLD)).status.loadBalancer;

  k.writeValues(blocksOf('guides/moving.md', section, 'yaml')[0]);
  const unasked = await k.shell(`${install.split('\n')[1]}`);
  expect(unasked.stderr).toContain('[sharing-not-allowed]');
  await succeeds('helm uninstall traefik -n traefik');
  k.hetzner.clearRequests();
  await succeeds(install.replace('share-with=traefik', 'share-with=default,traefik'));
  const waiting = await k.service(NEW);
  expect([k.conditionOf(waiting).reason, waiting.status.loadBalancer]).toEqual(['WaitingToReplace', {}]);
  expect(k.hetzner.writes()).toEqual([]);
  expect((await k.cli(['doctor'])).stdout).not.toContain('not-ready');
  await startPods(NEW);

  let answers = [];
  const ofGuest = await k.answersDuring(NAME, 25, async () => {
    answers = await k.answersDuring(NAME, 80, () => succeeds(finish));
  });
  expect([servicesIn(answers), servicesIn(ofGuest)]).toEqual([[`${OLD}:80`, `${NEW}:80`], ['default/smtp:25']]);
  expect(listenerWrites(NAME)).toEqual(['update_service', 'update_service']);
  expect((await k.service(NEW)).status.loadBalancer.ingress).toEqual(ingress);
  await k.ready('smtp');

  await k.deleteService('smtp');
  await succeeds('helm uninstall traefik -n traefik --wait');
  expect(k.hetzner.balancers()).toEqual([]);
});

test('one upgrade renames a Service, and a rollback renames it back', async () => {
  const [upgrade, rollback] = blocksOf('guides/moving.md', 'Rename a Service')[0].trim().split('\n');
  const NAME = 'k8s-default-traefik';
  await succeeds('helm install traefik traefik/traefik --wait');
  await startPods('default/traefik');
  await k.answer(NAME, 80);
  const { id } = k.hetzner.balancer(NAME);
  expect(denial(await k.tryService('edge', { name: NAME }))).toMatch(
    /replaces: "default\/traefik".*docs\/guides\/moving\.md/,
  );

  k.writeValues(blocksOf('guides/moving.md', 'Rename a Service', 'yaml')[0]);
  for (const [command, from, to] of [
    [upgrade, 'traefik', 'edge'],
    [rollback, 'edge', 'traefik'],
  ]) {
    k.hetzner.clearRequests();
    const answers = await k.answersDuring(NAME, 80, async () => {
      const deploying = succeeds(command);
      await k.notReady(from, /until that Service has a ready pod/);
      await startPods(`default/${to}`);
      await Promise.all([deploying, k.gone(from)]);
    });
    expect(servicesIn(answers)).toEqual(['default/edge:80', 'default/traefik:80']);
    expect(listenerWrites(NAME)).toEqual(['update_service', 'update_service']);
    expect(k.hetzner.balancers()).toMatchObject([
      { id, labels: { 'hcloud-warden/service-uid': (await k.ready(to)).metadata.uid } },
    ]);
    await k.accepted('DELETE', `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/${from}`);
  }
});

test('a rename that Helm rolls back on failure loses no request, and the way back keeps the address', async () => {
  const [upgrade] = blocksOf('guides/moving.md', 'Rename a Service')[0].split('\n');
  const NAME = 'k8s-default-traefik';
  const { id } = k.hetzner.balancer(NAME);
  const answers = await k.answersDuring(NAME, 80, async () => {
    // The Deployment changes too. With nothing else to wait for, Helm may look before `Reconciling` is set.
    const failing = `${upgrade} --set deployment.replicas=3 --rollback-on-failure --timeout 3s`;
    expect(await k.shell(failing)).toMatchObject({ code: 1 });
    await Promise.all([k.gone('edge'), k.notReady('traefik', /has lost its successor/)]);
  });
  expect(servicesIn(answers)).toEqual(['default/traefik:80']);

  await succeeds(blocksOf('guides/moving.md', 'If the move fails')[0].replace('REVISION', '1'));
  const { uid } = (await k.ready('traefik')).metadata;
  expect(k.hetzner.balancers()).toMatchObject([{ id, labels: { 'hcloud-warden/service-uid': uid } }]);
  await succeeds('helm uninstall traefik --wait');
  expect(k.hetzner.balancers()).toEqual([]);
});

test("a successor's health check that no target passes gives way to one that does", async () => {
  await k.addService('first', { name: 'checked' });
  await startPods('default/first');
  await k.answer('checked', 80);
  await k.addService('second', { 'hcloud-warden/replaces': 'first', 'health-check-port': '9' });
  await startPods('default/second');
  await k.deleteService('first');
  await eventually(async () => expect(await k.progressOf('second')).toEqual(['Stalled ChangeRolledBack']));
  await eventually(async () => expect((await k.hetzner.request('checked', 80)).body).toContain('default/second:80'));
});
