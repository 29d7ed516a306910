import type { Pricing } from '../core/api/prices.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import { errorMessage } from '../core/text.ts';
import type { CloudClient } from '../hetzner/client.ts';
import { HetznerError } from '../hetzner/errors.ts';
import type { TokenSource } from '../hetzner/token.ts';
import { type CloudCache, cachedCloud } from './cloud-cache.ts';
import type { ReadErrors } from './read-errors.ts';

/** Read access to a Hetzner project. The client's `writer` is left out, so no write can be made through it. */
export interface ProjectReader {
  readonly cloud: Pick<CloudClient, 'budget' | 'findNetwork' | 'listFirewalls' | 'listTraffic' | 'readPricing'>;
  readonly cloudCache: CloudCache;
  readonly token: TokenSource;
}

export interface ProjectRead {
  readonly cloud: CloudState;
  /** For what only one command reads. Undefined if the project does not answer. */
  readonly cloudReader?: ProjectReader['cloud'] | undefined;
  /** The project's hourly rate limit, in requests. */
  readonly budget?: { readonly remaining: number; readonly limit: number } | undefined;
  readonly isTokenRejected?: boolean;
}

const WHOLE_PROJECT = 'the Hetzner project';

/** Reads each of Hetzner's lists once. `hetzner` is undefined when no token variable is set. */
export async function readProject(hetzner: ProjectReader | undefined, readErrors: ReadErrors): Promise<ProjectRead> {
  if (hetzner?.token.current() === undefined) {
    const why = hetzner ? 'HCLOUD_TOKEN_FILE holds no token' : 'There is no token';
    readErrors.add('hetzner', WHOLE_PROJECT, `${why}. Set HCLOUD_TOKEN; a read-only one will do`);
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
  if (isAllDown) readErrors.add('hetzner', WHOLE_PROJECT, lastError.message);
  else for (const [what, read] of failed) readErrors.add('hetzner', what, errorMessage(read?.lastError));
  const { remaining, limit } = cloud.budget;
  return {
    cloud: cachedCloud(cloudCache),
    cloudReader: isAllDown ? undefined : cloud,
    budget: remaining === undefined || isAllDown ? undefined : { remaining, limit },
    isTokenRejected: lastError instanceof HetznerError && lastError.kind === 'credentials',
  };
}

/** Reads the prices for a report. It never rejects: a report goes on without them, and prints `failure`. */
export function readPrices(cloud: ProjectReader['cloud']): Promise<{ pricing?: Pricing; failure?: string }> {
  return cloud.readPricing().then(
    (pricing) => ({ pricing }),
    (error: unknown) => ({ failure: `Hetzner's prices cannot be read: ${errorMessage(error).replace(/\.$/, '')}.` }),
  );
}
