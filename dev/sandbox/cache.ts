import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Environment } from './processes.ts';

/** Where the programs and disks that outlast a run are kept. */
export const cacheFolder = (env: Environment = process.env): string =>
  join(env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'hcloud-warden');
