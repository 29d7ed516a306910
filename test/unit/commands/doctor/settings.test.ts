import { expect, test } from 'vitest';
import { givenSettings, mergeSettings } from '../../../../src/cli/run/read-cluster.ts';
import { KubeClient } from '../../../../src/kube/client.ts';
import { deploymentVariables } from '../../../../src/state/installation.ts';
import { readOnly } from '../../../../src/state/read-once.ts';

const IN_CLUSTER = 'http://127.0.0.1:3/v1';
const LOCAL = 'http://127.0.0.1:2/v1';
const SECRET = { data: { key: btoa('from-secret'), HCLOUD_NETWORK: btoa('from-env-from') } };

const client = new KubeClient({
  async send({ beforeSend }) {
    beforeSend?.();
    return { status: 200, text: JSON.stringify(SECRET) };
  },
});

async function settingsUnder(container, env = {}, flags = {}) {
  const volumes = [{ name: 'v', secret: { secretName: 's', items: [{ key: 'key', path: 'token' }] } }];
  const spec = { volumes, containers: [{ volumeMounts: [{ name: 'v', mountPath: '/etc/hcloud' }], ...container }] };
  const workload = { metadata: { name: 'warden', namespace: 'infra' }, spec: { template: { spec } } };
  return mergeSettings(flags, env, await deploymentVariables(client, workload, givenSettings(flags, env)));
}

const envOf = (variables) => ({ env: Object.entries(variables).map(([name, value]) => ({ name, value })) });
const INSTALLED = envOf({ HCLOUD_TOKEN_FILE: '/etc/hcloud/token', HCLOUD_ENDPOINT: IN_CLUSTER });

test("the cluster's endpoint gets only the cluster's token, and only when no endpoint is given", async () => {
  const hetzner = async (env) => (await settingsUnder(INSTALLED, env)).hetzner;
  expect(await hetzner({})).toMatchObject({ token: { value: 'from-secret' }, endpoint: IN_CLUSTER });
  expect(await hetzner({ HCLOUD_ENDPOINT: LOCAL })).toMatchObject({ token: { value: 'from-secret' }, endpoint: LOCAL });
  for (const env of [{ HCLOUD_TOKEN: 'mine' }, { HCLOUD_TOKEN_FILE: 'mine' }]) {
    const { token, endpoint } = await hetzner(env);
    expect(token.value ?? token.file).toBe('mine');
    expect(endpoint).not.toBe(IN_CLUSTER);
  }
});

test('a path in the pod is never taken for a local file', async () => {
  const { hetzner } = await settingsUnder(envOf({ HCLOUD_TOKEN_FILE: '/home/admin/token' }));
  expect(hetzner.token).toBeUndefined();
});

test("the pod's flags beat its variables, and the command's own beat both", async () => {
  const container = {
    args: ['serve', '--manage=class', '--name-template', '{name}'],
    envFrom: [{ secretRef: { name: 's' } }],
    ...envOf({ WARDEN_MANAGE: 'all', HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1' }),
  };
  expect((await settingsUnder(container)).policy).toMatchObject({
    manage: 'class',
    nameTemplate: '{name}',
    network: 'from-env-from',
  });
  const env = { WARDEN_MANAGE: 'auto', HCLOUD_NETWORK: '', HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: 'us-east' };
  const { policy } = await settingsUnder(container, env, { nameTemplate: '' });
  expect(policy).toMatchObject({ manage: 'auto', nameTemplate: undefined, network: undefined });
  expect(Object.values(policy.defaults)).toEqual(['us-east']);
});

test('a bad installed setting is blamed on the Deployment', async () => {
  await expect(settingsUnder({ args: ['--manage=most'] })).rejects.toThrow(/"most".*Deployment infra\/warden/);
});

test.each([
  { HCLOUD_ENDPOINT: 'ftp://127.0.0.1' },
  { HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1', HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: 'eu-central' },
  { ROBOT_USER: 'user', ROBOT_ENABLED: 'true' },
])('%j is blamed on the Deployment only when it comes from there', async (variables) => {
  await expect(settingsUnder(envOf(variables))).rejects.toThrow(/\(from the Deployment infra\/warden\)$/);
  await expect(settingsUnder({}, variables)).rejects.toThrow(new RegExp(`^${Object.keys(variables)[0]}[^(]+$`));
});

test('the client refuses to write', async () => {
  await expect(readOnly(client).mergePatch('/api/v1/nodes/a', {})).rejects.toThrow('read-only');
});
