import type { Logger } from 'pino';
import type { Balancer, Catalogue, Certificate, CloudServer, Network, RobotServer } from '../core/api/hetzner.ts';
import { indexServers, type ServerIndex, type ServerLists } from '../core/nodes/servers.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import type { CloudClient } from '../hetzner/client.ts';
import type { RobotClient } from '../hetzner/robot.ts';
import { type CloudCacheTimings, TIMINGS } from '../runtime/timings.ts';
import { CachedRead, type CachedReadOptions, reuseItems } from './cached-read.ts';

export interface CloudCacheOptions {
  readonly cloud: CloudClient;
  readonly robot?: RobotClient;
  /** A name or an ID. */
  readonly network?: string;
  readonly log: Logger;
  readonly timings?: CloudCacheTimings;
  /** Ends the reads in flight, at shutdown. */
  readonly signal?: AbortSignal;
}

export const ROBOT_MAX_AGE_MS = 5 * 60_000;
const NETWORK_MAX_AGE_MS = 30 * 60_000;
const MISSING_NETWORK_MAX_AGE_MS = 60_000;

/** What exists at Hetzner, shared by admission and the reconciler. It reads only when asked. */
export class CloudCache {
  readonly balancers: CachedRead<readonly Balancer[]>;
  readonly servers: CachedRead<readonly CloudServer[]>;
  readonly certificates: CachedRead<readonly Certificate[]>;
  readonly catalogue: CachedRead<Catalogue>;
  /** Undefined when none is configured. The value is null when the configured one does not exist. */
  readonly network: CachedRead<Network | null> | undefined;
  /** Undefined when Robot is off. */
  readonly robotServers: CachedRead<readonly RobotServer[]> | undefined;
  #cachedIndex: ServerIndex | undefined;
  #partialIndex: ServerIndex | undefined;

  constructor({ cloud, robot, network, log, signal, timings = TIMINGS.cloudCache }: CloudCacheOptions) {
    const { spacingMs, failurePause } = timings;
    const cached = <T>(
      subject: string,
      read: CachedReadOptions<T>['read'],
      options?: Partial<CachedReadOptions<T>>,
    ): CachedRead<T> => new CachedRead({ subject, read, spacingMs, failurePause, log, signal, ...options });

    this.balancers = cached<readonly Balancer[]>('The balancer list', (stop) => cloud.listBalancers(stop), {
      reuse: reuseItems((balancer) => balancer.id),
    });
    this.servers = cached<readonly CloudServer[]>('The server list', (stop) => cloud.listServers(stop), {
      reuse: reuseItems((server) => server.id),
      spacingMs: timings.serverSpacingMs,
    });
    this.certificates = cached<readonly Certificate[]>('The certificate list', (stop) => cloud.listCertificates(stop), {
      reuse: reuseItems((certificate) => certificate.id),
    });
    this.catalogue = cached('The list of locations and types', (stop) => cloud.readCatalogue(stop));
    this.network = network ? cached('The network', (stop) => cloud.findNetwork(network, stop)) : undefined;
    this.robotServers =
      robot &&
      cached<readonly RobotServer[]>("Robot's server list", (stop) => robot.listServers(stop), {
        reuse: reuseItems((server) => server.server_number),
        spacingMs: timings.serverSpacingMs,
      });
  }

  /** From the cache alone. It stays the same object while the lists do. */
  serverIndex(): ServerIndex {
    this.#cachedIndex = reindex(this.#cachedIndex, this.#cachedLists());
    return this.#cachedIndex;
  }

  /**
   * From lists read after `time`. Never rejects: a list that failed, or was not there when the signal aborted, is
   * unknown. With `robot: 'cached'` Robot is not waited for, and an expired list is renewed for later callers.
   */
  async serverIndexAfter(time: number, signal?: AbortSignal, options?: { robot?: 'cached' }): Promise<ServerIndex> {
    const robotFromCache = options?.robot === 'cached';
    if (robotFromCache) this.robotServers?.readWithin(ROBOT_MAX_AGE_MS).catch(() => undefined);
    const networkMaxAge = this.network?.current?.value ? NETWORK_MAX_AGE_MS : MISSING_NETWORK_MAX_AGE_MS;
    const [servers, robot] = await Promise.allSettled([
      this.servers.readAfter(time, signal),
      robotFromCache ? undefined : this.robotServers?.readAfter(time, signal),
      // A network's ID never changes, so an expired value still serves when this fails.
      this.network?.readWithin(networkMaxAge, signal),
    ]);
    if (servers.status === 'fulfilled' && robot.status === 'fulfilled') return this.serverIndex();
    this.#partialIndex = reindex(this.#partialIndex, {
      ...this.#cachedLists(),
      ...(servers.status === 'rejected' && { servers: undefined }),
      ...(robot.status === 'rejected' && { robot: undefined }),
    });
    return this.#partialIndex;
  }

  #cachedLists(): ServerLists {
    return {
      servers: this.servers.current?.value,
      robot: this.robotServers ? this.robotServers.current?.value : 'off',
      networkId: this.network && (this.network.current ? this.network.current.value?.id : 'unknown'),
    };
  }
}

function reindex(index: ServerIndex | undefined, lists: ServerLists): ServerIndex {
  const same =
    index && index.servers === lists.servers && index.robot === lists.robot && index.networkId === lists.networkId;
  return same ? index : indexServers(lists);
}

/** What the inventory holds, however old. */
export function cachedCloud(cloudCache: CloudCache): CloudState {
  return {
    balancers: cloudCache.balancers.current?.value,
    catalogue: cloudCache.catalogue.current?.value,
    certificates: cloudCache.certificates.current?.value,
    network: cloudCache.network?.current?.value,
    serverIndex: cloudCache.serverIndex(),
  };
}
