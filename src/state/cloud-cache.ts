import type { Logger } from 'pino';
import type { Balancer, Catalogue, Certificate, CloudServer, Network, RobotServer } from '../core/api/hetzner.ts';
import type { Pricing } from '../core/api/prices.ts';
import { keepLast } from '../core/keep-last.ts';
import { indexServers, type ServerIndex, type ServerLists } from '../core/nodes/servers.ts';
import type { CloudState } from '../core/snapshot/snapshot.ts';
import type { CloudClient } from '../hetzner/client.ts';
import { reusing } from '../hetzner/decode.ts';
import { PRIORITY } from '../hetzner/rate-limit.ts';
import type { RobotClient } from '../hetzner/robot.ts';
import { TIMINGS, type Timings } from '../runtime/timings.ts';
import { CachedRead, type CachedReadOptions } from './cached-read.ts';

interface CloudCacheOptions {
  readonly cloud: CloudClient;
  readonly robot?: RobotClient;
  /** The name or ID of the private network. */
  readonly network?: string;
  readonly log: Logger;
  readonly timings?: Timings['cloudCache'];
  /** Cancels the reads in flight. Without it, a read always runs to its end. */
  readonly signal?: AbortSignal;
}

type Reader<T> = CachedReadOptions<T>['read'];
type Lists = [servers: ServerLists['servers'], robot: ServerLists['robot'], networkId: ServerLists['networkId']];

export const ROBOT_MAX_AGE_MS = 5 * 60_000;
const NETWORK_MAX_AGE_MS = 30 * 60_000;
const MISSING_NETWORK_MAX_AGE_MS = 60_000;

/** Caches Hetzner's lists for admission and the reconciler. It reads a list only when a caller asks for it. */
export class CloudCache {
  readonly budget: CloudClient['budget'];
  readonly balancers: CachedRead<readonly Balancer[]>;
  readonly servers: CachedRead<readonly CloudServer[]>;
  readonly certificates: CachedRead<readonly Certificate[]>;
  readonly catalogue: CachedRead<Catalogue>;
  readonly pricing: CachedRead<Pricing>;
  /** Undefined when no network is configured. The value is null when the configured network does not exist. */
  readonly network: CachedRead<Network | null> | undefined;
  /** Undefined when Robot is off. */
  readonly robotServers: CachedRead<readonly RobotServer[]> | undefined;
  readonly #fullIndex = keepLast(buildIndex);
  /** An index with an unknown list is memoised separately, so that it does not evict the full index. */
  readonly #partialIndex = keepLast(buildIndex);

  constructor({ cloud, robot, network, log, signal, timings = TIMINGS.cloudCache }: CloudCacheOptions) {
    const { serverSpacingMs, failurePause } = timings;
    const cached = <T>(subject: string, read: Reader<T>, spacingMs = timings.spacingMs): CachedRead<T> =>
      new CachedRead({ subject, read, spacingMs, failurePause, log, signal });

    this.budget = cloud.budget;
    this.balancers = cached('The balancer list', (...read) => cloud.listBalancers(...read));
    this.servers = cached('The server list', (...read) => cloud.listServers(...read), serverSpacingMs);
    this.certificates = cached('The certificate list', (...read) => cloud.listCertificates(...read));
    this.catalogue = cached('The list of locations and types', (stop, group) => cloud.readCatalogue(stop, group));
    this.pricing = cached('The price list', (stop, group) => cloud.readPricing(stop, group));
    if (network) this.network = cached('The network', (stop, group) => cloud.findNetwork(network, stop, group));
    if (robot) {
      const read: Reader<readonly RobotServer[]> = async (stop, _group, last) =>
        (await robot.listServers(stop)).map(reusing(last, (server) => server.server_number));
      this.robotServers = cached("Robot's server list", read, serverSpacingMs);
    }
  }

  /** Returns the index of the cached lists, without a request. It is the same object until a list changes. */
  serverIndex(): ServerIndex {
    return this.#fullIndex(...this.#cachedLists());
  }

  /**
   * Returns the index of lists that were read after `time`. It never rejects: a list that failed, or had not arrived
   * when the signal aborted, is unknown in the index. With `robot: 'cached'` it does not wait for Robot, and renews an
   * expired Robot list in the background. Only these reads may spend the budget's reserve.
   */
  async serverIndexAfter(time: number, signal?: AbortSignal, options?: { robot?: 'cached' }): Promise<ServerIndex> {
    const robotFromCache = options?.robot === 'cached';
    if (robotFromCache) this.robotServers?.readWithin(ROBOT_MAX_AGE_MS).catch(() => undefined);
    const networkMaxAge = this.network?.current?.value ? NETWORK_MAX_AGE_MS : MISSING_NETWORK_MAX_AGE_MS;
    const [servers, robot] = await Promise.allSettled([
      this.servers.readAfter(time, signal, PRIORITY.joiningNode),
      robotFromCache ? undefined : this.robotServers?.readAfter(time, signal),
      // A network's ID never changes, so an expired value is still used if this read fails.
      this.network?.readWithin(networkMaxAge, signal, PRIORITY.joiningNode),
    ]);
    if (servers.status === 'fulfilled' && robot.status === 'fulfilled') return this.serverIndex();
    const [cachedServers, cachedRobot, networkId] = this.#cachedLists();
    return this.#partialIndex(
      servers.status === 'fulfilled' ? cachedServers : undefined,
      robot.status === 'fulfilled' ? cachedRobot : undefined,
      networkId,
    );
  }

  #cachedLists(): Lists {
    const robot = this.robotServers ? this.robotServers.current?.value : 'off';
    const networkId = this.network && (this.network.current ? this.network.current.value?.id : 'unknown');
    return [this.servers.current?.value, robot, networkId];
  }
}

/** Returns the cached state of the Hetzner project, however old it is. */
export function cachedCloud(cloudCache: CloudCache): CloudState {
  return {
    balancers: cloudCache.balancers.current?.value,
    catalogue: cloudCache.catalogue.current?.value,
    certificates: cloudCache.certificates.current?.value,
    network: cloudCache.network?.current?.value,
    serverIndex: cloudCache.serverIndex(),
    pricing: cloudCache.pricing.current?.value,
  };
}

/** Takes the lists as separate arguments, because `keepLast` compares each argument by identity. */
function buildIndex(...[servers, robot, networkId]: Lists): ServerIndex {
  return indexServers({ servers, robot, networkId });
}
