import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { outputOf, run } from '../../dev/sandbox/processes.ts';
import { CHART, PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { add, addHccm, addHccmService, addWorkload, doctor, k, sandbox, text, useSandbox } from './doctor-rig.ts';

const IMAGE = 'registry.example.com/hcloud-warden';
const [, README_TEMPLATE] = /nameTemplate='?([^'\s]+)/.exec(readFileSync(join(PROJECT_ROOT, 'README.md'), 'utf8'));

useSandbox();

/** Gives the arguments that the command's program gets from a real shell. */
async function argumentsOf(command, env = { IMAGE, CLUSTER_NAME: '1' }) {
  const script = `helm() { printf '%s\\n' "$@"; }; kubectl() { helm "$@"; }; ${command}`;
  return outputOf(await run('/bin/sh', ['-c', script], { env }))
    .trim()
    .split('\n');
}

/** Runs the printed command through the real helm. Gives the notes, and the variables of the installed pod. */
async function install(command, env) {
  const words = (await argumentsOf(command, env)).map((word) => (word === 'manifests/chart' ? CHART : word));
  const notes = outputOf(await sandbox.cluster.helm([...words, '--set', `webhook.url=${sandbox.webhookUrl}`]));
  onTestFinished(() => sandbox.uninstall());
  const { body } = await k.accepted('GET', '/apis/apps/v1/namespaces/kube-system/deployments/hcloud-warden');
  const [container] = body.spec.template.spec.containers;
  expect(container.image).toContain(IMAGE);
  const variables = Object.fromEntries(container.env.map(({ name, value }) => [name, value]));
  return { notes, variables, secret: body.spec.template.spec.volumes[0].secret };
}

const codesOf = (denials) => denials.map(({ service, findings }) => [service, ...findings.map(({ code }) => code)]);

test('in a new cluster, the command that doctor prints admits a Service with no annotations', async () => {
  for (const [at, location] of ['hel1', 'nbg1', 'nbg1'].entries()) {
    await k.addWorker({ name: `worker-${at}`, location, network: 'k8s' });
  }
  const { installAdvice } = await doctor({ HCLOUD_NETWORK: undefined });
  expect(codesOf(installAdvice.deniedByDefault)).toEqual([[null, 'missing-name', 'missing-location']]);
  expect(installAdvice.deniedWithValues).toEqual([]);
  expect(await text()).toMatch(/would be denied:\n.*no annotations.*helm install hcloud-warden/s);
  const [createSecret, helm] = installAdvice.commands;
  await expect(argumentsOf(helm, {})).rejects.toThrow('IMAGE');
  await expect(argumentsOf(helm, { IMAGE })).rejects.toThrow('CLUSTER_NAME');
  expect(installAdvice.values.find(({ name }) => name === 'clusterName').why).toContain('must be unique');
  expect(await argumentsOf(createSecret, { HCLOUD_TOKEN: 'a b' })).toContain('--from-literal=token=a b');

  const { notes, variables } = await install(helm);
  expect(notes).toMatch(/What to do next:.*hcloud-warden doctor.*LoadBalancerHealthy/s);
  expect(notes).not.toContain('DENIED');
  expect(variables).toMatchObject({ WARDEN_NAME_TEMPLATE: README_TEMPLATE, WARDEN_CLUSTER_NAME: '1' });
  const settings = ['WARDEN_NAME_TEMPLATE', 'HCLOUD_NETWORK', 'HCLOUD_LOAD_BALANCERS_LOCATION'];
  const warden = await sandbox.startWarden({
    env: Object.fromEntries(settings.map((name) => [name, variables[name]])),
  });
  const name = 'ingress-nginx-controller';
  await k.addService(name);
  await k.ready(name);
  expect(sandbox.hetzner.balancers()).toMatchObject([
    {
      name: expect.stringMatching(/.-default-ingress-nginx-controller$/),
      location: { name: 'nbg1' },
      private_net: [{}],
    },
  ]);
  expect(await doctor()).not.toHaveProperty('installAdvice');
  expect((await sandbox.cli(['doctor', '--verbose'])).stdout).toContain(`"${sandbox.hetzner.balancers()[0].name}"`);
  await k.deleteService(name);
  await warden.stop();
});

test("beside HCCM, the command has HCCM's settings and Secret, and only warns while a Service breaks a rule", async () => {
  const hccm = {
    HCLOUD_NETWORK: `${sandbox.network.id}`,
    HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: 'eu-central',
    HCLOUD_LOAD_BALANCERS_TYPE: 'lb21',
    HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE: 'least_connections',
    HCLOUD_LOAD_BALANCERS_DISABLE_IPV6: 'true',
    HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK: 'false',
    HCLOUD_LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS: 'true',
    HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'true',
    HCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE: '10.0.0.0/16',
    HCLOUD_LOAD_BALANCERS_USES_PROXYPROTOCOL: 'false',
    HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL: '12s',
    HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT: '11s',
    HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES: '4',
    ROBOT_ENABLED: 'true',
  };
  await add('/api/v1/namespaces/kube-system/secrets', { metadata: { name: 'cloud' }, stringData: { api: 'x' } });
  await addHccm([
    ...Object.entries(hccm).map(([name, value]) => ({ name, value })),
    { name: 'HCLOUD_TOKEN', valueFrom: { secretKeyRef: { name: 'cloud', key: 'api' } } },
  ]);
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  await addHccmService('stock', {});
  await addHccmService('wrong', { name: 'wrong', 'health-check-retries': 'many' });

  const { installAdvice, codes } = await doctor();
  expect(codes).not.toContain('hccm-setting-differs');
  expect(codesOf(installAdvice.deniedByDefault)).toContainEqual(
    expect.arrayContaining(['default/stock', 'missing-name']),
  );
  expect(codesOf(installAdvice.deniedWithValues)).toEqual([['default/wrong', 'invalid-value']]);
  expect(installAdvice.commands).toHaveLength(1);
  const { variables, secret } = await install(installAdvice.commands[0]);
  expect(variables).toMatchObject({ ...hccm, WARDEN_ENFORCEMENT: 'warn', WARDEN_MANAGE: 'auto' });
  expect(secret).toMatchObject({ secretName: 'cloud', items: [{ key: 'api' }] });
});

test('beside ServiceLB and with no token, the command leaves it its Services and asks for a location', async () => {
  await addWorkload('daemonsets', 'svclb-web', { image: 'rancher/klipper-lb:v0.4.9' });
  const { installAdvice } = await doctor({ HCLOUD_TOKEN: undefined, HCLOUD_NETWORK: undefined });
  const { variables } = await install(installAdvice.commands.at(-1), { IMAGE, CLUSTER_NAME: 'prod', LOCATION: 'ash' });
  expect(variables).toMatchObject({ WARDEN_MANAGE: 'class', HCLOUD_LOAD_BALANCERS_LOCATION: 'ash' });
});

test("the chart's notes say that its defaults deny a Service with no annotations, and how to change that", async () => {
  const notes = await sandbox.install();
  onTestFinished(() => sandbox.uninstall());
  expect(notes).toMatch(/is DENIED.*nameTemplate=.*loadBalancers\.location=/s);
  expect(notes).toContain(`nameTemplate=${README_TEMPLATE}`);
});
