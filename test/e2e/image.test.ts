// Runs the steps of a release against a registry on loopback, and then runs what they published.
import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import {
  BUILD_TIMEOUT_MS,
  type ImageBuilder,
  startImageBuilder,
  whyNoImages,
} from '../../dev/sandbox/image-builder.ts';
import { freePort } from '../../dev/sandbox/ports.ts';
import { outputOf, run, startDaemon } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../dev/sandbox/reaper.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import manifest from '../../package.json' with { type: 'json' };
import { outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, logLines, probe } from './operations/replica.ts';

const DEPLOYMENT = '/apis/apps/v1/namespaces/kube-system/deployments/hcloud-warden';
const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';
const { version } = manifest;

const obstacle = whyNoImages();
if (obstacle) console.warn(`Skipping the tests of the image: ${obstacle}.`);

/** Gives the arguments with which buildah mounts these files at `path`, readable by any user. */
function volume(path: string, files: Record<string, string>) {
  const folder = join(temporaryFolder('volume'), 'files');
  mkdirSync(folder);
  chmodSync(folder, 0o755);
  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(folder, name), content);
    chmodSync(join(folder, name), 0o644);
  }
  return ['--volume', `${folder}:${path}:ro`];
}

/** The process at the end of a chain of children. buildah passes no signal on to the program that it runs. */
function innermost(pid: number): number {
  const [child] = readdirSync(`/proc/${pid}/task`).flatMap(
    (task) => readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').match(/\d+/g) ?? [],
  );
  return child ? innermost(Number(child)) : pid;
}

