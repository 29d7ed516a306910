import { existsSync } from 'node:fs';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { cacheFolder } from './cache.ts';
import { outputOf, run } from './processes.ts';
import { temporaryFolder } from './reaper.ts';
import type { ToolOptions } from './tools.ts';

const SYSTEM_FOLDERS = ['usr/sbin', 'usr/bin', 'sbin', 'bin'];
const INSTALL_TIMEOUT_MS = 600_000;

/** Where `environmentWith` unpacks a package. */
export const unpackedFolder = (name: string): string => join(cacheFolder(), `${name}-${process.arch}`);

/**
 * Unpacks Debian packages into `folder`, with the dependencies that this machine lacks, or with all of them if the folder
 * is to be another machine's root. The system is left as it is.
 */
export async function unpack(names: string[], folder: string, { asRoot = false } = {}): Promise<void> {
  await mkdir(dirname(folder), { recursive: true });
  const staging = temporaryFolder('install', dirname(folder));
  for (const part of ['lists', 'archives']) await mkdir(join(staging, part, 'partial'), { recursive: true });
  const settings = [`Dir::State::Lists=${staging}/lists`, `Dir::Cache=${staging}`, 'Debug::NoLocking=true'];
  if (asRoot) settings.push('Dir::State::status=/dev/null');
  const apt = async (...args: string[]) =>
    outputOf(
      await run(
        'apt-get',
        [...settings.flatMap((setting) => ['-o', setting]), '-o', 'Acquire::Retries=3', '-qq', ...args],
        {
          timeoutMs: INSTALL_TIMEOUT_MS,
        },
      ),
    );
  // One source that cannot be reached fails the update, though another may have the package.
  await apt('update').catch((error) => console.error(error.message));
  await apt('install', '--download-only', '--reinstall', '--no-install-recommends', ...names);
  for (const file of await readdir(join(staging, 'archives'))) {
    if (!file.endsWith('.deb')) continue;
    outputOf(await run('dpkg-deb', ['--extract', join(staging, 'archives', file), join(staging, 'root')]));
  }
  await rename(join(staging, 'root'), folder).catch((error) => {
    // Another process may have unpacked it meanwhile.
    if (!existsSync(folder)) throw error;
  });
}

async function libraryFolders(root: string): Promise<string[]> {
  const files = await readdir(root, { recursive: true });
  return [...new Set(files.filter((file) => /\/lib[^/]+\.so\./.test(file)).map((file) => join(root, dirname(file))))];
}

/** Gives an environment with these programs. For each that is missing, its package is unpacked into the cache. */
export async function environmentWith(packages: Record<string, string>, onProgress?: ToolOptions['onProgress']) {
  const path = [...(process.env.PATH?.split(delimiter) ?? []), ...SYSTEM_FOLDERS.map((folder) => `/${folder}`)];
  const libraries: string[] = [];
  for (const [program, name] of Object.entries(packages)) {
    if (path.some((folder) => existsSync(join(folder, program)))) continue;
    const root = unpackedFolder(name);
    if (!existsSync(root)) {
      onProgress?.(`Unpacking ${name} with apt-get`);
      await unpack([name], root).catch((cause) => {
        throw new Error(`Could not fetch ${program}. Install the package ${name}.\n${cause.message}`, { cause });
      });
    }
    path.push(...SYSTEM_FOLDERS.map((folder) => join(root, folder)));
    libraries.push(...(await libraryFolders(root)));
  }
  return { PATH: path.join(delimiter), LD_LIBRARY_PATH: libraries.join(delimiter) || undefined };
}
