// buildah and a registry on loopback. The registry also stands in for the one that has the base image.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { shellWord } from '../../src/core/text.ts';
import { environmentWith } from './debian-packages.ts';
import { findNodeRuntime } from './node-runtime.ts';
import { freePort } from './ports.ts';
import { outputOf, run, startDaemon } from './processes.ts';
import { PROJECT_ROOT } from './product.ts';
import { temporaryFolder } from './reaper.ts';

export type ImageBuilder = Awaited<ReturnType<typeof startImageBuilder>>;

export const BUILD_TIMEOUT_MS = 900_000;
const NATIVE_ARCH = process.arch === 'x64' ? 'amd64' : process.arch;
const CA_BUNDLE = '/etc/ssl/certs/ca-certificates.crt';
const NPM_CACHE = '/npm-cache';
const PROXY_VARIABLE = /^(https?|no)_proxy$/i;

const output = async (command: string, ...args: string[]) => outputOf(await run(command, args)).trim();

/** Why this machine cannot build and run an image, or undefined if it can. */
export function whyNoImages(): string | undefined {
  const need = 'buildah needs root on Linux, to make mount namespaces';
  if (process.platform !== 'linux' || process.getuid() !== 0) return need;
  return spawnSync('unshare', ['--mount', 'true']).status === 0 ? undefined : `${need}, and making one failed`;
}

export async function startImageBuilder() {
  const folder = temporaryFolder('builder');
  const registry = `127.0.0.1:${await freePort()}`;
  const write = async (name: string, content: string): Promise<string> => {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), content);
    return join(folder, name);
  };
  await write('.config/containers/policy.json', JSON.stringify({ default: [{ type: 'insecureAcceptAnything' }] }));
  const npmCache = await output('npm', 'config', 'get', 'cache');
  await mkdir(npmCache, { recursive: true });
  const tools = await environmentWith({ buildah: 'buildah', 'docker-registry': 'docker-registry' }, console.error);
  const env = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => PROXY_VARIABLE.test(name))),
    ...tools,
    PATH: await pathForBuildah(tools, folder),
    HOME: folder,
    TMPDIR: folder,
    // These two need neither cgroups nor an overlay file system, which a container may lack.
    BUILDAH_ISOLATION: 'chroot',
    // This machine's npm cache saves each build minutes of downloads.
    CONTAINERS_CONF: await write('containers.conf', `[containers]\nvolumes = ["${npmCache}:${NPM_CACHE}"]\n`),
    CONTAINERS_STORAGE_CONF: await write(
      'storage.conf',
      `[storage]\ndriver = "vfs"\ngraphroot = "${folder}/images"\nrunroot = "${folder}/run"\n`,
    ),
    CONTAINERS_REGISTRIES_CONF: await write(
      'registries.conf',
      `unqualified-search-registries = ["${registry}"]\n` +
        // The machine's own aliases may expand the base image's name to this prefix.
        `[[registry]]\nprefix = "docker.io/library"\nlocation = "${registry}"\ninsecure = true\n` +
        `[[registry]]\nlocation = "${registry}"\ninsecure = true\n`,
    ),
  };
  const settings = {
    version: '0.1',
    storage: { filesystem: { rootdirectory: `${folder}/blobs` } },
    http: { addr: registry },
  };
  const daemon = startDaemon('docker-registry', ['serve', await write('registry.yaml', JSON.stringify(settings))], {
    env,
  });
  await daemon.until('the registry', async () => (await fetch(`http://${registry}/v2/`)).ok);

  const buildah = async (...args: string[]) =>
    outputOf(await run('buildah', args, { env, timeoutMs: BUILD_TIMEOUT_MS })).trim();
  await publishBaseImage(buildah, registry);
  return { env, registry, buildah, stop: () => daemon.kill() };
}

