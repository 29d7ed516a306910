import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { findNodeRuntime } from '../sandbox/node-runtime.ts';
import { outputOf, run } from '../sandbox/processes.ts';

export const PEPR_VERSION = '1.1.4';
const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'hcloud-warden', 'bench');
const INSTALL_TIMEOUT_MS = 600_000;

function onPath(name: string): string | undefined {
  return process.env.PATH?.split(delimiter)
    .map((folder) => join(folder, name))
    .find(existsSync);
}

/** Returns a folder in the cache, which `fill` creates on first use. */
async function cached(name: string, fill: (folder: string) => Promise<unknown>): Promise<string> {
  const folder = join(CACHE, name);
  const marker = join(folder, '.installed');
  if (existsSync(marker)) return folder;
  console.error(`Installing ${name} into ${folder}`);
  await rm(folder, { recursive: true, force: true });
  await mkdir(CACHE, { recursive: true });
  await fill(folder);
  await writeFile(marker, '');
  return folder;
}

async function installWrk(folder: string): Promise<void> {
  const client = ['micromamba', 'mamba', 'conda'].map(onPath).find(Boolean);
  if (!client) throw new Error('Cannot install wrk: install it yourself, or micromamba');
  const args = ['create', '-y', '-q', '-p', folder, '--override-channels', '-c', 'conda-forge', 'wrk'];
  outputOf(await run(client, args, { timeoutMs: INSTALL_TIMEOUT_MS }));
}

export async function findWrk(): Promise<string> {
  return onPath('wrk') ?? join(await cached('wrk', installWrk), 'bin/wrk');
}

/** Returns the path of a Node.js of this major version. An older one would refuse the image's flags. */
export async function findNode(major: string): Promise<string> {
  if (process.versions.node.startsWith(`${major}.`)) return process.execPath;
  return join(await findNodeRuntime(major), 'bin/node');
}

/** Returns the `node_modules` folder that holds Pepr. */
export async function findPepr(): Promise<string> {
  const prefix = await cached(`pepr-${PEPR_VERSION}`, async (folder) => {
    await mkdir(folder);
    const args = ['install', '--prefix', folder, '--ignore-scripts', '--no-audit', '--no-fund', `pepr@${PEPR_VERSION}`];
    outputOf(await run('npm', args, { cwd: folder, timeoutMs: INSTALL_TIMEOUT_MS }));
  });
  return join(prefix, 'node_modules');
}
