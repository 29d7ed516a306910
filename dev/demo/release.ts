import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { reportRolledOut } from '../sandbox/deployment-status.ts';
import { eventually } from '../sandbox/eventually.ts';
import { outputOf } from '../sandbox/processes.ts';
import { CHART } from '../sandbox/product.ts';
import type { Sandbox, Warden } from '../sandbox/sandbox.ts';
import { WARDEN_NAME, WARDEN_NAMESPACE, webhooksAnswer } from '../sandbox/warden.ts';
import { repeat } from './loop.ts';
import { NETWORK } from './stage.ts';

/** The values of the README's install command. */
export const INSTALL_VALUES = {
  clusterName: 'prod',
  image: { repository: 'registry.example.com/hcloud-warden' },
  hcloud: { network: NETWORK },
  nameTemplate: 'k8s-{cluster}-{namespace}-{name}',
  loadBalancers: { location: 'fsn1' },
};

export const LOG_FILE = 'hcloud-warden.log';

const DEPLOYMENT = `/apis/apps/v1/namespaces/${WARDEN_NAMESPACE}/deployments/${WARDEN_NAME}`;
const CORE = `/api/v1/namespaces/${WARDEN_NAMESPACE}`;

/** Stands in for the kubelet: one process follows the chart's Deployment, with its arguments, variables and volumes. */
function followDeployment({ cluster, hetzner, startWarden }: Sandbox): () => Promise<void> {
  const root = join(cluster.folder, 'container');
  let running: { template: string; process: Warden } | undefined;
  let failedTemplate: string | undefined;
  let written = '';

  async function dataOf(resource: 'secrets' | 'configmaps', name: string): Promise<Record<string, string>> {
    const { data = {} } = (await cluster.api('GET', `${CORE}/${resource}/${name}`)).body;
    if (resource === 'configmaps') return data;
    return Object.fromEntries(Object.keys(data).map((key) => [key, Buffer.from(data[key], 'base64').toString()]));
  }

  async function mount({ volumes, containers: [{ volumeMounts }] }): Promise<void> {
    for (const { name, mountPath } of volumeMounts) {
      const { secret, configMap } = volumes.find((volume) => volume.name === name);
      const data = await (secret ? dataOf('secrets', secret.secretName) : dataOf('configmaps', configMap.name));
      for (const { key, path } of secret?.items ?? Object.keys(data).map((key) => ({ key, path: key }))) {
        const file = join(root, mountPath, path);
        mkdirSync(dirname(file), { recursive: true });
        if (data[key] === undefined) rmSync(file, { force: true });
        else {
          // The process must never read half a file.
          writeFileSync(`${file}.new`, data[key], { mode: 0o600 });
          renameSync(`${file}.new`, file);
        }
      }
    }
  }

  async function start({ args, env: variables }): Promise<Warden> {
    const mounted = (text?: string) => text?.replace('/etc/hcloud-warden/', `${root}/etc/hcloud-warden/`);
    const env = { HCLOUD_TOKEN: undefined };
    for (const { name, value, valueFrom } of variables) {
      const reference = valueFrom?.secretKeyRef;
      env[name] = reference ? (await dataOf('secrets', reference.name))[reference.key] : mounted(value);
    }
    // No value of the chart leads to the real Hetzner.
    Object.assign(env, { HCLOUD_ENDPOINT: hetzner.endpoint, ROBOT_ENDPOINT: hetzner.robotEndpoint });
    return startWarden({ namespace: WARDEN_NAMESPACE, args: args.slice(1).map(mounted), env, wait: 'ready' });
  }

  return async () => {
    const log = running?.process.logs() ?? written;
    if (log !== written) writeFileSync(join(cluster.folder, LOG_FILE), log);
    written = log;

    const { status, body: deployment } = await cluster.api('GET', DEPLOYMENT);
    const old = running;
    if (status === 404 || deployment.spec.replicas === 0) running = undefined;
    else {
      const pod = deployment.spec.template.spec;
      const template = deployment.metadata.uid + JSON.stringify(deployment.spec.template);
      await mount(pod);
      // As in a rolling update, the old process serves until the new one is ready, and goes on if that fails.
      if (template === failedTemplate) return;
      failedTemplate = template;
      if (template !== old?.template) running = { template, process: await start(pod.containers[0]) };
      failedTemplate = undefined;
    }
    if (old !== running) await old?.process.stop();
    if (status === 200) await reportRolledOut(cluster.api, deployment);
  };
}

/** Installs the chart as the README does, with any further flags, and keeps its Deployment running until `signal` aborts. */
export async function install(sandbox: Sandbox, signal: AbortSignal, flags: string[] = []): Promise<void> {
  const { cluster, hetzner } = sandbox;
  await cluster.api('POST', `${CORE}/secrets`, {
    metadata: { name: 'hcloud' },
    stringData: { token: hetzner.token, network: NETWORK },
  });
  const args = ['install', WARDEN_NAME, CHART, '--namespace', WARDEN_NAMESPACE, '--values', '-', ...flags];
  outputOf(await cluster.helm(args, { input: JSON.stringify(INSTALL_VALUES) }));
  const follow = followDeployment(sandbox);
  await follow();
  await eventually(() => webhooksAnswer(cluster));
  void repeat(signal, follow);
}
