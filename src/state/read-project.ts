import type { HetznerSettings } from '../cli/config/hetzner.ts';
import { connectHetzner } from '../cli/connect-hetzner.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import { HetznerError } from '../hetzner/errors.ts';
import { createLog } from '../runtime/log.ts';
import { cachedCloud } from './cloud-cache.ts';
import type { ReadErrors } from './read-errors.ts';

export interface Project {
  readonly cloud: CloudState;
  readonly budget?: { readonly remaining: number; readonly limit: number } | undefined;
  /** Set when Hetzner refused the token. */
  readonly rejection?: string | undefined;
}

const WHOLE = 'the Hetzner project';

/** A write needs the client's `writer`, and the client does not leave this function. */
export async function readProject(settings: HetznerSettings, readErrors: ReadErrors): Promise<Project> {
  const hetzner = connectHetzner(settings, createLog('silent'));
  if (hetzner?.token.current() === undefined) {
    const why = hetzner ? 'HCLOUD_TOKEN_FILE holds no token' : 'There is no token';
    readErrors.add('hetzner', WHOLE, `${why}. Set HCLOUD_TOKEN; a read-only one will do`);
    return { cloud: {} };
  }
  const { cloudCache, cloud } = hetzner;
  const reads = {
    "Hetzner's servers": cloudCache.servers,
    "Hetzner's balancers": cloudCache.balancers,
    "Hetzner's certificates": cloudCache.certificates,
    "Hetzner's locations and types": cloudCache.catalogue,
    'the private network': cloudCache.network,
    "Robot's servers": cloudCache.robotServers,
  };
  await Promise.allSettled(Object.values(reads).map((read) => read?.readAfter(0)));
  const { lastError } = cloudCache.servers;
  const failed = Object.entries(reads).filter(([, read]) => read?.lastError);
  const isAllDown = lastError && cloudCache.balancers.lastError && cloudCache.catalogue.lastError;
  if (isAllDown) readErrors.add('hetzner', WHOLE, lastError.message);
  else for (const [what, read] of failed) readErrors.add('hetzner', what, errorMessage(read?.lastError));
  const { remaining, limit } = cloud.budget;
  return {
    cloud: cachedCloud(cloudCache),
    budget: remaining === undefined || isAllDown ? undefined : { remaining, limit },
    rejection: lastError instanceof HetznerError && lastError.kind === 'credentials' ? lastError.message : undefined,
  };
}
