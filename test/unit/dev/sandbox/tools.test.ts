import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { outputOf, run } from '../../../../dev/sandbox/processes.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { currentPlatform, TOOLS } from '../../../../dev/sandbox/tool-catalogue.ts';
import { findClusterTools, findTool } from '../../../../dev/sandbox/tools.ts';

const site = new Map();
const server = createServer(({ url }, response) => response.writeHead(site.has(url) ? 200 : 404).end(site.get(url)));
let folder: string;
let progress: string[];

beforeAll(() => once(server.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => void server.close());
beforeEach(() => {
  site.clear();
  folder = temporaryFolder('tools');
  progress = [];
});

const options = (env = {}) => ({
  env: { XDG_CACHE_HOME: join(folder, 'cache'), ...env },
  releaseBaseUrl: `http://127.0.0.1:${server.address().port}`,
  onProgress: (message) => progress.push(message),
});
const outputFrom = async (program) => outputOf(await run(program, [])).trim();
const cachedFiles = () =>
  readdirSync(join(folder, 'cache'), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ name }) => name);

function script(path, body) {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  writeFileSync(join(folder, path), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return join(folder, path);
}

/** Publishes a program that prints `version`, laid out as its project does. */
async function publish(name, version) {
  const { file, checksums, member } = TOOLS[name].release(currentPlatform());
  let download = script(`site/${member ?? name}`, `echo ${version}`);
  if (member) {
    download = join(folder, 'archive.tar.gz');
    outputOf(await run('tar', ['-czf', download, '-C', join(folder, 'site'), member]));
  }
  const content = readFileSync(download);
  const sum = createHash('sha256').update(content).digest('hex');
  site.set(`/${file}`, content);
  site.set(`/${checksums}`, member ? `${'0'.repeat(64)}  other.zip\n${sum}  ${basename(file)}\n` : sum);
  return `/${file}`;
}

test('each tool is taken on its own, from KUBEBUILDER_ASSETS before PATH', async () => {
  const expected = {
    etcd: script('assets/etcd', 'echo etcd Version: 3.5.0'),
    apiServer: script('assets/kube-apiserver', 'echo Kubernetes v1.32.0'),
    kubectl: script('bin/kubectl', 'echo Client Version: v1.33.1'),
    helm: script('bin/helm', 'echo v4.0.0'),
  };
  script('bin/etcd', 'echo etcd Version: 3.6.0');
  expect(
    await findClusterTools(options({ KUBEBUILDER_ASSETS: join(folder, 'assets'), PATH: join(folder, 'bin') })),
  ).toEqual(expected);
  expect(progress).toEqual([]);
});

test('a kubectl that is distant, broken or a dispatcher is passed over', async () => {
  for (const [name, version] of Object.entries({ etcd: '3.5.0', 'kube-apiserver': 'v1.34.0', helm: 'v4.2.0' })) {
    script(`bin/${name}`, `echo ${version}`);
  }
  const candidates = [
    script('old/kubectl', 'echo v1.32.0'),
    script('broken/kubectl', 'echo v1.34.0; exit 1'),
    script('google-cloud-sdk/bin/kubectl', 'echo v1.34.0'),
    script('dispatching/kubectl', 'echo v1.34.0-dispatcher'),
    script('bin/kubectl', 'echo v1.34.0'),
  ];
  const { kubectl } = await findClusterTools(options({ PATH: candidates.map(dirname).join(delimiter) }));
  expect(kubectl).toBe(candidates.at(-1));
});

test('conda-forge comes before a download, through the first client that works', async () => {
  const helm = script('package/helm', 'echo v4.2.0');
  script('bin/micromamba', 'exit 1');
  script('bin/conda', `PATH=/usr/bin:/bin; echo "$@" > '${folder}/args'; mkdir -p "$5/bin"; cp '${helm}' "$5/bin"`);
  expect(await outputFrom(await findTool('helm', options({ PATH: join(folder, 'bin') })))).toBe('v4.2.0');
  expect(readFileSync(join(folder, 'args'), 'utf8')).toContain(
    '--override-channels --channel conda-forge kubernetes-helm',
  );
  expect(progress).toEqual(['micromamba', 'conda'].map((client) => `Installing helm from conda-forge with ${client}`));
});

test.each([
  ['etcd', '3.6.5'],
  ['kube-apiserver', 'v1.34.3'],
  ['helm', 'v4.2.0'],
  ['actionlint', '1.7.7'],
])('%s is downloaded once, then cached', async (name, version) => {
  await publish(name, version);
  const program = await findTool(name, options());
  expect(await outputFrom(program)).toBe(version);
  site.clear();
  expect(await findTool(name, options())).toBe(program);
  expect(progress).toHaveLength(1);
});

test('concurrent installs agree on one whole program', async () => {
  await publish('helm', 'v4.2.0');
  const programs = await Promise.all([1, 2, 3].map(() => findTool('helm', options())));
  expect(new Set(programs).size).toBe(1);
  expect(await outputFrom(programs[0])).toBe('v4.2.0');
  expect(cachedFiles()).toEqual(['helm']);
});

test('a download with the wrong checksum is not kept, and a later good one is', async () => {
  site.set(await publish('kubectl', 'v1.34.3'), '#!/bin/sh\necho v1.34.4\n');
  await expect(findTool('kubectl', options())).rejects.toThrow(
    /kubectl has the checksum \w{64}, but its release lists/,
  );
  expect(cachedFiles()).toEqual([]);
  await publish('kubectl', 'v1.34.3');
  expect(await outputFrom(await findTool('kubectl', options()))).toBe('v1.34.3');
});

test('with no source, the error gives each failure and the remedy', async () => {
  script('bin/mamba', 'echo no route to the channel >&2; exit 1');
  await expect(findTool('etcd', options({ PATH: join(folder, 'bin') }))).rejects.toThrow(
    /Could not install etcd.*KUBEBUILDER_ASSETS.*no route to the channel.*SHA256SUMS answered 404/s,
  );
});
