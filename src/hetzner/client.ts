import type {
  Balancer,
  BalancerTraffic,
  Catalogue,
  Certificate,
  CloudServer,
  Firewall,
  Network,
} from '../core/api/hetzner.ts';
import type { Pricing } from '../core/api/prices.ts';
import { parseHetznerId } from '../core/api/provider-id.ts';
import { ActionPoller } from './actions.ts';
import {
  decode,
  decodeBalancer,
  decodeBalancerType,
  decodeCertificate,
  decodeFirewall,
  decodeLocation,
  decodeNetwork,
  decodePricing,
  decodeServer,
  decodeTraffic,
} from './decode.ts';
import { hasCode } from './errors.ts';
import { listAll, NEWEST_FIRST, pagesOf } from './paging.ts';
import type { Budget, RequestGroup } from './rate-limit.ts';
import { CloudApi, type CloudOptions, type WriteGuard } from './requests.ts';
import { CloudWriter } from './writer.ts';

/** A client of the Hetzner Cloud API. A read returns the complete answer or rejects. Writes go through `writer`. */
export class CloudClient {
  readonly budget: Pick<Budget, 'limit' | 'remaining' | 'isSpent'>;
  /** The token in use. What was read under another token may be another project's. */
  readonly token: CloudOptions['token'];
  readonly #api: CloudApi;
  readonly #actions: ActionPoller;

  constructor(options: CloudOptions) {
    this.#api = new CloudApi(options);
    this.#actions = new ActionPoller(this.#api);
    this.budget = this.#api.budget;
    this.token = options.token;
  }

  async listServers(signal?: AbortSignal, group?: RequestGroup, last?: readonly CloudServer[]): Promise<CloudServer[]> {
    const servers = await listAll(this.#api, { name: 'servers', decodeItem: decodeServer, last }, signal, group);
    this.#api.budget.serverPages = pagesOf(servers);
    return servers;
  }

  listBalancers(signal?: AbortSignal, group?: RequestGroup, last?: readonly Balancer[]): Promise<Balancer[]> {
    return listAll(this.#api, { name: 'load_balancers', decodeItem: decodeBalancer, last }, signal, group);
  }

  listTraffic(signal?: AbortSignal): Promise<BalancerTraffic[]> {
    return listAll(this.#api, { name: 'load_balancers', decodeItem: decodeTraffic }, signal);
  }

  /** Nothing depends on a price, so this read is not retried. */
  async readPricing(signal?: AbortSignal, group?: RequestGroup): Promise<Pricing> {
    const { pricing } = await this.#api.readOnce('/pricing', signal, group);
    return decode(this.#api.describe('GET', '/pricing'), pricing, decodePricing);
  }

  listCertificates(signal?: AbortSignal, group?: RequestGroup, last?: readonly Certificate[]): Promise<Certificate[]> {
    return listAll(this.#api, { name: 'certificates', decodeItem: decodeCertificate, last }, signal, group);
  }

  findBalancer(id: number): Promise<Balancer | undefined> {
    return this.#find('load_balancer', id, decodeBalancer);
  }

  findCertificate(id: number): Promise<Certificate | undefined> {
    return this.#find('certificate', id, decodeCertificate);
  }

  listFirewalls(signal?: AbortSignal): Promise<Firewall[]> {
    return listAll(this.#api, { name: 'firewalls', decodeItem: decodeFirewall }, signal);
  }

  /** As in HCCM, a string of digits is tried first as an ID and then as a name. */
  async findNetwork(nameOrId: string, signal?: AbortSignal, group?: RequestGroup): Promise<Network | null> {
    const id = parseHetznerId(nameOrId);
    const withId = id !== undefined && (await this.#find('network', id, decodeNetwork, signal, group));
    if (withId) return withId;
    if (nameOrId === '') return null;
    const query = { ...NEWEST_FIRST, name: nameOrId };
    const networks = await listAll(this.#api, { name: 'networks', decodeItem: decodeNetwork, query }, signal, group);
    return networks.find((network) => network.name === nameOrId) ?? null;
  }

  async readCatalogue(signal?: AbortSignal, group?: RequestGroup): Promise<Catalogue> {
    const [locations, types] = await Promise.all([
      listAll(this.#api, { name: 'locations', decodeItem: decodeLocation }, signal, group),
      // This list takes no `sort`.
      listAll(this.#api, { name: 'load_balancer_types', decodeItem: decodeBalancerType, query: {} }, signal, group),
    ]);
    return { locations, types };
  }

  writer(guard: WriteGuard): CloudWriter {
    return new CloudWriter(this.#api, this.#actions, guard);
  }

  /** Returns undefined if Hetzner has no such object. */
  async #find<T>(
    kind: string,
    id: number,
    decodeItem: (raw: T) => T,
    signal?: AbortSignal,
    group?: RequestGroup,
  ): Promise<T | undefined> {
    const path = `/${kind}s/${id}`;
    try {
      return decode(this.#api.describe('GET', path), (await this.#api.read(path, signal, group))[kind], decodeItem);
    } catch (error) {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    }
  }
}
