import { ADOPTIONS_CONFIG_MAP, BALANCERS_CONFIG_MAP, PRODUCT } from '../core/api/names.ts';
import { configMapPath } from '../core/api/records.ts';
import { managesWardenFields, type Service, serviceKey, servicePath } from '../core/api/service.ts';
import { type StatusDiff, statusPatch } from '../core/plan/status/diff.ts';
import type { KubeWrite, RecordChanges } from '../core/plan/steps/step.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus, KubeError } from '../kube/error.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { RawConfigMap } from '../state/resources.ts';

const CONFIG_MAPS = { adoptions: ADOPTIONS_CONFIG_MAP, records: BALANCERS_CONFIG_MAP } as const;
const STORES = ['adoptions', 'records'] as const;
type Store = (typeof STORES)[number];

/** Thrown when the Service has changed since it was planned. That is no failure: the Service is planned again. */
export class ServiceChanged extends Error {}

/**
 * The controller's writes to Services and to the records. A patch of a Service carries the resourceVersion that
 * was planned on, and every reply goes into the cache, so that the next plan need not wait for the watch.
 */
export class KubeWriter {
  readonly #client: KubeClient;
  readonly #clusterCache: ClusterCache;
  readonly #namespace: string;
  readonly #lastPatch: Partial<Record<Store, Promise<void>>> = {};
  /** The next patch of each ConfigMap, which collects changes until the patch before it has ended. */
  readonly #nextPatch: Partial<Record<Store, { changes: RecordChanges[]; written: Promise<void> }>> = {};

  constructor(client: KubeClient, clusterCache: ClusterCache, namespace: string) {
    this.#client = client;
    this.#clusterCache = clusterCache;
    this.#namespace = namespace;
  }

  /** Throws unless the API server has this version of the Service. A watch can lag or die without a sign. */
  async assertCurrent(service: Service): Promise<void> {
    const live = await this.#client.get<Service>(servicePath(service));
    if (live?.metadata.resourceVersion === service.metadata.resourceVersion) return;
    if (!live) throw new Error(`${serviceKey(service)} was deleted during the reconcile`);
    this.#clusterCache.services.accept(live);
    throw new ServiceChanged();
  }

  async reloadRecords(): Promise<void> {
    for (const store of STORES) {
      const live = await this.#client.get<RawConfigMap>(configMapPath(this.#namespace, CONFIG_MAPS[store]));
      if (live) this.#clusterCache[store].informer.accept(live);
    }
  }

  /** Sets keys of the ConfigMap of the balancers' records. */
  writeRecords(data: RecordChanges): Promise<void> {
    return this.#changeConfigMap('records', data);
  }

  /** Creates again each ConfigMap that was deleted, and returns their names. */
  async restoreConfigMaps(): Promise<string[]> {
    const lost = STORES.filter((store) => this.#clusterCache[store].isLost);
    for (const store of lost) await this.#changeConfigMap(store, {});
    return lost.map((store) => CONFIG_MAPS[store]);
  }

  /** Sends the request of a step in the plan of `service`. */
  async send(service: Service, { object, path, body }: KubeWrite): Promise<void> {
    if (object !== 'service') return this.#changeConfigMap(object, body.data);
    const written = await this.#patchService(service, 'mergePatch', path, body);
    const distribution = body.spec?.trafficDistribution;
    if (distribution !== undefined && (written.spec.trafficDistribution ?? null) !== distribution)
      throw new KubeError(422, 'Invalid', 'The API server did not store trafficDistribution');
    // If hcloud-warden stayed a field's manager, a server-side apply that states another value would be a conflict.
    const managers = written.metadata.managedFields ?? [];
    if (body.status || !managers.some(managesWardenFields)) return;
    const others = managers.filter(({ manager, subresource }) => manager !== PRODUCT || subresource);
    // The API server ignores an empty list, and clears the managers for a list of one empty entry.
    await this.#patchService(written, 'mergePatch', path, {
      metadata: { managedFields: others.length > 0 ? others : [{}] },
    });
  }

  /** Returns the Service as it is after the write. */
  writeStatus(service: Service, diff: StatusDiff): Promise<Service> {
    const path = `${servicePath(service)}/status`;
    return this.#patchService(service, 'strategicPatch', path, statusPatch(diff, new Date()));
  }

  async writeFinalizers(service: Service, finalizers: readonly string[]): Promise<void> {
    await this.#patchService(service, 'mergePatch', servicePath(service), { metadata: { finalizers } });
  }

  async #patchService(
    service: Service,
    method: 'mergePatch' | 'strategicPatch',
    path: string,
    body: { readonly metadata?: object },
  ): Promise<Service> {
    const metadata = { ...body.metadata, resourceVersion: service.metadata.resourceVersion };
    try {
      const written = await this.#client[method]<Service>(path, { ...body, metadata });
      this.#clusterCache.services.accept(written);
      return written;
    } catch (error) {
      if (hasStatus(error, 409)) await this.assertCurrent(service);
      throw error;
    }
  }

  /**
   * Sends one patch of a ConfigMap at a time, with every change that has waited for it. The API server starts a patch
   * again whenever another one wins, so many at once would keep it busy until they timed out.
   */
  #changeConfigMap(store: Store, data: RecordChanges): Promise<void> {
    let next = this.#nextPatch[store];
    if (!next) {
      const changes: RecordChanges[] = [];
      const send = (): Promise<void> => {
        this.#nextPatch[store] = undefined;
        return this.#patchConfigMap(store, Object.assign({}, ...changes));
      };
      next = { changes, written: Promise.resolve(this.#lastPatch[store]).then(send, send) };
      this.#nextPatch[store] = next;
      this.#lastPatch[store] = next.written;
    }
    next.changes.push(data);
    return next.written;
  }

  async #patchConfigMap(store: Store, data: RecordChanges): Promise<void> {
    const name = CONFIG_MAPS[store];
    const path = configMapPath(this.#namespace, name);
    const written = await this.#client.mergePatch<RawConfigMap>(path, { data }).catch(async (error: unknown) => {
      if (!hasStatus(error, 404)) throw error;
      const metadata = { name, labels: { 'app.kubernetes.io/managed-by': PRODUCT } };
      const remembered = this.#clusterCache[store].data;
      // This is a server-side apply, because RBAC can limit that to one name and cannot do so for a POST.
      await this.#client.apply(path, { apiVersion: 'v1', kind: 'ConfigMap', metadata, data: remembered });
      return this.#client.mergePatch<RawConfigMap>(path, { data });
    });
    this.#clusterCache[store].informer.accept(written);
  }
}
