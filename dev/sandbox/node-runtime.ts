import { existsSync } from 'node:fs';
import { cp, mkdir, rename } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { cacheFolder } from './cache.ts';
import { outputOf, run } from './processes.ts';
import { temporaryFolder } from './reaper.ts';

const INSTALL_TIMEOUT_MS = 600_000;
const CONDA_FORGE = ['--yes', '--quiet', '--override-channels', '--channel', 'conda-forge'];

/** Each source installs under `folder`, and gives a prefix that holds `bin/node` and any libraries that it needs. */
function sourcesOf(major: string): ((folder: string) => Promise<string>)[] {
  const install = async (command: string, args: string[]) =>
    outputOf(await run(command, args, { timeoutMs: INSTALL_TIMEOUT_MS }));
  const fromConda = (client: string) => async (folder: string) => {
    await install(client, ['create', ...CONDA_FORGE, '--prefix', join(folder, 'conda'), `nodejs=${major}`]);
    return join(folder, 'conda');
  };
  const fromNpm = async (folder: string) => {
    await install('npm', ['install', '--no-audit', '--no-fund', '--prefix', folder, `node@${major}`]);
    return join(folder, 'node_modules/node');
  };
  return [...['micromamba', 'mamba', 'conda'].map(fromConda), fromNpm];
}

/** A folder that can be copied anywhere, with `bin/node` of this major version. It is kept beside the sandbox's tools. */
export async function findNodeRuntime(major: string): Promise<string> {
  const cache = cacheFolder();
  const runtime = join(cache, `node-${major}-${process.platform}-${process.arch}`);
  await mkdir(cache, { recursive: true });
  const failures: string[] = [];
  for (const source of sourcesOf(major)) {
    if (existsSync(runtime)) break;
    const staging = temporaryFolder('install', cache);
    try {
      const prefix = await source(staging);
      const copy = join(staging, 'runtime');
      await cp(join(prefix, 'bin/node'), join(copy, 'bin/node'));
      if (existsSync(join(prefix, 'lib'))) {
        const filter = (path: string) => path === join(prefix, 'lib') || /\.(so|dylib)\b/.test(basename(path));
        await cp(join(prefix, 'lib'), join(copy, 'lib'), { recursive: true, verbatimSymlinks: true, filter });
      }
      outputOf(await run(join(copy, 'bin/node'), ['--version']));
      await rename(copy, runtime);
    } catch (error) {
      failures.push(`- ${(error as Error).message}`);
    }
  }
  if (!existsSync(runtime)) throw new Error([`Could not install Node ${major}.`, ...failures].join('\n'));
  return runtime;
}
