import { existsSync, realpathSync } from 'node:fs';
import { copyFile, mkdir, rename, rm } from 'node:fs/promises';
import { basename, delimiter, join } from 'node:path';
import { cacheFolder } from './cache.ts';
import { type Environment, outputOf, run } from './processes.ts';
import { temporaryFolder } from './reaper.ts';
import { currentPlatform, KUBERNETES_MINOR, TOOLS, type ToolName } from './tool-catalogue.ts';
import { downloadRelease } from './tool-download.ts';

export interface ToolOptions {
  /** Is called before each install, since an install can take minutes. */
  onProgress?: (message: string) => void;
  /** Gives KUBEBUILDER_ASSETS, PATH and XDG_CACHE_HOME; by default, this process's environment. */
  env?: Environment;
  /** Stands in for every project's download site. */
  releaseBaseUrl?: string;
}

export interface ClusterTools {
  etcd: string;
  apiServer: string;
  kubectl: string;
  helm: string;
}

interface Version {
  major: number;
  minor: number;
}

interface Source {
  name: string;
  /** Puts the program somewhere under `folder` and gives its path. */
  fetch(folder: string): Promise<string>;
}

const CONDA_CLIENTS = ['micromamba', 'mamba', 'conda'];
const CONDA_TIMEOUT_MS = 900_000;

export async function findClusterTools(options: ToolOptions = {}): Promise<ClusterTools> {
  const etcd = await findTool('etcd', options);
  const apiServer = await findTool('kube-apiserver', options);
  // kubectl is supported within one minor version of the server.
  const kubectl = await findTool('kubectl', options, async ({ minor }) => {
    const server = await usableVersion('kube-apiserver', apiServer);
    return server !== undefined && Math.abs(server.minor - minor) <= 1;
  });
  return { etcd, apiServer, kubectl, helm: await findTool('helm', options) };
}

/** The path of a tool: from KUBEBUILDER_ASSETS, PATH or the cache, else installed into the cache. */
export async function findTool(
  name: ToolName,
  options: ToolOptions = {},
  suits: (version: Version) => Promise<boolean> = async () => true,
): Promise<string> {
  const env = options.env ?? process.env;
  for (const candidate of programsNamed(name, [env.KUBEBUILDER_ASSETS, ...searchPath(env)])) {
    if (name === 'kubectl' && isKubectlStandIn(candidate)) continue;
    const version = await usableVersion(name, candidate);
    if (version && (await suits(version))) return candidate;
  }
  const { os, arch } = currentPlatform();
  const folder = join(cacheFolder(env), `kubernetes-${KUBERNETES_MINOR}-${os}-${arch}`);
  if (!existsSync(join(folder, name))) await install(name, folder, options);
  return join(folder, name);
}

function searchPath(env: Environment): string[] {
  return env.PATH?.split(delimiter) ?? [];
}

function programsNamed(name: string, folders: (string | undefined)[]): string[] {
  return folders.flatMap((folder) => (folder && existsSync(join(folder, name)) ? [join(folder, name)] : []));
}

/** gcloud's dispatcher, and links to k3s, minikube or snap, look for a cluster of their own before they answer. */
function isKubectlStandIn(path: string): boolean {
  const target = realpathSync(path);
  return target.includes('google-cloud-sdk') || basename(target) !== 'kubectl';
}

async function usableVersion(name: ToolName, path: string): Promise<Version | undefined> {
  const { versionArgs, oldest } = TOOLS[name];
  // An empty environment also rules out version managers' shims, which would not work in the sandbox's.
  const result = await run(path, versionArgs, { env: {} }).catch(() => undefined);
  const match = result?.code === 0 && !result.stdout.includes('dispatcher') && /(\d+)\.(\d+)\.\d+/.exec(result.stdout);
  if (!match) return undefined;
  const [major, minor] = [Number(match[1]), Number(match[2])];
  return major > oldest[0] || (major === oldest[0] && minor >= oldest[1]) ? { major, minor } : undefined;
}

function sourcesOf(name: ToolName, { env = process.env, releaseBaseUrl }: ToolOptions): Source[] {
  const clients = CONDA_CLIENTS.flatMap((client) => programsNamed(client, searchPath(env)).slice(0, 1));
  const fromConda = clients.map((client) => ({
    name: `conda-forge with ${basename(client)}`,
    async fetch(folder: string) {
      const prefix = join(folder, 'prefix');
      const args = [
        'create',
        '--yes',
        '--quiet',
        '--prefix',
        prefix,
        '--override-channels',
        '--channel',
        'conda-forge',
      ];
      outputOf(await run(client, [...args, TOOLS[name].condaSpec], { env, timeoutMs: CONDA_TIMEOUT_MS }));
      // These are Go programs, which need nothing else from the prefix.
      await copyFile(join(prefix, 'bin', name), join(folder, name));
      return join(folder, name);
    },
  }));
  const release = TOOLS[name].release(currentPlatform());
  const baseUrl = releaseBaseUrl ?? release.baseUrl;
  return [...fromConda, { name: baseUrl, fetch: (folder) => downloadRelease({ ...release, baseUrl }, folder) }];
}

/** The verified program is put in place by one rename, so an interrupted or concurrent install leaves no partial file. */
async function install(name: ToolName, folder: string, options: ToolOptions): Promise<void> {
  await mkdir(folder, { recursive: true });
  const failures: string[] = [];
  for (const source of sourcesOf(name, options)) {
    options.onProgress?.(`Installing ${name} from ${source.name}`);
    const staging = temporaryFolder('install', folder);
    try {
      const program = await source.fetch(staging);
      if (!(await usableVersion(name, program))) throw new Error('the program does not run here, or is too old');
      return await rename(program, join(folder, name));
    } catch (error) {
      if (existsSync(join(folder, name))) return;
      failures.push(`- ${source.name}: ${(error as Error).message}`);
    } finally {
      await rm(staging, { recursive: true, force: true });
    }
  }
  const remedy = 'Put it on PATH or in KUBEBUILDER_ASSETS, or install micromamba.';
  throw new Error([`Could not install ${name}. ${remedy}`, ...failures].join('\n'));
}