describe.skipIf(obstacle)('a release', () => {
  const out = temporaryFolder('release');
  let builder: ImageBuilder;
  let sandbox: Sandbox;
  let repository: string;
  let imageOutputs: string;

  beforeAll(async () => {
    builder = await startImageBuilder();
    sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false } });
    repository = `${builder.registry}/owner/warden`;
    const step = async (name, env) => {
      const PATH = dirname(sandbox.cluster.tools.helm) + delimiter + env.PATH;
      const settings = { PATH, TAG: `v${version}`, IMAGE: `${builder.registry}/Owner/Warden`, OUT: out };
      const options = { env: { ...env, ...settings }, timeoutMs: BUILD_TIMEOUT_MS };
      return outputOf(await run(join(PROJECT_ROOT, 'scripts/release.sh'), [name], options));
    };
    await step('package', { PATH: process.env.PATH, HOME: out });
    imageOutputs = await step('image', builder.env);
    await step('chart', builder.env);
  }, 2 * BUILD_TIMEOUT_MS);
  afterAll(() => Promise.all([sandbox?.stop(), builder?.stop()]));

  test('prints the digest that the attestations need, of an image for both architectures', async () => {
    const reply = await fetch(`http://${builder.registry}/v2/owner/warden/manifests/${version}`, {
      headers: { accept: 'application/vnd.oci.image.index.v1+json' },
    });
    expect(imageOutputs).toBe(`name=${repository}\ndigest=${reply.headers.get('docker-content-digest')}\n`);
    const { manifests } = await reply.json();
    expect(manifests.map(({ platform }) => platform.architecture).sort()).toEqual(['amd64', 'arm64']);
    for (const { digest, platform } of manifests) {
      const container = await builder.buildah('from', '--arch', platform.architecture, `${repository}@${digest}`);
      const root = await builder.buildah('mount', container);
      expect(readFileSync(join(root, 'etc/arch'), 'utf8')).toBe(platform.architecture);
      expect(readdirSync(join(root, 'app')).sort()).toEqual(['chunks', 'main.js', 'package.json']);
      expect(readdirSync(root)).not.toContain('build');
    }
  });

  test('lists the packages in the bundle, and names the image in the npm tarball', async () => {
    const names = JSON.parse(readFileSync(join(out, 'bundle.cdx.json'), 'utf8')).components.map(({ name }) => name);
    expect(names).toEqual(expect.arrayContaining(Object.keys(manifest.dependencies)));
    expect(names).not.toContain('vitest');
    outputOf(await run('tar', ['-xzf', `hcloud-warden-${version}.tgz`], { cwd: out }));
    expect(outputOf(await run(join(out, 'package/dist/main.js'), ['--version']))).toContain(version);
    const rendered = outputOf(await sandbox.cluster.kubectl(['kustomize', join(out, 'package/manifests')]));
    expect(rendered).toContain(`image: ${repository}:${version}\n`);
  });

  test("has a chart whose image does the main job as the pod's user, with in-cluster credentials", async () => {
    const { cluster, hetzner } = sandbox;
    const k = outcomeDriverFor(sandbox);
    const [port, metricsPort] = [await freePort(), await freePort()];
    const values = {
      host: '127.0.0.1',
      webhook: { port, url: `https://127.0.0.1:${port}` },
      metrics: { port: metricsPort },
      hcloud: { endpoint: hetzner.endpoint, network: 'k8s' },
      // Nothing listens there. The API server is not among the exceptions, and must be reached all the same.
      proxy: { url: 'http://127.0.0.1:2', noProxy: new URL(hetzner.endpoint).host },
    };
    const chart = [`oci://${repository}/charts/hcloud-warden`, '--version', version, '--plain-http'];
    const install = ['install', 'hcloud-warden', ...chart, '--namespace', 'kube-system', '--values', '-'];
    outputOf(await cluster.helm(install, { input: JSON.stringify(values) }));
    const pod = (await k.accepted('GET', DEPLOYMENT)).body.spec.template.spec;
    const [container] = pod.containers;
    expect(container.image).toBe(`${repository}:${version}`);

    const working = await builder.buildah('from', container.image);
    const { config } = JSON.parse(await builder.buildah('inspect', working)).OCIv1;
    const { runAsUser, runAsGroup } = pod.securityContext;
    expect(config).toMatchObject({ User: `${runAsUser}:${runAsGroup}`, Cmd: ['serve'] });
    expect(Object.keys(config.ExposedPorts).sort()).toEqual(['8080/tcp', '9443/tcp']);

    const token = await cluster.tokenFor('kube-system', pod.serviceAccountName);
    const variables = [
      ...container.env.map(({ name, value }) => `${name}=${value}`),
      `KUBERNETES_SERVICE_HOST=${cluster.apiServer.address}`,
      `KUBERNETES_SERVICE_PORT=${cluster.apiServer.port}`,
      `ROBOT_ENDPOINT=${hetzner.robotEndpoint}`,
    ];
    const mounts = [];
    for (const { name, mountPath } of container.volumeMounts) {
      const { configMap } = pod.volumes.find((each) => each.name === name);
      const stored =
        configMap && (await k.accepted('GET', `/api/v1/namespaces/kube-system/configmaps/${configMap.name}`));
      mounts.push(...volume(mountPath, stored ? stored.body.data : { token: hetzner.token }));
    }
    const options = [
      ...['--cap-drop', 'all'],
      ...variables.flatMap((variable) => ['--env', variable]),
      ...volume(SERVICE_ACCOUNT, { token, 'ca.crt': cluster.ca, namespace: 'kube-system' }),
      ...mounts,
    ];
    const command = [...(container.command ?? config.Entrypoint), ...container.args];
    const warden = startDaemon('buildah', ['run', ...options, working, '--', ...command], { env: builder.env });
    onTestFinished(() => warden.stop());
    for (const { httpGet } of [container.startupProbe, container.livenessProbe, container.readinessProbe]) {
      const { containerPort } = container.ports.find(({ name }) => name === httpGet.port);
      const passes = async () => (await probe({ metricsPort: containerPort }, httpGet.path)) === '200 ok';
      await warden.until(httpGet.path, passes);
    }
    expect(await (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text()).toMatch(
      /nodejs_version_info.*"v24\./,
    );

    await expectDenials(cluster);
    await k.addWorkers('worker-1');
    await k.request('web');
    await k.converged('web', ['worker-1']);
    await k.deleteService('web');
    await k.expectNothingLeft();
    const pid = innermost(warden.pid);
    expect(readFileSync(`/proc/${pid}/status`, 'utf8')).toMatch(
      new RegExp(`^Uid:\\s+${runAsUser}\\s.*^CapEff:\\s+0+$`, 'ms'),
    );
    process.kill(pid, 'SIGTERM');
    expect(await warden.exited).toEqual({ code: 0, signal: null });
    expect(logLines(warden).filter(({ level }) => level !== 'info')).toEqual([]);
    expect(logLines(warden).at(-1).msg).toBe('Stopped');
  });
});