/**
 * To run a program in a container, buildah starts itself again with no variables, and so without LD_LIBRARY_PATH. An
 * unpacked buildah therefore gets a wrapper, which shows it a linker cache with its libraries in a private mount namespace.
 */
async function pathForBuildah(env: Awaited<ReturnType<typeof environmentWith>>, folder: string): Promise<string> {
  if (!env.LD_LIBRARY_PATH) return env.PATH;
  const [cache, bin] = [join(folder, 'ld.so.cache'), join(folder, 'bin')];
  outputOf(await run('ldconfig', ['-X', '-C', cache, ...env.LD_LIBRARY_PATH.split(delimiter)], { env }));
  const buildah = outputOf(await run('sh', ['-c', 'command -v buildah'], { env })).trim();
  const inNamespace = 'mount --bind "$0" /etc/ld.so.cache && exec "$@"';
  const command = ['unshare', '--mount', 'sh', '-c', inNamespace, cache, buildah].map(shellWord).join(' ');
  await mkdir(bin);
  await writeFile(join(bin, 'buildah'), `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
  return bin + delimiter + env.PATH;
}

/**
 * Publishes a stand-in under the name of the Dockerfile's base image. Each architecture has its name in `/etc/arch`.
 * The other one has nothing else, so a build that runs a program in it fails.
 */
async function publishBaseImage(buildah: (...args: string[]) => Promise<string>, registry: string): Promise<void> {
  const [, tag, major] = /^FROM node:((\d+)\S*)$/m.exec(readFileSync(join(PROJECT_ROOT, 'Dockerfile'), 'utf8'));
  await buildah('manifest', 'create', 'base');
  for (const arch of ['amd64', 'arm64']) {
    const container = await buildah('from', 'scratch');
    const root = await buildah('mount', container);
    await mkdir(join(root, 'etc'));
    await writeFile(join(root, 'etc/arch'), arch);
    const variables = arch === NATIVE_ARCH ? await installNode(root, major) : [];
    await buildah('config', '--arch', arch, ...variables.flatMap((variable) => ['--env', variable]), container);
    await buildah('commit', '--rm', '--manifest', 'base', container, `base-${arch}`);
  }
  await buildah('manifest', 'push', '--all', '--rm', '--tls-verify=false', 'base', `docker://${registry}/node:${tag}`);
  await buildah('rmi', '--all');
}

/** Puts Node under `root`, with this machine's npm, shell and C library. Gives the variables that they need. */
async function installNode(root: string, major: string): Promise<string[]> {
  const runtime = await findNodeRuntime(major);
  await cp(runtime, join(root, 'usr/local'), { recursive: true, verbatimSymlinks: true });
  const programs = ['/bin/sh', '/usr/bin/env'];
  const libraries = (await output('ldd', join(runtime, 'bin/node'), ...programs)).match(/\/\S+(?= \(0x)/g);
  for (const file of new Set([...programs, ...libraries])) {
    if (!file.startsWith(runtime)) await cp(realpathSync(file), join(root, file));
  }
  const npm = join(realpathSync(await output('sh', '-c', 'command -v npm')), '../..');
  await cp(npm, join(root, 'usr/local/lib/node_modules/npm'), { recursive: true, dereference: true });
  await symlink('../lib/node_modules/npm/bin/npm-cli.js', join(root, 'usr/local/bin/npm'));
  await mkdir(join(root, 'tmp'));

  const variables = [
    'PATH=/usr/local/bin:/usr/bin:/bin',
    `npm_config_cache=${NPM_CACHE}`,
    'npm_config_prefer_offline=true',
    `npm_config_registry=${await output('npm', 'config', 'get', 'registry')}`,
  ];
  const authorities = process.env.NODE_EXTRA_CA_CERTS ?? CA_BUNDLE;
  if (!existsSync(authorities)) return variables;
  await cp(realpathSync(authorities), join(root, CA_BUNDLE));
  return [...variables, `NODE_EXTRA_CA_CERTS=${CA_BUNDLE}`];
}
